//! The rounds of a comparison, whatever is run in them: a workload in this process, or a program.
//!
//! It is public only for the `gmp-bench` command.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use gmp::Counters;
use indicatif::ProgressBar;

use super::Measure;
use super::report::{Comparison, FORMAT_VERSION, RATIO_MEANING, Readings, Row, check_margin};
use super::verdict::{CONFIDENCE, Looks, MAX_ROUNDS, MIN_ROUNDS, Verdict, estimate};
use crate::median;
use crate::metric::percentile;
use crate::text::bar;

const BUDGET: Duration = Duration::from_secs(45);
const MARGIN: f64 = 0.03;

/// Something to run under each policy. A policy is given by its index, and A's is 0.
pub trait Subject {
    /// Its name in the tables.
    fn name(&self) -> &str;

    /// The size of each run.
    fn size(&self) -> u64 {
        1
    }

    /// Runs it once.
    fn run(&self, policy: usize) -> Result<Sample>;

    /// How late a sleeper is beside it, in runs that are not timed. It is asked for only if no
    /// sample has a lateness of its own.
    fn probe(&self, _policy: usize) -> Result<Vec<u64>> {
        Ok(Vec::new())
    }
}

/// The readings of one run.
#[derive(Clone, Debug, Default)]
pub struct Sample {
    /// What is judged. Every run of a subject must have the same measures.
    pub figures: Vec<(Measure, f64)>,
    /// Wall time.
    pub wall: Duration,
    /// CPU time.
    pub cpu: Duration,
    /// What the scheduler did.
    pub counters: Counters,
    /// How late each wake-up was, if the subject measures that.
    pub lateness_ns: Vec<u64>,
}

/// When the rounds end, and how they are judged. [`Lab`](crate::Lab) documents each.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    /// A fixed number of rounds, or with a budget the most.
    pub rounds: Option<usize>,
    /// The time for all subjects together.
    pub budget: Option<Duration>,
    /// The difference that a verdict ignores.
    pub margin: Option<f64>,
    /// The runs of each policy that are not counted.
    pub warm_up: Option<usize>,
    /// Ends the comparison early.
    pub stop: Arc<AtomicBool>,
}

/// One policy's runs of one subject, in the order of the rounds.
#[derive(Clone, Default)]
struct Runs {
    samples: Vec<Sample>,
    lateness_ns: Vec<u64>,
}

impl Rules {
    /// Finds what is wrong with them, before anything is measured.
    pub fn check(&self) -> Result<()> {
        check_margin(self.margin())?;
        let rounds = self.most_rounds();
        ensure!(
            (MIN_ROUNDS..=MAX_ROUNDS).contains(&rounds),
            "the rounds must be from {MIN_ROUNDS} to {MAX_ROUNDS}, not {rounds}"
        );
        Ok(())
    }

    /// Judges each policy after the first against the first, on each subject. The caller fills in
    /// the result's `mode`, `procs` and `shrink`.
    pub fn compare(&self, policies: &[String], subjects: &[impl Subject]) -> Result<Comparison> {
        self.check()?;
        let budget = self.budget.or(self.rounds.is_none().then_some(BUDGET));
        let progress = bar(subjects.len() * self.most_rounds(), "{percent}%");
        let start = Instant::now();
        let mut rows = Vec::new();
        for (index, subject) in subjects.iter().enumerate() {
            progress.set_position((index * self.most_rounds()) as u64);
            // Each subject gets an equal share of the time that is left.
            let left = budget.map(|budget| budget.saturating_sub(start.elapsed()));
            let trial = Trial {
                rules: self,
                policies,
                subject,
                time: left.map(|left| left / (subjects.len() - index) as u32),
                runs: vec![Runs::default(); policies.len()],
            };
            rows.extend(trial.run(&progress)?);
        }
        ensure!(!rows.is_empty(), "stopped before the first round had ended");
        Ok(Comparison {
            format_version: FORMAT_VERSION,
            ratio_meaning: RATIO_MEANING.to_owned(),
            mode: String::new(),
            procs: 0,
            shrink: 1,
            confidence: CONFIDENCE,
            margin: self.margin(),
            rows,
            interrupted: self.is_stopped(),
            command: None,
            load: None,
            key: None,
            values: Vec::new(),
            notes: Vec::new(),
        })
    }

    fn margin(&self) -> f64 {
        self.margin.unwrap_or(MARGIN)
    }

    fn most_rounds(&self) -> usize {
        self.rounds.unwrap_or(MAX_ROUNDS)
    }

    fn is_stopped(&self) -> bool {
        self.stop.load(Relaxed)
    }
}

/// The rounds of one subject.
struct Trial<'a> {
    rules: &'a Rules,
    policies: &'a [String],
    subject: &'a dyn Subject,
    /// With a limit on its time, it also ends once every verdict is settled.
    time: Option<Duration>,
    runs: Vec<Runs>,
}

impl Trial<'_> {
    fn run(mut self, progress: &ProgressBar) -> Result<Vec<Row>> {
        let (start, name) = (Instant::now(), self.subject.name());
        let (first_step, most) = (progress.position(), self.rules.most_rounds());
        // Stacks outlive their runtime, and files stay in the page cache. Without a warm-up the first
        // policy would pay for those, and the others would get them for free.
        for _ in 0..self.rules.warm_up.unwrap_or(1) {
            progress.set_message(format!("{name}, warming up"));
            if self.round(0..self.policies.len())?.is_none() {
                return Ok(Vec::new());
            }
        }
        let mut order = Vec::from_iter(0..self.policies.len());
        let mut looks = Looks::default();
        let mut settled_at = None;
        for round in 1..=most {
            progress.set_message(format!("{name}, round {round}"));
            // The verdict's interval holds only if either policy is as likely to run first.
            fastrand::shuffle(&mut order);
            let Some(samples) = self.round(order.iter().copied())? else {
                break;
            };
            for (policy, sample) in samples {
                self.keep(policy, sample)?;
            }
            let used = (self.time).map_or(0.0, |time| start.elapsed().div_duration_f64(time));
            let steps = round.max((used.min(1.0) * most as f64) as usize);
            progress.set_position(first_step + steps as u64);
            if round == most || (round >= MIN_ROUNDS && used >= 1.0) {
                break;
            }
            settled_at = self.time.and_then(|_| looks.after(round));
            settled_at = settled_at.filter(|&error_rate| self.is_settled(error_rate));
            if settled_at.is_some() {
                break;
            }
        }
        self.probe()?;
        Ok(self.rows(settled_at.unwrap_or(looks.last())))
    }

    /// Runs the policies in this order. `None` if it is stopped meanwhile: half a round has no ratio,
    /// and a run that was cut short is neither a reading nor a failure.
    fn round(&self, order: impl Iterator<Item = usize>) -> Result<Option<Vec<(usize, Sample)>>> {
        let mut samples = Vec::new();
        for policy in order {
            if self.rules.is_stopped() {
                return Ok(None);
            }
            match self.subject.run(policy) {
                Ok(sample) => samples.push((policy, sample)),
                Err(_) if self.rules.is_stopped() => return Ok(None),
                Err(error) => return Err(error.context(self.describe(policy))),
            }
        }
        Ok(Some(samples))
    }

    fn keep(&mut self, policy: usize, mut sample: Sample) -> Result<()> {
        let earlier = self.runs.iter().find_map(|runs| runs.samples.first());
        let figures = sample.figures.iter();
        for ((measure, value), (first, _)) in figures.zip(&earlier.unwrap_or(&sample).figures) {
            let (run, unit) = (self.describe(policy), &measure.unit);
            ensure!(
                value.is_finite() && *value >= 0.0,
                "{run}: {unit:?} is {value}, and a ratio needs numbers from zero up"
            );
            ensure!(
                measure == first,
                "{run}: a figure is in {unit:?}, where an earlier run's was in {:?}",
                first.unit
            );
        }
        let runs = &mut self.runs[policy];
        runs.lateness_ns.append(&mut sample.lateness_ns);
        runs.samples.push(sample);
        Ok(())
    }

    /// A probe's timer would change the timed runs, so it gets runs of its own.
    fn probe(&mut self) -> Result<()> {
        const PROBED_RUNS: usize = 3;
        if !self.runs[0].lateness_ns.is_empty() {
            return Ok(());
        }
        for policy in (0..PROBED_RUNS).flat_map(|_| 0..self.policies.len()) {
            if self.rules.is_stopped() {
                break;
            }
            let lateness = self.subject.probe(policy);
            let lateness = lateness.with_context(|| self.describe(policy))?;
            self.runs[policy].lateness_ns.extend(lateness);
        }
        Ok(())
    }

    fn describe(&self, policy: usize) -> String {
        format!("{} under {:?}", self.subject.name(), self.policies[policy])
    }

    fn is_settled(&self, error_rate: f64) -> bool {
        let rows = self.rows(error_rate);
        rows.iter().all(|row| row.verdict != Verdict::Inconclusive)
    }

    /// A row for each measure and each B, whose interval misses as often as `error_rate`.
    fn rows(&self, error_rate: f64) -> Vec<Row> {
        let Some(first) = self.runs[0].samples.first() else {
            return Vec::new();
        };
        let mut rows = Vec::new();
        for (figure, (measure, _)) in first.figures.iter().enumerate() {
            for candidate in 1..self.policies.len() {
                let (a, b) = (self.readings(0, figure), self.readings(candidate, figure));
                let rounds = a.samples.iter().zip(&b.samples);
                let ratios = Vec::from_iter(rounds.map(|(&a, &b)| measure.ratio(a, b)));
                let (ratio, interval) = estimate(&ratios, error_rate);
                let mut row = Row {
                    workload: self.subject.name().to_owned(),
                    ratio,
                    interval,
                    verdict: Verdict::Inconclusive,
                    size: self.subject.size(),
                    rounds: ratios.len(),
                    rounds_to_settle: None,
                    unit: measure.unit.clone(),
                    higher_is_better: measure.higher_is_better,
                    a,
                    b,
                };
                row.judge(self.rules.margin());
                rows.push(row);
            }
        }
        rows
    }

    fn readings(&self, policy: usize, figure: usize) -> Readings {
        let runs = &self.runs[policy];
        let each = || runs.samples.iter();
        let count = |field: fn(&Counters) -> u64| {
            median(each().map(|run| field(&run.counters) as f64)).round() as u64
        };
        let millis = |time: Duration| time.as_nanos() as f64 / 1e6;
        let samples = Vec::from_iter(each().map(|run| run.figures[figure].1));
        Readings {
            policy: self.policies[policy].clone(),
            value: median(samples.iter().copied()),
            wall_ms: median(each().map(|run| millis(run.wall))),
            cpu_ms: median(each().map(|run| millis(run.cpu))),
            p99_late_us: percentile(runs.lateness_ns.iter().map(|&late| late as f64 / 1e3), 99),
            steals: count(|run| run.steals),
            failed_steals: count(|run| run.failed_steals),
            global_takes: count(|run| run.global_takes),
            wake_ups: count(|run| run.wake_ups),
            samples,
        }
    }
}
