//! Tasks that must not wait long, on Ps that always have something else to run.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use gmp::chan::{Sender, bounded};
use gmp::{GoroutineBuilder, JoinHandle, Runtime};

use super::{compute, join_sum, spawn_each, sum_below};
use crate::{Metric, Outcome, Stopwatch, Workload};

const BATCH_TASKS_PER_P: u64 = 16;
const BATCH_STEP: Duration = Duration::from_micros(20);
const URGENT_SLEEP: Duration = Duration::from_micros(200);
const HELPERS: u64 = 2;

pub(super) const URGENT: Workload = Workload {
    name: "urgent",
    about: "a task of high priority sleeps and asks 2 helpers, \
            while 16 tasks per P each compute {} steps of 20 µs and yield",
    full_size: 1_500,
    ops_per_size: 1,
    metrics: &[Metric::TailLateness, Metric::TotalMillis],
    repeatable: true,
    body: |runtime, steps| {
        let tasks = BATCH_TASKS_PER_P * runtime.procs() as u64;
        Ok(runtime.run(move || urgent_among_batch(tasks, steps)))
    },
    checksum: |steps, procs| Some(BATCH_TASKS_PER_P * procs * steps),
    live_tasks: |_, procs| BATCH_TASKS_PER_P * procs,
};

fn urgent_among_batch(tasks: u64, steps: u64) -> Outcome {
    let done = Arc::new(AtomicBool::new(false));
    let stopwatch = Stopwatch::start();
    let client = spawn_urgent({
        let (done, since) = (Arc::clone(&done), Instant::now());
        move || keep_asking(since, &done)
    });
    let step = |_| {
        compute(BATCH_STEP);
        gmp::yield_now();
        1
    };
    let batch = spawn_each(tasks, |_| move || (0..steps).map(step).sum());
    let outcome = stopwatch.stop(join_sum(batch));
    done.store(true, Relaxed);
    outcome.with_lateness(&client.join().expect("the urgent task panicked"))
}

/// A sample runs from the end of a sleep to the last answer. Of two helpers that
/// are woken together, only one can be in runnext.
fn keep_asking(mut since: Instant, done: &AtomicBool) -> Vec<Duration> {
    let (answer, answers) = bounded(HELPERS as usize);
    let helpers = Vec::from_iter((0..HELPERS).map(|_| {
        let ((ask, questions), answer) = (bounded::<u64>(1), answer.clone());
        spawn_urgent(move || questions.iter().try_for_each(|asked| answer.send(!asked)));
        ask
    }));
    let mut samples = Vec::new();
    while samples.is_empty() || !done.load(Relaxed) {
        gmp::sleep_until(since + URGENT_SLEEP);
        let question = samples.len() as u64;
        for helper in &helpers {
            helper
                .send(question)
                .expect("a helper outlasts its channel");
        }
        for _ in &helpers {
            assert_eq!(answers.recv(), Ok(!question), "a wrong answer");
        }
        samples.push(since.elapsed().saturating_sub(URGENT_SLEEP));
        since = Instant::now();
    }
    samples
}

fn spawn_urgent<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    let urgent = GoroutineBuilder::new().priority(10);
    urgent.spawn(work).expect("workloads run in a runtime")
}

const CHAINS_PER_P: u64 = 4;
const LINK: Duration = Duration::from_micros(2);
const SUBMIT_GAP: Duration = Duration::from_micros(500);

pub(super) const STARVED_GLOBAL: Workload = Workload {
    name: "starved-global",
    about: "a plain thread submits {} tasks, one per 500 µs, to Ps whose own queues never empty",
    full_size: 800,
    ops_per_size: 1,
    metrics: &[Metric::TailLateness],
    repeatable: true,
    body: |runtime, count| Ok(starved_global(runtime, count)),
    checksum: |count, _| Some(sum_below(count)),
    live_tasks: |_, procs| 2 * CHAINS_PER_P * procs,
};

/// What the links of all chains share. Its channel closes with the last link.
struct Chains {
    done: AtomicBool,
    _alive: Sender<()>,
}

/// A sample is the time from the spawn of a submitted task to its start. The chains stop
/// after the last one is submitted, so a policy that starves those tasks still gets to the end.
fn starved_global(runtime: &Runtime, count: u64) -> Outcome {
    let (_alive, ended) = bounded(0);
    let done = AtomicBool::new(false);
    let chains = Arc::new(Chains { done, _alive });
    let firsts = vec![Arc::clone(&chains); CHAINS_PER_P as usize * runtime.procs()];
    runtime.run(|| firsts.into_iter().for_each(extend));

    let stopwatch = Stopwatch::start();
    let sum = Arc::new(AtomicU64::new(0));
    std::thread::sleep(SUBMIT_GAP);
    let tasks = Vec::from_iter((0..count).map(|number| {
        let (sum, submitted) = (Arc::clone(&sum), Instant::now());
        let task = runtime.spawn(move || {
            sum.fetch_add(number, Relaxed);
            submitted.elapsed()
        });
        std::thread::sleep(SUBMIT_GAP);
        task
    }));
    chains.done.store(true, Relaxed);
    drop(chains);
    let join = |task: JoinHandle<_>| task.join().expect("a submitted task panicked");
    let waits = Vec::from_iter(tasks.into_iter().map(join));
    ended.recv().expect_err("nothing is sent on this channel");
    stopwatch.stop(sum.load(Relaxed)).with_lateness(&waits)
}

/// Spawns a chain's next link, and then a leaf. The leaf takes runnext,
/// so that the link goes through the P's queue.
fn extend(chains: Arc<Chains>) {
    gmp::spawn(move || {
        compute(LINK);
        if !chains.done.load(Relaxed) {
            extend(chains);
        }
    });
    gmp::spawn(|| ());
}
