//! What diagnostics need to know of an M's past. Only slow paths and announced calls write it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::thread_clock::Stopwatch;
use crate::util::clock;

#[derive(Default)]
pub(crate) struct ThreadNotes {
    /// How long the monitor has kept it suspended.
    pub(crate) suspended: Stopwatch,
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
