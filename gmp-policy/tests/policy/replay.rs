//! The simulator against the live runtime, on the same scenarios.

use std::time::Duration;

use gmp_core::{Counters, Policy, Runnable};
use gmp_policy::Spec;
use gmp_policy::sim::{Report, Scenario, Script, Simulation};

use crate::recorded::{Call, Recorded, calls_of_live_run, runtime};
use crate::text::{random_spec, spec};

/// The number of Gs that ended, and what the runtime counted.
fn live(policy: impl Policy<Runnable>, procs: usize, scenario: &Scenario) -> (u64, Counters) {
    let runtime = runtime(policy, procs);
    (scenario.replay(&runtime).unwrap(), runtime.counters())
}

fn simulated(spec: &Spec, procs: usize, scenario: &Scenario) -> Report {
    Simulation::new(procs).run(spec.build(), scenario).unwrap()
}

fn spawn_and_join(count: u64, child: Script) -> Script {
    let (spawn, join) = (Script::new().spawn(child), Script::new().join());
    Script::new().repeat(count, spawn).repeat(count, join)
}

fn yielder(yields: u64) -> Script {
    Script::new().repeat(yields, Script::new().yield_now())
}

/// Overflows a queue, brings on sweeps, ends streaks, and waits for no clock.
pub(crate) fn timeless() -> Scenario {
    let ping_pong = |hit: Script| Script::new().repeat(150, hit);
    let tree = spawn_and_join(6, spawn_and_join(6, yielder(1).priority(1)));
    let main = Script::new()
        .spawn(ping_pong(Script::new().signal(0).wait(1)))
        .spawn(ping_pong(Script::new().wait(0).signal(1)))
        .spawn(spawn_and_join(600, Script::new()))
        .spawn(spawn_and_join(5, yielder(70)))
        .spawn(tree);
    Scenario::of(main.repeat(5, Script::new().join()))
}

#[test]
fn on_one_p_the_simulator_makes_the_very_calls_that_the_core_makes() {
    let mut random = fastrand::Rng::with_seed(4);
    let presets = Spec::presets().iter().map(|preset| preset.spec());
    for spec in presets.chain((0..40).map(|_| random_spec(&mut random))) {
        // So that no clock has a say.
        let slice = Duration::MAX;
        let (recorded, log) = Recorded::new(spec.build(), slice);
        let report = Simulation::new(1).run(recorded, &timeless()).unwrap();
        let model = log.calls();
        let (core, counters) = calls_of_live_run(spec.build(), slice, &timeless());
        if let Some(at) = (0..=model.len()).find(|&at| model.get(at) != core.get(at)) {
            let near =
                |calls: &[Call]| calls[at.saturating_sub(8)..calls.len().min(at + 3)].to_vec();
            let (model, core) = (near(&model), near(&core));
            panic!("{spec}: sim/driver departs from the core at call {at}:\n{model:?}\n{core:?}");
        }
        assert!(model.len() > 600, "{spec}");
        assert_eq!(
            (counters.global_takes, counters.wake_ups),
            (report.global_takes, report.wake_ups),
            "{spec}"
        );
    }
}

#[test]
fn on_two_ps_the_counts_agree_where_timing_has_no_say() {
    // Nobody joins, so each run is one start or one return from a yield.
    let scenario = Scenario::of(Script::new().repeat(20, Script::new().spawn(yielder(50))));
    let fifo = spec("global-fifo");
    let (report, (ended, counters)) = (
        simulated(&fifo, 2, &scenario),
        live(fifo.build(), 2, &scenario),
    );
    assert_eq!((report.goroutines, report.global_takes), (21, 1021));
    assert_eq!((ended, counters.global_takes), (21, 1021));
    assert_eq!((report.steals, counters.steals), (0, 0));
}

#[test]
fn a_replay_does_every_kind_of_action() {
    let pause = Duration::from_micros(200);
    let child = Script::new()
        .work(pause)
        .sleep(pause)
        .io(pause)
        .block(pause);
    let main = spawn_and_join(4, child.deadline(pause).wait(0));
    let signals = 0..4;
    let scenario = signals.fold(Scenario::of(main).resize_at(pause, 3), |scenario, n| {
        scenario.signal_at(n * pause, 0)
    });
    assert_eq!(simulated(&spec("go"), 2, &scenario).deadlocked, 0);
    assert_eq!(live(spec("go").build(), 2, &scenario).0, 5);
}
