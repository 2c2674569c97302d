//! The monitor's settings.

use std::io;
use std::time::Duration;

use crate::backoff::{LONGEST_SLEEP, SHORTEST_SLEEP};

/// Go's `forcePreemptNS`.
pub(crate) const DEFAULT_TIME_SLICE: Duration = Duration::from_millis(10);
/// Keeps every sum of an instant and a setting far from overflow.
pub(crate) const LONGEST_SETTING: Duration = Duration::from_secs(3600);

/// Settings for a [`Sysmon`](crate::Sysmon), which checks them when it is made.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Config {
    pub(crate) slice: Duration,
    pub(crate) grace: Duration,
    pub(crate) busy_sleep: Duration,
    pub(crate) self_wake: Duration,
    pub(crate) signal: Option<i32>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            slice: DEFAULT_TIME_SLICE,
            grace: Duration::from_micros(200),
            busy_sleep: Duration::from_micros(400),
            self_wake: Duration::from_millis(40),
            signal: None,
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
    /// a P before it is suspended. Default: 200 µs.
    pub fn grace(self, grace: Duration) -> Self {
        Self { grace, ..self }
    }

    /// The monitor's longest sleep while a worker is busy, and work waits or no P is spare.
    /// Default: 400 µs.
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

    pub(crate) fn check(&self) -> io::Result<()> {
        for (name, value, most) in [
            ("slice", self.slice, LONGEST_SETTING),
            ("grace", self.grace, LONGEST_SETTING),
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
