//! `gmp-bench stress`, briefly. CI gives it a step of its own, with delays.

use crate::command::{assert_has, assert_refused, bench, stdout_of};

#[test]
fn a_short_run_passes_and_says_what_it_checked() {
    let report = stdout_of(&mut bench(&["stress", "--seed", " 7 ", "--seconds", "2"]));
    assert_has(
        &report,
        &["passed", "from seed 7", "goroutines", "messages"],
    );
}

#[test]
fn a_seed_always_gives_the_same_mix() {
    let first_iteration = |seed| {
        let arguments = ["stress", "--seed", seed, "--seconds", "1", "--in-process"];
        let report = stdout_of(&mut bench(&arguments));
        report.lines().next().unwrap().to_owned()
    };
    assert_has(&first_iteration("7"), &["seed 7: ", &first_iteration("7")]);
}

#[test]
fn a_hang_is_reported_with_its_seed() {
    // A hog that waits for its child, and whose slice never ends.
    let arguments =
        "stress --seed 1 --seconds 60 --patience 1 --scene hogs --policy go,slice=3600s";
    let output = bench(&[]).args(arguments.split(' ')).output().unwrap();
    assert!(!output.status.success());
    let report = String::from_utf8_lossy(&output.stderr);
    assert_has(&report, &["hang in seed ", "\"hogs\"", "--repeat"]);
}

#[test]
fn wrong_options_are_refused() {
    assert_refused(&["stress", "--scene", "nothing"], "the scenes are tree, ");
    assert_refused(&["stress", "--seconds", "0"], "--seconds");
    assert_refused(&["stress", "--seed", "x"], "--seed");
    assert_refused(&["stress", "--scene", "std-poll"], "needs --intercept");
    if !cfg!(feature = "intercept") {
        assert_refused(&["stress", "--intercept"], "--features intercept");
    }
}
