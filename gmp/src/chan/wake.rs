//! Whom to wake, and when to stop waiting.

use std::mem::ManuallyDrop;
use std::time::{Duration, Instant};

use super::sync::{AtomicUsize, Ordering, Waker, now, park_until};
use super::timer::{Subscription, Timer};

/// Wake-ups gathered under a lock and made on drop. Declare it before the lock's guard, so that
/// it is dropped after it: waking or dropping a future's waker runs user code.
#[derive(Default)]
pub(super) struct Wakeups {
    // Nearly every operation wakes one waiter at most, and so allocates nothing.
    // `flush` empties both, and stays small enough to inline without their drop glue.
    first: ManuallyDrop<Option<Waker>>,
    others: ManuallyDrop<Option<Vec<Waker>>>,
}

impl Wakeups {
    #[inline]
    pub(super) fn push(&mut self, waker: Waker) {
        match *self.first {
            None => *self.first = Some(waker),
            Some(_) => self.push_other(waker),
        }
    }

    /// Makes the wake-ups now. Unlike `drop(self)`, this moves nothing.
    #[inline]
    pub(super) fn flush(&mut self) {
        if let Some(first) = self.first.take() {
            wake(first);
            if self.others.is_some() {
                self.wake_others();
            }
        }
    }

    #[cold]
    fn push_other(&mut self, waker: Waker) {
        self.others.get_or_insert_default().push(waker);
    }

    #[cold]
    fn wake_others(&mut self) {
        self.others
            .take()
            .into_iter()
            .flatten()
            .for_each(Waker::wake);
    }
}

/// Out of line, to keep every send and receive small.
#[inline(never)]
fn wake(waker: Waker) {
    waker.wake();
}

impl Drop for Wakeups {
    #[inline]
    fn drop(&mut self) {
        self.flush();
    }
}

/// How long an operation may wait.
#[derive(Clone, Copy)]
pub(super) enum Patience<'a> {
    None,
    Until(Instant),
    /// Until a context ends. The waiter must [subscribe](Self::subscribe) to hear of that.
    UntilDue(&'a Timer),
    Forever,
}

impl<'a> Patience<'a> {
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
            Self::None | Self::Forever => None,
        }
    }

    /// Until the result is dropped, the caller is woken if the deadline moves earlier.
    pub(super) fn subscribe(self) -> Option<Subscription<'a>> {
        match self {
            Self::UntilDue(timer) => Some(timer.subscribe()),
            Self::None | Self::Until(_) | Self::Forever => None,
        }
    }

    pub(super) fn is_over(self) -> bool {
        matches!(self, Self::None) || has_passed(self.deadline())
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

/// What the waiters of one blocked select share. It is decided once, by a compare-and-swap: for
/// the first case that finds a partner, or for none when the select gives up.
pub(super) struct Selection {
    // Relaxed throughout: it only picks the winner, whose outcome publishes the rest.
    winner: AtomicUsize,
    waker: Waker,
}

impl Selection {
    const UNDECIDED: usize = usize::MAX;
    const GAVE_UP: usize = usize::MAX - 1;

    pub(super) fn new() -> Self {
        Self {
            winner: AtomicUsize::new(Self::UNDECIDED),
            waker: Waker::current(),
        }
    }

    pub(super) fn is_undecided(&self) -> bool {
        self.winner.load(Ordering::Relaxed) == Self::UNDECIDED
    }

    pub(super) fn try_decide(&self, winner: usize) -> bool {
        self.winner
            .compare_exchange(
                Self::UNDECIDED,
                winner,
                Ordering::Relaxed,
                Ordering::Relaxed,
            )
            .is_ok()
    }

    pub(super) fn is_leaked(&self) -> bool {
        self.waker.is_leaked()
    }

    pub(super) fn waker(&self) -> Waker {
        self.waker.clone()
    }

    /// Parks until a case wins and returns it, or gives up at the deadline, which may move.
    #[track_caller]
    pub(super) fn wait(&self, deadline: impl Fn() -> Option<Instant>) -> Option<usize> {
        loop {
            let winner = self.winner.load(Ordering::Relaxed);
            if winner != Self::UNDECIDED {
                return Some(winner);
            }
            let deadline = deadline();
            if !has_passed(deadline) {
                park_until("select", deadline);
            } else if self.try_decide(Self::GAVE_UP) {
                return None;
            }
        }
    }
}
