//! A G's closure and its result.

use std::cell::UnsafeCell;
use std::panic::{AssertUnwindSafe, Location, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::thread;

use super::{Goroutine, NO_PROCESSOR, Options, Runnable};
use crate::Waker;
use crate::host::Birth;
use crate::join::Aborted;
use crate::local::Locals;
use crate::protocol::outcome::Outcome;
use crate::protocol::status::{Status, Ticket};
use crate::util::drop_despite_panics;

/// What a G does, whatever its types. Each method returns the joiner to wake.
pub(crate) trait Body: Send + Sync {
    /// # Safety
    /// Only the holder of the first ticket may call this or `cancel`, once.
    unsafe fn run(&self, locals: &Locals) -> Option<Waker>;

    /// # Safety
    /// As for `run`.
    unsafe fn cancel(&self, why: Aborted) -> Option<Waker>;

    fn is_done(&self) -> bool;

    /// Releases the joiner of a G that will never end.
    fn abandon(&self) -> Option<Waker>;
}

trait Joinable<T>: Body {
    fn outcome(&self) -> &Outcome<thread::Result<T>, Waker>;
}

struct Task<F, T> {
    closure: UnsafeCell<Option<F>>,
    outcome: Outcome<thread::Result<T>, Waker>,
}

// SAFETY: only the holder of the first ticket touches `closure`.
unsafe impl<F: Send, T: Send> Sync for Task<F, T> {}

impl<F: FnOnce() -> T + Send, T: Send> Task<F, T> {
    /// # Safety
    /// As for [`Body::run`].
    #[inline(always)]
    unsafe fn end_with(&self, work: impl FnOnce(F) -> thread::Result<T>) -> Option<Waker> {
        // SAFETY: the caller's promise makes the cell ours.
        let closure = || unsafe { &mut *self.closure.get() }.take();
        let work = || work(closure().expect("a G runs once"));
        let result = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(Err);
        // SAFETY: the caller calls us once.
        unsafe { self.outcome.deliver(result) }.unwrap_or_else(|unwanted| {
            drop_despite_panics(unwanted);
            None
        })
    }
}

impl<F: FnOnce() -> T + Send, T: Send> Body for Task<F, T> {
    unsafe fn run(&self, locals: &Locals) -> Option<Waker> {
        // SAFETY: the caller's promise.
        unsafe {
            self.end_with(|closure| {
                let result = catch_unwind(AssertUnwindSafe(closure));
                locals.clear();
                result
            })
        }
    }

    unsafe fn cancel(&self, why: Aborted) -> Option<Waker> {
        // SAFETY: the caller's promise.
        unsafe { self.end_with(|_closure| Err(Box::new(why))) }
    }

    fn is_done(&self) -> bool {
        self.outcome.is_done()
    }

    fn abandon(&self) -> Option<Waker> {
        self.outcome.abandon()
    }
}

impl<F: FnOnce() -> T + Send, T: Send> Joinable<T> for Task<F, T> {
    fn outcome(&self) -> &Outcome<thread::Result<T>, Waker> {
        &self.outcome
    }
}

/// Makes a G. Its first ticket is in the `Runnable`.
#[inline]
pub(crate) fn create<F, T>(
    birth: Birth,
    options: Option<Box<Options>>,
    spawned_at: &'static Location<'static>,
    closure: F,
) -> (Runnable, Joiner<T>)
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    let goroutine = Arc::new(Goroutine {
        status: Status::new(),
        runtime_id: birth.runtime_id,
        last_processor: AtomicU32::new(NO_PROCESSOR),
        stack: UnsafeCell::new(None),
        options,
        id: birth.id,
        anchor: birth.anchor,
        spawned_at,
        body: Task {
            closure: UnsafeCell::new(Some(closure)),
            outcome: Outcome::new(),
        },
    });
    let runnable = Runnable::new(goroutine.clone(), Ticket::FIRST);
    (runnable, Joiner(goroutine))
}

/// The one handle through which a G's result is taken.
pub(crate) struct Joiner<T>(Arc<Goroutine<dyn Joinable<T>>>);

impl<T> Joiner<T> {
    pub(crate) fn id(&self) -> u64 {
        self.0.id
    }

    pub(crate) fn name(&self) -> Option<&str> {
        self.0.name()
    }

    pub(crate) fn status(&self) -> &Status {
        &self.0.status
    }

    #[inline]
    pub(crate) fn is_settled(&self) -> bool {
        self.0.body.outcome().is_settled()
    }

    /// False if there is nothing left to wait for.
    #[inline]
    pub(crate) fn await_with(&mut self, waker: Waker) -> bool {
        // SAFETY: there is one `Joiner`, and we have it mutably.
        unsafe { self.0.body.outcome().await_with(waker) }
    }

    /// The result, or `None` if the G has not ended; it then drops its own.
    #[inline]
    pub(crate) fn take_or_detach(&mut self) -> Option<thread::Result<T>> {
        // SAFETY: as in `await_with`.
        unsafe { self.0.body.outcome().take_or_detach() }
    }
}

impl<T: 'static> Joiner<T> {
    /// A copy of the first ticket, if the G is still waiting to start.
    #[inline]
    pub(crate) fn unstarted(&self) -> Option<Runnable> {
        let unstarted = self.0.status.honours(Ticket::FIRST);
        unstarted.then(|| Runnable::new(self.0.clone(), Ticket::FIRST))
    }
}

impl<T> Drop for Joiner<T> {
    /// Whoever drops the last reference to a G may be an M or the monitor, so
    /// the result must not be left in it.
    #[inline]
    fn drop(&mut self) {
        self.take_or_detach();
    }
}

impl Goroutine {
    /// Whether its closure has returned, though it may not be dead yet.
    pub(crate) fn has_result(&self) -> bool {
        self.body.is_done()
    }

    /// Releases the joiner of a G that shutdown leaks.
    pub(crate) fn abandon(&self) {
        if let Some(joiner) = self.body.abandon() {
            joiner.wake();
        }
    }
}
