//! The seam for a network poller: Go's `netpoll`.

use std::any::Any;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::goroutine::Waker;
use crate::util::lock;

/// A source of wake-ups that the scheduler's own threads poll.
///
/// While any P is idle, one M blocks in [`wait`](Self::wait) until the next
/// timer. Busy Ms and the monitor call [`poll`](Self::poll). There is no
/// current goroutine in these calls, and a panic in one aborts the process.
///
/// A [`Waker`] that was made from a future's is woken on a new goroutine, so that none of its code
/// runs in the scheduler. That of a [task](crate::spawn_async) needs none.
///
/// gmp-netpoll's `Poller<Waker>` is one, and its docs show how to plug it in. A poller may wrap
/// another: `gmp::net` finds gmp-netpoll's inside a wrapper by calling `has_waiters`, and if need be
/// `interrupt`, so forward those on the calling thread.
#[doc(alias = "netpoll")]
pub trait Poller: Any + Send + Sync {
    /// Whether polling could wake anybody. It is called often.
    fn has_waiters(&self) -> bool;

    /// Passes on the wakers that are ready, without blocking.
    fn poll(&self, ready: &mut dyn FnMut(Waker));

    /// Blocks until a waker is ready, `timeout` passes, or
    /// [`interrupt`](Self::interrupt) is called. It may return early.
    fn wait(&self, timeout: Option<Duration>, ready: &mut dyn FnMut(Waker));

    /// Makes the current `wait` return, or the next one if there is none: Go's `netpollBreak`.
    #[doc(alias = "netpollBreak")]
    fn interrupt(&self);

    /// The runtime has ended and will not poll again.
    fn shutdown(&self) {}
}

/// What a runtime without a poller waits in: only time and interrupts.
#[derive(Default)]
pub(crate) struct NoNetwork {
    interrupted: Mutex<bool>,
    changed: Condvar,
}

impl Poller for NoNetwork {
    fn has_waiters(&self) -> bool {
        false
    }

    fn poll(&self, _: &mut dyn FnMut(Waker)) {}

    fn wait(&self, timeout: Option<Duration>, _: &mut dyn FnMut(Waker)) {
        let timeout = timeout.unwrap_or(Duration::MAX);
        let (mut interrupted, _) = self
            .changed
            .wait_timeout_while(lock(&self.interrupted), timeout, |set| !*set)
            .unwrap_or_else(PoisonError::into_inner);
        *interrupted = false;
    }

    fn interrupt(&self) {
        *lock(&self.interrupted) = true;
        self.changed.notify_one();
    }
}
