//! A mutex that its holder can lock again. lock_api keeps the owner and the count; we say who the
//! caller is, and lock again after `unlocked`.

#![allow(unsafe_code)]

use std::mem;
use std::num::NonZeroUsize;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use gmp_core::enclosing_id;

use super::forward::{guard_traits, lock_basics, lock_methods, map_methods};
use super::raw_mutex::{Fairness, RawMutex};
use super::raw_traits::lock_even_if_unwound;
use super::wait_list::NO_TIMEOUT;

type Inner<T> = lock_api::ReentrantMutex<RawMutex, RawThreadId, T>;

/// A mutex that the goroutine which holds it can lock again.
///
/// The owner is the goroutine in every [mode](crate::Mode), on whichever thread it runs, and also
/// inside [`syscall`](crate::syscall) and [`blocking`](crate::blocking). On a plain thread the owner
/// is the thread. So it is in private mode inside
/// [`with_os_thread_locals`](crate::with_os_thread_locals), where locking again would deadlock.
///
/// Several guards can exist at once, so they give shared access only.
///
/// ```
/// use std::cell::Cell;
///
/// gmp::run(|| {
///     let depth = gmp::sync::ReentrantMutex::new(Cell::new(0));
///     let outer = depth.lock();
///     gmp::yield_now();
///     depth.lock().set(2);
///     assert_eq!(outer.get(), 2);
/// });
/// ```
///
/// A guard stays with its owner:
///
/// ```compile_fail,E0277
/// static LOCK: gmp::sync::ReentrantMutex<()> = gmp::sync::ReentrantMutex::new(());
/// let held = LOCK.lock();
/// gmp::spawn(move || drop(held));
/// ```
#[derive(Default)]
#[repr(transparent)]
pub struct ReentrantMutex<T: ?Sized>(pub(super) Inner<T>);

lock_basics!(
    ReentrantMutex(raw: RawMutex, owner: RawThreadId) wraps ReentrantMutex,
    const_reentrant_mutex
);

impl<T: ?Sized> ReentrantMutex<T> {
    lock_methods! {
        /// Waits until no other goroutine or thread holds the lock.
        lock, try_lock, try_lock_for, try_lock_until -> ReentrantMutexGuard
    }

    /// Whether the caller holds it: the current goroutine or, where there is none, thread.
    pub fn is_owned_by_current_thread(&self) -> bool {
        self.0.is_owned_by_current_thread()
    }
}

/// Shared access to the value in a [`ReentrantMutex`], which is unlocked when the last of these is
/// dropped.
#[must_use = "it holds the lock only until it is dropped"]
#[clippy::has_significant_drop]
pub struct ReentrantMutexGuard<'a, T: ?Sized>(
    pub(super) lock_api::ReentrantMutexGuard<'a, RawMutex, RawThreadId, T>,
);

/// A [`ReentrantMutexGuard`] narrowed to a part of the value.
pub type MappedReentrantMutexGuard<'a, T> =
    lock_api::MappedReentrantMutexGuard<'a, RawMutex, RawThreadId, T>;

guard_traits!([T: ?Sized] ReentrantMutexGuard<'_, T>);

impl<'a, T: ?Sized> ReentrantMutexGuard<'a, T> {
    map_methods!(ReentrantMutexGuard -> MappedReentrantMutexGuard<'a>);

    /// Unlocks, and if this is the last guard, lets nobody overtake the first waiter.
    pub fn unlock_fair(this: Self) {
        lock_api::ReentrantMutexGuard::unlock_fair(this.0);
    }

    /// Gives up this guard's hold, runs `work`, and locks again.
    pub fn unlocked<U>(this: &mut Self, work: impl FnOnce() -> U) -> U {
        let lock = lock_api::ReentrantMutexGuard::remutex(&this.0);
        // SAFETY: we borrow one of its guards exclusively.
        unsafe { unlocked(lock, Fairness::Eventual, work) }
    }

    /// As [`unlocked`](Self::unlocked), with a fair unlock.
    pub fn unlocked_fair<U>(this: &mut Self, work: impl FnOnce() -> U) -> U {
        let lock = lock_api::ReentrantMutexGuard::remutex(&this.0);
        // SAFETY: we borrow one of its guards exclusively.
        unsafe { unlocked(lock, Fairness::Strict, work) }
    }

    /// If this is the only guard, lets the first waiter have the lock, and locks again.
    pub fn bump(this: &mut Self) {
        Self::unlocked_fair(this, || ());
    }
}

/// [`unlocked`], for a guard that owns an `Arc`.
pub(super) fn arc_unlocked<T: ?Sized, U>(
    guard: &mut lock_api::ArcReentrantMutexGuard<RawMutex, RawThreadId, T>,
    fairness: Fairness,
    work: impl FnOnce() -> U,
) -> U {
    let lock = lock_api::ArcReentrantMutexGuard::remutex(guard);
    // SAFETY: we borrow one of its guards exclusively.
    unsafe { unlocked(lock, fairness, work) }
}

/// Gives up one hold of `lock` for as long as `work` runs.
///
/// lock_api's own `unlocked` does not do. It notes the owner and the count only after the raw lock
/// has returned, so a shutdown that unwinds that wait would leave a guard with neither.
///
/// # Safety
/// The caller has a guard of `lock`, which nothing uses until this returns or unwinds.
unsafe fn unlocked<T: ?Sized, U>(
    lock: &Inner<T>,
    fairness: Fairness,
    work: impl FnOnce() -> U,
) -> U {
    // SAFETY: the hold is that guard's, and we take it again on each way out.
    unsafe {
        match fairness {
            Fairness::Eventual => lock.force_unlock(),
            Fairness::Strict => lock.force_unlock_fair(),
        }
    }
    scopeguard::defer! {
        lock_even_if_unwound(|| lock.try_lock_for(NO_TIMEOUT).map(mem::forget).is_some());
    }
    work()
}

/// Tells a [`ReentrantMutex`] who its caller is: the goroutine or, where there is none, the thread.
#[derive(Debug)]
pub struct RawThreadId;

impl RawThreadId {
    const fn new() -> Self {
        Self
    }
}

// SAFETY: no two goroutines ever have the same id, nor two threads the same number, and the lowest
// bit keeps the two kinds apart. Both count up from one in 64 bits, so the doubling cannot wrap.
unsafe impl lock_api::GetThreadId for RawThreadId {
    const INIT: Self = Self;

    #[inline]
    fn nonzero_thread_id(&self) -> NonZeroUsize {
        let owner = match enclosing_id() {
            Some(id) => 2 * id + 1,
            None => 2 * thread_number() as u64,
        };
        let owner = usize::try_from(owner).ok().and_then(NonZeroUsize::new);
        owner.expect("an owner's id fits in a word")
    }
}

/// Out of line, so that no caller keeps a thread-local's address across a wait.
#[inline(never)]
fn thread_number() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(1);
    thread_local!(static NUMBER: usize = NEXT.fetch_add(1, Relaxed));
    NUMBER.with(|number| *number)
}
