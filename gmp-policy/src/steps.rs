//! The places where a P looks for its next G. A find-runnable order is a chain of these.

use std::time::Duration;

use gmp_core::policy::{Event, G, M, P, RUN_NEXT_GRACE, Reason, Wake};

use crate::global_queue::GlobalQueue;
use crate::hogs::Hogs;
use crate::local_queue::{LocalQueue, Thief};

/// The most passes of a spinner. It looks at neither the global queue nor its own timers between
/// passes, and nobody else is woken while it spins, so they have to end soon.
pub(crate) const MAX_PASSES: u32 = 1000;
/// How many peers one stall check looks at, so that its cost does not grow with their number.
const PEERS_PER_STALL_CHECK: usize = 8;

/// How a spinner goes through other Ps' queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stealing {
    pub(crate) amount: Amount,
    pub(crate) victims: Victims,
    pub(crate) passes: u32,
    /// An M may start to spin while spinners are under this share of `spin_base`.
    pub(crate) spinner_percent: usize,
    pub(crate) spin_base: SpinBase,
    /// `None` leaves other Ps' timers and runnext to the core's last look.
    pub(crate) run_next_grace: Option<Duration>,
}

/// How much of a victim's queue a thief takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Amount {
    Half,
    One,
}

/// The order in which a thief tries the other Ps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Victims {
    /// From a random start, by a random stride.
    Random,
    /// From a random start, by ascending number.
    Ring,
    /// From the next P up, by ascending number.
    Neighbour,
    /// The longest queue, then at random.
    Longest,
}

/// The Ps that the limit on spinners is a share of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SpinBase {
    Busy,
    All,
}

impl Stealing {
    pub(crate) const GO: Self = Self {
        amount: Amount::Half,
        victims: Victims::Random,
        passes: 4,
        spinner_percent: 50,
        spin_base: SpinBase::Busy,
        run_next_grace: Some(RUN_NEXT_GRACE),
    };

    /// Makes the M a spinner if the limit allows, and says whether it is one. Without a limit,
    /// many Ms would burn CPU over little work.
    pub(crate) fn start_spinning(&self, p: &impl P, m: &impl M) -> bool {
        let base = match self.spin_base {
            SpinBase::Busy => m.busy_processors(),
            SpinBase::All => p.count(),
        };
        if !m.is_spinning() && 100 * m.spinners() < self.spinner_percent.saturating_mul(base) {
            m.start_spinning();
        }
        m.is_spinning()
    }
}

/// One P's search, with all that the steps need.
pub(crate) struct Steps<'a, T, Proc, Mach, Enqueue> {
    pub(crate) global: &'a GlobalQueue<T>,
    pub(crate) local: &'a LocalQueue<T>,
    pub(crate) p: &'a Proc,
    pub(crate) m: &'a Mach,
    /// Queues a G that this search has woken, by the policy's own rules.
    pub(crate) enqueue: Enqueue,
}

impl<T, Proc, Mach, Enqueue> Steps<'_, T, Proc, Mach, Enqueue>
where
    T: G,
    Proc: P<G = T, Remote = Thief<T>>,
    Mach: M,
    Enqueue: Fn(T, Reason) -> Wake + Copy,
{
    /// Takes a G that has preempted this P, or a hog whose turn it is. It must open every search
    /// while `hogs` holds any.
    #[inline(always)]
    pub(crate) fn hogs_first(&self, hogs: &Hogs<T>, slice: Duration) -> Option<T> {
        let (local, p, enqueue) = (self.local, self.p, self.enqueue);
        hogs.first(local, p, slice, self.global, move || {
            p.fire_timers(p.id(), enqueue);
            p.take_next()
        })
    }

    /// Queues the Gs whose timers on this P are due. A later step picks them.
    #[inline]
    pub(crate) fn timers(&self) -> Option<T> {
        self.p.fire_timers(self.p.id(), self.enqueue);
        None
    }

    /// Fires timers and polls the network on every `period`th tick, however full the queues.
    pub(crate) fn poll_check(&self, period: u64, tick: u64) -> Option<T> {
        if period != 0 && tick.is_multiple_of(period) {
            self.timers();
            self.p.poll_network(self.enqueue);
        }
        None
    }

    /// Takes one G from the global queue on every `period`th tick, so that Gs which keep the local
    /// queue full cannot starve it. If an earlier step ended the search at that tick, the turn
    /// comes at the next search that gets here.
    #[inline]
    pub(crate) fn global_check(&self, period: u64, tick: impl FnOnce() -> u64) -> Option<T> {
        if self.local.take_global_turn(period, tick()) {
            self.global_one()
        } else {
            None
        }
    }

    /// Takes the G that was woken or spawned last, while its data is in the cache.
    #[inline]
    pub(crate) fn run_next(&self) -> Option<T> {
        self.p.take_next()
    }

    /// Sends the G in runnext behind the others. The core runs a streak of such Gs without a
    /// search, so if there still is one, the streak has reached its cap.
    pub(crate) fn demote_next(&self) -> Option<T> {
        let (g, enqueue) = (self.p.take_next()?, self.enqueue);
        self.p.announce(enqueue(g, Reason::Woken));
        None
    }

    /// Takes the next G of this P's queue. Go's `runqget`.
    #[inline]
    pub(crate) fn local(&self) -> Option<T> {
        self.local.pop()
    }

    /// Takes this P's share of the global queue, so that its lock is taken seldom. Go's
    /// `globrunqget`.
    pub(crate) fn global_batch(&self, most: usize) -> Option<T> {
        // One G of the batch runs at once, so it needs no room in the queue.
        let most = most.min(self.local.room() + 1);
        let share = |len: usize| most.min(len / self.p.count() + 1);
        let keep = |g| self.local.push_within_room(g);
        let first = self.global.pop_batch(share, keep)?;
        self.p.note(Event::TookGlobal);
        // On their way the Gs were in no queue, so an M that was just going to sleep missed them.
        if !self.local.is_empty() {
            self.p.announce(Wake::Any);
        }
        Some(first)
    }

    /// Takes a G whose socket is ready. That is cheaper than stealing, and no other P loses a G.
    pub(crate) fn network(&self) -> Option<T> {
        if self.p.poll_network(self.enqueue) {
            self.just_woken()
        } else {
            None
        }
    }

    /// Takes part of another P's queue. Go's `stealWork`.
    #[inline(never)]
    pub(crate) fn steal(&self, how: &Stealing) -> Option<T> {
        // The P is out of work, so it may sleep now, or go on with Gs of quite another length.
        self.local.stall_check.cut_countdown();
        if !how.start_spinning(self.p, self.m) {
            return None;
        }
        (1..=how.passes).find_map(|pass| {
            // A victim would soon run its due timers and its runnext itself, with a warm cache.
            // So only the last pass goes for those, once no queue has had anything to give.
            let grace = how.run_next_grace.filter(|_| pass == how.passes);
            self.each_victim(how.victims, |peer| match grace {
                None => self.steal_from(peer, how.amount),
                Some(grace) => self
                    .steal_timers(peer)
                    .or_else(|| self.steal_from(peer, how.amount))
                    .or_else(|| self.p.steal_next(peer, grace)),
            })
        })
    }

    /// Now and then takes a G from a stalled peer, although this P has work. It must open every
    /// search of an order that steals. [`crate::stall`] says why, and how often it acts.
    /// `global_len` counts the Gs in all queues that the Ps share.
    #[inline]
    pub(crate) fn stall_check(
        &self,
        how: &Stealing,
        global_len: impl FnOnce() -> usize,
    ) -> Option<T> {
        if self.local.stall_check.wants_clock() {
            self.steal_from_stalled(how, global_len())
        } else {
            None
        }
    }

    #[cold]
    #[inline(never)]
    fn steal_from_stalled(&self, how: &Stealing, global_len: usize) -> Option<T> {
        let (check, now, tick) = (&self.local.stall_check, self.p.now(), self.p.tick());
        let due = check.poll(now, self.local.heartbeat())?;
        if check.is_own_turn(tick) && (global_len > 0 || !self.local.is_empty()) {
            return None;
        }
        // An idle P has an old heartbeat too, but holds no Gs, and the polling M fires its timers.
        let is_stalled = |&peer: &usize| {
            !self.p.is_idle(peer) && self.p.remote(peer).heartbeat().shows_stall(now)
        };
        let sample = self.p.peers().take(PEERS_PER_STALL_CHECK);
        let mut stalled = sample.filter(is_stalled).peekable();
        stalled.peek()?;

        // If a long G has just left this P, whatever woke here meanwhile has the better claim.
        // Behind a stolen G it might wait for a second whole slice.
        if due.own_gs_first
            && let Some(g) = self.timers().or_else(|| self.run_next())
        {
            check.note_given_way();
            return Some(g);
        }
        // It takes only the G that it runs at once. Others would wait again behind this P's own
        // Gs, and could be stolen back before their turn, over and over.
        let grace = how.run_next_grace.unwrap_or(RUN_NEXT_GRACE);
        let stolen = stalled.find_map(|peer| {
            self.steal_timers(peer).or_else(|| {
                if self.p.remote(peer).is_empty() {
                    self.p.steal_next(peer, grace)
                } else {
                    self.steal_from(peer, Amount::One)
                }
            })
        })?;
        check.note_steal(tick);
        Some(stolen)
    }

    /// Calls `steal` with each peer in turn, until it returns a G.
    fn each_victim(&self, order: Victims, steal: impl FnMut(usize) -> Option<T>) -> Option<T> {
        let (own, mut peers) = (self.p.id(), self.p.peers());
        let start = match order {
            Victims::Random => return peers.find_map(steal),
            Victims::Longest => {
                let longest = peers.max_by_key(|&peer| self.p.remote(peer).len());
                let others = self.p.peers().filter(|&peer| Some(peer) != longest);
                return longest.into_iter().chain(others).find_map(steal);
            }
            Victims::Ring => peers.next()?,
            Victims::Neighbour => own,
        };
        // `P::count` would leave out the Ps that are being removed, and may still hold Gs.
        let last = peers.fold(start, usize::max);
        let ring = (start..=last).chain(0..start);
        ring.filter(|&peer| peer != own).find_map(steal)
    }

    /// Takes Gs from one peer's queue. A spinner that finds a G wakes another M, which covers the
    /// Gs that were moved. Any other caller must take only one G.
    pub(crate) fn steal_from(&self, peer: usize, amount: Amount) -> Option<T> {
        let most = match amount {
            Amount::Half => usize::MAX,
            Amount::One => 1,
        };
        let stolen = self.p.remote(peer).steal(most, self.local);
        self.p.note(match stolen {
            Some(_) => Event::Stole { from: peer },
            None => Event::StealFailed,
        });
        stolen
    }

    /// Fires a peer's due timers, and takes one of the Gs that they wake.
    fn steal_timers(&self, peer: usize) -> Option<T> {
        if self.p.fire_timers(peer, self.enqueue) {
            self.just_woken()
        } else {
            None
        }
    }

    /// Takes a G from wherever `enqueue` or the core may have put it.
    fn just_woken(&self) -> Option<T> {
        self.run_next()
            .or_else(|| self.local())
            .or_else(|| self.global_one())
    }

    fn global_one(&self) -> Option<T> {
        let g = self.global.pop()?;
        self.p.note(Event::TookGlobal);
        Some(g)
    }
}
