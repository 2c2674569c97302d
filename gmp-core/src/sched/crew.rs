//! The threads: making them, counting them, and letting them go.
//!
//! One spawner thread makes every M but the first. So no P stalls for a
//! thread's creation, and no M inherits what a locked G did to its thread.
//!
//! At least one M is always unlocked, to watch timers and to start or fail new
//! Gs. That is why work may wait at the thread limit without deadlock, and why
//! a lock fails rather than take the last such M.
//!
//! In private mode a new stack needs a thread too, for a moment. When the system refuses that one,
//! the G waits while an M ends to make room.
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
use crate::context::{HomeKit, Job, slot_count};
use crate::goroutine::Runnable;
use crate::policy::Policy;
use crate::util::{abort_on_panic, lock};

/// How long work waits before the system is asked again for a thread it refused.
const RETRY_AFTER: Duration = Duration::from_millis(10);
/// How long a G waits for the thread that makes its stack, while no thread at all can be had.
const STACK_TIMEOUT: Duration = Duration::from_secs(1);
/// The kernel counts a thread for a moment after it has ended, so each M that ends gets this long
/// to make room before the next does.
const EXIT_PERIOD: Duration = Duration::from_millis(5);
/// If this many Ms have ended and no stack could be made, the limit is not of our making.
const MOST_EXITS: u32 = 3;
/// How often an M that has to outlive its child processes looks whether they have ended.
const CHILD_CHECK_PERIOD: Duration = Duration::from_secs(1);
/// How long a spare M sleeps before it ends, just after the system has refused a thread.
const SPARE_TIMEOUT_AT_LIMIT: Duration = Duration::from_millis(100);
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

/// What an M does when the system refuses the thread that makes a G's stack.
pub(super) enum Remedy {
    /// Queue the G again.
    Retry,
    /// Queue the G again and end, which frees a thread.
    Exit,
    /// Fail the G.
    GiveUp,
}

/// A time during which no stack and no M could be made.
struct StackShortage {
    since: Instant,
    last_refusal: Instant,
    /// The stacks that the process had at `since`.
    stacks: usize,
    /// The Ms that have ended to make room.
    exits: u32,
}

/// What the spawner does next.
enum Request {
    Machine { for_locker: bool },
    Helper(Job),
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
    /// When the system last refused a thread. No M is made for a while after that.
    last_refusal: Option<Instant>,
    stack_shortage: Option<StackShortage>,
    /// Threads other than Ms that locked Ms want created.
    helpers: Vec<Job>,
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

    /// How long an idle M sleeps before it may end. `None` unless more than `wanted` are left.
    pub(super) fn spare_timeout(
        &self,
        wanted: usize,
        usual: Duration,
        has_children: bool,
    ) -> Option<Duration> {
        let roll = lock(&self.roll);
        let timeout = if has_children {
            usual.max(CHILD_CHECK_PERIOD)
        } else if roll.last_refusal.is_some_and(|at| at.elapsed() < usual) {
            // The rest of the program needs threads too.
            usual.min(SPARE_TIMEOUT_AT_LIMIT)
        } else {
            usual
        };
        (roll.unlocked > wanted).then_some(timeout)
    }

    /// Decides what follows when the system has refused the thread that makes a stack. After
    /// `Exit` the calling M no longer counts as unlocked, and must end through `release`.
    pub(super) fn stack_refused(&self, may_exit: bool) -> Remedy {
        let (mut roll, now, stacks) = (lock(&self.roll), Instant::now(), slot_count());
        let roll = &mut *roll;
        // Keeps the spawner from taking the thread that is freed.
        roll.last_refusal = Some(now);
        let is_over = |old: &mut StackShortage| {
            old.stacks != stacks || now - old.last_refusal > STACK_TIMEOUT
        };
        roll.stack_shortage.take_if(is_over);
        let shortage = roll.stack_shortage.get_or_insert(StackShortage {
            since: now,
            last_refusal: now,
            stacks,
            exits: 0,
        });
        shortage.last_refusal = now;
        let waited = now - shortage.since;
        let exit_is_due =
            shortage.exits < MOST_EXITS && waited >= EXIT_PERIOD * (shortage.exits + 1);
        if exit_is_due && may_exit && roll.unlocked > 1 {
            shortage.exits += 1;
            roll.unlocked -= 1;
            Remedy::Exit
        } else if waited < STACK_TIMEOUT {
            Remedy::Retry
        } else {
            Remedy::GiveUp
        }
    }

    /// Has the spawner run `job` if `thread` is locked. Otherwise gives it back.
    pub(super) fn submit(&self, thread: &Thread, job: Job) -> Result<(), Job> {
        let mut roll = lock(&self.roll);
        if roll.dismissed || !thread.is_locked.load(Relaxed) {
            return Err(job);
        }
        roll.helpers.push(job);
        self.spawner_needed.notify_one();
        Ok(())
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

    /// Lets an M end that does not count as unlocked, once its child processes have ended.
    pub(super) fn release(&self, thread: &Thread, has_children: impl Fn() -> bool) {
        let mut roll = lock(&self.roll);
        while !roll.dismissed && has_children() {
            let woken = self.attempt_made.wait_timeout(roll, CHILD_CHECK_PERIOD);
            roll = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
        self.strike(roll, thread);
    }

    fn strike(&self, mut roll: MutexGuard<'_, Roll>, thread: &Thread) {
        roll.members.remove(&thread.id);
        self.spawner_needed.notify_one();
    }

    /// Blocks the spawner until it should make a thread. `None` at shutdown.
    fn await_request(&self) -> Option<Request> {
        let mut roll = lock(&self.roll);
        loop {
            // Even at shutdown, since whoever submitted it is waiting.
            if let Some(job) = roll.helpers.pop() {
                return Some(Request::Helper(job));
            }
            if roll.dismissed {
                return None;
            }
            let mut timeout = Duration::MAX;
            if roll.members.len() < self.max_threads && roll.lockers > roll.starting {
                return Some(Request::Machine { for_locker: true });
            }
            if roll.members.len() < self.max_threads && roll.requested {
                let since_refusal = roll.last_refusal.map_or(Duration::MAX, |at| at.elapsed());
                timeout = RETRY_AFTER.saturating_sub(since_refusal);
                if timeout.is_zero() {
                    roll.requested = false;
                    return Some(Request::Machine { for_locker: false });
                }
            }
            let woken = self.spawner_needed.wait_timeout(roll, timeout);
            roll = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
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
                roll.stack_shortage = None;
                (roll.members.entry(id)).and_modify(|member| member.1 = Some(handle));
                Ok(())
            }
            Err(error) => {
                roll.members.remove(&id);
                roll.failures = (roll.failures.0 + 1, error.to_string());
                roll.last_refusal = Some(Instant::now());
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
    let mut warned = false;
    while let Some(request) = scheduler.crew.await_request() {
        let for_locker = match request {
            Request::Machine { for_locker } => for_locker,
            Request::Helper(job) => {
                job();
                continue;
            }
        };
        let Err(error) = add_machine(scheduler, for_locker) else {
            continue;
        };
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
