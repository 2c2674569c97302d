//! A G on its way to an M.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::{Goroutine, LeftStack, NO_PROCESSOR};
use crate::context::Slot;
use crate::join::Aborted;
use crate::policy::{G, Reason};
use crate::protocol::status::Ticket;
use crate::sched::Thread;

/// The live runtime's [`G`]: the right to run a goroutine once.
pub struct Runnable {
    /// `None` only while the value is being taken apart.
    goroutine: Option<Arc<Goroutine>>,
    ticket: Ticket,
}

impl Runnable {
    #[inline]
    pub(crate) fn new(goroutine: Arc<Goroutine>, ticket: Ticket) -> Self {
        Self {
            goroutine: Some(goroutine),
            ticket,
        }
    }

    #[inline]
    pub(crate) fn goroutine(&self) -> &Arc<Goroutine> {
        self.goroutine.as_ref().expect("full until consumed")
    }

    /// Gives up the entry without giving the G back to its runtime.
    #[inline]
    pub(crate) fn discard(mut self) -> Arc<Goroutine> {
        self.goroutine.take().expect("full until consumed")
    }

    /// Makes the G ours, unless this entry is stale.
    #[inline]
    pub(crate) fn claim(self) -> Option<Claimed> {
        let ticket = self.ticket;
        let goroutine = self.discard();
        goroutine.status.claim(ticket).then(|| Claimed {
            goroutine,
            started: ticket != Ticket::FIRST,
        })
    }

    /// Queues the G from a thread that holds none of its runtime's Ps.
    pub(crate) fn send_to_runtime(self, reason: Reason) {
        let anchor = Arc::clone(&self.goroutine().anchor);
        anchor.call(|runtime| runtime.ready(self, reason));
    }
}

impl G for Runnable {
    fn id(&self) -> u64 {
        self.goroutine().id
    }

    fn priority(&self) -> i32 {
        self.goroutine().options.as_ref().map_or(0, |o| o.priority)
    }

    fn deadline(&self) -> Option<Instant> {
        self.goroutine().options.as_ref()?.deadline
    }

    fn last_processor(&self) -> Option<usize> {
        let p = self.goroutine().last_processor.load(Relaxed);
        (p != NO_PROCESSOR).then_some(p as usize)
    }

    fn has_started(&self) -> bool {
        self.ticket != Ticket::FIRST
    }

    #[inline]
    fn is_stale(&self) -> bool {
        !self.goroutine().status.honours(self.ticket)
    }
}

impl Drop for Runnable {
    #[inline]
    fn drop(&mut self) {
        if let Some(goroutine) = self.goroutine.take()
            && goroutine.status.honours(self.ticket)
        {
            give_back(&goroutine, self.ticket);
        }
    }
}

#[cold]
fn give_back(goroutine: &Arc<Goroutine>, ticket: Ticket) {
    let entry = || Runnable::new(Arc::clone(goroutine), ticket);
    goroutine.anchor.call(|runtime| runtime.adopt(entry()));
}

impl fmt::Debug for Runnable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Runnable({})", self.goroutine())
    }
}

/// Which M must run a G.
pub(crate) enum Binding {
    Free,
    Locked(Arc<Thread>),
    Suspended(Arc<Thread>),
}

/// A G whose ticket we have claimed, and that nobody else can run.
#[must_use = "a claimed G that is dropped never runs again"]
pub(crate) struct Claimed {
    goroutine: Arc<Goroutine>,
    started: bool,
}

impl Claimed {
    #[inline]
    pub(crate) fn goroutine(&self) -> &Goroutine {
        &self.goroutine
    }

    #[inline]
    pub(crate) fn has_started(&self) -> bool {
        self.started
    }

    #[inline]
    pub(crate) fn binding(&self) -> Binding {
        // SAFETY: the claim makes the cell ours.
        match unsafe { &*self.goroutine.stack.get() } {
            None => Binding::Free,
            Some(LeftStack::Slot(slot)) => match &*slot.tenant().thread.borrow() {
                None => Binding::Free,
                Some(thread) => Binding::Locked(Arc::clone(thread)),
            },
            Some(LeftStack::Under(thread)) => Binding::Suspended(Arc::clone(thread)),
        }
    }

    /// Leaves the G to the suspended M that stands on its stack.
    pub(crate) fn leave_to_its_thread(self, processor: usize) {
        let stack = self.take_stack(processor);
        assert!(matches!(stack, Some(LeftStack::Under(_))), "not suspended");
    }

    #[inline]
    fn take_stack(&self, processor: usize) -> Option<LeftStack> {
        (self.goroutine.last_processor).store(processor as u32, Relaxed);
        // SAFETY: the claim makes the cell ours.
        unsafe { &mut *self.goroutine.stack.get() }.take()
    }

    /// Takes up a started G where it left off.
    #[inline]
    pub(crate) fn into_slot(self, processor: usize) -> Slot {
        let Some(LeftStack::Slot(slot)) = self.take_stack(processor) else {
            unreachable!("resumed a G that left no slot");
        };
        slot.tenant().keep_spare(self.goroutine);
        slot
    }

    /// Puts a G that has not started on a vacant slot.
    #[inline]
    pub(crate) fn move_into(self, slot: &Slot, processor: usize) {
        assert!(!self.started, "a G started twice");
        (self.goroutine.last_processor).store(processor as u32, Relaxed);
        slot.tenant().move_in(self.goroutine);
    }

    /// Ends a G that has not started. This drops its closure, which is user code.
    pub(crate) fn cancel(self, why: Aborted) {
        assert!(!self.started, "cancelled a G that had started");
        // SAFETY: we claimed the first ticket, so the body has not run and will not.
        let joiner = unsafe { self.goroutine.body.cancel(why) };
        self.goroutine.status.finish();
        if let Some(joiner) = joiner {
            joiner.wake();
        }
    }
}
