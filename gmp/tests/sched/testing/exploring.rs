//! Finding a schedule that fails, cutting it down, and replaying it.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};

use gmp::chan::{TryRecvError, bounded};
use gmp::context::Context;
use gmp::sync::{Condvar, Mutex, RwLock, Semaphore, WaitGroup};
use gmp::testing::{Builder, Failure, FailureKind, explore};
use gmp::{scope, select, spawn};

use super::builders;

/// Each of two goroutines makes many calls that do not matter, around a read and a write.
pub(super) fn lost_update() {
    let (count, other) = (Mutex::new(0), Mutex::new(()));
    let add = || {
        (0..5).for_each(|_| drop(other.lock()));
        let read = *count.lock();
        *count.lock() = read + 1;
        (0..5).for_each(|_| drop(other.lock()));
    };
    scope(|scope| drop([scope.spawn(add), scope.spawn(add)]));
    assert_eq!(*count.lock(), 2, "an update was lost");
}

#[track_caller]
fn find(work: fn()) -> Failure {
    Builder::new().try_explore(500, work).unwrap_err()
}

#[test]
fn a_race_is_cut_down_to_one_switch_and_replayed_in_each_mode() {
    gmp::testing::run(lost_update);
    let [failure, in_threads_mode] =
        builders().map(|b| b.try_explore(500, lost_update).unwrap_err());
    let report = failure.to_string();
    assert_eq!(report, in_threads_mode.to_string());
    assert_eq!(
        (failure.kind(), failure.switches()),
        (FailureKind::Panic, 1),
        "{report}"
    );
    assert!(report.ends_with(&format!("\nGMP_TEST_SEED={}", failure.seed())));
    let preemption = report.lines().find(|line| line.contains("is preempted"));
    assert!(preemption.is_some(), "{report}");
    assert!(report.contains("*count.lock() = read + 1;"), "{report}");
    for builder in builders() {
        let again = builder
            .try_replay(&failure.seed(), lost_update)
            .unwrap_err();
        assert!(again.to_string().contains("an update was lost"), "{again}");
    }
}

#[test]
fn a_seed_is_understood_as_people_paste_it() {
    let seed = find(lost_update).seed();
    let (head, tail) = seed.split_at(3);
    for pasted in [
        format!("  {seed}\r\n"),
        format!("GMP_TEST_SEED={seed}"),
        format!("export GMP_TEST_SEED=\"{seed}\";"),
        format!("`gmp_test_seed = '{seed}'`."),
        format!("GMP_TEST_SEED={seed} cargo test lost_update"),
        format!("{head}\n    {tail}"),
        seed.to_uppercase(),
    ] {
        let failure = Builder::new().try_replay(&pasted, lost_update);
        assert_eq!(failure.unwrap_err().seed(), seed, "{pasted:?}");
    }
    for pasted in ["1000", " 1_000 ", "0x3E8", "+1000"] {
        let failure = Builder::new().try_replay(pasted, || panic!());
        assert_eq!(failure.unwrap_err().seed(), "1000", "{pasted:?}");
    }
    let failure = Builder::new().try_replay(" P7K40 ", || panic!());
    assert_eq!(failure.unwrap_err().seed(), "p7k40");
    for nonsense in [
        "",
        "-1",
        "seed",
        "s-",
        "s-1.2",
        "s-1.2g",
        "s1.2g3",
        "18446744073709551616",
    ] {
        let refused = std::panic::catch_unwind(|| gmp::testing::replay(nonsense, || ()));
        let message = refused.unwrap_err().downcast::<String>().unwrap();
        assert!(message.contains("must be a whole number"), "{message}");
    }
}

#[test]
fn a_schedule_of_another_program_is_followed_as_far_as_it_fits() {
    gmp::testing::replay("s-0.0g0-1.1g99-1.2c7-9.9g1", lost_update);
}

/// Checks that some schedule lets `look` see something that lasts from within `act` only until
/// `act` has returned. Nothing but `act`'s own calls has a switch point.
#[track_caller]
fn is_seen<S: Sync + 'static>(new: fn() -> S, act: fn(&S), look: fn(&S) -> bool) {
    let work = move || {
        let (shared, has_returned) = (new(), AtomicBool::new(false));
        scope(|scope| {
            scope.spawn(|| (act(&shared), has_returned.store(true, SeqCst)));
            scope.spawn(|| assert!(!look(&shared) || has_returned.load(SeqCst)));
        });
    };
    gmp::testing::run(work);
    let failure = Builder::new().try_explore(500, work).unwrap_err();
    assert_eq!(failure.kind(), FailureKind::Panic, "{failure}");
}

#[test]
fn a_lock_is_seen_held_although_nothing_is_called_under_it() {
    is_seen(
        || Mutex::new(()),
        |m| drop(m.lock()),
        |m| m.try_lock().is_none(),
    );
    is_seen(|| Mutex::new(()), |m| drop(m.try_lock()), |m| m.is_locked());
    is_seen(
        || RwLock::new(()),
        |l| drop(l.read()),
        |l| l.try_write().is_none(),
    );
    is_seen(
        || RwLock::new(()),
        |l| drop(l.write()),
        |l| l.try_read().is_none(),
    );
    is_seen(
        || Semaphore::new(1),
        |s| drop(s.acquire()),
        |s| s.try_acquire().is_none(),
    );
}

#[test]
fn others_may_run_between_a_call_that_lets_them_go_on_and_the_next_line() {
    is_seen(|| Mutex::new(false), |m| *m.lock() = true, |m| *m.lock());
    is_seen(
        || bounded(1),
        |c| c.0.try_send(()).unwrap(),
        |c| c.1.try_recv().is_ok(),
    );
    is_seen(
        || bounded(1),
        |c| select! { send(c.0, ()) -> _ => {} },
        |c| !c.1.is_empty(),
    );
    is_seen(
        || Context::background().with_cancel(),
        |c| c.1.cancel(),
        |c| c.0.check().is_err(),
    );
    is_seen(
        || Semaphore::new(0),
        |s| s.add_permits(1),
        |s| s.available_permits() == 1,
    );
    let one = || {
        Some(WaitGroup::new())
            .inspect(|group| group.add(1))
            .unwrap()
    };
    is_seen(one, WaitGroup::done, |group| group.count() == 0);
    let channel = || {
        let (sender, receiver) = bounded::<()>(0);
        (std::sync::Mutex::new(Some(sender)), receiver)
    };
    is_seen(
        channel,
        |c| drop(c.0.lock().unwrap().take()),
        |c| c.1.try_recv() == Err(TryRecvError::Disconnected),
    );
}

#[test]
fn a_child_may_run_before_its_parent_goes_on() {
    find(|| {
        let is_set = Arc::new(AtomicBool::new(false));
        let seen = is_set.clone();
        spawn(move || assert!(seen.load(SeqCst)));
        is_set.store(true, SeqCst);
    });
}

#[test]
fn a_signal_is_lost_between_a_check_and_its_wait() {
    let failure = find(|| {
        let (is_ready, mutex, changed) = (AtomicBool::new(false), Mutex::new(()), Condvar::new());
        scope(|scope| {
            scope.spawn(|| (is_ready.store(true, SeqCst), changed.notify_one()));
            let mut guard = mutex.lock();
            if !is_ready.load(SeqCst) {
                changed.wait(&mut guard);
            }
        });
    });
    assert_eq!(
        (failure.kind(), failure.switches()),
        (FailureKind::Deadlock, 1)
    );
}

#[test]
fn a_select_is_made_to_pick_each_case() {
    for bad in 0..3 {
        let failure = Builder::new().try_explore(100, move || {
            let [a, b, c] = [(); 3].map(|()| bounded::<()>(0).1);
            let picked = select! { recv(a) -> _ => 0, recv(b) -> _ => 1, recv(c) -> _ => 2 };
            assert_ne!(picked, bad);
        });
        assert!(failure.unwrap_err().switches() <= 1);
    }
}

/// A random walk would have to leave one goroutine alone for a hundred steps.
#[test]
fn pct_finds_what_needs_one_goroutine_to_fall_far_behind() {
    let failure = find(|| {
        let progress = Arc::new(AtomicU32::new(0));
        let seen = progress.clone();
        let late = spawn(move || assert!(seen.load(SeqCst) < 150));
        let ahead = spawn(move || {
            for _ in 0..150 {
                gmp::checkpoint();
                progress.fetch_add(1, SeqCst);
            }
        });
        ahead.join().and(late.join()).unwrap();
    });
    // The odd runs, counted from 1, are those of PCT.
    assert_eq!(
        (failure.runs() % 2, failure.switches()),
        (1, 1),
        "{failure}"
    );
}

#[test]
fn no_strategy_starves_a_goroutine_that_others_poll_for() {
    Builder::new().max_steps(20_000).explore(30, || {
        let (is_done, (ping, pong)) = (AtomicBool::new(false), bounded(0));
        let is_done = &is_done;
        scope(|scope| {
            scope.spawn(move || while !is_done.load(SeqCst) && ping.send(()).is_ok() {});
            scope.spawn(move || pong.iter().for_each(drop));
            scope.spawn(|| {
                while !is_done.load(SeqCst) {
                    gmp::checkpoint()
                }
            });
            scope.spawn(|| is_done.store(true, SeqCst));
        });
    });
}

#[test]
fn a_test_that_passes_is_run_as_often_as_asked() {
    static RUNS: AtomicU32 = AtomicU32::new(0);
    explore(25, || _ = RUNS.fetch_add(1, SeqCst));
    assert_eq!(RUNS.load(SeqCst), 25);
}

#[test]
fn a_failure_that_does_not_repeat_is_said_not_to() {
    static RUNS: AtomicU32 = AtomicU32::new(0);
    let report = find(|| assert_ne!(RUNS.fetch_add(1, SeqCst), 3)).to_string();
    assert!(
        report.contains("did not fail in the same way again"),
        "{report}"
    );
    assert!(report.contains("Found in run 4,"), "{report}");
}

#[test]
#[should_panic = "at least one run"]
fn no_runs_at_all_are_refused() {
    explore(0, || ());
}

#[test]
fn a_livelock_is_cut_down_too() {
    let failure = Builder::new().max_steps(3000).try_explore(500, || {
        let turn = Mutex::new(0);
        let take_turn = || {
            let seen = *turn.lock();
            *turn.lock() = seen + 1;
            while *turn.lock() < 2 {}
        };
        scope(|scope| drop([scope.spawn(take_turn), scope.spawn(take_turn)]));
    });
    let failure = failure.unwrap_err();
    assert_eq!(failure.kind(), FailureKind::Livelock, "{failure}");
    assert!(failure.switches() <= 2, "{failure}");
}

#[test]
fn a_schedule_that_stays_long_is_replayed_by_its_seed() {
    let work = || {
        let (last, changes) = (AtomicU32::new(0), AtomicU32::new(0));
        let take_turns = |me| {
            for _ in 0..60 {
                gmp::checkpoint();
                changes.fetch_add((last.swap(me, SeqCst) != me).into(), SeqCst);
            }
        };
        scope(|scope| (scope.spawn(|| take_turns(1)), take_turns(2)).1);
        assert!(changes.into_inner() < 60);
    };
    let seed = find(work).seed();
    assert!(seed.parse::<u64>().is_ok(), "{seed}");
    assert!(Builder::new().try_replay(&seed, work).is_err());
}
