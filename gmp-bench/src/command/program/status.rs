//! What a program's runtimes write to `GMP_STATUS`. gmp's `diag/status.rs` describes the file.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::str::FromStr;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use gmp::Counters;
use nix::sys::signal::kill;
use nix::unistd::Pid;

const FORMAT_VERSION: u32 = 1;
/// How often a runtime writes a line.
const PERIOD: Duration = Duration::from_millis(10);
/// How long to wait for one that has fallen silent, as when its process is stopped.
const PATIENCE: Duration = Duration::from_secs(2);

/// The last line of each runtime, in the order in which they started.
#[derive(Default)]
pub(super) struct Status(pub(super) Vec<Runtime>);

pub(super) struct Runtime {
    process: u32,
    id: u64,
    /// How many lines it has written.
    lines: usize,
    pub(super) mode: String,
    pub(super) procs: usize,
    pub(super) is_debug_build: bool,
    pub(super) policy: String,
    policy_in_code: bool,
    /// The value of `GMP_POLICY` that it saw, escaped.
    variable: String,
    process_cpu: Duration,
    counters: Counters,
    /// Whether it was shut down, so that its counters are final.
    pub(super) has_ended: bool,
}

impl Status {
    pub(super) fn read(path: &Path) -> Result<Self> {
        let bytes = std::fs::read(path).context("cannot read the file of GMP_STATUS")?;
        let (mut runtimes, mut places) = (Vec::<Runtime>::new(), HashMap::new());
        // The last line may be in the middle of being written.
        let text = String::from_utf8_lossy(&bytes);
        for line in text
            .split_inclusive('\n')
            .filter(|line| line.ends_with('\n'))
        {
            let runtime =
                Runtime::parse(line).context("cannot read what it wrote to GMP_STATUS")?;
            let place = places.entry((runtime.process, runtime.id));
            match *place.or_insert(runtimes.len()) {
                place if place == runtimes.len() => runtimes.push(runtime),
                place => {
                    let lines = runtimes[place].lines + 1;
                    runtimes[place] = Runtime { lines, ..runtime };
                }
            }
        }
        Ok(Self(runtimes))
    }

    /// As `read`, but waits until each living runtime has told all that it did before this call. Its
    /// next line may have been made already, so that takes two.
    pub(super) fn read_up_to_date(path: &Path) -> Result<Self> {
        let (start, first) = (Instant::now(), Self::read(path)?);
        let is_behind = |(then, now): (&Runtime, &Runtime)| {
            let is_alive = || kill(Pid::from_raw(now.process as i32), None).is_ok();
            now.lines < then.lines + 2 && !now.has_ended && is_alive()
        };
        loop {
            thread::sleep(PERIOD);
            let status = Self::read(path)?;
            if !first.0.iter().zip(&status.0).any(is_behind) || start.elapsed() > PATIENCE {
                return Ok(status);
            }
        }
    }

    /// Keeps the runtimes that took `text` from `GMP_POLICY`, or all if there is no text. Returns the
    /// others.
    pub(super) fn keep_those_under(&mut self, text: Option<&str>) -> Result<Vec<Runtime>> {
        ensure!(
            !self.0.is_empty(),
            "it started no gmp runtime that reported, so the policy had no effect. The program must \
             call `gmp::run` or use `gmp::Builder`, of a gmp that knows GMP_STATUS, and whatever \
             starts it must pass on the environment"
        );
        let Some(text) = text else {
            return Ok(Vec::new());
        };
        let text = text.escape_debug().to_string();
        let obeys = |runtime: &Runtime| !runtime.policy_in_code && runtime.variable == text;
        let others: Vec<_>;
        (self.0, others) = self.0.drain(..).partition(obeys);
        if !self.0.is_empty() {
            return Ok(others);
        }
        match others.iter().find(|runtime| !runtime.policy_in_code) {
            Some(Runtime { variable, .. }) => bail!(
                "its runtime saw GMP_POLICY=\"{variable}\", so something that starts it changes that \
                 variable"
            ),
            None => bail!(
                "it sets its own policy, \"{}\", and so ignores GMP_POLICY. Drop its call of \
                 `Builder::policy`; `gmp::policy::register` gives that policy a name to compare",
                others[0].policy
            ),
        }
    }

    /// The sum of the counters, less what they were at `earlier`.
    pub(super) fn counters_since(&self, earlier: &Self) -> Counters {
        let mut total = Counters::default();
        for now in &self.0 {
            let mut runtimes = earlier.0.iter();
            let then = runtimes.find(|then| (then.process, then.id) == (now.process, now.id));
            let (now, then) = (
                now.counters,
                then.map(|then| then.counters).unwrap_or_default(),
            );
            total.steals += now.steals.saturating_sub(then.steals);
            total.failed_steals += now.failed_steals.saturating_sub(then.failed_steals);
            total.global_takes += now.global_takes.saturating_sub(then.global_takes);
            total.wake_ups += now.wake_ups.saturating_sub(then.wake_ups);
        }
        total
    }

    /// The CPU time that the runtimes' processes have used since `earlier`.
    pub(super) fn cpu_since(&self, earlier: &Self) -> Duration {
        let then = earlier.cpu_by_process();
        let used = |(process, now): (u32, Duration)| {
            now.saturating_sub(then.get(&process).copied().unwrap_or_default())
        };
        self.cpu_by_process().into_iter().map(used).sum()
    }

    pub(super) fn processes(&self) -> usize {
        self.cpu_by_process().len()
    }

    fn cpu_by_process(&self) -> BTreeMap<u32, Duration> {
        let mut latest = BTreeMap::<u32, Duration>::new();
        for runtime in &self.0 {
            let cpu = latest.entry(runtime.process).or_default();
            *cpu = runtime.process_cpu.max(*cpu);
        }
        latest
    }
}

impl Runtime {
    fn parse(line: &str) -> Result<Self> {
        let version: u32 = field(line, "version")?;
        ensure!(
            version == FORMAT_VERSION,
            "it has format version {version}, and this gmp-bench reads {FORMAT_VERSION}; install the \
             gmp-bench that goes with the program's gmp"
        );
        let mut counters = Counters::default();
        counters.steals = field(line, "steals")?;
        counters.failed_steals = field(line, "failed_steals")?;
        counters.global_takes = field(line, "global_takes")?;
        counters.wake_ups = field(line, "wake_ups")?;
        Ok(Self {
            process: field(line, "process")?,
            id: field(line, "runtime")?,
            lines: 1,
            mode: field(line, "mode")?,
            procs: field(line, "procs")?,
            is_debug_build: field(line, "debug_build")?,
            policy: field(line, "policy")?,
            policy_in_code: field(line, "policy_in_code")?,
            variable: field(line, "GMP_POLICY")?,
            process_cpu: Duration::from_micros(field(line, "process_cpu_us")?),
            counters,
            has_ended: field(line, "ended")?,
        })
    }
}

fn field<T: FromStr>(line: &str, key: &str) -> Result<T> {
    let mut fields = line.trim_end_matches('\n').split('\t');
    let value = fields.find_map(|field| field.strip_prefix(key)?.strip_prefix('='));
    let value = value.and_then(|value| value.parse().ok());
    value.with_context(|| format!("a line has no valid `{key}`"))
}
