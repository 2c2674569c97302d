//! Keeping announced calls from taking the last threads. Go has no such thing: it dies at its limit.
//!
//! A call occupies its M for as long as it lasts. If calls occupied all `max_threads` of them, no G
//! could run, not even one that never blocks. So an M needs a *permit* to make a call, and there are
//! fewer permits than threads. The threads that are left over are the *reserve*. A G that gets no
//! permit parks in a queue, where it costs no thread.
//!
//! | a permit is | when |
//! |---|---|
//! | free | nobody has it, and so the queue is empty |
//! | with a G | that G has been admitted from the queue, and has not run yet |
//! | with an M | it is in a call; or it keeps the permit for its next, until it goes to sleep |
//!
//! Keeping a permit spares a short call all shared counts. An M may do so only while at most half
//! are taken, so the other half always comes back as calls end.
//!
//! # Why no wake-up is lost
//!
//! A G joins the queue under the lock, and only if no permit is free. Whoever frees a permit admits
//! the head of the queue under the same lock, and then wakes it.
//!
//! # Calls that wait for each other
//!
//! The calls that have the permits may be waiting for one that is queued, as at a barrier. They look
//! just like calls that hang. So the spawner looks at a queue that does not move, and gives up the
//! reserve where that can do no harm: see [`Scheduler::check_call_queue`].

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard};

use super::Scheduler;
use crate::goroutine::{Runnable, Waker};
use crate::machine::MachineShared;
use crate::policy::Policy;
use crate::util::{lock, shrink_if_sparse};

/// The reserve is a thread for each P, but at most one in this many. A program with fewer threads
/// than this may well keep most of them in calls for good, so it has no reserve.
const THREADS_PER_RESERVED: usize = 8;

#[derive(Default)]
pub(crate) struct CallPermits {
    /// More than half are taken, so an M must give its own back after each call.
    are_scarce: AtomicBool,
    /// How many Gs have left the queue. It changes only under the lock.
    admitted: AtomicU64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    taken: usize,
    queue: VecDeque<Waker>,
    /// What the last check of the queue saw.
    last_check: Option<Progress>,
}

#[derive(Clone, Copy)]
struct Progress {
    admitted: u64,
    slices: u64,
}

/// A G's place in the queue: how many Gs had joined it before.
#[derive(Clone, Copy)]
pub(crate) struct QueuedCall(u64);

impl CallPermits {
    #[inline]
    pub(crate) fn are_scarce(&self) -> bool {
        self.are_scarce.load(Relaxed)
    }

    /// Whether that G has been given its permit. The wake-up that follows publishes this.
    pub(crate) fn is_admitted(&self, call: QueuedCall) -> bool {
        self.admitted.load(Relaxed) > call.0
    }

    /// Hands out permits to the queue, until `limit` are taken.
    fn admit(&self, mut state: MutexGuard<'_, State>, limit: usize) {
        let count = limit.saturating_sub(state.taken).min(state.queue.len());
        let admitted = Vec::from_iter(state.queue.drain(..count));
        shrink_if_sparse(&mut state.queue, 64);
        state.taken += count;
        self.admitted.fetch_add(count as u64, Relaxed);
        self.are_scarce.store(state.taken > limit / 2, Relaxed);
        // Waking a G calls the policy, which must not run under this lock.
        drop(state);
        admitted.into_iter().for_each(Waker::wake);
    }
}

// All of these allocate, so call them on the thread's own thread-locals.
impl<Pol: Policy<Runnable>> Scheduler<Pol> {
    /// Takes a permit, or else queues the G of `waker`.
    pub(crate) fn take_call_permit(&self, waker: Waker) -> Result<(), QueuedCall> {
        let (permits, limit) = (&self.call_permits, self.call_limit());
        let mut state = lock(&permits.state);
        if state.taken < limit && state.queue.is_empty() {
            state.taken += 1;
            permits.are_scarce.store(state.taken > limit / 2, Relaxed);
            return Ok(());
        }
        let call = QueuedCall(permits.admitted.load(Relaxed) + state.queue.len() as u64);
        state.queue.push_back(waker);
        // The limit may have risen since the Gs ahead of this one were queued.
        permits.admit(state, limit);
        self.threads.watch_call_queue();
        Err(call)
    }

    pub(crate) fn return_call_permit(&self) {
        let limit = self.call_limit();
        let mut state = lock(&self.call_permits.state);
        state.taken -= 1;
        self.call_permits.admit(state, limit);
    }

    /// The spawner calls this once a second while Gs are queued. If none has been admitted since the
    /// last time, all are, in two cases: a thread would still be left; or the reserve serves nobody,
    /// since no G has begun a slice meanwhile, none is still in one, and none awaits the network.
    pub(crate) fn check_call_queue(&self) {
        let (permits, threads) = (&self.call_permits, self.threads.capacity());
        let mut limit = self.call_limit();
        let slices = self.processors_in_use().map(|p| p.counters.slices()).sum();
        let uses_reserve = |machine: &Arc<MachineShared>| {
            machine.runs_goroutine.load(Relaxed)
                && machine.syscall().is_none()
                && !machine.is_locked.load(Relaxed)
        };
        let is_needed =
            self.poller.has_waiters() || self.threads.machines().iter().any(uses_reserve);

        let mut state = lock(&permits.state);
        if state.queue.is_empty() {
            state.last_check = None;
            return;
        }
        let admitted = permits.admitted.load(Relaxed);
        let last = state.last_check.replace(Progress { admitted, slices });
        if let Some(last) = last.filter(|last| last.admitted == admitted) {
            let wanted = state.taken + state.queue.len();
            if wanted < threads || last.slices == slices && !is_needed {
                limit = wanted;
            }
        }
        permits.admit(state, limit);
        self.threads.watch_call_queue();
    }

    /// How many permits there are. A locked M needs none, and does not count as a thread either.
    fn call_limit(&self) -> usize {
        let threads = self.threads.capacity();
        match self.procs().min(threads / THREADS_PER_RESERVED) {
            0 => usize::MAX,
            reserve => threads - reserve,
        }
    }
}
