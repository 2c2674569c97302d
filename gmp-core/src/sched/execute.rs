//! Running a G that was picked, and dealing with it when it stops.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Once};

use std::time::Duration;

use super::Thread;
use super::crew::Remedy;
use super::machine::Machine;
use super::os::has_child_processes;
use super::processor::Held;
use super::shortcut::Run;
use super::timers::Timer;
use crate::config::Mode;
use crate::context::{Kind, Slot, SlotCache, at_home};
use crate::goroutine::{self, Claimed, Entry, Placement, Request, Runnable, Tenant};
use crate::host::Host;
use crate::jitter::jitter;
use crate::join::Aborted;
use crate::policy::{Policy, Reason};
use crate::util::{lock, warn};

const STACK_RETRY_PAUSE: Duration = Duration::from_micros(200);

impl<'s, Pol: Policy<Runnable>> Machine<'s, Pol> {
    /// Runs `g` and its heirs. Returns the P that this M holds afterwards.
    #[inline(always)]
    pub(super) fn execute(&self, p: Held<'s, Pol>, g: Claimed) -> Option<Held<'s, Pol>> {
        let picked = Some(g.goroutine());
        let placement = match self.is_locked() {
            true => Placement::Bound(g),
            false => g.place(p.shared.id),
        };
        let (p, slot) = match placement {
            Placement::Anywhere(slot) => {
                self.settle(picked);
                (p, slot)
            }
            Placement::Unstarted(g) => {
                self.settle(picked);
                self.start(p, g)?
            }
            Placement::Bound(g) => self.meet_bound(p, g)?,
        };
        self.run(p, slot)
    }

    /// Deals with a G that must run on one M, or with being such an M.
    #[cold]
    fn meet_bound(&self, p: Held<'s, Pol>, g: Claimed) -> Option<(Held<'s, Pol>, Slot)> {
        let (picked, bound) = (Some(g.goroutine()), g.thread());
        if let Some((thread, true)) = bound {
            self.resume_suspended(&thread, p, g);
            self.settle(picked);
            return None;
        }
        self.settle(picked);
        let thread = bound.as_ref().map(|(thread, _)| &**thread);
        if thread.is_some_and(|thread| thread.id == self.thread.id) {
            let slot = g.into_slot(p.shared.id);
            return Some((p, slot));
        }
        self.pass_on(p, g, thread);
        None
    }

    /// Gives the P, with `g` reserved on it, to the M that `g` is locked to; or
    /// to any M, if it is we who are locked.
    fn pass_on(&self, mut p: Held<'s, Pol>, g: Claimed, thread: Option<&Thread>) {
        let id = p.shared.id;
        p.reserved = Some(g);
        // The monitor times threads, so it cannot see a slice that moves between them.
        p.slice.read_clock(self.scheduler.rules.time_slice);
        self.release(p);
        match thread {
            Some(thread) => thread.post(id),
            None => self.scheduler.idle.hand(id),
        }
    }

    /// Lends the P to a G whose M sleeps in a signal handler. That M can no
    /// longer wake itself and may hold any lock, so nothing here may block.
    fn resume_suspended(&self, thread: &Thread, p: Held<'s, Pol>, g: Claimed) {
        let resume = lock(&thread.suspension.resume).take();
        let report = self.scheduler.observe_resumption(p.shared, g.goroutine());
        g.leave_to_its_thread(p.shared.id);
        self.thread.clear_permit();
        thread.begin_slice();
        thread.set_permit(p.private.transfer(&self.thread.grip));
        jitter();
        resume.expect("set before the G was queued")();
        report();
    }

    /// Puts a G that has not started on a slot.
    #[inline(never)]
    fn start(&self, mut p: Held<'s, Pol>, g: Claimed) -> Option<(Held<'s, Pol>, Slot)> {
        match self.slot_for(&mut p, &g) {
            Ok(slot) => {
                g.move_into(&slot, p.shared.id);
                Some((p, slot))
            }
            Err(error) => {
                self.cannot_start(p, g, &error);
                None
            }
        }
    }

    /// Has a G wait if a thread for its stack may yet be freed, and fails it if not.
    #[cold]
    fn cannot_start(&self, mut p: Held<'s, Pol>, g: Claimed, error: &io::Error) {
        let scheduler = self.scheduler;
        let remedy = if error.kind() == io::ErrorKind::WouldBlock && !scheduler.is_closing() {
            scheduler.crew.stack_refused(!has_child_processes())
        } else {
            Remedy::GiveUp
        };
        match remedy {
            Remedy::Retry | Remedy::Exit => {
                // The pause gives a thread that is ending the time to do so.
                std::thread::sleep(STACK_RETRY_PAUSE);
                self.enqueue(&mut p.queues, g.into_entry(), Reason::Yielded);
                self.tainted.set(matches!(remedy, Remedy::Exit));
                self.give_up(p, !self.tainted.get());
            }
            Remedy::GiveUp => {
                // The closure's destructors may block, so first free the P.
                self.give_up(p, false);
                if scheduler.is_closing() {
                    g.cancel(Aborted::Shutdown);
                } else {
                    fail_to_start(g, error.to_string());
                }
            }
        }
    }

    /// A stack for a G that is about to start, and a thread if it needs its own.
    #[inline]
    fn slot_for(&self, p: &mut Held<'s, Pol>, g: &Claimed) -> io::Result<Slot> {
        let usual = self.scheduler.config.slots;
        let own_thread = self.is_in_threads_mode() || g.options().is_some_and(|o| o.own_thread);
        let stack_size = g.options().and_then(|options| options.stack_size);
        let kind = Kind {
            stack_size: stack_size.unwrap_or(usual.stack_size),
            private: usual.private.filter(|_| !own_thread),
        };
        let slot = p.slots.take(kind)?;
        if own_thread && let Err(shortage) = self.lock_thread() {
            p.slots.put(slot);
            return Err(io::Error::other(shortage));
        }
        Ok(slot)
    }

    #[inline]
    pub(super) fn is_in_threads_mode(&self) -> bool {
        self.scheduler.config.mode == Mode::Threads
    }

    #[inline(always)]
    fn run(&self, p: Held<'s, Pol>, slot: Slot) -> Option<Held<'s, Pol>> {
        let mut run = Run { m: self, p: None };
        self.lend(p);
        self.thread.runs_goroutine.store(true, Relaxed);
        let stopped = match self.scheduler.observer.is_on() {
            false => self.home.relay(slot, self, &mut run),
            true => self.relay_observed(slot, &mut run),
        };
        self.thread.runs_goroutine.store(false, Relaxed);
        if self.is_locked() {
            self.review_lock(stopped.tenant());
        }
        match (run.p, stopped.tenant().request.get()) {
            (Some(mut p), Request::Yield)
                if !self.scheduler.rules.uses_run_next(Reason::Yielded) =>
            {
                self.enqueue(&mut p.queues, goroutine::requeue(stopped), Reason::Yielded);
                Some(p)
            }
            (mut p, _) => {
                self.put_away(p.as_mut(), stopped);
                p
            }
        }
    }

    /// Keeps this M locked to the G that has just stopped, or frees it.
    #[cold]
    fn review_lock(&self, tenant: &Tenant) {
        let ended = tenant.request.get() == Request::Exit;
        let needs_own_thread = self.is_in_threads_mode() || tenant.wants_own_thread();
        let stays = tenant.thread_locks.get() > 0 || !ended && needs_own_thread;
        *tenant.thread.borrow_mut() = (stays && !ended).then(|| Arc::clone(&self.thread));
        self.tainted.set(stays && ended);
        if !stays {
            self.thread.is_locked.store(false, Relaxed);
            self.scheduler.crew.unlock_thread();
        }
    }

    /// Does what a G asked for when it switched, which lets other Ms have it.
    #[inline(never)]
    pub(super) fn put_away(&self, mut p: Option<&mut Held<'s, Pol>>, slot: Slot) {
        let successor = slot.tenant().successor.take();
        match slot.tenant().request.get() {
            Request::Yield => self.queue_if_held(p, goroutine::requeue(slot), Reason::Yielded),
            Request::Preempted if p.is_some() || self.thread.was_asked_to_yield() => {
                self.queue_if_held(p, goroutine::requeue(slot), Reason::Preempted);
            }
            // A G that lost its P before its slice was over must have blocked.
            Request::Preempted | Request::ExitSyscall => {
                self.queue_if_held(p, goroutine::requeue(slot), Reason::Syscall);
            }
            Request::Park | Request::ParkUntil => {
                if let (Some(child), Some(p)) = (successor, &mut p)
                    && self.may_run_child(p, &child)
                {
                    self.put_next(p, child, Reason::Spawned);
                }
                self.park(p, slot);
            }
            Request::Exit => {
                goroutine::finish(&slot, &self.home.nursery);
                match &mut p {
                    Some(p) => p.slots.put(slot),
                    None => SlotCache::put_in_pool(slot),
                }
                if let Some(joiner) = successor {
                    self.queue_if_held(p, joiner, Reason::Woken);
                }
            }
        }
    }

    #[inline]
    fn park(&self, p: Option<&mut Held<'s, Pol>>, slot: Slot) {
        let (goroutine, deadline) = (slot.tenant().goroutine(), slot.tenant().deadline.take());
        match (goroutine::park(slot), deadline) {
            (Err(woken), _) => self.queue_if_held(p, woken, Reason::Woken),
            (Ok(_), None) => {}
            (Ok(wait), Some(deadline)) => {
                let timer = Timer {
                    deadline: self.scheduler.nanos(deadline),
                    goroutine,
                    wait,
                };
                // The first P is never retired, so it can take anybody's timer.
                let first = || at_home(|| self.scheduler.processor(0));
                (self.scheduler).add_timer(p.map_or_else(first, |p| p.shared), timer);
            }
        }
    }

    /// Whether `join` runs this child. If so, the child's queue entry will go stale.
    #[inline(always)]
    pub(super) fn may_run_child(&self, p: &mut Held<'s, Pol>, child: &Entry) -> bool {
        let may = self.scheduler.rules.join_runs_child && self.scheduler.owns(child);
        p.stale_allowance = p.stale_allowance.saturating_sub(usize::from(may));
        may
    }
}

#[cold]
fn fail_to_start(g: Claimed, limit: String) {
    // A detached G's failure reaches no `join`, so say it once at least.
    static WARNED: Once = Once::new();
    WARNED.call_once(|| warn(format_args!("{g} could not start: {limit}")));
    g.cancel(Aborted::CannotStart(limit));
}
