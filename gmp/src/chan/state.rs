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
//! A leaked reservation thus wastes a message or a place, and can do no other harm.
//!
//! Every step restores two rules, so nobody waits for what is already there: receivers wait only
//! while no message is free, and senders only while there is no room. A promised receiver waits for
//! its select alone. Both queues are in use at once only for a select that names both sides.

use std::collections::VecDeque;
use std::mem;

use super::sync::fresh_seed;
use super::waiter::{Line, Lists, Outcome, Partner, Queues};
use super::wake::Wakeups;

/// The capacity of a channel that has no bound.
pub(super) const UNBOUNDED: usize = usize::MAX;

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

pub(super) struct State<T> {
    buffer: VecDeque<T>,
    queues: Queues<T>,
    capacity: usize,
    claimed: usize,
    owed: usize,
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

    #[inline]
    pub(super) fn send(&mut self, message: T, wakeups: &mut Wakeups) -> Result<(), (Miss, T)> {
        if self.disconnected {
            return Err((Miss::Disconnected, message));
        }
        if let Err(message) = self.hand_off(Line::Receivers, message, wakeups) {
            if !self.has_room() {
                return Err((Miss::Blocked, message));
            }
            self.buffer.push_back(message);
        }
        Ok(())
    }

    #[inline]
    pub(super) fn recv(&mut self, wakeups: &mut Wakeups) -> Result<T, Miss> {
        if self.len() == 0 {
            let message = self.take_from_sender(wakeups)?;
            return Ok(oldest(&mut self.buffer, message));
        }
        let message = self.buffer.pop_front().expect("a message is free");
        self.admit_sender(wakeups);
        Ok(message)
    }

    /// Sends an owed message. It overfills the buffer if its promised receiver has unwound or was
    /// a future that is now dropped.
    pub(super) fn commit_send(&mut self, message: T, wakeups: &mut Wakeups) -> Result<(), T> {
        self.owed -= 1;
        if self.disconnected {
            return Err(message);
        }
        if let Err(message) = self.hand_off(Line::Promised, message, wakeups) {
            self.buffer.push_back(message);
        }
        self.settle(wakeups);
        Ok(())
    }

    /// Takes a claimed message.
    pub(super) fn commit_recv(&mut self) -> T {
        self.claimed -= 1;
        self.buffer.pop_front().expect("a message was claimed")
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
        if gone == Side::Send {
            return VecDeque::new();
        }
        self.claimed = 0;
        mem::take(&mut self.buffer)
    }

    /// Gives `message` to the first receiver in `line`, or returns it.
    #[inline]
    fn hand_off(&mut self, line: Line, message: T, wakeups: &mut Wakeups) -> Result<(), T> {
        let Some(receiver) = self.queues.pop(line, wakeups) else {
            return Err(message);
        };
        if let Some(place) = receiver.message() {
            place.set(Some(oldest(&mut self.buffer, message)));
        } else {
            self.buffer.push_back(message);
            self.claimed += 1;
        }
        receiver.finish(Outcome::Done, wakeups);
        Ok(())
    }

    #[inline]
    fn take_from_sender(&mut self, wakeups: &mut Wakeups) -> Result<T, Miss> {
        match self.queues.pop(Line::Senders, wakeups) {
            Some(sender) => accept(sender, &mut self.owed, wakeups).ok_or(Miss::Promised),
            None if self.disconnected => Err(Miss::Disconnected),
            None => Err(Miss::Blocked),
        }
    }

    /// Lets the first waiting sender into the buffer, if there is room.
    #[inline]
    fn admit_sender(&mut self, wakeups: &mut Wakeups) -> bool {
        if self.has_room()
            && let Some(sender) = self.queues.pop(Line::Senders, wakeups)
        {
            if let Some(message) = accept(sender, &mut self.owed, wakeups) {
                self.buffer.push_back(message);
            }
            return true;
        }
        false
    }

    /// Serves the first waiting receiver from the buffer, if a message is free.
    fn serve_receiver(&mut self, wakeups: &mut Wakeups) -> bool {
        if self.len() > 0
            && let Some(receiver) = self.queues.pop(Line::Receivers, wakeups)
        {
            match receiver.message() {
                Some(place) => place.set(self.buffer.pop_front()),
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
            let receiver = self.queues.pop(Line::Receivers, wakeups);
            receiver.ok_or(Miss::Blocked)?.promise();
        }
        self.owed += 1;
        Ok(())
    }

    fn reserve_recv(&mut self, wakeups: &mut Wakeups) -> Result<(), Miss> {
        if self.len() == 0 {
            let message = self.take_from_sender(wakeups)?;
            self.buffer.push_back(message);
        }
        self.claimed += 1;
        self.admit_sender(wakeups);
        Ok(())
    }
}

/// Finishes a waiting sender and returns its message. A select has none yet, and owes one.
#[inline]
fn accept<T>(sender: Partner<T>, owed: &mut usize, wakeups: &mut Wakeups) -> Option<T> {
    let message = sender.message().and_then(|place| place.take());
    *owed += usize::from(message.is_none());
    sender.finish(Outcome::Done, wakeups);
    message
}

/// Passes `newest` through the buffer, so that it overtakes no claimed message.
#[inline]
fn oldest<T>(buffer: &mut VecDeque<T>, newest: T) -> T {
    match buffer.pop_front() {
        Some(oldest) => {
            buffer.push_back(newest);
            oldest
        }
        None => newest,
    }
}

/// What a select can do to a channel without knowing its message type.
pub(super) trait Selectable {
    /// Sets aside a message, or a place for one.
    fn reserve(&mut self, side: Side, wakeups: &mut Wakeups) -> Result<(), Miss>;

    /// Undoes a reservation.
    fn release(&mut self, side: Side, wakeups: &mut Wakeups);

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
            Side::Recv => self.claimed -= 1,
        }
        if self.queues.len(Line::Promised) > self.owed
            && let Some(receiver) = self.queues.pop(Line::Promised, wakeups)
        {
            receiver.finish(Outcome::Retry, wakeups);
        }
        self.settle(wakeups);
    }

    fn is_ready(&self, side: Side) -> bool {
        self.disconnected
            || match side {
                Side::Send => self.has_room() || self.queues.has_partner(Line::Receivers),
                Side::Recv => self.len() > 0 || self.queues.has_partner(Line::Senders),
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
