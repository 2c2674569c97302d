//! Where one G's time has gone.
//!
//! A G's life alternates between *turns* on a thread and the *gaps* between them, and the M adds
//! each to the G's [`Account`] as it ends. The moment at which the G was made runnable splits a gap
//! into waiting and runnable. The scheduler cannot see a thread block, so a turn is split by what
//! the kernel says of the thread, which `stats/thread_clock.rs` reads.

use std::fmt;
use std::ops::{Add, AddAssign, Sub};
use std::time::{Duration, Instant};

use super::{RunState, SwitchReason};

/// How a goroutine has spent its time. See [`times`](crate::diag::times).
///
/// Each moment counts in exactly one field. Subtract an earlier reading from a later one to get the
/// time between them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Times {
    /// On a CPU, in its own code or the kernel's.
    pub running: Duration,
    /// Able to run, but kept from it: queued for a P, which includes the wait before its first run
    /// and any time past the deadline of a sleep; suspended by the monitor; or on a thread that
    /// waits for a CPU.
    pub runnable: Duration,
    /// Parked: on a channel, a lock, a socket, a timer or another goroutine.
    pub waiting: Duration,
    /// On a thread that sleeps in the kernel, whether the call was announced or not.
    pub blocked: Duration,
}

impl Times {
    /// The time that has passed in all.
    pub fn total(&self) -> Duration {
        self.running + self.runnable + self.waiting + self.blocked
    }

    fn combine(self, other: Self, with: fn(Duration, Duration) -> Duration) -> Self {
        Self {
            running: with(self.running, other.running),
            runnable: with(self.runnable, other.runnable),
            waiting: with(self.waiting, other.waiting),
            blocked: with(self.blocked, other.blocked),
        }
    }
}

/// Each field stops at zero, as the difference of two `Instant`s does.
impl Sub for Times {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        self.combine(earlier, Duration::saturating_sub)
    }
}

impl Add for Times {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combine(other, Duration::saturating_add)
    }
}

impl AddAssign for Times {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

/// As in `running 1.2ms, runnable 93.0ms, waiting 20.8ms, blocked 0.0ns`.
impl fmt::Display for Times {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "running {:.1?}, runnable {:.1?}, waiting {:.1?}, blocked {:.1?}",
            self.running, self.runnable, self.waiting, self.blocked
        )
    }
}

/// The time, and what a thread has lost since the reading before.
#[derive(Clone, Copy)]
pub(crate) struct Reading {
    pub(crate) at: Instant,
    /// It waited for a CPU, or was suspended.
    pub(crate) runnable: Duration,
    pub(crate) blocked: Duration,
}

/// Whose time an [`Account`] holds. Its stack keeps an account after the G has ended, and after
/// the accounting is turned off, so that neither has to look for one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct AccountKey {
    pub(crate) goroutine: u64,
    /// Differs each time that the accounting is turned on.
    pub(crate) period: u64,
}

/// The times of one G, up to the start of its present turn or gap.
pub(crate) struct Account {
    pub(crate) key: AccountKey,
    pub(crate) times: Times,
    counted_until: Instant,
    /// When the present gap stops being a wait at the latest, if it does.
    runnable_by: Option<Instant>,
}

impl Account {
    /// An empty account, in a gap that began at `start`.
    pub(crate) fn new(key: AccountKey, start: Instant) -> Self {
        Self {
            key,
            times: Times::default(),
            counted_until: start,
            runnable_by: None,
        }
    }

    /// Ends a gap. `ready_at` is `None` if the G has been runnable throughout, as one is that was
    /// woken before it had parked.
    pub(crate) fn begin_turn(&mut self, ready_at: Option<Instant>, now: Instant) {
        let start = self.counted_until;
        let ready_at = ready_at.unwrap_or(start);
        let runnable_by = self.runnable_by.take().unwrap_or(now);
        let wait_ended = ready_at.min(runnable_by).min(now).max(start);
        self.times.waiting += wait_ended - start;
        self.times.runnable += now - wait_ended;
        self.counted_until = now;
    }

    /// Counts the present turn up to `reading`.
    pub(crate) fn count_turn(&mut self, reading: Reading) {
        // The reading may cover a little more than this turn.
        let length = reading.at - self.counted_until;
        let runnable = reading.runnable.min(length);
        let blocked = reading.blocked.min(length - runnable);
        self.times.runnable += runnable;
        self.times.blocked += blocked;
        self.times.running += length - runnable - blocked;
        self.counted_until = reading.at;
    }

    /// Ends the turn of a G that has just `stopped`.
    pub(crate) fn end_turn(&mut self, reading: Reading, stopped: &RunState) {
        self.count_turn(reading);
        self.runnable_by = match stopped.reason.get() {
            SwitchReason::Park => None,
            // Only a search fires timers, so one is late for the same reason that a queue is long.
            SwitchReason::ParkUntil => stopped.deadline.get(),
            _ => Some(reading.at),
        };
    }
}
