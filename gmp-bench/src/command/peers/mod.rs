//! gmp beside other runtimes, each run in a fresh process.

mod child;
mod column;
mod load;
mod sources;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use gmp_bench::text::{counted, progress_bar};
use gmp_bench::{Metric, Outcome, Workload, available_memory, workloads};
use nix::sys::resource::{Resource, setrlimit};

use crate::choice::Choice;
use crate::setup::{self, ModeName, Named, Setup};
use crate::table::{self, Failure, Row};
use child::{Child, Limits};
use column::{Column, Peer, is_for_peers};

#[derive(Debug, Args)]
pub(crate) struct PeersArgs {
    /// Names from `gmp-bench workloads` [default: all that the peers have]
    #[arg(long, value_delimiter = ',', value_parser = workloads::find)]
    workload: Vec<&'static Workload>,
    /// The number of Ps, and of each peer's workers [default: the runtime's]
    #[arg(long, value_parser = setup::positive)]
    procs: Option<usize>,
    /// Runs for each cell
    #[arg(long, default_value = "5", value_parser = setup::positive)]
    rounds: usize,
    /// gmp's modes, a column each [default: the runtime's]
    #[arg(long, value_delimiter = ',', value_parser = Named::<ModeName>::new())]
    mode: Vec<ModeName>,
    /// A policy for gmp, such as `go,steal=one`; repeat it for more columns
    #[arg(long, default_value = "default")]
    policy: Vec<Choice>,
    /// The other runtimes, a column each
    #[arg(long, value_delimiter = ',', default_value = "go,tokio,may,crossbeam")]
    #[arg(value_parser = Named::<Peer>::new())]
    peer: Vec<Peer>,
    /// Divides every workload's size by this
    #[arg(long, default_value = "1", value_parser = setup::positive)]
    shrink: usize,
    /// Kills a run after this many seconds
    #[arg(long, default_value = "60", value_parser = setup::positive)]
    timeout: usize,
    /// Kills a run that holds more MiB than this [default: 2/3 of what is available]
    #[arg(long, value_parser = setup::positive)]
    max_memory: Option<usize>,
    /// Where the peers are built [default: in cargo's target directory, or ~/.cache/gmp-bench]
    #[arg(long)]
    build_dir: Option<PathBuf>,
}

pub(crate) fn compare(args: &PeersArgs) -> Result<String> {
    ensure!(
        cfg!(target_os = "linux"),
        "`peers` reads /proc, so it needs Linux"
    );
    let limits = limits(args)?;
    let procs = Setup {
        mode: None,
        procs: args.procs,
        policy: args.policy[0].clone(),
    }
    .build()?
    .procs();
    let chosen = if args.workload.is_empty() {
        workloads::ALL
            .iter()
            .filter(|workload| is_for_peers(workload))
            .collect()
    } else {
        args.workload.clone()
    };
    let columns = columns(args, &chosen)?;
    let new_row = |&workload| Row::new(workload, args.shrink as u64, columns.len());
    let mut rows = Vec::from_iter(chosen.iter().map(new_row));

    let progress = progress_bar(args.rounds.saturating_mul(rows.len()));
    for row in &mut rows {
        let (workload, size) = (row.workload, row.size);
        for round in 0..args.rounds {
            row.run_round(round, |column| {
                progress.set_message(format!("{} on {}", workload.name, columns[column].name));
                run(&columns[column], workload, size, procs, limits)
            });
            progress.inc(1);
        }
    }
    progress.finish_and_clear();
    Ok(report(args, procs, &columns, &rows))
}

fn limits(args: &PeersArgs) -> Result<Limits> {
    // Children inherit this: a crash with a million stacks must not fill the disk.
    setrlimit(Resource::RLIMIT_CORE, 0, 0).context("cannot turn core dumps off")?;
    let memory = match args.max_memory {
        Some(mib) => (mib as u64).saturating_mul(1 << 20),
        None => available_memory()? / 3 * 2,
    };
    Ok(Limits {
        time: Duration::from_secs(args.timeout as u64),
        memory,
    })
}

fn columns(args: &PeersArgs, chosen: &[&Workload]) -> Result<Vec<Column>> {
    let this_program = std::env::current_exe().context("cannot find this program")?;
    let build_dir = match &args.build_dir {
        Some(directory) => std::path::absolute(directory)?,
        None => default_build_dir(&this_program).context("pass --build-dir")?,
    };
    let sources = build_dir.join("sources");
    sources::unpack(&sources)?;
    let mut modes = Vec::from_iter(args.mode.iter().copied().map(Some));
    if modes.is_empty() {
        modes.push(None);
    }
    let mut columns = Vec::new();
    for mode in modes {
        let gmp = |policy: &Choice| {
            Column::gmp(
                &this_program,
                Setup {
                    mode,
                    procs: Some(1),
                    policy: policy.clone(),
                },
            )
        };
        columns.extend(args.policy.iter().map(gmp));
    }
    let takes_part = |peer: &&Peer| chosen.iter().any(|workload| peer.lacks(workload).is_none());
    columns.extend(
        args.peer
            .iter()
            .filter(takes_part)
            .map(|peer| peer.build(&sources, &build_dir)),
    );
    Ok(columns)
}

/// Beside the rest of the build, unless this program was installed elsewhere.
fn default_build_dir(this_program: &Path) -> Option<PathBuf> {
    let target = this_program.ancestors().nth(2);
    match target.filter(|target| target.join("CACHEDIR.TAG").exists()) {
        Some(target) => Some(target.join("peers")),
        None => Some(std::env::home_dir()?.join(".cache/gmp-bench")),
    }
}

fn run(
    column: &Column,
    workload: &Workload,
    size: u64,
    procs: usize,
    limits: Limits,
) -> Result<Outcome, Failure> {
    if workload.metrics.contains(&Metric::RequestRate) {
        return load::drive(&column.command(workload, size, 1)?, size, limits);
    }
    let outcome = Child::start(column.command(workload, size, procs)?, limits)?.outcome()?;
    workload
        .check(size, procs, &outcome)
        .map_err(|error| Failure::new("wrong", error))?;
    Ok(outcome)
}

fn report(args: &PeersArgs, procs: usize, columns: &[Column], rows: &[Row]) -> String {
    let names = Vec::from_iter(columns.iter().map(|column| column.name.clone()));
    let go = columns
        .iter()
        .position(|column| column.peer == Some(Peer::Go));
    let scale = match args.shrink {
        1 => "full size".to_owned(),
        shrink => format!("scaled down to 1/{shrink} of full size"),
    };
    let mut lines = vec![
        format!(
            "{}, {scale}: medians of {}, each run in a fresh process",
            counted(procs, "P"),
            counted(args.rounds, "interleaved round"),
        ),
        table::render(&names, go, rows),
        "Less is better, except for req/s.".to_owned(),
    ];
    lines.extend(go.map(|_| "Ratios are to Go.".to_owned()));
    for peer in columns.iter().filter_map(|column| column.peer) {
        let caveats = rows.iter().filter_map(|row| {
            let caveat = peer.caveat(row.workload)?;
            Some(format!(
                "{} in {}: {caveat}",
                peer.title(),
                row.workload.name
            ))
        });
        lines.extend(caveats);
    }
    lines.join("\n")
}
