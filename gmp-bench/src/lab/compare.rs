//! A comparison in this process, with a new runtime for each run.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::job::Job;
use super::rounds::{Sample, Subject};
use super::{Comparison, Lab};
use crate::text::warn_of_debug_build;
use crate::workloads::Probe;

impl Lab {
    /// Compares each policy after the first (B) with the first (A), in
    /// interleaved rounds. On a terminal it shows a progress bar.
    ///
    /// ```
    /// use gmp::policy::{GlobalFifo, Go};
    ///
    /// let comparison = gmp_bench::Lab::new()
    ///     .policy("go", Go::new)
    ///     .policy("mine", GlobalFifo::new)
    ///     .workload(gmp_bench::workloads::find("pingpong")?)
    /// #   .shrink(10_000).rounds(8)
    ///     .compare()?;
    /// println!("{comparison}");
    /// println!("mine is {}", comparison.rows[0].verdict);
    /// # Ok::<(), gmp_bench::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If a setting is wrong, a runtime cannot be built, or a run fails its check. Also if it is
    /// [stopped](Self::stop_when) before any round has ended.
    pub fn compare(&self) -> Result<Comparison> {
        ensure!(self.factories.len() >= 2, "a comparison needs two policies");
        self.rules.check()?;
        let plan = self.plan()?;
        warn_of_debug_build();

        let policies = Vec::from_iter(self.factories.iter().map(|factory| factory.name.clone()));
        let subjects = Vec::from_iter(plan.jobs.iter().map(|job| InProcess {
            lab: self,
            job,
            size: job.size(plan.shrink),
        }));
        let is_shrunk = plan.jobs.iter().any(|job| matches!(job, Job::Workload(_)));
        Ok(Comparison {
            mode: plan.mode.to_string(),
            procs: plan.procs,
            shrink: if is_shrunk { plan.shrink } else { 1 },
            ..self.rules.compare(&policies, &subjects)?
        })
    }
}

/// Each run has a new runtime, so that no policy keeps a lucky placement of its threads or its memory
/// through all rounds.
struct InProcess<'a> {
    lab: &'a Lab,
    job: &'a Job,
    size: u64,
}

impl Subject for InProcess<'_> {
    fn name(&self) -> &str {
        self.job.name()
    }

    fn size(&self) -> u64 {
        self.size
    }

    fn run(&self, policy: usize) -> Result<Sample> {
        let runtime = self.lab.build(&self.lab.factories[policy])?;
        let (outcome, values) = self.job.run(&runtime, self.size)?;
        Ok(Sample {
            figures: Vec::from_iter(self.job.measures().into_iter().zip(values)),
            wall: Duration::from_nanos(outcome.wall_ns),
            cpu: Duration::from_nanos(outcome.cpu_ns),
            counters: runtime.counters(),
            lateness_ns: outcome.lateness_ns,
        })
    }

    fn probe(&self, policy: usize) -> Result<Vec<u64>> {
        let runtime = self.lab.build(&self.lab.factories[policy])?;
        let probe = runtime.run(|| Probe::start(|| ()));
        let (outcome, _) = self.job.run(&runtime, self.size)?;
        Ok(outcome.with_lateness(&probe.stop()).lateness_ns)
    }
}
