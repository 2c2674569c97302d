//! The sending half of a channel, and the functions that make both halves.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::channel::{Channel, Passage, Side, StepError};
use super::error::{SendError, SendTimeoutError, TrySendError};
use super::limit::WaitLimit;
use super::lock::Wakeups;
use super::receiver::{Flavor, Receiver};
use super::sync::{Operation, Site, Waker, switch_point};
use super::timer::Timer;
use super::waiter::{Outcome, Packet, QueueId, Waiter, current_task, unpack};

/// Makes a channel that holds up to `capacity` messages, like Go's `make(chan T, capacity)`.
///
/// With a capacity of zero, each send waits for a receive. The buffer is allocated as it fills.
#[doc(alias = "makechan")]
pub fn bounded<T>(capacity: usize) -> (Sender<T>, Receiver<T>) {
    pair(Some(capacity))
}

/// Makes a channel that holds any number of messages, so that a send never waits. Its memory shrinks as
/// it drains.
pub fn unbounded<T>() -> (Sender<T>, Receiver<T>) {
    pair(None)
}

fn pair<T>(capacity: Option<usize>) -> (Sender<T>, Receiver<T>) {
    let channel = Arc::new(Channel::new(capacity));
    (Sender(channel.clone()), Receiver(Flavor::Channel(channel)))
}

/// The sending half of a channel. Dropping its last clone closes the channel.
///
/// It can go to another goroutine only if its messages can:
///
/// ```compile_fail,E0277
/// let (sender, _receiver) = gmp::chan::unbounded::<std::rc::Rc<u8>>();
/// gmp::spawn(move || drop(sender));
/// ```
pub struct Sender<T>(pub(super) Arc<Channel<T>>);

impl<T> Sender<T> {
    /// Sends `message`, waiting for room or for a receiver. Fails if all receivers are gone.
    #[inline]
    #[track_caller]
    #[doc(alias = "chansend")]
    pub fn send(&self, message: T) -> Result<(), SendError<T>> {
        let mut packet = Packet::new(Some(message));
        let sent = self.0.send(&mut packet, WaitLimit::Forever);
        sent.map_err(|_| SendError(unpack(&packet)))
    }

    /// Sends `message` if there is room or a receiver is waiting.
    #[track_caller]
    #[doc(alias = "selectnbsend")]
    pub fn try_send(&self, message: T) -> Result<(), TrySendError<T>> {
        let mut packet = Packet::new(Some(message));
        let sent = self.0.send(&mut packet, WaitLimit::NoWait);
        sent.map_err(|failure| match failure {
            SendFailure::Timeout => TrySendError::Full(unpack(&packet)),
            SendFailure::Disconnected => TrySendError::Disconnected(unpack(&packet)),
        })
    }

    /// Like [`send`](Self::send), but gives the message back after `timeout`.
    #[track_caller]
    pub fn send_timeout(&self, message: T, timeout: Duration) -> Result<(), SendTimeoutError<T>> {
        self.send_with(message, WaitLimit::timeout(timeout))
    }

    /// Like [`send`](Self::send), but gives the message back at `deadline`.
    #[track_caller]
    pub fn send_deadline(&self, message: T, deadline: Instant) -> Result<(), SendTimeoutError<T>> {
        self.send_with(message, WaitLimit::Until(deadline))
    }

    /// Like [`send`](Self::send), but times out when `timer` is due, if there is one.
    #[track_caller]
    pub(crate) fn send_until_due(
        &self,
        message: T,
        timer: Option<&Timer>,
    ) -> Result<(), SendTimeoutError<T>> {
        self.send_with(
            message,
            timer.map_or(WaitLimit::Forever, WaitLimit::UntilDue),
        )
    }

    #[inline]
    #[track_caller]
    fn send_with(&self, message: T, limit: WaitLimit) -> Result<(), SendTimeoutError<T>> {
        let mut packet = Packet::new(Some(message));
        let sent = self.0.send(&mut packet, limit);
        sent.map_err(|failure| match failure {
            SendFailure::Timeout => SendTimeoutError::Timeout(unpack(&packet)),
            SendFailure::Disconnected => SendTimeoutError::Disconnected(unpack(&packet)),
        })
    }

    /// Like [`send`](Self::send), as a future for any executor.
    ///
    /// Dropping the future drops the message with it, unless the channel has taken it already.
    pub async fn send_async(&self, message: T) -> Result<(), SendError<T>> {
        let mut packet = Packet::new(Some(message));
        switch_point("send_async");
        let is_sent = {
            let sending = pin!(self.0.send_async(&mut packet));
            self.0
                .noted(sending, |is_sent| is_sent.then_some(Passage::Sent))
                .await
        };
        switch_point(Site::RETURN);
        is_sent
            .then_some(())
            .ok_or_else(|| SendError(unpack(&packet)))
    }

    /// The number of messages in the channel.
    #[track_caller]
    pub fn len(&self) -> usize {
        switch_point("len");
        self.0.state.lock().len()
    }

    /// Whether the channel holds no message.
    #[track_caller]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether the channel has no room. One of capacity zero never has.
    #[track_caller]
    pub fn is_full(&self) -> bool {
        switch_point("is_full");
        !self.0.state.lock().has_room()
    }

    /// The channel's capacity, or `None` if it is unbounded.
    pub fn capacity(&self) -> Option<usize> {
        self.0.capacity
    }

    /// Whether both send into the same channel.
    pub fn same_channel(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl<T> Channel<T> {
    /// Sends the message in `packet`, which keeps it on failure. Go's `chansend`.
    #[inline]
    #[track_caller]
    fn send(&self, packet: &mut Packet<T>, limit: WaitLimit) -> Result<(), SendFailure> {
        match Operation::at_checkpoint() {
            None => self.send_now(packet, limit),
            // It gets a copy, so that the compiler still knows `limit` on the other path.
            Some(operation) => self.send_noted(operation, packet, &{ limit }),
        }
    }

    #[cold]
    #[inline(never)]
    #[track_caller]
    fn send_noted(
        &self,
        operation: Operation,
        packet: &mut Packet<T>,
        &limit: &WaitLimit,
    ) -> Result<(), SendFailure> {
        self.send_now(packet, limit)?;
        self.note(&operation, Passage::Sent);
        switch_point(Site::RETURN);
        Ok(())
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    #[track_caller]
    fn send_now(&self, packet: &mut Packet<T>, limit: WaitLimit) -> Result<(), SendFailure> {
        let mut wakeups = Wakeups::default();
        let mut state = self.state.lock();
        match (state.send(packet, &mut wakeups), limit) {
            (Ok(()), _) => return Ok(()),
            (Err(StepError::Disconnected), _) => return Err(SendFailure::Disconnected),
            (Err(_), WaitLimit::NoWait) => return Err(SendFailure::Timeout),
            (Err(_), _) => {}
        }
        // There is no receiver and no room. We join the queue before we unlock, so that the
        // next receiver finds us. It takes the message straight from our packet.
        let waiter = pin!(Waiter::transferring(&self.state, Side::Send, packet));
        waiter
            .as_ref()
            .enqueue_and_unlock(state, QueueId::Senders, Waker::current());
        // The step above may have found a `Select::ready` to wake, which must not wait for us.
        wakeups.flush();
        match waiter.wait_with("chan send", QueueId::Senders, limit) {
            Some(Outcome::Done) => Ok(()),
            // A sender that has its message with it is turned away only when the last receiver goes.
            Some(Outcome::Retry) => Err(SendFailure::Disconnected),
            None => Err(SendFailure::Timeout),
        }
    }

    /// As [`Self::send`]. False if all receivers are gone.
    async fn send_async(&self, packet: &mut Packet<T>) -> bool {
        loop {
            let task = current_task().await;
            let mut waiter = pin!(None);
            // The block keeps the guard out of the future, which would otherwise not be `Send`.
            {
                let mut wakeups = Wakeups::default();
                let mut state = self.state.lock();
                match state.send(packet, &mut wakeups) {
                    Ok(()) => return true,
                    Err(StepError::Disconnected) => return false,
                    Err(_) => {}
                }
                waiter.set(Some(Waiter::transferring(&self.state, Side::Send, packet)));
                let waiter = waiter.as_ref().as_pin_ref().expect("just set");
                waiter.enqueue_and_unlock(state, QueueId::Senders, task.into());
            }
            if waiter.as_pin_mut().expect("just set").wait_async().await == Outcome::Done {
                return true;
            }
        }
    }
}

/// Why a send failed. The public errors add the message.
#[derive(Clone, Copy)]
enum SendFailure {
    Timeout,
    Disconnected,
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        self.0.add_handle(Side::Send);
        Self(self.0.clone())
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        self.0.remove_handle(Side::Send);
    }
}

impl<T> fmt::Debug for Sender<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Sender").finish_non_exhaustive()
    }
}

// No user code runs while a channel is half changed.
impl<T> UnwindSafe for Sender<T> {}
impl<T> RefUnwindSafe for Sender<T> {}
