//! When an operation stops waiting.

use std::time::{Duration, Instant};

use super::sync::now;
use super::timer::{Subscription, Timer};

/// How long an operation may wait.
#[derive(Clone, Copy)]
pub(super) enum WaitLimit<'a> {
    NoWait,
    Until(Instant),
    /// Until a context ends. The waiter must [subscribe](Self::subscribe) to hear of that.
    UntilDue(&'a Timer),
    Forever,
}

impl<'a> WaitLimit<'a> {
    /// A timeout too long for the clock never passes.
    #[inline]
    pub(super) fn timeout(timeout: Duration) -> Self {
        // `select!` without a default comes this way, and need not read the clock.
        if timeout == Duration::MAX {
            return Self::Forever;
        }
        now()
            .checked_add(timeout)
            .map_or(Self::Forever, Self::Until)
    }

    #[inline]
    pub(super) fn deadline(self) -> Option<Instant> {
        match self {
            Self::Until(deadline) => Some(deadline),
            Self::UntilDue(timer) => timer.due(),
            Self::NoWait | Self::Forever => None,
        }
    }

    /// Until the result is dropped, the caller is woken if the deadline moves earlier.
    #[inline]
    pub(super) fn subscribe(self) -> Option<Subscription<'a>> {
        match self {
            Self::UntilDue(timer) => Some(timer.subscribe()),
            Self::NoWait | Self::Until(_) | Self::Forever => None,
        }
    }

    pub(super) fn is_over(self) -> bool {
        matches!(self, Self::NoWait) || has_passed(self.deadline())
    }

    /// The earlier of our deadline and `other`.
    pub(super) fn deadline_or(self, other: Option<Instant>) -> Option<Instant> {
        self.deadline().into_iter().chain(other).min()
    }
}

#[inline]
pub(super) fn has_passed(deadline: Option<Instant>) -> bool {
    deadline.is_some_and(|deadline| now() >= deadline)
}
