//! A watched descriptor, and a waiter's place in one of its queues.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::task::{self, Context, Poll};
use std::time::Duration;
use std::{fmt, io};

use crate::readiness::{Enqueued, Readiness, WaiterId};
use crate::table::PollDesc;
use crate::{Mark, Poller, sys};

/// Short enough that the delay goes unnoticed, and long enough to cost next to nothing.
pub(crate) const RECHECK_INTERVAL: Duration = Duration::from_millis(100);

/// Reading or writing. Each direction of a descriptor has its own edges and waiters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Direction {
    /// Reading, receiving and accepting.
    Read,
    /// Writing, sending and connecting.
    Write,
}

/// A descriptor that a [`Poller`] watches. Dropping this stops the watch, and then drops the `T`.
///
/// Every operation is the same loop: take a [`mark`](Self::mark), try the system call, and if it
/// would block, [`wait`](Self::wait) with that mark. [`poll_io`](Self::poll_io) is that loop for a
/// future.
pub struct Registration<W, T: AsFd> {
    poller: Poller<W>,
    desc: Arc<PollDesc<W>>,
    /// `None` only once `into_inner` has taken it.
    io: Option<T>,
}

impl<W, T: AsFd> Registration<W, T> {
    pub(crate) fn new(poller: Poller<W>, desc: Arc<PollDesc<W>>, io: T) -> Self {
        let io = Some(io);
        Registration { poller, desc, io }
    }

    /// What was registered.
    pub fn get_ref(&self) -> &T {
        self.io.as_ref().expect("taken only by into_inner")
    }

    /// Stops the watch and returns what was registered.
    pub fn into_inner(mut self) -> T {
        self.deregister().expect("taken only by into_inner")
    }

    /// The poller that watches this descriptor.
    pub fn poller(&self) -> &Poller<W> {
        &self.poller
    }

    /// Notes the edges seen so far. Call it *before* the system call.
    pub fn mark(&self, direction: Direction) -> Mark {
        self.desc.readiness(direction).mark()
    }

    /// Queues `waiter` for the first edge after `mark`, which releases all waiters of `direction`.
    /// Returns `None` if that edge has already come: try the system call again.
    ///
    /// Go's twin is `netpollblock`.
    ///
    /// # Errors
    /// If this has been [closed](Self::close), or the poller [shut down](Poller::shutdown).
    #[doc(alias = "netpollblock")]
    pub fn wait(
        &self,
        direction: Direction,
        mark: Mark,
        waiter: W,
    ) -> io::Result<Option<Wait<'_, W>>> {
        let readiness = self.desc.readiness(direction);
        Wait::begin(&self.poller, readiness, mark, waiter, false)
    }

    /// Whether any waiter is queued, in either direction.
    pub fn has_waiters(&self) -> bool {
        self.desc.read.has_waiters() || self.desc.write.has_waiters()
    }

    /// How often a waiter of `direction` should try its call again without an edge. This is `None`
    /// but for the two kinds of descriptor whose end the kernel does not report to a poller:
    ///
    /// - On Linux, writing to a full Unix socket. Neither its own `shutdown(Write)` nor its peer's
    ///   `shutdown(Read)` is an edge.
    /// - On macOS, a pipe. When a named one loses its last writer, that is no edge.
    ///
    /// The first call for each direction may make a system call.
    pub fn recheck_interval(&self, direction: Direction) -> Option<Duration> {
        let ask = || sys::may_end_without_edge(self.get_ref().as_fd(), direction);
        let needed = self.desc.may_end_without_edge(direction, ask);
        needed.then_some(RECHECK_INTERVAL)
    }

    /// Records that a call made after `mark` left nothing to transfer, as a short read from a TCP
    /// socket shows. See [`is_drained`](Self::is_drained).
    pub fn set_drained(&self, direction: Direction, mark: Mark) {
        self.desc.readiness(direction).set_drained(mark);
    }

    /// Whether the caller may skip the system call and wait with `mark` at once, because no edge
    /// has come since [`set_drained`](Self::set_drained). This saves the failing read with which
    /// each exchange of a request and a reply would begin.
    ///
    /// Never true after a hang-up, an error or (on epoll) urgent data: a read stops short of those,
    /// and no further edge announces them.
    pub fn is_drained(&self, direction: Direction, mark: Mark) -> bool {
        self.desc.readiness(direction).is_drained(mark)
    }

    /// Hands the present waiters of `direction` to `ready` without an edge, so that they notice a
    /// change of the host's, such as a new deadline. A waiter that looks for such changes *after*
    /// it is queued misses none.
    pub fn wake(&self, direction: Direction, ready: impl FnMut(W)) {
        let readiness = self.desc.readiness(direction);
        readiness.wake(self.poller.waiting(), ready);
    }

    /// Hands all waiters to `ready` and makes every later [`wait`](Self::wait) fail. The descriptor
    /// stays open until the registration is dropped, so no call in flight meets a reused number.
    ///
    /// Go's twin is `poll_runtime_pollUnblock`.
    #[doc(alias = "poll_runtime_pollUnblock")]
    pub fn close(&self, ready: impl FnMut(W)) {
        self.poller.close(&self.desc, ready);
    }

    fn deregister(&mut self) -> Option<T> {
        let io = self.io.take()?;
        self.poller.deregister(&self.desc, io.as_fd());
        Some(io)
    }
}

/// For the `poll` of a future, which cannot keep a [`Wait`] beside its registration.
///
/// Each direction keeps the waker of its latest poll only, until an edge releases it or the
/// registration is dropped. So one task can read while another writes. Where several wait in one
/// direction, each must use [`wait`](Self::wait), which an `async` block can hold.
impl<W: From<task::Waker>, T: AsFd> Registration<W, T> {
    /// Is ready if an edge has come since `mark`. If not, the waker of `context` is queued for one.
    ///
    /// # Errors
    /// Those of [`wait`](Self::wait).
    #[doc(alias = "poll_ready")]
    pub fn poll_edge(
        &self,
        direction: Direction,
        mark: Mark,
        context: &Context<'_>,
    ) -> Poll<io::Result<()>> {
        let (readiness, waiter) = (self.desc.readiness(direction), context.waker().clone());
        match readiness.replace(mark, waiter.into(), self.poller.waiting()) {
            Enqueued::Waiting(_) => Poll::Pending,
            Enqueued::MissedEdge => Poll::Ready(Ok(())),
            Enqueued::Closed => Poll::Ready(Err(self.poller.closed_error())),
        }
    }

    /// Makes a non-blocking `call`, and is pending if that reports `WouldBlock`. It sets no timer for
    /// the [`recheck_interval`](Self::recheck_interval).
    ///
    /// # Errors
    /// Any other error of `call` but `Interrupted`, and those of [`wait`](Self::wait).
    pub fn poll_io<R>(
        &self,
        direction: Direction,
        context: &Context<'_>,
        mut call: impl FnMut(&T) -> io::Result<R>,
    ) -> Poll<io::Result<R>> {
        loop {
            let mark = self.mark(direction);
            match call(self.get_ref()) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    task::ready!(self.poll_edge(direction, mark, context))?;
                }
                result => return Poll::Ready(result),
            }
        }
    }
}

impl<W, T: AsFd> Drop for Registration<W, T> {
    fn drop(&mut self) {
        self.deregister();
    }
}

impl<W, T: AsFd> fmt::Debug for Registration<W, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fd = self.get_ref().as_fd();
        f.debug_tuple("Registration").field(&fd).finish()
    }
}

/// A queued waiter. Dropping this withdraws it, so a timeout or an unwind leaves nothing behind.
#[must_use = "dropping a Wait withdraws its waiter"]
pub struct Wait<'a, W> {
    readiness: &'a Readiness<W>,
    waiting: &'a AtomicUsize,
    id: Option<WaiterId>,
}

impl<'a, W> Wait<'a, W> {
    pub(crate) fn begin(
        poller: &'a Poller<W>,
        readiness: &'a Readiness<W>,
        mark: Mark,
        waiter: W,
        is_exclusive: bool,
    ) -> io::Result<Option<Self>> {
        let waiting = poller.waiting();
        match readiness.enqueue(mark, waiter, is_exclusive, waiting) {
            Enqueued::Waiting(id) => Ok(Some(Wait {
                readiness,
                waiting,
                id: Some(id),
            })),
            Enqueued::MissedEdge => Ok(None),
            Enqueued::Closed => Err(poller.closed_error()),
        }
    }

    /// Whether the waiter has been handed to a callback, or is about to be.
    pub fn is_released(&self) -> bool {
        self.id.is_none_or(|id| !self.readiness.is_queued(id))
    }

    /// Takes the waiter back. `None` means that a callback has it, or is about to.
    pub fn withdraw(mut self) -> Option<W> {
        self.take()
    }

    fn take(&mut self) -> Option<W> {
        self.readiness.withdraw(self.id.take()?, self.waiting)
    }
}

impl<W> Drop for Wait<'_, W> {
    fn drop(&mut self) {
        self.take();
    }
}

impl<W> fmt::Debug for Wait<'_, W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Wait").field(&self.id).finish()
    }
}
