//! What a channel holds under its lock, and every step that changes it. Nothing here blocks.
//!
//! A plain send or receive is one step, as in Go: it serves a waiting partner directly if there is
//! one, and else uses the buffer. A select learns its message only after it has chosen a case, so
//! it takes two: it *reserves*, and later commits or releases. Reservations are mere counts:
//!
//! - `reserved_recvs` messages of the buffer are set aside. No particular ones: every receiver takes
//!   the oldest, so order is kept, and a release has nothing to put back.
//! - `reserved_sends` messages are yet to come. Each has room in the buffer or, if the capacity is
//!   zero, a receiver that is *paired* with its select and waits for that alone.
//!
//! A leaked reservation thus wastes a message or a place, and can do no other harm. Reserved
//! receives lapse when the last sender goes: whoever asks first then gets what is left. Otherwise a
//! receiver could be told that the channel is disconnected, and a release could bring a message
//! back later.
//!
//! A channel with a buffer pairs nobody. It lets the select wait for room instead, so that no
//! receiver there depends on how long a message takes to compute.
//!
//! Every step restores two rules, so nobody waits for what is already there: receivers wait only
//! while no message is free, and senders only while there is no room. Senders and receivers wait at
//! once only for a select that names both sides, or while the whole buffer is reserved for sends.

use std::future::poll_fn;
use std::mem;
use std::pin::Pin;
use std::task::Poll;

use super::buffer::Buffer;
use super::discard::drop_each;
use super::lock::{SpinLock, Wakeups};
use super::sync::{
    Action, AtomicUsize, Object, Operation, Ordering, Site, fresh_seed, switch_point,
};
use super::waiter::{Lists, Outcome, Packet, QueueId, Queues, Want, move_message};

/// The capacity of a channel that has no bound.
const UNBOUNDED: usize = usize::MAX;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Send,
    Recv,
}

impl Side {
    pub(super) fn queue(self) -> QueueId {
        match self {
            Self::Send => QueueId::Senders,
            Self::Recv => QueueId::Receivers,
        }
    }
}

/// Why a step did not go through.
#[derive(Clone, Copy)]
pub(super) enum StepError {
    Blocked,
    Disconnected,
    /// The receiver was paired with a select, which has yet to compute the message. It must join
    /// [`QueueId::Paired`] before it unlocks.
    Paired,
}

/// The ends of an operation that a recording has a step for.
#[derive(Clone, Copy)]
pub(super) enum Passage {
    Sent,
    Received,
    /// A receiver has found that all senders are gone.
    Closed,
}

/// What the handles of one channel share. Go's `hchan`.
pub(super) struct Channel<T> {
    pub(super) state: SpinLock<State<T>>,
    pub(super) capacity: Option<usize>,
    /// The number of handles on each [`Side`]. The `Arc` around us aborts before one overflows.
    handles: [AtomicUsize; 2],
}

impl<T> Channel<T> {
    /// A channel with one handle on each side.
    pub(super) fn new(capacity: Option<usize>) -> Self {
        Self {
            state: SpinLock::new(State::new(capacity.unwrap_or(UNBOUNDED))),
            capacity,
            handles: [AtomicUsize::new(1), AtomicUsize::new(1)],
        }
    }

    pub(super) fn add_handle(&self, side: Side) {
        self.handles[side as usize].fetch_add(1, Ordering::Relaxed);
    }

    pub(super) fn remove_handle(&self, side: Side) {
        // Each sender's drop is a step. With more Ps, another may be the last.
        let operation = (side == Side::Send).then(Operation::begin).flatten();
        if let Some(operation) = &operation {
            let object = self.state.lock().object.id();
            operation.note(Action::Signal { object });
        }
        // Pairs with itself: the last handle disconnects after all that the others did.
        if self.handles[side as usize].fetch_sub(1, Ordering::AcqRel) == 1 {
            switch_point("disconnect");
            let mut wakeups = Wakeups::default();
            let unread = self.state.lock().disconnect(side, &mut wakeups);
            // In this order, because a message's `Drop` may block or panic.
            drop(wakeups);
            drop_each(unread.into_messages());
            switch_point(Site::RETURN);
        }
    }

    /// Tells a recording what `operation` has done.
    #[cold]
    pub(super) fn note(&self, operation: &Operation, passage: Passage) {
        let action = self.state.lock().action(passage);
        operation.note(action);
    }

    /// Awaits `future`, with each poll an [`Operation`], and notes its `passage` at the end.
    pub(super) fn noted<F: Future>(
        &self,
        mut future: Pin<&mut F>,
        passage: fn(&F::Output) -> Option<Passage>,
    ) -> impl Future<Output = F::Output> {
        poll_fn(move |context| {
            let operation = Operation::begin();
            let poll = future.as_mut().poll(context);
            match (&operation, &poll) {
                (Some(operation), Poll::Pending) => operation.note_pending(),
                (Some(operation), Poll::Ready(output)) => {
                    passage(output).inspect(|&passage| self.note(operation, passage));
                }
                (None, _) => {}
            }
            poll
        })
    }
}

pub(super) struct State<T> {
    buffer: Buffer<T>,
    queues: Queues<T>,
    capacity: usize,
    reserved_recvs: usize,
    reserved_sends: usize,
    /// How many of `reserved_sends` belong to selects that a paired receiver has woken, and that
    /// have not run since. They have not begun to compute a message, so they can be called off.
    unconfirmed_sends: usize,
    /// One side has no handles left. Only the other side can be asking.
    disconnected: bool,
    /// For the selects that lock this channel first; zero until one does.
    seed: u64,
    object: Object,
}

impl<T> State<T> {
    pub(super) fn new(capacity: usize) -> Self {
        Self {
            buffer: Buffer::default(),
            queues: Queues::new(),
            capacity,
            reserved_recvs: 0,
            reserved_sends: 0,
            unconfirmed_sends: 0,
            disconnected: false,
            seed: 0,
            object: Object::new(),
        }
    }

    /// The number of messages that are free to take.
    pub(super) fn len(&self) -> usize {
        self.buffer.len() - self.reserved_recvs
    }

    pub(super) fn has_room(&self) -> bool {
        self.len() + self.reserved_sends < self.capacity
    }

    /// Sends the message in `packet`, which keeps it on failure.
    #[inline]
    pub(super) fn send(
        &mut self,
        packet: &Packet<T>,
        wakeups: &mut Wakeups,
    ) -> Result<(), StepError> {
        if self.disconnected {
            return Err(StepError::Disconnected);
        }
        // A waiting receiver means that the buffer has no free message, so handing ours over
        // directly overtakes nothing.
        if !self.hand_off(QueueId::Receivers, packet, wakeups) {
            if !self.has_room() {
                return Err(StepError::Blocked);
            }
            self.buffer.push(packet);
        }
        Ok(())
    }

    /// Receives a message into the empty `packet`.
    #[inline]
    pub(super) fn recv(
        &mut self,
        packet: &Packet<T>,
        wakeups: &mut Wakeups,
    ) -> Result<(), StepError> {
        if self.len() == 0 {
            return self.take_from_sender(packet, wakeups);
        }
        self.buffer.pop(packet);
        // The room goes to the oldest waiting sender at once. If we only woke it, a newcomer could
        // take the room first.
        self.admit_sender(wakeups);
        Ok(())
    }

    /// Completes a reserved send, unless all receivers have gone. It overfills the buffer if its
    /// paired receiver has unwound or was a future that is now dropped.
    pub(super) fn commit_send(&mut self, packet: &Packet<T>, wakeups: &mut Wakeups) -> bool {
        self.reserved_sends -= 1;
        if self.disconnected {
            return false;
        }
        if !self.hand_off(QueueId::Paired, packet, wakeups) {
            self.buffer.push(packet);
        }
        // A message that went into the buffer may be what a receiver waits for.
        self.serve_waiters(wakeups);
        true
    }

    /// Completes a reserved receive. `None` if the reservation has lapsed and others have drained
    /// the channel, which is then disconnected for this receiver too.
    pub(super) fn commit_recv(&mut self) -> Option<T> {
        self.end_recv_reservation();
        let packet = Packet::new(None);
        self.buffer.pop(&packet);
        packet.take()
    }

    fn end_recv_reservation(&mut self) {
        // `disconnect` has set the count to zero, and nothing adds to it afterwards.
        if !self.disconnected {
            self.reserved_recvs -= 1;
        }
    }

    /// Records that the last handle of a side is gone. Returns the messages that nobody can receive
    /// any more, to be dropped outside the lock. Go's `closechan`.
    pub(super) fn disconnect(&mut self, gone: Side, wakeups: &mut Wakeups) -> Buffer<T> {
        self.disconnected = true;
        // Every waiter looks again and finds the flag. A sender still has its message to return.
        for queue in [QueueId::Senders, QueueId::Paired, QueueId::Receivers] {
            while let Some(waiter) = self.queues.pop(queue, wakeups) {
                waiter.finish(Outcome::Retry, wakeups);
            }
        }
        self.reserved_recvs = 0;
        if gone == Side::Send {
            return Buffer::default();
        }
        mem::take(&mut self.buffer)
    }

    /// Gives the message in `packet` to the first receiver in `queue`. False if there is none.
    /// Go's `send`.
    #[inline]
    fn hand_off(&mut self, queue: QueueId, packet: &Packet<T>, wakeups: &mut Wakeups) -> bool {
        let Some(receiver) = self.queues.pop(queue, wakeups) else {
            return false;
        };
        if let Some(theirs) = receiver.packet() {
            pass_through(&mut self.buffer, packet, theirs);
        } else {
            // A select or a future has no place for the message, and will come and fetch it.
            self.buffer.push(packet);
            self.reserved_recvs += 1;
        }
        receiver.finish(Outcome::Done, wakeups);
        true
    }

    /// For a receiver that has found no free message: moves the first waiting sender's message into
    /// `packet`. Go's `recv`.
    #[inline]
    fn take_from_sender(
        &mut self,
        packet: &Packet<T>,
        wakeups: &mut Wakeups,
    ) -> Result<(), StepError> {
        // In a channel with a buffer, a select waits here only because the room is reserved for
        // other selects. The receiver waits for their messages, in the queue that it may leave.
        if self.reserved_sends > 0 && self.capacity > 0 && self.is_next_sender_a_select() {
            return Err(StepError::Blocked);
        }
        let Some(sender) = self.queues.pop(QueueId::Senders, wakeups) else {
            return Err(if self.disconnected {
                StepError::Disconnected
            } else {
                StepError::Blocked
            });
        };
        let result = if let Some(theirs) = sender.packet() {
            pass_through(&mut self.buffer, theirs, packet);
            Ok(())
        } else {
            // A select has no message yet. It is woken to compute one.
            self.reserved_sends += 1;
            self.unconfirmed_sends += 1;
            Err(StepError::Paired)
        };
        sender.finish(Outcome::Done, wakeups);
        result
    }

    fn is_next_sender_a_select(&self) -> bool {
        self.queues.peek(QueueId::Senders) == Some(Want::Reservation)
    }

    /// Lets the first waiting sender into the buffer, if there is room.
    #[inline]
    fn admit_sender(&mut self, wakeups: &mut Wakeups) -> bool {
        if self.has_room()
            && let Some(sender) = self.queues.pop(QueueId::Senders, wakeups)
        {
            match sender.packet() {
                Some(packet) => self.buffer.push(packet),
                // A select has no message yet, so the room is kept for it.
                None => self.reserved_sends += 1,
            }
            sender.finish(Outcome::Done, wakeups);
            return true;
        }
        false
    }

    /// Serves the first waiting receiver from the buffer, if a message is free.
    fn serve_receiver(&mut self, wakeups: &mut Wakeups) -> bool {
        if self.len() > 0
            && let Some(receiver) = self.queues.pop(QueueId::Receivers, wakeups)
        {
            match receiver.packet() {
                Some(packet) => self.buffer.pop(packet),
                None => self.reserved_recvs += 1,
            }
            receiver.finish(Outcome::Done, wakeups);
            return true;
        }
        false
    }

    /// Restores the two rules after a reservation has ended.
    fn serve_waiters(&mut self, wakeups: &mut Wakeups) {
        while self.serve_receiver(wakeups) || self.admit_sender(wakeups) {}
    }

    fn reserve_send(&mut self, wakeups: &mut Wakeups) -> Result<(), StepError> {
        if self.disconnected {
            return Err(StepError::Disconnected);
        }
        if !self.has_room() {
            if self.capacity > 0 {
                return Err(StepError::Blocked);
            }
            // With no buffer, the only place for a message is a waiting receiver.
            let receiver = self.queues.pop(QueueId::Receivers, wakeups);
            receiver.ok_or(StepError::Blocked)?.mark_paired();
        }
        self.reserved_sends += 1;
        Ok(())
    }

    fn reserve_recv(&mut self, wakeups: &mut Wakeups) -> Result<(), StepError> {
        if self.len() == 0 {
            let packet = Packet::new(None);
            self.take_from_sender(&packet, wakeups)?;
            // That gave us the oldest message. It stays in the buffer until the select fetches it.
            self.buffer.push_front(&packet);
        }
        if !self.disconnected {
            self.reserved_recvs += 1;
        }
        self.admit_sender(wakeups);
        Ok(())
    }
}

/// Moves a message between packets by way of the buffer, so that it overtakes no reserved message.
#[inline]
fn pass_through<T>(buffer: &mut Buffer<T>, from: &Packet<T>, to: &Packet<T>) {
    if buffer.len() == 0 {
        move_message(from, to);
    } else {
        buffer.pop(to);
        buffer.push(from);
    }
}

/// What a select can do to a channel without knowing its message type.
pub(super) trait Selectable {
    /// Sets aside a message, or a place for one.
    fn reserve(&mut self, side: Side, wakeups: &mut Wakeups) -> Result<(), StepError>;

    /// Undoes a reservation.
    fn release(&mut self, side: Side, wakeups: &mut Wakeups);

    /// Called by a select that was woken to send, before it computes its message. False if its
    /// receiver has left meanwhile, and has taken the reservation with it.
    fn confirm_send(&mut self) -> bool;

    /// Lets a paired receiver off, unless every select that is to send is computing its message.
    fn try_revoke_send(&mut self) -> bool;

    /// Whether a receive would now be paired with a select, and have to wait for it.
    fn would_pair(&self) -> bool;

    /// Whether an operation would go through or fail at once.
    fn is_ready(&self, side: Side) -> bool;

    /// A random number. The generator lives here because the lock is held anyway.
    fn random(&mut self) -> u64;

    /// The step of a recording for `passage`.
    fn action(&self, passage: Passage) -> Action;

    fn lists(&mut self) -> &mut Lists;
}

impl<T> Selectable for State<T> {
    fn reserve(&mut self, side: Side, wakeups: &mut Wakeups) -> Result<(), StepError> {
        match side {
            Side::Send => self.reserve_send(wakeups),
            Side::Recv => self.reserve_recv(wakeups),
        }
    }

    fn release(&mut self, side: Side, wakeups: &mut Wakeups) {
        match side {
            Side::Send => self.reserved_sends -= 1,
            Side::Recv => self.end_recv_reservation(),
        }
        // If the select had a paired receiver, no message will come for it now, so it starts over.
        if self.queues.len(QueueId::Paired) > self.reserved_sends
            && let Some(receiver) = self.queues.pop(QueueId::Paired, wakeups)
        {
            receiver.finish(Outcome::Retry, wakeups);
        }
        self.serve_waiters(wakeups);
    }

    fn confirm_send(&mut self) -> bool {
        // Room in a buffer is never taken back. Reservations are only counts, so if one of several
        // was revoked, the select that runs last is the one that goes without.
        self.capacity > 0 || try_decrement(&mut self.unconfirmed_sends)
    }

    fn try_revoke_send(&mut self) -> bool {
        let is_revoked = try_decrement(&mut self.unconfirmed_sends);
        self.reserved_sends -= usize::from(is_revoked);
        is_revoked
    }

    fn would_pair(&self) -> bool {
        self.capacity == 0 && self.len() == 0 && self.is_next_sender_a_select()
    }

    fn is_ready(&self, side: Side) -> bool {
        self.disconnected
            || match side {
                Side::Send => self.has_room() || self.queues.peek(QueueId::Receivers).is_some(),
                Side::Recv => {
                    self.len() > 0
                        || self.queues.peek(QueueId::Senders) == Some(Want::Transfer)
                        || self.would_pair()
                }
            }
    }

    fn random(&mut self) -> u64 {
        if self.seed == 0 {
            self.seed = fresh_seed();
        }
        let mut generator = fastrand::Rng::with_seed(self.seed);
        let number = generator.u64(..);
        self.seed = generator.get_seed();
        number
    }

    fn action(&self, passage: Passage) -> Action {
        let (object, capacity) = (self.object.id(), self.capacity.try_into().ok());
        match passage {
            Passage::Sent => Action::Send { object, capacity },
            Passage::Received => Action::Receive { object },
            Passage::Closed => Action::Await { object },
        }
    }

    #[inline]
    fn lists(&mut self) -> &mut Lists {
        &mut self.queues.lists
    }
}

fn try_decrement(count: &mut usize) -> bool {
    let is_positive = *count > 0;
    *count -= usize::from(is_positive);
    is_positive
}
