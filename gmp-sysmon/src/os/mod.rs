//! What differs between platforms. Only Linux can see into a thread or suspend one.

#[cfg(target_os = "linux")]
mod directory;
#[cfg(target_os = "linux")]
mod futex;
#[cfg(not(target_os = "linux"))]
mod portable;
#[cfg(target_os = "linux")]
mod signal;
#[cfg(target_os = "linux")]
mod system_code;
#[cfg(target_os = "linux")]
mod thread;

#[cfg(not(target_os = "linux"))]
pub(crate) use portable::{Futex, Listing, Signal, Thread, favour_this_thread};
#[cfg(target_os = "linux")]
pub(crate) use {
    directory::Listing,
    futex::Futex,
    signal::Signal,
    thread::{Thread, favour_this_thread},
};
