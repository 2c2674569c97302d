//! A handle on an in-memory socket: its mode and limits, and the loop behind each call that waits.
//!
//! The loop keeps the rules of [`operation`](crate::net::operation), with no poller in between. A
//! new deadline is not lost: its setter stores it and then wakes the wait queue, and a waiter joins
//! that queue and then reads the deadline.

use std::io::{self, ErrorKind};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use gmp_core::policy::Site;
use gmp_core::switch_point;
use gmp_core::time::{earlier, from_now};
use gmp_netpoll::Direction;

use crate::context::Context;
use crate::net::limits::{Deadlines, Timeouts};
use crate::net::operation::check_timeout;
use crate::net::wait_queue::{HandleId, WaitQueue};

/// A stream's end or a listener. It is dropped with its last handle, and closes then.
pub(super) trait Socket {
    fn waiters(&self, direction: Direction) -> &WaitQueue;
}

pub(super) struct Handle<S> {
    shared: Arc<Shared<S>>,
    deadlines: Deadlines,
}

/// What the handles from `try_clone` have in common.
struct Shared<S> {
    socket: S,
    timeouts: Timeouts,
    nonblocking: AtomicBool,
}

impl<S: Socket> Handle<S> {
    pub(super) fn new(socket: S) -> Self {
        let shared = Shared {
            socket,
            timeouts: Timeouts::default(),
            nonblocking: AtomicBool::new(false),
        };
        Handle {
            shared: Arc::new(shared),
            deadlines: Deadlines::new(),
        }
    }

    pub(super) fn duplicate(&self) -> Self {
        Handle {
            shared: self.shared.clone(),
            deadlines: Deadlines::new(),
        }
    }

    pub(super) fn socket(&self) -> &S {
        &self.shared.socket
    }

    pub(super) fn set_nonblocking(&self, nonblocking: bool) {
        self.shared.nonblocking.store(nonblocking, Relaxed);
    }

    pub(super) fn timeout(&self, direction: Direction) -> Option<Duration> {
        self.shared.timeouts.get(direction)
    }

    pub(super) fn set_timeout(
        &self,
        direction: Direction,
        timeout: Option<Duration>,
    ) -> io::Result<()> {
        self.shared.timeouts.set(direction, timeout)
    }

    pub(super) fn set_deadline(&self, direction: Direction, deadline: Option<Instant>) {
        if self.deadlines.set(direction, deadline) {
            self.socket().waiters(direction).wake_handle(self.id());
        }
    }

    /// A handle cannot move while a call borrows it, so its address tells its waiters from others.
    fn id(&self) -> HandleId {
        HandleId(ptr::from_ref(self).addr())
    }

    /// How each call begins, whether it may wait or not.
    #[track_caller]
    pub(super) fn check(&self, context: &Context, direction: Direction) -> io::Result<()> {
        gmp_core::checkpoint();
        self.deadlines.check(context, direction).map(drop)
    }

    /// Repeats `attempt` until it has a result. `reason` names the wait in dumps.
    #[track_caller]
    pub(super) fn retry<R>(
        &self,
        context: &Context,
        direction: Direction,
        reason: &'static str,
        attempt: impl FnMut() -> Option<io::Result<R>>,
    ) -> io::Result<R> {
        self.check(context, direction)?;
        let result = self.run(context, direction, reason, attempt);
        // In a test, whoever this has woken may run before the caller goes on.
        switch_point(Site::RETURN);
        result
    }

    #[track_caller]
    fn run<R>(
        &self,
        context: &Context,
        direction: Direction,
        reason: &'static str,
        mut attempt: impl FnMut() -> Option<io::Result<R>>,
    ) -> io::Result<R> {
        if self.shared.nonblocking.load(Relaxed) {
            return attempt().unwrap_or_else(|| Err(ErrorKind::WouldBlock.into()));
        }
        // A call that finds others waiting goes behind them.
        let waiters = self.socket().waiters(direction);
        if !waiters.has_waiters()
            && let Some(result) = attempt()
        {
            return result;
        }
        let expiry = self.timeout(direction).map(from_now);
        let mut place = waiters.join(self.id());
        // The error to return if the next attempt has no result either.
        let mut out_of_time = None;
        loop {
            // A waiter whose time is up gets a last attempt even out of turn.
            if (place.is_first || out_of_time.is_some())
                && let Some(result) = attempt()
            {
                return result;
            }
            if let Some(error) = out_of_time {
                return Err(error);
            }
            let limit = earlier(expiry, self.deadlines.get(direction));
            // If the context has ended this does not park, and the checks below find out why.
            let _ = context.park_until(reason, limit);
            place.refresh();
            self.deadlines.check_cancelled(context, direction)?;
            let in_time = self.deadlines.check(context, direction);
            out_of_time = in_time.and(check_timeout(expiry)).err();
        }
    }
}
