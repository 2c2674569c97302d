//! One search for a G: the policy's order, then the core's last look.
//!
//! This is also where the live runtime implements the `P` and `M` traits.

use std::cell::{Cell, OnceCell};
use std::time::{Duration, Instant};

use super::machine::{Machine, Owed};
use super::processor::{Held, Private, Processor, RunNext};
use super::table::Pinned;
use crate::goroutine::{Claimed, Runnable};
use crate::host::Handle;
use crate::policy::{Event, G, M, P, PeerOrder, Policy, Reason, Wake};
use crate::protocol::idle::NEVER;
use std::sync::atomic::Ordering::Relaxed;

/// A P fires its timers this often even if its policy never does.
const TIMER_BACKSTOP_TICKS: u64 = 256;
/// How long the last look leaves a run-next G to its own P.
const LAST_LOOK_GRACE: Duration = Duration::from_micros(3);
/// The fewest stale entries that are worth a sweep.
const MIN_STALE: usize = 128;

pub(super) enum Outcome {
    Found(Claimed),
    /// The entry that was picked stood for no G; search again.
    Stale,
    /// Nothing, but for a peer's run-next slot that keeps changing.
    PeerAboutToRunIt,
    Nothing,
}

impl<'s, Pol: Policy<Runnable>> Machine<'s, Pol> {
    #[inline]
    pub(super) fn search(&self, p: &mut Held<'s, Pol>) -> Outcome {
        self.prepare(p);
        let Private {
            queues,
            next,
            slice,
            ..
        } = &mut *p.private;
        let search = Search {
            machine: self,
            p: p.shared,
            next: slice.allows_run_next().then_some(next),
            tick: slice.tick(),
            table: OnceCell::new(),
            took_next: Cell::new(None),
            tried_peers_next: Cell::new(false),
            saw_peer_next: Cell::new(false),
        };
        let Some(g) = search.pick(queues) else {
            return match search.saw_peer_next.get() {
                true => Outcome::PeerAboutToRunIt,
                false => Outcome::Nothing,
            };
        };
        let from_run_next = search.took_next.get() == Some(g.id());
        drop(search);
        // Dropping another runtime's G sends it home.
        let Some(g) = self.scheduler.owns(&g).then(|| g.claim()).flatten() else {
            return Outcome::Stale;
        };
        if slice.give_to(from_run_next) {
            self.thread.begin_slice();
        }
        Outcome::Found(g)
    }

    /// Ends the slice if it is over, and sweeps the queues if that is due.
    #[inline]
    fn prepare(&self, p: &mut Held<'s, Pol>) {
        let policy = &self.scheduler.policy;
        p.slice.check(policy.streak(), policy.time_slice());
        if self.thread.attention.load(Relaxed) {
            p.slice.end();
        }
        if !p.slice.allows_run_next()
            && let Some((g, reason)) = p.next.take(p.shared)
        {
            self.owe(g.id(), policy.enqueue(Some(&mut p.queues), g, reason));
        }
        if p.stale_allowance == 0 {
            p.stale_allowance = MIN_STALE.max(policy.sweep(&mut p.queues));
            // A sweep may have hidden Gs from an M that was going to sleep.
            self.owed.set(Owed::Several);
        }
    }

    /// Puts off a wake-up until this M has picked its own next G.
    #[inline]
    pub(super) fn owe(&self, id: u64, wake: Wake) {
        match (wake, self.owed.get()) {
            (Wake::Any, Owed::Nothing) => self.owed.set(Owed::One(id)),
            (Wake::Any, _) => self.owed.set(Owed::Several),
            _ => self.scheduler.wake(wake),
        }
    }
}

struct Search<'a, 's, Pol: Policy<Runnable>> {
    machine: &'a Machine<'s, Pol>,
    p: &'s Processor<Pol>,
    /// `None` while it is the queues' turn.
    next: Option<&'a RunNext>,
    tick: u64,
    /// Pinned only if the search gets as far as other Ps.
    table: OnceCell<Pinned<'s, Processor<Pol>>>,
    took_next: Cell<Option<u64>>,
    tried_peers_next: Cell<bool>,
    saw_peer_next: Cell<bool>,
}

impl<'s, Pol: Policy<Runnable>> Search<'_, 's, Pol> {
    #[inline]
    fn pick(&self, queues: &mut Pol::Local) -> Option<Runnable> {
        let scheduler = self.machine.scheduler;
        let policy = &scheduler.policy;
        if self.tick.is_multiple_of(TIMER_BACKSTOP_TICKS) {
            self.fire_timers(self.p.id, |g, why| policy.enqueue(Some(queues), g, why));
        }
        // Orphans get every other slice, so they neither starve nor are starved.
        if self.tick.is_multiple_of(2)
            && let Some(orphan) = scheduler.take_orphan()
        {
            return Some(orphan);
        }
        let picked = policy.next(queues, self, self);
        picked.or_else(|| self.last_look(queues))
    }

    /// Covers all that only the core can see, whatever the policy left out.
    #[cold]
    fn last_look(&self, queues: &mut Pol::Local) -> Option<Runnable> {
        let scheduler = self.machine.scheduler;
        let policy = &scheduler.policy;
        let mut enqueue = |g, reason| policy.enqueue(Some(queues), g, reason);
        let mut woke_any = self.fire_timers(self.p.id, &mut enqueue);
        if self.is_spinning() {
            for peer in self.peers() {
                woke_any = woke_any || self.fire_timers(peer, &mut enqueue);
            }
        }
        woke_any = woke_any || self.poll_network(&mut enqueue);
        if let Some(g) = self.take_next().or_else(|| scheduler.take_orphan()) {
            return Some(g);
        }
        if woke_any {
            return policy.next(queues, self, self);
        }
        if self.is_spinning() && !self.tried_peers_next.get() {
            return (self.peers()).find_map(|peer| self.steal_next(peer, LAST_LOOK_GRACE));
        }
        None
    }

    #[inline]
    fn processor(&self, id: usize) -> &'s Processor<Pol> {
        if id == self.p.id {
            return self.p;
        }
        let processors = &self.machine.scheduler.processors;
        self.table.get_or_init(|| processors.pin()).get(id)
    }

    /// Queues the Gs that `wake` collects. True if there were any.
    fn admit(
        &self,
        wake: impl FnOnce(&mut Vec<Runnable>),
        reason: Reason,
        mut enqueue: impl FnMut(Runnable, Reason) -> Wake,
    ) -> bool {
        let machine = self.machine;
        let next = (self.next).filter(|_| machine.scheduler.policy.uses_run_next(reason));
        let mut woken = machine.scratch.take();
        wake(&mut woken);
        let any = !woken.is_empty();
        for g in woken.drain(..) {
            let queued = match next {
                Some(next) => {
                    machine.owe(g.id(), Wake::Any);
                    next.put(self.p, g, reason)
                }
                None => Some((g, reason)),
            };
            if let Some((g, reason)) = queued {
                machine.owe(g.id(), enqueue(g, reason));
            }
        }
        machine.scratch.set(woken);
        any
    }
}

impl<Pol: Policy<Runnable>> P for Search<'_, '_, Pol> {
    type G = Runnable;
    type Remote = Pol::Remote;

    #[inline]
    fn id(&self) -> usize {
        self.p.id
    }

    #[inline]
    fn count(&self) -> usize {
        self.machine.scheduler.procs()
    }

    #[inline]
    fn tick(&self) -> u64 {
        self.tick
    }

    fn peers(&self) -> impl Iterator<Item = usize> {
        let mut random = self.machine.random.replace(fastrand::Rng::with_seed(0));
        let order = PeerOrder::new(self.p.id, self.machine.scheduler.visible(), random.u64(..));
        self.machine.random.set(random);
        order
    }

    fn is_idle(&self, peer: usize) -> bool {
        self.processor(peer).lease.is_idle()
    }

    fn remote(&self, peer: usize) -> &Pol::Remote {
        &self.processor(peer).remote
    }

    #[inline]
    fn take_next(&self) -> Option<Runnable> {
        let (g, _) = self.next?.take(self.p)?;
        self.took_next.set(Some(g.id()));
        Some(g)
    }

    fn steal_next(&self, peer: usize, grace: Duration) -> Option<Runnable> {
        let peer = self.processor(peer);
        let stamp = peer.next_stamp();
        self.tried_peers_next.set(true);
        // An idle P with a G is on its way to an M.
        if peer.lease.is_idle() || stamp.is_multiple_of(2) {
            return None;
        }
        self.pause(grace);
        self.saw_peer_next.set(self.is_spinning());
        let stolen = peer.rob_next(stamp)?;
        self.note(Event::Stole { from: peer.id });
        Some(stolen)
    }

    #[inline]
    fn fire_timers(&self, owner: usize, enqueue: impl FnMut(Runnable, Reason) -> Wake) -> bool {
        let timers = &self.processor(owner).timers;
        let earliest = timers.earliest();
        if earliest == NEVER {
            return false;
        }
        let now = self.machine.scheduler.now();
        earliest <= now && self.admit(|woken| timers.fire(now, woken), Reason::Timer, enqueue)
    }

    fn poll_network(&self, enqueue: impl FnMut(Runnable, Reason) -> Wake) -> bool {
        let scheduler = self.machine.scheduler;
        self.admit(|ready| scheduler.poll_network(ready), Reason::Io, enqueue)
    }

    #[inline]
    fn announce(&self, wake: Wake) {
        match wake {
            Wake::Any => self.machine.owed.set(Owed::Several),
            wake => self.machine.scheduler.wake(wake),
        }
    }

    #[inline]
    fn note(&self, event: Event) {
        self.p.tally.note(event);
    }

    fn now(&self) -> Instant {
        Instant::now()
    }

    fn pause(&self, duration: Duration) {
        let start = Instant::now();
        while start.elapsed() < duration {
            std::hint::spin_loop();
        }
    }
}

impl<Pol: Policy<Runnable>> M for Search<'_, '_, Pol> {
    #[inline]
    fn is_spinning(&self) -> bool {
        self.machine.spinning.get()
    }

    fn start_spinning(&self) {
        if !self.machine.spinning.replace(true) {
            self.machine.scheduler.idle.start_spinning();
        }
    }

    fn spinners(&self) -> usize {
        self.machine.scheduler.idle.spinners()
    }

    fn busy_processors(&self) -> usize {
        let scheduler = self.machine.scheduler;
        (scheduler.procs()).saturating_sub(scheduler.idle.idle_count())
    }
}
