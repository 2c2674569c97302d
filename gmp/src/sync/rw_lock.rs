//! The readers-writer lock as users see it. The protocol is in `raw_rw_lock`.

use std::fmt;
use std::time::{Duration, Instant};

use super::guards::{RwLockReadGuard, RwLockUpgradableReadGuard, RwLockWriteGuard};
use super::platform::checkpoint;
use super::raw_rw_lock::{RawRwLock, Reader};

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
pub struct RwLock<T: ?Sized>(lock_api::RwLock<RawRwLock, T>);

impl<T> RwLock<T> {
    /// An unlocked lock.
    pub const fn new(value: T) -> Self {
        Self(lock_api::RwLock::new(value))
    }

    /// Takes the value out.
    pub fn into_inner(self) -> T {
        self.0.into_inner()
    }
}

impl<T: ?Sized> RwLock<T> {
    /// Waits until no writer holds the lock or waits for its readers.
    #[inline]
    #[track_caller]
    pub fn read(&self) -> RwLockReadGuard<'_, T> {
        self.read_as(Reader::Defers)
    }

    /// Like [`read`](Self::read), but never waits while another reader is inside. A reader can thus
    /// lock again without deadlock, and a stream of these can starve writers.
    #[track_caller]
    pub fn read_recursive(&self) -> RwLockReadGuard<'_, T> {
        self.read_as(Reader::Overtakes)
    }

    #[inline]
    #[track_caller]
    fn read_as(&self, reader: Reader) -> RwLockReadGuard<'_, T> {
        self.enter().read(reader, None);
        // SAFETY: with no deadline, that returns only with the lock.
        RwLockReadGuard(unsafe { self.0.make_read_guard_unchecked() })
    }

    /// Waits until nobody else holds the lock.
    #[inline]
    #[track_caller]
    pub fn write(&self) -> RwLockWriteGuard<'_, T> {
        self.enter().write(None);
        // SAFETY: with no deadline, that returns only with the lock.
        RwLockWriteGuard(unsafe { self.0.make_write_guard_unchecked() })
    }

    /// Waits for the right to read and then perhaps to write. It shares the lock with plain readers
    /// only, and has its turn among the writers.
    #[track_caller]
    pub fn upgradable_read(&self) -> RwLockUpgradableReadGuard<'_, T> {
        self.enter().turn.acquire("rwlock read", None);
        // SAFETY: with no deadline, that returns only with the lock.
        RwLockUpgradableReadGuard(unsafe { self.0.make_upgradable_guard_unchecked() })
    }

    /// [`read`](Self::read), if that need not wait.
    pub fn try_read(&self) -> Option<RwLockReadGuard<'_, T>> {
        self.checked().try_read().map(RwLockReadGuard)
    }

    /// Like [`read`](Self::read), but gives up after `timeout`.
    #[track_caller]
    pub fn try_read_for(&self, timeout: Duration) -> Option<RwLockReadGuard<'_, T>> {
        self.checked().try_read_for(timeout).map(RwLockReadGuard)
    }

    /// Like [`read`](Self::read), but gives up at `deadline`.
    #[track_caller]
    pub fn try_read_until(&self, deadline: Instant) -> Option<RwLockReadGuard<'_, T>> {
        self.checked().try_read_until(deadline).map(RwLockReadGuard)
    }

    /// [`write`](Self::write), if that need not wait.
    pub fn try_write(&self) -> Option<RwLockWriteGuard<'_, T>> {
        self.checked().try_write().map(RwLockWriteGuard)
    }

    /// Like [`write`](Self::write), but gives up after `timeout`.
    #[track_caller]
    pub fn try_write_for(&self, timeout: Duration) -> Option<RwLockWriteGuard<'_, T>> {
        self.checked().try_write_for(timeout).map(RwLockWriteGuard)
    }

    /// Like [`write`](Self::write), but gives up at `deadline`.
    #[track_caller]
    pub fn try_write_until(&self, deadline: Instant) -> Option<RwLockWriteGuard<'_, T>> {
        self.checked()
            .try_write_until(deadline)
            .map(RwLockWriteGuard)
    }

    /// [`upgradable_read`](Self::upgradable_read), if that need not wait.
    pub fn try_upgradable_read(&self) -> Option<RwLockUpgradableReadGuard<'_, T>> {
        self.checked()
            .try_upgradable_read()
            .map(RwLockUpgradableReadGuard)
    }

    /// Like [`upgradable_read`](Self::upgradable_read), but gives up after `timeout`.
    #[track_caller]
    pub fn try_upgradable_read_for(
        &self,
        timeout: Duration,
    ) -> Option<RwLockUpgradableReadGuard<'_, T>> {
        self.checked()
            .try_upgradable_read_for(timeout)
            .map(RwLockUpgradableReadGuard)
    }

    /// Like [`upgradable_read`](Self::upgradable_read), but gives up at `deadline`.
    #[track_caller]
    pub fn try_upgradable_read_until(
        &self,
        deadline: Instant,
    ) -> Option<RwLockUpgradableReadGuard<'_, T>> {
        self.checked()
            .try_upgradable_read_until(deadline)
            .map(RwLockUpgradableReadGuard)
    }

    /// The value, with no need to lock.
    pub fn get_mut(&mut self) -> &mut T {
        self.0.get_mut()
    }

    /// Whether anybody held it a moment ago.
    pub fn is_locked(&self) -> bool {
        self.0.is_locked()
    }

    /// Whether a writer held it a moment ago.
    pub fn is_locked_exclusive(&self) -> bool {
        self.0.is_locked_exclusive()
    }

    /// The address of the value. Only a holder of the lock may use it.
    pub fn data_ptr(&self) -> *mut T {
        self.0.data_ptr()
    }

    /// Every way to lock starts here, so that a loop of them can be preempted.
    #[inline]
    fn checked(&self) -> &lock_api::RwLock<RawRwLock, T> {
        checkpoint();
        &self.0
    }

    #[inline]
    fn enter(&self) -> &RawRwLock {
        // SAFETY: our callers unlock nothing.
        unsafe { self.checked().raw() }
    }
}

impl<T> From<T> for RwLock<T> {
    fn from(value: T) -> Self {
        Self::new(value)
    }
}

impl<T: ?Sized + fmt::Debug> fmt::Debug for RwLock<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
