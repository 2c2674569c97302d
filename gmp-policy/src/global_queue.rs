//! The queue that all Ps share, Go's `sched.runq`.
//!
//! One lock guards it. Its length is copied to an atomic, so a look at an empty queue costs one
//! load. That copy need not order anything: the core fences between a push and its wake-up, and
//! between idling a P and asking for work, so one of the two sides always sees the other.

use std::collections::VecDeque;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};

use crossbeam_utils::CachePadded;
use gmp_core::policy::G;
use gmp_core::shrink_if_sparse;

use crate::ranked::{Ageing, Class, Entry, RankedList};

/// The room that a drained queue keeps after a burst.
pub(crate) const KEPT_CAPACITY: usize = 4096;

pub(crate) struct GlobalQueue<T> {
    len: CachePadded<AtomicUsize>,
    entries: Mutex<Entries<T>>,
}

enum Entries<T> {
    Fifo(VecDeque<T>),
    Ranked(Box<ByRank<T>>),
}

struct ByRank<T> {
    gs: RankedList<T>,
    class: fn(&T) -> Class,
    /// The oldest G gets one take in this many at least. Never, if it is 0.
    ageing: u64,
}

impl<T: G> ByRank<T> {
    /// Returns the next G, and gives `rest` the `others` that follow it.
    #[inline(never)]
    fn pop_batch(&mut self, others: usize, rest: impl FnMut(T)) -> Option<T> {
        let (passed, limit) = (1, self.ageing);
        let mut pop = || Some(self.gs.pop(Ageing { passed, limit })?.0.g);
        let first = pop();
        (0..others).map_while(|_| pop()).for_each(rest);
        first
    }

    #[inline(never)]
    fn push(&mut self, g: T) {
        let class = (self.class)(&g);
        self.gs.push(Entry::new(g, class));
    }
}

impl<T: G> GlobalQueue<T> {
    pub(crate) fn new() -> Self {
        Self::of(Entries::Fifo(VecDeque::new()))
    }

    pub(crate) fn ranked(class: fn(&T) -> Class, ageing: u64) -> Self {
        let gs = RankedList::default();
        Self::of(Entries::Ranked(Box::new(ByRank { gs, class, ageing })))
    }

    fn of(entries: Entries<T>) -> Self {
        Self {
            len: CachePadded::default(),
            entries: Mutex::new(entries),
        }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.len.load(Relaxed) == 0
    }

    pub(crate) fn len(&self) -> usize {
        self.len.load(Relaxed)
    }

    /// Go's `globrunqput`.
    pub(crate) fn push(&self, g: T) {
        self.change(|entries| entries.push(g));
    }

    /// Adds them all under one lock. Go's `globrunqputbatch`.
    pub(crate) fn extend(&self, gs: impl Iterator<Item = T>) {
        self.change(|entries| gs.for_each(|g| entries.push(g)));
    }

    #[inline]
    pub(crate) fn pop(&self) -> Option<T> {
        self.pop_batch(|_| 1, drop)
    }

    /// Takes `size(len)` entries. Returns the first, and gives `rest` the others. Go's
    /// `globrunqget`.
    #[inline]
    pub(crate) fn pop_batch(
        &self,
        size: impl FnOnce(usize) -> usize,
        rest: impl FnMut(T),
    ) -> Option<T> {
        if self.is_empty() {
            return None;
        }
        self.change(|entries| {
            // Another P may have emptied the queue since the look above.
            let others = size(entries.len()).min(entries.len()).checked_sub(1)?;
            match entries {
                Entries::Fifo(queue) => {
                    let first = queue.pop_front();
                    queue.drain(..others).for_each(rest);
                    shrink_if_sparse(queue, KEPT_CAPACITY);
                    first
                }
                Entries::Ranked(queue) => queue.pop_batch(others, rest),
            }
        })
    }

    /// Drops the stale entries, and returns how many others there are.
    pub(crate) fn sweep(&self) -> usize {
        if self.is_empty() {
            return 0;
        }
        self.change(|entries| {
            match entries {
                Entries::Fifo(queue) => {
                    queue.retain(|g| !g.is_stale());
                    shrink_if_sparse(queue, KEPT_CAPACITY);
                }
                Entries::Ranked(queue) => queue.gs.sweep(),
            }
            entries.len()
        })
    }

    fn change<R>(&self, change: impl FnOnce(&mut Entries<T>) -> R) -> R {
        let mut entries = self.entries.lock().unwrap_or_else(PoisonError::into_inner);
        let result = change(&mut entries);
        self.len.store(entries.len(), Relaxed);
        result
    }
}

impl<T: G> Entries<T> {
    #[inline]
    fn len(&self) -> usize {
        match self {
            Self::Fifo(queue) => queue.len(),
            Self::Ranked(queue) => queue.gs.len(),
        }
    }

    #[inline]
    fn push(&mut self, g: T) {
        match self {
            Self::Fifo(queue) => queue.push_back(g),
            Self::Ranked(queue) => queue.push(g),
        }
    }
}
