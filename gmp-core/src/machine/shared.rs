//! The half of an M that other threads see.

use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Condvar, Mutex, PoisonError};

use super::blocking_runs::BlockingRun;
use super::suspend::Suspension;
use crate::context::ContextFinder;
use crate::protocol::p_status::Holder;
use crate::protocol::preemption::Preemptible;
use crate::stats::ThreadNotes;
use crate::util::lock;

/// The monitor samples the flags and counts here, so they order no other memory. The M writes them
/// often, so they share their cache lines with no other M's.
#[repr(align(128))]
pub(crate) struct MachineShared {
    /// Its G should switch to the scheduler at the next chance, because it was asked to or has lost
    /// its P. This is Go's `g.preempt`. Every checkpoint reads it.
    pub(crate) preempt: AtomicBool,
    pub(crate) runs_goroutine: AtomicBool,
    /// It runs only one G: Go's `m.lockedg`.
    pub(crate) is_locked: AtomicBool,
    /// Its G's run is observed or timed, so the stop must be too. See [`runs`](super::runs). The M
    /// sets it itself, except while it is suspended.
    pub(super) is_watched: AtomicBool,
    /// How many time slices it has begun. The monitor finds a hog by this staying the same.
    pub(crate) slice: AtomicU64,
    /// The last slice in which its G was asked to yield.
    asked_in_slice: AtomicU64,
    /// Counts entries to and exits from announced calls, so it is odd inside one: Go's `syscalltick`.
    syscall_tick: AtomicU64,
    /// Which P it holds, and whether that may be retaken just now.
    pub(crate) holder: Holder,
    /// One more than the number of a P that was retaken from it, and that waits for its G to be
    /// queued; or 0. See `sched/preempt.rs`.
    withheld: AtomicUsize,
    pub(crate) id: u64,
    pub(super) suspension: Suspension,
    pub(super) blocking_run: BlockingRun,
    pub(crate) context_finder: ContextFinder,
    pub(crate) notes: ThreadNotes,
    /// The P that another M has sent to this locked one: Go's `m.nextp`. It is set under the lock
    /// that the wait checks it under, so no wake-up is lost.
    next_p: Mutex<Option<usize>>,
    next_p_set: Condvar,
}

impl MachineShared {
    pub(crate) fn new(id: u64) -> Self {
        Self {
            preempt: AtomicBool::new(false),
            runs_goroutine: AtomicBool::new(false),
            is_locked: AtomicBool::new(false),
            is_watched: AtomicBool::new(false),
            slice: AtomicU64::new(0),
            asked_in_slice: AtomicU64::new(0),
            syscall_tick: AtomicU64::new(0),
            holder: Holder::new(),
            withheld: AtomicUsize::new(0),
            id,
            suspension: Suspension::default(),
            blocking_run: BlockingRun::default(),
            context_finder: ContextFinder::default(),
            notes: ThreadNotes::default(),
            next_p: Mutex::new(None),
            next_p_set: Condvar::new(),
        }
    }

    /// The number of the P that it holds, unless that has been retaken a moment ago.
    pub(crate) fn processor(&self) -> Option<usize> {
        self.holder.token().map(|token| token.processor())
    }

    pub(crate) fn has_withheld(&self) -> bool {
        self.withheld.load(Relaxed) != 0
    }

    /// The caller must pass on the P that this returns.
    pub(crate) fn replace_withheld(&self, processor: Option<usize>) -> Option<usize> {
        // It pairs with itself, so that whoever gets the P sees that it has no holder.
        let before = self.withheld.swap(processor.map_or(0, |id| id + 1), AcqRel);
        before.checked_sub(1)
    }

    /// Makes its G yield at the next checkpoint: Go's `preemptone`.
    pub(crate) fn ask_to_yield(&self) {
        self.asked_in_slice.store(self.slice.load(Relaxed), Relaxed);
        self.preempt.store(true, Relaxed);
    }

    /// Whether the current slice was found to have run out, or a policy has cut it short.
    pub(crate) fn was_asked_to_yield(&self) -> bool {
        self.asked_in_slice.load(Relaxed) == self.slice.load(Relaxed)
    }

    /// A number for the announced call that it is in, if it is in one.
    pub(crate) fn syscall(&self) -> Option<u64> {
        Some(self.syscall_tick.load(Relaxed)).filter(|tick| tick % 2 == 1)
    }

    #[inline]
    pub(super) fn count_syscall_boundary(&self) {
        self.syscall_tick
            .store(self.syscall_tick.load(Relaxed) + 1, Relaxed);
    }

    pub(super) fn set_next_p(&self, processor: usize) {
        let before = lock(&self.next_p).replace(processor);
        assert!(before.is_none(), "a locked M was given two Ps");
        self.next_p_set.notify_one();
    }

    pub(super) fn wait_for_next_p(&self) -> usize {
        let next_p = self
            .next_p_set
            .wait_while(lock(&self.next_p), |p| p.is_none());
        let processor = next_p.unwrap_or_else(PoisonError::into_inner).take();
        processor.expect("waited until there was one")
    }
}

impl Preemptible for MachineShared {
    #[inline]
    fn flag(&self) -> &AtomicBool {
        &self.preempt
    }

    fn ask_to_yield(&self) {
        MachineShared::ask_to_yield(self);
    }

    fn processor(&self) -> Option<usize> {
        MachineShared::processor(self)
    }

    #[inline]
    fn count_slice(&self) {
        self.slice.store(self.slice.load(Relaxed) + 1, Relaxed);
    }
}
