//! The queue in which every lock's waiters stand, first come first served.
//!
//! | a waiter is | its ticket is | it moves on when |
//! |---|---|---|
//! | waiting | in the list | someone serves it, or it gives up at a deadline or an unwind |
//! | served | gone, and what it asked for is its own | it sees that, under the list's lock |
//!
//! No wake-up is lost: a waiter finds that it must wait and joins the list under one hold of the
//! lock, so whoever changes things later sees it. That one removes the ticket and then wakes; the
//! waiter looks for its ticket and then parks; and a wake-up that comes before the park is kept.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::platform::{NoSuspend, ShortGuard, ShortLock, Waker, now, park_until};

/// Waiters that each ask for an `R`. Until the first comes, it is two words and no allocation.
pub(super) struct WaitList<R = ()>(OnceLock<Box<ShortLock<Waiters<R>>>>);

struct Waiters<R> {
    /// A tree, since any of a million may time out.
    by_ticket: BTreeMap<u64, (Waker, R)>,
    next_ticket: u64,
}

impl<R> WaitList<R> {
    pub(super) const fn new() -> Self {
        Self(OnceLock::new())
    }

    pub(super) fn lock(&self) -> Locked<'_, R> {
        let waiters = self.0.get().map_or_else(|| self.allocate(), Box::as_ref);
        Locked {
            waiters: waiters.lock(),
            wakeups: Wakeups(SmallVec::new()),
            list: self,
        }
    }

    #[cold]
    fn allocate(&self) -> &ShortLock<Waiters<R>> {
        let _no_suspend = NoSuspend::new();
        self.0.get_or_init(|| {
            Box::new(ShortLock::new(Waiters {
                by_ticket: BTreeMap::new(),
                next_ticket: 0,
            }))
        })
    }
}

/// A list under its lock.
pub(super) struct Locked<'a, R = ()> {
    waiters: ShortGuard<'a, Waiters<R>>,
    /// Dropped after the guard, so that the woken find the lock free.
    wakeups: Wakeups,
    list: &'a WaitList<R>,
}

impl<'a, R> Locked<'a, R> {
    pub(super) fn len(&self) -> usize {
        self.waiters.by_ticket.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// What the first waiter asks for.
    pub(super) fn first(&mut self) -> Option<&mut R> {
        Some(&mut self.waiters.by_ticket.first_entry()?.into_mut().1)
    }

    /// Wakes the first waiter, and leaves it in its place.
    pub(super) fn wake_first(&mut self) {
        let first = self.waiters.by_ticket.values().next();
        (self.wakeups.0).extend(first.map(|(waker, _)| waker.clone()));
    }

    /// Removes the first waiter, if there is one, and wakes it.
    pub(super) fn serve_first(&mut self) -> bool {
        let Some((_, (waker, _))) = self.waiters.by_ticket.pop_first() else {
            return false;
        };
        self.wakeups.0.push(waker);
        true
    }

    /// Returns how many there were.
    pub(super) fn serve_all(&mut self) -> usize {
        let count = self.len();
        while self.serve_first() {}
        count
    }

    /// Puts the caller at the end of the list, and unlocks.
    ///
    /// Should it give up, `undo` runs with its ticket already gone. It learns whether the caller
    /// had been served, and so has something to give back.
    pub(super) fn join<U>(mut self, request: R, undo: U) -> Place<'a, R, U>
    where
        U: FnOnce(Locked<'a, R>, Served),
    {
        let ticket = self.waiters.next_ticket;
        self.waiters.next_ticket += 1;
        (self.waiters.by_ticket).insert(ticket, (Waker::current(), request));
        Place {
            list: self.list,
            ticket,
            undo: Some(undo),
        }
    }
}

struct Wakeups(SmallVec<[Waker; 1]>);

impl Drop for Wakeups {
    fn drop(&mut self) {
        self.0.drain(..).for_each(Waker::wake);
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Served {
    Yes,
    No,
}

/// A waiter's place in a list. Dropping it gives up, which is how a wait survives an unwind.
pub(super) struct Place<'a, R, U: FnOnce(Locked<'a, R>, Served)> {
    list: &'a WaitList<R>,
    ticket: u64,
    /// `None` once the wait is over.
    undo: Option<U>,
}

impl<'a, R, U: FnOnce(Locked<'a, R>, Served)> Place<'a, R, U> {
    /// Parks until the caller is served. False if the deadline came first.
    #[track_caller]
    pub(super) fn wait(self, reason: &'static str, deadline: Option<Instant>) -> bool {
        self.wait_or_serve_self(reason, deadline, |_, _| false)
    }

    /// As [`Self::wait`], for a caller that has done more since it joined, and so may have parked
    /// and used up its wake-up.
    #[track_caller]
    pub(super) fn wait_unless_served(
        mut self,
        reason: &'static str,
        deadline: Option<Instant>,
    ) -> bool {
        let is_waiting = (self.list.lock().waiters.by_ticket).contains_key(&self.ticket);
        if is_waiting {
            return self.wait(reason, deadline);
        }
        self.undo = None;
        true
    }

    /// As [`Self::wait`], and calls `try_self` whenever the caller wakes unserved, with its request
    /// and the number of other waiters. True ends the wait as if it had been served.
    #[track_caller]
    pub(super) fn wait_or_serve_self(
        mut self,
        reason: &'static str,
        deadline: Option<Instant>,
        mut try_self: impl FnMut(&mut R, usize) -> bool,
    ) -> bool {
        loop {
            park_until(reason, deadline);
            let is_late = has_passed(deadline);
            let mut list = self.list.lock();
            let others = list.len().saturating_sub(1);
            let waiter = list.waiters.by_ticket.get_mut(&self.ticket);
            if waiter.is_none_or(|(_, request)| try_self(request, others)) {
                list.waiters.by_ticket.remove(&self.ticket);
                self.undo = None;
                return true;
            } else if is_late {
                self.give_up(list);
                return false;
            }
        }
    }

    fn give_up(&mut self, mut list: Locked<'a, R>) {
        let served = match list.waiters.by_ticket.remove(&self.ticket) {
            Some(_) => Served::No,
            None => Served::Yes,
        };
        if let Some(undo) = self.undo.take() {
            undo(list, served);
        }
    }
}

impl<'a, R, U: FnOnce(Locked<'a, R>, Served)> Drop for Place<'a, R, U> {
    fn drop(&mut self) {
        if self.undo.is_some() {
            self.give_up(self.list.lock());
        }
    }
}

/// A timeout too long for the clock never passes.
pub(super) fn deadline_after(timeout: Duration) -> Option<Instant> {
    now().checked_add(timeout)
}

pub(super) fn has_passed(deadline: Option<Instant>) -> bool {
    deadline.is_some_and(|deadline| now() >= deadline)
}
