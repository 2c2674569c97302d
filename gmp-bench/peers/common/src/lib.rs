//! What the Rust peers share: gmp-bench's own measuring code, and `main`.

// gmp-bench writes these three here as it unpacks the peers.
pub mod hello;
pub mod memory;
mod meter;

use std::time::Duration;

pub use meter::{Outcome, Stopwatch};

/// How long a probe sleeps.
pub const PROBE_SLEEP: Duration = Duration::from_millis(1);
/// Time for the last tasks to park, and for spinning threads to stop.
pub const SETTLE: Duration = Duration::from_millis(100);

/// Passes the arguments `WORKLOAD SIZE PROCS` to `run`, and prints the outcome.
pub fn main(run: impl FnOnce(&str, u64, usize) -> Outcome) {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [workload, size, procs] = &arguments[..] else {
        panic!("the arguments are WORKLOAD SIZE PROCS");
    };
    // A task that panics would otherwise leave the others waiting for ever.
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("{}", panic.payload_as_str().unwrap_or("a task panicked"));
        std::process::exit(1);
    }));
    let size = size.parse().expect("SIZE is a number");
    let outcome = run(workload, size, procs.parse().expect("PROCS is a number"));
    println!(
        "{}",
        serde_json::to_string(&outcome).expect("an outcome is plain data")
    );
}

/// Times `work`, which returns the checksum.
pub fn timed(work: impl FnOnce() -> u64) -> Outcome {
    let stopwatch = Stopwatch::start();
    stopwatch.stop(work())
}

/// This process's resident memory and page tables, in bytes.
pub fn footprint() -> u64 {
    memory::footprint("self").expect("the peers run on Linux")
}

/// Keeps the thread busy until `end`.
pub fn spin_until(end: std::time::Instant) {
    while std::time::Instant::now() < end {
        for step in 0..10_000 {
            std::hint::black_box(step);
        }
    }
}

/// Blocks the thread, and returns 1 if that took the whole time.
pub fn blocking_call(millis: u64) -> u64 {
    let (start, length) = (std::time::Instant::now(), Duration::from_millis(millis));
    std::thread::sleep(length);
    u64::from(start.elapsed() >= length)
}
