//! Work that arrives on one P, and has to spread to the others.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use gmp::GoroutineBuilder;
use gmp::chan::{Sender, bounded};

use super::{compute, sum_below, timed};
use crate::{Metric, Outcome, Stopwatch, Workload};

/// Few enough for one P's queue, so that other Ps get their share by stealing.
const WAVE: u64 = 200;
const WAVE_TASK: Duration = Duration::from_nanos(500);

pub(super) const FAN_OUT: Workload = Workload {
    name: "fan-out",
    about: "one producer spawns {} tasks of 0.5 µs for all Ps, in waves of 200",
    full_size: 400_000,
    ops_per_size: 1,
    metrics: &[Metric::NanosPerOp],
    repeatable: true,
    body: |runtime, tasks| {
        let wave = move |first| spawn_and_sum(first, WAVE.min(tasks - first), WAVE_TASK);
        timed(runtime, move || {
            (0..tasks).step_by(WAVE as usize).map(wave).sum()
        })
    },
    checksum: |tasks, _| Some(sum_below(tasks)),
    live_tasks: |_, _| WAVE,
};

/// A total that is sent when the last task lets go of it.
struct Total(AtomicU64, Sender<u64>);

impl Drop for Total {
    fn drop(&mut self) {
        // The receiver is gone only if the runtime is shutting down.
        let _ = self.1.try_send(*self.0.get_mut());
    }
}

/// Runs `count` tasks, numbered from `first`, and adds up their numbers. It does
/// not join them, since a join would run them here and bypass the policy.
fn spawn_and_sum(first: u64, count: u64, length: Duration) -> u64 {
    let (sender, receiver) = bounded(1);
    let total = Arc::new(Total(AtomicU64::new(0), sender));
    for number in first..first + count {
        let total = Arc::clone(&total);
        gmp::spawn(move || {
            compute(length);
            total.0.fetch_add(number, Relaxed);
        });
    }
    drop(total);
    receiver.recv().expect("the last task sends the total")
}

const BURST_TASKS_PER_P: u64 = 8;
const BURST_TASK: Duration = Duration::from_micros(10);
/// Long enough for every thread to stop spinning and sleep.
const IDLE_GAP: Duration = Duration::from_micros(500);

pub(super) const BURSTS: Workload = Workload {
    name: "bursts",
    about: "{} bursts of 8 tasks of 10 µs per P, each after 500 µs of idleness",
    full_size: 600,
    ops_per_size: 1,
    metrics: &[Metric::MedianLateness, Metric::CpuMillis],
    repeatable: true,
    body: |runtime, count| {
        let tasks = BURST_TASKS_PER_P * runtime.procs() as u64;
        Ok(runtime.run(move || bursts(count, tasks)))
    },
    checksum: |count, procs| Some(count * sum_below(BURST_TASKS_PER_P * procs)),
    live_tasks: |_, procs| BURST_TASKS_PER_P * procs,
};

/// A sample is the time that a burst took, beyond what it would on Ps that all
/// start at once and schedule for free.
fn bursts(count: u64, tasks: u64) -> Outcome {
    let ideal = BURST_TASK * BURST_TASKS_PER_P as u32;
    let stopwatch = Stopwatch::start();
    let mut sum = 0;
    let samples = Vec::from_iter((0..count).map(|_| {
        gmp::sleep(IDLE_GAP);
        let start = Instant::now();
        sum += spawn_and_sum(0, tasks, BURST_TASK);
        start.elapsed().saturating_sub(ideal)
    }));
    stopwatch.stop(sum).with_lateness(&samples)
}

const PERIOD: Duration = Duration::from_millis(1);
/// With the two other numbers, this keeps the Ps 75% busy.
const REQUESTS_PER_P: u64 = 15;
const SERVICE: Duration = Duration::from_micros(50);
/// All deadlines can be met, but only if the tight ones go first.
const ALLOWANCE_MICROS: std::ops::Range<u64> = 250..1_250;

pub(super) const DEADLINES: Workload = Workload {
    name: "deadlines",
    about: "for {} ms, 15 requests of 50 µs per P arrive each ms, due in 0.25-1.25 ms",
    full_size: 400,
    ops_per_size: 1,
    metrics: &[Metric::OnTime],
    repeatable: true,
    body: |runtime, periods| {
        let per_period = REQUESTS_PER_P * runtime.procs() as u64;
        Ok(runtime.run(move || deadlines(periods, per_period)))
    },
    checksum: |periods, procs| periods.checked_mul(REQUESTS_PER_P * procs),
    live_tasks: |_, procs| REQUESTS_PER_P * procs,
};

/// A sample is how long after its deadline a request ended. Deadlines count
/// from the timetable, so a late arrival is not excused.
fn deadlines(periods: u64, per_period: u64) -> Outcome {
    let mut random = fastrand::Rng::with_seed(1);
    let mut requests = Vec::new();
    let stopwatch = Stopwatch::start();
    let mut arrival = Instant::now();
    for _ in 0..periods {
        gmp::sleep_until(arrival);
        for _ in 0..per_period {
            let due = arrival + Duration::from_micros(random.u64(ALLOWANCE_MICROS));
            let request = GoroutineBuilder::new().deadline(due).spawn(move || {
                compute(SERVICE);
                Instant::now().saturating_duration_since(due)
            });
            requests.push(request.expect("workloads run in a runtime"));
        }
        arrival += PERIOD;
    }
    // Joining earlier would run the last requests in the order of the joins.
    gmp::sleep_until(arrival);
    let answers = requests.into_iter().map(|request| request.join());
    let samples = Vec::from_iter(answers.filter_map(Result::ok));
    stopwatch.stop(samples.len() as u64).with_lateness(&samples)
}
