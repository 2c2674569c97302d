#![doc = include_str!("../README.md")]
#![deny(unsafe_code)]

mod backoff;
mod config;
mod host;
mod monitor;
mod os;
mod parker;
mod progress;
mod retake;
#[cfg(feature = "runtime")]
mod runtime;
#[allow(unsafe_code)]
mod suspend;
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
mod suspend_state;
mod sysmon;
mod util;

pub use config::Config;
pub use host::{Event, Host, Limits, Sample};
pub use progress::Progress;
#[cfg(feature = "runtime")]
pub use runtime::RuntimeMonitor;
pub use suspend::{Suspend, Ticket};
pub use sysmon::{Registration, Sysmon};

/// All that `parker` and `suspend_state` import, so that loom can stand in for it.
mod sync {
    pub(crate) use std::sync::atomic::{Ordering, fence};

    /// It takes no lock and reads no thread-local, so the signal handler may call it.
    #[cfg(feature = "jitter")]
    pub(crate) use gmp_core::jitter_point as jitter;

    pub(crate) use crate::os::Futex;

    /// Marks a place where two threads race. The feature `jitter` adds random delays there.
    #[cfg(not(feature = "jitter"))]
    #[inline(always)]
    pub(crate) fn jitter() {}
}
