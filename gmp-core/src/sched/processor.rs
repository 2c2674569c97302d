//! A P: the half that anybody may read, and the half that its lease guards.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;

use super::registry::Registry;
use super::slice::Slice;
use super::timers::Timers;
use crate::context::{Kind, SlotCache};
use crate::counters::Tally;
use crate::goroutine::{Claimed, Runnable};
use crate::policy::{G, Policy, Reason};
use crate::protocol::lease::{self, Lease, Loan};

pub(super) struct Processor<Pol: Policy<Runnable>> {
    pub(super) id: usize,
    pub(super) lease: Lease<Private<Pol>>,
    /// Odd while the run-next slot is full; grows with each change to it.
    next_stamp: AtomicU64,
    pub(super) registry: Registry,
    pub(super) tally: Tally,
    pub(super) remote: CachePadded<Pol::Remote>,
    pub(super) timers: CachePadded<Timers>,
}

pub(super) struct Private<Pol: Policy<Runnable>> {
    pub(super) queues: Pol::Local,
    pub(super) next: RunNext,
    pub(super) slice: Slice,
    pub(super) slots: SlotCache,
    /// A G that was picked for this P, but that another M has to run.
    pub(super) reserved: Option<Claimed>,
    /// How many more queue entries may go stale before a sweep.
    pub(super) stale_allowance: usize,
    /// Gs that have ended here and that a registry may still hold.
    pub(super) exits: usize,
}

impl<Pol: Policy<Runnable>> Processor<Pol> {
    pub(super) fn new(id: usize, policy: &Pol, slots: Kind) -> Self {
        let (queues, remote) = policy.add_processor(id);
        Self {
            id,
            lease: Lease::new(Private {
                queues,
                next: RunNext(Cell::new(None)),
                slice: Slice::default(),
                slots: SlotCache::new(slots),
                reserved: None,
                stale_allowance: 0,
                exits: 0,
            }),
            next_stamp: AtomicU64::new(0),
            registry: Registry::default(),
            tally: Tally::default(),
            remote: remote.into(),
            timers: Timers::new().into(),
        }
    }

    pub(super) fn acquire(&self) -> Held<'_, Pol> {
        Held {
            shared: self,
            private: self.lease.acquire(),
        }
    }

    #[inline]
    pub(super) fn reclaim(&self, loan: Loan) -> Option<Held<'_, Pol>> {
        let private = self.lease.reclaim(loan)?;
        Some(Held {
            shared: self,
            private,
        })
    }

    #[inline]
    pub(super) fn next_stamp(&self) -> u64 {
        self.next_stamp.load(Relaxed)
    }

    #[inline]
    pub(super) fn has_next(&self) -> bool {
        self.next_stamp() % 2 == 1
    }

    /// Takes the run-next G of a P whose M is busy, if `stamp` is still current.
    pub(super) fn rob_next(&self, stamp: u64) -> Option<Runnable> {
        if self.next_stamp() != stamp {
            return None;
        }
        let robbed = self.lease.visit(|private| private.next.take(self));
        robbed.flatten().map(|(g, _)| g)
    }
}

/// The G that a P runs next. It is private, so filling and emptying it takes no
/// atomic read-modify-write; a thief pays instead, with a visit.
pub(super) struct RunNext(Cell<Option<(Runnable, Reason)>>);

impl RunNext {
    /// Returns the G that this displaces, unless that one is stale.
    #[inline]
    pub(super) fn put<Pol: Policy<Runnable>>(
        &self,
        p: &Processor<Pol>,
        g: Runnable,
        reason: Reason,
    ) -> Option<(Runnable, Reason)> {
        p.next_stamp.store((p.next_stamp() + 2) | 1, Relaxed);
        let displaced = self.0.replace(Some((g, reason)));
        displaced.filter(|(g, _)| !g.is_stale())
    }

    #[inline]
    pub(super) fn take<Pol: Policy<Runnable>>(
        &self,
        p: &Processor<Pol>,
    ) -> Option<(Runnable, Reason)> {
        let next = self.0.take()?;
        p.next_stamp.store(p.next_stamp() + 1, Relaxed);
        Some(next)
    }
}

/// A P that this M holds, and that nobody can take from it.
#[must_use = "a P that is neither lent nor released is lost"]
pub(super) struct Held<'s, Pol: Policy<Runnable>> {
    pub(super) shared: &'s Processor<Pol>,
    pub(super) private: lease::Held<'s, Private<Pol>>,
}

impl<Pol: Policy<Runnable>> Deref for Held<'_, Pol> {
    type Target = Private<Pol>;

    #[inline]
    fn deref(&self) -> &Private<Pol> {
        &self.private
    }
}

impl<Pol: Policy<Runnable>> DerefMut for Held<'_, Pol> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Private<Pol> {
        &mut self.private
    }
}
