//! Blocked operations, and the queues that link them where they lie: on a stack or in a future.
//!
//! | a waiter is | its node and message belong to | it moves on when |
//! |---|---|---|
//! | idle | its owner | the owner enqueues it |
//! | queued | whoever holds the channel's lock | a partner pops it, or the owner withdraws it |
//! | popped | that partner, who still holds the lock | the partner stores the outcome |
//! | finished | its owner | the owner reads the outcome, without the lock |
//!
//! No wake-up is lost: an operation finds that it must wait and enqueues itself under one hold of
//! the lock, so any later partner sees it. The partner stores the outcome and then wakes; the owner
//! reads the outcome and then parks; and a wake-up that comes before the park sets the
//! notified flag, which makes the park return at once.
//!
//! No pointer dangles: a queued waiter is pinned, and unless its owner has seen the outcome, its
//! `Drop` takes the lock and unlinks it. A channel keeps the same [`Queues`] for life.

#![allow(unsafe_code)]

use std::future::poll_fn;
use std::marker::{PhantomData, PhantomPinned};
use std::mem::{self, ManuallyDrop};
use std::pin::Pin;
use std::ptr::NonNull;
use std::task::{self, Context, Poll};
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::channel::{Selectable, Side, State};
use super::choose::Selection;
use super::limit::{WaitLimit, has_passed};
use super::lock::{Guard, SpinLock, Wakeups};
use super::sync::{AtomicU8, Cell, Ordering, Waker, current_goroutine, now, park_until};

/// How long a timed receive lets a select that it has woken take to run, even past the timeout.
/// Without it, a receiver that polls with a tiny timeout would always leave before the select came.
const TIME_TO_CONFIRM: Duration = Duration::from_millis(10);

/// Where a message lies, in the frame of the call that sends or receives it. Steps pass the packet
/// by reference, so that a large message is not copied into the frame of each.
pub(super) type Packet<T> = Cell<Option<T>>;

#[inline]
pub(super) fn unpack<T>(packet: &Packet<T>) -> T {
    packet.take().expect("the packet holds a message")
}

#[inline]
pub(super) fn move_message<T>(from: &Packet<T>, to: &Packet<T>) {
    to.set(from.take());
}

/// The queues of a channel.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum QueueId {
    Senders,
    Receivers,
    /// Receivers paired with a select that has yet to name its message. They can leave only
    /// until that select begins to compute it.
    Paired,
}

/// What a waiter wants from its partner.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Want {
    /// To have a message moved into or out of the waiter.
    Transfer,
    /// To have a message, or room for one, set aside in the channel.
    Reservation,
    /// Only to hear that the operation may be ready.
    Readiness,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Outcome {
    /// The waiter has what it wanted.
    Done = 1,
    /// Nothing was done for it, but the channel has changed: look again.
    Retry = 2,
}

type Link = Option<NonNull<Node>>;

/// The part of a waiter that others see.
struct Node {
    previous: Cell<Link>,
    next: Cell<Link>,
    queue: Cell<Option<QueueId>>,
    want: Want,
    /// Zero, or an [`Outcome`].
    outcome: AtomicU8,
    waker: Cell<Option<Waker>>,
    /// For a future, the goroutine that polled it last, which its waker does not reveal.
    polled_on: Cell<Option<Waker>>,
    /// The select that this waiter is a case of, and its number there.
    case: Option<(NonNull<Selection>, usize)>,
    /// With [`Want::Transfer`], a [`Packet`] of the channel's message type.
    packet: NonNull<()>,
    _pinned: PhantomPinned,
}

impl Node {
    #[inline]
    fn case(&self) -> Option<(&Selection, usize)> {
        // SAFETY: the waiter that holds this node borrows the selection.
        self.case
            .map(|(at, number)| (unsafe { at.as_ref() }, number))
    }

    /// Whether the waiter can do no more than be told to look again: it asks only for readiness, or
    /// it would swallow what it was given because a shutdown has leaked its goroutine.
    #[inline(always)]
    fn takes_nothing(&self, queue: QueueId) -> bool {
        let is_leaked = |cell: &Cell<Option<Waker>>| {
            let waker = cell.take();
            let is_leaked = waker.as_ref().is_some_and(Waker::is_leaked);
            cell.set(waker);
            is_leaked
        };
        match (self.want, self.case()) {
            (Want::Readiness, _) => true,
            // A leaked sender's message is there for the taking, and so is still delivered.
            (Want::Transfer, _) => queue != QueueId::Senders && is_leaked(&self.waker),
            (Want::Reservation, Some((select, _))) => select.is_leaked(),
            (Want::Reservation, None) => is_leaked(&self.waker) || is_leaked(&self.polled_on),
        }
    }
}

/// The ends of three doubly linked lists, one for each [`QueueId`].
#[derive(Default)]
pub(super) struct Lists {
    heads: [Link; 3],
    tails: [Link; 3],
}

// SAFETY: linked nodes belong to whoever holds the lock around the lists, on any thread. Their
// messages are reached only through `Queues<T>`, which is `Send` only if `T` is.
unsafe impl Send for Lists {}

impl Lists {
    /// # Safety
    /// The node is in no list, and stays valid and in place until it is unlinked.
    #[inline]
    unsafe fn link(&mut self, at: NonNull<Node>, queue: QueueId) {
        // SAFETY: the caller guarantees it.
        let node = unsafe { at.as_ref() };
        let tail = self.tails[queue as usize].replace(at);
        node.previous.set(tail);
        node.next.set(None);
        node.queue.set(Some(queue));
        match tail {
            // SAFETY: linked nodes are valid.
            Some(tail) => unsafe { tail.as_ref() }.next.set(Some(at)),
            None => self.heads[queue as usize] = Some(at),
        }
    }

    /// # Safety
    /// The node is in this `queue` of these lists.
    #[inline]
    unsafe fn unlink(&mut self, node: &Node, queue: QueueId) {
        let (previous, next) = (node.previous.get(), node.next.get());
        node.queue.set(None);
        match previous {
            // SAFETY: linked nodes are valid.
            Some(previous) => unsafe { previous.as_ref() }.next.set(next),
            None => self.heads[queue as usize] = next,
        }
        match next {
            // SAFETY: linked nodes are valid.
            Some(next) => unsafe { next.as_ref() }.previous.set(previous),
            None => self.tails[queue as usize] = previous,
        }
    }

    fn iter(&self, queue: QueueId) -> impl Iterator<Item = &Node> {
        // SAFETY: linked nodes are valid, and stay linked while the lists are borrowed.
        let follow = |link: Link| link.map(|at| unsafe { at.as_ref() });
        std::iter::successors(follow(self.heads[queue as usize]), move |node| {
            follow(node.next.get())
        })
    }
}

/// The waiters of a channel of `T`, first come first served.
pub(super) struct Queues<T> {
    pub(super) lists: Lists,
    _messages: PhantomData<T>,
}

impl<T> Queues<T> {
    pub(super) fn new() -> Self {
        Self {
            lists: Lists::default(),
            _messages: PhantomData,
        }
    }

    pub(super) fn len(&self, queue: QueueId) -> usize {
        self.lists.iter(queue).count()
    }

    /// What the waiter wants that [`Self::pop`] would find now.
    pub(super) fn peek(&self, queue: QueueId) -> Option<Want> {
        let is_undecided =
            |node: &Node| node.case().is_none_or(|(select, _)| select.is_undecided());
        let mut nodes = self.lists.iter(queue);
        Some(
            nodes
                .find(|node| is_undecided(node) && !node.takes_nothing(queue))?
                .want,
        )
    }

    /// Takes the first waiter that can be a partner. On the way it discards the cases of selects
    /// that are already decided, and wakes those who [take nothing](Node::takes_nothing).
    #[inline(always)]
    pub(super) fn pop(&mut self, queue: QueueId, wakeups: &mut Wakeups) -> Option<Partner<'_, T>> {
        // Nearly always the queue is empty, or a plain send or receive is at its head. Only that
        // much is inlined into every operation.
        let at = self.lists.heads[queue as usize]?;
        // SAFETY: the node is linked, and its owner cannot free it while we hold the lock.
        let node = unsafe { at.as_ref() };
        if node.want != Want::Transfer || node.takes_nothing(queue) {
            return self.pop_any(queue, wakeups);
        }
        // SAFETY: it is the head of this queue.
        unsafe { self.lists.unlink(node, queue) };
        Some(Partner {
            node: at,
            queues: self,
        })
    }

    #[inline(never)]
    fn pop_any(&mut self, queue: QueueId, wakeups: &mut Wakeups) -> Option<Partner<'_, T>> {
        let node = loop {
            let at = self.lists.heads[queue as usize]?;
            // SAFETY: the node was linked, and its owner cannot free it while we hold the lock.
            let node = unsafe { at.as_ref() };
            // SAFETY: it is the head of this queue.
            unsafe { self.lists.unlink(node, queue) };
            // A select waits in several channels at once, and only the first partner to decide it
            // may serve it. If another did, this node is stale, and the select will not miss it.
            // A paired case won its select when it was paired.
            let lost = |(select, number): (&Selection, _)| !select.try_decide(number);
            if queue != QueueId::Paired && node.case().is_some_and(lost) {
                continue;
            }
            if !node.takes_nothing(queue) {
                break at;
            }
            Partner {
                node: at,
                queues: self,
            }
            .finish(Outcome::Retry, wakeups);
        };
        Some(Partner { node, queues: self })
    }
}

/// A popped waiter, which must be finished or paired.
#[must_use]
pub(super) struct Partner<'a, T> {
    node: NonNull<Node>,
    queues: &'a mut Queues<T>,
}

impl<T> Partner<'_, T> {
    fn node(&self) -> &Node {
        // SAFETY: the owner frees the node only after it reads the outcome, which `finish` stores
        // as it consumes `self`, or after it gets the lock, which we hold while `queues` is
        // borrowed.
        unsafe { self.node.as_ref() }
    }

    /// The waiter's place for a message. It has none if it wants a reservation.
    #[inline]
    pub(super) fn packet(&self) -> Option<&Packet<T>> {
        let node = self.node();
        // SAFETY: only `Waiter::transferring` wants a transfer, and its packet is of the channel's
        // message type. The waiter borrows that packet exclusively for as long as it lives.
        (node.want == Want::Transfer).then(|| unsafe { node.packet.cast().as_ref() })
    }

    #[inline]
    pub(super) fn finish(self, outcome: Outcome, wakeups: &mut Wakeups) {
        let node = self.node();
        // The waker comes out first: once the outcome is stored, the owner may free the node.
        let waker = match node.case() {
            Some((select, _)) => Some(select.waker()),
            None => node.waker.take(),
        };
        // Our last touch of the node. Pairs with the load in `Waiter::outcome`.
        node.outcome.store(outcome as u8, Ordering::Release);
        if let Some(waker) = waker {
            wakeups.push(waker);
        }
    }

    /// Moves the waiter to [`QueueId::Paired`] without waking it.
    pub(super) fn mark_paired(self) {
        // SAFETY: it was just unlinked and has no outcome, so its owner's `Drop` will unlink it.
        unsafe { self.queues.lists.link(self.node, QueueId::Paired) }
    }
}

/// One blocked operation on a channel. It waits once. Go's `sudog`.
pub(super) struct Waiter<'a, S: Selectable + ?Sized> {
    node: Node,
    channel: &'a SpinLock<S>,
    side: Side,
    /// Enqueued, and since then neither withdrawn nor seen to be finished. The owner's alone.
    is_enqueued: std::cell::Cell<bool>,
}

// SAFETY: the node's pointers are followed only under the channel's lock, on whichever thread. A
// packet holds a message of the channel, and `S` is `Send` only if those are.
unsafe impl<S: Selectable + Send + ?Sized> Send for Waiter<'_, S> {}

impl<'a, T> Waiter<'a, State<T>> {
    /// A sender with its message in `packet`, or a receiver with an empty one.
    #[inline]
    pub(super) fn transferring(
        channel: &'a SpinLock<State<T>>,
        side: Side,
        packet: &'a mut Packet<T>,
    ) -> Self {
        Self::new(channel, side, Want::Transfer, NonNull::from(packet).cast())
    }
}

impl<'a, S: Selectable + ?Sized> Waiter<'a, S> {
    pub(super) fn reserving(channel: &'a SpinLock<S>, side: Side) -> Self {
        Self::new(channel, side, Want::Reservation, NonNull::dangling())
    }

    #[inline]
    fn new(channel: &'a SpinLock<S>, side: Side, want: Want, packet: NonNull<()>) -> Self {
        let node = Node {
            previous: Cell::new(None),
            next: Cell::new(None),
            queue: Cell::new(None),
            want,
            outcome: AtomicU8::new(0),
            waker: Cell::new(None),
            polled_on: Cell::new(None),
            case: None,
            packet,
            _pinned: PhantomPinned,
        };
        Self {
            node,
            channel,
            side,
            is_enqueued: false.into(),
        }
    }

    /// Joins `queue`. A case of a select needs no waker of its own.
    #[inline(always)]
    pub(super) fn enqueue(
        self: Pin<&Self>,
        state: &mut Guard<S>,
        queue: QueueId,
        waker: Option<Waker>,
    ) {
        // If a failed assertion had to drop it, it would travel through memory and not in registers.
        let waker = ManuallyDrop::new(waker);
        assert!(
            state.address() == self.channel.address(),
            "the wrong channel"
        );
        assert!(
            !self.is_enqueued.get() && self.outcome().is_none(),
            "a used waiter"
        );
        // An unused waiter has no waker, and this keeps the code to drop one out of every wait.
        mem::forget(self.node.waker.replace(ManuallyDrop::into_inner(waker)));
        self.is_enqueued.set(true);
        // SAFETY: a waiter that is not enqueued is in no list. It is pinned, and `Drop` unlinks it.
        unsafe { state.lists().link(NonNull::from(&self.node), queue) }
    }

    /// As [`Self::enqueue`], for an operation on one channel, which has no more use for the lock.
    #[inline(always)]
    pub(super) fn enqueue_and_unlock(
        self: Pin<&Self>,
        mut state: Guard<S>,
        queue: QueueId,
        waker: Waker,
    ) {
        self.enqueue(&mut state, queue, Some(waker));
    }

    #[inline]
    fn outcome(&self) -> Option<Outcome> {
        // Pairs with the store in `Partner::finish`.
        let outcome = match self.node.outcome.load(Ordering::Acquire) {
            0 => return None,
            done if done == Outcome::Done as u8 => Outcome::Done,
            _ => Outcome::Retry,
        };
        self.is_enqueued.set(false);
        Some(outcome)
    }

    pub(super) fn has_outcome(&self) -> bool {
        self.outcome().is_some()
    }

    /// Parks until there is an outcome.
    #[inline(always)]
    #[track_caller]
    pub(super) fn wait(&self, why: &'static str) -> Outcome {
        loop {
            if let Some(outcome) = self.outcome() {
                return outcome;
            }
            // A park may end for no reason, so only the outcome counts. If it unwinds because the
            // runtime shuts down, `Drop` takes us out of the queue.
            park_until(why, None);
        }
    }

    /// As [`Self::wait`], for a waiter that was enqueued in `queue`. `None` if `limit` ran out and
    /// the waiter has left the queue.
    #[inline(always)]
    #[track_caller]
    pub(super) fn wait_with(
        &self,
        why: &'static str,
        queue: QueueId,
        limit: WaitLimit,
    ) -> Option<Outcome> {
        // An operation that must not wait gets here only as a paired receiver. It does wait for
        // its select, or no message could ever pass from a select to `try_recv`.
        let is_timed = !matches!(limit, WaitLimit::NoWait | WaitLimit::Forever);
        if is_timed {
            let _subscription = limit.subscribe();
            // The closure gets a copy. If it borrowed `limit`, untimed waits would have to store it.
            if self.time_out(why, queue, &move || limit.deadline()) {
                return None;
            }
        }
        Some(self.wait(why))
    }

    /// Parks until the deadline, which may move, and then leaves the queue. False if there is an
    /// outcome by then, or if it is too late to leave and the caller must [wait](Self::wait) for
    /// one.
    #[inline(never)]
    #[track_caller]
    pub(super) fn time_out(
        &self,
        why: &'static str,
        queue: QueueId,
        deadline: &dyn Fn() -> Option<Instant>,
    ) -> bool {
        let earliest = (queue == QueueId::Paired).then(|| now() + TIME_TO_CONFIRM);
        // The outcome comes before the clock: a waiter that was served in time but runs late wins.
        while self.outcome().is_none() {
            let deadline =
                deadline().map(|deadline| earliest.map_or(deadline, |e| e.max(deadline)));
            if has_passed(deadline) {
                return self.try_withdraw();
            }
            park_until(why, deadline);
        }
        false
    }

    /// The form of [`Self::wait`] for futures. It takes `&mut`, which keeps the future `Send`.
    pub(super) fn wait_async(self: Pin<&mut Self>) -> impl Future<Output = Outcome> {
        poll_fn(move |context| self.poll(context))
    }

    fn poll(&self, context: &Context) -> Poll<Outcome> {
        if let Some(outcome) = self.outcome() {
            return Poll::Ready(outcome);
        }
        // The task may have a new waker since the last poll. Cloning and dropping one is user code,
        // so both happen outside the lock.
        let fresh = Waker::from(context.waker().clone());
        let goroutine = current_goroutine();
        let state = self.channel.lock();
        let stale = self.node.waker.replace(Some(fresh));
        self.node.polled_on.set(goroutine);
        // A partner that came since the first look has woken the old waker, so we look again.
        let outcome = self.outcome();
        drop(state);
        drop(stale);
        outcome.map_or(Poll::Pending, Poll::Ready)
    }

    /// Leaves the queue, unless a partner came first.
    #[cold]
    fn try_withdraw(&self) -> bool {
        let mut state = self.channel.lock();
        // A select that is computing its message has chosen its arm for good, and with no buffer
        // the message has nowhere else to go. So its receiver has to stay.
        if self.node.queue.get() == Some(QueueId::Paired) && !state.try_revoke_send() {
            return false;
        }
        self.leave(&mut state)
    }

    fn leave(&self, state: &mut Guard<S>) -> bool {
        let Some(queue) = self.node.queue.get() else {
            return false;
        };
        // SAFETY: a waiter is only ever linked into the lists of its own channel, which both
        // callers lock.
        unsafe { state.lists().unlink(&self.node, queue) };
        self.is_enqueued.set(false);
        true
    }

    /// Ends a wait whose owner unwound, dropped its future, or was served by another channel.
    #[inline(never)]
    fn abandon(&self) {
        let mut wakeups = Wakeups::default();
        let mut state = self.channel.lock();
        if self.node.queue.get() == Some(QueueId::Paired) {
            // We leave in any case. If it is too late to call the select off, its message stays in
            // the channel for the next receiver.
            state.try_revoke_send();
        }
        self.leave(&mut state);
        // A partner may have set something aside for us already, which someone else must now get.
        if self.node.want == Want::Reservation
            && self.outcome() == Some(Outcome::Done)
            && (self.side == Side::Recv || state.confirm_send())
        {
            state.release(self.side, &mut wakeups);
        }
    }
}

impl<S: Selectable + ?Sized> Drop for Waiter<'_, S> {
    #[inline]
    fn drop(&mut self) {
        if self.is_enqueued.get() {
            self.abandon();
        }
    }
}

/// The waker of the task that awaits this.
pub(super) fn current_task() -> impl Future<Output = task::Waker> {
    poll_fn(|context| Poll::Ready(context.waker().clone()))
}

/// A channel with its message type erased.
#[derive(Clone, Copy)]
pub(super) struct AnyChannel<'a>(pub(super) &'a SpinLock<dyn Selectable + 'a>);

// SAFETY: `Selectable` moves messages only within their channel and its waiters, under the lock.
// It never reads, drops or hands out one, so their type need not be `Send`.
unsafe impl Send for AnyChannel<'_> {}
// SAFETY: as for `Send`.
unsafe impl Sync for AnyChannel<'_> {}

/// The waiters of one select, numbered in the order given.
pub(super) struct CaseWaiters<'a, S: Selectable + ?Sized>(
    SmallVec<[Waiter<'a, S>; 4]>,
    PhantomPinned,
);

impl<'a, S: Selectable + ?Sized> CaseWaiters<'a, S> {
    pub(super) fn new(
        selection: &'a Selection,
        want: Want,
        cases: impl Iterator<Item = (&'a SpinLock<S>, Side)>,
    ) -> Self {
        assert!(want != Want::Transfer, "a case has no room for a message");
        let waiters = cases.enumerate().map(|(number, (channel, side))| {
            let mut waiter = Waiter::new(channel, side, want, NonNull::dangling());
            waiter.node.case = Some((selection.into(), number));
            waiter
        });
        Self(waiters.collect(), PhantomPinned)
    }

    pub(super) fn get(self: Pin<&Self>, number: usize) -> Pin<&Waiter<'a, S>> {
        // SAFETY: the vector never changes, and drops its waiters in place.
        unsafe { self.map_unchecked(|waiters| &waiters.0[number]) }
    }
}
