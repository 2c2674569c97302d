//! Two groups of tasks that only compute, and the share of the CPU that each gets.

use std::time::{Duration, Instant};

use gmp::{GoroutineBuilder, JoinHandle, Runtime, SchedGroup};

use super::{join_sum, step};
use crate::{Metric, Outcome, Stopwatch, Workload};

const LIGHT_TASKS: u64 = 64;
const HEAVY_TASKS: u64 = 8;
const LIGHT_WEIGHT: u32 = 100;
const HEAVY_WEIGHT: u32 = 300;
/// A task that sees this much time pass in ten steps has been stopped meanwhile.
const SHORTEST_GAP: Duration = Duration::from_micros(500);

pub(super) const TENANTS: Workload = Workload {
    name: "tenants",
    about: "64 tasks in a group of weight 100 and 8 in one of 300 compute for {} ms, with checkpoints",
    full_size: 2_000,
    ops_per_size: 1,
    metrics: &[Metric::ShareError],
    repeatable: true,
    body: |runtime, millis| Ok(contend(runtime, millis, true)),
    checksum: |_, _| None,
    live_tasks: |_, _| LIGHT_TASKS + HEAVY_TASKS,
};

pub(super) const TENANT_HOGS: Workload = Workload {
    name: "tenant-hogs",
    about: "as tenants for {} ms, but without checkpoints",
    body: |runtime, millis| Ok(contend(runtime, millis, false)),
    ..TENANTS
};

pub(super) const TENANT_IDLE: Workload = Workload {
    name: "tenant-idle",
    about: "as tenants for {} ms, but the 8 sleep, so the 64 should have all Ps",
    body: |runtime, millis| Ok(beside_sleepers(runtime, millis)),
    ..TENANTS
};

fn spawn_in(
    group: &SchedGroup,
    tasks: u64,
    work: impl FnOnce() -> u64 + Copy + Send + 'static,
) -> Vec<JoinHandle<u64>> {
    let spawn = |_| GoroutineBuilder::new().sched_group(group).spawn(work);
    let tasks: Result<_, _> = (0..tasks).map(spawn).collect();
    tasks.expect("workloads run in a runtime")
}

/// Computes until `end`, and returns the nanoseconds in which it was seen to run. A count of steps
/// would not do, since the cores of a virtual machine differ in speed.
fn compute_until(end: Instant, checkpoints: bool) -> u64 {
    let (mut ran, mut last) = (Duration::ZERO, Instant::now());
    while last < end {
        (0..10).for_each(|_| step(checkpoints));
        let before = std::mem::replace(&mut last, Instant::now());
        if last - before < SHORTEST_GAP {
            ran += last - before;
        }
    }
    ran.as_nanos() as u64
}

/// The tasks time themselves, so the runtime's own accounts have no say.
fn contend(runtime: &Runtime, millis: u64, checkpoints: bool) -> Outcome {
    runtime.run(move || {
        let light = SchedGroup::new("light", LIGHT_WEIGHT);
        let heavy = SchedGroup::new("heavy", HEAVY_WEIGHT);
        let stopwatch = Stopwatch::start();
        let end = Instant::now() + Duration::from_millis(millis);
        let work = move || compute_until(end, checkpoints);
        let light = spawn_in(&light, LIGHT_TASKS, work);
        let heavy = spawn_in(&heavy, HEAVY_TASKS, work);
        let (light, heavy) = (join_sum(light), join_sum(heavy));
        let mut outcome = stopwatch.stop(light + heavy);
        let right = f64::from(HEAVY_WEIGHT) / f64::from(LIGHT_WEIGHT);
        outcome.share_ratio = Some(heavy as f64 / light.max(1) as f64 / right);
        outcome
    })
}

/// The share is the process's CPU time, of what all Ps could have used.
fn beside_sleepers(runtime: &Runtime, millis: u64) -> Outcome {
    let mut outcome = runtime.run(move || {
        let light = SchedGroup::new("light", LIGHT_WEIGHT);
        let heavy = SchedGroup::new("heavy", HEAVY_WEIGHT);
        let stopwatch = Stopwatch::start();
        let end = Instant::now() + Duration::from_millis(millis);
        let heavy = spawn_in(&heavy, HEAVY_TASKS, move || {
            gmp::sleep_until(end);
            0
        });
        let light = spawn_in(&light, LIGHT_TASKS, move || compute_until(end, true));
        stopwatch.stop(join_sum(light) + join_sum(heavy))
    });
    let all = outcome.wall_ns as f64 * runtime.procs() as f64;
    outcome.share_ratio = Some(outcome.cpu_ns as f64 / all);
    outcome
}
