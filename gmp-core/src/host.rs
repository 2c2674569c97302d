//! The two faces of a scheduler that hide its policy's type: the M beneath a
//! G, and the runtime as any thread sees it.

use std::sync::{Arc, Weak};
use std::time::Duration;

use crate::config::{BuildError, Config};
use crate::counters::Counters;
use crate::goroutine::Runnable;
use crate::policy::Reason;
use crate::poller::Poller;
use crate::sched::{Permit, ThreadShortage};

/// The M that runs the current G.
pub(crate) trait Host {
    fn birth(&self) -> Birth;

    /// Queues a new G, or gives it back if the runtime is shutting down.
    fn spawn(&self, g: Runnable) -> Result<(), Runnable>;

    /// Queues a G that was woken. It may belong to any runtime.
    fn ready(&self, g: Runnable);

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
    fn set_procs(&self, procs: usize) -> Result<(), BuildError>;

    fn birth(&self) -> Birth;
    fn spawn(&self, g: Runnable) -> Result<(), Runnable>;
    fn ready(&self, g: Runnable, reason: Reason);
    /// Takes back a G that a policy dropped, without calling the policy.
    fn adopt(&self, g: Runnable);

    /// Ends the runtime, and returns how many Gs were leaked. With no grace,
    /// started Gs are not unwound.
    fn shut_down(&self, grace: Option<Duration>) -> usize;

    fn owns_current_thread(&self) -> bool;

    fn honours(&self, permit: Permit) -> bool;
    fn retake(&self, permit: Permit) -> bool;
    fn work_waits_for(&self, permit: Permit) -> bool;
    fn idle_processors(&self) -> usize;
    fn spinners(&self) -> usize;
    fn poll_if_neglected(&self, period: Duration);
    fn follow_cpu_count(&self);
}

/// What a new G gets from its runtime.
pub(crate) struct Birth {
    pub(crate) id: u64,
    pub(crate) runtime_id: u64,
    pub(crate) anchor: Arc<Anchor>,
}

/// The way back to a runtime. Each M gives its new Gs an `Arc` of its own, so
/// that spawning Ms do not fight over one reference count.
#[derive(Clone)]
pub(crate) struct Anchor(pub(crate) Weak<dyn Handle>);

impl Anchor {
    /// Calls the runtime, if it still exists, on the thread's own thread-locals.
    pub(crate) fn call<R>(&self, call: impl FnOnce(&dyn Handle) -> R) -> Option<R> {
        crate::context::at_home(|| {
            crate::util::abort_on_panic(|| self.0.upgrade().map(|runtime| call(&*runtime)))
        })
    }
}
