//! The list of Ms, and the limits on their number: Go's `allm` and `checkmcount`.
//!
//! An M is *starting*, *unlocked* and so free to run any G, or *locked* to one G. Go dies at the
//! thread limit. Here work waits instead, which cannot deadlock, because at least one M is always
//! unlocked: it serves timers, and starts or fails new Gs. So a thread lock fails rather than take
//! the last unlocked M. The exception is a task in threads mode: once it has been polled it is not
//! failed, and waits until some G unlocks a thread.
//!
//! In private mode a new stack needs a thread too, for a moment. When the system refuses that one,
//! the G waits while an M ends to make room. If no other M is free to use that room, the spawner
//! makes the stack before it replaces the M.
//!
//! No wake-up is lost: all state is under one lock, each waiter tests its condition under that lock,
//! and each change notifies those who wait for it.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::config::Config;
use crate::context::{Job, StackKind, stack_count};
use crate::machine::MachineShared;
use crate::util::{lock, os};

/// How long a pending P waits before the system is asked again for a thread that it refused.
const RETRY_AFTER: Duration = Duration::from_millis(10);
/// How long a spare M sleeps before it ends, if the system has lately refused a thread.
const SPARE_TIMEOUT_AT_LIMIT: Duration = Duration::from_millis(100);
/// How often an M that has to outlive its child processes looks whether they have ended.
const CHILD_CHECK_PERIOD: Duration = Duration::from_secs(1);
/// How often the spawner looks whether the queue of announced calls still moves.
const CALL_CHECK_PERIOD: Duration = Duration::from_secs(1);
/// How long a G waits for the thread that makes its stack, while no thread at all can be had.
const STACK_TIMEOUT: Duration = Duration::from_secs(1);
/// The kernel counts a thread for a moment after it has ended. So each M that ends for the sake of a
/// stack gets this long to make room, before the next does.
const EXIT_PERIOD: Duration = Duration::from_millis(5);
/// If this many Ms have ended and still no stack can be made, more would not help.
const MOST_EXITS: u32 = 3;

/// Why a G cannot have a thread to itself.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum ThreadShortage {
    #[error("no thread is left to lock: `max_threads` is {0}, and one must stay free")]
    Limit(usize),
    #[error("the system refuses another thread (ulimit -u, ulimit -v, pids.max): {0}")]
    System(String),
}

/// What the spawner should do, which is mostly to create a thread.
pub(crate) enum SpawnRequest {
    /// An M, if a pending P still has none. The stack must be made first, while a thread is free.
    ForPendingP { stack: Option<StackKind> },
    /// An M, so that the last unlocked one can be locked.
    ForThreadLock,
    /// Some other thread, on behalf of a locked M.
    Helper(Job),
    /// No thread, but a look at the queue of announced calls.
    CheckCallQueue,
    /// No thread, but free stacks for a burst of new Gs.
    MakeStacks,
    /// No thread, but a step of the scavenger.
    Scavenge,
}

/// What an M does when the system refuses the thread that makes a G's stack.
pub(crate) enum Remedy {
    /// Queue the G again.
    Retry,
    /// Queue the G again and end, which frees a thread.
    Exit,
    /// Fail the G.
    GiveUp,
}

pub(crate) struct ThreadPool {
    max_threads: usize,
    spare_timeout: Duration,
    state: Mutex<State>,
    /// The spawner waits on this.
    requested: Condvar,
    /// Ms wait on this, for the result of a request or for shutdown.
    answered: Condvar,
}

#[derive(Default)]
struct State {
    /// By id. One that is being created is here already, but has no handle yet.
    machines: HashMap<u64, (Arc<MachineShared>, Option<JoinHandle<()>>)>,
    unlocked: usize,
    starting: usize,
    last_id: u64,
    /// A pending P may lack an M.
    wanted_for_p: bool,
    /// How many Ms wait for another to start, so that they can be locked.
    wanted_for_locks: usize,
    helpers: Vec<Job>,
    /// When to look at the queue of announced calls next.
    call_check: Option<Instant>,
    /// When the scavenger's next step is due.
    scavenge: Option<Instant>,
    wants_stacks: bool,
    /// How many times the system has refused an M, and its last reason.
    refusals: (u64, String),
    /// When the system last refused a thread, for an M or for a stack.
    last_refusal: Option<Instant>,
    stack_shortage: Option<StackShortage>,
    /// The stack for whose sake an M has last ended.
    wanted_stack: Option<StackKind>,
    spawner: Option<JoinHandle<()>>,
    closed: bool,
}

/// A time during which no stack could be made.
struct StackShortage {
    since: Instant,
    last_refusal: Instant,
    /// How many stacks the process had at `since`.
    stacks: usize,
    /// How many Ms have ended to make room.
    exits: u32,
}

impl ThreadPool {
    pub(super) fn new(config: &Config) -> Self {
        Self {
            max_threads: config.max_threads,
            spare_timeout: config.spare_thread_timeout,
            state: Mutex::default(),
            requested: Condvar::new(),
            answered: Condvar::new(),
        }
    }

    pub(super) fn machines(&self) -> Vec<Arc<MachineShared>> {
        let state = lock(&self.state);
        state.machines.values().map(|m| Arc::clone(&m.0)).collect()
    }

    /// How many unlocked Ms there can be.
    pub(super) fn capacity(&self) -> usize {
        let state = lock(&self.state);
        let locked = (state.machines.len()).saturating_sub(state.starting + state.unlocked);
        self.max_threads.saturating_sub(locked)
    }

    /// Whether another M could most likely be created.
    pub(super) fn can_grow(&self) -> bool {
        let state = lock(&self.state);
        let is_recent = |refusal: Instant| refusal.elapsed() < STACK_TIMEOUT;
        state.machines.len() < self.max_threads && !state.last_refusal.is_some_and(is_recent)
    }

    /// Has the spawner look at the queue of announced calls in a while, unless it is going to.
    pub(super) fn watch_call_queue(&self) {
        let mut state = lock(&self.state);
        if state.call_check.is_none() {
            state.call_check = Some(Instant::now() + CALL_CHECK_PERIOD);
            self.requested.notify_one();
        }
    }

    /// Has the spawner run a step of the scavenger after `delay`, unless one is due sooner.
    #[cold]
    pub(super) fn scavenge_after(&self, delay: Duration) {
        let (mut state, due) = (lock(&self.state), Instant::now() + delay);
        if state.scavenge.is_none_or(|earlier| due < earlier) {
            state.scavenge = Some(due);
            self.requested.notify_one();
        }
    }

    pub(crate) fn request_stacks(&self) {
        if !std::mem::replace(&mut lock(&self.state).wants_stacks, true) {
            self.requested.notify_one();
        }
    }

    /// Asks for an M, because a pending P has found none asleep.
    pub(super) fn request_thread(&self) {
        if !std::mem::replace(&mut lock(&self.state).wanted_for_p, true) {
            self.requested.notify_one();
        }
    }

    /// Has the spawner run `job` if `machine` is locked. Otherwise gives it back.
    pub(crate) fn submit_helper(&self, machine: &MachineShared, job: Job) -> Result<(), Job> {
        let mut state = lock(&self.state);
        if state.closed || !machine.is_locked.load(Relaxed) {
            return Err(job);
        }
        state.helpers.push(job);
        self.requested.notify_one();
        Ok(())
    }

    pub(crate) fn set_spawner(&self, spawner: JoinHandle<()>) {
        lock(&self.state).spawner = Some(spawner);
    }

    /// Blocks the spawner until it has something to do. `None` at shutdown.
    pub(crate) fn wait_for_request(&self) -> Option<SpawnRequest> {
        let mut state = lock(&self.state);
        loop {
            // These are served even at shutdown, since whoever submitted one is waiting.
            if let Some(job) = state.helpers.pop() {
                return Some(SpawnRequest::Helper(job));
            }
            if state.closed {
                return None;
            }
            let has_room = state.machines.len() < self.max_threads;
            if has_room && state.wanted_for_locks > state.starting {
                return Some(SpawnRequest::ForThreadLock);
            }
            let mut timeout = Duration::MAX;
            if has_room && state.wanted_for_p {
                let since_refusal = state.last_refusal.map_or(Duration::MAX, |at| at.elapsed());
                timeout = RETRY_AFTER.saturating_sub(since_refusal);
                if timeout.is_zero() {
                    state.wanted_for_p = false;
                    let stack = state.wanted_stack.take();
                    return Some(SpawnRequest::ForPendingP { stack });
                }
            }
            let now = Instant::now();
            if state.call_check.take_if(|due| *due <= now).is_some() {
                return Some(SpawnRequest::CheckCallQueue);
            }
            // These two come last, since nothing waits for them.
            if std::mem::take(&mut state.wants_stacks) {
                return Some(SpawnRequest::MakeStacks);
            }
            if state.scavenge.take_if(|due| *due <= now).is_some() {
                return Some(SpawnRequest::Scavenge);
            }
            for due in [state.call_check, state.scavenge].into_iter().flatten() {
                timeout = timeout.min(due - now);
            }
            let woken = self.requested.wait_timeout(state, timeout);
            state = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
    }

    /// Lists a new M, and has `spawn` create its thread.
    pub(crate) fn add(
        &self,
        spawn: impl FnOnce(Arc<MachineShared>) -> io::Result<JoinHandle<()>>,
    ) -> io::Result<()> {
        let mut state = lock(&self.state);
        state.last_id += 1;
        state.starting += 1;
        let id = state.last_id;
        let machine = Arc::new(MachineShared::new(id));
        state.machines.insert(id, (Arc::clone(&machine), None));
        // Creating a thread is slow, and running Ms need this lock.
        drop(state);

        let spawned = spawn(machine);
        let mut state = lock(&self.state);
        match spawned {
            Ok(handle) => {
                // Several Ps may have asked for an M, and a flag does not count them.
                state.wanted_for_p = true;
                state.machines.entry(id).and_modify(|m| m.1 = Some(handle));
                Ok(())
            }
            Err(error) => {
                state.machines.remove(&id);
                state.refusals = (state.refusals.0 + 1, error.to_string());
                state.last_refusal = Some(Instant::now());
                self.end_start(state);
                Err(error)
            }
        }
    }

    /// Counts a new M as unlocked. It calls this itself, before it can run a G.
    pub(crate) fn machine_started(&self) {
        let mut state = lock(&self.state);
        state.unlocked += 1;
        self.end_start(state);
    }

    fn end_start(&self, mut state: MutexGuard<'_, State>) {
        state.starting -= 1;
        // All of them wake, and those that still need an M ask again.
        state.wanted_for_locks = 0;
        self.answered.notify_all();
    }

    /// Counts the calling M as locked. If it is the last unlocked one, another is created first.
    pub(crate) fn lock_thread(&self) -> Result<(), ThreadShortage> {
        let mut state = lock(&self.state);
        let refusals_before = state.refusals.0;
        while state.unlocked < 2 {
            if state.closed || state.machines.len() >= self.max_threads && state.starting == 0 {
                return Err(ThreadShortage::Limit(self.max_threads));
            }
            if state.refusals.0 != refusals_before {
                return Err(ThreadShortage::System(state.refusals.1.clone()));
            }
            state.wanted_for_locks += 1;
            self.requested.notify_one();
            state = self
                .answered
                .wait(state)
                .unwrap_or_else(PoisonError::into_inner);
        }
        state.unlocked -= 1;
        Ok(())
    }

    pub(crate) fn unlock_thread(&self) {
        lock(&self.state).unlocked += 1;
    }

    /// How long an idle M sleeps before it may end. `None` unless more than `kept` are unlocked.
    pub(crate) fn spare_timeout(&self, kept: usize, has_children: bool) -> Option<Duration> {
        let (state, usual) = (lock(&self.state), self.spare_timeout);
        let timeout = if has_children {
            usual.max(CHILD_CHECK_PERIOD)
        } else if state.last_refusal.is_some_and(|at| at.elapsed() < usual) {
            // The rest of the program needs threads too.
            usual.min(SPARE_TIMEOUT_AT_LIMIT)
        } else {
            usual
        };
        (state.unlocked > kept).then_some(timeout)
    }

    /// Lets an unlocked M end, if there are still more than `kept`.
    pub(crate) fn remove_if_spare(&self, machine: &MachineShared, kept: usize) -> bool {
        let mut state = lock(&self.state);
        let is_spare = state.unlocked > kept;
        if is_spare {
            state.unlocked -= 1;
            self.remove(state, machine);
        }
        is_spare
    }

    /// Lets the calling M end, which does not count as unlocked. It first waits for the processes
    /// that were started on it.
    pub(crate) fn remove_when_childless(&self, machine: &MachineShared) {
        let mut state = lock(&self.state);
        while !state.closed && os::has_child_processes() {
            let woken = self.answered.wait_timeout(state, CHILD_CHECK_PERIOD);
            state = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
        self.remove(state, machine);
    }

    fn remove(&self, mut state: MutexGuard<'_, State>, machine: &MachineShared) {
        state.machines.remove(&machine.id);
        // A request may have been waiting for room under `max_threads`.
        self.requested.notify_one();
    }

    /// Decides what follows when the system has refused the thread that makes a stack. After `Exit`
    /// the calling M no longer counts as unlocked, and must end through `remove_when_childless`.
    pub(crate) fn stack_refused(&self, kind: StackKind, may_exit: bool) -> Remedy {
        let (mut state, now, stacks) = (lock(&self.state), Instant::now(), stack_count());
        let state = &mut *state;
        // This keeps the spawner from taking the thread that is freed.
        state.last_refusal = Some(now);
        let is_over = |old: &mut StackShortage| {
            old.stacks != stacks || now - old.last_refusal > STACK_TIMEOUT
        };
        state.stack_shortage.take_if(is_over);
        let shortage = state.stack_shortage.get_or_insert(StackShortage {
            since: now,
            last_refusal: now,
            stacks,
            exits: 0,
        });
        shortage.last_refusal = now;
        let waited = now - shortage.since;
        let exit_is_due =
            shortage.exits < MOST_EXITS && waited >= EXIT_PERIOD * (shortage.exits + 1);
        if exit_is_due && may_exit && state.unlocked > 1 {
            shortage.exits += 1;
            state.wanted_stack = Some(kind);
            state.unlocked -= 1;
            Remedy::Exit
        } else if waited < STACK_TIMEOUT {
            Remedy::Retry
        } else {
            Remedy::GiveUp
        }
    }

    /// Joins the spawner and the Ms, but for those that a leaked G still occupies.
    pub(super) fn join_all(&self, some_leaked: bool) {
        let mut state = lock(&self.state);
        state.closed = true;
        let spawner = state.spawner.take();
        drop(state);
        self.requested.notify_one();
        self.answered.notify_all();
        // A panic on any of these threads has aborted the process, so no join fails.
        let _ = spawner.map(JoinHandle::join);

        let machines = std::mem::take(&mut lock(&self.state).machines);
        for (machine, handle) in machines.into_values() {
            let Some(handle) = handle else { continue };
            let is_occupied =
                || machine.runs_goroutine.load(Relaxed) || machine.is_locked.load(Relaxed);
            // An M may be just about to run a leaked G, so a plain join could wait for ever.
            while some_leaked && !handle.is_finished() && !is_occupied() {
                thread::sleep(Duration::from_micros(100));
            }
            if !some_leaked || handle.is_finished() {
                let _ = handle.join();
            }
        }
    }
}
