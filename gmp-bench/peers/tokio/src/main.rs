//! The workloads on tokio's multi-threaded runtime.

mod http;
mod retake;
mod tasks;
mod waits;

use peer_common::{Outcome, Stopwatch};
use tokio::task::JoinHandle;

fn main() {
    peer_common::main(|workload, size, procs| {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(procs).enable_all().build().unwrap();
        if workload == "http" {
            return http::serve(Box::leak(Box::new(runtime)));
        }
        // Spawned, since `block_on` alone would run it outside the workers.
        let outcome = runtime.block_on(runtime.spawn(run(workload.to_owned(), size)));
        runtime.shutdown_background();
        outcome.unwrap()
    });
}

async fn run(workload: String, size: u64) -> Outcome {
    match workload.as_str() {
        "spawn" => timed(tasks::spawn(size)).await,
        "skynet" => timed(tasks::skynet(0, size)).await,
        "yield" => timed(tasks::keep_yielding(size)).await,
        "pingpong" => timed(tasks::pingpong(size)).await,
        "mpmc" => timed(tasks::mpmc(size)).await,
        "mutex" => timed(tasks::mutex(size)).await,
        "sleep-cold" => timed(waits::sleepers(size)).await,
        "sleep-warm" => {
            waits::sleepers(size).await;
            timed(waits::sleepers(size)).await
        }
        "timer-late" => waits::timer_late(size).await,
        "parked" | "parked-1m" => waits::parked(size).await,
        "cold-burst" | "reserved-burst" => waits::cold_burst(size).await,
        "idle" => waits::idle(size).await,
        "hog-spawn" => retake::hog_spawn(size).await,
        "block" => timed(retake::block(size)).await,
        "block-announced" => retake::block_announced(size).await,
        "syscall" => timed(retake::syscall(size)).await,
        unknown => panic!("no workload is named {unknown}"),
    }
}

async fn timed(work: impl Future<Output = u64>) -> Outcome {
    let stopwatch = Stopwatch::start();
    stopwatch.stop(work.await)
}

fn spawn_each<F>(count: u64, task: impl FnMut(u64) -> F) -> Vec<JoinHandle<u64>>
where
    F: Future<Output = u64> + Send + 'static,
{
    (0..count).map(task).map(tokio::spawn).collect()
}

async fn join_sum(tasks: Vec<JoinHandle<u64>>) -> u64 {
    let mut sum = 0;
    for task in tasks {
        sum += task.await.unwrap();
    }
    sum
}
