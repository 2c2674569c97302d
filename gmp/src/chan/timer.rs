//! Channels that deliver the time. Nothing runs behind them: a receiver compares the clock with
//! the next due time, and parks until then.

use std::time::{Duration, Instant};

use super::lock::Lock;
use super::sync::{checkpoint, now, park_until};
use super::wake::Patience;

pub(super) struct Timer {
    /// When the next message is due, if ever. It only moves later, so nobody oversleeps.
    due: Lock<Option<Instant>>,
    period: Option<Duration>,
}

impl Timer {
    pub(super) fn new(due: Option<Instant>, period: Option<Duration>) -> Self {
        Self {
            due: Lock::new(due),
            period,
        }
    }

    pub(super) fn due(&self) -> Option<Instant> {
        *self.due.lock()
    }

    /// Takes the message that is due at `now`, if there is one.
    pub(super) fn take(&self, now: Instant) -> Option<Instant> {
        let mut due = self.due.lock();
        let fired = due.filter(|&due| due <= now)?;
        *due = self.period.and_then(|period| next_tick(fired, period, now));
        Some(fired)
    }
}

/// The first instant after `now` that is a whole number of periods from `fired`.
fn next_tick(fired: Instant, period: Duration, now: Instant) -> Option<Instant> {
    let into_period = (now - fired).as_nanos().checked_rem(period.as_nanos());
    now.checked_add(period - Duration::from_nanos_u128(into_period.unwrap_or(0)))
}

/// Waits for a message from `timer`. With no timer there is never one.
#[track_caller]
pub(super) fn recv(timer: Option<&Timer>, patience: Patience) -> Option<Instant> {
    checkpoint();
    loop {
        // Read first, so that a message due before the deadline is never missed.
        let is_over = patience.is_over();
        let fired = timer.and_then(|timer| timer.take(now()));
        if fired.is_some() || is_over {
            return fired;
        }
        park_until(
            "chan receive",
            patience.deadline_or(timer.and_then(Timer::due)),
        );
    }
}
