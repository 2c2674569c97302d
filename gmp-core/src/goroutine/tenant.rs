//! A started G as its slot holds it, and the three ways it leaves an M.

use std::cell::{Cell, Ref, RefCell};
use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::time::Instant;

use super::{Goroutine, LeftStack, Runnable};
use crate::Waker;
use crate::context::Slot;
use crate::local::Locals;
use crate::protocol::status::{Parked, Status, Ticket, Wait};
use crate::sched::Thread;

/// Why a G has switched to its M.
#[derive(Clone, Copy, Default)]
pub(crate) enum Request {
    Yield,
    /// It was asked to yield, or its P is gone.
    Preempted,
    Park(Option<Instant>),
    #[default]
    Exit,
}

/// Only the owner of the slot touches this: the G itself, or the M that has it.
#[derive(Default)]
pub(crate) struct Tenant {
    goroutine: RefCell<Option<Arc<Goroutine>>>,
    /// The reference that came with the last `Runnable`. The next `Waker` or
    /// `Runnable` takes it, so a round of park and wake counts no references.
    spare: Cell<Option<Arc<Goroutine>>>,
    pub(crate) request: Cell<Request>,
    /// A G that should run next: the child that this one joins, or its joiner.
    pub(crate) successor: Cell<Option<Runnable>>,
    /// Why and where it waits.
    pub(crate) wait: Cell<Option<(&'static str, &'static Location<'static>)>>,
    /// How many locks hold it to its thread.
    pub(crate) thread_locks: Cell<u32>,
    /// The M that it is locked to, as of its last switch.
    pub(crate) thread: RefCell<Option<Arc<Thread>>>,
    /// It has raised the one unwind that shutdown asks for.
    pub(crate) unwound: Cell<bool>,
    pub(crate) locals: Locals,
}

impl Tenant {
    pub(crate) fn is_vacant(&self) -> bool {
        self.goroutine.borrow().is_none()
    }

    #[inline]
    pub(crate) fn goroutine(&self) -> Ref<'_, Arc<Goroutine>> {
        Ref::map(self.goroutine.borrow(), |goroutine| {
            goroutine.as_ref().expect("the slot is occupied")
        })
    }

    /// A new reference to the G.
    #[inline]
    pub(crate) fn share(&self) -> Arc<Goroutine> {
        (self.spare.take()).unwrap_or_else(|| Arc::clone(&self.goroutine()))
    }

    #[inline]
    pub(super) fn keep_spare(&self, goroutine: Arc<Goroutine>) {
        self.spare.set(Some(goroutine));
    }

    #[inline]
    pub(super) fn move_in(&self, goroutine: Arc<Goroutine>) {
        let before = self.goroutine.replace(Some(goroutine));
        assert!(before.is_none(), "two Gs on one slot");
        self.thread_locks.set(0);
        self.unwound.set(false);
    }

    /// The whole life of a G, on its own stack. The slot calls it once per tenant.
    #[inline]
    pub(crate) fn run_goroutine(&self) {
        let goroutine = self.goroutine();
        // SAFETY: `move_in` comes from the claim of the first ticket, and the
        // slot is vacated before it runs this again.
        let joiner = unsafe { goroutine.body.run(&self.locals) };
        self.successor.set(joiner.and_then(Waker::into_runnable));
        self.request.set(Request::Exit);
    }

    /// `Running` to `Runnable`, with `thread` still on the stack. Async-signal-safe.
    ///
    /// # Safety
    /// `thread` must run this tenant, and run none of its code again until the
    /// ticket has been claimed.
    pub(crate) unsafe fn suspend_under(&self, thread: &Arc<Thread>) -> (Arc<Goroutine>, Ticket) {
        let goroutine = Arc::clone(&self.goroutine());
        let stack = Some(LeftStack::Under(Arc::clone(thread)));
        // SAFETY: the G is running, so its cell is ours, and empty.
        unsafe { goroutine.stack.get().write(stack) };
        let ticket = goroutine.status.requeue();
        (goroutine, ticket)
    }

    /// Claims the ticket that `suspend_under` made. Async-signal-safe, since
    /// the references that it drops are not the last.
    pub(crate) fn wake_itself(&self, ticket: Ticket) -> bool {
        let goroutine = self.goroutine();
        let claimed = goroutine.status.claim(ticket);
        if claimed {
            // SAFETY: the claim makes the cell ours.
            unsafe { *goroutine.stack.get() = None };
        }
        claimed
    }
}

impl fmt::Display for Tenant {
    /// For the overflow handler, which may have interrupted anything.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.goroutine.try_borrow().as_deref() {
            Ok(Some(goroutine)) => goroutine.fmt(f),
            _ => f.write_str("a goroutine"),
        }
    }
}

/// Stores the slot in its G, and lets `publish` give the G to other threads.
#[inline(always)]
fn leave<R>(slot: Slot, publish: impl FnOnce(&Status) -> R) -> R {
    let goroutine = Arc::as_ptr(&slot.tenant().goroutine());
    // SAFETY: the tenant keeps the G alive, and owning its slot means that the
    // G is running and its cell is ours. Once published, it may be freed at any
    // moment; `publish` makes that its last access.
    unsafe {
        (*goroutine).stack.get().write(Some(LeftStack::Slot(slot)));
        publish(&(*goroutine).status)
    }
}

/// `Running` to `Runnable`.
#[inline]
pub(crate) fn requeue(slot: Slot) -> Runnable {
    let goroutine = slot.tenant().share();
    Runnable::new(goroutine, leave(slot, Status::requeue))
}

/// `Running` to `Waiting`; or to `Runnable`, if it has been woken already.
#[inline]
pub(crate) fn park(slot: Slot) -> Result<Wait, Runnable> {
    let goroutine = Arc::as_ptr(&slot.tenant().goroutine());
    match leave(slot, Status::park) {
        Parked::Asleep(wait) => Ok(wait),
        // SAFETY: we hold the only ticket, so the tenant's reference is alive.
        Parked::Woken(ticket) => Err(unsafe {
            Arc::increment_strong_count(goroutine);
            Runnable::new(Arc::from_raw(goroutine), ticket)
        }),
    }
}

/// `Running` to `Dead`. The slot is vacant afterwards.
#[inline]
pub(crate) fn finish(slot: &Slot) {
    let tenant = slot.tenant();
    tenant.spare.set(None);
    let goroutine = tenant.goroutine.take().expect("the slot is occupied");
    goroutine.status.finish();
}
