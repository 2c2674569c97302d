//! A multi-level feedback queue.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use gmp_core::Runnable;
use gmp_core::policy::{G, Reason, Start, Stop, StopReason};

use crate::ranked::{Class, Ranked, Ranking, Tuning, nanos, ranked_policy};

pub(crate) const MAX_LEVELS: u32 = 16;
/// Every G returns to the top level once in this time.
const BOOST_PERIOD: Duration = Duration::from_secs(1);

/// Runs first the Gs that have computed least of late: the `mlfq` preset.
///
/// A G begins at the top of four levels, with a slice of 1 ms. Each level has twice the slice of the
/// one above. A G goes down a level when its runs there add up to that slice, so yielding just in
/// time gains it nothing. Every second, all Gs begin again at the top.
///
/// A G that a timer, the network or a plain thread wakes preempts one of a lower level. The oldest G
/// on a P gets a turn once others have gone before it for 16 of the shortest slices.
///
/// ```
/// let policy = gmp_policy::Mlfq::new().levels(3);
/// assert_eq!(gmp_core::Builder::new(policy).build()?.run(|| 6 * 7), 42);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Mlfq<T = Runnable>(Ranked<T, ByLevel>);

/// A G's class is its level. Its [value](G::value) has a number of boosts in the upper half, and in
/// the lower the microseconds that it has run since that boost.
pub(crate) struct ByLevel {
    slice: Duration,
    levels: u32,
    origin: OnceLock<Instant>,
    boosts: AtomicU32,
}

impl ByLevel {
    pub(crate) fn new(slice: Duration, levels: u32) -> Self {
        Self {
            slice,
            levels,
            origin: OnceLock::new(),
            boosts: AtomicU32::new(0),
        }
    }

    /// The microseconds that `g` has run since the last boost.
    #[inline]
    fn used(&self, g: &impl G) -> u32 {
        let value = g.value();
        let is_recent = (value >> 32) as u32 == self.boosts.load(Relaxed);
        if is_recent { value as u32 } else { 0 }
    }

    #[inline(never)]
    fn add_run(&self, g: &impl G, stop: Stop) {
        let age = stop.now - *self.origin.get_or_init(|| stop.now);
        let boosts = (age.as_secs() / BOOST_PERIOD.as_secs()) as u32;
        if boosts > self.boosts.load(Relaxed) {
            self.boosts.fetch_max(boosts, Relaxed);
        }
        let ran = u32::try_from(stop.ran.as_micros()).unwrap_or(u32::MAX);
        g.set_value(u64::from(boosts) << 32 | u64::from(self.used(g).saturating_add(ran)));
    }
}

impl<T: G> Ranking<T> for ByLevel {
    const AGES_BY_TIME: bool = true;
    const PREEMPTS_FOR_EQUALS: bool = false;
    const JOINS_ANY_CLASS: bool = true;

    #[inline]
    fn class(&self, g: &T, reason: Reason) -> Class {
        if reason == Reason::Spawned || !g.has_started() {
            return 0;
        }
        let (used, slice) = (u64::from(self.used(g)) * 1000, nanos(self.slice).max(1));
        if used < slice {
            return 0;
        }
        // The levels above the nth take 2^n - 1 slices together.
        (used / slice + 1).ilog2().min(self.levels - 1).into()
    }

    /// A producer that was stopped by each G that it spawns or wakes would never fill a batch.
    #[inline]
    fn preempts(&self, level: Class, running: Class, waker: Option<Class>) -> bool {
        level < running && waker.is_none()
    }

    #[inline]
    fn running(&self, level: Class, _: Start, is_alone: bool) -> Option<Duration> {
        (level > 0 && !is_alone).then(|| self.slice.saturating_mul(1 << level))
    }

    #[inline]
    fn stopping(&self, g: &T, stop: Stop) {
        if !stop.ran.is_zero() && stop.reason != StopReason::Ended {
            self.add_run(g, stop);
        }
    }
}

ranked_policy!(Mlfq, levels);

impl<T: G> Mlfq<T> {
    /// With the preset's settings.
    pub fn new() -> Self {
        let tuning = Tuning::new(Duration::from_millis(1), 16);
        Self(Ranked::new(ByLevel::new(tuning.slice, 4), tuning))
    }

    /// The slice of the top level; 1 ms by default.
    #[must_use]
    pub fn time_slice(mut self, length: Duration) -> Self {
        (self.0.tuning.slice, self.0.ranking.slice) = (length, length);
        self
    }

    /// How many levels there are; 4 by default.
    ///
    /// # Panics
    /// If it is 0, or more than 16.
    #[must_use]
    #[track_caller]
    pub fn levels(mut self, levels: u32) -> Self {
        let is_valid = (1..=MAX_LEVELS).contains(&levels);
        assert!(is_valid, "`levels` must be 1 to {MAX_LEVELS}");
        self.0.ranking.levels = levels;
        self
    }
}
