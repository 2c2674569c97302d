//! A task that keeps sleeping for 1 ms, to see how late the scheduler is.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::{Outcome, Stopwatch};

pub(super) const NAP: Duration = Duration::from_millis(1);

/// Times `work`, which returns the checksum, beside a probe that naps and then
/// calls `after_nap`. A sample is the time that both took, less the nap.
pub(super) fn probed(after_nap: fn(), work: impl FnOnce() -> u64) -> Outcome {
    let done = Arc::new(AtomicBool::new(false));
    let (started, has_started) = gmp::chan::bounded(1);
    let probe = gmp::spawn({
        let done = Arc::clone(&done);
        move || {
            let mut samples = Vec::new();
            // The clock starts first: a probe that starves at once still counts it.
            let mut since = Instant::now();
            started.send(()).expect("the workload waits for its probe");
            while samples.is_empty() || !done.load(Relaxed) {
                gmp::sleep(NAP);
                after_nap();
                samples.push(since.elapsed().saturating_sub(NAP));
                since = Instant::now();
            }
            samples
        }
    });
    has_started.recv().expect("the probe panicked");
    let stopwatch = Stopwatch::start();
    let outcome = stopwatch.stop(work());
    done.store(true, Relaxed);
    outcome.with_lateness(&probe.join().expect("the probe panicked"))
}
