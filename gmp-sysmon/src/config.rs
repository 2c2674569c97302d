//! The monitor's settings.

use std::io;
use std::time::Duration;

use crate::backoff::{LONGEST_SLEEP, SHORTEST_SLEEP};

/// Go's `forcePreemptNS`.
pub(crate) const DEFAULT_TIME_SLICE: Duration = Duration::from_millis(10);
/// Keeps every sum of an instant and a setting far from overflow.
pub(crate) const LONGEST_SETTING: Duration = Duration::from_secs(3600);
/// A slice under this is worth more rounds and more precise sleeps.
pub(crate) const SHORT_SLICE: Duration = Duration::from_millis(5);
const DEFAULT_GRACE: Duration = Duration::from_micros(200);
/// With less, a task that looks for the request now and then would seldom be in time.
const SHORTEST_DEFAULT_GRACE: Duration = Duration::from_micros(50);

/// Settings for a [`Sysmon`](crate::Sysmon), which checks them when it is made.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Config {
    pub(crate) slice: Duration,
    /// `None` follows the slice.
    pub(crate) chosen_grace: Option<Duration>,
    pub(crate) busy_sleep: Duration,
    pub(crate) self_wake: Duration,
    pub(crate) signal: Option<i32>,
    pub(crate) suspends_in_libc: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            slice: DEFAULT_TIME_SLICE,
            chosen_grace: None,
            busy_sleep: Duration::from_micros(400),
            self_wake: Duration::from_millis(40),
            signal: None,
            suspends_in_libc: false,
        }
    }
}

impl Config {
    /// How long a worker may stay on one slice before it is asked to yield. Default: 10 ms.
    /// In a gmp scheduler, the policy's time slice takes its place.
    #[doc(alias = "forcePreemptNS")]
    pub fn time_slice(self, slice: Duration) -> Self {
        Self { slice, ..self }
    }

    /// How long a worker has to answer before it is stuck, and how much CPU it may use without
    /// a P before it is suspended. Default: 200 µs; or the slice if that is shorter, but 50 µs at least.
    pub fn grace(mut self, grace: Duration) -> Self {
        self.chosen_grace = Some(grace);
        self
    }

    /// The monitor's longest sleep while a worker is busy, and work waits or no P is spare.
    /// Default: 400 µs. It sleeps at most half a slice in any case.
    pub fn busy_sleep(self, busy_sleep: Duration) -> Self {
        Self { busy_sleep, ..self }
    }

    /// How long the host may make no progress before suspended workers wake by themselves.
    /// Keep it at several slices, since nothing is scheduled during one. Default: 40 ms.
    pub fn self_wake(self, self_wake: Duration) -> Self {
        Self { self_wake, ..self }
    }

    /// The signal that suspends: `SIGURG` (the default), `SIGUSR1`, `SIGUSR2` or a real-time one.
    pub fn signal(mut self, signal: i32) -> Self {
        self.signal = Some(signal);
        self
    }

    /// Also suspends a thread in those parts of libc where it holds no lock of the allocator's or the
    /// loader's: in `memcpy` and its kin, and after a system call if it is found there time and again.
    /// Without this, a thread that spends its time there is seldom suspended. A gmp scheduler sets it.
    pub fn suspend_in_libc(mut self) -> Self {
        self.suspends_in_libc = true;
        self
    }

    pub(crate) fn grace_period(&self) -> Duration {
        let default = self.slice.clamp(SHORTEST_DEFAULT_GRACE, DEFAULT_GRACE);
        self.chosen_grace.unwrap_or(default)
    }

    /// The longest sleep while work waits. A slice is timed from the round that first sees it.
    pub(crate) fn pace(&self) -> Duration {
        self.busy_sleep.min(self.slice / 2).max(SHORTEST_SLEEP)
    }

    pub(crate) fn check(&self) -> io::Result<()> {
        for (name, value, most) in [
            ("slice", self.slice, LONGEST_SETTING),
            ("grace", self.grace_period(), LONGEST_SETTING),
            ("busy_sleep", self.busy_sleep, LONGEST_SLEEP),
            ("self_wake", self.self_wake, LONGEST_SETTING),
        ] {
            if !(SHORTEST_SLEEP..=most).contains(&value) {
                let why = format!("{name} is {value:?}, outside {SHORTEST_SLEEP:?} to {most:?}");
                return Err(io::Error::new(io::ErrorKind::InvalidInput, why));
            }
        }
        Ok(())
    }
}
