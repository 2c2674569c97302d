//! The ranked policy that a spec names.

use gmp_core::policy::G;

use super::{Ranked, Tuning};
use crate::deadline::ByDeadline;
use crate::fair::{ByShare, GroupQueue};
use crate::mlfq::ByLevel;
use crate::priority::ByPriority;
use crate::shinjuku::ByArrival;

/// The values of the `global` key, other than `fifo`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RankBy {
    Priority,
    Deadline,
    Fair,
    Mlfq,
    Shinjuku,
}

#[allow(clippy::large_enum_variant, reason = "there is one for each runtime")]
pub(crate) enum AnyRanked<T> {
    Priority(Ranked<T, ByPriority>),
    Deadline(Ranked<T, ByDeadline>),
    Fair(Ranked<T, ByShare, GroupQueue<T>>),
    Mlfq(Ranked<T, ByLevel>),
    Shinjuku(Ranked<T, ByArrival>),
}

impl<T: G> AnyRanked<T> {
    pub(crate) fn new(rank_by: RankBy, tuning: Tuning, levels: u32) -> Self {
        match rank_by {
            RankBy::Priority => Self::Priority(Ranked::new(ByPriority, tuning)),
            RankBy::Deadline => Self::Deadline(Ranked::new(ByDeadline, tuning)),
            RankBy::Fair => Self::Fair(Ranked::new(ByShare::new(tuning.slice), tuning)),
            RankBy::Mlfq => Self::Mlfq(Ranked::new(ByLevel::new(tuning.slice, levels), tuning)),
            RankBy::Shinjuku => Self::Shinjuku(Ranked::new(ByArrival, tuning)),
        }
    }
}

/// Evaluates `$body` with `$ranked` bound to the [`Ranked`] inside an [`AnyRanked`].
macro_rules! with_ranked {
    ($any:expr, |$ranked:ident| $body:expr) => {
        match $any {
            AnyRanked::Priority($ranked) => $body,
            AnyRanked::Deadline($ranked) => $body,
            AnyRanked::Fair($ranked) => $body,
            AnyRanked::Mlfq($ranked) => $body,
            AnyRanked::Shinjuku($ranked) => $body,
        }
    };
}

pub(crate) use with_ranked;
