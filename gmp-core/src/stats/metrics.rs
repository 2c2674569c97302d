//! A runtime in numbers.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::{Counters, Histogram};
use crate::config::Mode;
use crate::goroutine::{GroupIndex, goroutines_of};
use crate::protocol::g_status::State;

/// A snapshot of one runtime. See [`Runtime::metrics`](crate::Runtime::metrics).
///
/// A queue's length is what its policy reports. It includes the entries of
/// goroutines that `join` has run meanwhile, until they are swept.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Metrics {
    /// A number that no other runtime of this process has.
    pub runtime: u64,
    /// Its mode.
    pub mode: Mode,
    /// The [name](crate::Policy::name) of its policy.
    pub policy: Arc<str>,
    /// The time since it was built.
    pub uptime: Duration,
    /// The CPUs that affinity and container quota allow.
    pub cpus: usize,
    /// Its goroutines, by state.
    pub goroutines: GoroutineCounts,
    /// The living [`SchedGroup`](crate::SchedGroup)s that have had a goroutine in it, oldest first.
    pub sched_groups: Vec<SchedGroupMetrics>,
    /// The length of the queues that all Ps share.
    pub global_queue: usize,
    /// Its Ps, by number.
    pub processors: Vec<ProcessorInfo>,
    /// The threads that run its goroutines, oldest first.
    pub threads: Vec<ThreadInfo>,
    /// How many of them look for work in other Ps' queues, or are on their way to.
    pub spinners: usize,
    /// The stacks of the whole process, with or without a goroutine on them.
    pub slots: usize,
    /// What it has done since it was built.
    pub counters: Counters,
    /// The times from runnable to running, while
    /// [`measure_latency`](crate::diag::Inspector::measure_latency) was on.
    pub latency: Histogram,
}

/// How many goroutines are in each [`State`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct GoroutineCounts {
    /// Ready, and waiting for a P.
    pub runnable: usize,
    /// On a thread.
    pub running: usize,
    /// Parked.
    pub waiting: usize,
    /// Inside an announced call.
    pub in_syscall: usize,
}

impl GoroutineCounts {
    /// Those of a whole runtime, and those of each of its groups.
    pub(crate) fn of(runtime_id: u64) -> (Self, HashMap<GroupIndex, Self>) {
        let (mut all, mut by_group) = (Self::default(), HashMap::<_, Self>::new());
        for g in goroutines_of(runtime_id) {
            let (group, state) = (g.group(), g.state());
            all.count(state);
            if group != GroupIndex::ROOT {
                by_group.entry(group).or_default().count(state);
            }
        }
        (all, by_group)
    }

    fn count(&mut self, state: State) {
        match state {
            State::Runnable => self.runnable += 1,
            State::Running => self.running += 1,
            State::Waiting => self.waiting += 1,
            State::Syscall => self.in_syscall += 1,
            State::Dead => {}
        }
    }

    /// All that have been spawned and have not ended.
    pub fn total(&self) -> usize {
        self.runnable + self.running + self.waiting + self.in_syscall
    }
}

/// One [`SchedGroup`](crate::SchedGroup).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SchedGroupMetrics {
    /// A number that no other group of this process has.
    pub id: u64,
    /// Its name.
    pub name: Arc<str>,
    /// Its weight.
    pub weight: u32,
    /// Its priority.
    pub priority: i32,
    /// The most that it may use of the time of all Ps.
    pub cap: Option<f64>,
    /// Its [`cpu_time`](crate::SchedGroup::cpu_time), which includes that in other runtimes.
    pub cpu_time: Duration,
    /// Its goroutines in this runtime, by state.
    pub goroutines: GoroutineCounts,
}

/// One P.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ProcessorInfo {
    /// Its number.
    pub id: usize,
    /// Its state.
    pub state: ProcessorState,
    /// The length of its own queues, without runnext.
    pub queue: usize,
    /// The id of the goroutine in its runnext.
    pub run_next: Option<u64>,
    /// Its timers, with those of waits that ended early and are not yet purged.
    pub timers: usize,
    /// The time slices that it has begun: Go's `schedtick`.
    pub slices: u64,
}

/// What a P is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ProcessorState {
    /// No thread holds it.
    Idle,
    /// A thread holds it, and runs a goroutine or looks for one.
    Held,
    /// The thread that holds it is in an announced call.
    Syscall,
}

/// One M.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ThreadInfo {
    /// Its number, as in the thread's name `gmp-m1`.
    pub id: u64,
    /// Its state.
    pub state: ThreadState,
    /// The P that it holds.
    pub processor: Option<usize>,
    /// Whether it serves only one goroutine.
    pub is_locked: bool,
}

/// What an M is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ThreadState {
    /// It has no P and runs no goroutine.
    Idle,
    /// It has a P, and looks for a goroutine.
    Searching,
    /// It has a P, and runs a goroutine.
    Running,
    /// Its goroutine is in an announced call.
    Syscall,
    /// The monitor has taken its P. Its goroutine blocks, computes, or is suspended.
    Detached,
}
