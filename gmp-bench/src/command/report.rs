//! `report`: a saved result, shown again.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use gmp_bench::text::figure;
use gmp_bench::{Comparison, Outcome, median};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::deliver::Delivery;
use crate::{sim, table};

/// The largest result has a thousand rounds in each of some hundred rows, and is far smaller.
const MAX_BYTES: u64 = 64 << 20;
const RESULTS: &str =
    "a result is what `ab`, `sweep`, `sim`, `calibrate` or `run` prints with --json";

#[derive(Debug, Args)]
pub(crate) struct ReportArgs {
    /// What `ab`, `sweep`, `sim`, `calibrate` or `run` printed with --json, or - for standard input
    file: PathBuf,
    /// Judges again, ignoring a difference of this many percent [default: the saved margin]
    #[arg(long, value_name = "PERCENT", value_parser = crate::setup::percent)]
    margin: Option<f64>,
    #[command(flatten)]
    delivery: Delivery,
}

pub(crate) enum Saved {
    Comparison(Comparison),
    Simulation(sim::Simulated),
    Replay(sim::Predicted),
    Calibration(sim::Calibration),
    Run(Outcome),
}

pub(crate) fn report(args: &ReportArgs) -> Result<()> {
    args.delivery.check()?;
    let cannot_open = || format!("cannot open {}", args.file.display());
    let saved = open(&args.file).with_context(cannot_open)?;
    let has_verdicts = matches!(saved, Saved::Comparison(_));
    ensure!(
        has_verdicts || (args.margin.is_none() && !args.delivery.can_fail()),
        "--margin and --fail-on need verdicts, which only a result of `ab` or `sweep` has"
    );
    match saved {
        Saved::Comparison(mut comparison) => {
            let judged = comparison.judge(comparison.margin);
            judged.context("it is damaged").with_context(cannot_open)?;
            comparison.judge(args.margin.unwrap_or(comparison.margin))?;
            args.delivery.comparison(&comparison)
        }
        Saved::Simulation(simulated) => {
            let plot = || simulated.plot();
            args.delivery.result(&simulated, &simulated, plot)
        }
        Saved::Replay(predicted) => {
            let plot = || predicted.plot();
            args.delivery.result(&predicted, &predicted, plot)
        }
        Saved::Calibration(calibration) => {
            let plot = || bail!("a calibration has nothing to plot");
            args.delivery.result(&calibration, &calibration, plot)
        }
        Saved::Run(outcome) => {
            let plot = || bail!("one run has nothing to plot");
            args.delivery.result(&describe(&outcome), &outcome, plot)
        }
    }
}

pub(crate) fn open(file: &Path) -> Result<Saved> {
    parse(read(file)?)
}

/// Looks at the first bytes before the rest, so that a large foreign file is refused at once.
fn read(file: &Path) -> Result<Vec<u8>> {
    let source: Box<dyn Read> = if file.as_os_str() == "-" {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(file)?)
    };
    let mut source = BufReader::new(source.take(MAX_BYTES + 1));
    ensure!(
        !source.fill_buf()?.starts_with(&gmp::diag::steplog::MAGIC),
        "it is a recording, which `gmp-bench sim --recording` replays"
    );
    let start = String::from_utf8_lossy(source.fill_buf()?).into_owned();
    ensure!(!start.is_empty(), "it is empty");
    ensure!(
        !start.contains("\"traceEvents\""),
        "it is a timeline, which Perfetto opens"
    );
    ensure!(
        start.trim_start().is_empty() || start.trim_start().starts_with('{'),
        "it is no JSON object; {RESULTS}"
    );
    let mut bytes = Vec::new();
    source.read_to_end(&mut bytes)?;
    ensure!(!bytes.trim_ascii().is_empty(), "it is empty");
    ensure!(
        bytes.len() as u64 <= MAX_BYTES,
        "it has more than {} MiB, which no result has",
        MAX_BYTES >> 20
    );
    Ok(bytes)
}

/// No result names its kind, but each has a field that the others lack.
fn parse(bytes: Vec<u8>) -> Result<Saved> {
    let mut json: Value = match serde_json::from_slice(&bytes) {
        Ok(json) => json,
        Err(error) if error.is_eof() => bail!("it was cut short, at line {}", error.line()),
        Err(error) => bail!("it is damaged: {error}"),
    };
    replace_controls(&mut json);
    let has = |field| json.get(field).is_some();
    if has("ratio_meaning") {
        versioned(json, Comparison::FORMAT_VERSION).map(Saved::Comparison)
    } else if has("recording") && has("costs_ns") {
        versioned(json, sim::REPLAY_FORMAT_VERSION).map(Saved::Replay)
    } else if has("calibrated_on") {
        versioned(json, sim::Calibration::FORMAT_VERSION).map(Saved::Calibration)
    } else if has("costs_ns") {
        versioned(json, sim::FORMAT_VERSION).map(Saved::Simulation)
    } else if has("wall_ns") && has("checksum") {
        Ok(Saved::Run(
            serde_json::from_value(json).context("it is damaged")?,
        ))
    } else if let Some(version) = json.get("format_version") {
        bail!(
            "it has format version {version}, but is of no kind that this gmp-bench knows; {RESULTS}"
        )
    } else {
        bail!("it is JSON from another program; {RESULTS}")
    }
}

/// The version comes first, or a newer result would be called damaged.
fn versioned<T: DeserializeOwned>(json: Value, newest: u32) -> Result<T> {
    let version = json["format_version"]
        .as_u64()
        .filter(|&version| version > 0);
    let version = version.context("it is damaged: it has no format version")?;
    ensure!(
        version <= newest.into(),
        "a newer gmp-bench wrote it, in format version {version}; this one reads up to {newest}"
    );
    serde_json::from_value(json).context("it is damaged")
}

/// A file may come from anywhere, and a terminal would obey the control characters in its names.
fn replace_controls(json: &mut Value) {
    let clean =
        |text: &str| text.replace(|c: char| c.is_control() && !"\n\t".contains(c), "\u{fffd}");
    match json {
        Value::String(text) => *text = clean(text),
        Value::Array(items) => items.iter_mut().for_each(replace_controls),
        Value::Object(fields) => {
            fields.values_mut().for_each(replace_controls);
            let old = std::mem::take(fields).into_iter();
            *fields = old.map(|(key, value)| (clean(&key), value)).collect();
        }
        _ => {}
    }
}

/// The result of `run` does not name its workload, so only the raw readings can be shown.
fn describe(outcome: &Outcome) -> String {
    let times = table::wall_and_cpu(std::slice::from_ref(outcome));
    let mut lines = vec![format!(
        "One run: {times} wall/CPU, checksum {}",
        outcome.checksum
    )];
    let lateness = || outcome.lateness_ns.iter().map(|&late| late as f64 / 1e3);
    let readings = [
        (
            Some(median(lateness())).filter(|late| !late.is_nan()),
            "µs late, median",
        ),
        (lateness().reduce(f64::max), "µs late, worst"),
        (
            Some(outcome.memory_bytes as f64).filter(|&bytes| bytes > 0.0),
            "bytes",
        ),
        (outcome.p99_ns.map(|p99| p99 as f64 / 1e6), "ms, p99"),
        (
            outcome.peak_threads.map(|peak| peak as f64),
            "threads, peak",
        ),
        (outcome.share_ratio, "times its share"),
    ];
    for (value, unit) in readings {
        lines.extend(value.map(|value| format!("{} {unit}", figure(value))));
    }
    lines.join("\n")
}
