#![doc = include_str!("../README.md")]
#![deny(unsafe_code)]

mod interrupt;
mod poller;
mod readiness;
mod registration;
#[cfg(feature = "runtime")]
mod runtime;
mod sync;
mod sys;
mod table;
#[cfg(target_os = "linux")]
mod watch;

pub use poller::Poller;
pub use readiness::Mark;
pub use registration::{Direction, Registration, Wait};
#[cfg(target_os = "linux")]
pub use watch::Watch;
