//! What a workload is, and how a run of one is checked.

use anyhow::{Result, ensure};
use gmp::{Mode, Runtime};

use crate::{Metric, Outcome, Stopwatch};

/// The most tasks that a workload may keep alive in threads mode, where each
/// one costs a thread.
pub const THREAD_LIMIT: u64 = 4_000;

/// The largest size of any workload. Checksums fit 64 bits up to here.
pub const MAX_SIZE: u64 = 1_000_000_000;

/// A job for a scheduler, which one number, its size, makes larger or smaller.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Workload {
    /// The name on the command line and in tables.
    pub name: &'static str,
    /// What it does, with `{}` where the size goes.
    pub about: &'static str,
    /// The size at which gmp is compared with its peers.
    pub full_size: u64,
    /// The operations that each unit of size stands for.
    pub ops_per_size: u64,
    /// The figures that it reports. Policies are judged by the first.
    pub metrics: &'static [Metric],
    /// Whether its figures mean the same when it runs again and again in one
    /// process, as in a [`Lab`](crate::Lab).
    pub repeatable: bool,
    /// Does the work at a size. It is called on a thread outside the runtime.
    pub body: fn(&Runtime, u64) -> Result<Outcome>,
    /// The right checksum for a size and a number of Ps, if those decide it.
    pub checksum: fn(u64, u64) -> Option<u64>,
    /// About how many started tasks can be alive at once, for a size and a
    /// number of Ps.
    pub live_tasks: fn(u64, u64) -> u64,
}

impl Workload {
    /// A workload of your own, judged by its wall time. Set the other fields
    /// afterwards, if need be.
    ///
    /// ```
    /// use gmp_bench::{Workload, timed};
    ///
    /// fn countdown(from: u64) -> u64 {
    ///     match from {
    ///         0 => 0,
    ///         _ => 1 + gmp::spawn(move || countdown(from - 1)).join().unwrap(),
    ///     }
    /// }
    ///
    /// let nested = Workload::new(
    ///     "nested",
    ///     1_000,
    ///     |runtime, depth| timed(runtime, move || countdown(depth)),
    ///     |depth, _procs| Some(depth),
    /// );
    /// nested.run(&gmp::Builder::new().build()?, 10)?;
    /// # Ok::<(), gmp_bench::Error>(())
    /// ```
    pub const fn new(
        name: &'static str,
        full_size: u64,
        body: fn(&Runtime, u64) -> Result<Outcome>,
        checksum: fn(u64, u64) -> Option<u64>,
    ) -> Self {
        Self {
            name,
            about: "size {}",
            full_size,
            ops_per_size: 1,
            metrics: &[Metric::NanosPerOp],
            repeatable: true,
            body,
            checksum,
            live_tasks: |_, _| 1,
        }
    }

    /// Runs the workload once, and checks its result.
    ///
    /// # Errors
    ///
    /// If the result is wrong, the size is not from 1 to [`MAX_SIZE`], or the
    /// run would need more than [`THREAD_LIMIT`] threads.
    pub fn run(&self, runtime: &Runtime, size: u64) -> Result<Outcome> {
        ensure!(
            (1..=MAX_SIZE).contains(&size),
            "size {size} is not from 1 to {MAX_SIZE}"
        );
        let live_tasks = (self.live_tasks)(size, runtime.procs() as u64);
        ensure!(
            live_tasks <= THREAD_LIMIT || !matches!(runtime.mode(), Mode::Threads),
            "threads mode would need {live_tasks} threads, and the limit is {THREAD_LIMIT}"
        );
        let outcome = (self.body)(runtime, size)?;
        self.check(size, runtime.procs(), &outcome)?;
        Ok(outcome)
    }

    /// Checks the outcome of a run, gmp's or a peer's.
    ///
    /// # Errors
    ///
    /// If the checksum is wrong, or a reading is missing.
    pub fn check(&self, size: u64, procs: usize, outcome: &Outcome) -> Result<()> {
        if let Some(expected) = (self.checksum)(size, procs as u64) {
            let found = outcome.checksum;
            ensure!(
                found == expected,
                "wrong result: {found}, where {expected} is right"
            );
        }
        for &metric in self.metrics {
            ensure!(
                self.value(metric, size, outcome).is_finite(),
                "no reading for \"{metric}\""
            );
        }
        Ok(())
    }

    /// One figure of a run at `size`.
    pub fn value(&self, metric: Metric, size: u64, outcome: &Outcome) -> f64 {
        metric.of(outcome, size as f64 * self.ops_per_size as f64)
    }

    /// The full size divided by `shrink`, but at least 1.
    pub fn shrunk_size(&self, shrink: u64) -> u64 {
        self.full_size.div_ceil(shrink.max(1)).max(1)
    }

    /// What the workload does at `size`.
    pub fn describe(&self, size: u64) -> String {
        self.about
            .replace("{}", &indicatif::HumanCount(size).to_string())
    }
}

/// Runs `work` on a goroutine, and times it there. `work` returns the checksum.
///
/// # Errors
///
/// None: it has the type of a workload's [`body`](Workload::body).
pub fn timed(runtime: &Runtime, work: impl FnOnce() -> u64 + Send + 'static) -> Result<Outcome> {
    Ok(runtime.run(|| {
        let stopwatch = Stopwatch::start();
        stopwatch.stop(work())
    }))
}
