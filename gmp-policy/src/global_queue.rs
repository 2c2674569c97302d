//! The queue that all Ps share.
//!
//! One lock guards it. Its length is mirrored in an atomic, so an empty queue
//! costs a load. That mirror orders nothing: the core fences between a push and
//! its wake-up, and between idling a P and asking for work.

use std::collections::VecDeque;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};

use crossbeam_utils::CachePadded;
use gmp_core::policy::G;

/// The room that a drained queue keeps after a burst.
const KEPT_CAPACITY: usize = 4096;

pub(crate) struct GlobalQueue<T> {
    len: CachePadded<AtomicUsize>,
    queue: Mutex<VecDeque<T>>,
}

impl<T: G> GlobalQueue<T> {
    pub(crate) fn new() -> Self {
        Self {
            len: CachePadded::default(),
            queue: Mutex::default(),
        }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.len.load(Relaxed) == 0
    }

    pub(crate) fn len(&self) -> usize {
        self.len.load(Relaxed)
    }

    pub(crate) fn push(&self, g: T) {
        self.change(|queue| queue.push_back(g));
    }

    pub(crate) fn extend(&self, gs: impl Iterator<Item = T>) {
        self.change(|queue| queue.extend(gs));
    }

    #[inline]
    pub(crate) fn pop(&self) -> Option<T> {
        self.pop_batch(|_| 1, drop)
    }

    /// Takes `size(len)` entries. Returns the oldest, and gives `rest` the others.
    #[inline]
    pub(crate) fn pop_batch(
        &self,
        size: impl FnOnce(usize) -> usize,
        rest: impl FnMut(T),
    ) -> Option<T> {
        if self.is_empty() {
            return None;
        }
        self.change(|queue| {
            let size = size(queue.len()).min(queue.len());
            let first = queue.pop_front();
            queue.drain(..size.saturating_sub(1)).for_each(rest);
            if queue.is_empty() {
                queue.shrink_to(KEPT_CAPACITY);
            }
            first
        })
    }

    /// Drops the stale entries, and returns how many others there are.
    pub(crate) fn sweep(&self) -> usize {
        if self.is_empty() {
            return 0;
        }
        self.change(|queue| {
            queue.retain(|g| !g.is_stale());
            queue.len()
        })
    }

    fn change<R>(&self, change: impl FnOnce(&mut VecDeque<T>) -> R) -> R {
        let mut queue = self.queue.lock().unwrap_or_else(PoisonError::into_inner);
        let result = change(&mut queue);
        self.len.store(queue.len(), Relaxed);
        result
    }
}
