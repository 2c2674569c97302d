//! A way to a runtime for those who do not own it.

use std::fmt;
use std::sync::Arc;

use crate::config::{BuildError, check_procs};
use crate::host::{Anchor, Handle};
use crate::join::JoinHandle;
use crate::poller::Poller;
use crate::spawn::{SpawnError, current_runtime, spawn_from_outside};

/// Reaches a [`Runtime`](crate::Runtime) from any thread, without keeping it alive.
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
    pub(crate) runtime: Anchor,
}

impl RuntimeHandle {
    pub(crate) fn of(runtime: &Arc<dyn Handle>) -> Self {
        Self {
            id: runtime.id(),
            runtime: Anchor(Arc::downgrade(runtime)),
        }
    }

    /// That of the calling goroutine's runtime.
    pub fn current() -> Option<Self> {
        Some(Self::of(&crate::in_goroutine().then(current_runtime)??))
    }

    /// As [`Runtime::spawn`](crate::Runtime::spawn).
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
        Ok(spawn_from_outside(&*runtime, None, work))
    }

    /// The number of Ps. `None` once the runtime is gone.
    pub fn procs(&self) -> Option<usize> {
        self.runtime.call(|runtime| runtime.procs())
    }

    /// As [`Runtime::set_procs`](crate::Runtime::set_procs), unless the runtime is gone.
    ///
    /// # Errors
    /// The number is out of range.
    pub fn set_procs(&self, procs: usize) -> Result<(), BuildError> {
        check_procs(procs)?;
        (self.runtime.call(|runtime| runtime.set_procs(procs))).transpose()?;
        tracing::debug!(target: "gmp", runtime = self.id, procs, "runtime resized");
        crate::builder::warn_if_beyond_cpus(procs);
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
