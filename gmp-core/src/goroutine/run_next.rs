//! The place on each P for the G that runs before its queue.

use std::ptr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::{GRef, Goroutine, GoroutineCell};
use crate::protocol::g_status::RunToken;

/// Go's `p.runnext`: a place for one G, which the P runs before those in its queue.
///
/// Only the P's holder writes it, with plain stores. A thief does not take the G out: it claims a
/// copy of the token, which leaves a stale reference here.
///
/// A reader may get the address of one G and the token of the next. Two Gs often have the same
/// generation, so the token is stored mixed with a hash of its own G's address. With any other
/// address it comes out as a token that is stale.
#[derive(Default)]
pub(crate) struct RunNext {
    goroutine: GoroutineCell,
    /// Always a copyable token. It stays when the G is taken out.
    token: AtomicU64,
}

impl RunNext {
    /// A copy of the reference, which may be stale.
    #[inline]
    pub(crate) fn get(&self) -> Option<GRef> {
        let goroutine = self.goroutine.get()?;
        let token = RunToken(self.token.load(Relaxed) ^ address_hash(goroutine));
        Some(GRef { goroutine, token })
    }

    #[inline]
    pub(crate) fn take(&self) -> Option<GRef> {
        self.take_if(|_| true)
    }

    #[inline(always)]
    pub(crate) fn take_if(&self, is_wanted: impl FnOnce(&GRef) -> bool) -> Option<GRef> {
        let g = self.get().filter(is_wanted)?;
        self.goroutine.set(None);
        Some(g)
    }

    #[inline]
    pub(crate) fn replace(&self, g: GRef) -> Option<GRef> {
        let GRef { goroutine, token } = g;
        // Thieves will copy the token, so it must not be a unique one.
        let token = match token {
            RunToken::UNIQUE => make_copyable(goroutine),
            copyable => copyable,
        };
        let before = self.get();
        self.token.store(token.0 ^ address_hash(goroutine), Relaxed);
        // Pairs with `get`, so that no reader sees the token with which the cell was made.
        self.goroutine.set(Some(goroutine));
        before
    }

    /// A number that nearly always differs after a `replace`.
    pub(crate) fn version(&self) -> u64 {
        self.token.load(Relaxed)
    }
}

/// Fibonacci hashing. A record is aligned, so the hash leaves alone the low bits, which tell a
/// unique token from a copyable one.
#[inline]
fn address_hash(goroutine: &Goroutine) -> u64 {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    (ptr::from_ref(goroutine).addr() as u64).wrapping_mul(GOLDEN_RATIO)
}

#[cold]
fn make_copyable(goroutine: &Goroutine) -> RunToken {
    goroutine.status.claim(RunToken::UNIQUE);
    goroutine.status.requeue_copyable()
}
