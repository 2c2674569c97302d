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
//! reads the outcome and then parks; and a wake-up that comes before the park is kept as a token.
//!
//! No pointer dangles: a queued waiter is pinned, and unless its owner has seen the outcome, its
//! `Drop` takes the lock and unlinks it. A channel keeps the same [`Queues`] for life.

use std::marker::{PhantomData, PhantomPinned};
use std::pin::Pin;
use std::ptr::NonNull;
use std::task::{Context, Poll};
use std::time::Instant;

use smallvec::SmallVec;

use super::lock::{Guard, Lock};
use super::state::{Selectable, Side, State};
use super::sync::{AtomicU8, Cell, Ordering, Waker, park_until};
use super::wake::{Selection, Wakeups, has_passed};

/// The queues of a channel.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Line {
    Senders,
    Receivers,
    /// Receivers paired with a select that has yet to name its message. They cannot time out.
    Promised,
}

/// What a waiter wants from its partner.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Want {
    /// To have a message moved into or out of the waiter.
    Transfer,
    /// To have a message, or room for one, set aside in the channel.
    Reservation,
    /// Only to hear that the operation may be ready.
    Notice,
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
    line: Cell<Option<Line>>,
    want: Want,
    /// Zero, or an [`Outcome`].
    outcome: AtomicU8,
    waker: Cell<Option<Waker>>,
    /// The select that this waiter is a case of, and its number there.
    case: Option<(NonNull<Selection>, usize)>,
    /// The waiter's `Cell<Option<M>>`. With [`Want::Transfer`], `M` is the channel's message type.
    message: Cell<NonNull<()>>,
    _pinned: PhantomPinned,
}

impl Node {
    #[inline]
    fn case(&self) -> Option<(&Selection, usize)> {
        // SAFETY: the waiter that holds this node borrows the selection.
        self.case
            .map(|(at, number)| (unsafe { at.as_ref() }, number))
    }
}

/// The ends of three doubly linked lists, one for each [`Line`].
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
    unsafe fn link(&mut self, at: NonNull<Node>, line: Line) {
        // SAFETY: the caller's promise.
        let node = unsafe { at.as_ref() };
        let tail = self.tails[line as usize].replace(at);
        node.previous.set(tail);
        node.next.set(None);
        node.line.set(Some(line));
        match tail {
            // SAFETY: linked nodes are valid.
            Some(tail) => unsafe { tail.as_ref() }.next.set(Some(at)),
            None => self.heads[line as usize] = Some(at),
        }
    }

    /// # Safety
    /// The node is in this `line` of these lists.
    #[inline]
    unsafe fn unlink(&mut self, node: &Node, line: Line) {
        let (previous, next) = (node.previous.get(), node.next.get());
        node.line.set(None);
        match previous {
            // SAFETY: linked nodes are valid.
            Some(previous) => unsafe { previous.as_ref() }.next.set(next),
            None => self.heads[line as usize] = next,
        }
        match next {
            // SAFETY: linked nodes are valid.
            Some(next) => unsafe { next.as_ref() }.previous.set(previous),
            None => self.tails[line as usize] = previous,
        }
    }

    fn iter(&self, line: Line) -> impl Iterator<Item = &Node> {
        // SAFETY: linked nodes are valid, and stay linked while the lists are borrowed.
        let follow = |link: Link| link.map(|at| unsafe { at.as_ref() });
        std::iter::successors(follow(self.heads[line as usize]), move |node| {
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

    pub(super) fn len(&self, line: Line) -> usize {
        self.lists.iter(line).count()
    }

    /// Whether [`Self::pop`] would find someone now.
    pub(super) fn has_partner(&self, line: Line) -> bool {
        self.lists.iter(line).any(|node| {
            node.want != Want::Notice && node.case().is_none_or(|(select, _)| select.is_undecided())
        })
    }

    /// Takes the first waiter that can be a partner. On the way it discards the cases of selects
    /// that are already decided, and wakes those who only want notice.
    #[inline]
    pub(super) fn pop(&mut self, line: Line, wakeups: &mut Wakeups) -> Option<Partner<'_, T>> {
        let node = loop {
            let at = self.lists.heads[line as usize]?;
            // SAFETY: the node was linked, and its owner cannot free it while we hold the lock.
            let node = unsafe { at.as_ref() };
            // SAFETY: it is the head of this line.
            unsafe { self.lists.unlink(node, line) };
            // A promised case won its select when it was promised.
            let lost = |(select, number): (&Selection, _)| !select.try_decide(number);
            if line != Line::Promised && node.case().is_some_and(lost) {
                continue;
            }
            if node.want != Want::Notice {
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

/// A popped waiter, which must be finished or promised.
#[must_use]
pub(super) struct Partner<'a, T> {
    node: NonNull<Node>,
    queues: &'a mut Queues<T>,
}

impl<T> Partner<'_, T> {
    fn node(&self) -> &Node {
        // SAFETY: the owner frees the node only after it reads the outcome, which `finish` stores
        // as it consumes `self`, or after it gets the lock, which we hold while `queues` is lent.
        unsafe { self.node.as_ref() }
    }

    /// The waiter's place for a message. It has none if it wants a reservation.
    #[inline]
    pub(super) fn message(&self) -> Option<&Cell<Option<T>>> {
        let node = self.node();
        // SAFETY: only `Waiter::transferring` wants a transfer, and its message type is the
        // channel's. The cell lives as long as the node.
        (node.want == Want::Transfer).then(|| unsafe { node.message.get().cast().as_ref() })
    }

    #[inline]
    pub(super) fn finish(self, outcome: Outcome, wakeups: &mut Wakeups) {
        let node = self.node();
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

    /// Moves the waiter to [`Line::Promised`] without waking it.
    pub(super) fn promise(self) {
        // SAFETY: it was just unlinked and has no outcome, so its owner's `Drop` will unlink it.
        unsafe { self.queues.lists.link(self.node, Line::Promised) }
    }
}

/// One blocked operation on the channel `home`, with room for a message `M`. It waits once.
pub(super) struct Waiter<'a, S: Selectable + ?Sized, M = ()> {
    node: Node,
    message: Cell<Option<M>>,
    home: &'a Lock<S>,
    side: Side,
    /// Enqueued, and since then neither withdrawn nor seen to be finished. The owner's alone.
    lent: std::cell::Cell<bool>,
}

// SAFETY: the node's pointers are followed only under the channel's lock, on whichever thread.
unsafe impl<S: Selectable + Send + ?Sized, M: Send> Send for Waiter<'_, S, M> {}

impl<'a, T> Waiter<'a, State<T>, T> {
    /// A sender with its message, or a receiver with none.
    #[inline]
    pub(super) fn transferring(home: &'a Lock<State<T>>, side: Side, message: Option<T>) -> Self {
        Self::new(home, side, Want::Transfer, message)
    }

    /// The message that was received, or the one that was not sent.
    #[inline]
    pub(super) fn take_message(&self) -> T {
        assert!(!self.lent.get(), "a queued waiter's message is not its own");
        self.message.take().expect("the waiter holds a message")
    }
}

impl<'a, S: Selectable + ?Sized> Waiter<'a, S> {
    pub(super) fn reserving(home: &'a Lock<S>, side: Side) -> Self {
        Self::new(home, side, Want::Reservation, None)
    }
}

impl<'a, S: Selectable + ?Sized, M> Waiter<'a, S, M> {
    #[inline]
    fn new(home: &'a Lock<S>, side: Side, want: Want, message: Option<M>) -> Self {
        let node = Node {
            previous: Cell::new(None),
            next: Cell::new(None),
            line: Cell::new(None),
            want,
            outcome: AtomicU8::new(0),
            waker: Cell::new(None),
            case: None,
            message: Cell::new(NonNull::dangling()),
            _pinned: PhantomPinned,
        };
        let (message, lent) = (Cell::new(message), false.into());
        Self {
            node,
            message,
            home,
            side,
            lent,
        }
    }

    /// Joins `line`. A case of a select needs no waker of its own.
    #[inline(always)]
    pub(super) fn enqueue(
        self: Pin<&Self>,
        state: &mut Guard<S>,
        line: Line,
        waker: Option<Waker>,
    ) {
        assert!(state.address() == self.home.address(), "the wrong channel");
        assert!(
            !self.lent.get() && self.outcome().is_none(),
            "a used waiter"
        );
        self.node.waker.set(waker);
        self.node.message.set(NonNull::from(&self.message).cast());
        self.lent.set(true);
        // SAFETY: a waiter that is not lent is in no list. It is pinned, and `Drop` unlinks it.
        unsafe { state.lists().link(NonNull::from(&self.node), line) }
    }

    #[inline]
    fn outcome(&self) -> Option<Outcome> {
        // Pairs with the store in `Partner::finish`.
        let outcome = match self.node.outcome.load(Ordering::Acquire) {
            0 => return None,
            done if done == Outcome::Done as u8 => Outcome::Done,
            _ => Outcome::Retry,
        };
        self.lent.set(false);
        Some(outcome)
    }

    /// Parks until there is an outcome, or until the deadline takes the waiter out of its queue.
    #[inline(always)]
    #[track_caller]
    pub(super) fn wait(&self, why: &'static str, mut deadline: Option<Instant>) -> Option<Outcome> {
        loop {
            if let Some(outcome) = self.outcome() {
                return Some(outcome);
            } else if !has_passed(deadline) {
                park_until(why, deadline);
            } else if self.try_withdraw() {
                return None;
            } else {
                deadline = None;
            }
        }
    }

    /// The form of [`Self::wait`] for futures.
    pub(super) fn poll(&self, context: &Context) -> Poll<Outcome> {
        if let Some(outcome) = self.outcome() {
            return Poll::Ready(outcome);
        }
        let fresh = Waker::from(context.waker().clone());
        let state = self.home.lock();
        let stale = self.node.waker.replace(Some(fresh));
        let outcome = self.outcome();
        drop(state);
        drop(stale);
        outcome.map_or(Poll::Pending, Poll::Ready)
    }

    /// Leaves the queue, unless a partner came first.
    #[cold]
    fn try_withdraw(&self) -> bool {
        let mut state = self.home.lock();
        self.node.line.get() != Some(Line::Promised) && self.leave(&mut state)
    }

    fn leave(&self, state: &mut Guard<S>) -> bool {
        let Some(line) = self.node.line.get() else {
            return false;
        };
        // SAFETY: a waiter is only ever linked into the lists of its home, which both callers lock.
        unsafe { state.lists().unlink(&self.node, line) };
        self.lent.set(false);
        true
    }

    /// Ends a wait whose owner unwound, dropped its future, or was served by another channel.
    #[inline(never)]
    fn abandon(&self) {
        let mut wakeups = Wakeups::default();
        let mut state = self.home.lock();
        self.leave(&mut state);
        if self.node.want == Want::Reservation && self.outcome() == Some(Outcome::Done) {
            state.release(self.side, &mut wakeups);
        }
    }
}

impl<S: Selectable + ?Sized, M> Drop for Waiter<'_, S, M> {
    #[inline]
    fn drop(&mut self) {
        if self.lent.get() {
            self.abandon();
        }
    }
}

/// A channel with its message type erased.
#[derive(Clone, Copy)]
pub(super) struct AnyChannel<'a>(pub(super) &'a Lock<dyn Selectable + 'a>);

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
        cases: impl Iterator<Item = (&'a Lock<S>, Side)>,
    ) -> Self {
        assert!(want != Want::Transfer, "a case has no room for a message");
        let waiters = cases.enumerate().map(|(number, (home, side))| {
            let mut waiter = Waiter::new(home, side, want, None);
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
