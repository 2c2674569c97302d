//! The result of a replay, as it is saved. The types of `gmp::policy::sim` say what each field means.

use std::collections::BTreeMap;
use std::path::Path;

use gmp::policy::Spec;
use gmp::policy::sim::{self, Prediction, Program};
use serde::{Deserialize, Serialize};

use super::Loop;
use crate::sim::report::{Waits, nanos};

/// It goes up when a field goes or changes its meaning.
pub(crate) const FORMAT_VERSION: u32 = 1;

#[derive(Deserialize, Serialize)]
pub(crate) struct Predicted {
    pub(super) format_version: u32,
    pub(super) recording: Recorded,
    pub(super) procs: usize,
    pub(super) seed: u64,
    pub(super) network: Loop,
    pub(super) costs_ns: BTreeMap<String, u64>,
    pub(super) rows: Vec<Row>,
}

#[derive(Deserialize, Serialize)]
pub(super) struct Recorded {
    pub(super) file: String,
    pub(super) steps: u64,
    pub(super) procs: Option<usize>,
    pub(super) policy: Option<String>,
    pub(super) elapsed_ns: u64,
    pub(super) was_cut_short: bool,
    pub(super) lost_steps: u64,
    pub(super) unmatched_waits: u64,
}

/// One policy.
#[derive(Deserialize, Serialize)]
pub(super) struct Row {
    pub(super) policy: String,
    pub(super) goroutines: u64,
    pub(super) elapsed_ns: u64,
    pub(super) working_ns: u64,
    pub(super) steals: u64,
    pub(super) wake_ups: u64,
    pub(super) preemptions: u64,
    pub(super) missed_deadlines: u64,
    pub(super) forced_waits: u64,
    pub(super) forced_ns: u64,
    /// From 1 P up to the number that all else is for.
    pub(super) curve: Vec<Point>,
    pub(super) sites: Vec<Usage>,
    pub(super) groups: Vec<Usage>,
    pub(super) critical_path: Vec<PathPart>,
}

#[derive(Deserialize, Serialize)]
pub(super) struct Point {
    pub(super) procs: usize,
    pub(super) elapsed_ns: u64,
}

#[derive(Deserialize, Serialize)]
pub(super) struct Usage {
    pub(super) name: String,
    pub(super) goroutines: u64,
    pub(super) working_ns: u64,
    pub(super) waits_ns: Waits,
    pub(super) lock_waits_ns: u64,
    pub(super) lifetimes_ns: Waits,
}

#[derive(Deserialize, Serialize)]
pub(super) struct PathPart {
    pub(super) site: Option<String>,
    pub(super) running_ns: u64,
    pub(super) runnable_ns: u64,
    pub(super) sleeping_ns: u64,
    pub(super) network_ns: u64,
    pub(super) blocked_ns: u64,
}

impl Recorded {
    pub(super) fn new(file: &Path, program: &Program) -> Self {
        Self {
            file: file.display().to_string(),
            steps: program.steps() as u64,
            procs: program.procs(),
            policy: program.policy().map(str::to_owned),
            elapsed_ns: nanos(program.elapsed()),
            was_cut_short: program.was_cut_short(),
            lost_steps: program.lost_steps(),
            unmatched_waits: program.unmatched_waits(),
        }
    }
}

impl Row {
    pub(super) fn new(spec: &Spec, prediction: &Prediction, curve: Vec<Point>) -> Self {
        let report = &prediction.report;
        Self {
            policy: spec.to_string(),
            goroutines: report.goroutines,
            elapsed_ns: nanos(report.elapsed),
            working_ns: nanos(report.working),
            steals: report.steals,
            wake_ups: report.wake_ups,
            preemptions: report.preemptions,
            missed_deadlines: report.missed_deadlines,
            forced_waits: prediction.forced_waits,
            forced_ns: nanos(prediction.forced_time),
            curve,
            sites: prediction.sites.iter().map(Usage::new).collect(),
            groups: prediction.groups.iter().map(Usage::new).collect(),
            critical_path: prediction.critical_path.iter().map(PathPart::new).collect(),
        }
    }

    /// Over the same policy on 1 P.
    pub(super) fn speed_up(&self, elapsed_ns: u64) -> f64 {
        let on_one = self.curve.first().map_or(elapsed_ns, |it| it.elapsed_ns);
        on_one.max(1) as f64 / elapsed_ns.max(1) as f64
    }
}

impl Point {
    pub(super) fn new(procs: usize, prediction: &Prediction) -> Self {
        let elapsed_ns = nanos(prediction.report.elapsed);
        Self { procs, elapsed_ns }
    }
}

impl Usage {
    fn new(usage: &sim::Usage) -> Self {
        Self {
            name: usage.name.clone(),
            goroutines: usage.goroutines,
            working_ns: nanos(usage.working),
            waits_ns: usage.waits.into(),
            lock_waits_ns: nanos(usage.lock_waits),
            lifetimes_ns: usage.lifetimes.into(),
        }
    }
}

impl PathPart {
    fn new(part: &sim::PathPart) -> Self {
        Self {
            site: part.site.clone(),
            running_ns: nanos(part.running),
            runnable_ns: nanos(part.runnable),
            sleeping_ns: nanos(part.sleeping),
            network_ns: nanos(part.network),
            blocked_ns: nanos(part.blocked),
        }
    }
}
