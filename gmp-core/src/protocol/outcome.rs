//! Carries a G's result to its `JoinHandle`.
//!
//! | bit | set by | meaning |
//! |---|---|---|
//! | `WAITER` | the joiner | `waiter` is filled, and belongs to whoever settles first |
//! | `DONE` | the G | `value` is filled, and belongs to the joiner |
//! | `DETACHED` | the joiner | it has left; if `DONE` comes later, the G keeps the value |
//! | `ABANDONED` | shutdown | the G was leaked; do not wait for it |
//!
//! The joiner sets `WAITER` only while neither `DONE` nor `ABANDONED` is set,
//! in the same word. So either it sees the end, or the end sees it.

use std::sync::atomic::Ordering::{AcqRel, Acquire};

use super::sync::{AtomicU8, UnsafeCell};

const WAITER: u8 = 1;
const DONE: u8 = 2;
const DETACHED: u8 = 4;
const ABANDONED: u8 = 8;
const SETTLED: u8 = DONE | ABANDONED;

pub(crate) struct Outcome<T, W> {
    bits: AtomicU8,
    value: UnsafeCell<Option<T>>,
    waiter: UnsafeCell<Option<W>>,
}

// SAFETY: the bits give each cell to one thread at a time.
unsafe impl<T: Send, W: Send> Sync for Outcome<T, W> {}

impl<T, W> Outcome<T, W> {
    pub(crate) fn new() -> Self {
        Self {
            bits: AtomicU8::new(0),
            value: UnsafeCell::new(None),
            waiter: UnsafeCell::new(None),
        }
    }

    #[inline]
    pub(crate) fn is_settled(&self) -> bool {
        self.bits.load(Acquire) & SETTLED != 0
    }

    pub(crate) fn is_done(&self) -> bool {
        self.bits.load(Acquire) & DONE != 0
    }

    /// Returns the waiter to wake, or the value if nobody wants it.
    ///
    /// # Safety
    /// Call it once at most.
    pub(crate) unsafe fn deliver(&self, value: T) -> Result<Option<W>, Option<T>> {
        // SAFETY: the joiner reads `value` only after `DONE`.
        self.value.with_mut(|cell| unsafe { *cell = Some(value) });
        let before = self.bits.fetch_or(DONE, AcqRel);
        let waiter = self.waiter_after(before);
        match before & DETACHED {
            0 => Ok(waiter),
            // SAFETY: the joiner left before `DONE`.
            _ => Err(self.value.with_mut(|cell| unsafe { (*cell).take() })),
        }
    }

    /// Tells the joiner that no value is coming. Returns the waiter to wake.
    pub(crate) fn abandon(&self) -> Option<W> {
        self.waiter_after(self.bits.fetch_or(ABANDONED, AcqRel))
    }

    fn waiter_after(&self, before: u8) -> Option<W> {
        if before & (WAITER | SETTLED) != WAITER {
            return None;
        }
        // SAFETY: we settled first, and the joiner can no longer clear `WAITER`.
        self.waiter.with_mut(|cell| unsafe { (*cell).take() })
    }

    /// Leaves `waiter` to be woken, in place of any earlier one. False if the
    /// outcome is settled already.
    ///
    /// # Safety
    /// Only the one joiner may call it.
    pub(crate) unsafe fn await_with(&self, waiter: W) -> bool {
        let unless_settled = |bits: u8, to: u8| (bits & SETTLED == 0).then_some(to);
        if self.bits.load(Acquire) & WAITER != 0 {
            let withdraw = |bits| unless_settled(bits, bits & !WAITER);
            if self.bits.fetch_update(AcqRel, Acquire, withdraw).is_err() {
                return false;
            }
        }
        // SAFETY: `WAITER` is clear, so the cell is the joiner's.
        self.waiter.with_mut(|cell| unsafe { *cell = Some(waiter) });
        let offer = |bits| unless_settled(bits, bits | WAITER);
        let offered = self.bits.fetch_update(AcqRel, Acquire, offer).is_ok();
        if !offered {
            // SAFETY: `WAITER` is still clear.
            self.waiter.with_mut(|cell| unsafe { *cell = None });
        }
        offered
    }

    /// Takes the value if it is there. If not, the G will keep it.
    ///
    /// # Safety
    /// Only the one joiner may call it.
    pub(crate) unsafe fn take_or_detach(&self) -> Option<T> {
        let detach = |bits| (bits & (DONE | DETACHED) == 0).then_some(bits | DETACHED);
        match self.bits.fetch_update(AcqRel, Acquire, detach) {
            Err(bits) if bits & DETACHED == 0 => {
                // SAFETY: `DONE` came before any `DETACHED`.
                self.value.with_mut(|cell| unsafe { (*cell).take() })
            }
            _ => None,
        }
    }
}
