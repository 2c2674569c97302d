//! The readers-writer lock as users see it. The protocol is in `raw_rw_lock`.

use std::time::{Duration, Instant};

use super::forward::{
    guard_traits, lock_basics, lock_methods, map_methods, unlock_methods, with_upgraded_methods,
};
use super::raw_rw_lock::RawRwLock;

/// Gives any number of readers, or one writer, access to a value.
///
/// As in Go, a writer that waits for readers stops new ones, and the readers that it stopped go
/// before the next writer. So neither side starves, but a reader that locks a second time may
/// deadlock, unless it uses [`read_recursive`](Self::read_recursive). A panic does not poison it.
///
/// ```
/// use gmp::sync::{RwLock, RwLockUpgradableReadGuard};
///
/// let names = RwLock::new(vec!["G"]);
/// names.write().push("M");
///
/// let seen = names.upgradable_read();
/// if !seen.contains(&"P") {
///     RwLockUpgradableReadGuard::upgrade(seen).push("P");
/// }
/// assert_eq!(*names.read(), ["G", "M", "P"]);
/// ```
///
/// Its readers share the value, which must therefore be `Sync`:
///
/// ```compile_fail,E0277
/// let cell = gmp::sync::RwLock::new(std::cell::Cell::new(1));
/// gmp::scope(|scope| drop(scope.spawn(|| cell.read().set(2))));
/// ```
#[derive(Default)]
#[doc(alias = "RWMutex")]
#[repr(transparent)]
pub struct RwLock<T: ?Sized>(pub(super) lock_api::RwLock<RawRwLock, T>);

lock_basics!(RwLock(raw: RawRwLock) wraps RwLock, const_rwlock);

impl<T: ?Sized> RwLock<T> {
    lock_methods! {
        /// Waits until no writer holds the lock or waits for its readers. It is Go's `RLock`.
        #[doc(alias = "RLock")]
        read, try_read, try_read_for, try_read_until -> RwLockReadGuard
    }

    lock_methods! {
        /// Like [`read`](Self::read), but never waits while another reader is inside. A reader can
        /// thus lock again without deadlock, and a stream of these can starve writers.
        read_recursive, try_read_recursive, try_read_recursive_for, try_read_recursive_until
            -> RwLockReadGuard
    }

    lock_methods! {
        /// Waits until nobody else holds the lock.
        write, try_write, try_write_for, try_write_until -> RwLockWriteGuard
    }

    lock_methods! {
        /// Waits for the right to read and then perhaps to write. It shares the lock with plain
        /// readers only, and queues among the writers.
        upgradable_read, try_upgradable_read, try_upgradable_read_for, try_upgradable_read_until
            -> RwLockUpgradableReadGuard
    }

    /// Whether a writer held it a moment ago.
    #[track_caller]
    pub fn is_locked_exclusive(&self) -> bool {
        super::platform::switch_point("is_locked");
        self.0.is_locked_exclusive()
    }
}

/// Shared access to the value in a [`RwLock`].
#[must_use = "it holds the lock only until it is dropped"]
#[clippy::has_significant_drop]
pub struct RwLockReadGuard<'a, T: ?Sized>(pub(super) lock_api::RwLockReadGuard<'a, RawRwLock, T>);

/// Exclusive access to the value in a [`RwLock`].
#[must_use = "it holds the lock only until it is dropped"]
#[clippy::has_significant_drop]
pub struct RwLockWriteGuard<'a, T: ?Sized>(pub(super) lock_api::RwLockWriteGuard<'a, RawRwLock, T>);

/// Shared access that can become exclusive with no writer in between.
#[must_use = "it holds the lock only until it is dropped"]
#[clippy::has_significant_drop]
pub struct RwLockUpgradableReadGuard<'a, T: ?Sized>(
    pub(super) lock_api::RwLockUpgradableReadGuard<'a, RawRwLock, T>,
);

/// A [`RwLockReadGuard`] narrowed to a part of the value.
pub type MappedRwLockReadGuard<'a, T> = lock_api::MappedRwLockReadGuard<'a, RawRwLock, T>;
/// A [`RwLockWriteGuard`] narrowed to a part of the value.
pub type MappedRwLockWriteGuard<'a, T> = lock_api::MappedRwLockWriteGuard<'a, RawRwLock, T>;

guard_traits!([T: ?Sized] RwLockReadGuard<'_, T>);
guard_traits!([T: ?Sized] RwLockWriteGuard<'_, T>, mut);
guard_traits!([T: ?Sized] RwLockUpgradableReadGuard<'_, T>);

impl<'a, T: ?Sized> RwLockReadGuard<'a, T> {
    unlock_methods!(RwLockReadGuard);
    map_methods!(RwLockReadGuard -> MappedRwLockReadGuard<'a>);
}

impl<'a, T: ?Sized> RwLockWriteGuard<'a, T> {
    unlock_methods!(RwLockWriteGuard);
    map_methods!(RwLockWriteGuard -> MappedRwLockWriteGuard<'a>, mut);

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
    unlock_methods!(RwLockUpgradableReadGuard);
    with_upgraded_methods!();

    /// Waits for the other readers to leave, and becomes the writer.
    #[track_caller]
    pub fn upgrade(this: Self) -> RwLockWriteGuard<'a, T> {
        RwLockWriteGuard(Upgradable::upgrade(this.0))
    }

    /// Becomes the writer if there is no other reader, or gives the guard back.
    pub fn try_upgrade(this: Self) -> Upgraded<'a, T> {
        let upgraded = Upgradable::try_upgrade(this.0);
        upgraded.map(RwLockWriteGuard).map_err(Self)
    }

    /// As [`upgrade`](Self::upgrade), or gives the guard back after `timeout`.
    #[track_caller]
    pub fn try_upgrade_for(this: Self, timeout: Duration) -> Upgraded<'a, T> {
        let upgraded = Upgradable::try_upgrade_for(this.0, timeout);
        upgraded.map(RwLockWriteGuard).map_err(Self)
    }

    /// As [`upgrade`](Self::upgrade), or gives the guard back at `deadline`.
    #[track_caller]
    pub fn try_upgrade_until(this: Self, deadline: Instant) -> Upgraded<'a, T> {
        let upgraded = Upgradable::try_upgrade_until(this.0, deadline);
        upgraded.map(RwLockWriteGuard).map_err(Self)
    }

    /// Becomes a plain reader.
    pub fn downgrade(this: Self) -> RwLockReadGuard<'a, T> {
        RwLockReadGuard(Upgradable::downgrade(this.0))
    }
}
