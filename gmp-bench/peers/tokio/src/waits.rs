//! Sleeping and parking.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use peer_common::{Outcome, PROBE_SLEEP, SETTLE, Stopwatch, footprint};
use tokio::sync::{Notify, Semaphore, oneshot};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::{join_sum, spawn_each};

pub async fn sleepers(tasks: u64) -> u64 {
    let sleeper = |task| async move {
        let start = Instant::now();
        for round in 0..10 {
            sleep(Duration::from_millis(1 + (task + round) % 10)).await;
        }
        u64::from(start.elapsed() >= Duration::from_millis(55))
    };
    join_sum(spawn_each(tasks, sleeper)).await
}

pub async fn timer_late(sleeps: u64) -> Outcome {
    let stopwatch = Stopwatch::start();
    let mut samples = Vec::new();
    for _ in 0..sleeps {
        let start = Instant::now();
        sleep(PROBE_SLEEP).await;
        samples.extend(start.elapsed().checked_sub(PROBE_SLEEP));
    }
    stopwatch.stop(samples.len() as u64).with_lateness(&samples)
}

/// Times `work` beside a probe that sleeps and, if it `spawns`, joins a new task.
pub async fn probed(spawns: bool, work: impl Future<Output = u64>) -> Outcome {
    let done = Arc::new(AtomicBool::new(false));
    let (started, has_started) = oneshot::channel();
    let probe = tokio::spawn({
        let done = done.clone();
        async move {
            let mut samples = Vec::new();
            let mut since = Instant::now();
            started.send(()).unwrap();
            while samples.is_empty() || !done.load(Relaxed) {
                sleep(PROBE_SLEEP).await;
                if spawns {
                    tokio::spawn(async {}).await.unwrap();
                }
                samples.push(since.elapsed().saturating_sub(PROBE_SLEEP));
                since = Instant::now();
            }
            samples
        }
    });
    has_started.await.unwrap();
    let outcome = crate::timed(work).await;
    done.store(true, Relaxed);
    outcome.with_lateness(&probe.await.unwrap())
}

struct Shared {
    missing: AtomicU64,
    all_arrived: Notify,
    permits: Semaphore,
}

struct ParkedTasks(Arc<Shared>, Vec<JoinHandle<u64>>);

impl ParkedTasks {
    async fn spawn_all(count: u64) -> Self {
        let (missing, permits) = (AtomicU64::new(count), Semaphore::new(0));
        let shared = Arc::new(Shared {
            missing,
            all_arrived: Notify::new(),
            permits,
        });
        let tasks = spawn_each(count, |_| {
            let shared = shared.clone();
            async move {
                if shared.missing.fetch_sub(1, Relaxed) == 1 {
                    shared.all_arrived.notify_one();
                }
                u64::from(shared.permits.acquire().await.is_err())
            }
        });
        shared.all_arrived.notified().await;
        Self(shared, tasks)
    }

    async fn release(self, mut outcome: Outcome) -> Outcome {
        self.0.permits.close();
        outcome.checksum = join_sum(self.1).await;
        outcome
    }
}

pub async fn parked(tasks: u64) -> Outcome {
    let before = footprint();
    let stopwatch = Stopwatch::start();
    let parked_tasks = ParkedTasks::spawn_all(tasks).await;
    let mut outcome = stopwatch.stop(0);
    sleep(SETTLE).await;
    outcome.memory_bytes = footprint().saturating_sub(before);
    parked_tasks.release(outcome).await
}

pub async fn cold_burst(tasks: u64) -> Outcome {
    let mut parked_tasks = None;
    let spawn_all = async {
        parked_tasks = Some(ParkedTasks::spawn_all(tasks).await);
        0
    };
    let outcome = probed(false, spawn_all).await;
    parked_tasks.unwrap().release(outcome).await
}

pub async fn idle(millis: u64) -> Outcome {
    let parked_tasks = ParkedTasks::spawn_all(1_000).await;
    sleep(SETTLE).await;
    let stopwatch = Stopwatch::start();
    sleep(Duration::from_millis(millis)).await;
    parked_tasks.release(stopwatch.stop(0)).await
}
