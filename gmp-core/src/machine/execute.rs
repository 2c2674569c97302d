//! Getting a G that the search has picked ready to run: Go's `execute`.
//!
//! Most Gs need nothing. One that has not started needs a stack, as a task does between polls. One
//! that is locked to a thread needs that thread to get the P.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Once};
use std::time::Duration;

use super::{DynMachine, Machine, MachineShared};
use crate::context::{GStack, StackKind};
use crate::goroutine::{
    Aborted, BoundTo, ClaimedG, GRef, Options, Prepared, RunState, Runnable, SwitchReason,
};
use crate::policy::{Policy, Reason};
use crate::processor::PinnedP;
use crate::sched::Remedy;
use crate::util::{os, warn};

/// The time between two attempts at a stack, in which a thread that is ending can do so.
const STACK_RETRY_PAUSE: Duration = Duration::from_micros(200);

impl<'s, Pol: Policy<Runnable>> Machine<'s, Pol> {
    /// Returns the stack that the loop must resume. With `None` this M cannot run `g`, and has
    /// parted with its P.
    #[inline(always)]
    pub(super) fn execute(&self, p: PinnedP<'s, Pol>, g: ClaimedG) -> Option<GStack> {
        let picked = Some(g.goroutine());
        let prepared = if self.is_locked() {
            Prepared::Bound(g)
        } else {
            g.prepare(p.processor.id)
        };
        // The search is over, so each arm first wakes an M for any other work that it came across.
        let (p, stack) = match prepared {
            Prepared::Ready(stack) => {
                self.flush_wake(picked);
                (p, stack)
            }
            Prepared::NeedsStack(g) => {
                self.flush_wake(picked);
                self.start(p, g)?
            }
            Prepared::Bound(g) => self.execute_bound(p, g)?,
        };
        if self.scheduler.observer.is_on_or_times_runs() {
            self.begin_watched_run(p, stack.state());
        } else {
            self.unpin_for_goroutine(p);
        }
        if self.scheduler.blocking_sites.is_watching() {
            self.hand_off_ahead(stack.state());
        }
        Some(stack)
    }

    /// From here on the monitor times the G, and may take the P.
    #[inline(always)]
    pub(super) fn unpin_for_goroutine(&self, p: PinnedP<'s, Pol>) {
        self.unpin_p(p);
        self.shared.runs_goroutine.store(true, Relaxed);
    }

    /// For when only one M can run `g`, or this M can run only one G.
    #[cold]
    fn execute_bound(
        &self,
        p: PinnedP<'s, Pol>,
        g: ClaimedG,
    ) -> Option<(PinnedP<'s, Pol>, GStack)> {
        let picked = Some(g.goroutine());
        let machine = match g.bound_to() {
            Some(BoundTo::Suspended(machine)) => {
                // That thread may hold any lock, so it is resumed before we take one to wake an M.
                self.resume_suspended(&machine, p, g);
                self.flush_wake(picked);
                return None;
            }
            Some(BoundTo::Locked(machine)) => Some(machine),
            None => None,
        };
        self.flush_wake(picked);
        if machine
            .as_ref()
            .is_some_and(|machine| machine.id == self.shared.id)
        {
            let stack = g.into_stack(p.processor.id);
            return Some((p, stack));
        }
        self.pass_on(p, g, machine.as_deref());
        None
    }

    /// Go's `startlockedm`. Gives the P, with `g` reserved on it, to the M that `g` is locked to; or
    /// to any M, if it is this one that is locked.
    fn pass_on(&self, mut p: PinnedP<'s, Pol>, g: ClaimedG, machine: Option<&MachineShared>) {
        p.reserved = Some(g);
        self.pass_p(p, machine);
    }

    /// Gives the P to `machine`, or to any M, without its being idle in between.
    pub(super) fn pass_p(&self, mut p: PinnedP<'s, Pol>, machine: Option<&MachineShared>) {
        let id = p.processor.id;
        // The monitor times threads, so it cannot see a slice that moves between them.
        let length = self.scheduler.slice_length(p.processor);
        p.slice.read_clock(length);
        self.scheduler.pause_clock(p.processor, &mut p);
        self.holder.release(p.guard);
        match machine {
            Some(machine) => machine.set_next_p(id),
            None => self.scheduler.idle.make_pending(id),
        }
    }

    /// Keeps this M locked to the G that has just stopped, or frees it for other Gs.
    #[cold]
    pub(super) fn update_thread_lock(&self, stopped: &RunState) {
        let ended = stopped.reason.get() == SwitchReason::Exit;
        let has_own_thread = self.needs_own_thread(stopped.options());
        // In threads mode a task needs a thread only while it is polled, unless it has asked for one.
        let is_between_polls =
            stopped.is_leaving_stack() && !stopped.options().is_some_and(|o| o.own_thread);
        // The thread-locals of a G with a thread of its own can only end with that thread.
        let is_reusable = (ended || is_between_polls) && !self.scheduler.config.is_isolated;
        let stays_locked = stopped.thread_locks.get() > 0 || has_own_thread && !is_reusable;
        if stays_locked {
            stopped.keep_stack();
        }
        *stopped.locked_to.borrow_mut() =
            (stays_locked && !ended).then(|| Arc::clone(&self.shared));
        // As in Go, a G that ends without unlocking takes its thread with it.
        self.must_exit.set(stays_locked && ended);
        if !stays_locked {
            self.shared.is_locked.store(false, Relaxed);
            self.scheduler.threads.unlock_thread();
        }
    }

    /// Puts a G that has no stack on one.
    #[inline(never)]
    fn start(&self, mut p: PinnedP<'s, Pol>, g: ClaimedG) -> Option<(PinnedP<'s, Pol>, GStack)> {
        if self.scheduler.suspended.is_at_limit()
            && g.goroutine().last_processor().is_none()
            && let Some(hog) = self.scheduler.hog_to_finish_before(g.goroutine())
        {
            self.resume_instead(p, hog, g);
            return None;
        }
        match self.stack_for(&mut p, &g) {
            Ok(stack) => {
                g.start_on(&stack, p.processor.id);
                Some((p, stack))
            }
            Err(error) => {
                self.cannot_start(p, g, &error);
                None
            }
        }
    }

    /// Queues `new` again, and gives the P to a suspended `hog`, since too many threads are suspended.
    #[cold]
    fn resume_instead(&self, mut p: PinnedP<'s, Pol>, hog: GRef, new: ClaimedG) {
        // This comes first, because nothing may block between claiming the hog and resuming it.
        self.enqueue(&mut p.queues, new.unclaim_unstarted(), Reason::Yielded);
        match self.claim_suspended(p.processor, &mut p, hog) {
            Some(hog) => _ = self.execute_bound(p, hog),
            None => self.release(p, true),
        }
    }

    /// Finds `g` a stack, and locks this M to it if it needs a thread of its own.
    #[inline]
    fn stack_for(&self, p: &mut PinnedP<'s, Pol>, g: &ClaimedG) -> io::Result<GStack> {
        // Each poll of a task comes this way, and nearly always finds a stack at hand.
        if self.uses_plain_stack(g.options())
            && let Some(stack) = p.stacks.take_cached()
        {
            return Ok(stack);
        }
        let stack = p.stacks.take(self.stack_kind(g))?;
        if p.stacks.take_burst() {
            self.scheduler.make_stacks_ahead();
        }
        if self.needs_own_thread(g.options())
            && let Err(shortage) = self.lock_thread()
        {
            p.stacks.put(stack);
            return Err(io::Error::other(shortage));
        }
        Ok(stack)
    }

    #[inline]
    fn stack_kind(&self, g: &ClaimedG) -> StackKind {
        let default = self.scheduler.config.stacks;
        StackKind {
            size: g
                .options()
                .and_then(|o| o.stack_size)
                .unwrap_or(default.size),
            // A G with its own thread uses that thread's thread-locals.
            private: default
                .private
                .filter(|_| !self.needs_own_thread(g.options())),
        }
    }

    /// Whether a G with these options runs on a stack of the default kind, and on any thread.
    #[inline(always)]
    pub(super) fn uses_plain_stack(&self, options: Option<&Options>) -> bool {
        let is_plain = |options: &Options| options.stack_size.is_none() && !options.own_thread;
        options.is_none_or(is_plain) && !self.is_in_threads_mode()
    }

    #[inline]
    fn needs_own_thread(&self, options: Option<&Options>) -> bool {
        self.is_in_threads_mode() || options.is_some_and(|options| options.own_thread)
    }

    /// Queues `g` again if the thread that makes its stack may yet be had, and fails it if not.
    #[cold]
    fn cannot_start(&self, mut p: PinnedP<'s, Pol>, g: ClaimedG, error: &io::Error) {
        let scheduler = self.scheduler;
        // `WouldBlock` is the `EAGAIN` of `pthread_create`.
        let remedy = if error.kind() == io::ErrorKind::WouldBlock && !scheduler.is_closing() {
            scheduler
                .threads
                .stack_refused(self.stack_kind(&g), !os::has_child_processes())
        } else {
            Remedy::GiveUp
        };
        let is_cancelled = g.goroutine().status.is_interrupted_or_aborted();
        let is_half_done = g.goroutine().last_processor().is_some();
        let remedy = match remedy {
            // A task that has been polled waits for as long as the shortage lasts, which may be for ever.
            Remedy::GiveUp if is_half_done && !is_cancelled && !scheduler.is_closing() => {
                static WARNED: Once = Once::new();
                WARNED.call_once(|| warn(format_args!("{g} waits to be polled: {error}")));
                Remedy::Retry
            }
            remedy => remedy,
        };
        match remedy {
            Remedy::Retry | Remedy::Exit => {
                self.enqueue(&mut p.queues, g.unclaim_unstarted(), Reason::Yielded);
                std::thread::sleep(STACK_RETRY_PAUSE);
                self.must_exit.set(matches!(remedy, Remedy::Exit));
                self.release(p, !self.must_exit.get());
            }
            Remedy::GiveUp => {
                // The closure's destructors may block, so the P must go first.
                self.release(p, false);
                if scheduler.is_closing() {
                    return g.cancel(Aborted::Shutdown);
                }
                scheduler.report_end(g.goroutine());
                if is_cancelled {
                    return g.cancel(Aborted::Cancelled);
                }
                // A G whose handle was dropped fails unseen by any `join`, so say it once at least.
                static WARNED: Once = Once::new();
                WARNED.call_once(|| warn(format_args!("{g} could not start: {error}")));
                g.cancel(Aborted::CannotStart(error.to_string()));
            }
        }
    }
}
