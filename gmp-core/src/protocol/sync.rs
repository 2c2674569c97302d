//! The primitives that loom replaces.

pub(super) use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize, fence};
pub(super) use std::sync::{Arc, Condvar, Mutex, MutexGuard};
pub(super) use std::thread::yield_now;

pub(super) use crate::util::barrier::{heavy as heavy_fence, light as light_fence};
pub(super) use crate::util::jitter::jitter;

/// A store that may race with a read-modify-write. loom lets that one land after
/// a store which it did not read, as no hardware may, so its models swap instead.
#[inline(always)]
pub(super) fn overwrite(word: &AtomicU64, value: u64, order: std::sync::atomic::Ordering) {
    word.store(value, order);
}

/// `std::cell::UnsafeCell` with the closure-based access that loom can watch.
pub(super) struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

impl<T> UnsafeCell<T> {
    pub(super) fn new(value: T) -> Self {
        Self(std::cell::UnsafeCell::new(value))
    }

    #[inline(always)]
    pub(super) fn with_mut<R>(&self, access: impl FnOnce(*mut T) -> R) -> R {
        access(self.0.get())
    }
}
