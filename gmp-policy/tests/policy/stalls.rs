//! A P that never runs out of work still takes over what waits on a stalled peer.

use std::time::Duration;

use gmp_core::policy::{Policy, Reason};
use gmp_policy::sim::{Scenario, Script, Simulation, VirtualG};
use gmp_policy::{Composed, Go};

use crate::fakes::{FakeG, Harness, g};
use crate::text::spec;

const MICROSECOND: Duration = Duration::from_micros(1);
const MILLISECOND: Duration = Duration::from_millis(1);
const HOUR: Duration = Duration::from_secs(3600);

/// Each keeps one P busy for 20 ms or more, and never lets it run out of work.
fn traffic() -> [Script; 4] {
    let rounds = |time: Duration, then: fn(Script) -> Script| {
        let count = (20 * MILLISECOND).div_duration_f64(time) as u64;
        Script::new().repeat(count, then(Script::new().work(time)))
    };
    let yielder = |time| rounds(time, Script::yield_now);
    let answer = rounds(MICROSECOND, |it| it.wait(0).signal(1));
    let call = rounds(MICROSECOND, |it| it.signal(0).wait(1));
    [
        yielder(MICROSECOND),
        yielder(200 * MICROSECOND),
        Script::new().repeat(3, Script::new().spawn(yielder(5 * MICROSECOND))),
        Script::new().spawn(answer).repeat(1, call),
    ]
}

/// Each stalls its P for 100 ms, beside a G that is due within 3 ms of the stall's start.
fn hogs() -> [Script; 3] {
    let victim = || Script::new().deadline(3 * MILLISECOND);
    let sleeper = victim().signal(9).sleep(MILLISECOND);
    let leaves_victims = [
        Script::new().spawn(victim()),
        Script::new()
            .spawn(victim())
            .spawn(victim())
            .spawn(victim()),
        Script::new().spawn(sleeper).wait(9),
    ];
    leaves_victims.map(|script| script.work(100 * MILLISECOND))
}

/// `policy` must have so long a slice that the monitor never steps in.
fn assert_victims_are_on_time<Pol: Policy<VirtualG>>(name: &str, policy: impl Fn() -> Pol) {
    for traffic in traffic() {
        for hog in hogs() {
            // The hog has its P before the traffic begins, so the traffic stays on the other.
            let hog = Script::new().work(MILLISECOND / 10).repeat(1, hog);
            let scenario = Scenario::of(hog).spawn_at(MILLISECOND / 20, traffic.clone());
            let report = Simulation::new(2).run(policy(), &scenario).unwrap();
            assert_eq!(report.missed_deadlines, 0, "{name}:\n{scenario}");
        }
    }
}

#[test]
fn a_g_on_a_stalled_p_waits_about_a_millisecond() {
    assert_victims_are_on_time("Go::new", || Go::new().time_slice(HOUR));
    assert_victims_are_on_time("Go::tuned", || Go::tuned().time_slice(HOUR));
    for preset in ["go", "tuned", "tokio", "lifo"] {
        let spec = spec(&format!("{preset},slice=3600s"));
        assert_victims_are_on_time(preset, || spec.build());
    }
}

#[test]
fn a_p_steals_even_if_each_streak_of_its_own_takes_as_long_as_a_stall() {
    let hop = || Script::new().work(20 * MICROSECOND);
    let answer = Script::new().repeat(1000, hop().wait(0).signal(1));
    let traffic = Script::new()
        .spawn(answer)
        .repeat(1000, hop().signal(0).wait(1));
    let victim = Script::new().deadline(6 * MILLISECOND);
    let hog = Script::new()
        .work(MILLISECOND / 10)
        .spawn(victim)
        .work(MILLISECOND * 50);
    let scenario = Scenario::of(hog).spawn_at(MILLISECOND / 20, traffic);
    let report = Simulation::new(2).run(Go::tuned().time_slice(HOUR), &scenario);
    assert_eq!(report.unwrap().missed_deadlines, 0);
}

#[test]
fn a_p_that_loops_on_spawn_and_join_steals() {
    let round = Script::new().work(5 * MICROSECOND).spawn(Script::new());
    let traffic = Script::new().repeat(10_000, round.join());
    let victim = Script::new().deadline(2 * MILLISECOND);
    let hog = Script::new().work(MILLISECOND / 10);
    let hog = hog.spawn(victim).work(MILLISECOND * 50);
    let scenario = Scenario::of(hog).spawn_at(MILLISECOND / 20, traffic);
    let report = Simulation::new(2).run(Go::tuned(), &scenario).unwrap();
    assert_eq!(report.missed_deadlines, 0);
}

#[test]
fn the_core_fires_the_timers_of_a_stalled_p_under_a_policy_that_never_steals() {
    let sleeper = Script::new().deadline(2 * MILLISECOND).sleep(MILLISECOND);
    let yielder = Script::new().repeat(5000, Script::new().work(MICROSECOND).yield_now());
    // The second P comes late, so the sleeper and the hog share the first.
    let scenario = Scenario::of(sleeper)
        .spawn_at(MILLISECOND / 10, Script::new().work(50 * MILLISECOND))
        .resize_at(MILLISECOND / 2, 2)
        .spawn_at(MILLISECOND / 2, yielder);
    for text in ["global-fifo", "priority", "deadline", "go,without=steal"] {
        let report = Simulation::new(1).run(spec(text).build(), &scenario);
        assert_eq!(report.unwrap().missed_deadlines, 0, "{text}");
    }
}

fn harness(text: &str) -> Harness<Composed<FakeG>> {
    Harness::new(spec(text).build(), 2)
}

/// One search of P0, `after` the last, with G0 just queued for `reason`.
fn search(harness: &mut Harness<impl Policy<FakeG>>, after: Duration, reason: Reason) -> u64 {
    harness.now += after;
    harness.tick += 1;
    harness.enqueue(Some(0), g(0), reason);
    harness.next(0).unwrap()
}

#[test]
fn a_p_whose_only_g_is_preempted_steals_at_once_however_quick_its_searches_were() {
    fn check(policy: impl Policy<FakeG>) {
        let mut harness = Harness::new(policy, 2);
        for _ in 0..200 {
            search(&mut harness, Duration::ZERO, Reason::Yielded);
        }
        harness.spawn_on(1, 1..5);
        assert_eq!(search(&mut harness, 10 * MILLISECOND, Reason::Preempted), 1);
        assert_eq!(harness.lengths(), (vec![0, 3], 1));
    }
    check(Go::new());
    check(spec("go").build());
}

#[test]
fn a_peer_that_keeps_searching_is_left_alone() {
    let mut harness = harness("tuned");
    harness.spawn_on(1, 1..200);
    for _ in 0..150 {
        assert_eq!(search(&mut harness, 100 * MICROSECOND, Reason::Woken), 0);
        harness.next(1);
    }
}

#[test]
fn an_order_without_steal_leaves_a_stalled_peer_alone() {
    let mut harness = harness("go,without=steal");
    harness.spawn_on(1, [1]);
    assert_eq!(search(&mut harness, HOUR, Reason::Preempted), 0);
}

#[test]
fn a_p_keeps_three_slices_in_four_for_its_own_gs() {
    let mut harness = harness("go");
    harness.spawn_on(1, 1..100);
    let ran = Vec::from_iter((0..9).map(|_| search(&mut harness, MILLISECOND, Reason::Woken)));
    assert_eq!(ran, [1, 0, 0, 0, 2, 0, 0, 0, 3]);
    assert_eq!(harness.lengths().0[1], 96);
}

#[test]
fn a_chain_through_runnext_lets_steals_go_on_only_while_no_queued_g_waits() {
    let stolen = |own_gs: u64| {
        let mut harness = harness("tuned");
        harness.spawn_on(0, 100..100 + own_gs);
        harness.spawn_on(1, 1..100);
        // The tick stands still, as it does while Gs inherit a slice.
        let ran = (0..40).map(|_| {
            harness.now += MILLISECOND / 5;
            harness.core[0].next.set(Some(0));
            harness.next(0).unwrap()
        });
        ran.filter(|&id| id != 0).count()
    };
    assert!(stolen(0) > 1);
    assert_eq!(stolen(1), 1);
}

#[test]
fn a_g_that_was_woken_beside_a_hog_goes_before_a_stolen_one() {
    let mut harness = harness("tuned");
    harness.spawn_on(1, [1]);
    harness.core[0].next.set(Some(2));
    assert_eq!(search(&mut harness, 10 * MILLISECOND, Reason::Preempted), 2);
    assert_eq!(search(&mut harness, 10 * MILLISECOND, Reason::Preempted), 1);
}

#[test]
fn quick_searches_seldom_read_the_clock() {
    let mut harness = harness("tuned");
    let readings = (0..100_000).map(|_| {
        search(&mut harness, Duration::from_nanos(20), Reason::Woken);
        harness.trace.clock_readings
    });
    assert!((700..1000).contains(&readings.sum::<usize>()));
}
