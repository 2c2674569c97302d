//! `tuned` is the default only because it keeps `go`'s bounds. The kit checks a
//! bound for each G alive, which leaves some slack; these tests count the slices.

use std::time::Duration;

use gmp_core::policy::Reason;
use gmp_core::{Policy, Runnable};
use gmp_policy::Go;
use gmp_policy::sim::{Scenario, Script, Simulation};

use crate::recorded::{Call, calls_of_live_run};
use crate::text::spec;

const SLICE: Duration = Duration::from_millis(10);

fn looping(rounds: u64, body: Script) -> Script {
    Script::new().repeat(rounds, body)
}

/// Two Gs that wake each other through runnext.
fn ping_pong(rounds: u64, first: u32, work: Duration) -> Script {
    let hit = Script::new().work(work);
    Script::new()
        .spawn(looping(rounds, hit.clone().signal(first).wait(first + 1)))
        .spawn(looping(rounds, hit.wait(first).signal(first + 1)))
}

/// Each keeps a P busy for some hundreds of slices.
fn loads() -> [Script; 6] {
    let step = Script::new().work(SLICE * 3 / 10);
    let many = |count, g| looping(count, Script::new().spawn(g));
    let yielder = looping(1000, Script::new().work(SLICE * 9 / 10).yield_now());
    // Its timer is due whenever a slice ends, so runnext begins every other one.
    let sleeper = looping(1000, Script::new().sleep(SLICE / 10).work(SLICE * 9 / 10));
    // Its second wake-up pushes the first out of runnext, and into the P's queue.
    let trio = Script::new()
        .spawn(looping(1000, step.clone().signal(0).signal(2).wait(1)))
        .spawn(looping(1000, step.clone().wait(0).signal(1)))
        .spawn(looping(1000, step.clone().wait(2)));
    [
        trio,
        many(2, yielder.clone()),
        many(3, sleeper.clone()),
        many(2, yielder.clone()).spawn(sleeper),
        many(2, yielder).spawn(ping_pong(1000, 0, SLICE * 3 / 10)),
        many(2, looping(1000, Script::new().spawn(step).join())),
    ]
}

/// Five Gs arrive from outside together. This is the longest time, in slices,
/// from the third one's turn to the fifth one's.
fn two_turns(text: &str) -> f64 {
    let visitor = Script::new().priority(1);
    let gaps = loads().into_iter().flat_map(|load| {
        [1, 2, 61].map(|arrival| {
            let visit = |scenario: Scenario, _| scenario.spawn_at(SLICE * arrival, visitor.clone());
            let scenario = (0..5).fold(Scenario::of(load.clone()), visit);
            let report = Simulation::new(1).run(spec(text).build(), &scenario);
            let waits = report.unwrap().urgent_waits.unwrap();
            waits.max - waits.p50
        })
    });
    gaps.max().unwrap().div_duration_f64(SLICE)
}

#[test]
fn turns_of_the_global_queue_may_come_late_but_none_is_lost() {
    for policy in ["go", "tuned"] {
        // With an even period, runnext can be in the way of every turn.
        for period in [10, 61] {
            let slices = two_turns(&format!("{policy},global-every={period}"));
            let period = f64::from(period);
            assert!(
                (period..=2.0 * period + 1.0).contains(&slices),
                "{policy}: {slices}"
            );
        }
    }
}

/// The ticks that a G waits in the global queue of a live P, which two pairs of Gs
/// keep busy. Each streak of Gs from runnext uses up a slice.
fn ticks_waited(policy: impl Policy<Runnable>, head_start: u64) -> u64 {
    let idler = looping(head_start, Script::new().yield_now());
    let ping_pongs = ping_pong(9000, 0, Duration::ZERO)
        .spawn(idler)
        .spawn(ping_pong(9000, 2, Duration::ZERO));
    // The P's queue is empty at this yield, so it goes to the global one.
    let main = Script::new().spawn(ping_pongs).yield_now();
    let (calls, _) = calls_of_live_run(policy, Duration::ZERO, &Scenario::of(main));
    let mut since_yield = calls
        .iter()
        .skip_while(|&&call| call != Call::Enqueue(0, Reason::Yielded));
    let resumed = since_yield.find_map(|call| match *call {
        Call::Next(tick, 0) => Some(tick),
        _ => None,
    });
    resumed.unwrap()
}

#[test]
fn on_a_live_p_the_global_queue_has_its_turn_one_slice_late_at_most() {
    let waits = |policy: fn() -> Go| Vec::from_iter((0..4).map(|n| ticks_waited(policy(), n)));
    let (go, tuned) = (waits(Go::new), waits(Go::tuned));
    assert!(go.iter().all(|&ticks| ticks <= 61), "{go:?}");
    assert!(tuned.iter().all(|&ticks| ticks <= 62), "{tuned:?}");
    assert!(ticks_waited(Go::tuned().global_every(0), 0) > 200);
}
