//! Counting permits, first come first served.
//!
//! One word holds the free permits and `WAITING`, which is set while the list has waiters. With it
//! clear, a compare-and-swap takes or returns permits. With it set, the word changes only under the
//! list's lock, whose holder leaves the first waiter wanting more than is free. So nobody overtakes
//! a waiter, and none waits for what is there.
//!
//! A leaked waiter is passed over by the next call that returns permits, or that finds the permits
//! it wants free and `WAITING` set.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use super::limit::Limit;
use super::platform::{Action, AtomicU64, Operation, switch_point, with_switch_points};
use super::wait_list::{Served, WaitList, WaitListGuard, deadline_after};

const WAITING: u64 = 1;
const ONE: u64 = 2;

/// Limits how many goroutines do something at once, or how much of something they use.
///
/// Waiters are served in order, so one that wants many permits holds up those behind it, and is
/// not starved by them.
///
/// ```
/// use gmp::sync::Semaphore;
///
/// gmp::run(|| {
///     let connections = Semaphore::new(2);
///     gmp::scope(|scope| {
///         for request in 0..10 {
///             let permit = connections.acquire();
///             scope.spawn(move || {
///                 println!("request {request} is one of two at most");
///                 drop(permit);
///             });
///         }
///     });
///     assert_eq!(connections.available_permits(), 2);
/// });
/// ```
#[doc(alias = "Weighted")]
pub struct Semaphore {
    /// Each `Acquire` that takes permits pairs with the `Release` of those who returned any.
    word: AtomicU64,
    /// The permits that are free or held. Bounding it here means that no return can overflow.
    total: AtomicU64,
    waiters: WaitList<u64>,
}

impl Semaphore {
    /// The most permits that a semaphore can have, free and held together.
    pub const MAX_PERMITS: usize = usize::MAX / 2;

    /// A semaphore with `permits` free.
    ///
    /// # Panics
    /// If that is more than [`MAX_PERMITS`](Self::MAX_PERMITS).
    #[track_caller]
    pub const fn new(permits: usize) -> Self {
        Self {
            word: AtomicU64::new(within_limit(permits) * ONE),
            total: AtomicU64::new(permits as u64),
            waiters: WaitList::new(),
        }
    }

    /// Waits for a permit.
    #[track_caller]
    pub fn acquire(&self) -> SemaphorePermit<'_> {
        self.acquire_many(1)
    }

    /// Waits until `count` permits can be taken together.
    ///
    /// # Panics
    /// If that is more than [`MAX_PERMITS`](Self::MAX_PERMITS), as do the other forms.
    #[track_caller]
    pub fn acquire_many(&self, count: usize) -> SemaphorePermit<'_> {
        let permit = self.acquire_with(count, || None);
        permit.expect("there is no deadline")
    }

    /// Like [`acquire`](Self::acquire), for a permit that can go to any goroutine.
    #[track_caller]
    pub fn acquire_owned(self: Arc<Self>) -> OwnedSemaphorePermit {
        self.acquire_many_owned(1)
    }

    /// Like [`acquire_many`](Self::acquire_many), for permits that can go to any goroutine.
    #[track_caller]
    pub fn acquire_many_owned(self: Arc<Self>, count: usize) -> OwnedSemaphorePermit {
        let count = self.acquire_many(count).into_count();
        OwnedSemaphorePermit(self, count)
    }

    /// Takes a permit if one is free and nobody waits.
    #[track_caller]
    pub fn try_acquire(&self) -> Option<SemaphorePermit<'_>> {
        self.try_acquire_many(1)
    }

    /// Takes `count` permits if they are free and nobody waits.
    #[track_caller]
    pub fn try_acquire_many(&self, count: usize) -> Option<SemaphorePermit<'_>> {
        let count = within_limit(count);
        let operation = Operation::at_checkpoint();
        let is_taken = match self.take(count) {
            Ok(_) => true,
            // There are enough, so only waiters are in the way.
            Err(word) => word / ONE >= count && self.take_past_leaked_waiters(count),
        };
        is_taken.then(|| self.permit(operation, count))
    }

    /// Wraps `count` permits that `operation` has taken.
    #[inline]
    fn permit(&self, operation: Option<Operation>, count: u64) -> SemaphorePermit<'_> {
        if let Some(operation) = operation {
            operation.note(Action::Acquire {
                object: self.waiters.object(),
                permits: saturate(count),
                total: saturate(self.total.load(Relaxed)),
            });
        }
        SemaphorePermit(self, count)
    }

    #[inline]
    fn take(&self, count: u64) -> Result<u64, u64> {
        let take = |word| after_taking(word, count);
        self.word.fetch_update(Acquire, Relaxed, take)
    }

    #[cold]
    fn take_past_leaked_waiters(&self, count: u64) -> bool {
        self.release_to_waiters(self.waiters.lock(), 0);
        self.take(count).is_ok()
    }

    /// Like [`try_acquire`](Self::try_acquire), for a permit that can go to any goroutine.
    #[track_caller]
    pub fn try_acquire_owned(self: Arc<Self>) -> Option<OwnedSemaphorePermit> {
        let count = self.try_acquire()?.into_count();
        Some(OwnedSemaphorePermit(self, count))
    }

    /// Like [`acquire`](Self::acquire), but gives up after `timeout`.
    #[track_caller]
    pub fn try_acquire_for(&self, timeout: Duration) -> Option<SemaphorePermit<'_>> {
        self.try_acquire_many_for(1, timeout)
    }

    /// Like [`acquire`](Self::acquire), but gives up at `deadline`.
    #[track_caller]
    pub fn try_acquire_until(&self, deadline: Instant) -> Option<SemaphorePermit<'_>> {
        self.try_acquire_many_until(1, deadline)
    }

    /// Like [`acquire_owned`](Self::acquire_owned), but gives up after `timeout`.
    #[track_caller]
    pub fn try_acquire_owned_for(
        self: Arc<Self>,
        timeout: Duration,
    ) -> Option<OwnedSemaphorePermit> {
        self.acquire_owned_within(1, deadline_after(timeout))
    }

    /// Like [`acquire_owned`](Self::acquire_owned), but gives up at `deadline`.
    #[track_caller]
    pub fn try_acquire_owned_until(
        self: Arc<Self>,
        deadline: Instant,
    ) -> Option<OwnedSemaphorePermit> {
        self.acquire_owned_within(1, Some(deadline))
    }

    /// Like [`acquire_many`](Self::acquire_many), but gives up after `timeout`.
    #[track_caller]
    pub fn try_acquire_many_for(
        &self,
        count: usize,
        timeout: Duration,
    ) -> Option<SemaphorePermit<'_>> {
        self.acquire_with(count, || deadline_after(timeout))
    }

    /// Like [`acquire_many`](Self::acquire_many), but gives up at `deadline`.
    #[track_caller]
    pub fn try_acquire_many_until(
        &self,
        count: usize,
        deadline: Instant,
    ) -> Option<SemaphorePermit<'_>> {
        self.acquire_with(count, || Some(deadline))
    }

    #[track_caller]
    pub(crate) fn acquire_owned_within(
        self: Arc<Self>,
        count: usize,
        limit: impl Limit,
    ) -> Option<OwnedSemaphorePermit> {
        let count = self.acquire_with(count, || limit)?.into_count();
        Some(OwnedSemaphorePermit(self, count))
    }

    #[track_caller]
    pub(crate) fn acquire_with<L: Limit>(
        &self,
        count: usize,
        limit: impl FnOnce() -> L,
    ) -> Option<SemaphorePermit<'_>> {
        if let Some(permit) = self.try_acquire_many(count) {
            return Some(permit);
        }
        let (count, operation) = (count as u64, Operation::begin());
        let is_taken = self.wait(count, limit());
        is_taken.then(|| self.permit(operation, count))
    }

    #[track_caller]
    fn wait(&self, count: u64, limit: impl Limit) -> bool {
        // The list stays locked from before `WAITING` is set until we are in it. A release that
        // sees the bit therefore finds us there.
        let waiters = self.waiters.lock();
        let step = |word| after_taking(word, count).or(Some(word | WAITING));
        let before = self.word.fetch_update(Acquire, Relaxed, step);
        if before.is_ok_and(|word| after_taking(word, count).is_some()) {
            return true;
        }
        let waiter = waiters.enqueue(count, |waiters, served| {
            // Even with nothing to give back, our leaving may let in smaller requests behind us.
            self.release_to_waiters(waiters, if served == Served::Yes { count } else { 0 });
        });
        waiter.wait("semaphore", limit)
    }

    /// Makes `count` new permits.
    ///
    /// # Panics
    /// If there would be more than [`MAX_PERMITS`](Self::MAX_PERMITS).
    #[track_caller]
    pub fn add_permits(&self, count: usize) {
        let count = within_limit(count);
        let add = |total| Some(total + count).filter(|&sum| sum <= Self::MAX_PERMITS as u64);
        let added = self.total.fetch_update(Relaxed, Relaxed, add);
        assert!(added.is_ok(), "more than `Semaphore::MAX_PERMITS`");
        with_switch_points("add_permits", || self.release(count));
    }

    /// How many permits were free a moment ago.
    #[track_caller]
    pub fn available_permits(&self) -> usize {
        switch_point("available_permits");
        (self.word.load(Relaxed) / ONE) as usize
    }

    fn release(&self, count: u64) {
        let operation = Operation::begin();
        if let Some(operation) = operation.as_ref().filter(|_| count > 0) {
            let (object, permits) = (self.waiters.object(), saturate(count));
            operation.note(Action::Release { object, permits });
        }
        let add_if_no_waiters = |word| (word & WAITING == 0).then(|| word + count * ONE);
        if self
            .word
            .fetch_update(Release, Relaxed, add_if_no_waiters)
            .is_err()
        {
            self.release_to_waiters(self.waiters.lock(), count);
        }
    }

    /// Frees `count` permits, and serves the waiters for whom there are now enough.
    fn release_to_waiters(&self, mut waiters: WaitListGuard<u64>, count: u64) {
        let before = self.word.fetch_add(count * ONE, AcqRel);
        // The last waiter may have left before we got the list's lock.
        if before & WAITING == 0 {
            return;
        }
        // With `WAITING` set nobody else changes the word, so we can work on a copy and store it.
        let mut free = before / ONE + count;
        while let Some(left) = waiters
            .first_live()
            .and_then(|wanted| free.checked_sub(*wanted))
        {
            free = left;
            waiters.serve_first();
        }
        let waiting = if waiters.is_empty() { 0 } else { WAITING };
        self.word.store(free * ONE + waiting, Release);
    }
}

/// The word with `count` permits taken, if a newcomer may have them.
fn after_taking(word: u64, count: u64) -> Option<u64> {
    word.checked_sub(count * ONE)
        .filter(|_| word & WAITING == 0)
}

/// A count as a recording has it.
fn saturate(count: u64) -> u32 {
    u32::try_from(count).unwrap_or(u32::MAX)
}

#[track_caller]
const fn within_limit(count: usize) -> u64 {
    assert!(
        count <= Semaphore::MAX_PERMITS,
        "more than `Semaphore::MAX_PERMITS`"
    );
    count as u64
}

impl fmt::Debug for Semaphore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Semaphore")
            .field("available_permits", &self.available_permits())
            .finish_non_exhaustive()
    }
}

/// Permits of a [`Semaphore`], which go back to it when this is dropped.
#[derive(Debug)]
#[must_use = "the permits go back as soon as this is dropped"]
pub struct SemaphorePermit<'a>(&'a Semaphore, u64);

impl SemaphorePermit<'_> {
    /// Destroys the permits, so that the semaphore has fewer from now on.
    pub fn forget(self) {
        self.0.total.fetch_sub(self.into_count(), Relaxed);
    }

    fn into_count(self) -> u64 {
        std::mem::ManuallyDrop::new(self).1
    }
}

impl Drop for SemaphorePermit<'_> {
    fn drop(&mut self) {
        with_switch_points("release", || self.0.release(self.1));
    }
}

/// A [`SemaphorePermit`] that keeps its semaphore alive.
#[derive(Debug)]
#[must_use = "the permits go back as soon as this is dropped"]
pub struct OwnedSemaphorePermit(Arc<Semaphore>, u64);

impl OwnedSemaphorePermit {
    /// Destroys the permits, so that the semaphore has fewer from now on.
    pub fn forget(mut self) {
        SemaphorePermit(&self.0, std::mem::take(&mut self.1)).forget();
    }
}

impl Drop for OwnedSemaphorePermit {
    fn drop(&mut self) {
        with_switch_points("release", || self.0.release(self.1));
    }
}
