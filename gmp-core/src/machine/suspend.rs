//! The last step of preemption: stopping a thread that computes on without a P.
//!
//! Go's signal handler switches away from the G's stack. Ours cannot, since Rust code may be
//! interrupted anywhere, even inside the allocator. So the whole thread sleeps in the handler, and
//! the G is queued as one that only this M can run.
//!
//! | step | on | what happens |
//! |---|---|---|
//! | [`Worker::try_suspend`] | the M, in the handler | The G becomes runnable. The thread then sleeps. |
//! | [`Worker::queue_suspended`] | the monitor | The G goes to the policy, which a handler may not call. |
//! | `Machine::resume_suspended` | whichever M picks the G | That M gives its P to the sleeping one, and wakes it. |
//! | [`Worker::try_self_wake`] | the M, in the handler | If no M picks the G in time, the thread goes on without a P. |
//!
//! The signal and the sleep belong to the monitor; gmp-sysmon has them.
//!
//! # Why the thread always wakes
//!
//! It may sleep holding a lock that all other threads come to need, so that nobody picks its G. For
//! that case it wakes by itself after a timeout. It and the picking M race to claim the G's one run
//! token. If the picking M wins, it wakes the thread without taking any lock that the thread can
//! hold. If the thread wins, the queue is left with a stale entry.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::{Machine, MachineShared};
use crate::goroutine::{ClaimedG, GRef, Runnable};
use crate::monitor::Worker;
use crate::policy::{Policy, Reason};
use crate::processor::PinnedP;
use crate::protocol::g_status::RunToken;
use crate::stats::PreemptStep;
use crate::util::jitter::jitter;
use crate::util::lock;

#[derive(Default)]
pub(super) struct Suspension {
    /// The handler's own copy of the G's run token.
    run_token: AtomicU64,
    /// The G, from the handler until the monitor queues it.
    unqueued: Mutex<Option<GRef>>,
    /// Wakes the thread.
    resume: Mutex<Option<Box<dyn FnOnce() + Send>>>,
}

impl Worker {
    /// Makes the goroutine of a [detached](crate::monitor::Activity::Detached) M runnable where it
    /// stands. Returns false on another thread, outside the goroutine's own code, or under a
    /// [`NoSuspend`](crate::NoSuspend). Async-signal-safe.
    ///
    /// # Safety
    /// Call it from a signal handler. After `true`, that handler must not return until the closure
    /// given to [`queue_suspended`](Self::queue_suspended) is called, or
    /// [`try_self_wake`](Self::try_self_wake) succeeds.
    #[doc(alias = "doSigPreempt")]
    pub unsafe fn try_suspend(&self) -> bool {
        let machine = &self.machine;
        machine.context_finder.with_context(|context| {
            let Some(context) = context.filter(|context| context.may_be_suspended()) else {
                return false;
            };
            // A handler must not wait for a lock. The monitor will send another signal.
            let Ok(mut unqueued) = machine.suspension.unqueued.try_lock() else {
                return false;
            };
            // The M may have got a P again while the signal was on its way.
            if machine.processor().is_some() || unqueued.is_some() {
                return false;
            }
            machine.notes.suspended.begin();
            // SAFETY: the caller keeps the thread in the handler until the token is claimed.
            let run_token = unsafe { context.state.suspend(machine) };
            machine.suspension.run_token.store(run_token.0, Relaxed);
            *unqueued = Some(GRef::copy_of(context.state.goroutine(), run_token));
            true
        })
    }

    /// Queues the goroutine of a suspended M. Whichever M picks it gives this one its P and calls
    /// `resume`, which must not block.
    pub fn queue_suspended(&self, resume: impl FnOnce() + Send + 'static) {
        let suspension = &self.machine.suspension;
        let Some(g) = lock(&suspension.unqueued).take() else {
            return;
        };
        let copy = g.copy();
        // Nothing allocates or frees under this lock: the suspended thread may hold the allocator's
        // lock, and whoever resumes it takes this one.
        let resume: Box<dyn FnOnce() + Send> = Box::new(resume);
        let _unused = lock(&suspension.resume).replace(resume);
        self.observe(g.goroutine().last_processor(), PreemptStep::Suspend);
        g.inject(Reason::Preempted);
        // Any M may resume it from that list, which must not happen before the policy has queued it.
        self.scheduler.call(|s| s.note_suspended(copy));
        self.hand_off_withheld();
    }

    /// Ends a suspension without a P, and makes its queue entry stale. Returns false if an M has
    /// picked that entry, and is about to resume it. Async-signal-safe.
    ///
    /// # Safety
    /// Call it from the handler in which `try_suspend` succeeded.
    pub unsafe fn try_self_wake(&self) -> bool {
        let MachineShared {
            suspension,
            context_finder,
            ..
        } = &*self.machine;
        let run_token = RunToken(suspension.run_token.load(Relaxed));
        let woken = context_finder
            .with_context(|context| context.is_some_and(|c| c.state.claim_suspended(run_token)));
        if woken {
            self.machine.notes.suspended.end(|| ());
        }
        // If the lock is held, the monitor is taking the G out itself.
        if woken && let Ok(mut unqueued) = suspension.unqueued.try_lock() {
            *unqueued = None;
        }
        woken
    }
}

impl<'s, Pol: Policy<Runnable>> Machine<'s, Pol> {
    /// Gives the P to the M that sleeps in a signal handler on the stack of `g`. We have claimed `g`,
    /// so that M can no longer wake itself. It may hold any lock, so nothing may block until it runs.
    pub(super) fn resume_suspended(
        &self,
        machine: &Arc<MachineShared>,
        p: PinnedP<'s, Pol>,
        g: ClaimedG,
    ) {
        let resume = lock(&machine.suspension.resume).take();
        let report =
            self.scheduler
                .observer
                .resumption(p.processor.id, &p.processor.latency, g.goroutine());
        g.return_to_suspended(p.processor.id);
        // Its run is timed, though it may have been suspended before any was.
        if p.processor.run.goroutine.get().is_some() {
            machine.is_watched.store(true, Relaxed);
        }
        let _last_holder = p.processor.preemption.set_holder(machine);
        if p.processor.run.slice() == Some(Duration::ZERO) {
            machine.ask_to_yield();
        }
        self.holder.transfer(p.guard, &machine.holder);
        jitter();
        let resume = resume.expect("set before the G was queued");
        machine.notes.suspended.end(resume);
        report();
    }
}
