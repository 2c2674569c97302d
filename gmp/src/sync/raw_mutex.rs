//! Go's `sync.Mutex`: newcomers may overtake the waiters, until one of those has starved.
//!
//! | word | meaning |
//! |---|---|
//! | 0 | free; if there are waiters, the first has been woken |
//! | `LOCKED` | held; if there are waiters, the first has been woken |
//! | `LOCKED \| CONTENDED` | held, and the holder must look at the list when it unlocks |
//!
//! Normally an unlock frees the lock and wakes the first waiter, who keeps its place and competes
//! with whoever is running. Until it has tried, locks and unlocks cost what uncontended ones do.
//!
//! A waiter that loses after more than [`STARVATION`] is marked as starving. An unlock then hands
//! the lock off: it leaves `LOCKED` set and serves that waiter, so nobody can come between. The
//! mark moves down the list until that is empty, or until the one served has not waited that long.
//!
//! No wake-up is lost, because whoever holds the list's lock leaves the word as the table says.
//! `CONTENDED` changes only under that lock, and is set only while `LOCKED` is: an unlock either
//! comes first and lets the waiter in, or sees the bit.
//!
//! While the program is recorded or tested, a holder also sets `NOTED`. That sends its unlock to
//! the slow path, so the fast one need not ask about either.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};
use std::{fmt, mem};

use super::limit::Limit;
use super::platform::{Action, AtomicU64, Operation, SPINS, now, pause, with_switch_points};
use super::wait_list::{Served, WaitList, WaitListGuard};

pub(super) const LOCKED: u64 = 1;
const CONTENDED: u64 = 2;
const NOTED: u64 = 4;
/// The lowest bit of the word that the mutex leaves alone. A `RawRwLock` uses the rest.
pub(super) const FIRST_FREE_BIT: u64 = 8;

/// Go's `starvationThresholdNs`.
const STARVATION: Duration = Duration::from_millis(1);

/// The lock inside a [`Mutex`](super::Mutex), with the traits of [`lock_api`].
///
/// If a shutdown unwinds its [`lock`](lock_api::RawMutex::lock), the lock is held afterwards, as a
/// guard that locks again needs it to be. The timed methods unwind without the lock.
pub struct RawMutex {
    /// Each `Acquire` that sets `LOCKED` pairs with the `Release` that cleared it.
    pub(super) word: AtomicU64,
    waiters: WaitList<WaiterState>,
}

struct WaiterState {
    since: Instant,
    /// An unlock has woken it to compete, and it has not tried yet.
    is_woken: bool,
    is_starving: bool,
}

impl WaiterState {
    fn has_waited_long(&self) -> bool {
        now() - self.since > STARVATION
    }
}

/// Whether an unlock lets newcomers compete with the first waiter.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fairness {
    /// They may, unless it is starving.
    Eventual,
    /// They may not.
    Strict,
}

impl RawMutex {
    pub(super) const fn new() -> Self {
        Self {
            word: AtomicU64::new(0),
            waiters: WaitList::new(),
        }
    }

    pub(super) fn is_held(&self) -> bool {
        self.word.load(Relaxed) & LOCKED != 0
    }

    #[inline]
    pub(super) fn try_acquire(&self) -> bool {
        self.word.fetch_or(LOCKED, Acquire) & LOCKED == 0
    }

    /// As `try_acquire`, and a step of a recording.
    #[inline]
    pub(super) fn try_acquire_noted(&self) -> bool {
        let operation = Operation::begin();
        let is_held = self.try_acquire();
        if let Some(operation) = operation.filter(|_| is_held) {
            self.note_lock(&operation);
        }
        is_held
    }

    /// False if the limit came first. If it unwinds, the lock is not held.
    #[inline]
    #[track_caller]
    pub(super) fn acquire(&self, reason: &'static str, limit: impl Limit) -> bool {
        self.acquire_in(Operation::begin(), reason, || limit)
    }

    /// As `acquire`, for a caller that has looked for a recording.
    #[inline(always)]
    #[track_caller]
    pub(super) fn acquire_in<L: Limit>(
        &self,
        operation: Option<Operation>,
        reason: &'static str,
        limit: impl FnOnce() -> L,
    ) -> bool {
        match operation {
            None => self.try_acquire() || self.acquire_contended(reason, limit()),
            Some(operation) => self.acquire_noted(operation, reason, limit()),
        }
    }

    #[cold]
    #[track_caller]
    fn acquire_noted(&self, operation: Operation, reason: &'static str, limit: impl Limit) -> bool {
        let is_held = self.try_acquire() || self.acquire_contended(reason, limit);
        if is_held {
            self.note_lock(&operation);
        }
        is_held
    }

    #[cold]
    fn note_lock(&self, operation: &Operation) {
        self.word.fetch_or(NOTED, Relaxed);
        let (object, shared) = (self.object(), false);
        operation.note(Action::Lock { object, shared });
    }

    pub(super) fn object(&self) -> u64 {
        self.waiters.object()
    }

    /// Go's `lockSlow`.
    #[cold]
    #[track_caller]
    pub(super) fn acquire_contended(&self, reason: &'static str, limit: impl Limit) -> bool {
        // Most locks are held for less time than a park and a wake-up take.
        if self.spin() {
            return true;
        }
        let state = WaiterState {
            since: now(),
            is_woken: false,
            is_starving: false,
        };
        // The list stays locked from before `CONTENDED` is set until we are in it. An unlock that
        // sees the bit therefore finds us there.
        let waiters = self.waiters.lock();
        if self.acquire_or_mark_contended(0) {
            return true;
        }
        let waiter = waiters.enqueue(state, |waiters, served| self.give_up(waiters, served));
        if waiter.wait_or_serve_self(reason, limit, |me, others| self.compete(me, others)) {
            return true;
        }
        // The limit has passed, but the lock may have been free for long: an unlock wakes only the
        // first waiter, and that one may not have run yet.
        self.try_acquire()
    }

    fn spin(&self) -> bool {
        for _ in 0..SPINS {
            pause();
            match self.word.load(Relaxed) & (LOCKED | CONTENDED) {
                0 if self.try_acquire() => return true,
                0 | LOCKED => {}
                // Others have given up spinning and parked, so this holder is a slow one.
                _ => break,
            }
        }
        false
    }

    /// Takes the lock and sets the bits `also`, or else makes its holder look at the list.
    fn acquire_or_mark_contended(&self, also: u64) -> bool {
        let step = |word| match word & LOCKED {
            0 => Some(word | LOCKED | also),
            _ => Some(word | CONTENDED),
        };
        let before = self.word.fetch_update(Acquire, Relaxed, step);
        before.is_ok_and(|before| before & LOCKED == 0)
    }

    /// A waiter's try at the lock, under the list's lock.
    fn compete(&self, me: &mut WaiterState, others: usize) -> bool {
        // A waiter that woke for another reason must not overtake those ahead of it.
        if !mem::take(&mut me.is_woken) {
            return false;
        }
        // The unlock that woke us cleared `CONTENDED`. Unless we set it again for the others, our
        // own unlock would not wake them.
        let has_won = self.acquire_or_mark_contended(if others > 0 { CONTENDED } else { 0 });
        me.is_starving = !has_won && me.has_waited_long();
        has_won
    }

    /// Passes on the lock or the wake-up that a departing waiter may have been given.
    fn give_up(&self, mut waiters: WaitListGuard<WaiterState>, served: Served) {
        if served == Served::Yes {
            // It was handed off to us, so we hand it off too, and a fair mutex stays fair.
            return self.unlock_with_waiters(waiters, Fairness::Strict);
        }
        // We may be the waiter that was woken, on whom the others rely. If the lock is held, its
        // holder must now wake one of them. If it is free, we must.
        let mark = |word| (word & LOCKED != 0).then_some(word | CONTENDED);
        if self.word.fetch_update(Relaxed, Relaxed, mark).is_err() {
            wake_first(&mut waiters);
        }
    }

    /// The caller holds the lock. This never waits or unwinds.
    #[inline]
    pub(super) fn release(&self, fairness: Fairness) {
        // A strict unlock must also find a waiter that has been woken, which the word does not show.
        if fairness == Fairness::Strict || !self.release_if_uncontended() {
            self.release_contended(fairness);
        }
    }

    /// Unlocks unless any other bit of the word is set.
    #[inline]
    pub(super) fn release_if_uncontended(&self) -> bool {
        let before = self.word.compare_exchange(LOCKED, 0, Release, Relaxed);
        before.is_ok()
    }

    /// Go's `unlockSlow`.
    #[cold]
    fn release_contended(&self, fairness: Fairness) {
        if self.word.load(Relaxed) & NOTED != 0 {
            return with_switch_points("unlock", || self.release_noted(fairness));
        }
        // The fast path also fails for the bits of a `RawRwLock`, with nobody waiting here.
        let unlock = |word| (word & CONTENDED == 0).then_some(word & !LOCKED);
        if fairness == Fairness::Strict || self.word.fetch_update(Release, Relaxed, unlock).is_err()
        {
            self.unlock_with_waiters(self.waiters.lock(), fairness);
        }
    }

    fn release_noted(&self, fairness: Fairness) {
        let operation = Operation::begin();
        if let Some(operation) = &operation {
            let (object, shared) = (self.object(), false);
            operation.note(Action::Unlock { object, shared });
        }
        self.word.fetch_and(!NOTED, Relaxed);
        self.release(fairness);
    }

    fn unlock_with_waiters(&self, mut waiters: WaitListGuard<WaiterState>, fairness: Fairness) {
        let hands_off =
            |first: &&mut WaiterState| first.is_starving || fairness == Fairness::Strict;
        let Some(first) = waiters.first_live().filter(hands_off) else {
            // `CONTENDED` goes too, so that unlocks are fast until the waiter has tried.
            self.word.fetch_and(!(LOCKED | CONTENDED), Release);
            return wake_first(&mut waiters);
        };
        let starvation_lasts = first.is_starving && first.has_waited_long();
        // `LOCKED` stays set. The list's lock publishes what we wrote to the new holder.
        waiters.serve_first();
        // The new holder does not touch the word, so we leave it right for that one's unlock.
        if let Some(next) = waiters.first_live() {
            next.is_starving = starvation_lasts;
            self.word.fetch_or(CONTENDED, Relaxed);
        } else {
            self.word.fetch_and(!CONTENDED, Relaxed);
        }
    }
}

/// Wakes the first waiter to compete for the lock, unless it is on its way already.
fn wake_first(waiters: &mut WaitListGuard<WaiterState>) {
    if let Some(first) = waiters.first_live()
        && !mem::replace(&mut first.is_woken, true)
    {
        waiters.wake_first();
    }
}

impl fmt::Debug for RawMutex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RawMutex").finish_non_exhaustive()
    }
}

/// The lock inside a [`FairMutex`](super::FairMutex): a [`RawMutex`] that is always unlocked fairly.
#[derive(Debug)]
pub struct RawFairMutex(pub(super) RawMutex);

impl RawFairMutex {
    pub(super) const fn new() -> Self {
        Self(RawMutex::new())
    }

    /// The caller holds the lock.
    #[inline]
    pub(super) fn release(&self) {
        // No waiter of this mutex is ever woken to compete, so `CONTENDED` shows them all.
        if !self.0.release_if_uncontended() {
            self.0.release(Fairness::Strict);
        }
    }
}
