//! The loop behind every call: try the system call, and if it would block, park and try again.
//!
//! Four things end a park, and none is lost:
//!
//! - **An edge.** The mark is taken before the system call, so the poller refuses a waiter that has
//!   missed one. A caller with no registration yet shows `Mark::START`, which any edge refuses.
//! - **Becoming the first** in the socket's [wait queue](super::wait_queue).
//! - **An earlier deadline.** Its setter stores it, and then wakes the wait queue and the poller's
//!   queue. A waiter joins one of them, and then reads the deadline. That queue's lock orders the
//!   two, so one sees the other.
//! - **The end of a context**, which wakes the same `Waker`.
//!
//! A call that has begun fails for lack of time only if a system call made *after* the limit would
//! still block. So a result that came in time is returned, however late the goroutine runs again.

use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use gmp_core::Waker;
use gmp_core::time::{earlier, from_now, has_passed};
use gmp_netpoll::{Direction, Mark};

use super::raw::is_shut_down_for_reading;
use super::registrations::Registration;
use super::source::Source;
use super::wait_queue::Place;
use crate::context::Context;

/// The pauses of [`Waiting::Backoff`] double from the first to the longest.
pub(super) const FIRST_PAUSE: Duration = Duration::from_micros(100);
pub(super) const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// How a call waits when it would block.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Waiting {
    /// In the socket's wait queue, and in the poller once it is the first. This suits calls that
    /// would all block if the first does.
    InTurn,
    /// In the poller, where each edge wakes it whoever else waits.
    EveryEdge,
    /// In growing pauses, for a condition of which the kernel sends no edge. A new deadline is
    /// seen at the end of a pause.
    Backoff,
}

/// One call of the user's, which may take several system calls and waits.
pub(super) struct Operation<'a, T: AsFd> {
    source: &'a Source<T>,
    context: &'a Context,
    direction: Direction,
    /// Names the wait in dumps.
    reason: &'static str,
    waiting: Waiting,
}

impl<T: AsFd + 'static> Source<T> {
    pub(super) fn operation<'a>(
        &'a self,
        context: &'a Context,
        direction: Direction,
        reason: &'static str,
    ) -> Operation<'a, T> {
        Operation {
            source: self,
            context,
            direction,
            reason,
            waiting: Waiting::InTurn,
        }
    }
}

/// What the loop knows as it makes one system call.
struct Attempt<'a, T: AsFd> {
    io: &'a T,
    registration: Option<&'a Registration<T>>,
    mark: Mark,
    /// False in non-blocking mode.
    is_blocking: bool,
    has_parked: bool,
}

impl<T: AsFd + 'static> Operation<'_, T> {
    pub(super) fn waiting(self, waiting: Waiting) -> Self {
        Operation { waiting, ..self }
    }

    /// Repeats `call` until it does not report `WouldBlock`.
    #[track_caller]
    pub(super) fn retry<R>(self, mut call: impl FnMut(&T) -> io::Result<R>) -> io::Result<R> {
        self.check_limits()?;
        self.run(None, |attempt| call(attempt.io))
    }

    /// As [`retry`](Self::retry), for a receive on a datagram socket or an accept on a Unix socket.
    /// Once such a socket is shut down, Linux ends a blocking call, but tells a non-blocking one
    /// `WouldBlock` for ever. `if_shut_down` gives the result of the blocking call.
    #[track_caller]
    pub(super) fn retry_until_shutdown<R>(
        self,
        mut call: impl FnMut(&T) -> io::Result<R>,
        if_shut_down: fn() -> io::Result<R>,
    ) -> io::Result<R> {
        self.check_limits()?;
        self.run(None, |attempt| {
            if !attempt.is_blocking {
                return call(attempt.io);
            }
            unless_shut_down(attempt.io, attempt.mark, &mut call, if_shut_down)
        })
    }

    /// Reads up to `capacity` bytes from a TCP socket. A short read has emptied it, so the next one
    /// waits first, which saves one of the three system calls of a request and its reply.
    #[track_caller]
    pub(super) fn read_tcp(
        self,
        capacity: usize,
        mut call: impl FnMut(&T) -> io::Result<usize>,
    ) -> io::Result<usize> {
        // Only epoll tells of urgent data, at which a read also stops short.
        let applies = cfg!(target_os = "linux") && capacity > 0;
        let deadline = self.check_limits()?;
        self.run(None, |attempt| {
            let Some(registration) = attempt.registration.filter(|_| applies) else {
                return call(attempt.io);
            };
            // After a park we always ask the kernel, so a late poll cannot cause a false timeout.
            if attempt.is_blocking
                && !attempt.has_parked
                && registration.is_drained(Direction::Read, attempt.mark)
                && deadline.is_none_or(is_distant)
            {
                return Err(ErrorKind::WouldBlock.into());
            }
            let len = call(attempt.io)?;
            if 0 < len && len < capacity {
                registration.set_drained(Direction::Read, attempt.mark);
            }
            Ok(len)
        })
    }

    /// Waits for the outcome of a connect that has been started, which `call` looks at. It is
    /// called at least once, and its `WouldBlock` is returned from `expiry` on.
    #[track_caller]
    pub(super) fn finish_connect(
        self,
        expiry: Option<Instant>,
        call: fn(&T) -> io::Result<()>,
    ) -> io::Result<()> {
        // Nobody else has the socket yet, so there are no turns to take.
        let alone = self.waiting(Waiting::EveryEdge);
        alone.run(expiry, |attempt| call(attempt.io))
    }

    /// Makes a `call` that never reports `WouldBlock`, and may block the thread instead.
    pub(super) fn block<R>(self, call: impl FnOnce(&T) -> io::Result<R>) -> io::Result<R> {
        self.check_limits()?;
        gmp_core::syscall(|| call(self.source.io()))
    }

    /// The loop. `expiry` stands in for the socket's timeout, if it is given.
    #[track_caller]
    fn run<R>(
        &self,
        mut expiry: Option<Instant>,
        mut call: impl FnMut(Attempt<'_, T>) -> io::Result<R>,
    ) -> io::Result<R> {
        let (source, direction) = (self.source, self.direction);
        gmp_core::checkpoint();
        // As in std, a call keeps the mode and the timeout that it began with.
        let is_blocking = !source.is_nonblocking();
        let mut timeout = source.timeout(direction);
        let mut state = WaitState::new(self, is_blocking);
        let mut has_parked = false;
        // The error to return if the next attempt would block too.
        let mut out_of_time = None;
        loop {
            let mark = state.mark();
            // A waiter whose time is up gets a last attempt even out of turn.
            if state.is_first() || out_of_time.is_some() {
                let attempt = Attempt {
                    io: source.io(),
                    registration: state.registration.as_ref(),
                    mark,
                    is_blocking,
                    has_parked,
                };
                match call(attempt) {
                    Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                    Err(error) if error.kind() == ErrorKind::WouldBlock && is_blocking => {}
                    result => return result,
                }
            }
            if let Some(error) = out_of_time {
                return Err(error);
            }
            // The timeout starts here, so that a call which need not wait does not read the clock.
            expiry = expiry.or(timeout.take().map(from_now));
            state.park(mark, expiry)?;
            has_parked = true;
            source.deadlines.check_cancelled(self.context, direction)?;
            out_of_time = self.check_limits().and(check_timeout(expiry)).err();
        }
    }

    /// Returns the earlier of the socket's and the context's deadlines, or why the call is over.
    fn check_limits(&self) -> io::Result<Option<Instant>> {
        self.source.deadlines.check(self.context, self.direction)
    }

    /// Parks until `limit` or the deadline, at the latest. The caller is in a queue already, so a
    /// deadline that is set after we have read it here wakes us.
    #[track_caller]
    fn park_until(&self, limit: Option<Instant>) {
        let deadline = self.source.deadlines.get(self.direction);
        // If the context has ended this does not park, and the loop finds out why.
        let _ = self
            .context
            .park_until(self.reason, earlier(deadline, limit));
    }
}

/// What an operation holds while it waits. Dropping it, in an unwind too, passes the turn on.
struct WaitState<'a, T: AsFd + 'static> {
    operation: &'a Operation<'a, T>,
    registration: Option<Registration<T>>,
    place: Option<Place<'a>>,
    next_pause: Duration,
}

impl<'a, T: AsFd + 'static> WaitState<'a, T> {
    fn new(operation: &'a Operation<'a, T>, is_blocking: bool) -> Self {
        let source = operation.source;
        let mut state = WaitState {
            operation,
            registration: None,
            place: None,
            next_pause: FIRST_PAUSE,
        };
        // Writes seldom wait, so they go straight to the system call.
        if operation.direction == Direction::Read {
            state.registration = source.registrations.find();
            // Without this, a reader that comes straight back for more would overtake the others.
            if is_blocking && source.waiters(Direction::Read).has_waiters() {
                state.join_queue();
            }
        }
        state
    }

    fn is_first(&self) -> bool {
        self.place.as_ref().is_none_or(|place| place.is_first)
    }

    fn mark(&self) -> Mark {
        let registration = self.registration.as_ref();
        registration.map_or(Mark::START, |r| r.mark(self.operation.direction))
    }

    /// Joins the socket's wait queue, if this call takes turns and has not joined yet.
    fn join_queue(&mut self) {
        let (source, direction) = (self.operation.source, self.operation.direction);
        if self.operation.waiting != Waiting::InTurn || self.place.is_some() {
            return;
        }
        let place = self
            .place
            .insert(source.waiters(direction).join(source.id()));
        if place.joined_behind_clone {
            self.deregister();
        }
    }

    /// Each clone of a socket is a descriptor of its own, and the kernel reports every event once
    /// for each that is registered. So among clones that take turns, only the first stays so.
    fn deregister(&mut self) {
        self.registration = None;
        self.operation.source.registrations.drop_unused();
    }

    /// Parks until it is worth trying again, or until `expiry`. May return early, or unwind.
    #[track_caller]
    fn park(&mut self, mark: Mark, expiry: Option<Instant>) -> io::Result<()> {
        let operation = self.operation;
        if operation.waiting == Waiting::Backoff {
            operation.park_until(earlier(expiry, Some(from_now(self.next_pause))));
            self.next_pause = LONGEST_PAUSE.min(2 * self.next_pause);
            return Ok(());
        }

        self.join_queue();
        if let Some(place) = self.place.as_mut().filter(|place| !place.is_first) {
            operation.park_until(expiry);
            place.refresh();
            return Ok(());
        }

        let registration = match &self.registration {
            Some(registration) => registration,
            None => self.registration.insert(operation.source.register()?),
        };
        // Where the kernel may end the wait without an edge, a timer makes us look again.
        let recheck = registration.recheck_interval(operation.direction);
        if let Some(_queued) = registration.wait(operation.direction, mark, Waker::current())? {
            operation.park_until(earlier(expiry, recheck.map(from_now)));
        }
        Ok(())
    }
}

impl<T: AsFd + 'static> Drop for WaitState<'_, T> {
    fn drop(&mut self) {
        let next_is_clone = self.place.as_mut().is_some_and(Place::leave);
        if next_is_clone {
            self.deregister();
        }
    }
}

/// One attempt of [`Operation::retry_until_shutdown`].
pub(super) fn unless_shut_down<T: AsFd, R>(
    io: &T,
    mark: Mark,
    call: impl FnOnce(&T) -> io::Result<R>,
    if_shut_down: fn() -> io::Result<R>,
) -> io::Result<R> {
    // A shutdown is an exceptional edge, so other sockets are spared the question. It is asked before
    // the call, so that what arrived before the shutdown is still received.
    let is_shut_down = mark.is_exceptional() && is_shut_down_for_reading(io.as_fd());
    match call(io) {
        Err(error) if is_shut_down && error.kind() == ErrorKind::WouldBlock => if_shut_down(),
        result => result,
    }
}

/// Bytes may have come that no poll has reported yet, and a busy runtime polls only now and then.
/// With a near deadline, waiting first could hold a read up until then, though it need not wait.
fn is_distant(deadline: Instant) -> bool {
    deadline.saturating_duration_since(crate::time::now()) > Duration::from_secs(1)
}

/// A timeout ends a call with the error that the kernel gives a blocking socket.
pub(super) fn check_timeout(expiry: Option<Instant>) -> io::Result<()> {
    if has_passed(expiry) {
        return Err(io::Error::from_raw_os_error(libc::EAGAIN));
    }
    Ok(())
}
