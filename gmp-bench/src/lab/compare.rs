//! Running the rounds of a comparison.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use gmp::Counters;

use super::report::{Comparison, FORMAT_VERSION, RATIO_MEANING, Readings, Row};
use super::verdict::{CONFIDENCE, MAX_ROUNDS, MIN_ROUNDS, Verdict, estimate};
use super::{Lab, RuntimeFactory};
use crate::metric::percentile;
use crate::text::progress_bar;
use crate::workloads::Probe;
use crate::{Outcome, Workload, median};

const ROUNDS: usize = 31;
/// Unless the rounds are set, slow workloads get fewer to end in about this time.
const BUDGET: Duration = Duration::from_secs(45);
const MARGIN: f64 = 0.03;
/// The runs beside a probe, for a workload that measures no lateness itself.
const PROBED_RUNS: usize = 3;

/// One policy's runs of one workload, in the order of the rounds.
#[derive(Clone, Default)]
struct Runs {
    outcomes: Vec<Outcome>,
    counters: Vec<Counters>,
    lateness_ns: Vec<u64>,
}

impl Lab {
    /// Compares each policy after the first (B) with the first (A), in
    /// interleaved rounds. On a terminal it shows a progress bar.
    ///
    /// ```
    /// use gmp::policy::{GlobalFifo, Go};
    ///
    /// let comparison = gmp_bench::Lab::new()
    ///     .policy("go", Go::new)
    ///     .policy("mine", GlobalFifo::new)
    ///     .workload(gmp_bench::workloads::find("pingpong")?)
    /// #   .shrink(10_000).rounds(8)
    ///     .compare()?;
    /// println!("{comparison}");
    /// println!("mine is {}", comparison.rows[0].verdict);
    /// # Ok::<(), gmp_bench::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If a setting is wrong, a runtime cannot be built, or a run fails its check.
    pub fn compare(&self) -> Result<Comparison> {
        let margin = self.margin.unwrap_or(MARGIN);
        let rounds = self.rounds.unwrap_or(ROUNDS);
        ensure!(self.factories.len() >= 2, "a comparison needs two policies");
        ensure!(
            (0.0..=1.0).contains(&margin),
            "the margin must be from 0% to 100%, not {}%",
            margin * 100.0
        );
        ensure!(
            (MIN_ROUNDS..=MAX_ROUNDS).contains(&rounds),
            "the rounds must be from {MIN_ROUNDS} to {MAX_ROUNDS}, not {rounds}"
        );
        let plan = self.plan()?;

        let progress = progress_bar(plan.workloads.len() * rounds);
        let start = Instant::now();
        let mut rows = Vec::new();
        for (index, workload) in plan.workloads.iter().enumerate() {
            progress.set_message(workload.name);
            progress.set_position((index * rounds) as u64);
            // Each workload gets an equal share of the time that is left.
            let share =
                BUDGET.saturating_sub(start.elapsed()) / (plan.workloads.len() - index) as u32;
            let end = Instant::now() + share;
            let size = workload.shrunk_size(plan.shrink);
            let runs = self.run_rounds(workload, size, |rounds_done| {
                progress.inc(1);
                let may_stop = self.rounds.is_none() && rounds_done >= MIN_ROUNDS;
                rounds_done == rounds || (may_stop && Instant::now() >= end)
            })?;
            rows.extend((1..runs.len()).map(|b| self.row(workload, size, &runs, b, margin)));
        }
        Ok(Comparison {
            format_version: FORMAT_VERSION,
            ratio_meaning: RATIO_MEANING.to_owned(),
            mode: plan.mode.to_string(),
            procs: plan.procs,
            shrink: plan.shrink,
            confidence: CONFIDENCE,
            margin,
            rows,
        })
    }

    /// Runs rounds until `enough` says so. It is told how many there have been.
    fn run_rounds(
        &self,
        workload: &Workload,
        size: u64,
        mut enough: impl FnMut(usize) -> bool,
    ) -> Result<Vec<Runs>> {
        // A warm-up. Stacks outlive their runtime, so the first policy would pay for making them
        // and the others would get them for free.
        for factory in &self.factories {
            self.run(factory, workload, size, false)?;
        }
        let mut runs = vec![Runs::default(); self.factories.len()];
        let mut order = Vec::from_iter(0..runs.len());
        for rounds_done in 1.. {
            // The verdict's interval holds only if either policy is as likely to run first.
            fastrand::shuffle(&mut order);
            for &turn in &order {
                let (outcome, counters) = self.run(&self.factories[turn], workload, size, false)?;
                runs[turn].lateness_ns.extend(&outcome.lateness_ns);
                runs[turn].outcomes.push(outcome);
                runs[turn].counters.push(counters);
            }
            if enough(rounds_done) {
                break;
            }
        }
        // A probe's timer would change the timed runs, so it gets runs of its own.
        if runs[0].lateness_ns.is_empty() {
            for turn in (0..PROBED_RUNS).flat_map(|_| order.iter().copied()) {
                let (outcome, _) = self.run(&self.factories[turn], workload, size, true)?;
                runs[turn].lateness_ns.extend(outcome.lateness_ns);
            }
        }
        Ok(runs)
    }

    /// Each run has a new runtime, so that no policy keeps a lucky placement of
    /// its threads or its memory through all rounds.
    fn run(
        &self,
        factory: &RuntimeFactory,
        workload: &Workload,
        size: u64,
        probed: bool,
    ) -> Result<(Outcome, Counters)> {
        let runtime = self.build(factory)?;
        let probe = probed.then(|| runtime.run(|| Probe::start(|| ())));
        let mut outcome = workload
            .run(&runtime, size)
            .with_context(|| format!("{} under {:?}", workload.name, factory.name))?;
        if let Some(probe) = probe {
            outcome = outcome.with_lateness(&probe.stop());
        }
        Ok((outcome, runtime.counters()))
    }

    fn row(&self, workload: &Workload, size: u64, runs: &[Runs], b: usize, margin: f64) -> Row {
        let metric = workload.metrics[0];
        let rounds = runs[0].outcomes.iter().zip(&runs[b].outcomes);
        let ratios = Vec::from_iter(rounds.map(|(a, b)| metric.cost(b) / metric.cost(a)));
        let (ratio, interval) = estimate(&ratios);
        Row {
            workload: workload.name.to_owned(),
            ratio,
            interval,
            verdict: Verdict::of(interval, margin),
            size,
            rounds: ratios.len(),
            unit: metric.to_string(),
            a: runs[0].readings(&self.factories[0], workload, size),
            b: runs[b].readings(&self.factories[b], workload, size),
        }
    }
}

impl Runs {
    fn readings(&self, factory: &RuntimeFactory, workload: &Workload, size: u64) -> Readings {
        let outcomes = || self.outcomes.iter();
        let count = |field: fn(&Counters) -> u64| {
            median(self.counters.iter().map(|run| field(run) as f64)).round() as u64
        };
        Readings {
            policy: factory.name.clone(),
            value: median(outcomes().map(|run| workload.value(workload.metrics[0], size, run))),
            wall_ms: median(outcomes().map(|run| run.wall_ns as f64 / 1e6)),
            cpu_ms: median(outcomes().map(|run| run.cpu_ns as f64 / 1e6)),
            p99_late_us: percentile(self.lateness_ns.iter().map(|&late| late as f64 / 1e3), 99),
            steals: count(|run| run.steals),
            failed_steals: count(|run| run.failed_steals),
            global_takes: count(|run| run.global_takes),
            wake_ups: count(|run| run.wake_ups),
        }
    }
}
