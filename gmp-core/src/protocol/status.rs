//! The state of a G, and with it park and ready.
//!
//! ```text
//!             claim                 finish
//! Runnable ----------> Running --------------> Dead
//!   ^  ^               |  |  ^
//!   |  '--- requeue ---'  |  '--> Syscall (enter, exit)
//!   |                     | park
//!   '------ wake ----- Waiting
//! ```
//!
//! One word holds the state, a wake-up token and a ticket number. Every move
//! to `Runnable` issues a new [`Ticket`], and whoever claims that ticket owns
//! the G, its stack included, until they park, requeue or finish it. Copies of
//! a ticket are harmless, since one claim voids the rest. That is how `join`
//! runs a G that a queue still holds, and how a suspended thread wakes itself.
//!
//! No wake-up is lost because `park` and `wake` both rewrite the word, so one
//! of them comes first. If `park` does, `wake` finds `Waiting` and gets the
//! ticket. If `wake` does, it leaves the token, and `park` gets the ticket.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::sync::{AtomicBool, AtomicU64};

const RUNNABLE: u64 = 0;
const RUNNING: u64 = 1;
const WAITING: u64 = 2;
const DEAD: u64 = 3;
const STATE: u64 = 0b11;
const TOKEN: u64 = 1 << 2;
const INTERRUPTED: u64 = 1 << 3;
const ONE_TICKET: u64 = 1 << 4;
const TICKET: u64 = !(ONE_TICKET - 1);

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
    /// The ticket that a G is born with.
    pub(crate) const FIRST: Self = Self(0);
}

/// Names one stay in `Waiting`, so that a timer cannot end a later one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Wait(u64);

pub(crate) enum Parked {
    Asleep(Wait),
    /// A wake-up came first; the G is runnable.
    Woken(Ticket),
}

pub(crate) struct Status {
    word: AtomicU64,
    /// Only the owner writes this. Apart from `word` it costs a plain store.
    in_syscall: AtomicBool,
}

impl Status {
    pub(crate) fn new() -> Self {
        Self {
            word: AtomicU64::new(RUNNABLE),
            in_syscall: AtomicBool::new(false),
        }
    }

    pub(crate) fn state(&self) -> State {
        match self.word.load(Acquire) & STATE {
            RUNNABLE => State::Runnable,
            RUNNING if self.in_syscall.load(Relaxed) => State::Syscall,
            RUNNING => State::Running,
            WAITING => State::Waiting,
            _ => State::Dead,
        }
    }

    #[inline]
    pub(crate) fn honours(&self, ticket: Ticket) -> bool {
        self.word.load(Relaxed) & (TICKET | STATE) == ticket.0 | RUNNABLE
    }

    pub(crate) fn is_in(&self, wait: Wait) -> bool {
        self.word.load(Relaxed) & (TICKET | STATE) == wait.0 | WAITING
    }

    /// `Runnable` to `Running`. Acquires what the last owner released in
    /// `park` or `requeue`.
    #[inline]
    pub(crate) fn claim(&self, ticket: Ticket) -> bool {
        let claim = |word| (word & (TICKET | STATE) == ticket.0 | RUNNABLE).then(|| word | RUNNING);
        self.word.fetch_update(Acquire, Relaxed, claim).is_ok()
    }

    /// `Running` to `Runnable`.
    #[inline]
    pub(crate) fn requeue(&self) -> Ticket {
        let before = self.word.fetch_add(ONE_TICKET - RUNNING, Release);
        expect_running(before, "requeued");
        ticket_after(before)
    }

    /// `Running` to `Waiting`, or to `Runnable` if that uses up the token.
    #[inline]
    pub(crate) fn park(&self) -> Parked {
        let before = self.update(|word| match word & TOKEN {
            0 => word & !STATE | WAITING,
            _ => runnable_after(word & !TOKEN),
        });
        expect_running(before, "parked");
        match before & TOKEN {
            0 => Parked::Asleep(Wait(before & TICKET)),
            _ => Parked::Woken(ticket_after(before)),
        }
    }

    /// Uses up the token, if there is one, to spare the G a switch.
    #[inline]
    pub(crate) fn take_token(&self) -> bool {
        // The Acquire pairs with `wake`.
        self.word.load(Relaxed) & TOKEN != 0 && self.word.fetch_and(!TOKEN, Acquire) & TOKEN != 0
    }

    /// `Waiting` to `Runnable`; in any other state, leaves the token.
    #[inline]
    pub(crate) fn wake(&self) -> Option<Ticket> {
        let before = self.update(|word| match word & STATE {
            WAITING => runnable_after(word),
            _ => word | TOKEN,
        });
        (before & STATE == WAITING).then(|| ticket_after(before))
    }

    /// `Waiting` to `Runnable`, unless something else has ended this wait.
    pub(crate) fn end_wait(&self, wait: Wait) -> Option<Ticket> {
        let wake =
            |word| (word & (TICKET | STATE) == wait.0 | WAITING).then(|| runnable_after(word));
        let before = self.word.fetch_update(AcqRel, Relaxed, wake);
        before.ok().map(ticket_after)
    }

    /// `Running` to `Dead`.
    #[inline]
    pub(crate) fn finish(&self) {
        expect_running(self.word.fetch_or(DEAD, Release), "finished");
    }

    /// `Running` to `Syscall`, or back.
    #[inline]
    pub(crate) fn set_in_syscall(&self, inside: bool) {
        expect_running(self.word.load(Relaxed), "entered or left a system call");
        assert_ne!(self.in_syscall.load(Relaxed), inside, "system calls nested");
        self.in_syscall.store(inside, Relaxed);
    }

    /// Marks the G for shutdown. The `wake` that must follow publishes the mark.
    pub(crate) fn interrupt(&self) {
        self.word.fetch_or(INTERRUPTED, Relaxed);
    }

    #[inline]
    pub(crate) fn is_interrupted(&self) -> bool {
        self.word.load(Relaxed) & INTERRUPTED != 0
    }

    #[inline]
    fn update(&self, change: impl Fn(u64) -> u64) -> u64 {
        let (Ok(before) | Err(before)) = self
            .word
            .fetch_update(AcqRel, Relaxed, |word| Some(change(word)));
        before
    }
}

#[inline]
fn runnable_after(word: u64) -> u64 {
    (word & !STATE | RUNNABLE) + ONE_TICKET
}

#[inline]
fn ticket_after(word: u64) -> Ticket {
    Ticket((word & TICKET) + ONE_TICKET)
}

#[inline]
fn expect_running(word: u64, action: &str) {
    assert!(word & STATE == RUNNING, "a G {action} while not running");
}
