//! The time as a goroutine sees it, which is the real one unless its runtime has a [`VirtualClock`].

use std::time::{Duration, Instant};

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

/// The deadline that is `delay` after [`now`]. A century stands for any longer delay, which the
/// clock might not hold.
///
/// It is for the waits of `gmp` and gmp-intercept, and is not part of the API.
#[doc(hidden)]
#[inline]
pub fn from_now(delay: Duration) -> Instant {
    const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);
    now() + delay.min(CENTURY)
}

/// Whether [`now`] has reached `deadline`. `None` never comes, and the clock is not read for it.
///
/// It is for the waits of `gmp` and gmp-intercept, and is not part of the API.
#[doc(hidden)]
#[inline]
pub fn has_passed(deadline: Option<Instant>) -> bool {
    deadline.is_some_and(|deadline| deadline <= now())
}

/// The earlier of two deadlines, where `None` never comes.
///
/// It is for the waits of `gmp` and gmp-intercept, and is not part of the API.
#[doc(hidden)]
#[inline]
pub fn earlier(first: Option<Instant>, second: Option<Instant>) -> Option<Instant> {
    first.into_iter().chain(second).min()
}
