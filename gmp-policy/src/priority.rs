//! The highest priority first.

use gmp_core::Runnable;
use gmp_core::policy::{G, Reason};

use crate::ranked::{Class, Ranked, Ranking, fixed_rank_policy};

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

fixed_rank_policy!(Priority, ByPriority);
