//! Go's `sync.RWMutex`, in which readers and writers take turns.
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
//! | the mutex's | | a writer or an upgradable reader holds the mutex |
//! | `WRITING` | the holder of the mutex | it writes, or will when the count is zero |
//! | `READERS_WAIT` | a reader, under the lock of `readers` | clear `WRITING` under that lock |
//! | the rest | readers, and a writer that admits them | the count of readers inside |
//!
//! No reader's wake-up is lost: it sets `READERS_WAIT` only while `WRITING` is set, in the same
//! word. Nor a writer's: it reads the count and enqueues itself in `writer` under that list's lock,
//! and the reader that takes the count to zero then locks that list.
//!
//! A writer that is leaked while it waits for readers has already set `WRITING` and taken the
//! mutex. Whoever removes it from `writer` gives those up for it: the last reader to leave, or a
//! newcomer that it keeps out.

use std::fmt;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use scopeguard::{ScopeGuard, guard};

use super::limit::Limit;
use super::platform::{Action, AtomicU64, Operation, SPINS, pause};
use super::raw_mutex::{FIRST_FREE_BIT, Fairness, LOCKED, RawMutex};
use super::wait_list::{Served, WaitList};

const WRITING: u64 = FIRST_FREE_BIT;
const READERS_WAIT: u64 = FIRST_FREE_BIT << 1;
/// The count has 59 bits, more than a program can fill with leaked guards.
const ONE_READER: u64 = FIRST_FREE_BIT << 2;
const READERS: u64 = !(ONE_READER - 1);

/// The lock inside a [`RwLock`](super::RwLock), with the traits of [`lock_api`].
///
/// If a shutdown unwinds one of its `lock_*` methods, the lock is held afterwards, as a guard that
/// locks again needs it to be. The timed methods unwind without the lock.
pub struct RawRwLock {
    /// Held by the one writer or upgradable reader. Go calls it `w`.
    pub(super) mutex: RawMutex,
    readers: WaitList,
    /// The holder of `mutex`, while it waits for readers to leave.
    writer: WaitList<Writer>,
}

/// What a reader does about a writer that waits for other readers.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reader {
    /// It waits behind the writer.
    Plain,
    /// It overtakes the writer, since it may be one of those readers, and would deadlock.
    Recursive,
}

impl Reader {
    #[inline]
    fn may_enter(self, word: u64) -> bool {
        word & WRITING == 0 || self == Self::Recursive && word & READERS != 0
    }
}

/// How a writer came by the mutex.
#[derive(Clone, Copy, PartialEq)]
enum Writer {
    /// It took the mutex on its way to writing, and gives it up if it does not get there.
    Plain,
    /// It is an upgradable reader, and stays one if it does not get to write.
    Upgrading,
}

/// What a caller has of the lock.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Hold {
    Nothing,
    Read,
    Upgradable,
    Write,
}

impl RawRwLock {
    pub(super) const fn new() -> Self {
        Self {
            mutex: RawMutex::new(),
            readers: WaitList::new(),
            writer: WaitList::new(),
        }
    }

    /// Each `Acquire` that enters pairs with the `Release` of those who left.
    #[inline]
    fn word(&self) -> &AtomicU64 {
        &self.mutex.word
    }

    pub(super) fn is_held(&self) -> bool {
        self.word().load(Relaxed) & (LOCKED | READERS) != 0
    }

    pub(super) fn is_held_by_writer(&self) -> bool {
        self.word().load(Relaxed) & (WRITING | READERS) == WRITING
    }

    #[inline]
    fn enter(&self, reader: Reader) -> bool {
        let enter = |word| reader.may_enter(word).then(|| word + ONE_READER);
        self.word().fetch_update(Acquire, Relaxed, enter).is_ok()
    }

    #[inline]
    pub(super) fn try_read(&self, reader: Reader) -> bool {
        let operation = Operation::begin();
        let is_held = self.enter(reader) || self.pass_over_leaked_writer() && self.enter(reader);
        self.note(operation.filter(|_| is_held), Hold::Nothing, Hold::Read);
        is_held
    }

    /// False if the limit came first. If it unwinds, the lock is not held.
    #[inline]
    #[track_caller]
    pub(super) fn read<L: Limit>(&self, reader: Reader, limit: impl FnOnce() -> L) -> bool {
        let operation = Operation::begin();
        let is_held = self.enter(reader) || self.read_contended(reader, limit());
        self.note(operation.filter(|_| is_held), Hold::Nothing, Hold::Read);
        is_held
    }

    #[cold]
    #[track_caller]
    fn read_contended(&self, reader: Reader, limit: impl Limit) -> bool {
        // Spin, unless other readers have given that up and parked.
        for _ in (0..SPINS).take_while(|_| self.word().load(Relaxed) & READERS_WAIT == 0) {
            pause();
            if self.enter(reader) {
                return true;
            }
        }
        self.pass_over_leaked_writer();
        // The list stays locked from before `READERS_WAIT` is set until we are in it. A writer
        // that sees the bit therefore finds us there.
        let readers = self.readers.lock();
        let step = |word| {
            if reader.may_enter(word) {
                Some(word + ONE_READER)
            } else {
                Some(word | READERS_WAIT)
            }
        };
        let before = self.word().fetch_update(Acquire, Relaxed, step);
        if before.is_ok_and(|word| reader.may_enter(word)) {
            return true;
        }
        let waiter = readers.enqueue((), |readers, served| {
            drop(readers);
            // The writer that served us has counted us in, so we must count ourselves out.
            if served == Served::Yes {
                self.end_read();
            }
        });
        waiter.wait("rwlock read", limit)
    }

    #[inline]
    pub(super) fn end_read(&self) {
        let operation = Operation::begin();
        let before = self.word().fetch_sub(ONE_READER, Release);
        if before & (WRITING | READERS) == WRITING | ONE_READER {
            self.wake_writer();
        }
        self.note(operation, Hold::Read, Hold::Nothing);
    }

    /// Called by the last of the readers that a writer waits for.
    #[cold]
    fn wake_writer(&self) {
        let mut writer = self.writer.lock();
        let Some(leaked) = writer.remove_first_if_leaked() else {
            return writer.serve_first();
        };
        drop(writer);
        self.cancel_write(leaked);
    }

    /// Cancels the write of a leaked writer that waits for readers. False if there is none.
    #[cold]
    fn pass_over_leaked_writer(&self) -> bool {
        let word = self.word().load(Relaxed);
        if word & WRITING == 0 || word & READERS == 0 {
            return false;
        }
        let leaked = self.writer.lock().remove_first_if_leaked();
        leaked.map(|writer| self.cancel_write(writer)).is_some()
    }

    pub(super) fn try_upgradable_read(&self) -> bool {
        let operation = Operation::begin();
        let is_held =
            self.mutex.try_acquire() || self.pass_over_leaked_writer() && self.mutex.try_acquire();
        self.note(
            operation.filter(|_| is_held),
            Hold::Nothing,
            Hold::Upgradable,
        );
        is_held
    }

    /// False if the limit came first. If it unwinds, the lock is not held.
    #[track_caller]
    pub(super) fn upgradable_read<L: Limit>(&self, limit: impl FnOnce() -> L) -> bool {
        let operation = Operation::begin();
        let is_held =
            self.try_upgradable_read() || self.mutex.acquire_contended("rwlock read", limit());
        self.note(
            operation.filter(|_| is_held),
            Hold::Nothing,
            Hold::Upgradable,
        );
        is_held
    }

    pub(super) fn end_upgradable_read(&self, fairness: Fairness) {
        let operation = Operation::begin();
        self.mutex.release(fairness);
        self.note(operation, Hold::Upgradable, Hold::Nothing);
    }

    /// Counts the holder of the mutex as a reader, so that it can give up the mutex and read on.
    pub(super) fn add_reader(&self) {
        // Pairs with a recursive reader that enters because it sees this count.
        self.word().fetch_add(ONE_READER, Release);
    }

    #[inline]
    pub(super) fn try_write(&self) -> bool {
        let operation = Operation::begin();
        let is_held = self.write_if_free();
        self.note(operation.filter(|_| is_held), Hold::Nothing, Hold::Write);
        is_held
    }

    #[inline]
    fn write_if_free(&self) -> bool {
        // A free lock's word is zero, since the other flags are set only along with `LOCKED`.
        let word = self.word();
        let before = word.compare_exchange(0, LOCKED | WRITING, Acquire, Relaxed);
        before.is_ok()
    }

    /// False if the limit came first. If it unwinds, the lock is not held.
    #[inline]
    #[track_caller]
    pub(super) fn write<L: Limit>(&self, limit: impl FnOnce() -> L) -> bool {
        let operation = Operation::begin();
        let is_held = self.write_if_free() || self.write_contended(limit());
        self.note(operation.filter(|_| is_held), Hold::Nothing, Hold::Write);
        is_held
    }

    #[cold]
    #[track_caller]
    fn write_contended(&self, limit: impl Limit) -> bool {
        self.mutex.acquire("rwlock write", limit) && self.exclude_readers(Writer::Plain, limit)
    }

    #[inline]
    pub(super) fn end_write(&self, fairness: Fairness) {
        let operation = Operation::begin();
        let word = self.word();
        let unlock = || word.compare_exchange(LOCKED | WRITING, 0, Release, Relaxed);
        if fairness == Fairness::Strict || unlock().is_err() {
            // The readers go in first, or a stream of writers could keep them out for ever.
            self.admit_readers();
            self.mutex.release(fairness);
        }
        self.note(operation, Hold::Write, Hold::Nothing);
    }

    /// Makes the holder of the mutex the writer, if no reader is inside.
    pub(super) fn try_upgrade_now(&self) -> bool {
        let enter = |word| (word & READERS == 0).then_some(word | WRITING);
        let operation = Operation::begin();
        let is_held = self.word().fetch_update(Acquire, Relaxed, enter).is_ok();
        self.note(operation.filter(|_| is_held), Hold::Upgradable, Hold::Write);
        is_held
    }

    /// Makes the holder of the mutex the writer, unless the limit comes first.
    #[track_caller]
    pub(super) fn upgrade_within(&self, limit: impl Limit) -> bool {
        let operation = Operation::begin();
        let is_held = self.exclude_readers(Writer::Upgrading, limit);
        self.note(operation.filter(|_| is_held), Hold::Upgradable, Hold::Write);
        is_held
    }

    /// Stops new readers and waits for the others. The caller holds the mutex. If this returns
    /// false or unwinds, it has [cancelled](Self::cancel_write) the write.
    #[track_caller]
    fn exclude_readers(&self, writer: Writer, limit: impl Limit) -> bool {
        self.word().fetch_or(WRITING, Relaxed);
        let cancel = guard(writer, |writer| self.cancel_write(writer));
        let has_readers = || self.word().load(Acquire) & READERS != 0;
        for _ in (0..SPINS).take_while(|_| has_readers()) {
            pause();
        }
        // A wake-up proves nothing: it may come from a slow reader that an earlier writer waited
        // for. Nor does a timeout: the last reader may have left and not have woken us yet.
        let mut is_late = false;
        while has_readers() {
            if is_late {
                return false;
            }
            // Look again under the list's lock, or the last reader could find the list empty.
            let list = self.writer.lock();
            if has_readers() {
                let waiter = list.enqueue(writer, |_, _| ());
                is_late = !waiter.wait("rwlock write", limit);
            }
        }
        ScopeGuard::into_inner(cancel);
        true
    }

    /// Undoes what a writer has done that will not get to write.
    fn cancel_write(&self, writer: Writer) {
        self.admit_readers();
        if writer == Writer::Plain {
            self.mutex.release(Fairness::Eventual);
        }
    }

    /// Clears `WRITING`, and lets in the readers that wait. The mutex stays locked.
    pub(super) fn admit_readers(&self) {
        let clear = |word| (word & READERS_WAIT == 0).then_some(word & !WRITING);
        if self.word().fetch_update(Release, Relaxed, clear).is_err() {
            // We count them in ourselves, so that the next writer waits for them even if they
            // have not run yet. They wake only when the list is unlocked, after the count is right.
            let mut readers = self.readers.lock();
            let admitted = readers.serve_all() as u64 * ONE_READER;
            let change = admitted.wrapping_sub(WRITING | READERS_WAIT);
            self.word().fetch_add(change, Release);
        }
    }

    /// Tells a recording that the caller's hold has changed.
    #[inline]
    pub(super) fn note(&self, operation: Option<Operation>, from: Hold, to: Hold) {
        if let Some(operation) = operation {
            self.note_change(&operation, from, to);
        }
    }

    /// To a recording this is two locks, as it is here: the mutex, and one that readers share.
    #[cold]
    fn note_change(&self, operation: &Operation, from: Hold, to: Hold) {
        let (mutex, value) = (self.mutex.object(), self.readers.object());
        let locks = |hold| match hold {
            Hold::Nothing => [None, None],
            Hold::Read => [None, Some((value, true))],
            Hold::Upgradable => [Some((mutex, false)), None],
            Hold::Write => [Some((mutex, false)), Some((value, false))],
        };
        let changes = || {
            locks(from)
                .into_iter()
                .zip(locks(to))
                .filter(|(a, b)| a != b)
        };
        for (object, shared) in changes().filter_map(|(released, _)| released) {
            operation.note(Action::Unlock { object, shared });
        }
        for (object, shared) in changes().filter_map(|(_, taken)| taken) {
            operation.note(Action::Lock { object, shared });
        }
    }
}

impl fmt::Debug for RawRwLock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RawRwLock").finish_non_exhaustive()
    }
}
