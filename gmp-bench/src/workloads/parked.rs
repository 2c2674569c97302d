//! Many tasks that all park. The checksums count the tasks that stayed parked
//! until they were released.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use gmp::chan::{Sender, bounded};
use gmp::{Builder, JoinHandle, Mode};

use super::probe::{Probe, probed};
use super::{join_sum, spawn_each};
use crate::{Metric, Outcome, Stopwatch, Workload, footprint};

/// Time for the last arrivals to park, and for spinning threads to stop.
const SETTLE: Duration = Duration::from_millis(100);
const IDLERS: u64 = 1_000;
const SLEEPERS: usize = 8;

struct ParkedTasks {
    tasks: Vec<JoinHandle<u64>>,
    /// Nothing is sent. Dropping it closes the channel on which the tasks wait.
    sender: Sender<()>,
    released: Arc<AtomicBool>,
}

impl ParkedTasks {
    /// Spawns `count` tasks, and returns once all are about to park.
    fn spawn_all(count: u64) -> Self {
        let (sender, receiver) = bounded::<()>(0);
        let (arrived, all_arrived) = bounded(1);
        let released = Arc::new(AtomicBool::new(false));
        let shared = Arc::new((
            AtomicU64::new(count),
            arrived,
            receiver,
            Arc::clone(&released),
        ));
        let tasks = spawn_each(count, |_| {
            let shared = Arc::clone(&shared);
            move || {
                let (missing, arrived, receiver, released) = &*shared;
                if missing.fetch_sub(1, Relaxed) == 1 {
                    arrived
                        .send(())
                        .expect("the spawner waits for the last arrival");
                }
                u64::from(receiver.recv().is_err() && released.load(Relaxed))
            }
        });
        all_arrived.recv().expect("the sender is still held here");
        Self {
            tasks,
            sender,
            released,
        }
    }

    fn release(self) -> u64 {
        // Closing the channel publishes the flag.
        self.released.store(true, Relaxed);
        drop(self.sender);
        join_sum(self.tasks)
    }
}

pub(super) const PARKED: Workload = Workload {
    name: "parked",
    about: "{} tasks parked on one channel",
    full_size: 100_000,
    ops_per_size: 1,
    metrics: &[Metric::BytesPerTask],
    repeatable: false,
    body: |runtime, tasks| runtime.run(move || parked(tasks)),
    checksum: |tasks, _| Some(tasks),
    live_tasks: |tasks, _| tasks,
};

pub(super) const PARKED_MILLION: Workload = Workload {
    name: "parked-1m",
    full_size: 1_000_000,
    ..PARKED
};

fn parked(tasks: u64) -> Result<Outcome> {
    let before = footprint("self")?;
    let stopwatch = Stopwatch::start();
    let parked_tasks = ParkedTasks::spawn_all(tasks);
    let outcome = stopwatch.stop(0);
    gmp::sleep(SETTLE);
    let memory_bytes = footprint("self")?.saturating_sub(before);
    Ok(Outcome {
        checksum: parked_tasks.release(),
        memory_bytes,
        ..outcome
    })
}

pub(super) const COLD_BURST: Workload = Workload {
    name: "cold-burst",
    about: "{} new tasks that all park, beside a 1 ms sleeper",
    full_size: 30_000,
    metrics: &[Metric::MicrosPerTask, Metric::WorstLateness],
    body: |runtime, tasks| Ok(runtime.run(move || cold_burst(tasks))),
    ..PARKED
};

pub(super) const RESERVED_BURST: Workload = Workload {
    name: "reserved-burst",
    about: "{} new tasks that all park, on stacks that were reserved",
    body: |runtime, tasks| {
        // The runtime is built already, so another one reserves the stacks that it borrows. Shared
        // mode has the same stacks as threads mode.
        let is_private = runtime.mode() == Mode::Private;
        let mode = if is_private {
            Mode::Private
        } else {
            Mode::Threads
        };
        let _lender = Builder::new()
            .mode(mode)
            .procs(1)
            .reserve(tasks.try_into()?)
            .build()?;
        Ok(runtime.run(move || cold_burst(tasks)))
    },
    ..COLD_BURST
};

fn cold_burst(tasks: u64) -> Outcome {
    let mut parked_tasks = None;
    let spawn_all = || {
        parked_tasks = Some(ParkedTasks::spawn_all(tasks));
        0
    };
    let outcome = probed(|| (), spawn_all);
    Outcome {
        checksum: parked_tasks.map_or(0, ParkedTasks::release),
        ..outcome
    }
}

pub(super) const TIMER_BURST: Workload = Workload {
    name: "timer-burst",
    about: "{} new tasks that all park, beside 8 sleepers of 1 ms",
    full_size: 8_000,
    metrics: &[Metric::WorstLateness],
    body: |runtime, tasks| Ok(runtime.run(move || timer_burst(tasks))),
    ..PARKED
};

/// A lone sleeper always has runnext to itself. Of several that are due together, most must queue.
fn timer_burst(tasks: u64) -> Outcome {
    let probes = Vec::from_iter((0..SLEEPERS).map(|_| Probe::start(|| ())));
    let stopwatch = Stopwatch::start();
    let parked_tasks = ParkedTasks::spawn_all(tasks);
    let outcome = stopwatch.stop(0);
    let samples = Vec::from_iter(probes.into_iter().flat_map(Probe::stop));
    Outcome {
        checksum: parked_tasks.release(),
        ..outcome.with_lateness(&samples)
    }
}

pub(super) const IDLE: Workload = Workload {
    name: "idle",
    about: "{} ms with 1,000 parked tasks and nothing to do",
    full_size: 2_000,
    metrics: &[Metric::CpuMillis],
    body: |runtime, millis| Ok(runtime.run(move || idle(millis))),
    checksum: |_, _| Some(IDLERS),
    live_tasks: |_, _| IDLERS,
    ..PARKED
};

fn idle(millis: u64) -> Outcome {
    let parked_tasks = ParkedTasks::spawn_all(IDLERS);
    gmp::sleep(SETTLE);
    let stopwatch = Stopwatch::start();
    gmp::sleep(Duration::from_millis(millis));
    let outcome = stopwatch.stop(0);
    Outcome {
        checksum: parked_tasks.release(),
        ..outcome
    }
}
