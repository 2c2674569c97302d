//! Sleeping, parking and blocking.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use may::coroutine::{JoinHandle, sleep};
use may::sync::SyncFlag;
use peer_common::{Outcome, PROBE_SLEEP, SETTLE, Stopwatch, footprint, timed};

use crate::{join_sum, spawn, spawn_each};

pub fn sleepers(tasks: u64) -> u64 {
    join_sum(spawn_each(tasks, |task| {
        move || {
            let start = Instant::now();
            for round in 0..10 {
                sleep(Duration::from_millis(1 + (task + round) % 10));
            }
            u64::from(start.elapsed() >= Duration::from_millis(55))
        }
    }))
}

pub fn timer_late(sleeps: u64) -> Outcome {
    let stopwatch = Stopwatch::start();
    let samples = Vec::from_iter((0..sleeps).filter_map(|_| {
        let start = Instant::now();
        sleep(PROBE_SLEEP);
        start.elapsed().checked_sub(PROBE_SLEEP)
    }));
    stopwatch.stop(samples.len() as u64).with_lateness(&samples)
}

/// Times `work` beside a probe that sleeps and then calls `after_sleep`.
fn probed(after_sleep: fn(), work: impl FnOnce() -> u64) -> Outcome {
    let flags = Arc::new((SyncFlag::new(), AtomicBool::new(false)));
    let probe = spawn({
        let flags = flags.clone();
        move || {
            let (started, done) = &*flags;
            let mut samples = Vec::new();
            let mut since = Instant::now();
            started.fire();
            while samples.is_empty() || !done.load(Relaxed) {
                sleep(PROBE_SLEEP);
                after_sleep();
                samples.push(since.elapsed().saturating_sub(PROBE_SLEEP));
                since = Instant::now();
            }
            samples
        }
    });
    let (started, done) = &*flags;
    started.wait();
    let outcome = timed(work);
    done.store(true, Relaxed);
    outcome.with_lateness(&probe.join().unwrap())
}

struct Shared {
    missing: AtomicU64,
    all_arrived: SyncFlag,
    open: SyncFlag,
}

struct ParkedTasks(Arc<Shared>, Vec<JoinHandle<u64>>);

impl ParkedTasks {
    fn spawn_all(count: u64) -> Self {
        let missing = AtomicU64::new(count);
        let shared = Arc::new(Shared {
            missing,
            all_arrived: SyncFlag::new(),
            open: SyncFlag::new(),
        });
        let tasks = spawn_each(count, |_| {
            let shared = shared.clone();
            move || {
                if shared.missing.fetch_sub(1, Relaxed) == 1 {
                    shared.all_arrived.fire();
                }
                shared.open.wait();
                u64::from(shared.open.is_fired())
            }
        });
        shared.all_arrived.wait();
        Self(shared, tasks)
    }

    fn release(self, mut outcome: Outcome) -> Outcome {
        self.0.open.fire();
        outcome.checksum = join_sum(self.1);
        outcome
    }
}

pub fn parked(tasks: u64) -> Outcome {
    let before = footprint();
    let stopwatch = Stopwatch::start();
    let parked_tasks = ParkedTasks::spawn_all(tasks);
    let mut outcome = stopwatch.stop(0);
    sleep(SETTLE);
    outcome.memory_bytes = footprint().saturating_sub(before);
    parked_tasks.release(outcome)
}

pub fn cold_burst(tasks: u64) -> Outcome {
    let mut parked_tasks = None;
    let spawn_all = || {
        parked_tasks = Some(ParkedTasks::spawn_all(tasks));
        0
    };
    let outcome = probed(|| (), spawn_all);
    parked_tasks.unwrap().release(outcome)
}

pub fn idle(millis: u64) -> Outcome {
    let parked_tasks = ParkedTasks::spawn_all(1_000);
    sleep(SETTLE);
    let stopwatch = Stopwatch::start();
    sleep(Duration::from_millis(millis));
    parked_tasks.release(stopwatch.stop(0))
}

fn workers() -> u64 {
    may::config().get_workers() as u64
}

pub fn hog_spawn(millis: u64) -> Outcome {
    let hogs = || {
        let end = Instant::now() + Duration::from_millis(millis);
        join_sum(spawn_each(2 * workers(), |_| {
            move || {
                peer_common::spin_until(end);
                1
            }
        }))
    };
    probed(|| spawn(|| ()).join().unwrap(), hogs)
}

pub fn block(millis: u64) -> u64 {
    let task = move || (0..5).map(|_| peer_common::blocking_call(millis)).sum();
    join_sum(spawn_each(8 * workers(), |_| task))
}
