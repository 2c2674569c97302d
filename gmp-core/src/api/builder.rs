//! Composing a runtime.

use std::any::Any;
use std::fmt;
use std::io::Write;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Once, PoisonError};
use std::time::Duration;

use super::runtime::Runtime;
use crate::clock::{VirtualClock, VirtualTime};
use crate::config::{
    BuildError, Config, MAX_RESERVE, MAX_STACK_SIZE, MIN_STACK_SIZE, Mode, PanicHandler,
    check_procs, default_procs,
};
use crate::context::{Reservation, StackKind, on_machine_tls};
use crate::diag::{Output, StepWriter};
use crate::goroutine::Runnable;
use crate::machine;
use crate::monitor::Monitor;
use crate::policy::Policy;
use crate::poller::{NoNetwork, Poller};
use crate::sched::{Components, Scheduler};
use crate::steplog::Entry;
use crate::tls::PrivateTls;
use crate::util::warn;

/// Puts a [`Runtime`] together from a policy and, if wanted, a monitor and a poller.
///
/// ```
/// let runtime = gmp_core::Builder::new(gmp_policy::Go::new()).procs(2).build()?;
/// assert_eq!(runtime.run(|| gmp_core::spawn(|| 6 * 7).join().unwrap()), 42);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "it starts nothing until `build`"]
pub struct Builder<Pol> {
    policy: Pol,
    policy_name: Option<String>,
    settings: Settings,
    monitor: Option<Arc<dyn Monitor>>,
    poller: Option<Arc<dyn Poller>>,
    /// The lock only keeps the builder `Sync`.
    recording: Option<Mutex<Output>>,
    clock: Option<Box<dyn VirtualClock>>,
    on_unjoined_panic: Option<PanicHandler>,
}

#[derive(Debug)]
struct Settings {
    procs: Option<usize>,
    stack_size: usize,
    reserve: usize,
    max_threads: usize,
    mode: Option<Mode>,
    sharing_is_promised: bool,
    spare_thread_timeout: Duration,
    shutdown_grace: Duration,
    detects_deadlock: bool,
    is_isolated: bool,
}

impl<Pol: Policy<Runnable>> Builder<Pol> {
    /// A runtime with this policy, no monitor and no poller.
    pub fn new(policy: Pol) -> Self {
        Self {
            policy,
            policy_name: None,
            settings: Settings {
                procs: None,
                stack_size: 256 << 10,
                reserve: 0,
                max_threads: 10_000,
                mode: None,
                sharing_is_promised: false,
                spare_thread_timeout: Duration::from_secs(10),
                shutdown_grace: Duration::from_secs(1),
                detects_deadlock: true,
                is_isolated: false,
            },
            monitor: None,
            poller: None,
            recording: None,
            clock: None,
            on_unjoined_panic: None,
        }
    }

    /// Replaces the policy.
    pub fn policy<New: Policy<Runnable>>(self, policy: New) -> Builder<New> {
        Builder {
            policy,
            policy_name: None,
            settings: self.settings,
            monitor: self.monitor,
            poller: self.poller,
            recording: self.recording,
            clock: self.clock,
            on_unjoined_panic: self.on_unjoined_panic,
        }
    }

    /// What dumps and metrics call the present policy, in place of its own [name](Policy::name).
    pub fn policy_name(mut self, name: impl Into<String>) -> Self {
        self.policy_name = Some(name.into());
        self
    }

    /// Adds the monitor that takes Ps back from goroutines that hog or block.
    pub fn monitor(mut self, monitor: impl Monitor) -> Self {
        self.monitor = Some(Arc::new(monitor));
        self
    }

    /// Takes the monitor out again.
    pub fn no_monitor(mut self) -> Self {
        self.monitor = None;
        self
    }

    /// Adds the poller that idle threads wait in.
    pub fn poller(mut self, poller: impl Poller) -> Self {
        self.poller = Some(Arc::new(poller));
        self
    }

    /// Puts its goroutines on a time of their own, which `clock` moves. It then has one P, which a
    /// goroutine keeps through [`syscall`](crate::syscall) and [`blocking`](crate::blocking) unless
    /// a monitor takes it.
    pub fn virtual_clock(mut self, clock: impl VirtualClock) -> Self {
        self.clock = Some(Box::new(clock));
        self
    }

    /// Keeps what other runtimes have left behind from its goroutines, as a test needs.
    ///
    /// Stacks, with their thread-locals, usually pass from one runtime to the next. With this it
    /// makes its own, and ends them when it is dropped, and each time that a virtual clock lets its P
    /// go idle. They start as those of a thread that the caller
    /// of [`build`](Self::build) spawns, so the test harness captures their output.
    /// A goroutine that has a thread to itself gets a new one, which ends with it. And a
    /// [`Waker`](crate::Waker) that outlives its goroutine does not wake one of this runtime's.
    pub fn isolate(mut self) -> Self {
        self.settings.is_isolated = true;
        self
    }

    /// Calls `handler` with the id and the payload of each goroutine that has panicked or was
    /// [aborted](crate::Aborted), once it is certain that nobody will join it. There is no current
    /// goroutine in `handler`, and a panic in it aborts the process.
    pub fn on_unjoined_panic(
        mut self,
        handler: impl Fn(u64, &(dyn Any + Send)) + Send + Sync + 'static,
    ) -> Self {
        self.on_unjoined_panic = Some(Box::new(handler));
        self
    }

    /// How many goroutines may run at once, up to [`MAX_PROCS`](crate::MAX_PROCS). The default is
    /// [`std::thread::available_parallelism`], which a monitor keeps following.
    pub fn procs(mut self, procs: usize) -> Self {
        self.settings.procs = Some(procs);
        self
    }

    /// The bytes reserved for each goroutine's stack, 256 KiB by default. Only
    /// the pages that it touches use memory.
    pub fn stack_size(mut self, bytes: usize) -> Self {
        self.settings.stack_size = bytes;
        self
    }

    /// Makes stacks for this many goroutines in [`build`](Self::build), and keeps them while the runtime
    /// lives, up to [`MAX_RESERVE`](crate::MAX_RESERVE).
    ///
    /// A goroutine that finds no free stack waits while one is made, which in private mode takes about
    /// as long as starting a thread. Reserve stacks where a first burst must be as quick as a later one.
    /// Each holds the memory of a parked goroutine, and other runtimes may borrow them.
    pub fn reserve(mut self, goroutines: usize) -> Self {
        self.settings.reserve = goroutines;
        self
    }

    /// The most threads that run goroutines, 10,000 by default. At the limit
    /// work waits, and a goroutine that needs a thread to itself fails.
    ///
    /// Announced calls leave a thread for each P, or an eighth of the limit if
    /// that is fewer. A call that would take one of those waits, parked.
    #[doc(alias = "SetMaxThreads")]
    pub fn max_threads(mut self, threads: usize) -> Self {
        self.settings.max_threads = threads;
        self
    }

    /// How long a thread beyond the Ps' needs sleeps before it ends; 10 s by default.
    pub fn spare_thread_timeout(mut self, timeout: Duration) -> Self {
        self.settings.spare_thread_timeout = timeout;
        self
    }

    /// How long shutdown waits with no goroutine ending before it leaks the
    /// rest; 1 s by default.
    pub fn shutdown_grace(mut self, grace: Duration) -> Self {
        self.settings.shutdown_grace = grace;
        self
    }

    /// Whether [`Runtime::run`] panics when no goroutine can ever run again, as
    /// it does by default. Go's check is `checkdead`.
    #[doc(alias = "checkdead")]
    pub fn detect_deadlock(mut self, on: bool) -> Self {
        self.settings.detects_deadlock = on;
        self
    }

    /// Records what the goroutines do, from the start until the runtime is dropped, as a
    /// [step log](crate::steplog) that a simulator can replay.
    ///
    /// A thread of its own writes to `output` every 10 ms, so that needs no buffer. If it falls
    /// 8 MiB behind, steps are left out, and the log says how many. An error ends the log. Either
    /// gives a warning, and neither holds up a goroutine. Dropping the runtime waits for the last
    /// write, however long `output` blocks.
    pub fn record(mut self, output: impl Write + Send + 'static) -> Self {
        self.recording = Some(Mutex::new(Box::new(output)));
        self
    }

    /// Demands a mode: `build` fails if it cannot be had. The default is private
    /// mode where that works, and threads mode elsewhere. Shared mode is chosen
    /// through [`share_thread_locals`](Self::share_thread_locals).
    pub fn mode(mut self, mode: Mode) -> Self {
        self.settings.mode = Some(mode);
        self
    }

    /// Chooses [`Mode::Shared`].
    ///
    /// # Safety
    /// A goroutine may change thread at any call into this runtime that can
    /// wait, `spawn` and `checkpoint` included. No goroutine, nor any library
    /// that it uses, may carry across such a call anything that it got from a
    /// thread-local or that is tied to its thread. Nor may one function use a
    /// thread-local on both sides of such a call, inlined code included.
    pub unsafe fn share_thread_locals(mut self) -> Self {
        self.settings.sharing_is_promised = true;
        self.mode(Mode::Shared)
    }

    /// Starts the runtime.
    ///
    /// # Errors
    /// A setting is out of range, the mode cannot be had, or the system refuses
    /// a thread or a reserved stack.
    pub fn build(self) -> Result<Runtime, BuildError> {
        let has_virtual_time = self.clock.is_some();
        let procs = self.settings.procs.or(has_virtual_time.then_some(1));
        let procs = (procs.map(|procs| check_procs(procs, has_virtual_time))).transpose()?;
        let config = self.settings.checked(self.on_unjoined_panic)?;
        let policy = self.policy_name.unwrap_or_else(|| self.policy.name());
        let output = self
            .recording
            .map(|output| output.into_inner().unwrap_or_else(PoisonError::into_inner));
        let writer = output.map(StepWriter::new).transpose()?;
        let components = Components {
            policy_name: policy.as_str().into(),
            policy: self.policy,
            monitor: self.monitor,
            poller: self
                .poller
                .unwrap_or_else(|| Arc::new(NoNetwork::default())),
            procs,
            config,
            steps: writer.as_ref().map(|writer| Arc::clone(&writer.log)),
            virtual_time: self.clock.map(VirtualTime::new),
        };
        // The caller may be a G of another runtime, and this calls the policy.
        let scheduler = on_machine_tls(|| {
            let scheduler = Scheduler::new(components)?;
            machine::start(&scheduler).map(|()| scheduler)
        })?;
        let (runtime, procs, mode) = (scheduler.id, scheduler.procs(), scheduler.config.mode);
        tracing::debug!(target: "gmp", runtime, procs, %mode, "runtime started");
        if let Some(procs) = self.settings.procs {
            warn_if_beyond_cpus(procs);
        }
        let mut runtime = Runtime::new(scheduler);
        if let Some(writer) = writer {
            let procs = procs as u32;
            runtime.keep(writer.start(Entry::Runtime { procs, policy })?);
        }
        Ok(runtime)
    }
}

impl Settings {
    fn checked(&self, on_unjoined_panic: Option<PanicHandler>) -> Result<Config, BuildError> {
        if !(MIN_STACK_SIZE..=MAX_STACK_SIZE).contains(&self.stack_size) {
            return Err(BuildError::StackSize(self.stack_size));
        }
        if self.reserve > MAX_RESERVE {
            return Err(BuildError::Reserve(self.reserve));
        }
        if self.max_threads < 2 {
            return Err(BuildError::MaxThreads(self.max_threads));
        }
        let (mode, private, fallback_reason) = match self.mode {
            Some(mode @ Mode::Private) => {
                let tls = PrivateTls::get().map_err(|reason| BuildError::Mode { mode, reason })?;
                (mode, Some(tls), None)
            }
            Some(mode @ Mode::Shared) if !self.sharing_is_promised => {
                let reason = "it is unsafe, and must be chosen with `share_thread_locals`";
                return Err(BuildError::Mode { mode, reason });
            }
            Some(mode) => (mode, None, None),
            None => match PrivateTls::get() {
                Ok(tls) => (Mode::Private, Some(tls), None),
                Err(reason) => (Mode::Threads, None, Some(warn_of_fallback(reason))),
            },
        };
        let stacks = StackKind {
            size: self.stack_size,
            private,
        };
        // An isolated runtime would take none of them from the pool.
        let reserve = || on_machine_tls(|| Reservation::new(stacks, self.reserve, default_procs()));
        let reservation = (self.reserve > 0 && !self.is_isolated).then(reserve);
        Ok(Config {
            mode,
            fallback_reason,
            stacks,
            _reservation: reservation.transpose()?,
            max_threads: self.max_threads,
            spare_thread_timeout: self.spare_thread_timeout,
            shutdown_grace: self.shutdown_grace,
            detects_deadlock: self.detects_deadlock,
            is_isolated: self.is_isolated,
            on_unjoined_panic,
        })
    }
}

fn warn_of_fallback(reason: &'static str) -> &'static str {
    static WARNED: Once = Once::new();
    WARNED.call_once(|| {
        warn(format_args!(
            "each goroutine gets a thread, since private mode is not available: {reason}"
        ));
    });
    reason
}

pub(super) fn warn_if_beyond_cpus(procs: usize) {
    static WARNED: AtomicBool = AtomicBool::new(false);
    if procs == 1 || WARNED.load(Relaxed) {
        return;
    }
    let cpus = default_procs();
    if procs > cpus && !WARNED.swap(true, Relaxed) {
        warn(format_args!(
            "{procs} Ps, but affinity and CPU quota allow only {cpus} to run at once"
        ));
    }
}

impl<Pol> fmt::Debug for Builder<Pol> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("policy", &std::any::type_name::<Pol>())
            .field("settings", &self.settings)
            .finish_non_exhaustive()
    }
}
