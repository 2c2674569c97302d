//! The cost model, from the command line and from the file that `calibrate` saves.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use comfy_table::CellAlignment;
use gmp::policy::sim::Costs;
use gmp_bench::text::{counted, table, visible};
use indicatif::HumanCount;
use serde::{Deserialize, Serialize};

use super::report::nanos;

/// Far above any real cost. Beyond it, a run would be mostly spinners' pauses.
pub(super) const MAX_COST: Duration = Duration::from_millis(1);

/// What `calibrate` measured.
#[derive(Deserialize, Serialize)]
pub(crate) struct Calibration {
    pub(super) format_version: u32,
    pub(super) calibrated_on: Machine,
    pub(super) costs_ns: BTreeMap<String, u64>,
}

#[derive(Deserialize, Serialize)]
pub(super) struct Machine {
    pub(super) system: String,
    pub(super) cores: usize,
    pub(super) mode: String,
}

impl Calibration {
    /// It goes up when a field goes or changes its meaning.
    pub(crate) const FORMAT_VERSION: u32 = 1;
}

impl fmt::Display for Calibration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (machine, assumed) = (&self.calibrated_on, by_name(&Costs::default()));
        let (system, cores) = (&machine.system, counted(machine.cores, "core"));
        writeln!(
            f,
            "Costs on {system} with {cores}, in {} mode",
            machine.mode
        )?;
        let mut table = table(&["cost", "measured, ns", "default, ns"]);
        for column in table.column_iter_mut().skip(1) {
            column.set_cell_alignment(CellAlignment::Right);
        }
        for (name, &cost) in &self.costs_ns {
            let assumed = assumed.get(name).map(|&cost| HumanCount(cost).to_string());
            let cost = HumanCount(cost).to_string();
            table.add_row([name.replace('_', "-"), cost, assumed.unwrap_or_default()]);
        }
        write!(f, "{table}")
    }
}

pub(super) fn by_name(costs: &Costs) -> BTreeMap<String, u64> {
    let named = costs.iter().map(|(name, cost)| (name.into(), nanos(cost)));
    named.collect()
}

/// The line under a result.
pub(super) fn describe(costs_ns: &BTreeMap<String, u64>) -> String {
    let cost = |(name, nanos): (&String, _)| format!("{}={nanos}", name.replace('_', "-"));
    let costs = Vec::from_iter(costs_ns.iter().map(cost)).join(", ");
    format!("Cost model, in ns: {costs}.")
}

/// The defaults, then those of the file, and then each `NAME=NS`.
pub(super) fn choose(file: Option<&Path>, changes: &[String]) -> Result<Costs> {
    let mut costs = Costs::default();
    if let Some(file) = file {
        let cannot = || format!("cannot take costs from {}", file.display());
        load(&mut costs, file).with_context(cannot)?;
    }
    for change in changes.iter().filter(|change| !change.trim().is_empty()) {
        let (name, nanos) = change.split_once('=').unwrap_or((change, ""));
        set(&mut costs, name, nanos)?;
    }
    Ok(costs)
}

fn load(costs: &mut Costs, file: &Path) -> Result<()> {
    let crate::report::Saved::Calibration(calibration) = crate::report::open(file)? else {
        bail!("it is a result of another command than `calibrate`");
    };
    ensure!(!calibration.costs_ns.is_empty(), "it names no cost");
    let mut saved = calibration.costs_ns.iter();
    saved.try_for_each(|(name, nanos)| set(costs, &visible(name), &nanos.to_string()))
}

fn set(costs: &mut Costs, name: &str, nanos: &str) -> Result<()> {
    let names = Vec::from_iter(costs.iter().map(|(name, _)| name.replace('_', "-"))).join(", ");
    let field = name.trim().to_lowercase().replace('-', "_");
    let found = costs.iter_mut().find(|(known, _)| *known == field);
    let (_, cost) =
        found.with_context(|| format!("no cost is named {name:?}; there are {names}"))?;
    let digits = nanos.to_lowercase();
    let time = digits.trim().trim_end_matches("ns").trim().parse().ok();
    let time = time.map(Duration::from_nanos);
    *cost = time.filter(|time| *time <= MAX_COST).with_context(|| {
        let most = MAX_COST.as_nanos();
        format!("{name:?} cannot be {nanos:?}; it takes 0 to {most} nanoseconds")
    })?;
    Ok(())
}
