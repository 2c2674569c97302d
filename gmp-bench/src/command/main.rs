//! The `gmp-bench` command.

#![deny(unsafe_code)]

mod ab;
mod choice;
mod deliver;
mod interrupt;
mod lists;
mod output;
mod peers;
mod program;
mod quick;
mod report;
#[allow(unsafe_code, reason = "to ask for shared mode")]
mod setup;
mod sim;
mod stress;
mod table;
mod trace;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Parser, Subcommand};
use gmp::{BuildError, Runtime};
use gmp_bench::text::{figure, print_to_stderr};
use gmp_bench::{Workload, workloads};

use choice::Choice;
use deliver::UnwantedVerdicts;
use output::print;
use setup::{ModeName, Named, Setup};

/// Compares gmp's scheduling policies. With no command: five short workloads under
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
    /// Judges policy B against policy A, on our workloads or your program; a ratio below 1 means that B is better
    Ab(ab::AbArgs),
    /// Measures the simulator's costs on this machine, for `sim --costs`
    Calibrate(sim::CalibrateArgs),
    /// Runs the full-size workloads beside Go, tokio and may
    Peers(peers::PeersArgs),
    /// Lists the policies, and the keys that change them
    Policies,
    /// Prints and plots a saved result
    Report(report::ReportArgs),
    /// Runs one workload once in this process, as for a profiler
    Run(RunArgs),
    /// Runs policies on up to 1024 virtual Ps, with scripts or with a recorded program
    Sim(sim::SimArgs),
    /// Runs a seeded random mix of all that gmp does, and checks every result
    Stress(stress::StressArgs),
    /// Varies one parameter of a policy, and judges each value against that policy
    Sweep(ab::SweepArgs),
    /// Records one workload as a timeline for Perfetto
    Trace(trace::TraceArgs),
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

// One workload under one policy. A doc comment would become each command's help.
#[derive(Debug, Args)]
struct TrialArgs {
    /// A name from `gmp-bench workloads`
    #[arg(value_parser = workloads::find)]
    workload: &'static Workload,
    /// The scheduling policy, such as `go,steal=one`
    #[arg(long, default_value = "default")]
    policy: Choice,
    #[command(flatten)]
    runtime: RuntimeArgs,
}

#[derive(Debug, Args)]
struct RunArgs {
    /// The number in the workload's description [default: the full size]
    #[arg(long, value_parser = setup::positive)]
    size: Option<usize>,
    #[command(flatten)]
    trial: TrialArgs,
    /// Prints the raw readings as one line of JSON
    #[arg(long)]
    json: bool,
}

impl RuntimeArgs {
    fn with(self, policy: impl Into<Choice>) -> Setup {
        Setup {
            mode: self.mode,
            procs: self.procs,
            policy: policy.into(),
        }
    }
}

impl TrialArgs {
    fn build(&self) -> Result<Runtime, BuildError> {
        self.runtime.with(&self.policy).build()
    }

    fn describe(&self, size: u64, runtime: &Runtime) -> String {
        let (workload, setup) = (self.workload, setup::describe(runtime));
        let (name, about) = (workload.name, workload.describe(size));
        format!("{name}: {about}\n{} policy, {setup}", self.policy)
    }
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let done = match cli.command {
        None => quick::compare(cli.runtime).and_then(print),
        Some(Command::Ab(args)) => ab::ab(&args),
        Some(Command::Calibrate(args)) => sim::calibrate(&args),
        Some(Command::Peers(args)) => peers::compare(&args).and_then(print),
        Some(Command::Policies) => lists::policies().and_then(print),
        Some(Command::Report(args)) => report::report(&args),
        Some(Command::Run(args)) => run_once(&args).and_then(print),
        Some(Command::Sim(args)) => sim::simulate(&args),
        Some(Command::Stress(args)) => stress::stress(&args).and_then(print),
        Some(Command::Sweep(args)) => ab::sweep(&args),
        Some(Command::Trace(args)) => trace::trace(&args),
        Some(Command::Workloads) => print(lists::workloads()),
    };
    match done {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            print_to_stderr(format!("error: {error:#}"));
            if error.is::<UnwantedVerdicts>() {
                return UnwantedVerdicts::STATUS.into();
            }
            ExitCode::FAILURE
        }
    }
}

fn run_once(args: &RunArgs) -> Result<String> {
    let workload = args.trial.workload;
    let size = args.size.map_or(workload.full_size, |size| size as u64);
    // Never dropped, so that a profile shows the workload and not the shutdown.
    let runtime = Box::leak(Box::new(args.trial.build()?));
    let outcome = workload.run(runtime, size)?;
    if args.json {
        return Ok(serde_json::to_string(&outcome)?);
    }
    let mut lines = vec![args.trial.describe(size, runtime)];
    lines.extend(workload.metrics.iter().map(|&metric| {
        format!(
            "{} {metric}",
            figure(workload.value(metric, size, &outcome))
        )
    }));
    lines.push(format!("{} wall/CPU", table::wall_and_cpu(&[outcome])));
    Ok(lines.join("\n"))
}
