//! The lock for our own bookkeeping. It blocks the thread, so it never unwinds or switches.

use std::ops::{Deref, DerefMut};
use std::sync::PoisonError;

use super::platform::{Mutex, MutexGuard, NoSuspend};

/// Nobody parks under it, runs user code, or is suspended by the monitor.
#[derive(Default)]
pub(crate) struct ShortLock<T>(Mutex<T>);

impl<T> ShortLock<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    #[inline]
    pub(crate) fn lock(&self) -> ShortGuard<'_, T> {
        let no_suspend = NoSuspend::new();
        ShortGuard {
            guard: self.0.lock().unwrap_or_else(PoisonError::into_inner),
            _no_suspend: no_suspend,
        }
    }
}

pub(crate) struct ShortGuard<'a, T> {
    guard: MutexGuard<'a, T>,
    _no_suspend: NoSuspend,
}

impl<T> Deref for ShortGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.guard
    }
}

impl<T> DerefMut for ShortGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.guard
    }
}
