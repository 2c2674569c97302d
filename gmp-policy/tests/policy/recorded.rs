//! A policy that writes down what the core, or its model, asks of it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use gmp_core::policy::{G, M, P, Policy, Reason, Wake};
use gmp_core::{Builder, Counters, Runnable, Runtime};
use gmp_policy::sim::Scenario;

pub(crate) fn runtime(policy: impl Policy<Runnable>, procs: usize) -> Runtime {
    // SAFETY: a replay holds nothing of its thread across a wait. This mode is
    // to be had everywhere, and schedules as private mode does.
    let builder = unsafe { Builder::new(policy).share_thread_locals() };
    builder.procs(procs).build().unwrap()
}

/// Plays `scenario` on one P, which must go idle only at its end.
pub(crate) fn calls_of_live_run(
    policy: impl Policy<Runnable>,
    slice: Duration,
    scenario: &Scenario,
) -> (Vec<Call>, Counters) {
    let (recorded, log) = Recorded::new(policy, slice);
    let runtime = runtime(recorded, 1);
    scenario.replay(&runtime).unwrap();
    // The P may still be clearing stale entries away.
    while log.0.lock().unwrap().calls.last() != Some(&Call::HasWork) {
        std::thread::yield_now();
    }
    (log.calls(), runtime.counters())
}

/// A call into a policy. Gs are numbered in the order in which it met them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Call {
    Enqueue(usize, Reason),
    /// The P's tick, and the live G that was picked.
    Next(u64, usize),
    /// The P's tick, when a stale entry was picked.
    Stale(u64),
    Sweep,
    HasWork,
}

#[derive(Clone, Default)]
pub(crate) struct Log(Arc<Mutex<Entries>>);

#[derive(Default)]
struct Entries {
    numbers: HashMap<u64, usize>,
    calls: Vec<Call>,
}

impl Log {
    pub(crate) fn calls(&self) -> Vec<Call> {
        self.0.lock().unwrap().calls.clone()
    }

    fn push(&self, call: Call) {
        self.0.lock().unwrap().calls.push(call);
    }

    fn number(&self, g: &impl G) -> usize {
        let numbers = &mut self.0.lock().unwrap().numbers;
        let unused = numbers.len();
        *numbers.entry(g.id()).or_insert(unused)
    }
}

pub(crate) struct Recorded<Pol> {
    policy: Pol,
    slice: Duration,
    log: Log,
}

impl<Pol> Recorded<Pol> {
    pub(crate) fn new(policy: Pol, slice: Duration) -> (Self, Log) {
        let recorded = Self {
            policy,
            slice,
            log: Log::default(),
        };
        let log = recorded.log.clone();
        (recorded, log)
    }
}

impl<T: G, Pol: Policy<T>> Policy<T> for Recorded<Pol> {
    type Local = Pol::Local;
    type Remote = Pol::Remote;

    fn add_processor(&self, id: usize) -> (Pol::Local, Pol::Remote) {
        self.policy.add_processor(id)
    }

    fn enqueue(&self, local: Option<&mut Pol::Local>, g: T, reason: Reason) -> Wake {
        self.log.push(Call::Enqueue(self.log.number(&g), reason));
        self.policy.enqueue(local, g, reason)
    }

    fn next(
        &self,
        local: &mut Pol::Local,
        p: &impl P<G = T, Remote = Pol::Remote>,
        m: &impl M,
    ) -> Option<T> {
        let found = self.policy.next(local, p, m)?;
        if found.is_stale() {
            self.log.push(Call::Stale(p.tick()));
        } else {
            self.log.push(Call::Next(p.tick(), self.log.number(&found)));
        }
        Some(found)
    }

    fn has_work<'a>(
        &self,
        own: &Pol::Remote,
        peers: impl Iterator<Item = &'a Pol::Remote>,
    ) -> bool {
        self.log.push(Call::HasWork);
        self.policy.has_work(own, peers)
    }

    fn evict(&self, local: &mut Pol::Local) -> Vec<T> {
        self.policy.evict(local)
    }

    fn uses_run_next(&self, reason: Reason) -> bool {
        self.policy.uses_run_next(reason)
    }

    fn join_runs_child(&self) -> bool {
        self.policy.join_runs_child()
    }

    fn streak(&self) -> u32 {
        self.policy.streak()
    }

    fn time_slice(&self) -> Duration {
        self.slice
    }

    fn sweep(&self, local: &mut Pol::Local) -> usize {
        self.log.push(Call::Sweep);
        self.policy.sweep(local)
    }
}
