//! Policies and workloads, put together to be measured.

#[cfg(feature = "criterion")]
mod bench;
mod compare;
mod plot;
mod report;
mod verdict;

use std::fmt;

use anyhow::{Context, Result, ensure};
use gmp::policy::{Policy, Runnable};
use gmp::{BuildError, Builder, Mode, Runtime};

use crate::{THREAD_LIMIT, Workload, workloads};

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
    workloads: Vec<Workload>,
    procs: Option<usize>,
    shrink: Option<u64>,
    rounds: Option<usize>,
    margin: Option<f64>,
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
    pub fn workloads<'a>(mut self, workloads: impl IntoIterator<Item = &'a Workload>) -> Self {
        for workload in workloads {
            self.workloads.retain(|known| known.name != workload.name);
            self.workloads.push(*workload);
        }
        self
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

    /// The rounds of a comparison, from [`MIN_ROUNDS`] to [`MAX_ROUNDS`]. The
    /// default is 31, or fewer if those would take more than 45 s in all.
    pub fn rounds(mut self, rounds: usize) -> Self {
        self.rounds = Some(rounds);
        self
    }

    /// The difference that a verdict ignores, from 0 to 1. The default is 0.03.
    pub fn margin(mut self, fraction: f64) -> Self {
        self.margin = Some(fraction);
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
        let workloads = if self.workloads.is_empty() {
            [workloads::RACE, workloads::LAB].concat()
        } else {
            self.workloads.clone()
        };
        for Workload {
            name,
            repeatable,
            metrics,
            ..
        } in &workloads
        {
            ensure!(!metrics.is_empty(), "{name} has no metric");
            ensure!(
                *repeatable,
                "{name} cannot be repeated in one process; `gmp-bench peers` compares policies on it"
            );
        }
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
            workloads,
            mode,
            procs,
            shrink: self.shrink.unwrap_or(if slow { 100 } else { 10 }),
        })
    }
}

/// What a lab's defaults come to.
struct Plan {
    workloads: Vec<Workload>,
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
