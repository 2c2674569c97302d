//! What a [bucket](super::bucket) is built from. The loom model supplies its own.

use std::cell::Cell;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::compiler_fence;
pub(super) use std::sync::atomic::{AtomicU8, AtomicU32, AtomicUsize, fence};
use std::sync::{Mutex, PoisonError};

use gmp_core::NoSuspend;

thread_local! {
    static IS_LOCKING: Cell<bool> = const { Cell::new(false) };
}

/// A lock whose holder neither parks, nor is suspended, nor takes another lock. So it is safe to wait
/// for anywhere, but in a signal handler that has interrupted a holder.
pub(super) struct Lock<T>(Mutex<T>);

impl<T> Lock<T> {
    pub(super) const fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    /// It is out of line so that, in shared mode, no caller keeps the thread-local's address.
    #[inline(never)]
    pub(super) fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        // This also sends the mutex's own futex wait to the kernel.
        let _no_suspend = NoSuspend::new();
        // The fences pair with a signal handler on this thread.
        IS_LOCKING.set(true);
        compiler_fence(SeqCst);
        let result = work(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner));
        compiler_fence(SeqCst);
        IS_LOCKING.set(false);
        result
    }
}

/// Whether this thread holds one of these locks, or is about to.
#[inline(never)]
pub(super) fn is_locking() -> bool {
    IS_LOCKING.get()
}
