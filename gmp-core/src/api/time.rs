//! The time as a goroutine sees it, which is the real one unless its runtime has a [`VirtualClock`].

use std::time::Instant;

pub use crate::clock::{Idle, SkipAhead, VirtualClock};
use crate::context::{Code, with_goroutine};

/// The time by which the caller's sleeps and deadlines go: that of its runtime's [`VirtualClock`],
/// if it is a goroutine and there is one, and otherwise [`Instant::now`].
///
/// Inside [`syscall`](crate::syscall) and [`blocking`](crate::blocking) it is the real time, since a
/// wait there blocks the thread.
#[inline]
pub fn now() -> Instant {
    virtual_now().unwrap_or_else(Instant::now)
}

/// As [`now`], but `None` in place of the real time. Async-signal-safe.
#[inline]
pub fn virtual_now() -> Option<Instant> {
    #[cold]
    fn ask_machine() -> Option<Instant> {
        with_goroutine(|context| context?.call_machine(Code::Scheduler, |m| m.virtual_now()))
    }
    crate::clock::is_used().then(ask_machine)?
}
