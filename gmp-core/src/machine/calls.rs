//! What an M does for a G that keeps running: queue another G, or let go of the P for a call.
//!
//! These run on the G's stack and thread-locals. One that uses the P pins it first, so that the
//! monitor cannot take it meanwhile. If the P is gone already, the G is served like any other thread.
//!
//! # Why no wake-up is lost
//!
//! Whoever queues a G must then wake an idle P, by the protocol of [`crate::protocol::idle`]. But
//! an M that queues a G between two runs is about to pick one itself, and if that is the same G,
//! nobody else is needed. So the M only notes a [`DeferredWake`]. Every way back to a G's own code
//! acts on that note, and the only other way out is to release the P, which looks at all queues. An M
//! that runs [alone](super::alone) acts on it by waking the monitor, and keeps the note.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::Machine;
use crate::context::on_machine_tls;
use crate::goroutine::{GRef, Goroutine, RunState, Runnable, Times, Waker};
use crate::monitor::Duty;
use crate::policy::{Policy, Reason, Wake};
use crate::processor::PinnedP;
use crate::sched::{QueuedCall, ThreadShortage, View};
use crate::stats::MachineSteps;
use crate::util::jitter::jitter;
use crate::util::{abort_on_panic, barrier};

/// An M as its G sees it. The trait hides the type of the policy, which `spawn` cannot know.
pub(crate) trait DynMachine {
    /// Go's `newproc`. Queues a new G, or gives it back if the runtime is shutting down.
    fn spawn(&self, g: GRef) -> Option<GRef>;
    /// Go's `ready`. Queues a G that was woken. It may belong to any runtime.
    fn ready(&self, g: GRef);
    /// Whether this M may make an announced call as it is. A locked one always may, since its G
    /// occupies it in any case.
    fn may_call(&self) -> bool;
    /// Gets this M a permit for a call, or else queues the G of `waker` for one.
    fn take_call_permit(&self, waker: Waker) -> Result<(), QueuedCall>;
    /// Takes over the permit of a G that was queued, if that G has been given it yet.
    fn claim_call_permit(&self, call: QueuedCall) -> bool;
    /// Go's `entersyscall`, or `entersyscallblock` if the call is known to block.
    fn enter_syscall(&self, known_to_block: bool);
    /// The fast path of Go's `exitsyscall`. Returns whether the G may go on: it has its P, or is meant
    /// to run without one. If not, it must switch to the scheduler for another.
    fn exit_syscall(&self) -> bool;
    /// Go's `dolockOSThread`. Reserves this M for the current G.
    fn lock_thread(&self) -> Result<(), ThreadShortage>;
    /// Where the time of the current G has gone, if that is accounted for.
    fn times(&self, state: &RunState) -> Option<Times>;
    /// What takes down the steps of its Gs, if the program is recorded.
    fn steps(&self) -> Option<&MachineSteps<'_>>;
    /// The time, if it is virtual. Async-signal-safe.
    fn virtual_now(&self) -> Option<Instant>;
    /// See [`Policy::controls_choices`].
    fn controls_choices(&self) -> bool;
    /// See [`Policy::choose`].
    fn choose(&self, options: usize) -> Option<usize>;
}

impl<Pol: Policy<Runnable>> DynMachine for Machine<'_, Pol> {
    fn spawn(&self, g: GRef) -> Option<GRef> {
        if self.scheduler.is_closing() {
            return Some(g);
        }
        jitter();
        self.queue_and_wake(g, Reason::Spawned);
        None
    }

    fn ready(&self, g: GRef) {
        self.queue_and_wake(g, Reason::Woken);
    }

    fn may_call(&self) -> bool {
        self.has_call_permit.get() || self.is_locked()
    }

    fn take_call_permit(&self, waker: Waker) -> Result<(), QueuedCall> {
        on_machine_tls(|| self.scheduler.take_call_permit(waker))?;
        self.has_call_permit.set(true);
        Ok(())
    }

    fn claim_call_permit(&self, call: QueuedCall) -> bool {
        let is_admitted = self.scheduler.call_permits.is_admitted(call);
        if is_admitted {
            // An M needs only one.
            self.return_call_permit();
            self.has_call_permit.set(true);
        }
        is_admitted
    }

    fn enter_syscall(&self, known_to_block: bool) {
        self.shared.notes.begin_call();
        self.shared.count_syscall_boundary();
        self.observe_syscall(known_to_block);
        // If the P has been retaken already, it only must not wait for this G.
        let Some(p) = self.pin_p() else {
            return on_machine_tls(|| self.scheduler.hand_off_withheld(&self.shared));
        };
        let hands_off = known_to_block || !self.scheduler.duties.has(Duty::RetakeSyscalls);
        // In virtual time a call takes no time, so no other G has to wait for it.
        if hands_off && self.scheduler.virtual_time.is_none() {
            self.hand_off_for_call(p);
        } else {
            // Most calls are far shorter than a hand-off, so keep the P. If this one lasts, the
            // monitor takes the P, in `Scheduler::retake`.
            self.holder.enter_syscall(p.guard);
        }
    }

    fn exit_syscall(&self) -> bool {
        self.shared.count_syscall_boundary();
        self.observe_syscall(false);
        if self.scheduler.call_permits.are_scarce() {
            self.return_call_permit();
        }
        if self.holder.exit_syscall(&self.last_p.get().status) {
            return true;
        }
        self.forget_stale_token();
        self.shared.is_expected_to_block()
    }

    fn lock_thread(&self) -> Result<(), ThreadShortage> {
        if !self.is_locked() {
            self.scheduler.threads.lock_thread()?;
            self.shared.is_locked.store(true, Relaxed);
        }
        Ok(())
    }

    fn times(&self, state: &RunState) -> Option<Times> {
        self.times_so_far(state)
    }

    fn steps(&self) -> Option<&MachineSteps<'_>> {
        self.steps.as_deref()
    }

    fn virtual_now(&self) -> Option<Instant> {
        self.scheduler.virtual_now()
    }

    fn controls_choices(&self) -> bool {
        self.scheduler.settings.controls_choices
    }

    fn choose(&self, options: usize) -> Option<usize> {
        on_machine_tls(|| self.scheduler.policy.choose(options))
    }
}

/// The Gs that an M has queued without waking a P for them: none, one, or several. One G is stored
/// as its address, so that the M can tell whether it has picked that very G.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct DeferredWake(usize);

impl DeferredWake {
    pub(super) const NONE: Self = Self(0);
    pub(super) const SEVERAL: Self = Self(1);

    #[inline]
    fn one(g: &Goroutine) -> Self {
        Self(std::ptr::from_ref(g).addr())
    }
}

impl<'s, Pol: Policy<Runnable>> Machine<'s, Pol> {
    /// Hands the P off, so that its other Gs run while this thread blocks.
    pub(super) fn hand_off_for_call(&self, p: PinnedP<'s, Pol>) {
        self.scheduler
            .observer
            .hand_off(p.processor.id, self.shared.id);
        let is_free = false; // This M is about to block, so the P needs another.
        on_machine_tls(|| self.release(p, is_free));
    }

    /// Gives back its permit for announced calls, if it has one.
    #[cold]
    pub(super) fn return_call_permit(&self) {
        if self.has_call_permit.take() {
            on_machine_tls(|| self.scheduler.return_call_permit());
        }
    }

    /// Queues a G that the current G has spawned or woken.
    #[inline(always)]
    fn queue_and_wake(&self, g: GRef, reason: Reason) {
        abort_on_panic(
            #[inline(always)]
            || {
                let Some(mut p) = self.pin_p() else {
                    return g.inject(reason);
                };
                if self.scheduler.observer.is_on() {
                    self.observe_ready(g.goroutine(), reason);
                }
                self.queue(&mut p, g, reason);
                self.unpin_p(p);
                // `queue` serves the loop too, so it has only noted the wake-up. Here the current G
                // goes on, perhaps for long, so an idle P must come and steal `g`.
                if self.deferred_wake.take() != DeferredWake::NONE {
                    self.wake_peer();
                }
            },
        );
    }

    /// Go's `runqput`. Queues a runnable G of any runtime, and defers the wake-up.
    #[inline(always)]
    fn queue(&self, p: &mut PinnedP<'s, Pol>, g: GRef, reason: Reason) {
        let settings = &self.scheduler.settings;
        if !self.scheduler.owns(&g) {
            g.inject(reason);
        } else if settings.uses_run_next_unasked(reason)
            || settings.uses_run_next(reason) && self.may_follow_current(p, &g)
        {
            self.put_run_next(p, g, reason);
        } else {
            self.enqueue_from_any_tls(p, g, reason);
        }
    }

    /// As `queue`, for an M that may have lost its P.
    pub(super) fn queue_or_inject(
        &self,
        p: Option<&mut PinnedP<'s, Pol>>,
        g: GRef,
        reason: Reason,
    ) {
        match p {
            Some(p) => self.queue(p, g, reason),
            None => g.inject(reason),
        }
    }

    /// Makes `g` the next G of this P. The G that was to be next goes to the policy's queue.
    #[inline(always)]
    pub(super) fn put_run_next(&self, p: &mut PinnedP<'s, Pol>, g: GRef, reason: Reason) {
        // The policy is not asked, so this wakes as Go does.
        self.defer_wake(g.goroutine(), Wake::Any);
        if let Some((displaced, reason)) =
            p.processor.replace_run_next(g, reason, &p.run_next_reason)
        {
            self.enqueue_from_any_tls(p, displaced, reason);
        }
    }

    #[inline(never)]
    fn enqueue_from_any_tls(&self, p: &mut PinnedP<'s, Pol>, g: GRef, reason: Reason) {
        on_machine_tls(
            #[inline(always)]
            || self.enqueue(&mut p.queues, g, reason),
        );
    }

    /// Gives the policy a G of this runtime. Call it on the M's thread-locals.
    #[inline(always)]
    pub(super) fn enqueue(&self, queues: &mut Pol::Local, g: GRef, reason: Reason) {
        let goroutine = g.goroutine();
        let wake = self.call_enqueue(queues, Runnable::new(g), reason);
        self.defer_wake(goroutine, wake);
    }

    /// Only the call itself. `queues` are those of the P that this M has pinned.
    #[inline(always)]
    pub(super) fn call_enqueue(
        &self,
        queues: &mut Pol::Local,
        g: Runnable,
        reason: Reason,
    ) -> Wake {
        let scheduler = self.scheduler;
        let view = View::new(scheduler, Some(self.last_p.get()));
        scheduler
            .policy
            .enqueue_with(Some(queues), g, reason, &view)
    }

    /// Notes that `g` was queued, and whom the policy wants woken for it.
    #[inline(always)]
    pub(super) fn defer_wake(&self, g: &Goroutine, wake: Wake) {
        match (wake, self.deferred_wake.get()) {
            (Wake::Any, DeferredWake::NONE) => self.deferred_wake.set(DeferredWake::one(g)),
            (Wake::Any, _) => self.deferred_wake.set(DeferredWake::SEVERAL),
            _ => self.wake_now(wake),
        }
    }

    /// For a G that is meant for a certain P, which this one will not as a rule be.
    #[inline]
    pub(super) fn wake_now(&self, wake: Wake) {
        let is_between_runs = || !self.shared.runs_goroutine.load(Relaxed);
        match wake {
            // This P is about to search in any case.
            Wake::Preempt(id) if id == self.last_p.get().id && is_between_runs() => {
                self.deferred_wake.set(DeferredWake::SEVERAL);
            }
            wake => {
                self.scheduler.wake(wake);
                if self.alone_since.get().is_some() {
                    on_machine_tls(|| self.scheduler.wake_monitor_if_alone());
                }
            }
        }
    }

    /// Wakes whom it must, now that this M stops looking for work and runs `picked`.
    #[inline(always)]
    pub(super) fn flush_wake(&self, picked: Option<&Goroutine>) {
        let deferred = self.deferred_wake.take();
        if self.spinning.get() {
            // A spinner wakes a successor in any case.
            self.stop_spinning();
        } else if deferred != DeferredWake::NONE && Some(deferred) != picked.map(DeferredWake::one)
        {
            self.wake_peer();
        }
    }

    /// Go's `wakep`, for a G that is queued on our P.
    #[inline(always)]
    fn wake_peer(&self) {
        if self.alone_since.get().is_some() {
            return self.wake_peer_later();
        }
        // A lone P has no peer to wake, and saves itself the fence in `wake_any`. A second P may be
        // added just now. This pairs with `Scheduler::resize`, so either we see it, or it sees our G.
        barrier::light();
        if self.scheduler.procs_in_use() > 1 {
            self.scheduler.idle.wake_any();
        }
    }
}
