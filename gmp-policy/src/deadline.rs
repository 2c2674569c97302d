//! The earliest deadline first.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use gmp_core::Runnable;
use gmp_core::policy::{DEFAULT_TIME_SLICE, G, Reason};

use crate::ranked::{Class, NO_CLASS, Ranked, Ranking, Tuning, nanos, ranked_policy};

/// Runs the G with the earliest [deadline](G::deadline), and those without one last: the `deadline`
/// preset.
///
/// A G that is spawned or woken preempts one with a later deadline, though not its own spawner. So
/// that none starves, the oldest G on each P gets one take in 61.
///
/// ```
/// let runtime = gmp_core::Builder::new(gmp_policy::Deadline::new()).build()?;
/// assert_eq!(runtime.run(|| 6 * 7), 42);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Deadline<T = Runnable>(Ranked<T, ByDeadline>);

pub(crate) struct ByDeadline;

/// A class counts nanoseconds, from [`MIDDLE`] at this time. That covers 292 years either way.
static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
const MIDDLE: Class = 1 << 63;
const NEVER_DUE: Class = NO_CLASS - 1;

impl<T: G> Ranking<T> for ByDeadline {
    #[inline]
    fn class(&self, g: &T, _: Reason) -> Class {
        let Some(due) = g.deadline() else {
            return NEVER_DUE;
        };
        match due.checked_duration_since(*ORIGIN) {
            Some(after) => MIDDLE.saturating_add(nanos(after)).min(NEVER_DUE - 1),
            None => MIDDLE.saturating_sub(nanos(*ORIGIN - due)),
        }
    }
}

ranked_policy!(Deadline);

impl<T: G> Deadline<T> {
    /// With the preset's settings.
    pub fn new() -> Self {
        Self(Ranked::new(ByDeadline, Tuning::new(DEFAULT_TIME_SLICE, 61)))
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
