//! Spawning, joining and yielding.

use super::{join_sum, spawn_each, sum_below, timed};
use crate::{Metric, Workload};

const BATCH: u64 = 1_000;
const FAN_OUT: u64 = 10;
const YIELDERS: u64 = 100;

pub(super) const SPAWN: Workload = Workload {
    name: "spawn",
    about: "{} trivial tasks, joined in batches of 1,000",
    full_size: 1_000_000,
    ops_per_size: 1,
    metrics: &[Metric::NanosPerOp],
    repeatable: true,
    body: |runtime, tasks| timed(runtime, move || spawn_in_batches(tasks)),
    checksum: |tasks, _| Some(sum_below(tasks)),
    live_tasks: |_, _| BATCH,
};

fn spawn_in_batches(tasks: u64) -> u64 {
    let batch = |first: u64| {
        join_sum(spawn_each(BATCH.min(tasks - first), |index| {
            move || first + index
        }))
    };
    (0..tasks).step_by(BATCH as usize).map(batch).sum()
}

pub(super) const SKYNET: Workload = Workload {
    name: "skynet",
    about: "a 10-ary tree of tasks with {} leaves, summed by join",
    full_size: 1_000_000,
    ops_per_size: 1,
    metrics: &[Metric::TotalMillis],
    repeatable: true,
    body: |runtime, leaves| timed(runtime, move || skynet(0, leaves)),
    checksum: |leaves, _| Some(sum_below(leaves)),
    // A breadth-first policy has every inner node waiting at once.
    live_tasks: |leaves, _| leaves / (FAN_OUT - 1),
};

fn skynet(first: u64, leaves: u64) -> u64 {
    if leaves == 1 {
        return first;
    }
    let share = leaves.div_ceil(FAN_OUT);
    join_sum(spawn_each(leaves.div_ceil(share), |child| {
        let offset = child * share;
        move || skynet(first + offset, share.min(leaves - offset))
    }))
}

pub(super) const YIELD: Workload = Workload {
    name: "yield",
    about: "100 tasks that each yield {} times",
    full_size: 20_000,
    ops_per_size: YIELDERS,
    metrics: &[Metric::NanosPerOp],
    repeatable: true,
    body: |runtime, yields| {
        timed(runtime, move || {
            join_sum(spawn_each(YIELDERS, |_| move || keep_yielding(yields)))
        })
    },
    checksum: |yields, _| Some(YIELDERS * yields),
    live_tasks: |_, _| YIELDERS,
};

fn keep_yielding(yields: u64) -> u64 {
    let mut resumed = 0;
    for _ in 0..yields {
        gmp::yield_now();
        resumed += 1;
    }
    resumed
}
