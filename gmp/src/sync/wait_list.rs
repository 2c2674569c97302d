//! The queue of waiters inside every lock, first come first served. Go's twin is the `sudog` queue
//! of `semacquire` and `semrelease`.
//!
//! | a waiter is | its entry is | it moves on when |
//! |---|---|---|
//! | waiting | in the list | someone serves it, or it gives up at its limit or an unwind |
//! | served | gone, and what it asked for is its own | it sees that, under the list's lock |
//! | passed over, because a shutdown leaked it | gone, and it was given nothing | never |
//!
//! No wake-up is lost: a waiter finds that it must wait and enqueues itself under one hold of the
//! lock, so whoever changes things later sees it. That one removes the entry and then wakes; the
//! waiter looks for its entry and then parks; and a wake-up that comes before the park is kept.
//!
//! A leaked goroutine may run on for a while, and must not take its missing entry for a sign that
//! it was served. So a waiter that finds its entry gone asks whether it has been leaked, and if so
//! parks for ever. It cannot miss that: whoever passed it over saw the leak under the same lock.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::limit::Limit;
use super::platform::{NoSuspend, Object, ShortGuard, ShortLock, Waker, now, park_for_ever};

/// Waiters that each ask for an `R`. Until the first comes, it is two words and no allocation.
pub(super) struct WaitList<R = ()>(OnceLock<Box<Allocated<R>>>);

struct Allocated<R> {
    queue: ShortLock<Queue<R>>,
    object: Object,
}

struct Queue<R> {
    /// The keys count up in order of arrival. It is a tree so that a waiter that times out can
    /// leave from the middle of a long queue cheaply.
    entries: BTreeMap<u64, (Waker, R)>,
    next_key: u64,
}

impl<R> WaitList<R> {
    pub(super) const fn new() -> Self {
        Self(OnceLock::new())
    }

    pub(super) fn lock(&self) -> WaitListGuard<'_, R> {
        WaitListGuard {
            queue: self.allocated().queue.lock(),
            wakeups: Wakeups(SmallVec::new()),
            list: self,
        }
    }

    /// The number by which a recording knows the list's lock. It is kept here, where it makes no
    /// lock larger.
    pub(super) fn object(&self) -> u64 {
        self.allocated().object.id()
    }

    fn allocated(&self) -> &Allocated<R> {
        self.0.get().map_or_else(|| self.allocate(), Box::as_ref)
    }

    #[cold]
    fn allocate(&self) -> &Allocated<R> {
        // Other threads block in `get_or_init` until this one is through.
        let _no_suspend = NoSuspend::new();
        self.0.get_or_init(|| {
            let queue = ShortLock::new(Queue {
                entries: BTreeMap::new(),
                next_key: 0,
            });
            let object = Object::new();
            Box::new(Allocated { queue, object })
        })
    }
}

/// A list under its lock.
pub(super) struct WaitListGuard<'a, R = ()> {
    queue: ShortGuard<'a, Queue<R>>,
    /// Dropped after `queue`, so that those who are woken find the lock free.
    wakeups: Wakeups,
    list: &'a WaitList<R>,
}

impl<'a, R> WaitListGuard<'a, R> {
    /// This includes leaked waiters that nobody has passed over yet.
    pub(super) fn len(&self) -> usize {
        self.queue.entries.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Passes over the leaked waiters at the front, and returns what the next one asks for.
    pub(super) fn first_live(&mut self) -> Option<&mut R> {
        while self.remove_first_if_leaked().is_some() {}
        Some(&mut self.queue.entries.first_entry()?.into_mut().1)
    }

    /// Passes over the first waiter if it is leaked, and returns what it asked for.
    pub(super) fn remove_first_if_leaked(&mut self) -> Option<R> {
        let first = self.queue.entries.first_entry()?;
        first.get().0.is_leaked().then(|| first.remove().1)
    }

    /// Passes over every leaked waiter.
    pub(super) fn remove_leaked(&mut self) {
        let entries = &mut self.queue.entries;
        entries.retain(|_, (waker, _)| !waker.is_leaked());
    }

    /// Wakes the waiter that [`Self::first_live`] has found, and leaves it in the list.
    pub(super) fn wake_first(&mut self) {
        if let Some((waker, _)) = self.queue.entries.values().next() {
            self.wakeups.0.push(waker.clone());
        }
    }

    /// Removes the waiter that [`Self::first_live`] has found, and wakes it. This does not look
    /// for leaks again, or it might serve another waiter than the one whose request was read.
    pub(super) fn serve_first(&mut self) {
        if let Some((_, (waker, _))) = self.queue.entries.pop_first() {
            self.wakeups.0.push(waker);
        }
    }

    /// Serves the first live waiter, whatever it asks for. False if there is none.
    pub(super) fn serve_one(&mut self) -> bool {
        let is_found = self.first_live().is_some();
        self.serve_first();
        is_found
    }

    /// Serves every live waiter, and returns how many there were.
    pub(super) fn serve_all(&mut self) -> usize {
        let mut count = 0;
        while self.serve_one() {
            count += 1;
        }
        count
    }

    /// Puts the caller at the end of the list, and unlocks.
    ///
    /// Should the caller give up, `undo` runs with its entry already gone. It learns whether the
    /// caller had been served, and so has something to give back.
    pub(super) fn enqueue<U>(mut self, request: R, undo: U) -> Waiter<'a, R, U>
    where
        U: FnOnce(WaitListGuard<'a, R>, Served),
    {
        let key = self.queue.next_key;
        self.queue.next_key += 1;
        self.queue.entries.insert(key, (Waker::current(), request));
        Waiter {
            list: self.list,
            key,
            undo: Some(undo),
        }
    }
}

/// Wakers that are woken when this is dropped.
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

/// The caller's own handle on its entry. Dropping it gives up the wait, which keeps the lock in
/// order when a shutdown unwinds the caller.
pub(super) struct Waiter<'a, R, U: FnOnce(WaitListGuard<'a, R>, Served)> {
    list: &'a WaitList<R>,
    key: u64,
    /// `None` once the wait is over.
    undo: Option<U>,
}

impl<'a, R, U: FnOnce(WaitListGuard<'a, R>, Served)> Waiter<'a, R, U> {
    /// Parks until the caller is served. False if it is still unserved after the limit.
    #[track_caller]
    pub(super) fn wait(self, reason: &'static str, limit: impl Limit) -> bool {
        self.wait_or_serve_self(reason, limit, |_, _| false)
    }

    /// As [`Self::wait`], for a caller that has done more since it enqueued itself, and so may
    /// have parked and used up its wake-up.
    #[track_caller]
    pub(super) fn wait_unless_served(mut self, reason: &'static str, limit: impl Limit) -> bool {
        let is_waiting = self.lock_list().queue.entries.contains_key(&self.key);
        if is_waiting {
            return self.wait(reason, limit);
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
        limit: impl Limit,
        mut try_self: impl FnMut(&mut R, usize) -> bool,
    ) -> bool {
        loop {
            limit.park(reason);
            let is_late = limit.has_passed();
            let mut list = self.lock_list();
            let others = list.len().saturating_sub(1);
            // The result counts before the clock: on a busy runtime, a waiter that was served in
            // time may get to run only long after its deadline.
            let entry = list.queue.entries.get_mut(&self.key);
            if entry.is_none_or(|(_, request)| try_self(request, others)) {
                list.queue.entries.remove(&self.key);
                self.undo = None;
                return true;
            } else if is_late {
                self.give_up(list);
                return false;
            }
        }
    }

    /// Locks the list. If the caller's entry is gone after this, the caller has been served.
    fn lock_list(&mut self) -> WaitListGuard<'a, R> {
        let list = self.list.lock();
        if !list.queue.entries.contains_key(&self.key) && Waker::current().is_leaked() {
            // We may have been passed over, and others have then tidied up after us. To go on, or
            // even to unwind, would use or give back something that is not ours.
            drop(list);
            self.undo = None;
            park_for_ever();
        }
        list
    }

    fn give_up(&mut self, mut list: WaitListGuard<'a, R>) {
        let served = match list.queue.entries.remove(&self.key) {
            Some(_) => Served::No,
            None => Served::Yes,
        };
        if let Some(undo) = self.undo.take() {
            undo(list, served);
        }
    }
}

impl<'a, R, U: FnOnce(WaitListGuard<'a, R>, Served)> Drop for Waiter<'a, R, U> {
    fn drop(&mut self) {
        if self.undo.is_some() {
            let list = self.lock_list();
            self.give_up(list);
        }
    }
}

/// The timeout of a call that has none.
pub(super) const NO_TIMEOUT: Duration = Duration::MAX;

/// A timeout too long for the clock never passes.
#[inline]
pub(crate) fn deadline_after(timeout: Duration) -> Option<Instant> {
    if timeout == NO_TIMEOUT {
        return None;
    }
    now().checked_add(timeout)
}
