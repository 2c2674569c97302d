//! The highest priority first.

use std::time::Duration;

use gmp_core::Runnable;
use gmp_core::policy::{DEFAULT_TIME_SLICE, G, Reason};

use crate::ranked::{Class, Ranked, Ranking, Tuning, ranked_policy};

/// Runs the G with the highest [priority](G::priority), and equals in turn: the `priority` preset.
///
/// A G that is spawned or woken preempts one of a lower priority, though not its own spawner. So
/// that none starves, the oldest G on each P gets one take in 61.
///
/// ```
/// let policy = gmp_policy::Priority::new().ageing(1000);
/// assert_eq!(gmp_core::Builder::new(policy).build()?.run(|| 6 * 7), 42);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Priority<T = Runnable>(Ranked<T, ByPriority>);

pub(crate) struct ByPriority;

impl<T: G> Ranking<T> for ByPriority {
    #[inline]
    fn class(&self, g: &T, _: Reason) -> Class {
        i32::MAX.abs_diff(g.priority()).into()
    }
}

ranked_policy!(Priority);

impl<T: G> Priority<T> {
    /// With the preset's settings.
    pub fn new() -> Self {
        Self(Ranked::new(ByPriority, Tuning::new(DEFAULT_TIME_SLICE, 61)))
    }

    /// How long a G may keep a P while its equals wait; 10 ms by default.
    #[must_use]
    pub fn time_slice(mut self, length: Duration) -> Self {
        self.0.tuning.slice = length;
        self
    }

    /// The oldest G on a P gets one take in this many; 61 by default. With 0 it can starve.
    #[must_use]
    pub fn ageing(mut self, takes: u64) -> Self {
        self.0.tuning.ageing = takes;
        self
    }

    /// Whether a G that becomes runnable stops a less urgent one, as it does by default.
    #[must_use]
    pub fn preempt(mut self, enabled: bool) -> Self {
        self.0.tuning.preempts = enabled;
        self
    }
}
