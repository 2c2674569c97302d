//! What to do about one worker. Pure: the time and the kernel's answers are passed in.
//!
//! A worker with a permit is asked to yield when its slice is over, and is stuck when it does
//! not answer, stays in an announced call, or sleeps while work waits. A worker without one is
//! suspended when it burns CPU. Each decision comes with the time at which the next is due.

use std::time::{Duration, Instant};

use crate::pace::{LONGEST_SLEEP, Load, SHORTEST_SLEEP};
use crate::{Config, Event, Sample};

#[cfg(test)]
mod tests;

/// How long an announced call keeps a permit that nobody needs.
const LONGEST_CALL: Duration = Duration::from_millis(10);
/// How long a sleep must be seen to last, so that a brief wait for a lock costs no permit.
const SHORTEST_BLOCK: Duration = Duration::from_micros(50);
/// Bounds on the time between looks at a worker that sleeps without a permit.
const SLEEPER_INTERVAL: Duration = Duration::from_millis(1);
const IDLE_SLEEPER_INTERVAL: Duration = Duration::from_millis(100);

/// The kernel's view of a thread, or `None` where there is none. Read only when needed.
pub(crate) trait Probe {
    /// CPU time used so far. One system call.
    fn cpu_time(&self) -> Option<Duration>;
    /// Whether it is neither running nor runnable. Several times as dear.
    fn is_asleep(&self) -> Option<bool>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Ask { slice: u64 },
    Retake(Event),
    Suspend,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Decision {
    pub(crate) action: Option<Action>,
    pub(crate) due: Option<Instant>,
}

/// What is the same for every worker in a round.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Moment<'a> {
    pub(crate) now: Instant,
    pub(crate) load: Load,
    pub(crate) config: &'a Config,
}

/// The monitor's memory of one worker.
#[derive(Debug, Default)]
pub(crate) struct Watch {
    slice: Option<Slice>,
    /// The last look for an unannounced sleep. It outlives slices, so that a worker that gets
    /// through many of them costs only the cheap probe.
    look: Option<Look>,
    stray: Option<Stray>,
}

/// One slice of a worker that holds a permit.
#[derive(Debug)]
struct Slice {
    number: u64,
    since: Instant,
    asked: Option<Instant>,
    /// The announced call that it is in, and when that was first seen.
    call: Option<(u64, Instant)>,
    /// When a retake that the host refused may be repeated, and the pause that led there.
    retry: Option<(Instant, Duration)>,
}

#[derive(Clone, Copy, Debug)]
struct Look {
    at: Instant,
    cpu: Duration,
    asleep: bool,
}

/// A worker without a permit.
#[derive(Clone, Copy, Debug)]
enum Stray {
    Asleep {
        since: Instant,
        looked: Instant,
        cpu: Duration,
    },
    /// Awake at every look so far; suspended once its CPU time reaches `limit`.
    Awake { next_look: Instant, limit: Duration },
}

impl Watch {
    pub(crate) fn decide(
        &mut self,
        sample: Sample,
        moment: Moment,
        probe: &impl Probe,
    ) -> Decision {
        match sample {
            Sample::Idle => {
                *self = Self::default();
                Decision::default()
            }
            Sample::Running { slice, work_waits } => {
                self.holder(slice, None, work_waits, moment, probe)
            }
            Sample::InCall {
                slice,
                call,
                work_waits,
            } => self.holder(slice, Some(call), work_waits, moment, probe),
            Sample::Detached => self.stray(moment, probe).unwrap_or_default(),
        }
    }

    /// The host took the permit. The worker may get one back without a new slice number, so
    /// nothing is remembered, except that a hog has had its grace.
    pub(crate) fn retaken(&mut self, event: Event, now: Instant) {
        *self = Self::default();
        if event
            == (Event::Unanswered {
                asleep: Some(false),
            })
        {
            self.stray = Some(Stray::Awake {
                next_look: now,
                limit: Duration::ZERO,
            });
        }
    }

    fn holder(
        &mut self,
        number: u64,
        call: Option<u64>,
        work_waits: bool,
        moment: Moment,
        probe: &impl Probe,
    ) -> Decision {
        let Moment { now, config, .. } = moment;
        self.stray = None;
        self.slice.take_if(|slice| slice.number != number);
        let slice = self.slice.get_or_insert(Slice {
            number,
            since: now,
            asked: None,
            call: None,
            retry: None,
        });
        if slice.call.map(|(call, _)| call) != call {
            slice.call = call.map(|call| (call, now));
            slice.retry = None;
        }

        let ask_at = slice.asked.is_none().then_some(slice.since + config.slice);
        if ask_at.is_some_and(|ask_at| now >= ask_at) {
            slice.asked = Some(now);
            let pause = if call.is_some() {
                SHORTEST_SLEEP
            } else {
                config.grace
            };
            return Decision {
                action: Some(Action::Ask { slice: number }),
                due: Some(now + pause),
            };
        }
        if let Some((retry_at, _)) = slice.retry.filter(|&(retry_at, _)| now < retry_at) {
            return Decision {
                action: None,
                due: earliest(ask_at, Some(retry_at)),
            };
        }

        let unanswered_at = slice.asked.map(|asked| asked + config.grace);
        let (event, due) = if let Some((_, since)) = slice.call {
            let needed = work_waits || moment.load == Load::Full;
            let limit = since + if needed { SHORTEST_SLEEP } else { LONGEST_CALL };
            // Past its slice, even a call seen for the first time is taken.
            let stuck = now >= limit || (needed && slice.asked.is_some());
            // A call seen once is most likely over by the next round, so it sets no deadline:
            // a stream of short calls would keep the monitor at its shortest sleep.
            let due = (since < now).then_some(limit);
            (
                stuck.then(|| Event::InCall {
                    asleep: probe.is_asleep(),
                }),
                due,
            )
        } else if unanswered_at.is_some_and(|at| now >= at) {
            (
                Some(Event::Unanswered {
                    asleep: probe.is_asleep(),
                }),
                None,
            )
        } else if work_waits {
            let asleep_from = asleep_from(&mut self.look, now, probe);
            let stuck = asleep_from.is_some_and(|from| now >= from);
            (
                stuck.then_some(Event::Asleep),
                earliest(unanswered_at, asleep_from),
            )
        } else {
            (None, unanswered_at)
        };

        let due = if event.is_some() {
            Some(slice.plan_retry(moment))
        } else {
            due
        };
        Decision {
            action: event.map(Action::Retake),
            due: earliest(ask_at, due),
        }
    }

    /// `None` if the kernel cannot tell, or the thread has ended: it is then left alone.
    fn stray(&mut self, moment: Moment, probe: &impl Probe) -> Option<Decision> {
        let Moment { now, config, load } = moment;
        (self.slice, self.look) = (None, None);
        if let Some(due) = self
            .stray
            .map(|stray| stray.next_look(load))
            .filter(|&due| now < due)
        {
            return Some(Decision {
                action: None,
                due: Some(due),
            });
        }
        let cpu = probe.cpu_time()?;
        let next_look = now + config.grace;
        let mut action = None;
        let stray = match self.stray {
            Some(Stray::Asleep {
                since, cpu: before, ..
            }) if cpu == before => Stray::Asleep {
                since,
                looked: now,
                cpu,
            },
            _ if probe.is_asleep()? => Stray::Asleep {
                since: now,
                looked: now,
                cpu,
            },
            Some(Stray::Awake { limit, .. }) => {
                action = (cpu >= limit).then_some(Action::Suspend);
                Stray::Awake { next_look, limit }
            }
            // It may only be on its way from one blocking call to the next.
            _ => Stray::Awake {
                next_look,
                limit: cpu + config.grace,
            },
        };
        self.stray = Some(stray);
        Some(Decision {
            action,
            due: Some(stray.next_look(load)),
        })
    }
}

impl Slice {
    fn plan_retry(&mut self, Moment { now, config, .. }: Moment) -> Instant {
        let pause = self
            .retry
            .map_or(config.grace, |(_, pause)| pause * 2)
            .min(config.slice);
        self.retry = Some((now + pause, pause));
        now + pause
    }
}

impl Stray {
    /// Nothing announces the end of an unannounced call, so a sleeper is polled: the longer it
    /// has slept, the more rarely.
    fn next_look(self, load: Load) -> Instant {
        match self {
            Self::Awake { next_look, .. } => next_look,
            Self::Asleep { since, looked, .. } => {
                let most = if load == Load::Idle {
                    IDLE_SLEEPER_INTERVAL
                } else {
                    LONGEST_SLEEP
                };
                looked + ((looked - since) / 8).clamp(SLEEPER_INTERVAL, most)
            }
        }
    }
}

/// If the thread is asleep, the time from which that sleep counts as blocked.
fn asleep_from(last: &mut Option<Look>, now: Instant, probe: &impl Probe) -> Option<Instant> {
    let cpu = probe.cpu_time()?;
    // CPU time can show that a thread is awake, but never that it is asleep: the kernel may
    // just have given its core to another.
    let busy = last.is_some_and(|last| cpu.saturating_sub(last.cpu) * 8 > (now - last.at) * 7);
    let asleep = !busy && probe.is_asleep()?;
    let look = match *last {
        Some(last) if asleep && last.asleep && last.cpu == cpu => last,
        _ => Look {
            at: now,
            cpu,
            asleep,
        },
    };
    *last = Some(look);
    asleep.then(|| look.at + SHORTEST_BLOCK)
}

pub(crate) fn earliest(a: Option<Instant>, b: Option<Instant>) -> Option<Instant> {
    a.into_iter().chain(b).min()
}
