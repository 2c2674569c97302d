//! The state of a P, which decides who may touch its private half.
//!
//! ```text
//!         acquire               lend
//! Idle ------------> Scheduling -----> Running <---> Syscall
//!  ^ ^ <------------   |       <-----   |  ^
//!  | |    release      | retire reclaim |  '---> Visited (by a thief, and back)
//!  | '--- retake ------|----------------'
//!  '----- acquire -- Dead
//! ```
//!
//! | state | the private half belongs to |
//! |---|---|
//! | `Scheduling` | the one [`Held`] |
//! | `Visited` | the closure given to [`Lease::visit`] |
//! | any other | nobody |
//!
//! An M that runs a G has only lent its P out to that G, and must reclaim it
//! for every runtime call. So the monitor can retake a P at any moment outside
//! such a call, with no help from the G. Each retake or release changes the
//! serial number, which voids the old holder's [`Loan`].
//!
//! Nobody sleeps on this word: whoever makes a P idle passes it on through
//! `idle`, and a visit lasts a few instructions.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::sync::{AtomicU64, UnsafeCell, yield_now};

const IDLE: u64 = 0;
const SCHEDULING: u64 = 1;
const RUNNING: u64 = 2;
const SYSCALL: u64 = 3;
const VISITED: u64 = 4;
const DEAD: u64 = 5;
const STATE: u64 = 0b111;
const ONE_SERIAL: u64 = 1 << 3;

/// Names one M's tenure of a P.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Loan(pub(crate) u64);

impl Loan {
    /// A loan fits in this many bits, which leaves room for the number of its P.
    pub(crate) const BITS: u32 = 51;
}

fn next_serial(word: u64) -> u64 {
    ((word & !STATE) + ONE_SERIAL) & ((1 << Loan::BITS) - 1)
}

pub(crate) struct Lease<T> {
    word: AtomicU64,
    private: UnsafeCell<T>,
}

// SAFETY: the word lets one thread at a time reach `private`, as a mutex does.
unsafe impl<T: Send> Sync for Lease<T> {}

impl<T> Lease<T> {
    pub(crate) fn new(private: T) -> Self {
        Self {
            word: AtomicU64::new(IDLE),
            private: UnsafeCell::new(private),
        }
    }

    pub(crate) fn is_idle(&self) -> bool {
        matches!(self.word.load(Relaxed) & STATE, IDLE | DEAD)
    }

    pub(crate) fn is_dead(&self) -> bool {
        self.word.load(Relaxed) & STATE == DEAD
    }

    /// Whether the tenure that `loan` names still lasts.
    pub(crate) fn honours(&self, loan: Loan) -> bool {
        self.word.load(Relaxed) & !STATE == loan.0
    }

    /// `Idle` or `Dead` to `Scheduling`, for the M that was handed this P.
    pub(crate) fn acquire(&self) -> Held<'_, T> {
        let acquire =
            |word| matches!(word & STATE, IDLE | DEAD).then(|| word & !STATE | SCHEDULING);
        // Like every Acquire here, it pairs with the store that ends a `Held`.
        let before = self.word.fetch_update(Acquire, Relaxed, acquire);
        self.held(before.expect("a P was handed to two Ms") & !STATE)
    }

    /// `Running` to `Scheduling`, unless the P was retaken.
    #[inline]
    pub(crate) fn reclaim(&self, loan: Loan) -> Option<Held<'_, T>> {
        self.shift(loan, RUNNING, SCHEDULING)
            .then(|| self.held(loan.0))
    }

    /// `Running` to `Syscall`, unless the P was retaken.
    #[inline]
    pub(crate) fn enter_syscall(&self, loan: Loan) -> bool {
        self.shift(loan, RUNNING, SYSCALL)
    }

    /// `Syscall` to `Running`, unless the P was retaken.
    #[inline]
    pub(crate) fn exit_syscall(&self, loan: Loan) -> bool {
        self.shift(loan, SYSCALL, RUNNING)
    }

    /// `Running` or `Syscall` to `Idle`. The caller must pass the P on.
    pub(crate) fn retake(&self, loan: Loan) -> bool {
        self.end_loan(|word| word == loan.0 | RUNNING || word == loan.0 | SYSCALL)
    }

    /// `Syscall` to `Idle`, whoever holds the P. The caller must pass it on.
    pub(crate) fn retake_from_syscall(&self) -> bool {
        self.end_loan(|word| word & STATE == SYSCALL)
    }

    /// Reaches into a P whose M is busy with a G.
    pub(crate) fn visit<R>(&self, visitor: impl FnOnce(&mut T) -> R) -> Option<R> {
        let visit =
            |word| matches!(word & STATE, RUNNING | SYSCALL).then(|| word & !STATE | VISITED);
        let before = self.word.fetch_update(Acquire, Relaxed, visit).ok()?;
        // SAFETY: we moved the word to `Visited`, and only we move it on.
        let result = self.private.with_mut(|p| visitor(unsafe { &mut *p }));
        self.word.store(before, Release);
        Some(result)
    }

    fn end_loan(&self, wanted: impl Fn(u64) -> bool) -> bool {
        let end = |word| wanted(word).then(|| next_serial(word) | IDLE);
        // Relaxed: a read-modify-write carries the lender's release onward.
        self.word.fetch_update(Relaxed, Relaxed, end).is_ok()
    }

    #[inline]
    fn shift(&self, loan: Loan, from: u64, to: u64) -> bool {
        loop {
            match (self.word).compare_exchange(loan.0 | from, loan.0 | to, Acquire, Relaxed) {
                Ok(_) => return true,
                Err(word) if word == loan.0 | VISITED => yield_now(),
                Err(_) => return false,
            }
        }
    }

    #[inline]
    fn held(&self, serial: u64) -> Held<'_, T> {
        Held {
            lease: self,
            serial,
            access: PhantomData,
        }
    }
}

/// A P in `Scheduling`.
#[must_use = "a P that is neither lent nor released is lost"]
pub(crate) struct Held<'a, T> {
    lease: &'a Lease<T>,
    serial: u64,
    access: PhantomData<&'a mut T>,
}

impl<T> Held<'_, T> {
    #[inline]
    pub(crate) fn loan(&self) -> Loan {
        Loan(self.serial)
    }

    /// `Scheduling` to `Running`.
    #[inline]
    pub(crate) fn lend(self) {
        self.lease.word.store(self.serial | RUNNING, Release);
    }

    /// `Scheduling` to `Idle`. The caller must pass the P on.
    pub(crate) fn release(self) {
        (self.lease.word).store(next_serial(self.serial) | IDLE, Release);
    }

    /// `Scheduling` to `Dead`.
    pub(crate) fn retire(self) {
        (self.lease.word).store(next_serial(self.serial) | DEAD, Release);
    }
}

impl<T> Deref for Held<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the word stays at `Scheduling` until this `Held` is consumed.
        self.lease.private.with_mut(|p| unsafe { &*p })
    }
}

impl<T> DerefMut for Held<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as in `deref`, and there is one `Held` at a time.
        self.lease.private.with_mut(|p| unsafe { &mut *p })
    }
}
