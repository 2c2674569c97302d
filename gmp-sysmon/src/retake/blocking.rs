//! What to do about a worker that has no P because its task is expected to block.
//!
//! A busy server has one of these for each request, so looking at one must cost next to nothing.
//! Only its CPU time is read, and seldom. If that shows the task to be computing, it is asked to
//! yield. That sends no signal, so it does no harm if the thread is asleep by then.

use std::time::{Duration, Instant};

use super::detached::{SHORTEST_INTERVAL, is_due, next_check};
use super::{Action, Conditions, Decision, LITTLE_CPU, ThreadStats};
use crate::backoff::Load;

/// One slice of such a worker.
#[derive(Clone, Copy, Debug)]
pub(super) struct Blocking {
    slice: u64,
    /// When it was first seen, and its CPU time then.
    since: Instant,
    cpu: Option<Duration>,
    checked: Instant,
    /// It has been asked to yield, and is asked again until it does.
    is_computing: bool,
}

impl Blocking {
    fn next_check(&self, load: Load) -> Instant {
        if self.is_computing {
            return self.checked + SHORTEST_INTERVAL;
        }
        next_check(self.since, self.checked, 1, load)
    }
}

pub(super) fn decide(
    last: &mut Option<Blocking>,
    slice: u64,
    Conditions {
        now, config, load, ..
    }: Conditions,
    thread: &impl ThreadStats,
) -> Decision {
    last.take_if(|last| last.slice != slice);
    let blocking = last.get_or_insert_with(|| Blocking {
        slice,
        since: now,
        cpu: thread.cpu_time(),
        checked: now,
        is_computing: false,
    });
    let mut action = None;
    if is_due(blocking.checked, blocking.next_check(load), now, load) {
        let age = now - blocking.since;
        blocking.checked = now;
        // Where the kernel cannot tell, all of the time counts.
        let readings = thread.cpu_time().zip(blocking.cpu);
        let used = readings.map_or(age, |(cpu, before)| cpu.saturating_sub(before));
        blocking.is_computing = used >= LITTLE_CPU.max(config.grace_period());
        action = blocking.is_computing.then_some(Action::Ask { slice });
    }
    Decision {
        action,
        // No check is urgent, and hundreds of workers must not each have a round of their own.
        due: Some(blocking.next_check(load).max(now + SHORTEST_INTERVAL)),
    }
}
