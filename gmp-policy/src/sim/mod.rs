//! Runs a policy on virtual Ps, in virtual time, on one thread.
//!
//! The policy is the same source that the live runtime runs. Around it stands a model of the core
//! that follows the same protocol: runnext and its streaks, `join` hand-offs and stale entries,
//! spinners and pending wake-ups, the last look, timers, the poller and resizing; and for policies that
//! control time, runs and their slices, [groups](Group), preemption, hogs and held Gs. A
//! seed always gives the same run, provided that the policy takes its randomness from `P::peers`
//! and its time from `P::now`.
//!
//! ```
//! use std::time::Duration;
//! use gmp_policy::Go;
//! use gmp_policy::sim::{Scenario, Script, Simulation};
//!
//! let task = Script::new().work(Duration::from_micros(500));
//! let main = Script::new().repeat(1000, Script::new().spawn(task));
//! let report = Simulation::new(64).seed(1).run(Go::new(), &Scenario::of(main))?;
//! assert_eq!(report.goroutines, 1001);
//! assert!(report.steals > 0 && report.elapsed < Duration::from_millis(20));
//! # Ok::<(), gmp_policy::sim::Error>(())
//! ```
//!
//! In place of a script it can [replay](Simulation::replay) a real program that was recorded.
//!
//! Each call into the policy happens at one instant, and its [`Costs`] are paid
//! afterwards. So a search never sees a G that arrives while it goes on, and
//! races inside a policy's own code do not show.

pub(crate) mod driver;
mod entry;
mod group;
mod prediction;
mod program;
mod replay;
mod report;
pub(crate) mod script;

use gmp_core::Policy;

use self::driver::{AuditOptions, Driver};
pub use self::entry::VirtualG;
pub use self::group::Group;
pub use self::prediction::{Network, PathPart, Prediction, Run, Timeline, Usage};
pub use self::program::{Program, ProgramError};
pub use self::replay::Replayed;
pub use self::report::{Check, Costs, Error, Fault, GroupReport, Report, Waits};
use self::script::Input;
pub use self::script::{Scenario, Script};

/// The most Ps that a simulation can have.
pub const MAX_PROCS: usize = 1024;

/// A virtual machine to run policies on.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use = "it does nothing until `run`"]
pub struct Simulation {
    pub(crate) procs: usize,
    pub(crate) seed: u64,
    pub(crate) costs: Costs,
    network: Network,
    timeline: usize,
}

impl Simulation {
    /// One with this many Ps, seed 0 and the default costs.
    pub fn new(procs: usize) -> Self {
        Self {
            procs,
            seed: 0,
            costs: Costs::default(),
            network: Network::default(),
            timeline: 0,
        }
    }

    /// Decides the order of victims, and of events that fall on the same instant.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = seed;
        self
    }

    /// Replaces the cost model.
    pub fn costs(mut self, costs: Costs) -> Self {
        self.costs = costs;
        self
    }

    /// How a [replay](Self::replay) times the other end of each socket.
    pub fn network(mut self, network: Network) -> Self {
        self.network = network;
        self
    }

    /// Has a [replay](Self::replay) keep this many runs in [`Prediction::timeline`].
    pub fn timeline(mut self, runs: usize) -> Self {
        self.timeline = runs;
        self
    }

    /// Plays a recorded program to its end. `docs/replay.md` says what that can and cannot know.
    ///
    /// ```
    /// use gmp_core::steplog::{Action, Actor, Entry, Step, Writer};
    /// use gmp_policy::Go;
    /// use gmp_policy::sim::{Program, Simulation};
    ///
    /// // As `GMP_DEBUG=record=FILE` would write it: on one P, four Gs each compute for 5 ms.
    /// let mut file = Writer::new(Vec::new())?;
    /// for child in 1..=4 {
    ///     let spawn = Action::Spawn { child, site: 0, group: 0, priority: 0, deadline: None };
    ///     let exit = Step::new(Actor::Goroutine(child), child * 5_000_000, 5_000_000, Action::Exit);
    ///     file.write(&Entry::Step(Step::new(Actor::Thread(0), 0, 0, spawn)))?;
    ///     file.write(&Entry::Step(exit))?;
    /// }
    /// let program = Program::read(&file.finish(20_000_000)?[..])?;
    ///
    /// let prediction = Simulation::new(2).replay(Go::new(), &program)?;
    /// assert_eq!(prediction.report.elapsed.as_millis(), 10);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// The number of Ps is out of range, or the policy lost or stranded a G, or misused the seam.
    pub fn replay(
        &self,
        policy: impl Policy<VirtualG>,
        program: &Program,
    ) -> Result<Prediction, Error> {
        if !(1..=MAX_PROCS).contains(&self.procs) {
            return Err(Error::Procs(self.procs));
        }
        Ok(Driver::new(policy, self, AuditOptions::default()).replay(program, self)?)
    }

    /// Plays `scenario` until nothing more can happen, or until it [stops](Scenario::stop_at).
    ///
    /// # Errors
    /// A number of Ps is out of range, a loop keeps the stop from coming, or the policy lost or stranded a G, or misused the seam.
    pub fn run(&self, policy: impl Policy<VirtualG>, scenario: &Scenario) -> Result<Report, Error> {
        let resizes = scenario.inputs.iter().filter_map(|(_, input)| match input {
            Input::Resize(procs) => Some(*procs),
            _ => None,
        });
        let mut sizes = resizes.chain([self.procs]);
        if let Some(procs) = sizes.find(|procs| !(1..=MAX_PROCS).contains(procs)) {
            return Err(Error::Procs(procs));
        }
        let has_stop = scenario.inputs.iter().any(|(_, it)| *it == Input::Stop);
        let audit_options = AuditOptions {
            expects_time_to_pass: has_stop,
            ..AuditOptions::default()
        };
        let mut driver = Driver::new(policy, self, audit_options);
        driver.play(scenario)?;
        if let Some(time) = driver.stands_still_at() {
            return Err(Error::TimeStandsStill(time));
        }
        Ok(driver.report())
    }
}
