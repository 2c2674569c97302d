//! Contending for a lock.

use std::sync::Arc;

use gmp::sync::Mutex;

use super::{join_sum, spawn_each, timed};
use crate::{Metric, Workload};

const CONTENDERS: u64 = 100;

pub(super) const MUTEX: Workload = Workload {
    name: "mutex",
    about: "100 tasks that each add to one locked counter {} times",
    full_size: 20_000,
    ops_per_size: CONTENDERS,
    metrics: &[Metric::NanosPerOp],
    repeatable: true,
    body: |runtime, increments| timed(runtime, move || contend(increments)),
    checksum: |increments, _| Some(CONTENDERS * increments),
    live_tasks: |_, _| CONTENDERS,
};

fn contend(increments: u64) -> u64 {
    let counter = Arc::new(Mutex::new(0));
    join_sum(spawn_each(CONTENDERS, |_| {
        let counter = Arc::clone(&counter);
        move || {
            for _ in 0..increments {
                *counter.lock() += 1;
            }
            0
        }
    }));
    *counter.lock()
}
