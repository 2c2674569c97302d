//! What a channel holds under its lock, and every step that changes it. Nothing here blocks.
//!
//! A plain send or receive is one step, as in Go: it serves a waiting partner directly if there is
//! one, and else uses the buffer. A select learns its message only after it has chosen a case, so
//! it takes two: it *reserves*, and later commits or releases. Reservations are mere counts:
//!
//! - `claimed` messages of the buffer are spoken for. No particular ones: every receiver takes the
//!   oldest, so order is kept, and a release has nothing to put back.
//! - `owed` messages are yet to come. Each has room in the buffer or a promised receiver.
//!
//! A leaked reservation thus wastes a message or a place, and can do no other harm. Claims lapse
//! when the last sender goes: whoever asks first then gets what is left. Otherwise a receiver could
//! be told that the channel is disconnected, and a release could bring a message back afterwards.
//!
//! Only a channel of capacity zero promises receivers. One with a buffer lets the select wait for
//! room instead, so that no receiver there depends on how long a message takes to compute.
//!
//! Every step restores two rules, so nobody waits for what is already there: receivers wait only
//! while no message is free, and senders only while there is no room. A promised receiver waits for
//! its select alone. Both queues are in use at once only for a select that names both sides, or
//! while the whole buffer is reserved for owed messages.

use std::collections::VecDeque;
use std::mem;

use super::discard::drop_each;
use super::lock::{Lock, Wakeups};
use super::sync::{AtomicUsize, Ordering, fresh_seed};
use super::waiter::{Line, Lists, Outcome, Packet, Queues, Want, unpack};

/// The capacity of a channel that has no bound.
const UNBOUNDED: usize = usize::MAX;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Send,
    Recv,
}

impl Side {
    pub(super) fn line(self) -> Line {
        match self {
            Self::Send => Line::Senders,
            Self::Recv => Line::Receivers,
        }
    }
}

/// Why a step did not go through.
#[derive(Clone, Copy)]
pub(super) enum Miss {
    Blocked,
    Disconnected,
    /// The receiver was paired with a select, which now owes it a message. It must join
    /// [`Line::Promised`] before it unlocks.
    Promised,
}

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
}

pub(super) struct State<T> {
    buffer: VecDeque<T>,
    queues: Queues<T>,
    capacity: usize,
    claimed: usize,
    owed: usize,
    /// How many owed messages are those of selects that a promised receiver has woken, and that
    /// have not run since. They have not begun to compute a message, so they can be called off.
    unconfirmed: usize,
    /// One side has no handles left. Only the other side can be asking.
    disconnected: bool,
    /// For the selects that lock this channel first; zero until one does.
    seed: u64,
}

impl<T> State<T> {
    pub(super) fn new(capacity: usize) -> Self {
        Self {
            buffer: VecDeque::new(),
            queues: Queues::new(),
            capacity,
            claimed: 0,
            owed: 0,
            unconfirmed: 0,
            disconnected: false,
            seed: 0,
        }
    }

    /// The number of messages that are free to take.
    pub(super) fn len(&self) -> usize {
        self.buffer.len() - self.claimed
    }

    pub(super) fn has_room(&self) -> bool {
        self.len() + self.owed < self.capacity
    }

    /// Sends the message in `packet`, which keeps it on failure.
    #[inline]
    pub(super) fn send(&mut self, packet: &Packet<T>, wakeups: &mut Wakeups) -> Result<(), Miss> {
        if self.disconnected {
            return Err(Miss::Disconnected);
        }
        if !self.hand_off(Line::Receivers, packet, wakeups) {
            if !self.has_room() {
                return Err(Miss::Blocked);
            }
            push(&mut self.buffer, packet);
        }
        Ok(())
    }

    /// Receives a message into the empty `packet`.
    #[inline]
    pub(super) fn recv(&mut self, packet: &Packet<T>, wakeups: &mut Wakeups) -> Result<(), Miss> {
        if self.len() == 0 {
            return self.take_from_sender(packet, wakeups);
        }
        pop(&mut self.buffer, packet);
        self.admit_sender(wakeups);
        Ok(())
    }

    /// Sends an owed message, unless all receivers have gone. It overfills the buffer if its
    /// promised receiver has unwound or was a future that is now dropped.
    pub(super) fn commit_send(&mut self, packet: &Packet<T>, wakeups: &mut Wakeups) -> bool {
        self.owed -= 1;
        if self.disconnected {
            return false;
        }
        if !self.hand_off(Line::Promised, packet, wakeups) {
            push(&mut self.buffer, packet);
        }
        self.settle(wakeups);
        true
    }

    /// Takes a claimed message. There is none if the claim has lapsed and others have drained the
    /// channel, which is then disconnected for this receiver too.
    pub(super) fn commit_recv(&mut self) -> Option<T> {
        self.unclaim();
        self.buffer.pop_front()
    }

    fn unclaim(&mut self) {
        // `disconnect` has set the count to zero, and nothing adds to it afterwards.
        if !self.disconnected {
            self.claimed -= 1;
        }
    }

    /// Records that the last handle of a side is gone. Returns the messages that nobody can receive
    /// any more, to be dropped outside the lock.
    pub(super) fn disconnect(&mut self, gone: Side, wakeups: &mut Wakeups) -> VecDeque<T> {
        self.disconnected = true;
        for line in [Line::Senders, Line::Promised, Line::Receivers] {
            while let Some(waiter) = self.queues.pop(line, wakeups) {
                waiter.finish(Outcome::Retry, wakeups);
            }
        }
        self.claimed = 0;
        if gone == Side::Send {
            return VecDeque::new();
        }
        mem::take(&mut self.buffer)
    }

    /// Gives the message in `packet` to the first receiver in `line`. False if there is none.
    #[inline]
    fn hand_off(&mut self, line: Line, packet: &Packet<T>, wakeups: &mut Wakeups) -> bool {
        let Some(receiver) = self.queues.pop(line, wakeups) else {
            return false;
        };
        if let Some(theirs) = receiver.packet() {
            pass_through(&mut self.buffer, packet, theirs);
        } else {
            // A select or a future has no place for the message, and will come and fetch it.
            push(&mut self.buffer, packet);
            self.claimed += 1;
        }
        receiver.finish(Outcome::Done, wakeups);
        true
    }

    /// For a receiver that has found no free message: moves the first waiting sender's message into
    /// `packet`.
    #[inline]
    fn take_from_sender(&mut self, packet: &Packet<T>, wakeups: &mut Wakeups) -> Result<(), Miss> {
        // In a channel with a buffer, a select waits here only because the room is reserved for
        // owed messages. The receiver waits for one of those, in the queue that it may leave.
        if self.owed > 0 && self.capacity > 0 && self.is_next_sender_a_select() {
            return Err(Miss::Blocked);
        }
        let Some(sender) = self.queues.pop(Line::Senders, wakeups) else {
            return Err(if self.disconnected {
                Miss::Disconnected
            } else {
                Miss::Blocked
            });
        };
        let result = if let Some(theirs) = sender.packet() {
            pass_through(&mut self.buffer, theirs, packet);
            Ok(())
        } else {
            // A select has no message yet. It is woken to compute one.
            self.owed += 1;
            self.unconfirmed += 1;
            Err(Miss::Promised)
        };
        sender.finish(Outcome::Done, wakeups);
        result
    }

    fn is_next_sender_a_select(&self) -> bool {
        self.queues.peek(Line::Senders) == Some(Want::Reservation)
    }

    /// Lets the first waiting sender into the buffer, if there is room.
    #[inline]
    fn admit_sender(&mut self, wakeups: &mut Wakeups) -> bool {
        if self.has_room()
            && let Some(sender) = self.queues.pop(Line::Senders, wakeups)
        {
            match sender.packet() {
                Some(packet) => push(&mut self.buffer, packet),
                // A select has no message yet, so the room is kept for it.
                None => self.owed += 1,
            }
            sender.finish(Outcome::Done, wakeups);
            return true;
        }
        false
    }

    /// Serves the first waiting receiver from the buffer, if a message is free.
    fn serve_receiver(&mut self, wakeups: &mut Wakeups) -> bool {
        if self.len() > 0
            && let Some(receiver) = self.queues.pop(Line::Receivers, wakeups)
        {
            match receiver.packet() {
                Some(packet) => pop(&mut self.buffer, packet),
                None => self.claimed += 1,
            }
            receiver.finish(Outcome::Done, wakeups);
            return true;
        }
        false
    }

    /// Restores the two rules after a reservation has ended.
    fn settle(&mut self, wakeups: &mut Wakeups) {
        while self.serve_receiver(wakeups) || self.admit_sender(wakeups) {}
    }

    fn reserve_send(&mut self, wakeups: &mut Wakeups) -> Result<(), Miss> {
        if self.disconnected {
            return Err(Miss::Disconnected);
        }
        if !self.has_room() {
            if self.capacity > 0 {
                return Err(Miss::Blocked);
            }
            // With no buffer, the only place for a message is a waiting receiver.
            let receiver = self.queues.pop(Line::Receivers, wakeups);
            receiver.ok_or(Miss::Blocked)?.promise();
        }
        self.owed += 1;
        Ok(())
    }

    fn reserve_recv(&mut self, wakeups: &mut Wakeups) -> Result<(), Miss> {
        if self.len() == 0 {
            let packet = Packet::new(None);
            self.take_from_sender(&packet, wakeups)?;
            // That gave us the oldest message. It stays in the buffer until the select fetches it.
            self.buffer.push_front(unpack(&packet));
        }
        if !self.disconnected {
            self.claimed += 1;
        }
        self.admit_sender(wakeups);
        Ok(())
    }
}

// Messages are moved only in these small functions, which call nothing else of ours. A debug build
// gives every move its own copy on the stack, and so large messages would add up along the calls.

#[inline]
fn push<T>(buffer: &mut VecDeque<T>, from: &Packet<T>) {
    buffer.push_back(unpack(from));
}

#[inline]
fn pop<T>(buffer: &mut VecDeque<T>, to: &Packet<T>) {
    to.set(buffer.pop_front());
}

/// Moves a message between packets by way of the buffer, so that it overtakes no claimed message.
#[inline]
fn pass_through<T>(buffer: &mut VecDeque<T>, from: &Packet<T>, to: &Packet<T>) {
    if buffer.is_empty() {
        to.set(from.take());
    } else {
        pop(buffer, to);
        push(buffer, from);
    }
}

/// What a select can do to a channel without knowing its message type.
pub(super) trait Selectable {
    /// Sets aside a message, or a place for one.
    fn reserve(&mut self, side: Side, wakeups: &mut Wakeups) -> Result<(), Miss>;

    /// Undoes a reservation.
    fn release(&mut self, side: Side, wakeups: &mut Wakeups);

    /// Called by a select that was woken to send, before it computes its message. False if its
    /// receiver has left meanwhile, and has taken the reservation with it.
    fn confirm_send(&mut self) -> bool;

    /// Lets a promised receiver off, unless every select that owes a message is computing it.
    fn try_revoke_send(&mut self) -> bool;

    /// Whether a receive would now be paired with a select, and have to wait for it.
    fn would_promise(&self) -> bool;

    /// Whether an operation would go through or fail at once.
    fn is_ready(&self, side: Side) -> bool;

    /// A random number. The generator lives here because the lock is held anyway.
    fn random(&mut self) -> u64;

    fn lists(&mut self) -> &mut Lists;
}

impl<T> Selectable for State<T> {
    fn reserve(&mut self, side: Side, wakeups: &mut Wakeups) -> Result<(), Miss> {
        match side {
            Side::Send => self.reserve_send(wakeups),
            Side::Recv => self.reserve_recv(wakeups),
        }
    }

    fn release(&mut self, side: Side, wakeups: &mut Wakeups) {
        match side {
            Side::Send => self.owed -= 1,
            Side::Recv => self.unclaim(),
        }
        if self.queues.len(Line::Promised) > self.owed
            && let Some(receiver) = self.queues.pop(Line::Promised, wakeups)
        {
            receiver.finish(Outcome::Retry, wakeups);
        }
        self.settle(wakeups);
    }

    fn confirm_send(&mut self) -> bool {
        // Room in a buffer is never taken back. Reservations are only counts, so if one of several
        // was revoked, the select that runs last is the one that goes without.
        self.capacity > 0 || try_decrement(&mut self.unconfirmed)
    }

    fn try_revoke_send(&mut self) -> bool {
        let is_revoked = try_decrement(&mut self.unconfirmed);
        self.owed -= usize::from(is_revoked);
        is_revoked
    }

    fn would_promise(&self) -> bool {
        self.capacity == 0 && self.len() == 0 && self.is_next_sender_a_select()
    }

    fn is_ready(&self, side: Side) -> bool {
        self.disconnected
            || match side {
                Side::Send => self.has_room() || self.queues.peek(Line::Receivers).is_some(),
                Side::Recv => {
                    self.len() > 0
                        || self.queues.peek(Line::Senders) == Some(Want::Transfer)
                        || self.would_promise()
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
