//! When a P that has work of its own looks for a stalled peer.
//!
//! A P is *stalled* while one G keeps it from searching. The Gs in its queue and its runnext, and
//! its due timers, then wait for a thief. But a P only steals once it has run out of work, which
//! it never does while its own Gs keep yielding or waking each other. Go relies on sysmon to
//! preempt the G that stalls. Here there may be no monitor, so busy Ps look after each other.
//!
//! Every P that keeps searching makes a *stall check* once in [`CHECK_PERIOD`]. It publishes the
//! time of the check as its [`Heartbeat`], and takes a peer whose heartbeat is [`STALL`] old to be
//! stalled. A wrong guess costs one steal that was not needed.

use std::cell::Cell;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// A check can come one period late, so this leaves a margin below [`STALL`].
const CHECK_PERIOD: Duration = Duration::from_micros(250);
const STALL: Duration = Duration::from_millis(1);
/// The most searches between two readings of the clock, each of which costs about a yield.
const LONGEST_STRIDE: u32 = 128;
/// A P steals from stalled peers once in this many searches at most, and while Gs wait in its own
/// queues, once in this many time slices. A stolen G begins a slice and runnext may begin the next,
/// so with more steals those queues might never have a turn.
const STEAL_SPACING: u32 = 4;

/// The time of a P's last stall check, for its peers to read.
#[derive(Default)]
pub(crate) struct Heartbeat(Mutex<Option<Instant>>);

impl Heartbeat {
    pub(crate) fn last(&self) -> Option<Instant> {
        *self.lock()
    }

    pub(crate) fn shows_stall(&self, now: Instant) -> bool {
        self.last()
            .is_none_or(|time| now.saturating_duration_since(time) >= STALL)
    }

    fn lock(&self) -> MutexGuard<'_, Option<Instant>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// What the holder of a P keeps to time its stall checks.
pub(crate) struct StallCheck {
    /// Searches until the clock is next read. Never 0 between searches.
    countdown: Cell<u32>,
    /// What the countdown last started from.
    stride: Cell<u32>,
    last_check: Cell<Option<Instant>>,
    /// The last check stole a G. More may wait there, so the next check does not wait a period.
    has_just_stolen: Cell<bool>,
    /// The last check let a G of this P go before a stalled peer.
    has_given_way: Cell<bool>,
    /// The tick until which the P's own queues go before a stalled peer.
    own_turn_until: Cell<u64>,
}

/// A stall check that is due.
pub(crate) struct Due {
    /// This P has not searched for as long as a stalled one, so its own Gs have waited too and go
    /// first. That is never so twice in a row: a slow chain of Gs in runnext would never steal.
    pub(crate) own_gs_first: bool,
}

impl StallCheck {
    pub(crate) fn new() -> Self {
        Self {
            countdown: Cell::new(1),
            stride: Cell::new(1),
            last_check: Cell::new(None),
            has_just_stolen: Cell::new(false),
            has_given_way: Cell::new(false),
            own_turn_until: Cell::new(0),
        }
    }

    /// Counts a search. If this returns true, the caller must go on to [`poll`](Self::poll).
    #[inline]
    pub(crate) fn wants_clock(&self) -> bool {
        self.countdown.update(|searches| searches - 1);
        self.countdown.get() == 0
    }

    /// Whether [`wants_clock`](Self::wants_clock) will return true.
    #[inline]
    pub(crate) fn is_next(&self) -> bool {
        self.countdown.get() == 1
    }

    /// Has the next search read the clock. Call it when searches may have become much rarer.
    #[inline]
    pub(crate) fn cut_countdown(&self) {
        self.countdown.set(1);
    }

    /// Restarts the countdown, and says whether the P should look at its peers now.
    pub(crate) fn poll(&self, now: Instant, heartbeat: &Heartbeat) -> Option<Due> {
        let last_check = self.last_check.get();
        let since = last_check.map(|time| now.saturating_duration_since(time));
        if !self.has_just_stolen.take() && since.is_some_and(|since| since < CHECK_PERIOD) {
            // Searches may be nanoseconds or milliseconds apart, so no fixed count would do.
            // Doubling it keeps the readings few, and overshoots the period by its length at most.
            self.start_countdown(LONGEST_STRIDE.min(2 * self.stride.get()));
            return None;
        }
        self.start_countdown(1);
        self.last_check.set(Some(now));
        *heartbeat.lock() = Some(now);
        // A P's first search only starts its heartbeat.
        let own_gs_first = !self.has_given_way.take() && since? >= STALL;
        Some(Due { own_gs_first })
    }

    /// Records that a G of this P has gone before a stalled peer.
    pub(crate) fn note_given_way(&self) {
        self.has_given_way.set(true);
    }

    /// Whether the last steal is so recent that Gs in the P's own queues go first.
    pub(crate) fn is_own_turn(&self, tick: u64) -> bool {
        tick < self.own_turn_until.get()
    }

    /// Records that the P has stolen from a stalled peer at this tick.
    pub(crate) fn note_steal(&self, tick: u64) {
        self.own_turn_until
            .set(tick.saturating_add(STEAL_SPACING.into()));
        self.has_just_stolen.set(true);
        self.start_countdown(STEAL_SPACING);
    }

    fn start_countdown(&self, searches: u32) {
        self.stride.set(searches);
        self.countdown.set(searches);
    }
}
