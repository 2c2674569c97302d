//! The presets that control time, in the simulator, where their figures are exact.

use std::time::Duration;

use gmp_policy::conformance::Conformance;
use gmp_policy::sim::{Group, Report, Scenario, Script, Simulation};
use gmp_policy::{Deadline, Fair, Priority};

use crate::text::spec;

const US: Duration = Duration::from_micros(1);
const MS: Duration = Duration::from_millis(1);
const HOUR: Duration = Duration::from_secs(3600);

fn run(text: &str, procs: usize, scenario: &Scenario) -> Report {
    let report = Simulation::new(procs).run(spec(text).build(), scenario);
    report.unwrap()
}

/// So many goroutines of each script, for two seconds.
fn side_by_side(kinds: &[(usize, Script)]) -> Scenario {
    let scripts = (kinds.iter()).flat_map(|(count, script)| vec![script.clone(); *count]);
    let spawn = |scenario: Scenario, script| scenario.spawn_at(Duration::ZERO, script);
    scripts.fold(Scenario::default(), spawn).stop_at(2000 * MS)
}

fn worker(group: &Group) -> Script {
    Script::new().group(group).work(HOUR)
}

#[track_caller]
fn assert_cpu(report: &Report, name: &str, millis: u32) {
    let (used, right) = (report.group(name).unwrap().cpu_time, millis * MS);
    assert!(used.abs_diff(right) < right / 20, "{name}: {used:?}");
}

#[test]
fn fair_passes_the_claims_about_shares_and_caps() {
    let kit = Conformance::new(Fair::new).seed(7).cases(200);
    kit.shares_within(0.1).caps_within(0.1).assert();
}

#[test]
fn priority_passes_the_claims_about_an_urgent_g() {
    let kit = Conformance::new(Priority::new).seed(7).cases(200);
    let kit = kit.urgent_wait(MS).urgent_wait_at_checkpoints(50 * US);
    kit.urgent_percentile(95).assert();
}

#[test]
fn shares_hold_across_ps_and_between_groups_that_yield_and_groups_that_do_not() {
    let [light, heavy] = [("light", 100), ("heavy", 300)].map(|(name, w)| Group::new(name, w));
    let yielder = Script::new().for_ever(Script::new().work(200 * US).yield_now());
    let hog = Script::new().hog(HOUR);
    for procs in [1, 2, 8] {
        for light_script in [worker(&light), yielder.clone(), hog.clone()] {
            let kinds = [(64, light_script.group(&light)), (8, worker(&heavy))];
            let report = run("fair", procs, &side_by_side(&kinds));
            assert_cpu(&report, "heavy", 1500 * procs as u32);
        }
    }
}

#[test]
fn a_share_that_a_group_cannot_use_goes_to_the_others_and_is_not_saved_up() {
    let [steady, late] = ["steady", "late"].map(|name| Group::new(name, 100));
    let sleeper = Script::new().group(&late).sleep(1000 * MS).work(HOUR);
    let report = run(
        "fair",
        2,
        &side_by_side(&[(4, worker(&steady)), (4, sleeper)]),
    );
    assert_cpu(&report, "steady", 3000);
    assert_cpu(&report, "late", 1000);

    // One goroutine cannot use more than one P, whatever its weight.
    let single = Group::new("single", 10_000);
    let kinds = [(8, worker(&steady)), (1, worker(&single))];
    let report = run("fair", 4, &side_by_side(&kinds));
    assert_cpu(&report, "single", 2000);
    assert_cpu(&report, "steady", 6000);
}

#[test]
fn groups_share_by_weight_what_one_of_a_higher_priority_leaves() {
    let [light, heavy] = [("light", 100), ("heavy", 300)].map(|(name, w)| Group::new(name, w));
    let urgent = Group::new("urgent", 1).with_priority(1);
    let half = Script::new().for_ever(Script::new().work(5 * MS).sleep(5 * MS));
    let kinds = [
        (4, worker(&light)),
        (4, worker(&heavy)),
        (1, half.group(&urgent)),
    ];
    let report = run("fair", 1, &side_by_side(&kinds));
    assert_cpu(&report, "urgent", 980);
    assert_cpu(&report, "heavy", 765);

    let report = run(
        "fair",
        1,
        &side_by_side(&[(1, worker(&light)), (1, worker(&urgent))]),
    );
    let left = report.group("light").unwrap().share;
    assert!((0.01..0.02).contains(&left), "{left}");
}

/// How late a goroutine that sleeps for a millisecond at a time is, beside four hogs on each P.
fn lateness(text: &str, procs: usize) -> Duration {
    // The priority marks it for the report. None of the policies that this is for reads it.
    let sleeper = Script::new().for_ever(Script::new().sleep(MS).work(5 * US));
    let kinds = [
        (1, sleeper.priority(1)),
        (4 * procs, Script::new().hog(HOUR)),
    ];
    let report = run(text, procs, &side_by_side(&kinds));
    report.urgent_latency.unwrap().p50
}

#[test]
fn a_sleeper_does_not_wait_out_the_slices_of_hogs() {
    for procs in [1, 2] {
        for (text, most) in [
            ("tuned", MS),
            ("fair", MS),
            ("mlfq", MS),
            ("shinjuku", 3 * MS),
        ] {
            let late = lateness(text, procs);
            assert!(late < most, "{text}, {procs} Ps: {late:?}");
        }
        assert!(lateness("go", procs) > 3 * MS);
    }
}

#[test]
fn hogs_keep_a_good_part_of_a_p_that_others_would_fill() {
    let hogs = Group::new("hogs", 100);
    let busy =
        |pause: fn(Script) -> Script| Script::new().for_ever(pause(Script::new().work(MS / 10)));
    for load in [busy(Script::yield_now), busy(|script| script.io(MS / 10))] {
        let report = run("tuned", 1, &side_by_side(&[(2, worker(&hogs)), (20, load)]));
        let share = report.group("hogs").unwrap().share;
        assert!((0.2..0.6).contains(&share), "{share}");
    }
}

#[test]
fn a_hog_that_was_preempted_goes_on_before_another_starts() {
    let ticker = Script::new().repeat(9, Script::new().sleep(MS)).priority(1);
    let groups = Vec::from_iter((0..4).map(|index| Group::new(format!("job {index}"), 100)));
    let mut kinds = Vec::from_iter(groups.iter().map(|group| (1, worker(group))));
    kinds.push((1, ticker));
    let report = run("priority", 1, &side_by_side(&kinds).stop_at(9 * MS));
    assert!(report.preemptions > 4);
    assert!(report.group("job 0").unwrap().share > 0.95);
}

#[test]
fn a_request_with_a_near_deadline_preempts_one_with_a_far_one() {
    let scenario = Scenario::of(Script::new().deadline(100 * MS).work(50 * MS))
        .spawn_at(MS, Script::new().deadline(2 * MS).work(MS));
    let missed = |policy| {
        Simulation::new(1)
            .run(policy, &scenario)
            .unwrap()
            .missed_deadlines
    };
    assert_eq!(missed(Deadline::new()), 0);
    assert_eq!(missed(Deadline::new().preempt(false)), 1);
}

#[test]
fn hogs_of_one_priority_share_all_ps_evenly() {
    let groups = Vec::from_iter((0..12).map(|index| Group::new(format!("{index}"), 100)));
    // The second P has a goroutine of its own, so it never runs dry and steals.
    let spawn = |main: Script, group| main.spawn(worker(group));
    let spawner = groups[1..].iter().fold(Script::new(), spawn);
    let scenario = Scenario::of(worker(&groups[0])).spawn_at(MS, spawner);
    for text in ["priority", "shinjuku"] {
        let report = run(text, 2, &scenario.clone().stop_at(6000 * MS));
        (0..12).for_each(|index| assert_cpu(&report, &index.to_string(), 1000));
    }
}
