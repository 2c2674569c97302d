//! The simulator against the live runtime, on the same scenarios.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use gmp_core::policy::{G, M, P, Policy, Reason, Wake};
use gmp_core::{Builder, Counters, Runnable};
use gmp_policy::Spec;
use gmp_policy::sim::{Report, Scenario, Script, Simulation};

use crate::text::{random_spec, spec};

/// A call into a policy. Gs are numbered in the order in which it met them.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Call {
    Enqueue(usize, Reason),
    /// The P's tick, and the live G that was picked.
    Next(u64, usize),
    Sweep,
}

#[derive(Default)]
struct Log {
    numbers: HashMap<u64, usize>,
    calls: Vec<Call>,
}

/// Writes down what the core asks of a policy.
struct Watched<Pol>(Pol, Arc<Mutex<Log>>);

impl<Pol> Watched<Pol> {
    fn record(&self, g: &impl G, call: impl FnOnce(usize) -> Call) {
        let log = &mut *self.1.lock().unwrap();
        let unused = log.numbers.len();
        let number = *log.numbers.entry(g.id()).or_insert(unused);
        log.calls.push(call(number));
    }
}

impl<T: G, Pol: Policy<T>> Policy<T> for Watched<Pol> {
    type Local = Pol::Local;
    type Remote = Pol::Remote;

    fn add_processor(&self, id: usize) -> (Pol::Local, Pol::Remote) {
        self.0.add_processor(id)
    }

    fn enqueue(&self, local: Option<&mut Pol::Local>, g: T, reason: Reason) -> Wake {
        self.record(&g, |g| Call::Enqueue(g, reason));
        self.0.enqueue(local, g, reason)
    }

    fn next(
        &self,
        local: &mut Pol::Local,
        p: &impl P<G = T, Remote = Pol::Remote>,
        m: &impl M,
    ) -> Option<T> {
        let found = self.0.next(local, p, m)?;
        if !found.is_stale() {
            self.record(&found, |g| Call::Next(p.tick(), g));
        }
        Some(found)
    }

    fn has_work<'a>(
        &self,
        own: &Pol::Remote,
        peers: impl Iterator<Item = &'a Pol::Remote>,
    ) -> bool {
        self.0.has_work(own, peers)
    }

    fn evict(&self, local: &mut Pol::Local) -> Vec<T> {
        self.0.evict(local)
    }

    fn uses_run_next(&self, reason: Reason) -> bool {
        self.0.uses_run_next(reason)
    }

    fn join_runs_child(&self) -> bool {
        self.0.join_runs_child()
    }

    fn streak(&self) -> u32 {
        self.0.streak()
    }

    /// So that no clock has a say.
    fn time_slice(&self) -> Duration {
        Duration::MAX
    }

    fn sweep(&self, local: &mut Pol::Local) -> usize {
        self.1.lock().unwrap().calls.push(Call::Sweep);
        self.0.sweep(local)
    }
}

/// The number of Gs that ended, and what the runtime counted.
fn live(policy: impl Policy<Runnable>, procs: usize, scenario: &Scenario) -> (u64, Counters) {
    // SAFETY: a replay holds nothing of its thread across a wait. This mode is
    // to be had everywhere, and schedules as private mode does.
    let builder = unsafe { Builder::new(policy).share_thread_locals() };
    let runtime = builder.procs(procs).build().unwrap();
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
fn timeless() -> Scenario {
    let rally = |hit: Script| Script::new().repeat(150, hit);
    let tree = spawn_and_join(6, spawn_and_join(6, yielder(1).priority(1)));
    let main = Script::new()
        .spawn(rally(Script::new().signal(0).wait(1)))
        .spawn(rally(Script::new().wait(0).signal(1)))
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
        let logs = [(); 2].map(|()| Arc::<Mutex<Log>>::default());
        let model = Watched(spec.build(), Arc::clone(&logs[0]));
        let report = Simulation::new(1).run(model, &timeless()).unwrap();
        let (ended, counters) = live(Watched(spec.build(), Arc::clone(&logs[1])), 1, &timeless());

        let [model, core] = logs.map(|log| log.lock().unwrap().calls.clone());
        if let Some(at) = (0..=model.len()).find(|&at| model.get(at) != core.get(at)) {
            let near =
                |calls: &[Call]| calls[at.saturating_sub(8)..calls.len().min(at + 3)].to_vec();
            let (model, core) = (near(&model), near(&core));
            panic!("{spec}: sim/driver departs from the core at call {at}:\n{model:?}\n{core:?}");
        }
        assert!(model.len() > 600, "{spec}");
        assert_eq!(
            (ended, counters.global_takes, counters.wake_ups),
            (report.goroutines, report.global_takes, report.wake_ups),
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
