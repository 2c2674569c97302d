//! A keep-alive server. The load comes from outside the process.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use anyhow::Result;
use gmp::Runtime;
use gmp::net::TcpListener;

use crate::{Metric, Outcome, Workload, hello};

pub(super) const HTTP: Workload = Workload {
    name: "http",
    about: "keep-alive hello on 1 P, to 100 connections of wrk for {} s",
    full_size: 10,
    ops_per_size: 1,
    metrics: &[Metric::RequestRate],
    repeatable: false,
    body: |runtime, _| serve(runtime),
    // Only the client can tell: whoever drives the load compares the counts.
    checksum: |_, _| None,
    live_tasks: |_, _| 100,
};

pub(super) const HTTP_LIGHT: Workload = Workload {
    name: "http-light",
    about: "keep-alive hello, to {} requests at random times within a second",
    full_size: 10_000,
    metrics: &[Metric::CpuPerRequest, Metric::MedianLateness],
    ..HTTP
};

fn serve(runtime: &Runtime) -> Result<Outcome> {
    let listener = runtime.run(|| TcpListener::bind("127.0.0.1:0"))?;
    let address = listener.local_addr()?;
    let served = Arc::new(AtomicU64::new(0));
    let counter = Arc::clone(&served);
    runtime.spawn(move || {
        while let Ok((stream, _)) = listener.accept() {
            let served = Arc::clone(&counter);
            gmp::spawn(move || {
                stream.set_nodelay(true)?;
                hello::answer(stream, &served)
            });
        }
    });
    Ok(hello::await_load(address, &served)?)
}
