//! The figures that are drawn from a run's raw readings.

use std::fmt;

use statrs::statistics::{Data, OrderStatistics};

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
    /// Requests served per second. More is better.
    RequestRate,
    /// The 90th percentile of lateness, in microseconds. One short run has too
    /// few samples for a higher one.
    TailLateness,
    /// The share of samples with no lateness, in percent. More is better.
    OnTime,
    /// The 99th percentile of latency that a server's clients saw, in milliseconds.
    ClientLatency,
    /// The most threads that the process was seen to have.
    PeakThreads,
    /// CPU time per request served, in microseconds.
    CpuPerRequest,
    /// How far a group's share of the CPU is from the right one, in percent of that.
    ShareError,
    /// The median time that a server's clients waited for an answer, in milliseconds.
    MedianLatency,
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
            Self::TailLateness => percentile(lateness_ns, 90) / 1e3,
            Self::OnTime => {
                let on_time = lateness_ns.filter(|&late| late == 0.0).count();
                100.0 * on_time as f64 / outcome.lateness_ns.len() as f64
            }
            Self::ClientLatency => outcome.p99_ns.map_or(f64::NAN, |p99| p99 as f64 / 1e6),
            Self::PeakThreads => outcome.peak_threads.map_or(f64::NAN, |peak| peak as f64),
            Self::ShareError => (outcome.share_ratio).map_or(f64::NAN, |r| 100.0 * (r - 1.0).abs()),
            Self::MedianLatency => median(lateness_ns) / 1e6,
            Self::CpuPerRequest => outcome.cpu_ns as f64 / 1e3 / outcome.checksum as f64,
        }
    }

    pub(crate) fn higher_is_better(self) -> bool {
        matches!(self, Self::OnTime | Self::RequestRate)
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
            Self::TailLateness => "µs late, p90",
            Self::OnTime => "% on time",
            Self::ClientLatency => "ms, p99",
            Self::PeakThreads => "threads, peak",
            Self::CpuPerRequest => "µs of CPU/req",
            Self::ShareError => "% off its share",
            Self::MedianLatency => "ms, median",
        })
    }
}

/// The middle value, or the mean of the middle two. NaN if there are none.
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    Data::new(Vec::from_iter(values)).median()
}

/// NaN if there are no values.
pub(crate) fn percentile(values: impl IntoIterator<Item = f64>, percent: usize) -> f64 {
    Data::new(Vec::from_iter(values)).percentile(percent)
}
