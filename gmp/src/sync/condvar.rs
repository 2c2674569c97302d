//! Waiting for a condition on the value in a mutex.
//!
//! No notification is lost: a waiter joins the list before it unlocks the mutex, so whoever changes
//! the condition afterwards finds it there. One that unwinds after it was notified notifies the next.

#![allow(unsafe_code)]

use std::time::{Duration, Instant};
use std::{fmt, ptr};

use scopeguard::{ScopeGuard, guard};

use super::limit::Limit;
use super::mutex::MutexGuard;
use super::platform::{switch_point, with_switch_points};
use super::raw_mutex::Fairness;
use super::wait_list::{Served, WaitList, deadline_after};

/// Lets goroutines wait until the value in a [`Mutex`](super::Mutex) changes.
///
/// Waiters are notified in the order in which they came, and none returns without a notification
/// or a timeout. The condition may have changed again by then, so test it in a loop.
///
/// All who wait at one time must use the same mutex. A wait with another one panics.
///
/// ```
/// use gmp::sync::{Condvar, Mutex};
///
/// gmp::run(|| {
///     let (is_ready, changed) = (Mutex::new(false), Condvar::new());
///     gmp::scope(|scope| {
///         scope.spawn(|| {
///             *is_ready.lock() = true;
///             changed.notify_one();
///         });
///         changed.wait_while(&mut is_ready.lock(), |is_ready| !*is_ready);
///     });
/// });
/// ```
#[doc(alias = "Cond")]
pub struct Condvar(WaitList<MutexAddress>);

/// Tells which mutex a waiter uses.
type MutexAddress = usize;

/// Whether a wait on a [`Condvar`] ended because its time was up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WaitTimeoutResult(bool);

impl WaitTimeoutResult {
    /// True if the time was up.
    pub fn timed_out(self) -> bool {
        self.0
    }
}

impl Condvar {
    /// A condition variable with no waiters.
    pub const fn new() -> Self {
        Self(WaitList::new())
    }

    /// Wakes the first waiter. False if there is none; the notification is not kept.
    ///
    /// It is Go's `Signal`.
    #[doc(alias = "Signal")]
    #[track_caller]
    pub fn notify_one(&self) -> bool {
        with_switch_points("notify", || self.0.lock().serve_one())
    }

    /// Wakes every waiter, and returns how many there were. It is Go's `Broadcast`.
    #[doc(alias = "Broadcast")]
    #[track_caller]
    pub fn notify_all(&self) -> usize {
        with_switch_points("notify", || self.0.lock().serve_all())
    }

    /// Unlocks the mutex, waits for a notification, and locks it again.
    ///
    /// The mutex is locked again even when a shutdown unwinds the wait.
    ///
    /// # Panics
    /// If others are waiting with another mutex, as do all the other forms.
    #[track_caller]
    pub fn wait<T: ?Sized>(&self, guard: &mut MutexGuard<'_, T>) {
        self.wait_with(guard, None);
    }

    /// Like [`wait`](Self::wait), but stops waiting for a notification after `timeout`.
    #[track_caller]
    pub fn wait_for<T: ?Sized>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        timeout: Duration,
    ) -> WaitTimeoutResult {
        self.wait_with(guard, deadline_after(timeout))
    }

    /// Like [`wait`](Self::wait), but stops waiting for a notification at `deadline`.
    #[track_caller]
    pub fn wait_until<T: ?Sized>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        deadline: Instant,
    ) -> WaitTimeoutResult {
        self.wait_with(guard, Some(deadline))
    }

    /// Waits for as long as `condition` is true.
    #[track_caller]
    pub fn wait_while<T: ?Sized, F: FnMut(&mut T) -> bool>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        condition: F,
    ) {
        self.wait_while_with(guard, condition, None);
    }

    /// Like [`wait_while`](Self::wait_while), but times out if `condition` outlasts `timeout`.
    ///
    /// `condition` is asked at the start and after each notification, and not after the timeout.
    #[track_caller]
    pub fn wait_while_for<T: ?Sized, F: FnMut(&mut T) -> bool>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        condition: F,
        timeout: Duration,
    ) -> WaitTimeoutResult {
        self.wait_while_with(guard, condition, deadline_after(timeout))
    }

    /// Like [`wait_while`](Self::wait_while), but times out if `condition` outlasts `deadline`.
    #[track_caller]
    pub fn wait_while_until<T: ?Sized, F: FnMut(&mut T) -> bool>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        condition: F,
        deadline: Instant,
    ) -> WaitTimeoutResult {
        self.wait_while_with(guard, condition, Some(deadline))
    }

    #[track_caller]
    fn wait_while_with<T: ?Sized>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        mut condition: impl FnMut(&mut T) -> bool,
        deadline: Option<Instant>,
    ) -> WaitTimeoutResult {
        while condition(guard) {
            // The wait's own result is not enough: steady notifications would keep it false.
            if deadline.has_passed() || self.wait_with(guard, deadline).timed_out() {
                return WaitTimeoutResult(true);
            }
        }
        WaitTimeoutResult(false)
    }

    #[track_caller]
    pub(crate) fn wait_with<T: ?Sized>(
        &self,
        held: &mut MutexGuard<'_, T>,
        limit: impl Limit,
    ) -> WaitTimeoutResult {
        switch_point("condvar");
        // SAFETY: we borrow the guard exclusively, and lock again on each way out.
        let mutex = unsafe { lock_api::MutexGuard::mutex(&held.0).raw() };
        let address = ptr::from_ref(mutex).addr();
        let mut waiters = self.0.lock();
        if waiters.first_live().is_some_and(|other| *other != address) {
            // The panic hook is the user's code, and must not run under the list's lock.
            drop(waiters);
            panic!("a `Condvar` was used with more than one mutex at a time");
        }
        // Enqueue before the unlock, so that whoever takes the mutex next can notify us.
        let waiter = waiters.enqueue(address, |mut waiters, served| {
            if served == Served::Yes {
                waiters.serve_one();
            }
        });
        mutex.release(Fairness::Eventual);
        // A shutdown may unwind either wait below. The caller's guard will then unlock, so we must
        // hold the mutex, and a notification that we cannot use must go to another waiter.
        let mut on_unwind = guard(false, |is_notified| {
            if is_notified {
                self.notify_one();
            }
            mutex.acquire("mutex", None);
        });
        *on_unwind = waiter.wait_unless_served("condvar", limit);
        mutex.acquire("mutex", None);
        WaitTimeoutResult(!ScopeGuard::into_inner(on_unwind))
    }
}

impl Default for Condvar {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Condvar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Condvar").finish_non_exhaustive()
    }
}
