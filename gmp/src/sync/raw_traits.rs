//! Presents the raw locks to lock_api, which makes the guards.
//!
//! A guard's `unlocked` and `bump` unlock and lock again, and its destructor then unlocks whatever
//! happened. So the untimed methods, which they call, must hold the lock even when a shutdown
//! unwinds them. A first lock must do the opposite, as no guard exists yet. The timed methods do
//! that, so our locks always take a first lock through those.

#![allow(unsafe_code)]

use std::time::{Duration, Instant};

use lock_api::GuardSend;
use scopeguard::{ScopeGuard, guard};

use super::platform::{Operation, switch_point, with_switch_points};
use super::raw_mutex::{Fairness, RawFairMutex, RawMutex};
use super::raw_rw_lock::{Hold, RawRwLock, Reader};
use super::wait_list::deadline_after;

/// Should `acquire` unwind, runs it again on the way out, when a park no longer unwinds.
pub(super) fn lock_even_if_unwound(acquire: impl Fn() -> bool) {
    let again = guard((), |()| _ = acquire());
    acquire();
    ScopeGuard::into_inner(again);
}

/// A checkpoint and a first lock. Unlike the timed method, it learns of a recording from that
/// checkpoint, which spares the most common lock a test.
#[inline]
#[track_caller]
pub(super) fn lock_at_checkpoint<T: ?Sized>(
    mutex: &lock_api::Mutex<RawMutex, T>,
) -> lock_api::MutexGuard<'_, RawMutex, T> {
    // SAFETY: this only takes the lock, and the guard is made for that hold.
    unsafe {
        let is_held = mutex
            .raw()
            .acquire_in(Operation::at_checkpoint(), "mutex", || None);
        assert!(is_held, "there is no deadline");
        mutex.make_guard_unchecked()
    }
}

// SAFETY: one caller at a time sets `LOCKED` or inherits it, and `lock` ends only when it has.
unsafe impl lock_api::RawMutex for RawMutex {
    const INIT: Self = Self::new();
    type GuardMarker = GuardSend;

    fn lock(&self) {
        lock_even_if_unwound(|| self.acquire("mutex", None));
    }

    #[inline]
    fn try_lock(&self) -> bool {
        self.try_acquire_noted()
    }

    #[inline]
    unsafe fn unlock(&self) {
        self.release(Fairness::Eventual);
    }

    fn is_locked(&self) -> bool {
        self.is_held()
    }
}

// SAFETY: as for `RawMutex`.
unsafe impl lock_api::RawMutexFair for RawMutex {
    unsafe fn unlock_fair(&self) {
        self.release(Fairness::Strict);
    }
}

// SAFETY: as for `RawMutex`. No guard calls these, so they may unwind without the lock.
unsafe impl lock_api::RawMutexTimed for RawMutex {
    type Duration = Duration;
    type Instant = Instant;

    #[inline]
    #[track_caller]
    fn try_lock_for(&self, timeout: Duration) -> bool {
        self.acquire_in(Operation::begin(), "mutex", || deadline_after(timeout))
    }

    #[track_caller]
    fn try_lock_until(&self, deadline: Instant) -> bool {
        self.acquire("mutex", Some(deadline))
    }
}

// SAFETY: it is a `RawMutex`, and differs only in who gets the lock next.
unsafe impl lock_api::RawMutex for RawFairMutex {
    const INIT: Self = Self::new();
    type GuardMarker = GuardSend;

    fn lock(&self) {
        self.0.lock();
    }

    #[inline]
    fn try_lock(&self) -> bool {
        self.0.try_acquire_noted()
    }

    #[inline]
    unsafe fn unlock(&self) {
        self.release();
    }

    fn is_locked(&self) -> bool {
        self.0.is_held()
    }
}

// SAFETY: as for `RawMutex`.
unsafe impl lock_api::RawMutexFair for RawFairMutex {
    unsafe fn unlock_fair(&self) {
        self.release();
    }
}

// SAFETY: as for `RawMutex`.
unsafe impl lock_api::RawMutexTimed for RawFairMutex {
    type Duration = Duration;
    type Instant = Instant;

    #[inline]
    #[track_caller]
    fn try_lock_for(&self, timeout: Duration) -> bool {
        self.0.try_lock_for(timeout)
    }

    #[track_caller]
    fn try_lock_until(&self, deadline: Instant) -> bool {
        self.0.try_lock_until(deadline)
    }
}

// SAFETY: a writer holds the mutex and has seen no reader inside after it set `WRITING`, which keeps
// readers out of an empty lock. The `lock_*` methods end only when they hold the lock.
unsafe impl lock_api::RawRwLock for RawRwLock {
    const INIT: Self = Self::new();
    type GuardMarker = GuardSend;

    fn lock_shared(&self) {
        lock_even_if_unwound(|| self.read(Reader::Plain, || None));
    }

    #[inline]
    fn try_lock_shared(&self) -> bool {
        self.try_read(Reader::Plain)
    }

    #[inline]
    unsafe fn unlock_shared(&self) {
        with_switch_points("unlock", || self.end_read());
    }

    fn lock_exclusive(&self) {
        lock_even_if_unwound(|| self.write(|| None));
    }

    #[inline]
    fn try_lock_exclusive(&self) -> bool {
        self.try_write()
    }

    #[inline]
    unsafe fn unlock_exclusive(&self) {
        with_switch_points("unlock", || self.end_write(Fairness::Eventual));
    }

    fn is_locked(&self) -> bool {
        self.is_held()
    }

    fn is_locked_exclusive(&self) -> bool {
        self.is_held_by_writer()
    }
}

// SAFETY: as for `RawRwLock`.
unsafe impl lock_api::RawRwLockFair for RawRwLock {
    unsafe fn unlock_shared_fair(&self) {
        with_switch_points("unlock", || self.end_read());
    }

    unsafe fn unlock_exclusive_fair(&self) {
        with_switch_points("unlock", || self.end_write(Fairness::Strict));
    }
}

// SAFETY: the writer counts as a reader before it lets go of anything.
unsafe impl lock_api::RawRwLockDowngrade for RawRwLock {
    unsafe fn downgrade(&self) {
        with_switch_points("downgrade", || {
            let operation = Operation::begin();
            self.add_reader();
            self.end_write(Fairness::Eventual);
            self.note(operation, Hold::Write, Hold::Read);
        });
    }
}

// SAFETY: the mutex keeps out writers and other upgradable readers. An upgrade that unwinds leaves
// the mutex with the caller, whose guard is still the upgradable one.
unsafe impl lock_api::RawRwLockUpgrade for RawRwLock {
    fn lock_upgradable(&self) {
        lock_even_if_unwound(|| self.upgradable_read(|| None));
    }

    fn try_lock_upgradable(&self) -> bool {
        self.try_upgradable_read()
    }

    unsafe fn unlock_upgradable(&self) {
        with_switch_points("unlock", || self.end_upgradable_read(Fairness::Eventual));
    }

    #[track_caller]
    unsafe fn upgrade(&self) {
        switch_point("upgrade");
        self.upgrade_within(None);
    }

    unsafe fn try_upgrade(&self) -> bool {
        switch_point("upgrade");
        self.try_upgrade_now()
    }
}

// SAFETY: as for `RawRwLockUpgrade`.
unsafe impl lock_api::RawRwLockUpgradeFair for RawRwLock {
    unsafe fn unlock_upgradable_fair(&self) {
        with_switch_points("unlock", || self.end_upgradable_read(Fairness::Strict));
    }
}

// SAFETY: the caller keeps the mutex, or counts as a reader before it gives that up.
unsafe impl lock_api::RawRwLockUpgradeDowngrade for RawRwLock {
    unsafe fn downgrade_upgradable(&self) {
        with_switch_points("downgrade", || {
            let operation = Operation::begin();
            self.add_reader();
            self.mutex.release(Fairness::Eventual);
            self.note(operation, Hold::Upgradable, Hold::Read);
        });
    }

    unsafe fn downgrade_to_upgradable(&self) {
        with_switch_points("downgrade", || {
            let operation = Operation::begin();
            self.admit_readers();
            self.note(operation, Hold::Write, Hold::Upgradable);
        });
    }
}

// SAFETY: as for `RawRwLock`. No guard calls these, so they may unwind without the lock.
unsafe impl lock_api::RawRwLockTimed for RawRwLock {
    type Duration = Duration;
    type Instant = Instant;

    #[inline]
    #[track_caller]
    fn try_lock_shared_for(&self, timeout: Duration) -> bool {
        self.read(Reader::Plain, || deadline_after(timeout))
    }

    #[track_caller]
    fn try_lock_shared_until(&self, deadline: Instant) -> bool {
        self.read(Reader::Plain, || Some(deadline))
    }

    #[inline]
    #[track_caller]
    fn try_lock_exclusive_for(&self, timeout: Duration) -> bool {
        self.write(|| deadline_after(timeout))
    }

    #[track_caller]
    fn try_lock_exclusive_until(&self, deadline: Instant) -> bool {
        self.write(|| Some(deadline))
    }
}

// SAFETY: a recursive reader passes `WRITING` only while another reader is inside, for whom the
// writer is still waiting.
unsafe impl lock_api::RawRwLockRecursive for RawRwLock {
    fn lock_shared_recursive(&self) {
        lock_even_if_unwound(|| self.read(Reader::Recursive, || None));
    }

    fn try_lock_shared_recursive(&self) -> bool {
        self.try_read(Reader::Recursive)
    }
}

// SAFETY: as for `RawRwLockRecursive` and `RawRwLockTimed`.
unsafe impl lock_api::RawRwLockRecursiveTimed for RawRwLock {
    #[inline]
    #[track_caller]
    fn try_lock_shared_recursive_for(&self, timeout: Duration) -> bool {
        self.read(Reader::Recursive, || deadline_after(timeout))
    }

    #[track_caller]
    fn try_lock_shared_recursive_until(&self, deadline: Instant) -> bool {
        self.read(Reader::Recursive, || Some(deadline))
    }
}

// SAFETY: as for `RawRwLockUpgrade` and `RawRwLockTimed`.
unsafe impl lock_api::RawRwLockUpgradeTimed for RawRwLock {
    #[track_caller]
    fn try_lock_upgradable_for(&self, timeout: Duration) -> bool {
        self.upgradable_read(|| deadline_after(timeout))
    }

    #[track_caller]
    fn try_lock_upgradable_until(&self, deadline: Instant) -> bool {
        self.upgradable_read(|| Some(deadline))
    }

    #[track_caller]
    unsafe fn try_upgrade_for(&self, timeout: Duration) -> bool {
        switch_point("upgrade");
        self.try_upgrade_now() || self.upgrade_within(deadline_after(timeout))
    }

    #[track_caller]
    unsafe fn try_upgrade_until(&self, deadline: Instant) -> bool {
        switch_point("upgrade");
        self.upgrade_within(Some(deadline))
    }
}
