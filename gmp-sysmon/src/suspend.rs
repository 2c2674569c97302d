//! The host's side of suspension by signal.

use std::sync::Arc;
use std::time::Duration;

use crate::bell::Bell;
use crate::suspension::Suspension;

/// What a [`Host::Worker`](crate::Host::Worker) adds so that its thread can be suspended.
///
/// A host that hands a permit over with each resumption keeps one atomic word per worker:
///
/// | step | where | CAS |
/// |---|---|---|
/// | [`try_suspend`](Self::try_suspend) | handler | detached → suspended(generation) |
/// | claim a [`Ticket`], then resume | any thread | suspended(generation) → has a permit |
/// | [`try_self_wake`](Self::try_self_wake) | handler | suspended(generation) → detached |
///
/// The word is set before the ticket exists, so a self-wake voids a ticket whether it is
/// queued, about to be, or never made. Do nothing that can block between claim and resume.
///
/// # Safety
///
/// These methods run in a signal handler, on the worker's thread, between any two of its
/// instructions, and on its alternate signal stack if it has one. They must be
/// async-signal-safe (no allocation, locks, thread-locals or panics) and use little stack.
pub unsafe trait Suspend: Send + Sync + 'static {
    /// Whether the thread may sleep here; if so, it will.
    ///
    /// Decline inside the host's own code, under its locks, and if the worker has a permit
    /// again. The monitor tries again later. Generations count up and wrap at 2³⁰.
    fn try_suspend(&self, generation: u32) -> bool;

    /// A number that changes whenever the host schedules anything, on any worker.
    fn host_progress(&self) -> u64;

    /// The host has stalled, perhaps on a lock that this thread holds, or the monitor has
    /// stopped: void the ticket.
    ///
    /// Return `false` if it is claimed already; the thread then sleeps on, and asks again.
    fn try_self_wake(&self, generation: u32) -> bool;
}

/// The right to end one suspension of one thread. Any thread may use it.
#[derive(Clone, Debug)]
pub struct Ticket {
    pub(crate) suspension: Arc<Suspension>,
    pub(crate) generation: u32,
}

impl Ticket {
    /// The number that [`Suspend::try_suspend`] was given.
    pub fn generation(&self) -> u32 {
        self.generation
    }

    /// Wakes the thread, which sees all that the caller wrote before. Never blocks.
    ///
    /// Returns `false`, having done nothing, if this suspension is over already.
    pub fn resume(&self) -> bool {
        self.suspension.resume(self.generation)
    }
}

/// All that the signal handler needs to suspend one thread.
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub(crate) struct Target {
    pub(crate) worker: Arc<dyn Suspend>,
    pub(crate) suspension: Arc<Suspension>,
    pub(crate) bell: Arc<Bell>,
    pub(crate) self_wake: Duration,
}

#[cfg(target_os = "linux")]
impl Target {
    /// Serves the monitor's request, and returns whether there was one. Runs in the handler.
    pub(crate) fn serve(&self, in_libc: bool) -> bool {
        let Some(generation) = self.suspension.requested() else {
            return false;
        };
        if in_libc || self.bell.is_stopped() || !self.worker.try_suspend(generation) {
            self.suspension.decline(generation);
            return true;
        }
        let mut progress = self.worker.host_progress();
        crate::sync::jitter();
        self.suspension.accept(generation);
        self.bell.fence_and_ring();
        self.suspension.sleep(generation, self.self_wake, || {
            let before = std::mem::replace(&mut progress, self.worker.host_progress());
            (progress == before || self.bell.is_stopped()) && self.worker.try_self_wake(generation)
        });
        self.bell.fence_and_ring();
        true
    }
}
