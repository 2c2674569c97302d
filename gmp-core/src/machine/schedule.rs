//! The scheduling loop: Go's `schedule`.
//!
//! Each turn of the loop runs one G until it switches back. What happens to it then, and how the M
//! gets to the next, depends on why it stopped:
//!
//! | the G | it is | the next G is |
//! |---|---|---|
//! | yields, or is preempted | queued again | the policy's choice, which after a yield may need no search |
//! | parks | left for its waker | the child that it joins, else the one in runnext, else the policy's choice |
//! | ends | freed | its joiner, else the one in runnext, else the policy's choice |
//! | only came for a P, having lost its own, and gets one | not stopped after all | the same G |
//!
//! Asking the policy is a *search*. Going to the next G without one is a *direct switch*.
//!
//! A `join` on a child that has not started takes two direct switches, and no search:
//!
//! 1. The parent leaves the child in `RunState::child`, and parks. `claim_direct` claims the child,
//!    and `prepare_direct` puts it on a free stack.
//! 2. The child ends, wakes the parent, and leaves it in `RunState::woken_joiner`. `claim_direct`
//!    claims that.
//!
//! A task whose poll returns `Pending` yields or parks like any G, but [gives up its stack](super::polls).
//!
//! A G never parks or queues itself. It switches to its M, and the M does that once it has left the
//! G's stack and thread-locals. Otherwise another M could run the G while this one still uses them.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::{DeferredWake, Machine};
use crate::context::{GStack, Switcher, on_machine_tls};
use crate::goroutine::{
    self, ClaimedG, GRef, Goroutine, Prepared, RunState, Runnable, SwitchReason,
};
use crate::policy::{Policy, Reason};
use crate::processor::{PinnedP, Timer};
use crate::protocol::g_status::WaitId;

/// How the loop gets to the next G.
pub(super) enum Next {
    /// Ask the policy.
    Search,
    /// Switch straight to this G, which was in runnext, is the other side of a `join`, or follows a
    /// yield. That saves a search, and a visit to the M's own thread-locals.
    Direct(GStack),
    /// As `Direct`, for a G that needs a stack, and can have the one that has just become free.
    OnSameStack(ClaimedG),
    /// Resume the G that has stopped. It only needed a P, and has one now.
    Same,
}

impl<'s, Pol: Policy<Runnable>> Machine<'s, Pol> {
    /// Runs Gs until the P runs out of work, is passed to another M, or is retaken.
    ///
    /// The switcher changes the thread-locals under this function. So `next_by_search`,
    /// `after_direct_switch`, `pass_stack` and `choose_next` must never be inlined here, where they
    /// could use the thread-locals of a G that is by now on another thread.
    pub(super) fn schedule(&self, p: PinnedP<'s, Pol>) {
        // This is `None` while a G runs, since the P is not pinned then, and once the P is lost.
        let mut p = Some(p);
        let mut switcher = Switcher::new(&self.context, self);
        let mut next = Next::Search;
        loop {
            match next {
                Next::Search => {
                    // The policy runs on the M's own thread-locals, so go back to those first.
                    let stopped = switcher.leave();
                    let Some(stack) = self.next_by_search(p.take(), stopped) else {
                        return;
                    };
                    stack.prefetch_frames();
                    switcher.enter(stack);
                }
                Next::Direct(stack) => {
                    // Install the next G's thread-locals first. That takes us off those of the stopped
                    // G, which can then be parked or freed, before the next G runs.
                    let stopped = switcher.enter(stack).expect("a G has stopped");
                    self.after_direct_switch(p.take().expect("a direct switch needs a P"), stopped);
                }
                Next::OnSameStack(g) => self.pass_stack(&mut p, switcher.stack(), g),
                Next::Same => {}
            }
            // The G runs here, until it yields, parks, ends, or notices that it is preempted.
            let stopped = switcher.resume();
            next = self.choose_next(&mut p, stopped.state());
        }
    }

    /// Deals with the G that has stopped, if one has, and gets the next ready to run. With `None`
    /// this M has no P any more.
    #[inline(never)]
    fn next_by_search(
        &self,
        mut p: Option<PinnedP<'s, Pol>>,
        stopped: Option<GStack>,
    ) -> Option<GStack> {
        if let Some(stopped) = stopped {
            self.shared.runs_goroutine.store(false, Relaxed);
            if self.is_locked() {
                self.update_thread_lock(stopped.state());
            }
            self.after_switch(p.as_mut(), stopped);
        }
        let (p, g) = self.find_runnable(p?)?;
        self.execute(p, g)
    }

    /// Pins the P into `pinned`, and decides what follows a G that has switched to this M. That G's
    /// thread-locals are still installed, so nothing here may let another M have it.
    #[inline(never)]
    fn choose_next(&self, pinned: &mut Option<PinnedP<'s, Pol>>, stopped: &RunState) -> Next {
        if self.shared.is_watched.load(Relaxed) {
            return self.choose_next_watched(pinned, stopped);
        }
        // The monitor may have taken the P while the G ran.
        let Some(mut p) = self.pin_p() else {
            return self.after_retake(pinned, stopped);
        };
        let next = if stopped.reason.get() == SwitchReason::Yield {
            self.claim_after_yield(&mut p)
        } else {
            self.claim_direct(&mut p, stopped, |_, _| true)
        };
        let next = match next.map(|g| g.prepare(p.processor.id)) {
            Some(Prepared::Ready(stack)) => Next::Direct(stack),
            Some(Prepared::NeedsStack(g)) if self.can_pass_stack(stopped, &g) => {
                Next::OnSameStack(g)
            }
            Some(g) => self
                .prepare_direct(&mut p, g)
                .map_or(Next::Search, Next::Direct),
            None => Next::Search,
        };
        *pinned = Some(p);
        next
    }

    /// Go's `exitsyscall`, past its fast path. It serves every G that has lost its P, whether to a
    /// blocking call or to preemption.
    #[cold]
    pub(super) fn after_retake(
        &self,
        pinned: &mut Option<PinnedP<'s, Pol>>,
        stopped: &RunState,
    ) -> Next {
        // If the monitor has kept our P waiting for this G, it is as though the G had yielded.
        if let Some(id) = self.shared.replace_withheld(None) {
            *pinned = Some(on_machine_tls(|| self.acquire(id)));
            return Next::Search;
        }
        match (self.try_get_p(), stopped.reason.get()) {
            (Some(mut p), SwitchReason::Checkpoint | SwitchReason::ExitSyscall) => {
                // Even a hog goes on, in a new slice, since the P was idle or its holder was blocked.
                self.start_regained_run(&mut p, stopped.goroutine());
                self.unpin_p(p);
                Next::Same
            }
            // With no P, `after_switch` sends a runnable G to the global queue, and this M sleeps.
            (p, _) => {
                *pinned = p;
                Next::Search
            }
        }
    }

    /// Claims the G that may follow `stopped` without a search. It inherits the time slice.
    #[inline(always)]
    pub(super) fn claim_direct(
        &self,
        p: &mut PinnedP<'s, Pol>,
        stopped: &RunState,
        may_follow: impl Fn(&mut PinnedP<'s, Pol>, &GRef) -> bool,
    ) -> Option<ClaimedG> {
        let (settings, reason) = (&self.scheduler.settings, stopped.reason.get());
        // A G that yields wants the queue to have its turn, and so does a slice that is over. A
        // locked M may not run another G at all, nor may one whose G has outlived the runtime.
        if matches!(
            reason,
            SwitchReason::Yield | SwitchReason::Checkpoint | SwitchReason::ExitSyscall
        ) || !p.slice.allows_direct_switch(settings.streak)
            || self.shared.preempt.load(Relaxed)
            || self.is_locked()
            || self.scheduler.is_stopped()
        {
            return None;
        }
        let partner = if reason == SwitchReason::Exit {
            match stopped.woken_joiner.take() {
                // Switch straight to the joiner only if it is ours, and the policy puts woken Gs in
                // runnext. Otherwise leave it for `finish` to queue.
                Some(g)
                    if !settings.uses_run_next(Reason::Woken)
                        || !self.scheduler.owns(&g)
                        || !may_follow(p, &g) =>
                {
                    stopped.woken_joiner.set(Some(g));
                    return None;
                }
                joiner => joiner,
            }
        } else {
            stopped
                .child
                .take()
                .and_then(|child| self.run_child_early(p, child))
        };
        // The G in runnext is usually the one that `stopped` has just spawned or woken.
        let g = partner.or_else(|| {
            let run_next = &p.processor.run_next;
            run_next.take_if(|g| may_follow(p, g))
        })?;
        p.slice.inherit();
        // This fails if a thief has been quicker.
        g.claim()
    }

    /// The stack to switch to, if `g` needs nothing that takes the M's own thread-locals: neither a
    /// new stack nor a particular thread. Otherwise `g` is reserved, and `execute` deals with it.
    #[inline(always)]
    pub(super) fn prepare_direct(&self, p: &mut PinnedP<'s, Pol>, g: Prepared) -> Option<GStack> {
        let g = match g {
            Prepared::Ready(stack) => return Some(stack),
            Prepared::NeedsStack(g) if self.uses_plain_stack(g.options()) => {
                if let Some(stack) = p.stacks.take_cached() {
                    g.start_on(&stack, p.processor.id);
                    return Some(stack);
                }
                g
            }
            Prepared::NeedsStack(g) | Prepared::Bound(g) => g,
        };
        p.reserved = Some(g);
        None
    }

    /// Deals with a G that has stopped, before a search. From here on, other Ms may run that G.
    #[inline(always)]
    fn after_switch(&self, mut p: Option<&mut PinnedP<'s, Pol>>, stopped: GStack) {
        let reason = stopped.state().reason.get();
        if reason == SwitchReason::Yield {
            self.after_yield(p, stopped);
        } else if reason == SwitchReason::Exit {
            self.finish(p, stopped);
        } else if reason.is_park() {
            // A direct switch to the child was not allowed, so it goes through runnext.
            if let Some(child) = stopped.state().child.take()
                && let Some(p) = &mut p
                && let Some(child) = self.run_child_early(p, child)
            {
                self.put_run_next(p, child, Reason::Spawned);
            }
            self.park(p, stopped);
        } else {
            self.after_forced_stop(p, stopped);
        }
    }

    /// As `after_switch`, when the next G has been chosen already. That happens only after a park, an
    /// exit or a yield.
    #[inline(never)]
    fn after_direct_switch(&self, mut p: PinnedP<'s, Pol>, stopped: GStack) {
        match stopped.state().reason.get() {
            SwitchReason::Exit => self.finish(Some(&mut p), stopped),
            SwitchReason::Yield => self.after_yield(Some(&mut p), stopped),
            _ => self.park(Some(&mut p), stopped),
        }
        // A G that has yielded or had been woken already is queued now, and we are going to run another.
        if self.deferred_wake.get() != DeferredWake::NONE {
            self.flush_wake(None);
        }
        self.unpin_p(p);
    }

    /// Go's `gosched_m`: queues a G that has yielded. Call it on the M's thread-locals, unless the
    /// policy has named the next G without a search.
    #[inline(always)]
    fn after_yield(&self, mut p: Option<&mut PinnedP<'s, Pol>>, stopped: GStack) {
        let g = if stopped.state().is_leaving_stack() {
            self.free_stack_of_task(p.as_deref_mut(), stopped).unclaim()
        } else {
            goroutine::requeue(stopped)
        };
        self.queue_yielded(p, g);
    }

    #[inline(always)]
    pub(super) fn queue_yielded(&self, p: Option<&mut PinnedP<'s, Pol>>, g: GRef) {
        match p {
            // `queue_or_inject` would come to the same, after checks that a yield does not need.
            Some(p) if !self.scheduler.settings.uses_run_next(Reason::Yielded) => {
                self.enqueue(&mut p.queues, g, Reason::Yielded)
            }
            p => self.queue_or_inject(p, g, Reason::Yielded),
        }
    }

    /// Go's `gopreempt_m` and `exitsyscallNoP`: queues a G that was made to stop.
    #[cold]
    fn after_forced_stop(&self, p: Option<&mut PinnedP<'s, Pol>>, stopped: GStack) {
        // Only by blocking can a G lose its P without having been asked to yield.
        let has_blocked = stopped.state().reason.get() == SwitchReason::ExitSyscall
            || p.is_none() && !self.shared.was_asked_to_yield();
        let reason = if has_blocked {
            Reason::Syscall
        } else {
            Reason::Preempted
        };
        self.queue_or_inject(p, goroutine::requeue(stopped), reason);
    }

    /// Go's `park_m`: makes a G wait, and sets its timer if it has a deadline.
    #[inline(always)]
    fn park(&self, p: Option<&mut PinnedP<'s, Pol>>, stopped: GStack) {
        if stopped.state().is_leaving_stack() {
            return self.park_task(p, stopped);
        }
        if stopped.state().reason.get() == SwitchReason::ParkUntil {
            return self.park_until(p, stopped);
        }
        // If this succeeds, no queue holds the G, and whoever has its `Waker` will queue it. It fails
        // if a waker came while the G was on its way here, and left the queueing to us.
        if let Err(woken) = goroutine::park(stopped) {
            self.queue_or_inject(p, woken, Reason::Woken);
        }
    }

    #[inline(never)]
    fn park_until(&self, p: Option<&mut PinnedP<'s, Pol>>, stopped: GStack) {
        // These are read first: once the G is waiting, its stack is no longer ours.
        let goroutine = stopped.state().goroutine();
        let deadline = stopped
            .state()
            .deadline
            .take()
            .expect("set with the reason");
        match goroutine::park(stopped) {
            Err(woken) => self.queue_or_inject(p, woken, Reason::Woken),
            Ok(wait) => self.set_timer(p, goroutine, wait, deadline),
        }
    }

    /// The timer is set only once the G is waiting, because it has to name that very wait.
    #[inline]
    pub(super) fn set_timer(
        &self,
        p: Option<&mut PinnedP<'s, Pol>>,
        goroutine: &'static Goroutine,
        wait: WaitId,
        deadline: Instant,
    ) {
        let timer = Timer {
            deadline: self.scheduler.nanos(deadline),
            goroutine,
            wait,
        };
        // The first P is never retired, so it can take the timer of an M that has none.
        let scheduler = self.scheduler;
        match p {
            Some(p) => scheduler.add_timer(p.processor, timer),
            None => on_machine_tls(|| {
                scheduler.add_timer(scheduler.processor(0), timer);
                scheduler.wake_monitor_if_alone();
            }),
        }
    }

    /// Go's `goexit0`: frees the record and the stack of a G that has ended, and queues its joiner,
    /// unless we are switching to that.
    #[inline(always)]
    fn finish(&self, mut p: Option<&mut PinnedP<'s, Pol>>, mut stopped: GStack) {
        let joiner = stopped.state().woken_joiner.take();
        goroutine::finish(&mut stopped, &self.context.g_cache);
        match &mut p {
            Some(p) => p.stacks.put(stopped),
            None => self.scheduler.put_stack(stopped),
        }
        if let Some(joiner) = joiner {
            self.queue_or_inject(p, joiner, Reason::Woken);
        }
    }

    /// Returns the child of a `join` if the policy lets it run out of turn. That keeps few stacks
    /// alive, as a depth-first walk does. It may leave a stale entry in a queue, so it counts toward
    /// a sweep.
    #[inline(always)]
    fn run_child_early(&self, p: &mut PinnedP<'s, Pol>, child: GRef) -> Option<GRef> {
        if !self.scheduler.settings.join_runs_child || !self.scheduler.owns(&child) {
            return None;
        }
        p.stale_until_sweep = p.stale_until_sweep.saturating_sub(1);
        Some(child)
    }
}
