//! `sim`, and the names that the command has for policies.

use serde_json::Value;

use crate::command::{assert_has, assert_refused, bench, stdout_of};

fn sim(arguments: &str) -> String {
    stdout_of(bench(&["sim"]).args(arguments.split(' ')))
}

fn json(arguments: &str) -> Value {
    serde_json::from_str(&sim(&format!("--json {arguments}"))).unwrap()
}

#[test]
fn a_seed_always_gives_the_same_output_and_another_seed_another() {
    let output = |seed| {
        json(&format!(
            "--policy go --procs 8 --workload fan-out,urgent --seed {seed}"
        ))
    };
    assert_eq!(output(1), output(1));
    assert_ne!(output(1)["rows"], output(2)["rows"]);
}

#[test]
fn counts_come_first_and_the_cost_model_is_stated() {
    let text = sim("--procs 3 --cost Wake_Latency=7ns");
    assert!(
        text.starts_with("Counts on 3 virtual Ps, with seed 1\n"),
        "{text}"
    );
    assert_has(
        &text,
        &[
            "steals",
            "probes",
            "wake-ups",
            "imbalance",
            "wait",
            " tuned ",
        ],
    );
    assert_has(
        &text,
        &["│ skynet", "│ deadlines", "switch=30, ", "wake-latency=7."],
    );
}

#[test]
fn the_json_has_a_row_for_each_workload_and_policy() {
    let json =
        json("--procs 4 --policy go --policy go,steal=one --workload fan-out --cost steal=9");
    assert_eq!(
        (&json["format_version"], &json["procs"]),
        (&1.into(), &4.into())
    );
    assert_eq!(json["costs_ns"]["steal"], 9);
    let [half, one] = &json["rows"].as_array().unwrap()[..] else {
        panic!("{json}");
    };
    assert_eq!(
        (&one["workload"], &one["policy"]),
        (&"fan-out".into(), &"go,steal=one".into())
    );
    assert_eq!(
        (&one["goroutines"], &one["working_ns"]),
        (&5_001.into(), &100_000_000.into())
    );
    assert!(half["steals"].as_u64().unwrap() * 2 < one["steals"].as_u64().unwrap());
}

#[test]
fn the_cpu_of_each_group_and_an_urgent_wait_are_reported() {
    let arguments = "--procs 2 --policy global-fifo --workload tenants,wake-timer-hogs,pingpong";
    let json = json(arguments);
    let [root, light, heavy] = &json["rows"][0]["groups"].as_array().unwrap()[..] else {
        panic!("{json}");
    };
    assert_eq!((&root["name"], &root["cpu_ns"]), (&Value::Null, &0.into()));
    assert_eq!(
        (&heavy["name"], &heavy["weight"]),
        (&"heavy".into(), &3.into())
    );
    // One queue gives each task the same, and the light group has 8 in 9 of them.
    assert!(
        (0.85..0.92).contains(&light["share"].as_f64().unwrap()),
        "{light}"
    );
    let row = &json["rows"][1];
    assert!(row["urgent_latency_ns"]["p50"].as_u64() > row["urgent_waits_ns"]["p50"].as_u64());
    assert!(row["suspensions"].as_u64().unwrap() > 30, "{row}");

    assert_has(
        &sim(arguments),
        &["CPU by group", " heavy ", "An urgent task's wait"],
    );
    assert!(!sim("--procs 2 --workload pingpong").contains("CPU by group"));
}

#[test]
fn it_takes_1024_ps() {
    let json = json("--procs 1024 --workload pingpong --policy global-fifo");
    assert_eq!(json["rows"][0]["goroutines"], 3);
}

#[test]
fn live_counts_stand_beside_the_simulated_ones() {
    let json = json("--procs 1 --live --policy global-fifo --workload yield");
    let row = &json["rows"][0];
    // One take starts each of five Gs, and one follows each of 200 yields. On a
    // loaded machine a live G may be preempted as well.
    assert_eq!(row["global_takes"], 205);
    assert!(
        (205..1_000).contains(&row["live"]["global_takes"].as_u64().unwrap()),
        "{row}"
    );
}

#[test]
fn bad_input_gets_an_error_that_names_the_cause() {
    for (arguments, cause) in [
        ("--procs 1025", "the most is 1024"),
        ("--procs 0", "--procs"),
        ("--seed one", "--seed"),
        ("--policy go,without=local", "could strand a G"),
        ("--workload http", "it has skynet, yield"),
        ("--cost swich=1", "there are switch, call"),
        ("--cost wake=2us", "0 to 1000000 nanoseconds"),
        ("--cost wake=1000001", "0 to 1000000 nanoseconds"),
        ("--live --procs 1024", "--live needs --procs"),
    ] {
        let arguments = Vec::from_iter(["sim"].into_iter().chain(arguments.split(' ')));
        assert_refused(&arguments, cause);
    }
}

/// Only a runtime that was given no policy reads `GMP_POLICY`.
#[test]
fn with_no_policy_named_a_run_gets_the_one_that_any_program_gets() {
    let run = |policy: &[&str]| {
        let mut command = bench(&["run", "yield", "--size", "1"]);
        command
            .args(policy)
            .env("GMP_POLICY", "nonsense")
            .output()
            .unwrap()
    };
    for policy in [&[][..], &["--policy", " Default"]] {
        assert_has(
            &String::from_utf8_lossy(&run(policy).stderr),
            &["GMP_POLICY"],
        );
    }
    for name in ["tuned", "go-by-hand"] {
        let stdout = run(&["--policy", name]).stdout;
        assert_has(
            &String::from_utf8_lossy(&stdout),
            &[&format!("{name} policy")],
        );
    }
}
