//! The methods of the locks that need `unsafe`: those whose caller vouches for the state of the
//! lock, those that wait in a way that `lock_api` has no method for, and the casts between our
//! locks and the `lock_api` locks inside them.

#![allow(unsafe_code)]

use std::ptr;
use std::sync::Arc;

use super::raw_rw_lock::Reader;
use super::{
    FairMutex, FairMutexGuard, Limit, Mutex, MutexGuard, RawFairMutex, RawMutex, RawRwLock,
    RawThreadId, ReentrantMutex, ReentrantMutexGuard, RwLock, RwLockReadGuard,
    RwLockUpgradableReadGuard, RwLockWriteGuard,
};

impl<T: ?Sized> Mutex<T> {
    /// Unlocks without a guard.
    ///
    /// # Safety
    /// The caller holds the lock, and has leaked its guard.
    pub unsafe fn force_unlock(&self) {
        // SAFETY: the caller's promise.
        unsafe { self.0.force_unlock() }
    }

    /// As [`force_unlock`](Self::force_unlock), with a fair unlock.
    ///
    /// # Safety
    /// As for `force_unlock`.
    pub unsafe fn force_unlock_fair(&self) {
        // SAFETY: the caller's promise.
        unsafe { self.0.force_unlock_fair() }
    }

    /// Makes a guard without locking.
    ///
    /// # Safety
    /// The caller holds the lock, and no other guard stands for that hold.
    pub unsafe fn make_guard_unchecked(&self) -> MutexGuard<'_, T> {
        // SAFETY: the caller's promise.
        MutexGuard(unsafe { self.0.make_guard_unchecked() })
    }

    /// The lock without its value.
    ///
    /// # Safety
    /// The caller must not unlock it while a guard is in use.
    pub unsafe fn raw(&self) -> &RawMutex {
        // SAFETY: the caller's promise.
        unsafe { self.0.raw() }
    }

    #[track_caller]
    pub(crate) fn lock_within(&self, limit: impl Limit) -> Option<MutexGuard<'_, T>> {
        // SAFETY: this only takes the lock, and the guard is made only for a hold that it took.
        unsafe {
            self.raw()
                .acquire("mutex", limit)
                .then(|| self.make_guard_unchecked())
        }
    }

    /// The same allocation, as lock_api's `Arc` methods want it.
    pub(super) fn inner_arc(self: &Arc<Self>) -> Arc<lock_api::Mutex<RawMutex, T>> {
        // SAFETY: `Self` is a transparent wrapper of that type, and has no destructor of its own.
        unsafe { Arc::from_raw(Arc::into_raw(Arc::clone(self)) as *const _) }
    }

    fn from_inner(inner: &lock_api::Mutex<RawMutex, T>) -> &Self {
        // SAFETY: `Self` is a transparent wrapper of that type.
        unsafe { &*(ptr::from_ref(inner) as *const Self) }
    }
}

impl<T: ?Sized> FairMutex<T> {
    /// Unlocks without a guard.
    ///
    /// # Safety
    /// The caller holds the lock, and has leaked its guard.
    pub unsafe fn force_unlock(&self) {
        // SAFETY: the caller's promise.
        unsafe { self.0.force_unlock() }
    }

    /// As [`force_unlock`](Self::force_unlock), with a fair unlock.
    ///
    /// # Safety
    /// As for `force_unlock`.
    pub unsafe fn force_unlock_fair(&self) {
        // SAFETY: the caller's promise.
        unsafe { self.0.force_unlock_fair() }
    }

    /// Makes a guard without locking.
    ///
    /// # Safety
    /// The caller holds the lock, and no other guard stands for that hold.
    pub unsafe fn make_guard_unchecked(&self) -> FairMutexGuard<'_, T> {
        // SAFETY: the caller's promise.
        FairMutexGuard(unsafe { self.0.make_guard_unchecked() })
    }

    /// The lock without its value.
    ///
    /// # Safety
    /// The caller must not unlock it while a guard is in use.
    pub unsafe fn raw(&self) -> &RawFairMutex {
        // SAFETY: the caller's promise.
        unsafe { self.0.raw() }
    }

    #[track_caller]
    pub(crate) fn lock_within(&self, limit: impl Limit) -> Option<FairMutexGuard<'_, T>> {
        // SAFETY: this only takes the lock, and the guard is made only for a hold that it took.
        unsafe {
            self.raw()
                .0
                .acquire("mutex", limit)
                .then(|| self.make_guard_unchecked())
        }
    }

    /// The same allocation, as lock_api's `Arc` methods want it.
    pub(super) fn inner_arc(self: &Arc<Self>) -> Arc<lock_api::Mutex<RawFairMutex, T>> {
        // SAFETY: `Self` is a transparent wrapper of that type, and has no destructor of its own.
        unsafe { Arc::from_raw(Arc::into_raw(Arc::clone(self)) as *const _) }
    }

    fn from_inner(inner: &lock_api::Mutex<RawFairMutex, T>) -> &Self {
        // SAFETY: `Self` is a transparent wrapper of that type.
        unsafe { &*(ptr::from_ref(inner) as *const Self) }
    }
}

impl<T: ?Sized> ReentrantMutex<T> {
    /// Unlocks without a guard.
    ///
    /// # Safety
    /// The caller holds the lock, and has leaked its guard.
    pub unsafe fn force_unlock(&self) {
        // SAFETY: the caller's promise.
        unsafe { self.0.force_unlock() }
    }

    /// As [`force_unlock`](Self::force_unlock), with a fair unlock.
    ///
    /// # Safety
    /// As for `force_unlock`.
    pub unsafe fn force_unlock_fair(&self) {
        // SAFETY: the caller's promise.
        unsafe { self.0.force_unlock_fair() }
    }

    /// Makes a guard without locking.
    ///
    /// # Safety
    /// The caller holds the lock, and no other guard stands for that hold.
    pub unsafe fn make_guard_unchecked(&self) -> ReentrantMutexGuard<'_, T> {
        // SAFETY: the caller's promise.
        ReentrantMutexGuard(unsafe { self.0.make_guard_unchecked() })
    }

    /// The lock without its value.
    ///
    /// # Safety
    /// The caller must not unlock it while a guard is in use.
    pub unsafe fn raw(&self) -> &RawMutex {
        // SAFETY: the caller's promise.
        unsafe { self.0.raw() }
    }

    /// The same allocation, as lock_api's `Arc` methods want it.
    pub(super) fn inner_arc(
        self: &Arc<Self>,
    ) -> Arc<lock_api::ReentrantMutex<RawMutex, RawThreadId, T>> {
        // SAFETY: `Self` is a transparent wrapper of that type, and has no destructor of its own.
        unsafe { Arc::from_raw(Arc::into_raw(Arc::clone(self)) as *const _) }
    }

    fn from_inner(inner: &lock_api::ReentrantMutex<RawMutex, RawThreadId, T>) -> &Self {
        // SAFETY: `Self` is a transparent wrapper of that type.
        unsafe { &*(ptr::from_ref(inner) as *const Self) }
    }
}

impl<T: ?Sized> RwLock<T> {
    /// Unlocks without a guard.
    ///
    /// # Safety
    /// The caller holds a read lock, and has leaked its guard.
    pub unsafe fn force_unlock_read(&self) {
        // SAFETY: the caller's promise.
        unsafe { self.0.force_unlock_read() }
    }

    /// As [`force_unlock_read`](Self::force_unlock_read), with a fair unlock.
    ///
    /// # Safety
    /// As for `force_unlock_read`.
    pub unsafe fn force_unlock_read_fair(&self) {
        // SAFETY: the caller's promise.
        unsafe { self.0.force_unlock_read_fair() }
    }

    /// Unlocks without a guard.
    ///
    /// # Safety
    /// The caller holds the write lock, and has leaked its guard.
    pub unsafe fn force_unlock_write(&self) {
        // SAFETY: the caller's promise.
        unsafe { self.0.force_unlock_write() }
    }

    /// As [`force_unlock_write`](Self::force_unlock_write), with a fair unlock.
    ///
    /// # Safety
    /// As for `force_unlock_write`.
    pub unsafe fn force_unlock_write_fair(&self) {
        // SAFETY: the caller's promise.
        unsafe { self.0.force_unlock_write_fair() }
    }

    /// Makes a guard without locking.
    ///
    /// # Safety
    /// The caller holds a read lock, and no other guard stands for that hold.
    pub unsafe fn make_read_guard_unchecked(&self) -> RwLockReadGuard<'_, T> {
        // SAFETY: the caller's promise.
        RwLockReadGuard(unsafe { self.0.make_read_guard_unchecked() })
    }

    /// Makes a guard without locking.
    ///
    /// # Safety
    /// The caller holds the write lock, and no other guard stands for that hold.
    pub unsafe fn make_write_guard_unchecked(&self) -> RwLockWriteGuard<'_, T> {
        // SAFETY: the caller's promise.
        RwLockWriteGuard(unsafe { self.0.make_write_guard_unchecked() })
    }

    /// Makes a guard without locking.
    ///
    /// # Safety
    /// The caller holds the upgradable read lock, and no other guard stands for that hold.
    pub unsafe fn make_upgradable_guard_unchecked(&self) -> RwLockUpgradableReadGuard<'_, T> {
        // SAFETY: the caller's promise.
        RwLockUpgradableReadGuard(unsafe { self.0.make_upgradable_guard_unchecked() })
    }

    /// The lock without its value.
    ///
    /// # Safety
    /// The caller must not unlock it while a guard is in use.
    pub unsafe fn raw(&self) -> &RawRwLock {
        // SAFETY: the caller's promise.
        unsafe { self.0.raw() }
    }

    #[track_caller]
    pub(crate) fn read_within(&self, limit: impl Limit) -> Option<RwLockReadGuard<'_, T>> {
        // SAFETY: this only takes the lock, and the guard is made only for a hold that it took.
        unsafe {
            self.raw()
                .read(Reader::Plain, || limit)
                .then(|| self.make_read_guard_unchecked())
        }
    }

    #[track_caller]
    pub(crate) fn write_within(&self, limit: impl Limit) -> Option<RwLockWriteGuard<'_, T>> {
        // SAFETY: this only takes the lock, and the guard is made only for a hold that it took.
        unsafe {
            self.raw()
                .write(|| limit)
                .then(|| self.make_write_guard_unchecked())
        }
    }

    #[track_caller]
    pub(crate) fn upgradable_read_within(
        &self,
        limit: impl Limit,
    ) -> Option<RwLockUpgradableReadGuard<'_, T>> {
        // SAFETY: this only takes the lock, and the guard is made only for a hold that it took.
        unsafe {
            self.raw()
                .upgradable_read(|| limit)
                .then(|| self.make_upgradable_guard_unchecked())
        }
    }

    /// The same allocation, as lock_api's `Arc` methods want it.
    pub(super) fn inner_arc(self: &Arc<Self>) -> Arc<lock_api::RwLock<RawRwLock, T>> {
        // SAFETY: `Self` is a transparent wrapper of that type, and has no destructor of its own.
        unsafe { Arc::from_raw(Arc::into_raw(Arc::clone(self)) as *const _) }
    }

    fn from_inner(inner: &lock_api::RwLock<RawRwLock, T>) -> &Self {
        // SAFETY: `Self` is a transparent wrapper of that type.
        unsafe { &*(ptr::from_ref(inner) as *const Self) }
    }
}

impl<'a, T: ?Sized + Send> MutexGuard<'a, T> {
    /// The lock that this guard holds.
    ///
    /// The value must be `Send`, since another thread could reach it this way through a shared guard:
    ///
    /// ```compile_fail,E0277
    /// let mutex = gmp::sync::Mutex::new(std::rc::Rc::new(()));
    /// gmp::sync::MutexGuard::mutex(&mutex.lock());
    /// ```
    pub fn mutex(this: &Self) -> &'a Mutex<T> {
        Mutex::from_inner(lock_api::MutexGuard::mutex(&this.0))
    }
}

impl<'a, T: ?Sized + Send> FairMutexGuard<'a, T> {
    /// The lock that this guard holds.
    pub fn mutex(this: &Self) -> &'a FairMutex<T> {
        FairMutex::from_inner(lock_api::MutexGuard::mutex(&this.0))
    }
}

impl<'a, T: ?Sized + Send> ReentrantMutexGuard<'a, T> {
    /// The lock that this guard holds.
    pub fn remutex(this: &Self) -> &'a ReentrantMutex<T> {
        ReentrantMutex::from_inner(lock_api::ReentrantMutexGuard::remutex(&this.0))
    }
}

impl<'a, T: ?Sized + Send + Sync> RwLockReadGuard<'a, T> {
    /// The lock that this guard holds.
    pub fn rwlock(this: &Self) -> &'a RwLock<T> {
        RwLock::from_inner(lock_api::RwLockReadGuard::rwlock(&this.0))
    }
}

impl<'a, T: ?Sized + Send + Sync> RwLockWriteGuard<'a, T> {
    /// The lock that this guard holds.
    pub fn rwlock(this: &Self) -> &'a RwLock<T> {
        RwLock::from_inner(lock_api::RwLockWriteGuard::rwlock(&this.0))
    }
}

impl<'a, T: ?Sized + Send + Sync> RwLockUpgradableReadGuard<'a, T> {
    /// The lock that this guard holds.
    pub fn rwlock(this: &Self) -> &'a RwLock<T> {
        RwLock::from_inner(lock_api::RwLockUpgradableReadGuard::rwlock(&this.0))
    }
}
