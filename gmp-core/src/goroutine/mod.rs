//! A goroutine, and the handles that stand for it in each state.
//!
//! | state | handle | who has it |
//! |---|---|---|
//! | runnable | [`Runnable`] | a policy, or a run-next slot |
//! | running, before it is resumed | [`Claimed`] | an M |
//! | running | its [`Slot`], with the G as [`Tenant`] | an M |
//! | waiting | none; the slot is stored in the G | |

mod runnable;
mod task;
mod tenant;

use std::cell::UnsafeCell;
use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::time::Instant;

pub use self::runnable::Runnable;
pub(crate) use self::runnable::{Binding, Claimed};
pub(crate) use self::task::{Body, Joiner, create};
pub(crate) use self::tenant::{Request, Tenant, finish, park, requeue};
use crate::context::Slot;
use crate::host::Anchor;
use crate::protocol::status::Status;
use crate::sched::Thread;

const NO_PROCESSOR: u32 = u32::MAX;

/// One allocation holds the state, the closure and the result.
pub(crate) struct Goroutine<B: ?Sized = dyn Body> {
    pub(crate) status: Status,
    pub(crate) runtime_id: u64,
    last_processor: AtomicU32,
    /// Belongs to whoever runs the G or has claimed it.
    stack: UnsafeCell<Option<LeftStack>>,
    pub(crate) options: Option<Box<Options>>,
    pub(crate) id: u64,
    pub(crate) anchor: Arc<Anchor>,
    pub(crate) spawned_at: &'static Location<'static>,
    body: B,
}

// SAFETY: `status` gives `stack` to one thread at a time; the rest is `Sync`.
unsafe impl<B: ?Sized + Sync> Sync for Goroutine<B> {}

/// Where the stack of a started G is while the G does not run.
enum LeftStack {
    /// The G switched away from it.
    Slot(Slot),
    /// This M still stands on it, asleep in a signal handler.
    Under(Arc<Thread>),
}

/// What few Gs have, kept apart so that the others stay small.
#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub(crate) name: Option<String>,
    pub(crate) stack_size: Option<usize>,
    pub(crate) priority: i32,
    pub(crate) deadline: Option<Instant>,
    pub(crate) own_thread: bool,
}

impl<B: ?Sized> Goroutine<B> {
    pub(crate) fn name(&self) -> Option<&str> {
        self.options.as_ref()?.name.as_deref()
    }
}

impl<B: ?Sized> fmt::Display for Goroutine<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "goroutine {}", self.id)?;
        if let Some(name) = self.name() {
            // Escaped and cut short: this goes into logs and fixed buffers.
            write!(f, " {:?}", &name[..name.floor_char_boundary(64)])?;
        }
        write!(f, " (spawned at {})", self.spawned_at)
    }
}
