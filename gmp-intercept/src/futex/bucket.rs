//! The goroutines that wait on the words of one hash value.
//!
//! | a waiter is | it is in | until |
//! |---|---|---|
//! | waiting | the list `waiting` | a wake [marks](Bucket::mark) it, or it leaves |
//! | marked | the list `marked` | somebody [takes](Bucket::take_marked) its waker, or it leaves |
//! | taken | no list | |
//!
//! Marking decides who is woken, and needs only this lock. Making a goroutine runnable takes locks
//! of the scheduler and may allocate, which not every caller of a wake can afford. So it is a second
//! step, which another thread may take.
//!
//! A waiter lives in its goroutine's frame, so that waiting allocates nothing: the wait may come from
//! inside the allocator.
//!
//! # Why no wake-up is lost
//!
//! ```text
//! wait                             wake
//!   count itself                     (the caller has changed the word)
//!   fence                            fence
//!   lock; word unchanged? join       anybody counted? lock; mark
//! ```
//!
//! At least one side sees the other's first line. If that is the wait, it does not park. If it is
//! the wake, the lock decides: either the waiter has joined and is marked, or it reads the new word.

use std::cell::Cell;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::sync::{AtomicU8, AtomicU32, AtomicUsize, Lock, fence};

const WAITING: u8 = 0;
const MARKED: u8 = 1;
const TAKEN: u8 = 2;

/// After this many wakes that threads have used up, the oldest goroutine gets a spurious one.
const MOST_PASSED_OVER: u8 = 4;

/// What a bucket needs of the waker of a goroutine.
pub(super) trait Target: Clone + Send + Sync {
    /// Whether it will never run again, so that a wake would be wasted on it.
    fn is_leaked(&self) -> bool;
}

/// Whom a wake is for.
#[derive(Clone, Copy)]
pub(super) struct Key {
    pub(super) address: usize,
    pub(super) bitset: u32,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Waited {
    Woken,
    /// The word did not have the expected value.
    Changed,
    /// The caller stopped parking before a wake came.
    GaveUp,
}

/// The cells belong to whoever holds the bucket's lock.
struct Waiter<W> {
    key: Key,
    waker: W,
    /// Written only under the lock.
    state: AtomicU8,
    passed_over: Cell<u8>,
    previous: Cell<Link<W>>,
    next: Cell<Link<W>>,
}

type Link<W> = Option<NonNull<Waiter<W>>>;

/// Waiters, oldest first. Each stays where it is until it has been removed.
struct List<W> {
    first: Link<W>,
    last: Link<W>,
}

// SAFETY: the cells of its waiters are used only through the list, and their wakers are `Sync`.
unsafe impl<W: Target> Send for List<W> {}

pub(super) struct Lists<W> {
    waiting: List<W>,
    marked: List<W>,
}

pub(super) struct Bucket<W> {
    /// The calls of `wait` in progress.
    count: AtomicUsize,
    lists: Lock<Lists<W>>,
}

impl<W> Lists<W> {
    pub(super) const fn new() -> Self {
        Self {
            waiting: List {
                first: None,
                last: None,
            },
            marked: List {
                first: None,
                last: None,
            },
        }
    }
}

impl<W: Target> Bucket<W> {
    /// It takes its parts, which must be new, because loom cannot make them in a `const fn`.
    pub(super) const fn new(count: AtomicUsize, lists: Lock<Lists<W>>) -> Self {
        Self { count, lists }
    }

    /// If `word` is `expected`, joins the bucket and calls `park`. That is given a test for whether
    /// a wake has come.
    pub(super) fn wait(
        &self,
        word: &AtomicU32,
        expected: u32,
        key: Key,
        waker: W,
        park: impl FnOnce(&dyn Fn() -> bool),
    ) -> Waited {
        let waiter = Waiter {
            key,
            waker,
            state: AtomicU8::new(WAITING),
            passed_over: Cell::new(0),
            previous: Cell::new(None),
            next: Cell::new(None),
        };
        self.count.fetch_add(1, Relaxed);
        fence(SeqCst); // Pairs with `may_have_waiters`.
        let has_joined = self.lists.with(|lists| {
            let is_unchanged = word.load(Relaxed) == expected;
            if is_unchanged {
                // SAFETY: it is in no list, and `leave` below runs before it is dropped.
                unsafe { lists.waiting.push(&waiter) };
            }
            is_unchanged
        });
        let mut waited = Waited::Changed;
        if has_joined {
            let _leave = scopeguard::guard((), |()| waited = self.leave(&waiter));
            // Pairs with `mark`, so that the caller sees what was written before the wake.
            park(&|| waiter.state.load(Acquire) != WAITING);
        }
        self.count.fetch_sub(1, Relaxed);
        waited
    }

    fn leave(&self, waiter: &Waiter<W>) -> Waited {
        // Pairs with `take_marked`, which has then finished with the waiter.
        if waiter.state.load(Acquire) == TAKEN {
            return Waited::Woken;
        }
        self.lists.with(|lists| {
            let (list, waited) = match waiter.state.load(Relaxed) {
                WAITING => (&mut lists.waiting, Waited::GaveUp),
                MARKED => (&mut lists.marked, Waited::Woken),
                _ => return Waited::Woken,
            };
            // SAFETY: its state says that it is in this list.
            unsafe { list.remove(waiter) };
            waited
        })
    }

    /// Call it after the word has been changed. If it is false, nobody here needs a wake.
    #[inline]
    pub(super) fn may_have_waiters(&self) -> bool {
        fence(SeqCst); // Pairs with `wait`.
        self.count.load(Relaxed) > 0
    }

    /// Marks the oldest `most` waiters for `key`, or for any key, and returns how many it has marked.
    ///
    /// A `most` of zero says that threads have used the wake up. They are served first, so a steady
    /// supply of them would keep goroutines waiting for ever. Now and then, one is marked anyway.
    pub(super) fn mark(&self, key: Option<Key>, most: usize) -> usize {
        let is_wanted = |waiter: &Waiter<W>| {
            let is_for =
                |key: Key| key.address == waiter.key.address && key.bitset & waiter.key.bitset != 0;
            key.is_none_or(is_for) && !waiter.waker.is_leaked()
        };
        self.lists.with(|lists| {
            let (mut next, mut count) = (lists.waiting.first, 0);
            while let Some(waiter) = next.filter(|_| count < most.max(1)) {
                // SAFETY: a waiter in a list is alive, and cannot leave while we hold the lock.
                let waiter = unsafe { waiter.as_ref() };
                next = waiter.next.get();
                if !is_wanted(waiter) {
                    continue;
                }
                if most == 0
                    && waiter.passed_over.replace(waiter.passed_over.get() + 1) < MOST_PASSED_OVER
                {
                    break;
                }
                // SAFETY: it is in the first list, and its new state says that it is in the second.
                unsafe {
                    lists.waiting.remove(waiter);
                    lists.marked.push(waiter);
                }
                waiter.state.store(MARKED, Release);
                count += 1;
            }
            count
        })
    }

    /// The waker of the oldest marked waiter, which the caller must wake.
    pub(super) fn take_marked(&self) -> Option<W> {
        self.lists.with(|lists| {
            let waiter = lists.marked.first?.as_ptr();
            // SAFETY: it is in this list, and so alive. It may be gone as soon as it is `TAKEN`, so
            // that store comes last, with no reference to the waiter held across it.
            unsafe {
                lists.marked.remove(&*waiter);
                let waker = (*waiter).waker.clone();
                (*waiter).state.store(TAKEN, Release);
                Some(waker)
            }
        })
    }
}

impl<W> List<W> {
    /// # Safety
    /// `waiter` is in no list, and is neither moved nor dropped until it has been removed.
    unsafe fn push(&mut self, waiter: &Waiter<W>) {
        let link = Some(NonNull::from(waiter));
        waiter.previous.set(self.last);
        waiter.next.set(None);
        match std::mem::replace(&mut self.last, link) {
            // SAFETY: a waiter in a list is alive.
            Some(last) => unsafe { last.as_ref() }.next.set(link),
            None => self.first = link,
        }
    }

    /// # Safety
    /// `waiter` is in this list.
    unsafe fn remove(&mut self, waiter: &Waiter<W>) {
        let (previous, next) = (waiter.previous.get(), waiter.next.get());
        match previous {
            // SAFETY: a waiter in a list is alive.
            Some(previous) => unsafe { previous.as_ref() }.next.set(next),
            None => self.first = next,
        }
        match next {
            // SAFETY: as above.
            Some(next) => unsafe { next.as_ref() }.previous.set(previous),
            None => self.last = previous,
        }
    }
}
