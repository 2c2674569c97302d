//! Plugs the monitor into a gmp scheduler: ask, retake, suspend.

mod hogs;
#[allow(unsafe_code)]
mod host;

use std::any::Any;
use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use gmp_core::monitor::{Duty, Monitor, Watched, Worker};

use self::host::{Machine, RuntimeHost};
use crate::backoff::SHORTEST_SLEEP;
use crate::config::LONGEST_SETTING;
use crate::{Config, Sysmon};

/// Nothing is scheduled during a slice, so a stall must be longer than a few.
const SLICES_PER_STALL: u32 = 4;

/// The [`Monitor`] of one gmp runtime.
///
/// It asks a goroutine that has used its slice to yield, gives the P of one that blocks or does
/// not answer to another thread, and suspends a thread that goes on computing without a P. It also
/// polls a neglected network, and keeps the default number of Ps at the number of CPUs.
///
/// ```
/// use std::time::Duration;
/// use gmp_sysmon::{Config, RuntimeMonitor};
///
/// let patient = RuntimeMonitor::new(Config::default().grace(Duration::from_millis(1)));
/// let builder = gmp_core::Builder::new(gmp_policy::Go::new()).monitor(patient);
/// builder.procs(1).build()?.run(|| {
///     let child = gmp_core::spawn(|| ());
///     while !child.is_finished() {} // Only the monitor lets the child run.
/// });
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[doc(alias = "sysmon")]
pub struct RuntimeMonitor {
    config: Config,
    suspends: bool,
    wakes_successors: bool,
    sysmon: OnceLock<Sysmon<Machine>>,
    progress: Arc<AtomicU64>,
}

impl RuntimeMonitor {
    /// It ends no slice sooner than this, and the runtime warns of a policy whose slice is shorter.
    pub const SHORTEST_SLICE: Duration = SHORTEST_SLEEP;

    /// With these settings, except that the slice is the policy's.
    pub fn new(config: Config) -> Self {
        Self {
            config,
            suspends: true,
            wakes_successors: true,
            sysmon: OnceLock::new(),
            progress: Arc::default(),
        }
    }

    /// Sends no signal, as on platforms that have no suspension. Goroutines that compute without
    /// a runtime call still lose their P, but run on, and may use more cores than there are Ps.
    #[must_use]
    pub fn without_suspension(mut self) -> Self {
        self.suspends = false;
        self
    }

    /// Has a thread that leaves the poller always wake another to take its place, as Go does. That
    /// costs a lightly loaded program up to twice the CPU time. In return, a long run after many short
    /// ones does not keep other goroutines from an idle P until the monitor's next round.
    #[must_use]
    pub fn with_eager_wake_ups(mut self) -> Self {
        self.wakes_successors = false;
        self
    }

    /// Makes a monitor for this time slice, with suspension if that is wanted and possible.
    fn new_sysmon(&self, slice: Duration) -> io::Result<Sysmon<Machine>> {
        self.config.check()?;
        let slice = slice.clamp(Self::SHORTEST_SLICE, LONGEST_SETTING / SLICES_PER_STALL);
        let self_wake = self.config.self_wake.max(SLICES_PER_STALL * slice);
        let config = self
            .config
            .time_slice(slice)
            .self_wake(self_wake)
            .suspend_in_libc();
        match self.suspends.then(|| Sysmon::with_suspension(config)) {
            Some(Err(error)) if error.kind() == io::ErrorKind::Unsupported => Sysmon::new(config),
            Some(made) => made,
            None => Sysmon::new(config),
        }
    }
}

impl Default for RuntimeMonitor {
    fn default() -> Self {
        Self::new(Config::default())
    }
}

impl Monitor for RuntimeMonitor {
    fn start(&self, runtime: Watched) -> io::Result<()> {
        let sysmon = self.new_sysmon(runtime.time_slice())?;
        runtime.take_duty(Duty::RetakeSyscalls);
        runtime.take_duty(Duty::PollNetwork);
        if self.wakes_successors {
            runtime.take_duty(Duty::WakeSuccessor);
        }
        runtime.state_shortest_slice(Self::SHORTEST_SLICE);
        let suspends = sysmon.suspends();
        let host = RuntimeHost::new(runtime, &self.config, suspends, self.wakes_successors);
        self.sysmon.get_or_init(|| sysmon).start(Arc::new(host))
    }

    fn attach(&self, worker: Worker) -> Box<dyn Any> {
        let machine = Machine::new(worker, Arc::clone(&self.progress));
        Box::new(self.sysmon.get().map(|sysmon| sysmon.register(machine)))
    }

    fn wake(&self) {
        if let Some(sysmon) = self.sysmon.get() {
            sysmon.wake();
        }
    }

    fn preempt_requested(&self) {
        if let Some(sysmon) = self.sysmon.get() {
            sysmon.interrupt();
        }
    }

    fn stop(&self) {
        if let Some(sysmon) = self.sysmon.get() {
            sysmon.stop();
        }
    }
}
