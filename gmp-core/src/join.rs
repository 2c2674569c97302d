//! Waiting for a goroutine's result.

use std::fmt;
use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::thread;

use crate::goroutine::Joiner;
use crate::wait::park_for;
use crate::{State, Waker};

/// Why the runtime ended a goroutine. `join` returns it as the panic's payload.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Aborted {
    /// Its runtime shut down. It never started, or it was unwound.
    #[error("the goroutine's runtime shut down")]
    Shutdown,
    /// Its runtime shut down without it. Its stack is intact, and it may still
    /// be running.
    #[error("the goroutine was leaked when its runtime shut down")]
    Leaked,
    /// It could get no stack or no thread. The text names the limit.
    #[error("the goroutine could not start: {0}")]
    CannotStart(String),
}

/// The right to wait for a goroutine's result. Dropping it lets the goroutine
/// run on. Async code can await it.
///
/// ```
/// gmp::run(|| {
///     let payload = gmp::spawn(|| panic!("alone")).join().unwrap_err();
///     assert_eq!(payload.downcast_ref(), Some(&"alone"));
/// });
/// ```
pub struct JoinHandle<T>(pub(crate) Joiner<T>);

impl<T> JoinHandle<T> {
    /// Waits for the goroutine to end.
    ///
    /// If it has not started and the policy allows, it runs now, on this P.
    ///
    /// # Errors
    /// The payload of its panic, or an [`Aborted`].
    #[track_caller]
    #[inline]
    pub fn join(mut self) -> thread::Result<T> {
        if !self.0.is_settled() && self.0.await_with(Waker::current()) {
            while !self.0.is_settled() {
                park_for("join", Location::caller(), None, || self.0.unstarted());
            }
        }
        self.take_result()
    }

    /// Whether `join` would return at once.
    pub fn is_finished(&self) -> bool {
        self.0.is_settled()
    }

    /// A number that no other goroutine of this process has.
    pub fn id(&self) -> u64 {
        self.0.id()
    }

    /// The name it was spawned with.
    pub fn name(&self) -> Option<&str> {
        self.0.name()
    }

    /// What it was doing a moment ago.
    pub fn state(&self) -> State {
        self.0.state()
    }

    #[inline]
    fn take_result(&mut self) -> thread::Result<T> {
        let result = self.0.take();
        result.unwrap_or_else(|| Err(Box::new(Aborted::Leaked)))
    }
}

impl<T> Future for JoinHandle<T> {
    type Output = thread::Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        if self.0.await_with(context.waker().clone().into()) {
            return Poll::Pending;
        }
        Poll::Ready(self.take_result())
    }
}

impl<T> fmt::Debug for JoinHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JoinHandle")
            .field("id", &self.id())
            .field("name", &self.name())
            .field("state", &self.state())
            .finish()
    }
}
