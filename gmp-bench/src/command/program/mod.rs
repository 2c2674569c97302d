//! `ab` and `sweep` on the user's own program, with a new process for each run.
//!
//! The policy goes in through `GMP_POLICY`, as text: only the program knows which names it has
//! registered. Its runtimes answer through [`status`], so a run that ignored the policy is an error,
//! and not a comparison of the program with itself.

mod figure;
mod process;
mod run;
mod status;

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::{Args, ValueEnum};
use gmp::policy::Spec;
use gmp_bench::Comparison;
use gmp_bench::rounds::Rules;
use regex::Regex;

use self::run::Program;
use crate::RuntimeArgs;
use crate::setup::{self, Named};

#[derive(Debug, Args)]
#[command(next_help_heading = "For a program of your own")]
pub(crate) struct ProgramArgs {
    /// Judges the run's wall time, its CPU time, or both [default: wall, if nothing else is judged]
    #[arg(long, value_delimiter = ',', value_parser = Named::<Clock>::new(), requires = "command")]
    time: Vec<Clock>,
    /// Judges the number that is printed after this regex, or in its group; less is better
    #[arg(long, value_name = "PATTERN", value_parser = pattern, requires = "command")]
    minimize: Vec<Regex>,
    /// The same, where more is better. Each of the two can be repeated
    #[arg(long, value_name = "PATTERN", value_parser = pattern, requires = "command")]
    maximize: Vec<Regex>,
    /// A line that matches this regex is an error, as for wrk: 'Non-2xx|Socket errors'
    #[arg(long, value_name = "PATTERN", value_parser = pattern, requires = "command")]
    reject: Option<Regex>,
    /// COMMAND is a server: this shell command drives it once it is ready, and prints the numbers
    #[arg(long, value_name = "SHELL", value_parser = shell_line, requires = "command")]
    load: Option<String>,
    /// The server is ready once it prints this; --load finds the group in $ADDRESS
    #[arg(long, value_name = "PATTERN", value_parser = pattern, requires = "load")]
    #[arg(default_value = r"(?i)listening on (\S+)")]
    ready: Regex,
    /// The server is ready once this port of 127.0.0.1 accepts connections
    #[arg(long, value_parser = port, requires = "load", conflicts_with = "ready")]
    port: Option<u16>,
    /// A shell command to run before each run, as to clear a cache; it is not timed
    #[arg(long, value_name = "SHELL", value_parser = shell_line, requires = "command")]
    prepare: Option<String>,
    /// The longest that a run, a load, or a server's start may take
    #[arg(long, value_name = "TIME", value_parser = setup::duration, requires = "command")]
    #[arg(default_value = "60s")]
    timeout: Duration,
    /// Copies what the commands print to standard error; else it is shown only when a run fails
    #[arg(long, requires = "command")]
    show_output: bool,
    /// A program that is built on gmp, to run in place of the workloads
    #[arg(last = true, help_heading = None)]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Clock {
    Wall,
    Cpu,
}

/// A policy, as the program is told it and as the tables name it.
struct Side {
    name: String,
    /// The value of `GMP_POLICY`. `default` has none, and leaves the variable as it is.
    text: Option<String>,
}

impl ProgramArgs {
    pub(crate) fn is_given(&self) -> bool {
        !self.command.is_empty()
    }

    pub(crate) fn compare(
        &self,
        policies: &[String],
        runtime: RuntimeArgs,
        rules: &Rules,
    ) -> Result<Comparison> {
        ensure!(
            runtime.mode.is_none(),
            "--mode cannot reach COMMAND: only a program's code sets its mode"
        );
        self.check_measures()?;
        let sides = policies.iter().map(|text| Side::new(text));
        let sides = sides.collect::<Result<Vec<_>>>()?;
        let names = Vec::from_iter(sides.iter().map(|side| side.name.clone()));

        let program = [Program::new(self, sides, runtime.procs, &rules.stop)];
        let mut comparison = rules.compare(&names, &program)?;
        let [program] = program;
        program.describe_in(&mut comparison);
        let words = Vec::from_iter(self.command.iter().map(|word| word.to_string_lossy()));
        comparison.command = Some(match self.shell_line() {
            Some(line) => line.to_owned(),
            None => shlex::try_join(words.iter().map(AsRef::as_ref))?,
        });
        comparison.load.clone_from(&self.load);
        Ok(comparison)
    }

    fn check_measures(&self) -> Result<()> {
        let patterns = Vec::from_iter(self.patterns().map(|(pattern, _)| figure::name(pattern)));
        // A load that runs for a set time would take the same under any policy.
        ensure!(
            self.load.is_none() || !self.time.is_empty() || !patterns.is_empty(),
            "say what to judge the server by, as in `--maximize Requests/sec`; `--time wall` is the \
             time that the load takes, and `--time cpu` the server's meanwhile"
        );
        for (index, name) in patterns.iter().enumerate() {
            ensure!(
                !patterns[..index].contains(name),
                "{name:?} is judged twice"
            );
        }
        Ok(())
    }

    fn clocks(&self) -> Vec<Clock> {
        if self.time.is_empty() && self.patterns().next().is_none() {
            return vec![Clock::Wall];
        }
        let all = [Clock::Wall, Clock::Cpu].into_iter();
        Vec::from_iter(all.filter(|clock| self.time.contains(clock)))
    }

    /// Each pattern of a number, and whether higher is better.
    fn patterns(&self) -> impl Iterator<Item = (&Regex, bool)> {
        let gains = self.maximize.iter().map(|pattern| (pattern, true));
        gains.chain(self.minimize.iter().map(|pattern| (pattern, false)))
    }

    /// One word with spaces in it is for the shell, as in hyperfine, unless a file has that name.
    fn shell_line(&self) -> Option<&str> {
        let [word] = &self.command[..] else {
            return None;
        };
        let line = word.to_str()?;
        (line.contains(char::is_whitespace) && !Path::new(line).is_file()).then_some(line)
    }

    /// The program's file name, for the tables and for errors.
    fn name(&self) -> String {
        let first = self.command[0].to_string_lossy();
        let program = self.shell_line().and_then(|line| {
            // A line may begin by setting variables.
            line.split_whitespace().find(|word| !word.contains('='))
        });
        let program = program.unwrap_or(&first);
        program.rsplit('/').next().unwrap_or(program).to_owned()
    }
}

impl Side {
    fn new(text: &str) -> Result<Self> {
        let text = text.trim();
        // To the program an empty variable is as good as unset, so a shell's slip would go unnoticed.
        ensure!(!text.is_empty(), "a policy's name is empty");
        if text.eq_ignore_ascii_case("default") {
            let name = "default".to_owned();
            return Ok(Self { name, text: None });
        }
        let spec = text.parse::<Spec>();
        Ok(Self {
            name: spec.map_or_else(|_| text.to_owned(), |spec| spec.to_string()),
            text: Some(text.to_owned()),
        })
    }
}

fn pattern(text: &str) -> Result<Regex> {
    ensure!(!text.trim().is_empty(), "it is empty");
    Ok(Regex::new(text.trim())?)
}

fn shell_line(text: &str) -> Result<String> {
    match text.trim() {
        "" => bail!("it is empty"),
        line => Ok(line.to_owned()),
    }
}

fn port(text: &str) -> Result<u16> {
    Ok(text.trim().parse::<std::num::NonZeroU16>()?.get())
}
