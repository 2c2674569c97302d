//! A task that keeps sleeping for 1 ms, to see how late the scheduler is.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use gmp::JoinHandle;

use crate::{Outcome, Stopwatch};

pub(super) const PROBE_SLEEP: Duration = Duration::from_millis(1);

pub(crate) struct Probe {
    done: Arc<AtomicBool>,
    task: JoinHandle<Vec<Duration>>,
}

impl Probe {
    /// Starts a task that sleeps and then calls `after_sleep`, again and again.
    pub(crate) fn start(after_sleep: fn()) -> Self {
        let done = Arc::new(AtomicBool::new(false));
        let (started, has_started) = gmp::chan::bounded(1);
        let task = gmp::spawn({
            let done = Arc::clone(&done);
            move || {
                let mut samples = Vec::new();
                // The clock starts first: a probe that starves at once still counts it.
                let mut since = Instant::now();
                started.send(()).expect("the workload waits for its probe");
                while samples.is_empty() || !done.load(Relaxed) {
                    gmp::sleep(PROBE_SLEEP);
                    after_sleep();
                    samples.push(since.elapsed().saturating_sub(PROBE_SLEEP));
                    since = Instant::now();
                }
                samples
            }
        });
        has_started.recv().expect("the probe panicked");
        Self { done, task }
    }

    /// A sample is the time that a sleep and its call took, less the time that was asked for.
    pub(crate) fn stop(self) -> Vec<Duration> {
        self.done.store(true, Relaxed);
        self.task.join().expect("the probe panicked")
    }
}

/// Times `work`, which returns the checksum, beside a probe.
pub(super) fn probed(after_sleep: fn(), work: impl FnOnce() -> u64) -> Outcome {
    let probe = Probe::start(after_sleep);
    let stopwatch = Stopwatch::start();
    stopwatch.stop(work()).with_lateness(&probe.stop())
}
