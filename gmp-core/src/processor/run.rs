//! A P's record of its *runs*: which G holds it, and for how long.
//!
//! It is kept only if the policy tracks runs, or the program uses groups. `sched/runs.rs` has the
//! steps that change it.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU16, AtomicU64};
use std::time::{Duration, Instant};

use crate::goroutine::{GoroutineCell, GroupIndex, GroupRef};
use crate::policy::Tracking;
use crate::policy::tuning::{RUNS_PER_SAMPLE, SHORTEST_TIMED_RUN};

/// The most that a [`RunClock`] can save up: enough to time a burst of a thousand short runs.
const MOST_CREDIT: u64 = 1_000 * SHORTEST_TIMED_RUN.as_nanos() as u64;

/// The half that any thread may read. Only the P's holder writes it.
#[derive(Default)]
pub(crate) struct CurrentRun {
    /// The G that holds the P. It is cleared only once the policy has been told of the stop.
    pub(crate) goroutine: GoroutineCell,
    /// The group that the time from `since` on will be charged to.
    group: AtomicU16,
    /// The last reading of the clock, as timers count; or 0 while the clock is paused.
    since: AtomicU64,
    /// One more than the nanoseconds of the slice that the policy gave, or 0 if it gave none.
    slice: AtomicU64,
}

impl CurrentRun {
    pub(crate) fn slice(&self) -> Option<Duration> {
        let nanos = self.slice.load(Relaxed).checked_sub(1)?;
        Some(Duration::from_nanos(nanos))
    }

    #[inline]
    pub(crate) fn set_slice(&self, slice: Option<Duration>) {
        let encode = |slice: Duration| u64::try_from(slice.as_nanos() + 1).unwrap_or(u64::MAX);
        self.slice.store(slice.map_or(0, encode), Relaxed);
    }

    #[inline]
    pub(crate) fn since(&self) -> Option<u64> {
        Some(self.since.load(Relaxed)).filter(|&since| since != 0)
    }

    #[inline]
    pub(crate) fn set_since(&self, since: Option<u64>) {
        self.since.store(since.unwrap_or(0), Relaxed);
    }

    /// Call it after `set_since`, so that no reader takes one group's time for another's.
    #[inline]
    pub(crate) fn set_group(&self, group: GroupIndex) {
        self.group.store(group.0, Release);
    }

    /// Whether the group that runs, or ran last, has a cap.
    pub(crate) fn is_capped(&self) -> bool {
        // Pairs with `set_group`.
        let group = GroupIndex(self.group.load(Acquire));
        group.info().cap().is_some()
    }

    /// The nanoseconds up to `now` that the P has yet to charge to `group`.
    pub(crate) fn uncharged(&self, group: GroupIndex, now: u64) -> u64 {
        // Pairs with `set_group`.
        let since = (self.group.load(Acquire) == group.0).then(|| self.since());
        since.flatten().map_or(0, |since| now.saturating_sub(since))
    }
}

/// The holder's half, which decides when the time is read.
///
/// A reading costs as much as a switch, so they are rationed by a token bucket. Time that passes
/// earns credit, and each reading spends [`SHORTEST_TIMED_RUN`] of it. While there is credit, every
/// run is timed. So a few long runs pay for timing the short ones between them, and only a P that
/// does little but switch has to sample.
pub(crate) struct RunClock {
    /// The group that the time since the last reading belongs to. It is `None` while the clock is
    /// paused, because the P is idle, spins, or moves between Ms.
    pub(crate) group: Option<GroupRef>,
    /// The last reading.
    pub(crate) read_at: Instant,
    /// The coarse clock at that reading.
    coarse_millis: u64,
    /// Whether a run has stopped since that reading.
    pub(crate) has_untimed_runs: bool,
    /// How many more may stop without one.
    skips_left: u32,
    /// In nanoseconds.
    credit: u64,
}

impl RunClock {
    pub(super) fn new() -> Self {
        Self {
            group: None,
            read_at: Instant::now(),
            coarse_millis: 0,
            has_untimed_runs: false,
            skips_left: 0,
            credit: MOST_CREDIT,
        }
    }

    #[inline]
    pub(crate) fn is_timing(&self, group: GroupIndex) -> bool {
        self.group.as_ref().map(GroupRef::index) == Some(group)
    }

    /// Lets the run that has just stopped go untimed, if it may.
    #[inline]
    pub(crate) fn skip(&mut self, coarse_millis: u64) -> bool {
        // If the coarse clock has moved, this run may be a long one among the short ones.
        let skips = self.skips_left != 0 && self.coarse_millis == coarse_millis;
        if skips {
            self.skips_left -= 1;
            self.has_untimed_runs = true;
        }
        skips
    }

    /// Takes `now` as a reading, and returns how much time has passed since the last.
    #[inline]
    pub(crate) fn read(
        &mut self,
        now: Instant,
        coarse_millis: u64,
        tracking: Tracking,
    ) -> Duration {
        let passed = now - std::mem::replace(&mut self.read_at, now);
        let earned = (passed.as_nanos() as u64).min(MOST_CREDIT);
        let left = (self.credit + earned).checked_sub(SHORTEST_TIMED_RUN.as_nanos() as u64);
        self.credit = left.unwrap_or(0).min(MOST_CREDIT);
        let times_next = left.is_some() || tracking == Tracking::Exact;
        self.skips_left = if times_next { 0 } else { RUNS_PER_SAMPLE - 1 };
        self.coarse_millis = coarse_millis;
        self.has_untimed_runs = false;
        passed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHORT: Duration = Duration::from_nanos(30);

    /// The time that each of these runs is given, by a clock that has used up its first credit.
    /// `ticks` says whether a monitor moves the coarse clock.
    fn timed(runs: &[Duration], tracking: Tracking, ticks: bool) -> Vec<Duration> {
        let mut clock = RunClock::new();
        clock.credit = 0;
        let (start, mut passed) = (clock.read_at, Duration::ZERO);
        let time = |&run: &Duration| {
            passed += run;
            let millis = if ticks { passed.as_millis() as u64 } else { 0 };
            if clock.skip(millis) {
                return Duration::ZERO;
            }
            clock.read(start + passed, millis, tracking)
        };
        runs.iter().map(time).collect()
    }

    #[test]
    fn short_runs_are_timed_together_and_no_time_is_lost() {
        let runs = [SHORT; 1 + 100 * RUNS_PER_SAMPLE as usize];
        let times = timed(&runs, Tracking::Sampled, false);
        assert_eq!(times.iter().filter(|time| !time.is_zero()).count(), 101);
        assert_eq!(times.iter().sum::<Duration>(), runs.iter().sum());
        assert_eq!(timed(&runs, Tracking::Exact, false), runs);
    }

    #[test]
    fn long_runs_pay_for_timing_the_short_ones_between_them() {
        let round = [&[Duration::from_micros(500)][..], &[SHORT; 200]].concat();
        let runs = round.repeat(10);
        assert_eq!(timed(&runs, Tracking::Sampled, false), runs);
    }

    #[test]
    fn the_coarse_clock_gives_away_a_long_run_among_the_untimed() {
        let long = Duration::from_millis(2);
        let runs = [SHORT, SHORT, long, SHORT];
        assert_eq!(timed(&runs, Tracking::Sampled, true)[2], SHORT + long);
        assert_eq!(timed(&runs, Tracking::Sampled, false)[2], Duration::ZERO);
    }
}
