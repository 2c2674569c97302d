//! An M's part in timing runs: when they start and stop, and which G may follow which.
//!
//! None of this runs unless the policy tracks runs or the program uses groups. `sched/runs.rs` does
//! the timing, and calls the policy.

use std::ptr;

use super::Machine;
use super::schedule::Next;
use crate::context::on_machine_tls;
use crate::goroutine::{ClaimedG, GRef, Goroutine, RunState, Runnable, SwitchReason};
use crate::policy::{Policy, StartReason, StopReason};
use crate::processor::PinnedP;

impl<'s, Pol: Policy<Runnable>> Machine<'s, Pol> {
    /// Starts the run of a G that comes from a search, or was reserved.
    #[inline(never)]
    pub(super) fn start_picked_run(&self, p: &mut PinnedP<'s, Pol>, g: &'static Goroutine) {
        // The time in which the P had no work is not this G's.
        if self.has_spun.take() {
            self.scheduler.pause_clock(p.processor, p);
        }
        let reason = if p.slice.is_inherited() {
            StartReason::Inherited
        } else {
            StartReason::Picked
        };
        self.start_run(p, g, reason);
    }

    #[inline(always)]
    pub(super) fn start_run(
        &self,
        p: &mut PinnedP<'s, Pol>,
        g: &'static Goroutine,
        reason: StartReason,
    ) {
        let has_no_time = self
            .scheduler
            .start_run(p.processor, p, g, g.group(), reason);
        if has_no_time {
            self.shared.ask_to_yield();
        }
    }

    /// Claims a G whose thread is suspended. That thread may hold a lock which the policy needs, such
    /// as the allocator's, and once its G is claimed it can no longer wake itself. So its run starts
    /// before the claim, and is taken back if the thread has woken itself meanwhile.
    #[cold]
    pub(super) fn claim_suspended(&self, p: &mut PinnedP<'s, Pol>, g: GRef) -> Option<ClaimedG> {
        let (scheduler, goroutine) = (self.scheduler, g.goroutine());
        if !scheduler.is_timing_runs() {
            return g.claim();
        }
        // Its own reference to its group could end with it, once the thread has woken.
        let Some(group) = goroutine.group().try_share() else {
            return g.claim();
        };
        scheduler.pause_clock(p.processor, p);
        // `resume_suspended` sees to a slice of zero.
        scheduler.start_run(
            p.processor,
            p,
            goroutine,
            group.index(),
            StartReason::Picked,
        );
        // The P's clock has a reference now, so this is not the last, whose drop would take a lock.
        drop(group);
        let claimed = g.claim();
        if claimed.is_none() {
            scheduler.stop_run(p.processor, p, goroutine, StopReason::Blocked);
        }
        claimed
    }

    /// `choose_next` for a G whose run is timed, and that still has its P.
    #[inline(never)]
    pub(super) fn choose_next_timed(&self, p: &mut PinnedP<'s, Pol>, stopped: &RunState) -> Next {
        let (scheduler, g) = (self.scheduler, stopped.goroutine());
        let reason = match stopped.reason.get() {
            SwitchReason::Yield => StopReason::Yielded,
            SwitchReason::Park | SwitchReason::ParkUntil => StopReason::Parked,
            SwitchReason::Exit => StopReason::Ended,
            SwitchReason::Checkpoint | SwitchReason::ExitSyscall => self.why_forced(p),
        };
        scheduler.stop_run(p.processor, p, g, reason);
        match reason {
            StopReason::Ended => scheduler.report_end(g),
            StopReason::Parked => {
                // It is asked here, because without a direct switch the child would go to runnext.
                let child = stopped.child.take();
                let child = child.filter(|child| self.may_follow(p, g, child));
                stopped.child.set(child);
            }
            _ => return Next::Search,
        }
        let next = self.claim_direct(p, stopped, |p, next| self.may_follow(p, g, next));
        let Some(stack) = next.and_then(|next| self.prepare_direct(p, next)) else {
            return Next::Search;
        };
        self.start_run(p, stack.state().goroutine(), StartReason::Inherited);
        Next::Direct(stack)
    }

    #[cold]
    fn why_forced(&self, p: &PinnedP<'s, Pol>) -> StopReason {
        if self.shared.was_asked_to_yield() && !p.processor.preemption.is_requested() {
            StopReason::Expired
        } else {
            StopReason::Preempted
        }
    }

    /// Whether the policy lets `g` go to runnext, behind the G that runs now. Between two runs there
    /// is none that it could follow.
    #[inline(always)]
    pub(super) fn may_follow_current(&self, p: &mut PinnedP<'s, Pol>, g: &GRef) -> bool {
        let current = p.processor.run.goroutine.get();
        current.is_some_and(|current| self.may_follow(p, current, g))
    }

    #[inline(always)]
    fn may_follow(&self, p: &mut PinnedP<'s, Pol>, current: &'static Goroutine, g: &GRef) -> bool {
        let scheduler = self.scheduler;
        let ask = |current: &Runnable| {
            Runnable::look_at_ref(g, |g| {
                scheduler.policy.may_follow(&mut p.queues, current, g)
            })
        };
        // The policy is not shown a G of another runtime.
        !scheduler.settings.tracks_runs() || scheduler.owns(g) && Runnable::look_at(current, ask)
    }

    /// Waits until whoever has taken the P from `g` has stopped its run, which is the first thing
    /// that they do. Only then may `g` be queued, start another run, or end.
    #[cold]
    pub(super) fn wait_for_stop(&self, g: &'static Goroutine) {
        let id = g.last_processor().expect("it has run");
        on_machine_tls(|| {
            let run = &self.scheduler.processor(id).run;
            while run
                .goroutine
                .get()
                .is_some_and(|current| ptr::eq(current, g))
            {
                std::thread::yield_now();
            }
        });
    }
}
