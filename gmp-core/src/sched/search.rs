//! One search for a G: the policy's order, then the core's last look.
//!
//! This is also where the live runtime implements the `P` and `M` traits.

use std::cell::{Cell, OnceCell};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::Scheduler;
use super::machine::Machine;
use super::owed::Owed;
use super::processor::{Held, Private, Processor};
use super::table::Pinned;
use super::timers::Timers;
use crate::diag::{EventKind, clock};
use crate::goroutine::{Claimed, Entry, Runnable};
use crate::host::Handle;
use crate::monitor::Duty;
use crate::policy::tuning::{BACKSTOP_TICKS, LONGEST_PAUSE, MIN_STALE, NETPOLL_PERIOD};
use crate::policy::{Event, M, P, PeerOrder, Policy, RUN_NEXT_GRACE, Reason, Wake};
use crate::protocol::idle::NEVER;

pub(super) enum Outcome {
    Found(Claimed),
    /// The entry that was picked stood for no G; search again.
    Stale,
    /// Nothing, but for a peer's run-next slot that keeps changing.
    PeerAboutToRunIt,
    Nothing,
}

impl<'s, Pol: Policy<Runnable>> Machine<'s, Pol> {
    #[inline(always)]
    pub(super) fn search(&self, p: &mut Held<'s, Pol>) -> Outcome {
        if p.slice.needs_review(self.scheduler.rules.streak)
            || p.stale_allowance == 0
            || self.thread.attention.load(Relaxed)
        {
            self.review(p);
        }
        let Private {
            queues,
            next_reason,
            slice,
            ..
        } = p.private.get_mut();
        let search = Search {
            machine: self,
            p: p.shared,
            next_reason: slice.allows_run_next().then_some(&*next_reason),
            tick: slice.tick(),
            table: OnceCell::new(),
            took_next: Cell::new(0),
            peer_stamps: Cell::new(None),
        };
        let Some(g) = search.pick(queues).map(Runnable::into_entry) else {
            return search.verdict();
        };
        let from_run_next = search.took_next.get() == address(&g);
        drop(search);
        if !self.scheduler.owns(&g) {
            drop(Runnable::new(g)); // This sends it home.
            return Outcome::Stale;
        }
        let is_warm = g.is_warm();
        let Some(g) = g.claim() else {
            return Outcome::Stale;
        };
        if !is_warm {
            g.prefetch();
        }
        if slice.give_to(from_run_next) {
            self.thread.begin_slice();
            p.shared.tally.note_slices(slice.tick());
        }
        Outcome::Found(g)
    }

    /// Ends the slice if it is over, and sweeps the queues if that is due.
    #[inline(never)]
    fn review(&self, p: &mut Held<'s, Pol>) {
        let Scheduler { policy, rules, .. } = self.scheduler;
        p.slice.check(rules.streak, rules.time_slice);
        if self.thread.attention.load(Relaxed) {
            p.slice.end();
        }
        // Slices that run to their end make the backstop too rare to keep sockets served.
        if p.slice.is_spent()
            && !self.scheduler.duties.has(Duty::PollNetwork)
            && self.scheduler.poller.has_waiters()
        {
            self.scheduler.poll_if_neglected(NETPOLL_PERIOD);
        }
        if !p.slice.allows_run_next()
            && let Some(g) = p.shared.next.take().filter(|g| !g.is_stale())
        {
            let reason = p.next_reason.get();
            self.enqueue(&mut p.queues, g, reason);
        }
        if p.stale_allowance == 0 {
            p.stale_allowance = MIN_STALE.max(policy.sweep(&mut p.queues));
            // A sweep may have hidden Gs from an M that was going to sleep.
            self.owed.set(Owed::SEVERAL);
        }
    }
}

#[inline]
fn address(g: &Entry) -> usize {
    std::ptr::from_ref(g.goroutine()).addr()
}

fn spin_while(duration: Duration, condition: impl Fn() -> bool) {
    let start = Instant::now();
    while start.elapsed() < duration.min(LONGEST_PAUSE) && condition() {
        std::hint::spin_loop();
    }
}

struct Search<'a, 's, Pol: Policy<Runnable>> {
    machine: &'a Machine<'s, Pol>,
    p: &'s Processor<Pol>,
    /// `None` while it is the queues' turn, and the run-next slot is closed.
    next_reason: Option<&'a Cell<Reason>>,
    tick: u64,
    /// Pinned only if the search gets as far as other Ps.
    table: OnceCell<Pinned<'s, Processor<Pol>>>,
    /// The address of the G that was in the run-next slot.
    took_next: Cell<usize>,
    /// A digest of the peers' run-next slots, if any was tried.
    peer_stamps: Cell<Option<u64>>,
}

impl<'s, Pol: Policy<Runnable>> Search<'_, 's, Pol> {
    /// After a search that found nothing.
    #[cold]
    fn verdict(&self) -> Outcome {
        let stamps = self.peer_stamps.get().unwrap_or(0);
        let changed = self.machine.peer_stamps.replace(stamps) != stamps;
        match changed && stamps != 0 && self.is_spinning() {
            true => Outcome::PeerAboutToRunIt,
            false => Outcome::Nothing,
        }
    }

    #[inline(always)]
    fn pick(&self, queues: &mut Pol::Local) -> Option<Runnable> {
        let scheduler = self.machine.scheduler;
        let policy = &scheduler.policy;
        if self.tick.is_multiple_of(BACKSTOP_TICKS) {
            self.backstop(queues);
            if self.is_needed_elsewhere() {
                return None;
            }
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

    /// For a P that never runs out of work, and so never takes a last look.
    #[cold]
    fn backstop(&self, queues: &mut Pol::Local) {
        clock::advance();
        let scheduler = self.machine.scheduler;
        let mut enqueue = |g, reason| scheduler.policy.enqueue(Some(queues), g, reason);
        self.fire_timers(self.p.id, &mut enqueue);
        if !scheduler.duties.has(Duty::PollNetwork) {
            self.poll_network(&mut enqueue);
        }
    }

    /// At the thread limit, a P may wait for an M that is never out of work. Giving up our own P
    /// puts it behind that one. An M that has just changed over is a spinner, and so stays.
    #[cold]
    fn is_needed_elsewhere(&self) -> bool {
        let machine = self.machine;
        !self.is_spinning() && !machine.is_locked() && machine.scheduler.idle.lacks_threads()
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
        if self.is_spinning() && self.peer_stamps.get().is_none() {
            return (self.peers()).find_map(|peer| self.steal_next(peer, RUN_NEXT_GRACE));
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

    #[inline(never)]
    fn fire_due(&self, timers: &Timers, enqueue: impl FnMut(Runnable, Reason) -> Wake) -> bool {
        let now = self.machine.scheduler.now();
        timers.earliest() <= now
            && self.admit(|woken| timers.fire(now, woken), Reason::Timer, enqueue)
    }

    /// Queues the Gs that `wake` collects. True if there were any.
    #[inline(never)]
    fn admit(
        &self,
        wake: impl FnOnce(&mut Vec<Entry>),
        reason: Reason,
        mut enqueue: impl FnMut(Runnable, Reason) -> Wake,
    ) -> bool {
        let machine = self.machine;
        let next = (self.next_reason).filter(|_| machine.scheduler.rules.uses_run_next(reason));
        let mut woken = machine.scratch.take();
        wake(&mut woken);
        let any = !woken.is_empty();
        for g in woken.drain(..) {
            if machine.scheduler.observer.is_on() {
                machine.observe_ready(g.goroutine(), reason);
            }
            let queued = match next {
                Some(next_reason) => {
                    machine.owe(g.goroutine(), Wake::Any);
                    self.p.put_next(g, reason, next_reason)
                }
                None => Some((g, reason)),
            };
            if let Some((g, reason)) = queued {
                machine.owe(g.goroutine(), enqueue(Runnable::new(g), reason));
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
        let g = self.next_reason.and_then(|_| self.p.next.take())?;
        self.took_next.set(address(&g));
        Some(Runnable::new(g))
    }

    fn steal_next(&self, peer: usize, grace: Duration) -> Option<Runnable> {
        let peer = self.processor(peer);
        let stamps = self.peer_stamps.get().unwrap_or(0);
        self.peer_stamps.set(Some(stamps));
        // An idle P with a G is on its way to an M.
        if peer.lease.is_idle() {
            return None;
        }
        (self.peer_stamps).set(Some(stamps.wrapping_add(peer.next.stamp())));
        let g = peer.peek_next()?;
        // Each look takes the cache line from the peer, so the usual grace passes without one.
        spin_while(grace.min(RUN_NEXT_GRACE), || true);
        if grace > RUN_NEXT_GRACE {
            spin_while(grace - RUN_NEXT_GRACE, || !g.is_stale());
        }
        let stolen = g.claim()?.into_entry();
        self.note(Event::Stole { from: peer.id });
        Some(Runnable::new(stolen))
    }

    #[inline]
    fn fire_timers(&self, owner: usize, enqueue: impl FnMut(Runnable, Reason) -> Wake) -> bool {
        let timers = &self.processor(owner).timers;
        timers.earliest() != NEVER && self.fire_due(timers, enqueue)
    }

    fn poll_network(&self, enqueue: impl FnMut(Runnable, Reason) -> Wake) -> bool {
        let scheduler = self.machine.scheduler;
        self.admit(|ready| scheduler.poll_network(ready), Reason::Io, enqueue)
    }

    #[inline]
    fn announce(&self, wake: Wake) {
        match wake {
            Wake::Any => self.machine.owed.set(Owed::SEVERAL),
            wake => self.machine.scheduler.wake(wake),
        }
    }

    #[inline]
    fn note(&self, event: Event) {
        self.p.tally.note(event);
        if let Event::Stole { from } = event {
            let observer = &self.machine.scheduler.observer;
            observer.record(Some(self.p.id), || EventKind::Steal { from });
        }
    }

    fn now(&self) -> Instant {
        Instant::now()
    }

    fn pause(&self, duration: Duration) {
        spin_while(duration, || true);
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
