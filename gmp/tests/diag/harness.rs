//! Where the message goes when the first goroutine panics.

use std::thread;

use gmp::Mode;
use gmp_test_support::ChildTest;

use crate::common::{PATIENCE, builder_in, modes};

const MESSAGE: &str = "the ledger is off by 7";

fn fail() {
    let difference = 7;
    panic!("the ledger is off by {difference}");
}

/// What the harness prints under `failures:` for a test that is `body`.
fn failures_of(case: &str, body: impl FnOnce()) -> Option<String> {
    let ended = ChildTest::new(case, PATIENCE).captured().run(body)?;
    let report = String::from_utf8(ended.stdout).unwrap();
    assert!(!ended.status.success(), "{report}");
    Some(report.split_once("\nfailures:\n").unwrap().1.to_owned())
}

#[test]
fn the_harness_lists_the_message_once_under_failures() {
    let in_mode = |mode: Mode| {
        let run = || builder_in(mode).build().unwrap().run(fail);
        failures_of(&mode.to_string(), run)
    };
    let others = [
        failures_of("run", || gmp::run(fail)),
        failures_of("literal", || gmp::run(|| panic!("the ledger is off by 7"))),
        failures_of("nested", || gmp::run(|| gmp::run(fail))),
    ];
    for failures in modes().into_iter().map(in_mode).chain(others).flatten() {
        assert_eq!(failures.matches(MESSAGE).count(), 1, "{failures}");
    }
}

#[test]
fn a_harness_that_does_not_capture_shows_the_message_once() {
    let child = ChildTest::new("not captured", PATIENCE).merge_output();
    if let Some(ended) = child.run(|| gmp::run(fail)) {
        let output = String::from_utf8(ended.stdout).unwrap();
        assert_eq!(output.matches(MESSAGE).count(), 1, "{output}");
    }
}

#[test]
fn a_thread_that_is_no_test_prints_the_message_once() {
    for name in ["main", "worker"] {
        let on_thread = || {
            let thread = thread::Builder::new().name(name.into());
            assert!(thread.spawn(|| gmp::run(fail)).unwrap().join().is_err());
            panic!("so that the harness shows what it has captured");
        };
        let child = ChildTest::new(name, PATIENCE).captured().merge_output();
        if let Some(ended) = child.run(on_thread) {
            let output = String::from_utf8(ended.stdout).unwrap();
            assert_eq!(output.matches(MESSAGE).count(), 1, "{output}");
        }
    }
}
