//! Channels that deliver the time. Nothing runs behind them: a receiver compares the clock with
//! the next due time, and parks until then.
//!
//! Nobody oversleeps a timer that is moved earlier. A receiver [enrols](Timer::enrol) and then
//! reads the due time; whoever moves it does so under the same lock, and wakes all who are enrolled.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use slab::Slab;

use super::lock::Lock;
use super::sync::{Alarm, Waker, checkpoint, now, park_until};
use super::wake::{Patience, Wakeups};

/// What follows a message.
#[derive(Clone, Copy)]
pub(crate) enum Repeat {
    Never,
    Every(Duration),
    /// The same message, at once and for every receiver.
    Always,
}

pub(crate) struct Timer {
    schedule: Lock<Schedule>,
    /// If not, its due time only moves later, and nobody need enrol.
    is_movable: bool,
    /// What moves it, and so must live as long as any receiver.
    _mover: Option<Arc<dyn Send + Sync>>,
}

struct Schedule {
    /// When the next message is due, if ever.
    due: Option<Instant>,
    repeat: Repeat,
    sleepers: Slab<Waker>,
}

impl Schedule {
    fn move_to(&mut self, due: Option<Instant>, wakeups: &mut Wakeups) {
        if due.is_some_and(|new| self.due.is_none_or(|old| new < old)) {
            for (_, sleeper) in &self.sleepers {
                wakeups.push(sleeper.clone());
            }
        }
        self.due = due;
    }
}

impl Timer {
    pub(super) fn fixed(due: Option<Instant>, repeat: Repeat) -> Self {
        Self {
            is_movable: false,
            ..Self::movable(due, repeat)
        }
    }

    pub(crate) fn movable(due: Option<Instant>, repeat: Repeat) -> Self {
        Self {
            schedule: Lock::new(Schedule {
                due,
                repeat,
                sleepers: Slab::new(),
            }),
            is_movable: true,
            _mover: None,
        }
    }

    pub(crate) fn keeping(self, mover: Arc<dyn Send + Sync>) -> Self {
        Self {
            _mover: Some(mover),
            ..self
        }
    }

    pub(super) fn due(&self) -> Option<Instant> {
        self.schedule.lock().due
    }

    /// Takes the message that is due at `now`, if there is one.
    pub(super) fn take(&self, now: Instant) -> Option<Instant> {
        let mut schedule = self.schedule.lock();
        let fired = schedule.due.filter(|&due| due <= now)?;
        schedule.due = match schedule.repeat {
            Repeat::Never => None,
            Repeat::Every(period) => next_tick(fired, period, now),
            Repeat::Always => Some(fired),
        };
        Some(fired)
    }

    /// Replaces the schedule. Returns whether that withdrew a message, due already or not.
    pub(crate) fn reschedule(&self, due: Option<Instant>, repeat: Repeat) -> bool {
        let mut wakeups = Wakeups::default();
        let mut schedule = self.schedule.lock();
        let was_pending = schedule.due.is_some();
        schedule.repeat = repeat;
        schedule.move_to(due, &mut wakeups);
        was_pending
    }

    /// Makes a message due now, unless one is already.
    pub(crate) fn fire(&self) {
        let (now, mut wakeups) = (now(), Wakeups::default());
        let mut schedule = self.schedule.lock();
        let due = schedule.due.map_or(now, |due| due.min(now));
        schedule.move_to(Some(due), &mut wakeups);
    }

    /// Until the guard is dropped, the caller is woken whenever the timer is moved earlier.
    pub(crate) fn enrol(&self) -> Option<Enrolled<'_>> {
        self.enrol_with(Waker::current)
    }

    fn enrol_with(&self, waker: impl FnOnce() -> Waker) -> Option<Enrolled<'_>> {
        let waker = self.is_movable.then(waker)?;
        let key = self.schedule.lock().sleepers.insert(waker);
        Some(Enrolled { timer: self, key })
    }
}

pub(crate) struct Enrolled<'a> {
    timer: &'a Timer,
    key: usize,
}

impl Drop for Enrolled<'_> {
    fn drop(&mut self) {
        let _waker = self.timer.schedule.lock().sleepers.remove(self.key);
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
        let _enrolled = timer.and_then(Timer::enrol);
        park_until(
            "chan receive",
            patience.deadline_or(timer.and_then(Timer::due)),
        );
    }
}

/// As [`recv`], for a future.
pub(super) async fn recv_async(timer: &Timer) -> Instant {
    let mut _summons = None;
    poll_fn(|context| {
        let waker = || Waker::from(context.waker().clone());
        let enrolled = timer.enrol_with(waker);
        if let Some(fired) = timer.take(now()) {
            return Poll::Ready(fired);
        }
        _summons = Some((enrolled, timer.due().map(|due| Alarm::set(due, waker()))));
        Poll::Pending
    })
    .await
}
