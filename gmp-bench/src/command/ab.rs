//! `ab` and `sweep`: policies against a baseline, on workloads in this process or on a program.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use clap::Args;
use gmp::policy::SpecError;
use gmp_bench::rounds::Rules;
use gmp_bench::text::print_to_stderr;
use gmp_bench::{Comparison, Lab, Workload, workloads};

use crate::RuntimeArgs;
use crate::choice::Choice;
use crate::deliver::Delivery;
use crate::interrupt::Interrupt;
use crate::program::ProgramArgs;
use crate::setup;

/// More Bs than this would be unreadable, and take many minutes.
const MAX_CANDIDATES: usize = 16;

#[derive(Debug, Args)]
pub(crate) struct AbArgs {
    /// The baseline, such as `go`
    a: String,
    /// The policy to judge, such as `go,steal=one` or one that COMMAND registers, or several
    #[arg(required = true)]
    b: Vec<String>,
    #[command(flatten)]
    trial: TrialArgs,
}

#[derive(Debug, Args)]
pub(crate) struct SweepArgs {
    /// A key from `gmp-bench policies`, such as `global-every`, or one of COMMAND's own policy
    key: String,
    /// Its values, such as `7,61,never`
    #[arg(value_delimiter = ',')]
    values: Vec<String>,
    /// The baseline, whose key is varied
    #[arg(long, default_value = "go")]
    policy: String,
    #[command(flatten)]
    trial: TrialArgs,
}

#[derive(Debug, Args)]
struct TrialArgs {
    /// Names from `gmp-bench workloads` [default: those with a *]
    #[arg(long, value_delimiter = ',', value_parser = workloads::find, conflicts_with = "command")]
    workload: Vec<&'static Workload>,
    /// Divides every size by this [default: 10; 100 in threads mode or a debug build]
    #[arg(long, value_parser = setup::positive, conflicts_with = "command")]
    shrink: Option<usize>,
    #[command(flatten)]
    runtime: RuntimeArgs,
    /// Runs until every verdict is settled, or this time is used [default: 45 s, or none with --rounds]
    #[arg(long, value_name = "TIME", value_parser = setup::duration)]
    budget: Option<Duration>,
    /// Runs this many rounds, from 8 to 1000; beside --budget, at most this many
    #[arg(long, value_parser = setup::positive)]
    rounds: Option<usize>,
    /// The runs of each policy that come first, and are not counted [default: 1]
    #[arg(long, value_name = "RUNS", value_parser = |text: &str| text.trim().parse::<usize>())]
    warmup: Option<usize>,
    /// The difference that a verdict ignores, in percent [default: 3]
    #[arg(long, value_name = "PERCENT", value_parser = setup::percent)]
    margin: Option<f64>,
    #[command(flatten)]
    delivery: Delivery,
    #[command(flatten)]
    program: ProgramArgs,
}

pub(crate) fn ab(args: &AbArgs) -> Result<()> {
    let policies = [&args.a].into_iter().chain(&args.b).cloned();
    args.trial.run(&Vec::from_iter(policies), |_| {})
}

pub(crate) fn sweep(args: &SweepArgs) -> Result<()> {
    // `KEY=1,2` is as natural to type as `KEY 1,2`.
    let (key, attached) = match args.key.split_once('=') {
        Some((key, values)) => (key.trim(), Vec::from_iter(values.split(','))),
        None => (args.key.trim(), Vec::new()),
    };
    let values = attached
        .into_iter()
        .chain(args.values.iter().map(String::as_str));
    let values = Vec::from_iter(values.map(|value| value.trim().to_owned()));
    ensure!(
        !values.is_empty(),
        "{key:?} needs values, as in `sweep global-every 7,61,never`"
    );
    // Of two equal keys the last counts, so this also varies one that the baseline has.
    let baseline = args.policy.trim();
    let variants = values
        .iter()
        .map(|value| format!("{baseline},{key}={value}"));
    let policies = Vec::from_iter([baseline.to_owned()].into_iter().chain(variants));
    args.trial.run(&policies, |comparison| {
        (comparison.key, comparison.values) = (Some(key.to_owned()), values);
    })
}

impl TrialArgs {
    /// Compares the policies, lets `amend` add to the result, and delivers it.
    fn run(&self, policies: &[String], amend: impl FnOnce(&mut Comparison)) -> Result<()> {
        let candidates = policies.len() - 1;
        ensure!(
            candidates <= MAX_CANDIDATES,
            "at most {MAX_CANDIDATES} policies can be judged at once, not {candidates}"
        );
        // After `-- $UNSET`, a CI job would go on to judge our workloads in place of its program.
        let ends_with_dashes = std::env::args_os().last().is_some_and(|last| last == "--");
        ensure!(
            self.program.is_given() || !ends_with_dashes,
            "no command follows `--`"
        );
        self.delivery.check()?;
        let interrupt = Interrupt::catch(self.program.is_given())?;
        let rules = Rules {
            rounds: self.rounds,
            budget: self.budget,
            margin: self.margin,
            warm_up: self.warmup,
            stop: Arc::clone(&interrupt.flag),
        };
        let compared = if self.program.is_given() {
            self.program.compare(policies, self.runtime, &rules)
        } else {
            self.compare_here(policies, rules)
        };
        let delivered = compared.and_then(|mut comparison| {
            amend(&mut comparison);
            self.delivery.comparison(&comparison)
        });
        if interrupt.has_come() {
            if let Err(error) = delivered {
                print_to_stderr(format!("error: {error:#}"));
            }
            interrupt.die();
        }
        delivered
    }

    fn compare_here(&self, policies: &[String], rules: Rules) -> Result<Comparison> {
        let workloads = self.workload.iter().copied();
        let mut lab = Lab::new().workloads(workloads).rules(rules);
        for text in policies {
            let choice = parse_policy(text)?;
            let setup = self.runtime.with(&choice);
            lab = lab.runtime(choice.to_string(), move |builder| setup.build_on(builder));
        }
        if let Some(shrink) = self.shrink {
            lab = lab.shrink(shrink as u64);
        }
        lab.compare()
    }
}

fn parse_policy(text: &str) -> Result<Choice> {
    text.parse().map_err(|error| match error {
        SpecError::Preset(_) => {
            anyhow!("{error}. To run a program of your own, put `--` before it")
        }
        _ => anyhow!("in {text:?}: {error}"),
    })
}
