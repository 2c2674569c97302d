//! Telling the policy of each run, and charging its time to a group.
//!
//! A P's clock goes on from one run to the next, so the search for a G counts toward that G. It is
//! paused while the P spins or has no thread. The model keeps it under any policy, for the report.

use std::time::Duration;

use gmp_core::policy::tuning::{RUNS_PER_SAMPLE, SHORTEST_TIMED_RUN};
use gmp_core::policy::{Policy, Start, StartReason, Stop, StopReason, Tracking};

use super::Driver;
use super::world::{Phase, World, nanos};
use crate::sim::VirtualG;

/// The most credit that a [`RunClock`] can save up.
const MOST_CREDIT: u64 = 1_000 * SHORTEST_TIMED_RUN.as_nanos() as u64;
/// After this long the core's coarse clock has moved, and a run is timed whatever the credit.
const LONGEST_UNTIMED: u64 = 1_000_000;

/// One G's hold on one P.
#[derive(Clone, Copy)]
pub(super) struct Run {
    pub(super) g: usize,
    /// The group that it started in.
    pub(super) group: usize,
}

/// Decides when a P reads the time. Under `Tracking::Sampled`, time that passes earns credit, and
/// each reading spends some. A P without credit times a number of runs together.
#[derive(Default)]
pub(super) struct RunClock {
    /// The group that the time since `read_at` belongs to. It is `None` while the clock is paused.
    group: Option<usize>,
    read_at: u64,
    has_untimed_runs: bool,
    skips_left: u32,
    /// How far the credit is below [`MOST_CREDIT`].
    credit_spent: u64,
}

impl RunClock {
    pub(super) fn last_reading(&self) -> Option<u64> {
        self.group.map(|_| self.read_at)
    }

    /// Lets the run that has just stopped go untimed, if it may.
    fn skip(&mut self, now: u64) -> bool {
        let skips = self.skips_left != 0 && now.saturating_sub(self.read_at) < LONGEST_UNTIMED;
        self.skips_left -= u32::from(skips);
        self.has_untimed_runs |= skips;
        skips
    }

    /// Returns the time that has passed since the last reading.
    fn read(&mut self, now: u64, tracking: Tracking) -> u64 {
        let passed = now.saturating_sub(std::mem::replace(&mut self.read_at, now));
        let spent = (self.credit_spent + nanos(SHORTEST_TIMED_RUN)).saturating_sub(passed);
        let samples = spent > MOST_CREDIT && tracking == Tracking::Sampled;
        self.credit_spent = spent.min(MOST_CREDIT);
        self.skips_left = if samples { RUNS_PER_SAMPLE - 1 } else { 0 };
        self.has_untimed_runs = false;
        passed
    }
}

impl World {
    /// The nanoseconds for which Gs of each group have held a P, up to this moment.
    pub(super) fn cpu_times(&self) -> Vec<u64> {
        let mut times = Vec::from_iter(self.groups.iter().map(|group| group.cpu_time));
        for processor in &self.ps {
            let clock = &processor.clock;
            if let Some(group) = clock.group
                && (processor.run.is_some() || clock.has_untimed_runs)
            {
                times[group] = times[group].saturating_add(self.now.saturating_sub(clock.read_at));
            }
        }
        times
    }
}

impl<Pol: Policy<VirtualG>> Driver<Pol> {
    /// Gives the P to a G whose entry has been claimed.
    pub(super) fn execute(&mut self, p: usize, g: usize) {
        self.world.log(|| format!("P{p} runs G{g}"));
        self.world.end_wait(g);
        let reason = if self.world.ps[p].slice.is_inherited() {
            StartReason::Inherited
        } else {
            StartReason::Picked
        };
        self.start_run(p, g, reason);
        let world = &mut self.world;
        world.spend(world.costs.switch);
        if std::mem::take(&mut world.gs[g].is_suspended) {
            // The P goes to the G's own thread, which has to be woken.
            world.spend(world.costs.wake.saturating_add(world.costs.wake_latency));
            let now = world.time();
            world.ps[p].slice.begin_at(now);
        }
        world.proceed(p, Phase::Running(g), Duration::ZERO);
    }

    pub(super) fn start_run(&mut self, p: usize, g: usize, reason: StartReason) {
        let group = self.world.gs[g].group;
        let (now, tracking) = (self.world.time(), self.world.settings.tracking);
        let clock = &mut self.world.ps[p].clock;
        match clock.group {
            None => _ = clock.read(now, tracking),
            Some(last) if last != group && clock.has_untimed_runs => _ = self.charge(p),
            Some(_) => {}
        }
        let world = &mut self.world;
        let before = world.gs[g].last_processor.replace(p);
        world.report.migrations += u64::from(before.is_some_and(|before| before != p));
        world.groups[group].active += 1;
        let processor = &mut world.ps[p];
        (processor.run, processor.clock.group) = (Some(Run { g, group }), Some(group));
        processor.has_acted = false;
        if let Some(playback) = &mut world.playback {
            playback.start_run(p, g, now);
        }
        if !world.settings.tracks_runs() {
            return;
        }
        let start = Start::new(reason, world.instant(world.ps[p].clock.read_at));
        let shown = world.entry_for(g).shown();
        let length = self.policy.running(&mut self.locals[p], &shown, start);
        if reason != StartReason::Inherited {
            world.ps[p].slice.length = length;
            if let Some(length) = length {
                world.log(|| format!("G{g} gets a slice of {length:?} ({reason:?})"));
            }
        }
    }

    pub(super) fn stop_run(&mut self, p: usize, reason: StopReason) {
        use StopReason::{Ended, Parked, Yielded};
        let Run { g, group } = self.world.ps[p].run.expect("a G holds the P");
        // A run that had to be cut short is likely to have been a long one.
        let (now, is_voluntary) = (
            self.world.time(),
            matches!(reason, Yielded | Parked | Ended),
        );
        let ran = if is_voluntary && self.world.ps[p].clock.skip(now) {
            Duration::ZERO
        } else {
            self.charge(p)
        };
        let world = &mut self.world;
        if world.settings.tracks_runs() {
            let stop = Stop::new(reason, ran, world.instant(world.ps[p].clock.read_at));
            let shown = world.entry_for(g).shown();
            self.policy.stopping(&mut self.locals[p], &shown, stop);
            if reason == Ended {
                self.policy.ended(&shown);
            }
        }
        if let Some(playback) = &mut world.playback {
            playback.stop_run(p, g, reason, now);
        }
        world.groups[group].active -= 1;
        world.ps[p].run = None;
    }

    /// Makes the time from now until the P's next run count for nobody.
    pub(super) fn pause_clock(&mut self, p: usize) {
        if self.world.ps[p].clock.has_untimed_runs {
            self.charge(p);
        }
        self.world.ps[p].clock.group = None;
    }

    /// Charges the time since the last reading to the group that has used it, and returns it.
    fn charge(&mut self, p: usize) -> Duration {
        let world = &mut self.world;
        let now = world.time();
        let clock = &mut world.ps[p].clock;
        let ran = clock.read(now, world.settings.tracking);
        let group = &mut world.groups[clock.group.expect("a run was timed")];
        group.cpu_time = group.cpu_time.saturating_add(ran);
        let ran = Duration::from_nanos(ran);
        if world.settings.tracks_runs() {
            self.policy.charge(&mut self.locals[p], group.info(), ran);
        }
        ran
    }

    /// Whether the policy lets `next` run straight after `current`.
    pub(super) fn may_follow(&mut self, p: usize, current: usize, next: &VirtualG) -> bool {
        !self.world.settings.tracks_runs() || {
            let current = self.world.entry_for(current).shown();
            self.policy.may_follow(&mut self.locals[p], &current, next)
        }
    }
}
