//! The kinds of value that a key takes. Each reads what it prints.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use super::Step;

/// The most steps in an order.
const MAX_STEPS: usize = 32;

/// The text form of a `V`. It reads text that is trimmed and in lower case.
pub(super) trait Form<V> {
    fn read(&self, text: &str) -> Option<V>;
    fn print(&self, value: &V) -> String;
}

/// One of a few words.
pub(super) struct Words<V: 'static>(pub(super) &'static [(&'static str, V)]);

impl<V: Copy + PartialEq> Form<V> for Words<V> {
    fn read(&self, text: &str) -> Option<V> {
        Some(self.0.iter().find(|(word, _)| *word == text)?.1)
    }

    fn print(&self, value: &V) -> String {
        let word = self.0.iter().find(|(_, meaning)| meaning == value);
        word.map_or("", |(word, _)| word).to_owned()
    }
}

/// A word, or else the other form.
pub(super) struct Or<V: 'static, F>(pub(super) Words<V>, pub(super) F);

impl<V: Copy + PartialEq, F: Form<V>> Form<V> for Or<V, F> {
    fn read(&self, text: &str) -> Option<V> {
        self.0.read(text).or_else(|| self.1.read(text))
    }

    fn print(&self, value: &V) -> String {
        match self.0.print(value) {
            word if word.is_empty() => self.1.print(value),
            word => word,
        }
    }
}

/// A whole number.
pub(super) struct Number<V>(pub(super) RangeInclusive<V>);

impl<V: FromStr + Display + PartialOrd> Form<V> for Number<V> {
    fn read(&self, text: &str) -> Option<V> {
        text.parse().ok().filter(|number| self.0.contains(number))
    }

    fn print(&self, value: &V) -> String {
        value.to_string()
    }
}

/// A whole number, with or without its sign.
pub(super) struct Percent;

impl Form<usize> for Percent {
    fn read(&self, text: &str) -> Option<usize> {
        Number(0..=100).read(text.strip_suffix('%').unwrap_or(text).trim_end())
    }

    fn print(&self, percent: &usize) -> String {
        format!("{percent}%")
    }
}

/// A number and a unit.
pub(super) struct Time(pub(super) RangeInclusive<Duration>);

const UNITS: [(&str, u128); 4] = [
    ("s", 1_000_000_000),
    ("ms", 1_000_000),
    ("us", 1_000),
    ("ns", 1),
];

impl Form<Duration> for Time {
    fn read(&self, text: &str) -> Option<Duration> {
        let text = text.replace(['\u{b5}', '\u{3bc}'], "u");
        let (number, unit) = match text.find(char::is_alphabetic) {
            Some(at) => text.split_at(at),
            None if text == "0" => ("0", "s"),
            None => return None,
        };
        let (_, nanos) = UNITS.iter().find(|(name, _)| *name == unit)?;
        let seconds = number.trim_end().parse::<f64>().ok()? * *nanos as f64 / 1e9;
        Duration::try_from_secs_f64(seconds)
            .ok()
            .filter(|time| self.0.contains(time))
    }

    fn print(&self, time: &Duration) -> String {
        let fits = |(_, nanos): &&(_, u128)| time.as_nanos().is_multiple_of(*nanos);
        let (unit, nanos) = UNITS.iter().find(fits).expect("nanoseconds always fit");
        format!("{}{unit}", time.as_nanos() / nanos)
    }
}

impl Form<Option<Duration>> for Time {
    fn read(&self, text: &str) -> Option<Option<Duration>> {
        Form::<Duration>::read(self, text).map(Some)
    }

    fn print(&self, time: &Option<Duration>) -> String {
        self.print(&time.unwrap_or_default())
    }
}

/// Names of steps, joined by `+`.
pub(super) struct StepList;

impl Form<Vec<Step>> for StepList {
    fn read(&self, text: &str) -> Option<Vec<Step>> {
        if text == "none" {
            return Some(Vec::new());
        }
        let step = |name: &str| {
            Step::ALL
                .iter()
                .copied()
                .find(|step| step.name() == name.trim())
        };
        let steps: Vec<_> = text.split('+').map(step).collect::<Option<_>>()?;
        (steps.len() <= MAX_STEPS).then_some(steps)
    }

    fn print(&self, steps: &Vec<Step>) -> String {
        if steps.is_empty() {
            "none".to_owned()
        } else {
            Vec::from_iter(steps.iter().map(|step| step.name())).join("+")
        }
    }
}
