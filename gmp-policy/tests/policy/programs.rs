//! Replays of recordings that are written here, step by step, as one P would have run them.

use std::time::Duration;

use gmp_core::steplog::Action::{self, *};
use gmp_core::steplog::{Actor, Call, Checkpoints, Entry, Step, Writer};
use gmp_policy::sim::{Network, PathPart, Prediction, Program, Simulation, Usage};
use gmp_policy::{Go, Spec};

use crate::sim::free;

const US: u64 = 1000;
const MAIN: u64 = 1;
const WORKER: u32 = 1;

/// A recording whose clock moves by each burst. It starts with the spawn of [`MAIN`] at site 0.
#[derive(Clone)]
struct Log {
    entries: Vec<Entry>,
    now: u64,
}

fn spawn(child: u64, site: u32) -> Action {
    spawn_with(child, site, 0, 0)
}

fn spawn_with(child: u64, site: u32, group: u64, priority: i32) -> Action {
    Spawn {
        child,
        site,
        group,
        priority,
        deadline: None,
    }
}

fn send(capacity: Option<u32>) -> Action {
    Send {
        object: 1,
        capacity,
    }
}

const RECEIVE: Action = Receive { object: 1 };

impl Log {
    fn new() -> Self {
        let site = |(id, name): (u32, &str)| Entry::Site {
            id,
            name: name.into(),
        };
        let entries = (0..).zip(["main", "worker", "other"]).map(site).collect();
        let mut log = Self { entries, now: 0 };
        log.by(Actor::Thread(0), 0, spawn(MAIN, 0));
        log
    }

    /// With the workers 10, 11 and so on.
    fn with_workers(count: u64) -> Self {
        let mut log = Self::new();
        (10..10 + count).for_each(|worker| log.g(MAIN, 0, spawn(worker, WORKER)));
        log
    }

    fn by(&mut self, actor: Actor, micros: u64, action: Action) {
        self.now += micros * US;
        let step = Step::new(actor, self.now, micros * US, action);
        self.entries.push(Entry::Step(step));
    }

    fn g(&mut self, id: u64, micros: u64, action: Action) {
        self.by(Actor::Goroutine(id), micros, action);
    }

    fn hold(&mut self, id: u64, object: u64, shared: bool, [before, inside]: [u64; 2]) {
        self.g(id, before, Lock { object, shared });
        self.g(id, inside, Unlock { object, shared });
    }

    fn file(&self) -> Vec<u8> {
        let mut writer = Writer::new(Vec::new()).unwrap();
        for entry in &self.entries {
            writer.write(entry).unwrap();
        }
        writer.finish(self.now).unwrap()
    }

    fn program(&self) -> Program {
        Program::read(&self.file()[..]).unwrap()
    }

    fn replay(&self, procs: usize) -> Prediction {
        let simulation = Simulation::new(procs).costs(free());
        simulation.replay(Go::new(), &self.program()).unwrap()
    }

    /// The margin is for the microseconds that a thief leaves a G in runnext.
    #[track_caller]
    fn assert_takes(&self, procs: usize, micros: u64) {
        let prediction = self.replay(procs);
        assert_near(prediction.report.elapsed, micros);
        assert_eq!(prediction.forced_waits, 0);
    }
}

#[track_caller]
fn assert_near(time: Duration, micros: u64) {
    let ratio = time.div_duration_f64(Duration::from_micros(micros));
    assert!((0.99..1.05).contains(&ratio), "{time:?}, not {micros} µs");
}

fn named<'a>(usages: &'a [Usage], name: &str) -> &'a Usage {
    usages.iter().find(|usage| usage.name == name).unwrap()
}

#[test]
fn a_fork_and_join_follows_amdahls_law() {
    let mut log = Log::with_workers(8);
    for goroutine in 10..18 {
        log.g(goroutine, 1000, Exit);
        log.g(MAIN, 0, Join { goroutine });
    }
    log.g(MAIN, 2000, Exit);
    for (procs, micros) in [(1, 10_000), (2, 6000), (4, 4000), (64, 3000)] {
        log.assert_takes(procs, micros);
    }
    let prediction = log.replay(64);
    let [main, worker, ..] = &prediction.critical_path[..] else {
        panic!("{prediction:?}");
    };
    assert_eq!(worker.site.as_deref(), Some("worker"));
    assert_near(main.running, 2000);
    assert_near(worker.running, 1000);
    let workers = named(&prediction.sites, "worker");
    assert_eq!((workers.goroutines, workers.working.as_millis()), (8, 8));
    assert_near(named(&log.replay(1).sites, "worker").waits.max, 7000);
}

#[test]
fn a_lock_that_one_p_never_contended_bounds_the_speed_up() {
    for (shared, at_64) in [(false, 4000), (true, 2000)] {
        let mut log = Log::with_workers(8);
        for worker in 10..18 {
            (0..50).for_each(|_| log.hold(worker, 1, shared, [30, 10]));
        }
        log.assert_takes(1, 16_000);
        // In the recorded order, the workers could not overlap at all.
        assert!(log.replay(2).report.elapsed < Duration::from_micros(9000));
        let prediction = log.replay(64);
        let elapsed = prediction.report.elapsed.as_micros() as u64;
        // The lock stands free each time that a thief leaves the woken waiter in runnext for a while.
        assert!((at_64..at_64 * 3 / 2).contains(&elapsed), "{elapsed}");
        let lock_waits = named(&prediction.sites, "worker").lock_waits;
        assert_eq!(lock_waits.is_zero(), shared);
    }
}

#[test]
fn a_writer_excludes_readers() {
    let mut log = Log::with_workers(4);
    for (worker, shared) in [(10, true), (11, true), (12, false), (13, true)] {
        log.hold(worker, 1, shared, [100 * (worker - 10), 1000]);
    }
    log.assert_takes(8, 3100);
}

#[test]
fn a_waiter_that_starves_is_handed_the_lock() {
    let mut log = Log::with_workers(1);
    log.g(MAIN, 0, spawn(2, 2));
    (0..90).for_each(|_| log.hold(10, 1, false, [0, 100]));
    log.hold(2, 1, false, [50, 0]);
    let mut costs = free();
    costs.wake_latency = Duration::from_micros(20);
    let simulation = Simulation::new(2).costs(costs);
    let prediction = simulation.replay(Go::new(), &log.program()).unwrap();
    let waited = named(&prediction.sites, "other").lock_waits.as_micros();
    assert!((1000..1300).contains(&waited), "{waited}");
}

#[test]
fn a_channel_holds_as_much_as_its_capacity() {
    // The consumer is slow to start, and the producer has more to do after its last send.
    for (capacity, micros) in [
        (None, 5000),
        (Some(4), 5000),
        (Some(3), 7000),
        (Some(0), 7000),
    ] {
        let mut log = Log::with_workers(1);
        (0..4).for_each(|_| log.g(MAIN, 250, send(capacity)));
        log.g(MAIN, 4000, Exit);
        log.g(10, 3000, Compute);
        (0..4).for_each(|_| log.g(10, 0, RECEIVE));
        // With no buffer, the producer makes each message only once the one before has been taken.
        log.assert_takes(2, micros + if capacity == Some(0) { 750 } else { 0 });
    }
}

#[test]
fn producers_do_not_wait_for_each_other() {
    let mut log = Log::with_workers(4);
    for worker in (10..14).flat_map(|worker| [worker; 10]) {
        log.g(worker, 100, send(Some(1)));
        log.g(MAIN, 1, RECEIVE);
    }
    log.assert_takes(8, 1004);
}

#[test]
fn the_jobs_of_a_pool_go_to_whichever_worker_is_free() {
    let mut log = Log::with_workers(4);
    (0..80).for_each(|_| log.g(MAIN, 0, send(None)));
    log.g(MAIN, 0, Signal { object: 1 });
    // The first worker took every job within its slice.
    log.g(10, 0, RECEIVE);
    (1..80).for_each(|_| log.g(10, 100, RECEIVE));
    for goroutine in 10..14 {
        log.g(
            goroutine,
            100 * u64::from(goroutine == 10),
            Await { object: 1 },
        );
        log.g(goroutine, 0, Exit);
        log.g(MAIN, 0, Join { goroutine });
    }
    log.g(MAIN, 1000, Exit);
    for (procs, micros) in [(1, 9000), (2, 5000), (64, 3000)] {
        log.assert_takes(procs, micros);
    }
}

#[test]
fn a_semaphore_has_its_permits_although_one_p_used_only_one() {
    let mut log = Log::with_workers(12);
    let (object, permits, total) = (1, 1, 3);
    for worker in 10..22 {
        let acquire = Acquire {
            object,
            permits,
            total,
        };
        log.g(worker, 0, acquire);
        log.g(worker, 500, Release { object, permits });
    }
    log.assert_takes(64, 2000);
}

#[test]
fn a_wait_group_waits_for_the_slowest_and_not_for_the_last_recorded() {
    let mut log = Log::with_workers(2);
    log.g(10, 3000, Signal { object: 1 });
    log.g(11, 1000, Signal { object: 1 });
    log.g(MAIN, 0, Await { object: 1 });
    log.g(MAIN, 1000, Exit);
    log.assert_takes(4, 4000);
}

#[test]
fn an_object_at_a_used_address_is_another() {
    let mut log = Log::with_workers(2);
    for worker in [10, 11] {
        log.g(worker, 0, Create { object: 1 });
        log.hold(worker, 1, false, [0, 1000]);
    }
    log.assert_takes(4, 1000);
}

#[test]
fn a_thread_keeps_its_delays_and_its_waits() {
    let mut log = Log::with_workers(2);
    for goroutine in [10, 11] {
        log.g(goroutine, 2000, Exit);
        log.g(MAIN, 0, Join { goroutine });
    }
    log.g(MAIN, 0, Exit);
    log.by(Actor::Thread(0), 0, Join { goroutine: MAIN });
    log.by(Actor::Thread(0), 500, spawn(2, 2));
    log.by(Actor::Thread(0), 700, Wake { goroutine: 2 });
    log.g(2, 0, Park);
    log.g(2, 1000, Exit);
    log.assert_takes(1, 6200);
    log.assert_takes(2, 4200);
}

#[test]
fn a_closed_loop_speeds_up_and_an_open_one_does_not() {
    let mut log = Log::with_workers(4);
    for worker in (0..10).flat_map(|_| 10..14) {
        let (at_least, at_most) = (100 * US, 3000 * US);
        log.g(worker, 0, Action::Network { at_least, at_most });
        log.g(worker, 1000, Compute);
    }
    log.assert_takes(4, 11_000);
    let simulation = Simulation::new(4).network(Network::OpenLoop);
    let prediction = simulation.replay(Go::new(), &log.program()).unwrap();
    assert_near(prediction.report.elapsed, 37_000);
}

#[test]
fn a_ticker_keeps_its_pace_and_a_sleep_its_length() {
    let (mut ticker, mut sleeper) = (Log::new(), Log::new());
    for tick in 1..=10 {
        let due = tick * 1000 * US;
        ticker.now = due - 400 * US;
        ticker.g(MAIN, 400, SleepUntil { due });
        sleeper.now += 1000 * US;
        sleeper.g(MAIN, 400, Sleep { time: 1000 * US });
    }
    ticker.assert_takes(1, 10_000);
    sleeper.assert_takes(1, 14_000);
}

#[test]
fn only_a_call_that_is_known_to_block_gives_up_its_p_at_once() {
    for (call, micros) in [(Call::Blocking, 1200), (Call::Syscall, 2200)] {
        let mut log = Log::with_workers(10);
        for worker in 10..20 {
            let time = 100 * US;
            log.now += time;
            log.g(worker, 110, Block { call, time });
        }
        let mut costs = free();
        costs.monitor_round = Duration::from_micros(400);
        let simulation = Simulation::new(1).costs(costs);
        let prediction = simulation.replay(Go::new(), &log.program()).unwrap();
        assert_near(
            prediction.report.elapsed,
            micros - 100 * u64::from(call == Call::Syscall),
        );
    }
}

#[test]
fn only_the_monitor_stops_a_burst_without_checkpoints() {
    for (checkpoints, is_suspended) in [(Checkpoints::Seen, false), (Checkpoints::Unknown, true)] {
        let mut log = Log::with_workers(2);
        log.g(10, 50_000, Exit);
        log.g(11, 50_000, Exit);
        // The other worker is taken to be like this one.
        if let Some(Entry::Step(step)) = log.entries.last_mut() {
            step.checkpoints = checkpoints;
        }
        let report = log.replay(1).report;
        assert!(report.preemptions >= 8);
        assert_eq!(report.suspensions != 0, is_suspended);
    }
}

#[test]
fn a_policy_sees_the_recorded_groups_and_priorities() {
    let mut log = Log::new();
    // The two groups are alike in all but their ids.
    for id in [7, 8] {
        log.entries.push(Entry::Group {
            id,
            name: "tenant".into(),
            weight: 100,
            priority: 0,
            cap: Some(0.5),
        });
    }
    log.g(MAIN, 0, spawn_with(2, 2, 8, 5));
    (10..20).for_each(|worker| log.g(MAIN, 0, spawn_with(worker, WORKER, 7, 0)));
    log.g(MAIN, 0, Exit);
    (10..20).for_each(|worker| log.g(worker, 20_000, Exit));
    log.g(2, 10, Exit);
    let under = |policy: &str| {
        let policy = policy.parse::<Spec>().unwrap().build();
        Simulation::new(1).replay(policy, &log.program()).unwrap()
    };
    let urgent_wait = |policy| named(&under(policy).sites, "other").waits.max;
    assert!(urgent_wait("priority") < Duration::from_millis(1));
    assert!(urgent_wait("lifo") > Duration::from_millis(50));
    let fair = under("fair");
    assert!(fair.report.elapsed > Duration::from_millis(370));
    assert_eq!(named(&fair.groups, "tenant #7").goroutines, 10);
}

#[test]
fn a_deadlock_that_only_the_replay_has_is_broken_and_counted() {
    // Live, the second lock of one of them was a `try_lock`.
    let mut log = Log::with_workers(2);
    for (worker, object, inner) in [(10, 1, 2), (11, 2, 1)] {
        let shared = false;
        log.g(worker, 0, Lock { object, shared });
        log.hold(worker, inner, shared, [1000, 100]);
        log.g(worker, 0, Unlock { object, shared });
    }
    log.assert_takes(1, 2200);
    let prediction = log.replay(2);
    assert_eq!(
        (prediction.forced_waits, prediction.report.deadlocked),
        (1, 0)
    );
    assert_near(prediction.report.working, 2200);
}

#[test]
fn a_wait_for_what_was_not_recorded_keeps_its_length() {
    let mut log = Log::new();
    for action in [RECEIVE, Park, Join { goroutine: 9 }] {
        log.now += 1000 * US;
        log.g(MAIN, 100, action);
    }
    assert_eq!(log.program().unmatched_waits(), 3);
    log.assert_takes(2, 3300);
}

#[test]
fn a_recording_replays_up_to_any_cut() {
    let mut log = Log::with_workers(2);
    for worker in [10, 11, 10, 11] {
        log.hold(worker, 2, false, [10, 10]);
        log.g(MAIN, 0, RECEIVE);
        log.g(worker, 0, send(Some(0)));
    }
    let (file, mut opened) = (log.file(), 0);
    for program in (0..file.len()).filter_map(|cut| Program::read(&file[..cut]).ok()) {
        let prediction = Simulation::new(3).replay(Go::new(), &program).unwrap();
        assert!(program.was_cut_short());
        assert_eq!(
            (prediction.forced_waits, prediction.report.deadlocked),
            (0, 0)
        );
        opened += 1;
    }
    assert!(opened > 100, "{opened}");
}

#[test]
fn a_recording_that_cannot_be_played_says_why() {
    let error = |log: &Log| Program::read(&log.file()[..]).unwrap_err().to_string();
    let mut log = Log::new();
    assert!(error(&log).contains("no step of a goroutine"));
    let endless = Step::new(Actor::Goroutine(MAIN), 5, u64::MAX, Exit);
    log.entries.push(Entry::Step(endless));
    assert!(error(&log).contains("longer than the program had run"));
}

fn random_action(random: &mut fastrand::Rng) -> Action {
    let (goroutine, object, shared) = (random.u64(..8), random.u64(..3), random.u8(..4) == 0);
    let (time, permits) = (random.u64(..500 * US), random.u32(..3));
    let call = [Call::Syscall, Call::Blocking, Call::Unannounced][object as usize];
    #[rustfmt::skip]
    let actions = [
        spawn_with(goroutine, permits, object, random.i32(-1..2)),
        Join { goroutine }, Exit, Yield, Compute, Wake { goroutine }, Park,
        Sleep { time }, SleepUntil { due: time * 20 }, Block { call, time },
        Action::Network { at_least: time, at_most: time },
        Lock { object, shared }, Unlock { object, shared }, Create { object },
        Send { object, capacity: permits.checked_sub(1) }, Receive { object },
        Acquire { object, permits, total: 1 }, Release { object, permits },
        Signal { object }, Await { object },
        SetGroup { group: object }, SetPriority { priority: permits as i32 },
    ];
    // Most cases dwell on a few kinds, so that their steps meet.
    let from = if random.bool() {
        11..16
    } else {
        0..actions.len()
    };
    actions[random.usize(from)]
}

/// No program could have taken most of these steps.
#[test]
fn every_step_of_any_file_is_played_under_every_preset() {
    let mut forced = 0;
    for seed in 0..600 {
        let (mut random, mut log, mut bursts) = (fastrand::Rng::with_seed(seed), Log::new(), 0);
        (2..6).for_each(|child| log.g(MAIN, 0, spawn(child, WORKER)));
        for _ in 0..random.usize(1..150) {
            let (micros, action) = (random.u64(..3).pow(7), random_action(&mut random));
            match random.u64(..9) {
                8 => log.by(Actor::Thread(micros), micros, action),
                id => (bursts, ()) = (bursts + micros, log.g(id, micros, action)),
            }
        }
        let (program, presets) = (log.program(), Spec::presets());
        let spec = presets[seed as usize % presets.len()].spec();
        let simulation = Simulation::new(random.usize(1..6)).seed(seed).timeline(20);
        let prediction = simulation.replay(spec.build(), &program).unwrap();
        let report = &prediction.report;
        assert_eq!(report.working, Duration::from_micros(bursts), "seed {seed}");
        assert_eq!(report.deadlocked, 0, "seed {seed}");
        let path: Duration = prediction.critical_path.iter().map(PathPart::total).sum();
        assert_eq!(path, report.elapsed, "seed {seed}");
        let again = simulation.replay(spec.build(), &log.program()).unwrap();
        assert_eq!(again, prediction, "seed {seed}");
        forced += prediction.forced_waits;
    }
    assert!(forced > 100, "only {forced} waits were forced");
}
