//! From names on the command line to a runtime.

use std::ffi::OsStr;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use clap::builder::{EnumValueParser, PossibleValue, TypedValueParser};
use gmp::policy::Go;
use gmp::{BuildError, Builder, Mode, Runtime};
use gmp_bench::text::counted;

use crate::choice::Choice;

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(crate) enum ModeName {
    Private,
    Shared,
    Threads,
}

/// The settings of one runtime. `None` leaves the choice to gmp.
#[derive(Clone, Debug)]
pub(crate) struct Setup {
    pub(crate) mode: Option<ModeName>,
    pub(crate) procs: Option<usize>,
    pub(crate) policy: Choice,
}

impl Setup {
    pub(crate) fn build(&self) -> Result<Runtime, BuildError> {
        // Twice the workloads' limit leaves room for threads that are between
        // tasks, and still stops a runaway long before the system would.
        self.build_on(Builder::new().max_threads(2 * gmp_bench::THREAD_LIMIT as usize))
    }

    pub(crate) fn build_on(&self, mut builder: Builder) -> Result<Runtime, BuildError> {
        if let Some(procs) = self.procs {
            builder = builder.procs(procs);
        }
        builder = match self.mode {
            None => builder,
            Some(ModeName::Private) => builder.mode(Mode::Private),
            Some(ModeName::Threads) => builder.mode(Mode::Threads),
            // SAFETY: this command runs only the catalogue's workloads and the
            // scenes of `stress`, and none holds anything from a thread-local across a wait.
            Some(ModeName::Shared) => unsafe { builder.share_thread_locals() },
        };
        match &self.policy {
            Choice::Default => builder.build(),
            Choice::GoByHand => builder.policy(Go::new()).build(),
            Choice::Composed(spec) => builder.policy(spec.build()).build(),
        }
    }
}

/// Such as "private mode, 2 Ps".
pub(crate) fn describe(runtime: &Runtime) -> String {
    format!("{} mode, {}", runtime.mode(), counted(runtime.procs(), "P"))
}

/// How the command line spells a value.
pub(crate) fn name_of(value: &impl ValueEnum) -> String {
    value
        .to_possible_value()
        .expect("no value is hidden")
        .get_name()
        .to_owned()
}

/// Parses a whole number above zero.
pub(crate) fn positive(text: &str) -> Result<usize> {
    Ok(text.trim().parse::<std::num::NonZeroUsize>()?.get())
}

/// Parses `3` or `3%`, as 0.03.
pub(crate) fn percent(text: &str) -> Result<f64> {
    Ok(text.trim().trim_end_matches('%').trim().parse::<f64>()? / 100.0)
}

/// Parses a time above zero, such as `90s` or `5m`. A bare number is in seconds.
pub(crate) fn duration(text: &str) -> Result<Duration> {
    let text = text.trim().to_lowercase();
    let time = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds)?,
        Err(_) => humantime::parse_duration(&text)?,
    };
    ensure!(!time.is_zero(), "it must be above zero");
    Ok(time)
}

/// clap's parser for an enum, made blind to letter case and outer spaces.
#[derive(Clone, Debug)]
pub(crate) struct Named<T: ValueEnum + Clone + Send + Sync + 'static>(EnumValueParser<T>);

impl<T: ValueEnum + Clone + Send + Sync + 'static> Named<T> {
    pub(crate) fn new() -> Self {
        Self(EnumValueParser::new())
    }
}

impl<T: ValueEnum + Clone + Send + Sync + 'static> TypedValueParser for Named<T> {
    type Value = T;

    fn parse_ref(
        &self,
        command: &clap::Command,
        argument: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<T, clap::Error> {
        let clean = value.to_string_lossy().trim().to_lowercase();
        self.0.parse_ref(command, argument, clean.as_ref())
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        self.0.possible_values()
    }
}
