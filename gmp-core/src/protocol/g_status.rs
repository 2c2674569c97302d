//! The status of a G: Go's `g.atomicstatus` and `casgstatus`.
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
//! # Who owns a G
//!
//! Making a G runnable yields a [`RunToken`], which travels through the run queues. Whoever claims
//! the token owns the G, its stack included, until they park, requeue or finish it. There are two
//! kinds of token:
//!
//! - A *copyable* token is the value of the status word, which includes a generation number. The
//!   first claim changes the word, and the other copies become *stale*. That is how
//!   `join` runs a G that is still in a queue, how a thief takes a G from runnext, and how a
//!   suspended thread wakes itself. The generation never goes back, even when a new G reuses the
//!   word, so a stale token stays stale.
//! - A *unique* token must not be copied. The word goes on saying `OWNED` while the G is queued, so
//!   neither making nor claiming one takes a read-modify-write. This makes a yield cheap.
//!
//! # Why no wake-up is lost
//!
//! `park` and `wake` both rewrite the word, so one of them comes first. If `park` does, `wake` finds
//! `WAITING` and gets the token. If `wake` does, it sets `NOTIFIED`, and `park` gets the token
//! instead of waiting. `goroutine/future.rs` extends the argument to a G that polls a future.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::sync::{AtomicU8, AtomicU64, jitter, overwrite};

// The word holds, from its lowest bit up: a state, five flags, and the generation.
const DEAD: u64 = 0;
/// One thread owns the G. `GStatus::activity` says what it does with it.
const OWNED: u64 = 1;
const WAITING: u64 = 2;
/// The G is runnable, and belongs to whoever first claims a copyable token.
const CLAIMABLE: u64 = 3;
const STATE: u64 = 0b11;
/// The G is claimable, and has never run.
const UNSTARTED: u64 = 1 << 2;
/// A wake-up came while the G was not waiting, so its next park returns at once.
const NOTIFIED: u64 = 1 << 3;
/// The runtime is shutting down, so the G should unwind.
const INTERRUPTED: u64 = 1 << 4;
/// The waker of a task's future was called. A G that runs a closure ignores it.
const NEEDS_POLL: u64 = 1 << 5;
/// The G should end in place of its start or its next poll.
const ABORTED: u64 = 1 << 6;
/// The flags that any thread may set at any time. Comparisons with a token leave them out.
const FLAGS: u64 = NOTIFIED | INTERRUPTED | NEEDS_POLL | ABORTED;
const ONE_GENERATION: u64 = 1 << 7;
const GENERATION: u64 = !(ONE_GENERATION - 1);

// The values of `GStatus::activity`.
const RUNNING: u8 = 0;
const QUEUED: u8 = 1;
const IN_SYSCALL: u8 = 2;

/// What a goroutine is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[doc(alias = "readgstatus")]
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
pub(crate) struct RunToken(pub(crate) u64);

impl RunToken {
    /// The one value of all unique tokens. Whoever is given it must not copy it.
    pub(crate) const UNIQUE: Self = Self(OWNED);
}

/// Names one stay in `Waiting`, so that a timer cannot end a later one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct WaitId(u64);

/// The result of [`GStatus::park`].
pub(crate) enum Parked {
    Waiting(WaitId),
    /// A wake-up came first, so the G is runnable and the caller must queue it.
    Woken(RunToken),
}

/// All zeroes is a dead G.
#[derive(Default)]
pub(crate) struct GStatus {
    word: AtomicU64,
    /// What the owner does with an `OWNED` G. Only the owner writes it, so outside `word` a change
    /// costs a plain store.
    activity: AtomicU8,
    /// When the G became runnable, for the latency histogram. It is here to fill the padding.
    pub(crate) ready_at: AtomicU32,
}

impl GStatus {
    pub(crate) fn state(&self) -> State {
        match (self.word.load(Acquire) & STATE, self.activity.load(Relaxed)) {
            (DEAD, _) => State::Dead,
            (WAITING, _) => State::Waiting,
            (CLAIMABLE, _) | (_, QUEUED) => State::Runnable,
            (_, IN_SYSCALL) => State::Syscall,
            _ => State::Running,
        }
    }

    #[inline]
    pub(crate) fn is_dead(&self) -> bool {
        // Pairs with `finish`, which is the last thing that an M does with its G.
        self.word.load(Acquire) & STATE == DEAD
    }

    /// Whether `token` could still be claimed. If not, it is stale.
    #[inline]
    pub(crate) fn is_valid(&self, token: RunToken) -> bool {
        self.word.load(Relaxed) & !FLAGS == token.0 || token == RunToken::UNIQUE
    }

    /// Whether `wait` still lasts. Each wake-up changes the generation, and an inspection does not.
    pub(crate) fn is_in(&self, wait: WaitId) -> bool {
        self.word.load(Relaxed) & GENERATION == wait.0 & GENERATION
    }

    /// `Dead` to `Runnable`, for a new G.
    #[inline]
    pub(crate) fn begin(&self) -> RunToken {
        let before = self.word.load(Relaxed);
        assert!(before & STATE == DEAD, "a G began over another");
        let first = next_claimable(before) | UNSTARTED;
        // Nobody else writes a dead word, so a store will do. It publishes the G to `claim`.
        self.word.store(first, Release);
        RunToken(first)
    }

    /// `Runnable` to `Running`. Returns false if the token is stale.
    #[inline]
    pub(crate) fn claim(&self, token: RunToken) -> bool {
        if token == RunToken::UNIQUE {
            // The queue that carried the token has ordered us after the last owner.
            self.change_activity(QUEUED, RUNNING);
            return true;
        }
        jitter();
        let owned = |word| word & !(STATE | UNSTARTED) | OWNED;
        let claim = |word| (word & !FLAGS == token.0).then_some(owned(word));
        // Pairs with whichever transition made the token, so we see the stack as it was left.
        self.word.fetch_update(Acquire, Relaxed, claim).is_ok()
    }

    /// `Running` to `Runnable`, with a unique token.
    #[inline]
    pub(crate) fn requeue(&self) -> RunToken {
        self.change_activity(RUNNING, QUEUED);
        RunToken::UNIQUE
    }

    /// `Running` to `Runnable`, with a copyable token.
    pub(crate) fn requeue_copyable(&self) -> RunToken {
        let before = self
            .word
            .fetch_add(ONE_GENERATION + CLAIMABLE - OWNED, Release);
        assert_owned(before);
        next_token(before)
    }

    /// As `requeue_copyable`, for a G that was claimed but could not be started.
    pub(crate) fn requeue_unstarted(&self) -> RunToken {
        let before = self
            .word
            .fetch_add(ONE_GENERATION + UNSTARTED + CLAIMABLE - OWNED, Release);
        assert_owned(before);
        next_token(before | UNSTARTED)
    }

    /// `Running` to `Waiting`; or to `Runnable`, if the G has been notified.
    #[inline]
    pub(crate) fn park(&self) -> Parked {
        jitter();
        let park = |word| match word & NOTIFIED {
            0 => Some(word + WAITING - OWNED),
            _ => Some(next_claimable(word & !NOTIFIED)),
        };
        // Releases the stack to the next owner, and acquires what an early waker wrote.
        let (Ok(before) | Err(before)) = self.word.fetch_update(AcqRel, Relaxed, park);
        assert_owned(before);
        match before & NOTIFIED {
            0 => Parked::Waiting(WaitId(before & GENERATION | WAITING)),
            _ => Parked::Woken(next_token(before)),
        }
    }

    /// Whether the G has been notified or interrupted, and so may not need to park.
    #[inline]
    pub(crate) fn is_notified_or_interrupted(&self) -> bool {
        self.word.load(Relaxed) & (NOTIFIED | INTERRUPTED) != 0
    }

    /// Clears `NOTIFIED`, and returns whether it was set.
    pub(crate) fn take_notified(&self) -> bool {
        // Pairs with `wake`, so the G sees what its waker wrote.
        self.word.fetch_and(!NOTIFIED, Acquire) & NOTIFIED != 0
    }

    /// `Waiting` to `Runnable`. A G in any other live state is notified instead.
    #[inline]
    pub(crate) fn wake(&self) -> Option<RunToken> {
        self.wake_to(next_claimable, 0).map(next_token)
    }

    /// As `wake`, for the waker of a task's future.
    #[inline]
    pub(crate) fn wake_to_poll(&self) -> Option<RunToken> {
        self.wake_to(next_claimable, NEEDS_POLL).map(next_token)
    }

    /// As `wake`, and asks the G to end. The caller must keep the word from being reused meanwhile.
    pub(crate) fn abort(&self) -> Option<RunToken> {
        self.wake_to(next_claimable, ABORTED).map(next_token)
    }

    /// Clears `NEEDS_POLL`, with the `NOTIFIED` that may have come with it, and returns whether it
    /// was set.
    #[inline]
    pub(crate) fn take_needs_poll(&self) -> bool {
        let is_set = self.word.load(Relaxed) & NEEDS_POLL != 0;
        if is_set {
            // Pairs with `wake_to_poll`, so the poll sees what its waker wrote.
            self.word.fetch_and(!(NEEDS_POLL | NOTIFIED), Acquire);
        }
        is_set
    }

    /// Keeps a task whose poll is over from waiting, if it must run again to be polled or to end. Each
    /// of these flags came with a `NOTIFIED`, but a wait inside that poll may have used that up.
    #[inline]
    pub(crate) fn renew_wake_up(&self) {
        if self.word.load(Relaxed) & (NEEDS_POLL | INTERRUPTED | ABORTED) != 0 {
            // It publishes nothing: the flag is for this thread's own `park`, which orders the rest.
            self.word.fetch_or(NOTIFIED, Relaxed);
        }
    }

    /// As `wake`, with a unique token. It saves the claim's compare-and-swap for a waker that will
    /// run the G itself.
    #[inline]
    pub(crate) fn wake_unique(&self) -> Option<RunToken> {
        self.wake_to(|word| word + ONE_GENERATION + OWNED - WAITING, 0)?;
        Some(self.requeue())
    }

    /// Sets `flags` too. Returns the old word if the G was waiting.
    #[inline(always)]
    fn wake_to(&self, woken: impl Fn(u64) -> u64, flags: u64) -> Option<u64> {
        jitter();
        let wake = |word| match word & STATE {
            WAITING => Some(woken(word) | flags),
            DEAD => None,
            // This writes even if the flag is set already, to publish what this waker wrote.
            _ => Some(word | NOTIFIED | flags),
        };
        // Pairs with `park` and `take_notified`.
        let before = self.word.fetch_update(AcqRel, Relaxed, wake).ok()?;
        (before & STATE == WAITING).then_some(before)
    }

    /// `Waiting` to `Runnable` for a timer, unless something else has ended that wait.
    pub(crate) fn end_wait(&self, wait: WaitId) -> Option<RunToken> {
        let wake = |word: u64| match word & !FLAGS {
            waiting if waiting == wait.0 => Some(next_claimable(word)),
            // A dump owns the G for a moment. It finds the flag when it parks the G again.
            inspected if inspected == wait.0 + OWNED - WAITING => Some(word | NOTIFIED),
            _ => None,
        };
        let before = self.word.fetch_update(AcqRel, Relaxed, wake).ok()?;
        (before & STATE == WAITING).then(|| next_token(before))
    }

    /// Makes the caller the owner of a waiting G without ending its wait, so that a dump can read
    /// its stack. Go sets `_Gscan` for this. `park` ends the inspection.
    pub(crate) fn begin_inspection(&self) -> bool {
        let own = |word| (word & STATE == WAITING).then(|| word + OWNED - WAITING);
        self.word.fetch_update(Acquire, Relaxed, own).is_ok()
    }

    /// `Running` to `Dead`.
    #[inline]
    pub(crate) fn finish(&self) {
        let before = self.word.load(Relaxed);
        assert_owned(before);
        jitter();
        // This may overwrite a flag that has just been set, but that has nobody left to reach.
        overwrite(&self.word, before & GENERATION, Release);
    }

    #[inline]
    pub(crate) fn enter_syscall(&self) {
        self.change_activity(RUNNING, IN_SYSCALL);
    }

    #[inline]
    pub(crate) fn exit_syscall(&self) {
        self.change_activity(IN_SYSCALL, RUNNING);
    }

    /// A copy of the G's token, if it is waiting for its first run.
    pub(crate) fn first_token(&self) -> Option<RunToken> {
        // Pairs with `begin`.
        let word = self.word.load(Acquire);
        (word & UNSTARTED != 0).then_some(RunToken(word & !FLAGS))
    }

    /// Interrupts a live G, if `is_wanted` says that it is still the G that the caller means. The
    /// `wake` that must follow publishes the flag.
    pub(crate) fn interrupt(&self, is_wanted: impl Fn() -> bool) {
        let set = |word| (word & STATE != DEAD && is_wanted()).then_some(word | INTERRUPTED);
        let _ = self.word.fetch_update(Acquire, Acquire, set);
    }

    #[inline]
    pub(crate) fn is_interrupted(&self) -> bool {
        self.word.load(Relaxed) & INTERRUPTED != 0
    }

    #[inline]
    pub(crate) fn is_interrupted_or_aborted(&self) -> bool {
        self.word.load(Relaxed) & (INTERRUPTED | ABORTED) != 0
    }

    /// The generation of a dead word, to be kept while its memory is given back to the system.
    pub(crate) fn generation(&self) -> u64 {
        self.word.load(Relaxed) & GENERATION
    }

    /// Lets a word that has been zeroed count on from `generation`.
    pub(crate) fn restore(&self, generation: u64) {
        self.word.store(generation & GENERATION, Relaxed);
    }

    #[inline]
    fn change_activity(&self, from: u8, to: u8) {
        assert!(self.activity.load(Relaxed) == from, "a G skipped a state");
        self.activity.store(to, Relaxed);
    }
}

#[inline]
fn next_claimable(word: u64) -> u64 {
    (word | CLAIMABLE) + ONE_GENERATION
}

#[inline]
fn next_token(word: u64) -> RunToken {
    RunToken(next_claimable(word) & !FLAGS)
}

#[inline]
fn assert_owned(word: u64) {
    assert!(word & STATE == OWNED, "a G stopped that was not running");
}
