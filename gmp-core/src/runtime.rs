//! The owner's handle on a scheduler.

use std::fmt;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::time::Duration;

use crate::config::{BuildError, Mode};
use crate::context::at_home;
use crate::counters::Counters;
use crate::host::Handle;
use crate::join::{Aborted, JoinHandle};
use crate::runtime_handle::RuntimeHandle;
use crate::spawn::spawn_from_outside;
use crate::util::abort_on_panic;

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
/// destructors run. One that does not end within the grace, or any if panics
/// abort, is leaked with its stack. Then the threads are joined.
///
/// If one of its own goroutines drops it, all this happens in the background.
pub struct Runtime {
    scheduler: Arc<dyn Handle>,
    ended: bool,
    companions: Vec<Box<dyn Send + Sync>>,
}

impl Runtime {
    pub(crate) fn new(scheduler: Arc<dyn Handle>) -> Self {
        Self {
            scheduler,
            ended: false,
            companions: Vec::new(),
        }
    }

    pub(crate) fn scheduler(&self) -> &Arc<dyn Handle> {
        &self.scheduler
    }

    /// A way to it that any thread can keep, and that does not keep it alive.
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
    #[track_caller]
    pub fn run<F, T>(&self, work: F) -> T
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        let mut handle = self.spawn(work);
        if self.scheduler.config().detects_deadlock {
            crate::diag::await_or_report(&mut handle.0);
        }
        match handle.join() {
            Ok(result) => result,
            Err(payload) => match payload.downcast::<Aborted>() {
                Ok(aborted) => panic!("{aborted}"),
                Err(payload) => resume_unwind(payload),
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
        spawn_from_outside(&*self.scheduler, None, work)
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
        at_home(|| abort_on_panic(|| self.scheduler.counters()))
    }

    /// Changes the number of Ps, without stopping the others. A surplus P
    /// passes on its goroutines and timers when its current goroutine next
    /// comes to the scheduler.
    ///
    /// # Errors
    /// The number is out of range.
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
    /// waits for ever. A lock or channel that it only waits for passes over it.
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
        if !scheduler.owns_current_thread() {
            // Not `blocking`, whose checkpoint could unwind out of a destructor.
            let shut_down = || at_home(|| abort_on_panic(|| scheduler.shut_down(grace)));
            return Some(crate::syscall::announce(true, shut_down));
        }
        let helper = std::thread::Builder::new().name("gmp-shutdown".into());
        if let Err(error) = crate::spawn_helper_thread(helper, move || scheduler.shut_down(grace)) {
            crate::util::warn(format_args!("a runtime was left running: {error}"));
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
