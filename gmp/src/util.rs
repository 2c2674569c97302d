//! What the toolkit's modules share.

use std::sync::{Mutex, PoisonError};

use gmp_core::NoSuspend;

/// Runs `f` under a lock that blocks its thread, so the monitor must not suspend the holder.
/// `f` neither waits nor runs the user's code, destructors included.
pub(crate) fn locked<T, R>(mutex: &Mutex<T>, f: impl FnOnce(&mut T) -> R) -> R {
    let _no_suspend = NoSuspend::new();
    f(&mut mutex.lock().unwrap_or_else(PoisonError::into_inner))
}
