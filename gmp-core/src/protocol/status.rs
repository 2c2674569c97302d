//! The state of a G, and with it park and ready.
//!
//! ```text
//!       begin               claim                finish
//! Dead -------> Runnable ----------> Running --------------> Dead
//!                ^  ^                |  |  ^
//!                |  '--- requeue ----'  |  '--> Syscall (enter, exit)
//!                |                      | park
//!                '------ wake ----- Waiting
//! ```
//!
//! Whoever claims a [`Ticket`] owns the G, its stack included, until they park,
//! requeue or finish it. There are two kinds:
//!
//! - An *open* ticket names a serial number in the state word. It may be copied,
//!   since one claim voids the rest. That is how `join` runs a G that a queue
//!   still holds, how a thief takes a run-next G, and how a suspended thread
//!   wakes itself. The serial number never goes back, also when the word passes
//!   to a new G, so an old ticket stays void.
//! - A *sole* ticket is ownership that is passed on by hand. The word goes on
//!   saying `OWNED`, so making and claiming one takes no read-modify-write.
//!
//! No wake-up is lost because `park` and `wake` both rewrite the word, so one
//! of them comes first. If `park` does, `wake` finds `WAITING` and gets the
//! ticket. If `wake` does, it leaves a token, and `park` gets the ticket.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::sync::{AtomicU8, AtomicU64, jitter, overwrite};

const DEAD: u64 = 0;
const OWNED: u64 = 1;
const WAITING: u64 = 2;
const OPEN: u64 = 3;
const STATE: u64 = 0b11;
/// The open ticket is the G's first.
const FRESH: u64 = 1 << 2;
const TOKEN: u64 = 1 << 3;
const INTERRUPTED: u64 = 1 << 4;
const MARKS: u64 = TOKEN | INTERRUPTED;
const ONE_SERIAL: u64 = 1 << 5;
const SERIAL: u64 = !(ONE_SERIAL - 1);

// What the owner does with an `OWNED` G.
const RUNNING: u8 = 0;
const QUEUED: u8 = 1;
const IN_SYSCALL: u8 = 2;

/// What a goroutine is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum State {
    /// Ready, and waiting for a P.
    Runnable,
    /// On a thread.
    Running,
    /// Parked until something wakes it.
    Waiting,
    /// On a thread, inside an announced call.
    Syscall,
    /// Ended.
    Dead,
}

/// The right to run a G once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ticket(pub(crate) u64);

impl Ticket {
    /// Whoever is given this must not copy it.
    pub(crate) const SOLE: Self = Self(OWNED);
}

/// Names one stay in `Waiting`, so that a timer cannot end a later one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Wait(u64);

pub(crate) enum Parked {
    Asleep(Wait),
    /// A wake-up came first; the G is runnable.
    Woken(Ticket),
}

/// All zeroes is a dead G.
#[derive(Default)]
pub(crate) struct Status {
    word: AtomicU64,
    /// Only the owner writes this. Apart from `word` it costs a plain store.
    phase: AtomicU8,
    /// For the latency histogram. It is here because it fits in the padding.
    pub(crate) ready_at: AtomicU32,
}

impl Status {
    pub(crate) fn state(&self) -> State {
        match (self.word.load(Acquire) & STATE, self.phase.load(Relaxed)) {
            (DEAD, _) => State::Dead,
            (WAITING, _) => State::Waiting,
            (OPEN, _) | (_, QUEUED) => State::Runnable,
            (_, IN_SYSCALL) => State::Syscall,
            _ => State::Running,
        }
    }

    /// Pairs with `finish`, which is the last that a G's M does with it.
    #[inline]
    pub(crate) fn is_dead(&self) -> bool {
        self.word.load(Acquire) & STATE == DEAD
    }

    #[inline]
    pub(crate) fn honours(&self, ticket: Ticket) -> bool {
        self.word.load(Relaxed) & !MARKS == ticket.0 || ticket == Ticket::SOLE
    }

    /// Every wake-up changes the serial number, and a visit does not.
    pub(crate) fn is_in(&self, wait: Wait) -> bool {
        self.word.load(Relaxed) & SERIAL == wait.0 & SERIAL
    }

    /// `Dead` to `Runnable`, for a new G. Publishes it to whoever claims it.
    #[inline]
    pub(crate) fn begin(&self) -> Ticket {
        let before = self.word.load(Relaxed);
        assert!(before & STATE == DEAD, "a G began over another");
        let first = open_after(before) | FRESH;
        // Nobody else writes a dead word.
        self.word.store(first, Release);
        Ticket(first)
    }

    /// `Runnable` to `Running`. Acquires what the last owner released.
    #[inline]
    pub(crate) fn claim(&self, ticket: Ticket) -> bool {
        if ticket == Ticket::SOLE {
            self.shift_phase(QUEUED, RUNNING);
            return true;
        }
        jitter();
        let claim = |word| (word & !MARKS == ticket.0).then_some(word & !(STATE | FRESH) | OWNED);
        self.word.fetch_update(Acquire, Relaxed, claim).is_ok()
    }

    /// `Running` to `Runnable`, with a sole ticket.
    #[inline]
    pub(crate) fn requeue(&self) -> Ticket {
        self.shift_phase(RUNNING, QUEUED);
        Ticket::SOLE
    }

    /// `Running` to `Runnable`, with an open ticket.
    pub(crate) fn offer(&self) -> Ticket {
        let before = self.word.fetch_add(ONE_SERIAL + OPEN - OWNED, Release);
        expect_owned(before);
        ticket_after(before)
    }

    /// `Running` to `Waiting`, or to `Runnable` if that uses up the token.
    #[inline]
    pub(crate) fn park(&self) -> Parked {
        jitter();
        let park = |word| match word & TOKEN {
            0 => Some(word + WAITING - OWNED),
            _ => Some(open_after(word & !TOKEN)),
        };
        let (Ok(before) | Err(before)) = self.word.fetch_update(AcqRel, Relaxed, park);
        expect_owned(before);
        match before & TOKEN {
            0 => Parked::Asleep(Wait(before & SERIAL | WAITING)),
            _ => Parked::Woken(ticket_after(before)),
        }
    }

    /// Whether there is a token or an interruption to look at before a park.
    #[inline]
    pub(crate) fn is_marked(&self) -> bool {
        self.word.load(Relaxed) & MARKS != 0
    }

    /// Uses up the token, if there is one, to spare the G a switch.
    pub(crate) fn take_token(&self) -> bool {
        // The Acquire pairs with `wake`.
        self.word.fetch_and(!TOKEN, Acquire) & TOKEN != 0
    }

    /// `Waiting` to `Runnable`. A G in any other live state gets the token.
    #[inline]
    pub(crate) fn wake(&self) -> Option<Ticket> {
        self.wake_into(open_after).map(ticket_after)
    }

    /// As `wake`, with a sole ticket: for a waker that will run the G itself.
    #[inline]
    pub(crate) fn wake_for_me(&self) -> Option<Ticket> {
        self.wake_into(|word| word + ONE_SERIAL + OWNED - WAITING)?;
        Some(self.requeue())
    }

    #[inline(always)]
    fn wake_into(&self, woken: impl Fn(u64) -> u64) -> Option<u64> {
        jitter();
        let wake = |word| match word & STATE {
            WAITING => Some(woken(word)),
            DEAD => None,
            _ => Some(word | TOKEN),
        };
        let before = self.word.fetch_update(AcqRel, Relaxed, wake).ok()?;
        (before & STATE == WAITING).then_some(before)
    }

    /// `Waiting` to `Runnable`, unless something else has ended this wait.
    pub(crate) fn end_wait(&self, wait: Wait) -> Option<Ticket> {
        let wake = |word: u64| match word & !MARKS {
            now if now == wait.0 => Some(open_after(word)),
            visited if visited == wait.0 + OWNED - WAITING => Some(word | TOKEN),
            _ => None,
        };
        let before = self.word.fetch_update(AcqRel, Relaxed, wake).ok()?;
        (before & STATE == WAITING).then(|| ticket_after(before))
    }

    /// Makes the caller the owner of a waiting G, whose wait goes on. `park` ends the visit.
    pub(crate) fn begin_visit(&self) -> bool {
        let visit = |word| (word & STATE == WAITING).then(|| word + OWNED - WAITING);
        self.word.fetch_update(Acquire, Relaxed, visit).is_ok()
    }

    /// `Running` to `Dead`. A mark that this overwrites has nobody left to reach.
    #[inline]
    pub(crate) fn finish(&self) {
        let before = self.word.load(Relaxed);
        expect_owned(before);
        jitter();
        overwrite(&self.word, before & SERIAL, Release);
    }

    #[inline]
    pub(crate) fn enter_syscall(&self) {
        self.shift_phase(RUNNING, IN_SYSCALL);
    }

    #[inline]
    pub(crate) fn exit_syscall(&self) {
        self.shift_phase(IN_SYSCALL, RUNNING);
    }

    /// The ticket of a G that has yet to start.
    pub(crate) fn first_ticket(&self) -> Option<Ticket> {
        // Pairs with `begin`.
        let word = self.word.load(Acquire);
        (word & FRESH != 0).then_some(Ticket(word & !MARKS))
    }

    /// Marks a live G for shutdown, if `is_wanted` says that it is still the
    /// same G. The `wake` that must follow publishes the mark.
    pub(crate) fn interrupt(&self, is_wanted: impl Fn() -> bool) {
        let mark = |word| (word & STATE != DEAD && is_wanted()).then_some(word | INTERRUPTED);
        let _ = self.word.fetch_update(Acquire, Acquire, mark);
    }

    #[inline]
    pub(crate) fn is_interrupted(&self) -> bool {
        self.word.load(Relaxed) & INTERRUPTED != 0
    }

    /// Where a dead word has counted to.
    pub(crate) fn serial(&self) -> u64 {
        self.word.load(Relaxed) & SERIAL
    }

    /// Lets a dead word that was wiped count on from `serial`.
    pub(crate) fn restore(&self, serial: u64) {
        self.word.store(serial & SERIAL, Relaxed);
    }

    #[inline]
    fn shift_phase(&self, from: u8, to: u8) {
        assert!(self.phase.load(Relaxed) == from, "a G skipped a state");
        self.phase.store(to, Relaxed);
    }
}

#[inline]
fn open_after(word: u64) -> u64 {
    (word | OPEN) + ONE_SERIAL
}

#[inline]
fn ticket_after(word: u64) -> Ticket {
    Ticket(open_after(word) & !MARKS)
}

#[inline]
fn expect_owned(word: u64) {
    assert!(word & STATE == OWNED, "a G stopped that was not running");
}
