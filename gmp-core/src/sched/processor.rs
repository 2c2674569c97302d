//! A P: the half that anybody may read, and the half that its lease guards.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};

use crossbeam_utils::CachePadded;

use super::slice::Slice;
use super::timers::Timers;
use crate::context::{Kind, SlotCache};
use crate::counters::Tally;
use crate::diag::Buckets;
use crate::goroutine::{Claimed, Entry, EntryCell, Runnable};
use crate::policy::tuning::MIN_STALE;
use crate::policy::{Policy, Reason};
use crate::protocol::lease::{self, Lease};

pub(super) struct Processor<Pol: Policy<Runnable>> {
    pub(super) id: usize,
    pub(super) lease: Lease<Private<Pol>>,
    /// The G that runs next. A thief claims it where it lies, and leaves a stale
    /// entry, so the holder fills and empties the slot with plain stores.
    pub(super) next: EntryCell,
    pub(super) tally: Tally,
    pub(super) latency: Box<Buckets>,
    pub(super) remote: CachePadded<Pol::Remote>,
    pub(super) timers: CachePadded<Timers>,
}

pub(super) struct Private<Pol: Policy<Runnable>> {
    pub(super) queues: Pol::Local,
    /// Why the G in the run-next slot is runnable.
    pub(super) next_reason: Cell<Reason>,
    pub(super) slice: Slice,
    pub(super) slots: SlotCache,
    /// A G that was picked for this P, but that another M has to run.
    pub(super) reserved: Option<Claimed>,
    /// How many more queue entries may go stale before a sweep.
    pub(super) stale_allowance: usize,
}

impl<Pol: Policy<Runnable>> Processor<Pol> {
    pub(super) fn new(id: usize, policy: &Pol, slots: Kind) -> Self {
        let (queues, remote) = policy.add_processor(id);
        let private = Private {
            queues,
            next_reason: Cell::new(Reason::Woken),
            slice: Slice::default(),
            slots: SlotCache::new(slots),
            reserved: None,
            stale_allowance: MIN_STALE,
        };
        Self {
            id,
            lease: Lease::new(id, private),
            next: EntryCell::default(),
            tally: Tally::default(),
            latency: Buckets::new(),
            remote: remote.into(),
            timers: Timers::new().into(),
        }
    }

    /// The G in the run-next slot, unless it has been run already.
    #[inline]
    pub(super) fn peek_next(&self) -> Option<Entry> {
        self.next.get().filter(|g| !g.is_stale())
    }

    /// For the holder. Returns the G that this displaces, unless that one is stale.
    #[inline]
    pub(super) fn put_next(
        &self,
        g: Entry,
        reason: Reason,
        next_reason: &Cell<Reason>,
    ) -> Option<(Entry, Reason)> {
        let displaced = self.next.replace(g);
        let reason = next_reason.replace(reason);
        displaced.filter(|g| !g.is_stale()).map(|g| (g, reason))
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
        self.private.get()
    }
}

impl<Pol: Policy<Runnable>> DerefMut for Held<'_, Pol> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Private<Pol> {
        self.private.get_mut()
    }
}
