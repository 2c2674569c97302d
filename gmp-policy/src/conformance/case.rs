//! Random cases, each from a seed.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;

use crate::sim::driver::{AuditOptions, Claim};
use crate::sim::script::FOR_EVER;
use crate::sim::{Costs, Group, Scenario, Script, Simulation};

const MOST_PROCS: usize = 8;
const SEMAPHORES: u32 = 3;

#[derive(Clone)]
pub(super) struct Case {
    pub(super) simulation: Simulation,
    pub(super) scenario: Scenario,
    /// Set in a case that never ends, and is there to starve a G.
    wait_per_g: Option<Duration>,
    /// Set in a case that is stopped at the end of this time, and judged by what happened in it. The
    /// stop is not in the scenario, so that cutting the case down leaves it where it is.
    claim: Option<(Range<Duration>, Claim)>,
}

impl Case {
    /// Gs that do a little of everything and end, while Ps come and go.
    pub(super) fn finite(seed: u64, slice: Duration) -> Self {
        Self::random(seed, Generator::new(seed, slice, Vec::new()))
    }

    /// The same, with groups, hogs, and an urgent G that keeps waking. Some are stopped halfway.
    pub(super) fn with_groups(seed: u64, slice: Duration) -> Self {
        let capped = Group::new("capped", 100).with_cap(0.1);
        let groups = vec![
            Group::new("light", 1),
            Group::new("heavy", 10_000),
            Group::new("urgent", 100).with_priority(3),
            capped.clone(),
        ];
        let mut case = Self::random(seed, Generator::new(!seed, slice, groups.clone()));
        let mut generator = Generator::new(seed, slice, groups);
        if generator.one_in(3) {
            let rival = generator.hints().work(slice * 12);
            let nap = Script::new().sleep(slice / 2).signal(0);
            let urgent = Script::new().priority(9).repeat(12, nap);
            let main = Script::new()
                .spawn(urgent)
                .repeat(generator.rng.u64(1..5), Script::new().spawn(rival));
            case.scenario = case.scenario.spawn_at(Duration::ZERO, main);
        }
        if generator.one_in(4) {
            // So that a policy which knows caps is likely to be holding a G at the stop.
            let held = Script::new().group(&capped).work(slice * 8);
            case.scenario = case.scenario.spawn_at(Duration::ZERO, held);
            case.scenario = case.scenario.stop_at(slice * generator.rng.u32(1..40));
        }
        case
    }

    pub(super) fn of_claim(
        simulation: Simulation,
        scenario: Scenario,
        span: Range<Duration>,
        claim: Claim,
    ) -> Self {
        Self {
            simulation,
            scenario,
            wait_per_g: None,
            claim: Some((span, claim)),
        }
    }

    fn random(seed: u64, mut generator: Generator) -> Self {
        let mut scenario = Scenario::default();
        for _ in 0..generator.rng.u32(1..=4) {
            scenario = scenario.spawn_at(generator.time(), generator.script(2));
        }
        if generator.one_in(8) {
            scenario = scenario.spawn_at(generator.time(), generator.burst());
        }
        for _ in 0..generator.rng.u32(..4) {
            scenario = scenario.signal_at(generator.time(), generator.rng.u32(..SEMAPHORES));
        }
        for _ in 0..generator.rng.u32(..4) {
            let time = generator.time() + generator.time();
            scenario = scenario.resize_at(time, generator.rng.usize(1..=MOST_PROCS));
        }
        let procs = generator.rng.usize(1..=MOST_PROCS / 2);
        Self {
            simulation: Simulation::new(procs).seed(seed).costs(generator.costs()),
            scenario,
            wait_per_g: None,
            claim: None,
        }
    }

    /// Gs that keep every P busy for ever, and some that only want one turn.
    pub(super) fn endless(seed: u64, slice: Duration, bound: u32) -> Self {
        let mut generator = Generator::new(seed, slice, Vec::new());
        let procs = if generator.one_in(4) { 2 } else { 1 };
        let mut scenario = Scenario::default();
        for group in 0..generator.rng.u32(procs..=2) {
            // One victim waits on the P, under the hogs, and one comes from outside.
            let mut main = Script::new().spawn(generator.hints());
            // So that any few seeds in a row meet every kind.
            let kind = if group == 0 {
                seed
            } else {
                generator.rng.u64(..)
            };
            let (hints, hogs) = (generator.hints(), generator.hogs(kind, SEMAPHORES * group));
            for body in hogs {
                main = main.spawn(hints.clone().repeat(FOR_EVER, body));
            }
            scenario = scenario.spawn_at(Duration::ZERO, main);
        }
        Self {
            simulation: Simulation::new(procs as usize).seed(seed),
            scenario: scenario.spawn_at(slice / 2, generator.hints()),
            wait_per_g: Some(slice * bound),
            claim: None,
        }
    }

    /// The scenario, with the stop of its claim.
    pub(super) fn whole_scenario(&self) -> Scenario {
        let stops = self.claim.iter().map(|(span, _)| span.end);
        stops.fold(self.scenario.clone(), Scenario::stop_at)
    }

    pub(super) fn audit_options(&self) -> AuditOptions {
        AuditOptions {
            verifies_no_work: true,
            sweeps_early: true,
            verifies_preemption: true,
            claim: self
                .claim
                .as_ref()
                .map(|(span, claim)| (span.start, *claim)),
            wait_per_g: self.wait_per_g,
            ..AuditOptions::default()
        }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let procs = self.simulation.procs;
        let plural = if procs == 1 { "" } else { "s" };
        write!(
            f,
            "shortest case, on {procs} P{plural}:\n{}",
            self.whole_scenario()
        )
    }
}

/// Makes the random parts of a case.
struct Generator {
    rng: Rng,
    slice: Duration,
    /// If there are any, Gs also change their group and priority, hog, and block unannounced.
    groups: Vec<Group>,
}

impl Generator {
    fn new(seed: u64, slice: Duration, groups: Vec<Group>) -> Self {
        let rng = Rng::with_seed(seed);
        Self { rng, slice, groups }
    }

    /// One of the groups, or the root group.
    fn group(&mut self) -> Option<Group> {
        self.groups
            .get(self.rng.usize(..=self.groups.len()))
            .cloned()
    }

    fn one_in(&mut self, sides: u32) -> bool {
        self.rng.u32(..sides) == 0
    }

    /// Mostly near the costs of the scheduler, so that events cross each other.
    fn time(&mut self) -> Duration {
        match self.rng.u32(..16) {
            0 => self.slice * 5 / 2,
            1..4 => Duration::from_nanos(self.rng.u64(..500)),
            4..10 => Duration::from_micros(self.rng.u64(1..10)),
            _ => Duration::from_micros(self.rng.u64(10..100)),
        }
    }

    /// From a hundredth of the usual to ten times as much, each by itself.
    fn costs(&mut self) -> Costs {
        let mut costs = Costs::default();
        // No script takes a lock. A draw for `spin` would only change which case a seed stands for.
        for (_, cost) in costs.iter_mut().filter(|(name, _)| *name != "spin") {
            *cost = *cost * 10u32.pow(self.rng.u32(..4)) / 100;
        }
        costs
    }

    /// An empty script, perhaps with a priority, a deadline or a group.
    fn hints(&mut self) -> Script {
        let mut script = Script::new();
        if self.one_in(2) {
            script = script.priority(self.rng.i32(-2..=2));
        }
        if self.one_in(3) {
            script = script.deadline(self.time());
        }
        if !self.groups.is_empty() && self.one_in(2) {
            script.group = self.group();
        }
        script
    }

    fn script(&mut self, depth: u32) -> Script {
        let (length, hints) = (self.rng.u32(..=6), self.hints());
        (0..length).fold(hints, |script, _| self.extend(script, depth))
    }

    fn extend(&mut self, script: Script, depth: u32) -> Script {
        if !self.groups.is_empty() && self.one_in(4) {
            return match self.rng.u32(..6) {
                0 => script.hog(self.time()),
                1 => script.hog(self.slice * 3 / 2),
                2 => script.block_unannounced(self.time()),
                3 => script.set_priority(self.rng.i32(-2..=2)),
                _ => script.set_group(self.group().as_ref()),
            };
        }
        match self.rng.u32(..if depth == 0 { 11 } else { 18 }) {
            0..3 => script.work(self.time()),
            3..5 => script.yield_now(),
            5 => script.sleep(self.time()),
            6 => script.io(self.time()),
            7 => script.block(self.time()),
            8..10 => script.signal(self.rng.u32(..SEMAPHORES)),
            10 => script.wait(self.rng.u32(..SEMAPHORES)),
            11..13 => script.join(),
            13..16 => script.spawn(self.script(depth - 1)),
            _ => {
                let spawn = Script::new().spawn(self.script(depth - 1));
                script.repeat(self.rng.u64(2..6), spawn)
            }
        }
    }

    /// Enough Gs at once to overflow a queue, and joins that leave stale entries there.
    fn burst(&mut self) -> Script {
        let (child, gs) = (self.hints(), self.rng.u64(130..600));
        let spawn = Script::new().spawn(self.extend(child, 0));
        let join = Script::new().join();
        Script::new()
            .repeat(gs, spawn)
            .repeat(self.rng.u64(..=gs), join)
    }

    /// The loops of Gs that together never leave a P without work. They may use
    /// the semaphores from `first` up.
    fn hogs(&self, kind: u64, first: u32) -> Vec<Script> {
        let (a, b, c) = (first, first + 1, first + 2);
        let work = Script::new().work(self.slice * 3 / 10);
        let answer = |from, to| {
            Script::new()
                .wait(from)
                .work(self.slice * 3 / 10)
                .signal(to)
        };
        match kind % 6 {
            // Only preemption stops it.
            0 => vec![Script::new().work(self.slice)],
            1 => vec![work.clone().yield_now(), work.yield_now()],
            // A chain through runnext.
            2 => vec![work.signal(a).wait(b), answer(a, b)],
            // The second wake-up pushes the first out of runnext. So the P's queue is
            // never empty at a search, and no slice lasts long enough to be preempted.
            3 => vec![
                work.clone().signal(a).signal(c).wait(b),
                answer(a, b),
                work.wait(c),
            ],
            4 => vec![
                Script::new()
                    .sleep(self.slice / 10)
                    .work(self.slice * 3 / 10);
                3
            ],
            _ => vec![Script::new().spawn(work).join()],
        }
    }
}
