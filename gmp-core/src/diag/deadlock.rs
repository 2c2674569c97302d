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

use std::thread;
use std::time::Duration;

use super::census::{Census, Enrolment, Role};
use super::dump;
use crate::context::with_context;
use crate::goroutine::{Joiner, goroutines_of};
use crate::host::runtimes;
use crate::util::abort_on_panic;
use crate::{State, Waker};

/// The pause between looks doubles, so that an idle program is seldom woken.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// The time between the two censuses.
const SECOND_LOOK: Duration = Duration::from_millis(20);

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
    while !g.is_settled() {
        thread::park_timeout(pause);
        if g.is_settled() {
            return;
        }
        pause = LONGEST_PAUSE.min(2 * pause);
        enrolment.get_or_insert_with(|| Enrolment::new(Role::Caller(g.sighting())));
        if abort_on_panic(is_deadlocked) == Some(true) && !g.is_settled() {
            let dump = dump();
            // The panic's hook and unwinding may wake the Gs of another `run`.
            drop(enrolment);
            panic!("deadlock: every goroutine waits, and nothing can wake one\n\n{dump}");
        }
    }
}

fn is_deadlocked() -> Option<bool> {
    let is_at_rest = || runtimes().iter().all(|runtime| runtime.is_at_rest());
    // First, since it is cheap and rules out most programs.
    let before = is_at_rest().then(Census::take)??;
    thread::sleep(SECOND_LOOK);
    let all_wait = |id| (goroutines_of(id).iter()).all(|g| g.state() == State::Waiting);
    let is_stuck = is_at_rest() && runtimes().iter().all(|runtime| all_wait(runtime.id()));
    Some(is_stuck && Census::take()? == before)
}
