//! The receiving half of a channel, its iterators, and the receivers that have no sender.

use std::convert::identity;
use std::iter::FusedIterator;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, future};

use super::channel::{Channel, Passage, Selectable, Side, StepError};
use super::error::{RecvError, RecvTimeoutError, TryRecvError};
use super::limit::{WaitLimit, has_passed};
use super::lock::Wakeups;
use super::sync::{Operation, Waker, now, switch_point};
use super::timer::{self, Repeat, Timer};
use super::waiter::{Outcome, Packet, QueueId, Waiter, current_task};

/// Makes a receiver that gets one message after `duration`: the instant at which it was due.
///
/// It never disconnects. Like [`at`] and [`tick`], it costs nothing while nobody waits on it.
pub fn after(duration: Duration) -> Receiver<Instant> {
    timed(now().checked_add(duration), Repeat::Never)
}

/// Makes a receiver that gets one message at `when`: that instant. It never disconnects.
pub fn at(when: Instant) -> Receiver<Instant> {
    timed(Some(when), Repeat::Never)
}

/// Makes a receiver that gets a message every `period`: the instant at which it was due.
///
/// As in Go, it holds one message at most, skips the ticks that a slow receiver misses, and does
/// not drift. Receivers that share it are served in turn, and a tick costs the same however many
/// wait.
pub fn tick(period: Duration) -> Receiver<Instant> {
    timed(now().checked_add(period), Repeat::Every(period))
}

/// Makes a receiver that is never ready, like Go's nil channel. It switches off a case of a select.
pub const fn never<T>() -> Receiver<T> {
    Receiver(Flavor::Never)
}

fn timed(due: Option<Instant>, repeat: Repeat) -> Receiver<Instant> {
    Receiver::from_timer(Arc::new(Timer::new(due, repeat)), identity)
}

/// The receiving half of a channel. Each message goes to one of its clones.
///
/// Dropping the last clone makes sends fail, and drops the messages that are left.
pub struct Receiver<T>(pub(super) Flavor<T>);

pub(super) enum Flavor<T> {
    Channel(Arc<Channel<T>>),
    /// The function makes a message of the instant at which it was due.
    Timer(Arc<Timer>, fn(Instant) -> T),
    Never,
}

impl<T> Receiver<T> {
    pub(crate) fn from_timer(timer: Arc<Timer>, message: fn(Instant) -> T) -> Self {
        Self(Flavor::Timer(timer, message))
    }

    pub(crate) fn timer(&self) -> Option<&Timer> {
        match &self.0 {
            Flavor::Timer(timer, _) => Some(timer),
            Flavor::Channel(_) | Flavor::Never => None,
        }
    }

    /// Waits for a message. Fails once the channel is empty and all senders are gone.
    #[inline]
    #[track_caller]
    #[doc(alias = "chanrecv")]
    pub fn recv(&self) -> Result<T, RecvError> {
        self.recv_with(WaitLimit::Forever).map_err(|_| RecvError)
    }

    /// Takes a message if there is one or a sender is waiting.
    ///
    /// If the capacity is zero and that sender is a select, this
    /// [waits for it](super#a-select-that-sends) to compute its message.
    #[track_caller]
    #[doc(alias = "selectnbrecv")]
    pub fn try_recv(&self) -> Result<T, TryRecvError> {
        self.recv_with(WaitLimit::NoWait)
            .map_err(|error| match error {
                RecvTimeoutError::Timeout => TryRecvError::Empty,
                RecvTimeoutError::Disconnected => TryRecvError::Disconnected,
            })
    }

    /// Like [`recv`](Self::recv), but gives up after `timeout`. That loses no message.
    #[track_caller]
    pub fn recv_timeout(&self, timeout: Duration) -> Result<T, RecvTimeoutError> {
        self.recv_with(WaitLimit::timeout(timeout))
    }

    /// Like [`recv`](Self::recv), but gives up at `deadline`. That loses no message.
    #[track_caller]
    pub fn recv_deadline(&self, deadline: Instant) -> Result<T, RecvTimeoutError> {
        self.recv_with(WaitLimit::Until(deadline))
    }

    /// Like [`recv`](Self::recv), but times out when `timer` is due, if there is one.
    #[track_caller]
    pub(crate) fn recv_until_due(&self, timer: Option<&Timer>) -> Result<T, RecvTimeoutError> {
        self.recv_with(timer.map_or(WaitLimit::Forever, WaitLimit::UntilDue))
    }

    /// Each caller gets a copy that knows `limit`. Passing that through memory costs a fifth of a receive.
    #[cfg_attr(not(debug_assertions), inline(always))]
    #[track_caller]
    fn recv_with(&self, limit: WaitLimit) -> Result<T, RecvTimeoutError> {
        let mut packet = Packet::new(None);
        match &self.0 {
            Flavor::Channel(channel) => channel.recv(&mut packet, limit)?,
            Flavor::Timer(timer, convert) => {
                packet.set(timer::recv(Some(timer), limit).map(convert))
            }
            Flavor::Never => _ = timer::recv(None, limit),
        }
        packet.into_inner().ok_or(RecvTimeoutError::Timeout)
    }

    /// Like [`recv`](Self::recv), as a future for any executor.
    ///
    /// Dropping the future loses no message. One that was already sent to it stays in the channel
    /// for the next receive, even beyond the channel's capacity. Once all senders are gone, any
    /// receiver may take that message before the future does, so that a disconnection is final.
    ///
    /// While any future awaits a time, as from [`after`], a timer or a context's deadline, one
    /// background thread keeps those times.
    pub async fn recv_async(&self) -> Result<T, RecvError> {
        switch_point("recv_async");
        match &self.0 {
            Flavor::Channel(channel) => {
                let passage = |result: &Result<T, _>| match result {
                    Ok(_) => Some(Passage::Received),
                    Err(RecvError) => Some(Passage::Closed),
                };
                channel.noted(pin!(channel.recv_async()), passage).await
            }
            Flavor::Timer(timer, convert) => Ok(convert(timer::recv_async(timer).await)),
            Flavor::Never => future::pending().await,
        }
    }

    /// Waits for each message in turn, until the channel is empty and all senders are gone.
    pub fn iter(&self) -> Iter<'_, T> {
        Iter(self)
    }

    /// Yields messages for as long as [`try_recv`](Self::try_recv) finds one.
    pub fn try_iter(&self) -> TryIter<'_, T> {
        TryIter(self)
    }

    /// The number of messages in the channel.
    #[track_caller]
    pub fn len(&self) -> usize {
        switch_point("len");
        match &self.0 {
            Flavor::Channel(channel) => channel.state.lock().len(),
            Flavor::Timer(timer, _) => has_passed(timer.due()).into(),
            Flavor::Never => 0,
        }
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
        match &self.0 {
            Flavor::Channel(channel) => !channel.state.lock().has_room(),
            Flavor::Timer(..) | Flavor::Never => Some(self.len()) == self.capacity(),
        }
    }

    /// The channel's capacity, or `None` if it is unbounded.
    pub fn capacity(&self) -> Option<usize> {
        match &self.0 {
            Flavor::Channel(channel) => channel.capacity,
            Flavor::Timer(..) => Some(1),
            Flavor::Never => Some(0),
        }
    }

    /// Whether both receive from the same channel.
    pub fn same_channel(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            (Flavor::Channel(ours), Flavor::Channel(theirs)) => Arc::ptr_eq(ours, theirs),
            (Flavor::Timer(ours, _), Flavor::Timer(theirs, _)) => Arc::ptr_eq(ours, theirs),
            (Flavor::Never, Flavor::Never) => true,
            _ => false,
        }
    }
}

impl<T> Channel<T> {
    /// Receives a message into the empty `packet`. Go's `chanrecv`.
    #[cfg_attr(not(debug_assertions), inline(always))]
    #[track_caller]
    fn recv(&self, packet: &mut Packet<T>, limit: WaitLimit) -> Result<(), RecvTimeoutError> {
        if let Some(operation) = Operation::at_checkpoint() {
            // It gets a copy, so that the compiler still knows `limit` on the other path.
            return self.recv_noted(operation, packet, &{ limit });
        }
        match self.recv_once(packet, limit) {
            Some(result) => result,
            None => self.recv_again(packet, limit),
        }
    }

    #[cold]
    #[inline(never)]
    #[track_caller]
    fn recv_noted(
        &self,
        operation: Operation,
        packet: &mut Packet<T>,
        &limit: &WaitLimit,
    ) -> Result<(), RecvTimeoutError> {
        let result = self.recv_again(packet, limit);
        match result {
            Ok(()) => self.note(&operation, Passage::Received),
            Err(RecvTimeoutError::Disconnected) => self.note(&operation, Passage::Closed),
            Err(RecvTimeoutError::Timeout) => {}
        }
        result
    }

    /// The loop is apart, because the compiler would prepare for its second round in every receive.
    #[cold]
    #[inline(never)]
    #[track_caller]
    fn recv_again(&self, packet: &mut Packet<T>, limit: WaitLimit) -> Result<(), RecvTimeoutError> {
        loop {
            if let Some(result) = self.recv_once(packet, limit) {
                return result;
            }
        }
    }

    /// Takes a message, or waits for one once. `None` if the wait ended with nothing decided.
    #[cfg_attr(not(debug_assertions), inline(always))]
    #[track_caller]
    fn recv_once(
        &self,
        packet: &mut Packet<T>,
        limit: WaitLimit,
    ) -> Option<Result<(), RecvTimeoutError>> {
        let mut wakeups = Wakeups::default();
        let mut state = self.state.lock();
        let queue = match (state.recv(packet, &mut wakeups), limit) {
            (Ok(()), _) => return Some(Ok(())),
            (Err(StepError::Disconnected), _) => return Some(Err(RecvTimeoutError::Disconnected)),
            (Err(StepError::Paired), _) => QueueId::Paired,
            (Err(StepError::Blocked), WaitLimit::NoWait) => {
                return Some(Err(RecvTimeoutError::Timeout));
            }
            (Err(StepError::Blocked), _) => QueueId::Receivers,
        };
        // There is no message yet. We join the queue before we unlock, so that the next sender
        // finds us. It puts the message straight into our packet.
        let outcome = {
            let waiter = pin!(Waiter::transferring(&self.state, Side::Recv, packet));
            waiter
                .as_ref()
                .enqueue_and_unlock(state, queue, Waker::current());
            // If we were paired with a select, it must be woken before we park to wait for it.
            wakeups.flush();
            waiter.wait_with("chan receive", queue, limit)
        };
        match outcome {
            Some(Outcome::Done) => Some(Ok(())),
            // The last sender has gone, or our select has dropped its operation.
            Some(Outcome::Retry) => None,
            None if queue == QueueId::Paired => Some(self.recv_without_pairing(packet)),
            None => Some(Err(RecvTimeoutError::Timeout)),
        }
    }

    /// The last look of a receiver that has given up on its select. Senders could not find it in
    /// their queue meanwhile, so one may be waiting with a message.
    #[cold]
    fn recv_without_pairing(&self, packet: &Packet<T>) -> Result<(), RecvTimeoutError> {
        let mut wakeups = Wakeups::default();
        let mut state = self.state.lock();
        let is_received = !state.would_pair() && state.recv(packet, &mut wakeups).is_ok();
        is_received.then_some(()).ok_or(RecvTimeoutError::Timeout)
    }

    /// Waits for a reservation, not for the message itself, which so stays in the channel if the
    /// future is dropped.
    async fn recv_async(&self) -> Result<T, RecvError> {
        loop {
            let task = current_task().await;
            let waiter = pin!(Waiter::reserving(&self.state, Side::Recv));
            {
                let packet = Packet::new(None);
                let mut wakeups = Wakeups::default();
                let mut state = self.state.lock();
                let queue = match state.recv(&packet, &mut wakeups) {
                    Ok(()) => return packet.into_inner().ok_or(RecvError),
                    Err(StepError::Disconnected) => return Err(RecvError),
                    Err(StepError::Paired) => QueueId::Paired,
                    Err(StepError::Blocked) => QueueId::Receivers,
                };
                waiter
                    .as_ref()
                    .enqueue_and_unlock(state, queue, task.into());
            }
            if waiter.wait_async().await == Outcome::Done {
                return self.state.lock().commit_recv().ok_or(RecvError);
            }
        }
    }
}

impl<T> Clone for Receiver<T> {
    fn clone(&self) -> Self {
        Self(match &self.0 {
            Flavor::Channel(channel) => {
                channel.add_handle(Side::Recv);
                Flavor::Channel(channel.clone())
            }
            Flavor::Timer(timer, convert) => Flavor::Timer(timer.clone(), *convert),
            Flavor::Never => Flavor::Never,
        })
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        if let Flavor::Channel(channel) = &self.0 {
            channel.remove_handle(Side::Recv);
        }
    }
}

// No user code runs while a channel is half changed.
impl<T> UnwindSafe for Receiver<T> {}
impl<T> RefUnwindSafe for Receiver<T> {}

/// The iterator of [`Receiver::iter`].
pub struct Iter<'a, T>(&'a Receiver<T>);

/// The iterator of [`Receiver::try_iter`].
pub struct TryIter<'a, T>(&'a Receiver<T>);

/// Like [`Iter`], but owns its receiver.
pub struct IntoIter<T>(Receiver<T>);

impl<T> Iterator for Iter<'_, T> {
    type Item = T;

    #[track_caller]
    fn next(&mut self) -> Option<T> {
        self.0.recv().ok()
    }
}

impl<T> Iterator for TryIter<'_, T> {
    type Item = T;

    #[track_caller]
    fn next(&mut self) -> Option<T> {
        self.0.try_recv().ok()
    }
}

impl<T> Iterator for IntoIter<T> {
    type Item = T;

    #[track_caller]
    fn next(&mut self) -> Option<T> {
        self.0.recv().ok()
    }
}

// A channel that is found disconnected stays so.
impl<T> FusedIterator for Iter<'_, T> {}
impl<T> FusedIterator for IntoIter<T> {}

impl<'a, T> IntoIterator for &'a Receiver<T> {
    type Item = T;
    type IntoIter = Iter<'a, T>;

    fn into_iter(self) -> Iter<'a, T> {
        self.iter()
    }
}

impl<T> IntoIterator for Receiver<T> {
    type Item = T;
    type IntoIter = IntoIter<T>;

    fn into_iter(self) -> IntoIter<T> {
        IntoIter(self)
    }
}

impl<T> fmt::Debug for Receiver<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Receiver").finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for Iter<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Iter").finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for TryIter<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("TryIter").finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for IntoIter<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("IntoIter").finish_non_exhaustive()
    }
}
