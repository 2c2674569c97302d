//! What differs between platforms. Only Linux can see into a thread or suspend one.

#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
mod futex;
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
mod handler_table;
#[cfg(not(target_os = "linux"))]
mod portable;
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
mod signal;
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
mod system_code;
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
mod thread;

#[cfg(not(target_os = "linux"))]
pub(crate) use portable::{
    Futex, Signal, TableEntry, Thread, request_precise_timers, request_short_kernel_slice,
};
#[cfg(target_os = "linux")]
pub(crate) use {
    futex::Futex,
    handler_table::TableEntry,
    signal::Signal,
    thread::{Thread, request_precise_timers, request_short_kernel_slice},
};
