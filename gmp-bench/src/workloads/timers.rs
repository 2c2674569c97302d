//! Sleeping. The checksums count the sleepers that did not wake early.

use std::time::{Duration, Instant};

use super::probe::PROBE_SLEEP;
use super::{join_sum, spawn_each, timed};
use crate::{Metric, Outcome, Stopwatch, Workload};

/// Each sleeper takes every length from 1 to 10 ms once, starting at its own.
const SLEEPS: u64 = 10;
const TOTAL_SLEEP: Duration = Duration::from_millis(SLEEPS * (SLEEPS + 1) / 2);

pub(super) const SLEEP_COLD: Workload = Workload {
    name: "sleep-cold",
    about: "{} tasks that each sleep 10 times for 1-10 ms",
    full_size: 100_000,
    ops_per_size: 1,
    metrics: &[Metric::TotalMillis],
    repeatable: false,
    body: |runtime, tasks| timed(runtime, move || sleepers(tasks)),
    checksum: |tasks, _| Some(tasks),
    live_tasks: |tasks, _| tasks,
};

pub(super) const SLEEP_WARM: Workload = Workload {
    name: "sleep-warm",
    about: "{} tasks that each sleep 10 times for 1-10 ms, for the second time",
    repeatable: true,
    body: |runtime, tasks| {
        runtime.run(move || sleepers(tasks));
        timed(runtime, move || sleepers(tasks))
    },
    ..SLEEP_COLD
};

fn sleepers(tasks: u64) -> u64 {
    join_sum(spawn_each(tasks, |task| {
        move || {
            let start = Instant::now();
            for round in 0..SLEEPS {
                gmp::sleep(Duration::from_millis(1 + (task + round) % SLEEPS));
            }
            u64::from(start.elapsed() >= TOTAL_SLEEP)
        }
    }))
}

pub(super) const TIMER_LATE: Workload = Workload {
    name: "timer-late",
    about: "{} sleeps of 1 ms on an idle runtime",
    full_size: 500,
    ops_per_size: 1,
    metrics: &[Metric::MedianLateness],
    repeatable: true,
    body: |runtime, sleeps| Ok(runtime.run(move || timer_late(sleeps))),
    checksum: |sleeps, _| Some(sleeps),
    live_tasks: |_, _| 1,
};

fn timer_late(sleeps: u64) -> Outcome {
    let stopwatch = Stopwatch::start();
    let samples = Vec::from_iter((0..sleeps).filter_map(|_| {
        let start = Instant::now();
        gmp::sleep(PROBE_SLEEP);
        start.elapsed().checked_sub(PROBE_SLEEP)
    }));
    stopwatch.stop(samples.len() as u64).with_lateness(&samples)
}
