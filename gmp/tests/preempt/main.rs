//! No goroutine holds up the rest, whether it spins or blocks, and whether it says so or not.
#![cfg(target_os = "linux")]

#[path = "../common/mod.rs"]
mod common;

mod alone;
mod ask;
mod blocking;
mod cpus;
mod duties;
mod limits;
mod locks;
mod monitors;
mod reasons;
mod reserve;
mod retake;
mod suspend;
mod threads;
mod urgent;

use std::hint::black_box;
use std::time::{Duration, Instant};

use common::fixtures::*;
use common::{Count, builder_in, each_mode};
use gmp::policy::Go;
use gmp::{JoinHandle, Runtime};
use nix::sys::resource::{UsageWho, getrusage};

/// Calls `test` with one P whose slice never ends, in each mode.
fn with_an_endless_slice(test: impl Fn(Runtime)) {
    each_mode(|mode| {
        let builder = builder_in(mode).policy(Go::tuned().time_slice(HOUR));
        test(builder.procs(1).build().unwrap());
    });
}

/// Computes until the count is no longer zero, with no call into the runtime or the kernel.
fn hog(stop: &Count) {
    while stop.get() == 0 {}
}

/// Returns once all have started, which takes preemption if they outnumber the Ps.
fn start_hogs(
    runtime: &Runtime,
    count: usize,
    stop: &Count,
    hog: fn(&Count),
) -> Vec<JoinHandle<()>> {
    let started = Count::default();
    let start = |_| {
        let started = started.clone();
        runtime.spawn(stop.lend(move |stop| (started.add(), hog(stop)).1))
    };
    let hogs = (0..count).map(start).collect();
    common::until(|| started.get() == count);
    hogs
}

/// A runtime of one P that is always wanted, since a lone hog would be left alone.
fn with_a_rival(mode: gmp::Mode) -> Runtime {
    let runtime = builder_in(mode).procs(1).build().unwrap();
    runtime.spawn(|| {
        loop {
            gmp::yield_now();
        }
    });
    runtime
}

/// Computes for this long, nearly all of it outside libc.
fn burn(duration: Duration) {
    let start = Instant::now();
    while start.elapsed() < duration {
        (0..1000).for_each(|step| _ = black_box(step));
    }
}

/// How often the calling kernel thread has slept. For a hog, that is its suspensions.
fn sleeps_of_this_thread() -> i64 {
    let usage = getrusage(UsageWho::RUSAGE_THREAD).unwrap();
    usage.voluntary_context_switches()
}

/// Repeats `step`, which must not wait, until the thread has been suspended this often.
fn until_suspended(times: i64, mut step: impl FnMut()) {
    let before = sleeps_of_this_thread();
    while sleeps_of_this_thread() < before + times {
        step();
    }
}
