//! A started G as its slot holds it, and the three ways it leaves an M.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::time::Instant;

use super::task::{Body, Fate};
use super::{Entry, Goroutine, Nursery, Stack};
use crate::context::Slot;
use crate::diag::Bookmark;
use crate::join::Aborted;
use crate::local::Locals;
use crate::protocol::status::{Parked, Ticket, Wait};
use crate::sched::Thread;

/// Why a G has switched to its M.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Request {
    Yield,
    /// It was asked to yield, or its P is gone.
    Preempted,
    /// It has left an announced call, and its P is gone.
    ExitSyscall,
    Park,
    /// Park, until the tenant's `deadline` at the latest.
    ParkUntil,
    #[default]
    Exit,
}

/// Only the owner of the slot touches this: the G itself, or the M that has it.
#[derive(Default)]
pub(crate) struct Tenant {
    goroutine: Cell<Option<&'static Goroutine>>,
    pub(crate) request: Cell<Request>,
    /// A G that should run next: the child that this one joins, or its joiner.
    pub(crate) successor: Cell<Option<Entry>>,
    /// Why and where it waits.
    pub(crate) wait: Cell<Option<(&'static str, &'static Location<'static>)>>,
    pub(crate) bookmark: Bookmark,
    pub(crate) deadline: Cell<Option<Instant>>,
    body: Cell<Option<Body>>,
    /// Its joiner left before it ended, so it is the last to use its record.
    detached: Cell<bool>,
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
        self.goroutine.get().is_none()
    }

    #[inline]
    pub(crate) fn goroutine(&self) -> &'static Goroutine {
        self.goroutine.get().expect("the slot is occupied")
    }

    pub(crate) fn name(&self) -> Option<&str> {
        // SAFETY: whoever has the tenant owns its G.
        unsafe { self.goroutine().options() }?.name.as_deref()
    }

    pub(crate) fn wants_own_thread(&self) -> bool {
        // SAFETY: whoever has the tenant owns its G.
        unsafe { self.goroutine().options() }.is_some_and(|options| options.own_thread)
    }

    #[inline]
    pub(super) fn move_in(&self, goroutine: &'static Goroutine, body: Body) {
        let before = self.goroutine.replace(Some(goroutine));
        assert!(before.is_none(), "two Gs on one slot");
        self.body.set(Some(body));
        self.thread_locks.set(0);
        self.unwound.set(false);
    }

    /// The whole life of a G, on its own stack. The slot calls it once per tenant.
    #[inline]
    pub(crate) fn run_goroutine(&self) {
        let body = self.body.take().expect("a G runs once");
        let fate = match self.goroutine().status.is_interrupted() {
            false => Fate::Run(self),
            true => self.too_late_to_start(),
        };
        // SAFETY: `move_in` had both from the G's claim.
        let delivery = unsafe { body(self.goroutine(), fate) };
        let joiner = delivery.waiter.and_then(|joiner| joiner.wake_for_me());
        // An unwanted result's destructor, or a future's waker, may have added
        // values. They are not `Send`, so the slot must not keep them.
        self.locals.clear();
        self.successor.set(joiner);
        self.detached.set(delivery.unwanted);
        self.request.set(Request::Exit);
    }

    #[cold]
    fn too_late_to_start(&self) -> Fate<'static> {
        // The closure's destructors may wait without being unwound.
        self.unwound.set(true);
        Fate::Cancel(&Aborted::Shutdown)
    }

    /// `Running` to `Runnable`, with `thread` still on the stack. Async-signal-safe.
    ///
    /// # Safety
    /// `thread` must run this tenant, and run none of its code again until the
    /// ticket has been claimed.
    pub(crate) unsafe fn suspend_under(&self, thread: &Arc<Thread>) -> Ticket {
        let (goroutine, stack) = (self.goroutine(), Stack::Under(Arc::clone(thread)));
        // SAFETY: the G is running, so its cell is ours, and empty.
        unsafe { goroutine.stack.get().write(stack) };
        goroutine.status.offer()
    }

    /// Claims the ticket that `suspend_under` made. Async-signal-safe, since
    /// the reference that it drops is not the last.
    pub(crate) fn wake_itself(&self, ticket: Ticket) -> bool {
        let claimed = Entry::open(self.goroutine(), ticket).claim().is_some();
        if claimed {
            // SAFETY: the claim makes the cell ours.
            unsafe { *self.goroutine().stack.get() = Stack::InUse };
        }
        claimed
    }
}

impl fmt::Display for Tenant {
    /// For the overflow handler, which may have interrupted anything.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.goroutine.get() {
            // SAFETY: whoever has the tenant owns its G.
            Some(goroutine) => goroutine.describe(unsafe { goroutine.options() }, f),
            None => f.write_str("a goroutine"),
        }
    }
}

/// Stores the slot in its G, which the caller then gives to other threads.
#[inline(always)]
fn leave(slot: Slot) -> &'static Goroutine {
    let goroutine = slot.tenant().goroutine();
    let is_locked = slot.tenant().thread.borrow().is_some();
    let stack = match is_locked {
        true => Stack::Locked(slot),
        false => Stack::Left(slot),
    };
    // SAFETY: owning the slot means that the G is running, so its cell is ours, and empty.
    unsafe { goroutine.stack.get().write(stack) };
    goroutine
}

/// `Running` to `Runnable`.
#[inline(always)]
pub(crate) fn requeue(slot: Slot) -> Entry {
    let goroutine = leave(slot);
    let ticket = goroutine.status.requeue();
    Entry { goroutine, ticket }
}

/// `Running` to `Waiting`; or to `Runnable`, if it has been woken already.
#[inline(always)]
pub(crate) fn park(slot: Slot) -> Result<Wait, Entry> {
    let goroutine = leave(slot);
    match goroutine.status.park() {
        Parked::Asleep(wait) => Ok(wait),
        Parked::Woken(ticket) => Err(Entry { goroutine, ticket }),
    }
}

/// `Running` to `Dead`. The slot is vacant afterwards.
#[inline(always)]
pub(crate) fn finish(slot: &Slot, nursery: &Nursery) {
    let tenant = slot.tenant();
    let goroutine = tenant.goroutine.take().expect("the slot is occupied");
    goroutine.status.finish();
    if tenant.detached.take() {
        // SAFETY: its joiner left first, and the tenant has let go of it.
        unsafe { goroutine.recycle(Some(nursery)) };
    }
}
