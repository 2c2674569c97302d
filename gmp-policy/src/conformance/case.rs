//! Random cases, each from a seed.

use std::fmt;
use std::time::Duration;

use fastrand::Rng;

use crate::sim::driver::Scrutiny;
use crate::sim::script::FOR_EVER;
use crate::sim::{Costs, Scenario, Script, Simulation};

const MOST_PROCS: usize = 8;
const SEMAPHORES: u32 = 3;

#[derive(Clone)]
pub(super) struct Case {
    pub(super) simulation: Simulation,
    pub(super) scenario: Scenario,
    /// Set in a case that never ends, and is there to starve a G.
    wait_per_g: Option<Duration>,
}

impl Case {
    /// Gs that do a little of everything and end, while Ps come and go.
    pub(super) fn finite(seed: u64, slice: Duration) -> Self {
        let mut dice = Dice(Rng::with_seed(seed), slice);
        let mut scenario = Scenario::default();
        for _ in 0..dice.0.u32(1..=4) {
            scenario = scenario.spawn_at(dice.time(), dice.script(2));
        }
        if dice.one_in(8) {
            scenario = scenario.spawn_at(dice.time(), dice.burst());
        }
        for _ in 0..dice.0.u32(..4) {
            scenario = scenario.signal_at(dice.time(), dice.0.u32(..SEMAPHORES));
        }
        for _ in 0..dice.0.u32(..4) {
            let time = dice.time() + dice.time();
            scenario = scenario.resize_at(time, dice.0.usize(1..=MOST_PROCS));
        }
        let procs = dice.0.usize(1..=MOST_PROCS / 2);
        Self {
            simulation: Simulation::new(procs).seed(seed).costs(dice.costs()),
            scenario,
            wait_per_g: None,
        }
    }

    /// Gs that keep every P busy for ever, and some that only want one turn.
    pub(super) fn endless(seed: u64, slice: Duration, bound: u32) -> Self {
        let mut dice = Dice(Rng::with_seed(seed), slice);
        let procs = if dice.one_in(4) { 2 } else { 1 };
        let mut scenario = Scenario::default();
        for gang in 0..dice.0.u32(procs..=2) {
            // One victim waits on the P, under the hogs, and one comes from outside.
            let mut main = Script::new().spawn(dice.hints());
            // So that any few seeds in a row meet every kind.
            let kind = if gang == 0 { seed } else { dice.0.u64(..) };
            let (hints, hogs) = (dice.hints(), dice.hogs(kind, SEMAPHORES * gang));
            for body in hogs {
                main = main.spawn(hints.clone().repeat(FOR_EVER, body));
            }
            scenario = scenario.spawn_at(Duration::ZERO, main);
        }
        Self {
            simulation: Simulation::new(procs as usize).seed(seed),
            scenario: scenario.spawn_at(slice / 2, dice.hints()),
            wait_per_g: Some(slice * bound),
        }
    }

    pub(super) fn scrutiny(&self) -> Scrutiny {
        Scrutiny {
            doubts_no_work: true,
            sweeps_early: true,
            wait_per_g: self.wait_per_g,
            ..Scrutiny::default()
        }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let procs = self.simulation.procs;
        let plural = if procs == 1 { "" } else { "s" };
        write!(f, "shortest case, on {procs} P{plural}:\n{}", self.scenario)
    }
}

/// Chance, and the length of a slice.
struct Dice(Rng, Duration);

impl Dice {
    fn one_in(&mut self, sides: u32) -> bool {
        self.0.u32(..sides) == 0
    }

    /// Mostly near the costs of the scheduler, so that events cross each other.
    fn time(&mut self) -> Duration {
        match self.0.u32(..16) {
            0 => self.1 * 5 / 2,
            1..4 => Duration::from_nanos(self.0.u64(..500)),
            4..10 => Duration::from_micros(self.0.u64(1..10)),
            _ => Duration::from_micros(self.0.u64(10..100)),
        }
    }

    /// From a hundredth of the usual to ten times as much, each by itself.
    fn costs(&mut self) -> Costs {
        let mut costs = Costs::default();
        for (_, cost) in costs.iter_mut() {
            *cost = *cost * 10u32.pow(self.0.u32(..4)) / 100;
        }
        costs
    }

    /// An empty script, perhaps with a priority or a deadline.
    fn hints(&mut self) -> Script {
        let mut script = Script::new();
        if self.one_in(2) {
            script = script.priority(self.0.i32(-2..=2));
        }
        if self.one_in(3) {
            script = script.deadline(self.time());
        }
        script
    }

    fn script(&mut self, depth: u32) -> Script {
        let (length, hints) = (self.0.u32(..=6), self.hints());
        (0..length).fold(hints, |script, _| self.extend(script, depth))
    }

    fn extend(&mut self, script: Script, depth: u32) -> Script {
        match self.0.u32(..if depth == 0 { 11 } else { 18 }) {
            0..3 => script.work(self.time()),
            3..5 => script.yield_now(),
            5 => script.sleep(self.time()),
            6 => script.io(self.time()),
            7 => script.block(self.time()),
            8..10 => script.signal(self.0.u32(..SEMAPHORES)),
            10 => script.wait(self.0.u32(..SEMAPHORES)),
            11..13 => script.join(),
            13..16 => script.spawn(self.script(depth - 1)),
            _ => {
                let spawn = Script::new().spawn(self.script(depth - 1));
                script.repeat(self.0.u64(2..6), spawn)
            }
        }
    }

    /// Enough Gs at once to overflow a queue, and joins that leave stale entries there.
    fn burst(&mut self) -> Script {
        let (child, gs) = (self.hints(), self.0.u64(130..600));
        let spawn = Script::new().spawn(self.extend(child, 0));
        let join = Script::new().join();
        (Script::new().repeat(gs, spawn)).repeat(self.0.u64(..=gs), join)
    }

    /// The loops of Gs that together never leave a P without work. They may use
    /// the semaphores from `first` up.
    fn hogs(&self, kind: u64, first: u32) -> Vec<Script> {
        let (a, b, c) = (first, first + 1, first + 2);
        let work = Script::new().work(self.1 * 3 / 10);
        let answer = |from, to| Script::new().wait(from).work(self.1 * 3 / 10).signal(to);
        match kind % 6 {
            // Only preemption stops it.
            0 => vec![Script::new().work(self.1)],
            1 => vec![work.clone().yield_now(), work.yield_now()],
            // A chain through the run-next slot.
            2 => vec![work.signal(a).wait(b), answer(a, b)],
            // The second wake-up pushes the first out of the slot. So the P's queue is
            // never empty at a search, and no slice lasts long enough to be preempted.
            3 => vec![
                work.clone().signal(a).signal(c).wait(b),
                answer(a, b),
                work.wait(c),
            ],
            4 => vec![Script::new().sleep(self.1 / 10).work(self.1 * 3 / 10); 3],
            _ => vec![Script::new().spawn(work).join()],
        }
    }
}
