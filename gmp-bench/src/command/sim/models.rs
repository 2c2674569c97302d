//! The workloads, as scripts for the simulator. Their tasks are fewer and longer
//! than the real ones, so that there is something to share among many Ps.

use std::time::Duration;

use anyhow::{Context, Result};
use gmp::policy::sim::{Group, Scenario, Script};

#[derive(Debug)]
pub(super) struct Model {
    pub(super) name: &'static str,
    pub(super) about: &'static str,
    /// Takes the number of Ps.
    pub(super) scenario: fn(u64) -> Scenario,
}

const SHARED_FOR: Duration = Duration::from_millis(500);
const WOKEN_FOR: Duration = Duration::from_millis(200);
/// It divides no usual slice, so the wake-ups fall all over one.
const WAKE_PERIOD: Duration = Duration::from_micros(1_703);

pub(super) const ALL: &[Model] = &[
    Model {
        name: "skynet",
        about: "a 10-ary tree of joins, with 10,000 leaves of 10 µs",
        scenario: |_| {
            let level = |child, _| spawn_each(10, child).repeat(10, Script::new().join());
            Scenario::of((0..4).fold(work(10), level))
        },
    },
    Model {
        name: "yield",
        about: "4 tasks per P each compute 50 steps of 10 µs, and yield after each",
        scenario: |procs| Scenario::of(spawn_each(4 * procs, steps(50, 10))),
    },
    Model {
        name: "pingpong",
        about: "two tasks wake each other 5,000 times, with 1 µs of work between",
        scenario: |_| {
            let ping = Script::new().repeat(5_000, work(1).signal(0).wait(1));
            let pong = Script::new().repeat(5_000, work(1).wait(0).signal(1));
            Scenario::of(Script::new().spawn(ping).spawn(pong))
        },
    },
    Model {
        name: "fan-out",
        about: "one producer spawns 25 waves of 200 tasks of 20 µs, and waits for each wave",
        scenario: |_| Scenario::of(Script::new().repeat(25, wave(200, 20))),
    },
    Model {
        name: "bursts",
        about: "10 bursts of 8 tasks of 10 µs per P, each after 500 µs of idleness",
        scenario: |procs| {
            let burst = Script::new().sleep(us(500)).repeat(1, wave(8 * procs, 10));
            Scenario::of(Script::new().repeat(10, burst))
        },
    },
    Model {
        name: "urgent",
        about: "an urgent task naps and asks 2 helpers, while 16 tasks per P compute 10 steps of 50 µs",
        scenario: urgent,
    },
    Model {
        name: "starved-global",
        about: "20 urgent tasks come from outside, to Ps whose own queues do not empty",
        scenario: starved_global,
    },
    Model {
        name: "deadlines",
        about: "for 10 ms, 15 requests of 50 µs per P arrive each ms, due in 0.25-1.25 ms",
        scenario: deadlines,
    },
    Model {
        name: "tenants",
        about: "for 0.5 s, groups of weight 1 and 3 compute, with 8 tasks per P and with 1",
        scenario: |procs| tenants(procs, work(1_000)),
    },
    Model {
        name: "tenant-hogs",
        about: "the same, with no checkpoints",
        scenario: |procs| tenants(procs, hog(1_000)),
    },
    Model {
        name: "capped",
        about: "for 0.5 s, a group with a cap of 25% has 2 tasks per P that compute, and no rival",
        scenario: |procs| {
            let group = Group::new("capped", 100).with_cap(0.25);
            Scenario::of(endless(2 * procs, work(1_000)).group(&group)).stop_at(SHARED_FOR)
        },
    },
    Model {
        name: "wake-channel",
        about: "for 0.2 s, a thread wakes an urgent task every 1.7 ms, while 2 tasks per P compute",
        scenario: |procs| {
            let scenario = beside(procs, work(1_000), Script::new().wait(0));
            let times = (1..).map(|number| WAKE_PERIOD * number);
            let times = times.take_while(|time| *time < WOKEN_FOR);
            times.fold(scenario, |scenario, time| scenario.signal_at(time, 0))
        },
    },
    Model {
        name: "wake-timer-hogs",
        about: "the same, but a timer wakes it, and the others have no checkpoints",
        scenario: |procs| beside(procs, hog(1_000), Script::new().sleep(WAKE_PERIOD)),
    },
];

pub(super) fn find(text: &str) -> Result<&'static Model> {
    let name = text.trim().to_lowercase().replace('_', "-");
    ALL.iter()
        .find(|model| model.name == name)
        .with_context(|| {
            let names = Vec::from_iter(ALL.iter().map(|model| model.name)).join(", ");
            format!("the simulator has no workload named {text:?}; it has {names}")
        })
}

fn us(micros: u64) -> Duration {
    Duration::from_micros(micros)
}

fn work(micros: u64) -> Script {
    Script::new().work(us(micros))
}

fn hog(micros: u64) -> Script {
    Script::new().hog(us(micros))
}

fn endless(tasks: u64, step: Script) -> Script {
    spawn_each(tasks, Script::new().for_ever(step))
}

fn steps(count: u64, micros: u64) -> Script {
    Script::new().repeat(count, work(micros).yield_now())
}

fn spawn_each(count: u64, child: Script) -> Script {
    Script::new().repeat(count, Script::new().spawn(child))
}

/// It does not join its tasks, since a join would run them and bypass the policy.
fn wave(tasks: u64, micros: u64) -> Script {
    spawn_each(tasks, work(micros).signal(0)).repeat(tasks, Script::new().wait(0))
}

fn urgent(procs: u64) -> Scenario {
    const ROUNDS: u64 = 20;
    let each_round = |body| Script::new().priority(10).repeat(ROUNDS, body);
    let helper = |question| each_round(Script::new().wait(question).signal(0));
    let ask = Script::new()
        .sleep(us(200))
        .signal(1)
        .signal(2)
        .wait(0)
        .wait(0);
    let urgent = Script::new()
        .spawn(helper(1))
        .spawn(helper(2))
        .spawn(each_round(ask));
    Scenario::of(urgent.repeat(1, spawn_each(16 * procs, steps(10, 50))))
}

/// Groups of three tasks keep the Ps' own queues from emptying: one task wakes the other two, and
/// the second wake-up pushes the first out of runnext and into the queue. The tasks from outside
/// have a priority only so that the report counts their waits apart.
fn starved_global(procs: u64) -> Scenario {
    let rounds = |body| Script::new().repeat(100, body);
    let add_group = |main: Script, group: u32| {
        let (a, b, back) = (3 * group, 3 * group + 1, 3 * group + 2);
        main.spawn(rounds(work(20).wait(a).signal(back)))
            .spawn(rounds(work(20).wait(b)))
            .spawn(rounds(work(20).signal(a).signal(b).wait(back)))
    };
    let groups = (0..2 * procs as u32).fold(Script::new(), add_group);
    (1..=20).fold(Scenario::of(groups), |scenario, number| {
        scenario.spawn_at(us(500 * number), Script::new().priority(1))
    })
}

fn deadlines(procs: u64) -> Scenario {
    let mut random = fastrand::Rng::with_seed(1);
    (0..10).fold(Scenario::default(), |scenario, period| {
        let mut request = || work(50).deadline(us(random.u64(250..1_250)));
        let batch = (0..15 * procs).fold(Script::new(), |batch, _| batch.spawn(request()));
        scenario.spawn_at(us(1_000 * period), batch)
    })
}

/// A policy that knows no groups gives each task the same, and so most to the lighter group.
fn tenants(procs: u64, step: Script) -> Scenario {
    let tenant =
        |name, weight, tasks| endless(tasks, step.clone()).group(&Group::new(name, weight));
    Scenario::of(tenant("light", 1, 8 * procs))
        .spawn_at(Duration::ZERO, tenant("heavy", 3, procs))
        .stop_at(SHARED_FOR)
}

/// An urgent task that does `wait` again and again, beside others that keep every P busy.
fn beside(procs: u64, step: Script, wait: Script) -> Scenario {
    let urgent = Script::new().priority(10).for_ever(wait.work(us(5)));
    Scenario::of(urgent)
        .spawn_at(us(100), endless(2 * procs, step))
        .stop_at(WOKEN_FOR)
}
