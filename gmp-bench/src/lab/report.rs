//! The result of a comparison, as data and as text.

use std::fmt;

use comfy_table::Table;
use indicatif::HumanCount;
use serde::{Deserialize, Serialize};

use super::Verdict;
use crate::text::{counted, figure, table};

pub(super) const FORMAT_VERSION: u32 = 1;
pub(super) const RATIO_MEANING: &str = "B's cost over A's: below 1, B is better";

/// How one policy or more (B) did against a baseline (A).
///
/// It displays as tables, and serializes as `gmp-bench ab --json` prints it.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Comparison {
    /// 1. It goes up when a field goes or changes its meaning.
    pub format_version: u32,
    /// Which way the ratios point, in words.
    pub ratio_meaning: String,
    /// The mode of A's runtime.
    pub mode: String,
    /// The number of Ps of A's runtime.
    pub procs: usize,
    /// What the full sizes were divided by.
    pub shrink: u64,
    /// The confidence of each interval, such as 0.99.
    pub confidence: f64,
    /// The difference that a verdict ignores, such as 0.03.
    pub margin: f64,
    /// A row for each workload and each B.
    pub rows: Vec<Row>,
}

/// One B against A, on one workload.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Row {
    /// The workload's name.
    pub workload: String,
    /// B's cost over A's: below 1, B is better. Where more of the unit is
    /// better, the cost is its inverse.
    pub ratio: f64,
    /// The low and the high end of the ratio's confidence interval.
    pub interval: [f64; 2],
    /// What the interval shows of B.
    pub verdict: Verdict,
    /// The size of each run.
    pub size: u64,
    /// How many rounds were run.
    pub rounds: usize,
    /// The unit of the figure that is compared.
    pub unit: String,
    /// The baseline's figures.
    pub a: Readings,
    /// The figures of the policy that is judged.
    pub b: Readings,
}

/// One policy's figures on one workload. All but the tail are medians per run.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Readings {
    /// The policy's name.
    pub policy: String,
    /// The figure that is compared, in the row's unit.
    pub value: f64,
    /// Wall time.
    pub wall_ms: f64,
    /// The CPU time of the whole process.
    pub cpu_ms: f64,
    /// The 99th percentile of the workload's lateness samples, over all rounds.
    /// If it takes none, those of a 1 ms sleeper that runs beside it.
    pub p99_late_us: f64,
    /// See [`gmp::Counters::steals`].
    pub steals: u64,
    /// See [`gmp::Counters::failed_steals`].
    pub failed_steals: u64,
    /// See [`gmp::Counters::global_takes`].
    pub global_takes: u64,
    /// See [`gmp::Counters::wake_ups`].
    pub wake_ups: u64,
}

impl Comparison {
    /// The rows of each workload.
    pub(super) fn by_workload(&self) -> impl ExactSizeIterator<Item = &[Row]> {
        self.rows.chunks(self.candidates().len().max(1))
    }

    /// The rows of the first workload: one for each B.
    pub(super) fn candidates(&self) -> &[Row] {
        let mut workloads = self.rows.chunk_by(|a, b| a.workload == b.workload);
        workloads.next().unwrap_or_default()
    }

    /// Such as "private mode, 2 Ps".
    pub(super) fn setting(&self) -> String {
        format!("{} mode, {}", self.mode, counted(self.procs, "P"))
    }

    /// "B" if there is one, and else "B1", "B2" and so on.
    fn letter(&self, candidate: usize) -> String {
        match self.candidates().len() {
            1 => "B".to_owned(),
            _ => format!("B{}", candidate + 1),
        }
    }

    fn verdicts(&self) -> Table {
        let interval = format!("{}% interval", percent(self.confidence));
        let header = [
            "workload", "unit", "A", "B", "B/A", &interval, "verdict", "rounds",
        ];
        let mut table = table(&header);
        for (candidate, row) in self.by_workload().flat_map(|rows| rows.iter().enumerate()) {
            let [low, high] = row.interval.map(ratio);
            table.add_row([
                row.workload.clone(),
                row.unit.clone(),
                figure(row.a.value),
                figure(row.b.value),
                ratio(row.ratio),
                format!("{low} to {high}"),
                format!("{} {}", self.letter(candidate), row.verdict),
                row.rounds.to_string(),
            ]);
        }
        table
    }

    fn causes(&self) -> Table {
        let mut table = table(&[
            "workload",
            "",
            "wall\nms",
            "CPU\nms",
            "p99\nµs late",
            "steals",
            "failed\nsteals",
            "global\ntakes",
            "wake-ups",
        ]);
        for rows in self.by_workload() {
            table.add_row(rows[0].a.cells(&rows[0].workload, "A"));
            for (candidate, row) in rows.iter().enumerate() {
                table.add_row(row.b.cells("", &self.letter(candidate)));
            }
        }
        table
    }
}

impl Readings {
    fn cells(&self, workload: &str, letter: &str) -> Vec<String> {
        let counts = [
            self.steals,
            self.failed_steals,
            self.global_takes,
            self.wake_ups,
        ];
        let mut cells = vec![workload.to_owned(), letter.to_owned()];
        cells.extend([self.wall_ms, self.cpu_ms, self.p99_late_us].map(figure));
        cells.extend(counts.map(|count| HumanCount(count).to_string()));
        cells
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (candidate, row) in self.candidates().iter().enumerate() {
            if candidate == 0 {
                writeln!(formatter, "A = {}", row.a.policy)?;
            }
            writeln!(formatter, "{} = {}", self.letter(candidate), row.b.policy)?;
        }
        write!(
            formatter,
            "{}, 1/{} of full size, interleaved rounds\n{}\n\
             B/A is {}. The cost of \"% on time\" is its inverse.\n\
             `same` means that no difference beyond {}% was shown; a wide interval may hide one.\n\n\
             Medians per run, and the tail of all runs:\n{}",
            self.setting(),
            self.shrink,
            self.verdicts(),
            self.ratio_meaning,
            percent(self.margin),
            self.causes(),
        )
    }
}

/// A ratio with two digits that matter, or more.
pub(super) fn ratio(value: f64) -> String {
    match value {
        ..0.01 => format!("{value:.4}"),
        0.01..0.1 => format!("{value:.3}"),
        _ => figure(value),
    }
}

/// A fraction in percent, without the float's noise in its last digits.
pub(super) fn percent(fraction: f64) -> f64 {
    (fraction * 1e6).round() / 1e4
}
