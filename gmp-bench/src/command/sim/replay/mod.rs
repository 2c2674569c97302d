//! `sim --recording`: a real program on virtual Ps.

mod plot;
mod result;
mod tables;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use gmp::diag::write_replay_timeline;
use gmp::policy::sim::{Costs, Network, Program, Simulation};
use serde::{Deserialize, Serialize};

pub(crate) use self::result::{FORMAT_VERSION, Predicted};
use self::result::{Point, Recorded, Row};
use super::SimArgs;
use crate::output::{self, Destination};
use crate::setup::{self, Named};

#[derive(Debug, Args)]
#[command(next_help_heading = "Replaying a program")]
pub(super) struct ReplayArgs {
    /// Plays what GMP_DEBUG=record=FILE wrote, in place of the workloads; - is standard input
    #[arg(long, value_name = "FILE", conflicts_with_all = ["workload", "live"])]
    pub(super) recording: Option<PathBuf>,
    /// When the other end of a socket makes it ready
    #[arg(long, requires = "recording", default_value = "closed", value_parser = Named::<Loop>::new())]
    network: Loop,
    /// Also draws the speed-up from 1 P to --procs into this file, or with - to standard output
    #[arg(long, requires = "recording", value_name = "FILE.svg", value_parser = output::svg_destination)]
    plot: Option<Destination>,
    /// Also writes a timeline for Perfetto. It takes one policy
    #[arg(long, requires = "recording", value_name = "FILE.json", value_parser = output::file_in_a_folder)]
    timeline: Option<PathBuf>,
    /// The most runs of goroutines that the timeline shows
    #[arg(long, requires = "timeline", default_value = "200000", value_parser = setup::positive)]
    runs: usize,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
enum Loop {
    /// As long after the wait began as in the recording, like a client that waits for each reply
    Closed,
    /// At the recorded time, like clients that do not wait for each other
    Open,
}

pub(super) fn replay(args: &SimArgs, file: &Path, costs: Costs) -> Result<()> {
    let own = &args.replay;
    ensure!(
        own.timeline.is_none() || args.policy.len() == 1,
        "a timeline shows one policy, and {} were given",
        args.policy.len()
    );
    ensure!(
        !(args.json && own.plot == Some(Destination::Stdout)),
        "--json and `--plot -` cannot both have standard output; give the plot a file"
    );
    let program = read(file).with_context(|| format!("cannot replay {}", file.display()))?;
    let network = match own.network {
        Loop::Closed => Network::ClosedLoop,
        Loop::Open => Network::OpenLoop,
    };
    let on = |procs| (Simulation::new(procs).seed(args.seed).costs(costs)).network(network);

    let mut rows = Vec::new();
    for spec in &args.policy {
        let play = |simulation: Simulation| {
            let prediction = simulation.replay(spec.build(), &program);
            prediction.with_context(|| format!("the replay under {spec}"))
        };
        let mut curve = Vec::new();
        for procs in fewer_procs(args.procs, own.plot.is_some()) {
            curve.push(Point::new(procs, &play(on(procs))?));
        }
        let runs = own.timeline.as_ref().map_or(0, |_| own.runs);
        let prediction = play(on(args.procs).timeline(runs))?;
        curve.push(Point::new(args.procs, &prediction));
        if let Some(path) = &own.timeline {
            let timeline = Destination::File(path.clone());
            timeline.write(|out| write_replay_timeline(&prediction.timeline, out))?;
        }
        rows.push(Row::new(spec, &prediction, curve));
    }

    let predicted = Predicted {
        format_version: FORMAT_VERSION,
        recording: Recorded::new(file, &program),
        procs: args.procs,
        seed: args.seed,
        network: own.network,
        costs_ns: super::costs::by_name(&costs),
        rows,
    };
    let text = if args.json {
        serde_json::to_string_pretty(&predicted)?
    } else {
        predicted.to_string()
    };
    let Some(destination) = &own.plot else {
        return output::print(text);
    };
    let printed = destination.print_beside(text);
    let svg = predicted.plot()?;
    destination.write(|out| out.write_all(svg.as_bytes()))?;
    printed
}

fn read(file: &Path) -> Result<Program> {
    Ok(if file.as_os_str() == "-" {
        Program::read(io::stdin())?
    } else {
        Program::read(File::open(file)?)?
    })
}

/// The sizes below `procs` to be played too: 1 P, which a speed-up is over, and for a plot each power
/// of two.
fn fewer_procs(procs: usize, plots: bool) -> impl Iterator<Item = usize> {
    let powers = (0..).map(|power| 1 << power);
    powers.take_while(move |&fewer| fewer < procs && (plots || fewer == 1))
}
