//! The handle that starts, wakes and stops a monitor, and the guard of a registered thread.

use std::marker::PhantomData;
use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};
use std::{fmt, io, process};

use crate::config::SHORT_SLICE;
use crate::monitor::{MonitorThread, NewWorkers, WorkerShared};
use crate::os::{self, Signal, TableEntry, Thread};
use crate::parker::Parker;
use crate::suspend::HandlerState;
use crate::suspend_state::SuspendState;
use crate::util::lock;
use crate::{Config, Host, Progress, Suspend};

/// Only `with_suspension` knows that `W: Suspend`. It keeps this conversion for `register`.
type Upcast<W> = fn(Arc<W>) -> Arc<dyn Suspend>;

/// A monitor for workers that the host describes with a `W`: Go's `sysmon`.
///
/// It is made before its host, so that the host can own it. The running monitor keeps the host
/// alive, so such a host must call [`stop`](Self::stop); otherwise dropping it is enough.
pub struct Sysmon<W = Progress> {
    config: Config,
    /// `None` if this monitor suspends nobody.
    suspension: Option<(Signal, Upcast<W>)>,
    parker: Arc<Parker>,
    new_workers: Arc<NewWorkers<W>>,
    started: AtomicBool,
    /// The thread returns the host, to be dropped by whoever stops it.
    thread: Mutex<Option<JoinHandle<Arc<dyn Send + Sync>>>>,
}

impl<W: Send + Sync + 'static> Sysmon<W> {
    /// A monitor that only reports, and touches no signal.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if a setting is out of range.
    pub fn new(config: Config) -> io::Result<Self> {
        config.check()?;
        Ok(Self {
            config,
            suspension: None,
            parker: Arc::new(Parker::new()),
            new_workers: Arc::default(),
            started: AtomicBool::new(false),
            thread: Mutex::new(None),
        })
    }

    /// A monitor that also suspends [detached](crate::Sample::Detached) workers that burn CPU.
    ///
    /// Installs a signal handler for the rest of the process's life. The handler that was there
    /// before still gets the signals that are not ours; if there was none, they are ignored.
    ///
    /// # Errors
    ///
    /// `InvalidInput` for a bad setting. `Unsupported` except on Linux with `/proc`, on x86-64
    /// or aarch64; [`new`](Self::new) still works there.
    pub fn with_suspension(config: Config) -> io::Result<Self>
    where
        W: Suspend,
    {
        let mut sysmon = Self::new(config)?;
        sysmon.suspension = Some((Signal::install(config.signal)?, |worker| worker));
        Ok(sysmon)
    }

    /// Starts the monitor thread.
    ///
    /// # Errors
    ///
    /// If this monitor was started or stopped before, or the system refuses a thread.
    pub fn start<H: Host<Worker = W>>(&self, host: Arc<H>) -> io::Result<()> {
        let mut thread = lock(&self.thread);
        if self.started.load(Relaxed) || self.parker.is_stopped() {
            return Err(io::Error::other(
                "this monitor was started or stopped before",
            ));
        }
        let (config, signal) = (self.config, self.suspension.map(|(signal, _)| signal));
        let (parker, new_workers) = (Arc::clone(&self.parker), Arc::clone(&self.new_workers));
        let (set_up, is_set_up) = mpsc::channel::<()>();
        let body = move || {
            os::request_short_kernel_slice();
            if config.slice < SHORT_SLICE {
                os::request_precise_timers();
            }
            drop(set_up);
            let monitor = MonitorThread {
                host: &host,
                config,
                signal,
                parker: &parker,
                new_workers: &new_workers,
            };
            // Carrying on without a monitor would turn the panic into a hang elsewhere.
            let outcome = catch_unwind(AssertUnwindSafe(|| monitor.run()));
            if outcome.is_err() {
                process::abort();
            }
            host as Arc<dyn Send + Sync>
        };
        *thread = Some(thread::Builder::new().name("sysmon".into()).spawn(body)?);
        self.started.store(true, Relaxed);
        drop(thread);
        // The caller may install a seccomp filter on all threads next. That must not fall between
        // the new thread's check for a filter and the call that the check guards.
        let _ = is_set_up.recv();
        Ok(())
    }

    /// Has the calling thread watched until the guard is dropped.
    ///
    /// With suspension, this also unblocks the monitor's signal in that thread.
    pub fn register(&self, worker: impl Into<Arc<W>>) -> Registration<W> {
        let worker = worker.into();
        let shared = Arc::new(WorkerShared {
            worker: Mutex::new(Some(Arc::clone(&worker))),
            thread: Thread::current(),
            state: Arc::new(SuspendState::new()),
        });
        // The handler must be able to find this thread before the monitor can signal it.
        let table_entry = self.suspension.map(|(signal, upcast)| {
            signal.unblock();
            TableEntry::new(HandlerState {
                worker: upcast(Arc::clone(&worker)),
                state: Arc::clone(&shared.state),
                parker: Arc::clone(&self.parker),
                self_wake: self.config.self_wake,
                suspends_in_libc: self.config.suspends_in_libc,
                found_after_calls: 0.into(),
            })
        });
        let mut new_workers = lock(&self.new_workers);
        if new_workers.len() == new_workers.capacity() {
            // Threads may come and go while no monitor runs, so drop those that have left before
            // the list grows.
            new_workers.retain(|shared| Arc::strong_count(shared) > 1);
        }
        new_workers.push(Arc::clone(&shared));
        drop(new_workers);
        // The monitor takes that lock after it announces a long sleep, so no fence is needed.
        self.wake();
        Registration {
            worker,
            shared,
            _table_entry: table_entry,
            _not_send: PhantomData,
        }
    }
}

impl<W> Sysmon<W> {
    /// Whether it was made [with suspension](Self::with_suspension).
    pub(crate) fn suspends(&self) -> bool {
        self.suspension.is_some()
    }

    /// Ends a long sleep of the monitor. It costs one load if the monitor is not in one.
    ///
    /// Call it after changing what [`Host::is_idle`] or [`Host::has_spare`] return. No wake-up
    /// is lost if that change was a `SeqCst` write, was followed by a `SeqCst` fence, or was
    /// made under a lock that those methods take.
    #[inline]
    pub fn wake(&self) {
        self.parker.unpark();
    }

    /// Has the monitor make a round at once, even if it is in a short sleep. That round sees all that
    /// the caller has written. Of many calls in quick succession, few cost a system call.
    pub fn interrupt(&self) {
        self.parker.interrupt();
    }

    /// Ends the monitor thread, waits for it, and lets go of the host.
    ///
    /// Suspended workers wake within [`Config::self_wake`]. From a [`Host`] method this does not
    /// wait, and the monitor thread lets go of the host itself.
    pub fn stop(&self) {
        self.parker.stop();
        let monitor = lock(&self.thread).take();
        if let Some(monitor) = monitor
            && monitor.thread().id() != thread::current().id()
        {
            drop(monitor.join());
        }
    }
}

impl<W> Drop for Sysmon<W> {
    fn drop(&mut self) {
        self.stop();
    }
}

impl<W> fmt::Debug for Sysmon<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sysmon")
            .field("config", &self.config)
            .field("suspends", &self.suspends())
            .finish_non_exhaustive()
    }
}

/// Has the monitor watch the thread that made it, and dereferences to its worker record.
///
/// Once it is dropped the thread is neither reported nor signalled. It must be dropped before
/// its thread ends, and so cannot leave it:
///
/// ```compile_fail,E0277
/// use gmp_sysmon::{Config, Progress, Sysmon};
///
/// let sysmon: Sysmon = Sysmon::new(Config::default()).unwrap();
/// let registration = sysmon.register(Progress::default());
/// std::thread::spawn(move || drop(registration));
/// ```
#[must_use = "the thread is watched only until this is dropped"]
pub struct Registration<W = Progress> {
    worker: Arc<W>,
    shared: Arc<WorkerShared<W>>,
    _table_entry: Option<TableEntry>,
    _not_send: PhantomData<*const ()>,
}

impl<W> Deref for Registration<W> {
    type Target = W;

    #[inline]
    fn deref(&self) -> &W {
        &self.worker
    }
}

impl<W> Drop for Registration<W> {
    fn drop(&mut self) {
        *lock(&self.shared.worker) = None;
    }
}

impl<W> fmt::Debug for Registration<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Registration")
            .field("thread", &self.shared.thread)
            .finish_non_exhaustive()
    }
}
