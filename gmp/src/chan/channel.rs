//! Sending and receiving: try a step under the lock, and if it must wait, enqueue and sleep.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{self, Poll};

use super::error::{RecvError, RecvTimeoutError, SendError, SendTimeoutError};
use super::lock::{Guard, Lock};
use super::state::{Miss, Selectable, Side, State, UNBOUNDED};
use super::sync::{AtomicUsize, Ordering, Waker, checkpoint};
use super::waiter::{Line, Outcome, Waiter};
use super::wake::{Patience, Wakeups};

/// What the handles of one channel share.
pub(super) struct Channel<T> {
    pub(super) state: Lock<State<T>>,
    pub(super) capacity: Option<usize>,
    /// The number of handles on each [`Side`]. The `Arc` around us aborts before one overflows.
    handles: [AtomicUsize; 2],
}

impl<T> Channel<T> {
    /// A channel with one handle on each side.
    pub(super) fn new(capacity: Option<usize>) -> Self {
        Self {
            state: Lock::new(State::new(capacity.unwrap_or(UNBOUNDED))),
            capacity,
            handles: [AtomicUsize::new(1), AtomicUsize::new(1)],
        }
    }

    pub(super) fn add_handle(&self, side: Side) {
        self.handles[side as usize].fetch_add(1, Ordering::Relaxed);
    }

    pub(super) fn remove_handle(&self, side: Side) {
        // Pairs with itself: the last handle disconnects after all that the others did.
        if self.handles[side as usize].fetch_sub(1, Ordering::AcqRel) == 1 {
            let mut wakeups = Wakeups::default();
            let unread = self.state.lock().disconnect(side, &mut wakeups);
            // In this order, because a message's `Drop` may block or panic.
            drop(wakeups);
            drop(unread);
        }
    }

    #[inline]
    #[track_caller]
    pub(super) fn send(
        &self,
        mut message: T,
        patience: Patience,
    ) -> Result<(), SendTimeoutError<T>> {
        checkpoint();
        loop {
            let mut wakeups = Wakeups::default();
            let mut state = self.state.lock();
            let unsent = match (state.send(message, &mut wakeups), patience) {
                (Ok(()), _) => return Ok(()),
                (Err((Miss::Disconnected, unsent)), _) => {
                    return Err(SendTimeoutError::Disconnected(unsent));
                }
                (Err((_, unsent)), Patience::None) => {
                    return Err(SendTimeoutError::Timeout(unsent));
                }
                (Err((_, unsent)), _) => unsent,
            };
            let waiter = pin!(Waiter::transferring(&self.state, Side::Send, Some(unsent)));
            enqueue(waiter.as_ref(), state, Line::Senders, Waker::current());
            wakeups.flush();
            match waiter.wait("chan send", patience.deadline()) {
                Some(Outcome::Done) => return Ok(()),
                Some(Outcome::Retry) => message = waiter.take_message(),
                None => return Err(SendTimeoutError::Timeout(waiter.take_message())),
            }
        }
    }

    #[inline]
    #[track_caller]
    pub(super) fn recv(&self, patience: Patience) -> Result<T, RecvTimeoutError> {
        checkpoint();
        loop {
            let mut wakeups = Wakeups::default();
            let mut state = self.state.lock();
            let line = match (state.recv(&mut wakeups), patience) {
                (Ok(message), _) => return Ok(message),
                (Err(Miss::Disconnected), _) => return Err(RecvTimeoutError::Disconnected),
                (Err(Miss::Promised), _) => Line::Promised,
                (Err(Miss::Blocked), Patience::None) => return Err(RecvTimeoutError::Timeout),
                (Err(Miss::Blocked), _) => Line::Receivers,
            };
            let waiter = pin!(Waiter::transferring(&self.state, Side::Recv, None));
            enqueue(waiter.as_ref(), state, line, Waker::current());
            wakeups.flush();
            match waiter.wait("chan receive", patience.deadline()) {
                Some(Outcome::Done) => return Ok(waiter.take_message()),
                Some(Outcome::Retry) => {}
                None => return Err(RecvTimeoutError::Timeout),
            }
        }
    }

    pub(super) async fn send_async(&self, mut message: T) -> Result<(), SendError<T>> {
        loop {
            let task = current_task().await;
            let mut waiter = pin!(None);
            {
                let mut wakeups = Wakeups::default();
                let mut state = self.state.lock();
                let unsent = match state.send(message, &mut wakeups) {
                    Ok(()) => return Ok(()),
                    Err((Miss::Disconnected, unsent)) => return Err(SendError(unsent)),
                    Err((_, unsent)) => Some(unsent),
                };
                waiter.set(Some(Waiter::transferring(&self.state, Side::Send, unsent)));
                let waiter = waiter.as_ref().as_pin_ref().expect("just set");
                enqueue(waiter, state, Line::Senders, task.into());
            }
            let mut waiter = waiter.as_pin_mut().expect("just set");
            match outcome(waiter.as_mut()).await {
                Outcome::Done => return Ok(()),
                Outcome::Retry => message = waiter.take_message(),
            }
        }
    }

    /// Waits for a reservation, not for the message itself, which so stays in the channel if the
    /// future is dropped.
    pub(super) async fn recv_async(&self) -> Result<T, RecvError> {
        loop {
            let task = current_task().await;
            let waiter = pin!(Waiter::reserving(&self.state, Side::Recv));
            {
                let mut wakeups = Wakeups::default();
                let mut state = self.state.lock();
                let line = match state.recv(&mut wakeups) {
                    Ok(message) => return Ok(message),
                    Err(Miss::Disconnected) => return Err(RecvError),
                    Err(Miss::Promised) => Line::Promised,
                    Err(Miss::Blocked) => Line::Receivers,
                };
                enqueue(waiter.as_ref(), state, line, task.into());
            }
            if outcome(waiter).await == Outcome::Done {
                return Ok(self.state.lock().commit_recv());
            }
        }
    }
}

/// Enqueues `waiter` and unlocks.
#[inline(always)]
fn enqueue<S: Selectable, M>(
    waiter: Pin<&Waiter<S, M>>,
    mut state: Guard<S>,
    line: Line,
    waker: Waker,
) {
    waiter.enqueue(&mut state, line, Some(waker));
}

fn current_task() -> impl Future<Output = task::Waker> {
    poll_fn(|context| Poll::Ready(context.waker().clone()))
}

/// Takes the waiter by `&mut`, which keeps the future `Send`.
fn outcome<S: Selectable, M>(waiter: Pin<&mut Waiter<S, M>>) -> impl Future<Output = Outcome> {
    poll_fn(move |context| waiter.poll(context))
}
