//! Tells a `JoinHandle` that its G has ended, and decides which of the two keeps the result.
//!
//! | bit | set by | meaning |
//! |---|---|---|
//! | `WAITER` | the joiner | The cell `waiter` is filled. Whoever sets `DONE` or `LEAKED` first wakes it. |
//! | `DONE` | the G | The result is stored, and belongs to the joiner. |
//! | `DETACHED` | the joiner | It has dropped its handle. If `DONE` comes later, the G drops the result. |
//! | `LEAKED` | shutdown | The G may never end, so the joiner should not wait for it. |
//!
//! No wake-up is lost: the joiner sets `WAITER` only while neither `DONE` nor `LEAKED` is set, in
//! the same word. So either it sees the end, or the end sees it.
//!
//! The rest of the word is the G's id, so shutdown cannot mark a later G that reuses the word.

use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::sync::{AtomicU64, UnsafeCell, jitter};

const WAITER: u64 = 1;
const DONE: u64 = 2;
const DETACHED: u64 = 4;
const LEAKED: u64 = 8;
/// With either bit set, there is nothing left to wait for.
const FINISHED: u64 = DONE | LEAKED;
const ID_SHIFT: u32 = 4;

/// `W` is a waker. All zeroes is the state of no G.
pub(crate) struct JoinState<W> {
    word: AtomicU64,
    waiter: UnsafeCell<MaybeUninit<W>>,
}

// SAFETY: the bits give the cell to one thread at a time.
unsafe impl<W: Send> Sync for JoinState<W> {}

impl<W> Default for JoinState<W> {
    fn default() -> Self {
        Self {
            word: AtomicU64::new(0),
            waiter: UnsafeCell::new(MaybeUninit::uninit()),
        }
    }
}

/// What a G learns of its joiner when it publishes its result.
pub(crate) struct Completion<W> {
    /// The joiner that the caller must wake.
    pub(crate) waiter: Option<W>,
    /// The handle has been dropped, so the result is still the G's.
    pub(crate) handle_dropped: bool,
}

impl<W> JoinState<W> {
    /// Makes this the state of a new G.
    ///
    /// # Safety
    /// The last G and its joiner are done with it, and that G was not leaked.
    #[inline]
    pub(crate) unsafe fn begin(&self, id: u64) {
        self.word.store(id << ID_SHIFT, Release);
    }

    #[inline]
    pub(crate) fn id(&self) -> u64 {
        // Pairs with `begin`: whoever sees a new id sees the end of the last G.
        self.word.load(Acquire) >> ID_SHIFT
    }

    /// Whether the G is done or leaked.
    #[inline]
    pub(crate) fn is_finished(&self) -> bool {
        self.word.load(Acquire) & FINISHED != 0
    }

    #[inline]
    pub(crate) fn is_done(&self) -> bool {
        // Pairs with `complete`, so the result can be read.
        self.word.load(Acquire) & DONE != 0
    }

    #[inline]
    pub(crate) fn is_leaked(&self) -> bool {
        self.word.load(Relaxed) & LEAKED != 0
    }

    /// Publishes the result, which the G has stored.
    #[inline]
    pub(crate) fn complete(&self) -> Completion<W> {
        // On x86 an addition that returns the old value is one instruction, and an `or` is a loop.
        let before = self.word.fetch_add(DONE, AcqRel);
        assert!(before & DONE == 0, "a G ended twice");
        jitter();
        self.completion(before)
    }

    /// Tells the joiner of the G `id` that no result is coming. `None` if one has come already.
    pub(crate) fn mark_leaked(&self, id: u64) -> Option<Completion<W>> {
        let mark = |word| (word >> ID_SHIFT == id && word & DONE == 0).then_some(word | LEAKED);
        let before = self.word.fetch_update(AcqRel, Relaxed, mark).ok()?;
        Some(self.completion(before))
    }

    /// `before` is the word that the caller has just added a bit of `FINISHED` to.
    #[inline]
    fn completion(&self, before: u64) -> Completion<W> {
        let waiter_is_ours = before & (WAITER | FINISHED) == WAITER;
        Completion {
            // SAFETY: we set the first such bit, and the joiner can no longer clear `WAITER`.
            waiter: waiter_is_ours.then(|| unsafe { self.take_waiter() }),
            handle_dropped: before & DETACHED != 0,
        }
    }

    /// # Safety
    /// The cell is filled, and is the caller's.
    #[inline]
    unsafe fn take_waiter(&self) -> W {
        // SAFETY: the caller's promise.
        self.waiter
            .with_mut(|cell| unsafe { cell.read().assume_init() })
    }

    /// Leaves `waiter` to be woken, in place of any earlier one. Returns false if there is nothing
    /// left to wait for.
    ///
    /// # Safety
    /// Only the one joiner may call it, and not after `detach`.
    #[inline]
    pub(crate) unsafe fn set_waiter(&self, waiter: W) -> bool {
        let unless_finished = |word: u64, to: u64| (word & FINISHED == 0).then_some(to);
        // A future that is polled again must first take the cell back.
        if self.word.load(Acquire) & WAITER != 0 {
            let clear = |word| unless_finished(word, word & !WAITER);
            if self.word.fetch_update(AcqRel, Acquire, clear).is_err() {
                return false;
            }
            // SAFETY: we have just cleared `WAITER`.
            drop(unsafe { self.take_waiter() });
        }
        // SAFETY: `WAITER` is clear, so the cell is the joiner's.
        self.waiter
            .with_mut(|cell| unsafe { cell.write(MaybeUninit::new(waiter)) });
        jitter();
        let set = |word| unless_finished(word, word | WAITER);
        let is_set = self.word.fetch_update(AcqRel, Acquire, set).is_ok();
        if !is_set {
            // SAFETY: `WAITER` is still clear.
            drop(unsafe { self.take_waiter() });
        }
        is_set
    }

    /// The joiner's last call. Returns true if the result has come, and so is the joiner's.
    #[inline]
    pub(crate) fn detach(&self) -> bool {
        let detach = |word| (word & DONE == 0).then_some(word | DETACHED);
        self.word.fetch_update(AcqRel, Acquire, detach).is_err()
    }
}
