//! A ready-made worker record, for hosts that keep no counters of their own.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::Sample;

/// A worker's progress, reported with one relaxed store per change. It starts idle.
///
/// One thread at a time may write it. Nothing is published through it: a stale reading only
/// makes an event early or late, and the host checks before it acts.
#[derive(Debug, Default)]
#[repr(align(128))] // Workers must not share a cache line, or its prefetched neighbour.
pub struct Progress {
    /// Odd while a task runs.
    slice: AtomicU64,
    /// Odd during an announced call.
    call: AtomicU64,
}

impl Progress {
    /// The worker starts a task, or a new slice of one.
    #[inline]
    pub fn begin_slice(&self) {
        begin(&self.slice);
    }

    /// The worker has nothing to run.
    #[inline]
    pub fn idle(&self) {
        end(&self.slice);
    }

    /// The task enters a call that may block: Go's `entersyscall`.
    #[doc(alias = "entersyscall")]
    #[inline]
    pub fn enter_call(&self) {
        begin(&self.call);
    }

    /// That call has returned: Go's `exitsyscall`.
    #[doc(alias = "exitsyscall")]
    #[inline]
    pub fn exit_call(&self) {
        end(&self.call);
    }

    /// The answer to [`Host::sample`](crate::Host::sample), given whether runnable work waits.
    pub fn sample(&self, work_waits: bool) -> Sample {
        let (slice, call) = (self.slice.load(Relaxed), self.call.load(Relaxed));
        match (slice % 2, call % 2) {
            (0, _) => Sample::Idle,
            (_, 0) => Sample::Running { slice, work_waits },
            _ => Sample::InCall {
                slice,
                call,
                work_waits,
            },
        }
    }
}

/// Moves to the next odd number.
#[inline]
fn begin(counter: &AtomicU64) {
    counter.store((counter.load(Relaxed) + 1) | 1, Relaxed);
}

/// Moves to the next even number.
#[inline]
fn end(counter: &AtomicU64) {
    counter.store((counter.load(Relaxed) | 1) + 1, Relaxed);
}
