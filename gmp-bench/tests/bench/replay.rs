//! `sim --recording` and `calibrate`.

use std::fs;
use std::path::Path;
use std::time::Duration;

use gmp::diag::steplog::{Action, Actor, Entry, Step, Writer};
use gmp::policy::Spec;
use gmp::policy::sim::{Program, Simulation};
use gmp::sync::{Barrier, Mutex, RwLock, Semaphore, WaitGroup};
use gmp::{SchedGroup, chan};
use serde_json::Value;
use tempfile::TempDir;

use crate::command::{assert_has, assert_refused, bench, stdout_of};
use crate::texts_of;

/// It would end a string in JSON, begin a tag in SVG, and clear a terminal.
const HOSTILE: &str = "\"</text>\u{1b}[2J";

/// Eight goroutines of one group, which each compute for 5 ms.
fn recording() -> Vec<u8> {
    let mut file = Writer::new(Vec::new()).unwrap();
    let (name, policy) = (HOSTILE.to_owned(), HOSTILE.to_owned());
    let mut entries = vec![
        Entry::Runtime { procs: 1, policy },
        Entry::Site { id: 3, name },
        Entry::Group {
            id: 4,
            name: format!("tenant {HOSTILE}"),
            weight: 100,
            priority: 0,
            cap: None,
        },
    ];
    for child in 1..=8 {
        let spawn = Action::Spawn {
            child,
            site: 3,
            group: 4,
            priority: 0,
            deadline: None,
        };
        let parent = [Actor::Thread(0), Actor::Goroutine(1)][usize::from(child > 1)];
        let (actor, burst) = (Actor::Goroutine(child), 5_000_000);
        entries.push(Entry::Step(Step::new(parent, child, 0, spawn)));
        let exit = Step::new(actor, child * burst, burst, Action::Exit);
        entries.push(Entry::Step(exit));
    }
    entries.iter().for_each(|entry| file.write(entry).unwrap());
    file.finish(40_000_000).unwrap()
}

fn folder_with(name: &str, bytes: &[u8]) -> (TempDir, String) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    fs::write(&path, bytes).unwrap();
    (folder, path.to_str().unwrap().to_owned())
}

fn run_in(folder: &Path, arguments: &str) -> String {
    stdout_of(bench(&[]).args(arguments.split(' ')).current_dir(folder))
}

fn parse(json: &str) -> Value {
    serde_json::from_str(json).unwrap()
}

#[test]
fn a_replay_compares_policies_and_report_shows_it_again() {
    let (folder, _) = folder_with("a&b", &recording());
    let run = |arguments: &str| run_in(folder.path(), arguments);
    let sim = "sim --recording a&b --procs 6 --policy go --policy go,without=steal --plot 1.svg";
    let (text, saved) = (run(sim), run(&format!("{sim} --json")));
    assert_has(
        &text,
        &[
            "16 steps in 40.0 ms, on 1 P",
            "By spawn site",
            "By group",
            "critical path",
        ],
    );
    assert!(!text.contains('\u{1b}') && text.contains("\"</text>"));

    let json = parse(&saved);
    let [go, alone] = &json["rows"].as_array().unwrap()[..] else {
        panic!("{json}");
    };
    let in_millis = |point: &Value| {
        let number = |field: &str| point[field].as_u64().unwrap();
        (number("procs"), number("elapsed_ns") / 1_000_000)
    };
    let curve = Vec::from_iter(go["curve"].as_array().unwrap().iter().map(in_millis));
    assert_eq!(curve, [(1, 40), (2, 20), (4, 10), (6, 10)]);
    assert!(alone["elapsed_ns"].as_u64().unwrap() > 30_000_000);
    assert_eq!(go["sites"][0]["name"], HOSTILE);

    let svg = fs::read_to_string(folder.path().join("1.svg")).unwrap();
    assert_has(&texts_of(&svg).join("\n"), &["a&b", "go,without=steal"]);
    fs::write(folder.path().join("saved.json"), saved).unwrap();
    assert_eq!(run("report saved.json --plot 2.svg"), text);
    assert_eq!(
        fs::read_to_string(folder.path().join("2.svg")).unwrap(),
        svg
    );
}

#[test]
fn a_timeline_has_a_slice_for_each_run_and_an_arrow_for_each_spawn() {
    let (folder, _) = folder_with("file", &recording());
    let timeline = |options: &str| {
        let sim = "sim --recording file --procs 2 --policy go --timeline t.json";
        run_in(folder.path(), &format!("{sim}{options}"));
        parse(&fs::read_to_string(folder.path().join("t.json")).unwrap())
    };
    let of_phase = |timeline: &Value, phase: &str| {
        let events = timeline["traceEvents"].as_array().unwrap().iter();
        Vec::from_iter(events.filter(|event| event["ph"] == phase).cloned())
    };
    let whole = timeline("");
    let counts = ["B", "E", "s", "f"].map(|phase| of_phase(&whole, phase).len());
    assert_eq!(counts, [8, 8, 7, 7]);
    assert_eq!(of_phase(&whole, "B")[0]["args"]["spawned_at"], HOSTILE);
    assert_eq!(of_phase(&whole, "E")[0]["args"]["end"], "exit");
    let start = timeline(" --runs 3");
    assert_eq!(of_phase(&start, "B").len(), 3);
    assert_eq!(start["otherData"]["dropped_events"], 5);
}

#[test]
fn a_cut_file_is_replayed_and_a_bad_one_is_refused() {
    let whole = recording();
    let (folder, _) = folder_with("cut", &whole[..whole.len() - 60]);
    assert_has(
        &run_in(folder.path(), "sim --recording cut"),
        &["cut short"],
    );

    let changed = |at: usize| {
        let mut bytes = whole.clone();
        bytes[at] += 1;
        bytes
    };
    for (bytes, cause) in [
        (Vec::new(), "the file is empty"),
        (b"{}".to_vec(), "not a recording"),
        (changed(8), "format version 2, which takes a newer gmp"),
        (changed(100), "damaged near byte 12"),
        (whole[..12].to_vec(), "no step of a goroutine"),
    ] {
        let (_folder, path) = folder_with("bad", &bytes);
        assert_refused(&["sim", "--recording", &path], cause);
    }
    assert_refused(&["sim", "--recording", "/dev/zero"], "not a recording");
    assert_refused(&["sim", "--recording", "missing"], "cannot replay missing");
}

#[test]
fn options_that_do_not_go_together_are_refused() {
    let (_folder, path) = folder_with("file", &recording());
    for (options, cause) in [
        ("--live", "cannot be used with"),
        ("--policy go --policy fair --timeline t.json", "one policy"),
        ("--json --plot -", "cannot both"),
        ("--network half", "closed, open"),
    ] {
        let arguments = ["sim", "--recording", &path].into_iter();
        assert_refused(&Vec::from_iter(arguments.chain(options.split(' '))), cause);
    }
    assert_refused(&["sim", "--plot", "a.svg"], "--recording");
    assert_refused(&["report", &path], "`gmp-bench sim --recording` replays");
}

#[test]
fn sim_takes_the_costs_that_calibrate_measured() {
    if std::thread::available_parallelism().unwrap().get() < 2 {
        return assert_refused(&["calibrate"], "two cores");
    }
    let folder = tempfile::tempdir().unwrap();
    let run = |arguments: &str| run_in(folder.path(), arguments);
    let table = run("calibrate --save costs.json");
    assert_eq!(run("report costs.json"), table);
    let mut saved = parse(&fs::read_to_string(folder.path().join("costs.json")).unwrap());
    assert_eq!(saved["format_version"], 1);
    for cost in ["call", "steal", "wake_latency", "shortest_slice", "spin"] {
        assert_ne!(saved["costs_ns"][cost], 0, "{table}");
    }
    let sim = "sim --procs 2 --workload fan-out --json --costs costs.json --cost steal=9";
    saved["costs_ns"]["steal"] = 9.into();
    assert_eq!(parse(&run(sim))["costs_ns"], saved["costs_ns"]);
}

#[test]
fn bad_costs_are_refused() {
    let file = |version, costs| {
        let machine = r#"{"system": "linux", "cores": 2, "mode": "private"}"#;
        format!(
            r#"{{"format_version": {version}, "calibrated_on": {machine}, "costs_ns": {costs}}}"#
        )
    };
    let simulated = stdout_of(&mut bench(&[
        "sim",
        "--procs=1",
        "--workload=fan-out",
        "--json",
    ]));
    for (text, cause) in [
        (String::new(), "it is empty"),
        (file(1, "{}")[..30].to_owned(), "cut short"),
        (file(2, "{}"), "format version 2"),
        (file(1, "{}"), "names no cost"),
        (file(1, r#"{"wake": -1}"#), "damaged"),
        (file(1, r#"{"wake": 99999999999}"#), "0 to 1000000"),
        (file(1, r#"{"nap": 1}"#), "no cost is named \"nap\""),
        (simulated, "another command"),
    ] {
        let (_folder, path) = folder_with("costs.json", text.as_bytes());
        assert_refused(&["sim", "--costs", &path], cause);
    }
}

/// Its 14 goroutines wait for locks, channels, timers, calls and each other.
fn varied_program() {
    let ((submit, jobs), (sum, table)) = (chan::bounded(2), (Mutex::new(0), RwLock::new(0)));
    let (places, barrier, done) = (Semaphore::new(2), Barrier::new(4), WaitGroup::new());
    done.add(4);
    gmp::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                for job in jobs.iter() {
                    let _place = places.acquire();
                    *sum.lock() += job + *table.read();
                    gmp::yield_now();
                }
                barrier.wait();
                *table.write() += 1;
                done.done();
            });
        }
        (0..20).for_each(|job| submit.send(job).unwrap());
        drop(submit);
        done.wait();
    });
    let tenant = SchedGroup::new("tenant", 300).with_cap(0.5);
    let nap = |priority| {
        let builder = gmp::GoroutineBuilder::new().sched_group(&tenant);
        builder.spawn(move || {
            gmp::set_priority(priority);
            gmp::sleep(Duration::from_millis(2));
            gmp::blocking(|| std::thread::sleep(Duration::from_millis(1)));
        })
    };
    for napper in Vec::from_iter((0..9).map(nap)) {
        napper.unwrap().join().unwrap();
    }
}

#[track_caller]
fn assert_is_varied_program(program: &Program) {
    assert!(!program.was_cut_short());
    assert_eq!((program.lost_steps(), program.unmatched_waits()), (0, 0));
    for (preset, procs) in Spec::presets().iter().zip([1, 2, 5, 64].repeat(9)) {
        let prediction = Simulation::new(procs).replay(preset.spec().build(), program);
        let (prediction, name) = (prediction.unwrap(), preset.name());
        let report = &prediction.report;
        assert_eq!(
            (report.goroutines, prediction.forced_waits),
            (14, 0),
            "{name}"
        );
        assert!(report.elapsed >= Duration::from_millis(2), "{name}");
        let mut by_site = Vec::from_iter(prediction.sites.iter().map(|site| site.goroutines));
        by_site.sort();
        assert_eq!(by_site, [1, 4, 9], "{name}");
        let tenant = report.group("tenant").unwrap().group.as_ref().unwrap();
        assert_eq!((tenant.weight(), tenant.cap()), (300, Some(0.5)));
    }
}

#[test]
fn what_the_runtime_records_is_replayed_whole() {
    for procs in [1, 3] {
        let file = tempfile::NamedTempFile::new().unwrap();
        let builder = gmp::Builder::new().record(file.reopen().unwrap());
        builder.procs(procs).build().unwrap().run(varied_program);
        assert_is_varied_program(&Program::read(file).unwrap());
    }
}

/// The file is a recording of `varied_program` on 1 P. It must never be made anew.
#[test]
fn a_recording_of_format_version_1_still_opens() {
    let program = Program::read(&include_bytes!("version-1.gmprec")[..]).unwrap();
    assert_eq!(
        (program.procs(), program.policy()),
        (Some(1), Some("tuned"))
    );
    assert_is_varied_program(&program);
    let replayed = Simulation::new(1).replay(gmp::policy::Go::new(), &program);
    let times = [program.elapsed(), replayed.unwrap().report.working];
    assert_eq!(program.steps(), 288);
    assert_eq!(times, [62_593_231, 1_409_056].map(Duration::from_nanos));
}
