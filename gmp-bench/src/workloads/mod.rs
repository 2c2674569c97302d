//! The catalogue. Each workload outside [`LAB`] and [`HOGS`] is also written for every peer
//! under `peers/`, so a change here needs the same change there.

mod arrivals;
mod channels;
mod fairness;
mod http;
mod mutex;
mod parked;
mod probe;
mod requests;
mod retake;
mod shares;
mod tasks;
mod timers;
mod wake;

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::{Workload, timed};

pub(crate) use probe::Probe;

/// Every workload, in the order of the tables.
pub const ALL: &[Workload] = &[
    tasks::SPAWN,
    tasks::SKYNET,
    tasks::YIELD,
    channels::PINGPONG,
    channels::MPMC,
    mutex::MUTEX,
    timers::SLEEP_COLD,
    timers::SLEEP_WARM,
    timers::TIMER_LATE,
    parked::PARKED,
    parked::PARKED_MILLION,
    parked::COLD_BURST,
    parked::RESERVED_BURST,
    parked::TIMER_BURST,
    parked::IDLE,
    retake::HOG_SPAWN,
    retake::BLOCK,
    retake::BLOCK_ANNOUNCED,
    retake::SYSCALL,
    http::HTTP,
    http::HTTP_LIGHT,
    fairness::URGENT,
    arrivals::FAN_OUT,
    arrivals::BURSTS,
    fairness::STARVED_GLOBAL,
    arrivals::DEADLINES,
    shares::TENANTS,
    shares::TENANT_HOGS,
    shares::TENANT_IDLE,
    wake::CHANNEL,
    wake::CHANNEL_HOGS,
    wake::TIMER,
    wake::TIMER_HOGS,
    wake::NETWORK,
    wake::NETWORK_HOGS,
    requests::ON_GOROUTINES,
    requests::ON_THREADS,
];

/// The workloads that do nothing but schedule, which the quick comparison runs.
pub const RACE: &[Workload] = &[
    tasks::SPAWN,
    tasks::SKYNET,
    tasks::YIELD,
    channels::PINGPONG,
    channels::MPMC,
];

/// The workloads that tell policies apart by whom they make wait. The peers do
/// not have these.
pub const LAB: &[Workload] = &[
    fairness::URGENT,
    arrivals::FAN_OUT,
    arrivals::BURSTS,
    fairness::STARVED_GLOBAL,
    arrivals::DEADLINES,
];

/// The workloads that ask who gets the CPU beside tasks that only compute. They take seconds, so a
/// comparison runs them only by name. The peers do not have these.
pub const HOGS: &[Workload] = &[
    shares::TENANTS,
    shares::TENANT_HOGS,
    shares::TENANT_IDLE,
    wake::CHANNEL,
    wake::CHANNEL_HOGS,
    wake::TIMER,
    wake::TIMER_HOGS,
    wake::NETWORK,
    wake::NETWORK_HOGS,
    requests::ON_GOROUTINES,
    requests::ON_THREADS,
];

/// Looks a workload up by name, whatever its letter case and spaces around it.
///
/// # Errors
///
/// If there is none. The error lists the right names.
pub fn find(name: &str) -> Result<&'static Workload> {
    let found = ALL
        .iter()
        .find(|workload| workload.name.eq_ignore_ascii_case(name.trim()));
    found.with_context(|| {
        let names = Vec::from_iter(ALL.iter().map(|workload| workload.name));
        format!(
            "no workload is named {name:?}; there are {}",
            names.join(", ")
        )
    })
}

/// Spawns `count` tasks, each made from its index.
fn spawn_each<F>(count: u64, mut task: impl FnMut(u64) -> F) -> Vec<gmp::JoinHandle<u64>>
where
    F: FnOnce() -> u64 + Send + 'static,
{
    (0..count).map(|index| gmp::spawn(task(index))).collect()
}

/// Joins the tasks in order, and adds up what they return.
fn join_sum(tasks: impl IntoIterator<Item = gmp::JoinHandle<u64>>) -> u64 {
    tasks
        .into_iter()
        .map(|task| task.join().expect("a workload's task panicked"))
        .sum()
}

/// Stands for work of that length. Going by the clock keeps a workload's load
/// the same on every machine.
fn compute(length: Duration) {
    let start = Instant::now();
    while start.elapsed() < length {}
}

/// About a microsecond of work, in the task's own code and not the clock's. With `checkpoints` it
/// ends in one.
#[inline(never)]
fn step(checkpoints: bool) {
    for number in 0..2_000 {
        std::hint::black_box(number);
    }
    if checkpoints {
        gmp::checkpoint();
    }
}

/// 0 + 1 + .. + (count - 1).
fn sum_below(count: u64) -> u64 {
    count * count.saturating_sub(1) / 2
}
