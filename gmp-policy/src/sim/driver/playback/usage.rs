//! What a replay counts for each spawn site and group, and its timeline.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use crate::sim::program::Actor;
use crate::sim::{Run, Timeline, Usage, Waits};

/// In nanoseconds, for the goroutines of one site while they are in one group.
#[derive(Default)]
pub(super) struct Tally {
    pub(super) working: u64,
    pub(super) lock_waits: u64,
    pub(super) waits: Vec<u64>,
    pub(super) lifetimes: Vec<u64>,
}

/// By site and group.
#[derive(Default)]
pub(super) struct Tallies(BTreeMap<(u32, u32), Tally>);

impl Tallies {
    pub(super) fn of(&mut self, site: u32, group: u32) -> &mut Tally {
        self.0.entry((site, group)).or_default()
    }

    /// Adds up those for which `key` gives the same, and names the sum by `name`.
    pub(super) fn by(
        &self,
        key: fn(u32, u32) -> u32,
        name: impl Fn(usize) -> String,
    ) -> Vec<Usage> {
        let mut alike: BTreeMap<u32, Vec<&Tally>> = BTreeMap::new();
        for (&(site, group), tally) in &self.0 {
            alike.entry(key(site, group)).or_default().push(tally);
        }
        let usage = |(key, tallies): (u32, Vec<&Tally>)| {
            let sum = |of: fn(&Tally) -> u64| {
                let times = tallies.iter().map(|tally| Duration::from_nanos(of(tally)));
                times.sum()
            };
            let spread = |of: fn(&Tally) -> &[u64]| {
                Waits::of(&mut Vec::from_iter(tallies.iter().map(|it| of(it))).concat())
            };
            Usage {
                name: name(key as usize),
                goroutines: tallies.iter().map(|it| it.lifetimes.len() as u64).sum(),
                working: sum(|tally| tally.working),
                waits: spread(|tally| &tally.waits),
                lock_waits: sum(|tally| tally.lock_waits),
                lifetimes: spread(|tally| &tally.lifetimes),
            }
        };
        let mut usages = Vec::from_iter(alike.into_iter().map(usage));
        usages.sort_by_key(|usage| Reverse(usage.working));
        usages
    }
}

/// Keeps the first runs of a replay.
pub(super) struct Runs {
    pub(super) timeline: Timeline,
    most: usize,
    /// The run that each P is in, if that is kept.
    open: Vec<Option<usize>>,
    /// Where each runnable actor was made so.
    woken_from: HashMap<u32, (usize, Duration)>,
}

impl Runs {
    pub(super) fn new(most: usize, procs: usize) -> Self {
        Self {
            timeline: Timeline::default(),
            most,
            open: vec![None; procs],
            woken_from: HashMap::new(),
        }
    }

    fn has_room(&self) -> bool {
        self.timeline.runs.len() < self.most
    }

    pub(super) fn wake(&mut self, actor: u32, p: usize, time: u64) {
        if self.has_room() {
            let from = (p, Duration::from_nanos(time));
            self.woken_from.insert(actor, from);
        }
    }

    pub(super) fn start(&mut self, p: usize, index: u32, actor: &Actor, time: u64) {
        if !self.has_room() {
            self.timeline.dropped += 1;
            return;
        }
        let start = Duration::from_nanos(time);
        self.open[p] = Some(self.timeline.runs.len());
        self.timeline.runs.push(Run {
            processor: p,
            goroutine: actor.id,
            site: actor.site as usize,
            start,
            end: start,
            why: "",
            woken_from: self.woken_from.remove(&index),
        });
    }

    /// Only the first call for a run counts.
    pub(super) fn stop(&mut self, p: usize, why: &'static str, time: u64) {
        if let Some(run) = self.open[p].take() {
            let run = &mut self.timeline.runs[run];
            (run.end, run.why) = (Duration::from_nanos(time), why);
        }
    }
}
