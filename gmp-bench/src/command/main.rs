//! The `gmp-bench` command.

mod peers;
mod race;
mod scores;
mod setup;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Parser, Subcommand};
use gmp_bench::{Workload, workloads};

use setup::{ModeName, Named, PolicyName, Setup};

/// Races gmp's scheduling policies. With no command: five short workloads under
/// `go` and `global-fifo`.
#[derive(Debug, Parser)]
#[command(version, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    runtime: RuntimeArgs,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Runs the full-size workloads beside Go, tokio and may
    Peers(peers::PeersArgs),
    /// Runs one workload once in this process, as for a profiler
    Run(RunArgs),
    /// Lists the workloads
    Workloads,
}

#[derive(Clone, Copy, Debug, Args)]
struct RuntimeArgs {
    /// Where goroutines keep their thread-locals [default: the runtime's]
    #[arg(long, value_parser = Named::<ModeName>::new())]
    mode: Option<ModeName>,
    /// The number of Ps [default: the runtime's]
    #[arg(long, value_parser = setup::positive)]
    procs: Option<usize>,
}

#[derive(Debug, Args)]
struct RunArgs {
    /// A name from `gmp-bench workloads`
    #[arg(value_parser = workloads::find)]
    workload: &'static Workload,
    /// The number in the workload's description [default: the full size]
    #[arg(long, value_parser = setup::positive)]
    size: Option<usize>,
    /// The scheduling policy
    #[arg(long, default_value = "tuned", value_parser = Named::<PolicyName>::new())]
    policy: PolicyName,
    #[command(flatten)]
    runtime: RuntimeArgs,
    /// Prints the raw readings as one line of JSON
    #[arg(long)]
    json: bool,
}

impl RuntimeArgs {
    fn with(self, policy: PolicyName) -> Setup {
        Setup {
            mode: self.mode,
            procs: self.procs,
            policy,
        }
    }
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let report = match cli.command {
        None => race::race(cli.runtime),
        Some(Command::Peers(args)) => peers::compare(&args),
        Some(Command::Run(args)) => run_once(&args),
        Some(Command::Workloads) => Ok(list_workloads()),
    };
    match report.and_then(|report| Ok(writeln!(io::stdout(), "{report}")?)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run_once(args: &RunArgs) -> Result<String> {
    let workload = args.workload;
    let size = args.size.map_or(workload.full_size, |size| size as u64);
    // Never dropped, so that a profile shows the workload and not the shutdown.
    let runtime = Box::leak(Box::new(args.runtime.with(args.policy).build()?));
    let outcome = workload.run(runtime, size)?;
    if args.json {
        return Ok(serde_json::to_string(&outcome)?);
    }
    let mut lines = vec![
        format!("{}: {}", workload.name, workload.describe(size)),
        format!("{} policy, {}", args.policy, setup::describe(runtime)),
    ];
    lines.extend(workload.metrics.iter().map(|&metric| {
        format!(
            "{} {metric}",
            scores::figure(workload.value(metric, size, &outcome))
        )
    }));
    lines.push(format!("{} wall/CPU", scores::wall_and_cpu(&[outcome])));
    Ok(lines.join("\n"))
}

fn list_workloads() -> String {
    let line = |workload: &Workload| {
        format!(
            "{:16} {}",
            workload.name,
            workload.describe(workload.full_size)
        )
    };
    Vec::from_iter(workloads::ALL.iter().map(line)).join("\n")
}
