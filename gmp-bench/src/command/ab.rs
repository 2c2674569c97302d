//! `ab` and `sweep`: policies against a baseline, all in this process.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use gmp::policy::Spec;
use gmp_bench::{Comparison, Lab, Workload, workloads};
use serde::Serialize;

use crate::RuntimeArgs;
use crate::choice::Choice;
use crate::output::{self, Destination};
use crate::setup;

/// More Bs than this would be unreadable, and take many minutes.
const MAX_CANDIDATES: usize = 16;

#[derive(Debug, Args)]
pub(crate) struct AbArgs {
    /// The baseline, such as `go`
    a: Choice,
    /// The policy to judge, such as `go,steal=one`, or several
    #[arg(required = true)]
    b: Vec<Choice>,
    #[command(flatten)]
    trial: TrialArgs,
}

#[derive(Debug, Args)]
pub(crate) struct SweepArgs {
    /// A key from `gmp-bench policies`, such as `global-every`
    key: String,
    /// Its values, such as `7,61,never`
    #[arg(value_delimiter = ',')]
    values: Vec<String>,
    /// The baseline, whose key is varied
    #[arg(long, default_value = "go")]
    policy: Spec,
    #[command(flatten)]
    trial: TrialArgs,
}

#[derive(Debug, Args)]
struct TrialArgs {
    /// Names from `gmp-bench workloads` [default: those with a *]
    #[arg(long, value_delimiter = ',', value_parser = workloads::find)]
    workload: Vec<&'static Workload>,
    #[command(flatten)]
    runtime: RuntimeArgs,
    /// Rounds per workload, from 8 to 1000 [default: 31, or fewer to end in about 45 s]
    #[arg(long, value_parser = setup::positive)]
    rounds: Option<usize>,
    /// Divides every size by this [default: 10; 100 in threads mode or a debug build]
    #[arg(long, value_parser = setup::positive)]
    shrink: Option<usize>,
    /// The difference that a verdict ignores, in percent [default: 3]
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    margin: Option<f64>,
    /// Prints JSON in place of the tables
    #[arg(long)]
    json: bool,
    /// Also draws the ratios into this file, or with - to standard output
    #[arg(long, value_name = "FILE.svg", value_parser = svg_destination)]
    plot: Option<Destination>,
}

#[derive(Serialize)]
struct Sweep<'a> {
    #[serde(flatten)]
    comparison: &'a Comparison,
    key: &'a str,
    values: &'a [&'a str],
}

pub(crate) fn ab(args: &AbArgs) -> Result<()> {
    let comparison = args.trial.compare(&args.a, &args.b)?;
    args.trial
        .deliver(&comparison, &comparison, || comparison.plot())
}

pub(crate) fn sweep(args: &SweepArgs) -> Result<()> {
    // `KEY=1,2` is as natural to type as `KEY 1,2`.
    let (key, attached) = match args.key.split_once('=') {
        Some((key, values)) => (key.trim(), Vec::from_iter(values.split(','))),
        None => (args.key.trim(), Vec::new()),
    };
    let values = attached
        .into_iter()
        .chain(args.values.iter().map(String::as_str));
    let values = &Vec::from_iter(values.map(str::trim));
    ensure!(
        !values.is_empty(),
        "{key:?} needs values, as in `sweep global-every 7,61,never`"
    );
    let variants = values
        .iter()
        .map(|value| Ok((&args.policy.with(key, value)?).into()));
    let variants = variants.collect::<Result<Vec<_>>>()?;

    let comparison = &args.trial.compare(&(&args.policy).into(), &variants)?;
    let json = Sweep {
        comparison,
        key,
        values,
    };
    args.trial
        .deliver(comparison, &json, || comparison.plot_sweep(key, values))
}

impl TrialArgs {
    fn compare(&self, baseline: &Choice, candidates: &[Choice]) -> Result<Comparison> {
        ensure!(
            candidates.len() <= MAX_CANDIDATES,
            "at most {MAX_CANDIDATES} policies can be judged at once, not {}",
            candidates.len()
        );
        ensure!(
            !(self.json && self.plot == Some(Destination::Stdout)),
            "--json and `--plot -` cannot both have standard output; give the plot a file"
        );
        let mut lab = Lab::new().workloads(self.workload.iter().copied());
        for spec in [baseline].into_iter().chain(candidates) {
            let setup = self.runtime.with(spec);
            lab = lab.runtime(spec.to_string(), move |builder| setup.build_on(builder));
        }
        if let Some(rounds) = self.rounds {
            lab = lab.rounds(rounds);
        }
        if let Some(shrink) = self.shrink {
            lab = lab.shrink(shrink as u64);
        }
        if let Some(percent) = self.margin {
            lab = lab.margin(percent / 100.0);
        }
        lab.compare()
    }

    /// Tries both outputs, so that a failure of one does not lose the other.
    fn deliver(
        &self,
        comparison: &Comparison,
        json: &impl Serialize,
        plot: impl FnOnce() -> Result<String>,
    ) -> Result<()> {
        let text = if self.json {
            serde_json::to_string_pretty(json)?
        } else {
            comparison.to_string()
        };
        let Some(destination) = &self.plot else {
            return output::print(text);
        };
        let printed = destination.print_beside(text);
        let svg = plot()?;
        destination.write(|out| out.write_all(svg.as_bytes()))?;
        printed
    }
}

/// Parses `3` or `3%`.
fn percent(text: &str) -> Result<f64> {
    Ok(text.trim().trim_end_matches('%').trim().parse()?)
}

/// Refuses now what would otherwise fail after a minute of measuring.
fn svg_destination(text: &str) -> Result<Destination> {
    let Destination::File(path) = PathBuf::from(text.trim()).into() else {
        return Ok(Destination::Stdout);
    };
    let is_svg = path
        .extension()
        .is_some_and(|ending| ending.eq_ignore_ascii_case("svg"));
    ensure!(is_svg, "plots are SVG, so the name must end in .svg");
    let absolute = std::path::absolute(&path)?;
    let folder = absolute.parent().context("it names no file")?;
    ensure!(folder.is_dir(), "there is no folder {}", folder.display());
    Ok(Destination::File(path))
}
