//! Go's mutex: newcomers may overtake the waiters, until one of those has starved.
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
//! A waiter that loses after more than [`STARVATION`] is marked as starving. An unlock then leaves
//! `LOCKED` set and serves that waiter, so nobody can come between. The mark moves down the list
//! until it is empty, or until the one served has not waited that long.
//!
//! No wake-up is lost, because whoever holds the list's lock leaves the word as the table says.
//! `CONTENDED` changes only under that lock, and is set only while `LOCKED` is: an unlock either
//! comes first and lets the waiter in, or sees the bit.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use super::platform::{AtomicU64, SPINS, now, pause};
use super::wait_list::{Locked, Served, WaitList};

pub(super) const LOCKED: u64 = 1;
const CONTENDED: u64 = 2;
/// The lowest bit of the word that the mutex leaves alone.
pub(super) const FIRST_FREE_BIT: u64 = 4;

const STARVATION: Duration = Duration::from_millis(1);

/// The lock inside a [`Mutex`](super::Mutex).
#[expect(missing_debug_implementations, reason = "users cannot name it")]
pub struct RawMutex {
    /// Each `Acquire` that sets `LOCKED` pairs with the `Release` that cleared it.
    pub(super) word: AtomicU64,
    waiters: WaitList<Contender>,
}

struct Contender {
    since: Instant,
    is_woken: bool,
    is_starving: bool,
}

impl Contender {
    fn has_waited_long(&self) -> bool {
        now() - self.since > STARVATION
    }
}

/// Whether an unlock lets newcomers compete with the first waiter.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fairness {
    Eventual,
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

    /// False if the deadline came first. If it unwinds, the lock is not held.
    #[inline]
    #[track_caller]
    pub(super) fn acquire(&self, reason: &'static str, deadline: Option<Instant>) -> bool {
        self.try_acquire() || self.acquire_contended(reason, deadline)
    }

    #[cold]
    #[track_caller]
    pub(super) fn acquire_contended(
        &self,
        reason: &'static str,
        deadline: Option<Instant>,
    ) -> bool {
        if self.spin() {
            return true;
        }
        let contender = Contender {
            since: now(),
            is_woken: false,
            is_starving: false,
        };
        let waiters = self.waiters.lock();
        if self.acquire_or_announce(0) {
            return true;
        }
        let place = waiters.join(contender, |waiters, served| self.give_up(waiters, served));
        place.wait_or_serve_self(reason, deadline, |me, others| self.compete(me, others))
    }

    /// Others have parked already if `CONTENDED` is set, so this holder is in no hurry.
    fn spin(&self) -> bool {
        for _ in 0..SPINS {
            pause();
            match self.word.load(Relaxed) & (LOCKED | CONTENDED) {
                0 if self.try_acquire() => return true,
                0 | LOCKED => {}
                _ => break,
            }
        }
        false
    }

    /// Takes the lock and sets the bits `also`, or else has its holder look at the list.
    fn acquire_or_announce(&self, also: u64) -> bool {
        let step = |word| match word & LOCKED {
            0 => Some(word | LOCKED | also),
            _ => Some(word | CONTENDED),
        };
        (self.word.fetch_update(Acquire, Relaxed, step)).is_ok_and(|before| before & LOCKED == 0)
    }

    /// A waiter's try at the lock, if it is its turn.
    fn compete(&self, me: &mut Contender, others: usize) -> bool {
        if !std::mem::take(&mut me.is_woken) {
            return false;
        }
        let has_won = self.acquire_or_announce(if others > 0 { CONTENDED } else { 0 });
        me.is_starving = !has_won && me.has_waited_long();
        has_won
    }

    /// Passes on the lock or the wake-up that a departing waiter may have been given.
    fn give_up(&self, mut waiters: Locked<Contender>, served: Served) {
        let announce = |word| (word & LOCKED != 0).then_some(word | CONTENDED);
        if served == Served::Yes {
            self.pass_on(waiters, Fairness::Eventual);
        } else if self.word.fetch_update(Relaxed, Relaxed, announce).is_err() {
            wake_first(&mut waiters);
        }
    }

    /// The caller holds the lock. This never waits or unwinds.
    #[inline]
    pub(super) fn release(&self, fairness: Fairness) {
        let alone = || (self.word).compare_exchange(LOCKED, 0, Release, Relaxed);
        // A strict unlock must also find a waiter that has been woken, which the word does not show.
        if fairness == Fairness::Strict || alone().is_err() {
            self.release_contended(fairness);
        }
    }

    #[cold]
    fn release_contended(&self, fairness: Fairness) {
        let quietly = |word| (word & CONTENDED == 0).then_some(word & !LOCKED);
        if fairness == Fairness::Strict
            || self.word.fetch_update(Release, Relaxed, quietly).is_err()
        {
            self.pass_on(self.waiters.lock(), fairness);
        }
    }

    fn pass_on(&self, mut waiters: Locked<Contender>, fairness: Fairness) {
        let is_owed = |first: &&mut Contender| first.is_starving || fairness == Fairness::Strict;
        let Some(heir) = waiters.first().filter(is_owed) else {
            self.word.fetch_and(!(LOCKED | CONTENDED), Release);
            return wake_first(&mut waiters);
        };
        let starvation_lasts = heir.is_starving && heir.has_waited_long();
        // The list's lock carries what the holder wrote to the heir.
        waiters.serve_first();
        if let Some(next) = waiters.first() {
            next.is_starving = starvation_lasts;
            self.word.fetch_or(CONTENDED, Relaxed);
        } else {
            self.word.fetch_and(!CONTENDED, Relaxed);
        }
    }
}

fn wake_first(waiters: &mut Locked<Contender>) {
    if let Some(first) = waiters.first()
        && !std::mem::replace(&mut first.is_woken, true)
    {
        waiters.wake_first();
    }
}
