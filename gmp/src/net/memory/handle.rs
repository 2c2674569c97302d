//! A handle on an in-memory socket: its mode and limits, and the loop behind each call that waits.
//!
//! The loop keeps the rules of [`operation`](crate::net::operation), with no poller in between. A
//! new deadline is not lost: its setter stores it and then wakes the wait queue, and a waiter joins
//! that queue and then reads the deadline. An async call does the same with its waker.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::panic::Location;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::task::{self, Poll, ready};
use std::time::{Duration, Instant};

use gmp_core::policy::Site;
use gmp_core::time::{earlier, from_now};
use gmp_core::{note_wait, switch_point};
use gmp_netpoll::Direction;

use super::queue::{CallerId, Waiters};
use crate::context::Context;
use crate::net::awaiting::poll_timer;
use crate::net::cancellable::BACKGROUND;
use crate::net::limits::{Deadlines, Timeouts};
use crate::net::operation::check_timeout;
use crate::net::wait_queue::HandleId;
use crate::task::Sleep;

/// A stream's end or a listener. It is dropped with its last handle, and closes then.
pub(super) trait Socket {
    fn waiters(&self, direction: Direction) -> &Waiters;
}

pub(super) struct Handle<S: Socket> {
    shared: Arc<Shared<S>>,
    deadlines: Deadlines,
    /// For the polls of futures-io's traits, which have no future of their own.
    caller: CallerId,
    #[cfg(feature = "futures-io")]
    poll_timers: crate::net::async_io::PollTimers,
}

/// What the handles from `try_clone` have in common.
struct Shared<S> {
    socket: S,
    timeouts: Timeouts,
    nonblocking: AtomicBool,
    callers: AtomicU64,
}

impl<S> Shared<S> {
    fn new_caller(&self) -> CallerId {
        CallerId(self.callers.fetch_add(1, Relaxed))
    }
}

/// One async call of the user's, or one poll of it.
#[derive(Clone, Copy)]
struct AsyncCall {
    caller: CallerId,
    direction: Direction,
    /// These two name the wait in dumps.
    reason: &'static str,
    place: &'static Location<'static>,
}

impl<S: Socket> Handle<S> {
    pub(super) fn new(socket: S) -> Self {
        let shared = Shared {
            socket,
            timeouts: Timeouts::default(),
            nonblocking: AtomicBool::new(false),
            callers: AtomicU64::new(0),
        };
        Handle::with_shared(Arc::new(shared))
    }

    pub(super) fn duplicate(&self) -> Self {
        Handle::with_shared(self.shared.clone())
    }

    fn with_shared(shared: Arc<Shared<S>>) -> Self {
        Handle {
            caller: shared.new_caller(),
            shared,
            deadlines: Deadlines::new(),
            #[cfg(feature = "futures-io")]
            poll_timers: Default::default(),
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
        let waiters = &self.socket().waiters(direction).blocking;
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

impl<S: Socket> Handle<S> {
    /// As [`retry`](Self::retry), for async code. Any number of these can wait at once, and one that
    /// is dropped leaves nothing behind.
    #[track_caller]
    pub(super) fn retry_async<R>(
        &self,
        direction: Direction,
        reason: &'static str,
        mut attempt: impl FnMut() -> Option<io::Result<R>>,
    ) -> impl Future<Output = io::Result<R>> {
        let call = AsyncCall {
            caller: self.shared.new_caller(),
            direction,
            reason,
            place: Location::caller(),
        };
        async move {
            self.check(&BACKGROUND, direction)?;
            let waiters = self.socket().waiters(direction);
            let _withdraw = scopeguard::guard((), |()| waiters.remove_waker(call.caller));
            let mut timer = None;
            poll_fn(|context| self.poll_call(call, &mut timer, context, &mut attempt)).await
        }
    }

    /// One poll of `attempt`, for a trait of futures-io. Only the latest poll of each direction is
    /// woken.
    #[cfg(feature = "futures-io")]
    #[track_caller]
    pub(super) fn poll<R>(
        &self,
        context: &mut task::Context<'_>,
        direction: Direction,
        reason: &'static str,
        attempt: impl FnMut() -> Option<io::Result<R>>,
    ) -> Poll<io::Result<R>> {
        // This takes the last poll's timer, which is thus called off if this poll is ready.
        let mut timer = self.poll_timers.take(direction);
        self.check(&BACKGROUND, direction)?;
        let call = AsyncCall {
            caller: self.caller,
            direction,
            reason,
            place: Location::caller(),
        };
        let polled = self.poll_call(call, &mut timer, context, attempt);
        if polled.is_pending() {
            self.poll_timers.put(direction, timer);
        }
        polled
    }

    #[track_caller]
    fn poll_call<R>(
        &self,
        call: AsyncCall,
        timer: &mut Option<Sleep>,
        context: &mut task::Context<'_>,
        mut attempt: impl FnMut() -> Option<io::Result<R>>,
    ) -> Poll<io::Result<R>> {
        let waiters = self.socket().waiters(call.direction);
        loop {
            self.deadlines
                .check_cancelled(&BACKGROUND, call.direction)?;
            let result = attempt().or_else(|| {
                waiters.set_waker(call.caller, context.waker().clone().into());
                attempt()
            });
            if let Some(result) = result {
                switch_point(Site::RETURN);
                return Poll::Ready(result);
            }
            let deadline = self.deadlines.check(&BACKGROUND, call.direction)?;
            note_wait(call.reason, call.place);
            ready!(poll_timer(timer, deadline, context));
        }
    }
}

/// Its clones may keep the socket open, but must not keep the waker of this handle's last poll.
impl<S: Socket> Drop for Handle<S> {
    fn drop(&mut self) {
        for direction in [Direction::Read, Direction::Write] {
            self.socket().waiters(direction).remove_waker(self.caller);
        }
    }
}
