//! What a ranked policy decides for itself.

use std::time::{Duration, Instant};

use gmp_core::policy::{G, GroupInfo, Reason, Start, Stop};

use super::list::{Ageing, Entry, RankedList, Taken};

/// What a [`Ranking`] makes of a G, such as its priority or its level. Gs of one class take turns.
/// It is never [`NO_CLASS`].
pub(crate) type Class = u64;

/// Stands for an empty queue, or for a P that runs nothing.
pub(crate) const NO_CLASS: Class = Class::MAX;

/// Which Gs are urgent. [`Ranked`](super::Ranked) does the rest.
pub(crate) trait Ranking<T: G>: Sized + Send + Sync + 'static {
    /// Whether ageing counts the slices' worth of time in which the oldest G was overtaken, and not
    /// the takes. Then a hog does not get a whole slice for every few short runs of other Gs.
    const AGES_BY_TIME: bool = false;

    /// Whether the order of the classes changes while their Gs are queued.
    const IS_DYNAMIC: bool = false;

    /// Whether a G ever [preempts](Self::preempts) when one of its own class has woken it.
    const PREEMPTS_FOR_EQUALS: bool = true;

    /// Whether `join` switches straight between parent and child whatever their classes, since they
    /// share one slice.
    const JOINS_ANY_CLASS: bool = false;

    /// The class of a G that is runnable for this reason.
    fn class(&self, g: &T, reason: Reason) -> Class;

    /// Is shown each G before its class is first used, unless that class is the one that its P ran
    /// last.
    #[inline]
    fn meet(&self, _g: &T) {}

    /// Whether a G of `class` is so much more urgent that it should not wait for one of `other`.
    #[inline]
    fn outranks(&self, class: Class, other: Class) -> bool {
        class < other
    }

    /// Whether a G of `class` should stop a `running` one. `waker` is the class of the G that has
    /// spawned or woken it, unless that was a timer, the network or a plain thread.
    #[inline]
    fn preempts(&self, class: Class, running: Class, _waker: Option<Class>) -> bool {
        self.outranks(class, running)
    }

    /// Whether Gs of this class may not run for now.
    #[inline]
    fn is_held(&self, _class: Class) -> bool {
        false
    }

    /// Tells it the time, if it needs that to release a class.
    #[inline]
    fn advance(&self, _now: impl FnOnce() -> Instant) {}

    /// Returns the slice of a run. `is_alone` says that no other G waits on its P.
    #[inline]
    fn running(&self, _class: Class, _start: Start, _is_alone: bool) -> Option<Duration> {
        None
    }

    #[inline]
    fn stopping(&self, _g: &T, _stop: Stop) {}

    /// `was_alone` is what the slice began with, and `procs` the number of Ps.
    #[inline]
    fn charge(&self, _group: &GroupInfo, _ran: Duration, _was_alone: bool, _procs: usize) {}

    fn shutting_down(&self) {}
}

/// One P's Gs, in the order of the ranking `R`.
pub(crate) trait Queue<T, R>: Default + Send + 'static {
    fn len(&self) -> usize;

    /// The class that is next by rank, of those that are not held.
    fn first(&mut self, ranking: &R) -> Option<Class>;

    fn push(&mut self, entry: Entry<T>, ranking: &R);

    /// Takes a G that is not held. It may be stale.
    fn pop(&mut self, ageing: Ageing, ranking: &R) -> Option<Taken<T>>;

    /// The earliest time at which one of its Gs is no longer held.
    fn throttled_until(&mut self, _ranking: &R) -> Option<Instant> {
        None
    }

    /// Drops the stale entries.
    fn sweep(&mut self);

    /// Empties it, of held Gs too.
    fn drain(&mut self) -> Vec<T>;
}

impl<T: G, R> Queue<T, R> for RankedList<T> {
    #[inline]
    fn len(&self) -> usize {
        self.len()
    }

    #[inline(always)]
    fn first(&mut self, _: &R) -> Option<Class> {
        Self::first(self)
    }

    #[inline(always)]
    fn push(&mut self, entry: Entry<T>, _: &R) {
        self.push(entry);
    }

    #[inline(always)]
    fn pop(&mut self, ageing: Ageing, _: &R) -> Option<Taken<T>> {
        self.pop(ageing)
    }

    fn sweep(&mut self) {
        self.sweep();
    }

    fn drain(&mut self) -> Vec<T> {
        self.drain().collect()
    }
}
