//! Waking a goroutine, a plain thread or a future alike.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{self, Thread};

use crate::context::{Side, with_goroutine};
use crate::goroutine::{Entry, Goroutine};
use crate::policy::Reason;
use crate::util::drop_despite_panics;

/// Ends a [`park`](crate::park).
///
/// As with [`Thread::unpark`], a wake-up that comes first is kept as a token,
/// and makes the next park return at once. What the waker did before waking is
/// visible after that park. Waking never switches goroutines and never unwinds,
/// so it is safe in a destructor. A waker that outlives its goroutine may make
/// another's park return for no reason.
///
/// Any wait may use up the token, `sleep` too. So set a flag before waking, and
/// test it before parking, as the example of [`park`](crate::park) does.
#[derive(Clone)]
pub struct Waker(Target);

#[derive(Clone)]
enum Target {
    Goroutine(&'static Goroutine),
    Thread(Thread),
    /// Behind a pointer, so that every target fits in two registers.
    Future(Arc<std::task::Waker>),
}

impl Waker {
    /// The waker of the current goroutine or, where there is none, thread.
    #[inline]
    pub fn current() -> Self {
        Self(with_goroutine(|context| match context {
            Some(context) => Target::Goroutine(context.tenant.goroutine()),
            None => Target::Thread(current_thread()),
        }))
    }

    /// Wakes the target.
    #[inline]
    pub fn wake(self) {
        if let Some(g) = self.into_entry() {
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
            (Target::Goroutine(a), Target::Goroutine(b)) => std::ptr::eq(*a, *b),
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
        matches!(self.0, Target::Goroutine(goroutine) if goroutine.is_leaked())
    }

    #[inline]
    pub(crate) fn is_future(&self) -> bool {
        matches!(self.0, Target::Future(_))
    }

    pub(crate) fn of(goroutine: &'static Goroutine) -> Self {
        Self(Target::Goroutine(goroutine))
    }

    /// Wakes the target, but leaves it to the caller to queue a G.
    #[inline]
    pub(crate) fn into_entry(self) -> Option<Entry> {
        self.wake_with(Entry::wake)
    }

    /// As `into_entry`, for a caller that will most likely run the G itself.
    #[inline]
    pub(crate) fn wake_for_me(self) -> Option<Entry> {
        self.wake_with(Entry::wake_for_me)
    }

    #[inline(always)]
    fn wake_with(self, wake: impl FnOnce(&'static Goroutine) -> Option<Entry>) -> Option<Entry> {
        match self.0 {
            Target::Goroutine(goroutine) => return wake(goroutine),
            Target::Thread(thread) => wake_thread(thread),
            Target::Future(waker) => wake_future(waker),
        }
        None
    }
}

#[inline(never)]
fn wake_thread(thread: Thread) {
    thread.unpark();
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
fn ready(g: Entry) {
    with_goroutine(|context| match context {
        Some(context) => context.as_side(Side::Runtime, |host| host.ready(g)),
        None => g.send_to_runtime(Reason::Woken),
    });
}

/// Lets a wait that is built on this crate serve a future. If that waker panics,
/// only the panic hook learns of it.
impl From<std::task::Waker> for Waker {
    fn from(waker: std::task::Waker) -> Self {
        Self(Target::Future(waker.into()))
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
            Target::Thread(thread) => write!(f, "Waker({:?})", thread.id()),
            Target::Future(_) => f.write_str("Waker(future)"),
        }
    }
}
