//! **G**: a goroutine.
//!
//! A G is a 128-byte record, [`Goroutine`], and from its first run also a stack. Who may do what
//! with it depends on its status, and each status has a type that proves it:
//!
//! | the G is | held as | by |
//! |---|---|---|
//! | runnable | a [`GRef`], which a policy sees as a [`Runnable`] | a run queue, or [`RunNext`] |
//! | about to run | a [`ClaimedG`] | an M |
//! | running | its [`GStack`](crate::context::GStack), which holds its [`RunState`] | an M |
//! | waiting | nothing: its stack is stored in the record, and a [`Waker`] can make it runnable | |
//! | in any status | a [`WeakG`], which only looks; a [`Joiner`], which takes its result | a dump; a `JoinHandle` |
//!
//! As in Go, records are reused and never freed. So wakers, timers and queues point to them without
//! counting references, and a pointer that outlives its G is harmless: a run token is stale, and a
//! wake-up is spurious.
//!
//! This file has the plain data that a G carries.
//!
//! | module | holds |
//! |---|---|
//! | [`record`] | the record, and each step from runnable to running and back |
//! | [`run_state`] | what it has while it is on a stack |
//! | [`task`] | the start and the end: the closure, its run, and its result |
//! | [`future`] | a G that polls a future, and has no stack between polls |
//! | [`waker`] | from waiting to runnable |
//! | [`run_next`] | a P's place for the G that runs next |
//! | [`ring`] | a fixed queue of runnable Gs, for a policy to keep on each P |
//! | [`cache`] | free records |
//! | [`group`] | the groups that share the CPU |
//! | [`times`] | where its time has gone, for diagnostics |
//! | [`trail`] | what it has done since its last step, while the program is recorded |

mod cache;
mod future;
mod group;
#[allow(unsafe_code)]
mod record;
mod ring;
mod run_next;
mod run_state;
mod runnable;
#[allow(unsafe_code)]
mod task;
mod times;
mod trail;
mod waker;
mod weak;

use std::any::Any;
use std::cell::RefCell;
use std::panic::Location;
use std::rc::Rc;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicU16, AtomicU64};
use std::time::{Duration, Instant};

pub(crate) use self::cache::{GCache, Isolation};
pub(crate) use self::future::Task;
pub use self::group::MAX_SCHED_GROUPS;
pub(crate) use self::group::{GroupIndex, GroupRef};
pub(crate) use self::record::{
    BoundTo, ClaimedG, GRef, Goroutine, GoroutineCell, Prepared, leave_stack, park, requeue,
};
pub use self::ring::{RingPusher, RunRing};
pub(crate) use self::run_next::RunNext;
pub use self::run_state::Aborted;
pub(crate) use self::run_state::{RunState, SwitchReason};
pub use self::runnable::Runnable;
pub(crate) use self::task::{BoxedFuture, Joiner, Work, create, finish, task_of};
pub use self::times::Times;
pub(crate) use self::times::{Account, AccountKey, Reading};
pub(crate) use self::trail::{Trail, WaitStage};
pub use self::waker::Waker;
pub(crate) use self::weak::{WaitingG, WeakG, goroutines_of};
use crate::util::drop_despite_panics;

/// The settings of a `GoroutineBuilder`. Few Gs have any, so they are boxed.
#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub(crate) name: Option<String>,
    pub(crate) stack_size: Option<usize>,
    pub(crate) priority: i32,
    pub(crate) deadline: Option<Instant>,
    /// `None` inherits the group. The G takes the reference out when it is made.
    pub(crate) group: Option<GroupRef>,
    pub(crate) own_thread: bool,
    pub(crate) spawned_at: Option<&'static Location<'static>>,
}

impl Options {
    /// As much of the name as goes into logs and fixed buffers.
    pub(crate) fn short_name(&self) -> Option<&str> {
        self.name
            .as_deref()
            .map(|name| &name[..name.floor_char_boundary(64)])
    }
}

/// What a policy may read of a G. They are atomic, because it may read through a stale reference.
struct Hints {
    priority: AtomicI32,
    /// One more than the P's number, or 0 before the G has run. It also holds `SUSPENDED`.
    last_processor: AtomicU16,
    /// A [`GroupIndex`]. The G has a reference to that group until it ends.
    group: AtomicU16,
    /// Nanoseconds from `ORIGIN`, plus `AT_ORIGIN`; 0 for none.
    deadline: AtomicU64,
}

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
const AT_ORIGIN: u64 = 1 << 63;
/// The G's thread is asleep in a signal handler. The numbers of Ps stay far below this bit.
const SUSPENDED: u16 = 1 << 15;

impl Hints {
    #[inline]
    fn begin(&self, options: Option<&Options>, group: GroupIndex) {
        let deadline = options.and_then(|options| options.deadline);
        self.priority
            .store(options.map_or(0, |options| options.priority), Relaxed);
        self.last_processor.store(0, Relaxed);
        self.group.store(group.0, Relaxed);
        self.deadline.store(deadline.map_or(0, encode), Relaxed);
    }

    #[inline]
    fn priority(&self) -> i32 {
        self.priority.load(Relaxed)
    }

    fn deadline(&self) -> Option<Instant> {
        match self.deadline.load(Relaxed) {
            0 => None,
            nanos @ AT_ORIGIN.. => ORIGIN.checked_add(Duration::from_nanos(nanos - AT_ORIGIN)),
            nanos => ORIGIN.checked_sub(Duration::from_nanos(AT_ORIGIN - nanos)),
        }
    }

    #[inline]
    fn last_processor(&self) -> Option<usize> {
        usize::from(self.last_processor.load(Relaxed) & !SUSPENDED).checked_sub(1)
    }

    #[inline]
    fn ran_on(&self, processor: usize) {
        self.last_processor.store(processor as u16 + 1, Relaxed);
    }

    #[inline]
    fn is_suspended(&self) -> bool {
        self.last_processor.load(Relaxed) & SUSPENDED != 0
    }

    /// Only the G's owner may call it. `ran_on` clears the mark too.
    fn set_suspended(&self, is_suspended: bool) {
        let unmarked = self.last_processor.load(Relaxed) & !SUSPENDED;
        let mark = if is_suspended { SUSPENDED } else { 0 };
        self.last_processor.store(unmarked | mark, Relaxed);
    }
}

impl Goroutine {
    #[inline]
    pub(crate) fn group(&self) -> GroupIndex {
        GroupIndex(self.hints.group.load(Relaxed))
    }

    /// Moves it to `group`. Only the G itself may call this.
    pub(crate) fn set_group(&self, group: GroupRef) {
        let before = self.hints.group.swap(group.into_index().0, Relaxed);
        GroupIndex(before).release(1);
    }

    /// Its own priority, without its group's.
    pub(crate) fn priority(&self) -> i32 {
        self.hints.priority()
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.hints.deadline()
    }

    pub(crate) fn set_priority(&self, priority: i32) {
        self.hints.priority.store(priority, Relaxed);
    }

    /// Notes the P that a running G has found for itself.
    pub(crate) fn regained(&self, processor: usize) {
        self.hints.ran_on(processor);
    }
}

/// Saturates some 292 years either side of `ORIGIN`.
fn encode(deadline: Instant) -> u64 {
    let nanos = |span: Duration| span.as_nanos().min(u128::from(AT_ORIGIN - 1)) as u64;
    AT_ORIGIN + nanos(deadline.saturating_duration_since(*ORIGIN))
        - nanos(ORIGIN.saturating_duration_since(deadline))
}

/// The values that belong to one G, and end with it. There is at most one of each type, and they are
/// kept in the order in which they were added.
#[derive(Default)]
pub(crate) struct Locals(RefCell<Vec<Local>>);

struct Local {
    value: Rc<dyn Any>,
    /// Whether the value's type is known to be `Send`.
    is_send: bool,
}

impl Locals {
    pub(crate) fn find<T: Any>(&self) -> Option<Rc<T>> {
        let values = self.0.borrow();
        let local = values.iter().find(|local| local.value.is::<T>())?;
        Rc::clone(&local.value).downcast().ok()
    }

    /// Keeps the value that is there already, if making `value` has added one.
    pub(crate) fn add<T: Any>(&self, value: T) -> Rc<T> {
        self.find_or_push(value, false)
    }

    pub(crate) fn add_send<T: Any + Send>(&self, value: T) -> Rc<T> {
        self.find_or_push(value, true)
    }

    fn find_or_push<T: Any>(&self, value: T, is_send: bool) -> Rc<T> {
        self.find().unwrap_or_else(|| {
            let shared = Rc::new(value);
            let value = shared.clone();
            self.0.borrow_mut().push(Local { value, is_send });
            shared
        })
    }

    /// Whether they may go to another stack's thread-locals. An `Rc` that has no other reference is
    /// as good as a `Box`.
    #[inline]
    fn are_send(&self) -> bool {
        let is_send = |local: &mut Local| local.is_send && Rc::get_mut(&mut local.value).is_some();
        self.0.borrow_mut().iter_mut().all(is_send)
    }

    #[inline]
    fn is_empty(&self) -> bool {
        self.0.borrow().is_empty()
    }

    #[inline]
    fn swap(&mut self, other: &Self) {
        std::mem::swap(self.0.get_mut(), &mut other.0.borrow_mut());
    }

    #[inline]
    pub(crate) fn clear(&self) {
        if !self.is_empty() {
            self.drop_each();
        }
    }

    /// Drops them one at a time, since a destructor may use another or add one.
    #[cold]
    fn drop_each(&self) {
        std::iter::from_fn(|| self.0.borrow_mut().pop()).for_each(drop_despite_panics);
        self.0.take();
    }
}
