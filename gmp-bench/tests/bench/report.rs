//! `report`, on today's results, on those of the releases, and on files that are none.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::command::{assert_has, assert_refused, bench, stdout_of};
use crate::texts_of;

/// A result in format version 1, with one row.
fn first_format(interval: [f64; 2]) -> Value {
    let readings = |policy| {
        json!({"policy": policy, "value": 50.0, "wall_ms": 1.0, "cpu_ms": 1.0, "p99_late_us": 1.0,
            "steals": 0, "failed_steals": 0, "global_takes": 0, "wake_ups": 0})
    };
    json!({
        "format_version": 1, "ratio_meaning": "B's cost over A's", "mode": "private", "procs": 2,
        "shrink": 10, "confidence": 0.99, "margin": 0.03,
        "rows": [{"workload": "deadlines", "ratio": 1.0, "interval": interval, "verdict": "same",
            "size": 1, "rounds": 10, "unit": "% on time", "a": readings("go"), "b": readings("lifo")}]
    })
}

#[test]
fn it_prints_and_plots_what_the_command_did() {
    let folder = tempfile::tempdir().unwrap();
    let run = |line: &str| stdout_of(bench(&Vec::from_iter(line.split(' '))).current_dir(&folder));
    let read = |name| fs::read_to_string(folder.path().join(name)).unwrap();
    for line in ["ab go lifo", "sweep steal one,half"] {
        let quick = "--workload spawn --rounds 8 --shrink 100000";
        let tables = run(&format!(
            "{line} {quick} --save saved.json --plot first.svg"
        ));
        assert_eq!(run("report saved.json --plot again.svg"), tables);
        assert_eq!(texts_of(&read("again.svg")), texts_of(&read("first.svg")));
    }
    let line = "sim --procs 2 --workload urgent --policy go --policy priority";
    fs::write(
        folder.path().join("sim.json"),
        run(&format!("{line} --json")),
    )
    .unwrap();
    assert_eq!(run("report sim.json --plot sim.svg"), run(line));
    assert_has(
        &texts_of(&read("sim.svg")).join("\n"),
        &["urgent: priority"],
    );
}

#[test]
fn every_released_result_opens() {
    // A package of this crate has no releases beside it.
    let Ok(releases) = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../releases"))
    else {
        return;
    };
    let folders = releases.filter_map(|release| fs::read_dir(release.unwrap().path()).ok());
    let mut opened = 0;
    for file in folders.flatten().map(|file| file.unwrap().path()) {
        let path = file.to_str().unwrap();
        let Ok(saved) = serde_json::from_slice::<Value>(&fs::read(&file).unwrap()) else {
            continue;
        };
        if saved.get("traceEvents").is_some() {
            assert_refused(&["report", path], "it is a timeline");
            continue;
        }
        let tables = stdout_of(&mut bench(&["report", path]));
        if let Some(rows) = saved["rows"].as_array() {
            let plot =
                texts_of(&stdout_of(&mut bench(&["report", path, "--plot", "-"]))).join("\n");
            for name in rows.iter().map(|row| row["workload"].as_str().unwrap()) {
                assert_has(&tables, &[name]);
                assert_has(&plot, &[name]);
            }
        }
        opened += 1;
    }
    assert!(opened >= 5, "{opened}");
}

#[test]
fn an_old_same_with_a_wide_interval_is_inconclusive() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, first_format([1.0 / 1.07, 1.07]).to_string()).unwrap();
    let report = |more: &[&str]| {
        let output = bench(&["report"])
            .arg(file.path())
            .args(more)
            .output()
            .unwrap();
        (
            output.status.code(),
            String::from_utf8(output.stdout).unwrap(),
        )
    };
    let (status, tables) = report(&["--fail-on", "slower,inconclusive"]);
    assert_eq!(status, Some(3));
    assert_has(
        &tables,
        &["B inconclusive", "about 53", "\"% on time\" is its inverse"],
    );
    let (status, tables) = report(&["--fail-on", "inconclusive", "--margin", "10"]);
    assert_eq!(status, Some(0));
    assert_has(&tables, &["B same", "beyond 10%"]);
}

#[test]
fn a_file_that_is_no_result_gets_an_error_that_names_the_cause() {
    let whole = first_format([0.9, 1.1]);
    let with = |pointer: &str, value: Value| {
        let mut changed = whole.clone();
        *changed.pointer_mut(pointer).unwrap() = value;
        changed.to_string().into_bytes()
    };
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path().to_str().unwrap();
    for (content, cause) in [
        (Vec::new(), "it is empty"),
        (b" \n".into(), "it is empty"),
        (whole.to_string().as_bytes()[..90].into(), "cut short"),
        (b"{\"rows\": ]".into(), "it is damaged"),
        (b"\x7fELF\xff".into(), "no JSON object"),
        (gmp::diag::steplog::MAGIC.into(), "sim --recording"),
        (b"{\"results\": []}".into(), "from another program"),
        (with("/format_version", json!(99)), "a newer gmp-bench"),
        (with("/rows", json!([])), "no rows"),
        (with("/rows/0/ratio", json!("1")), "invalid type"),
        (with("/rows/0/interval/0", json!(0)), "in the interval 0 to"),
        (with("/margin", json!(-1)), "damaged: the margin"),
    ] {
        fs::write(&file, content).unwrap();
        assert_refused(&["report", path], cause);
    }
    assert_refused(&["report", "/dev/zero"], "no JSON object");
    assert_refused(&["report", "nothing.json"], "No such file");

    fs::write(&file, with("/rows/0/workload", json!("\u{1b}[2J"))).unwrap();
    assert_has(&stdout_of(&mut bench(&["report", path])), &["\u{fffd}[2J"]);
}
