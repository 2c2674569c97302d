//! The answers that a policy gives only once.

use std::time::Duration;

use gmp_core::policy::{Policy, Reason, Tracking};

use crate::sim::VirtualG;

pub(super) struct Settings {
    run_next: Vec<Reason>,
    pub(super) join_runs_child: bool,
    pub(super) streak: u32,
    pub(super) time_slice: Duration,
    pub(super) tracking: Tracking,
    pub(super) preempts: bool,
}

impl Settings {
    pub(super) fn of(policy: &impl Policy<VirtualG>) -> Self {
        use Reason::{Io, Preempted, Spawned, Timer, Woken, Yielded};
        // The other reasons arise only where there is no P.
        let mut run_next = vec![Spawned, Woken, Yielded, Preempted, Io, Timer];
        run_next.retain(|&reason| policy.uses_run_next(reason));
        Self {
            run_next,
            join_runs_child: policy.join_runs_child(),
            streak: policy.streak(),
            time_slice: policy.time_slice(),
            tracking: policy.tracking(),
            preempts: policy.preempts(),
        }
    }

    pub(super) fn uses_run_next(&self, reason: Reason) -> bool {
        self.run_next.contains(&reason)
    }

    pub(super) fn tracks_runs(&self) -> bool {
        self.tracking != Tracking::Off
    }
}
