//! What a lab runs on each runtime: a [`Workload`], or a closure.

use std::fmt;
use std::hint::black_box;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Result, ensure};
use gmp::Runtime;

use super::{Lab, Measure};
use crate::{Metric, Outcome, Stopwatch, Workload};

/// Runs once, and returns the raw readings and a value for each measure.
type Body = Rc<dyn Fn(&Runtime) -> Result<(Outcome, Vec<f64>)>>;

#[derive(Clone)]
pub(super) enum Job {
    Workload(Workload),
    Closure {
        name: String,
        measures: Vec<Measure>,
        body: Body,
    },
}

impl Lab {
    /// Adds a closure as a workload, judged by its wall time. It runs on a goroutine.
    ///
    /// ```
    /// use gmp::policy::{GlobalFifo, Go};
    ///
    /// let lines = vec!["3 4", "5 6 7"];
    /// let comparison = gmp_bench::Lab::new()
    ///     .policy("go", Go::new)
    ///     .policy("fifo", GlobalFifo::new)
    ///     .time("count words", move || {
    ///         let count = |&line: &&'static str| gmp::spawn(move || line.split(' ').count());
    ///         let tasks = Vec::from_iter(lines.iter().map(count));
    ///         tasks.into_iter().map(|task| task.join().unwrap()).sum::<usize>()
    ///     })
    /// #   .rounds(8)
    ///     .compare()?;
    /// assert_eq!(comparison.rows[0].unit, "ms");
    /// # Ok::<(), gmp_bench::Error>(())
    /// ```
    pub fn time<T>(
        self,
        name: impl Into<String>,
        work: impl Fn() -> T + Send + Sync + 'static,
    ) -> Self {
        let work = Arc::new(work);
        let body = move |runtime: &Runtime| {
            let work = Arc::clone(&work);
            let outcome = crate::timed(runtime, move || {
                // Or the compiler could leave out work whose only effect is its result.
                black_box(work());
                0
            })?;
            let millis = Metric::TotalMillis.of(&outcome, 1.0);
            Ok((outcome, vec![millis]))
        };
        self.job(Job::Closure {
            name: name.into(),
            measures: vec![Metric::TotalMillis.into()],
            body: Rc::new(body),
        })
    }

    /// Adds a closure as a workload, judged by the figures that it returns: one for each of
    /// `measures`, which each get a verdict. It is called on the lab's thread, with a new runtime.
    ///
    /// An error from `run` ends the comparison, as does a figure that is negative or not finite.
    ///
    /// ```
    /// use std::time::{Duration, Instant};
    ///
    /// use gmp::policy::{GlobalFifo, Go};
    /// use gmp_bench::{Lab, Measure};
    ///
    /// let measures = [Measure::higher_is_better("jobs/s"), Measure::lower_is_better("µs, worst")];
    /// let comparison = Lab::new()
    ///     .policy("go", Go::new)
    ///     .policy("fifo", GlobalFifo::new)
    ///     .measure("submit", measures, |runtime| {
    ///         let (start, mut worst) = (Instant::now(), Duration::ZERO);
    ///         for _ in 0..10 {
    ///             let submitted = Instant::now();
    ///             worst = worst.max(runtime.run(move || submitted.elapsed()));
    ///         }
    ///         Ok([10.0 / start.elapsed().as_secs_f64(), worst.as_secs_f64() * 1e6])
    ///     })
    /// #   .rounds(8)
    ///     .compare()?;
    /// assert_eq!(comparison.rows.len(), 2);
    /// # Ok::<(), gmp_bench::Error>(())
    /// ```
    pub fn measure<const N: usize>(
        self,
        name: impl Into<String>,
        measures: [Measure; N],
        run: impl Fn(&Runtime) -> Result<[f64; N]> + 'static,
    ) -> Self {
        let body = move |runtime: &Runtime| {
            let stopwatch = Stopwatch::start();
            let values = run(runtime)?;
            Ok((stopwatch.stop(0), values.into()))
        };
        self.job(Job::Closure {
            name: name.into(),
            measures: measures.into(),
            body: Rc::new(body),
        })
    }

    pub(super) fn job(mut self, job: Job) -> Self {
        self.jobs.retain(|known| known.name() != job.name());
        self.jobs.push(job);
        self
    }
}

impl Job {
    pub(super) fn name(&self) -> &str {
        match self {
            Self::Workload(workload) => workload.name,
            Self::Closure { name, .. } => name,
        }
    }

    pub(super) fn measures(&self) -> Vec<Measure> {
        match self {
            Self::Workload(workload) => Vec::from_iter(workload.metrics.first().map(|&m| m.into())),
            Self::Closure { measures, .. } => measures.clone(),
        }
    }

    /// A closure has no size, and counts as one operation.
    pub(super) fn size(&self, shrink: u64) -> u64 {
        match self {
            Self::Workload(workload) => workload.shrunk_size(shrink),
            Self::Closure { .. } => 1,
        }
    }

    /// Finds what would keep it from being compared.
    pub(super) fn check(&self) -> Result<()> {
        let (name, measures) = (self.name(), self.measures());
        ensure!(!measures.is_empty(), "{name} has no metric");
        for (index, Measure { unit, .. }) in measures.iter().enumerate() {
            let is_new = measures[..index].iter().all(|other| other.unit != *unit);
            ensure!(is_new, "{name} has two measures called {unit:?}");
        }
        ensure!(
            !matches!(self, Self::Workload(workload) if !workload.repeatable),
            "{name} cannot be repeated in one process; `gmp-bench peers` compares policies on it"
        );
        Ok(())
    }

    /// The raw readings of one run, and a value for each of its measures.
    pub(super) fn run(&self, runtime: &Runtime, size: u64) -> Result<(Outcome, Vec<f64>)> {
        match self {
            Self::Workload(workload) => {
                let outcome = workload.run(runtime, size)?;
                let value = workload.value(workload.metrics[0], size, &outcome);
                Ok((outcome, vec![value]))
            }
            Self::Closure { body, .. } => body(runtime),
        }
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name().fmt(formatter)
    }
}
