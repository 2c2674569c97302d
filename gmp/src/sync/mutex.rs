//! The two mutexes as users see them. The protocol is in `raw_mutex`.

use super::forward::{guard_traits, lock_basics, lock_methods, map_methods, unlock_methods};
use super::raw_mutex::{RawFairMutex, RawMutex};
use super::raw_traits::lock_at_checkpoint;

/// Gives one goroutine or thread at a time access to a value.
///
/// As in Go, a running goroutine may overtake the waiters, which is fast, until one of them has been
/// kept out for a millisecond. From then on the lock goes to the waiters in order, until they have
/// caught up. [`MutexGuard::unlock_fair`] does so at once.
///
/// It is not reentrant, and a panic does not poison it. A guard may be held across any wait, and be
/// sent to another goroutine.
///
/// ```
/// use gmp::sync::Mutex;
///
/// let total = gmp::run(|| {
///     let total = Mutex::new(0);
///     gmp::scope(|scope| {
///         for _ in 0..10 {
///             scope.spawn(|| *total.lock() += 1);
///         }
///     });
///     total.into_inner()
/// });
/// assert_eq!(total, 10);
/// ```
///
/// It can be shared only if its value can be sent:
///
/// ```compile_fail,E0277
/// let counted = gmp::sync::Mutex::new(std::rc::Rc::new(1));
/// gmp::scope(|scope| drop(scope.spawn(|| drop(counted.lock()))));
/// ```
#[derive(Default)]
#[repr(transparent)]
pub struct Mutex<T: ?Sized>(pub(super) lock_api::Mutex<RawMutex, T>);

lock_basics!(Mutex(raw: RawMutex) wraps Mutex, const_mutex);

impl<T: ?Sized> Mutex<T> {
    /// Waits until the lock is free, and not on its way to a starving waiter.
    #[inline]
    #[track_caller]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        MutexGuard(lock_at_checkpoint(&self.0))
    }

    lock_methods!(beside lock: try_lock, try_lock_for, try_lock_until -> MutexGuard);
}

/// Access to the value in a [`Mutex`], which is unlocked when this is dropped.
#[must_use = "it holds the lock only until it is dropped"]
#[clippy::has_significant_drop]
pub struct MutexGuard<'a, T: ?Sized>(pub(super) lock_api::MutexGuard<'a, RawMutex, T>);

/// A [`MutexGuard`] narrowed to a part of the value.
pub type MappedMutexGuard<'a, T> = lock_api::MappedMutexGuard<'a, RawMutex, T>;

guard_traits!([T: ?Sized] MutexGuard<'_, T>, mut);

impl<'a, T: ?Sized> MutexGuard<'a, T> {
    unlock_methods!(MutexGuard);
    map_methods!(MutexGuard -> MappedMutexGuard<'a>, mut);

    /// Keeps the mutex locked for good.
    pub fn leak(this: Self) -> &'a mut T {
        lock_api::MutexGuard::leak(this.0)
    }
}

/// A [`Mutex`] that always goes to its waiters in the order in which they came.
///
/// Under contention that costs a switch of goroutines at every unlock, so it is the slower one.
///
/// ```
/// let queue = gmp::sync::FairMutex::new(Vec::new());
/// queue.lock().push("first");
/// assert_eq!(queue.into_inner(), ["first"]);
/// ```
#[derive(Default)]
#[repr(transparent)]
pub struct FairMutex<T: ?Sized>(pub(super) lock_api::Mutex<RawFairMutex, T>);

lock_basics!(FairMutex(raw: RawFairMutex) wraps Mutex, const_fair_mutex);

impl<T: ?Sized> FairMutex<T> {
    lock_methods! {
        /// Waits until all who came earlier have had the lock.
        lock, try_lock, try_lock_for, try_lock_until -> FairMutexGuard
    }
}

/// Access to the value in a [`FairMutex`], which is unlocked when this is dropped.
#[must_use = "it holds the lock only until it is dropped"]
#[clippy::has_significant_drop]
pub struct FairMutexGuard<'a, T: ?Sized>(pub(super) lock_api::MutexGuard<'a, RawFairMutex, T>);

/// A [`FairMutexGuard`] narrowed to a part of the value.
pub type MappedFairMutexGuard<'a, T> = lock_api::MappedMutexGuard<'a, RawFairMutex, T>;

guard_traits!([T: ?Sized] FairMutexGuard<'_, T>, mut);

impl<'a, T: ?Sized> FairMutexGuard<'a, T> {
    unlock_methods!(MutexGuard);
    map_methods!(MutexGuard -> MappedFairMutexGuard<'a>, mut);

    /// Keeps the mutex locked for good.
    pub fn leak(this: Self) -> &'a mut T {
        lock_api::MutexGuard::leak(this.0)
    }
}
