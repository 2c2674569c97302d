//! What becomes of a result: tables or JSON, a plot, a file, and the exit status.

use std::fmt;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use gmp_bench::{Comparison, Row, Verdict};
use serde::Serialize;

use crate::output::{self, Destination};
use crate::setup::Named;

#[derive(Debug, Args)]
#[command(next_help_heading = "Output")]
pub(crate) struct Delivery {
    /// Prints JSON in place of the tables
    #[arg(long)]
    json: bool,
    /// Also writes the JSON into this file, for `gmp-bench report`
    #[arg(long, value_name = "FILE.json", value_parser = output::file_in_a_folder)]
    save: Option<PathBuf>,
    /// Also draws the ratios into this file, or with - to standard output
    #[arg(long, value_name = "FILE.svg", value_parser = output::svg_destination)]
    plot: Option<Destination>,
    /// Ends with status 3 if any row has one of these verdicts
    #[arg(long, value_name = "VERDICT", value_delimiter = ',', value_parser = Named::<Unwanted>::new())]
    fail_on: Vec<Unwanted>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Unwanted {
    Slower,
    Inconclusive,
}

/// The rows whose verdicts `--fail-on` names. It has an exit status of its own, so that a CI job can
/// tell a regression from a comparison that went wrong.
#[derive(Debug)]
pub(crate) struct UnwantedVerdicts(Vec<String>);

impl UnwantedVerdicts {
    pub(crate) const STATUS: u8 = 3;
}

impl fmt::Display for UnwantedVerdicts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join("; "))
    }
}

impl std::error::Error for UnwantedVerdicts {}

impl Delivery {
    pub(crate) fn check(&self) -> Result<()> {
        ensure!(
            !(self.json && self.plot == Some(Destination::Stdout)),
            "--json and `--plot -` cannot both have standard output; give the plot a file"
        );
        Ok(())
    }

    pub(crate) fn can_fail(&self) -> bool {
        !self.fail_on.is_empty()
    }

    pub(crate) fn comparison(&self, comparison: &Comparison) -> Result<()> {
        self.result(comparison, comparison, || match &comparison.key {
            Some(key) => comparison.plot_sweep(key, &comparison.values),
            None => comparison.plot(),
        })?;
        let is_unwanted = |row: &&Row| {
            self.fail_on.iter().any(|unwanted| match unwanted {
                Unwanted::Slower => row.verdict == Verdict::Slower,
                Unwanted::Inconclusive => row.verdict == Verdict::Inconclusive,
            })
        };
        let describe = |row: &Row| {
            let (a, b, verdict) = (&row.a.policy, &row.b.policy, row.verdict);
            format!(
                "{b} against {a} is {verdict} on {} ({})",
                row.workload, row.unit
            )
        };
        let unwanted = Vec::from_iter(comparison.rows.iter().filter(is_unwanted).map(describe));
        ensure!(unwanted.is_empty(), UnwantedVerdicts(unwanted));
        Ok(())
    }

    /// Tries every output, so that a failure of one does not lose the others.
    pub(crate) fn result(
        &self,
        tables: &impl fmt::Display,
        json: &impl Serialize,
        plot: impl FnOnce() -> Result<String>,
    ) -> Result<()> {
        let json = serde_json::to_string_pretty(json)?;
        let saved = self.save.clone().map_or(Ok(()), |path| {
            let written = Destination::File(path).write(|out| writeln!(out, "{json}"));
            written.map(drop)
        });
        let text = if self.json { json } else { tables.to_string() };
        let Some(destination) = &self.plot else {
            return saved.and(output::print(text));
        };
        let printed = destination.print_beside(text);
        let svg = plot()?;
        destination.write(|out| out.write_all(svg.as_bytes()))?;
        saved.and(printed)
    }
}
