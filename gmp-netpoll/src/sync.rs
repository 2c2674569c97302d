//! What the protocol modules are built from. The loom models supply their own.

use std::ops::{Deref, DerefMut};
pub(crate) use std::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize, Ordering};
use std::sync::{LockResult, PoisonError};
pub(crate) use std::sync::{Mutex, MutexGuard};

#[cfg(feature = "jitter")]
pub(crate) use gmp_core::jitter_point;

/// Marks a place where two threads race. Under the feature `jitter`, a thread may be delayed here.
#[cfg(not(feature = "jitter"))]
#[inline(always)]
pub(crate) fn jitter_point() {}

/// The guard of one of our locks. A goroutine that was suspended with one would stall every thread
/// that polls, the monitor among them, so it cannot be.
pub(crate) struct ShortGuard<Guard> {
    guard: Guard,
    #[cfg(feature = "runtime")]
    _no_suspend: gmp_core::NoSuspend,
}

/// Ignores poison: none of the host's code runs under our locks, so nothing is left half changed.
pub(crate) fn short_lock<Guard>(lock: impl FnOnce() -> LockResult<Guard>) -> ShortGuard<Guard> {
    ShortGuard {
        #[cfg(feature = "runtime")]
        _no_suspend: gmp_core::NoSuspend::new(),
        guard: lock().unwrap_or_else(PoisonError::into_inner),
    }
}

impl<Guard: Deref> Deref for ShortGuard<Guard> {
    type Target = Guard::Target;

    fn deref(&self) -> &Self::Target {
        &self.guard
    }
}

impl<Guard: DerefMut> DerefMut for ShortGuard<Guard> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.guard
    }
}
