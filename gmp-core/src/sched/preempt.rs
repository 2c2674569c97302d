//! Taking a P from its G: for the monitor, and for a policy that has a more urgent G.
//!
//! A P that is retaken goes to another M at once, or is *withheld*. Then it is on no list and has no
//! holder, and waits in [`MachineShared`] for its hog to be queued, so that its next search can weigh
//! that hog against the others. Whoever first takes it out of there passes it on: the monitor, or the
//! hog's own M.

use std::sync::atomic::Ordering::Relaxed;

use super::Scheduler;
use crate::goroutine::Runnable;
use crate::machine::MachineShared;
use crate::policy::{Policy, Reason, StopReason};
use crate::processor::Processor;
use crate::protocol::idle::Releaser;
use crate::protocol::p_status::PinFlag;

/// Whoever hands off a P that it has retaken will not run that P itself.
pub(super) const TAKER: Releaser = Releaser {
    spinning: false,
    is_free: false,
};

impl<Pol: Policy<Runnable>> Scheduler<Pol> {
    /// Carries out a `Wake::Preempt`, for a G that has been queued.
    #[inline(never)]
    pub(super) fn preempt(&self, id: usize) {
        if id >= self.procs_in_use() {
            return self.idle.wake_any();
        }
        let p = self.processor(id);
        // The request is made even of an idle P, which a G may take up without a search.
        p.preemption.request(id);
        if p.status.has_no_holder() {
            return self.idle.wake(id);
        }
        self.idle.wake_any();
        if let Some(monitor) = &self.monitor {
            monitor.preempt_requested();
        }
    }

    /// Go's `retake`, for one M that the monitor has found blocked or hogging. Returns false if the
    /// M has no P, or has it pinned just now.
    pub(super) fn retake(&self, machine: &MachineShared, withhold: bool) -> bool {
        let Some(id) = machine.holder.retake(|id| &self.processor(id).status) else {
            return false;
        };
        let p = self.processor(id);
        self.observe_retake(id, machine);
        let reason = if machine.syscall().is_some() {
            StopReason::Blocked
        } else if p.preemption.is_requested() {
            // The request may have named the slice before this one.
            machine.ask_to_yield();
            StopReason::Preempted
        } else if machine.was_asked_to_yield() {
            StopReason::Expired
        } else {
            StopReason::Blocked
        };
        // The G goes on without a P, and does not know it. This makes it switch to its M at its next
        // checkpoint, where `Machine::after_retake` looks for another P.
        if !machine.is_expected_to_block() {
            machine.preempt.store(true, Relaxed);
        }
        if self.is_timing_runs() {
            self.stop_retaken_run(p, reason);
        }
        // At the thread limit the hog must run on, unless handing its P off finds that a thread.
        let free = if withhold && self.threads.can_grow() {
            machine.replace_withheld(Some(id))
        } else {
            Some(id)
        };
        if let Some(id) = free {
            self.hand_off(self.processor(id), TAKER);
        }
        true
    }

    /// The P is ours until we pass it on, so we can hold it for a moment as an M would.
    fn stop_retaken_run(&self, p: &Processor<Pol>, reason: StopReason) {
        let flag = PinFlag::default();
        let (mut guard, _) = p.status.acquire(&flag);
        self.leave_run(p, guard.get_mut(), reason);
        guard.release(&flag);
    }

    /// Hands off the P that is withheld for the G of `machine`, if one is.
    pub(crate) fn hand_off_withheld(&self, machine: &MachineShared) {
        if let Some(id) = machine.replace_withheld(None) {
            self.hand_off(self.processor(id), TAKER);
        }
    }

    /// Go's `preemptall`.
    pub(super) fn preempt_all(&self) {
        for machine in self.threads.machines() {
            machine.preempt.store(true, Relaxed);
        }
    }

    /// Fires the due timers of every P from a thread that has none, so that their Gs can preempt.
    pub(super) fn fire_timers(&self) {
        let (now, mut woken) = (self.now(), Vec::new());
        for p in self.processors_in_use() {
            if p.timers.earliest() <= now && p.timers.fire(now, &mut woken) {
                self.idle.wake(p.id);
            }
        }
        for g in woken {
            self.inject(g, Reason::Timer);
        }
    }
}
