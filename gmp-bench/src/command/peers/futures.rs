//! The workloads that run the same futures on gmp and on tokio. Their code is in `gmp-bench/async`.
//! Each has the size, the figures and the checksum of a standard workload.

use std::sync::LazyLock;

use anyhow::bail;
use gmp_bench::{Workload, workloads};

/// The name of each, and of its standard twin.
const TWINS: [(&str, &str); 7] = [
    ("async-spawn", "spawn"),
    ("async-yield", "yield"),
    ("async-pingpong", "pingpong"),
    ("async-sleep-cold", "sleep-cold"),
    ("async-parked", "parked"),
    ("async-cold-burst", "cold-burst"),
    ("async-hyper", "http"),
];

pub(crate) fn all() -> impl Iterator<Item = &'static Workload> {
    static ALL: LazyLock<[Workload; TWINS.len()]> = LazyLock::new(|| TWINS.map(from_twin));
    ALL.iter()
}

pub(crate) fn has(workload: &Workload) -> bool {
    TWINS.iter().any(|&(name, _)| name == workload.name)
}

fn from_twin((name, twin): (&'static str, &str)) -> Workload {
    let mut workload = *workloads::find(twin).expect("each twin is a standard workload");
    workload.name = name;
    workload.about = match twin {
        "pingpong" => "{} round trips on two of tokio's channels, of capacity 1",
        "parked" => "{} tasks parked on tokio's semaphore",
        "http" => "hyper's hello on 1 P, to 100 connections of wrk for {} s",
        _ => workload.about,
    };
    workload.repeatable = false;
    workload.body = |_, _| bail!("only `peers` can run this workload");
    workload
}
