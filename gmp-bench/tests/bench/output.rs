//! Output to a pipe, and `-` as the name of a file.

use std::fs;
use std::io;
use std::process::{Command, Stdio};
use std::time::Instant;

use serde_json::Value;

use crate::command::{assert_has, assert_refused, bench};
use crate::texts_of;

const AB: &str = "ab go lifo --workload spawn --rounds 8 --shrink 100000";
const SWEEP: &str = "sweep steal one --workload spawn --rounds 8 --shrink 100000";

fn command(line: &str) -> Command {
    bench(&Vec::from_iter(line.split_whitespace()))
}

/// A pipe whose reader has gone already.
fn closed_pipe() -> Stdio {
    let (_, writer) = io::pipe().unwrap();
    writer.into()
}

#[test]
fn every_command_ends_quietly_at_a_closed_pipe() {
    let folder = tempfile::tempdir().unwrap();
    let (ab_plot, sweep_json) = (format!("{AB} --plot -"), format!("{SWEEP} --json"));
    let mut lines = vec![
        "--help",
        "--procs 1",
        AB,
        &ab_plot,
        &sweep_json,
        "policies",
        "workloads",
        "run spawn --size 1",
        "run http --json",
        "sim --procs 1 --workload urgent",
        "stress --seconds 1 --scene tree",
        "stress --seconds 600 --scene tree --in-process",
        "trace spawn --size 1",
        "trace spawn --size 1 -o -",
    ];
    if cfg!(target_os = "linux") {
        lines.push("peers --workload fan-out --shrink 100000 --rounds 1 --build-dir peers");
    }
    for line in lines {
        let (mut command, start) = (command(line), Instant::now());
        let output = command.current_dir(&folder).stdout(closed_pipe()).output();
        let output = output.unwrap();
        let complaints = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{line}: {complaints}");
        assert!(!complaints.contains("error"), "{line}: {complaints}");
        let ran_to_its_end = start.elapsed().as_secs() >= 600;
        assert!(!ran_to_its_end, "{line} did not stop with its reader");
    }
}

#[test]
fn a_closed_standard_error_changes_no_exit_status() {
    let ab_plot = format!("{AB} --plot -");
    let cases = [
        (&*ab_plot, 0),
        ("trace spawn --size 1 -o -", 0),
        ("sim --cost nothing=1", 1),
    ];
    for (line, code) in cases {
        let output = command(line).stderr(closed_pipe()).output().unwrap();
        assert_eq!(output.status.code(), Some(code), "{line}");
    }
}

#[test]
fn a_plot_is_saved_though_nobody_reads_the_tables() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = command(&format!("{AB} --plot ab.svg"));
    let output = command.current_dir(&folder).stdout(closed_pipe()).output();
    assert!(output.unwrap().status.success());
    let plot = fs::read_to_string(folder.path().join("ab.svg")).unwrap();
    assert_has(&texts_of(&plot).join("\n"), &["spawn"]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_is_still_an_error() {
    for line in ["workloads", "trace spawn --size 1 -o -"] {
        let full = fs::File::options().write(true).open("/dev/full").unwrap();
        let output = command(line).stdout(full).output().unwrap();
        assert_eq!(output.status.code(), Some(1), "{line}");
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert_has(&complaint, &["cannot write standard output"]);
    }
}

/// What the command prints on standard output and on standard error. It must make no file.
fn streams_of(line: &str) -> [String; 2] {
    let folder = tempfile::tempdir().unwrap();
    let output = command(line).current_dir(&folder).output().unwrap();
    assert!(output.status.success(), "{line}: {output:?}");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0, "{line}");
    [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap())
}

#[test]
fn a_dash_sends_the_timeline_alone_to_standard_output() {
    let [timeline, report] = streams_of("trace pingpong --size 10 -o -");
    let timeline: Value = serde_json::from_str(&timeline).unwrap();
    assert!(timeline["traceEvents"].as_array().unwrap().len() > 10);
    assert_has(&report, &["0 dropped"]);
}

#[test]
fn a_dash_sends_the_plot_alone_to_standard_output() {
    for line in [AB, SWEEP] {
        let [plot, report] = streams_of(&format!("{line} --plot -"));
        assert_has(&texts_of(&plot).join("\n"), &["spawn"]);
        assert_has(&report, &["verdict"]);
    }
}

#[test]
fn json_and_a_plot_cannot_share_standard_output() {
    let arguments = ["ab", "go", "lifo", "--json", "--plot", "-"];
    assert_refused(&arguments, "--json and `--plot -`");
}
