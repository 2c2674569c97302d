//! Waking a goroutine, a plain thread or a future alike.

use std::fmt;
use std::sync::Arc;
use std::thread::{self, Thread};

use crate::context::{Side, with_goroutine};
use crate::goroutine::{Goroutine, Runnable};
use crate::policy::Reason;

/// Ends a [`park`](crate::park).
///
/// As with [`Thread::unpark`], a wake-up that comes first is kept as a token,
/// and makes the next park return at once. What the waker did before waking is
/// visible after that park. Waking never switches goroutines and never unwinds,
/// so it is safe in a destructor.
#[derive(Clone)]
pub struct Waker(Target);

#[derive(Clone)]
enum Target {
    Goroutine(Arc<Goroutine>),
    Thread(Thread),
    Future(std::task::Waker),
}

impl Waker {
    /// The waker of the current goroutine or, where there is none, thread.
    #[inline]
    pub fn current() -> Self {
        Self(with_goroutine(|context| match context {
            Some(context) => Target::Goroutine(context.tenant.share()),
            None => Target::Thread(current_thread()),
        }))
    }

    /// Wakes the target.
    #[inline]
    pub fn wake(self) {
        if let Some(g) = self.into_runnable() {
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
            (Target::Goroutine(a), Target::Goroutine(b)) => Arc::ptr_eq(a, b),
            (Target::Thread(a), Target::Thread(b)) => a.id() == b.id(),
            (Target::Future(a), Target::Future(b)) => a.will_wake(b),
            _ => false,
        }
    }

    pub(crate) fn of(goroutine: Arc<Goroutine>) -> Self {
        Self(Target::Goroutine(goroutine))
    }

    /// Wakes the target, but leaves it to the caller to queue a G.
    #[inline]
    pub(crate) fn into_runnable(self) -> Option<Runnable> {
        match self.0 {
            Target::Goroutine(g) => return g.status.wake().map(|ticket| Runnable::new(g, ticket)),
            Target::Thread(thread) => thread.unpark(),
            Target::Future(waker) => waker.wake(),
        }
        None
    }
}

/// Out of line, so that no caller keeps a thread-local's address across a park.
#[inline(never)]
fn current_thread() -> Thread {
    thread::current()
}

#[inline]
fn ready(g: Runnable) {
    with_goroutine(|context| match context {
        Some(context) => context.as_side(Side::Runtime, |host| host.ready(g)),
        None => g.send_to_runtime(Reason::Woken),
    });
}

/// Lets a wait that is built on this crate serve a future.
impl From<std::task::Waker> for Waker {
    fn from(waker: std::task::Waker) -> Self {
        Self(Target::Future(waker))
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
            Target::Goroutine(goroutine) => write!(f, "Waker({goroutine})"),
            Target::Thread(thread) => write!(f, "Waker({:?})", thread.id()),
            Target::Future(_) => f.write_str("Waker(future)"),
        }
    }
}
