//! What `sim` prints, as JSON or as tables.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::time::Duration;

use gmp::policy::sim::{self, Costs, Group, GroupReport, Report};
use gmp::policy::{DEFAULT_WEIGHT, Spec};
use gmp_bench::text::{counted, figure, table};
use indicatif::HumanCount;
use serde::{Deserialize, Serialize};

use super::models::Model;
use super::{LIVE_RUNS, costs};

/// It goes up when a field goes or changes its meaning.
pub(crate) const FORMAT_VERSION: u32 = 1;

#[derive(Deserialize, Serialize)]
pub(crate) struct Simulated {
    format_version: u32,
    pub(super) procs: usize,
    seed: u64,
    costs_ns: BTreeMap<String, u64>,
    pub(super) rows: Vec<Row>,
}

/// One policy on one workload. [`Report`] says what each field means. Those with a default are
/// missing from earlier results.
#[derive(Deserialize, Serialize)]
pub(super) struct Row {
    pub(super) workload: String,
    about: String,
    pub(super) policy: String,
    goroutines: u64,
    #[serde(default)]
    unfinished: u64,
    #[serde(flatten)]
    counts: Counts,
    probes: u64,
    migrations: u64,
    preemptions: u64,
    #[serde(default)]
    suspensions: u64,
    missed_deadlines: u64,
    imbalance: f64,
    pub(super) waits_ns: Waits,
    urgent_waits_ns: Option<Waits>,
    urgent_latency_ns: Option<Waits>,
    #[serde(default)]
    groups: Vec<GroupRow>,
    pub(super) elapsed_ns: u64,
    working_ns: u64,
    searching_ns: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    live: Option<Counts>,
}

/// [`GroupReport`] says what each field means. The root group has no name.
#[derive(Deserialize, Serialize)]
struct GroupRow {
    name: Option<String>,
    weight: u32,
    priority: i32,
    cap: Option<f64>,
    cpu_ns: u64,
    share: f64,
    waits_ns: Waits,
    #[serde(skip_serializing_if = "Option::is_none")]
    live_cpu_ns: Option<u64>,
}

/// The medians of the live runs.
pub(super) struct Live {
    pub(super) counts: Counts,
    pub(super) cpu_ns: HashMap<Group, u64>,
}

/// What the live runtime counts too.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub(super) struct Counts {
    pub(super) steals: u64,
    pub(super) failed_steals: u64,
    pub(super) global_takes: u64,
    pub(super) wake_ups: u64,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
pub(super) struct Waits {
    pub(super) p50: u64,
    pub(super) p99: u64,
    pub(super) max: u64,
}

impl From<sim::Waits> for Waits {
    fn from(waits: sim::Waits) -> Self {
        let [p50, p99, max] = [waits.p50, waits.p99, waits.max].map(nanos);
        Self { p50, p99, max }
    }
}

impl GroupRow {
    fn new(report: &GroupReport, live: Option<&Live>) -> Self {
        let group = report.group.as_ref();
        Self {
            name: group.map(|group| group.name().to_owned()),
            weight: group.map_or(DEFAULT_WEIGHT, Group::weight),
            priority: group.map_or(0, Group::priority),
            cap: group.and_then(Group::cap),
            cpu_ns: nanos(report.cpu_time),
            share: report.share,
            waits_ns: report.waits.into(),
            live_cpu_ns: live.and_then(|live| live.cpu_ns.get(group?).copied()),
        }
    }

    /// `all_ns` is the time of all Ps together.
    fn cells(&self, all_ns: f64) -> [String; 7] {
        let millis = |nanos: u64| figure(nanos as f64 / 1e6);
        let percent = |share: f64| format!("{:.1}%", 100.0 * share);
        let live = self.live_cpu_ns.map(|live| format!(" ({})", millis(live)));
        [
            self.name.as_deref().unwrap_or("(none)").to_owned(),
            self.weight.to_string(),
            self.cap.map_or_else(String::new, percent),
            millis(self.cpu_ns) + &live.unwrap_or_default(),
            percent(self.share),
            percent(self.cpu_ns as f64 / all_ns),
            millis(self.waits_ns.max),
        ]
    }
}

pub(super) fn nanos(time: Duration) -> u64 {
    time.as_nanos() as u64
}

fn micros(nanos: u64) -> String {
    figure(nanos as f64 / 1e3)
}

impl Simulated {
    pub(super) fn new(procs: usize, seed: u64, costs: &Costs, rows: Vec<Row>) -> Self {
        Self {
            format_version: FORMAT_VERSION,
            procs,
            seed,
            costs_ns: costs::by_name(costs),
            rows,
        }
    }

    /// Each row gives it any number of lines. With none at all there is no table.
    fn table<'a, const N: usize, Lines: IntoIterator<Item = [String; N]>>(
        &'a self,
        header: [&str; N],
        lines: impl Fn(&'a Row) -> Lines,
    ) -> Option<String> {
        let mut table = table(&[&["workload", "policy"], &header[..]].concat());
        for row in &self.rows {
            for cells in lines(row) {
                let names = [row.workload.clone(), row.policy.clone()];
                table.add_row(names.into_iter().chain(cells));
            }
        }
        (!table.is_empty()).then(|| table.to_string())
    }

    fn write_groups(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let header = [
            "group",
            "weight",
            "cap",
            "CPU,\nms",
            "of all\ngroups",
            "of all\nPs",
            "wait max,\nms",
        ];
        let table = self.table(header, |row| {
            let all_ns = row.elapsed_ns as f64 * self.procs as f64;
            let has_groups = row.groups.len() > 1;
            let shown = row
                .groups
                .iter()
                .filter(move |it| it.name.is_some() || has_groups && it.cpu_ns != 0);
            shown.map(move |group| group.cells(all_ns))
        });
        table.map_or(Ok(()), |table| writeln!(f, "\nCPU by group\n{table}"))
    }

    fn write_urgent(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let header = ["p50", "p99", "max", "preemptions", "suspensions"];
        let title = "An urgent task's wait, in µs from its wake-up, or from when its timer was due";
        let table = self.table(header, Row::urgent_cells);
        table.map_or(Ok(()), |table| writeln!(f, "\n{title}\n{table}"))
    }
}

impl Row {
    pub(super) fn new(model: &Model, spec: &Spec, report: &Report, live: Option<Live>) -> Self {
        let group = |group| GroupRow::new(group, live.as_ref());
        Self {
            workload: model.name.to_owned(),
            about: model.about.to_owned(),
            policy: spec.to_string(),
            goroutines: report.goroutines,
            unfinished: report.unfinished,
            counts: Counts {
                steals: report.steals,
                failed_steals: report.failed_steals,
                global_takes: report.global_takes,
                wake_ups: report.wake_ups,
            },
            probes: report.probes,
            migrations: report.migrations,
            preemptions: report.preemptions,
            suspensions: report.suspensions,
            missed_deadlines: report.missed_deadlines,
            imbalance: report.imbalance,
            waits_ns: report.waits.into(),
            urgent_waits_ns: report.urgent_waits.map(Waits::from),
            urgent_latency_ns: report.urgent_latency.map(Waits::from),
            groups: report.groups.iter().map(group).collect(),
            elapsed_ns: nanos(report.elapsed),
            working_ns: nanos(report.working),
            searching_ns: nanos(report.searching),
            live: live.map(|live| live.counts),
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

    fn urgent_cells(&self) -> Option<[String; 5]> {
        let Waits { p50, p99, max } = self.urgent_latency_ns?;
        Some([
            micros(p50),
            micros(p99),
            micros(max),
            HumanCount(self.preemptions).to_string(),
            HumanCount(self.suspensions).to_string(),
        ])
    }

    fn time_cells(&self) -> [String; 7] {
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
        let table = self.table(header, |row| [row.count_cells()]);
        writeln!(f, "{}", table.unwrap_or_default())?;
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
        let table = self.table(header, |row| [row.time_cells()]);
        writeln!(f, "{}", table.unwrap_or_default())?;
        self.write_groups(f)?;
        self.write_urgent(f)?;

        writeln!(f, "{}", costs::describe(&self.costs_ns))?;
        writeln!(
            f,
            "All else is free, and each P has a core, so trust counts over times."
        )?;
        for rows in self.rows.chunk_by(|a, b| a.workload == b.workload) {
            write!(f, "\n{:15} {}", rows[0].workload, rows[0].about)?;
        }
        Ok(())
    }
}
