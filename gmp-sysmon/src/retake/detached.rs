//! What to do about a worker that has lost its P and carries on with its task.
//!
//! While it sleeps in the kernel it costs no core, and a signal could make its call fail with
//! `EINTR`, so it is left alone. Once it burns CPU, more threads run than there are Ps, so it is
//! suspended.

use std::time::{Duration, Instant};

use super::{Action, Conditions, Decision, ThreadStats};
use crate::backoff::{LONGEST_SLEEP, Load, SHORTEST_SLEEP};

/// The least time between two checks of a sleeping worker.
pub(super) const SHORTEST_INTERVAL: Duration = Duration::from_millis(1);
/// The most, while the host is idle. It is [`LONGEST_SLEEP`] otherwise.
const LONGEST_IDLE_INTERVAL: Duration = Duration::from_millis(100);
/// A thread declines the signal while it is in `malloc`, say, and may be there most of the time. So
/// this many signals follow each other quickly. A thread that declines them all gets one per grace.
const QUICK_SIGNALS: u32 = 64;

/// What the last check found.
#[derive(Clone, Copy, Debug)]
pub(super) enum Detached {
    Asleep {
        since: Instant,
        checked: Instant,
        cpu: Duration,
    },
    /// Awake at every check since the last sleep. It is suspended once its CPU time reaches `limit`.
    Awake {
        next_check: Instant,
        limit: Duration,
        /// How many it has been sent.
        signals: u32,
    },
}

impl Detached {
    /// A worker that is suspended at the next check if it is still awake.
    pub(super) fn out_of_grace(now: Instant) -> Self {
        Self::Awake {
            next_check: now,
            limit: Duration::ZERO,
            signals: 0,
        }
    }

    /// Nothing announces the end of an unannounced call, so a sleeping worker is polled: the longer
    /// it has slept, the more rarely.
    fn next_check(self, load: Load) -> Instant {
        match self {
            Self::Awake { next_check, .. } => next_check,
            Self::Asleep { since, checked, .. } => next_check(since, checked, 8, load),
        }
    }

    fn is_due(self, now: Instant, load: Load) -> bool {
        match self {
            Self::Awake { next_check, .. } => now >= next_check,
            Self::Asleep { checked, .. } => is_due(checked, self.next_check(load), now, load),
        }
    }
}

/// When to check a worker that has slept `since` then: after one in `parts` of that time, within
/// limits. While the host is idle, a worker that starts to burn CPU holds up no task, so it can wait.
pub(super) fn next_check(since: Instant, checked: Instant, parts: u32, load: Load) -> Instant {
    let slept = checked - since;
    checked
        + match load {
            Load::Idle => slept.clamp(LONGEST_SLEEP, LONGEST_IDLE_INTERVAL),
            _ => (slept / parts).clamp(SHORTEST_INTERVAL, LONGEST_SLEEP),
        }
}

/// While the host is idle, a round costs far more than a check. So a worker that is halfway to its
/// next check has it now, and the workers come to share their rounds.
pub(super) fn is_due(checked: Instant, next_check: Instant, now: Instant, load: Load) -> bool {
    match load {
        Load::Idle => now >= checked + (next_check - checked) / 2,
        _ => now >= next_check,
    }
}

/// `None` if the kernel cannot tell, or the thread has ended. It is then left alone.
pub(super) fn decide(
    last: &mut Option<Detached>,
    Conditions {
        now, config, load, ..
    }: Conditions,
    thread: &impl ThreadStats,
) -> Option<Decision> {
    // Thousands of workers may be blocked at once, too many to check in every round.
    if let Some(last) = last.filter(|last| !last.is_due(now, load)) {
        return Some(Decision::wait_until(Some(last.next_check(load))));
    }

    let cpu = thread.cpu_time()?;
    let next_check = now + config.grace_period();
    let asleep_since = |since| Detached::Asleep {
        since,
        checked: now,
        cpu,
    };
    let mut action = None;
    let found = match *last {
        // It has not run since it was seen asleep, which spares the costly question. For an idle host
        // it is enough that it has hardly run, as between two calls: the next check is soon enough.
        Some(Detached::Asleep {
            since, cpu: before, ..
        }) if cpu == before || load == Load::Idle && cpu < before + config.grace_period() => {
            asleep_since(since)
        }
        _ if thread.is_asleep()? => asleep_since(now),
        // The limit stays, so if the handler declines, the next check sends another signal.
        Some(Detached::Awake { limit, signals, .. }) => {
            action = (cpu >= limit).then_some(Action::Suspend);
            let is_quick = action.is_some() && signals < QUICK_SIGNALS;
            Detached::Awake {
                next_check: if is_quick {
                    now + SHORTEST_SLEEP
                } else {
                    next_check
                },
                limit,
                signals: signals + u32::from(is_quick),
            }
        }
        // It may only be on its way from one blocking call to the next, so it gets a grace. That is
        // counted in CPU time, so that waiting for a core does not use it up.
        _ => Detached::Awake {
            next_check,
            limit: cpu + config.grace_period(),
            signals: 0,
        },
    };
    *last = Some(found);
    Some(Decision {
        action,
        due: Some(found.next_check(load)),
    })
}
