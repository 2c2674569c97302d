//! Cancellation: Go's tree of contexts, with deadlines, causes and values.
//!
//! A [`Context`] *ends* when it is cancelled or its deadline passes, and with it end all that were
//! derived from it. That stops no goroutine by itself: only the waits that name the context return.
//!
//! ```
//! use std::time::Duration;
//! use gmp::context::Context;
//!
//! gmp::run(|| {
//!     let (server, canceller) = Context::background().with_cancel();
//!     let request = server.with_timeout(Duration::from_secs(3600));
//!     let worker = gmp::spawn(move || request.sleep(Duration::from_secs(600)));
//!
//!     canceller.cancel_with("shutting down");
//!     let error = worker.join().unwrap().unwrap_err();
//!     assert_eq!(error.cause().unwrap().to_string(), "shutting down");
//! });
//! ```
//!
//! | to give up on | use |
//! |---|---|
//! | a `select!` | the case `recv(context.done()) -> _` |
//! | a sleep, a send, a receive | [`Context::sleep`], [`Context::send`], [`Context::recv`] |
//! | a lock, a permit | [`Context::lock`], [`Context::read`], [`Context::write`], [`Context::acquire`] |
//! | a condition, a count | [`Context::wait_while`], [`Context::wait_group`] |
//! | a goroutine's result | [`Context::join`], [`Context::join_scoped`] |
//! | a socket call | [`socket.with_context(&context)`](crate::net::Cancellable), [`connect_with_context`](crate::net::TcpStream::connect_with_context) |
//! | a socket call inside another crate, with `gmp-intercept` | [`Context::bind`] |
//! | several goroutines, when one fails | a [`Group`](crate::Group) |
//! | a computation | [`Context::check`] |
//!
//! A context belongs to no runtime, and works on plain threads too. A pending deadline costs no
//! goroutine, thread or timer: whoever waits parks until it.

mod bind;
mod error;
mod tree;
mod values;
mod waits;

use std::any::Any;
use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gmp_core::{switch_point, with_switch_points};

pub use self::bind::Subscription;
use self::error::Cause;
pub use self::error::{Cancelled, JoinError, RecvError, SendError};
use self::tree::{Deadline, Node};
use self::values::Values;
use crate::chan::timer::Timer;
use crate::chan::{Receiver, RecvTimeoutError, SendTimeoutError, Sender, never};
use crate::time::{from_now, now};

/// Tells work when to give up. Clones are the same context, and cannot cancel it.
///
/// A context leaves its parent when it is cancelled or its last clone is dropped.
#[derive(Clone)]
pub struct Context {
    /// `None` for the background.
    node: Option<Arc<Node>>,
    done: Receiver<()>,
    values: Values,
}

impl Context {
    /// The context that never ends. It is also the default.
    pub const fn background() -> Self {
        Self {
            node: None,
            done: never(),
            values: Values::NONE,
        }
    }

    /// A child, and the right to cancel it. Dropping the [`Canceller`] cancels it too.
    pub fn with_cancel(&self) -> (Context, Canceller) {
        let child = self.child(self.node.as_ref().and_then(|node| node.deadline.clone()));
        let canceller = Canceller(child.node.clone().expect("a child has a node"));
        (child, canceller)
    }

    /// A child that ends after `timeout` at the latest. Unlike in Go, there is nothing to release.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Context {
        self.with_deadline(from_now(timeout))
    }

    /// A child that ends at `deadline` at the latest.
    #[must_use]
    pub fn with_deadline(&self, deadline: Instant) -> Context {
        self.with_earlier_deadline(deadline, None)
    }

    /// As [`with_timeout`](Self::with_timeout), with the [cause](Cancelled::cause) to report if
    /// this timeout is what ends it.
    #[must_use]
    pub fn with_timeout_cause(
        &self,
        timeout: Duration,
        cause: impl Into<Box<dyn Error + Send + Sync>>,
    ) -> Context {
        self.with_deadline_cause(from_now(timeout), cause)
    }

    /// As [`with_deadline`](Self::with_deadline), with the [cause](Cancelled::cause) to report if
    /// this deadline is what ends it.
    #[must_use]
    pub fn with_deadline_cause(
        &self,
        deadline: Instant,
        cause: impl Into<Box<dyn Error + Send + Sync>>,
    ) -> Context {
        self.with_earlier_deadline(deadline, Some(cause.into().into()))
    }

    fn with_earlier_deadline(&self, at: Instant, cause: Option<Cause>) -> Context {
        if self.deadline().is_some_and(|ours| ours <= at) {
            return self.clone();
        }
        self.child(Some(Deadline { at, cause }))
    }

    fn child(&self, deadline: Option<Deadline>) -> Context {
        let (node, done) = Node::new(deadline);
        if self
            .node
            .as_ref()
            .is_some_and(|ours| !ours.add_child(&node))
        {
            // We have ended, so a child would be no different from us.
            return self.clone();
        }
        let (node, values) = (Some(node), self.values.clone());
        Self { node, done, values }
    }

    /// The same context, carrying `value` for its descendants too. The type is the key, so use one
    /// of your own; the new value hides any other of that type.
    ///
    /// ```
    /// struct RequestId(u64);
    ///
    /// let request = gmp::context::Context::background().with_value(RequestId(7));
    /// let (query, _canceller) = request.with_cancel();
    /// assert_eq!(query.value::<RequestId>().unwrap().0, 7);
    /// ```
    #[must_use]
    pub fn with_value<T: Any + Send + Sync>(&self, value: T) -> Context {
        Self {
            values: self.values.with(value),
            ..self.clone()
        }
    }

    /// The nearest value of this type that was given to [`with_value`](Self::with_value).
    pub fn value<T: Any>(&self) -> Option<&T> {
        self.values.get()
    }

    /// A context with these values that never ends, for clean-up that must outlast a request.
    #[must_use]
    pub fn without_cancel(&self) -> Context {
        Self {
            values: self.values.clone(),
            ..Self::background()
        }
    }

    /// The earliest of its own deadline and those of its ancestors.
    #[inline]
    pub fn deadline(&self) -> Option<Instant> {
        Some(self.node.as_ref()?.deadline.as_ref()?.at)
    }

    /// Go's `Err`. It costs one load, and a look at the clock if there is a deadline.
    ///
    /// # Errors
    /// The context has ended. The error is the same ever after.
    #[inline]
    #[doc(alias = "Err")]
    #[track_caller]
    pub fn check(&self) -> Result<(), Cancelled> {
        if self.node.is_some() {
            switch_point("check");
        }
        self.state()
    }

    /// As `check`, for a call that has a switch point of its own.
    #[inline]
    fn state(&self) -> Result<(), Cancelled> {
        match self.node.as_ref().and_then(|node| node.reason()) {
            Some(reason) => Err(reason.clone()),
            None => Ok(()),
        }
    }

    /// A receiver that has a message for everyone, for ever, once the context has ended.
    ///
    /// ```
    /// use std::time::Duration;
    /// use gmp::context::Context;
    ///
    /// let (_sender, jobs) = gmp::chan::unbounded::<u32>();
    /// let context = Context::background().with_timeout(Duration::from_millis(1));
    /// gmp::select! {
    ///     recv(jobs) -> _ => unreachable!(),
    ///     recv(context.done()) -> _ => assert!(context.check().unwrap_err().is_timeout()),
    /// }
    /// ```
    pub fn done(&self) -> &Receiver<()> {
        &self.done
    }

    /// Waits until the context ends, and tells why.
    #[track_caller]
    pub fn wait(&self) -> Cancelled {
        loop {
            if let Err(cancelled) = self.park_until("context", None) {
                return cancelled;
            }
        }
    }

    /// As [`gmp::sleep`](crate::sleep).
    ///
    /// # Errors
    /// The context has ended, before or during the sleep.
    #[track_caller]
    pub fn sleep(&self, duration: Duration) -> Result<(), Cancelled> {
        self.sleep_until(from_now(duration))
    }

    /// As [`gmp::sleep_until`](crate::sleep_until).
    ///
    /// # Errors
    /// The context has ended, before or during the sleep.
    #[track_caller]
    pub fn sleep_until(&self, when: Instant) -> Result<(), Cancelled> {
        gmp_core::checkpoint();
        self.state()?;
        while now() < when {
            if self.park_until("sleep", Some(when)).is_err() {
                break;
            }
        }
        // The timer of `done` is due from the moment at which the context ends. Only an end that
        // comes before `when` counts, however late this goroutine gets to run.
        let end = self.done.timer().and_then(Timer::due);
        if end.is_some_and(|end| end <= when) {
            return self.state();
        }
        Ok(())
    }

    /// As [`Receiver::recv`].
    ///
    /// # Errors
    /// The channel is empty and disconnected; or the context ended before a message came. One that
    /// has ended before the call takes no message, even if one is there.
    #[track_caller]
    pub fn recv<T>(&self, receiver: &Receiver<T>) -> Result<T, RecvError> {
        self.state()?;
        receiver
            .recv_until_due(self.done.timer())
            .map_err(|error| match error {
                RecvTimeoutError::Timeout => self.wait().into(),
                // A sender often goes because the context has ended, and that says more.
                RecvTimeoutError::Disconnected => self
                    .state()
                    .map_or_else(Into::into, |()| RecvError::Disconnected),
            })
    }

    /// As [`Sender::send`].
    ///
    /// # Errors
    /// The channel is disconnected; or the context ended before the message was taken. One that has
    /// ended before the call sends nothing, even if there is room.
    #[track_caller]
    pub fn send<T>(&self, sender: &Sender<T>, message: T) -> Result<(), SendError<T>> {
        if let Err(cancelled) = self.state() {
            return Err(SendError::Cancelled(message, cancelled));
        }
        sender
            .send_until_due(message, self.done.timer())
            .map_err(|error| match (error, self.state()) {
                (SendTimeoutError::Disconnected(message), Ok(())) => {
                    SendError::Disconnected(message)
                }
                (error, _) => SendError::Cancelled(error.into_inner(), self.wait()),
            })
    }

    /// As [`gmp_core::park_until`], and returns too when the context ends. The error comes from the
    /// call after that one.
    #[track_caller]
    #[inline]
    pub(crate) fn park_until(
        &self,
        reason: &'static str,
        limit: Option<Instant>,
    ) -> Result<(), Cancelled> {
        // Before the check, so that a cancellation is either seen by it or wakes us.
        let _subscription = self.subscribe();
        self.state()?;
        gmp_core::park_until(reason, limit.into_iter().chain(self.deadline()).min());
        Ok(())
    }
}

impl Default for Context {
    fn default() -> Self {
        Self::background()
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("deadline", &self.deadline())
            .field("ended", &self.state().err())
            .finish()
    }
}

/// Cancels the context that it was made with: when told to, or else when it is dropped, as Go's
/// `defer cancel()` does. Share it in an `Arc`.
///
/// Only the first cancellation counts. It never waits, and ends all descendants before it returns,
/// but for those that another cancellation is ending at that moment.
#[must_use = "dropping it cancels the context"]
pub struct Canceller(Arc<Node>);

impl Canceller {
    /// Cancels, with no cause.
    #[track_caller]
    pub fn cancel(&self) {
        self.end(None);
    }

    /// Cancels, and gives the context and its descendants a [cause](Cancelled::cause): an error
    /// or a text.
    #[track_caller]
    pub fn cancel_with(&self, cause: impl Into<Box<dyn Error + Send + Sync>>) {
        self.end(Some(cause.into().into()));
    }

    #[track_caller]
    fn end(&self, cause: Option<Cause>) {
        let reason = Cancelled {
            is_timeout: false,
            cause,
        };
        with_switch_points("cancel", || self.0.cancel(&reason, now()));
    }
}

impl Drop for Canceller {
    fn drop(&mut self) {
        self.cancel();
    }
}

impl fmt::Debug for Canceller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Canceller").finish_non_exhaustive()
    }
}
