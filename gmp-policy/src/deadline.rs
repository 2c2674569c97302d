//! The earliest deadline first.

use std::sync::LazyLock;
use std::time::Instant;

use gmp_core::Runnable;
use gmp_core::policy::{G, Reason};

use crate::ranked::{Class, NO_CLASS, Ranked, Ranking, fixed_rank_policy, nanos};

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

fixed_rank_policy!(Deadline, ByDeadline);
