//! Keeping the runs of a suspended G in order.
//!
//! An M tells the policy that such a G is running before it has claimed it, so the G's thread may wake
//! itself meanwhile. That G must then neither start another run nor end, until the M has taken the
//! run back. So the M marks the G for that time, and the G waits for the mark to go:
//!
//! ```text
//! the M that picks the G          the thread that wakes itself
//!   set the mark                    claim the token
//!   fence                           fence
//!   token stale? start no run       marked? wait
//! ```
//!
//! At least one side sees the other's first line. Nobody sleeps here, so no wake-up can be lost.

use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};

use super::sync::{AtomicBool, fence, yield_now};

/// The mark of one G. All zeroes is a mark that is not set.
#[derive(Default)]
pub(crate) struct ResumeMark(AtomicBool);

/// Holds the mark on one G, which only one M at a time can have.
pub(crate) struct Resuming<'g>(&'g AtomicBool);

impl ResumeMark {
    /// The caller must check afterwards that its token is not stale.
    pub(crate) fn begin(&self) -> Resuming<'_> {
        while self.0.swap(true, Acquire) {
            yield_now();
        }
        fence(SeqCst); // Pairs with `wait`.
        Resuming(&self.0)
    }

    /// For the G's own M. Call it on the M's thread-locals.
    pub(crate) fn wait(&self) {
        fence(SeqCst); // Pairs with `begin`.
        while self.0.load(Acquire) {
            yield_now();
        }
    }
}

impl Drop for Resuming<'_> {
    fn drop(&mut self) {
        // Whoever sees this also sees what the policy was told.
        self.0.store(false, Release);
    }
}
