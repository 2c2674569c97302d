//! One run of a program: to its end, or as a server under a load.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use gmp_bench::rounds::{Sample, Subject};
use gmp_bench::text::counted;
use gmp_bench::{Comparison, Measure, Metric};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use regex::Regex;
use tempfile::NamedTempFile;

use super::process::{self, Exit, Filter, Process, printable};
use super::status::Status;
use super::{Clock, ProgramArgs, Side, figure};

/// How soon a signal, a timeout or a server's readiness is noticed.
const POLL_PERIOD: Duration = Duration::from_millis(20);
/// The filters of a process's output. Those of the numbers follow.
const REJECTED: usize = 0;
const READY: usize = 1;
const NUMBERS: usize = 2;

pub(super) struct Program<'a> {
    args: &'a ProgramArgs,
    name: String,
    sides: Vec<Side>,
    procs: Option<usize>,
    stop: &'a AtomicBool,
    filters: Vec<Filter>,
    /// The mode and the Ps of the first runtime of the first run.
    setting: OnceCell<(String, usize)>,
    /// By topic, so that each is said once.
    notes: RefCell<BTreeMap<String, String>>,
}

impl Subject for Program<'_> {
    fn name(&self) -> &str {
        &self.name
    }

    fn run(&self, policy: usize) -> Result<Sample> {
        if let Some(line) = &self.args.prepare {
            let prepared = self.start(shell(line));
            let prepared = prepared.and_then(|mut process| self.finish(&mut process, None));
            prepared.context("--prepare")?;
        }
        // With a file for each run, a straggler of an earlier one cannot speak for this one.
        let status = NamedTempFile::with_prefix("gmp-status-");
        let status = status.context("cannot make a temporary file")?;
        let side = &self.sides[policy];
        let (mut sample, printer) = match &self.args.load {
            None => self.run_to_end(side, status.path())?,
            Some(load) => self.run_under(load, side, status.path())?,
        };
        sample.figures = self.figures(&sample, &printer)?;
        Ok(sample)
    }
}

impl<'a> Program<'a> {
    pub(super) fn new(
        args: &'a ProgramArgs,
        sides: Vec<Side>,
        procs: Option<usize>,
        stop: &'a AtomicBool,
    ) -> Self {
        process::adopt_orphans();
        let matching = |pattern: Option<Regex>| -> Filter {
            Arc::new(move |line| pattern.as_ref().is_some_and(|it| it.is_match(line)))
        };
        let ready = args.load.as_ref().map(|_| args.ready.clone());
        let mut filters = vec![matching(args.reject.clone()), matching(ready)];
        for (pattern, _) in args.patterns() {
            let pattern = pattern.clone();
            filters.push(Arc::new(move |line| figure::find(&pattern, line).is_some()));
        }
        Self {
            args,
            name: args.name(),
            sides,
            procs,
            stop,
            filters,
            setting: OnceCell::new(),
            notes: RefCell::default(),
        }
    }

    /// Adds what the runs have shown of the program.
    pub(super) fn describe_in(self, comparison: &mut Comparison) {
        (comparison.mode, comparison.procs) = self.setting.into_inner().unwrap_or_default();
        comparison.notes = Vec::from_iter(self.notes.into_inner().into_values());
    }

    fn run_to_end(&self, side: &Side, status: &Path) -> Result<(Sample, Process)> {
        let cpu_before = cpu_of_children()?;
        let mut process = self.start_program(side, status)?;
        let exit = self.finish(&mut process, None)?;
        let status = self.check(side, Status::read(status)?)?;
        if !status.0.iter().all(|runtime| runtime.has_ended) {
            let note = "The program ends without shutting its runtime down, so the counters miss up \
                        to its last 10 ms.";
            self.note("counters", note);
        }
        let sample = Sample {
            wall: exit.wall,
            cpu: cpu_of_children()?.saturating_sub(cpu_before),
            counters: status.counters_since(&Status::default()),
            ..Sample::default()
        };
        Ok((sample, process))
    }

    /// Only what the server does during the load counts, and not its start or its end.
    fn run_under(&self, load: &str, side: &Side, status: &Path) -> Result<(Sample, Process)> {
        let port = (self.args.port).map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
        if let Some(port) = port.filter(accepts) {
            bail!("another program listens on {port}, and the load would measure that one");
        }
        let mut server = self.start_program(side, status)?;
        let address = self.await_ready(&mut server, port)?;
        let before = Status::read_up_to_date(status)?;

        let mut command = shell(load);
        command.env("ADDRESS", address);
        let mut load = self.start(command).context("the load")?;
        let finished = self.finish(&mut load, Some(&mut server));
        let after = Status::read_up_to_date(status)?;
        // A server that has crashed fails the load too, and is the cause.
        self.ensure_alive(&mut server, "during the load")?;
        let exit = finished.context("the load")?;
        let after = self.check(side, after)?;
        server.end();
        self.ensure_accepted(&server)?;

        self.note(
            "counters",
            "Wall time is the load's. CPU time and counters are the server's, during the load.",
        );
        let sample = Sample {
            wall: exit.wall,
            cpu: after.cpu_since(&before),
            counters: after.counters_since(&before),
            ..Sample::default()
        };
        if sample.counters == gmp::Counters::default() {
            let note = "In a run, the server's scheduler counted nothing. Does the load reach it?";
            self.note("idle", note);
        }
        Ok((sample, load))
    }

    /// Returns the server's address, as far as it is known.
    fn await_ready(&self, server: &mut Process, port: Option<SocketAddr>) -> Result<String> {
        let pattern = &self.args.ready;
        loop {
            if let Some(port) = port.filter(accepts) {
                return Ok(port.to_string());
            }
            if let Some(line) = server.found(READY).filter(|_| port.is_none()) {
                let group = pattern.captures(&line).and_then(|found| found.get(1));
                return Ok(group.map_or("", |group| group.as_str()).to_owned());
            }
            server.wait(POLL_PERIOD)?;
            self.ensure_alive(server, "before it was ready")?;
            if server.age() > self.args.timeout {
                let sign = match port {
                    Some(port) => format!("accepted no connection on {port}"),
                    None => format!("printed no line that matches `{pattern}`"),
                };
                let timeout = self.args.timeout;
                let cause = format!(
                    "the server {sign} within {timeout:?}; see --ready, --port and --timeout"
                );
                return Err(failure(server, cause));
            }
        }
    }

    fn start_program(&self, side: &Side, status: &Path) -> Result<Process> {
        let words = &self.args.command;
        let mut command = self.args.shell_line().map_or_else(
            || {
                let mut command = Command::new(&words[0]);
                command.args(&words[1..]).stdin(Stdio::null());
                command
            },
            shell,
        );
        command.env("GMP_STATUS", std::path::absolute(status)?);
        command.envs(side.text.as_ref().map(|text| ("GMP_POLICY", text)));
        command.envs(self.procs.map(|procs| ("GMP_PROCS", procs.to_string())));
        if self.args.load.is_some() {
            // Some servers end when their input does.
            command.stdin(Stdio::piped());
        }
        self.start(command)
    }

    fn start(&self, command: Command) -> Result<Process> {
        let program = command.get_program().to_string_lossy().into_owned();
        Process::start(command, &self.filters, self.args.show_output).map_err(|error| {
            let cause = match error.kind() {
                ErrorKind::NotFound if program.contains('=') => {
                    "to set a variable, begin with `env`"
                }
                ErrorKind::NotFound if program.contains('/') => {
                    return anyhow!("cannot start `{program}`: {error}");
                }
                ErrorKind::NotFound if Path::new(&program).is_file() => {
                    &format!("it is not on PATH; for the file in this folder, write ./{program}")
                }
                ErrorKind::NotFound => "it is not on PATH",
                _ => &error.to_string(),
            };
            anyhow!("cannot start `{program}`: {cause}")
        })
    }

    /// Waits for a process to end well. It gives up early if the `server` that it drives has ended.
    fn finish(&self, process: &mut Process, mut server: Option<&mut Process>) -> Result<Exit> {
        let timeout = self.args.timeout;
        let exit = loop {
            if let Some(exit) = process.wait(POLL_PERIOD)? {
                break exit;
            }
            ensure!(!self.stop.load(Relaxed), "interrupted");
            if let Some(server) = &mut server {
                ensure!(
                    server.wait(Duration::ZERO)?.is_none(),
                    "the server has ended"
                );
            }
            if process.age() > timeout {
                let or_load = self
                    .args
                    .load
                    .as_ref()
                    .map_or(", or --load for a server", |_| "");
                let cause = format!("it did not end within {timeout:?}; see --timeout{or_load}");
                return Err(failure(process, cause));
            }
        };
        if !exit.status.success() {
            return Err(failure(process, format!("it failed ({})", exit.status)));
        }
        process.end();
        self.ensure_accepted(process)?;
        Ok(exit)
    }

    fn ensure_alive(&self, server: &mut Process, when: &str) -> Result<()> {
        ensure!(!self.stop.load(Relaxed), "interrupted");
        match server.wait(Duration::ZERO)? {
            None => Ok(()),
            Some(Exit { status, .. }) => Err(failure(
                server,
                format!("the server ended {when} ({status})"),
            )),
        }
    }

    fn ensure_accepted(&self, process: &Process) -> Result<()> {
        match process.found(REJECTED) {
            None => Ok(()),
            Some(line) => bail!("--reject matches the line \"{}\"", printable(line.trim())),
        }
    }

    /// Makes sure that the run was under the policy and on the Ps that it was given. Returns the
    /// runtimes that were.
    fn check(&self, side: &Side, mut status: Status) -> Result<Status> {
        let others = status.keep_those_under(side.text.as_deref())?;
        let mut runtimes = status.0.iter();
        let first = runtimes.find(|runtime| self.procs.is_none_or(|procs| runtime.procs == procs));
        let first = first.with_context(|| {
            let procs = counted(status.0[0].procs, "P");
            format!("it ran on {procs} in spite of --procs, so it sets that number itself")
        })?;
        self.setting
            .get_or_init(|| (first.mode.clone(), first.procs));

        if first.is_debug_build {
            self.note(
                "build",
                "The program is a debug build, so its figures mean little; use --release.",
            );
        }
        if side.text.is_none() {
            self.note("default", format!("`default` is {}.", first.policy));
        }
        if let runtimes @ 2.. = status.0.len() {
            let processes = match status.processes() {
                1 => String::new(),
                processes => format!(", in {processes} processes"),
            };
            let note = format!("The counters are the sum of {runtimes} runtimes{processes}.");
            self.note("runtimes", note);
        }
        if let Some(other) = others.first() {
            let (count, policy) = (counted(others.len(), "runtime"), &other.policy);
            let note = format!(
                "Not compared, and not counted: {count} with a fixed policy, such as {policy}."
            );
            self.note("runtimes, others", note);
        }
        Ok(status)
    }

    /// What is judged: the clocks, then the numbers that `printer` printed.
    fn figures(&self, sample: &Sample, printer: &Process) -> Result<Vec<(Measure, f64)>> {
        let millis = |time: Duration| time.as_secs_f64() * 1e3;
        let mut figures = Vec::from_iter(self.args.clocks().iter().map(|clock| match clock {
            Clock::Wall => (Metric::TotalMillis.into(), millis(sample.wall)),
            Clock::Cpu => (Metric::CpuMillis.into(), millis(sample.cpu)),
        }));
        for (index, (pattern, higher_is_better)) in self.args.patterns().enumerate() {
            let line = printer.found(NUMBERS + index).unwrap_or_default();
            let Some(found) = figure::find(pattern, &line) else {
                let who = self.args.load.as_ref().map_or("it", |_| "the load");
                let place = if pattern.captures_len() > 1 {
                    "in the group of"
                } else {
                    "after"
                };
                bail!(
                    "{who} printed no number {place} `{pattern}`{}",
                    printer.last_words()
                );
            };
            let name = figure::name(pattern);
            let line = printable(&Vec::from_iter(line.split_whitespace()).join(" "));
            self.note(
                format!("read {index}"),
                format!("{name} is read from a line such as \"{line}\"."),
            );
            let unit = found
                .unit
                .map_or_else(|| name.to_owned(), |unit| format!("{name}, {unit}"));
            let measure = if higher_is_better {
                Measure::higher_is_better(unit)
            } else {
                Measure::lower_is_better(unit)
            };
            figures.push((measure, found.value));
        }
        Ok(figures)
    }

    fn note(&self, topic: impl Into<String>, note: impl Into<String>) {
        let mut notes = self.notes.borrow_mut();
        notes.entry(topic.into()).or_insert_with(|| note.into());
    }
}

/// Ends the process, and adds what it printed last to `cause`.
fn failure(process: &mut Process, cause: String) -> anyhow::Error {
    process.end();
    anyhow!("{cause}{}", process.last_words())
}

fn shell(line: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", line]).stdin(Stdio::null());
    command
}

fn accepts(address: &SocketAddr) -> bool {
    TcpStream::connect_timeout(address, Duration::from_secs(1)).is_ok()
}

/// That of all the descendants that have ended and been waited for.
fn cpu_of_children() -> Result<Duration> {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    let micros = (usage.user_time() + usage.system_time()).num_microseconds();
    Ok(Duration::from_micros(micros as u64))
}
