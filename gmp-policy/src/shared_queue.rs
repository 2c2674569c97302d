//! The container under a P's queue, which its holder and thieves use at once.
//!
//! The holder's Gs go into the core's [`RunRing`], which is Go's own queue. Those that do not fit, that
//! another thread adds, or that are simulated, *overflow* into an `Injector`. That then takes every
//! new G until it is empty again, so the ring's Gs are always the older.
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

use std::any::Any;
use std::collections::VecDeque;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};

use crossbeam_deque::{Injector, Steal};
use gmp_core::{RingPusher, RunRing, Runnable};

use crate::global_queue::KEPT_CAPACITY;

/// Which G the holder takes. Thieves always take the oldest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Discipline {
    Fifo,
    Lifo,
}

#[allow(clippy::large_enum_variant, reason = "there is one for each P")]
pub(crate) enum SharedQueue<T> {
    Fifo {
        ring: RunRing,
        overflow: Injector<T>,
    },
    /// An `Injector` cannot give out its newest entry, so this one takes a lock.
    Lifo(LockedDeque<T>),
}

impl<T> SharedQueue<T> {
    /// `ring` is the other end of what the holder will pass to [`push_own`](Self::push_own).
    pub(crate) fn new(discipline: Discipline, ring: RunRing) -> Self {
        match discipline {
            Discipline::Fifo => Self::Fifo {
                ring,
                overflow: Injector::new(),
            },
            Discipline::Lifo => Self::Lifo(LockedDeque {
                len: AtomicUsize::new(0),
                entries: Mutex::default(),
            }),
        }
    }

    pub(crate) fn discipline(&self) -> Discipline {
        match self {
            Self::Fifo { .. } => Discipline::Fifo,
            Self::Lifo(_) => Discipline::Lifo,
        }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        match self {
            Self::Fifo { ring, overflow } => ring.is_empty() && overflow.is_empty(),
            Self::Lifo(deque) => deque.len.load(Relaxed) == 0,
        }
    }

    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Fifo { ring, overflow } => ring.len() + overflow.len(),
            Self::Lifo(deque) => deque.len.load(Relaxed),
        }
    }
}

impl<T: 'static> SharedQueue<T> {
    /// As `push`, for the holder.
    #[inline(always)]
    pub(crate) fn push_own(&self, pusher: &RingPusher, g: T) {
        let mut g = Some(g);
        if let Self::Fifo { overflow, .. } = self
            && overflow.is_empty()
            && let Some(live) = as_live(&mut g)
        {
            *live = live.take().and_then(|g| pusher.push(g).err());
        }
        if let Some(g) = g {
            self.push(g);
        }
    }

    #[inline(never)]
    pub(crate) fn push(&self, g: T) {
        match self {
            Self::Fifo { overflow, .. } => overflow.push(g),
            Self::Lifo(deque) => deque.change(|entries| entries.push_back(g)),
        }
    }

    /// The entry that the discipline gives to the holder.
    #[inline(always)]
    pub(crate) fn pop(&self) -> Option<T> {
        match self {
            Self::Fifo { ring, overflow } => take_oldest(ring, overflow),
            Self::Lifo(deque) => deque.take(VecDeque::pop_back),
        }
    }

    pub(crate) fn pop_oldest(&self) -> Option<T> {
        match self {
            Self::Fifo { ring, overflow } => take_oldest(ring, overflow),
            Self::Lifo(deque) => deque.take(VecDeque::pop_front),
        }
    }
}

/// The same place, if `T` is the live runtime's G. The compiler knows which, so this costs nothing.
#[inline(always)]
fn as_live<T: 'static>(g: &mut Option<T>) -> Option<&mut Option<Runnable>> {
    (g as &mut dyn Any).downcast_mut()
}

#[inline(always)]
fn take_oldest<T: 'static>(ring: &RunRing, overflow: &Injector<T>) -> Option<T> {
    let mut g = None;
    if let Some(live) = as_live(&mut g) {
        *live = ring.pop();
    }
    g.or_else(|| take_overflowed(overflow))
}

#[inline(never)]
fn take_overflowed<T>(queue: &Injector<T>) -> Option<T> {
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
