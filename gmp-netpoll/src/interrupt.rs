//! The interrupt of a blocking poll: two flags, so that it costs a system call only when a thread
//! is in the kernel and nobody has interrupted it yet.
//!
//! | flag | set by | cleared by |
//! |---|---|---|
//! | `BLOCKED` | the blocking thread, before it enters the kernel | that thread, once it is back |
//! | `RAISED` | anyone | that same step, which consumes the interrupt |
//!
//! No interrupt is lost. Both sides change the one word atomically, so either `enter` sees `RAISED`
//! and does not block, or `raise` sees `BLOCKED` and its caller writes to the backend's interrupt
//! descriptor. That stays readable until a blocking poll drains it, which it does before it calls
//! `leave`. So whatever it drains belongs to the interrupt that it consumes, or to an earlier one.

use super::sync::{AtomicU8, Ordering};

const BLOCKED: u8 = 1;
const RAISED: u8 = 2;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Entered {
    MayBlock,
    AlreadyRaised,
    /// Another thread is between `enter` and `leave`. The caller must not call `leave`.
    Occupied,
}

pub(crate) struct Interrupt(AtomicU8);

impl Interrupt {
    pub(crate) fn new() -> Self {
        Interrupt(AtomicU8::new(0))
    }

    /// Returns whether the caller must write to the interrupt descriptor.
    #[must_use]
    pub(crate) fn raise(&self) -> bool {
        // Pairs with the swap in `leave`: the blocked thread sees what it was interrupted for.
        self.0.fetch_or(RAISED, Ordering::Release) == BLOCKED
    }

    pub(crate) fn enter(&self) -> Entered {
        match self.0.fetch_or(BLOCKED, Ordering::Relaxed) {
            0 => Entered::MayBlock,
            RAISED => Entered::AlreadyRaised,
            _ => Entered::Occupied,
        }
    }

    /// Returns whether an interrupt was consumed.
    pub(crate) fn leave(&self) -> bool {
        // Pairs with `raise`.
        self.0.swap(0, Ordering::Acquire) & RAISED != 0
    }
}
