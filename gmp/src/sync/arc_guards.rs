//! Guards that own an `Arc` of their lock, and so have no lifetime: parking_lot's `arc_lock`.
//!
//! Each holds lock_api's guard and, beside it, the `Arc` as the user knows it. That field also
//! makes a guard `Sync` only where its lock is, so a guard can safely lead back to its lock. The
//! type parameters `R` and `G` are there so that a type written for parking_lot still compiles.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::forward::{guard_traits, unlock_methods, with_upgraded_methods};
use super::platform::checkpoint;
use super::raw_mutex::Fairness;
use super::reentrant_mutex::arc_unlocked;
use super::wait_list::NO_TIMEOUT;
use super::{
    FairMutex, Mutex, RawFairMutex, RawMutex, RawRwLock, RawThreadId, ReentrantMutex, RwLock,
};

/// The four forms of one way to lock an `Arc`. `$like` is the method that borrows instead.
macro_rules! arc_lock_methods {
    ($like:ident: $lock:ident, $try:ident, $try_for:ident, $try_until:ident
        -> $Guard:ident<$($Raw:ty),+> $(, $marker:expr)?) => {
        #[doc = concat!("Like [`", stringify!($like), "`](Self::", stringify!($like), "),")]
        /// for a guard that keeps the lock alive.
        #[track_caller]
        pub fn $lock(self: &Arc<Self>) -> $Guard<$($Raw,)+ T> {
            self.$try_for(NO_TIMEOUT).expect("there is no deadline")
        }

        #[doc = concat!("[`", stringify!($lock), "`](Self::", stringify!($lock), "),")]
        /// if that need not wait.
        #[track_caller]
        pub fn $try(self: &Arc<Self>) -> Option<$Guard<$($Raw,)+ T>> {
            checkpoint();
            Some($Guard(self.inner_arc().$try()?, Arc::clone(self) $(, $marker)?))
        }

        #[doc = concat!("Like [`", stringify!($lock), "`](Self::", stringify!($lock), "),")]
        /// but gives up after `timeout`.
        #[track_caller]
        pub fn $try_for(self: &Arc<Self>, timeout: Duration) -> Option<$Guard<$($Raw,)+ T>> {
            checkpoint();
            Some($Guard(self.inner_arc().$try_for(timeout)?, Arc::clone(self) $(, $marker)?))
        }

        #[doc = concat!("Like [`", stringify!($lock), "`](Self::", stringify!($lock), "),")]
        /// but gives up at `deadline`.
        #[track_caller]
        pub fn $try_until(self: &Arc<Self>, deadline: Instant) -> Option<$Guard<$($Raw,)+ T>> {
            checkpoint();
            Some($Guard(self.inner_arc().$try_until(deadline)?, Arc::clone(self) $(, $marker)?))
        }
    };
}

/// A guard's ways back to its `Arc`.
macro_rules! arc_methods {
    ($Inner:ident, $getter:ident -> $Lock:ty) => {
        /// The lock that this guard holds.
        pub fn $getter(this: &Self) -> &Arc<$Lock> {
            &this.1
        }

        /// Unlocks, and returns the lock.
        pub fn into_arc(this: Self) -> Arc<$Lock> {
            drop(this.0);
            this.1
        }

        /// As [`into_arc`](Self::into_arc), with a fair unlock.
        pub fn into_arc_fair(this: Self) -> Arc<$Lock> {
            lock_api::$Inner::unlock_fair(this.0);
            this.1
        }
    };
}

impl<T: ?Sized> Mutex<T> {
    arc_lock_methods!(lock: lock_arc, try_lock_arc, try_lock_arc_for, try_lock_arc_until
        -> ArcMutexGuard<RawMutex>);
}

impl<T: ?Sized> FairMutex<T> {
    arc_lock_methods!(lock: lock_arc, try_lock_arc, try_lock_arc_for, try_lock_arc_until
        -> ArcMutexGuard<RawFairMutex>);
}

impl<T: ?Sized> ReentrantMutex<T> {
    arc_lock_methods!(lock: lock_arc, try_lock_arc, try_lock_arc_for, try_lock_arc_until
        -> ArcReentrantMutexGuard<RawMutex, RawThreadId>, PhantomData);
}

impl<T: ?Sized> RwLock<T> {
    arc_lock_methods!(read: read_arc, try_read_arc, try_read_arc_for, try_read_arc_until
        -> ArcRwLockReadGuard<RawRwLock>);
    arc_lock_methods!(read_recursive: read_arc_recursive, try_read_recursive_arc,
        try_read_arc_recursive_for, try_read_arc_recursive_until
        -> ArcRwLockReadGuard<RawRwLock>);
    arc_lock_methods!(write: write_arc, try_write_arc, try_write_arc_for, try_write_arc_until
        -> ArcRwLockWriteGuard<RawRwLock>);
    arc_lock_methods!(upgradable_read: upgradable_read_arc, try_upgradable_read_arc,
        try_upgradable_read_arc_for, try_upgradable_read_arc_until
        -> ArcRwLockUpgradableReadGuard<RawRwLock>);
}

/// Leads from a raw mutex to our mutex around it. Users cannot name it, so none can implement it.
pub trait MutexKind: lock_api::RawMutexFair {
    type Mutex<T: ?Sized>: ?Sized;
}

impl MutexKind for RawMutex {
    type Mutex<T: ?Sized> = Mutex<T>;
}

impl MutexKind for RawFairMutex {
    type Mutex<T: ?Sized> = FairMutex<T>;
}

/// A guard of a [`Mutex`] or a [`FairMutex`] that keeps it alive.
///
/// ```
/// use std::sync::Arc;
/// use gmp::sync::{ArcMutexGuard, Mutex, RawMutex};
///
/// let names = Arc::new(Mutex::new(vec!["G"]));
/// let mut held: ArcMutexGuard<RawMutex, _> = names.lock_arc();
/// gmp::run(move || held.push("M"));
/// assert_eq!(*names.lock(), ["G", "M"]);
/// ```
#[must_use = "it holds the lock only until it is dropped"]
#[clippy::has_significant_drop]
pub struct ArcMutexGuard<R: MutexKind, T: ?Sized>(lock_api::ArcMutexGuard<R, T>, Arc<R::Mutex<T>>);

guard_traits!([R: MutexKind, T: ?Sized] ArcMutexGuard<R, T>, mut);

impl<R: MutexKind, T: ?Sized> ArcMutexGuard<R, T> {
    arc_methods!(ArcMutexGuard, mutex -> R::Mutex<T>);
    unlock_methods!(ArcMutexGuard);
}

/// A guard of a [`ReentrantMutex`] that keeps it alive.
///
/// It lends the value, so it can be shared only if the value can:
///
/// ```compile_fail,E0277
/// let lock = std::sync::Arc::new(gmp::sync::ReentrantMutex::new(std::cell::Cell::new(1)));
/// let held = lock.lock_arc();
/// gmp::scope(|scope| drop(scope.spawn(|| held.set(2))));
/// ```
#[must_use = "it holds the lock only until it is dropped"]
#[clippy::has_significant_drop]
pub struct ArcReentrantMutexGuard<R: lock_api::RawMutex, G: lock_api::GetThreadId, T: ?Sized>(
    lock_api::ArcReentrantMutexGuard<R, G, T>,
    Arc<ReentrantMutex<T>>,
    // The other two fields are `Sync` if `T` is only `Send`.
    PhantomData<T>,
);

guard_traits!([T: ?Sized] ArcReentrantMutexGuard<RawMutex, RawThreadId, T>);

impl<T: ?Sized> ArcReentrantMutexGuard<RawMutex, RawThreadId, T> {
    arc_methods!(ArcReentrantMutexGuard, remutex -> ReentrantMutex<T>);

    /// Unlocks, and if this is the last guard, lets nobody overtake the first waiter.
    pub fn unlock_fair(this: Self) {
        lock_api::ArcReentrantMutexGuard::unlock_fair(this.0);
    }

    /// Gives up this guard's hold, runs `work`, and locks again.
    pub fn unlocked<U>(this: &mut Self, work: impl FnOnce() -> U) -> U {
        arc_unlocked(&mut this.0, Fairness::Eventual, work)
    }

    /// As [`unlocked`](Self::unlocked), with a fair unlock.
    pub fn unlocked_fair<U>(this: &mut Self, work: impl FnOnce() -> U) -> U {
        arc_unlocked(&mut this.0, Fairness::Strict, work)
    }

    /// If this is the only guard, lets the first waiter have the lock, and locks again.
    pub fn bump(this: &mut Self) {
        Self::unlocked_fair(this, || ());
    }
}

/// A [`RwLockReadGuard`](super::RwLockReadGuard) that keeps its lock alive.
#[must_use = "it holds the lock only until it is dropped"]
#[clippy::has_significant_drop]
pub struct ArcRwLockReadGuard<R: lock_api::RawRwLock, T: ?Sized>(
    lock_api::ArcRwLockReadGuard<R, T>,
    Arc<RwLock<T>>,
);

/// A [`RwLockWriteGuard`](super::RwLockWriteGuard) that keeps its lock alive.
#[must_use = "it holds the lock only until it is dropped"]
#[clippy::has_significant_drop]
pub struct ArcRwLockWriteGuard<R: lock_api::RawRwLock, T: ?Sized>(
    lock_api::ArcRwLockWriteGuard<R, T>,
    Arc<RwLock<T>>,
);

/// A [`RwLockUpgradableReadGuard`](super::RwLockUpgradableReadGuard) that keeps its lock alive.
#[must_use = "it holds the lock only until it is dropped"]
#[clippy::has_significant_drop]
pub struct ArcRwLockUpgradableReadGuard<R: lock_api::RawRwLockUpgrade, T: ?Sized>(
    lock_api::ArcRwLockUpgradableReadGuard<R, T>,
    Arc<RwLock<T>>,
);

guard_traits!([T: ?Sized] ArcRwLockReadGuard<RawRwLock, T>);
guard_traits!([T: ?Sized] ArcRwLockWriteGuard<RawRwLock, T>, mut);
guard_traits!([T: ?Sized] ArcRwLockUpgradableReadGuard<RawRwLock, T>);

impl<T: ?Sized> ArcRwLockReadGuard<RawRwLock, T> {
    arc_methods!(ArcRwLockReadGuard, rwlock -> RwLock<T>);
    unlock_methods!(ArcRwLockReadGuard);
}

impl<T: ?Sized> ArcRwLockWriteGuard<RawRwLock, T> {
    arc_methods!(ArcRwLockWriteGuard, rwlock -> RwLock<T>);
    unlock_methods!(ArcRwLockWriteGuard);

    /// Becomes a reader, with no writer in between.
    pub fn downgrade(this: Self) -> ArcRwLockReadGuard<RawRwLock, T> {
        ArcRwLockReadGuard(lock_api::ArcRwLockWriteGuard::downgrade(this.0), this.1)
    }

    /// Becomes an upgradable reader, with no writer in between.
    pub fn downgrade_to_upgradable(this: Self) -> ArcRwLockUpgradableReadGuard<RawRwLock, T> {
        let guard = lock_api::ArcRwLockWriteGuard::downgrade_to_upgradable(this.0);
        ArcRwLockUpgradableReadGuard(guard, this.1)
    }
}

type Upgradable<T> = lock_api::ArcRwLockUpgradableReadGuard<RawRwLock, T>;

impl<T: ?Sized> ArcRwLockUpgradableReadGuard<RawRwLock, T> {
    arc_methods!(ArcRwLockUpgradableReadGuard, rwlock -> RwLock<T>);
    unlock_methods!(ArcRwLockUpgradableReadGuard);
    with_upgraded_methods!();

    /// Waits for the other readers to leave, and becomes the writer.
    #[track_caller]
    pub fn upgrade(this: Self) -> ArcRwLockWriteGuard<RawRwLock, T> {
        ArcRwLockWriteGuard(Upgradable::upgrade(this.0), this.1)
    }

    /// Becomes the writer if there is no other reader, or gives the guard back.
    #[track_caller]
    pub fn try_upgrade(this: Self) -> Result<ArcRwLockWriteGuard<RawRwLock, T>, Self> {
        Self::upgraded(Upgradable::try_upgrade(this.0), this.1)
    }

    /// As [`upgrade`](Self::upgrade), or gives the guard back after `timeout`.
    #[track_caller]
    pub fn try_upgrade_for(
        this: Self,
        timeout: Duration,
    ) -> Result<ArcRwLockWriteGuard<RawRwLock, T>, Self> {
        Self::upgraded(Upgradable::try_upgrade_for(this.0, timeout), this.1)
    }

    /// As [`upgrade`](Self::upgrade), or gives the guard back at `deadline`.
    #[track_caller]
    pub fn try_upgrade_until(
        this: Self,
        deadline: Instant,
    ) -> Result<ArcRwLockWriteGuard<RawRwLock, T>, Self> {
        Self::upgraded(Upgradable::try_upgrade_until(this.0, deadline), this.1)
    }

    fn upgraded(
        outcome: Result<lock_api::ArcRwLockWriteGuard<RawRwLock, T>, Upgradable<T>>,
        lock: Arc<RwLock<T>>,
    ) -> Result<ArcRwLockWriteGuard<RawRwLock, T>, Self> {
        match outcome {
            Ok(writer) => Ok(ArcRwLockWriteGuard(writer, lock)),
            Err(reader) => Err(Self(reader, lock)),
        }
    }

    /// Becomes a plain reader.
    pub fn downgrade(this: Self) -> ArcRwLockReadGuard<RawRwLock, T> {
        ArcRwLockReadGuard(Upgradable::downgrade(this.0), this.1)
    }
}
