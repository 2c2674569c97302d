//! Sleeping, parking and blocking.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use may::coroutine::{JoinHandle, sleep};
use may::sync::SyncFlag;
use peer_common::{NAP, Outcome, SETTLE, Stopwatch, footprint, timed};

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

pub fn timer_late(naps: u64) -> Outcome {
    let stopwatch = Stopwatch::start();
    let samples = Vec::from_iter((0..naps).filter_map(|_| {
        let start = Instant::now();
        sleep(NAP);
        start.elapsed().checked_sub(NAP)
    }));
    stopwatch.stop(samples.len() as u64).with_lateness(&samples)
}

/// Times `work` beside a probe that naps and then calls `after_nap`.
fn probed(after_nap: fn(), work: impl FnOnce() -> u64) -> Outcome {
    let flags = Arc::new((SyncFlag::new(), AtomicBool::new(false)));
    let probe = spawn({
        let flags = flags.clone();
        move || {
            let (started, done) = &*flags;
            let mut samples = Vec::new();
            let mut since = Instant::now();
            started.fire();
            while samples.is_empty() || !done.load(Relaxed) {
                sleep(NAP);
                after_nap();
                samples.push(since.elapsed().saturating_sub(NAP));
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

struct Gate {
    missing: AtomicU64,
    all_arrived: SyncFlag,
    open: SyncFlag,
}

struct Crowd(Arc<Gate>, Vec<JoinHandle<u64>>);

impl Crowd {
    fn gather(count: u64) -> Self {
        let missing = AtomicU64::new(count);
        let gate = Arc::new(Gate {
            missing,
            all_arrived: SyncFlag::new(),
            open: SyncFlag::new(),
        });
        let tasks = spawn_each(count, |_| {
            let gate = gate.clone();
            move || {
                if gate.missing.fetch_sub(1, Relaxed) == 1 {
                    gate.all_arrived.fire();
                }
                gate.open.wait();
                u64::from(gate.open.is_fired())
            }
        });
        gate.all_arrived.wait();
        Self(gate, tasks)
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
    let crowd = Crowd::gather(tasks);
    let mut outcome = stopwatch.stop(0);
    sleep(SETTLE);
    outcome.memory_bytes = footprint().saturating_sub(before);
    crowd.release(outcome)
}

pub fn cold_burst(tasks: u64) -> Outcome {
    let mut crowd = None;
    let gather = || {
        crowd = Some(Crowd::gather(tasks));
        0
    };
    let outcome = probed(|| (), gather);
    crowd.unwrap().release(outcome)
}

pub fn idle(millis: u64) -> Outcome {
    let crowd = Crowd::gather(1_000);
    sleep(SETTLE);
    let stopwatch = Stopwatch::start();
    sleep(Duration::from_millis(millis));
    crowd.release(stopwatch.stop(0))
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
