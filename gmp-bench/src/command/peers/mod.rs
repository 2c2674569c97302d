//! gmp beside other runtimes, each run in a fresh process.

mod build;
mod child;
mod column;
pub(crate) mod futures;
mod gateway;
pub(crate) mod intercepted;
mod load;
mod sources;
mod wrk;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use gmp_bench::text::{counted, progress_bar};
use gmp_bench::{Metric, Outcome, Workload, available_memory, workloads};
use nix::sys::resource::{Resource, setrlimit};

use crate::choice::Choice;
use crate::setup::{self, ModeName, Named, Setup};
use crate::table::{self, Failure, Row};
use build::Places;
use child::{Child, Limits};
use column::{Column, Peer, Suite, is_for_peers};

#[derive(Debug, Args)]
pub(crate) struct PeersArgs {
    /// Names from `gmp-bench workloads` [default: all that the peers have, less those marked + or ~]
    #[arg(long, value_delimiter = ',', value_parser = find_among_all)]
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
    #[arg(long, value_delimiter = ',', value_parser = Named::<Peer>::new())]
    #[arg(default_value = "go,tokio,may,crossbeam,threads,unintercepted")]
    peer: Vec<Peer>,
    /// The peer that the ratios are to
    #[arg(long, default_value = "go", value_parser = Named::<Peer>::new())]
    baseline: Peer,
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
    let places = Places::new(args.build_dir.as_deref())?;
    let columns = columns(args, &chosen, &places);
    let new_row = |&workload| Row::new(workload, args.shrink as u64, columns.len());
    let mut rows = Vec::from_iter(chosen.iter().map(new_row));

    let progress = progress_bar(args.rounds.saturating_mul(rows.len()));
    for row in &mut rows {
        let (workload, size) = (row.workload, row.size);
        for round in 0..args.rounds {
            row.run_round(round, |column| {
                progress.set_message(format!("{} on {}", workload.name, columns[column].name));
                run(&columns[column], workload, size, procs, &places, limits)
            });
            progress.inc(1);
        }
    }
    progress.finish_and_clear();
    Ok(report(args, procs, &columns, &rows))
}

/// As [`workloads::find`], which does not know those that are in programs of their own.
fn find_among_all(name: &str) -> Result<&'static Workload> {
    let elsewhere = || futures::all().chain(intercepted::all());
    match elsewhere().find(|workload| workload.name.eq_ignore_ascii_case(name.trim())) {
        Some(workload) => Ok(workload),
        None => workloads::find(name).map_err(|error| {
            let names = Vec::from_iter(elsewhere().map(|workload| workload.name));
            anyhow!("{error}, {}", names.join(", "))
        }),
    }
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

fn columns(args: &PeersArgs, chosen: &[&Workload], places: &Places) -> Vec<Column> {
    let suites = |peer: Option<Peer>| {
        let has = |workload: &&&Workload| peer.is_none_or(|peer| peer.lacks(workload).is_none());
        BTreeSet::from_iter(
            chosen
                .iter()
                .filter(has)
                .map(|workload| Suite::of(workload)),
        )
    };
    let mut modes = Vec::from_iter(args.mode.iter().copied().map(Some));
    if modes.is_empty() {
        modes.push(None);
    }
    let mut columns = Vec::new();
    for mode in modes {
        for policy in &args.policy {
            let setup = Setup {
                mode,
                procs: Some(1),
                policy: policy.clone(),
            };
            columns.push(Column::gmp(setup, &suites(None), places));
        }
    }
    for &peer in &args.peer {
        let suites = suites(Some(peer));
        if !suites.is_empty() {
            columns.push(Column::peer(peer, &suites, places));
        }
    }
    columns
}

fn run(
    column: &Column,
    workload: &Workload,
    size: u64,
    procs: usize,
    places: &Places,
    limits: Limits,
) -> Result<Outcome, Failure> {
    if let Some(load) = intercepted::gateway_load(workload) {
        let server = column.command(workload, size, procs)?;
        return gateway::drive(server, places.upstream()?, load.connections, size, limits);
    }
    if workload.metrics.contains(&Metric::RequestRate) {
        return load::drive(&column.command(workload, size, 1)?, size, limits);
    }
    if workload.name == "http-light" {
        // The server is that of `http`. Only the client can tell how long an answer took.
        let http = gmp_bench::workloads::find("http").expect("it is in the catalogue");
        return load::drive_lightly(column.command(http, size, procs)?, size, limits);
    }
    let outcome = Child::start(column.command(workload, size, procs)?, limits)?.outcome()?;
    workload
        .check(size, procs, &outcome)
        .map_err(|error| Failure::new("wrong", error))?;
    Ok(outcome)
}

fn report(args: &PeersArgs, procs: usize, columns: &[Column], rows: &[Row]) -> String {
    let names = Vec::from_iter(columns.iter().map(|column| column.name.clone()));
    let baseline = columns
        .iter()
        .position(|column| column.peer == Some(args.baseline));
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
        table::render(&names, baseline, rows),
        "Less is better, except for req/s.".to_owned(),
    ];
    lines.extend(baseline.map(|column| format!("Ratios are to {}.", names[column])));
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
