//! Running a G that was picked, and dealing with it when it stops.
//!
//! The common case of a wait or an exit is a *shortcut*: the next G is in the
//! run-next slot, or is the other side of a `join`, and the M goes straight to
//! it without its own thread-locals or the policy.

use std::sync::Arc;
use std::sync::Once;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::machine::Machine;
use super::processor::Held;
use super::timers::Timer;
use super::{Permit, Thread};
use crate::config::Mode;
use crate::context::{Baton, Kind, Relay, Slot, SlotCache, at_home};
use crate::goroutine::{self, Binding, Claimed, Goroutine, Request, Runnable, Tenant};
use crate::host::Host;
use crate::join::Aborted;
use crate::policy::{Policy, Reason};
use crate::util::{lock, warn};

impl<'s, Pol: Policy<Runnable>> Machine<'s, Pol> {
    /// Runs `g` and its heirs. Returns the P that this M holds afterwards.
    #[inline]
    pub(super) fn execute(&self, mut p: Held<'s, Pol>, g: Claimed) -> Option<Held<'s, Pol>> {
        let id = g.goroutine().id;
        let elsewhere = match g.binding() {
            Binding::Suspended(thread) => {
                self.resume_suspended(&thread, p, g);
                self.settle(id);
                return None;
            }
            Binding::Locked(thread) => (thread.id != self.thread.id).then_some(Some(thread)),
            Binding::Free => self.is_locked().then_some(None),
        };
        self.settle(id);
        if let Some(thread) = elsewhere {
            self.pass_on(p, g, thread.as_deref());
            return None;
        }
        if g.has_started() {
            let slot = g.into_slot(p.shared.id);
            return self.run(p, slot);
        }
        match self.slot_for(&mut p, g.goroutine()) {
            Ok(slot) => {
                g.move_into(&slot, p.shared.id);
                self.run(p, slot)
            }
            Err(limit) => {
                // The closure's destructors may block, so first free the P.
                self.give_up(p, false);
                fail_to_start(g, limit);
                None
            }
        }
    }

    /// Gives the P, with `g` reserved on it, to the M that `g` is locked to; or
    /// to any M, if it is we who are locked.
    #[cold]
    fn pass_on(&self, mut p: Held<'s, Pol>, g: Claimed, thread: Option<&Thread>) {
        let id = p.shared.id;
        p.reserved = Some(g);
        self.thread.set_permit(None);
        p.private.release();
        match thread {
            Some(thread) => thread.post(id),
            None => self.scheduler.idle.hand(id),
        }
    }

    /// Lends the P to a G whose M sleeps in a signal handler. That M can no
    /// longer wake itself and may hold any lock, so nothing here may block.
    #[cold]
    fn resume_suspended(&self, thread: &Thread, p: Held<'s, Pol>, g: Claimed) {
        let resume = lock(&thread.suspension.resume).take();
        g.leave_to_its_thread(p.shared.id);
        self.thread.set_permit(None);
        thread.begin_slice();
        thread.set_permit(Some(Permit::new(p.shared.id, p.private.loan())));
        p.private.lend();
        resume.expect("set before the G was queued")();
    }

    /// A stack for a G that is about to start, and a thread if it needs its own.
    #[inline]
    fn slot_for(&self, p: &mut Held<'s, Pol>, g: &Goroutine) -> Result<Slot, String> {
        let usual = self.scheduler.config.slots;
        let own_thread = self.needs_own_thread(g);
        let stack_size = g.options.as_ref().and_then(|options| options.stack_size);
        let kind = Kind {
            stack_size: stack_size.unwrap_or(usual.stack_size),
            private: usual.private.filter(|_| !own_thread),
        };
        let slot = p.slots.take(kind).map_err(|error| error.to_string())?;
        if own_thread && let Err(shortage) = self.lock_thread() {
            p.slots.put(slot);
            return Err(shortage.to_string());
        }
        Ok(slot)
    }

    #[inline]
    fn needs_own_thread(&self, g: &Goroutine) -> bool {
        self.scheduler.config.mode == Mode::Threads
            || g.options.as_ref().is_some_and(|options| options.own_thread)
    }

    #[inline]
    fn run(&self, p: Held<'s, Pol>, slot: Slot) -> Option<Held<'s, Pol>> {
        let mut run = Run { m: self, p: None };
        self.lend(p);
        self.thread.runs_goroutine.store(true, Relaxed);
        let stopped = (self.home).relay(slot, self, &self.thread.attention, &mut run);
        self.thread.runs_goroutine.store(false, Relaxed);
        if self.is_locked() {
            self.review_lock(stopped.tenant());
        }
        self.put_away(run.p.as_mut(), stopped);
        run.p
    }

    /// Keeps this M locked to the G that has just stopped, or frees it.
    #[cold]
    fn review_lock(&self, tenant: &Tenant) {
        let ended = matches!(tenant.request.get(), Request::Exit);
        let locked_by_user = tenant.thread_locks.get() > 0;
        let stays = locked_by_user || !ended && self.needs_own_thread(&tenant.goroutine());
        *tenant.thread.borrow_mut() = (stays && !ended).then(|| Arc::clone(&self.thread));
        self.tainted.set(stays && ended);
        if !stays {
            self.thread.is_locked.store(false, Relaxed);
            self.scheduler.crew.unlock_thread();
        }
    }

    /// Does what a G asked for when it switched, which lets other Ms have it.
    #[inline]
    fn put_away(&self, mut p: Option<&mut Held<'s, Pol>>, slot: Slot) {
        let tenant = slot.tenant();
        let successor = tenant.successor.take();
        match tenant.request.get() {
            Request::Yield => self.queue(p, goroutine::requeue(slot), Reason::Yielded),
            Request::Preempted => self.queue(p, goroutine::requeue(slot), Reason::Preempted),
            Request::Park(deadline) => {
                match (successor, &mut p) {
                    (Some(child), Some(p)) if self.may_run_child(&child) => {
                        p.stale_allowance = p.stale_allowance.saturating_sub(1);
                        self.put_next(p, child, Reason::Spawned);
                    }
                    (child, _) => drop(child.map(Runnable::discard)),
                }
                self.park(p, slot, deadline);
            }
            Request::Exit => {
                goroutine::finish(&slot);
                match &mut p {
                    Some(p) => {
                        p.exits += 1;
                        p.slots.put(slot);
                    }
                    None => SlotCache::put_in_pool(slot),
                }
                if let Some(joiner) = successor {
                    self.queue(p, joiner, Reason::Woken);
                }
            }
        }
    }

    #[inline]
    fn park(&self, p: Option<&mut Held<'s, Pol>>, slot: Slot, deadline: Option<Instant>) {
        let timed = deadline.map(|deadline| (deadline, slot.tenant().share()));
        match (goroutine::park(slot), timed) {
            (Err(woken), _) => self.queue(p, woken, Reason::Woken),
            (Ok(_), None) => {}
            (Ok(wait), Some((deadline, goroutine))) => {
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

    #[inline]
    fn may_run_child(&self, child: &Runnable) -> bool {
        self.scheduler.policy.join_runs_child() && self.scheduler.owns(child)
    }

    /// The G that inherits the slice of `stopped`, if there is one.
    #[inline]
    fn heir(&self, p: &mut Held<'s, Pol>, stopped: &Tenant) -> Option<Claimed> {
        let policy = &self.scheduler.policy;
        let joins = match stopped.request.get() {
            Request::Park(_) => true,
            Request::Exit => false,
            Request::Yield | Request::Preempted => return None,
        };
        if !p.slice.allows_shortcut(policy.streak())
            || self.thread.attention.load(Relaxed)
            || self.is_locked()
        {
            return None;
        }
        let successor = match stopped.successor.take() {
            Some(child) if joins && self.may_run_child(&child) => {
                p.stale_allowance = p.stale_allowance.saturating_sub(1);
                child.claim()
            }
            Some(g) if !joins && policy.uses_run_next(Reason::Woken) && self.scheduler.owns(&g) => {
                g.claim()
            }
            other => {
                stopped.successor.set(other);
                None
            }
        };
        let heir = successor.or_else(|| p.next.take(p.shared)?.0.claim())?;
        p.slice.inherit();
        Some(heir)
    }

    /// The heir's slot, if any M can run it and no stack has to be found.
    #[inline]
    fn slot_at_hand(&self, p: &mut Held<'s, Pol>, heir: Claimed) -> Result<Slot, Claimed> {
        if heir.has_started() {
            return match heir.binding() {
                Binding::Free => Ok(heir.into_slot(p.shared.id)),
                _ => Err(heir),
            };
        }
        let g = heir.goroutine();
        let ordinary = g.options.is_none() && !self.needs_own_thread(g);
        let Some(slot) = ordinary.then(|| p.slots.take_cached()).flatten() else {
            return Err(heir);
        };
        heir.move_into(&slot, p.shared.id);
        Ok(slot)
    }
}

/// One call of `Home::relay`.
struct Run<'a, 's, Pol: Policy<Runnable>> {
    m: &'a Machine<'s, Pol>,
    /// The P, between Gs.
    p: Option<Held<'s, Pol>>,
}

impl<Pol: Policy<Runnable>> Relay for Run<'_, '_, Pol> {
    #[inline]
    fn after(&mut self, stopped: &Slot) -> Baton {
        let (m, tenant) = (self.m, stopped.tenant());
        let Some(mut p) = m.reclaim() else {
            self.p = m.regain();
            if !matches!(tenant.request.get(), Request::Preempted) {
                return Baton::Home;
            }
            // It came only for a P.
            return self.p.take().map_or(Baton::Home, |p| {
                m.lend(p);
                Baton::Again
            });
        };
        let baton = match m.heir(&mut p, tenant).map(|g| m.slot_at_hand(&mut p, g)) {
            Some(Ok(slot)) => Baton::Pass(slot),
            Some(Err(heir)) => {
                p.reserved = Some(heir);
                Baton::Home
            }
            None => Baton::Home,
        };
        self.p = Some(p);
        baton
    }

    #[inline]
    fn put_away(&mut self, stopped: Slot) {
        let mut p = self.p.take().expect("a shortcut needs a P");
        self.m.put_away(Some(&mut p), stopped);
        self.m.settle(0);
        self.m.lend(p);
    }
}

#[cold]
fn fail_to_start(g: Claimed, limit: String) {
    // A detached G's failure reaches no `join`, so say it once at least.
    static WARNED: Once = Once::new();
    WARNED.call_once(|| warn(format_args!("{} could not start: {limit}", g.goroutine())));
    g.cancel(Aborted::CannotStart(limit));
}
