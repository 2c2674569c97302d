//! The simulator, on scenarios whose outcome can be worked out by hand.

use std::time::Duration;

use gmp_core::Policy;
use gmp_policy::sim::{
    Check, Costs, Error, MAX_PROCS, Report, Scenario, Script, Simulation, VirtualG,
};
use gmp_policy::{GlobalFifo, Go, Spec};

use crate::kit::{Flaw, Flawed};
use crate::text::spec;

pub(crate) const fn us(micros: u64) -> Duration {
    Duration::from_micros(micros)
}

pub(crate) const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub(crate) fn work(time: Duration) -> Script {
    Script::new().work(time)
}

pub(crate) fn spawning(count: u64, child: Script) -> Script {
    Script::new().repeat(count, Script::new().spawn(child))
}

fn run(procs: usize, policy: impl Policy<VirtualG>, main: Script) -> Report {
    Simulation::new(procs)
        .run(policy, &Scenario::of(main))
        .unwrap()
}

pub(crate) fn free() -> Costs {
    let mut costs = Costs::default();
    costs
        .iter_mut()
        .for_each(|(_, cost)| *cost = Duration::ZERO);
    costs
}

fn run_for_free(procs: usize, text: &str, scenario: &Scenario) -> Report {
    let simulation = Simulation::new(procs).costs(free());
    simulation.run(spec(text).build(), scenario).unwrap()
}

/// Some of every action, and two resizes.
pub(crate) fn every_action() -> Scenario {
    let leaf = work(us(7)).yield_now().sleep(us(30)).signal(0).io(us(11));
    let inner = spawning(30, leaf).join().join().block(us(40)).wait(0);
    let main = spawning(20, inner).spawn(work(ms(25))).join();
    Scenario::of(main)
        .resize_at(us(200), 3)
        .resize_at(us(900), 12)
}

#[test]
fn a_seed_always_gives_the_same_report_and_another_seed_another() {
    for preset in Spec::presets() {
        let run = |seed| {
            Simulation::new(8)
                .seed(seed)
                .run(preset.spec().build(), &every_action())
        };
        let report = run(1).unwrap();
        assert_eq!((report.goroutines, report.deadlocked), (622, 0));
        assert_eq!(report.working, us(600 * 7) + ms(25));
        assert_eq!(run(1).unwrap(), report, "{}", preset.name());
    }
    let run = |seed| {
        Simulation::new(8)
            .seed(seed)
            .run(Go::new(), &every_action())
    };
    assert_ne!(run(1), run(2));
}

#[test]
fn time_is_the_sum_of_the_costs() {
    let costs = Costs::default();
    let report = run(1, GlobalFifo::new(), work(us(5)).yield_now());
    let turn = costs.search + costs.global + costs.switch;
    let start = costs.global + costs.wake + costs.wake_latency;
    let yielding = costs.call + costs.global;
    assert_eq!(report.elapsed, start + turn + us(5) + yielding + turn);
    assert_eq!(report.waits.max, start + costs.search + costs.global);
    assert_eq!((report.runs, report.global_takes), (2, 2));
    assert_eq!((report.wake_ups, report.probes), (1, 0));
}

#[test]
fn work_spreads_over_1024_ps() {
    let policy = Go::new().time_slice(ms(1000));
    let report = run(MAX_PROCS, policy, spawning(1024, work(ms(100))));
    assert_eq!(report.imbalance, 1.0);
    // Each thread is woken by the one before it.
    assert!((ms(120)..ms(200)).contains(&report.elapsed), "{report:?}");
}

#[test]
fn without_stealing_one_p_does_it_all() {
    let scenario = Scenario::of(spawning(200, work(us(10))));
    let alone = run_for_free(4, "go,without=steal,run-next=off", &scenario);
    assert_eq!((alone.imbalance, alone.steals), (4.0, 0));
    assert_eq!(alone.elapsed, ms(2));
    let shared = run_for_free(4, "go,run-next=off", &scenario);
    assert_eq!((shared.imbalance, shared.elapsed.as_micros()), (1.0, 500));
}

#[test]
fn stealing_half_takes_fewer_steals_than_stealing_one() {
    let steals = |text| run(4, spec(text).build(), spawning(200, work(us(50)))).steals;
    let (half, one) = (steals("go"), steals("go,steal=one"));
    assert!(half < 40 && one > 140, "{half} and {one}");
}

#[test]
fn the_global_queue_serves_one_p_at_a_time() {
    let yielder = Script::new().repeat(2000, Script::new().yield_now());
    let report = run(16, GlobalFifo::new(), spawning(32, yielder));
    assert!(report.elapsed >= 2 * 64_000 * Costs::default().global);
}

#[test]
fn a_hog_is_preempted_at_the_end_of_each_slice() {
    let scenario = Scenario::of(work(ms(35))).spawn_at(ms(1), Script::new());
    let report = run_for_free(1, "go", &scenario);
    assert_eq!((report.preemptions, report.waits.max), (3, ms(9)));
}

#[test]
fn a_blocking_call_frees_its_p_and_timers_and_sockets_wake_an_idle_one() {
    let waiter = Script::new().block(ms(3)).sleep(ms(2)).io(ms(1));
    let scenario = Scenario::of(waiter).spawn_at(us(1), work(ms(2)));
    let report = run_for_free(1, "go", &scenario);
    assert_eq!((report.elapsed, report.waits.max), (ms(6), Duration::ZERO));
}

#[test]
fn deadlines_and_the_waits_of_urgent_gs_are_counted() {
    let lax = work(ms(1)).deadline(ms(10));
    let tight = work(ms(1)).deadline(us(1500)).priority(1);
    let scenario = Scenario::of(spawning(3, lax).spawn(tight));
    let outcome = |text| {
        let report = run_for_free(1, text, &scenario);
        (report.missed_deadlines, report.urgent_waits.unwrap().max)
    };
    assert_eq!(outcome("global-fifo"), (1, ms(3)));
    assert_eq!(outcome("deadline"), (0, Duration::ZERO));
    assert_eq!(outcome("priority"), (0, Duration::ZERO));
}

#[test]
fn a_g_that_nobody_signals_is_deadlocked() {
    let scenario = Scenario::of(spawning(3, Script::new().wait(7))).signal_at(ms(1), 7);
    let report = run_for_free(2, "go", &scenario);
    assert_eq!((report.goroutines, report.deadlocked), (4, 2));
}

#[test]
fn the_longest_times_do_not_overflow() {
    let far = Duration::MAX;
    let main = Script::new().deadline(far).sleep(far).io(far).block(far);
    let report = run(2, spec("deadline").build(), main.work(us(1)));
    assert_eq!(report.deadlocked, 0);
}

#[test]
fn a_number_of_ps_out_of_range_is_refused() {
    let idle = Scenario::default();
    for procs in [0, MAX_PROCS + 1] {
        let at_start = Simulation::new(procs).run(Go::new(), &idle);
        let later = Simulation::new(1).run(Go::new(), &idle.clone().resize_at(ms(1), procs));
        assert_eq!(at_start, Err(Error::Procs(procs)));
        assert_eq!(later, at_start);
    }
}

#[test]
fn a_broken_policy_gets_a_fault_in_place_of_a_report() {
    let scenario = Scenario::of(Script::new().yield_now());
    for (flaw, check) in [
        (Flaw::DropsYielded, Check::ExactlyOnce),
        (Flaw::AlwaysHasWork, Check::WorkIsLeft),
    ] {
        let result = Simulation::new(2).run(Flawed::new(flaw), &scenario);
        assert!(matches!(result, Err(Error::Fault(fault)) if fault.check == check));
    }
}
