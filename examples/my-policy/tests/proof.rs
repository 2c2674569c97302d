use std::time::Duration;

use gmp::policy::conformance::Conformance;
use gmp::policy::sim::{Group, Scenario, Script, Simulation};
use gmp::policy::{Go, Spec};
use my_policy::{FairShare, WaitersFirst};

#[test]
fn it_runs_goroutines() {
    let builder = gmp::Builder::new().policy(WaitersFirst::default());
    let answer = builder.build().unwrap().run(|| gmp::spawn(|| 6 * 7).join());
    assert_eq!(answer.unwrap(), 42);
}

#[test]
fn it_conforms() {
    let kit = Conformance::new(WaitersFirst::default);
    kit.starvation_bound(8).assert();
}

#[test]
fn a_woken_g_waits_less_than_under_go_on_64_ps() {
    let step = Script::new().work(Duration::from_micros(50)).yield_now();
    let batch = Script::new().spawn(Script::new().repeat(20, step));
    // Its priority only makes the report count its waits apart.
    let client = Script::new().priority(1).repeat(9, Script::new().wait(0));
    let main = Script::new().spawn(client).repeat(512, batch);
    let mut scenario = Scenario::of(main);
    for request in 1..=9 {
        scenario = scenario.signal_at(Duration::from_micros(700) * request, 0);
    }

    let mine = Simulation::new(64).run(WaitersFirst::default(), &scenario);
    let go = Simulation::new(64).run(Go::new(), &scenario);
    let [mine, go] = [mine, go].map(|report| report.unwrap().urgent_waits.unwrap().p50);
    assert!(mine * 10 < go, "{mine:?} against {go:?}");
}

#[test]
fn it_shares_by_weight() {
    let kit = Conformance::new(FairShare::default);
    kit.shares_within(0.1).assert();
}

#[test]
fn it_shares_by_weight_on_a_live_runtime() {
    let (light, heavy) = (Group::new("light", 1), Group::new("heavy", 3));
    let step = Script::new().work(Duration::from_micros(100)).yield_now();
    let tenant = |group, gs| {
        let hog = Script::new().for_ever(step.clone());
        Script::new()
            .group(group)
            .repeat(gs, Script::new().spawn(hog))
    };
    let main = Script::new()
        .spawn(tenant(&light, 64))
        .spawn(tenant(&heavy, 8));
    // A run in which the machine takes the core away is charged in full, so this is long enough for
    // the other group to catch up, and the bounds are wide. By their number of Gs it would be 0.125.
    let scenario = Scenario::of(main).stop_at(Duration::from_millis(1500));
    let builder = gmp::Builder::new().policy(FairShare::default()).procs(1);
    let used = scenario
        .replay_and_measure(&builder.build().unwrap())
        .unwrap()
        .cpu_times;
    let ratio = used[&heavy].div_duration_f64(used[&light]);
    assert!((1.5..6.0).contains(&ratio), "{used:?}");
}

const PAGE: &str = include_str!("../../../docs/policies.md");

#[test]
fn the_tutorial_shows_this_code() {
    let fair_share = include_str!("../src/fair_share.rs");
    assert!(PAGE.contains(fair_share) && fair_share.lines().count() <= 60);
    assert!(PAGE.contains(include_str!("../src/waiters_first.rs")));
    assert!(PAGE.contains(include_str!("../examples/tenants.rs")));
    assert!(PAGE.contains(include_str!("../benches/race.rs")));
}

#[test]
fn its_page_has_a_row_for_every_preset_and_key() {
    let presets = Spec::presets().iter().map(|preset| preset.name());
    for name in presets.chain(Spec::keys().iter().map(|key| key.name())) {
        assert!(PAGE.contains(&format!("\n| `{name}` | ")), "{name}");
    }
}
