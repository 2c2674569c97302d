//! What a test does when every goroutine waits: end a `settle`, move time, or end the run.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use gmp_core::time::{Idle, VirtualClock};
use gmp_core::{Waker, park};

use super::FailureKind;
use super::history::Action;
use super::policy::Goroutine;
use super::sockets::{Awaited, Peer};
use super::test::{Phase, State, Test};

/// How long data that is on its way to a socket has to arrive before the test goes on without it.
const SOCKET_GRACE: Duration = Duration::from_millis(1);
/// The most that a peer outside the test is given to answer before time moves.
const PEER_GRACE: Duration = Duration::from_secs(1);
/// How long it takes to report a deadlock on the test's own sockets. One may have gone to a thread.
const LAST_SOCKET_GRACE: Duration = Duration::from_secs(1);
/// How often the P searches while it waits in real time.
const POLL_PERIOD: Duration = Duration::from_micros(200);

/// Returns once every other goroutine of the test waits or has ended. No time passes. This is Go's
/// `synctest.Wait`.
///
/// ```
/// use std::time::Duration;
///
/// gmp::testing::run(|| {
///     let sleeper = gmp::spawn(|| gmp::sleep(Duration::from_secs(5)));
///     gmp::sleep(Duration::from_secs(4));
///     gmp::testing::settle();
///     assert!(!sleeper.is_finished());
///     gmp::sleep(Duration::from_secs(1));
///     gmp::testing::settle();
///     assert!(sleeper.is_finished());
/// });
/// ```
///
/// # Panics
/// Outside the goroutines of a test.
#[track_caller]
pub fn settle() {
    let Some(test) = Test::current() else {
        panic!("`settle` is called outside a goroutine of a `gmp::testing` test");
    };
    let waker = Waker::current();
    test.state.lock().settlers.push_back(waker.clone());
    // Whoever ends the wait takes the waker out of the list, and then wakes it.
    let is_listed = |state: &mut State| state.settlers.iter().any(|w| w.will_wake(&waker));
    while test.state.with(is_listed) {
        park("settle");
    }
}

pub(super) struct TestClock(pub(super) Arc<Test>);

impl VirtualClock for TestClock {
    fn advance(&self, idle: Idle) -> Option<Duration> {
        self.0.advance(idle)
    }
}

/// What follows when every goroutine waits.
enum Next {
    Settle,
    Jump(Duration),
    Fail(FailureKind),
    Pass,
}

impl Test {
    fn advance(&self, idle: Idle) -> Option<Duration> {
        const SEARCH_AGAIN: Option<Duration> = Some(Duration::ZERO);
        let mut state = self.state.lock();
        let next = match state.phase {
            Phase::Over => return None,
            Phase::Ending => return self.end_run(&mut state),
            // A thread outside the test has woken a goroutine since the search.
            _ if !state.queue.is_empty() => return SEARCH_AGAIN,
            // Destructors may sleep or settle too.
            Phase::ShuttingDown if state.settlers.is_empty() => return idle.next_timer,
            Phase::ShuttingDown => Next::Settle,
            Phase::Running => state.what_follows(idle)?,
        };
        let awaited = idle.awaits_io.then(|| state.sockets.flush(&self.poller));
        let grace = self.grace_before(&next, awaited.unwrap_or_default());
        if !grace.is_zero() && state.real_time_idle() < grace {
            drop(state);
            thread::sleep(POLL_PERIOD);
            return SEARCH_AGAIN;
        }
        match next {
            Next::Settle => {
                // One at a time, since to each of several the others are goroutines that must wait.
                let settler = state.settlers.pop_front();
                drop(state);
                settler.into_iter().for_each(Waker::wake);
                SEARCH_AGAIN
            }
            Next::Jump(step) => {
                let began = *state.began.get_or_insert(idle.elapsed);
                let action = Action::TimeIs(idle.elapsed - began + step);
                state.queue.history.add(0, action, None);
                Some(step)
            }
            Next::Fail(kind) => {
                state.fail(kind);
                self.end_run(&mut state)
            }
            Next::Pass => self.end_run(&mut state),
        }
    }

    /// How long in real time something outside the test has to wake a goroutine first.
    fn grace_before(&self, next: &Next, awaited: Awaited) -> Duration {
        let for_sockets = match (next, awaited.peer) {
            (Next::Pass, _) => return Duration::ZERO,
            (_, None) => Duration::ZERO,
            (Next::Fail(FailureKind::Deadlock), Some(Peer::Own)) => LAST_SOCKET_GRACE,
            (Next::Fail(FailureKind::Deadlock), _) => self.limits.stall_limit,
            // No timeout comes sooner than it would on the real clock, unless it is a long one.
            (Next::Jump(step), Some(Peer::Outside)) => (*step).clamp(SOCKET_GRACE, PEER_GRACE),
            _ if awaited.may_lag => SOCKET_GRACE,
            _ => Duration::ZERO,
        };
        for_sockets.max(self.limits.outside_wait)
    }

    fn end_run(&self, state: &mut State) -> Option<Duration> {
        state.phase = Phase::Over;
        self.is_over.store(true, Relaxed);
        self.caller.unpark();
        None
    }
}

impl State {
    /// `None` before the first goroutine is spawned.
    fn what_follows(&self, idle: Idle) -> Option<Next> {
        let goroutines = &self.queue.goroutines;
        let is_left = |g: &Goroutine| !g.has_ended && !g.is_background;
        Some(if !self.settlers.is_empty() {
            Next::Settle
        } else if !goroutines.first()?.has_ended {
            (idle.next_timer).map_or(Next::Fail(FailureKind::Deadlock), Next::Jump)
        } else if goroutines.iter().any(is_left) {
            // Time has stopped, as in Go. Or a goroutine that ticks for ever would never be found.
            Next::Fail(FailureKind::Leftover)
        } else {
            Next::Pass
        })
    }

    /// How long no step has been taken, counted from the first time that this is asked.
    fn real_time_idle(&mut self) -> Duration {
        self.polls += 1;
        let steps = self.queue.steps;
        self.idle_since.take_if(|(at_step, _)| *at_step != steps);
        // Zero at first, so that the P searches once more however late this thread runs.
        let idle = self
            .idle_since
            .map_or(Duration::ZERO, |(_, since)| since.elapsed());
        self.idle_since.get_or_insert((steps, Instant::now()));
        idle
    }
}
