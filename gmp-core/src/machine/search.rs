//! Finding the next G: Go's `findRunnable`.
//!
//! The order of the search belongs to [`Policy::next`]: Go's is timers, runnext, the local queue,
//! the global queue, the network, and then stealing. This file has what surrounds it:
//!
//! 1. Before: end the time slice if it is over, and now and then fire timers.
//! 2. During: serve the policy through the traits [`P`] and [`M`].
//! 3. After: if it found nothing, check everything that only the core can see. So a policy that
//!    forgets timers, the network or runnext is slow, but hangs nothing.
//! 4. If there is still nothing and time is virtual, let that move, and start over.

use std::cell::{Cell, OnceCell};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::{DeferredWake, Machine};
use crate::context::on_machine_tls;
use crate::goroutine::{ClaimedG, GRef, Runnable, WeakG, goroutines_of};
use crate::monitor::Duty;
use crate::policy::tuning::{
    BACKSTOP_TICKS, LONGEST_PAUSE, MIN_STALE, NETPOLL_PERIOD, SPINNER_SLEEP,
};
use crate::policy::{Event, M, P, PeerOrder, Policy, Processors, RUN_NEXT_GRACE, Reason, Wake};
use crate::processor::{PinnedP, Private, Processor, TableGuard};
use crate::protocol::idle::NEVER;
use crate::sched::{Scheduler, View};
use crate::stats::EventKind;
use crate::util::{clock, os};

enum SearchResult {
    Found(ClaimedG),
    /// The policy returned a G that is not ours to run, so the search must be repeated.
    Stale,
    /// Nothing, but a peer's runnext has changed since our last search, a moment ago. That P keeps
    /// waking Gs and running them itself, as two Gs on a channel do.
    PeerIsBusy,
    Nothing,
}

impl<'s, Pol: Policy<Runnable>> Machine<'s, Pol> {
    /// Finds a G for `p`, or else parts with `p`.
    #[inline(always)]
    pub(super) fn find_runnable(
        &self,
        mut p: PinnedP<'s, Pol>,
    ) -> Option<(PinnedP<'s, Pol>, ClaimedG)> {
        while !self.must_exit.get() && !self.scheduler.is_stopped() {
            // This G has been picked already, by this M or by the one that passed us the P.
            if let Some(g) = p.reserved.take() {
                return Some((p, g));
            }
            // The number of Ps has been lowered, and this one is to go.
            if p.processor.id >= self.scheduler.procs() {
                self.flush_wake(None);
                self.scheduler.retire(p, &self.holder);
                return None;
            }
            match self.search(&mut p) {
                SearchResult::Found(g) => return Some((p, g)),
                SearchResult::Stale => {}
                // If we went idle, the peer would wake us again at its next G, and pay a system call
                // each time. While we nap as a spinner, it wakes nobody.
                SearchResult::PeerIsBusy if !self.is_locked() => {
                    self.scheduler.pause_clock(p.processor, &mut p);
                    os::with_precise_timers(|| std::thread::sleep(SPINNER_SLEEP));
                }
                SearchResult::Nothing if self.advance_time(&mut p) => {}
                SearchResult::PeerIsBusy | SearchResult::Nothing => break,
            }
        }
        // Only a search moves virtual time, so the P may not go idle just because this M ends.
        if self.must_exit.get() && self.scheduler.virtual_time.is_some() {
            self.flush_wake(None);
            self.pass_p(p, None);
            return None;
        }
        // A G may have been queued since we looked. `release` checks for that once the P is idle.
        self.release(p, !self.is_locked());
        None
    }

    /// Lets time move, if it is virtual. Returns whether to search again.
    #[cold]
    fn advance_time(&self, p: &mut PinnedP<'s, Pol>) -> bool {
        let Some(time) = &self.scheduler.virtual_time else {
            return false;
        };
        let goes_on = self.scheduler.advance_time(p.processor, time);
        // One run of a test is over, and the next must not see its thread-locals. Their destructors
        // may wait for a G that has started, though, which cannot run while we hold the only P.
        let is_new = |g: &WeakG| g.unstarted().is_some();
        if !goes_on && goroutines_of(self.scheduler.id).iter().all(is_new) {
            p.stacks.renew();
        }
        goes_on
    }

    #[inline(always)]
    fn search(&self, p: &mut PinnedP<'s, Pol>) -> SearchResult {
        let mut allows_run_next = true;
        if self.has_work_before_search(p) {
            self.before_search(p.processor, p);
            // Only a slice that is over can forbid it, and such a slice comes this way.
            allows_run_next = p.slice.allows_run_next();
        }
        let Private {
            queues,
            run_next_reason,
            slice,
            ..
        } = p.guard.get_mut();
        let search = Search {
            machine: self,
            p: p.processor,
            run_next: allows_run_next.then_some(&*run_next_reason),
            tick: slice.tick(),
            table: OnceCell::new(),
            taken_from_run_next: Cell::new(0),
            tried_steal_next: Cell::new(false),
            peer_versions: Cell::new(0),
        };
        let Some(g) = search.pick(queues).map(Runnable::into_ref) else {
            return search.failure();
        };
        let from_run_next = search.taken_from_run_next.get() == address(&g);
        drop(search);

        // A policy that serves two runtimes may mix their Gs up. Dropping one sends it back.
        if !self.scheduler.owns(&g) {
            drop(Runnable::new(g));
            return SearchResult::Stale;
        }
        // The claim fails if a `join` or a thief has run the G while it was queued.
        let claimed = if g.ran_recently() {
            g.claim()
        } else if g.is_suspended() {
            self.claim_suspended(p.processor, p, g)
        } else {
            g.claim().inspect(ClaimedG::prefetch)
        };
        let Some(g) = claimed else {
            return SearchResult::Stale;
        };
        self.begin_or_inherit_slice(p, from_run_next);
        SearchResult::Found(g)
    }

    /// Claims the G that follows one which yields, if a search would do nothing but ask the policy, and
    /// the policy needs no search either. The yielding G's thread-locals are still installed.
    #[inline(always)]
    pub(super) fn claim_after_yield(&self, p: &mut PinnedP<'s, Pol>) -> Option<ClaimedG> {
        let (scheduler, tick) = (self.scheduler, p.slice.tick());
        let next_timer = p.processor.timers.earliest();
        if self.has_work_before_search(p)
            || tick.is_multiple_of(BACKSTOP_TICKS)
            || p.processor.run_next.get().is_some()
            || p.processor.id >= scheduler.procs()
            || self.is_locked()
            || scheduler.is_stopped()
            || scheduler.has_dropped()
            || scheduler.suspended.is_at_limit()
            || scheduler.observer.is_on_or_times_runs()
            || scheduler.blocking_sites.is_watching()
            || next_timer != NEVER && next_timer <= scheduler.now()
        {
            return None;
        }
        let g = scheduler.policy.next_after_yield(&mut p.queues, tick)?;
        let g = g.into_ref();
        // Nothing may block between the claim of a suspended G and its resumption, and the yielding G
        // is yet to be queued. Dropping a G leaves it to the next search of its own runtime.
        if !scheduler.owns(&g) || !g.ran_recently() && g.is_suspended() {
            on_machine_tls(|| drop(Runnable::new(g)));
            return None;
        }
        let g = g.claim()?;
        self.begin_or_inherit_slice(p, false);
        Some(g)
    }

    #[inline(always)]
    fn begin_or_inherit_slice(&self, p: &mut PinnedP<'s, Pol>, from_run_next: bool) {
        // The monitor learns of a new slice from the M's count, and starts its clock anew.
        if p.slice.begin_or_inherit(from_run_next) {
            p.processor.counters.set_slices(p.slice.tick());
            p.processor.preemption.begin_slice(&self.shared);
        }
    }

    #[inline(always)]
    fn has_work_before_search(&self, p: &Private<Pol>) -> bool {
        p.slice.needs_check(self.scheduler.settings.check_every)
            || p.stale_until_sweep == 0
            || self.shared.preempt.load(Relaxed)
    }

    /// The work before a search that is seldom due.
    #[inline(never)]
    fn before_search(&self, processor: &Processor<Pol>, p: &mut Private<Pol>) {
        let scheduler = self.scheduler;
        let Scheduler {
            policy, settings, ..
        } = scheduler;
        // A slice ends by our own clock, or by the monitor's.
        p.slice
            .check(settings.check_every, || scheduler.slice_length(processor));
        if self.shared.preempt.load(Relaxed) {
            processor.preemption.end_request();
            p.slice.end();
        }
        // Without a monitor that polls, a busy P must. `backstop` does, but only once in 256 slices,
        // which is seconds if each runs to its end.
        if p.slice.is_over()
            && !scheduler.duties.has(Duty::PollNetwork)
            && scheduler.poller.has_waiters()
        {
            scheduler.poll_if_neglected(NETPOLL_PERIOD);
        }
        // It is the queue's turn, so the G in runnext must join the queue.
        if !p.slice.allows_run_next()
            && let Some(g) = processor.run_next.take().filter(|g| !g.is_stale())
        {
            let reason = p.run_next_reason.get();
            self.enqueue(&mut p.queues, g, reason);
        }
        scheduler.give_up_stacks(processor, p);
        if p.stale_until_sweep == 0 {
            // Waiting for as many stale entries as it kept makes a sweep cost O(1) for each.
            p.stale_until_sweep = MIN_STALE.max(policy.sweep(&mut p.queues));
            // The sweep may have hidden Gs from an M that was just going to sleep.
            self.deferred_wake.set(DeferredWake::SEVERAL);
        }
    }
}

/// One call of the policy, and what it may see and do through [`P`] and [`M`].
struct Search<'a, 's, Pol: Policy<Runnable>> {
    machine: &'a Machine<'s, Pol>,
    p: &'s Processor<Pol>,
    /// The P's `run_next_reason`. It is `None` when it is the queue's turn, and runnext is not used.
    run_next: Option<&'a Cell<Reason>>,
    tick: u64,
    /// Read only if the search gets as far as other Ps.
    table: OnceCell<TableGuard<'s, Processor<Pol>>>,
    /// The address of the G that the policy took from runnext, which may inherit the slice.
    taken_from_run_next: Cell<usize>,
    /// Whether the policy has called `steal_next`.
    tried_steal_next: Cell<bool>,
    /// The sum of the versions of each runnext that it looked at.
    peer_versions: Cell<u64>,
}

impl<'s, Pol: Policy<Runnable>> Search<'_, 's, Pol> {
    #[inline(always)]
    fn pick(&self, queues: &mut Pol::Local) -> Option<Runnable> {
        let scheduler = self.machine.scheduler;
        if self.tick.is_multiple_of(BACKSTOP_TICKS) {
            self.backstop(queues);
            if self.another_p_needs_this_machine() {
                return None;
            }
        }
        // Gs that the policy dropped get every other slice, so neither they nor its own starve.
        if self.tick.is_multiple_of(2)
            && let Some(dropped) = scheduler.take_dropped()
        {
            return Some(dropped);
        }
        let picked = scheduler.policy.next(queues, self, self);
        picked.or_else(|| self.last_check(queues))
    }

    /// Serves timers and the network on a P that never runs out of work, and so never gets to
    /// `last_check`.
    #[cold]
    fn backstop(&self, queues: &mut Pol::Local) {
        clock::advance();
        let scheduler = self.machine.scheduler;
        let mut enqueue = |g, reason| self.machine.call_enqueue(queues, g, reason);
        self.fire_timers(self.p.id, &mut enqueue);
        // A peer whose G never stops fires no timers, and while we have work no spinner does it
        // either. One peer at random keeps the cost from growing with their number.
        if let Some(peer) = self.peers().next() {
            self.fire_timers(peer, &mut enqueue);
        }
        if !scheduler.duties.has(Duty::PollNetwork) {
            self.poll_network(&mut enqueue);
        }
    }

    /// At the thread limit, a pending P would starve if no M ever ran out of work. So now and then a
    /// busy M releases its own P, and takes the one that has been pending longest. Spinners are exempt,
    /// so that an M which has just swapped Ps runs something first.
    #[cold]
    fn another_p_needs_this_machine(&self) -> bool {
        let machine = self.machine;
        !self.is_spinning() && !machine.is_locked() && machine.scheduler.idle.lacks_threads()
    }

    /// Covers all that only the core can see, whatever the policy has left out.
    #[cold]
    fn last_check(&self, queues: &mut Pol::Local) -> Option<Runnable> {
        let scheduler = self.machine.scheduler;
        let policy = &scheduler.policy;
        let mut enqueue = |g, reason| self.machine.call_enqueue(queues, g, reason);
        let mut woke_any = self.fire_timers(self.p.id, &mut enqueue);
        // The polling M may have been woken for any P's timer, and comes here as a spinner.
        if self.is_spinning() {
            for peer in self.peers() {
                woke_any = woke_any || self.fire_timers(peer, &mut enqueue);
            }
        }
        woke_any = woke_any || self.poll_network(&mut enqueue);
        if let Some(g) = self.take_next().or_else(|| scheduler.take_dropped()) {
            return Some(g);
        }
        if woke_any {
            return policy.next(queues, self, self);
        }
        // A G in a busy peer's runnext counts as work. If we never took it, we would be woken for
        // it again and again.
        if self.is_spinning() && !self.tried_steal_next.get() {
            return self
                .peers()
                .find_map(|peer| self.steal_next(peer, RUN_NEXT_GRACE));
        }
        None
    }

    /// The result of a search that has found nothing.
    #[cold]
    fn failure(&self) -> SearchResult {
        let (versions, now) = (self.peer_versions.get(), self.machine.scheduler.now());
        let (last_versions, last_search) = self.machine.peer_versions.replace((versions, now));
        // A nap costs a wake-up too, so it saves nothing beside a peer that wakes us seldom.
        let is_recent = Duration::from_nanos(now - last_search) < 4 * SPINNER_SLEEP;
        if versions != last_versions && is_recent && versions != 0 && self.is_spinning() {
            SearchResult::PeerIsBusy
        } else {
            SearchResult::Nothing
        }
    }

    #[inline]
    fn processor(&self, id: usize) -> &'s Processor<Pol> {
        if id == self.p.id {
            return self.p;
        }
        let processors = &self.machine.scheduler.processors;
        self.table.get_or_init(|| processors.read()).get(id)
    }

    #[inline(never)]
    fn fire_due(
        &self,
        owner: &Processor<Pol>,
        enqueue: impl FnMut(Runnable, Reason) -> Wake,
    ) -> bool {
        let scheduler = self.machine.scheduler;
        let now = scheduler.now();
        let fire = |woken: &mut Vec<GRef>| {
            if owner.timers.fire(now, woken) {
                // The policy has held a G back until now.
                scheduler.idle.wake(owner.id);
            }
        };
        owner.timers.earliest() <= now && self.queue_woken(fire, Reason::Timer, enqueue)
    }

    /// Go's `injectglist` for an M with a P. Queues the Gs that `wake` collects, and returns whether
    /// there were any. The policy has the queues borrowed, so it passes in its own `enqueue`.
    #[inline(never)]
    fn queue_woken(
        &self,
        wake: impl FnOnce(&mut Vec<GRef>),
        reason: Reason,
        mut enqueue: impl FnMut(Runnable, Reason) -> Wake,
    ) -> bool {
        let machine = self.machine;
        let run_next = self
            .run_next
            .filter(|_| machine.scheduler.settings.uses_run_next(reason));
        // They are collected first, so that the policy is not called under the timers' lock.
        let mut woken = machine.woken.take();
        wake(&mut woken);
        let any = !woken.is_empty();
        for g in woken.drain(..) {
            if machine.scheduler.observer.is_on() {
                machine.observe_ready(g.goroutine(), reason);
            }
            let for_the_queue = match run_next {
                Some(run_next_reason) => {
                    machine.defer_wake(g.goroutine(), Wake::Any);
                    self.p.replace_run_next(g, reason, run_next_reason)
                }
                None => Some((g, reason)),
            };
            if let Some((g, reason)) = for_the_queue {
                machine.defer_wake(g.goroutine(), enqueue(Runnable::new(g), reason));
            }
        }
        machine.keep_for_woken(woken);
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
        let order = PeerOrder::new(
            self.p.id,
            self.machine.scheduler.procs_in_use(),
            random.u64(..),
        );
        self.machine.random.set(random);
        order
    }

    fn is_idle(&self, peer: usize) -> bool {
        self.processor(peer).status.has_no_holder()
    }

    fn remote(&self, peer: usize) -> &Pol::Remote {
        &self.processor(peer).remote
    }

    #[inline]
    fn take_next(&self) -> Option<Runnable> {
        let g = self.run_next.and_then(|_| self.p.run_next.take())?;
        self.taken_from_run_next.set(address(&g));
        Some(Runnable::new(g))
    }

    fn steal_next(&self, peer: usize, grace: Duration) -> Option<Runnable> {
        let peer = self.processor(peer);
        self.tried_steal_next.set(true);
        // If a P has a G but no M, an M is on its way to it, and will run that G.
        if peer.status.has_no_holder() {
            return None;
        }
        self.peer_versions
            .update(|sum| sum.wrapping_add(peer.run_next.version()));
        let g = peer.peek_run_next()?;
        // The G that woke `g` is usually about to wait, and its M then runs `g`. We do not read `g`
        // during the usual grace, because each read would take a cache line from that M.
        spin_while(grace.min(RUN_NEXT_GRACE), || true);
        if grace > RUN_NEXT_GRACE {
            spin_while(grace - RUN_NEXT_GRACE, || !g.is_stale());
        }
        // The claim makes the peer's copy stale. The policy wants a runnable G, so we give it one
        // whose token nobody else has.
        let stolen = g.claim()?.unclaim();
        self.note(Event::Stole { from: peer.id });
        Some(Runnable::new(stolen))
    }

    #[inline]
    fn fire_timers(&self, owner: usize, enqueue: impl FnMut(Runnable, Reason) -> Wake) -> bool {
        // A P without timers does not even read the clock.
        let owner = self.processor(owner);
        owner.timers.earliest() != NEVER && self.fire_due(owner, enqueue)
    }

    fn poll_network(&self, enqueue: impl FnMut(Runnable, Reason) -> Wake) -> bool {
        let scheduler = self.machine.scheduler;
        self.queue_woken(|woken| scheduler.poll_network(woken), Reason::Io, enqueue)
    }

    #[inline]
    fn announce(&self, wake: Wake) {
        match wake {
            Wake::Any => self.machine.deferred_wake.set(DeferredWake::SEVERAL),
            wake => self.machine.wake_now(wake),
        }
    }

    #[inline]
    fn note(&self, event: Event) {
        self.p.counters.count(event);
        if let Event::Stole { from } = event {
            let observer = &self.machine.scheduler.observer;
            observer.record(Some(self.p.id), || EventKind::Steal { from });
        }
    }

    fn now(&self) -> Instant {
        self.machine.scheduler.instant_now()
    }

    fn pause(&self, duration: Duration) {
        spin_while(duration, || true);
    }

    #[inline]
    fn processors(&self) -> impl Processors<G = Runnable, Remote = Pol::Remote> {
        View::new(self.machine.scheduler, Some(self.p))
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
        scheduler
            .procs()
            .saturating_sub(scheduler.idle.idle_count())
    }
}

#[inline]
fn address(g: &GRef) -> usize {
    std::ptr::from_ref(g.goroutine()).addr()
}

fn spin_while(duration: Duration, condition: impl Fn() -> bool) {
    let start = Instant::now();
    while start.elapsed() < duration.min(LONGEST_PAUSE) && condition() {
        std::hint::spin_loop();
    }
}
