//! `ab` and `sweep`, as a user runs them.

use gmp::policy::Spec;
use serde_json::Value;

use crate::command::{assert_has, assert_refused, bench, stdout_of};
use crate::texts_of;

const QUICK: [&str; 6] = ["--rounds", "8", "--shrink", "1000", "--procs", "2"];

#[test]
fn the_tables_say_which_way_the_ratio_points() {
    let arguments = [
        "ab",
        " Go",
        "GLOBAL-FIFO",
        "--workload",
        "yield",
        "--margin",
        " 7.5% ",
    ];
    assert_has(
        &stdout_of(bench(&arguments).args(QUICK)),
        &[
            "A = go\nB = global-fifo\n",
            "below 1, B is better",
            "99% interval",
            "beyond 7.5%",
            "CPU",
            "p99",
            "wake-ups",
        ],
    );
}

#[test]
fn json_and_plot_have_a_row_for_each_workload() {
    let folder = tempfile::tempdir().unwrap();
    let plot = folder.path().join("ab.svg");
    let mut command = bench(&["ab", "go", "global-fifo", "--json"]);
    command
        .args(["--workload", "pingpong,deadlines,pingpong"])
        .args(QUICK);
    let json: Value = serde_json::from_str(&stdout_of(command.arg("--plot").arg(&plot))).unwrap();

    assert_eq!(json["format_version"], 2);
    let rows = json["rows"].as_array().unwrap();
    let names = Vec::from_iter(rows.iter().map(|row| row["workload"].as_str().unwrap()));
    assert_eq!(names, ["deadlines", "pingpong"]);
    let texts = texts_of(&std::fs::read_to_string(plot).unwrap());
    for (row, name) in rows.iter().zip(names) {
        let ordered = [&row["interval"][0], &row["ratio"], &row["interval"][1]];
        assert!(ordered.map(|number| number.as_f64().unwrap()).is_sorted());
        assert!(
            ["faster", "slower", "same", "inconclusive"]
                .contains(&row["verdict"].as_str().unwrap())
        );
        assert!(row["a"]["p99_late_us"].is_f64(), "{row}");
        assert!(texts.iter().any(|text| text == name), "{texts:?}");
    }
    // With one queue for all, each of the 1,000 round trips goes through it.
    assert_eq!(rows[1]["b"]["steals"], 0);
    assert!(rows[1]["b"]["global_takes"].as_u64().unwrap() >= 1_000);
}

#[test]
fn a_sweep_judges_each_value_and_plots_it() {
    let folder = tempfile::tempdir().unwrap();
    let plot = folder.path().join("sweep.svg");
    for what in [&["global-every", "7, never"][..], &["global-every=7,never"]] {
        let mut command = bench(&["sweep", "--policy", "go,steal=one", "--workload", "spawn"]);
        command
            .args(what)
            .args(QUICK)
            .args(["--json", "--plot"])
            .arg(&plot);
        let json: Value = serde_json::from_str(&stdout_of(&mut command)).unwrap();
        assert_eq!(json["format_version"], 2);
        assert_eq!(
            json["rows"][0]["b"]["policy"],
            "go,steal=one,global-every=7"
        );
        assert_eq!(
            json["rows"][1]["b"]["policy"],
            "go,steal=one,global-every=never"
        );
        let texts = texts_of(&std::fs::read_to_string(&plot).unwrap());
        assert!(
            texts.windows(2).any(|pair| pair == ["7", "never"]),
            "{texts:?}"
        );
    }
}

#[test]
fn every_preset_and_key_is_listed() {
    let list = stdout_of(&mut bench(&["policies"]));
    let presets = Spec::presets().iter().map(|preset| preset.name());
    for name in presets.chain(Spec::keys().iter().map(|key| key.name())) {
        assert!(
            list.lines().any(|line| line.starts_with(name)),
            "{name}:\n{list}"
        );
    }
}

#[test]
fn a_plot_that_cannot_be_written_does_not_lose_the_figures() {
    let folder = tempfile::tempdir().unwrap();
    let plot = folder.path().join("taken.svg");
    std::fs::create_dir(&plot).unwrap();
    let mut command = bench(&["ab", "go", "go", "--workload", "spawn"]);
    let output = command
        .args(QUICK)
        .arg("--plot")
        .arg(plot)
        .output()
        .unwrap();
    assert!(!output.status.success());
    assert_has(&String::from_utf8_lossy(&output.stdout), &["│ spawn"]);
    assert_has(&String::from_utf8_lossy(&output.stderr), &["cannot write"]);
}

#[test]
fn bad_input_is_refused_before_any_measuring() {
    assert_refused(&["ab", "go"], "<B>");
    assert_refused(&["ab", "go", "go", "--rounds", "3"], "from 8 to 1000");
    assert_refused(&["ab", "go", "go", "--margin", "200"], "0% to 100%");
    assert_refused(&["ab", "go", "go", "--procs", "9999"], "not 9999");
    assert_refused(
        &["ab", "go", "go", "--workload", "parked"],
        "gmp-bench peers",
    );
    assert_refused(&["ab", "go", "go", "--plot", "ab.png"], "must end in .svg");
    assert_refused(&["ab", "go", "go", "--plot", "nowhere/ab.svg"], "no folder");
    assert_refused(&[&["ab"][..], &["go"; 18]].concat(), "at most 16");
    assert_refused(&["ab", "go", "erlang"], "global-fifo");
    assert_refused(&["ab", "go", "go,steal=all"], "half or one");
    assert_refused(&["sweep", "steal"], "needs values");
    assert_refused(&["sweep", "stael", "one"], "global-every");
    assert_refused(&["sweep", "steal", "one,,half"], "half or one");
}
