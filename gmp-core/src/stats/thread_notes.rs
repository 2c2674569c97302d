//! What diagnostics need to know of an M's past. Only slow paths and announced calls write it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use crate::util::clock;

#[derive(Default)]
pub(crate) struct ThreadNotes {
    pub(crate) suspended: Suspensions,
    /// When it last entered an announced call, or lost its P outside one, by the coarse clock.
    call_began_at: AtomicU64,
    /// The last time slice in which it lost its P for blocking, as far as events were recorded.
    blocked_in_slice: AtomicU64,
}

impl ThreadNotes {
    /// It enters an announced call, or loses its P outside one.
    #[inline]
    pub(crate) fn begin_call(&self) {
        self.call_began_at.store(clock::coarse_millis(), Relaxed);
    }

    /// The time since `begin_call`.
    pub(crate) fn time_in_call(&self) -> Duration {
        clock::since(self.call_began_at.load(Relaxed))
    }

    pub(crate) fn note_blocked(&self, slice: u64) {
        self.blocked_in_slice.store(slice, Relaxed);
    }

    pub(crate) fn has_blocked(&self, slice: u64) -> bool {
        self.blocked_in_slice.load(Relaxed) == slice
    }
}

/// When the monitor has kept the thread asleep, which to the kernel is a call like any other.
/// Writing is async-signal-safe.
pub(crate) struct Suspensions {
    origin: Instant,
    /// In nanoseconds, as is `total`. The run token of the suspended G orders both.
    started_at: AtomicU64,
    total: AtomicU64,
    /// The thread may be asleep while these two counts differ.
    begun: AtomicU64,
    ended: AtomicU64,
}

impl Default for Suspensions {
    fn default() -> Self {
        Self {
            origin: Instant::now(),
            started_at: AtomicU64::new(0),
            total: AtomicU64::new(0),
            begun: AtomicU64::new(0),
            ended: AtomicU64::new(0),
        }
    }
}

impl Suspensions {
    pub(crate) fn begin(&self) {
        self.begun.fetch_add(1, SeqCst);
        self.started_at.store(self.now(), Relaxed);
    }

    /// Ends one by calling `wake`. The total is right before the thread can read it.
    pub(crate) fn end(&self, wake: impl FnOnce()) {
        let length = self.now().saturating_sub(self.started_at.load(Relaxed));
        self.total.fetch_add(length, Relaxed);
        wake();
        self.ended.fetch_add(1, SeqCst);
    }

    /// What `look` returns, unless the thread was suspended at some moment of that call.
    pub(crate) fn unless_during<R>(&self, look: impl FnOnce() -> R) -> Option<R> {
        let ended = self.ended.load(SeqCst);
        let seen = look();
        (self.begun.load(SeqCst) == ended).then_some(seen)
    }

    pub(super) fn total(&self) -> Duration {
        Duration::from_nanos(self.total.load(Relaxed))
    }

    fn now(&self) -> u64 {
        self.origin.elapsed().as_nanos() as u64
    }
}
