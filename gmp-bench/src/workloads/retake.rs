//! Tasks that keep their thread, by spinning or in a system call, so that the
//! runtime must take the P back.

use std::hint::black_box;
use std::os::unix::process::parent_id;
use std::time::{Duration, Instant};

use super::probe::probed;
use super::{join_sum, spawn_each, timed};
use crate::{Metric, Workload};

const HOGS_PER_P: u64 = 2;
const BLOCKERS_PER_P: u64 = 8;
const CALLS: u64 = 5;

pub(super) const HOG_SPAWN: Workload = Workload {
    name: "hog-spawn",
    about: "2 tasks per P spin for {} ms, beside a probe that sleeps, spawns and joins",
    full_size: 1_000,
    ops_per_size: 1,
    metrics: &[Metric::WorstLateness],
    repeatable: true,
    body: |runtime, millis| {
        let hogs = HOGS_PER_P * runtime.procs() as u64;
        // A probe that only sleeps flatters a runtime with a timer thread.
        let spawn_and_join = || {
            gmp::spawn(|| ())
                .join()
                .expect("an empty task cannot panic")
        };
        Ok(runtime.run(move || probed(spawn_and_join, || hog(hogs, millis))))
    },
    checksum: |_, procs| Some(HOGS_PER_P * procs),
    live_tasks: |_, procs| HOGS_PER_P * procs,
};

fn hog(hogs: u64, millis: u64) -> u64 {
    let end = Instant::now() + Duration::from_millis(millis);
    join_sum(spawn_each(hogs, |_| {
        move || {
            while Instant::now() < end {
                // Most of the time goes to the task's own code, not the clock's.
                for step in 0..10_000 {
                    black_box(step);
                }
            }
            1
        }
    }))
}

pub(super) const BLOCK: Workload = Workload {
    name: "block",
    about: "8 tasks per P each make 5 unannounced blocking calls of {} ms",
    full_size: 100,
    ops_per_size: 1,
    metrics: &[Metric::TotalMillis],
    repeatable: true,
    body: |runtime, millis| {
        let tasks = BLOCKERS_PER_P * runtime.procs() as u64;
        timed(runtime, move || block(tasks, millis, std::thread::sleep))
    },
    checksum: |_, procs| Some(BLOCKERS_PER_P * procs * CALLS),
    live_tasks: |_, procs| BLOCKERS_PER_P * procs,
};

pub(super) const BLOCK_ANNOUNCED: Workload = Workload {
    name: "block-announced",
    about: "8 tasks per P each make 5 announced blocking calls of {} ms, beside a 1 ms sleeper",
    metrics: &[Metric::WorstLateness],
    body: |runtime, millis| {
        let tasks = BLOCKERS_PER_P * runtime.procs() as u64;
        let call = |length| gmp::blocking(move || std::thread::sleep(length));
        Ok(runtime.run(move || probed(|| (), || block(tasks, millis, call))))
    },
    ..BLOCK
};

/// Counts the calls that blocked for their whole length.
fn block(tasks: u64, millis: u64, call: fn(Duration)) -> u64 {
    let length = Duration::from_millis(millis);
    let call_once = move |_| {
        let start = Instant::now();
        call(length);
        u64::from(start.elapsed() >= length)
    };
    join_sum(spawn_each(tasks, |_| {
        move || (0..CALLS).map(call_once).sum()
    }))
}

pub(super) const SYSCALL: Workload = Workload {
    name: "syscall",
    about: "{} announced calls of getppid",
    full_size: 100_000,
    ops_per_size: 1,
    metrics: &[Metric::NanosPerOp],
    repeatable: true,
    body: |runtime, calls| {
        let parent = parent_id();
        let call_once = move |_| u64::from(gmp::syscall(parent_id) == parent);
        timed(runtime, move || (0..calls).map(call_once).sum())
    },
    checksum: |calls, _| Some(calls),
    live_tasks: |_, _| 1,
};
