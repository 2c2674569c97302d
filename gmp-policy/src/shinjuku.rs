//! First come, first served, in very short slices.

use std::time::Duration;

use gmp_core::Runnable;
use gmp_core::policy::{G, Reason};

use crate::ranked::{Class, Ranked, Ranking, Tuning, ranked_policy};

/// Runs Gs in the order of their arrival, for 250 µs each at most: the `shinjuku` preset.
///
/// It follows the single-queue policy of Shinjuku (Kaffes et al., NSDI 2019). A short request ends
/// within its first slice, and so waits one slice for each long one ahead of it, and not for all of
/// that request. It needs to know nothing about either. The long ones pay with many switches.
///
/// Shinjuku has one queue and a core that dispatches from it. Here each P has a queue, and after
/// each slice a P takes a G from a peer that has more.
///
/// ```
/// use std::time::Duration;
///
/// let policy = gmp_policy::Shinjuku::new().time_slice(Duration::from_micros(500));
/// assert_eq!(gmp_core::Builder::new(policy).build()?.run(|| 6 * 7), 42);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Shinjuku<T = Runnable>(Ranked<T, ByArrival>);

pub(crate) struct ByArrival;

impl<T: G> Ranking<T> for ByArrival {
    #[inline]
    fn class(&self, _: &T, _: Reason) -> Class {
        0
    }
}

ranked_policy!(Shinjuku);

impl<T: G> Shinjuku<T> {
    /// With the preset's settings.
    pub fn new() -> Self {
        let mut tuning = Tuning::new(Duration::from_micros(250), 61);
        // No G outranks another, and a P looks at timers and the network after each slice.
        tuning.preempts = false;
        Self(Ranked::new(ByArrival, tuning))
    }

    /// How long a G may keep a P while others wait; 250 µs by default.
    #[must_use]
    pub fn time_slice(mut self, length: Duration) -> Self {
        self.0.tuning.slice = length;
        self
    }
}
