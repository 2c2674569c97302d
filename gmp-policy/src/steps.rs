//! The places where a P looks for its next G. A find-runnable order is a chain of these.

use std::time::Duration;

use gmp_core::policy::{Event, G, M, P, Reason, Wake};

use crate::global_queue::GlobalQueue;
use crate::local_queue::{LocalQueue, Thief};

/// How a spinner goes through other Ps' queues.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stealing {
    pub(crate) passes: u32,
    /// An M may start to spin while spinners are under this share of the busy Ps.
    pub(crate) spinner_percent: usize,
    pub(crate) run_next_grace: Duration,
}

/// One P's search, with all that the steps need.
pub(crate) struct Steps<'a, T, Proc, Mach> {
    pub(crate) global: &'a GlobalQueue<T>,
    pub(crate) local: &'a LocalQueue<T>,
    pub(crate) p: &'a Proc,
    pub(crate) m: &'a Mach,
}

impl<T: G, Proc: P<G = T, Remote = Thief<T>>, Mach: M> Steps<'_, T, Proc, Mach> {
    /// Queues the Gs whose timers on this P are due. A later step picks them.
    #[inline]
    pub(crate) fn timers(&self) -> Option<T> {
        self.p.fire_timers(self.p.id(), self.admit());
        None
    }

    /// One G from the global queue on every `period`th slice, so that Gs which
    /// keep the local queue full cannot starve it.
    #[inline]
    pub(crate) fn global_check(&self, period: u64) -> Option<T> {
        if self.global.is_empty() || period == 0 || !self.p.tick().is_multiple_of(period) {
            return None;
        }
        self.global
            .pop()
            .inspect(|_| self.p.note(Event::TookGlobal))
    }

    /// The G that was woken or spawned last, while its data is in the cache.
    #[inline]
    pub(crate) fn run_next(&self) -> Option<T> {
        self.p.take_next()
    }

    /// The oldest G of this P's queue.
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
        self.announce_moved();
        Some(first)
    }

    /// A G whose socket is ready: cheaper than stealing, and nobody loses it.
    pub(crate) fn network(&self) -> Option<T> {
        self.p.poll_network(self.admit()).then(|| self.own())?
    }

    /// Half of another P's queue. Only the last pass also goes for what its
    /// owner would soon run with a warm cache: due timers and run-next.
    pub(crate) fn steal(&self, how: Stealing) -> Option<T> {
        if !self.start_spinning(how.spinner_percent) {
            return None;
        }
        (1..=how.passes).find_map(|pass| {
            self.p.peers().find_map(|peer| match pass == how.passes {
                false => self.steal_half(peer),
                true => (self.steal_timers(peer))
                    .or_else(|| self.steal_half(peer))
                    .or_else(|| self.p.steal_next(peer, how.run_next_grace)),
            })
        })
    }

    /// Spinners are limited, since many of them burn CPU over little work.
    fn start_spinning(&self, percent: usize) -> bool {
        let m = self.m;
        if !m.is_spinning() && 100 * m.spinners() < percent.saturating_mul(m.busy_processors()) {
            m.start_spinning();
        }
        m.is_spinning()
    }

    fn steal_half(&self, peer: usize) -> Option<T> {
        // A spinner that finds a G wakes another, which covers the moved ones.
        let stolen = self.p.remote(peer).steal_half(self.local);
        self.p.note(match stolen {
            Some(_) => Event::Stole { from: peer },
            None => Event::StealFailed,
        });
        stolen
    }

    fn steal_timers(&self, peer: usize) -> Option<T> {
        self.p.fire_timers(peer, self.admit()).then(|| self.own())?
    }

    fn own(&self) -> Option<T> {
        self.run_next().or_else(|| self.local())
    }

    fn admit(&self) -> impl FnMut(T, Reason) -> Wake {
        |g, _| {
            self.local.push(g, self.global);
            Wake::Any
        }
    }

    fn announce_moved(&self) {
        if !self.local.is_empty() {
            self.p.announce(Wake::Any);
        }
    }
}
