//! A G on its way to an M.

use std::fmt;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64};

use super::{Goroutine, Options, Stack, task};
use crate::context::Slot;
use crate::host::with_runtime;
use crate::join::Aborted;
use crate::policy::Reason;
use crate::protocol::status::{Ticket, Wait};
use crate::sched::Thread;

/// A G and a ticket for it. It has no destructor, so it moves in two registers.
#[must_use = "the G may never run again"]
pub(crate) struct Entry {
    pub(super) goroutine: &'static Goroutine,
    pub(super) ticket: Ticket,
}

impl Entry {
    #[inline]
    pub(crate) fn open(goroutine: &'static Goroutine, ticket: Ticket) -> Self {
        assert!(ticket != Ticket::SOLE, "a sole ticket was copied");
        Self { goroutine, ticket }
    }

    /// The entry of a G that `wake` found waiting.
    #[inline]
    pub(crate) fn wake(goroutine: &'static Goroutine) -> Option<Self> {
        let ticket = goroutine.status.wake()?;
        Some(Self { goroutine, ticket })
    }

    #[inline]
    pub(crate) fn wake_for_me(goroutine: &'static Goroutine) -> Option<Self> {
        let ticket = goroutine.status.wake_for_me()?;
        Some(Self { goroutine, ticket })
    }

    pub(crate) fn end_wait(goroutine: &'static Goroutine, wait: Wait) -> Option<Self> {
        let ticket = goroutine.status.end_wait(wait)?;
        Some(Self { goroutine, ticket })
    }

    #[inline]
    pub(crate) fn goroutine(&self) -> &'static Goroutine {
        self.goroutine
    }

    #[inline]
    pub(crate) fn is_stale(&self) -> bool {
        !self.goroutine.status.honours(self.ticket)
    }

    /// Whether the G has only just stopped running, as after a yield.
    #[inline]
    pub(crate) fn is_warm(&self) -> bool {
        self.ticket == Ticket::SOLE
    }

    /// Makes the G ours, unless this entry is stale.
    #[inline(always)]
    pub(crate) fn claim(self) -> Option<Claimed> {
        (self.goroutine.status.claim(self.ticket)).then_some(Claimed(self.goroutine))
    }

    /// Queues the G from a thread that holds none of its runtime's Ps.
    #[cold]
    pub(crate) fn send_to_runtime(self, reason: Reason) {
        with_runtime(self.goroutine.runtime_id(), |r| r.ready(self, reason));
    }
}

/// An entry that one thread writes, and that any thread may try to claim.
///
/// A reader may see the halves of two entries. Two Gs often have the same serial
/// number, so the ticket is stored under its G's [`seal`], and is void with another.
#[derive(Default)]
pub(crate) struct EntryCell {
    goroutine: AtomicPtr<Goroutine>,
    /// Never sole. It stays when the cell is emptied.
    ticket: AtomicU64,
}

impl EntryCell {
    #[inline]
    pub(crate) fn get(&self) -> Option<Entry> {
        // SAFETY: it is null, or was made from a `'static` reference.
        let goroutine = unsafe { self.goroutine.load(Acquire).as_ref() }?;
        let ticket = Ticket(self.ticket.load(Relaxed) ^ seal(goroutine));
        Some(Entry { goroutine, ticket })
    }

    #[inline]
    pub(crate) fn take(&self) -> Option<Entry> {
        let entry = self.get()?;
        self.goroutine.store(ptr::null_mut(), Relaxed);
        Some(entry)
    }

    #[inline]
    pub(crate) fn replace(&self, entry: Entry) -> Option<Entry> {
        let Entry { goroutine, ticket } = entry;
        let ticket = match ticket {
            Ticket::SOLE => open_up(goroutine),
            open => open,
        };
        let before = self.get();
        self.ticket.store(ticket.0 ^ seal(goroutine), Relaxed);
        // Pairs with `get`, so that no reader sees the initial ticket.
        (self.goroutine).store(ptr::from_ref(goroutine).cast_mut(), Release);
        before
    }

    /// A number that nearly always differs after a `replace`.
    pub(crate) fn stamp(&self) -> u64 {
        self.ticket.load(Relaxed)
    }
}

/// Spreads the address over a ticket's serial number. A record is aligned, so the
/// low bits, which tell a sole ticket from an open one, are zero.
#[inline]
fn seal(goroutine: &Goroutine) -> u64 {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    (ptr::from_ref(goroutine).addr() as u64).wrapping_mul(GOLDEN_RATIO)
}

#[cold]
fn open_up(goroutine: &Goroutine) -> Ticket {
    goroutine.status.claim(Ticket::SOLE);
    goroutine.status.offer()
}

/// What an M must do to run a G.
pub(crate) enum Placement {
    /// Find it a slot.
    Unstarted(Claimed),
    /// Resume this slot.
    Anywhere(Slot),
    /// Ask [`Claimed::thread`] which M must run it.
    Bound(Claimed),
}

/// A G whose ticket we have claimed, and that nobody else can run.
#[must_use = "a claimed G that is dropped never runs again"]
pub(crate) struct Claimed(&'static Goroutine);

impl Claimed {
    #[inline]
    pub(crate) fn goroutine(&self) -> &'static Goroutine {
        self.0
    }

    #[inline]
    pub(crate) fn options(&self) -> Option<&Options> {
        // SAFETY: the claim makes the G ours.
        unsafe { self.0.options() }
    }

    /// Makes it runnable again.
    #[inline]
    pub(crate) fn into_entry(self) -> Entry {
        Entry {
            goroutine: self.0,
            ticket: self.0.status.requeue(),
        }
    }

    #[inline]
    pub(crate) fn place(self, processor: usize) -> Placement {
        match self.stack() {
            Stack::Left(_) => Placement::Anywhere(self.into_slot(processor)),
            Stack::Unstarted(_) => Placement::Unstarted(self),
            _ => Placement::Bound(self),
        }
    }

    #[inline]
    pub(crate) fn prefetch(&self) {
        if let Stack::Left(slot) = self.stack() {
            slot.prefetch();
        }
    }

    /// The M that must run it, if any, and whether that M is suspended.
    pub(crate) fn thread(&self) -> Option<(Arc<Thread>, bool)> {
        match self.stack() {
            Stack::Locked(slot) => Some((slot.tenant().thread.borrow().clone()?, false)),
            Stack::Under(thread) => Some((Arc::clone(thread), true)),
            _ => None,
        }
    }

    /// Leaves the G to the suspended M that stands on its stack.
    pub(crate) fn leave_to_its_thread(self, processor: usize) {
        let stack = self.take_stack(processor);
        assert!(matches!(stack, Stack::Under(_)), "not suspended");
    }

    /// Takes up a started G where it left off.
    #[inline]
    pub(crate) fn into_slot(self, processor: usize) -> Slot {
        match self.take_stack(processor) {
            Stack::Left(slot) | Stack::Locked(slot) => slot,
            _ => unreachable!("resumed a G that left no slot"),
        }
    }

    /// Puts a G that has not started on a vacant slot.
    #[inline]
    pub(crate) fn move_into(self, slot: &Slot, processor: usize) {
        let goroutine = self.0;
        match self.take_stack(processor) {
            Stack::Unstarted(body) => slot.tenant().move_in(goroutine, body),
            _ => unreachable!("a G started twice"),
        }
    }

    /// Ends a G that has not started. This drops its closure, which is user code.
    pub(crate) fn cancel(self, why: Aborted) {
        let goroutine = self.0;
        let Stack::Unstarted(body) = self.take_stack(0) else {
            unreachable!("cancelled a G that had started");
        };
        // SAFETY: the G is ours, and this is its body.
        unsafe { task::cancel(goroutine, body, why) };
    }

    #[inline]
    fn stack(&self) -> &Stack {
        // SAFETY: the claim makes the cell ours.
        unsafe { &*self.0.stack.get() }
    }

    #[inline]
    fn take_stack(self, processor: usize) -> Stack {
        // SAFETY: the claim makes the cell ours.
        let stack = unsafe { self.0.stack.get().replace(Stack::InUse) };
        self.0.hints.ran_on(processor);
        stack
    }
}

impl fmt::Display for Claimed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.describe(self.options(), f)
    }
}
