//! A policy's fixed answers.
//!
//! They are asked once, so that a shortcut between two Gs runs no policy code,
//! and need not visit the M's thread-locals.

use std::time::Duration;

use crate::goroutine::Runnable;
use crate::policy::{Policy, Reason};

pub(super) struct Rules {
    /// A bit for each [`Reason`].
    run_next: u32,
    pub(super) join_runs_child: bool,
    pub(super) streak: u32,
    pub(super) time_slice: Duration,
}

impl Rules {
    pub(super) fn of(policy: &impl Policy<Runnable>) -> Self {
        use Reason::{Io, Preempted, Spawned, Timer, Woken, Yielded};
        // The other reasons arise only where there is no P.
        let reasons = [Spawned, Woken, Yielded, Preempted, Io, Timer].into_iter();
        let run_next = reasons.filter(|&reason| policy.uses_run_next(reason));
        Self {
            run_next: run_next.map(|reason| 1 << reason as u32).sum(),
            join_runs_child: policy.join_runs_child(),
            streak: policy.streak(),
            time_slice: policy.time_slice(),
        }
    }

    #[inline]
    pub(super) fn uses_run_next(&self, reason: Reason) -> bool {
        self.run_next & 1 << reason as u32 != 0
    }
}
