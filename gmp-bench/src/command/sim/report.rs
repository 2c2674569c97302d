//! What `sim` prints, as JSON or as tables.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use gmp::policy::Spec;
use gmp::policy::sim::{self, Costs, Report};
use gmp_bench::text::{counted, figure, table};
use indicatif::HumanCount;
use serde::Serialize;

use super::LIVE_RUNS;
use super::models::Model;

/// It goes up when a field goes or changes its meaning.
const FORMAT_VERSION: u32 = 1;

#[derive(Serialize)]
pub(super) struct Simulated {
    format_version: u32,
    procs: usize,
    seed: u64,
    costs_ns: BTreeMap<&'static str, u128>,
    rows: Vec<Row>,
}

/// One policy on one workload. [`Report`] says what each field means.
#[derive(Serialize)]
pub(super) struct Row {
    workload: &'static str,
    about: &'static str,
    policy: String,
    goroutines: u64,
    #[serde(flatten)]
    counts: Counts,
    probes: u64,
    migrations: u64,
    preemptions: u64,
    missed_deadlines: u64,
    imbalance: f64,
    waits_ns: Waits,
    urgent_waits_ns: Option<Waits>,
    elapsed_ns: u128,
    working_ns: u128,
    searching_ns: u128,
    #[serde(skip_serializing_if = "Option::is_none")]
    live: Option<Counts>,
}

/// What the live runtime counts too.
#[derive(Clone, Copy, Serialize)]
pub(super) struct Counts {
    pub(super) steals: u64,
    pub(super) failed_steals: u64,
    pub(super) global_takes: u64,
    pub(super) wake_ups: u64,
}

#[derive(Clone, Copy, Serialize)]
struct Waits {
    p50: u128,
    p99: u128,
    max: u128,
}

impl Simulated {
    pub(super) fn new(procs: usize, seed: u64, costs: &Costs, rows: Vec<Row>) -> Self {
        Self {
            format_version: FORMAT_VERSION,
            procs,
            seed,
            costs_ns: costs
                .iter()
                .map(|(name, cost)| (name, cost.as_nanos()))
                .collect(),
            rows,
        }
    }

    fn table<const N: usize>(&self, header: [&str; N], cells: fn(&Row) -> [String; N]) -> String {
        let mut table = table(&[&["workload", "policy"], &header[..]].concat());
        for row in &self.rows {
            let names = [row.workload.to_owned(), row.policy.clone()];
            table.add_row(names.into_iter().chain(cells(row)));
        }
        table.to_string()
    }
}

impl Row {
    pub(super) fn new(model: &Model, spec: &Spec, report: &Report, live: Option<Counts>) -> Self {
        let waits = |waits: sim::Waits| {
            let [p50, p99, max] = [waits.p50, waits.p99, waits.max].map(|w| Duration::as_nanos(&w));
            Waits { p50, p99, max }
        };
        Self {
            workload: model.name,
            about: model.about,
            policy: spec.to_string(),
            goroutines: report.goroutines,
            counts: Counts {
                steals: report.steals,
                failed_steals: report.failed_steals,
                global_takes: report.global_takes,
                wake_ups: report.wake_ups,
            },
            probes: report.probes,
            migrations: report.migrations,
            preemptions: report.preemptions,
            missed_deadlines: report.missed_deadlines,
            imbalance: report.imbalance,
            waits_ns: waits(report.waits),
            urgent_waits_ns: report.urgent_waits.map(waits),
            elapsed_ns: report.elapsed.as_nanos(),
            working_ns: report.working.as_nanos(),
            searching_ns: report.searching.as_nanos(),
            live,
        }
    }

    fn count_cells(&self) -> [String; 7] {
        let beside_live = |count: fn(Counts) -> u64| {
            let live = self
                .live
                .map(|live| format!(" ({})", HumanCount(count(live))));
            format!(
                "{}{}",
                HumanCount(count(self.counts)),
                live.unwrap_or_default()
            )
        };
        [
            beside_live(|counts| counts.steals),
            beside_live(|counts| counts.failed_steals),
            HumanCount(self.probes).to_string(),
            beside_live(|counts| counts.global_takes),
            beside_live(|counts| counts.wake_ups),
            HumanCount(self.migrations).to_string(),
            format!("{:.2}", self.imbalance),
        ]
    }

    fn time_cells(&self) -> [String; 7] {
        let micros = |nanos: u128| figure(nanos as f64 / 1e3);
        [
            micros(self.waits_ns.p50),
            micros(self.waits_ns.p99),
            micros(self.waits_ns.max),
            self.urgent_waits_ns
                .map_or_else(String::new, |waits| micros(waits.max)),
            micros(self.elapsed_ns),
            micros(self.searching_ns),
            HumanCount(self.missed_deadlines).to_string(),
        ]
    }
}

impl fmt::Display for Simulated {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (procs, seed) = (counted(self.procs, "virtual P"), self.seed);
        writeln!(f, "Counts on {procs}, with seed {seed}")?;
        let header = [
            "steals",
            "failed\nsteals",
            "probes",
            "global\ntakes",
            "wake-ups",
            "migrations",
            "imbalance",
        ];
        writeln!(f, "{}", self.table(header, Row::count_cells))?;
        writeln!(
            f,
            "A probe is a look at another P. Imbalance is the busiest P's work over the mean."
        )?;
        if self.rows.iter().any(|row| row.live.is_some()) {
            writeln!(
                f,
                "In brackets: the live runtime, as the median of {LIVE_RUNS} runs."
            )?;
        }

        writeln!(f, "\nVirtual time, in µs")?;
        let header = [
            "wait\np50",
            "wait\np99",
            "wait\nmax",
            "urgent\nwait max",
            "elapsed",
            "searching,\nall Ps",
            "deadlines\nmissed",
        ];
        writeln!(f, "{}", self.table(header, Row::time_cells))?;

        let cost = |(name, nanos): (&&str, _)| format!("{}={nanos}", name.replace('_', "-"));
        let costs = Vec::from_iter(self.costs_ns.iter().map(cost)).join(", ");
        writeln!(f, "Cost model, in ns: {costs}.")?;
        writeln!(
            f,
            "These are assumptions. All else is free, and each P has a core, so trust counts over times."
        )?;
        for rows in self.rows.chunk_by(|a, b| a.workload == b.workload) {
            write!(f, "\n{:15} {}", rows[0].workload, rows[0].about)?;
        }
        Ok(())
    }
}
