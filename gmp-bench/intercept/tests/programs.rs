//! Each program runs, at a tiny size, and gets the right result.
#![cfg(all(target_os = "linux", target_env = "gnu"))]

use std::process::Command;

use gmp_bench::Outcome;

fn stdout_of(program: &str, arguments: &str) -> String {
    let mut command = Command::new("timeout");
    command.args(["60", program]).args(arguments.split(' '));
    let output = command.output().unwrap();
    assert!(output.status.success(), "{arguments}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn every_form_of_each_workload_counts_all_its_round_trips() {
    for (arguments, trips) in [
        ("echo 5 2", 500),
        ("echo 5 2 --no-intercept", 500),
        ("echo 5 2 --threads", 500),
        ("std-pingpong 50 1", 50),
        ("std-pingpong 50 1 --threads", 50),
    ] {
        let line = stdout_of(env!("CARGO_BIN_EXE_std-waits"), arguments);
        let outcome: Outcome = serde_json::from_str(&line).unwrap();
        assert_eq!(outcome.checksum, trips, "{arguments}");
    }
}

#[test]
fn each_call_is_timed_through_two_different_symbols() {
    let table = stdout_of(env!("CARGO_BIN_EXE_call-cost"), "--rounds 2");
    assert!(table.contains("syscall, getppid"), "{table}");
}
