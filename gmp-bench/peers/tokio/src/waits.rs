//! Sleeping and parking.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use peer_common::{NAP, Outcome, SETTLE, Stopwatch, footprint};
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

pub async fn timer_late(naps: u64) -> Outcome {
    let stopwatch = Stopwatch::start();
    let mut samples = Vec::new();
    for _ in 0..naps {
        let start = Instant::now();
        sleep(NAP).await;
        samples.extend(start.elapsed().checked_sub(NAP));
    }
    stopwatch.stop(samples.len() as u64).with_lateness(&samples)
}

/// Times `work` beside a probe that naps and, if it `spawns`, joins a new task.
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
                sleep(NAP).await;
                if spawns {
                    tokio::spawn(async {}).await.unwrap();
                }
                samples.push(since.elapsed().saturating_sub(NAP));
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

struct Gate {
    missing: AtomicU64,
    all_arrived: Notify,
    permits: Semaphore,
}

struct Crowd(Arc<Gate>, Vec<JoinHandle<u64>>);

impl Crowd {
    async fn gather(count: u64) -> Self {
        let (missing, permits) = (AtomicU64::new(count), Semaphore::new(0));
        let gate = Arc::new(Gate {
            missing,
            all_arrived: Notify::new(),
            permits,
        });
        let tasks = spawn_each(count, |_| {
            let gate = gate.clone();
            async move {
                if gate.missing.fetch_sub(1, Relaxed) == 1 {
                    gate.all_arrived.notify_one();
                }
                u64::from(gate.permits.acquire().await.is_err())
            }
        });
        gate.all_arrived.notified().await;
        Self(gate, tasks)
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
    let crowd = Crowd::gather(tasks).await;
    let mut outcome = stopwatch.stop(0);
    sleep(SETTLE).await;
    outcome.memory_bytes = footprint().saturating_sub(before);
    crowd.release(outcome).await
}

pub async fn cold_burst(tasks: u64) -> Outcome {
    let mut crowd = None;
    let gather = async {
        crowd = Some(Crowd::gather(tasks).await);
        0
    };
    let outcome = probed(false, gather).await;
    crowd.unwrap().release(outcome).await
}

pub async fn idle(millis: u64) -> Outcome {
    let crowd = Crowd::gather(1_000).await;
    sleep(SETTLE).await;
    let stopwatch = Stopwatch::start();
    sleep(Duration::from_millis(millis)).await;
    crowd.release(stopwatch.stop(0)).await
}
