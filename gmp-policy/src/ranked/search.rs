//! How a P finds the most urgent G, when each P has a queue of its own.
//!
//! 1. It queues the Gs that its timers and the network wake, and those in the inbox.
//! 2. It looks at what is first in some other queues, and takes over one G that outranks its own.
//! 3. Now and then it takes over an equal, from a peer that has more or has stopped searching.
//! 4. It runs the first of its own queue.
//! 5. If there is none it polls the network, and then steals half of a queue, as in Go.
//!
//! `offer` is shown each G that the search wakes, and returns it unless a custom step keeps it.

use std::mem;
use std::sync::atomic::Ordering::Relaxed;

use gmp_core::policy::{Event, G, M, P, Processors, Reason, Wake};

use super::state::Shared;
use super::{Ageing, Class, Entry, Queue, Ranked, RankedLocal, Ranking, Taken, lock, nanos};
use crate::steps::Amount;

/// How many peers a search compares its own queue with, before it is worth a look at all.
const PEERS_PER_SEARCH: usize = 4;
/// The searches between two looks for a peer that has more Gs, or has stopped searching.
const BALANCE_PERIOD: u64 = 61;
/// The most Gs that a thief takes, so that it does not hold its victim's lock for long.
const MOST_STOLEN: usize = 128;

impl<T: G, R: Ranking<T>, Q: Queue<T, R>> Ranked<T, R, Q> {
    #[inline(never)]
    pub(crate) fn next(&self, local: &RankedLocal, p: &impl P<G = T>, m: &impl M) -> Option<T> {
        let offer = |g, _| Some(g);
        self.timers(local, p, p.id(), offer);
        self.poll_check(local, p, offer);
        self.take_or_steal(local, p, m, offer)
    }

    /// Queues the Gs whose timers on the P numbered `owner` are due. True if there were any.
    #[inline(always)]
    pub(crate) fn timers(
        &self,
        local: &RankedLocal,
        p: &impl P<G = T>,
        owner: usize,
        offer: impl Fn(T, Reason) -> Option<T>,
    ) -> bool {
        p.fire_timers(owner, |g, why| self.woken(local, p, offer(g, why), why))
    }

    /// Queues the Gs whose sockets are ready. True if there were any.
    #[inline(never)]
    pub(crate) fn network(
        &self,
        local: &RankedLocal,
        p: &impl P<G = T>,
        offer: impl Fn(T, Reason) -> Option<T>,
    ) -> bool {
        p.poll_network(|g, why| self.woken(local, p, offer(g, why), why))
    }

    fn woken(&self, local: &RankedLocal, p: &impl P<G = T>, g: Option<T>, why: Reason) -> Wake {
        g.map_or(Wake::Any, |g| {
            self.enqueue_with(Some(local), g, why, &p.processors())
        })
    }

    /// Polls the network now and then, and after each slice that ran to its end.
    #[inline(always)]
    pub(crate) fn poll_check(
        &self,
        local: &RankedLocal,
        p: &impl P<G = T>,
        offer: impl Fn(T, Reason) -> Option<T>,
    ) {
        let (period, tick) = (self.tuning.poll_every, p.tick());
        let has_expired = local.was_forced.get() && !local.was_preempted.get();
        if period != 0 && (has_expired || tick >= local.poll_turn.get()) {
            local.poll_turn.set(tick.saturating_add(period));
            self.network(local, p, offer);
        }
    }

    /// Steps 2 to 5, and the inbox.
    #[inline(always)]
    pub(crate) fn take_or_steal(
        &self,
        local: &RankedLocal,
        p: &impl P<G = T>,
        m: &impl M,
        offer: impl Fn(T, Reason) -> Option<T> + Copy,
    ) -> Option<T> {
        let own = self.processors.get(local.id);
        let searches = own.searches.load(Relaxed) + 1;
        own.searches.store(searches, Relaxed);
        local.picked.set(None);
        self.ranking.advance(|| p.processors().coarse_now());

        let follower = p.take_next();
        let checks_stall = searches.is_multiple_of(BALANCE_PERIOD);
        // Nearly every search has nothing to gather, and nothing to weigh against its own queue.
        let is_plain = follower.is_none()
            && self.global_len() == 0
            && !local.was_forced.get()
            && (p.count() == 1 || !checks_stall && !self.sees_urgent(local, own, p.count()));
        let found = if is_plain {
            self.take(local, own)
        } else {
            self.gather_and_take(local, p, follower, checks_stall)
        };
        found.or_else(|| self.when_dry(local, p, m, offer))
    }

    /// Whether one of a few peers has a G that outranks the first of the P's own.
    #[inline(always)]
    fn sees_urgent(&self, local: &RankedLocal, own: &Shared<Q>, procs: usize) -> bool {
        let Some(first) = own.first.get() else {
            return false;
        };
        (0..PEERS_PER_SEARCH.min(procs - 1)).any(|_| {
            let class = self.processors.get(local.next_peer(procs)).first.get();
            class.is_some_and(|class| class != first && self.ranking.outranks(class, first))
        })
    }

    #[inline(never)]
    fn gather_and_take(
        &self,
        local: &RankedLocal,
        p: &impl P<G = T>,
        follower: Option<T>,
        checks_stall: bool,
    ) -> Option<T> {
        let own = self.processors.get(local.id);
        let mut has_moved = self.global_len() > 0 && self.empty_inbox(local, own, p);
        let follower = follower.map(|g| (self.class(Some(local), &g, Reason::Woken), g));
        let was_forced = local.was_forced.take();
        // With nothing of its own, the P is better served by half of a queue than by one G.
        let first = follower.as_ref().map(|&(class, _)| class);
        if let Some(first) = first.or(own.first.get())
            && p.count() > 1
        {
            has_moved |= self.take_over_urgent(local, p, first, was_forced)
                || (was_forced || checks_stall) && self.balance(local, p, first, checks_stall);
        }
        let found = follower.and_then(|(class, g)| self.keep_follower(local, own, g, class));
        let found = found.or_else(|| self.take(local, own));
        // On their way the Gs were in no queue, so an M that was just going to sleep missed them.
        if has_moved && own.len.load(Relaxed) > 0 {
            p.announce(Wake::Any);
        }
        found
    }

    /// Steals from one peer, and takes the most urgent G that the P then has.
    pub(crate) fn steal_and_take(&self, local: &RankedLocal, p: &impl P, peer: usize) -> Option<T> {
        let has_stolen = self.steal_from(local, p, peer, self.tuning.stealing.amount, false);
        has_stolen.then(|| self.take(local, self.processors.get(local.id)))?
    }

    /// The G from runnext, unless a more urgent one has come since it was put there.
    #[inline]
    fn keep_follower(&self, local: &RankedLocal, own: &Shared<Q>, g: T, class: Class) -> Option<T> {
        let outranks = |first| self.ranking.outranks(first, class);
        if !own.first.get().is_some_and(outranks) && !self.ranking.is_held(class) {
            local.picked.set(Some(class));
            return Some(g);
        }
        let is_ahead = true;
        self.push(Some(local), Entry { g, class, is_ahead });
        None
    }

    /// Takes the next G of the P's own queue.
    #[inline(always)]
    fn take(&self, local: &RankedLocal, own: &Shared<Q>) -> Option<T> {
        if own.len.load(Relaxed) == 0 {
            local.passed.set(0);
            return None;
        }
        let ageing = self.ageing(local);
        let mut queue = lock(&own.queue);
        let taken = self.pop_live(&mut queue, ageing);
        self.publish(own, queue);
        let (entry, by_age) = taken?;
        // A G that has its turn by age counts as one that has waited, which is harder to preempt.
        local.picked.set((!by_age).then_some(entry.class));
        Some(entry.g)
    }

    #[inline(always)]
    fn ageing(&self, local: &RankedLocal) -> Ageing {
        let mut limit = self.tuning.ageing;
        if R::AGES_BY_TIME {
            limit = limit.saturating_mul(nanos(self.tuning.slice));
        } else {
            local.passed.update(|takes| takes + 1);
        }
        // The G that this P was preempted for must not find that it is the oldest G's turn. That turn
        // is put off by one take at most.
        let puts_off = local.was_preempted.take() && !local.has_put_off_ageing.get();
        local.has_put_off_ageing.set(puts_off);
        let passed = if puts_off { 0 } else { local.passed.take() };
        Ageing { passed, limit }
    }

    #[inline(always)]
    fn pop_live(&self, queue: &mut Q, mut ageing: Ageing) -> Option<Taken<T>> {
        loop {
            let taken = queue.pop(ageing, &self.ranking)?;
            if !taken.0.g.is_stale() {
                return Some(taken);
            }
            // If the oldest G's turn fell to a stale entry, it is still due.
            ageing.passed = if taken.1 { ageing.limit } else { 0 };
        }
    }

    #[inline(never)]
    fn empty_inbox(&self, local: &RankedLocal, own: &Shared<Q>, p: &impl P) -> bool {
        let entries = {
            let mut inbox = lock(&self.inbox);
            self.inbox_len.store(0, Relaxed);
            mem::take(&mut *inbox)
        };
        p.note(Event::TookGlobal);
        self.admit_all(local, own, entries)
    }

    fn admit_all(&self, local: &RankedLocal, own: &Shared<Q>, all: Vec<Entry<T>>) -> bool {
        let any = !all.is_empty();
        self.change(own, |queue| {
            for entry in all {
                self.admit(local, queue, entry);
            }
        });
        any
    }

    /// Takes over the most urgent G that it sees in another queue, if that outranks `first`.
    #[inline]
    fn take_over_urgent(
        &self,
        local: &RankedLocal,
        p: &impl P,
        first: Class,
        refreshes: bool,
    ) -> bool {
        let procs = p.count();
        let (mut urgent, mut holder) = (first, None);
        for _ in 1..procs {
            let id = local.next_peer(procs);
            let peer = self.processors.get(id);
            if R::IS_DYNAMIC && refreshes && peer.len.load(Relaxed) > 0 {
                // What it published may be a whole slice old.
                self.change(peer, |_| ());
            }
            if let Some(class) = peer.first.get()
                && self.ranking.outranks(class, urgent)
            {
                (urgent, holder) = (class, Some(id));
            }
        }
        holder.is_some_and(|peer| self.steal_from(local, p, peer, Amount::One, true))
    }

    /// Keeps equals from waiting longer on one P than on another. The peer runs a G beside those
    /// that it has queued, so a queue that is longer by one means two Gs more.
    #[inline(never)]
    fn balance(&self, local: &RankedLocal, p: &impl P, first: Class, checks_stall: bool) -> bool {
        let id = local.next_peer(p.count());
        let peer = self.processors.get(id);
        let is_equal = |class| !self.ranking.outranks(first, class);
        let is_stalled = || {
            let searches = peer.searches.load(Relaxed);
            peer.searches_seen.swap(searches, Relaxed) == searches
        };
        peer.first.get().is_some_and(is_equal)
            && (self.local_len(id) > self.local_len(local.id) || checks_stall && is_stalled())
            && self.steal_from(local, p, id, Amount::One, true)
    }

    /// Moves the most urgent Gs of a peer's queue to this P's. With `is_ahead` they go before their
    /// equals here, having waited already.
    #[inline(never)]
    fn steal_from(
        &self,
        local: &RankedLocal,
        p: &impl P,
        peer: usize,
        amount: Amount,
        is_ahead: bool,
    ) -> bool {
        let count = match amount {
            Amount::Half => self.local_len(peer).div_ceil(2).min(MOST_STOLEN),
            Amount::One => self.local_len(peer).min(1),
        };
        let mut stolen = Vec::with_capacity(count);
        if count > 0 {
            self.change(self.processors.get(peer), |queue| {
                let taken = (0..count).map_while(|_| self.pop_live(queue, Ageing::NONE));
                stolen.extend(taken.map(|(entry, _)| Entry { is_ahead, ..entry }));
            });
        }
        if stolen.is_empty() {
            p.note(Event::StealFailed);
            return false;
        }
        p.note(Event::Stole { from: peer });
        self.admit_all(local, self.processors.get(local.id), stolen)
    }

    #[inline(never)]
    fn when_dry(
        &self,
        local: &RankedLocal,
        p: &impl P<G = T>,
        m: &impl M,
        offer: impl Fn(T, Reason) -> Option<T> + Copy,
    ) -> Option<T> {
        let (own, how) = (self.processors.get(local.id), &self.tuning.stealing);
        own.running.set(None);
        self.ranking.advance(|| p.now());
        self.network(local, p, offer);
        let found = self.take(local, own);
        if found.is_some() || !how.start_spinning(p, m) {
            return found;
        }
        // A spinner that finds a G wakes another M, which covers the Gs that were moved.
        (1..=how.passes).find_map(|pass| {
            let grace = how.run_next_grace.filter(|_| pass == how.passes);
            p.peers().find_map(|peer| {
                if self.steal_from(local, p, peer, how.amount, false) {
                    let first = own.first.get()?;
                    // Another peer may have a more urgent G than this one had.
                    if p.count() > 2 {
                        self.take_over_urgent(local, p, first, true);
                    }
                } else if !self.timers(local, p, grace.and(Some(peer))?, offer) {
                    let g = p.steal_next(peer, grace?)?;
                    let class = self.class(Some(local), &g, Reason::Woken);
                    return self.keep_follower(local, own, g, class);
                }
                self.take(local, own)
            })
        })
    }
}
