//! What makes a waiter give up: a deadline, or the end of a context.

use std::time::Instant;

use super::platform::{now, park_until};

/// The end of a waiter's patience. The locks treat all kinds alike, so a waiter that is cancelled
/// passes on what it was given just as one does that times out.
pub(crate) trait Limit: Copy {
    /// Parks once, and not beyond the limit. It may return for no reason.
    #[track_caller]
    fn park(self, reason: &'static str);

    /// Once true, this stays true.
    fn has_passed(self) -> bool;
}

/// A deadline, or none.
impl Limit for Option<Instant> {
    #[inline]
    fn park(self, reason: &'static str) {
        park_until(reason, self);
    }

    fn has_passed(self) -> bool {
        self.is_some_and(|deadline| now() >= deadline)
    }
}
