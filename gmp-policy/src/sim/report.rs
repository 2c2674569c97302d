//! What a simulation assumes, and what comes out of it.

use std::fmt;
use std::time::Duration;

use super::Group;

/// The virtual time that each thing takes. Whatever is not here takes none:
/// there are no caches, no allocator, and a core for every P.
///
/// The defaults are round figures of the right size. `gmp-bench calibrate` measures a machine's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Costs {
    /// Starting or resuming a G.
    pub switch: Duration,
    /// A G's call into the runtime, such as a spawn, a signal or a yield.
    pub call: Duration,
    /// One search, before the costs below.
    pub search: Duration,
    /// One look at another P's queue, runnext or timers.
    pub probe: Duration,
    /// One steal, of any number of Gs.
    pub steal: Duration,
    /// One push to the global queue, or one take from it. Only one P does so at
    /// a time, and the others wait. The simulator sees these through a policy's
    /// `global_len` and `Event::TookGlobal`.
    pub global: Duration,
    /// Waking a thread, for the waker.
    pub wake: Duration,
    /// From then until that thread runs.
    pub wake_latency: Duration,
    /// The shortest time slice that the monitor can end. A shorter one lasts this long, but for a
    /// slice of zero from `Policy::running`.
    pub shortest_slice: Duration,
    /// From asking a hog to yield until the monitor takes its P; or the slice if that is less, down
    /// to 50 µs.
    pub grace: Duration,
    /// The same, if the policy has preempted the hog.
    pub urgent_grace: Duration,
    /// From then until the hog's thread is suspended, and its G queued. The P waits meanwhile.
    pub suspend: Duration,
    /// Between two rounds of the monitor; or half a slice, if that is less. In each it looks at blocked
    /// threads, and for a policy that preempts, polls the network and learns of new timers.
    pub monitor_round: Duration,
    /// Each of the four pauses of a G that finds a lock taken, before it parks. Only a replay has locks.
    pub spin: Duration,
}

impl Default for Costs {
    fn default() -> Self {
        Self {
            switch: Duration::from_nanos(30),
            call: Duration::from_nanos(30),
            search: Duration::from_nanos(20),
            probe: Duration::from_nanos(20),
            steal: Duration::from_nanos(200),
            global: Duration::from_nanos(50),
            wake: Duration::from_micros(2),
            wake_latency: Duration::from_micros(20),
            shortest_slice: Duration::from_micros(20),
            grace: Duration::from_micros(200),
            urgent_grace: Duration::from_micros(100),
            suspend: Duration::from_micros(50),
            monitor_round: Duration::from_micros(400),
            spin: Duration::from_nanos(500),
        }
    }
}

impl Costs {
    /// Each cost, with the name of its field.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, Duration)> + use<> {
        let mut copy = *self;
        Vec::from_iter(copy.iter_mut().map(|(name, cost)| (name, *cost))).into_iter()
    }

    /// The same, to be changed.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&'static str, &mut Duration)> {
        [
            ("switch", &mut self.switch),
            ("call", &mut self.call),
            ("search", &mut self.search),
            ("probe", &mut self.probe),
            ("steal", &mut self.steal),
            ("global", &mut self.global),
            ("wake", &mut self.wake),
            ("wake_latency", &mut self.wake_latency),
            ("shortest_slice", &mut self.shortest_slice),
            ("grace", &mut self.grace),
            ("urgent_grace", &mut self.urgent_grace),
            ("suspend", &mut self.suspend),
            ("monitor_round", &mut self.monitor_round),
            ("spin", &mut self.spin),
        ]
        .into_iter()
    }
}

/// The counts and virtual times of one run.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Report {
    /// Gs that were spawned.
    pub goroutines: u64,
    /// Gs that never ended, because they wait for a permit that nobody gives.
    pub deadlocked: u64,
    /// Gs that had not ended when the scenario [stopped](super::Scenario::stop_at). None of them
    /// counts as deadlocked.
    pub unfinished: u64,
    /// Times a G was taken from a queue or from runnext and run.
    pub runs: u64,
    /// Times a P took Gs from another P's queue or runnext.
    pub steals: u64,
    /// Times a P looked into another P's queue and got nothing.
    pub failed_steals: u64,
    /// Looks at another P's queue, runnext or timers.
    pub probes: u64,
    /// Times a P took one G or a batch from the global queue.
    pub global_takes: u64,
    /// Times a P was given to a thread that had none.
    pub wake_ups: u64,
    /// Times a G went on with another P than it had before.
    pub migrations: u64,
    /// Times a G lost its P at the end of a slice, or because the policy preempted it.
    pub preemptions: u64,
    /// Those of them in which the monitor took the P from a hog, and suspended its thread.
    pub suspensions: u64,
    /// Gs that ended after their deadline.
    pub missed_deadlines: u64,
    /// The work of the busiest P over the mean: from 1, if it is even, to the
    /// number of Ps.
    pub imbalance: f64,
    /// From becoming runnable to running, or to the scenario's stop.
    pub waits: Waits,
    /// The same for the Gs with a priority above 0, if any ran.
    pub urgent_waits: Option<Waits>,
    /// As `urgent_waits`, but from when a timer was due or a socket ready. While every P is busy, it
    /// can be long before anybody notices, and makes the G runnable.
    pub urgent_latency: Option<Waits>,
    /// What each group used: the root group, and then the others as they got their first G.
    pub groups: Vec<GroupReport>,
    /// Until the last G ended, or the scenario stopped.
    pub elapsed: Duration,
    /// The time that all Ps together spent on the Gs' own work.
    pub working: Duration,
    /// The time that all Ps together spent searching, without a spinner's short sleeps.
    pub searching: Duration,
}

impl Report {
    /// What the first group of this name used, if it ever had a G.
    pub fn group(&self, name: &str) -> Option<&GroupReport> {
        let has_name = |group: &Group| group.name() == name;
        let mut groups = self.groups.iter();
        groups.find(|report| report.group.as_ref().is_some_and(has_name))
    }
}

/// What the Gs of one group used.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct GroupReport {
    /// The group, or `None` for the Gs that are in no group.
    pub group: Option<Group>,
    /// For how long they held a P, as `SchedGroup::cpu_time` counts it.
    pub cpu_time: Duration,
    /// That over the time of all groups, from 0 to 1.
    pub share: f64,
    /// From becoming runnable to running.
    pub waits: Waits,
}

/// How long Gs waited for a P, over all runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Waits {
    /// The median.
    pub p50: Duration,
    /// The 99th percentile.
    pub p99: Duration,
    /// The longest.
    pub max: Duration,
}

impl Waits {
    pub(super) fn of(nanos: &mut [u64]) -> Self {
        nanos.sort_unstable();
        let at = |percent: usize| {
            let rank = (nanos.len() * percent).div_ceil(100).saturating_sub(1);
            Duration::from_nanos(nanos.get(rank).copied().unwrap_or(0))
        };
        Self {
            p50: at(50),
            p99: at(99),
            max: at(100),
        }
    }
}

/// A promise that a policy makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Check {
    /// Each G that it is given comes back from `next` or `evict`, once.
    ExactlyOnce,
    /// No G stays queued while every P sleeps, or on a P that was removed.
    NotStranded,
    /// `has_work` says yes if and only if a spinner would find a G.
    WorkIsLeft,
    /// No G waits longer than the policy's author claims.
    BoundedStarvation,
    /// It does not panic, which would abort a live process.
    NoPanic,
    /// A G that it holds back is released when `throttled_until` says, and at shutdown.
    HeldUntil,
    /// It preempts only Ps that exist and that then run another G, and it looks at a running G only
    /// if it tracks runs, and only to read.
    Preemption,
    /// Groups that have work share the CPU by their weights, as closely as its author claims.
    Shares,
    /// A group gets its cap and no more, as closely as its author claims.
    Caps,
    /// An urgent G waits no longer beside hogs than its author claims.
    UrgentWait,
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::ExactlyOnce => "each G runs exactly once",
            Self::NotStranded => "no G is stranded",
            Self::WorkIsLeft => "has_work never lies",
            Self::BoundedStarvation => "starvation is bounded",
            Self::NoPanic => "the policy does not panic",
            Self::HeldUntil => "throttled_until never lies",
            Self::Preemption => "preemption is used rightly",
            Self::Shares => "groups get their shares",
            Self::Caps => "groups keep to their caps",
            Self::UrgentWait => "an urgent G's wait is bounded",
        })
    }
}

/// A promise that a policy broke.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the policy fails \"{check}\": {detail}")]
#[non_exhaustive]
pub struct Fault {
    /// The promise.
    pub check: Check,
    /// What happened.
    pub detail: String,
}

/// Why a simulation has no report.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The number of Ps is out of range, at the start or in a resize.
    #[error("the simulator takes 1 to {max} Ps, not {0}", max = super::MAX_PROCS)]
    Procs(usize),
    /// The scenario would never come to its [stop](super::Scenario::stop_at).
    #[error("virtual time stands still at {0:?}: a loop has no work, and nothing in it has a cost")]
    TimeStandsStill(Duration),
    /// The policy is broken. The [conformance kit](crate::conformance) finds a
    /// short history for it.
    #[error(transparent)]
    Fault(#[from] Fault),
}
