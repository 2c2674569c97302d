//! The loop behind every operation: try the system call; if it would block, park until an edge.
//!
//! Three things end a wait early, and none is lost:
//!
//! - **An edge.** The mark is taken before the call, so the poller refuses a waiter that has missed
//!   one. A caller with no registration yet shows `Mark::START`, which any edge at all refuses.
//! - **An earlier deadline.** Its setter stores it and then wakes the queue; a waiter joins the
//!   queue and then reads it. The queue's lock orders the two, so one sees the other. A later
//!   deadline wakes nobody: a waiter finds it when the old one comes.
//! - **The end of a context**, which wakes the same `Waker`.

use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use gmp_core::Waker;
use gmp_netpoll::{Direction, Mark};

use super::watch::{Watch, Watches};
use crate::context::Context;

/// An optional duration in one word. From 584 years on, it counts as none.
struct Limit(AtomicU64);

impl Default for Limit {
    fn default() -> Self {
        Limit(AtomicU64::new(u64::MAX))
    }
}

impl Limit {
    fn get(&self) -> Option<Duration> {
        let nanos = self.0.load(Relaxed);
        (nanos != u64::MAX).then(|| Duration::from_nanos(nanos))
    }

    /// Returns whether the new limit is tighter than the old.
    fn set(&self, limit: Option<Duration>) -> bool {
        let nanos = limit.and_then(|limit| limit.as_nanos().try_into().ok());
        let nanos = nanos.unwrap_or(u64::MAX);
        nanos < self.0.swap(nanos, Relaxed)
    }
}

#[derive(Default)]
struct Limits {
    read: Limit,
    write: Limit,
}

impl Limits {
    fn of(&self, direction: Direction) -> &Limit {
        match direction {
            Direction::Read => &self.read,
            _ => &self.write,
        }
    }
}

/// What the kernel would keep for a blocking socket, and so share among its duplicates.
#[derive(Default)]
struct Mode {
    timeouts: Limits,
    nonblocking: AtomicBool,
}

/// A non-blocking descriptor, made to look like a blocking one.
pub(super) struct Source<T: AsFd> {
    watches: Watches<T>,
    io: Arc<T>,
    mode: Arc<Mode>,
    /// Measured from `created`.
    deadlines: Limits,
    created: Instant,
}

impl<T: AsFd + 'static> Source<T> {
    pub(super) fn new(io: T) -> Self {
        Source::with_mode(io, Arc::default())
    }

    /// Wraps a duplicate of this descriptor.
    pub(super) fn sibling(&self, duplicate: T) -> Self {
        Source::with_mode(duplicate, self.mode.clone())
    }

    fn with_mode(io: T, mode: Arc<Mode>) -> Self {
        Source {
            watches: Watches::new(),
            io: Arc::new(io),
            mode,
            deadlines: Limits::default(),
            created: Instant::now(),
        }
    }

    pub(super) fn io(&self) -> &T {
        &self.io
    }

    pub(super) fn into_io(self) -> T {
        drop(self.watches);
        Arc::into_inner(self.io).expect("only the watches shared it")
    }

    pub(super) fn is_nonblocking(&self) -> bool {
        self.mode.nonblocking.load(Relaxed)
    }

    pub(super) fn set_nonblocking(&self, nonblocking: bool) {
        self.mode.nonblocking.store(nonblocking, Relaxed);
    }

    pub(super) fn timeout(&self, direction: Direction) -> Option<Duration> {
        self.mode.timeouts.of(direction).get()
    }

    pub(super) fn set_timeout(
        &self,
        direction: Direction,
        timeout: Option<Duration>,
    ) -> io::Result<()> {
        if timeout == Some(Duration::ZERO) {
            return Err(zero_timeout());
        }
        self.mode.timeouts.of(direction).set(timeout);
        Ok(())
    }

    pub(super) fn set_deadline(&self, direction: Direction, deadline: Option<Instant>) {
        let offset = deadline.map(|at| at.saturating_duration_since(self.created));
        if self.deadlines.of(direction).set(offset) {
            self.watches.wake(direction);
        }
    }

    /// Returns the deadline, or an error if it has passed.
    fn check_deadline(&self, direction: Direction) -> io::Result<Option<Instant>> {
        let offset = self.deadlines.of(direction).get();
        match offset.and_then(|offset| self.created.checked_add(offset)) {
            Some(at) if at <= Instant::now() => Err(io::Error::new(
                ErrorKind::TimedOut,
                "the deadline has passed",
            )),
            deadline => Ok(deadline),
        }
    }

    /// The calls in one direction. `reason` names their waits in dumps.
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
        }
    }
}

/// One call of the user's, which may take several system calls and waits.
pub(super) struct Operation<'a, T: AsFd> {
    source: &'a Source<T>,
    context: &'a Context,
    direction: Direction,
    reason: &'static str,
}

impl<T: AsFd + 'static> Operation<'_, T> {
    /// Repeats `call` until it does not report `WouldBlock`.
    #[track_caller]
    pub(super) fn retry<R>(self, call: impl FnMut(&T) -> io::Result<R>) -> io::Result<R> {
        self.drive(call, None::<fn(&R) -> bool>)
    }

    /// Reads up to `capacity` bytes from a TCP socket. A short read has emptied it, so the next one
    /// waits first, which saves one of the three system calls of a request and its reply.
    #[track_caller]
    pub(super) fn read_tcp(
        self,
        capacity: usize,
        call: impl FnMut(&T) -> io::Result<usize>,
    ) -> io::Result<usize> {
        // Only epoll tells of urgent data, at which a read also stops short.
        let applies = cfg!(target_os = "linux") && capacity > 0;
        let is_short = applies.then_some(|&len: &usize| 0 < len && len < capacity);
        self.drive(call, is_short)
    }

    /// Makes a `call` that never reports `WouldBlock`, and may block the thread instead.
    pub(super) fn block<R>(self, call: impl FnOnce(&T) -> io::Result<R>) -> io::Result<R> {
        self.check_limits()?;
        gmp_core::syscall(|| call(&self.source.io))
    }

    #[track_caller]
    fn drive<R>(
        self,
        mut call: impl FnMut(&T) -> io::Result<R>,
        drains: Option<impl Fn(&R) -> bool>,
    ) -> io::Result<R> {
        let (source, direction) = (self.source, self.direction);
        gmp_core::checkpoint();
        // Reads often wait, so they take a mark from the start. Writes seldom do.
        let mut watch = (direction == Direction::Read)
            .then(|| source.watches.find())
            .flatten();
        let mut may_skip = drains.is_some() && !source.is_nonblocking();
        let mut expiry = None;
        loop {
            let deadline = self.check_limits()?;
            let mark = watch.as_ref().map_or(Mark::START, |w| w.mark(direction));
            let skip = may_skip
                && (watch.as_ref()).is_some_and(|w| w.is_drained(direction, mark))
                && deadline.is_none_or(is_distant);
            // Later rounds always ask the kernel, so a late poll cannot cause a false timeout.
            may_skip = false;
            if !skip {
                match call(&source.io) {
                    Ok(value) => {
                        if let (Some(watch), Some(drains)) = (&watch, &drains)
                            && drains(&value)
                        {
                            watch.set_drained(direction, mark);
                        }
                        return Ok(value);
                    }
                    Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                    Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
                    Err(error) if source.is_nonblocking() || has_passed(expiry) => {
                        return Err(error);
                    }
                    Err(_) => {}
                }
            }
            expiry = expiry.or_else(|| source.timeout(direction).and_then(from_now));
            let watch = match &watch {
                Some(watch) => watch,
                None => watch.insert(source.watches.find_or_register(&source.io)?),
            };
            self.park(watch, mark, expiry)?;
        }
    }

    /// Returns the earlier of the socket's and the context's deadlines, or why the call is over.
    fn check_limits(&self) -> io::Result<Option<Instant>> {
        self.context.check()?;
        let deadline = self.source.check_deadline(self.direction)?;
        Ok(earlier(deadline, self.context.deadline()))
    }

    /// Parks until an edge after `mark`, `expiry` or a limit. May return early, or unwind.
    #[track_caller]
    fn park(&self, watch: &Watch<T>, mark: Mark, expiry: Option<Instant>) -> io::Result<()> {
        if let Some(_queued) = watch.wait(self.direction, mark, Waker::current())? {
            let deadline = self.source.check_deadline(self.direction)?;
            (self.context).park_until(self.reason, earlier(deadline, expiry))?;
        }
        Ok(())
    }
}

fn earlier(first: Option<Instant>, second: Option<Instant>) -> Option<Instant> {
    first.into_iter().chain(second).min()
}

/// Bytes may have come that no poll has reported yet, and a busy runtime polls only now and then.
/// With a near deadline, waiting first could fail a read that had no need to wait.
fn is_distant(deadline: Instant) -> bool {
    deadline.saturating_duration_since(Instant::now()) > Duration::from_secs(1)
}

fn has_passed(instant: Option<Instant>) -> bool {
    instant.is_some_and(|instant| instant <= Instant::now())
}

/// `None` if that is beyond the end of time.
pub(super) fn from_now(timeout: Duration) -> Option<Instant> {
    Instant::now().checked_add(timeout)
}

pub(super) fn zero_timeout() -> io::Error {
    io::Error::new(
        ErrorKind::InvalidInput,
        "a timeout must be longer than zero",
    )
}
