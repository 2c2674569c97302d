//! The figures that are drawn from a run's raw readings.

use std::fmt;
use std::time::Duration;

use crate::Outcome;

/// A figure that a workload reports. It displays as its unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Metric {
    /// Wall time per operation, in nanoseconds.
    NanosPerOp,
    /// Wall time per task, in microseconds.
    MicrosPerTask,
    /// Wall time, in milliseconds.
    TotalMillis,
    /// CPU time, in milliseconds.
    CpuMillis,
    /// The probe's median lateness, in microseconds.
    MedianLateness,
    /// The probe's worst lateness, in milliseconds. A starved probe has too
    /// few samples for a percentile.
    WorstLateness,
    /// Resident memory and page tables per task.
    BytesPerTask,
    /// Requests served per second: the one metric where more is better.
    RequestRate,
}

impl Metric {
    pub(crate) fn of(self, outcome: &Outcome, operations: f64) -> f64 {
        let wall_ns = outcome.wall_ns as f64;
        let lateness_ns = outcome.lateness_ns.iter().map(|&late| late as f64);
        match self {
            Self::NanosPerOp => wall_ns / operations,
            Self::MicrosPerTask => wall_ns / 1e3 / operations,
            Self::TotalMillis => wall_ns / 1e6,
            Self::CpuMillis => outcome.cpu_ns as f64 / 1e6,
            Self::MedianLateness => median(lateness_ns) / 1e3,
            Self::WorstLateness => lateness_ns.fold(f64::NAN, f64::max) / 1e6,
            Self::BytesPerTask => outcome.memory_bytes as f64 / operations,
            Self::RequestRate => outcome.checksum as f64 / (wall_ns / 1e9),
        }
    }

    pub(crate) fn is_wall_time(self) -> bool {
        matches!(
            self,
            Self::NanosPerOp | Self::MicrosPerTask | Self::TotalMillis
        )
    }

    /// The figure as a length of time, of which less is better.
    pub(crate) fn as_time(self, outcome: &Outcome) -> Duration {
        let value = self.of(outcome, 1.0);
        let nanos = match self {
            Self::NanosPerOp => value,
            Self::MicrosPerTask | Self::MedianLateness => value * 1e3,
            Self::TotalMillis | Self::CpuMillis | Self::WorstLateness => value * 1e6,
            Self::BytesPerTask => outcome.wall_ns as f64,
            Self::RequestRate => 1e9 / value,
        };
        // criterion refuses a time of zero.
        Duration::from_nanos((nanos as u64).max(1))
    }
}

impl fmt::Display for Metric {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::NanosPerOp => "ns/op",
            Self::MicrosPerTask => "µs/task",
            Self::TotalMillis => "ms",
            Self::CpuMillis => "ms of CPU",
            Self::MedianLateness => "µs late, median",
            Self::WorstLateness => "ms late, worst",
            Self::BytesPerTask => "bytes/task",
            Self::RequestRate => "req/s",
        })
    }
}

/// The middle value, or the mean of the middle two. NaN if there are none.
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    match values.len() {
        0 => f64::NAN,
        count => values[(count - 1) / 2].midpoint(values[count / 2]),
    }
}
