//! The cases for claims about time: Gs that compete for the Ps until the case is stopped.

use std::time::Duration;

use fastrand::Rng;

use super::case::Case;
use crate::sim::driver::Claim;
use crate::sim::{Group, Scenario, Script, Simulation};

/// How many slices the error in a share may be from rounding alone. A case lasts long enough for
/// that to be within the tolerance.
const ROUNDING: f64 = 6.0;
/// A policy may give longer slices than its `time_slice`, so a slice counts as at least this.
const SHORTEST_SLICE: Duration = Duration::from_millis(3);
/// A cap may be kept by periods, as in Linux, where they are this long.
const CAP_PERIOD: Duration = Duration::from_millis(100);
/// How often the urgent G of a case wakes.
const WAKE_UPS: u32 = 100;

/// How an urgent G is woken, and what it is to displace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rivals {
    /// Any wake-up, beside Gs with checkpoints or without.
    Any,
    /// A wake-up by a goroutine or a thread, beside Gs with checkpoints.
    AtCheckpoints,
}

/// Makes the random parts of such a case.
pub(super) struct Contest {
    seed: u64,
    rng: Rng,
    slice: Duration,
    procs: usize,
    /// How many semaphores are in use.
    semaphores: u32,
    scenario: Scenario,
}

impl Contest {
    pub(super) fn new(seed: u64, slice: Duration) -> Self {
        let mut rng = Rng::with_seed(seed);
        Self {
            seed,
            procs: [1, 1, 2, 2, 3, 4][rng.usize(..6)],
            rng,
            slice: slice.max(SHORTEST_SLICE),
            semaphores: 0,
            scenario: Scenario::default(),
        }
    }

    /// Two or three groups that always have work, in unlike ways and with unlike numbers of Gs.
    pub(super) fn shares(mut self, tolerance: f64) -> Case {
        let weights = Vec::from_iter((0..self.rng.u32(2..=3)).map(|_| self.rng.u32(1..=3)));
        let least = weights.iter().min().expect("there are some");
        let least = f64::from(*least) / f64::from(weights.iter().sum::<u32>());
        let span = self.slice.mul_f64(ROUNDING / (tolerance * least));
        let from = span / 2;
        // With this scale, a weight of 1 can be the root group's.
        let scale = [1, 100, 100, 3000][self.rng.usize(..4)];
        let mut groups = Vec::new();
        for (weight, name) in weights.into_iter().zip(["a", "b", "c"]) {
            let is_root = weight * scale == 100 && !groups.contains(&None) && self.rng.bool();
            let group = (!is_root).then(|| Group::new(name, weight * scale));
            // One that comes late may not make up for the time in which it had no work.
            let is_late = !groups.is_empty() && self.rng.u32(..3) == 0;
            let arrival = if is_late {
                from - self.slice
            } else {
                Duration::ZERO
            };
            // So that any few seeds in a row meet every kind.
            let kind = if groups.is_empty() {
                self.seed
            } else {
                self.rng.u64(..)
            };
            self.keep_busy(group.as_ref(), kind, arrival);
            groups.push(group);
        }
        match self.rng.u32(..3) {
            // A group with no work has no claim on the Ps.
            0 => self.spawn(Script::new().group(&Group::new("idle", 10_000))),
            // A G that is woken from another group may not run on that group's time.
            1 => {
                let pair = self.ping_pong().into_iter().zip(&groups);
                pair.for_each(|(script, group)| self.spawn(in_group(group.as_ref(), script)));
            }
            _ => {}
        }
        self.into_case(from, span, Claim::Shares { tolerance })
    }

    /// A group that wants more than its cap, alone or beside a lighter one that has none.
    pub(super) fn caps(mut self, tolerance: f64) -> Case {
        let cap = [0.2, 0.25, 0.5][self.rng.usize(..3)];
        let group = Group::new("capped", 300).with_cap(cap);
        self.keep_busy(Some(&group), self.seed, Duration::ZERO);
        if self.rng.u32(..3) == 0 {
            let kind = self.rng.u64(..);
            self.keep_busy(None, kind, Duration::ZERO);
        }
        let rounding = self.slice.mul_f64(ROUNDING / 2.0 / cap).max(CAP_PERIOD);
        let span = rounding.div_f64(tolerance);
        self.into_case(span / 4, span, Claim::Caps { tolerance })
    }

    /// Gs that keep every P busy, and up to one urgent G for each P.
    pub(super) fn urgent(mut self, rivals: Rivals, claim: Claim) -> Case {
        // It is no multiple of a slice, so the wake-ups fall all over one.
        let period = self.slice.mul_f64(0.5 + self.rng.f64());
        let (from, any) = (self.slice * 4, rivals == Rivals::Any);
        let has_hogs = any && self.seed % 2 == 1;
        for _ in 0..self.procs * self.rng.usize(1..=3) {
            let rival = Script::new().priority(self.rng.i32(-1..=0));
            let step = if has_hogs { Script::hog } else { Script::work };
            self.spawn(rival.for_ever(step(Script::new(), self.slice * 10)));
        }
        for number in 0..self.rng.u64(1..=self.procs.min(2) as u64) {
            let semaphore = self.semaphore();
            let wait = match (self.seed / 2 + number) % if any { 5 } else { 2 } {
                0 => {
                    let wake =
                        |scenario: Scenario, n| scenario.signal_at(from + period * n, semaphore);
                    self.scenario = (1..WAKE_UPS).fold(self.scenario, wake);
                    Script::new().wait(semaphore)
                }
                1 => {
                    self.spawn(
                        Script::new().for_ever(Script::new().work(period).signal(semaphore)),
                    );
                    Script::new().wait(semaphore)
                }
                2 => Script::new().sleep(period),
                3 => Script::new().io(period),
                _ => Script::new().block(period),
            };
            let urgent = match self.rng.u32(..3) {
                0 => Script::new().group(&Group::new("urgent", 100).with_priority(5)),
                1 => Script::new().set_priority(5),
                _ => Script::new().priority(5),
            };
            // It starts ahead of the others, so that it can raise its own priority.
            let urgent = urgent.for_ever(wait.work(Duration::from_micros(5)));
            self.scenario
                .inputs
                .splice(..0, Scenario::of(urgent).inputs);
        }
        self.into_case(from, period * WAKE_UPS, claim)
    }

    /// Gives `group` at least as many runnable Gs as there are Ps, from `arrival` on.
    fn keep_busy(&mut self, group: Option<&Group>, kind: u64, arrival: Duration) {
        let copies = self.procs * [1, 1, 2, 5][self.rng.usize(..4)];
        let loops = Vec::from_iter((0..copies).flat_map(|_| self.loops(kind)));
        // The Gs are born in the group, or each moves there, as a connection does.
        let main = if self.rng.u32(..4) == 0 {
            let moved = |script| Script::new().set_group(group).repeat(1, script);
            loops
                .into_iter()
                .map(moved)
                .fold(Script::new(), Script::spawn)
        } else {
            in_group(group, loops.into_iter().fold(Script::new(), Script::spawn))
        };
        self.scenario = std::mem::take(&mut self.scenario).spawn_at(arrival, main);
    }

    /// Gs of which one is always runnable.
    fn loops(&mut self, kind: u64) -> Vec<Script> {
        let (long, short) = (self.slice * 10, self.slice * 4 / 10);
        let for_ever = |body| Script::new().for_ever(body);
        let work = |time| Script::new().work(time);
        match kind % 6 {
            0 => vec![for_ever(work(long))],
            1 => vec![for_ever(Script::new().hog(long))],
            2 => vec![for_ever(work(short).yield_now())],
            3 => self.ping_pong().into(),
            4 => vec![for_ever(Script::new().spawn(work(short)).join())],
            // The first may get a P back without passing through a queue.
            _ => vec![
                for_ever(work(short).block(short / 10)),
                for_ever(work(long)),
            ],
        }
    }

    fn ping_pong(&mut self) -> [Script; 2] {
        let (a, b, time) = (self.semaphore(), self.semaphore(), self.slice * 4 / 10);
        let ping = Script::new().work(time).signal(a).wait(b);
        let pong = Script::new().wait(a).work(time).signal(b);
        [ping, pong].map(|body| Script::new().for_ever(body))
    }

    fn semaphore(&mut self) -> u32 {
        self.semaphores += 1;
        self.semaphores - 1
    }

    fn spawn(&mut self, script: Script) {
        self.scenario = std::mem::take(&mut self.scenario).spawn_at(Duration::ZERO, script);
    }

    fn into_case(self, from: Duration, span: Duration, claim: Claim) -> Case {
        let simulation = Simulation::new(self.procs).seed(self.seed);
        Case::of_claim(simulation, self.scenario, from..from + span, claim)
    }
}

fn in_group(group: Option<&Group>, script: Script) -> Script {
    group.into_iter().fold(script, Script::group)
}
