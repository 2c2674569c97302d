//! The standard composition: core, policy, monitor and poller.

// Only to pass on the promise of `share_thread_locals`.
#![allow(unsafe_code)]

use std::fmt;
use std::io::Write;
use std::time::Duration;

use gmp_core::{BuildError, Mode, Monitor, Policy, Runnable, Runtime, Waker};
use gmp_policy::Go;
use gmp_sysmon::RuntimeMonitor;

use crate::diag::{Diagnostics, Files, open_recording};
use crate::settings;
use crate::time::VirtualClock;

/// Runs `work` as the first goroutine of a default runtime, then shuts that down.
///
/// ```
/// assert_eq!(gmp::run(|| 6 * 7), 42);
/// ```
///
/// # Panics
/// If `work` does, if the runtime cannot be built, or on a [deadlock](Runtime::run).
#[track_caller]
pub fn run<F, T>(work: F) -> T
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    match Builder::new().build() {
        Ok(runtime) => runtime.run(work),
        Err(error) => panic!("{error}"),
    }
}

/// Sets up a [`Runtime`] with a monitor and a network poller.
///
/// ```
/// let runtime = gmp::Builder::new().procs(2).stack_size(1 << 20).build()?;
/// assert_eq!(runtime.run(|| 6 * 7), 42);
/// # Ok::<(), gmp::BuildError>(())
/// ```
///
/// What the code leaves unset, the environment may set. Letter case and spaces
/// round a value do not matter, and an empty variable is as good as unset.
///
/// | variable | stands in for | example |
/// |---|---|---|
/// | `GMP_PROCS` | [`procs`](Self::procs) | `4` |
/// | `GMP_POLICY` | [`policy`](Self::policy), as a [`Spec`](crate::policy::Spec) or a [registered](crate::policy::register) name | `go,steal=one` |
/// | `GMP_DEBUG` | [`diagnostics`](Self::diagnostics), key by key, and [`record`](Self::record) | `schedtrace=1000,sigquit=1` |
///
/// `gmp-bench ab` also sets `GMP_STATUS`, to a file to which each runtime appends its policy and its
/// counters.
#[must_use = "it starts nothing until `build`"]
pub struct Builder<Pol = Go> {
    core: gmp_core::Builder<Pol>,
    in_code: SetInCode,
}

/// The choices that the code has made, and that the environment cannot change.
#[derive(Clone, Copy, Default)]
struct SetInCode {
    policy: bool,
    procs: bool,
    record: bool,
    diagnostics: Diagnostics,
}

impl Builder {
    /// The default settings.
    pub fn new() -> Self {
        Self {
            core: gmp_core::Builder::new(Go::tuned()).monitor(RuntimeMonitor::default()),
            in_code: SetInCode::default(),
        }
    }
}

impl<Pol: Policy<Runnable>> Builder<Pol> {
    /// Replaces the policy, which is `GMP_POLICY` or else [`Go::tuned`].
    pub fn policy<New: Policy<Runnable>>(mut self, policy: New) -> Builder<New> {
        self.in_code.policy = true;
        self.map(|core| core.policy(policy))
    }

    /// Replaces the monitor, which is a default [`RuntimeMonitor`].
    pub fn monitor(self, monitor: impl Monitor) -> Self {
        self.map(|core| core.monitor(monitor))
    }

    /// Leaves the monitor out. A goroutine then keeps its P until it waits or
    /// yields, and [`syscall`](crate::syscall) always hands the P off.
    pub fn no_monitor(self) -> Self {
        self.map(|core| core.no_monitor())
    }

    /// Puts its goroutines on a time of their own, which `clock` moves, as in a simulation. It then
    /// has one P and no monitor. For a test, see [`testing`](crate::testing).
    pub fn virtual_clock(self, clock: impl VirtualClock) -> Self {
        (self.procs(1)).map(|core| core.no_monitor().virtual_clock(clock))
    }

    /// How many goroutines may run at once, up to [`MAX_PROCS`](crate::MAX_PROCS).
    /// The default is `GMP_PROCS`, or else follows the CPUs that affinity and
    /// container quota allow. It is Go's `GOMAXPROCS`.
    #[doc(alias = "GOMAXPROCS")]
    pub fn procs(mut self, procs: usize) -> Self {
        self.in_code.procs = true;
        self.map(|core| core.procs(procs))
    }

    /// The bytes reserved for each goroutine's stack, 256 KiB by default. Only
    /// the pages that it touches use memory.
    pub fn stack_size(self, bytes: usize) -> Self {
        self.map(|core| core.stack_size(bytes))
    }

    /// Makes stacks for this many goroutines in [`build`](Self::build), and keeps them while the runtime
    /// lives, up to [`MAX_RESERVE`](crate::MAX_RESERVE).
    ///
    /// A goroutine that finds no free stack waits while one is made, which in private mode takes about
    /// as long as starting a thread. Reserve stacks where a first burst must be as quick as a later one.
    /// Each holds the memory of a parked goroutine, and other runtimes may borrow them.
    ///
    /// ```
    /// let runtime = gmp::Builder::new().reserve(1000).build()?;
    /// assert!(runtime.metrics().slots >= 1000);
    /// # Ok::<(), gmp::BuildError>(())
    /// ```
    pub fn reserve(self, goroutines: usize) -> Self {
        self.map(|core| core.reserve(goroutines))
    }

    /// The most threads that run goroutines, 10,000 by default. At the limit
    /// work waits, and a goroutine that needs a thread to itself fails. Go's twin is
    /// `debug.SetMaxThreads`.
    #[doc(alias = "SetMaxThreads")]
    pub fn max_threads(self, threads: usize) -> Self {
        self.map(|core| core.max_threads(threads))
    }

    /// How long a thread beyond the Ps' needs sleeps before it ends; 10 s by default.
    pub fn spare_thread_timeout(self, timeout: Duration) -> Self {
        self.map(|core| core.spare_thread_timeout(timeout))
    }

    /// How long shutdown waits with no goroutine ending before it leaks the
    /// rest; 1 s by default.
    pub fn shutdown_grace(self, grace: Duration) -> Self {
        self.map(|core| core.shutdown_grace(grace))
    }

    /// What the runtime reports without being asked.
    pub fn diagnostics(mut self, diagnostics: Diagnostics) -> Self {
        self.in_code.diagnostics = diagnostics;
        self
    }

    /// Records what the goroutines do until the runtime is dropped, for `gmp-bench sim` to replay
    /// under other policies and numbers of Ps. `GMP_DEBUG=record=FILE` does the same.
    ///
    /// A thread of its own writes a [step log](crate::diag::steplog) to `output` every 10 ms, so
    /// that needs no buffer. If it falls 8 MiB behind, steps are left out, and the log says how
    /// many. An error ends the log. Either gives a warning, and neither holds up a goroutine.
    /// Dropping the runtime waits for the last write, however long `output` blocks.
    ///
    /// ```
    /// use std::fs::File;
    /// use gmp::diag::steplog::{Action, Entry, Reader};
    ///
    /// # let folder = tempfile::tempdir()?;
    /// # let path = folder.path().join("run.gmp");
    /// let runtime = gmp::Builder::new().record(File::create(&path)?).build()?;
    /// runtime.run(gmp::yield_now);
    /// drop(runtime);
    ///
    /// let mut entries = Reader::new(File::open(&path)?)?.flatten();
    /// assert!(entries.any(|e| matches!(e, Entry::Step(step) if step.action == Action::Yield)));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn record(mut self, output: impl Write + Send + 'static) -> Self {
        self.in_code.record = true;
        self.map(|core| core.record(output))
    }

    /// Demands a mode: `build` fails if it cannot be had. The default is private
    /// mode where that works, and threads mode elsewhere.
    pub fn mode(self, mode: Mode) -> Self {
        self.map(|core| core.mode(mode))
    }

    /// Chooses [`Mode::Shared`].
    ///
    /// # Safety
    /// A goroutine may change thread at any call into gmp that can wait, `spawn` and
    /// `checkpoint` included. No goroutine, nor any library that it uses, may carry across such a
    /// call anything that it got from a thread-local or that is tied to its thread. Nor may one
    /// function use a thread-local on both sides of such a call, inlined code included.
    pub unsafe fn share_thread_locals(self) -> Self {
        // SAFETY: the caller's promise.
        self.map(|core| unsafe { core.share_thread_locals() })
    }

    /// Starts the runtime.
    ///
    /// # Errors
    /// A setting is out of range, a variable has a value that means nothing, the
    /// mode cannot be had, or the system refuses a thread or a descriptor.
    pub fn build(self) -> Result<Runtime, BuildError> {
        let Self { core, in_code } = self;
        let mut files = Files::default();
        let diagnostics = settings::diagnostics(in_code.diagnostics, &mut files)?;
        let mut core = core.detect_deadlock(diagnostics.detects_deadlock());
        if !in_code.procs
            && let Some(procs) = settings::procs()?
        {
            core = core.procs(procs);
        }
        // A policy from the environment has another type than `Pol`, so each arm builds.
        let from_environment = if in_code.policy {
            None
        } else {
            settings::policy()?
        };
        if let Some(path) = files.record.filter(|_| !in_code.record) {
            core = core.record(settings::explain_debug(open_recording(&path))?);
        }
        let mut runtime = match from_environment {
            // The code has set no policy, so this only tells the compiler that it is the default.
            Some(start) => start(core.policy(Go::tuned()))?,
            None => start(core)?,
        };
        if let Some(file) = settings::status_file()? {
            crate::diag::status::start(&mut runtime, file, in_code.policy)?;
        }
        diagnostics.start(&mut runtime)?;
        Ok(runtime)
    }

    fn map<New>(
        self,
        change: impl FnOnce(gmp_core::Builder<Pol>) -> gmp_core::Builder<New>,
    ) -> Builder<New> {
        Builder {
            core: change(self.core),
            in_code: self.in_code,
        }
    }
}

pub(crate) fn start(core: gmp_core::Builder<impl Policy<Runnable>>) -> Result<Runtime, BuildError> {
    core.poller(gmp_netpoll::Poller::<Waker>::new()?).build()
}

impl Default for Builder {
    fn default() -> Self {
        Self::new()
    }
}

impl<Pol> fmt::Debug for Builder<Pol> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.core.fmt(f)
    }
}
