//! The simulator's model of runs, groups and the monitor, on cases that can be worked out by hand.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use gmp_core::policy::{G, M, P, Policy, Reason, StartReason, Stop, StopReason, Tracking, Wake};
use gmp_policy::sim::{Error, Group, Report, Scenario, Script, Simulation, VirtualG};
use gmp_policy::{GlobalFifo, Go};

use crate::recorded::{Call, Recorded};
use crate::sim::{free, ms, spawning, us, work};
use crate::timed::{Flaw, SLICE, Timed};

/// Only the monitor takes any time.
fn run(procs: usize, policy: impl Policy<VirtualG>, scenario: &Scenario) -> Report {
    let mut costs = free();
    (costs.shortest_slice, costs.monitor_round) = (us(100), us(400));
    (costs.grace, costs.urgent_grace, costs.suspend) = (us(200), us(100), us(50));
    Simulation::new(procs)
        .costs(costs)
        .run(policy, scenario)
        .unwrap()
}

fn hog(time: Duration) -> Script {
    Script::new().hog(time)
}

fn endless(body: Script) -> Script {
    Script::new().for_ever(body)
}

fn cpu_time(report: &Report, group: &str) -> Duration {
    report.group(group).unwrap().cpu_time
}

#[test]
fn a_child_inherits_the_group_that_its_parent_is_in_at_the_spawn() {
    let (a, b) = (Group::new("a", 1), Group::new("b", 1));
    let main = work(ms(1))
        .set_group(Some(&a))
        .spawn(Script::new().spawn(work(ms(2))));
    let main = main.spawn(work(ms(4)).group(&b)).work(ms(8)).block(ms(100));
    let report = run(
        2,
        Go::new(),
        &Scenario::of(main.set_group(None).work(ms(16))),
    );
    let times = Vec::from_iter(report.groups.iter().map(|it| it.cpu_time.as_millis()));
    assert_eq!(times, [17, 10, 4]);
    assert_eq!(report.groups[1].group, Some(a));
    assert!((report.groups[2].share - 4.0 / 31.0).abs() < 1e-3);
    assert_eq!(report.group("c"), None);
}

#[test]
fn weights_split_the_cpu_with_checkpoints_and_without() {
    for (procs, step) in [
        (1, work(ms(50))),
        (2, work(ms(50))),
        (1, hog(ms(50))),
        (2, hog(ms(50))),
    ] {
        let tenant =
            |name, weight, gs| spawning(gs, endless(step.clone())).group(&Group::new(name, weight));
        let main = Script::new()
            .spawn(tenant("light", 1, 64))
            .spawn(tenant("heavy", 3, 8));
        let scenario = Scenario::of(main).stop_at(ms(2000));
        let share = |report: Report| report.group("heavy").unwrap().share;
        assert!((share(run(procs, Timed::new(Flaw::None), &scenario)) - 0.75).abs() < 0.01);
        assert!(share(run(procs, GlobalFifo::new(), &scenario)) < 0.13);
    }
}

#[test]
fn a_held_g_runs_again_at_the_time_that_the_policy_gave() {
    let capped = Group::new("capped", 1).with_cap(0.25);
    let report = run(
        1,
        Timed::new(Flaw::None),
        &Scenario::of(work(SLICE * 5 / 2).group(&capped)),
    );
    // Each whole slice is paid for by three more of idleness.
    assert_eq!(report.elapsed.as_micros(), (SLICE * 17 / 2).as_micros());
    assert_eq!(
        cpu_time(&report, "capped").as_micros(),
        (SLICE * 5 / 2).as_micros()
    );
}

#[test]
fn a_stop_counts_the_work_and_the_waits_up_to_then() {
    let starved = Script::new().priority(1);
    let scenario = Scenario::of(endless(work(ms(1000)))).spawn_at(ms(1), starved);
    let report = run(1, GlobalFifo::new(), &scenario.stop_at(ms(7)));
    assert_eq!((report.elapsed, report.working), (ms(7), ms(7)));
    assert_eq!((report.unfinished, report.deadlocked), (2, 0));
    assert_eq!(report.urgent_waits.unwrap().max, ms(6));
    assert_eq!(report.groups[0].cpu_time, ms(7));
}

#[test]
fn a_loop_that_takes_no_time_is_an_error_and_no_hang() {
    let scenario = Scenario::of(work(ms(1)).for_ever(work(ms(0)))).stop_at(ms(2));
    let result = Simulation::new(1).costs(free()).run(Go::new(), &scenario);
    assert_eq!(result, Err(Error::TimeStandsStill(ms(1))));
}

#[test]
fn the_longest_times_and_the_smallest_cap_do_not_overflow() {
    let (far, capped) = (Duration::MAX, Group::new("capped", 1).with_cap(1e-9));
    for main in [
        hog(far),
        Script::new().block_unannounced(far),
        work(far).group(&capped),
    ] {
        let scenario = Scenario::of(main).spawn_at(ms(1), hog(far)).stop_at(ms(50));
        assert_eq!(run(1, Timed::new(Flaw::None), &scenario).unfinished, 2);
        assert_eq!(run(2, Go::new().time_slice(far), &scenario).unfinished, 2);
    }
    assert_eq!(
        run(1, Go::new(), &Scenario::of(work(ms(1))).stop_at(far)).working,
        ms(1)
    );
}

#[test]
fn an_urgent_g_waits_for_a_checkpoint_or_for_the_monitor() {
    let latency = |flaw, rival: Script, wait: Script| {
        let scenario = Scenario::of(wait.priority(1)).spawn_at(us(100), rival);
        let report = run(1, Timed::new(flaw), &scenario.signal_at(us(1005), 0));
        assert_eq!(report.working, ms(20));
        report.urgent_latency.unwrap().max.as_micros()
    };
    let (channel, due) = (Script::new().wait(0), us(1005));
    assert_eq!(latency(Flaw::None, work(ms(20)), channel.clone()), 15);
    assert_eq!(latency(Flaw::None, hog(ms(20)), channel.clone()), 100 + 50);
    assert_eq!(
        latency(Flaw::NeverPreempts, work(ms(20)), channel),
        3100 - 1005
    );
    // The monitor sleeps until the timer, but finds the socket only in its round at 1,200 µs.
    for (wait, unseen) in [(Script::new().sleep(due), 0), (Script::new().io(due), 195)] {
        let at_checkpoint = latency(Flaw::None, work(ms(20)), wait.clone());
        assert!((unseen..=unseen + 20).contains(&at_checkpoint));
        assert_eq!(
            latency(Flaw::None, hog(ms(20)), wait.clone()),
            unseen + 100 + 50
        );
        assert!(latency(Flaw::MissesTimers, work(ms(20)), wait) > 2000);
    }
}

#[test]
fn a_slice_is_no_shorter_than_the_monitor_can_make_it() {
    let scenario = Scenario::of(spawning(2, work(ms(1))));
    let preemptions = |slice| run(1, Go::new().time_slice(slice), &scenario).preemptions;
    assert_eq!(preemptions(us(10)), preemptions(us(100)));
    assert!((18..=20).contains(&preemptions(us(100))));
    assert!((8..=10).contains(&preemptions(us(200))));
}

#[test]
fn a_lone_hog_is_left_alone_unless_the_policy_gave_its_slice() {
    let alone = Scenario::of(hog(ms(31)));
    assert_eq!(run(1, Go::new(), &alone).suspensions, 0);
    let computing = Scenario::of(work(ms(31)));
    assert_eq!(
        run(1, Timed::new(Flaw::GivesNoSlice), &computing).preemptions,
        0
    );
    assert_eq!(run(1, Timed::new(Flaw::None), &computing).preemptions, 10);
    // Each run lasts a slice and the grace.
    assert_eq!(run(1, Timed::new(Flaw::None), &alone).suspensions, 9);
    let report = run(1, Go::new(), &alone.spawn_at(ms(1), Script::new()));
    assert_eq!(
        (report.suspensions, report.waits.max.as_micros()),
        (1, 9250)
    );
}

#[test]
fn a_g_that_loses_its_p_stops_there_and_comes_back_as_the_core_says() {
    let calls = |main: Script, rival: Duration| {
        let (recorded, log) = Recorded::new(Timed::new(Flaw::None), SLICE);
        run(
            1,
            recorded,
            &Scenario::of(main).spawn_at(us(1), work(rival)),
        );
        let is_of_main = |call: &Call| {
            matches!(
                call,
                Call::Enqueue(0, _) | Call::Running(0, ..) | Call::Stopping(0, _)
            )
        };
        Vec::from_iter(log.calls().into_iter().filter(is_of_main).skip(2))
    };
    let (stop, queue) = (|why| Call::Stopping(0, why), |why| Call::Enqueue(0, why));
    let (start, end) = (|why| Call::Running(0, why, 0, 100), stop(StopReason::Ended));
    let (blocked, picked) = (stop(StopReason::Blocked), start(StartReason::Picked));
    for block in [Script::block, Script::block_unannounced] {
        let main = block(Script::new(), ms(1));
        assert_eq!(
            calls(main.clone(), us(1)),
            [blocked, start(StartReason::Regained), end]
        );
        assert_eq!(
            calls(main, ms(2)),
            [blocked, queue(Reason::Syscall), picked, end]
        );
    }
    assert_eq!(
        calls(Script::new().block_unannounced(us(300)), us(1)),
        [end]
    );
    let expired = [
        stop(StopReason::Expired),
        queue(Reason::Preempted),
        picked,
        end,
    ];
    assert_eq!(calls(hog(ms(4)), us(1)), expired);
}

/// Counts each G's runs in its value, and notes that with each run's time.
struct Counting(
    Tracking,
    GlobalFifo<VirtualG>,
    Arc<Mutex<Vec<(u64, Duration)>>>,
);

impl Policy<VirtualG> for Counting {
    type Local = ();
    type Remote = ();

    fn add_processor(&self, _: usize) -> ((), ()) {
        ((), ())
    }

    fn enqueue(&self, _: Option<&mut ()>, g: VirtualG, reason: Reason) -> Wake {
        g.set_value(g.value() + 1);
        self.1.enqueue(None, g, reason)
    }

    fn next(
        &self,
        local: &mut (),
        p: &impl P<G = VirtualG, Remote = ()>,
        m: &impl M,
    ) -> Option<VirtualG> {
        self.1.next(local, p, m)
    }

    fn has_work<'a>(&self, own: &(), peers: impl Iterator<Item = &'a ()>) -> bool {
        self.1.has_work(own, peers)
    }

    fn evict(&self, _: &mut ()) -> Vec<VirtualG> {
        Vec::new()
    }

    fn tracking(&self) -> Tracking {
        self.0
    }

    fn stopping(&self, _: &mut (), g: &VirtualG, stop: Stop) {
        self.2.lock().unwrap().push((g.value(), stop.ran));
    }
}

#[test]
fn a_g_keeps_its_value_and_short_runs_are_timed_together_if_the_policy_samples() {
    let stops = |tracking| {
        let (stops, yielder) = (
            Arc::default(),
            Script::new().repeat(4999, Script::new().yield_now()),
        );
        let policy = Counting(tracking, GlobalFifo::new(), Arc::clone(&stops));
        let scenario = Scenario::of(yielder.spawn(Script::new()));
        Simulation::new(1).run(policy, &scenario).unwrap();
        std::mem::take(&mut *stops.lock().unwrap())
    };
    assert_eq!(stops(Tracking::Off), []);
    let (exact, sampled) = (stops(Tracking::Exact), stops(Tracking::Sampled));
    assert!(exact.iter().map(|it| it.0).eq((1..=5000).chain([1])));
    assert!(exact.iter().all(|it| !it.1.is_zero()));
    // By then the P has used up the credit that it starts with.
    let timed = Vec::from_iter(sampled[2000..].iter().filter(|it| !it.1.is_zero()));
    assert!(timed.len() < 600, "{}", timed.len());
    assert!(timed.iter().any(|it| it.1 == exact[2000].1 * 61));
}

#[test]
#[should_panic = "a group's weight must be from 1 to 10000, not 0"]
fn a_weight_out_of_range_is_refused() {
    let _ = Group::new("none", 0);
}

#[test]
#[should_panic = "must be over 0 and at most 1, not 50"]
fn a_cap_out_of_range_is_refused() {
    let _ = Group::new("percent", 1).with_cap(50.0);
}
