//! An M's part in timing runs: when they start and stop, and which G may follow which.
//!
//! Runs are timed if the policy tracks them, or once the program uses a group. `sched/runs.rs` does
//! the timing, and calls the policy. A run that is timed or [observed](super::observe) is *watched*.
//! The loop tests for that once as a run begins and once as it stops, and otherwise knows nothing of
//! either.

use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

use super::Machine;
use super::schedule::Next;
use crate::context::on_machine_tls;
use crate::goroutine::{ClaimedG, GRef, Goroutine, RunState, Runnable, SwitchReason};
use crate::policy::{Policy, Site, StartReason, StopReason};
use crate::processor::{PinnedP, Private, Processor};

impl<'s, Pol: Policy<Runnable>> Machine<'s, Pol> {
    /// `unpin_for_goroutine` for a G that comes from a search or was reserved, if anybody wants to know.
    #[inline(never)]
    pub(super) fn begin_watched_run(&self, mut p: PinnedP<'s, Pol>, state: &RunState) {
        let scheduler = self.scheduler;
        if scheduler.is_timing_runs() {
            self.shared.is_watched.store(true, Relaxed);
            // The time in which the P had no work is not this G's.
            if self.has_spun.take() {
                scheduler.pause_clock(p.processor, &mut p);
            }
            let reason = if p.slice.is_inherited() {
                StartReason::Inherited
            } else {
                StartReason::Picked
            };
            self.start_run(&mut p, state.goroutine(), reason);
        }
        self.unpin_for_goroutine(p);
        if scheduler.observer.is_on() {
            self.shared.is_watched.store(true, Relaxed);
            self.begin_observing(state);
        }
    }

    /// `g` had lost its P, and goes on with one that it has found for itself.
    pub(super) fn start_regained_run(&self, p: &mut PinnedP<'s, Pol>, g: &'static Goroutine) {
        g.regained(p.processor.id);
        if self.scheduler.is_timing_runs() {
            self.shared.is_watched.store(true, Relaxed);
            self.start_run(p, g, StartReason::Regained);
        }
    }

    #[inline(always)]
    fn start_run(&self, p: &mut PinnedP<'s, Pol>, g: &'static Goroutine, reason: StartReason) {
        let has_no_time = self
            .scheduler
            .start_run(p.processor, p, g, g.group(), reason);
        if has_no_time {
            self.shared.ask_to_yield();
        }
    }

    /// Claims a G whose thread is suspended. That thread may hold a lock which the policy needs, such
    /// as the allocator's, and once its G is claimed it can no longer wake itself. So its run starts
    /// before the claim, and is taken back if the thread has woken itself meanwhile. That thread
    /// waits for this in `after_stop_by_taker`.
    #[cold]
    pub(super) fn claim_suspended(
        &self,
        processor: &Processor<Pol>,
        p: &mut Private<Pol>,
        g: GRef,
    ) -> Option<ClaimedG> {
        let (scheduler, goroutine) = (self.scheduler, g.goroutine());
        // An M that has left the poller puts this off until it has a G. But the thread that we resume
        // may take our core before then, and would run unwatched.
        if self.left_poller.get().is_some() {
            scheduler.wake_monitor();
        }
        if !scheduler.is_timing_runs() {
            return g.claim();
        }
        let _resuming = goroutine.resume_mark().begin();
        if g.is_stale() {
            return None;
        }
        // The G's own reference will not do, since the thread may wake and leave that group.
        let Some(group) = goroutine.group().try_share() else {
            return g.claim();
        };
        scheduler.pause_clock(processor, p);
        // `resume_suspended` sees to a slice of zero.
        scheduler.start_run(processor, p, goroutine, group.index(), StartReason::Picked);
        // The P's clock has a reference now, so this is not the last, whose drop would take a lock.
        drop(group);
        let claimed = g.claim();
        if claimed.is_none() {
            scheduler.stop_run(processor, p, goroutine, StopReason::Blocked, None);
        }
        claimed
    }

    /// `choose_next`, if anybody wants to know.
    #[inline(never)]
    pub(super) fn choose_next_watched(
        &self,
        pinned: &mut Option<PinnedP<'s, Pol>>,
        stopped: &RunState,
    ) -> Next {
        if !self.is_observed.get() {
            return self.choose_next_timed(pinned, stopped);
        }
        let next = self.choose_next_observed(pinned, stopped);
        let is_watched = self.is_observed.get() || self.scheduler.is_timing_runs();
        self.shared.is_watched.store(is_watched, Relaxed);
        next
    }

    /// `choose_next`, with the stop of this run and the start of an heir's, if runs are timed.
    #[inline(always)]
    pub(super) fn choose_next_timed(
        &self,
        pinned: &mut Option<PinnedP<'s, Pol>>,
        stopped: &RunState,
    ) -> Next {
        let Some(p) = self.pin_p() else {
            self.after_stop_by_taker(stopped);
            return self.after_retake(pinned, stopped);
        };
        let (p, g) = (pinned.insert(p), stopped.goroutine());
        // A run that began before the program's first group has no start, and so needs no stop.
        let is_timed = p.processor.run.goroutine.get().is_some();
        if is_timed {
            self.stop_run(p, stopped);
        }
        let next = self.claim_direct(p, stopped, |p, next| self.may_follow(p, g, next));
        let Some(stack) =
            next.and_then(|next| self.prepare_direct(p, next.prepare(p.processor.id)))
        else {
            return Next::Search;
        };
        if is_timed {
            self.start_run(p, stack.state().goroutine(), StartReason::Inherited);
        }
        Next::Direct(stack)
    }

    #[inline(always)]
    fn stop_run(&self, p: &mut PinnedP<'s, Pol>, stopped: &RunState) {
        let (scheduler, g) = (self.scheduler, stopped.goroutine());
        let reason = match stopped.reason.get() {
            SwitchReason::Yield => StopReason::Yielded,
            SwitchReason::Park | SwitchReason::ParkUntil => StopReason::Parked,
            SwitchReason::Exit => StopReason::Ended,
            SwitchReason::Checkpoint | SwitchReason::ExitSyscall => self.why_forced(p),
        };
        // Any other way to stop leaves the note of an earlier one.
        let has_site = matches!(
            stopped.reason.get(),
            SwitchReason::Park | SwitchReason::ParkUntil | SwitchReason::Checkpoint
        );
        let site = stopped.wait.get().filter(|_| has_site);
        let site = site.map(|(name, place)| Site { name, place });
        scheduler.stop_run(p.processor, p, g, reason, site);
        match reason {
            StopReason::Ended => scheduler.report_end(g),
            StopReason::Parked => {
                // It is asked here, because without a direct switch the child would go to runnext.
                let child = stopped.child.take();
                let child = child.filter(|child| self.may_follow(p, g, child));
                stopped.child.set(child);
            }
            _ => {}
        }
    }

    /// Only a slice that has run out is `Expired`. The flag is also set for a policy's request, a
    /// resize and shutdown.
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

    /// For a G that has lost its P. Waits until the taker has stopped its run, which is the first
    /// thing that a taker does; and until an M that came too late to resume it has taken its run back.
    /// Only then may the G be queued, start another run, or end.
    #[cold]
    fn after_stop_by_taker(&self, stopped: &RunState) {
        let (scheduler, g) = (self.scheduler, stopped.goroutine());
        if !scheduler.settings.tracks_runs() {
            return;
        }
        on_machine_tls(|| {
            let run = &scheduler
                .processor(g.last_processor().expect("it has run"))
                .run;
            while run
                .goroutine
                .get()
                .is_some_and(|current| ptr::eq(current, g))
            {
                std::thread::yield_now();
            }
            g.resume_mark().wait();
        });
        if stopped.reason.get() == SwitchReason::Exit {
            scheduler.report_end(g);
        }
        // With no run to follow, the child of a `join` must wait for its turn.
        stopped.child.take();
    }
}
