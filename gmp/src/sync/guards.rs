//! lock_api's guards, without their way back to the lock.
//!
//! Those are `Sync` if the value is, and `mutex()` or `rwlock()` then gives another thread the lock
//! itself, and so a value that is not `Send`. A mapped guard has no such method.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::time::{Duration, Instant};

use super::raw_mutex::RawMutex;
use super::raw_rw_lock::RawRwLock;

/// A [`MutexGuard`] narrowed to a part of the value.
pub type MappedMutexGuard<'a, T> = lock_api::MappedMutexGuard<'a, RawMutex, T>;
/// A [`RwLockReadGuard`] narrowed to a part of the value.
pub type MappedRwLockReadGuard<'a, T> = lock_api::MappedRwLockReadGuard<'a, RawRwLock, T>;
/// A [`RwLockWriteGuard`] narrowed to a part of the value.
pub type MappedRwLockWriteGuard<'a, T> = lock_api::MappedRwLockWriteGuard<'a, RawRwLock, T>;

/// What every guard has.
macro_rules! guard {
    ($(#[$doc:meta])* $Guard:ident of $Raw:ident) => {
        $(#[$doc])*
        #[must_use = "it holds the lock only until it is dropped"]
        pub struct $Guard<'a, T: ?Sized>(pub(super) lock_api::$Guard<'a, $Raw, T>);

        impl<T: ?Sized> $Guard<'_, T> {
            /// Unlocks, runs `work`, and locks again.
            pub fn unlocked<R>(this: &mut Self, work: impl FnOnce() -> R) -> R {
                lock_api::$Guard::unlocked(&mut this.0, work)
            }

            /// Unlocks, and lets nobody overtake the first waiter.
            pub fn unlock_fair(this: Self) {
                lock_api::$Guard::unlock_fair(this.0);
            }

            /// As [`unlocked`](Self::unlocked), with a fair unlock.
            pub fn unlocked_fair<R>(this: &mut Self, work: impl FnOnce() -> R) -> R {
                lock_api::$Guard::unlocked_fair(&mut this.0, work)
            }

            /// Lets the first waiter have the lock, if there is one, and locks again.
            pub fn bump(this: &mut Self) {
                lock_api::$Guard::bump(&mut this.0);
            }
        }

        impl<T: ?Sized> Deref for $Guard<'_, T> {
            type Target = T;

            fn deref(&self) -> &T {
                &self.0
            }
        }

        impl<T: ?Sized + fmt::Debug> fmt::Debug for $Guard<'_, T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl<T: ?Sized + fmt::Display> fmt::Display for $Guard<'_, T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

/// What a guard has that can be narrowed. It lends `&mut` if that word is given.
macro_rules! narrows {
    ($Guard:ident to $Mapped:ident $(, $mut:tt)?) => {
        impl<'a, T: ?Sized> $Guard<'a, T> {
            /// Narrows the guard to a part of the value.
            pub fn map<U: ?Sized>(
                this: Self,
                part: impl FnOnce(&$($mut)? T) -> &$($mut)? U,
            ) -> $Mapped<'a, U> {
                lock_api::$Guard::map(this.0, part)
            }

            /// As [`map`](Self::map), or gives the guard back if there is no such part.
            pub fn try_map<U: ?Sized>(
                this: Self,
                part: impl FnOnce(&$($mut)? T) -> Option<&$($mut)? U>,
            ) -> Result<$Mapped<'a, U>, Self> {
                lock_api::$Guard::try_map(this.0, part).map_err(Self)
            }
        }
    };
}

guard! {
    /// Access to the value in a [`Mutex`](super::Mutex), which is unlocked when this is dropped.
    ///
    /// Unlike parking_lot's guards, these do not lead back to their lock:
    ///
    /// ```compile_fail,E0599
    /// let mutex = gmp::sync::Mutex::new(());
    /// gmp::sync::MutexGuard::mutex(&mutex.lock());
    /// ```
    MutexGuard of RawMutex
}
guard! {
    /// Shared access to the value in a [`RwLock`](super::RwLock).
    RwLockReadGuard of RawRwLock
}
guard! {
    /// Exclusive access to the value in a [`RwLock`](super::RwLock).
    RwLockWriteGuard of RawRwLock
}
guard! {
    /// Shared access that can become exclusive with no writer in between.
    RwLockUpgradableReadGuard of RawRwLock
}

narrows!(MutexGuard to MappedMutexGuard, mut);
narrows!(RwLockReadGuard to MappedRwLockReadGuard);
narrows!(RwLockWriteGuard to MappedRwLockWriteGuard, mut);

impl<T: ?Sized> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

impl<T: ?Sized> DerefMut for RwLockWriteGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

impl<'a, T: ?Sized> MutexGuard<'a, T> {
    /// Keeps the mutex locked for good.
    pub fn leak(this: Self) -> &'a mut T {
        lock_api::MutexGuard::leak(this.0)
    }
}

impl<'a, T: ?Sized> RwLockWriteGuard<'a, T> {
    /// Becomes a reader, with no writer in between.
    pub fn downgrade(this: Self) -> RwLockReadGuard<'a, T> {
        RwLockReadGuard(lock_api::RwLockWriteGuard::downgrade(this.0))
    }

    /// Becomes an upgradable reader, with no writer in between.
    pub fn downgrade_to_upgradable(this: Self) -> RwLockUpgradableReadGuard<'a, T> {
        RwLockUpgradableReadGuard(lock_api::RwLockWriteGuard::downgrade_to_upgradable(this.0))
    }
}

type Upgradable<'a, T> = lock_api::RwLockUpgradableReadGuard<'a, RawRwLock, T>;
type Upgraded<'a, T> = Result<RwLockWriteGuard<'a, T>, RwLockUpgradableReadGuard<'a, T>>;

impl<'a, T: ?Sized> RwLockUpgradableReadGuard<'a, T> {
    /// Waits for the other readers to leave, and becomes the writer.
    #[track_caller]
    pub fn upgrade(this: Self) -> RwLockWriteGuard<'a, T> {
        RwLockWriteGuard(Upgradable::upgrade(this.0))
    }

    /// Becomes the writer if there is no other reader, or gives the guard back.
    pub fn try_upgrade(this: Self) -> Upgraded<'a, T> {
        (Upgradable::try_upgrade(this.0).map(RwLockWriteGuard)).map_err(Self)
    }

    /// As [`upgrade`](Self::upgrade), or gives the guard back after `timeout`.
    #[track_caller]
    pub fn try_upgrade_for(this: Self, timeout: Duration) -> Upgraded<'a, T> {
        (Upgradable::try_upgrade_for(this.0, timeout).map(RwLockWriteGuard)).map_err(Self)
    }

    /// As [`upgrade`](Self::upgrade), or gives the guard back at `deadline`.
    #[track_caller]
    pub fn try_upgrade_until(this: Self, deadline: Instant) -> Upgraded<'a, T> {
        (Upgradable::try_upgrade_until(this.0, deadline).map(RwLockWriteGuard)).map_err(Self)
    }

    /// Is the writer for as long as `work` runs.
    #[track_caller]
    pub fn with_upgraded<R>(&mut self, work: impl FnOnce(&mut T) -> R) -> R {
        self.0.with_upgraded(work)
    }

    /// As [`with_upgraded`](Self::with_upgraded), if there is no other reader.
    pub fn try_with_upgraded<R>(&mut self, work: impl FnOnce(&mut T) -> R) -> Option<R> {
        self.0.try_with_upgraded(work)
    }

    /// Becomes a plain reader.
    pub fn downgrade(this: Self) -> RwLockReadGuard<'a, T> {
        RwLockReadGuard(Upgradable::downgrade(this.0))
    }
}
