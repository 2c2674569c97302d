//! Go's readers-writer lock, in which readers and writers take turns.
//!
//! Writers first compete for a mutex, and an upgradable reader is one that goes no further. The
//! winner sets `WRITING`, which stops new readers, and waits for those inside to leave. When it is
//! done it admits every reader that waits, before the next writer can stop them. So neither side
//! starves the other, and the mutex's starvation mode settles matters among writers.
//!
//! All of it is in the mutex's word, so that an uncontended lock is one atomic operation:
//!
//! | bits | set by | meaning |
//! |---|---|---|
//! | the mutex's | | a writer or an upgradable reader has the turn |
//! | `WRITING` | the holder of the mutex | it writes, or will when the count is zero |
//! | `READERS_WAIT` | a reader, under the lock of `readers` | clear `WRITING` under that lock |
//! | the rest | readers, and a writer that admits them | the count of readers inside |
//!
//! No reader's wake-up is lost: it sets `READERS_WAIT` only while `WRITING` is set, in the same
//! word. Nor a writer's: it reads the count and joins `writer` under that list's lock, and the
//! reader that takes the count to zero then locks that list.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Instant;

use scopeguard::{ScopeGuard, guard};

use super::platform::{AtomicU64, SPINS, pause};
use super::raw_mutex::{FIRST_FREE_BIT, Fairness, LOCKED, RawMutex};
use super::wait_list::{Served, WaitList};

const WRITING: u64 = FIRST_FREE_BIT;
const READERS_WAIT: u64 = FIRST_FREE_BIT << 1;
/// The count has 60 bits, more than a program can fill with leaked guards.
const ONE_READER: u64 = FIRST_FREE_BIT << 2;
const READERS: u64 = !(ONE_READER - 1);

/// The lock inside a [`RwLock`](super::RwLock).
#[expect(missing_debug_implementations, reason = "users cannot name it")]
pub struct RawRwLock {
    pub(super) turn: RawMutex,
    readers: WaitList,
    /// The holder of `turn`, while it waits for readers to leave.
    writer: WaitList,
}

/// What a reader does about a writer that waits for other readers.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reader {
    Defers,
    /// It may be one of them, and would deadlock.
    Overtakes,
}

impl Reader {
    #[inline]
    fn may_enter(self, word: u64) -> bool {
        word & WRITING == 0 || self == Self::Overtakes && word & READERS != 0
    }
}

impl RawRwLock {
    pub(super) const fn new() -> Self {
        Self {
            turn: RawMutex::new(),
            readers: WaitList::new(),
            writer: WaitList::new(),
        }
    }

    /// Each `Acquire` that enters pairs with the `Release` of those who left.
    #[inline]
    fn word(&self) -> &AtomicU64 {
        &self.turn.word
    }

    pub(super) fn is_held(&self) -> bool {
        self.word().load(Relaxed) & (LOCKED | READERS) != 0
    }

    pub(super) fn is_written(&self) -> bool {
        self.word().load(Relaxed) & (WRITING | READERS) == WRITING
    }

    #[inline]
    pub(super) fn try_read(&self, reader: Reader) -> bool {
        let enter = |word| reader.may_enter(word).then(|| word + ONE_READER);
        self.word().fetch_update(Acquire, Relaxed, enter).is_ok()
    }

    /// False if the deadline came first. If it unwinds, the lock is not held.
    #[inline]
    #[track_caller]
    pub(super) fn read(&self, reader: Reader, deadline: Option<Instant>) -> bool {
        self.try_read(reader) || self.read_contended(reader, deadline)
    }

    #[cold]
    #[track_caller]
    fn read_contended(&self, reader: Reader, deadline: Option<Instant>) -> bool {
        for _ in (0..SPINS).take_while(|_| self.word().load(Relaxed) & READERS_WAIT == 0) {
            pause();
            if self.try_read(reader) {
                return true;
            }
        }
        let readers = self.readers.lock();
        let step = |word| match reader.may_enter(word) {
            true => Some(word + ONE_READER),
            false => Some(word | READERS_WAIT),
        };
        let before = self.word().fetch_update(Acquire, Relaxed, step);
        if before.is_ok_and(|word| reader.may_enter(word)) {
            return true;
        }
        let place = readers.join((), |readers, served| {
            drop(readers);
            if served == Served::Yes {
                self.end_read();
            }
        });
        place.wait("rwlock read", deadline)
    }

    #[inline]
    pub(super) fn end_read(&self) {
        let before = self.word().fetch_sub(ONE_READER, Release);
        if before & (WRITING | READERS) == WRITING | ONE_READER {
            self.wake_writer();
        }
    }

    #[cold]
    fn wake_writer(&self) {
        self.writer.lock().serve_first();
    }

    /// Lets the holder of the turn read, before it gives that up.
    pub(super) fn begin_read_in_turn(&self) {
        // Pairs with a reader that overtakes because it sees this count.
        self.word().fetch_add(ONE_READER, Release);
    }

    #[inline]
    pub(super) fn try_write(&self) -> bool {
        // Without the other bits of the word: they are set only along with `LOCKED`.
        (self
            .word()
            .compare_exchange(0, LOCKED | WRITING, Acquire, Relaxed))
        .is_ok()
    }

    /// False if the deadline came first. If it unwinds, the lock is not held.
    #[inline]
    #[track_caller]
    pub(super) fn write(&self, deadline: Option<Instant>) -> bool {
        self.try_write() || self.write_contended(deadline)
    }

    #[cold]
    #[track_caller]
    fn write_contended(&self, deadline: Option<Instant>) -> bool {
        if !self.turn.acquire("rwlock write", deadline) {
            return false;
        }
        let retreat = guard((), |()| self.turn.release(Fairness::Eventual));
        let is_ours = self.begin_write_in_turn(deadline);
        if is_ours {
            ScopeGuard::into_inner(retreat);
        }
        is_ours
    }

    #[inline]
    pub(super) fn end_write(&self, fairness: Fairness) {
        let alone = || (self.word()).compare_exchange(LOCKED | WRITING, 0, Release, Relaxed);
        if fairness == Fairness::Strict || alone().is_err() {
            self.end_write_in_turn();
            self.turn.release(fairness);
        }
    }

    pub(super) fn try_write_in_turn(&self) -> bool {
        let enter = |word| (word & READERS == 0).then_some(word | WRITING);
        self.word().fetch_update(Acquire, Relaxed, enter).is_ok()
    }

    /// Stops new readers and waits for the others. The caller holds the turn, and has just that
    /// again if this returns false or unwinds.
    #[track_caller]
    pub(super) fn begin_write_in_turn(&self, deadline: Option<Instant>) -> bool {
        self.word().fetch_or(WRITING, Relaxed);
        let retreat = guard((), |()| self.end_write_in_turn());
        let has_readers = || self.word().load(Acquire) & READERS != 0;
        (0..SPINS)
            .take_while(|_| has_readers())
            .for_each(|_| pause());
        // A loop, since a slow reader may wake us in place of an earlier writer.
        while has_readers() {
            let writer = self.writer.lock();
            if has_readers() && !writer.join((), |_, _| ()).wait("rwlock write", deadline) {
                return false;
            }
        }
        ScopeGuard::into_inner(retreat);
        true
    }

    /// Admits the readers that wait. The caller keeps the turn.
    pub(super) fn end_write_in_turn(&self) {
        let quietly = |word| (word & READERS_WAIT == 0).then_some(word & !WRITING);
        if self.word().fetch_update(Release, Relaxed, quietly).is_err() {
            let mut readers = self.readers.lock();
            let admitted = readers.serve_all() as u64 * ONE_READER;
            let change = admitted.wrapping_sub(WRITING | READERS_WAIT);
            self.word().fetch_add(change, Release);
        }
    }
}
