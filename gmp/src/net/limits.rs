//! The timeouts and deadlines of a socket.

use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use gmp_core::time::{earlier, has_passed};
use gmp_netpoll::Direction;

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
pub(super) struct PerDirection<T> {
    read: T,
    write: T,
}

impl<T> PerDirection<T> {
    pub(super) fn of(&self, direction: Direction) -> &T {
        match direction {
            Direction::Read => &self.read,
            _ => &self.write,
        }
    }
}

/// The limits on the wait of each call, which the clones of a socket share.
#[derive(Default)]
pub(super) struct Timeouts(PerDirection<Limit>);

impl Timeouts {
    pub(super) fn get(&self, direction: Direction) -> Option<Duration> {
        self.0.of(direction).get()
    }

    pub(super) fn set(&self, direction: Direction, timeout: Option<Duration>) -> io::Result<()> {
        if timeout == Some(Duration::ZERO) {
            return Err(zero_timeout());
        }
        self.0.of(direction).set(timeout);
        Ok(())
    }
}

/// The times from which the calls through one handle fail.
pub(super) struct Deadlines {
    /// Measured from `created`. Zero stands for one that had already passed when it was set.
    offsets: PerDirection<Limit>,
    created: Instant,
}

impl Deadlines {
    pub(super) fn new() -> Self {
        Deadlines {
            offsets: PerDirection::default(),
            created: crate::time::now(),
        }
    }

    pub(super) fn get(&self, direction: Direction) -> Option<Instant> {
        let offset = self.offsets.of(direction).get()?;
        self.created.checked_add(offset)
    }

    /// Returns the earlier of the handle's and the context's deadlines, or why a call is over.
    pub(super) fn check(
        &self,
        context: &Context,
        direction: Direction,
    ) -> io::Result<Option<Instant>> {
        context.check()?;
        let deadline = self.get(direction);
        if has_passed(deadline) {
            return Err(deadline_passed());
        }
        Ok(earlier(deadline, context.deadline()))
    }

    /// Unlike a call that has run out of time, one that was told to stop takes nothing more. A Go
    /// program tells it so by setting a deadline that has passed.
    pub(super) fn check_cancelled(
        &self,
        context: &Context,
        direction: Direction,
    ) -> io::Result<()> {
        match context.check() {
            Err(cancelled) if !cancelled.is_timeout() => Err(cancelled.into()),
            _ if self.offsets.of(direction).get() == Some(Duration::ZERO) => Err(deadline_passed()),
            _ => Ok(()),
        }
    }

    /// Returns whether the calls that wait must be woken. A later deadline wakes nobody: a waiter
    /// finds it when the old one comes.
    #[must_use]
    pub(super) fn set(&self, direction: Direction, deadline: Option<Instant>) -> bool {
        let offset = deadline.map(|at| {
            if at <= crate::time::now() {
                Duration::ZERO
            } else {
                at - self.created
            }
        });
        self.offsets.of(direction).set(offset)
    }
}

pub(super) fn zero_timeout() -> io::Error {
    io::Error::new(
        ErrorKind::InvalidInput,
        "a timeout must be longer than zero",
    )
}

fn deadline_passed() -> io::Error {
    io::Error::new(ErrorKind::TimedOut, "the deadline has passed")
}
