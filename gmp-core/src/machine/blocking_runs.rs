//! Runs that go without a P, in a program that keeps blocking unannounced.
//!
//! Usually a G that has lost its P looks for one at its next checkpoint. A
//! [blocking](crate::monitor::Activity::ExpectedToBlock) one does not. It goes on as a plain thread would,
//! until it waits, yields or ends, or until the monitor finds it computing and asks it to yield.
//!
//! That saves it a trip through the queue, and it ends convoys. A G that wakes from a std `Mutex`
//! holds that mutex. If it queued with it, the Gs ahead of it would block on the mutex in their turn,
//! each on a thread, and each would then queue with it too, for ever.
//!
//! A run becomes blocking as it begins, if [its site](crate::sched::BlockingSites) is known to block;
//! or when the monitor finds it blocked.

use std::panic::Location;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use super::{Machine, MachineShared};
use crate::goroutine::{RunState, Runnable, SwitchReason};
use crate::monitor::Worker;
use crate::policy::Policy;

/// Each fact names the slice that it is about, so that nobody has to clear it. Slices count from 1.
#[derive(Default)]
pub(super) struct BlockingRun {
    site: AtomicUsize,
    site_of_slice: AtomicU64,
    blocking_in_slice: AtomicU64,
}

impl MachineShared {
    /// Whether its G is to go on without a P.
    pub(crate) fn is_expected_to_block(&self) -> bool {
        self.is_now(&self.blocking_run.blocking_in_slice) && !self.preempt.load(Relaxed)
    }

    /// Where its current slice began, if that was looked up.
    fn site(&self) -> Option<usize> {
        let run = &self.blocking_run;
        self.is_now(&run.site_of_slice)
            .then(|| run.site.load(Relaxed))
    }

    fn is_now(&self, slice: &AtomicU64) -> bool {
        slice.load(Relaxed) == self.slice.load(Relaxed)
    }

    fn set_to_now(&self, slice: &AtomicU64) {
        slice.store(self.slice.load(Relaxed), Relaxed);
    }
}

impl Worker {
    /// Says that its thread is asleep in a call that it did not announce. Call it just before
    /// [`retake`](Self::retake). `is_early` says that the slice had used little CPU time by then.
    ///
    /// If that keeps happening, the core hands Ps off ahead of the runs that block early, and lets
    /// goroutines go on as [`Blocking`](crate::monitor::Activity::ExpectedToBlock). So only a monitor that
    /// deals with that activity may call this.
    pub fn note_blocked(&self, is_early: bool) {
        let machine = &self.machine;
        let site = machine.site().filter(|_| is_early);
        if self.scheduler.call(|s| s.blocking_sites().note_block(site)) == Some(true) {
            machine.set_to_now(&machine.blocking_run.blocking_in_slice);
            // Its slice may have run out while it slept. But it holds up nobody once its P is gone.
            // A policy's request stands, since the retake may be refused.
            self.scheduler.call(|s| s.clear_preempt_flag(machine));
        }
    }

    /// A blocking G that has to be asked to yield counts against its site.
    pub(crate) fn forget_site_if_blocking(&self) {
        let machine = &self.machine;
        if let Some(site) = machine.site().filter(|_| machine.is_expected_to_block()) {
            self.scheduler.call(|s| s.blocking_sites().forget(site));
        }
    }
}

impl<Pol: Policy<Runnable>> Machine<'_, Pol> {
    /// Hands the P off, if the G that is about to run is likely to block.
    #[cold]
    pub(super) fn hand_off_ahead(&self, state: &RunState) {
        let (shared, site) = (&self.shared, site_of(state));
        shared.blocking_run.site.store(site, Relaxed);
        shared.set_to_now(&shared.blocking_run.site_of_slice);
        // A policy that gives a run its own slice shares out time, and could not count this run's.
        if self.scheduler.blocking_sites.should_hand_off(site)
            && self.current_p().run.slice().is_none()
            && let Some(p) = self.pin_p()
        {
            shared.set_to_now(&shared.blocking_run.blocking_in_slice);
            shared.notes.begin_call();
            self.hand_off_for_call(p);
        }
    }
}

/// A number for where the G was spawned, and where it last stopped.
fn site_of(state: &RunState) -> usize {
    let address = |place: &Location| std::ptr::from_ref(place).addr();
    let stopped_at = match (state.reason.get(), state.wait.get()) {
        (SwitchReason::Park | SwitchReason::ParkUntil, Some((_, place))) => address(place),
        (reason, _) => reason as usize,
    };
    state.goroutine().spawned_at().map_or(0, address) ^ stopped_at.rotate_left(usize::BITS / 2)
}
