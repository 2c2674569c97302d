//! The calls that wait for one direction of a socket, in the order in which they are served.
//!
//! Only the first waiter makes system calls and waits in the poller, so an event costs the same
//! however many wait. Go gets this from the lock around each read and write, `fdMutex`.
//!
//! | state of a waiter | it is parked until | next state |
//! |---|---|---|
//! | behind others | the waiter before it leaves | first |
//! | first | the poller reports an edge | it tries its call, and stays first if that would block |
//!
//! A waiter leaves from either state by dropping its [`Place`]: with a result or an error, at a
//! time limit, or in an unwind.
//!
//! No wake-up is lost. A first waiter that leaves always wakes the next, without asking whether
//! anything is left for it, and that one tries its call before it waits in the poller. So it does
//! not matter what became of the edge that woke the waiter before. A waiter's `Waker` is in the
//! queue from the moment it joins, so a wake-up that comes before it has parked ends that park.
//!
//! Each runtime has a queue of its own, and plain threads share one. A waiter therefore never
//! stands behind a goroutine of another runtime, which might be starved of a P, or be leaked at
//! shutdown and never leave.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use gmp_core::{RuntimeHandle, Waker};

use super::registrations::with_caller;
use crate::util::ShortLock;

/// Tells apart the handles that `try_clone` has made of one socket.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct HandleId(pub(super) usize);

#[derive(Default)]
pub(super) struct WaitQueue {
    /// The waiters of all runtimes. It is only a hint outside the lock: a call that misses a
    /// waiter which is just joining merely goes ahead of it.
    len: AtomicUsize,
    state: ShortLock<State>,
}

#[derive(Default)]
struct State {
    /// A [`Place`] holds an index into this. An empty queue is reused, by any runtime.
    queues: Vec<RuntimeQueue>,
    next_id: u64,
}

#[derive(Default)]
struct RuntimeQueue {
    runtime: Option<RuntimeHandle>,
    /// Oldest first, and so sorted by id.
    waiters: VecDeque<Waiter>,
}

struct Waiter {
    id: u64,
    handle: HandleId,
    waker: Waker,
}

impl State {
    /// The index of the queue for `runtime`.
    fn queue_of(&mut self, runtime: &Option<RuntimeHandle>) -> usize {
        if let Some(own) = self.queues.iter().position(|q| q.runtime == *runtime) {
            return own;
        }
        let unused = self.queues.iter().position(|q| q.waiters.is_empty());
        let index = unused.unwrap_or_else(|| {
            // Most sockets only ever have one queue, with one waiter.
            self.queues.reserve_exact(1);
            self.queues.push(RuntimeQueue {
                runtime: None,
                waiters: VecDeque::with_capacity(1),
            });
            self.queues.len() - 1
        });
        self.queues[index].runtime = runtime.clone();
        index
    }
}

impl WaitQueue {
    pub(super) fn has_waiters(&self) -> bool {
        self.len.load(Relaxed) > 0
    }

    /// Puts the calling goroutine or thread at the back.
    pub(super) fn join(&self, handle: HandleId) -> Place<'_> {
        let waker = Waker::current();
        with_caller(|caller| {
            self.state.with(|state| {
                let (index, id) = (state.queue_of(&caller.runtime), state.next_id);
                state.next_id += 1;
                let waiters = &mut state.queues[index].waiters;
                let first = waiters.front().map(|first| first.handle);
                waiters.push_back(Waiter { id, handle, waker });
                self.len.store(self.len.load(Relaxed) + 1, Relaxed);
                Place {
                    queue: self,
                    index,
                    id: Some(id),
                    is_first: first.is_none(),
                    joined_behind_clone: first.is_some_and(|first| first != handle),
                }
            })
        })
    }

    /// Wakes every waiter that calls through `handle`, so that it sees a new deadline.
    pub(super) fn wake_handle(&self, handle: HandleId) {
        let wakers: Vec<_> = self.state.with(|state| {
            let waiters = state.queues.iter().flat_map(|queue| &queue.waiters);
            let of_handle = waiters.filter(|waiter| waiter.handle == handle);
            of_handle.map(|waiter| waiter.waker.clone()).collect()
        });
        wakers.into_iter().for_each(Waker::wake);
    }

    /// Makes the first waiter of each runtime try its call again.
    pub(super) fn wake_first(&self) {
        let wakers: Vec<_> = self.state.with(|state| {
            let first = state.queues.iter().filter_map(|q| q.waiters.front());
            first.map(|waiter| waiter.waker.clone()).collect()
        });
        wakers.into_iter().for_each(Waker::wake);
    }
}

/// A waiter's place in a [`WaitQueue`]. Dropping it leaves the queue.
pub(super) struct Place<'a> {
    queue: &'a WaitQueue,
    index: usize,
    /// `None` once the waiter has left.
    id: Option<u64>,
    /// As of the last [`refresh`](Self::refresh). Once true, it stays true.
    pub(super) is_first: bool,
    /// Whether the first waiter was using another handle of the socket when this one joined.
    pub(super) joined_behind_clone: bool,
}

impl Place<'_> {
    /// Finds out, after a park, whether this waiter has become the first.
    pub(super) fn refresh(&mut self) {
        if !self.is_first {
            self.is_first = self
                .queue
                .state
                .with(|state| state.queues[self.index].waiters.front().map(|w| w.id) == self.id);
        }
    }

    /// Leaves the queue. Returns whether that made a waiter on another handle the first.
    pub(super) fn leave(&mut self) -> bool {
        let Some(id) = self.id.take() else {
            return false;
        };
        let next = self.queue.state.with(|state| {
            let waiters = &mut state.queues[self.index].waiters;
            let position = waiters.partition_point(|waiter| waiter.id < id);
            let own = waiters
                .remove(position)
                .expect("only its place removes a waiter");
            gmp_core::shrink_if_sparse(waiters, 8);
            let len = &self.queue.len;
            len.store(len.load(Relaxed) - 1, Relaxed);
            // Go by the position and not by `is_first`: a waiter that gives up may have become
            // the first since it last looked, and must pass that on.
            let next = waiters.front().filter(|_| position == 0)?;
            Some((next.waker.clone(), next.handle != own.handle))
        });
        let Some((waker, is_clone)) = next else {
            return false;
        };
        waker.wake();
        is_clone
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.leave();
    }
}
