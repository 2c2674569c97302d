//! Helpers that several modules use.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

/// Ignores poisoning, since no code under our locks leaves their data half changed.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The earlier of two deadlines, where `None` means never.
pub(crate) fn earliest(a: Option<Instant>, b: Option<Instant>) -> Option<Instant> {
    a.into_iter().chain(b).min()
}
