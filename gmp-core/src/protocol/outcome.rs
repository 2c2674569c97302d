//! Tells a `JoinHandle` that its G has ended, and decides who keeps the result.
//!
//! | bit | set by | meaning |
//! |---|---|---|
//! | `WAITER` | the joiner | `waiter` is filled, and belongs to whoever settles first |
//! | `DONE` | the G | the result is stored, and belongs to the joiner |
//! | `DETACHED` | the joiner | it has left; if `DONE` comes later, the G keeps the result |
//! | `ABANDONED` | shutdown | the G was leaked; do not wait for it |
//!
//! The joiner sets `WAITER` only while neither `DONE` nor `ABANDONED` is set,
//! in the same word. So either it sees the end, or the end sees it.
//!
//! The rest of the word is the G's id, so shutdown cannot abandon a later G.

use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::sync::{AtomicU64, UnsafeCell, jitter};

const WAITER: u64 = 1;
const DONE: u64 = 2;
const DETACHED: u64 = 4;
const ABANDONED: u64 = 8;
const SETTLED: u64 = DONE | ABANDONED;
const ID_SHIFT: u32 = 4;

/// All zeroes is the outcome of no G.
pub(crate) struct Outcome<W> {
    word: AtomicU64,
    waiter: UnsafeCell<MaybeUninit<W>>,
}

// SAFETY: the bits give the cell to one thread at a time.
unsafe impl<W: Send> Sync for Outcome<W> {}

impl<W> Default for Outcome<W> {
    fn default() -> Self {
        Self {
            word: AtomicU64::new(0),
            waiter: UnsafeCell::new(MaybeUninit::uninit()),
        }
    }
}

/// What a G learns when it delivers its result.
pub(crate) struct Delivery<W> {
    pub(crate) waiter: Option<W>,
    /// The joiner has left, so the result is still the G's.
    pub(crate) unwanted: bool,
}

impl<W> Outcome<W> {
    /// Makes this the outcome of a new G.
    ///
    /// # Safety
    /// The last G and its joiner are done with it, and it was not abandoned.
    #[inline]
    pub(crate) unsafe fn begin(&self, id: u64) {
        self.word.store(id << ID_SHIFT, Release);
    }

    #[inline]
    pub(crate) fn id(&self) -> u64 {
        // Pairs with `begin`: who sees a new id sees the end of the last G.
        self.word.load(Acquire) >> ID_SHIFT
    }

    #[inline]
    pub(crate) fn is_settled(&self) -> bool {
        self.word.load(Acquire) & SETTLED != 0
    }

    #[inline]
    pub(crate) fn is_done(&self) -> bool {
        self.word.load(Acquire) & DONE != 0
    }

    #[inline]
    pub(crate) fn is_abandoned(&self) -> bool {
        self.word.load(Relaxed) & ABANDONED != 0
    }

    /// Publishes the result, which the G has stored.
    #[inline]
    pub(crate) fn deliver(&self) -> Delivery<W> {
        // An addition, which needs no loop on x86.
        let before = self.word.fetch_add(DONE, AcqRel);
        assert!(before & DONE == 0, "a G ended twice");
        jitter();
        Delivery {
            waiter: self.waiter_after(before),
            unwanted: before & DETACHED != 0,
        }
    }

    /// Tells the joiner of the G `id` that no result is coming, unless one has.
    pub(crate) fn abandon(&self, id: u64) -> Option<Delivery<W>> {
        let abandon =
            |word| (word >> ID_SHIFT == id && word & DONE == 0).then_some(word | ABANDONED);
        let before = self.word.fetch_update(AcqRel, Relaxed, abandon).ok()?;
        Some(Delivery {
            waiter: self.waiter_after(before),
            unwanted: before & DETACHED != 0,
        })
    }

    #[inline]
    fn waiter_after(&self, before: u64) -> Option<W> {
        // SAFETY: we settled first, and the joiner can no longer clear `WAITER`.
        (before & (WAITER | SETTLED) == WAITER).then(|| unsafe { self.take_waiter() })
    }

    /// # Safety
    /// The cell is filled, and ours.
    #[inline]
    unsafe fn take_waiter(&self) -> W {
        // SAFETY: the caller's promise.
        (self.waiter).with_mut(|cell| unsafe { cell.read().assume_init() })
    }

    /// Leaves `waiter` to be woken, in place of any earlier one. False if the
    /// outcome is settled already.
    ///
    /// # Safety
    /// Only the one joiner may call it, and not after `leave`.
    #[inline]
    pub(crate) unsafe fn await_with(&self, waiter: W) -> bool {
        let unless_settled = |word: u64, to: u64| (word & SETTLED == 0).then_some(to);
        if self.word.load(Acquire) & WAITER != 0 {
            let withdraw = |word| unless_settled(word, word & !WAITER);
            if self.word.fetch_update(AcqRel, Acquire, withdraw).is_err() {
                return false;
            }
            // SAFETY: we have just cleared `WAITER`.
            drop(unsafe { self.take_waiter() });
        }
        // SAFETY: `WAITER` is clear, so the cell is the joiner's.
        (self.waiter).with_mut(|cell| unsafe { cell.write(MaybeUninit::new(waiter)) });
        jitter();
        let offer = |word| unless_settled(word, word | WAITER);
        let offered = self.word.fetch_update(AcqRel, Acquire, offer).is_ok();
        if !offered {
            // SAFETY: `WAITER` is still clear.
            drop(unsafe { self.take_waiter() });
        }
        offered
    }

    /// The joiner's last call. True if the result is there, and now the joiner's.
    #[inline]
    pub(crate) fn leave(&self) -> bool {
        let detach = |word| (word & DONE == 0).then_some(word | DETACHED);
        self.word.fetch_update(AcqRel, Acquire, detach).is_err()
    }
}
