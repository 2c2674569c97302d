//! A P's own queue: one end for its holder, one for thieves.

use std::cell::Cell;
use std::fmt;

use crossbeam_deque::{Steal, Stealer, Worker};
use gmp_core::policy::G;

use crate::global_queue::GlobalQueue;

/// The holder's end of a P's queue.
pub struct LocalQueue<T> {
    ring: Worker<T>,
    capacity: usize,
    discipline: Discipline,
    /// Stands in for the P's tick where run-next Gs must advance it too.
    searches: Cell<u64>,
    /// The tick at which the global queue has its next turn.
    global_turn: Cell<u64>,
}

/// Which G the holder takes. Thieves always take the oldest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Discipline {
    Fifo,
    Lifo,
}

/// The thieves' end of a P's queue.
pub struct Thief<T>(Stealer<T>);

impl<T: G> LocalQueue<T> {
    pub(crate) fn new(capacity: usize, discipline: Discipline) -> (Self, Thief<T>) {
        let ring = match discipline {
            Discipline::Fifo => Worker::new_fifo(),
            Discipline::Lifo => Worker::new_lifo(),
        };
        let thief = Thief(ring.stealer());
        let queue = Self {
            ring,
            capacity,
            discipline,
            searches: Cell::new(0),
            global_turn: Cell::new(0),
        };
        (queue, thief)
    }

    pub(crate) fn searches(&self) -> u64 {
        self.searches.get()
    }

    pub(crate) fn count_search(&self) {
        self.searches.update(|searches| searches + 1);
    }

    /// True once for each multiple of `period` that `tick` has reached. With a
    /// period of 1 it always is: a P that found nothing wakes at the same tick,
    /// and may have no other step for the global queue.
    #[inline]
    pub(crate) fn take_global_turn(&self, period: u64, tick: u64) -> bool {
        let is_due = tick >= self.global_turn.get() && period != 0;
        if is_due && period > 1 {
            (self.global_turn).set((tick - tick % period).saturating_add(period));
        }
        is_due
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.ring.is_empty()
    }

    #[inline]
    pub(crate) fn room(&self) -> usize {
        self.capacity.saturating_sub(self.ring.len())
    }

    fn half(&self) -> usize {
        self.capacity.div_ceil(2)
    }

    #[inline]
    pub(crate) fn pop(&self) -> Option<T> {
        self.ring.pop()
    }

    /// Adds `g`. If the queue is full, its older half and `g` go to `overflow`.
    #[inline]
    pub(crate) fn push(&self, g: T, overflow: &GlobalQueue<T>) {
        match self.room() {
            0 => self.spill(g, overflow),
            _ => self.ring.push(g),
        }
    }

    /// Adds a G for which the caller has seen room.
    pub(crate) fn push_within_room(&self, g: T) {
        self.ring.push(g);
    }

    #[cold]
    fn spill(&self, g: T, overflow: &GlobalQueue<T>) {
        overflow.extend(self.live_entries(self.half()).chain([g]));
    }

    /// Drops the stale entries, and returns how many others there are. The
    /// ring cannot remove from its middle, so the others go round once.
    pub(crate) fn sweep(&self) -> usize {
        let live = self.live_entries(self.ring.len());
        live.map(|g| self.ring.push(g)).count()
    }

    pub(crate) fn drain(&self) -> Vec<T> {
        self.live_entries(usize::MAX).collect()
    }

    fn live_entries(&self, most: usize) -> impl Iterator<Item = T> {
        let far_end = (self.discipline == Discipline::Lifo).then(|| self.ring.stealer());
        let oldest = std::iter::from_fn(move || match &far_end {
            None => self.ring.pop(),
            Some(end) => std::iter::repeat_with(|| end.steal())
                .find(|attempt| !attempt.is_retry())?
                .success(),
        });
        oldest.take(most).filter(|g| !g.is_stale())
    }
}

impl<T: G> Thief<T> {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// Takes the older half, rounded up, but `most` at most. Returns one G; the
    /// rest go to `loot`.
    pub(crate) fn steal(&self, most: usize, loot: &LocalQueue<T>) -> Option<T> {
        // A look costs two loads; an attempt pins an epoch and fences.
        while !self.is_empty() {
            let most = most.min(loot.half()).clamp(1, loot.room() + 1);
            if let Steal::Success(g) = self.0.steal_batch_with_limit_and_pop(&loot.ring, most) {
                return Some(g);
            }
        }
        None
    }
}

impl<T> fmt::Debug for LocalQueue<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "LocalQueue({} of {})", self.ring.len(), self.capacity)
    }
}

impl<T> fmt::Debug for Thief<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Thief({} to steal from)", self.0.len())
    }
}
