//! Counts of what a scheduler has done.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::policy::Event;

/// What a runtime has done since it was built.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Times a P took goroutines from another P's queue or runnext.
    pub steals: u64,
    /// Times a P looked into another P's queue and got nothing.
    pub failed_steals: u64,
    /// Times a P took one goroutine or a batch from the global queue.
    pub global_takes: u64,
    /// Times a P was given to a thread that had none.
    pub wake_ups: u64,
    /// Times a thread in an announced call gave up its P, or the monitor took it; and times one gave
    /// it up ahead of a run that was expected to block.
    pub hand_offs: u64,
    /// Preemption's first step: times a goroutine was asked to yield.
    pub asks: u64,
    /// Its second: times a P was taken from a goroutine that computed, or blocked unannounced.
    pub retakes: u64,
    /// Its third: times a thread that computed without a P was put to sleep.
    pub suspensions: u64,
}

/// One P's share. Only its holder counts, so no count needs a read-modify-write.
#[derive(Default)]
pub(crate) struct ProcessorCounters {
    steals: AtomicU64,
    failed_steals: AtomicU64,
    global_takes: AtomicU64,
    wake_ups: AtomicU64,
    slices: AtomicU64,
}

impl ProcessorCounters {
    #[inline]
    pub(crate) fn count(&self, event: Event) {
        increment(match event {
            Event::Stole { .. } => &self.steals,
            Event::StealFailed => &self.failed_steals,
            Event::TookGlobal => &self.global_takes,
        });
    }

    pub(crate) fn count_wake_up(&self) {
        increment(&self.wake_ups);
    }

    #[inline]
    pub(crate) fn set_slices(&self, slices: u64) {
        self.slices.store(slices, Relaxed);
    }

    pub(crate) fn slices(&self) -> u64 {
        self.slices.load(Relaxed)
    }

    pub(crate) fn add_to(&self, total: &mut Counters) {
        total.steals += self.steals.load(Relaxed);
        total.failed_steals += self.failed_steals.load(Relaxed);
        total.global_takes += self.global_takes.load(Relaxed);
        total.wake_ups += self.wake_ups.load(Relaxed);
    }
}

#[inline]
fn increment(counter: &AtomicU64) {
    counter.store(counter.load(Relaxed) + 1, Relaxed);
}
