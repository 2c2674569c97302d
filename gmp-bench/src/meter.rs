//! Clocks and memory readings. The Rust peers include this file too, so that
//! the same code measures them and gmp.

use std::time::{Duration, Instant};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use serde::{Deserialize, Serialize};

/// The raw readings of one run. As a line of JSON, it is what a peer prints.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Outcome {
    /// The length of the measured part.
    pub wall_ns: u64,
    /// The user and system time of the whole process during that part.
    pub cpu_ns: u64,
    /// What the tasks computed.
    pub checksum: u64,
    /// How late each wake-up was, if the workload has a probe.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lateness_ns: Vec<u64>,
    /// The growth of resident memory and page tables, if the workload reads it.
    #[serde(default)]
    pub memory_bytes: u64,
    /// The 99th percentile of latency that a server's clients saw, if they measured it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub p99_ns: Option<u64>,
    /// The most threads that the process was seen to have, if it was watched.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peak_threads: Option<u64>,
    /// What a group got of the CPU, over what it should have got, if the workload has groups.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub share_ratio: Option<f64>,
}

impl Outcome {
    /// Adds a probe's samples.
    pub fn with_lateness(mut self, samples: &[Duration]) -> Self {
        self.lateness_ns = samples.iter().map(|late| late.as_nanos() as u64).collect();
        self
    }
}

/// Measures wall time and the process's CPU time together.
#[derive(Debug)]
pub struct Stopwatch {
    cpu: Duration,
    wall: Instant,
}

impl Stopwatch {
    /// Starts both clocks.
    pub fn start() -> Self {
        Self {
            cpu: cpu_time(),
            wall: Instant::now(),
        }
    }

    /// Stops both clocks, and records what the measured work computed.
    pub fn stop(self, checksum: u64) -> Outcome {
        Outcome {
            wall_ns: self.wall.elapsed().as_nanos() as u64,
            cpu_ns: cpu_time().saturating_sub(self.cpu).as_nanos() as u64,
            checksum,
            ..Outcome::default()
        }
    }
}

fn cpu_time() -> Duration {
    let usage = getrusage(UsageWho::RUSAGE_SELF).expect("a process may read its own usage");
    Duration::from_micros((usage.user_time() + usage.system_time()).num_microseconds() as u64)
}
