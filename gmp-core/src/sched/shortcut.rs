//! From one G straight to the next.
//!
//! When a G waits or ends, its *heir* is often known: it is in the run-next
//! slot, or is the other side of a `join`. The M then goes to it without its own
//! thread-locals or the policy, and the heir inherits the time slice.

use std::sync::atomic::Ordering::Relaxed;

use super::machine::Machine;
use super::processor::Held;
use crate::context::{Baton, Relay, Slot};
use crate::goroutine::{self, Claimed, Placement, Request, Runnable, Tenant};
use crate::policy::{Policy, Reason};

/// One call of `Home::relay`.
pub(super) struct Run<'a, 's, Pol: Policy<Runnable>> {
    pub(super) m: &'a Machine<'s, Pol>,
    /// The P, between Gs.
    pub(super) p: Option<Held<'s, Pol>>,
}

impl<Pol: Policy<Runnable>> Relay for Run<'_, '_, Pol> {
    #[inline(always)]
    fn after(&mut self, stopped: &Slot) -> Baton {
        let Some(mut p) = self.m.reclaim() else {
            return self.after_retake(stopped.tenant());
        };
        let heir = self.m.heir(&mut p, stopped.tenant());
        let slot = heir.and_then(|heir| self.m.slot_at_hand(&mut p, heir));
        self.p = Some(p);
        slot.map_or(Baton::Home, Baton::Pass)
    }

    #[inline(always)]
    fn put_away(&mut self, stopped: Slot) {
        let (m, tenant) = (self.m, stopped.tenant());
        let mut p = self.p.take().expect("a shortcut needs a P");
        match (tenant.request.get(), tenant.successor.take()) {
            (Request::Park, None) => {
                if let Err(woken) = goroutine::park(stopped) {
                    m.queue_if_held(Some(&mut p), woken, Reason::Woken);
                    m.settle(None);
                }
            }
            (Request::Exit, None) => {
                goroutine::finish(&stopped, &m.home.nursery);
                p.slots.put(stopped);
            }
            (_, successor) => {
                tenant.successor.set(successor);
                m.put_away(Some(&mut p), stopped);
                m.settle(None);
            }
        }
        m.lend(p);
    }
}

impl<Pol: Policy<Runnable>> Run<'_, '_, Pol> {
    #[cold]
    fn after_retake(&mut self, stopped: &Tenant) -> Baton {
        self.p = self.m.regain();
        let came_only_for_a_processor = matches!(
            stopped.request.get(),
            Request::Preempted | Request::ExitSyscall
        );
        let Some(p) = self.p.take_if(|_| came_only_for_a_processor) else {
            return Baton::Home;
        };
        self.m.lend(p);
        Baton::Again
    }
}

impl<'s, Pol: Policy<Runnable>> Machine<'s, Pol> {
    #[inline(always)]
    fn heir(&self, p: &mut Held<'s, Pol>, stopped: &Tenant) -> Option<Claimed> {
        let (rules, request) = (&self.scheduler.rules, stopped.request.get());
        if matches!(
            request,
            Request::Yield | Request::Preempted | Request::ExitSyscall
        ) || !p.slice.allows_shortcut(rules.streak)
            || self.thread.attention.load(Relaxed)
            || self.is_locked()
        {
            return None;
        }
        let heir = match stopped.successor.take() {
            None => p.shared.next.take()?,
            Some(child) if request != Request::Exit => match self.may_run_child(p, &child) {
                true => child,
                false => p.shared.next.take()?,
            },
            Some(joiner) if rules.uses_run_next(Reason::Woken) && self.scheduler.owns(&joiner) => {
                joiner
            }
            joiner => {
                stopped.successor.set(joiner);
                return None;
            }
        };
        p.slice.inherit();
        heir.claim()
    }

    /// The heir's slot, if any M can run it and no stack has to be found. If
    /// not, the heir is reserved for the long way round.
    #[inline(always)]
    fn slot_at_hand(&self, p: &mut Held<'s, Pol>, heir: Claimed) -> Option<Slot> {
        let heir = match heir.place(p.shared.id) {
            Placement::Anywhere(slot) => return Some(slot),
            Placement::Unstarted(g) if g.options().is_none() && !self.is_in_threads_mode() => {
                if let Some(slot) = p.slots.take_cached() {
                    g.move_into(&slot, p.shared.id);
                    return Some(slot);
                }
                g
            }
            Placement::Unstarted(g) | Placement::Bound(g) => g,
        };
        p.reserved = Some(heir);
        None
    }
}
