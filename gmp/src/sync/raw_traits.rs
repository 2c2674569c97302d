//! Presents the raw locks to lock_api, which makes the guards.
//!
//! A guard's `unlocked` and `bump` unlock and lock again, and its destructor then unlocks whatever
//! happened. So the methods that they call must hold the lock even when a shutdown unwinds them.
//! A first lock must do the opposite, as no guard exists yet. That is why [`Mutex`](super::Mutex)
//! and [`RwLock`](super::RwLock) are types of our own, and do not lock through these traits.

use std::time::{Duration, Instant};

use lock_api::GuardSend;
use scopeguard::{ScopeGuard, guard};

use super::raw_mutex::{Fairness, RawMutex};
use super::raw_rw_lock::{RawRwLock, Reader};
use super::wait_list::deadline_after;

/// Should `acquire` unwind, runs it again on the way out, when a park no longer unwinds.
fn insist(acquire: impl Fn() -> bool) {
    let again = guard((), |()| _ = acquire());
    acquire();
    ScopeGuard::into_inner(again);
}

// SAFETY: one caller at a time sets `LOCKED` or inherits it, and `lock` ends only when it has.
unsafe impl lock_api::RawMutex for RawMutex {
    const INIT: Self = Self::new();
    type GuardMarker = GuardSend;

    fn lock(&self) {
        insist(|| self.acquire("mutex", None));
    }

    #[inline]
    fn try_lock(&self) -> bool {
        self.try_acquire()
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

// SAFETY: a writer holds the turn and has seen no reader inside after it set `WRITING`, which keeps
// readers out of an empty lock. The `lock_*` methods end only when they hold the lock.
unsafe impl lock_api::RawRwLock for RawRwLock {
    const INIT: Self = Self::new();
    type GuardMarker = GuardSend;

    fn lock_shared(&self) {
        insist(|| self.read(Reader::Defers, None));
    }

    #[inline]
    fn try_lock_shared(&self) -> bool {
        self.try_read(Reader::Defers)
    }

    #[inline]
    unsafe fn unlock_shared(&self) {
        self.end_read();
    }

    fn lock_exclusive(&self) {
        insist(|| self.write(None));
    }

    #[inline]
    fn try_lock_exclusive(&self) -> bool {
        self.try_write()
    }

    #[inline]
    unsafe fn unlock_exclusive(&self) {
        self.end_write(Fairness::Eventual);
    }

    fn is_locked(&self) -> bool {
        self.is_held()
    }

    fn is_locked_exclusive(&self) -> bool {
        self.is_written()
    }
}

// SAFETY: as for `RawRwLock`.
unsafe impl lock_api::RawRwLockFair for RawRwLock {
    unsafe fn unlock_shared_fair(&self) {
        self.end_read();
    }

    unsafe fn unlock_exclusive_fair(&self) {
        self.end_write(Fairness::Strict);
    }
}

// SAFETY: the writer counts as a reader before it lets go of anything.
unsafe impl lock_api::RawRwLockDowngrade for RawRwLock {
    unsafe fn downgrade(&self) {
        self.begin_read_in_turn();
        self.end_write(Fairness::Eventual);
    }
}

// SAFETY: the turn keeps out writers and other upgradable readers. An upgrade that unwinds leaves
// the turn with the caller, whose guard is still the upgradable one.
unsafe impl lock_api::RawRwLockUpgrade for RawRwLock {
    fn lock_upgradable(&self) {
        lock_api::RawMutex::lock(&self.turn);
    }

    fn try_lock_upgradable(&self) -> bool {
        self.turn.try_acquire()
    }

    unsafe fn unlock_upgradable(&self) {
        self.turn.release(Fairness::Eventual);
    }

    #[track_caller]
    unsafe fn upgrade(&self) {
        self.begin_write_in_turn(None);
    }

    unsafe fn try_upgrade(&self) -> bool {
        self.try_write_in_turn()
    }
}

// SAFETY: as for `RawRwLockUpgrade`.
unsafe impl lock_api::RawRwLockUpgradeFair for RawRwLock {
    unsafe fn unlock_upgradable_fair(&self) {
        self.turn.release(Fairness::Strict);
    }
}

// SAFETY: the caller keeps the turn, or counts as a reader before it gives that up.
unsafe impl lock_api::RawRwLockUpgradeDowngrade for RawRwLock {
    unsafe fn downgrade_upgradable(&self) {
        self.begin_read_in_turn();
        self.turn.release(Fairness::Eventual);
    }

    unsafe fn downgrade_to_upgradable(&self) {
        self.end_write_in_turn();
    }
}

// SAFETY: as for `RawRwLock`. No guard calls these, so they may unwind without the lock.
unsafe impl lock_api::RawRwLockTimed for RawRwLock {
    type Duration = Duration;
    type Instant = Instant;

    #[track_caller]
    fn try_lock_shared_for(&self, timeout: Duration) -> bool {
        self.try_read(Reader::Defers) || self.read(Reader::Defers, deadline_after(timeout))
    }

    #[track_caller]
    fn try_lock_shared_until(&self, deadline: Instant) -> bool {
        self.read(Reader::Defers, Some(deadline))
    }

    #[track_caller]
    fn try_lock_exclusive_for(&self, timeout: Duration) -> bool {
        self.try_write() || self.write(deadline_after(timeout))
    }

    #[track_caller]
    fn try_lock_exclusive_until(&self, deadline: Instant) -> bool {
        self.write(Some(deadline))
    }
}

// SAFETY: as for `RawRwLockUpgrade` and `RawRwLockTimed`.
unsafe impl lock_api::RawRwLockUpgradeTimed for RawRwLock {
    #[track_caller]
    fn try_lock_upgradable_for(&self, timeout: Duration) -> bool {
        self.turn.try_acquire() || self.turn.acquire("rwlock read", deadline_after(timeout))
    }

    #[track_caller]
    fn try_lock_upgradable_until(&self, deadline: Instant) -> bool {
        self.turn.acquire("rwlock read", Some(deadline))
    }

    #[track_caller]
    unsafe fn try_upgrade_for(&self, timeout: Duration) -> bool {
        self.try_write_in_turn() || self.begin_write_in_turn(deadline_after(timeout))
    }

    #[track_caller]
    unsafe fn try_upgrade_until(&self, deadline: Instant) -> bool {
        self.begin_write_in_turn(Some(deadline))
    }
}
