//! A policy that writes down what the core, or its model, asks of it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use gmp_core::policy::{
    G, GroupInfo, M, P, Policy, Processors, Reason, Start, StartReason, Stop, StopReason, Tracking,
    Wake,
};
use gmp_core::{Builder, Counters, Runnable, Runtime};
use gmp_policy::sim::Scenario;

/// The policy is told that each run took this long, since a live one's time depends on the machine.
const RUN_TIME: Duration = Duration::from_micros(1);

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
    play_live(recorded, &log, scenario)
}

/// As [`calls_of_live_run`], but the policy may name the G that follows a yield. Also returns how often
/// it did.
pub(crate) fn calls_with_direct_yields(
    policy: impl Policy<Runnable>,
    slice: Duration,
    scenario: &Scenario,
) -> (Vec<Call>, usize) {
    let (recorded, log) = Recorded::new(policy, slice);
    log.0.lock().unwrap().direct_yields = Some(0);
    let (calls, _) = play_live(recorded, &log, scenario);
    (calls, log.0.lock().unwrap().direct_yields.unwrap())
}

fn play_live(
    recorded: impl Policy<Runnable>,
    log: &Log,
    scenario: &Scenario,
) -> (Vec<Call>, Counters) {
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
    /// With the G's priority, and the weight of its group.
    Running(usize, StartReason, i32, u32),
    Stopping(usize, StopReason),
    /// The weight of the group.
    Charge(u32),
    Ended(usize),
    /// The second G is `None` if its entry is stale.
    MayFollow(usize, Option<usize>),
}

#[derive(Clone, Default)]
pub(crate) struct Log(Arc<Mutex<Entries>>);

#[derive(Default)]
struct Entries {
    numbers: HashMap<u64, usize>,
    calls: Vec<Call>,
    /// How often `next_after_yield` has named a G, if it may.
    direct_yields: Option<usize>,
    /// Its last pick, which is written down after the G that yielded, as a search's would be.
    picked_early: Option<Call>,
}

impl Log {
    pub(crate) fn calls(&self) -> Vec<Call> {
        self.0.lock().unwrap().calls.clone()
    }

    fn push(&self, call: Call) {
        let entries = &mut *self.0.lock().unwrap();
        entries.calls.push(call);
        entries.calls.extend(entries.picked_early.take());
    }

    fn pick(&self, tick: u64, found: &impl G) -> Call {
        if found.is_stale() {
            return Call::Stale(tick);
        }
        Call::Next(tick, self.number(found))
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
    /// The policy is told that every run stops at this time.
    made_at: Instant,
    log: Log,
}

impl<Pol> Recorded<Pol> {
    pub(crate) fn new(policy: Pol, slice: Duration) -> (Self, Log) {
        let recorded = Self {
            policy,
            slice,
            made_at: Instant::now(),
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

    fn enqueue(&self, _: Option<&mut Pol::Local>, _: T, _: Reason) -> Wake {
        unreachable!("only `enqueue_with` is called")
    }

    fn enqueue_with(
        &self,
        local: Option<&mut Pol::Local>,
        g: T,
        reason: Reason,
        processors: &impl Processors<G = T, Remote = Pol::Remote>,
    ) -> Wake {
        self.log.push(Call::Enqueue(self.log.number(&g), reason));
        self.policy.enqueue_with(local, g, reason, processors)
    }

    fn next(
        &self,
        local: &mut Pol::Local,
        p: &impl P<G = T, Remote = Pol::Remote>,
        m: &impl M,
    ) -> Option<T> {
        let found = self.policy.next(local, p, m)?;
        self.log.push(self.log.pick(p.tick(), &found));
        Some(found)
    }

    fn next_after_yield(&self, local: &mut Pol::Local, tick: u64) -> Option<T> {
        let before = self.log.0.lock().unwrap().direct_yields?;
        let found = self.policy.next_after_yield(local, tick)?;
        let pick = self.log.pick(tick, &found);
        let entries = &mut *self.log.0.lock().unwrap();
        (entries.direct_yields, entries.picked_early) = (Some(before + 1), Some(pick));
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

    fn resized(&self, procs: usize) {
        self.policy.resized(procs);
    }

    /// It is never `Sampled`, where the clock has a say in which calls are made.
    fn tracking(&self) -> Tracking {
        match self.policy.tracking() {
            Tracking::Off => Tracking::Off,
            _ => Tracking::Exact,
        }
    }

    fn running(&self, local: &mut Pol::Local, g: &T, start: Start) -> Option<Duration> {
        let (number, weight) = (self.log.number(g), g.group().weight());
        self.log
            .push(Call::Running(number, start.reason, g.priority(), weight));
        self.policy.running(local, g, start).map(|_| self.slice)
    }

    fn stopping(&self, local: &mut Pol::Local, g: &T, stop: Stop) {
        self.log
            .push(Call::Stopping(self.log.number(g), stop.reason));
        let stop = Stop::new(stop.reason, RUN_TIME, self.made_at);
        self.policy.stopping(local, g, stop);
    }

    fn charge(&self, local: &mut Pol::Local, group: &GroupInfo, _: Duration) {
        self.log.push(Call::Charge(group.weight()));
        self.policy.charge(local, group, RUN_TIME);
    }

    fn ended(&self, g: &T) {
        self.log.push(Call::Ended(self.log.number(g)));
        self.policy.ended(g);
    }

    fn may_follow(&self, local: &mut Pol::Local, current: &T, g: &T) -> bool {
        let numbers = (
            self.log.number(current),
            (!g.is_stale()).then(|| self.log.number(g)),
        );
        self.log.push(Call::MayFollow(numbers.0, numbers.1));
        self.policy.may_follow(local, current, g)
    }

    fn preempts(&self) -> bool {
        self.policy.preempts()
    }

    fn throttled_until<'a>(
        &self,
        own: &Pol::Remote,
        peers: impl Iterator<Item = &'a Pol::Remote>,
    ) -> Option<Instant> {
        self.policy.throttled_until(own, peers)
    }

    fn shutting_down(&self) {
        self.policy.shutting_down();
    }
}
