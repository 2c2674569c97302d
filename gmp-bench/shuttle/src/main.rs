//! Prints how many runs `gmp::testing` and shuttle need to find each of twelve bugs, whether either
//! reports a mended twin, and how many runs each makes in a second.

mod on_shuttle;

#[path = "../../../gmp/tests/sched/testing/bugs"]
mod on_gmp {
    use gmp::chan::bounded;
    use gmp::sync::{Condvar, Mutex, RwLock, WaitGroup};
    use gmp::{scope, select, sleep, spawn};

    #[allow(dead_code, reason = "gmp's own tests check the symptoms")]
    pub mod programs;
}

use std::num::NonZeroU64;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;
use std::{env, process};

use shuttle::scheduler::{PctScheduler, RandomScheduler, Scheduler};
use shuttle::{Config, FailurePersistence, Runner};

/// A search gives up after so many runs.
const RUNS: usize = 1000;
/// Each bug is searched for once from each of so many seeds, unless an argument gives the number.
const SEARCHES: u64 = 101;
const PCT_DEPTH: usize = 3;

#[derive(Clone, Copy)]
enum Tool {
    Gmp,
    ShuttleRandom,
    ShuttlePct,
}

const TOOLS: [Tool; 3] = [Tool::Gmp, Tool::ShuttleRandom, Tool::ShuttlePct];

impl Tool {
    /// The number of the first run of that program to fail, if one does.
    fn search(self, program: usize, is_mended: bool, seed: u64) -> Option<u64> {
        let on_gmp = on_gmp::programs::PROGRAMS[program].run;
        let on_shuttle = on_shuttle::programs::PROGRAMS[program].run;
        let on_shuttle = move || on_shuttle(is_mended);
        match self {
            Tool::Gmp => {
                // A search counts up from its seed, and no two may share a run.
                let builder = gmp::testing::Builder::new().seed(seed * RUNS as u64);
                let outcome = builder.try_explore(RUNS as u64, move || on_gmp(is_mended));
                outcome.err().map(|failure| failure.runs())
            }
            Tool::ShuttleRandom => search(RandomScheduler::new_from_seed(seed, RUNS), on_shuttle),
            Tool::ShuttlePct => search(
                PctScheduler::new_from_seed(seed, PCT_DEPTH, RUNS),
                on_shuttle,
            ),
        }
    }
}

fn search(
    scheduler: impl Scheduler + 'static,
    program: impl Fn() + Send + Sync + 'static,
) -> Option<u64> {
    let mut config = Config::new();
    config.failure_persistence = FailurePersistence::None;
    let runs = Arc::new(AtomicU64::new(0));
    let counted = runs.clone();
    let run = move || {
        counted.fetch_add(1, Relaxed);
        program();
    };
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| Runner::new(scheduler, config).run(run)));
    outcome.is_err().then(|| runs.load(Relaxed))
}

/// The median and the most runs to the first failure, and how many searches found none.
fn runs_to_find(tool: Tool, program: usize, searches: u64) -> String {
    let searches = (0..searches).map(|seed| tool.search(program, false, seed));
    let mut runs = Vec::from_iter(searches.map(|runs| runs.unwrap_or(u64::MAX)));
    runs.sort_unstable();
    let show = |runs: u64| match runs {
        u64::MAX => format!("over {RUNS}"),
        runs => runs.to_string(),
    };
    let (median, most) = (show(runs[runs.len() / 2]), show(runs[runs.len() - 1]));
    match runs.iter().filter(|&&runs| runs == u64::MAX).count() {
        0 => format!("{median} ({most})"),
        missed => format!("{median} ({missed} missed)"),
    }
}

fn print_row(title: &str, cell: impl FnMut(Tool) -> String) {
    println!("| {title} | {} |", TOOLS.map(cell).join(" | "));
}

fn main() {
    let parse = |text: String| text.trim().parse::<NonZeroU64>();
    let Ok(searches) = env::args().nth(1).map(parse).transpose() else {
        eprintln!("the argument is the number of searches for each bug, and at least 1");
        process::exit(2);
    };
    let searches = searches.map_or(SEARCHES, NonZeroU64::get);

    // Thousands of runs panic. shuttle wraps the hook at its first run, so that run comes first.
    Tool::ShuttleRandom.search(0, true, 0);
    panic::set_hook(Box::new(|_| ()));

    println!(
        "| runs to find it: median (most) of {searches} searches | gmp | shuttle, random | shuttle, PCT |"
    );
    println!("|---|--:|--:|--:|");
    let programs = on_gmp::programs::PROGRAMS;
    for (index, program) in programs.iter().enumerate() {
        print_row(&program.name.replace('_', " "), |tool| {
            runs_to_find(tool, index, searches)
        });
    }
    let twins = TOOLS.map(|tool| {
        let start = Instant::now();
        let reports = (0..programs.len()).filter_map(|index| tool.search(index, true, 0));
        let reports = Vec::from_iter(reports);
        let runs = reports.iter().sum::<u64>() as usize + RUNS * (programs.len() - reports.len());
        (reports.len(), runs as f64 / start.elapsed().as_secs_f64())
    });
    print_row("twins reported, of 12", |tool| {
        twins[tool as usize].0.to_string()
    });
    print_row("runs of the twins in a second", |tool| {
        format!("{:.0}", twins[tool as usize].1)
    });
}
