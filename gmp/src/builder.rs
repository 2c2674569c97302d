//! The standard composition: core, policy, monitor and poller.

use std::fmt;
use std::time::Duration;

use gmp_core::{BuildError, Mode, Monitor, Policy, Runnable, Runtime, Waker};
use gmp_policy::Go;
use gmp_sysmon::RuntimeMonitor;

/// Runs `work` as the first goroutine of a default runtime, then shuts that down.
///
/// # Panics
/// If `work` does, or if the runtime cannot be built.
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
#[must_use = "it starts nothing until `build`"]
pub struct Builder<Pol = Go>(gmp_core::Builder<Pol>);

impl Builder {
    /// The default settings.
    pub fn new() -> Self {
        Self(gmp_core::Builder::new(Go::tuned()).monitor(RuntimeMonitor::default()))
    }
}

impl<Pol: Policy<Runnable>> Builder<Pol> {
    /// Replaces the policy.
    pub fn policy<New: Policy<Runnable>>(self, policy: New) -> Builder<New> {
        Builder(self.0.policy(policy))
    }

    /// Replaces the monitor, which is a default [`RuntimeMonitor`].
    pub fn monitor(self, monitor: impl Monitor) -> Self {
        Self(self.0.monitor(monitor))
    }

    /// Leaves the monitor out. A goroutine then keeps its P until it waits or
    /// yields, and [`syscall`](crate::syscall) always hands the P off.
    pub fn no_monitor(self) -> Self {
        Self(self.0.no_monitor())
    }

    /// How many goroutines may run at once, up to [`MAX_PROCS`](crate::MAX_PROCS).
    /// The default follows the CPUs that affinity and container quota allow.
    pub fn procs(self, procs: usize) -> Self {
        Self(self.0.procs(procs))
    }

    /// The bytes reserved for each goroutine's stack, 256 KiB by default. Only
    /// the pages that it touches use memory.
    pub fn stack_size(self, bytes: usize) -> Self {
        Self(self.0.stack_size(bytes))
    }

    /// The most threads that run goroutines, 10,000 by default. At the limit
    /// work waits, and a goroutine that needs a thread to itself fails.
    pub fn max_threads(self, threads: usize) -> Self {
        Self(self.0.max_threads(threads))
    }

    /// How long a thread beyond the Ps' needs sleeps before it ends; 10 s by default.
    pub fn spare_thread_timeout(self, timeout: Duration) -> Self {
        Self(self.0.spare_thread_timeout(timeout))
    }

    /// How long shutdown waits with no goroutine ending before it leaks the
    /// rest; 1 s by default.
    pub fn shutdown_grace(self, grace: Duration) -> Self {
        Self(self.0.shutdown_grace(grace))
    }

    /// Demands a mode: `build` fails if it cannot be had. The default is private
    /// mode where that works, and threads mode elsewhere.
    pub fn mode(self, mode: Mode) -> Self {
        Self(self.0.mode(mode))
    }

    /// Chooses [`Mode::Shared`].
    ///
    /// # Safety
    /// As for [`gmp_core::Builder::share_thread_locals`]: no goroutine may carry
    /// anything that is tied to its thread across a call into gmp.
    pub unsafe fn share_thread_locals(self) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { self.0.share_thread_locals() })
    }

    /// Starts the runtime.
    ///
    /// # Errors
    /// A setting is out of range, the mode cannot be had, or the system refuses
    /// a thread or a descriptor.
    pub fn build(self) -> Result<Runtime, BuildError> {
        self.0.poller(gmp_netpoll::Poller::<Waker>::new()?).build()
    }
}

impl Default for Builder {
    fn default() -> Self {
        Self::new()
    }
}

impl<Pol> fmt::Debug for Builder<Pol> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
