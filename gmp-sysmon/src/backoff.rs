//! How long the monitor sleeps between rounds: `delay` and `idle` in Go's `sysmon`.
//!
//! A short sleep finds a stuck worker soon, and a long one costs little CPU. So the monitor sleeps
//! briefly after a retake, since more tend to follow, and ever longer while nothing happens.

use std::time::Duration;

use crate::config::DEFAULT_TIME_SLICE;

pub(crate) const SHORTEST_SLEEP: Duration = Duration::from_micros(20);
/// With this, a slice is first seen at most one default slice after it began.
pub(crate) const LONGEST_SLEEP: Duration = DEFAULT_TIME_SLICE;
/// Rounds without a retake before the sleep starts to double.
const ROUNDS_BEFORE_BACKOFF: u32 = 50;
/// The most short sleeps that the monitor of an idle host takes before it parks.
const MOST_IDLE_SLEEPS: u32 = 8;

/// How much the host has to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Load {
    /// No P is in use.
    Idle,
    /// Something runs, and new work would start at once.
    Light,
    /// Work waits, or would have to.
    Full,
}

/// What one round found.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Round {
    pub(crate) load: Load,
    pub(crate) retook: bool,
    /// Every worker was sampled as idle.
    pub(crate) workers_idle: bool,
    /// The time left until the earliest deadline.
    pub(crate) due_in: Option<Duration>,
}

#[derive(Debug)]
pub(crate) struct Backoff {
    busy_sleep: Duration,
    /// The sleep under light load.
    delay: Duration,
    /// Rounds since the last retake or wake-up.
    quiet_rounds: u32,
    /// How many rounds in a row have found the host idle, since the monitor was last woken.
    idle_rounds: u32,
    /// How many of those are followed by a short sleep, and not by a park.
    idle_sleeps: u32,
    /// The sum of the sleeps since a worker was last seen to be anything but idle.
    workers_idle_for: Duration,
}

impl Backoff {
    pub(crate) fn new(busy_sleep: Duration) -> Self {
        Self {
            busy_sleep,
            delay: SHORTEST_SLEEP,
            quiet_rounds: 0,
            idle_rounds: 0,
            idle_sleeps: 0,
            workers_idle_for: Duration::ZERO,
        }
    }

    /// The sleep that follows `round`; `None` lasts until the monitor is woken.
    pub(crate) fn sleep_after(&self, round: Round) -> Option<Duration> {
        let delay = match round.load {
            _ if round.retook => SHORTEST_SLEEP,
            Load::Idle if self.idle_rounds >= self.idle_sleeps => return round.due_in,
            Load::Idle => self.busy_sleep,
            Load::Light => self.delay,
            // A host need not implement `is_idle`. It will then not wake us either, so we go on
            // looking, but ever more rarely: a task is found late by an eighth of the time idle.
            Load::Full if round.workers_idle => {
                let backed_off = (self.workers_idle_for / 8).min(LONGEST_SLEEP);
                self.delay.min(self.busy_sleep).max(backed_off)
            }
            // Go's monitor sleeps up to 10 ms here. Ours has to find calls that nobody announced.
            Load::Full => self.delay.min(self.busy_sleep),
        };
        Some(round.due_in.map_or(delay, |due_in| due_in.min(delay)))
    }

    /// Learns from the length of a park that the host ended. A host that is idle only for moments
    /// would pay to wake us for each, so short sleeps are cheaper. For any other, they are wasted.
    pub(crate) fn unparked(&mut self, after: Duration) {
        self.idle_sleeps = if after < self.busy_sleep {
            (self.idle_sleeps + 1).min(MOST_IDLE_SLEEPS)
        } else {
            self.idle_sleeps / 2
        };
    }

    /// Backs off, once the sleep that followed `round` is over.
    pub(crate) fn slept(&mut self, round: Round, woken: bool) {
        self.workers_idle_for = match self.sleep_after(round) {
            Some(sleep) if round.load == Load::Full && round.workers_idle && !woken => {
                self.workers_idle_for + sleep
            }
            _ => Duration::ZERO,
        };
        self.idle_rounds = match round.load {
            Load::Idle if !woken => self.idle_rounds.saturating_add(1),
            _ => 0,
        };
        self.quiet_rounds = self.quiet_rounds.saturating_add(1);
        if round.retook {
            (self.delay, self.quiet_rounds) = (SHORTEST_SLEEP, 0);
        } else if woken {
            // Sleeps this short need no waking, so the host is spared that cost for a while.
            (self.delay, self.quiet_rounds) = (self.busy_sleep, 0);
        } else if self.quiet_rounds > ROUNDS_BEFORE_BACKOFF {
            self.delay = (self.delay * 2).min(LONGEST_SLEEP);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BUSY: Duration = Duration::from_micros(400);

    fn round(load: Load) -> Round {
        Round {
            load,
            retook: false,
            workers_idle: false,
            due_in: None,
        }
    }

    fn sleeps(backoff: &mut Backoff, round: Round, count: usize) -> Vec<Option<u128>> {
        let next = |_| {
            let sleep = backoff.sleep_after(round);
            backoff.slept(round, false);
            sleep.map(|sleep| sleep.as_micros())
        };
        (0..count).map(next).collect()
    }

    #[test]
    fn backs_off_from_20_us_to_10_ms_until_a_retake() {
        let mut backoff = Backoff::new(BUSY);
        assert_eq!(sleeps(&mut backoff, round(Load::Light), 51), [Some(20); 51]);
        let doubling = [40, 80, 160, 320, 640, 1280, 2560, 5120, 10_000, 10_000];
        assert_eq!(
            sleeps(&mut backoff, round(Load::Light), 10),
            doubling.map(Some)
        );
        let retake = Round {
            retook: true,
            ..round(Load::Light)
        };
        assert_eq!(sleeps(&mut backoff, retake, 1), [Some(20)]);
        assert_eq!(sleeps(&mut backoff, round(Load::Light), 50), [Some(20); 50]);
    }

    #[test]
    fn waiting_work_and_deadlines_cut_the_back_off_short() {
        let mut backoff = Backoff::new(BUSY);
        sleeps(&mut backoff, round(Load::Light), 100);
        assert_eq!(backoff.sleep_after(round(Load::Full)), Some(BUSY));
        let due_in = Some(Duration::from_micros(123));
        assert_eq!(
            backoff.sleep_after(Round {
                due_in,
                ..round(Load::Light)
            }),
            due_in
        );
    }

    #[test]
    fn idle_workers_are_looked_at_ever_more_rarely_until_one_is_busy() {
        let mut backoff = Backoff::new(BUSY);
        let all_idle = Round {
            workers_idle: true,
            ..round(Load::Full)
        };
        let while_idle = sleeps(&mut backoff, all_idle, 200);
        assert!(while_idle.is_sorted());
        assert_eq!((while_idle[0], while_idle[199]), (Some(20), Some(10_000)));
        assert_eq!(sleeps(&mut backoff, round(Load::Full), 1), [Some(400)]);
        assert_eq!(sleeps(&mut backoff, all_idle, 5), [Some(400); 5]);
    }

    #[test]
    fn the_monitor_of_an_idle_host_parks_at_once_unless_its_parks_have_been_short() {
        let mut backoff = Backoff::new(BUSY);
        assert_eq!(sleeps(&mut backoff, round(Load::Idle), 1), [None]);
        let mut short_sleeps_after = |parks, length| {
            (0..parks).for_each(|_| backoff.unparked(length));
            backoff.slept(round(Load::Idle), true);
            let sleeps = sleeps(&mut backoff, round(Load::Idle), 20);
            sleeps.iter().position(Option::is_none)
        };
        assert_eq!(short_sleeps_after(1, BUSY / 2), Some(1));
        assert_eq!(short_sleeps_after(100, BUSY / 2), Some(8));
        assert_eq!(short_sleeps_after(4, 2 * BUSY), Some(0));
    }
}
