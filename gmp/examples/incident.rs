//! Stages an incident: a service in a small container has a P for each core of its host, takes in
//! more requests than it can serve, and answers nearly all of them too late.
//!
//! `docs/diagnosing.md` finds the cause from what this prints:
//! `cargo run --release -p gmp --example incident`.

use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use clap::Parser;
use gmp::chan::{self, Receiver};
use gmp::diag::{Diagnostics, Dump};
use gmp::{BuildError, Builder, GoroutineBuilder, Runtime};

const TIMEOUT: Duration = Duration::from_millis(100);
/// Requests come in this many bursts.
const BURSTS: u32 = 100;

/// Overloads a runtime, and prints its schedtrace, dump and metrics.
#[derive(Parser)]
struct Arguments {
    /// The number of Ps
    #[arg(long, default_value_t = 64)]
    procs: usize,
    /// How many requests come
    #[arg(long, default_value_t = 32_000)]
    requests: u32,
    /// Over how many milliseconds
    #[arg(long, default_value_t = 3000)]
    millis: u64,
    /// How many connections are open and idle meanwhile
    #[arg(long, default_value_t = 200)]
    idle: usize,
}

#[derive(Default)]
struct Answers {
    in_time: AtomicU64,
    late: AtomicU64,
}

/// A few milliseconds of computing.
#[inline(never)]
fn render_page() {
    (0..2_000_000).fold(1u64, |page, line| black_box(page.rotate_left(5) ^ line));
}

fn serve_request(arrived: Instant, answers: &Answers) {
    render_page();
    if arrived.elapsed() <= TIMEOUT {
        answers.in_time.fetch_add(1, Relaxed)
    } else {
        answers.late.fetch_add(1, Relaxed)
    };
}

#[inline(never)]
fn keep_alive(closing: &Receiver<()>) {
    while closing.recv().is_ok() {}
}

#[track_caller]
fn spawn_named(runtime: &Runtime, name: &str, work: impl FnOnce() + Send + 'static) {
    let builder = GoroutineBuilder::new().name(name);
    builder
        .spawn_on(runtime, work)
        .expect("its stack size is the default");
}

fn stage(arguments: &Arguments) -> Result<Dump, BuildError> {
    // As `GMP_DEBUG=schedtrace=1000,latency=1` would.
    let diagnostics = Diagnostics::new().schedtrace(Duration::from_secs(1));
    let builder = Builder::new().diagnostics(diagnostics.latency(true));
    let runtime = builder.procs(arguments.procs).build()?;

    let (_open, closing) = chan::bounded(0);
    for closing in vec![closing; arguments.idle] {
        spawn_named(&runtime, "connection", move || keep_alive(&closing));
    }
    while runtime.metrics().goroutines.waiting < arguments.idle {
        thread::sleep(Duration::from_millis(10));
    }

    let (answers, start) = (Arc::new(Answers::default()), Instant::now());
    for burst in 1..=BURSTS {
        for _ in 0..arguments.requests / BURSTS {
            let (answers, arrived) = (answers.clone(), Instant::now());
            spawn_named(&runtime, "request", move || {
                serve_request(arrived, &answers)
            });
        }
        gmp::sleep_until(start + Duration::from_millis(arguments.millis) * burst / BURSTS);
    }

    let start = Instant::now();
    let dump = runtime.dump();
    println!("{dump}\nthis dump took {:.2?}\n", start.elapsed());
    let metrics = runtime.metrics();
    println!("{:?}", metrics.counters);
    for share in [0.5, 0.99] {
        let wait = metrics.latency.quantile(share).unwrap_or_default();
        println!(
            "{}% of waits for a P took at most {wait:.2?}",
            100.0 * share
        );
    }
    println!(
        "answered in time: {:?}, too late: {:?}",
        answers.in_time, answers.late
    );
    Ok(dump)
}

fn main() -> Result<(), BuildError> {
    stage(&Arguments::parse()).map(drop)
}

#[test]
fn the_largest_group_is_the_requests_that_never_started() -> Result<(), BuildError> {
    let dump = stage(&Arguments {
        procs: 8,
        requests: 20_000,
        millis: 100,
        idle: 10,
    })?;
    let largest = &dump.groups[0];
    assert_eq!(
        (largest.state, largest.has_started),
        (gmp::State::Runnable, false)
    );
    assert_eq!(largest.members[0].name.as_deref(), Some("request"));
    assert_eq!(dump.runtimes[0].processors.len(), 8);
    Ok(())
}
