#![doc = include_str!("../README.md")]
#![deny(unsafe_code)]

mod interrupt;
mod poller;
mod readiness;
mod registration;
#[cfg(feature = "runtime")]
mod runtime;
mod sys;
mod table;

/// What the protocol modules are built from. The loom models supply their own.
mod sync {
    pub(crate) use std::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize, Ordering};
    pub(crate) use std::sync::{Mutex, MutexGuard};
}

pub use poller::Poller;
pub use readiness::Mark;
pub use registration::{Direction, Registration, Wait};
