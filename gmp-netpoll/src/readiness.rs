//! The state machine of one direction of one descriptor.
//!
//! The kernel reports each *edge*, a step towards readiness, only once. So we count edges, and a
//! caller takes the count (a [`Mark`]) before it tries its system call. If the call would block,
//! it asks to be queued, showing that mark.
//!
//! | state | [`enqueue`](Readiness::enqueue) | [`edge`](Readiness::edge) |
//! |---|---|---|
//! | open, count equals the mark | queues the waiter | counts, releases the queue |
//! | open, count has moved on | refuses: try the call again | counts, releases the queue |
//! | closed, for good | refuses | finds the queue empty |
//!
//! No edge is lost. One counted before the mark happened before the system call, which saw its
//! effect. A later one changes the count under the lock that `enqueue` compares it under: either
//! `enqueue` sees the new count, or the edge sees the waiter. Go keeps a "ready" flag instead, which
//! one waiter consumes; a count is never consumed, so any number may wait.
//!
//! A waiter may be *exclusive*, as in Linux's wait queues: an edge releases only the oldest of
//! those. That one must [release the next](Readiness::release_next) if it leaves something behind.
//!
//! One waiter may be *replaceable*: the next of its kind takes its place. That suits a future's
//! `poll`, which has nowhere to keep a waiter's id, and must be woken only by its latest waker.

use std::collections::VecDeque;

use super::sync::{
    AtomicU64, AtomicUsize, Mutex, MutexGuard, Ordering, ShortGuard, jitter_point, short_lock,
};

/// Set in the count, for good, by an edge after which a short transfer proves nothing.
const EXCEPTIONAL: u64 = 1;
// These two are set in the count until the next edge that tells the descriptor's condition.
const HUNG_UP: u64 = 2;
const ERROR: u64 = 4;
const ONE_EDGE: u64 = 8;

/// What the kernel says with an edge of one direction.
#[derive(Clone, Copy, Default)]
pub(crate) struct Edge {
    /// A hang-up in either direction, an error or urgent data.
    pub(crate) is_exceptional: bool,
    /// `None` if the kernel has reported only on the other direction.
    pub(crate) condition: Option<Condition>,
}

#[derive(Clone, Copy)]
pub(crate) struct Condition {
    pub(crate) is_hung_up: bool,
    pub(crate) has_error: bool,
}

impl Edge {
    /// The count that follows `edges`.
    fn added_to(self, edges: u64) -> u64 {
        let flag = |is_set, flag| if is_set { flag } else { 0 };
        let condition = self.condition.map_or(edges & (HUNG_UP | ERROR), |now| {
            flag(now.is_hung_up, HUNG_UP) | flag(now.has_error, ERROR)
        });
        (edges + ONE_EDGE) & !(HUNG_UP | ERROR) | condition | flag(self.is_exceptional, EXCEPTIONAL)
    }
}

/// The edges that one direction of a registration had seen at some moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark(u64);

impl Mark {
    /// The mark from before the first edge. It stands in for one that was not taken, as when the
    /// system call was tried before the descriptor was registered.
    pub const START: Mark = Mark(0);

    /// Whether any of those edges told of a hang-up, a shutdown, an error or (on epoll) urgent data.
    pub fn is_exceptional(self) -> bool {
        self.0 & EXCEPTIONAL != 0
    }

    /// Whether the last of those edges said that this direction has ended. For reading, the peer
    /// sends no more, though what it has sent may still be there. For writing, nothing can be sent.
    pub fn is_hung_up(self) -> bool {
        self.0 & HUNG_UP != 0
    }

    /// Whether the last of those edges said that the descriptor has an error, which the next call or
    /// `take_error` returns. Taking it is no edge, so this stays true until the next one.
    pub fn has_error(self) -> bool {
        self.0 & ERROR != 0
    }
}

/// Names a waiter in its queue. Ids rise and are never reused, so the queue is sorted by them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct WaiterId(u64);

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Enqueued {
    Waiting(WaiterId),
    MissedEdge,
    Closed,
}

struct Queue<W> {
    waiters: VecDeque<(WaiterId, W)>,
    exclusive: VecDeque<(WaiterId, W)>,
    /// The latest replaceable waiter, which may have been released.
    replaceable: Option<WaiterId>,
    next_id: WaiterId,
    closed: bool,
}

impl<W> Queue<W> {
    /// Gives back the memory of a burst of waiters.
    #[inline]
    fn shrink_if_sparse(&mut self) {
        for waiters in [&mut self.waiters, &mut self.exclusive] {
            if waiters.capacity() > 8 * (waiters.len() + 1) {
                waiters.shrink_to(2 * (waiters.len() + 1));
            }
        }
    }

    fn push(&mut self, waiter: W, is_exclusive: bool) -> WaiterId {
        let id = self.next_id;
        self.next_id.0 += 1;
        if is_exclusive {
            self.exclusive.push_back((id, waiter));
        } else {
            self.waiters.push_back((id, waiter));
        }
        id
    }

    fn remove(&mut self, id: WaiterId) -> Option<W> {
        let remove = |waiters: &mut VecDeque<(WaiterId, W)>| {
            waiters.remove(waiters.binary_search_by_key(&id, |w| w.0).ok()?)
        };
        let (_, waiter) = remove(&mut self.waiters).or_else(|| remove(&mut self.exclusive))?;
        self.shrink_if_sparse();
        Some(waiter)
    }

    /// Moves the oldest `count` exclusive waiters to those that the next release hands out.
    #[inline]
    fn include_exclusive(&mut self, count: usize) {
        for _ in 0..count {
            let Some(waiter) = self.exclusive.pop_front() else {
                return;
            };
            let index = self.waiters.partition_point(|w| w.0 < waiter.0);
            self.waiters.insert(index, waiter);
        }
    }
}

/// The methods that change the queue keep `waiting`, the poller's total of waiters, in step.
pub(crate) struct Readiness<W> {
    /// Written only under the lock.
    edges: AtomicU64,
    /// A count at which the descriptor was found empty. An outdated one matches no new mark.
    drained_at: AtomicU64,
    queue: Mutex<Queue<W>>,
}

impl<W> Readiness<W> {
    pub(crate) fn new() -> Self {
        Readiness {
            edges: AtomicU64::new(Mark::START.0),
            drained_at: AtomicU64::new(u64::MAX),
            queue: Mutex::new(Queue {
                waiters: VecDeque::new(),
                exclusive: VecDeque::new(),
                replaceable: None,
                next_id: WaiterId(0),
                closed: false,
            }),
        }
    }

    pub(crate) fn mark(&self) -> Mark {
        // Pairs with the store in `edge`: the caller's system call comes after every edge counted.
        Mark(self.edges.load(Ordering::Acquire))
    }

    pub(crate) fn set_drained(&self, mark: Mark) {
        jitter_point();
        self.drained_at.store(mark.0, Ordering::Relaxed);
    }

    pub(crate) fn is_drained(&self, mark: Mark) -> bool {
        !mark.is_exceptional() && self.drained_at.load(Ordering::Relaxed) == mark.0
    }

    pub(crate) fn enqueue(
        &self,
        mark: Mark,
        waiter: W,
        is_exclusive: bool,
        waiting: &AtomicUsize,
    ) -> Enqueued {
        jitter_point();
        let mut queue = self.lock();
        if let Some(refusal) = self.refusal(&queue, mark) {
            return refusal;
        }
        let id = queue.push(waiter, is_exclusive);
        waiting.fetch_add(1, Ordering::Relaxed);
        Enqueued::Waiting(id)
    }

    /// As `enqueue`, and drops the waiter that came this way last, if that is still queued.
    pub(crate) fn replace(&self, mark: Mark, waiter: W, waiting: &AtomicUsize) -> Enqueued {
        jitter_point();
        let mut queue = self.lock();
        if let Some(refusal) = self.refusal(&queue, mark) {
            return refusal;
        }
        let id = queue.push(waiter, false);
        let replaced = queue
            .replaceable
            .replace(id)
            .and_then(|last| queue.remove(last));
        if replaced.is_none() {
            waiting.fetch_add(1, Ordering::Relaxed);
        }
        // A waiter's destructor is the host's code, so the lock must go first.
        drop(queue);
        Enqueued::Waiting(id)
    }

    /// Why a waiter that shows `mark` may not join `queue`, which the caller has locked.
    fn refusal(&self, queue: &Queue<W>, mark: Mark) -> Option<Enqueued> {
        if queue.closed {
            return Some(Enqueued::Closed);
        }
        // An edge since the mark may have come after the caller's system call, and will not be
        // reported again. `edge` counts under this lock, so none can come between here and the push.
        (self.edges.load(Ordering::Relaxed) != mark.0).then_some(Enqueued::MissedEdge)
    }

    pub(crate) fn has_waiters(&self) -> bool {
        let queue = self.lock();
        !(queue.waiters.is_empty() && queue.exclusive.is_empty())
    }

    pub(crate) fn is_queued(&self, id: WaiterId) -> bool {
        let queue = self.lock();
        [&queue.waiters, &queue.exclusive]
            .iter()
            .any(|waiters| waiters.binary_search_by_key(&id, |w| w.0).is_ok())
    }

    /// Takes a waiter back, unless it has been released.
    pub(crate) fn withdraw(&self, id: WaiterId, waiting: &AtomicUsize) -> Option<W> {
        jitter_point();
        let waiter = self.lock().remove(id)?;
        waiting.fetch_sub(1, Ordering::Relaxed);
        Some(waiter)
    }

    /// Counts an edge and releases the queue. Go's twin is `netpollunblock`.
    pub(crate) fn edge(&self, edge: Edge, waiting: &AtomicUsize, ready: impl FnMut(W)) {
        let mut queue = self.lock();
        let edges = edge.added_to(self.edges.load(Ordering::Relaxed));
        // Pairs with the load in `mark`.
        self.edges.store(edges, Ordering::Release);
        queue.include_exclusive(1);
        self.release(queue, waiting, ready);
    }

    /// Counts an edge because the descriptor's number names another file, and releases everybody.
    /// That file has had no exceptional edge, unless one has come since `mark`.
    #[cfg(target_os = "linux")]
    pub(crate) fn restart(&self, mark: Mark, waiting: &AtomicUsize, ready: impl FnMut(W)) {
        let mut queue = self.lock();
        let edges = self.edges.load(Ordering::Relaxed);
        let cleared = if edges == mark.0 {
            EXCEPTIONAL | HUNG_UP | ERROR
        } else {
            0
        };
        // Pairs with the load in `mark`.
        self.edges
            .store((edges & !cleared) + ONE_EDGE, Ordering::Release);
        queue.include_exclusive(usize::MAX);
        self.release(queue, waiting, ready);
    }

    /// Releases the oldest exclusive waiter, if there is one and `is_ready` returns true.
    #[cfg(target_os = "linux")]
    pub(crate) fn release_next(
        &self,
        is_ready: impl FnOnce() -> bool,
        waiting: &AtomicUsize,
        ready: impl FnOnce(W),
    ) {
        if self.lock().exclusive.is_empty() || !is_ready() {
            return;
        }
        let mut queue = self.lock();
        let next = queue.exclusive.pop_front();
        queue.shrink_if_sparse();
        drop(queue);
        if let Some((_, waiter)) = next {
            waiting.fetch_sub(1, Ordering::Relaxed);
            ready(waiter);
        }
    }

    pub(crate) fn wake(&self, waiting: &AtomicUsize, ready: impl FnMut(W)) {
        self.release(self.lock(), waiting, ready);
    }

    pub(crate) fn close(&self, waiting: &AtomicUsize, ready: impl FnMut(W)) {
        let mut queue = self.lock();
        queue.closed = true;
        queue.include_exclusive(usize::MAX);
        self.release(queue, waiting, ready);
    }

    /// Hands out the present waiters, oldest first. Going one at a time keeps `ready` outside the
    /// lock without a second buffer; stopping at `end` leaves those who queue meanwhile in place.
    fn release<'a>(
        &'a self,
        mut queue: ShortGuard<MutexGuard<'a, Queue<W>>>,
        waiting: &AtomicUsize,
        mut ready: impl FnMut(W),
    ) {
        let end = queue.next_id;
        while let Some((_, waiter)) = queue.waiters.pop_front_if(|w| w.0 < end) {
            waiting.fetch_sub(1, Ordering::Relaxed);
            // Most queues have one waiter, and this saves taking the lock again for nothing.
            let was_last = queue.waiters.is_empty();
            queue.shrink_if_sparse();
            drop(queue);
            jitter_point();
            ready(waiter);
            if was_last {
                return;
            }
            queue = self.lock();
        }
    }

    fn lock(&self) -> ShortGuard<MutexGuard<'_, Queue<W>>> {
        short_lock(|| self.queue.lock())
    }
}
