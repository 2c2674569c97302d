//! What `gmp-bench` does with no subcommand: a quick comparison of two policies, in this process.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use gmp::Mode;
use gmp::policy::Spec;
use gmp_bench::text::{counted, progress_bar};
use gmp_bench::workloads::RACE;

use crate::RuntimeArgs;
use crate::setup;
use crate::table::{self, Failure, Row};

const POLICIES: [&str; 2] = ["go", "global-fifo"];
const ROUNDS: usize = 5;
/// A slow machine runs fewer rounds, to end in about this time.
const BUDGET: Duration = Duration::from_secs(20);

pub(crate) fn compare(args: RuntimeArgs) -> Result<String> {
    let specs: [Spec; 2] = [POLICIES[0].parse()?, POLICIES[1].parse()?];
    let (setting, shrink) = {
        let runtime = args.with(&specs[0]).build()?;
        // In threads mode every switch is a trip through the kernel.
        let slow = matches!(runtime.mode(), Mode::Threads) || cfg!(debug_assertions);
        (setup::describe(&runtime), if slow { 100 } else { 10 })
    };
    let mut rows = Vec::from_iter(
        RACE.iter()
            .map(|work| Row::new(work, shrink, POLICIES.len())),
    );
    let progress = progress_bar(ROUNDS * rows.len());
    let start = Instant::now();
    let mut rounds = 0;
    while rounds < ROUNDS {
        for row in &mut rows {
            let (workload, size) = (row.workload, row.size);
            progress.set_message(workload.name);
            row.run_round(rounds, |policy| {
                let runtime = args.with(&specs[policy]).build().map_err(Into::into);
                let outcome = runtime.and_then(|runtime| workload.run(&runtime, size));
                outcome
                    .context(workload.name)
                    .map_err(|error| Failure::new("failed", error))
            });
            progress.inc(1);
        }
        rounds += 1;
        if start.elapsed() + start.elapsed() / rounds as u32 > BUDGET {
            break;
        }
    }
    progress.finish_and_clear();

    let table = table::render(&POLICIES.map(|policy| policy.to_string()), Some(0), &rows);
    ensure!(
        !rows.iter().any(Row::has_failure),
        "a workload failed\n{table}"
    );
    let legend = String::from_iter(rows.iter().map(|row| {
        format!(
            "\n{:9} {}",
            row.workload.name,
            row.workload.describe(row.size)
        )
    }));
    Ok(format!(
        "gmp in {setting}: medians of {}, scaled down to 1/{shrink} of full size\n{table}\n\
         Less is better. Ratios are to the go policy.\n{legend}",
        counted(rounds, "round"),
    ))
}
