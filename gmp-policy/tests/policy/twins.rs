//! Most presets are also written out by hand. Each pair must decide alike.

use std::time::Duration;

use gmp_core::{Policy, Runnable};
use gmp_policy::sim::{Scenario, Script, Simulation, VirtualG};
use gmp_policy::{Deadline, Fair, GlobalFifo, Go, Mlfq, Priority, Shinjuku};

use crate::recorded::{Call, Recorded, calls_of_live_run, calls_with_direct_yields};
use crate::replay::timeless;
use crate::sim::every_action;
use crate::text::spec;

#[test]
fn twins_make_the_same_choices_in_the_simulator() {
    fn assert_twins<Pol: Policy<VirtualG>>(name: &str, twin: fn() -> Pol) {
        assert_eq!(twin().name(), name);
        let slice = twin().time_slice();
        assert_eq!(spec(name).build::<VirtualG>().time_slice(), slice);
        for (seed, procs) in (0..).zip([1, 2, 5, 64]) {
            for scenario in [every_action(), timeless()] {
                let simulation = Simulation::new(procs).seed(seed);
                let (composed, composed_log) = Recorded::new(spec(name).build(), slice);
                let (by_hand, by_hand_log) = Recorded::new(twin(), slice);
                let report = simulation.run(composed, &scenario).unwrap();
                assert_eq!(simulation.run(by_hand, &scenario), Ok(report), "{name}");
                assert!(by_hand_log.calls() == composed_log.calls(), "{name}");
            }
        }
    }
    assert_twins("go", Go::new);
    assert_twins("tuned", Go::tuned);
    assert_twins("global-fifo", GlobalFifo::new);
    assert_twins("priority", Priority::new);
    assert_twins("deadline", Deadline::new);
    assert_twins("fair", Fair::new);
    assert_twins("mlfq", Mlfq::new);
    assert_twins("shinjuku", Shinjuku::new);
}

#[test]
fn twins_make_the_same_choices_on_a_live_p() {
    /// Each streak of Gs from runnext uses up a slice of no length.
    fn calls(policy: impl Policy<Runnable>) -> Vec<Call> {
        calls_of_live_run(policy, Duration::ZERO, &timeless()).0
    }
    assert!(calls(Go::new()) == calls(spec("go").build()));
    assert!(calls(Go::tuned()) == calls(spec("tuned").build()));
    assert!(calls(GlobalFifo::new()) == calls(spec("global-fifo").build()));
    assert!(calls(Go::new()) != calls(Go::tuned()));
}

#[test]
fn a_yield_without_a_search_makes_the_same_choices() {
    fn assert_alike<Pol: Policy<Runnable>>(policy: impl Fn() -> Pol) {
        let slice = Duration::from_secs(3600);
        // With two, the queue is empty between the pick and the push. With 300, it overflows.
        let crowds = [2, 300].map(|count| {
            let yielder = Script::new().repeat(2000 / count, Script::new().yield_now());
            Scenario::of(
                Script::new()
                    .repeat(count, Script::new().spawn(yielder))
                    .repeat(count, Script::new().join()),
            )
        });
        for scenario in crowds.into_iter().chain([timeless()]) {
            let (calls, direct) = calls_with_direct_yields(policy(), slice, &scenario);
            assert!(direct > 0, "{}", policy().name());
            assert!(calls == calls_of_live_run(policy(), slice, &scenario).0);
        }
    }
    assert_alike(Go::tuned);
    assert_alike(|| spec("tuned").build());
    assert_alike(|| spec("go,yielded=local,global-every=7").build());
}

#[test]
fn a_changed_twin_has_the_name_of_the_spec_that_decides_alike() {
    fn assert_named<Pol: Policy<VirtualG>>(name: &str, twin: impl Fn() -> Pol) {
        assert_eq!(twin().name(), name);
        assert_eq!(spec(name).build::<VirtualG>().name(), name);
        let (simulation, scenario) = (Simulation::new(3), every_action());
        let by_name = simulation.run(spec(name).build(), &scenario);
        assert_eq!(simulation.run(twin(), &scenario), by_name, "{name}");
    }
    let slice = Duration::from_micros(500);
    assert_named("go,global-every=31,run-next=off,passes=2", || {
        Go::new().passes(2).run_next(false).global_every(31)
    });
    assert_named("go,yielded=local", || Go::new().local_yield(true));
    assert_named("tuned,slice=500us,preempt=off", || {
        Go::tuned().preempt(false).time_slice(slice)
    });
    assert_named("mlfq,slice=500us,levels=2", || {
        Mlfq::new().levels(2).time_slice(slice)
    });
    assert_named("priority,ageing=never", || Priority::new().ageing(0));
}
