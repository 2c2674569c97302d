//! The threads: making them, counting them, and letting them go.
//!
//! One spawner thread makes every M but the first. So no P stalls for a
//! thread's creation, and no M inherits what a locked G did to its thread.
//!
//! At least one M is always unlocked, to watch timers and to start or fail new
//! Gs. That is why work may wait at the thread limit without deadlock, and why
//! a lock fails rather than take the last such M.
//!
//! All state is under one lock, and each change to it notifies its waiters.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::machine::Machine;
use super::{Scheduler, Thread};
use crate::context::HomeKit;
use crate::goroutine::Runnable;
use crate::policy::Policy;
use crate::util::{abort_on_panic, lock};

/// How long work waits before the system is asked again for a thread it refused.
const RETRY_AFTER: Duration = Duration::from_millis(10);
/// An M's own stack holds only the scheduler, the policy and a few destructors.
const MACHINE_STACK: usize = 1 << 20;

/// Why a G cannot have a thread to itself.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum ThreadShortage {
    #[error("no thread is left to lock: `max_threads` is {0}, and one must stay free")]
    Limit(usize),
    #[error("the system refuses another thread (ulimit -u, ulimit -v, pids.max): {0}")]
    System(String),
}

pub(super) struct Crew {
    max_threads: usize,
    roll: Mutex<Roll>,
    spawner_needed: Condvar,
    attempt_made: Condvar,
}

#[derive(Default)]
struct Roll {
    /// Includes the one that is being made, which has no handle yet.
    members: HashMap<u64, (Arc<Thread>, Option<JoinHandle<()>>)>,
    /// The members that exist, and are free to run any G.
    unlocked: usize,
    /// The members that have yet to report for duty.
    starting: usize,
    last_id: u64,
    /// A handed P may lack an M.
    requested: bool,
    /// Ms that wait for a colleague, so that they may lock.
    lockers: usize,
    /// How many attempts have failed, and the last one's reason.
    failures: (u64, String),
    spawner: Option<JoinHandle<()>>,
    dismissed: bool,
}

impl Crew {
    pub(super) fn new(max_threads: usize) -> Self {
        Self {
            max_threads,
            roll: Mutex::default(),
            spawner_needed: Condvar::new(),
            attempt_made: Condvar::new(),
        }
    }

    pub(super) fn request_thread(&self) {
        if !std::mem::replace(&mut lock(&self.roll).requested, true) {
            self.spawner_needed.notify_one();
        }
    }

    pub(super) fn threads(&self) -> Vec<Arc<Thread>> {
        let roll = lock(&self.roll);
        roll.members.values().map(|m| Arc::clone(&m.0)).collect()
    }

    /// Counts the calling M as locked, first having another made if it is the last.
    pub(super) fn lock_thread(&self) -> Result<(), ThreadShortage> {
        let mut roll = lock(&self.roll);
        let failures_before = roll.failures.0;
        while roll.unlocked < 2 {
            if roll.dismissed || roll.members.len() >= self.max_threads && roll.starting == 0 {
                return Err(ThreadShortage::Limit(self.max_threads));
            }
            if roll.failures.0 != failures_before {
                return Err(ThreadShortage::System(roll.failures.1.clone()));
            }
            roll.lockers += 1;
            self.spawner_needed.notify_one();
            roll = (self.attempt_made.wait(roll)).unwrap_or_else(PoisonError::into_inner);
        }
        roll.unlocked -= 1;
        Ok(())
    }

    pub(super) fn unlock_thread(&self) {
        lock(&self.roll).unlocked += 1;
    }

    pub(super) fn has_more_than(&self, wanted: usize) -> bool {
        lock(&self.roll).unlocked > wanted
    }

    /// Lets an unlocked M end, if more than `wanted` are left.
    pub(super) fn release_spare(&self, thread: &Thread, wanted: usize) -> bool {
        let mut roll = lock(&self.roll);
        let spare = roll.unlocked > wanted;
        if spare {
            roll.unlocked -= 1;
            self.strike(roll, thread);
        }
        spare
    }

    /// Lets an M end whose G ended while locked to it.
    pub(super) fn release_locked(&self, thread: &Thread) {
        self.strike(lock(&self.roll), thread);
    }

    fn strike(&self, mut roll: MutexGuard<'_, Roll>, thread: &Thread) {
        roll.members.remove(&thread.id);
        self.spawner_needed.notify_one();
    }

    /// Blocks the spawner until it should make a thread. True if a locker needs
    /// it, false if a handed P may, `None` at shutdown.
    fn await_request(&self, retry_at: Instant) -> Option<bool> {
        let mut roll = lock(&self.roll);
        while !roll.dismissed {
            let mut timeout = Duration::MAX;
            if roll.members.len() < self.max_threads && roll.lockers > roll.starting {
                return Some(true);
            }
            if roll.members.len() < self.max_threads && roll.requested {
                timeout = retry_at.saturating_duration_since(Instant::now());
                if timeout.is_zero() {
                    roll.requested = false;
                    return Some(false);
                }
            }
            let woken = self.spawner_needed.wait_timeout(roll, timeout);
            roll = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
        None
    }

    fn enlist(
        &self,
        spawn: impl FnOnce(Arc<Thread>) -> io::Result<JoinHandle<()>>,
    ) -> io::Result<()> {
        let mut roll = lock(&self.roll);
        roll.last_id += 1;
        roll.starting += 1;
        let id = roll.last_id;
        let thread = Arc::new(Thread::new(id));
        roll.members.insert(id, (Arc::clone(&thread), None));
        drop(roll);

        let spawned = spawn(thread);
        let mut roll = lock(&self.roll);
        match spawned {
            Ok(handle) => {
                roll.requested = true;
                (roll.members.entry(id)).and_modify(|member| member.1 = Some(handle));
                Ok(())
            }
            Err(error) => {
                roll.members.remove(&id);
                roll.failures = (roll.failures.0 + 1, error.to_string());
                self.end_attempt(roll);
                Err(error)
            }
        }
    }

    /// Counts a new M as unlocked. It does so itself, before it can run a G.
    pub(super) fn report_for_duty(&self) {
        let mut roll = lock(&self.roll);
        roll.unlocked += 1;
        self.end_attempt(roll);
    }

    fn end_attempt(&self, mut roll: MutexGuard<'_, Roll>) {
        roll.starting -= 1;
        roll.lockers = 0;
        self.attempt_made.notify_all();
    }

    /// Joins the threads, but for those that a leaked G still occupies.
    pub(super) fn dismiss(&self, some_leaked: bool) {
        let mut roll = lock(&self.roll);
        roll.dismissed = true;
        let spawner = roll.spawner.take();
        drop(roll);
        self.spawner_needed.notify_one();
        self.attempt_made.notify_all();
        // A panic on any of these threads has aborted the process.
        let _ = spawner.map(JoinHandle::join);

        let members = std::mem::take(&mut lock(&self.roll).members);
        for (thread, handle) in members.into_values() {
            let Some(handle) = handle else { continue };
            let occupied = || thread.runs_goroutine.load(Relaxed) || thread.is_locked.load(Relaxed);
            while some_leaked && !handle.is_finished() && !occupied() {
                thread::sleep(Duration::from_micros(100));
            }
            if !some_leaked || handle.is_finished() {
                let _ = handle.join();
            }
        }
    }
}

/// Starts the first M and the spawner.
pub(super) fn start<Pol: Policy<Runnable>>(scheduler: &Arc<Scheduler<Pol>>) -> io::Result<()> {
    add_machine(scheduler, true)?;
    let shared = Arc::clone(scheduler);
    let spawner = thread::Builder::new()
        .name("gmp-spawner".into())
        .spawn(move || abort_on_panic(|| make_threads(&shared)))?;
    lock(&scheduler.crew.roll).spawner = Some(spawner);
    Ok(())
}

fn make_threads<Pol: Policy<Runnable>>(scheduler: &Arc<Scheduler<Pol>>) {
    crate::diag::ignore_this_thread();
    let (mut retry_at, mut warned) = (Instant::now(), false);
    while let Some(for_locker) = scheduler.crew.await_request(retry_at) {
        let Err(error) = add_machine(scheduler, for_locker) else {
            continue;
        };
        retry_at = Instant::now() + RETRY_AFTER;
        if !for_locker && !std::mem::replace(&mut warned, true) {
            let shortage = ThreadShortage::System(error.to_string());
            crate::util::warn(format_args!("work is waiting: {shortage}"));
        }
    }
}

fn add_machine<Pol: Policy<Runnable>>(
    scheduler: &Arc<Scheduler<Pol>>,
    insist: bool,
) -> io::Result<()> {
    if !scheduler.idle.expect_thread(insist) {
        return Ok(());
    }
    let spawn = |thread: Arc<Thread>| {
        let (scheduler, kit) = (Arc::clone(scheduler), HomeKit::new()?);
        thread::Builder::new()
            .name(format!("gmp-m{}", thread.id))
            .stack_size(MACHINE_STACK)
            .spawn(move || abort_on_panic(|| Machine::main(&scheduler, thread, kit)))
    };
    let enlisted = scheduler.crew.enlist(spawn);
    enlisted.inspect_err(|_| scheduler.idle.cancel_thread())
}
