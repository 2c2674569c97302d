//! The simulator against the live runtime, on the same scenarios.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::Duration;

use gmp_core::policy::{G, M, P, Processors, Reason, StartReason, StopReason, Tracking, Wake};
use gmp_core::{Counters, Policy, Runnable};
use gmp_policy::Spec;
use gmp_policy::sim::{Costs, Group, Report, Scenario, Script, Simulation};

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

#[track_caller]
fn assert_same_calls(spec: &str, model: &[Call], core: &[Call]) {
    if let Some(at) = (0..=model.len()).find(|&at| model.get(at) != core.get(at)) {
        let near = |calls: &[Call]| calls[at.saturating_sub(8)..calls.len().min(at + 3)].to_vec();
        let (model, core) = (near(model), near(core));
        panic!("{spec}: sim/driver departs from the core at call {at}:\n{model:?}\n{core:?}");
    }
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
        assert_same_calls(&spec.to_string(), &model, &core);
        assert!(model.len() > 600, "{spec}");
        assert_eq!(
            (counters.global_takes, counters.wake_ups),
            (report.global_takes, report.wake_ups),
            "{spec}"
        );
    }
}

/// One queue. It tracks runs, lets a G follow only one of its own group, and has an urgent G preempt.
struct Tracked<T> {
    queue: Mutex<VecDeque<T>>,
    uses_run_next: bool,
    join_runs_child: bool,
}

impl<T> Tracked<T> {
    fn new(uses_run_next: bool, join_runs_child: bool) -> Self {
        Self {
            queue: Mutex::default(),
            uses_run_next,
            join_runs_child,
        }
    }
}

impl<T: G> Policy<T> for Tracked<T> {
    type Local = ();
    type Remote = ();

    fn add_processor(&self, _: usize) -> ((), ()) {
        ((), ())
    }

    fn enqueue(&self, _: Option<&mut ()>, g: T, _: Reason) -> Wake {
        self.queue.lock().unwrap().push_back(g);
        Wake::Any
    }

    fn enqueue_with(
        &self,
        _: Option<&mut ()>,
        g: T,
        reason: Reason,
        ps: &impl Processors<G = T>,
    ) -> Wake {
        if ps
            .running(0, G::priority)
            .is_some_and(|running| running < g.priority() - 5)
        {
            self.queue.lock().unwrap().push_front(g);
            return Wake::Preempt(0);
        }
        self.enqueue(None, g, reason)
    }

    fn next(&self, _: &mut (), p: &impl P<G = T>, _: &impl M) -> Option<T> {
        p.take_next()
            .or_else(|| self.queue.lock().unwrap().pop_front())
    }

    fn has_work<'a>(&self, _: &(), _: impl Iterator<Item = &'a ()>) -> bool {
        !self.queue.lock().unwrap().is_empty()
    }

    fn evict(&self, _: &mut ()) -> Vec<T> {
        Vec::new()
    }

    fn uses_run_next(&self, reason: Reason) -> bool {
        self.uses_run_next && matches!(reason, Reason::Spawned | Reason::Woken)
    }

    fn join_runs_child(&self) -> bool {
        self.join_runs_child
    }

    fn tracking(&self) -> Tracking {
        Tracking::Exact
    }

    fn may_follow(&self, _: &mut (), current: &T, g: &T) -> bool {
        !g.is_stale() && current.group().id() == g.group().id()
    }
}

/// Gs that wake, spawn and join within groups and across them, move, and preempt.
fn timeless_with_groups() -> Scenario {
    let (a, b) = (Group::new("a", 1), Group::new("b", 2).with_priority(1));
    let rounds = |body: Script| Script::new().repeat(70, body);
    let pair = |first| {
        let ping = rounds(Script::new().signal(first).wait(first + 1));
        (ping, rounds(Script::new().wait(first).signal(first + 1)))
    };
    let (within, across) = (pair(0), pair(2));
    let tree = spawn_and_join(3, spawn_and_join(3, yielder(1)));
    let mover = Script::new()
        .spawn(yielder(1))
        .set_group(Some(&b))
        .set_group(Some(&b));
    let mover = mover
        .spawn(Script::new())
        .join()
        .join()
        .set_priority(2)
        .set_priority(2);
    // The work has a checkpoint, at which the waker gives way.
    let waker = rounds(Script::new().signal(4).work(Duration::from_nanos(1)));
    let urgent = rounds(Script::new().wait(4)).priority(9).group(&b);
    let main = Script::new()
        .spawn(within.0.group(&a))
        .spawn(within.1.group(&a))
        .spawn(across.0.group(&a))
        .spawn(across.1)
        .spawn(tree.group(&b))
        .spawn(spawn_and_join(4, Script::new().group(&a)))
        .spawn(mover.set_group(None))
        .repeat(7, Script::new().join());
    let waker = waker.work(Duration::from_nanos(1));
    Scenario::of(
        main.spawn(urgent)
            .work(Duration::from_nanos(1))
            .yield_now()
            .repeat(1, waker)
            .join(),
    )
}

#[test]
fn it_makes_the_very_calls_to_a_policy_that_tracks_runs_and_preempts() {
    for (run_next, join) in [(true, true), (true, false), (false, true), (false, false)] {
        let mut all = Vec::new();
        for scenario in [timeless(), timeless_with_groups()] {
            let (recorded, log) = Recorded::new(Tracked::new(run_next, join), Duration::MAX);
            Simulation::new(1).run(recorded, &scenario).unwrap();
            let (core, _) =
                calls_of_live_run(Tracked::new(run_next, join), Duration::MAX, &scenario);
            assert_same_calls(
                &format!("runnext {run_next}, join {join}"),
                &log.calls(),
                &core,
            );
            all.extend(core);
        }
        let has = |is_wanted: fn(&Call) -> bool| all.iter().any(is_wanted);
        assert!(has(|call| matches!(
            call,
            Call::Stopping(_, StopReason::Preempted)
        )));
        assert!(has(|call| matches!(call, Call::Running(_, _, 3, 2))));
        let inherits = has(|call| matches!(call, Call::Running(_, StartReason::Inherited, ..)));
        assert_eq!(inherits, run_next || join);
    }
}

#[test]
fn a_slice_that_the_monitor_lets_run_on_ends_by_the_clock_of_its_p() {
    let (recorded, log) = Recorded::new(Tracked::new(true, true), Duration::from_millis(1));
    let hit = Script::new().work(Duration::from_micros(100));
    let ping = Script::new().repeat(1000, hit.clone().signal(0).wait(1));
    let pong = Script::new().repeat(1000, Script::new().wait(0).repeat(1, hit).signal(1));
    // The wake-ups take no time, so that the monitor never sees a G in runnext.
    let mut costs = Costs::default();
    (costs.call, costs.switch) = (Duration::ZERO, Duration::ZERO);
    let scenario = Scenario::of(Script::new().spawn(pong).repeat(1, ping));
    Simulation::new(1)
        .costs(costs)
        .run(recorded, &scenario)
        .unwrap();
    let is_pick = |call: &&Call| matches!(call, Call::Running(_, StartReason::Picked, ..));
    // Of the 2,000 runs, it takes two streaks of 64 for two readings.
    let picks = log.calls().iter().filter(is_pick).count();
    assert!((15..=17).contains(&picks), "{picks}");
}

#[test]
fn a_replay_stops_when_it_is_told_to_and_measures_each_group() {
    let (busy, waiting) = (
        Group::new("busy", 1).with_cap(1.0),
        Group::new("waiting", 1),
    );
    let step = Duration::from_micros(100);
    let worker = Script::new().hog(step).block_unannounced(step).work(step);
    let main = Script::new()
        .spawn(Script::new().group(&waiting).wait(0))
        .set_group(Some(&busy))
        .spawn(Script::new().for_ever(worker));
    let scenario = Scenario::of(main).stop_at(Duration::from_millis(20));
    let replayed = scenario
        .replay_and_measure(&runtime(spec("go").build(), 2))
        .unwrap();
    // It has returned, so the waiter and the endless loop have let go. How far they got depends on
    // the machine.
    assert!(replayed.ended <= 1, "{replayed:?}");

    let main = Script::new().spawn(Script::new().group(&waiting)).join();
    let main = main.set_group(Some(&busy)).work(step * 10).yield_now();
    let replayed = Scenario::of(main)
        .replay_and_measure(&runtime(spec("go").build(), 1))
        .unwrap();
    assert_eq!((replayed.ended, replayed.cpu_times.len()), (2, 2));
    assert!(replayed.cpu_times[&busy] >= step * 10, "{replayed:?}");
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
