//! Policies and workloads, put together to be measured.

#[cfg(feature = "criterion")]
mod bench;
mod compare;
mod job;
mod measure;
mod plot;
mod report;
pub mod rounds;
mod tables;
mod verdict;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use gmp::policy::{Policy, Runnable};
use gmp::{BuildError, Builder, Mode, Runtime};

use self::job::Job;
use self::rounds::Rules;
use crate::{THREAD_LIMIT, Workload, workloads};

pub use measure::Measure;
pub use report::{Comparison, Readings, Row};
pub use verdict::{MAX_ROUNDS, MIN_ROUNDS, Verdict};

/// Policies to measure, and the workloads to measure them on.
///
/// [`compare`](Self::compare) gives a verdict on each policy. With the feature
/// `criterion`, `bench` hands them to criterion.
#[derive(Debug, Default)]
#[must_use = "it measures nothing until told to"]
pub struct Lab {
    factories: Vec<RuntimeFactory>,
    jobs: Vec<Job>,
    procs: Option<usize>,
    shrink: Option<u64>,
    rules: Rules,
}

impl Lab {
    /// A lab with no policy yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a policy. `make` is called for each runtime that is built.
    pub fn policy<P: Policy<Runnable>>(
        self,
        name: impl Into<String>,
        make: impl Fn() -> P + 'static,
    ) -> Self {
        self.runtime(name, move |builder| builder.policy(make()).build())
    }

    /// Adds a runtime that differs in more than its policy, such as in its mode
    /// or its monitor. `build` gets a builder with this lab's settings.
    pub fn runtime(
        mut self,
        name: impl Into<String>,
        build: impl Fn(Builder) -> Result<Runtime, BuildError> + 'static,
    ) -> Self {
        self.factories.push(RuntimeFactory {
            name: name.into(),
            build: Box::new(build),
        });
        self
    }

    /// Adds a workload, from [`workloads::find`] or [`Workload::new`]. A lab
    /// that is given none uses [`workloads::RACE`] and [`workloads::LAB`].
    pub fn workload(self, workload: &Workload) -> Self {
        self.workloads([workload])
    }

    /// Adds several workloads. One replaces an earlier one of the same name.
    pub fn workloads<'a>(self, workloads: impl IntoIterator<Item = &'a Workload>) -> Self {
        let jobs = workloads.into_iter().copied().map(Job::Workload);
        jobs.fold(self, Self::job)
    }

    /// The number of Ps. The default is the runtime's.
    pub fn procs(mut self, procs: usize) -> Self {
        self.procs = Some(procs);
        self
    }

    /// Divides every workload's full size by this. The default is 10, or 100 in
    /// threads mode and in a debug build.
    pub fn shrink(mut self, divisor: u64) -> Self {
        self.shrink = Some(divisor);
        self
    }

    /// Fixes the rounds of a comparison, from [`MIN_ROUNDS`] to [`MAX_ROUNDS`]. Beside a
    /// [`budget`](Self::budget), it is the most that are run.
    pub fn rounds(mut self, rounds: usize) -> Self {
        self.rules.rounds = Some(rounds);
        self
    }

    /// Runs each workload until no verdict on it is [inconclusive](Verdict::Inconclusive), or its
    /// share of this time is used. It gets [`MIN_ROUNDS`] however long they take. The default is 45 s,
    /// unless the [`rounds`](Self::rounds) are fixed.
    pub fn budget(mut self, time: Duration) -> Self {
        self.rules.budget = Some(time);
        self
    }

    /// The difference that a verdict ignores, from 0 to 1. The default is 0.03.
    pub fn margin(mut self, fraction: f64) -> Self {
        self.rules.margin = Some(fraction);
        self
    }

    /// The runs of each policy on each workload that come first, and are not counted. The default
    /// is 1.
    pub fn warm_up(mut self, runs: usize) -> Self {
        self.rules.warm_up = Some(runs);
        self
    }

    /// Once `flag` is set, as by a signal handler, a comparison starts no more runs. It returns the
    /// rounds that are whole, and says that it was [interrupted](Comparison::interrupted).
    pub fn stop_when(mut self, flag: Arc<AtomicBool>) -> Self {
        self.rules.stop = flag;
        self
    }

    /// Replaces all of the five above.
    #[doc(hidden)]
    pub fn rules(mut self, rules: Rules) -> Self {
        self.rules = rules;
        self
    }

    fn build(&self, factory: &RuntimeFactory) -> Result<Runtime> {
        // Twice the workloads' limit leaves room for threads that are between
        // tasks, and still stops a runaway long before the system would.
        let mut builder = Builder::new().max_threads(2 * THREAD_LIMIT as usize);
        if let Some(procs) = self.procs {
            builder = builder.procs(procs);
        }
        (factory.build)(builder).with_context(|| format!("cannot build {:?}", factory.name))
    }

    /// Finds what is wrong with the settings before anything is measured.
    fn plan(&self) -> Result<Plan> {
        ensure!(!self.factories.is_empty(), "the lab was given no policy");
        ensure!(self.shrink != Some(0), "`shrink` must be 1 or more");
        let jobs = if self.jobs.is_empty() {
            let workloads = [workloads::RACE, workloads::LAB].concat();
            Vec::from_iter(workloads.into_iter().map(Job::Workload))
        } else {
            self.jobs.clone()
        };
        jobs.iter().try_for_each(Job::check)?;
        let mut settings = Vec::new();
        for factory in &self.factories {
            let runtime = self.build(factory)?;
            settings.push((runtime.mode(), runtime.procs()));
        }
        // In threads mode every switch is a trip through the kernel.
        let slow =
            cfg!(debug_assertions) || settings.iter().any(|(mode, _)| *mode == Mode::Threads);
        let (mode, procs) = settings[0];
        Ok(Plan {
            jobs,
            mode,
            procs,
            shrink: self.shrink.unwrap_or(if slow { 100 } else { 10 }),
        })
    }
}

/// What a lab's defaults come to.
struct Plan {
    jobs: Vec<Job>,
    shrink: u64,
    /// That of the first policy, as is `procs`.
    mode: Mode,
    procs: usize,
}

/// A policy, or another variant of a runtime, under its name in the tables.
struct RuntimeFactory {
    name: String,
    build: Box<dyn Fn(Builder) -> Result<Runtime, BuildError>>,
}

impl fmt::Debug for RuntimeFactory {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(formatter)
    }
}
