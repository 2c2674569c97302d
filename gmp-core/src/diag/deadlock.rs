//! Go's `checkdead`, made by the thread that waits in `run`.
//!
//! Go knows all its threads. A library does not, and any thread may hold a
//! waker. So a deadlock is reported only if, in every runtime of the process:
//!
//! - every P is idle, no timer can fire, and nobody awaits I/O;
//! - every G is parked, so none is in a system call;
//!
//! and snapshots of the threads before and after these readings agree that:
//!
//! - every thread is an M, ignored, or in `run` for a G that has not ended;
//! - every M has slept in the kernel all along.
//!
//! The last point makes the readings one picture, with no lock on the scheduler:
//! an M between two steps, such as parking a G and adding its timer, is not asleep.
//!
//! The thread of a user's monitor is a case between. Most only look at Ms, but one may also wake a
//! G, say to end a program that has been idle for a minute. A panic could then be false. So if such
//! a thread is all that could help, and it has not called `ignore_this_thread`, the report goes to
//! standard error and `run` goes on waiting. The same holds while a G waits in an intercepted futex
//! call, since a signal handler may wake that.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{fs, thread};

use super::dump;
use crate::context::with_context;
use crate::goroutine::{Joiner, Waker, goroutines_of};
use crate::sched::all_schedulers;
use crate::stats::{Role, RoleGuard, thread_roles};
use crate::util::{abort_on_panic, report};

/// The pause between looks doubles, so that an idle program is seldom woken.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// The time between the two snapshots.
const SECOND_LOOK: Duration = Duration::from_millis(20);
/// How long a monitor's thread or a signal has to wake a G before the wait for it is reported.
const DOUBT_GRACE: Duration = Duration::from_secs(1);

const MONITOR_MAY_WAKE: &str = "only a monitor's thread could wake one. If that thread never does, \
                                call `ignore_this_thread` on it, and `run` will panic here.";
const SIGNAL_MAY_WAKE: &str = "only a signal handler could wake one.";

/// Blocks a plain thread until `g` has ended. In a G it returns at once, since
/// the thread in that G's own `run` is looking.
///
/// # Panics
/// With a dump, if no G can ever run again.
#[track_caller]
pub(crate) fn wait_or_report_deadlock<T>(g: &mut Joiner<T>) {
    if with_context(|context| context.is_some()) || !g.set_waiter(Waker::current()) {
        return;
    }
    let (mut pause, mut role) = (FIRST_PAUSE, None);
    // The snapshot that has stayed the same while there was a doubt, and since when.
    let mut stuck: Option<(ThreadSnapshot, Instant)> = None;
    let mut has_warned = false;
    while !g.is_finished() {
        thread::park_timeout(pause);
        if g.is_finished() {
            return;
        }
        pause = LONGEST_PAUSE.min(2 * pause);
        role.get_or_insert_with(|| RoleGuard::new(Role::Caller(g.downgrade())));
        let Some(snapshot) = abort_on_panic(snapshot_if_stuck).filter(|_| !g.is_finished()) else {
            pause = pause.max(abort_on_panic(pause_for_timers));
            continue;
        };
        let Some(doubt) = snapshot.doubt else {
            let dump = dump();
            // The panic's hook and unwinding may wake the Gs of another `run`.
            drop(role);
            panic!("deadlock: every goroutine waits, and nothing can wake one\n\n{dump}");
        };
        stuck.take_if(|(earlier, _)| *earlier != snapshot);
        let (_, since) = stuck.get_or_insert((snapshot, Instant::now()));
        if !has_warned && since.elapsed() >= DOUBT_GRACE {
            has_warned = true;
            report(format_args!(
                "probable deadlock: every goroutine waits, and {doubt}\n\n{}",
                dump()
            ));
        }
    }
}

/// A program that waits for a timer is seldom found deadlocked before that has fired.
fn pause_for_timers() -> Duration {
    let next_timers = all_schedulers().into_iter().filter_map(|s| s.next_timer());
    let pause = |at: Instant| at.saturating_duration_since(Instant::now()) + FIRST_PAUSE;
    LONGEST_PAUSE.min(next_timers.map(pause).max().unwrap_or_default())
}

/// The threads of the process, if none but a monitor's could ever wake a G.
fn snapshot_if_stuck() -> Option<ThreadSnapshot> {
    let are_all_idle = || {
        all_schedulers().iter().all(|runtime| {
            // A G that is blocked in a call has no P, and its M looks like any other that sleeps.
            runtime.expects_nothing()
                && !(runtime.machines().iter()).any(|m| m.runs_goroutine.load(Relaxed))
        })
    };
    // This comes first, since it is cheap and rules out most programs.
    let before = are_all_idle().then(ThreadSnapshot::take)??;
    thread::sleep(SECOND_LOOK);
    if !are_all_idle() {
        return None;
    }
    let mut doubt = before.doubt;
    for g in all_schedulers().iter().flat_map(|s| goroutines_of(s.id())) {
        // This finds nothing unless the G is waiting.
        if g.inspect(|stack| stack.is_intercepted())? {
            doubt = Some(SIGNAL_MAY_WAKE);
        }
    }
    (ThreadSnapshot::take()? == before).then_some(ThreadSnapshot { doubt, ..before })
}

/// What each thread is stuck at. Two equal ones mean that none has moved between them.
#[derive(PartialEq, Eq)]
struct ThreadSnapshot {
    threads: Vec<(i32, u64)>,
    /// What might yet wake a G, as the end of a sentence.
    doubt: Option<&'static str>,
}

impl ThreadSnapshot {
    /// `None` if any thread is unknown or at work, or there is no `/proc` to tell.
    fn take() -> Option<Self> {
        // In this order: a thread that had a role before the count, and exists
        // after it, is among those counted.
        let roles = thread_roles();
        let process = fs::read_to_string("/proc/self/status").ok()?;
        if field(&process, "Threads:")?.parse() != Ok(roles.len()) {
            return None;
        }
        let stuck = |(thread, role)| Some((thread, stuck_at(thread, role)?));
        let has_monitor = roles.values().any(|role| matches!(role, Role::Monitor));
        Some(Self {
            doubt: has_monitor.then_some(MONITOR_MAY_WAKE),
            threads: roles.into_iter().map(stuck).collect::<Option<_>>()?,
        })
    }
}

fn stuck_at(thread: i32, role: Role) -> Option<u64> {
    let status = fs::read(format!("/proc/self/task/{thread}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    match role {
        Role::Machine if field(&status, "State:")?.starts_with('S') => {
            field(&status, "voluntary_ctxt_switches:")?.parse().ok()
        }
        Role::Machine => None,
        Role::Ignored | Role::Monitor => Some(0),
        Role::Caller(g) => (!g.has_result()).then(|| g.id()),
    }
}

fn field<'a>(status: &'a str, name: &str) -> Option<&'a str> {
    let value = status.lines().find_map(|line| line.strip_prefix(name));
    value.map(str::trim)
}
