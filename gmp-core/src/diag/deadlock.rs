//! Go's `checkdead`, made by the thread that waits in `run`.
//!
//! Go knows all its threads. A library does not, and any thread may hold a
//! waker. So a deadlock is reported only if, in every runtime of the process:
//!
//! - every P is idle, no timer can fire, and nobody awaits I/O;
//! - every G is parked, so none is in a system call;
//!
//! and a census before these readings and one after them agree that:
//!
//! - every thread is an M, a bystander, or in `run` for a G that has not ended;
//! - every M has slept in the kernel all along.
//!
//! The last point makes the readings one picture, with no lock on the scheduler:
//! an M between two steps, such as parking a G and adding its timer, is not asleep.
//!
//! The thread of a user's monitor is a case between. Most only look at Ms, but one may also wake a
//! G, say to end a program that has been idle for a minute. A panic could then be false. So if such
//! a thread is all that could help, and it has not called `ignore_this_thread`, the report goes to
//! standard error and `run` goes on waiting.

use std::thread;
use std::time::{Duration, Instant};

use super::census::{Census, Enrolment, Role};
use super::dump;
use crate::context::with_context;
use crate::goroutine::{Joiner, goroutines_of};
use crate::host::runtimes;
use crate::util::{abort_on_panic, report};
use crate::{State, Waker};

/// The pause between looks doubles, so that an idle program is seldom woken.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// The time between the two censuses.
const SECOND_LOOK: Duration = Duration::from_millis(20);
/// How long a monitor's thread has to wake a G before the wait for it is reported.
const MONITOR_GRACE: Duration = Duration::from_secs(1);

/// Blocks a plain thread until `g` has ended. In a G it returns at once, since
/// the thread in that G's own `run` is looking.
///
/// # Panics
/// With a dump, if no G can ever run again.
#[track_caller]
pub(crate) fn await_or_report<T>(g: &mut Joiner<T>) {
    if with_context(|context| context.is_some()) || !g.await_with(Waker::current()) {
        return;
    }
    let (mut pause, mut enrolment) = (FIRST_PAUSE, None);
    // The census that has stayed the same while only a monitor could help, and since when.
    let mut stuck: Option<(Census, Instant)> = None;
    let mut has_warned = false;
    while !g.is_settled() {
        thread::park_timeout(pause);
        if g.is_settled() {
            return;
        }
        pause = LONGEST_PAUSE.min(2 * pause);
        enrolment.get_or_insert_with(|| Enrolment::new(Role::Caller(g.sighting())));
        let Some(census) = abort_on_panic(census_if_stuck).filter(|_| !g.is_settled()) else {
            continue;
        };
        if !census.has_monitor_thread {
            let dump = dump();
            // The panic's hook and unwinding may wake the Gs of another `run`.
            drop(enrolment);
            panic!("deadlock: every goroutine waits, and nothing can wake one\n\n{dump}");
        }
        stuck.take_if(|(earlier, _)| *earlier != census);
        let (_, since) = stuck.get_or_insert((census, Instant::now()));
        if !has_warned && since.elapsed() >= MONITOR_GRACE {
            has_warned = true;
            report(format_args!(
                "probable deadlock: every goroutine waits, and only a monitor's thread could wake \
                 one. If that thread never does, call `ignore_this_thread` on it, and `run` will \
                 panic here.\n\n{}",
                dump()
            ));
        }
    }
}

/// The threads of the process, if none but a monitor's could ever wake a G.
fn census_if_stuck() -> Option<Census> {
    let is_at_rest = || runtimes().iter().all(|runtime| runtime.is_at_rest());
    // First, since it is cheap and rules out most programs.
    let before = is_at_rest().then(Census::take)??;
    thread::sleep(SECOND_LOOK);
    let all_wait = |id| (goroutines_of(id).iter()).all(|g| g.state() == State::Waiting);
    let is_stuck = is_at_rest() && runtimes().iter().all(|runtime| all_wait(runtime.id()));
    (is_stuck && Census::take()? == before).then_some(before)
}
