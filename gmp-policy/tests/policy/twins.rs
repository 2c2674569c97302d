//! Most presets are also written out by hand. Each pair must decide alike.

use std::time::Duration;

use gmp_core::{Policy, Runnable};
use gmp_policy::sim::{Simulation, VirtualG};
use gmp_policy::{Deadline, Fair, GlobalFifo, Go, Mlfq, Priority, Shinjuku};

use crate::recorded::{Call, Recorded, calls_of_live_run};
use crate::replay::timeless;
use crate::sim::every_action;
use crate::text::spec;

#[test]
fn twins_make_the_same_choices_in_the_simulator() {
    fn assert_twins<Pol: Policy<VirtualG>>(name: &str, twin: fn() -> Pol) {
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
