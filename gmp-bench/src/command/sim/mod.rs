//! `sim`: policies on virtual Ps, and on request the same scripts on real ones.

mod bars;
mod calibrate;
mod costs;
mod models;
mod replay;
mod report;

use std::path::PathBuf;
use std::thread::{self, available_parallelism};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use gmp::Counters;
use gmp::policy::Spec;
use gmp::policy::sim::{Costs, Group, MAX_PROCS, Scenario, Simulation};

pub(crate) use self::calibrate::{CalibrateArgs, calibrate};
pub(crate) use self::costs::Calibration;
use self::models::Model;
pub(crate) use self::replay::{FORMAT_VERSION as REPLAY_FORMAT_VERSION, Predicted};
use self::report::{Counts, Live, Row};
pub(crate) use self::report::{FORMAT_VERSION, Simulated};
use crate::{RuntimeArgs, output, setup};

/// A live count is the median of this many runs.
const LIVE_RUNS: usize = 5;
/// A simulation starts with every P idle.
const UNTIL_ALL_SLEEP: Duration = Duration::from_millis(5);

#[derive(Debug, Args)]
pub(crate) struct SimArgs {
    /// The policy, such as `go,steal=one`; repeat it to compare several
    #[arg(long, default_value = "tuned")]
    policy: Vec<Spec>,
    /// The number of virtual Ps, up to 1024
    #[arg(long, default_value = "64", value_parser = procs)]
    procs: usize,
    /// The same seed always gives the same output
    #[arg(long, default_value = "1", value_parser = |text: &str| text.trim().parse::<u64>())]
    seed: u64,
    /// The rows, by the names under the tables [default: all]
    #[arg(long, value_delimiter = ',', value_parser = models::find)]
    workload: Vec<&'static Model>,
    /// Takes the cost model from a file of `gmp-bench calibrate --save`
    #[arg(long, value_name = "FILE.json")]
    costs: Option<PathBuf>,
    /// Changes the cost model, in nanoseconds, as in `wake-latency=50000`
    #[arg(long, value_name = "NAME=NS", value_delimiter = ',')]
    cost: Vec<String>,
    /// Also runs each workload on real Ps, and shows their counts
    #[arg(long)]
    live: bool,
    /// Prints JSON in place of the tables
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    replay: replay::ReplayArgs,
}

pub(crate) fn simulate(args: &SimArgs) -> Result<()> {
    let costs = costs::choose(args.costs.as_deref(), &args.cost)?;
    match &args.replay.recording {
        Some(file) => replay::replay(args, file, costs),
        None => play_scripts(args, costs).and_then(output::print),
    }
}

fn play_scripts(args: &SimArgs, costs: Costs) -> Result<String> {
    if args.live {
        let (procs, cores) = (args.procs, available_parallelism()?.get());
        ensure!(
            procs <= cores,
            "the model gives each of the {procs} Ps a core, so --live needs --procs {cores} or less here"
        );
    }
    let models = if args.workload.is_empty() {
        Vec::from_iter(models::ALL)
    } else {
        args.workload.clone()
    };
    let simulation = Simulation::new(args.procs).seed(args.seed).costs(costs);
    let mut rows = Vec::new();
    for model in models {
        let scenario = (model.scenario)(args.procs as u64);
        for spec in &args.policy {
            let report = simulation.run(spec.build(), &scenario);
            let report = report.with_context(|| format!("{} under {spec}", model.name))?;
            let live = args.live.then(|| play_live(spec, args.procs, &scenario));
            rows.push(Row::new(model, spec, &report, live.transpose()?));
        }
    }
    let simulated = Simulated::new(args.procs, args.seed, &costs, rows);
    Ok(if args.json {
        serde_json::to_string_pretty(&simulated)?
    } else {
        simulated.to_string()
    })
}

fn play_live(spec: &Spec, procs: usize, scenario: &Scenario) -> Result<Live> {
    let (mode, procs) = (None, Some(procs));
    let setup = RuntimeArgs { mode, procs }.with(spec);
    let run = |_| {
        let runtime = setup.build()?;
        // The first run makes the threads and stacks, which the model has for free.
        scenario.replay(&runtime)?;
        thread::sleep(UNTIL_ALL_SLEEP);
        let before = runtime.counters();
        let used = scenario.replay_and_measure(&runtime)?.cpu_times;
        Ok((before, runtime.counters(), used))
    };
    let runs = (0..LIVE_RUNS).map(run).collect::<Result<Vec<_>>>()?;
    let median = |count: fn(&Counters) -> u64| {
        let counts = runs
            .iter()
            .map(|(before, after, _)| count(after) - count(before));
        gmp_bench::median(counts.map(|count| count as f64)) as u64
    };
    let counts = Counts {
        steals: median(|counters| counters.steals),
        failed_steals: median(|counters| counters.failed_steals),
        global_takes: median(|counters| counters.global_takes),
        wake_ups: median(|counters| counters.wake_ups),
    };
    let cpu_time = |group: &Group| {
        let times = runs
            .iter()
            .map(|(.., used)| used.get(group).map_or(0, Duration::as_nanos));
        (
            group.clone(),
            gmp_bench::median(times.map(|nanos| nanos as f64)) as u64,
        )
    };
    let groups = runs.iter().flat_map(|(.., used)| used.keys());
    let cpu_ns = groups.map(cpu_time).collect();
    Ok(Live { counts, cpu_ns })
}

fn procs(text: &str) -> Result<usize> {
    let procs = setup::positive(text)?;
    ensure!(procs <= MAX_PROCS, "the most is {MAX_PROCS}");
    Ok(procs)
}
