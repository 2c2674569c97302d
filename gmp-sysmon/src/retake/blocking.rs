//! What to do about a worker that has no P because its task is expected to block.
//!
//! A busy server has one of these for each request, so looking at one must cost next to nothing.
//! Only its CPU time is read, and seldom. If that shows the task to be computing, it is asked to
//! yield. That sends no signal, so it does no harm if the thread is asleep by then.

use std::time::{Duration, Instant};

use super::detached::{SHORTEST_INTERVAL, longest_interval};
use super::{Action, Conditions, Decision, LITTLE_CPU, ThreadStats};

/// One slice of such a worker.
#[derive(Clone, Copy, Debug)]
pub(super) struct Blocking {
    slice: u64,
    /// When it was first seen, and its CPU time then.
    since: Instant,
    cpu: Option<Duration>,
    next_check: Instant,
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
        next_check: now + SHORTEST_INTERVAL,
    });
    let mut action = None;
    if now >= blocking.next_check {
        let age = now - blocking.since;
        blocking.next_check = now + age.min(longest_interval(load));
        // Where the kernel cannot tell, all of the time counts.
        let readings = thread.cpu_time().zip(blocking.cpu);
        let used = readings.map_or(age, |(cpu, before)| cpu.saturating_sub(before));
        if used >= LITTLE_CPU.max(config.grace_period()) {
            action = Some(Action::Ask { slice });
            blocking.next_check = now + SHORTEST_INTERVAL;
        }
    }
    Decision {
        action,
        // No check is urgent, and hundreds of workers must not each have a round of their own.
        due: Some(blocking.next_check.max(now + SHORTEST_INTERVAL)),
    }
}
