//! One search on a virtual P: the policy's order, then the core's last look.

use std::cell::Cell;
use std::time::{Duration, Instant};

use gmp_core::policy::tuning::{BACKSTOP_TICKS, LONGEST_PAUSE, MIN_STALE, SPINNER_SLEEP};
use gmp_core::policy::{
    Event, G, M, P, PeerOrder, Policy, Processors, RUN_NEXT_GRACE, Reason, Wake,
};

use super::Driver;
use super::idle::PendingWake;
use super::view::View;
use super::world::{Phase, World};
use crate::sim::{Fault, VirtualG};

impl<Pol: Policy<VirtualG>> Driver<Pol> {
    /// Searches until a live entry turns up or nothing does, and schedules what follows from that.
    pub(super) fn find_runnable(&mut self, p: usize) -> Result<(), Fault> {
        if p >= self.world.procs {
            self.retire(p);
            return Ok(());
        }
        let (phase, delay) = loop {
            self.prepare(p);
            let (search, local) = self.search_on(p, Scope::All);
            let picked = search.pick(local);
            let (took_next, fills) = (search.took_next.get(), search.peer_fills.get());
            let Some(entry) = picked else {
                // While a peer's runnext keeps changing, a spinner sleeps briefly and stays one.
                // If it went idle, that peer would pay to wake it again for each G.
                let (fills, processor) = (fills.unwrap_or(0), &mut self.world.ps[p]);
                let changed = std::mem::replace(&mut processor.peer_fills, fills) != fills;
                break if changed && fills != 0 && processor.spinning {
                    (Phase::Searching, SPINNER_SLEEP)
                } else {
                    (Phase::Leaving, Duration::ZERO)
                };
            };
            if let Some(g) = self.claim(entry)? {
                if self.world.ps[p].slice.give_to(took_next == Some(g)) {
                    let now = self.world.time();
                    self.world.ps[p].slice.begin_at(now);
                }
                break (Phase::Found(g), Duration::ZERO);
            }
        };
        match phase {
            Phase::Found(g) => self.audit_pick(p, g)?,
            Phase::Leaving => self.world.log(|| format!("P{p} finds nothing")),
            _ => self.pause_clock(p),
        }
        self.world.report.searching += Duration::from_nanos(self.world.spent);
        self.world.proceed(p, phase, delay);
        Ok(())
    }

    /// Ends the slice if it is over, and sweeps the queues if that is due.
    fn prepare(&mut self, p: usize) {
        self.world.spend(self.world.costs.search);
        let (asked, now) = (self.world.is_asked(p), self.world.time());
        let processor = &mut self.world.ps[p];
        processor
            .slice
            .before_search(&self.world.settings, now, asked);
        processor.preempt_requested_at = None;
        // It is the queues' turn, so the G in runnext goes behind the others.
        if !processor.slice.allows_run_next()
            && let Some((entry, reason)) = processor.next.take()
        {
            self.enqueue_and_defer_wake(p, entry, reason);
        }
        let processor = &mut self.world.ps[p];
        let least = if self.audit_options.sweeps_early {
            1
        } else {
            MIN_STALE
        };
        if processor.gone_stale >= least.max(processor.kept_by_sweep) {
            processor.kept_by_sweep = self.policy.sweep(&mut self.locals[p]);
            processor.gone_stale = 0;
            // The sweep may have hidden Gs from a thread that was going to sleep.
            processor.pending_wake = PendingWake::Several;
        }
    }

    /// A live entry that a spinner on `p` finds in the policy's queues. This
    /// takes it out, so only a run that is about to fail may find one.
    pub(super) fn find_as_spinner(&mut self, p: usize) -> Option<VirtualG> {
        let (search, local) = self.search_on(p, Scope::QueuesOnly);
        let mut entries = std::iter::from_fn(|| search.policy.next(local, &search, &search));
        entries.find(|entry| !entry.is_stale())
    }

    fn search_on(&mut self, id: usize, scope: Scope) -> (Search<'_, Pol>, &mut Pol::Local) {
        let search = Search {
            id,
            scope,
            policy: &self.policy,
            allows_run_next: scope == Scope::All && self.world.ps[id].slice.allows_run_next(),
            view: View::new(Some(id), &self.remotes, &mut self.world),
            took_next: Cell::new(None),
            peer_fills: Cell::new(None),
        };
        (search, &mut self.locals[id])
    }
}

/// Where a search may look.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Scope {
    All,
    /// An audit's search: a spinner that sees no timer, socket or runnext,
    /// and wakes nobody.
    QueuesOnly,
}

struct Search<'a, Pol: Policy<VirtualG>> {
    id: usize,
    scope: Scope,
    policy: &'a Pol,
    view: View<'a, Pol::Remote>,
    allows_run_next: bool,
    /// The G that it took from runnext, which will inherit the slice.
    took_next: Cell<Option<usize>>,
    /// The sum of `fills` over the peers whose runnext it tried. `None` if it tried none.
    peer_fills: Cell<Option<u64>>,
}

impl<Pol: Policy<VirtualG>> Search<'_, Pol> {
    fn pick(&self, local: &mut Pol::Local) -> Option<VirtualG> {
        // A P that never runs out of work takes no last look, and its policy may ignore timers.
        if self.tick().is_multiple_of(BACKSTOP_TICKS) {
            let mut enqueue = |g, reason| self.enqueue(local, g, reason);
            self.fire_timers(self.id, &mut enqueue);
            // Nor does any spinner fire the timers of a peer whose G never stops.
            if let Some(peer) = self.peers().next() {
                self.fire_timers(peer, &mut enqueue);
            }
        }
        let picked = self.policy.next(local, self, self);
        picked.or_else(|| self.last_look(local))
    }

    /// Looks at the timers, the network and every runnext, whatever the policy left out.
    fn last_look(&self, local: &mut Pol::Local) -> Option<VirtualG> {
        let mut enqueue = |g, reason| self.enqueue(local, g, reason);
        let spinning = self.is_spinning();
        let woke_any = self.fire_timers(self.id, &mut enqueue)
            || spinning && self.peers().any(|p| self.fire_timers(p, &mut enqueue))
            || self.poll_network(&mut enqueue);
        match self.take_next() {
            None if woke_any => self.policy.next(local, self, self),
            None if spinning && self.peer_fills.get().is_none() => self
                .peers()
                .find_map(|peer| self.steal_next(peer, RUN_NEXT_GRACE)),
            found => found,
        }
    }

    fn enqueue(&self, local: &mut Pol::Local, g: VirtualG, reason: Reason) -> Wake {
        self.policy
            .enqueue_with(Some(local), g, reason, &self.processors())
    }

    /// Queues the Gs that `due` collects. True if there were any.
    fn enqueue_woken(
        &self,
        due: impl FnOnce(&mut World) -> Vec<usize>,
        reason: Reason,
        mut enqueue: impl FnMut(VirtualG, Reason) -> Wake,
    ) -> bool {
        if self.scope == Scope::QueuesOnly {
            return false;
        }
        let woken = due(&mut self.view.world.borrow_mut());
        for &g in &woken {
            let entry = self.view.world.borrow_mut().make_runnable(g);
            let uses_run_next = self.view.world.borrow().settings.uses_run_next(reason);
            let queued = if self.allows_run_next && uses_run_next {
                self.view
                    .world
                    .borrow_mut()
                    .put_next(self.id, entry, reason)
            } else {
                Some((entry, reason))
            };
            if let Some((entry, reason)) = queued {
                let (g, shared_before) = (entry.index(), self.policy.global_len());
                let wake = enqueue(entry, reason);
                let went_global = self.policy.global_len() > shared_before;
                let mut world = self.view.world.borrow_mut();
                world.note_enqueue(Some(self.id), g, reason, wake, went_global);
                world.defer_wake(self.id, g, wake);
            }
        }
        !woken.is_empty()
    }
}

impl<Pol: Policy<VirtualG>> P for Search<'_, Pol> {
    type G = VirtualG;
    type Remote = Pol::Remote;

    fn id(&self) -> usize {
        self.id
    }

    fn count(&self) -> usize {
        self.view.world.borrow().procs
    }

    fn tick(&self) -> u64 {
        self.view.world.borrow().ps[self.id].slice.tick
    }

    fn peers(&self) -> impl Iterator<Item = usize> {
        let mut world = self.view.world.borrow_mut();
        PeerOrder::new(self.id, world.visible, world.random.u64(..))
    }

    fn is_idle(&self, peer: usize) -> bool {
        self.processors().is_idle(peer)
    }

    fn remote(&self, peer: usize) -> &Pol::Remote {
        self.view.remote_of(peer)
    }

    fn take_next(&self) -> Option<VirtualG> {
        let next = &mut self.view.world.borrow_mut().ps[self.id].next;
        let (entry, _) = next.take_if(|_| self.allows_run_next)?;
        self.took_next.set(Some(entry.index()));
        Some(entry)
    }

    fn steal_next(&self, peer: usize, grace: Duration) -> Option<VirtualG> {
        let fills = self.peer_fills.get().unwrap_or(0);
        self.peer_fills.set(Some(fills));
        if self.scope == Scope::QueuesOnly || self.is_idle(peer) {
            return None;
        }
        self.peer_fills
            .set(Some(fills + self.view.world.borrow().ps[peer].fills));
        self.view.world.borrow().ps[peer].next.as_ref()?;
        // The core waits out the usual grace blindly, and any more only until the G is gone, which
        // here is at the peer's next turn.
        let until_gone = {
            let world = self.view.world.borrow();
            Duration::from_nanos(world.ps[peer].next_turn.saturating_sub(world.time()))
        };
        self.pause(grace.min(until_gone.max(RUN_NEXT_GRACE)));
        let (entry, _) = {
            // A peer that acts during the grace is assumed to empty its runnext.
            let mut world = self.view.world.borrow_mut();
            let (now, owner) = (world.time(), &mut world.ps[peer]);
            let is_busy = owner.run.is_some() && owner.next_turn > now;
            owner.next.take_if(|_| is_busy)?
        };
        self.note(Event::Stole { from: peer });
        Some(entry)
    }

    fn fire_timers(&self, owner: usize, enqueue: impl FnMut(VirtualG, Reason) -> Wake) -> bool {
        self.view.probe(owner);
        self.enqueue_woken(|world| world.due_timers(owner), Reason::Timer, enqueue)
    }

    fn poll_network(&self, enqueue: impl FnMut(VirtualG, Reason) -> Wake) -> bool {
        self.enqueue_woken(World::ready_sockets, Reason::Io, enqueue)
    }

    fn announce(&self, wake: Wake) {
        match wake {
            _ if self.scope == Scope::QueuesOnly => {}
            Wake::Any => {
                self.view.world.borrow_mut().ps[self.id].pending_wake = PendingWake::Several
            }
            wake => self.view.world.borrow_mut().wake_from(self.id, wake),
        }
    }

    fn note(&self, event: Event) {
        let world = &mut **self.view.world.borrow_mut();
        match event {
            Event::Stole { from } => {
                world.log(|| format!("P{} steals from P{from}", self.id));
                world.report.steals += 1;
                world.spend(world.costs.steal);
            }
            Event::StealFailed => world.report.failed_steals += 1,
            Event::TookGlobal => {
                world.report.global_takes += 1;
                world.use_global();
            }
            _ => {}
        }
    }

    fn now(&self) -> Instant {
        self.processors().now()
    }

    fn pause(&self, duration: Duration) {
        self.view
            .world
            .borrow_mut()
            .spend(duration.min(LONGEST_PAUSE));
    }

    fn processors(&self) -> impl Processors<G = VirtualG, Remote = Pol::Remote> {
        &self.view
    }
}

impl<Pol: Policy<VirtualG>> M for Search<'_, Pol> {
    fn is_spinning(&self) -> bool {
        self.scope == Scope::QueuesOnly || self.view.world.borrow().ps[self.id].spinning
    }

    fn start_spinning(&self) {
        if !self.is_spinning() {
            let mut world = self.view.world.borrow_mut();
            world.ps[self.id].spinning = true;
            world.spinners += 1;
        }
    }

    fn spinners(&self) -> usize {
        self.view.world.borrow().spinners + usize::from(self.scope == Scope::QueuesOnly)
    }

    fn busy_processors(&self) -> usize {
        let world = self.view.world.borrow();
        world.procs - world.idle.len() + usize::from(self.scope == Scope::QueuesOnly)
    }
}
