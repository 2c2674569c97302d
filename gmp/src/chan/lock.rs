//! The lock of a channel: one compare-and-swap to take it, a plain store to release it.
//!
//! It is free or taken, and keeps no list of sleepers, so there is no wake-up to lose: a thread
//! that finds it taken backs off and looks again. That suits a lock under which nobody parks, runs
//! user code or is suspended by the monitor. The crate's `ShortLock` keeps sleepers, and so needs a
//! second read-modify-write to unlock, which every send and receive would pay for.
//!
//! Waking can run user code, so it is put off until the lock is free: see [`Wakeups`].

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};

use super::sync::{AtomicBool, NoSuspend, Ordering, UnsafeCell, Waker, back_off};

pub(super) struct SpinLock<S: ?Sized> {
    taken: AtomicBool,
    state: UnsafeCell<S>,
}

// SAFETY: the state is reached only through a `Guard`, and there is one at a time.
unsafe impl<S: ?Sized + Send> Sync for SpinLock<S> {}

impl<S> SpinLock<S> {
    pub(super) fn new(state: S) -> Self {
        Self {
            taken: AtomicBool::new(false),
            state: UnsafeCell::new(state),
        }
    }
}

impl<S: ?Sized> SpinLock<S> {
    #[inline]
    pub(super) fn lock(&self) -> Guard<'_, S> {
        let no_suspend = NoSuspend::new();
        if !try_take(&self.taken) {
            take_contended(&self.taken);
        }
        Guard {
            lock: self,
            _no_suspend: no_suspend,
            _borrow: PhantomData,
        }
    }

    /// Tells locks apart, and gives the order in which to take several.
    pub(super) fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}

#[inline]
fn try_take(taken: &AtomicBool) -> bool {
    // Pairs with the store in `Guard::drop`.
    taken
        .compare_exchange(false, true, Ordering::Acquire, Ordering::Relaxed)
        .is_ok()
}

#[cold]
fn take_contended(taken: &AtomicBool) {
    let mut failures = 0;
    loop {
        back_off(failures);
        if !taken.load(Ordering::Relaxed) && try_take(taken) {
            return;
        }
        failures = failures.saturating_add(1);
    }
}

pub(super) struct Guard<'a, S: ?Sized> {
    lock: &'a SpinLock<S>,
    _no_suspend: NoSuspend,
    _borrow: PhantomData<&'a mut S>,
}

impl<S: ?Sized> Guard<'_, S> {
    /// The [`SpinLock::address`] of the lock that is held.
    pub(super) fn address(&self) -> usize {
        self.lock.address()
    }
}

impl<S: ?Sized> Deref for Guard<'_, S> {
    type Target = S;

    fn deref(&self) -> &S {
        // SAFETY: this is the only guard, and the result borrows it.
        self.lock.state.with_mut(|state| unsafe { &*state })
    }
}

impl<S: ?Sized> DerefMut for Guard<'_, S> {
    fn deref_mut(&mut self) -> &mut S {
        // SAFETY: this is the only guard, and the result borrows it exclusively.
        self.lock.state.with_mut(|state| unsafe { &mut *state })
    }
}

impl<S: ?Sized> Drop for Guard<'_, S> {
    #[inline]
    fn drop(&mut self) {
        // Pairs with the compare-and-swap in `try_take`.
        self.lock.taken.store(false, Ordering::Release);
    }
}

/// Wake-ups gathered under a lock and made on drop. Declare it before the lock's guard, so that
/// it is dropped after it: waking or dropping a future's waker runs user code.
#[derive(Default)]
pub(super) struct Wakeups {
    // Nearly every operation wakes one waiter at most, and so allocates nothing.
    // `flush` empties both, and stays small enough to inline without their drop glue.
    first: ManuallyDrop<Option<Waker>>,
    others: ManuallyDrop<Option<Vec<Waker>>>,
}

impl Wakeups {
    #[inline]
    pub(super) fn push(&mut self, waker: Waker) {
        match *self.first {
            None => *self.first = Some(waker),
            Some(_) => self.push_other(waker),
        }
    }

    /// Makes the wake-ups now. Unlike `drop(self)`, this moves nothing.
    #[inline]
    pub(super) fn flush(&mut self) {
        // The look before the `take` spares a store to the many operations that wake nobody.
        if self.first.is_some()
            && let Some(first) = self.first.take()
        {
            wake(first);
            if self.others.is_some() {
                self.wake_others();
            }
        }
    }

    #[cold]
    fn push_other(&mut self, waker: Waker) {
        self.others.get_or_insert_default().push(waker);
    }

    #[cold]
    fn wake_others(&mut self) {
        self.others
            .take()
            .into_iter()
            .flatten()
            .for_each(Waker::wake);
    }
}

/// Out of line, to keep every send and receive small.
#[inline(never)]
fn wake(waker: Waker) {
    waker.wake();
}

impl Drop for Wakeups {
    #[inline]
    fn drop(&mut self) {
        self.flush();
    }
}
