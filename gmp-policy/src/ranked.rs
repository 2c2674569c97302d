//! A queue that gives out the most urgent G, and now and then the oldest.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Instant;

use gmp_core::policy::G;

/// What makes a G urgent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ranking {
    Priority,
    Deadline,
}

/// A sort key: the smallest is the most urgent.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Priority(Reverse<i32>),
    Due(Instant),
    NeverDue,
}

/// Holds each G once, by rank, with a second index by arrival to find the oldest.
///
/// Age is counted in takes, not in time: `enqueue` has no clock, and a count
/// gives urgent Gs the same share however long the backlog is.
pub(crate) struct Ranked<T> {
    ranking: Ranking,
    /// The oldest G gets one take in this many at least. Never, if it is 0.
    ageing: u64,
    /// Takes since the oldest G last had one.
    overtaken: u64,
    arrivals: u64,
    by_rank: BTreeMap<(Rank, u64), T>,
    by_arrival: BTreeMap<u64, Rank>,
}

impl<T: G> Ranked<T> {
    pub(crate) fn new(ranking: Ranking, ageing: u64) -> Self {
        Self {
            ranking,
            ageing,
            overtaken: 0,
            arrivals: 0,
            by_rank: BTreeMap::new(),
            by_arrival: BTreeMap::new(),
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.by_rank.len()
    }

    #[inline(never)]
    pub(crate) fn push(&mut self, g: T) {
        let rank = match self.ranking {
            Ranking::Priority => Rank::Priority(Reverse(g.priority())),
            Ranking::Deadline => g.deadline().map_or(Rank::NeverDue, Rank::Due),
        };
        self.arrivals += 1;
        self.by_rank.insert((rank, self.arrivals), g);
        self.by_arrival.insert(self.arrivals, rank);
    }

    /// Returns the next G, and gives `rest` the `others` that follow it.
    #[inline(never)]
    pub(crate) fn pop_batch(&mut self, others: usize, rest: impl FnMut(T)) -> Option<T> {
        let first = self.pop();
        (0..others).map_while(|_| self.pop()).for_each(rest);
        first
    }

    fn pop(&mut self) -> Option<T> {
        let (&arrival, &rank) = self.by_arrival.first_key_value()?;
        let oldest = (rank, arrival);
        self.overtaken += 1;
        let chosen = if self.overtaken == self.ageing {
            oldest
        } else {
            *self.by_rank.first_key_value()?.0
        };
        if chosen == oldest {
            self.overtaken = 0;
        }
        self.by_arrival.remove(&chosen.1);
        self.by_rank.remove(&chosen)
    }

    pub(crate) fn sweep(&mut self) {
        for ((_, arrival), _) in self.by_rank.extract_if(.., |_, g| g.is_stale()) {
            self.by_arrival.remove(&arrival);
        }
    }
}
