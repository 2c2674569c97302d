//! The workloads on may, with its default stacks and pool.

mod tasks;
mod waits;

use may::coroutine::JoinHandle;
use peer_common::{Outcome, timed};

fn main() {
    peer_common::main(|workload, size, procs| {
        may::config().set_workers(procs);
        if workload == "http" {
            return serve();
        }
        let workload = workload.to_owned();
        spawn(move || run(&workload, size)).join().unwrap()
    });
}

fn run(workload: &str, size: u64) -> Outcome {
    match workload {
        "spawn" => timed(|| tasks::spawn_in_batches(size)),
        "skynet" => timed(|| tasks::skynet(0, size)),
        "yield" => timed(|| tasks::keep_yielding(size)),
        "pingpong" => timed(|| tasks::pingpong(size)),
        "mpmc" => timed(|| tasks::mpmc(size)),
        "mutex" => timed(|| tasks::mutex(size)),
        "sleep-cold" => timed(|| waits::sleepers(size)),
        "sleep-warm" => {
            waits::sleepers(size);
            timed(|| waits::sleepers(size))
        }
        "timer-late" => waits::timer_late(size),
        "parked" | "parked-1m" => waits::parked(size),
        "cold-burst" | "reserved-burst" => waits::cold_burst(size),
        "idle" => waits::idle(size),
        "hog-spawn" => waits::hog_spawn(size),
        "block" => timed(|| waits::block(size)),
        unknown => panic!("no workload is named {unknown}"),
    }
}

fn spawn<T: Send + 'static>(task: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    // SAFETY: no task of this program uses a thread-local, or more stack than
    // a few small frames.
    unsafe { may::coroutine::spawn(task) }
}

fn spawn_each<F>(count: u64, task: impl FnMut(u64) -> F) -> Vec<JoinHandle<u64>>
where
    F: FnOnce() -> u64 + Send + 'static,
{
    (0..count).map(task).map(spawn).collect()
}

fn join_sum(tasks: Vec<JoinHandle<u64>>) -> u64 {
    tasks.into_iter().map(|task| task.join().unwrap()).sum()
}

fn serve() -> Outcome {
    static SERVED: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(0);
    let listener = may::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    spawn(move || {
        while let Ok((stream, _)) = listener.accept() {
            spawn(move || {
                stream.set_nodelay(true)?;
                peer_common::hello::answer(stream, &SERVED)
            });
        }
    });
    peer_common::hello::await_load(address, &SERVED).unwrap()
}
