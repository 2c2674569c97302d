//! Waking a goroutine, a plain thread or a future alike: Go's `goready`.
//!
//! Waking a G has two steps. The change of its status, from waiting to runnable, yields a [`GRef`].
//! Then somebody has to put that in a run queue.

use std::fmt;
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{self, Thread};

use super::{GRef, Goroutine, task_of};
use crate::context::{Code, with_goroutine};
use crate::policy::Reason;
use crate::util::drop_despite_panics;

/// Ends a [`park`](crate::park).
///
/// As with [`Thread::unpark`], a wake-up that comes first is remembered,
/// and makes the next park return at once. What the waker did before waking is
/// visible after that park. Waking never switches goroutines and never unwinds,
/// so it is safe in a destructor. A waker that outlives its goroutine may make
/// another's park return for no reason.
///
/// Any wait may use up such a wake-up, `sleep` too. So set a flag before waking, and
/// test it before parking, as the example of [`park`](crate::park) does.
#[derive(Clone)]
pub struct Waker(Target);

#[derive(Clone)]
enum Target {
    Goroutine(&'static Goroutine),
    /// A G that polls a future, by that future's waker.
    Task(&'static Goroutine),
    Thread(Thread),
    /// Behind a pointer, so that every target fits in two registers.
    Future(Arc<std::task::Waker>),
}

impl Waker {
    /// The waker of the current goroutine or, where there is none, thread.
    #[inline]
    pub fn current() -> Self {
        Self(with_goroutine(|context| match context {
            Some(context) => Target::Goroutine(context.state.goroutine()),
            None => Target::Thread(current_thread()),
        }))
    }

    /// Wakes the target. This is Go's `goready`: the caller goes on running.
    #[doc(alias = "goready")]
    #[inline]
    pub fn wake(self) {
        if let Some(g) = self.wake_unqueued() {
            ready(g);
        }
    }

    /// Wakes the target, and keeps the waker.
    pub fn wake_by_ref(&self) {
        self.clone().wake();
    }

    /// Whether both wake the same target.
    #[inline]
    pub fn will_wake(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            (Target::Goroutine(a), Target::Goroutine(b)) | (Target::Task(a), Target::Task(b)) => {
                std::ptr::eq(*a, *b)
            }
            (Target::Thread(a), Target::Thread(b)) => a.id() == b.id(),
            (Target::Future(a), Target::Future(b)) => a.will_wake(b),
            _ => false,
        }
    }

    /// Whether the target is a goroutine that its runtime leaked at shutdown. Such a goroutine
    /// never returns from a park, so a lock or a channel should pass over it and serve the next
    /// waiter. Once true, this stays true.
    #[inline]
    pub fn is_leaked(&self) -> bool {
        matches!(self.0, Target::Goroutine(g) | Target::Task(g) if g.is_leaked())
    }

    #[inline]
    pub(crate) fn is_future(&self) -> bool {
        matches!(self.0, Target::Future(_))
    }

    pub(super) fn of(goroutine: &'static Goroutine) -> Self {
        Self(Target::Goroutine(goroutine))
    }

    /// Wakes the target, but leaves it to the caller to queue a G.
    #[inline]
    pub(crate) fn wake_unqueued(self) -> Option<GRef> {
        self.wake_with(GRef::wake)
    }

    /// As `wake_unqueued`, for a caller that will most likely run the G itself.
    #[inline]
    pub(crate) fn wake_unqueued_unique(self) -> Option<GRef> {
        self.wake_with(GRef::wake_unique)
    }

    #[inline(always)]
    fn wake_with(self, wake: impl FnOnce(&'static Goroutine) -> Option<GRef>) -> Option<GRef> {
        // A G's waker has nothing to drop, which the compiler does not see by itself.
        let this = ManuallyDrop::new(self);
        match this.0 {
            Target::Goroutine(goroutine) => wake(goroutine),
            _ => ManuallyDrop::into_inner(this).wake_other(),
        }
    }

    /// It is out of line, so that waking a G tests for that alone.
    #[inline(never)]
    fn wake_other(self) -> Option<GRef> {
        match self.0 {
            Target::Goroutine(goroutine) => return GRef::wake(goroutine),
            Target::Task(goroutine) => return GRef::wake_to_poll(goroutine),
            Target::Thread(thread) => thread.unpark(),
            Target::Future(waker) => wake_future(waker),
        }
        None
    }
}

/// What the [`std::task::Waker`] of a task's future does.
#[inline]
pub(super) fn wake_from_future(goroutine: &'static Goroutine) {
    with_goroutine(|context| match context.map(|context| &context.state) {
        Some(state) if state.is_polling() && std::ptr::eq(state.goroutine(), goroutine) => {
            state.wake_own_task();
        }
        _ => GRef::wake_to_poll(goroutine).map_or((), ready),
    });
}

#[inline(never)]
fn wake_future(waker: Arc<std::task::Waker>) {
    // This is user code, and our callers may be half way through their work.
    drop_despite_panics(catch_unwind(AssertUnwindSafe(|| waker.wake_by_ref())));
    drop_despite_panics(waker);
}

/// Out of line, so that no caller keeps a thread-local's address across a park.
#[inline(never)]
fn current_thread() -> Thread {
    thread::current()
}

#[inline]
pub(super) fn ready(g: GRef) {
    with_goroutine(|context| match context {
        // The waker is a G, so its M can queue `g` on its own P, where the message is in the cache.
        Some(context) => context.call_machine(Code::Scheduler, |machine| machine.ready(g)),
        None => g.inject(Reason::Woken),
    });
}

/// Lets a wait that is built on this crate serve a future. If that waker panics,
/// only the panic hook learns of it.
impl From<std::task::Waker> for Waker {
    #[inline]
    fn from(waker: std::task::Waker) -> Self {
        // The waker of one of our own tasks is no user code, and needs no allocation.
        Self(task_of(&waker).map_or_else(|| Target::Future(waker.into()), Target::Task))
    }
}

/// Lets a future wake a goroutine.
impl std::task::Wake for Waker {
    fn wake(self: Arc<Self>) {
        Waker::wake_by_ref(&self);
    }

    fn wake_by_ref(self: &Arc<Self>) {
        Waker::wake_by_ref(self);
    }
}

impl fmt::Debug for Waker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Target::Goroutine(goroutine) => write!(f, "Waker(goroutine {})", goroutine.id()),
            Target::Task(goroutine) => write!(f, "Waker(task {})", goroutine.id()),
            Target::Thread(thread) => write!(f, "Waker({:?})", thread.id()),
            Target::Future(_) => f.write_str("Waker(future)"),
        }
    }
}
