//! The workloads that measure gmp-intercept. Their code is in programs of their own: the gateway
//! example, and `gmp-bench/intercept`. Here is only what `peers` needs to start and check them.

use anyhow::bail;
use gmp_bench::{Metric, Workload};

/// The connections of `echo`.
const ECHO_CONNECTIONS: u64 = 100;

/// What tells one gateway workload from another.
#[derive(Clone, Copy, Debug)]
pub(super) struct Load {
    pub(super) connections: u64,
    /// The gateway's flag for who shares a pool of connections to the upstream.
    pub(super) agent: &'static str,
}

const SHARED: &str = "--agent=shared";
const OWN: &str = "--agent=per-connection";

static GATEWAYS: [(Workload, Load); 4] = [
    gateway(
        "gateway",
        "Redis and a 20 ms upstream, one shared agent, to 250 connections of wrk for {} s",
        250,
        SHARED,
    ),
    gateway(
        "gateway-own",
        "the same with an agent for each connection, for {} s",
        250,
        OWN,
    ),
    gateway(
        "gateway-5k",
        "one shared agent, to 5,000 connections for {} s",
        5_000,
        SHARED,
    ),
    gateway(
        "gateway-5k-own",
        "an agent for each of 5,000 connections, for {} s",
        5_000,
        OWN,
    ),
];

static STD_WAITS: [Workload; 2] = [
    {
        let about = "100 clients each make {} round trips to an echo server, on std's sockets";
        let mut echo = elsewhere("echo", about, 2_000, |trips, _| {
            Some(trips * ECHO_CONNECTIONS)
        });
        echo.ops_per_size = ECHO_CONNECTIONS;
        echo
    },
    elsewhere(
        "std-pingpong",
        "{} round trips on two channels of std::sync::mpsc",
        100_000,
        |trips, _| Some(trips),
    ),
];

const fn elsewhere(
    name: &'static str,
    about: &'static str,
    full_size: u64,
    checksum: fn(u64, u64) -> Option<u64>,
) -> Workload {
    let body = |_: &_, _| bail!("only `peers` can run this workload");
    let mut workload = Workload::new(name, full_size, body, checksum);
    workload.about = about;
    workload.repeatable = false;
    workload
}

const fn gateway(
    name: &'static str,
    about: &'static str,
    connections: u64,
    agent: &'static str,
) -> (Workload, Load) {
    // Only the client can tell the right count: whoever drives the load compares it with Redis's.
    let mut workload = elsewhere(name, about, 10, |_, _| None);
    workload.metrics = &[
        Metric::RequestRate,
        Metric::ClientLatency,
        Metric::PeakThreads,
        Metric::CpuPerRequest,
    ];
    (workload, Load { connections, agent })
}

pub(crate) fn all() -> impl Iterator<Item = &'static Workload> {
    let gateways = GATEWAYS.iter().map(|(workload, _)| workload);
    gateways.chain(&STD_WAITS)
}

/// `None` unless the workload is a gateway.
pub(super) fn gateway_load(workload: &Workload) -> Option<Load> {
    let found = GATEWAYS.iter().find(|(it, _)| it.name == workload.name);
    found.map(|&(_, load)| load)
}
