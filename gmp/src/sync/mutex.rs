//! The mutex as users see it. The protocol is in `raw_mutex`.

use std::fmt;
use std::time::{Duration, Instant};

use super::guards::MutexGuard;
use super::platform::checkpoint;
use super::raw_mutex::RawMutex;
use super::wait_list::deadline_after;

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
pub struct Mutex<T: ?Sized>(lock_api::Mutex<RawMutex, T>);

impl<T> Mutex<T> {
    /// An unlocked mutex.
    pub const fn new(value: T) -> Self {
        Self(lock_api::Mutex::new(value))
    }

    /// Takes the value out.
    pub fn into_inner(self) -> T {
        self.0.into_inner()
    }
}

impl<T: ?Sized> Mutex<T> {
    /// Waits for the lock.
    #[inline]
    #[track_caller]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.lock_with(|| None).expect("there is no deadline")
    }

    /// Takes the lock if it is free, and not on its way to a starving waiter.
    #[inline]
    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        checkpoint();
        self.0.try_lock().map(MutexGuard)
    }

    /// Like [`lock`](Self::lock), but gives up after `timeout`.
    #[track_caller]
    pub fn try_lock_for(&self, timeout: Duration) -> Option<MutexGuard<'_, T>> {
        self.lock_with(|| deadline_after(timeout))
    }

    /// Like [`lock`](Self::lock), but gives up at `deadline`.
    #[track_caller]
    pub fn try_lock_until(&self, deadline: Instant) -> Option<MutexGuard<'_, T>> {
        self.lock_with(|| Some(deadline))
    }

    #[inline]
    #[track_caller]
    fn lock_with(&self, deadline: impl FnOnce() -> Option<Instant>) -> Option<MutexGuard<'_, T>> {
        checkpoint();
        // SAFETY: we unlock nothing.
        let raw = unsafe { self.0.raw() };
        let is_ours = raw.try_acquire() || raw.acquire_contended("mutex", deadline());
        // SAFETY: we have just taken the lock.
        is_ours.then(|| MutexGuard(unsafe { self.0.make_guard_unchecked() }))
    }

    /// The value, with no need to lock.
    pub fn get_mut(&mut self) -> &mut T {
        self.0.get_mut()
    }

    /// Whether it was locked a moment ago.
    pub fn is_locked(&self) -> bool {
        self.0.is_locked()
    }

    /// The address of the value. Only the holder of the lock may use it.
    pub fn data_ptr(&self) -> *mut T {
        self.0.data_ptr()
    }

    /// Unlocks without a guard.
    ///
    /// # Safety
    /// The caller holds the lock, and has leaked its guard.
    pub unsafe fn force_unlock(&self) {
        // SAFETY: the caller's promise.
        unsafe { self.0.force_unlock() }
    }
}

impl<T> From<T> for Mutex<T> {
    fn from(value: T) -> Self {
        Self::new(value)
    }
}

impl<T: ?Sized + fmt::Debug> fmt::Debug for Mutex<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
