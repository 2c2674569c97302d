//! A fixed ring that one thread fills and any may take from: the protocol of Go's `p.runq`.
//!
//! `head` and `tail` count takes and pushes, and never wrap. The entries between them are in the ring.
//!
//! | step | reads | then |
//! |---|---|---|
//! | push | `head`, to see that the slot's last entry has been taken | fills the slot, and moves `tail` |
//! | take | `tail`, to see that the slot has been filled; and the slot | moves `head`, unless another has |
//!
//! A slot is filled again only after `head` has passed it. So a taker may read half of one entry and half
//! of the next, but then it fails to move `head`, and throws away what it has read. Nobody waits on a
//! ring, so it has no wake-up to lose.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::sync::AtomicU64;

/// A `Slot` is made of atomics, since a taker may read one that is being filled.
#[repr(C, align(128))]
pub(crate) struct Ring<Slot, const CAPACITY: usize> {
    head: AtomicU64,
    tail: AtomicU64,
    slots: [Slot; CAPACITY],
}

/// What the one thread that pushes keeps: the `tail` at which the ring may be full. Until then a push
/// need not read `head`.
#[derive(Default)]
pub(crate) struct FullAt(Cell<u64>);

impl<Slot: Default, const CAPACITY: usize> Ring<Slot, CAPACITY> {
    pub(crate) fn new() -> Self {
        Self {
            head: AtomicU64::new(0),
            tail: AtomicU64::new(0),
            slots: std::array::from_fn(|_| Slot::default()),
        }
    }

    /// Has `fill` write `entry` into the next slot, or gives it back if the ring is full. Every push
    /// must pass the same `full_at`.
    #[inline(always)]
    pub(crate) fn push<T>(
        &self,
        full_at: &FullAt,
        entry: T,
        fill: impl FnOnce(&Slot, T),
    ) -> Result<(), T> {
        let tail = self.tail.load(Relaxed);
        if tail == full_at.0.get() {
            // Pairs with `pop`, whose reads of a slot so come before we write it again.
            let later = self.head.load(Acquire) + CAPACITY as u64;
            if full_at.0.replace(later) == later {
                return Err(entry);
            }
        }
        fill(self.slot(tail), entry);
        // Pairs with `ends`, and publishes whatever the entry points to as well.
        self.tail.store(tail + 1, Release);
        Ok(())
    }

    /// Takes the oldest entry. `read` may see a mixture of two, so it must only copy.
    #[inline(always)]
    pub(crate) fn pop<T>(&self, read: impl Fn(&Slot) -> T) -> Option<T> {
        loop {
            let (head, tail) = self.ends();
            if head == tail {
                return None;
            }
            let entry = read(self.slot(head));
            // Pairs with `push` and `ends`.
            let moved = self
                .head
                .compare_exchange_weak(head, head + 1, Release, Relaxed);
            if moved.is_ok() {
                return Some(entry);
            }
        }
    }

    /// The slot that the next `pop` will probably read. It may hold an entry that has been taken.
    #[inline(always)]
    pub(crate) fn peek(&self) -> &Slot {
        self.slot(self.head.load(Relaxed))
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        let (head, tail) = self.ends();
        // Both may have moved on between the two loads.
        CAPACITY.min((tail - head) as usize)
    }

    #[inline(always)]
    fn slot(&self, count: u64) -> &Slot {
        &self.slots[count as usize % CAPACITY]
    }

    /// `head` and `tail`. Whoever moved `head` had seen a `tail` that far on, so ours is too.
    #[inline(always)]
    fn ends(&self) -> (u64, u64) {
        (self.head.load(Acquire), self.tail.load(Acquire))
    }
}
