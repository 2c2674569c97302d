//! A test's settings, and the search for a schedule that fails.

use std::cell::Cell;
use std::panic::Location;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use gmp_core::{Mode, blocking};

use super::failure::FoundBy;
use super::schedule::{Schedule, Seed, VARIABLE};
use super::shrink::{shrink, symptom};
use super::strategy::Strategy;
use super::test::{Limits, Outcome, Telling, TestRuntime, is_in_test};
use super::{Failure, FailureKind, or_panic, or_resume};
use crate::settings;

/// The most choices that a line `GMP_TEST_SEED` lists.
const MOST_PRINTED: usize = 50;

/// The functions of this module, with settings of your own.
///
/// ```
/// use gmp::testing::{Builder, FailureKind};
///
/// let failure = Builder::new().max_steps(1000).try_run(|| (0..).for_each(|_| gmp::yield_now()));
/// assert_eq!(failure.unwrap_err().kind(), FailureKind::Livelock);
/// ```
///
/// Each way to run panics if the runtime cannot be built, as when a setting is out of range.
#[derive(Clone, Debug)]
#[must_use = "it runs nothing until told to"]
pub struct Builder {
    limits: Limits,
    seed: u64,
}

impl Builder {
    /// The settings that [`run`](super::run) and [`explore`](super::explore) use.
    pub fn new() -> Self {
        let limits = Limits {
            max_steps: 1_000_000,
            stall_limit: Duration::from_secs(10),
            outside_wait: Duration::ZERO,
            mode: None,
            stack_size: None,
        };
        Self { limits, seed: 0 }
    }

    /// How many steps a run may take before it is a [livelock](FailureKind::Livelock); a million by
    /// default. A sleep is one step, and a send or a lock with its unlock two or three.
    pub fn max_steps(mut self, steps: u64) -> Self {
        self.limits.max_steps = steps;
        self
    }

    /// How long one step may take in real time before it is a [stall](FailureKind::Stall); 10 s by
    /// default.
    ///
    /// # Panics
    /// If it is zero.
    #[track_caller]
    pub fn stall_limit(mut self, limit: Duration) -> Self {
        assert!(!limit.is_zero(), "`stall_limit` must be longer than zero");
        self.limits.stall_limit = limit;
        self
    }

    /// How long in real time a plain thread or another runtime has to wake a goroutine, each time
    /// that all of them wait. Only then does time move, [`settle`](super::settle) return, or the
    /// test fail. It is zero by default.
    pub fn outside_wait(mut self, wait: Duration) -> Self {
        self.limits.outside_wait = wait;
        self
    }

    /// Demands a mode, as [`gmp::Builder::mode`](crate::Builder::mode) does. A seed has the same
    /// history in private mode and in threads mode.
    pub fn mode(mut self, mode: Mode) -> Self {
        self.limits.mode = Some(mode);
        self
    }

    /// As [`gmp::Builder::stack_size`](crate::Builder::stack_size).
    pub fn stack_size(mut self, bytes: usize) -> Self {
        self.limits.stack_size = Some(bytes);
        self
    }

    /// The seed from which [`explore`](Self::explore) counts up; 0 by default.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = seed;
        self
    }

    /// See [`run`](super::run).
    #[track_caller]
    pub fn run<F, T>(&self, work: F) -> T
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        or_resume(self.try_run(work))
    }

    /// See [`run_seeded`](super::run_seeded).
    #[track_caller]
    pub fn run_seeded<F, T>(&self, seed: u64, work: F) -> T
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        or_panic(self.runner().check(Seed::Number(seed), FoundBy::Seed, work))
    }

    /// See [`explore`](super::explore).
    #[track_caller]
    pub fn explore(&self, runs: u64, work: impl Fn() + Send + Sync + 'static) {
        or_panic(self.try_explore(runs, work));
    }

    /// As [`run`](super::run).
    ///
    /// # Errors
    /// The run has failed.
    #[track_caller]
    pub fn try_run<F, T>(&self, work: F) -> Result<T, Failure>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        let usual = Seed::Schedule(Schedule::default());
        self.runner().check(usual, FoundBy::Run, work)
    }

    /// As [`replay`](super::replay), or as [`run_seeded`](super::run_seeded) if `seed` is a number.
    ///
    /// # Errors
    /// The run has failed.
    ///
    /// # Panics
    /// If `seed` means nothing.
    #[track_caller]
    pub fn try_replay<F, T>(&self, seed: &str, work: F) -> Result<T, Failure>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        match seed.parse() {
            Ok(seed) => self.runner().check(seed, FoundBy::Seed, work),
            Err(reason) => panic!("cannot replay {seed:?}: {reason}"),
        }
    }

    /// As [`explore`](super::explore).
    ///
    /// # Errors
    /// A run has failed.
    ///
    /// # Panics
    /// If `runs` is 0, or `GMP_TEST_SEED` means nothing.
    #[track_caller]
    pub fn try_explore(
        &self,
        runs: u64,
        work: impl Fn() + Send + Sync + 'static,
    ) -> Result<(), Failure> {
        assert!(runs > 0, "`explore` must make at least one run");
        let (runner, work) = (self.runner(), Work(Arc::new(work)));
        let asked_for = match settings::read(VARIABLE, str::parse::<Seed>) {
            Ok(seed) => seed,
            Err(error) => panic!("{error}"),
        };
        let first_seed = match asked_for {
            Some(Seed::Number(number)) => number,
            _ => self.seed,
        };
        // The variable reaches every test of the process. Those that it was not meant for pass this
        // run, and must then be explored as thoroughly as ever.
        if let Some(seed) = asked_for {
            let (runs, repeats) = (1, true);
            runner.check(seed, FoundBy::Explore { runs, repeats }, work.once())?;
        }
        runner.explore(first_seed, runs, &work)
    }

    #[track_caller]
    fn runner(&self) -> Runner {
        assert!(
            !is_in_test(),
            "a `gmp::testing` test cannot start another: its code is on a virtual clock already"
        );
        Runner {
            limits: self.limits,
            place: Location::caller(),
            runtime: Cell::new(None),
        }
    }
}

impl Default for Builder {
    fn default() -> Self {
        Self::new()
    }
}

/// A test's closure that can run many times.
struct Work(Arc<dyn Fn() + Send + Sync>);

impl Work {
    fn once(&self) -> impl FnOnce() + Send + 'static {
        let work = Arc::clone(&self.0);
        move || work()
    }
}

/// Makes the runs for one call from the user's code.
struct Runner {
    limits: Limits,
    place: &'static Location<'static>,
    /// That of the last run, if it can be used again.
    runtime: Cell<Option<TestRuntime>>,
}

impl Runner {
    fn run<T: Send + 'static>(
        &self,
        strategy: Strategy,
        telling: Telling,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> (Outcome, Option<thread::Result<T>>) {
        // The caller may be a goroutine of an ordinary runtime.
        let (outcome, result, runtime) = blocking(|| {
            let runtime = (self.runtime.take()).map_or_else(|| TestRuntime::new(self.limits), Ok);
            match runtime {
                Ok(runtime) => runtime.run(strategy, telling, self.place, work),
                Err(error) => panic!("cannot start the test at {}: {error}", self.place),
            }
        });
        self.runtime.set(runtime);
        (outcome, result)
    }

    /// Makes one run, with its panics printed.
    fn check<T: Send + 'static>(
        &self,
        seed: Seed,
        found_by: FoundBy,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Failure> {
        let (outcome, result) = self.run(Strategy::of(&seed), Telling::All, work);
        let (value, payload) = match result.transpose() {
            Ok(value) => (value, None),
            Err(payload) => (None, Some(payload)),
        };
        match Failure::of(outcome, self.limits, seed, found_by, payload) {
            Some(failure) => Err(failure),
            None => Ok(value.expect("a run passes only once its closure has returned")),
        }
    }

    fn explore(&self, first_seed: u64, runs: u64, work: &Work) -> Result<(), Failure> {
        // The most that any run has had so far.
        let mut choices = 0;
        for run in 0..runs {
            let seed = first_seed.wrapping_add(run);
            let seed = match run {
                0 => Seed::Schedule(Schedule::default()),
                _ if run % 2 == 1 => Seed::Number(seed),
                _ => Seed::Pct { seed, choices },
            };
            let (outcome, _) = self.run(Strategy::of(&seed), Telling::Dump, work.once());
            if outcome.fault.is_some() {
                return Err(self.explain(outcome, seed, run + 1, work));
            }
            choices = choices.max(outcome.choices);
        }
        Ok(())
    }

    /// Shrinks the schedule of a run that has failed, and runs the result for the report.
    fn explain(&self, failed: Outcome, seed: Seed, runs: u64, work: &Work) -> Failure {
        let run = |strategy, telling| self.run(strategy, telling, work.once()).0;
        let shortest = |schedule: Schedule| match schedule.0.len() {
            ..=MOST_PRINTED => Seed::Schedule(schedule),
            _ => seed.clone(),
        };
        let as_found = shortest(failed.schedule.clone());
        // What such a run has left behind, such as a lock that is held, would spoil any other.
        let is_last = failed.leaked > 0 || failed.fault == Some(FailureKind::Stall);
        let (outcome, seed, repeats) = if is_last {
            (failed, as_found, true)
        } else {
            let attempt = |schedule: &_| run(Strategy::replay(schedule), Telling::Verdict);
            let seed = shortest(shrink(&failed, attempt));
            eprintln!("gmp::testing: run {runs} has failed, and is now replayed for its report");
            match run(Strategy::of(&seed), Telling::All) {
                last if symptom(&last) == symptom(&failed) => (last, seed, true),
                _ => (failed, as_found, false),
            }
        };
        let found_by = FoundBy::Explore { runs, repeats };
        Failure::of(outcome, self.limits, seed, found_by, None).expect("it has a fault")
    }
}
