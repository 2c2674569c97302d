//! The container under a P's queue, which its holder and thieves use at once.
//!
//! Of crossbeam-deque it uses `Injector` alone. `Stealer::steal` and a `Worker`
//! that grows or shrinks pin crossbeam-epoch's default collector, and a pin runs
//! the destructors that any crate in the process has deferred. Inside the
//! scheduler, such a destructor would hang the runtime if it woke a G or waited
//! for a lock, and abort the process if it panicked. An `Injector` frees its own
//! blocks, and never pins.
//!
//! Nothing here orders a push against an M that is going to sleep. The core does
//! that: it fences between a push and its wake-up, and between idling a P and
//! asking for work.

use std::collections::VecDeque;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};

use crossbeam_deque::{Injector, Steal};

use crate::global_queue::KEPT_CAPACITY;

/// Which G the holder takes. Thieves always take the oldest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Discipline {
    Fifo,
    Lifo,
}

#[allow(clippy::large_enum_variant, reason = "there is one for each P")]
pub(crate) enum SharedQueue<T> {
    Fifo(Injector<T>),
    /// An `Injector` cannot give out its newest entry, so this one takes a lock.
    Lifo(LockedDeque<T>),
}

impl<T> SharedQueue<T> {
    pub(crate) fn new(discipline: Discipline) -> Self {
        match discipline {
            Discipline::Fifo => Self::Fifo(Injector::new()),
            Discipline::Lifo => Self::Lifo(LockedDeque {
                len: AtomicUsize::new(0),
                entries: Mutex::default(),
            }),
        }
    }

    pub(crate) fn discipline(&self) -> Discipline {
        match self {
            Self::Fifo(_) => Discipline::Fifo,
            Self::Lifo(_) => Discipline::Lifo,
        }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        match self {
            Self::Fifo(queue) => queue.is_empty(),
            Self::Lifo(deque) => deque.len.load(Relaxed) == 0,
        }
    }

    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Fifo(queue) => queue.len(),
            Self::Lifo(deque) => deque.len.load(Relaxed),
        }
    }

    #[inline]
    pub(crate) fn push(&self, g: T) {
        match self {
            Self::Fifo(queue) => queue.push(g),
            Self::Lifo(deque) => deque.change(|entries| entries.push_back(g)),
        }
    }

    /// The entry that the discipline gives to the holder.
    #[inline]
    pub(crate) fn pop(&self) -> Option<T> {
        match self {
            Self::Fifo(queue) => take_oldest(queue),
            Self::Lifo(deque) => deque.take(VecDeque::pop_back),
        }
    }

    pub(crate) fn pop_oldest(&self) -> Option<T> {
        match self {
            Self::Fifo(queue) => take_oldest(queue),
            Self::Lifo(deque) => deque.take(VecDeque::pop_front),
        }
    }
}

#[inline]
fn take_oldest<T>(queue: &Injector<T>) -> Option<T> {
    loop {
        match queue.steal() {
            Steal::Success(g) => return Some(g),
            Steal::Empty => return None,
            // Another thread has taken that entry first, and there may be more.
            Steal::Retry => {}
        }
    }
}

pub(crate) struct LockedDeque<T> {
    /// A copy of the length, so that a look at an empty deque takes no lock.
    len: AtomicUsize,
    entries: Mutex<VecDeque<T>>,
}

impl<T> LockedDeque<T> {
    fn take(&self, end: impl FnOnce(&mut VecDeque<T>) -> Option<T>) -> Option<T> {
        if self.len.load(Relaxed) == 0 {
            return None;
        }
        self.change(end)
    }

    #[inline(never)]
    fn change<R>(&self, change: impl FnOnce(&mut VecDeque<T>) -> R) -> R {
        let mut entries = self.entries.lock().unwrap_or_else(PoisonError::into_inner);
        let result = change(&mut entries);
        gmp_core::shrink_if_sparse(&mut entries, KEPT_CAPACITY);
        self.len.store(entries.len(), Relaxed);
        result
    }
}
