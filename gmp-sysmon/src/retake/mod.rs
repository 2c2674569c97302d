//! What to do about one worker: Go's `retake`.
//!
//! | the worker | action | decided in |
//! |---|---|---|
//! | has been on one slice for too long, and may not run on | ask it to yield | this file |
//! | has not answered that within the grace | retake its P | this file |
//! | stays in an announced call | retake its P | this file |
//! | is asleep in the kernel, unannounced, while work waits | retake its P | this file |
//! | burns CPU without a P | suspend it | [`detached`] |
//! | was expected to block, and burns CPU | ask it to yield | [`blocking`] |
//!
//! Workers never read a clock for the monitor. They only change a number with each slice and each
//! call, and the monitor remembers when it first saw that number.
//!
//! Nothing here reads a clock or calls the kernel either: both are passed in, so that the tests can
//! make them up. Each decision comes with the time at which the next is due.

mod blocking;
mod detached;
#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

use self::blocking::Blocking;
use self::detached::Detached;
use crate::backoff::{Load, SHORTEST_SLEEP};
use crate::config::{DEFAULT_TIME_SLICE, LONGEST_SETTING, SHORT_SLICE};
use crate::util::earliest;
use crate::{Config, Event, Limits, Sample};

/// How long an announced call keeps a P that nobody needs. There is a limit because the monitor
/// cannot park for good while any P is in use.
const LONGEST_CALL: Duration = DEFAULT_TIME_SLICE;
/// How long a sleep must be seen to last, so that a brief wait for a lock costs no P.
const SHORTEST_BLOCK: Duration = Duration::from_micros(50);
/// After this many slices without a retake, a block is found one round later.
const SLICES_BEFORE_TRUST: u32 = 16;
/// How long past its grace a worker keeps its P while the kernel does not run it.
const LONGEST_WAIT_FOR_CORE: Duration = DEFAULT_TIME_SLICE;
/// A task that blocks before it has used this much CPU time may as well have run without a P.
const LITTLE_CPU: Duration = Duration::from_millis(1);

/// The kernel's view of a thread, or `None` where there is none. Read only when needed.
pub(crate) trait ThreadStats {
    /// CPU time used so far. One system call.
    fn cpu_time(&self) -> Option<Duration>;
    /// Whether it is neither running nor runnable. This costs several times as much.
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
    /// When to look again at the latest.
    pub(crate) due: Option<Instant>,
}

impl Decision {
    fn wait_until(due: Option<Instant>) -> Self {
        Self { action: None, due }
    }
}

/// What a decision depends on, besides the worker itself.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Conditions<'a> {
    pub(crate) now: Instant,
    pub(crate) load: Load,
    pub(crate) config: &'a Config,
    pub(crate) limits: Limits,
}

impl Conditions<'_> {
    fn slice(&self) -> Duration {
        let slice = self.limits.slice.unwrap_or(self.config.slice);
        slice.min(LONGEST_SETTING)
    }

    fn grace(&self) -> Duration {
        let grace = self.limits.grace.unwrap_or(self.config.grace_period());
        grace.clamp(SHORTEST_SLEEP, LONGEST_SETTING)
    }
}

/// What the monitor remembers of one worker from earlier rounds: Go's `sysmontick`.
#[derive(Debug, Default)]
pub(crate) struct WorkerHistory {
    /// Set while it holds a P.
    slice: Option<Slice>,
    /// The last check for an unannounced sleep. It outlives slices, so that a worker that gets
    /// through many of them costs only a reading of its CPU time.
    sleep_check: Option<SleepCheck>,
    /// How many slices it has been seen to begin since it last lost its P.
    slices_since_retake: u32,
    /// Set while it runs a task without a P.
    detached: Option<Detached>,
    /// Set while it has no P because its task is expected to block.
    blocking: Option<Blocking>,
}

/// One time slice of a worker that holds a P.
#[derive(Debug)]
struct Slice {
    number: u64,
    /// When the monitor first saw this number, as a rule. The slice began up to one round earlier.
    since: Instant,
    /// The least that its CPU time can have been at `since`. Most slices are seen only once, so this
    /// is worked out at the second look.
    cpu: Option<Duration>,
    /// When a worker that may run on was last found awake, past the end of this slice.
    awake_at: Option<Instant>,
    /// When the worker was asked to yield.
    asked: Option<Instant>,
    /// Its CPU time then.
    cpu_when_asked: Option<Duration>,
    /// The number of the announced call that it is in, and when that was first seen.
    call: Option<(u64, Instant)>,
    /// When a retake that the host refused may be repeated, and the pause that led there.
    retry: Option<(Instant, Duration)>,
}

#[derive(Clone, Copy, Debug)]
struct SleepCheck {
    at: Instant,
    cpu: Duration,
    asleep: bool,
}

/// Whether a worker that holds a P should lose it.
enum Status {
    Stuck(Event),
    /// Not now. If a time is given, it will be then, unless it moves on first.
    NotStuck(Option<Instant>),
}

impl WorkerHistory {
    pub(crate) fn decide(
        &mut self,
        sample: Sample,
        conditions: Conditions,
        thread: &impl ThreadStats,
    ) -> Decision {
        match sample {
            Sample::Idle => {
                *self = Self {
                    slices_since_retake: self.slices_since_retake,
                    ..Self::default()
                };
                Decision::default()
            }
            Sample::Running { slice, work_waits } => {
                self.decide_with_p(slice, None, work_waits, conditions, thread)
            }
            Sample::InCall {
                slice,
                call,
                work_waits,
            } => self.decide_with_p(slice, Some(call), work_waits, conditions, thread),
            Sample::Detached => {
                (self.slice, self.sleep_check) = (None, None);
                detached::decide(&mut self.detached, conditions, thread).unwrap_or_default()
            }
            Sample::Blocking { slice } => {
                (self.slice, self.sleep_check, self.detached) = (None, None, None);
                blocking::decide(&mut self.blocking, slice, conditions, thread)
            }
        }
    }

    /// Whether a worker that has blocked had used little CPU time in its slice by then.
    pub(crate) fn has_blocked_early(&self, thread: &impl ThreadStats) -> bool {
        let before = self.slice.as_ref().and_then(|slice| slice.cpu);
        let readings = thread.cpu_time().zip(before);
        readings.is_some_and(|(cpu, before)| cpu.saturating_sub(before) < LITTLE_CPU)
    }

    /// The host took the P. The worker may get one back without a new slice number, so nothing is
    /// remembered, except that a worker which was burning CPU has had its grace already.
    pub(crate) fn retaken(&mut self, event: Event, now: Instant) {
        *self = Self::default();
        if event.is_hog() {
            self.detached = Some(Detached::out_of_grace(now));
        }
    }

    fn decide_with_p(
        &mut self,
        number: u64,
        call: Option<u64>,
        work_waits: bool,
        conditions: Conditions,
        thread: &impl ThreadStats,
    ) -> Decision {
        let (now, length) = (conditions.now, conditions.slice());
        (self.detached, self.blocking) = (None, None);

        // A new number means that the worker has been through its scheduler. Time it afresh.
        let last = self.slice.take_if(|slice| slice.number != number);
        let is_new = self.slice.is_none();
        self.slices_since_retake = self.slices_since_retake.saturating_add(is_new.into());
        // A slice is first seen up to a round late, which would lengthen a short one by much. So if
        // the worker has just answered a request to yield, the new slice is timed from that request.
        let began = (last.and_then(|last| last.asked)).filter(|&asked| {
            length < SHORT_SLICE && now - asked < 2 * length.min(conditions.grace())
        });
        let slice = (self.slice).get_or_insert(Slice::new(number, began.unwrap_or(now)));
        slice.note_call(call, now);
        if slice.cpu.is_none() && slice.since < now && began.is_none() {
            slice.cpu = (thread.cpu_time()).map(|cpu| cpu.saturating_sub(now - slice.since));
        }

        // Ask first, once a slice. A worker that yields by itself keeps its thread and its P, which
        // is far cheaper than a retake.
        let ask_at = slice.time_to_ask(conditions, thread);
        if ask_at.is_some_and(|ask_at| now >= ask_at) {
            (slice.asked, slice.cpu_when_asked) = (Some(now), thread.cpu_time());
            let pause = match call {
                // A worker in a call cannot answer, so a grace would only delay the retake.
                Some(_) => SHORTEST_SLEEP,
                // If it answers, its next slice may be over before the grace is.
                None => conditions.grace().min(conditions.config.slice),
            };
            return Decision {
                action: Some(Action::Ask { slice: number }),
                due: Some(now + pause),
            };
        }

        // The host has refused a retake. Without a pause it would be asked again in every round.
        if let Some((retry_at, _)) = slice.retry.filter(|&(retry_at, _)| now < retry_at) {
            return Decision::wait_until(earliest(ask_at, Some(retry_at)));
        }

        let status = match slice.call {
            Some((_, since)) => slice.status_in_call(since, work_waits, conditions, thread),
            // Asking the kernel about every slice is half of the monitor's work where threads share
            // their cores. A worker that has long kept moving is asked about only once it stops.
            None if is_new && self.slices_since_retake > SLICES_BEFORE_TRUST => {
                Status::NotStuck(None)
            }
            None => slice.status_running(&mut self.sleep_check, work_waits, conditions, thread),
        };
        match status {
            Status::Stuck(event) => Decision {
                action: Some(Action::Retake(event)),
                // If the host does take the P, `retaken` forgets this plan.
                due: earliest(ask_at, Some(slice.plan_retry(conditions))),
            },
            Status::NotStuck(due) => Decision::wait_until(earliest(ask_at, due)),
        }
    }
}

impl Slice {
    fn new(number: u64, now: Instant) -> Self {
        Self {
            number,
            since: now,
            cpu: None,
            awake_at: None,
            asked: None,
            cpu_when_asked: None,
            call: None,
            retry: None,
        }
    }

    /// When to ask the worker to yield, or else to think about it again.
    fn time_to_ask(
        &mut self,
        conditions: Conditions,
        thread: &impl ThreadStats,
    ) -> Option<Instant> {
        let (now, end) = (conditions.now, self.since + conditions.slice());
        if self.asked.is_some() {
            return None;
        }
        if !conditions.limits.may_run_on {
            return Some(end);
        }
        // A worker that is asleep loses even a P that nobody wants, since the monitor cannot park
        // while any is in use. One in an announced call does so without being asked.
        let look_at = self.awake_at.map_or(end, |at| at + LONGEST_CALL);
        if now >= look_at && (self.call.is_some() || thread.is_asleep() == Some(false)) {
            self.awake_at = Some(now);
            return Some(now + LONGEST_CALL);
        }
        Some(look_at)
    }

    /// Times each call by itself, so that many short ones do not add up to a long one.
    fn note_call(&mut self, call: Option<u64>, now: Instant) {
        if self.call.map(|(call, _)| call) != call {
            self.call = call.map(|call| (call, now));
            self.retry = None;
        }
    }

    /// For a worker that has been seen in the same announced call `since` then.
    fn status_in_call(
        &self,
        since: Instant,
        work_waits: bool,
        Conditions { now, load, .. }: Conditions,
        thread: &impl ThreadStats,
    ) -> Status {
        // Most calls are short, and a retake costs two thread wake-ups. So even a P that is needed
        // stays until its call is seen a second time.
        let is_needed = work_waits || load == Load::Full;
        let limit = if is_needed {
            since + SHORTEST_SLEEP
        } else {
            since + LONGEST_CALL
        };
        // Once the slice is over, even a call seen for the first time loses a P that is needed.
        // Otherwise a stream of short calls would keep it for ever.
        if now >= limit || (is_needed && self.asked.is_some()) {
            let asleep = thread.is_asleep();
            return Status::Stuck(Event::InCall { asleep });
        }
        // A call seen once is most likely over by the next round, so it sets no deadline: a stream
        // of short calls would keep the monitor at its shortest sleep.
        Status::NotStuck((since < now).then_some(limit))
    }

    /// For a worker that is in no announced call.
    fn status_running(
        &self,
        sleep_check: &mut Option<SleepCheck>,
        work_waits: bool,
        conditions: Conditions,
        thread: &impl ThreadStats,
    ) -> Status {
        let now = conditions.now;
        // Go's compiler makes sure that a goroutine answers. A Rust task may never look.
        let unanswered_at = self.asked.map(|asked| asked + conditions.grace());
        if let Some(at) = unanswered_at.filter(|&at| now >= at) {
            let asleep = thread.is_asleep();
            // A thread that is waiting for a core has had no chance to answer, and giving its P to
            // another would only add one more thread to the wait.
            if asleep == Some(false)
                && now < at + LONGEST_WAIT_FOR_CORE
                && !self.has_run_since_asked(conditions.grace() / 4, thread)
            {
                return Status::NotStuck(None);
            }
            return Status::Stuck(Event::Unanswered { asleep });
        }
        // It may also block without announcing it. Only the kernel knows, and asking costs system
        // calls, so we ask only while other work could use the P.
        if !work_waits {
            return Status::NotStuck(unanswered_at);
        }
        let blocked_from = check_for_sleep(sleep_check, now, thread);
        if blocked_from.is_some_and(|from| now >= from) {
            return Status::Stuck(Event::Asleep);
        }
        Status::NotStuck(earliest(unanswered_at, blocked_from))
    }

    /// Whether the thread has had `least` CPU time since it was asked to yield, for all that we know.
    fn has_run_since_asked(&self, least: Duration, thread: &impl ThreadStats) -> bool {
        let readings = thread.cpu_time().zip(self.cpu_when_asked);
        readings.is_none_or(|(cpu, before)| cpu.saturating_sub(before) >= least)
    }

    /// The time of the next attempt at a retake. The pauses double, from the grace up to a slice.
    fn plan_retry(&mut self, conditions: Conditions) -> Instant {
        let Conditions { now, config, .. } = conditions;
        let doubled = (self.retry).map_or(conditions.grace(), |(_, pause)| pause * 2);
        let pause = doubled.min(config.slice);
        self.retry = Some((now + pause, pause));
        now + pause
    }
}

/// If the thread is asleep, the time from which that sleep counts as blocked.
fn check_for_sleep(
    last: &mut Option<SleepCheck>,
    now: Instant,
    thread: &impl ThreadStats,
) -> Option<Instant> {
    // A thread that has had a core for over 7/8 of the time since the last check is taken to be
    // awake, which spares the costly question. Little CPU time proves nothing: the kernel may just
    // have given its core to another.
    let cpu = thread.cpu_time()?;
    let busy = last.is_some_and(|last| cpu.saturating_sub(last.cpu) * 8 > (now - last.at) * 7);
    let asleep = !busy && thread.is_asleep()?;
    let check = match *last {
        // It has used no CPU between two checks that found it asleep, so this is the same sleep.
        Some(last) if asleep && last.asleep && last.cpu == cpu => last,
        _ => SleepCheck {
            at: now,
            cpu,
            asleep,
        },
    };
    *last = Some(check);
    asleep.then(|| check.at + SHORTEST_BLOCK)
}
