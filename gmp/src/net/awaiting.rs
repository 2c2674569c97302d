//! The loop behind the async calls: try the system call, and if it would block, be pending.
//!
//! As in [`operation`](super::operation), the mark is taken before the system call, so no edge is
//! lost; and the deadline is read after the waker is queued, so no new one is missed. Async calls
//! take no turns: each edge wakes them all.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use gmp_core::time::{earlier, from_now};
use gmp_core::{checkpoint, note_wait};
use gmp_netpoll::{Direction, Mark};

use super::cancellable::BACKGROUND;
use super::operation::{FIRST_PAUSE, LONGEST_PAUSE, unless_shut_down};
use super::registrations::Registration;
use super::source::Source;
use crate::task::{Sleep, sleep_until};

/// One async call of the user's, or one poll of it.
pub(super) struct AsyncOperation<'a, T: AsFd> {
    source: &'a Source<T>,
    direction: Direction,
    /// These two name the wait in dumps.
    reason: &'static str,
    place: &'static Location<'static>,
}

impl<T: AsFd + 'static> Source<T> {
    #[track_caller]
    pub(super) fn async_operation(
        &self,
        direction: Direction,
        reason: &'static str,
    ) -> AsyncOperation<'_, T> {
        AsyncOperation {
            source: self,
            direction,
            reason,
            place: Location::caller(),
        }
    }
}

impl<T: AsFd + 'static> AsyncOperation<'_, T> {
    /// For a call that has begun before its socket was made.
    pub(super) fn at(self, place: &'static Location<'static>) -> Self {
        Self { place, ..self }
    }

    /// Repeats `call` until it does not report `WouldBlock`. It also gets the edges so far. Any
    /// number of these can wait at once, and one that is dropped leaves nothing behind.
    pub(super) async fn retry<R>(
        self,
        mut call: impl FnMut(&T, Mark) -> io::Result<R>,
    ) -> io::Result<R> {
        self.begin()?;
        let mut timer = None;
        loop {
            // Each wait is in the poller of whoever polls, which may not be the one of the last.
            let found = self.source.registrations.find();
            let mark = self.mark(found.as_ref());
            if let Poll::Ready(result) = attempt(|| call(self.source.io(), mark)) {
                return result;
            }
            self.source.deadlines.check(&BACKGROUND, self.direction)?;
            let registration = found.map_or_else(|| self.source.register(), Ok)?;
            let mut queued = None;
            let wait_once = |context: &mut Context<'_>| {
                if queued.is_some() {
                    return Poll::Ready(io::Result::Ok(()));
                }
                queued = registration.wait(self.direction, mark, context.waker().clone().into())?;
                if queued.is_none() {
                    return Poll::Ready(Ok(()));
                }
                self.poll_limit(&registration, &mut timer, context).map(Ok)
            };
            poll_fn(wait_once).await?;
            self.check_cancelled()?;
        }
    }

    /// As `Operation::retry_until_shutdown`.
    pub(super) fn retry_until_shutdown<R>(
        self,
        mut call: impl FnMut(&T) -> io::Result<R>,
        if_shut_down: fn() -> io::Result<R>,
    ) -> impl Future<Output = io::Result<R>> {
        self.retry(move |io, mark| unless_shut_down(io, mark, &mut call, if_shut_down))
    }

    /// As [`retry`](Self::retry), for a condition of which the kernel sends no edge. A new deadline
    /// is seen at the end of a pause.
    pub(super) async fn retry_after_pauses<R>(
        self,
        mut call: impl FnMut(&T) -> io::Result<R>,
    ) -> io::Result<R> {
        self.begin()?;
        let mut pause = FIRST_PAUSE;
        loop {
            if let Poll::Ready(result) = attempt(|| call(self.source.io())) {
                return result;
            }
            let deadline = self.source.deadlines.check(&BACKGROUND, self.direction)?;
            let (limit, mut timer) = (earlier(deadline, Some(from_now(pause))), None);
            poll_fn(|context| {
                note_wait(self.reason, self.place);
                poll_timer(&mut timer, limit, context)
            })
            .await;
            self.check_cancelled()?;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }

    /// Makes a `call` that never reports `WouldBlock`, and may block the thread instead.
    pub(super) fn block<R>(self, call: impl FnOnce(&T) -> io::Result<R>) -> io::Result<R> {
        self.begin()?;
        gmp_core::syscall(|| call(self.source.io()))
    }

    /// One poll of `call`, for a trait that has no future to keep a waiter in. Only the latest poll of
    /// each direction is woken. With a `capacity`, `call` is a TCP read of at most that many bytes,
    /// and a short one spares the next poll its system call, as in `Operation::read_tcp`.
    #[cfg(feature = "futures-io")]
    pub(super) fn poll(
        self,
        context: &mut Context<'_>,
        capacity: Option<usize>,
        mut call: impl FnMut(&T, Mark) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        let (source, direction) = (self.source, self.direction);
        let has_deadline = self.begin()?.is_some();
        let capacity = capacity.filter(|&capacity| cfg!(target_os = "linux") && capacity > 0);
        // This takes the last poll's timer, which is thus called off if this poll is ready.
        let mut timer = source.poll_timers.take(direction);
        // Writes seldom wait, so they go straight to the system call.
        let is_read = direction == Direction::Read;
        let mut found = is_read.then(|| source.registrations.find()).flatten();
        loop {
            let mark = self.mark(found.as_ref());
            let tcp = found.as_ref().zip(capacity);
            let is_drained = tcp.is_some_and(|(r, _)| r.is_drained(direction, mark));
            if (has_deadline || !is_drained)
                && let Poll::Ready(len) = attempt(|| call(source.io(), mark))?
            {
                if let Some((registration, _)) = tcp.filter(|(_, most)| (1..*most).contains(&len)) {
                    registration.set_drained(direction, mark);
                }
                return Poll::Ready(Ok(len));
            }
            let registration = match &found {
                Some(registration) => registration,
                None => found.insert(source.register()?),
            };
            if registration.poll_edge(direction, mark, context)?.is_ready() {
                continue;
            }
            if self
                .poll_limit(registration, &mut timer, context)
                .is_pending()
            {
                source.poll_timers.put(direction, timer);
                return Poll::Pending;
            }
            source.deadlines.check(&BACKGROUND, direction)?;
        }
    }

    /// Returns the socket's deadline, or an error if that has passed.
    fn begin(&self) -> io::Result<Option<Instant>> {
        // A task whose calls are always ready must not keep its P for that.
        checkpoint();
        self.source.deadlines.check(&BACKGROUND, self.direction)
    }

    /// A deadline that was set in the past ends a call that waits, without a last try.
    fn check_cancelled(&self) -> io::Result<()> {
        let deadlines = &self.source.deadlines;
        deadlines.check_cancelled(&BACKGROUND, self.direction)
    }

    fn mark(&self, registration: Option<&Registration<T>>) -> Mark {
        registration.map_or(Mark::START, |r| r.mark(self.direction))
    }

    /// For a caller whose waker is queued. It is ready at the deadline, and when it is time to look
    /// for an end that the kernel does not report.
    fn poll_limit(
        &self,
        registration: &Registration<T>,
        timer: &mut Option<Sleep>,
        context: &mut Context<'_>,
    ) -> Poll<()> {
        note_wait(self.reason, self.place);
        let recheck = registration.recheck_interval(self.direction).map(from_now);
        let limit = earlier(self.source.deadlines.get(self.direction), recheck);
        poll_timer(timer, limit, context)
    }
}

/// Is ready at `limit`, if there is one. `timer` is kept from poll to poll, and follows the limit.
pub(super) fn poll_timer(
    timer: &mut Option<Sleep>,
    limit: Option<Instant>,
    context: &mut Context<'_>,
) -> Poll<()> {
    if timer.as_ref().map(Sleep::deadline) != limit {
        *timer = limit.map(sleep_until);
    }
    let Some(sleep) = timer else {
        return Poll::Pending;
    };
    ready!(Pin::new(sleep).poll(context));
    *timer = None;
    Poll::Ready(())
}

/// Makes a non-blocking call. `Pending` says that it would block, and that nobody is queued yet.
fn attempt<R>(mut call: impl FnMut() -> io::Result<R>) -> Poll<io::Result<R>> {
    loop {
        match call() {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Poll::Pending,
            result => return Poll::Ready(result),
        }
    }
}
