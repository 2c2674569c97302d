//! `gmp-bench trace`.

use serde_json::Value;

use crate::command::{assert_has, assert_refused, bench, stdout_of};

#[test]
fn a_trace_has_the_workloads_runs_and_says_what_it_dropped() {
    let folder = tempfile::tempdir().unwrap();
    for (events, is_whole) in [("100000", true), ("20", false)] {
        let mut command = bench(&["trace", "pingpong", "--size", "100", "--procs", "1"]);
        command.args(["--policy", "go,steal=one", "--events", events]);
        let report = stdout_of(command.current_dir(&folder));

        let file = std::fs::read(folder.path().join("trace.json")).unwrap();
        let trace: Value = serde_json::from_slice(&file).unwrap();
        let dropped = &trace["otherData"]["dropped_events"];
        assert_has(&report, &["steal=one", &format!(" {dropped} dropped")]);
        let events = trace["traceEvents"].as_array().unwrap().iter();
        let runs = events.filter(|event| event["ph"] == "B").count();
        assert_eq!((dropped == 0, runs >= 100), (is_whole, is_whole));
    }
}

#[test]
fn a_file_that_cannot_be_written_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("missing/trace.json");
    let path = path.to_str().unwrap();
    let arguments = ["trace", "yield", "--size", "10", "--output", path];
    assert_refused(&arguments, &format!("cannot write {path}"));
}
