//! A P's own queue: one end for its holder, one for thieves.

use std::fmt;

use crossbeam_deque::{Steal, Stealer, Worker};
use gmp_core::policy::G;

use crate::global_queue::GlobalQueue;

/// The holder's end of a P's queue.
pub struct LocalQueue<T> {
    ring: Worker<T>,
    capacity: usize,
}

/// The thieves' end of a P's queue.
pub struct Thief<T>(Stealer<T>);

impl<T: G> LocalQueue<T> {
    pub(crate) fn new(capacity: usize) -> (Self, Thief<T>) {
        let ring = Worker::new_fifo();
        let thief = Thief(ring.stealer());
        (Self { ring, capacity }, thief)
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.ring.is_empty()
    }

    #[inline]
    pub(crate) fn room(&self) -> usize {
        self.capacity.saturating_sub(self.ring.len())
    }

    pub(crate) fn half(&self) -> usize {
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
        let oldest = std::iter::from_fn(|| self.ring.pop()).take(most);
        oldest.filter(|g| !g.is_stale())
    }
}

impl<T: G> Thief<T> {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// Takes the older half, rounded up. Returns one G; the rest go to `loot`.
    pub(crate) fn steal_half(&self, loot: &LocalQueue<T>) -> Option<T> {
        // A look costs two loads; an attempt pins an epoch and fences.
        while !self.is_empty() {
            let most = loot.half().min(loot.room() + 1);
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
