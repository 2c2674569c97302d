//! What the monitor asks of its host, and what it tells it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::Ticket;

/// What a worker is doing right now.
///
/// The numbers are only compared with those of the last round, so they may wrap or jump.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Sample {
    /// Nothing to watch: parked, or in an announced call and already without its P.
    Idle,
    /// Holds a P and runs a task.
    Running {
        /// Changes whenever the worker starts a new time slice.
        slice: u64,
        /// Whether runnable work could use this worker's P.
        work_waits: bool,
    },
    /// Holds a P, in a call that it announced might block.
    InCall {
        /// As in [`Sample::Running`].
        slice: u64,
        /// Changes with each call.
        call: u64,
        /// As in [`Sample::Running`].
        work_waits: bool,
    },
    /// Has lost its P and carries on with its task. Suspended if it burns CPU.
    Detached,
    /// Has no P, since its task is expected to block, and looks for none. If it burns CPU it gets
    /// an [`overrun`](Host::overrun), after which it should be [`Detached`](Self::Detached).
    Blocking {
        /// As in [`Sample::Running`].
        slice: u64,
    },
}

impl Sample {
    pub(crate) fn work_waits(self) -> bool {
        match self {
            Self::Running { work_waits, .. } | Self::InCall { work_waits, .. } => work_waits,
            Self::Idle | Self::Detached | Self::Blocking { .. } => false,
        }
    }

    pub(crate) fn has_p(self) -> bool {
        matches!(self, Self::Running { .. } | Self::InCall { .. })
    }
}

/// Why a worker is stuck, and should lose its P.
///
/// In `asleep`, `Some(true)` means asleep in the kernel, `Some(false)` burning CPU or waiting
/// for a core, and `None` that the platform cannot tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// It was asked to yield, and the grace has passed.
    #[non_exhaustive]
    Unanswered {
        /// Whether it is asleep in the kernel.
        asleep: Option<bool>,
    },
    /// It stays in one announced call.
    #[non_exhaustive]
    InCall {
        /// Whether it is asleep in the kernel.
        asleep: Option<bool>,
    },
    /// It is asleep in a call that it did not announce, while work waits.
    Asleep,
}

impl Event {
    pub(crate) fn is_hog(self) -> bool {
        self == Self::Unanswered {
            asleep: Some(false),
        }
    }

    pub(crate) fn is_unannounced_sleep(self) -> bool {
        matches!(self, Self::Asleep | Self::Unanswered { asleep: Some(true) })
    }
}

/// How long one worker may keep its P, where that is not what the [`Config`](crate::Config) says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The length of its current slice. Zero has it asked at once.
    pub slice: Option<Duration>,
    /// How long it has to answer.
    pub grace: Option<Duration>,
    /// Nobody wants its P, so it is left alone past its slice, unless it is asleep in the kernel.
    pub may_run_on: bool,
}

/// The runtime or pool that is watched.
///
/// A **P**, as in Go, is whatever a worker needs to run tasks, such as a place in a pool.
///
/// Every method runs on the monitor thread, so a slow one delays all detection, and a panic
/// aborts the process. A worker's [`Registration`](crate::Registration) cannot be dropped
/// during a call about that worker.
pub trait Host: Send + Sync + 'static {
    /// The host's own record of one worker thread. [`Progress`](crate::Progress) will do.
    type Worker: Send + Sync + 'static;

    /// Reads what `worker` is doing. Called once a round.
    fn sample(&self, worker: &Self::Worker) -> Sample;

    /// The limits of a worker that has just been sampled as holding a P. They may change in the
    /// middle of a slice; [`Sysmon::interrupt`](crate::Sysmon::interrupt) has them read at once.
    fn limits(&self, worker: &Self::Worker, sample: Sample) -> Limits {
        let _ = (worker, sample);
        Limits::default()
    }

    /// Whether no P is in use, which lets the monitor sleep without a timeout.
    ///
    /// Call [`Sysmon::wake`](crate::Sysmon::wake) when this stops being true. Without this method,
    /// the monitor of an idle host still wakes every 10 ms.
    fn is_idle(&self) -> bool {
        false
    }

    /// Whether new work would start at once: a P is free, or its holder looks for work.
    ///
    /// While a worker is busy, the monitor needs this to be true to back off beyond
    /// [`busy_sleep`](crate::Config::busy_sleep), and to leave a P with an announced call.
    /// Call [`Sysmon::wake`](crate::Sysmon::wake) when a free P is taken.
    fn has_spare(&self) -> bool {
        false
    }

    /// `worker` has used up the slice numbered `slice`: ask it to yield, as Go's `preemptone`
    /// does. Called once a slice.
    #[doc(alias = "preemptone")]
    fn overrun(&self, worker: &Arc<Self::Worker>, slice: u64) {
        let _ = (worker, slice);
    }

    /// `worker` is stuck: take its P, as Go's `retake` does, and return whether that was done.
    ///
    /// It may have moved on since `sample` was read. After `true` it is watched afresh; after
    /// `false` the event is repeated while it holds, at intervals that double up to a slice.
    #[doc(alias = "retake")]
    fn stuck(&self, worker: &Arc<Self::Worker>, sample: Sample, event: Event) -> bool;

    /// `worker` is asleep in a call that it did not announce, and [`stuck`](Self::stuck) comes next.
    ///
    /// `is_early` says that it had used under 1 ms of CPU time in this slice. A host that sees that
    /// often can hand the P off ahead of such tasks, and sample them as [`Sample::Blocking`].
    fn blocked(&self, worker: &Arc<Self::Worker>, is_early: bool) {
        let _ = (worker, is_early);
    }

    /// `worker` is now suspended: queue the ticket. Called at most once a suspension.
    ///
    /// The worker may wake by itself at any time, even during this call; see
    /// [`Suspend`](crate::Suspend). It also does so in the end if the ticket is dropped.
    fn suspended(&self, worker: &Arc<Self::Worker>, ticket: Ticket) {
        let _ = (worker, ticket);
    }

    /// Called once a round, which is at least every 10 ms unless the host is idle.
    ///
    /// Returns a time at which the host wants a round even if it is idle.
    fn chores(&self, now: Instant) -> Option<Instant> {
        let _ = now;
        None
    }
}
