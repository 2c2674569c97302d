//! A schedule as a value, and as the text of `GMP_TEST_SEED`.
//!
//! It lists only the choices that differ from those of `testing::run`. Each is tied to a step of one
//! goroutine and not to a count of all steps, so most keep their meaning when another is removed.
//!
//! `s-1.3g2-2.5c1` says: after step 3 of G1, run G2; and at step 5 of G2, try case 1 first.
//! A schedule that stays too long for a line is named by how it was made instead: `7` is the random
//! walk of that seed, and `p7k40` is PCT with that seed, for a run of 40 choices.

use std::fmt;
use std::str::FromStr;

pub(super) const VARIABLE: &str = "GMP_TEST_SEED";

/// A goroutine of a test. They count from 1, in the order in which they are spawned.
pub(super) type Number = u32;

/// One step of one goroutine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Step {
    pub(super) goroutine: Number,
    pub(super) count: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Choice {
    /// This goroutine runs after the step.
    Run(Number),
    /// The step is the pick of a select, which tries this case first.
    Case(usize),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Schedule(pub(super) Vec<(Step, Choice)>);

/// What `GMP_TEST_SEED` may hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Seed {
    Number(u64),
    Pct { seed: u64, choices: u64 },
    Schedule(Schedule),
}

impl fmt::Display for Seed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let schedule = match self {
            Self::Number(number) => return write!(f, "{number}"),
            Self::Pct { seed, choices } => return write!(f, "p{seed}k{choices}"),
            Self::Schedule(schedule) => schedule,
        };
        f.write_str("s")?;
        for (step, choice) in &schedule.0 {
            write!(f, "-{}.{}", step.goroutine, step.count)?;
            match choice {
                Choice::Run(goroutine) => write!(f, "g{goroutine}")?,
                Choice::Case(case) => write!(f, "c{case}")?,
            }
        }
        Ok(())
    }
}

impl FromStr for Seed {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let value = value_in(text);
        let seed = if let Some(choices) = value.strip_prefix('s') {
            parse_schedule(choices).map(Self::Schedule)
        } else if let Some((seed, choices)) =
            value.strip_prefix('p').and_then(|v| v.split_once('k'))
        {
            let numbers = seed.parse().ok().zip(choices.parse().ok());
            numbers.map(|(seed, choices)| Self::Pct { seed, choices })
        } else if let Some(digits) = value.strip_prefix("0x") {
            u64::from_str_radix(digits, 16).ok().map(Self::Number)
        } else {
            value.parse().ok().map(Self::Number)
        };
        seed.ok_or("it must be a whole number below 2^64, or a report's schedule, such as s-1.3g2")
    }
}

/// Removes what comes along when a line is copied from a terminal, a log or a chat: the name, the
/// command, quotes, a full stop, and a line break in the middle.
fn value_in(text: &str) -> String {
    let text = text.to_ascii_lowercase();
    let after_name = text.rsplit(&VARIABLE.to_ascii_lowercase()).next();
    let value = after_name.and_then(|rest| rest.split("cargo").next());
    let is_kept = |c: &char| !c.is_whitespace() && !"'\"`‘’“”\\_".contains(*c);
    let value = String::from_iter(value.unwrap_or_default().chars().filter(is_kept));
    let value = value.trim_start_matches(['=', ':']);
    value.trim_end_matches(['.', ',', ';']).to_owned()
}

fn parse_schedule(text: &str) -> Option<Schedule> {
    let parse_one = |part: &str| {
        let (goroutine, rest) = part.split_once('.')?;
        let (count, choice) = match rest.split_once('g') {
            Some((count, next)) => (count, Choice::Run(next.parse().ok()?)),
            None => {
                let (count, case) = rest.split_once('c')?;
                (count, Choice::Case(case.parse().ok()?))
            }
        };
        let (goroutine, count) = (goroutine.parse().ok()?, count.parse().ok()?);
        Some((Step { goroutine, count }, choice))
    };
    if text.is_empty() {
        return Some(Schedule::default());
    }
    let choices = text.strip_prefix('-')?.split('-').map(parse_one);
    choices.collect::<Option<_>>().map(Schedule)
}
