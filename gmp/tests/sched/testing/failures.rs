//! What fails a test, what the report says, and what is left afterwards.

use std::panic::{catch_unwind, panic_any};
use std::sync::Arc;

use gmp::chan::{bounded, never};
use gmp::sync::Mutex;
use gmp::testing::{Builder, FailureKind, settle};
use gmp::{sleep, spawn};

use super::{HOUR, SECOND, builders, run};

/// Checks that `work` fails as `kind` in each mode, with one report, and returns that.
#[track_caller]
fn report(kind: FailureKind, work: fn()) -> String {
    let [first, second] = builders().map(|builder| {
        let failure = builder.max_steps(2000).try_run(work).unwrap_err();
        assert_eq!(failure.kind(), kind, "{failure}");
        failure.to_string()
    });
    // A dump's stacks are walked from the last park, and are the same too.
    assert_eq!(first, second);
    first
}

#[test]
fn a_deadlock_is_reported_with_each_goroutine_and_its_line() {
    let report = report(FailureKind::Deadlock, || {
        let mutex = Arc::new(Mutex::new(()));
        let (_held, shared) = (mutex.lock(), mutex.clone());
        let named = gmp::GoroutineBuilder::new().name("latecomer");
        named
            .spawn(move || drop(shared.lock()))
            .unwrap()
            .join()
            .unwrap();
    });
    let waits_at = format!("waiting [mutex]\n  waits at {}:{}", file!(), line!() - 5);
    for part in ["deadlock", "waiting [join]", &waits_at, "G2 \"latecomer\""] {
        assert!(report.contains(part), "{part}: {report}");
    }
}

#[test]
fn a_timer_that_was_called_off_delays_no_deadlock() {
    let report = report(FailureKind::Deadlock, || {
        let (sender, receiver) = bounded(0);
        spawn(move || sender.send(()));
        receiver.recv_timeout(HOUR).unwrap();
        never::<()>().recv().unwrap();
    });
    assert!(!report.contains("time is"), "{report}");
}

#[test]
fn a_goroutine_that_waits_or_sleeps_at_the_end_is_left_over() {
    let waits = report(FailureKind::Leftover, || {
        drop(spawn(|| never::<()>().recv()))
    });
    assert!(
        waits.contains("[chan receive]") && waits.contains("  G2\n"),
        "{waits}"
    );
    report(FailureKind::Leftover, || drop(spawn(|| sleep(SECOND))));
}

#[test]
fn a_goroutine_that_ends_by_itself_after_the_test_is_not_left_over() {
    run(|| {
        let (_sender, receiver) = bounded::<()>(0);
        spawn(move || receiver.recv());
    });
}

#[test]
fn a_panic_fails_the_test_whenever_its_handle_is_dropped() {
    let before = || drop(spawn(|| panic!("unheard")));
    let after = || {
        let _handle = spawn(|| panic!("unheard"));
        settle();
    };
    for work in [before, after] {
        let report = report(FailureKind::UnjoinedPanic, work);
        assert!(
            report.contains("G2 panicked at") && report.contains("unheard"),
            "{report}"
        );
    }
}

#[test]
fn a_panic_that_is_joined_or_caught_fails_nothing() {
    run(|| {
        assert!(spawn(|| panic!("expected")).join().is_err());
        assert!(catch_unwind(|| panic!("expected")).is_err());
    });
}

#[test]
fn a_deadlock_names_the_panic_that_came_before_it() {
    let report = report(FailureKind::Deadlock, || {
        let _handle = spawn(|| panic!("the cause"));
        never::<()>().recv().unwrap();
    });
    assert!(report.contains("the cause"), "{report}");
}

#[test]
fn run_passes_the_payload_of_its_own_panic_on() {
    let panic = catch_unwind(|| gmp::testing::run(|| panic_any(7_u8))).unwrap_err();
    assert_eq!(panic.downcast_ref(), Some(&7_u8));
}

#[test]
fn spinning_and_ticking_for_ever_are_livelocks() {
    let spins = || {
        let sleeper = spawn(|| sleep(SECOND));
        while !sleeper.is_finished() {}
    };
    let ticks = || gmp::chan::tick(SECOND).iter().for_each(drop);
    for work in [spins, ticks] {
        let report = report(FailureKind::Livelock, work);
        assert!(report.contains("after 2000 steps"), "{report}");
        assert!(report.lines().count() < 300, "{report}");
    }
}

#[test]
fn the_limit_of_steps_is_exact() {
    // Each yield ends a step, and so does the end.
    let yields = |count| {
        Builder::new()
            .max_steps(10)
            .try_run(move || (0..count).for_each(|_| gmp::yield_now()))
    };
    assert!(yields(9).is_ok());
    assert_eq!(yields(10).unwrap_err().kind(), FailureKind::Livelock);
}

#[test]
fn a_failed_run_drops_all_that_its_goroutines_hold() {
    /// Its destructor waits, in each way that takes the test's clock.
    struct Slow(#[expect(dead_code)] Arc<()>);
    impl Drop for Slow {
        fn drop(&mut self) {
            sleep(HOUR);
            settle();
        }
    }
    for builder in builders() {
        let token = Arc::new(());
        let held = token.clone();
        let failure = builder.try_run(move || {
            let (waits, runs) = (Slow(held.clone()), Slow(held.clone()));
            spawn(move || (never::<()>().recv(), waits));
            spawn(move || ((0..u32::MAX).for_each(|_| gmp::yield_now()), runs));
            gmp::yield_now();
            spawn(move || drop(held));
            panic!("with one that waits, one that runs and one that has not started");
        });
        assert!(!failure.unwrap_err().to_string().contains("leaked"));
        assert_eq!(Arc::strong_count(&token), 1);
    }
}

#[test]
#[should_panic = "cannot start another"]
fn a_test_inside_a_test_is_refused() {
    gmp::testing::run(|| gmp::testing::run(|| ()));
}

#[test]
#[should_panic = "`stack_size` must be from"]
fn a_bad_setting_is_named() {
    Builder::new().stack_size(1).run(|| ());
}
