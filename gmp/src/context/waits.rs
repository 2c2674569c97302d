//! The waits for a lock, a permit or a goroutine that a context interrupts.
//!
//! Each is the timed form of that wait, with the context for its [`Limit`]. Two rules hold for all:
//!
//! - A context that has ended before the call takes no lock and no permit, even one that is free.
//!   So a loop of such calls stops.
//! - A waiter that gets what it waited for keeps it, even if the context has ended by the time it
//!   runs. One that fails has taken nothing, not even a wake-up, from the other waiters.
//!
//! A wait fails only once the context has ended. So the [`Context::wait`] that follows a failure does
//! not park, and only fetches the reason.

use std::sync::Arc;
use std::thread;

use gmp_core::{JoinHandle, checkpoint};

use super::{Cancelled, Context, JoinError};
use crate::scope::{ScopedJoinHandle, wait_for_end};
use crate::sync::{
    Condvar, FairMutex, FairMutexGuard, Limit, Mutex, MutexGuard, OwnedSemaphorePermit, RwLock,
    RwLockReadGuard, RwLockUpgradableReadGuard, RwLockWriteGuard, Semaphore, SemaphorePermit,
    WaitGroup,
};

impl Limit for &Context {
    fn park(self, reason: &'static str) {
        // The waiter asks `has_passed` next.
        let _ = self.park_until(reason, None);
    }

    fn has_passed(self) -> bool {
        self.state().is_err()
    }
}

impl Context {
    /// As [`JoinHandle::join`]. The goroutine is not told; give it a context too for that.
    ///
    /// ```
    /// use std::time::Duration;
    /// use gmp::context::Context;
    ///
    /// gmp::run(|| {
    ///     let (order, orders) = gmp::chan::bounded(1);
    ///     let clerk = gmp::spawn(move || orders.recv());
    ///     let hasty = Context::background().with_timeout(Duration::from_millis(1));
    ///     let clerk = hasty.join(clerk).unwrap_err().into_inner();
    ///     order.send(7).unwrap();
    ///     assert_eq!(clerk.join().unwrap(), Ok(7));
    /// });
    /// ```
    ///
    /// # Errors
    /// The context has ended and the goroutine has not. The error holds the handle.
    #[track_caller]
    pub fn join<T>(
        &self,
        mut handle: JoinHandle<T>,
    ) -> Result<thread::Result<T>, JoinError<JoinHandle<T>>> {
        if wait_for_end(&mut handle, self) {
            return Ok(handle.join());
        }
        Err(JoinError::new(handle, self.wait()))
    }

    /// As [`join`](Self::join), for a scoped goroutine. Its scope still waits for it.
    ///
    /// # Errors
    /// The context has ended and the goroutine has not. The error holds the handle.
    #[track_caller]
    pub fn join_scoped<'scope, T>(
        &self,
        handle: ScopedJoinHandle<'scope, T>,
    ) -> Result<thread::Result<T>, JoinError<ScopedJoinHandle<'scope, T>>> {
        let joined = handle.join_within(self);
        joined.map_err(|handle| JoinError::new(handle, self.wait()))
    }

    /// As [`Mutex::lock`].
    ///
    /// ```
    /// use std::time::Duration;
    /// use gmp::context::Context;
    ///
    /// let stock = gmp::sync::Mutex::new(3);
    /// let request = Context::background().with_timeout(Duration::from_secs(60));
    /// *request.lock(&stock)? -= 1;
    ///
    /// let _held = stock.lock();
    /// let hasty = request.with_timeout(Duration::from_millis(1));
    /// assert!(hasty.lock(&stock).unwrap_err().is_timeout());
    /// # Ok::<(), gmp::context::Cancelled>(())
    /// ```
    ///
    /// # Errors
    /// The context ended before the lock was taken. One that has ended before the call does not
    /// take it, even if it is free.
    #[track_caller]
    pub fn lock<'a, T: ?Sized>(&self, mutex: &'a Mutex<T>) -> Result<MutexGuard<'a, T>, Cancelled> {
        self.begin_taking()?;
        mutex.lock_within(self).ok_or_else(|| self.wait())
    }

    /// As [`FairMutex::lock`].
    ///
    /// # Errors
    /// As for [`lock`](Self::lock).
    #[track_caller]
    pub fn lock_fair<'a, T: ?Sized>(
        &self,
        mutex: &'a FairMutex<T>,
    ) -> Result<FairMutexGuard<'a, T>, Cancelled> {
        self.begin_taking()?;
        mutex.lock_within(self).ok_or_else(|| self.wait())
    }

    /// As [`RwLock::read`].
    ///
    /// # Errors
    /// As for [`lock`](Self::lock).
    #[track_caller]
    pub fn read<'a, T: ?Sized>(
        &self,
        lock: &'a RwLock<T>,
    ) -> Result<RwLockReadGuard<'a, T>, Cancelled> {
        self.begin_taking()?;
        lock.read_within(self).ok_or_else(|| self.wait())
    }

    /// As [`RwLock::write`]. A writer that gives up lets in the readers that it had stopped.
    ///
    /// # Errors
    /// As for [`lock`](Self::lock).
    #[track_caller]
    pub fn write<'a, T: ?Sized>(
        &self,
        lock: &'a RwLock<T>,
    ) -> Result<RwLockWriteGuard<'a, T>, Cancelled> {
        self.begin_taking()?;
        lock.write_within(self).ok_or_else(|| self.wait())
    }

    /// As [`RwLock::upgradable_read`].
    ///
    /// # Errors
    /// As for [`lock`](Self::lock).
    #[track_caller]
    pub fn upgradable_read<'a, T: ?Sized>(
        &self,
        lock: &'a RwLock<T>,
    ) -> Result<RwLockUpgradableReadGuard<'a, T>, Cancelled> {
        self.begin_taking()?;
        lock.upgradable_read_within(self).ok_or_else(|| self.wait())
    }

    /// As [`Semaphore::acquire`].
    ///
    /// # Errors
    /// The context ended before a permit was taken. One that has ended before the call takes none,
    /// even if one is free.
    #[track_caller]
    pub fn acquire<'a>(&self, semaphore: &'a Semaphore) -> Result<SemaphorePermit<'a>, Cancelled> {
        self.acquire_many(semaphore, 1)
    }

    /// As [`Semaphore::acquire_many`]. It is Go's `Weighted.Acquire`.
    ///
    /// # Errors
    /// As for [`acquire`](Self::acquire).
    #[track_caller]
    pub fn acquire_many<'a>(
        &self,
        semaphore: &'a Semaphore,
        count: usize,
    ) -> Result<SemaphorePermit<'a>, Cancelled> {
        self.begin_taking()?;
        let permit = semaphore.acquire_with(count, || self);
        permit.ok_or_else(|| self.wait())
    }

    /// As [`Semaphore::acquire_owned`].
    ///
    /// # Errors
    /// As for [`acquire`](Self::acquire).
    #[track_caller]
    pub fn acquire_owned(
        &self,
        semaphore: Arc<Semaphore>,
    ) -> Result<OwnedSemaphorePermit, Cancelled> {
        self.acquire_many_owned(semaphore, 1)
    }

    /// As [`Semaphore::acquire_many_owned`].
    ///
    /// # Errors
    /// As for [`acquire`](Self::acquire).
    #[track_caller]
    pub fn acquire_many_owned(
        &self,
        semaphore: Arc<Semaphore>,
        count: usize,
    ) -> Result<OwnedSemaphorePermit, Cancelled> {
        self.begin_taking()?;
        let permit = semaphore.acquire_owned_within(count, self);
        permit.ok_or_else(|| self.wait())
    }

    /// As [`WaitGroup::wait`].
    ///
    /// # Errors
    /// The context has ended, and the count has not reached zero.
    #[track_caller]
    pub fn wait_group(&self, group: &WaitGroup) -> Result<(), Cancelled> {
        let is_done = group.wait_with(self);
        is_done.then_some(()).ok_or_else(|| self.wait())
    }

    /// As [`Condvar::wait`]. The mutex is locked again in either case, however long that takes.
    ///
    /// # Errors
    /// The context ended before a notification came.
    #[track_caller]
    pub fn wait_notified<T: ?Sized>(
        &self,
        condvar: &Condvar,
        guard: &mut MutexGuard<'_, T>,
    ) -> Result<(), Cancelled> {
        self.state()?;
        let is_notified = !condvar.wait_with(guard, self).timed_out();
        is_notified.then_some(()).ok_or_else(|| self.wait())
    }

    /// As [`Condvar::wait_while`]. The mutex is locked again in either case.
    ///
    /// # Errors
    /// The context has ended, and `condition` is still true.
    #[track_caller]
    pub fn wait_while<T: ?Sized>(
        &self,
        condvar: &Condvar,
        guard: &mut MutexGuard<'_, T>,
        mut condition: impl FnMut(&mut T) -> bool,
    ) -> Result<(), Cancelled> {
        let mut waited = Ok(());
        while condition(guard) {
            waited?;
            waited = self.wait_notified(condvar, guard);
        }
        Ok(())
    }

    /// The checkpoint comes first, since the context may end while the caller is preempted.
    fn begin_taking(&self) -> Result<(), Cancelled> {
        checkpoint();
        self.state()
    }
}
