//! The result of a comparison, as data.

use anyhow::{Result, ensure};
use serde::{Deserialize, Deserializer, Serialize};

use super::verdict::{MIN_ROUNDS, Verdict, rounds_to_settle};
use crate::Metric;
use crate::text::counted;

pub(super) const FORMAT_VERSION: u32 = 2;
pub(super) const RATIO_MEANING: &str = "B's cost over A's: below 1, B is better";

/// How one policy or more (B) did against a baseline (A).
///
/// It displays as tables, and serializes as `gmp-bench ab --json` prints it.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Comparison {
    /// It is 2, and goes up when a field goes or changes its meaning. Version 1 had no verdict
    /// `inconclusive`, and called that `same`; [`judge`](Self::judge) tells the two apart.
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
    /// A row for each workload, each of its measures, and each B.
    pub rows: Vec<Row>,
    /// Whether it was stopped early. Workloads that had no whole round by then have no rows.
    #[serde(default)]
    pub interrupted: bool,
    /// The command line that was run, if a program was compared.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// The command line that drove that program, if it is a server.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub load: Option<String>,
    /// In a sweep, the key in which the Bs differ from A.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// In a sweep, each B's value of that key.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<String>,
    /// What a reader should know about how the figures were taken, in sentences.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

/// One B against A, on one measure of one workload.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Row {
    /// The workload's name.
    pub workload: String,
    /// B's cost over A's: below 1, B is better. Where more of the unit is
    /// better, the cost is its inverse.
    pub ratio: f64,
    /// The low and the high end of the ratio's confidence interval. With fewer than [`MIN_ROUNDS`]
    /// there is none, and these are the lowest and the highest ratio of a round.
    pub interval: [f64; 2],
    /// What the interval shows of B.
    pub verdict: Verdict,
    /// The size of each run.
    pub size: u64,
    /// How many rounds were run.
    pub rounds: usize,
    /// If the verdict is inconclusive, about how many rounds in all would settle it. It assumes that
    /// the ratio stays where it is, so a ratio on the margin itself has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rounds_to_settle: Option<u64>,
    /// The unit of the figure that is compared.
    pub unit: String,
    /// Whether more of that unit is better.
    #[serde(default)]
    pub higher_is_better: bool,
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
    /// If it takes none, those of a 1 ms sleeper that runs beside it. For a
    /// program there is neither, and it is NaN, or `null` in JSON.
    #[serde(deserialize_with = "number_or_nan")]
    pub p99_late_us: f64,
    /// See [`gmp::Counters::steals`].
    pub steals: u64,
    /// See [`gmp::Counters::failed_steals`].
    pub failed_steals: u64,
    /// See [`gmp::Counters::global_takes`].
    pub global_takes: u64,
    /// See [`gmp::Counters::wake_ups`].
    pub wake_ups: u64,
    /// The figure that is compared, in each round. Version 1 did not save these.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub samples: Vec<f64>,
}

impl Comparison {
    /// The [`format_version`](Self::format_version) that is written, and the newest that is read.
    pub const FORMAT_VERSION: u32 = FORMAT_VERSION;

    /// Judges every row anew from its interval, at this margin. A result of format version 1 becomes
    /// one of today's.
    ///
    /// ```
    /// # fn main() -> gmp_bench::Result<()> {
    /// # let Ok(saved) = std::fs::read_to_string("ab.json") else { return Ok(()) };
    /// let mut comparison: gmp_bench::Comparison = serde_json::from_str(&saved)?;
    /// comparison.judge(0.10)?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If the margin is not from 0 to 1, the format is newer than this version knows, or the rows are
    /// none that a comparison could have made, as from a damaged file.
    pub fn judge(&mut self, margin: f64) -> Result<()> {
        check_margin(margin)?;
        self.check()?;
        for row in &mut self.rows {
            // Version 1 did not say, but had only these two units of which more is better.
            let is_gain = |metric: &Metric| metric.to_string() == row.unit;
            row.higher_is_better |= self.format_version == 1
                && [Metric::OnTime, Metric::RequestRate].iter().any(is_gain);
            row.judge(margin);
        }
        (self.format_version, self.margin) = (FORMAT_VERSION, margin);
        Ok(())
    }

    /// Finds what would make the tables or the plot wrong.
    pub(super) fn check(&self) -> Result<()> {
        let version = self.format_version;
        ensure!(
            (1..=FORMAT_VERSION).contains(&version),
            "its format version is {version}, and this gmp-bench reads 1 to {FORMAT_VERSION}"
        );
        ensure!(!self.rows.is_empty(), "there are no rows");
        check_margin(self.margin)?;
        let candidates = self.candidates();
        for (row, like) in self.rows.iter().zip(candidates.iter().cycle()) {
            let (workload, [low, high]) = (&row.workload, row.interval);
            ensure!(
                [1e-15, low, row.ratio, high, 1e15].is_sorted(),
                "{workload} has the ratio {} in the interval {low} to {high}",
                row.ratio
            );
            ensure!(
                (&row.a.policy, &row.b.policy) == (&candidates[0].a.policy, &like.b.policy),
                "{workload} has other policies than the first workload"
            );
        }
        ensure!(
            self.rows.len().is_multiple_of(candidates.len()),
            "the last workload lacks a row"
        );
        Ok(())
    }

    /// The rows of each measure of each workload.
    pub(super) fn by_measure(&self) -> impl ExactSizeIterator<Item = &[Row]> {
        self.rows.chunks(self.candidates().len().max(1))
    }

    /// The rows of the first measure: one for each B.
    pub(super) fn candidates(&self) -> &[Row] {
        let is_alike = |a: &Row, b: &Row| (&a.workload, &a.unit) == (&b.workload, &b.unit);
        self.rows.chunk_by(is_alike).next().unwrap_or_default()
    }

    /// Such as "private mode, 2 Ps".
    pub(super) fn setting(&self) -> String {
        format!("{} mode, {}", self.mode, counted(self.procs, "P"))
    }
}

impl Row {
    pub(super) fn judge(&mut self, margin: f64) {
        (self.verdict, self.rounds_to_settle) = match Verdict::of(self.interval, margin) {
            _ if self.rounds < MIN_ROUNDS => (Verdict::Inconclusive, Some(MIN_ROUNDS as u64)),
            Verdict::Inconclusive => (
                Verdict::Inconclusive,
                rounds_to_settle(self.ratio, self.interval, self.rounds, margin),
            ),
            settled => (settled, None),
        };
    }
}

pub(super) fn check_margin(margin: f64) -> Result<()> {
    ensure!(
        (0.0..=1.0).contains(&margin),
        "the margin must be from 0% to 100%, not {}%",
        margin * 100.0
    );
    Ok(())
}

fn number_or_nan<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or(f64::NAN))
}
