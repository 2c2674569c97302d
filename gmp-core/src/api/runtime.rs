//! A scheduler as its owner holds it, and as others do.

use std::panic::resume_unwind;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use super::builder::warn_if_beyond_cpus;
use super::operation::Operation;
use super::spawn::{JoinHandle, SpawnError, in_goroutine};
use super::syscall::{announce, blocking};
use super::time::virtual_now;
use crate::config::{BuildError, Mode, check_procs};
use crate::context::{on_machine_tls, spawn_helper_thread};
use crate::diag::{
    Dump, Inspector, Periodic, forward_to_tracing, repeat_for_harness, wait_or_report_deadlock,
};
use crate::goroutine::{Aborted, BoxedFuture};
use crate::machine::runtime_of_this_thread;
use crate::poller::Poller;
use crate::sched::{DynScheduler, WeakScheduler, current_scheduler, spawn_from_outside};
use crate::stats::{Counters, Metrics};
use crate::steplog::Action;
use crate::util::warn;

/// A scheduler, with its Ps and threads. Several can run side by side.
///
/// ```
/// let runtime = gmp::Builder::new().procs(2).build()?;
/// let half = runtime.spawn(|| 21);
/// assert_eq!(runtime.run(move || 2 * half.join().unwrap()), 42);
/// assert_eq!(runtime.shutdown(), Some(0));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Shutdown
/// Dropping it drops the closures of goroutines that have not started. Each
/// that has started unwinds once, at its current or next wait, so that its
/// destructors run, and a task that is between polls drops its future. One that does not end within the grace, or any if panics
/// abort, is leaked with its stack. Then the threads are joined.
///
/// If one of its own goroutines drops it, all this happens in the background.
pub struct Runtime {
    pub(super) scheduler: Arc<dyn DynScheduler>,
    ended: bool,
    companions: Vec<Box<dyn Send + Sync>>,
}

impl Runtime {
    pub(super) fn new(scheduler: Arc<dyn DynScheduler>) -> Self {
        Self {
            scheduler,
            ended: false,
            companions: Vec::new(),
        }
    }

    /// A handle that any thread can keep, and that does not keep it alive.
    pub fn handle(&self) -> RuntimeHandle {
        RuntimeHandle::of(&self.scheduler)
    }

    /// Keeps `companion`, such as the guard of a thread that reports on this
    /// runtime, and drops it after shutdown.
    pub fn keep(&mut self, companion: impl Send + Sync + 'static) {
        self.companions.push(Box::new(companion));
    }

    /// Runs `work` on a new goroutine, and waits for its result.
    ///
    /// # Panics
    /// If `work` does, or if its goroutine cannot start. Also, with a
    /// [dump](crate::diag::dump), on a deadlock: when every goroutine is parked
    /// with no timer and no I/O to wait for, and every other thread of the process
    /// is a runtime's, is in `run`, or is [ignored](crate::diag::ignore_this_thread).
    /// That check needs Linux.
    ///
    /// In a test, the message of `work`'s panic is among the output that the harness captures.
    #[track_caller]
    pub fn run<F, T>(&self, work: F) -> T
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        let mut handle = self.spawn(work);
        // The join begins here, or a recording would take the wait for the thread's own work.
        let operation = Operation::begin();
        if self.scheduler.config().detects_deadlock {
            wait_or_report_deadlock(&mut handle.0);
        }
        let goroutine = handle.id();
        // The caller's virtual time would run on, or find a deadlock, while this runtime works.
        let is_foreign = virtual_now().is_some() && RuntimeHandle::current() != Some(self.handle());
        let joined = if is_foreign {
            blocking(|| handle.join())
        } else {
            handle.join()
        };
        if let Some(operation) = operation {
            operation.note(Action::Join { goroutine });
        }
        match joined {
            Ok(result) => result,
            Err(payload) => match payload.downcast::<Aborted>() {
                Ok(aborted) => panic!("{aborted}"),
                Err(payload) => {
                    // In the other modes it has run on a thread that inherited the capture.
                    if self.mode() == Mode::Private {
                        repeat_for_harness(&*payload);
                    }
                    resume_unwind(payload)
                }
            },
        }
    }

    /// Runs `work` on a new goroutine. Any thread may call it.
    #[track_caller]
    pub fn spawn<F, T>(&self, work: F) -> JoinHandle<T>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        JoinHandle(spawn_from_outside(&*self.scheduler, None, work))
    }

    /// Runs `future` on a new [task](crate::spawn_async). Any thread may call it.
    #[track_caller]
    pub fn spawn_async<F>(&self, future: F) -> JoinHandle<F::Output>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        let work = BoxedFuture::new(future);
        JoinHandle(spawn_from_outside(&*self.scheduler, None, work))
    }

    /// Whose thread-locals its goroutines see.
    pub fn mode(&self) -> Mode {
        self.scheduler.config().mode
    }

    /// Why it is in threads mode, if nobody asked for that.
    pub fn fallback_reason(&self) -> Option<&'static str> {
        self.scheduler.config().fallback_reason
    }

    /// The number of Ps.
    pub fn procs(&self) -> usize {
        self.scheduler.procs()
    }

    /// What it has done since it was built.
    pub fn counters(&self) -> Counters {
        on_machine_tls(|| self.scheduler.counters())
    }

    /// A function with which any thread can read the [`counters`](Self::counters), also after
    /// shutdown. Unlike an [`Inspector`], it keeps the scheduler's memory until it is dropped.
    ///
    /// It is for `gmp`'s own reports, and is not part of the API.
    #[doc(hidden)]
    pub fn counter_reader(&self) -> impl Fn() -> Counters + Send + Sync + use<> {
        let scheduler = Arc::clone(&self.scheduler);
        move || on_machine_tls(|| scheduler.counters())
    }

    /// Its goroutines, Ps and threads. See [`dump`](crate::diag::dump).
    pub fn dump(&self) -> Dump {
        Dump::of(&[&*self.scheduler])
    }

    /// Its counts and queue lengths. This reads every goroutine's state.
    ///
    /// ```
    /// # let runtime = gmp::Builder::new().procs(1).build()?;
    /// let metrics = runtime.metrics();
    /// assert_eq!((metrics.processors.len(), metrics.goroutines.total()), (1, 0));
    /// # Ok::<(), gmp::BuildError>(())
    /// ```
    pub fn metrics(&self) -> Metrics {
        on_machine_tls(|| self.scheduler.metrics())
    }

    /// A view of it that other threads and its own goroutines can keep.
    pub fn inspector(&self) -> Inspector {
        Inspector::of(&self.scheduler)
    }

    /// Passes each [`Event`](crate::diag::Event) to the global `tracing` subscriber from now on,
    /// under the targets `gmp::sched`, `gmp::steal`, `gmp::syscall` and `gmp::preempt`.
    ///
    /// The subscriber runs on a thread of its own, some 20 ms after the event, so it can never block
    /// the scheduler.
    ///
    /// # Errors
    /// The system refuses that thread.
    pub fn trace_events(&mut self) -> io::Result<()> {
        self.keep(forward_to_tracing(&self.inspector())?);
        Ok(())
    }

    /// Calls `report` on a thread called `name` in each `period`, and once more after shutdown.
    /// Deadlock detection [ignores](crate::diag::ignore_this_thread) that thread.
    ///
    /// # Errors
    /// The system refuses the thread.
    ///
    /// It is for `gmp`'s own reports, and is not part of the API.
    #[doc(hidden)]
    pub fn report_every(
        &mut self,
        name: &str,
        period: Duration,
        report: impl FnMut() + Send + 'static,
    ) -> io::Result<()> {
        self.keep(Periodic::start(name, period, report)?);
        Ok(())
    }

    /// Changes the number of Ps, as Go's `GOMAXPROCS` does, but without stopping the others. A
    /// surplus P passes on its goroutines and timers when its current goroutine next comes to the
    /// scheduler.
    ///
    /// # Errors
    /// The number is out of range.
    #[doc(alias = "GOMAXPROCS", alias = "procresize")]
    pub fn set_procs(&self, procs: usize) -> Result<(), BuildError> {
        self.handle().set_procs(procs)
    }

    /// Shuts down as dropping does, and returns how many goroutines were
    /// leaked. `None` if the caller is one of its goroutines, and cannot wait.
    pub fn shutdown(mut self) -> Option<usize> {
        self.end(Some(self.scheduler.config().shutdown_grace))
    }

    /// Shuts down as a Go program does: started goroutines are leaked, not
    /// unwound. Use it if some wait under a C frame, which an unwind would
    /// abort at. Returns as [`shutdown`](Self::shutdown) does.
    ///
    /// A leaked goroutine keeps the locks that it holds, so whoever wants one of those afterwards
    /// waits for ever. A lock, channel or socket that it only waits for passes over it.
    pub fn shutdown_leaking(mut self) -> Option<usize> {
        self.end(None)
    }

    fn end(&mut self, grace: Option<Duration>) -> Option<usize> {
        if std::mem::replace(&mut self.ended, true) {
            return None;
        }
        tracing::debug!(target: "gmp", runtime = self.scheduler.id(), "runtime shutting down");
        let grace = grace.filter(|_| cfg!(panic = "unwind"));
        let scheduler = Arc::clone(&self.scheduler);
        if runtime_of_this_thread() != Some(scheduler.id()) {
            // The caller may be a G of another runtime. `blocking` would not do for that, because
            // its checkpoint could unwind out of a destructor.
            // The guard keeps it out of the queue for threads, where it might stay for good.
            let _guard = super::park::NoSuspend::new();
            return Some(announce(true, || {
                on_machine_tls(|| scheduler.shut_down(grace))
            }));
        }
        // Shutdown joins this very thread, so another has to do it.
        let helper = std::thread::Builder::new().name("gmp-shutdown".into());
        if let Err(error) = spawn_helper_thread(helper, move || scheduler.shut_down(grace)) {
            warn(format_args!("a runtime was left running: {error}"));
        }
        None
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        let leaked = self.end(Some(self.scheduler.config().shutdown_grace));
        if let Some(leaked @ 1..) = leaked {
            tracing::warn!(target: "gmp", leaked, "goroutines did not end at shutdown");
        }
    }
}

impl fmt::Debug for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runtime")
            .field("mode", &self.mode())
            .field("procs", &self.procs())
            .finish_non_exhaustive()
    }
}

/// Reaches a [`Runtime`] from any thread, without keeping it alive.
/// Two handles are equal if they reach the same one.
///
/// ```
/// gmp::run(|| {
///     let runtime = gmp::RuntimeHandle::current().unwrap();
///     let thread = std::thread::spawn(move || runtime.spawn(|| 6 * 7).unwrap());
///     assert_eq!(thread.join().unwrap().join().unwrap(), 42);
/// });
/// ```
#[derive(Clone)]
pub struct RuntimeHandle {
    id: u64,
    runtime: WeakScheduler,
}

impl RuntimeHandle {
    fn of(runtime: &Arc<dyn DynScheduler>) -> Self {
        Self {
            id: runtime.id(),
            runtime: WeakScheduler(Arc::downgrade(runtime)),
        }
    }

    /// That of the calling goroutine's runtime.
    pub fn current() -> Option<Self> {
        Some(Self::of(&in_goroutine().then(current_scheduler)??))
    }

    /// As [`Runtime::spawn`].
    ///
    /// # Errors
    /// The runtime is gone. While it shuts down, the error comes from `join`.
    #[track_caller]
    pub fn spawn<F, T>(&self, work: F) -> Result<JoinHandle<T>, SpawnError>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        let runtime = self.runtime.0.upgrade().ok_or(SpawnError::RuntimeGone)?;
        Ok(JoinHandle(spawn_from_outside(&*runtime, None, work)))
    }

    /// As [`Runtime::spawn_async`].
    ///
    /// # Errors
    /// The runtime is gone. While it shuts down, the error comes from `join`.
    #[track_caller]
    pub fn spawn_async<F>(&self, future: F) -> Result<JoinHandle<F::Output>, SpawnError>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        let runtime = self.runtime.0.upgrade().ok_or(SpawnError::RuntimeGone)?;
        let work = BoxedFuture::new(future);
        Ok(JoinHandle(spawn_from_outside(&*runtime, None, work)))
    }

    /// The number of Ps. `None` once the runtime is gone.
    pub fn procs(&self) -> Option<usize> {
        self.runtime.call(|runtime| runtime.procs())
    }

    /// As [`Runtime::set_procs`], unless the runtime is gone.
    ///
    /// # Errors
    /// The number is out of range.
    pub fn set_procs(&self, procs: usize) -> Result<(), BuildError> {
        let has_virtual_time = self.runtime.call(|runtime| runtime.has_virtual_time());
        check_procs(procs, has_virtual_time == Some(true))?;
        self.runtime.call(|runtime| runtime.set_procs(procs));
        tracing::debug!(target: "gmp", runtime = self.id, procs, "runtime resized");
        warn_if_beyond_cpus(procs);
        Ok(())
    }

    /// Its poller, or the stand-in that waits for timers if it was given none.
    /// `None` once the runtime is gone.
    pub fn poller(&self) -> Option<Arc<dyn Poller>> {
        self.runtime.call(|runtime| Arc::clone(runtime.poller()))
    }
}

impl PartialEq for RuntimeHandle {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for RuntimeHandle {}

impl fmt::Debug for RuntimeHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RuntimeHandle").field(&self.id).finish()
    }
}
