//! Which diagnostics are on, as the code and `GMP_DEBUG` say.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use gmp_core::Runtime;

use super::{hooks, schedtrace};

const KEYS: &str =
    "deadlock, events, latency, panicnames, record, scheddetail, schedtrace, sigquit, times";

/// What a runtime reports without being asked. See
/// [`Builder::diagnostics`](crate::Builder::diagnostics).
///
/// What is left unset here, `GMP_DEBUG` may set, as in `schedtrace=1000,sigquit=1`.
/// Each method names its key.
///
/// ```
/// let diagnostics = gmp::diag::Diagnostics::new().latency(true);
/// let runtime = gmp::Builder::new().diagnostics(diagnostics).build()?;
/// runtime.run(gmp::yield_now);
/// assert!(runtime.metrics().latency.quantile(0.99).is_some());
/// # Ok::<(), gmp::BuildError>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[must_use = "it changes nothing until it is given to a builder"]
pub struct Diagnostics {
    deadlock: Option<bool>,
    events: Option<bool>,
    latency: Option<bool>,
    panic_names: Option<bool>,
    scheddetail: Option<bool>,
    schedtrace: Option<Duration>,
    sigquit: Option<bool>,
    times: Option<bool>,
}

/// The keys of `GMP_DEBUG` that name a file. They are apart from [`Diagnostics`], which is `Copy`.
#[derive(Clone, Debug, Default)]
pub(crate) struct Files {
    pub(crate) record: Option<PathBuf>,
}

impl Files {
    fn of_key(&mut self, key: &str) -> Option<&mut Option<PathBuf>> {
        (key == "record").then_some(&mut self.record)
    }
}

impl Diagnostics {
    /// Leaves everything unset.
    pub fn new() -> Self {
        Self::default()
    }

    /// `deadlock`, on by default: [`Runtime::run`] panics when no goroutine can
    /// ever run again.
    pub fn deadlock(mut self, on: bool) -> Self {
        self.deadlock = Some(on);
        self
    }

    /// `events`: passes each [`Event`](super::Event) to the global `tracing`
    /// subscriber, under the targets `gmp::sched`, `gmp::steal`, `gmp::syscall`
    /// and `gmp::preempt`.
    pub fn events(mut self, on: bool) -> Self {
        self.events = Some(on);
        self
    }

    /// `latency`: fills [`Metrics::latency`](super::Metrics::latency) from the start.
    pub fn latency(mut self, on: bool) -> Self {
        self.latency = Some(on);
        self
    }

    /// `panicnames`, on by default: wraps the process's panic hook, once, so that
    /// a line names the goroutine first. A hook that is set later replaces it, and
    /// can use [`describe_current`](super::describe_current).
    pub fn panic_names(mut self, on: bool) -> Self {
        self.panic_names = Some(on);
        self
    }

    /// `scheddetail`: follows each [`schedtrace`](Self::schedtrace) line with one
    /// for each P, M and goroutine.
    pub fn scheddetail(mut self, on: bool) -> Self {
        self.scheddetail = Some(on);
        self
    }

    /// `schedtrace`, in milliseconds: prints a line about the scheduler on standard
    /// error each period. Zero prints none. It is Go's `GODEBUG=schedtrace`.
    #[doc(alias = "GODEBUG")]
    pub fn schedtrace(mut self, period: Duration) -> Self {
        self.schedtrace = Some(period);
        self
    }

    /// `sigquit`: from now on SIGQUIT prints a [`dump`](super::dump) on standard
    /// error, and no longer ends the process. Without the default feature of the
    /// same name, the runtime only warns that it cannot do so.
    pub fn sigquit(mut self, on: bool) -> Self {
        self.sigquit = Some(on);
        self
    }

    /// `times`: accounts for each goroutine's time from the start, so that
    /// [`times`](super::times) can tell where it went.
    pub fn times(mut self, on: bool) -> Self {
        self.times = Some(on);
        self
    }

    /// Sets what is still unset from the text of `GMP_DEBUG`, here and in `files`.
    pub(crate) fn or_parse(self, files: &mut Files, text: &str) -> Result<Self, String> {
        let mut all = self;
        // From the end, so that the last of two equal keys counts.
        for item in text.rsplit(',').filter(|item| !item.trim().is_empty()) {
            let (key, value) = item.split_once('=').unwrap_or((item, ""));
            let (key, value) = (&*key.trim().to_lowercase(), value.trim());
            if let Some(file) = files.of_key(key) {
                file.get_or_insert(parse_path(key, value)?);
                continue;
            }
            let switch = match key {
                "deadlock" => &mut all.deadlock,
                "events" => &mut all.events,
                "latency" => &mut all.latency,
                "panicnames" => &mut all.panic_names,
                "scheddetail" => &mut all.scheddetail,
                "sigquit" => &mut all.sigquit,
                "times" => &mut all.times,
                "schedtrace" => {
                    let wrong = |_| format!("{key} takes whole milliseconds, as in {key}=1000");
                    let period = Duration::from_millis(value.parse().map_err(wrong)?);
                    all.schedtrace.get_or_insert(period);
                    continue;
                }
                _ => return Err(format!("there is no key {key:?}; the keys are {KEYS}")),
            };
            switch.get_or_insert(match &*value.to_lowercase() {
                "1" | "on" | "true" => true,
                "0" | "off" | "false" => false,
                _ => return Err(format!("{key} takes 1 or 0, as in {key}=1")),
            });
        }
        Ok(all)
    }

    pub(crate) fn detects_deadlock(&self) -> bool {
        self.deadlock.unwrap_or(true)
    }

    pub(crate) fn start(&self, runtime: &mut Runtime) -> io::Result<()> {
        let inspector = runtime.inspector();
        if self.panic_names.unwrap_or(true) {
            hooks::name_goroutines_in_panics();
        }
        if self.sigquit == Some(true) {
            hooks::dump_on_sigquit()?;
        }
        if self.latency == Some(true) {
            inspector.measure_latency(true);
        }
        if self.times == Some(true) {
            inspector.measure_times(true);
        }
        if self.events == Some(true) {
            runtime.trace_events()?;
        }
        if let Some(period) = self.schedtrace.filter(|period| !period.is_zero()) {
            let detail = self.scheddetail == Some(true);
            schedtrace::start(runtime, period, detail)?;
        }
        Ok(())
    }
}

/// Unlike the other values, a path keeps its letter case.
fn parse_path(key: &str, value: &str) -> Result<PathBuf, String> {
    if value.is_empty() {
        return Err(format!("{key} takes the path of a file, as in {key}=FILE"));
    }
    // The variable was read lossily, so this would name another file than the one that was meant.
    if value.contains(char::REPLACEMENT_CHARACTER) {
        return Err(format!("{key} takes a path in UTF-8"));
    }
    Ok(value.into())
}
