//! Plugs the monitor into a gmp scheduler: ask, retake, suspend.

use std::any::Any;
use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use gmp_core::monitor::{Activity, Duty, Monitor, Watched, Worker};
use gmp_core::policy::tuning::NETPOLL_PERIOD;

use crate::backoff::SHORTEST_SLEEP;
use crate::config::LONGEST_SETTING;
use crate::util::lock;
use crate::{Config, Event, Host, Sample, Suspend, Sysmon, Ticket};

/// How often the number of CPUs is read again, as in Go's `sysmonUpdateGOMAXPROCS`.
const CPU_COUNT_PERIOD: Duration = Duration::from_secs(1);
/// For this long after an unannounced block, the monitor expects more of them.
const BLOCK_MEMORY: Duration = Duration::from_secs(1);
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
    sysmon: OnceLock<Sysmon<Machine>>,
    progress: Arc<AtomicU64>,
}

impl RuntimeMonitor {
    /// With these settings, except that the slice is the policy's.
    pub fn new(config: Config) -> Self {
        Self {
            config,
            suspends: true,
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

    /// Makes a monitor for this time slice, with suspension if that is wanted and possible.
    fn new_sysmon(&self, slice: Duration) -> io::Result<Sysmon<Machine>> {
        self.config.check()?;
        let slice = slice.clamp(SHORTEST_SLEEP, LONGEST_SETTING / SLICES_PER_STALL);
        let self_wake = self.config.self_wake.max(SLICES_PER_STALL * slice);
        let config = self.config.time_slice(slice).self_wake(self_wake);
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
        let host = Arc::new(RuntimeHost {
            runtime,
            cpus_counted: Mutex::new(Instant::now()),
            last_block: Mutex::new(None),
        });
        self.sysmon.get_or_init(|| sysmon).start(host)
    }

    fn attach(&self, worker: Worker) -> Box<dyn Any> {
        let machine = Machine {
            worker,
            last_slice: AtomicU64::new(0),
            progress: Arc::clone(&self.progress),
        };
        Box::new(self.sysmon.get().map(|sysmon| sysmon.register(machine)))
    }

    fn wake(&self) {
        if let Some(sysmon) = self.sysmon.get() {
            sysmon.wake();
        }
    }

    fn stop(&self) {
        if let Some(sysmon) = self.sysmon.get() {
            sysmon.stop();
        }
    }
}

/// A gmp runtime as the monitor's host.
struct RuntimeHost {
    runtime: Watched,
    cpus_counted: Mutex<Instant>,
    /// When an M was last found blocked, unless that is long ago.
    last_block: Mutex<Option<Instant>>,
}

impl RuntimeHost {
    /// While no P is spare, nobody waits on the network, so work may wait there unseen. It is worth
    /// allowing for that only in a program that blocks.
    fn work_may_wait(&self, machine: &Machine) -> bool {
        machine.worker.work_waits() || lock(&self.last_block).is_some() && !self.has_spare()
    }
}

/// The monitor's record of one M.
struct Machine {
    worker: Worker,
    /// The slice that it was last seen in.
    last_slice: AtomicU64,
    /// New slices seen on any M of the runtime. The monitor counts them, so the count also stands
    /// still if it is the monitor that waits for a suspended thread.
    progress: Arc<AtomicU64>,
}

impl Machine {
    /// Counts `slice` as progress if it is new, and returns it.
    fn count_progress(&self, slice: u64) -> u64 {
        if self.last_slice.swap(slice, Relaxed) != slice {
            self.progress.fetch_add(1, Relaxed);
        }
        slice
    }
}

impl Host for RuntimeHost {
    type Worker = Machine;

    fn sample(&self, machine: &Machine) -> Sample {
        match machine.worker.activity() {
            Activity::Running { slice, .. } => Sample::Running {
                slice: machine.count_progress(slice),
                work_waits: self.work_may_wait(machine),
            },
            Activity::Syscall { slice, call, .. } => Sample::InCall {
                slice: machine.count_progress(slice),
                call,
                work_waits: self.work_may_wait(machine),
            },
            Activity::Detached => Sample::Detached,
            Activity::Blocking { slice, .. } => Sample::Blocking {
                slice: machine.count_progress(slice),
            },
            _ => Sample::Idle,
        }
    }

    fn is_idle(&self) -> bool {
        self.runtime.is_idle()
    }

    fn has_spare(&self) -> bool {
        self.runtime.has_spare()
    }

    fn overrun(&self, machine: &Arc<Machine>, _slice: u64) {
        machine.worker.ask_to_yield();
    }

    fn blocked(&self, machine: &Arc<Machine>, is_early: bool) {
        *lock(&self.last_block) = Some(Instant::now());
        machine.worker.note_blocked(is_early);
    }

    fn stuck(&self, machine: &Arc<Machine>, _: Sample, _: Event) -> bool {
        machine.worker.retake()
    }

    fn suspended(&self, machine: &Arc<Machine>, ticket: Ticket) {
        machine.worker.queue_suspended(move || _ = ticket.resume());
    }

    fn chores(&self, now: Instant) -> Option<Instant> {
        // This thread queues only Gs that await I/O or are suspended, and those are no deadlock.
        gmp_core::diag::ignore_this_thread();
        self.runtime.poll_if_neglected(NETPOLL_PERIOD);
        lock(&self.last_block).take_if(|at| now - *at >= BLOCK_MEMORY);
        let mut counted = lock(&self.cpus_counted);
        if now - *counted >= CPU_COUNT_PERIOD {
            *counted = now;
            self.runtime.follow_cpu_count();
        }
        None
    }
}

// SAFETY: each method is one atomic load or one async-signal-safe call of the core.
unsafe impl Suspend for Machine {
    fn try_suspend(&self, _generation: u32) -> bool {
        // SAFETY: this type is private, so only the handler calls this. It then sleeps until the
        // ticket that `suspended` queues is resumed, or `try_self_wake` succeeds.
        unsafe { self.worker.try_suspend() }
    }

    fn host_progress(&self) -> u64 {
        self.progress.load(Relaxed)
    }

    fn try_self_wake(&self, _generation: u32) -> bool {
        // SAFETY: only the handler in which `try_suspend` succeeded calls this.
        unsafe { self.worker.try_self_wake() }
    }
}
