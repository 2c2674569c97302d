//! The host's side of suspension by signal.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use crate::parker::Parker;
use crate::suspend_state::SuspendState;

/// What a [`Host::Worker`](crate::Host::Worker) adds so that its thread can be suspended.
///
/// A host that hands a P over with each resumption keeps one atomic word per worker:
///
/// | step | where | CAS |
/// |---|---|---|
/// | [`try_suspend`](Self::try_suspend) | handler | detached → suspended(generation) |
/// | claim a [`Ticket`], then resume | any thread | suspended(generation) → has a P |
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
    /// Decline inside the host's own code, under its locks, and if the worker has a P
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
    pub(crate) state: Arc<SuspendState>,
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
        self.state.resume(self.generation)
    }
}

/// All that the signal handler needs to suspend one thread.
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub(crate) struct HandlerState {
    pub(crate) worker: Arc<dyn Suspend>,
    pub(crate) state: Arc<SuspendState>,
    pub(crate) parker: Arc<Parker>,
    pub(crate) self_wake: Duration,
    pub(crate) suspends_in_libc: bool,
    /// How many signals in a row have found it [after a system call](Place::AfterSystemCall).
    pub(crate) found_after_calls: AtomicU32,
}

/// Where the signal has interrupted a thread.
#[cfg(target_os = "linux")]
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Place {
    /// Outside libc and the loader.
    Program,
    /// In one of libc's functions that take no lock, called from outside.
    LockFreeFunction,
    /// In libc, back from a system call of a kind that the allocator does not make. A signal that
    /// comes while the thread computes in the kernel is always delivered there.
    AfterSystemCall,
    /// Anywhere else in there. It may hold a lock that every thread needs, such as the allocator's.
    SystemCode,
}

#[cfg(target_os = "linux")]
impl HandlerState {
    fn may_sleep_at(&self, place: Place) -> bool {
        use std::sync::atomic::Ordering::Relaxed;
        /// After a system call a thread may still hold a lesser lock, such as a stream's. So it sleeps
        /// there only once this many signals in a row have found it nowhere else.
        const MOST_CALLS: u32 = 4;

        let calls = match place {
            Place::AfterSystemCall => self.found_after_calls.load(Relaxed) + 1,
            _ => 0,
        };
        self.found_after_calls.store(calls % MOST_CALLS, Relaxed);
        place == Place::Program
            || self.suspends_in_libc && (place == Place::LockFreeFunction || calls == MOST_CALLS)
    }

    /// Serves the monitor's request, and returns whether there was one. Runs in the handler.
    pub(crate) fn serve(&self, place: Place) -> bool {
        let Some(generation) = self.state.requested() else {
            return false;
        };
        // A monitor that has stopped would never hand out the ticket.
        if !self.may_sleep_at(place)
            || self.parker.is_stopped()
            || !self.worker.try_suspend(generation)
        {
            self.state.decline(generation);
            return true;
        }
        let mut progress = self.worker.host_progress();
        crate::sync::jitter();
        self.state.accept(generation);
        // The monitor gives the ticket to the host in its next round, and a P may be waiting for that.
        self.parker.interrupt();
        // If the host schedules nothing for a whole timeout, it may be waiting for a lock that this
        // thread holds. Then only this thread can end the wait, by waking itself.
        self.state.sleep(generation, self.self_wake, || {
            let before = std::mem::replace(&mut progress, self.worker.host_progress());
            let is_stalled = progress == before || self.parker.is_stopped();
            is_stalled && self.worker.try_self_wake(generation)
        });
        // The monitor plans no round for a suspended thread, and now has a slice to time.
        self.parker.interrupt();
        true
    }
}
