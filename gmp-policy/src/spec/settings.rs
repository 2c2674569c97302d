//! All that a spec can say, as typed values, and which of it is refused.

use std::time::Duration;

use gmp_core::policy::DEFAULT_TIME_SLICE;

use super::{SpecError, Step};
use crate::ranked::any::RankBy;
use crate::shared_queue::Discipline;
use crate::steps::Stealing;

/// The capacity of a queue that never overflows. One more must still fit a `usize`.
pub(crate) const UNBOUNDED: usize = usize::MAX - 1;

/// A period of 0 is never.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Settings {
    pub(crate) order: Vec<Step>,
    pub(crate) without: Vec<Step>,
    pub(crate) global_every: u64,
    pub(crate) poll_every: u64,
    pub(crate) global_batch: usize,
    pub(crate) ranking: Option<RankBy>,
    pub(crate) ageing: u64,
    pub(crate) discipline: Discipline,
    pub(crate) capacity: usize,
    pub(crate) run_next: RunNext,
    pub(crate) spawned: Place,
    pub(crate) woken: Place,
    pub(crate) yielded: Place,
    pub(crate) preempted: Place,
    pub(crate) stealing: Stealing,
    pub(crate) slice: Duration,
    pub(crate) join_runs_child: bool,
    pub(crate) preempt: bool,
    pub(crate) levels: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RunNext {
    Off,
    /// For as long as the slice lasts.
    On,
    /// For this many Gs in a row.
    Capped(u32),
}

/// Where a runnable G goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Next,
    Local,
    Global,
}

impl Settings {
    pub(super) fn go() -> Self {
        use Step::{GlobalBatch, GlobalCheck, Local, Netpoll, Steal, Timers};
        Self {
            order: vec![
                Timers,
                GlobalCheck,
                Step::RunNext,
                Local,
                GlobalBatch,
                Netpoll,
                Steal,
            ],
            without: Vec::new(),
            global_every: 61,
            poll_every: 61,
            global_batch: 128,
            ranking: None,
            ageing: 61,
            discipline: Discipline::Fifo,
            capacity: 256,
            run_next: RunNext::On,
            spawned: Place::Next,
            woken: Place::Next,
            yielded: Place::Global,
            preempted: Place::Global,
            stealing: Stealing::GO,
            slice: DEFAULT_TIME_SLICE,
            join_runs_child: true,
            preempt: false,
            levels: 4,
        }
    }

    pub(crate) fn steps(&self) -> impl Iterator<Item = Step> {
        let order = self.order.iter().copied();
        order.filter(|step| !self.without.contains(step))
    }

    pub(crate) fn has(&self, wanted: Step) -> bool {
        self.steps().any(|step| step == wanted)
    }

    /// The ranking, if it orders all Gs, on a queue for each P. Otherwise it orders only those that
    /// come to the global queue, which takes a rank that follows from the G alone.
    pub(crate) fn ranking_of_all(&self) -> Option<RankBy> {
        let is_fixed = |by: &RankBy| matches!(by, RankBy::Priority | RankBy::Deadline);
        self.ranking
            .filter(|by| self.capacity == 0 || !is_fixed(by))
    }

    /// Each queue that can hold a G needs a step that empties it. The core's
    /// last look covers timers, the network and runnext, and a P
    /// empties its own queue before it idles, so the other steps may go.
    pub(super) fn refuse_stranding(&self) -> Result<(), SpecError> {
        let always_checks = self.has(Step::GlobalCheck) && self.global_every == 1;
        if !self.has(Step::GlobalBatch) && !always_checks {
            return Err(SpecError::Strands {
                queue: "the global queue",
                remedy: "add `global-batch`, or `global-check` with `global-every=1`",
            });
        }
        if !self.has(Step::Local) && self.capacity > 0 {
            return Err(SpecError::Strands {
                queue: "a P's own queue",
                remedy: "add `local`, or set `queue-size=0`",
            });
        }
        Ok(())
    }
}
