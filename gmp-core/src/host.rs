//! The two faces of a scheduler that hide its policy's type: the M beneath a
//! G, and the runtime as any thread sees it.

use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError, RwLock, Weak};
use std::time::Duration;

use crate::config::{BuildError, Config};
use crate::context::at_home;
use crate::counters::Counters;
use crate::diag::{Metrics, Observer};
use crate::goroutine::Entry;
use crate::monitor::Duties;
use crate::policy::Reason;
use crate::poller::Poller;
use crate::protocol::lease::Permit;
use crate::sched::{Thread, ThreadShortage};
use crate::util::abort_on_panic;

/// The M that runs the current G.
pub(crate) trait Host {
    /// Queues a new G, or gives it back if the runtime is shutting down.
    fn spawn(&self, g: Entry) -> Option<Entry>;

    /// Queues a G that was woken. It may belong to any runtime.
    fn ready(&self, g: Entry);

    fn enter_syscall(&self, known_to_block: bool);

    /// False if the P is gone, and the G must come to the scheduler for one.
    fn exit_syscall(&self) -> bool;

    /// Reserves this M for the current G.
    fn lock_thread(&self) -> Result<(), ThreadShortage>;
}

/// A runtime, from any thread. Calls that reach the policy belong in `at_home`.
pub(crate) trait Handle: Send + Sync {
    fn config(&self) -> &Config;
    fn poller(&self) -> &Arc<dyn Poller>;
    fn procs(&self) -> usize;
    fn counters(&self) -> Counters;
    fn metrics(&self) -> Metrics;
    fn observer(&self) -> &Observer;
    /// Whether every P is idle, with no timer and no I/O to wait for.
    fn is_at_rest(&self) -> bool;
    fn set_procs(&self, procs: usize) -> Result<(), BuildError>;

    fn id(&self) -> u64;
    fn spawn(&self, g: Entry) -> Option<Entry>;
    fn ready(&self, g: Entry, reason: Reason);
    /// Takes back a G that a policy dropped, without calling the policy.
    fn adopt(&self, g: Entry);

    /// Ends the runtime, and returns how many Gs were leaked. With no grace,
    /// started Gs are not unwound.
    fn shut_down(&self, grace: Option<Duration>) -> usize;

    fn owns_current_thread(&self) -> bool;

    fn honours(&self, permit: Permit) -> bool;
    fn retake(&self, thread: &Thread) -> bool;
    fn lacks_threads(&self) -> bool;
    fn work_waits_for(&self, permit: Permit) -> bool;
    fn idle_processors(&self) -> usize;
    fn spinners(&self) -> usize;
    fn poll_if_neglected(&self, period: Duration);
    fn follow_cpu_count(&self);
    fn duties(&self) -> &Duties;
}

/// A way to a runtime that does not keep it alive.
#[derive(Clone)]
pub(crate) struct Anchor(pub(crate) Weak<dyn Handle>);

impl Anchor {
    /// Calls the runtime, if it still exists, on the thread's own thread-locals.
    pub(crate) fn call<R>(&self, call: impl FnOnce(&dyn Handle) -> R) -> Option<R> {
        at_home(|| abort_on_panic(|| self.0.upgrade().map(|runtime| call(&*runtime))))
    }
}

/// The runtimes that exist. A G holds only its runtime's id, which costs no
/// reference count, and only a thread outside that runtime has to look it up.
static DIRECTORY: RwLock<BTreeMap<u64, Anchor>> = RwLock::new(BTreeMap::new());

/// Lists a runtime, and forgets those that are gone.
pub(crate) fn enlist(id: u64, runtime: Anchor) {
    let mut directory = DIRECTORY.write().unwrap_or_else(PoisonError::into_inner);
    directory.retain(|_, listed| listed.0.strong_count() > 0);
    directory.insert(id, runtime);
}

pub(crate) fn find_runtime(id: u64) -> Option<Arc<dyn Handle>> {
    at_home(|| {
        let directory = DIRECTORY.read().unwrap_or_else(PoisonError::into_inner);
        directory.get(&id)?.0.upgrade()
    })
}

/// Every runtime of the process, oldest first.
pub(crate) fn runtimes() -> Vec<Arc<dyn Handle>> {
    let list = || {
        let directory = DIRECTORY.read().unwrap_or_else(PoisonError::into_inner);
        directory.values().filter_map(|r| r.0.upgrade()).collect()
    };
    at_home(|| abort_on_panic(list))
}

/// As [`Anchor::call`], by id.
pub(crate) fn with_runtime<R>(id: u64, call: impl FnOnce(&dyn Handle) -> R) -> Option<R> {
    at_home(|| abort_on_panic(|| find_runtime(id).map(|runtime| call(&*runtime))))
}
