//! `stress`: a seeded random mix of all that gmp does, with every result checked.
//!
//! A run is a series of iterations, each with its own seed and runtime. An iteration runs a few
//! *scenes* at once: small programs that each use one part of gmp, and that `--scene` names.
//!
//! The iterations run in a child process, which prints a line as each begins. So after a crash or a
//! hang the parent can still name the seed.

mod context;
mod iteration;
mod scenes;
mod tracking;
mod watchdog;

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use gmp_bench::footprint;
use indicatif::HumanCount;

use self::iteration::Iteration;
use self::scenes::Scene;
use self::watchdog::Watchdog;
use crate::choice::Choice;
use crate::output::{self, Reader};
use crate::setup::{self, ModeName, Named};

/// An iteration needs a few megabytes, so only a leak or a runaway gets here.
const MEMORY_LIMIT: u64 = 2 << 30;
/// The seconds beyond `--patience` after which a child's watchdog counts as stuck too.
const WATCHDOG_GRACE: usize = 60;

#[derive(Debug, Args)]
pub(crate) struct StressArgs {
    /// The seed of the first iteration; the next ones count up from it [default: random]
    #[arg(long, value_parser = seed)]
    seed: Option<u64>,
    /// How long to go on starting iterations
    #[arg(long, default_value = "10", value_parser = setup::positive)]
    seconds: usize,
    /// Runs the first iteration again and again, to bring back a failure
    #[arg(long)]
    repeat: bool,
    /// Only this mode [default: each in turn]
    #[arg(long, value_parser = Named::<ModeName>::new())]
    mode: Option<ModeName>,
    /// Only this policy [default: each preset in turn]
    #[arg(long)]
    policy: Option<Choice>,
    /// Only these scenes [default: all]
    #[arg(long, value_delimiter = ',', value_parser = scenes::find)]
    scene: Vec<&'static Scene>,
    /// Makes std's waits park, through gmp-intercept; needs the feature `intercept`
    #[arg(long)]
    intercept: bool,
    /// The seconds without progress that count as a hang
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = setup::positive)]
    patience: usize,
    /// Runs in this process, as for a debugger, and prints each iteration as it begins
    #[arg(long)]
    in_process: bool,
}

pub(crate) fn stress(args: &StressArgs) -> Result<String> {
    ensure!(
        !args.intercept || cfg!(feature = "intercept"),
        "--intercept needs a build with `--features intercept`"
    );
    let is_chosen = |scene: &&Scene| args.scene.iter().any(|chosen| chosen.name == scene.name);
    if let Some(scene) = scenes::PARKING.iter().find(is_chosen) {
        ensure!(args.intercept, "the scene {} needs --intercept", scene.name);
    }
    if args.in_process {
        run_iterations(args)
    } else {
        supervise(args)
    }
}

fn run_iterations(args: &StressArgs) -> Result<String> {
    #[cfg(feature = "intercept")]
    if args.intercept {
        gmp_intercept::enable()?;
    }
    let first = args.seed.unwrap_or_else(|| fastrand::u32(..).into());
    let modes = args
        .mode
        .map_or_else(iteration::modes, |mode| Ok(vec![mode]))?;
    let watchdog = Watchdog::start(args.patience);
    let (start, mut done) = (Instant::now(), 0);
    while start.elapsed().as_secs() < args.seconds as u64 {
        let seed = first.wrapping_add(if args.repeat { 0 } else { done });
        let iteration = Iteration::from_seed(seed, &modes, args)?;
        if output::print_progress(&iteration)? == Reader::Gone {
            break;
        }
        iteration.run(&watchdog)?;
        done += 1;
    }
    let [goroutines, messages, values] = tracking::totals().map(HumanCount);
    Ok(format!(
        "passed {} iterations from seed {first}, {}{}: {goroutines} goroutines, {messages} messages, \
         {values} other values",
        HumanCount(done),
        if args.intercept { "intercepted, " } else { "" },
        if cfg!(feature = "jitter") {
            "with delays at the racy points"
        } else {
            "with no delays (build with `--features jitter` for those)"
        },
    ))
}

fn supervise(args: &StressArgs) -> Result<String> {
    let mut child = Command::new(std::env::current_exe()?)
        .args(std::env::args_os().skip(1))
        .arg("--in-process")
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot start the child process")?;
    let mut last_line = String::new();
    let watched = watch(&mut child, args.patience, &mut last_line);
    if watched.is_err() {
        child.kill()?;
    }
    let status = child.wait()?;
    let cause = match watched {
        // The last line is the summary if the child passed, and else the iteration that failed.
        Ok(()) if status.success() => return Ok(last_line),
        Ok(()) => status.to_string(),
        Err(cause) => cause.to_string(),
    };
    match Iteration::seed_in(&last_line) {
        Some(seed) => bail!(
            "failed ({cause}) in {last_line}\n\
             A seed fixes the mix but not the timing. To run it until it fails again, \
             run the same command with `--seed {seed} --repeat`."
        ),
        None => bail!("failed ({cause}) outside any iteration"),
    }
}

/// Follows the child's output to its end, or until the child must be killed.
fn watch(child: &mut Child, patience: usize, last_line: &mut String) -> Result<()> {
    let output = BufReader::new(child.stdout.take().expect("it was piped"));
    let (sender, lines) = mpsc::channel();
    // A read from a pipe has no timeout, so another thread reads, and this one checks the limits.
    thread::spawn(move || {
        let mut lines = output.lines().map_while(Result::ok);
        lines.try_for_each(|line| sender.send(line))
    });
    let mut silent_seconds = 0;
    loop {
        match lines.recv_timeout(Duration::from_secs(1)) {
            Ok(line) => (*last_line, silent_seconds) = (line, 0),
            Err(RecvTimeoutError::Timeout) => silent_seconds += 1,
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        }
        ensure!(
            silent_seconds < patience.saturating_add(WATCHDOG_GRACE),
            "killed after {silent_seconds} s in one iteration"
        );
        // A child that has just ended has no footprint to read.
        let bytes = footprint(&child.id().to_string()).unwrap_or(0);
        ensure!(bytes < MEMORY_LIMIT, "killed at {} MiB", bytes >> 20);
    }
}

fn seed(text: &str) -> Result<u64> {
    Ok(text.trim().parse()?)
}
