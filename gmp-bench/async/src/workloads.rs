//! The futures. Each does what the standard workload of its name does. Their channels and their
//! semaphore are tokio's, which need no runtime, so that both runtimes poll the same code.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use tokio::sync::{Notify, Semaphore, mpsc, oneshot};

use crate::executor::Executor;
use crate::memory::footprint;
use crate::{Outcome, Stopwatch, hello};

const BATCH: u64 = 1_000;
const YIELDERS: u64 = 100;
const PROBE_SLEEP: Duration = Duration::from_millis(1);
/// Time for the last tasks to park, and for spinning threads to stop.
const SETTLE: Duration = Duration::from_millis(100);

pub(crate) async fn run<E: Executor>(workload: String, size: u64) -> Result<Outcome> {
    Ok(match workload.as_str() {
        "async-spawn" => timed(spawn::<E>(size)).await,
        "async-yield" => timed(keep_yielding::<E>(size)).await,
        "async-pingpong" => timed(pingpong::<E>(size)).await,
        "async-sleep-cold" => timed(sleepers::<E>(size)).await,
        "async-parked" => parked::<E>(size).await?,
        "async-cold-burst" => cold_burst::<E>(size).await,
        "async-hyper" => serve::<E>().await?,
        unknown => bail!("no workload is named {unknown:?}"),
    })
}

async fn timed(work: impl Future<Output = u64>) -> Outcome {
    let stopwatch = Stopwatch::start();
    stopwatch.stop(work.await)
}

fn spawn_each<E: Executor, F>(count: u64, task: impl FnMut(u64) -> F) -> Vec<E::Handle<u64>>
where
    F: Future<Output = u64> + Send + 'static,
{
    (0..count).map(task).map(E::spawn).collect()
}

async fn join_sum<E: Executor>(tasks: Vec<E::Handle<u64>>) -> u64 {
    let mut sum = 0;
    for task in tasks {
        sum += task.await.expect("a workload's task panicked");
    }
    sum
}

async fn spawn<E: Executor>(tasks: u64) -> u64 {
    let mut sum = 0;
    for first in (0..tasks).step_by(BATCH as usize) {
        let task = |index| async move { first + index };
        sum += join_sum::<E>(spawn_each::<E, _>(BATCH.min(tasks - first), task)).await;
    }
    sum
}

async fn keep_yielding<E: Executor>(yields: u64) -> u64 {
    let task = |_| async move {
        let mut resumed = 0;
        for _ in 0..yields {
            E::yield_now().await;
            resumed += 1;
        }
        resumed
    };
    join_sum::<E>(spawn_each::<E, _>(YIELDERS, task)).await
}

async fn pingpong<E: Executor>(trips: u64) -> u64 {
    let ((ping, mut pings), (pong, mut pongs)) = (mpsc::channel::<u64>(1), mpsc::channel(1));
    let _partner = E::spawn(async move {
        while let Some(counter) = pings.recv().await {
            pong.send(counter + 1).await.expect("the server waits");
        }
    });
    let mut counter = 0;
    for _ in 0..trips {
        ping.send(counter).await.expect("the partner waits");
        counter = pongs.recv().await.expect("the partner answers");
    }
    counter
}

async fn sleepers<E: Executor>(tasks: u64) -> u64 {
    let sleeper = |task| async move {
        let start = Instant::now();
        for round in 0..10 {
            E::sleep(Duration::from_millis(1 + (task + round) % 10)).await;
        }
        u64::from(start.elapsed() >= Duration::from_millis(55))
    };
    join_sum::<E>(spawn_each::<E, _>(tasks, sleeper)).await
}

struct Gate {
    missing: AtomicU64,
    all_arrived: Notify,
    /// It has no permits. Closing it releases the tasks.
    permits: Semaphore,
}

struct ParkedTasks<E: Executor>(Arc<Gate>, Vec<E::Handle<u64>>);

impl<E: Executor> ParkedTasks<E> {
    /// Spawns `count` tasks, and returns once all are about to park.
    async fn spawn_all(count: u64) -> Self {
        let gate = Arc::new(Gate {
            missing: AtomicU64::new(count),
            all_arrived: Notify::new(),
            permits: Semaphore::new(0),
        });
        let tasks = spawn_each::<E, _>(count, |_| {
            let gate = Arc::clone(&gate);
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

    async fn release(self, outcome: Outcome) -> Outcome {
        self.0.permits.close();
        let checksum = join_sum::<E>(self.1).await;
        Outcome {
            checksum,
            ..outcome
        }
    }
}

async fn parked<E: Executor>(tasks: u64) -> Result<Outcome> {
    let (before, stopwatch) = (footprint("self")?, Stopwatch::start());
    let parked_tasks = ParkedTasks::<E>::spawn_all(tasks).await;
    let mut outcome = stopwatch.stop(0);
    E::sleep(SETTLE).await;
    outcome.memory_bytes = footprint("self")?.saturating_sub(before);
    Ok(parked_tasks.release(outcome).await)
}

async fn cold_burst<E: Executor>(tasks: u64) -> Outcome {
    let done = Arc::new(AtomicBool::new(false));
    let ((started, has_started), is_done) = (oneshot::channel(), Arc::clone(&done));
    let probe = E::spawn(async move {
        let (mut samples, mut since) = (Vec::new(), Instant::now());
        started.send(()).expect("the spawner waits");
        while samples.is_empty() || !is_done.load(Relaxed) {
            E::sleep(PROBE_SLEEP).await;
            samples.push(since.elapsed().saturating_sub(PROBE_SLEEP));
            since = Instant::now();
        }
        samples
    });
    has_started.await.expect("the probe starts");

    let stopwatch = Stopwatch::start();
    let parked_tasks = ParkedTasks::<E>::spawn_all(tasks).await;
    let outcome = stopwatch.stop(0);
    done.store(true, Relaxed);
    let samples = probe.await.expect("the probe panicked");
    parked_tasks.release(outcome.with_lateness(&samples)).await
}

/// Answers with the very bytes of `hello::RESPONSE`, until standard input closes.
async fn serve<E: Executor>() -> Result<Outcome> {
    static SERVED: AtomicU64 = AtomicU64::new(0);
    let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
    let (address, listener) = (listener.local_addr()?, E::listener(listener)?);
    let answer = |_| async {
        SERVED.fetch_add(1, Relaxed);
        Ok::<_, Infallible>(hyper::Response::new(String::from("Hello, world!")))
    };
    let _server = E::spawn(async move {
        let mut http = http1::Builder::new();
        // With vectored writes on one side only, hyper would not run the same code on both.
        http.auto_date_header(false)
            .title_case_headers(true)
            .writev(false);
        while let Ok(stream) = E::accept(&listener).await {
            drop(E::spawn(http.serve_connection(stream, service_fn(answer))));
        }
    });
    let (sender, outcome) = oneshot::channel();
    std::thread::spawn(move || sender.send(hello::await_load(address, &SERVED)));
    Ok(outcome.await??)
}
