//! A test among others: its output, its thread-locals, its environment, and what it leaves behind.

use std::cell::Cell;
use std::process::Command;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::{env, thread};

use gmp::testing::{Builder, FailureKind, explore};
use gmp::{Mode, spawn};
use gmp_test_support::ChildTest;

use super::builders;
use super::exploring::lost_update;
use crate::common::{PATIENCE, until};

#[test]
fn thread_locals_start_fresh_in_each_run_and_are_dropped() {
    static DROPPED: AtomicU32 = AtomicU32::new(0);
    struct Flag(Cell<bool>);
    impl Drop for Flag {
        fn drop(&mut self) {
            DROPPED.fetch_add(1, SeqCst);
        }
    }
    thread_local!(static IS_USED: Flag = const { Flag(Cell::new(false)) });
    let first_use = || assert!(!IS_USED.with(|flag| flag.0.replace(true)));
    for builder in builders() {
        builder.explore(10, move || {
            first_use();
            spawn(first_use).join().unwrap();
            let large = gmp::GoroutineBuilder::new().stack_size(1 << 20);
            large.spawn(first_use).unwrap().join().unwrap();
            let own = || {
                gmp::GoroutineBuilder::new()
                    .own_thread()
                    .spawn(first_use)
                    .unwrap()
            };
            own().join().and(own().join()).unwrap();
        });
    }
    until(|| DROPPED.load(SeqCst) == 2 * 10 * 5);
}

/// Runs the calling test again under the harness, with its capture on, which `ChildTest` turns off.
/// There `body` must fail. Returns what the harness has printed for it.
fn captured_failure(seed: &str, body: impl FnOnce()) -> String {
    const IS_CHILD: &str = "GMP_TEST_CAPTURED";
    if env::var_os(IS_CHILD).is_some() {
        nix::unistd::alarm::set(PATIENCE.as_secs() as u32);
        body();
        std::process::exit(0);
    }
    let output = Command::new(env::current_exe().unwrap())
        .args([thread::current().name().unwrap(), "--exact"])
        .envs([
            (IS_CHILD, "1"),
            ("GMP_TEST_SEED", seed),
            ("RUST_BACKTRACE", "0"),
        ])
        .env_remove("RUST_TEST_NOCAPTURE")
        .output()
        .unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|s| String::from_utf8(s).unwrap());
    let (before, failures) = stdout.split_once("\nfailures:\n").expect(&stdout);
    assert!(
        !before.contains("printed") && stderr.is_empty(),
        "{before}{stderr}"
    );
    failures.to_owned()
}

#[test]
fn what_goroutines_print_is_captured_in_each_mode() {
    let failures = captured_failure("", || {
        // This installs the hook that names goroutines on the real standard error.
        gmp::run(|| ());
        for builder in builders() {
            builder.run(|| spawn(|| println!("printed by a child")).join().unwrap());
        }
        gmp::testing::run(|| panic!("printed by the hook"));
    });
    assert_eq!(
        failures.matches("printed by a child").count(),
        2,
        "{failures}"
    );
    assert_eq!(
        failures.matches("printed by the hook").count(),
        1,
        "{failures}"
    );
}

#[test]
fn a_search_prints_one_panic_and_one_report() {
    let failures = captured_failure("  ", || explore(500, lost_update));
    assert_eq!(failures.matches("GMP_TEST_SEED=").count(), 1, "{failures}");
    assert_eq!(
        failures.matches("failed: an update was lost").count(),
        2,
        "{failures}"
    );
}

#[test]
fn the_variable_replays_its_schedule_first() {
    let seed = Builder::new()
        .try_explore(500, lost_update)
        .unwrap_err()
        .seed();
    let failures = captured_failure(&format!("GMP_TEST_SEED={seed}\n"), || {
        explore(1, lost_update)
    });
    assert!(failures.contains("Found in run 1,"), "{failures}");
    assert!(
        failures.contains(&format!("GMP_TEST_SEED={seed}\n")),
        "{failures}"
    );
}

#[test]
fn a_schedule_that_passes_does_not_end_the_search() {
    let failures = captured_failure("s", || explore(500, lost_update));
    assert!(failures.contains("an update was lost"), "{failures}");
}

#[test]
fn a_variable_that_means_nothing_is_named() {
    let failures = captured_failure("soon", || explore(1, || ()));
    assert!(
        failures.contains("GMP_TEST_SEED=\"soon\": it must be"),
        "{failures}"
    );
}

#[test]
fn the_settings_of_ordinary_runtimes_have_no_effect() {
    let variables = [("GMP_PROCS", "4"), ("GMP_POLICY", "?"), ("GMP_DEBUG", "?")];
    ChildTest::new("settings", PATIENCE)
        .variables(&variables)
        .passes(|| {
            let procs = gmp::testing::run(|| gmp::RuntimeHandle::current().unwrap().procs());
            assert_eq!(procs, Some(1));
        });
}

#[cfg(target_os = "linux")]
#[test]
fn failed_runs_leave_no_thread_descriptor_or_stack_behind() {
    ChildTest::new("footprint", PATIENCE).passes(|| {
        let count = |folder| std::fs::read_dir(folder).unwrap().count();
        let footprint = || (count("/proc/self/task"), count("/proc/self/fd"));
        // A process opens some descriptors only once.
        gmp::testing::run(|| ());
        let before = footprint();
        let fail_often = |builder: Builder| {
            for _ in 0..20 {
                let failure = builder.try_run(|| {
                    spawn(|| gmp::chan::never::<()>().recv());
                    gmp::yield_now();
                    std::panic::resume_unwind(Box::new(()));
                });
                assert_eq!(failure.unwrap_err().kind(), FailureKind::Panic);
            }
        };
        fail_often(Builder::new());
        let metrics = gmp::Builder::new().build().unwrap().metrics();
        assert!(
            metrics.slots == 0 || metrics.mode != Mode::Private,
            "{metrics:?}"
        );
        fail_often(Builder::new().mode(Mode::Threads));
        until(|| footprint() == before);
    });
}
