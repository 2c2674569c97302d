//! A fixed ring of runnable Gs, which one thread fills and any may take from: Go's `p.runq`.
//!
//! It is here and not in a policy, because only the core can keep a G in atomics. That is what lets a
//! push do with plain stores, and a take with one compare-and-swap. `protocol/ring.rs` says how.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::record::GoroutineCell;
use super::{GRef, Runnable};
use crate::context::prefetch;
use crate::protocol::g_status::RunToken;
use crate::protocol::ring::{FullAt, Ring};

/// The end of a ring of runnable Gs that takes them out, oldest first. Any thread may use it.
///
/// It is for gmp-policy's `LocalQueue`, which adds room for any number of Gs, and is not part of the API.
#[doc(hidden)]
#[doc(alias = "runq")]
#[derive(Clone)]
pub struct RunRing(Arc<Goroutines>);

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
    ring: Arc<Goroutines>,
    full_at: FullAt,
}

struct Goroutines(Ring<Slot, { RunRing::CAPACITY }>);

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
        let ring = Arc::new(Goroutines(Ring::new()));
        let pusher = RingPusher {
            ring: Arc::clone(&ring),
            full_at: FullAt::default(),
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
        self.0.0.len()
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
        self.ring.0.push(&self.full_at, g, |slot, g| {
            let g = g.into_ref();
            slot.goroutine.set(Some(g.goroutine));
            slot.token.store(g.token.0, Relaxed);
        })
    }
}

impl Goroutines {
    #[inline]
    fn pop(&self) -> Option<Runnable> {
        let read = |slot: &Slot| (slot.goroutine.get(), RunToken(slot.token.load(Relaxed)));
        let (goroutine, token) = self.0.pop(read)?;
        // A G that has waited is seldom in the cache, nor is the next. That one's record can be on its way
        // while this G runs. A unique token comes from a yield.
        if token != RunToken::UNIQUE
            && let Some(next) = self.0.peek().goroutine.get()
        {
            prefetch(next);
        }
        let goroutine = goroutine.expect("the slot was filled");
        Some(Runnable::new(GRef { goroutine, token }))
    }
}

/// As in any queue, the Gs that are left are dropped, and so go back to their runtime.
impl Drop for Goroutines {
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
