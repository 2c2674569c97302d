//! The shipped `SuspendState` and `Parker`, under every interleaving. A lost wake-up shows as a
//! deadlock.

mod fences;
#[allow(dead_code)]
#[path = "../../src/parker.rs"]
mod parker;
#[path = "../../src/suspend_state.rs"]
mod suspend_state;

use std::time::Duration;

use loom::sync::atomic::Ordering::Relaxed;
use loom::sync::atomic::{AtomicBool, AtomicU32};
use loom::sync::{Arc, Mutex};
use loom::thread;
use parker::Parker;
use suspend_state::SuspendState;

/// In the model a timeout of zero passes at once, and any other never does.
const AT_ONCE: Duration = Duration::ZERO;
const NEVER: Duration = Duration::MAX;

mod sync {
    use std::time::Duration;

    pub(crate) use loom::sync::atomic::Ordering;
    use loom::sync::{Condvar, Mutex, atomic::AtomicU32};

    pub(crate) use super::fences::fence;

    pub(crate) fn jitter() {}

    /// The kernel's part: checking the word and going to sleep are one step.
    #[derive(Debug)]
    pub(crate) struct Futex(AtomicU32, Mutex<()>, Condvar);

    impl Futex {
        pub(crate) fn new(value: u32) -> Self {
            Self(AtomicU32::new(value), Mutex::new(()), Condvar::new())
        }

        pub(crate) fn wait(&self, expected: u32, timeout: Option<Duration>) -> bool {
            if timeout == Some(super::AT_ONCE) {
                loom::thread::yield_now();
                return true;
            }
            let queue = self.1.lock().unwrap();
            if self.0.load(Ordering::Relaxed) == expected {
                drop(self.2.wait(queue));
            }
            false
        }

        pub(crate) fn wake(&self) {
            let _queue = self.1.lock().unwrap();
            self.2.notify_one();
        }
    }

    impl std::ops::Deref for Futex {
        type Target = AtomicU32;

        fn deref(&self) -> &AtomicU32 {
            &self.0
        }
    }
}

fn suspend(suspension: &SuspendState) -> u32 {
    let generation = suspension.request().unwrap();
    assert_eq!(suspension.requested(), Some(generation));
    suspension.accept(generation);
    generation
}

#[test]
fn a_resumed_thread_wakes_and_sees_its_p() {
    loom::model(|| {
        let shared = Arc::new((SuspendState::new(), AtomicBool::new(false)));
        let generation = suspend(&shared.0);
        let holder = Arc::clone(&shared);
        let holder = thread::spawn(move || {
            holder.1.store(true, Relaxed);
            assert!(holder.0.resume(generation));
        });
        shared.0.sleep(generation, NEVER, || unreachable!());
        assert!(shared.1.load(Relaxed));
        holder.join().unwrap();
    });
}

#[test]
fn a_suspension_ends_by_self_wake_or_by_ticket_and_never_both() {
    const OPEN: u32 = 0;
    const VOID: u32 = 1;
    const CLAIMED: u32 = 2;
    loom::model(|| {
        let shared = Arc::new((
            SuspendState::new(),
            AtomicU32::new(OPEN),
            AtomicBool::new(false),
        ));
        let generation = suspend(&shared.0);
        let holder = Arc::clone(&shared);
        let holder = thread::spawn(move || {
            let (suspension, ticket, has_p) = &*holder;
            // The monitor's look, then the ticket's claim.
            if let Some(generation) = suspension.suspended()
                && ticket
                    .compare_exchange(OPEN, CLAIMED, Relaxed, Relaxed)
                    .is_ok()
            {
                has_p.store(true, Relaxed);
                assert!(
                    suspension.resume(generation),
                    "it left with a claimed ticket"
                );
            }
        });
        let (suspension, ticket, has_p) = &*shared;
        let mut voided = false;
        suspension.sleep(generation, AT_ONCE, || {
            voided = ticket
                .compare_exchange(OPEN, VOID, Relaxed, Relaxed)
                .is_ok();
            voided
        });
        assert_ne!(voided, has_p.load(Relaxed));
        holder.join().unwrap();
    });
}

#[test]
fn an_old_ticket_never_ends_a_later_suspension() {
    loom::model(|| {
        let suspension = Arc::new(SuspendState::new());
        let first = suspend(&suspension);
        let holder = Arc::clone(&suspension);
        let holder = thread::spawn(move || holder.resume(first));
        suspension.sleep(first, AT_ONCE, || true);
        let declined = suspension.request().unwrap();
        suspension.decline(declined);
        let later = suspend(&suspension);
        holder.join().unwrap();
        assert_eq!(suspension.suspended(), Some(later));
    });
}

/// One thread makes a change and tells the monitor, which sleeps without a timeout until it has
/// seen that change.
fn never_slept_through<T: 'static>(new: fn() -> T, change: fn(&T, &Parker), seen: fn(&T) -> bool) {
    loom::model(move || {
        let shared = Arc::new((new(), Parker::new()));
        let changer = Arc::clone(&shared);
        let changer = thread::spawn(move || change(&changer.0, &changer.1));
        let (state, parker) = &*shared;
        loop {
            if parker.is_interrupted() {
                parker.end_interrupt();
            }
            parker.prepare_park();
            if seen(state) {
                break;
            }
            parker.park(None);
            parker.end_park();
        }
        changer.join().unwrap();
    });
}

/// As when an M of gmp-core takes an idle P and calls `Monitor::wake`.
#[test]
fn a_host_that_gets_busy_is_never_slept_through() {
    never_slept_through(
        || AtomicBool::new(false),
        |busy, parker| {
            busy.store(true, Relaxed);
            fences::fence_of_the_core();
            parker.unpark();
        },
        |busy| busy.load(Relaxed),
    );
}

/// As in the signal handler. Otherwise nobody would queue the thread's ticket.
#[test]
fn a_thread_that_is_suspended_is_never_slept_through() {
    never_slept_through(
        SuspendState::new,
        |suspension, parker| {
            suspend(suspension);
            parker.interrupt();
        },
        |suspension| suspension.suspended().is_some(),
    );
}

/// The second interrupt may find the monitor still interrupted by the first, and do nothing.
#[test]
fn no_interrupt_waits_for_the_end_of_a_short_sleep() {
    loom::model(|| {
        let shared = Arc::new((AtomicU32::new(0), Parker::new()));
        let host = Arc::clone(&shared);
        let host = thread::spawn(move || {
            for request in 1..=2 {
                host.0.store(request, Relaxed);
                host.1.interrupt();
            }
        });
        let (requests, parker) = &*shared;
        loop {
            let was_interrupted = parker.is_interrupted();
            if requests.load(Relaxed) == 2 {
                break;
            } else if was_interrupted {
                parker.end_interrupt();
            } else {
                parker.sleep(NEVER);
            }
        }
        host.join().unwrap();
    });
}

/// As in `Sysmon::register`, which has no fence.
#[test]
fn a_change_under_a_lock_is_never_slept_through() {
    never_slept_through(
        || Mutex::new(false),
        |registered, parker| {
            *registered.lock().unwrap() = true;
            parker.unpark();
        },
        |registered| *registered.lock().unwrap(),
    );
}
