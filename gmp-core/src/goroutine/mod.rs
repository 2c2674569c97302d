//! A goroutine, and the handles that stand for it in each state.
//!
//! | state | handle | who has it |
//! |---|---|---|
//! | runnable | [`Entry`], which a policy sees as a [`Runnable`] | a policy, or a run-next slot |
//! | running, before it is resumed | [`Claimed`] | an M |
//! | running | its [`Slot`], with the G as [`Tenant`] | an M |
//! | waiting | none; the slot is stored in the G | |
//!
//! As in Go, a G's record is reused and never freed (see `records`). So wakers,
//! timers and queues point to it without counting references, and a pointer
//! that outlives its G is harmless: a ticket is void, a wake-up is spurious.

mod entry;
mod options;
mod records;
mod runnable;
mod sighting;
mod task;
mod tenant;
mod visit;

use std::cell::UnsafeCell;
use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicU64};

pub(crate) use self::entry::{Claimed, Entry, EntryCell, Placement};
use self::options::Hints;
pub(crate) use self::options::Options;
pub(crate) use self::records::Nursery;
pub use self::runnable::Runnable;
pub(crate) use self::sighting::{Sighting, goroutines_of};
pub(crate) use self::task::{Birth, Joiner, create};
use self::task::{Body, Payload};
pub(crate) use self::tenant::{Request, Tenant, finish, park, requeue};
use crate::Waker;
use crate::context::Slot;
use crate::protocol::outcome::Outcome;
use crate::protocol::status::Status;
use crate::sched::Thread;

/// Anybody may read the atomics at any time, though they may be a later G's by
/// then. The cells are for the G's owner and its joiner. All zeroes is valid.
#[repr(C, align(128))]
pub(crate) struct Goroutine {
    pub(crate) status: Status,
    /// Belongs to whoever runs the G or has claimed it.
    stack: UnsafeCell<Stack>,
    runtime_id: AtomicU64,
    hints: Hints,
    /// Null or a box. Written only while neither a G nor its joiner uses the record.
    options: AtomicPtr<Options>,
    outcome: Outcome<Waker>,
    spawned_at: AtomicPtr<Location<'static>>,
    /// The closure, and later the result.
    payload: Payload,
}

// SAFETY: `status` and `outcome` give each cell to one thread at a time, and
// `create` accepts only closures and results that are `Send`.
unsafe impl Sync for Goroutine {}

/// Where a G's stack is.
#[repr(usize)]
enum Stack {
    /// It is running, or has ended.
    InUse = 0,
    /// It has none yet.
    Unstarted(Body),
    /// It switched away from this slot.
    Left(Slot),
    /// The same, and it is locked to the thread that its tenant names.
    Locked(Slot),
    /// This M still stands on it, asleep in a signal handler.
    Under(Arc<Thread>),
}

impl Goroutine {
    #[inline]
    pub(crate) fn id(&self) -> u64 {
        self.outcome.id()
    }

    #[inline]
    pub(crate) fn runtime_id(&self) -> u64 {
        self.runtime_id.load(Relaxed)
    }

    /// The record of a leaked G is never reused, so the answer is never that of a later G.
    #[inline]
    pub(crate) fn is_leaked(&self) -> bool {
        self.outcome.is_abandoned()
    }

    pub(crate) fn last_processor(&self) -> Option<usize> {
        self.hints.last_processor()
    }

    pub(crate) fn spawned_at(&self) -> Option<&'static Location<'static>> {
        // SAFETY: it is null, or was made from a `'static` reference.
        unsafe { self.spawned_at.load(Acquire).as_ref() }
    }

    /// # Safety
    /// The caller owns the G or is its joiner, for as long as the borrow lasts.
    #[inline]
    unsafe fn options(&self) -> Option<&Options> {
        // SAFETY: the caller's promise.
        unsafe { self.options.load(Relaxed).as_ref() }
    }

    fn describe(&self, options: Option<&Options>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "goroutine {}", self.id())?;
        if let Some(name) = options.and_then(|options| options.name.as_deref()) {
            // Escaped and cut short: this goes into logs and fixed buffers.
            write!(f, " {:?}", &name[..name.floor_char_boundary(64)])?;
        }
        (self.spawned_at()).map_or(Ok(()), |place| write!(f, " (spawned at {place})"))
    }
}
