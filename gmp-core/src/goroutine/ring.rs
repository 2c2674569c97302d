//! A fixed ring of runnable Gs, which one thread fills and any may take from: Go's `p.runq`.
//!
//! It is here and not in a policy, because only the core can keep a G in atomics. That is what lets a
//! push do with plain stores, and a take with one compare-and-swap.
//!
//! `head` and `tail` count takes and pushes, and never wrap. The entries between them are in the ring.
//!
//! | step | reads | then |
//! |---|---|---|
//! | push | `head`, to see that the slot's last entry has been taken | fills the slot, and moves `tail` |
//! | take | `tail`, to see that the slot has been filled; and the slot | moves `head`, unless another has |
//!
//! A slot is filled again only after `head` has passed it. So a taker may read half of one entry and half
//! of the next, but then it fails to move `head`, and throws away what it has read.

use std::cell::Cell;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::record::GoroutineCell;
use super::{GRef, Runnable};
use crate::protocol::g_status::RunToken;

/// The end of a ring of runnable Gs that takes them out, oldest first. Any thread may use it.
///
/// It is for gmp-policy's `LocalQueue`, which adds room for any number of Gs, and is not part of the API.
#[doc(hidden)]
#[doc(alias = "runq")]
#[derive(Clone)]
pub struct RunRing(Arc<Ring>);

/// The one end of a [`RunRing`] that puts Gs in. It cannot be shared between threads.
///
/// ```compile_fail,E0277
/// fn share(_: impl Sync) {}
/// share(gmp_core::RunRing::new().0);
/// ```
///
/// It is for gmp-policy's `LocalQueue`, and is not part of the API.
#[doc(hidden)]
pub struct RingPusher {
    ring: Arc<Ring>,
    /// The `tail` at which the ring may be full. Until then a push need not read `head`.
    full_at: Cell<u64>,
}

#[repr(C, align(128))]
struct Ring {
    head: AtomicU64,
    tail: AtomicU64,
    slots: [Slot; RunRing::CAPACITY],
}

#[derive(Default)]
struct Slot {
    goroutine: GoroutineCell,
    token: AtomicU64,
}

impl RunRing {
    /// How many Gs fit, as in Go.
    pub const CAPACITY: usize = 256;

    /// Both ends of an empty ring.
    pub fn new() -> (RingPusher, Self) {
        let ring = Arc::new(Ring {
            head: AtomicU64::new(0),
            tail: AtomicU64::new(0),
            slots: std::array::from_fn(|_| Slot::default()),
        });
        let pusher = RingPusher {
            ring: Arc::clone(&ring),
            full_at: Cell::new(0),
        };
        (pusher, Self(ring))
    }

    /// Takes the oldest G.
    #[inline]
    pub fn pop(&self) -> Option<Runnable> {
        self.0.pop()
    }

    /// How many entries it holds, the stale ones too.
    #[inline]
    pub fn len(&self) -> usize {
        let (head, tail) = self.0.ends();
        // Both may have moved on between the two loads.
        Self::CAPACITY.min((tail - head) as usize)
    }

    /// Whether it holds no entry, stale or not.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl RingPusher {
    /// Adds `g` behind the others.
    ///
    /// # Errors
    /// The ring is full, and this gives `g` back.
    #[inline]
    pub fn push(&self, g: Runnable) -> Result<(), Runnable> {
        let ring = &*self.ring;
        let tail = ring.tail.load(Relaxed);
        if tail == self.full_at.get() {
            // Pairs with `pop`, whose reads of a slot so come before we write it again.
            let full_at = ring.head.load(Acquire) + RunRing::CAPACITY as u64;
            if self.full_at.replace(full_at) == full_at {
                return Err(g);
            }
        }
        let (slot, g) = (ring.slot(tail), g.into_ref());
        slot.goroutine.set(Some(g.goroutine));
        slot.token.store(g.token.0, Relaxed);
        // Pairs with `ends`, and publishes the G's stack too.
        ring.tail.store(tail + 1, Release);
        Ok(())
    }
}

impl Ring {
    #[inline]
    fn slot(&self, count: u64) -> &Slot {
        &self.slots[count as usize % RunRing::CAPACITY]
    }

    /// `head` and `tail`. Whoever moved `head` had seen a `tail` that far on, so ours is too.
    #[inline]
    fn ends(&self) -> (u64, u64) {
        (self.head.load(Acquire), self.tail.load(Acquire))
    }

    #[inline]
    fn pop(&self) -> Option<Runnable> {
        loop {
            let (head, tail) = self.ends();
            if head == tail {
                return None;
            }
            let slot = self.slot(head);
            let (goroutine, token) = (slot.goroutine.get(), RunToken(slot.token.load(Relaxed)));
            // Pairs with `push` and `ends`.
            let moved = self
                .head
                .compare_exchange_weak(head, head + 1, Release, Relaxed);
            if moved.is_ok() {
                let goroutine = goroutine.expect("the slot was filled");
                return Some(Runnable::new(GRef { goroutine, token }));
            }
        }
    }
}

/// As in any queue, the Gs that are left are dropped, and so go back to their runtime.
impl Drop for Ring {
    fn drop(&mut self) {
        while self.pop().is_some() {}
    }
}

impl fmt::Debug for RunRing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RunRing({} of {})", self.len(), Self::CAPACITY)
    }
}

impl fmt::Debug for RingPusher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RingPusher").finish_non_exhaustive()
    }
}
