//! The places where a P looks for its next G. A find-runnable order is a chain of these.

use std::time::Duration;

use gmp_core::policy::{Event, G, M, P, Reason, Wake};

use crate::global_queue::GlobalQueue;
use crate::local_queue::{LocalQueue, Thief};

/// How a spinner goes through other Ps' queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stealing {
    pub(crate) amount: Amount,
    pub(crate) victims: Victims,
    pub(crate) passes: u32,
    /// An M may start to spin while spinners are under this share of `spin_base`.
    pub(crate) spinner_percent: usize,
    pub(crate) spin_base: SpinBase,
    /// `None` leaves other Ps' timers and run-next slots to the core's last look.
    pub(crate) run_next_grace: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Amount {
    Half,
    One,
}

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
        run_next_grace: Some(Duration::from_micros(3)),
    };
}

/// One P's search, with all that the steps need.
pub(crate) struct Steps<'a, T, Proc, Mach, Admit> {
    pub(crate) global: &'a GlobalQueue<T>,
    pub(crate) local: &'a LocalQueue<T>,
    pub(crate) p: &'a Proc,
    pub(crate) m: &'a Mach,
    /// Queues a G that this search has woken.
    pub(crate) admit: Admit,
}

impl<T, Proc, Mach, Admit> Steps<'_, T, Proc, Mach, Admit>
where
    T: G,
    Proc: P<G = T, Remote = Thief<T>>,
    Mach: M,
    Admit: Fn(T, Reason) -> Wake + Copy,
{
    /// Queues the Gs whose timers on this P are due. A later step picks them.
    #[inline]
    pub(crate) fn timers(&self) -> Option<T> {
        self.p.fire_timers(self.p.id(), self.admit);
        None
    }

    /// Timers and the network on every `period`th tick, however full the queues.
    pub(crate) fn poll_check(&self, period: u64, tick: u64) -> Option<T> {
        if is_turn(period, tick) {
            self.timers();
            self.p.poll_network(self.admit);
        }
        None
    }

    /// One G from the global queue on every `period`th tick, so that Gs which
    /// keep the local queue full cannot starve it. A turn that an earlier step
    /// took is made up for.
    #[inline]
    pub(crate) fn global_check(&self, period: u64, tick: impl FnOnce() -> u64) -> Option<T> {
        (self.local.take_global_turn(period, tick())).then(|| self.global_one())?
    }

    /// The G that was woken or spawned last, while its data is in the cache.
    #[inline]
    pub(crate) fn run_next(&self) -> Option<T> {
        self.p.take_next()
    }

    /// Sends the run-next G behind the others. The core runs a streak of such
    /// Gs without a search, so one that is still here has had its streak.
    pub(crate) fn demote_next(&self) -> Option<T> {
        let g = self.p.take_next()?;
        self.p.announce((self.admit)(g, Reason::Woken));
        None
    }

    /// The next G of this P's queue.
    #[inline]
    pub(crate) fn local(&self) -> Option<T> {
        self.local.pop()
    }

    /// This P's share of the global queue, so that its lock is taken seldom.
    pub(crate) fn global_batch(&self, most: usize) -> Option<T> {
        let most = most.min(self.local.room() + 1);
        let share = |len: usize| most.min(len / self.p.count() + 1);
        let keep = |g| self.local.push_within_room(g);
        let first = self.global.pop_batch(share, keep)?;
        self.p.note(Event::TookGlobal);
        if !self.local.is_empty() {
            self.p.announce(Wake::Any);
        }
        Some(first)
    }

    /// A G whose socket is ready: cheaper than stealing, and nobody loses it.
    pub(crate) fn network(&self) -> Option<T> {
        self.p.poll_network(self.admit).then(|| self.just_woken())?
    }

    /// Part of another P's queue. Only the last pass also goes for what its
    /// owner would soon run with a warm cache: due timers and run-next.
    #[inline(never)]
    pub(crate) fn steal(&self, how: &Stealing) -> Option<T> {
        if !self.start_spinning(how) {
            return None;
        }
        (1..=how.passes).find_map(|pass| {
            let grace = how.run_next_grace.filter(|_| pass == how.passes);
            self.each_victim(how.victims, |peer| match grace {
                None => self.steal_from(peer, how.amount),
                Some(grace) => (self.steal_timers(peer))
                    .or_else(|| self.steal_from(peer, how.amount))
                    .or_else(|| self.p.steal_next(peer, grace)),
            })
        })
    }

    /// Spinners are limited, since many of them burn CPU over little work.
    fn start_spinning(&self, how: &Stealing) -> bool {
        let m = self.m;
        let base = match how.spin_base {
            SpinBase::Busy => m.busy_processors(),
            SpinBase::All => self.p.count(),
        };
        if !m.is_spinning() && 100 * m.spinners() < how.spinner_percent.saturating_mul(base) {
            m.start_spinning();
        }
        m.is_spinning()
    }

    fn each_victim(&self, order: Victims, rob: impl FnMut(usize) -> Option<T>) -> Option<T> {
        let (own, mut peers) = (self.p.id(), self.p.peers());
        let start = match order {
            Victims::Random => return peers.find_map(rob),
            Victims::Longest => {
                let longest = peers.max_by_key(|&peer| self.p.remote(peer).len());
                let others = self.p.peers().filter(|&peer| Some(peer) != longest);
                return longest.into_iter().chain(others).find_map(rob);
            }
            Victims::Ring => peers.next()?,
            Victims::Neighbour => own,
        };
        // `count` would leave out the surplus Ps that still hold Gs.
        let last = peers.fold(start, usize::max);
        let ring = (start..=last).chain(0..start);
        ring.filter(|&peer| peer != own).find_map(rob)
    }

    pub(crate) fn steal_from(&self, peer: usize, amount: Amount) -> Option<T> {
        let most = match amount {
            Amount::Half => usize::MAX,
            Amount::One => 1,
        };
        // A spinner that finds a G wakes another, which covers the moved ones.
        let stolen = self.p.remote(peer).steal(most, self.local);
        self.p.note(match stolen {
            Some(_) => Event::Stole { from: peer },
            None => Event::StealFailed,
        });
        stolen
    }

    fn steal_timers(&self, peer: usize) -> Option<T> {
        let fired = self.p.fire_timers(peer, self.admit);
        fired.then(|| self.just_woken())?
    }

    /// A G from wherever `admit` may have put it.
    fn just_woken(&self) -> Option<T> {
        (self.run_next().or_else(|| self.local())).or_else(|| self.global_one())
    }

    fn global_one(&self) -> Option<T> {
        (self.global.pop()).inspect(|_| self.p.note(Event::TookGlobal))
    }
}

#[inline]
fn is_turn(period: u64, tick: u64) -> bool {
    period != 0 && tick.is_multiple_of(period)
}
