//! Sending and receiving: try a step under the lock, and if it must wait, enqueue and sleep.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{self, Poll};

use super::discard::drop_each;
use super::error::{RecvError, RecvTimeoutError};
use super::lock::{Guard, Lock};
use super::state::{Miss, Selectable, Side, State, UNBOUNDED};
use super::sync::{AtomicUsize, Ordering, Waker, checkpoint};
use super::waiter::{Line, Outcome, Packet, Waiter};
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
            drop_each(unread);
        }
    }

    /// Sends the message in `packet`, which keeps it on failure. Go's `chansend`.
    #[inline]
    #[track_caller]
    pub(super) fn send(&self, packet: &mut Packet<T>, patience: Patience) -> Result<(), Failure> {
        checkpoint();
        loop {
            let mut wakeups = Wakeups::default();
            let mut state = self.state.lock();
            match (state.send(packet, &mut wakeups), patience) {
                (Ok(()), _) => return Ok(()),
                (Err(Miss::Disconnected), _) => return Err(Failure::Disconnected),
                (Err(_), Patience::None) => return Err(Failure::Timeout),
                (Err(_), _) => {}
            }
            // There is no receiver and no room. We join the queue before we unlock, so that the
            // next receiver finds us. It takes the message straight from our packet.
            let waiter = pin!(Waiter::transferring(&self.state, Side::Send, packet));
            enqueue(waiter.as_ref(), state, Line::Senders, Waker::current());
            // The step above may have found a `Select::ready` to wake, which must not wait for us.
            wakeups.flush();
            match waiter.wait_with("chan send", Line::Senders, patience) {
                Some(Outcome::Done) => return Ok(()),
                // The last receiver has gone, as the next round finds.
                Some(Outcome::Retry) => {}
                None => return Err(Failure::Timeout),
            }
        }
    }

    /// Receives a message into the empty `packet`. Go's `chanrecv`.
    #[inline]
    #[track_caller]
    pub(super) fn recv(
        &self,
        packet: &mut Packet<T>,
        patience: Patience,
    ) -> Result<(), RecvTimeoutError> {
        checkpoint();
        loop {
            let mut wakeups = Wakeups::default();
            let mut state = self.state.lock();
            let line = match (state.recv(packet, &mut wakeups), patience) {
                (Ok(()), _) => return Ok(()),
                (Err(Miss::Disconnected), _) => return Err(RecvTimeoutError::Disconnected),
                (Err(Miss::Promised), _) => Line::Promised,
                (Err(Miss::Blocked), Patience::None) => return Err(RecvTimeoutError::Timeout),
                (Err(Miss::Blocked), _) => Line::Receivers,
            };
            // There is no message yet. We join the queue before we unlock, so that the next sender
            // finds us. It puts the message straight into our packet.
            let waiter = pin!(Waiter::transferring(&self.state, Side::Recv, packet));
            enqueue(waiter.as_ref(), state, line, Waker::current());
            // If we were paired with a select, it must be woken before we park to wait for it.
            wakeups.flush();
            match waiter.wait_with("chan receive", line, patience) {
                Some(Outcome::Done) => return Ok(()),
                // The last sender has gone, or our select has dropped its operation.
                Some(Outcome::Retry) => {}
                None if line == Line::Promised => break,
                None => return Err(RecvTimeoutError::Timeout),
            }
        }
        self.recv_without_pairing(packet)
    }

    /// The last look of a receiver that has given up on its select. Senders could not find it in
    /// their queue meanwhile, so one may be waiting with a message.
    #[cold]
    fn recv_without_pairing(&self, packet: &Packet<T>) -> Result<(), RecvTimeoutError> {
        let mut wakeups = Wakeups::default();
        let mut state = self.state.lock();
        let is_received = !state.would_promise() && state.recv(packet, &mut wakeups).is_ok();
        is_received.then_some(()).ok_or(RecvTimeoutError::Timeout)
    }

    /// As [`Self::send`]. False if all receivers are gone.
    pub(super) async fn send_async(&self, packet: &mut Packet<T>) -> bool {
        loop {
            let task = current_task().await;
            let mut waiter = pin!(None);
            // The block keeps the guard out of the future, which would otherwise not be `Send`.
            {
                let mut wakeups = Wakeups::default();
                let mut state = self.state.lock();
                match state.send(packet, &mut wakeups) {
                    Ok(()) => return true,
                    Err(Miss::Disconnected) => return false,
                    Err(_) => {}
                }
                waiter.set(Some(Waiter::transferring(&self.state, Side::Send, packet)));
                let waiter = waiter.as_ref().as_pin_ref().expect("just set");
                enqueue(waiter, state, Line::Senders, task.into());
            }
            if outcome(waiter.as_pin_mut().expect("just set")).await == Outcome::Done {
                return true;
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
                let packet = Packet::new(None);
                let mut wakeups = Wakeups::default();
                let mut state = self.state.lock();
                let line = match state.recv(&packet, &mut wakeups) {
                    Ok(()) => return packet.into_inner().ok_or(RecvError),
                    Err(Miss::Disconnected) => return Err(RecvError),
                    Err(Miss::Promised) => Line::Promised,
                    Err(Miss::Blocked) => Line::Receivers,
                };
                enqueue(waiter.as_ref(), state, line, task.into());
            }
            if outcome(waiter).await == Outcome::Done {
                return self.state.lock().commit_recv().ok_or(RecvError);
            }
        }
    }
}

/// Why a send failed. The public errors add the message.
#[derive(Clone, Copy)]
pub(super) enum Failure {
    Timeout,
    Disconnected,
}

/// Enqueues `waiter` and unlocks.
#[inline(always)]
fn enqueue<S: Selectable>(waiter: Pin<&Waiter<S>>, mut state: Guard<S>, line: Line, waker: Waker) {
    waiter.enqueue(&mut state, line, Some(waker));
}

fn current_task() -> impl Future<Output = task::Waker> {
    poll_fn(|context| Poll::Ready(context.waker().clone()))
}

/// Takes the waiter by `&mut`, which keeps the future `Send`.
fn outcome<S: Selectable>(waiter: Pin<&mut Waiter<S>>) -> impl Future<Output = Outcome> {
    poll_fn(move |context| waiter.poll(context))
}
