//! Shares of the CPU between groups.

mod groups;
mod queue;

use std::time::{Duration, Instant};

use gmp_core::Runnable;
use gmp_core::policy::{G, GroupInfo, Reason, Start, StartReason};

use self::groups::Groups;
pub(crate) use self::queue::GroupQueue;
use crate::ranked::{Class, Ranked, Ranking, Tuning, ranked_policy};

/// Shares the CPU between [groups](G::group) by their weights, however many Gs each has: the `fair`
/// preset.
///
/// As in Linux's EEVDF, a group's *virtual run time* grows by the time that its Gs run, on any P,
/// divided by its weight. The group with the least runs next, for a slice of 3 ms. One that had no
/// work is owed four slices at most, so its share has gone to the others, and it is served first
/// when it wakes. All groups ask for the same slice, so there are no virtual deadlines.
///
/// - A group of a higher [priority](GroupInfo::priority) goes first, whatever the weights. Those
///   below it get about one slice in 64. A G's own priority plays no part.
/// - A group that has reached its [cap](GroupInfo::cap) waits, even while Ps are idle.
/// - Within a group, Gs that are new or have waited go before those that yield or use up their
///   slices. Those get one slice in five at least.
///
/// ```
/// let runtime = gmp_core::Builder::new(gmp_policy::Fair::new()).build()?;
/// assert_eq!(runtime.run(|| 6 * 7), 42);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Fair<T = Runnable>(Ranked<T, ByShare, GroupQueue<T>>);

/// A G's class is twice the index of its group, plus one if it only computes.
pub(crate) struct ByShare(Groups);

#[inline]
fn group_of(class: Class) -> usize {
    (class / 2) as usize
}

impl ByShare {
    pub(crate) fn new(slice: Duration) -> Self {
        Self(Groups::new(slice))
    }
}

impl<T: G> Ranking<T> for ByShare {
    const AGES_BY_TIME: bool = true;
    const IS_DYNAMIC: bool = true;
    const PREEMPTS_FOR_EQUALS: bool = false;

    #[inline]
    fn class(&self, g: &T, reason: Reason) -> Class {
        let computes = matches!(reason, Reason::Yielded | Reason::Preempted);
        2 * g.group().index() as Class + Class::from(computes)
    }

    #[inline]
    fn meet(&self, g: &T) {
        self.0.read_settings(g.group());
    }

    #[inline]
    fn outranks(&self, class: Class, other: Class) -> bool {
        if group_of(class) == group_of(other) {
            return class < other;
        }
        self.0.is_owed_more(group_of(class), group_of(other))
    }

    /// A G that its own group has woken can wait for its waker's P, which is as a rule about to be
    /// free. And a producer that was stopped by each consumer would never fill a batch.
    #[inline]
    fn preempts(&self, class: Class, running: Class, waker: Option<Class>) -> bool {
        let is_own_work = waker.map(group_of) == Some(group_of(class));
        !is_own_work && Ranking::<T>::outranks(self, class, running)
    }

    #[inline]
    fn is_held(&self, class: Class) -> bool {
        self.0.is_held(group_of(class))
    }

    #[inline]
    fn advance(&self, now: impl FnOnce() -> Instant) {
        self.0.advance(now);
    }

    #[inline]
    fn running(&self, class: Class, start: Start, is_alone: bool) -> Option<Duration> {
        let (groups, index) = (&self.0, group_of(class));
        // A group that is alone can go on for long without a search, and the clock must keep up.
        if start.reason == StartReason::Picked || is_alone {
            groups.note_pick(index);
        }
        if groups.is_capped(index) {
            let may_run = groups.begin_capped_run(index, start.now);
            return Some(if may_run {
                groups.slice
            } else {
                Duration::ZERO
            });
        }
        (!is_alone).then_some(groups.slice)
    }

    #[inline]
    fn charge(&self, group: &GroupInfo, ran: Duration, was_alone: bool, procs: usize) {
        // A G may overrun its slice for as long as no other wants the P, and owes nothing for that.
        let owed = if was_alone {
            ran.min(self.0.slice.saturating_mul(2))
        } else {
            ran
        };
        // A cap that was set during this run must not be paid for from its start, which may be long ago.
        if self.0.is_capped(group.index()) {
            self.0.charge_cap(group, ran, procs);
        }
        self.0.charge(group, owed);
    }

    fn shutting_down(&self) {
        self.0.release_all();
    }
}

ranked_policy!(Fair);

impl<T: G> Fair<T> {
    /// With the preset's settings.
    pub fn new() -> Self {
        let tuning = Tuning::new(Duration::from_millis(3), 4);
        Self(Ranked::new(ByShare::new(tuning.slice), tuning))
    }

    /// How long a G may keep a P while others wait; 3 ms by default.
    #[must_use]
    pub fn time_slice(mut self, length: Duration) -> Self {
        (self.0.tuning.slice, self.0.ranking.0.slice) = (length, length);
        self
    }

    /// Whether a G that becomes runnable stops one that is owed less, as it does by default.
    #[must_use]
    pub fn preempt(mut self, enabled: bool) -> Self {
        self.0.tuning.preempts = enabled;
        self
    }
}
