//! What is on its way in one direction: the bytes of a stream, or the connections to a listener.
//!
//! | state | a take | a put |
//! |---|---|---|
//! | open | waits while it is empty | waits while it is full |
//! | closed, for good | gets what is left, and then nothing | fails |
//!
//! No wake-up is lost. Each change is made under the lock, and then wakes the first of those whom
//! it may help. A call tries again after it has joined their [`WaitQueue`], so it either sees the
//! change or is woken. The first waiter wakes the next as it leaves.

use std::collections::VecDeque;
use std::mem;

use gmp_netpoll::Direction;

use crate::net::limits::PerDirection;
use crate::net::wait_queue::WaitQueue;
use crate::util::ShortLock;

pub(super) struct Queue<T> {
    state: ShortLock<State<T>>,
    capacity: usize,
    waiters: PerDirection<WaitQueue>,
}

struct State<T> {
    items: VecDeque<T>,
    is_closed: bool,
}

/// The error of a put into a queue that is closed.
pub(super) struct Closed;

impl<T> Queue<T> {
    pub(super) fn new(capacity: usize) -> Self {
        Queue {
            state: ShortLock::new(State {
                items: VecDeque::new(),
                is_closed: false,
            }),
            capacity,
            waiters: PerDirection::default(),
        }
    }

    pub(super) fn capacity(&self) -> usize {
        self.capacity
    }

    /// Those who wait to take are readers, and those who wait to put are writers.
    pub(super) fn waiters(&self, direction: Direction) -> &WaitQueue {
        self.waiters.of(direction)
    }

    /// Lets `take` have the items, unless it must wait for some. It sees none only at the end.
    pub(super) fn try_take<R>(&self, take: impl FnOnce(&mut VecDeque<T>) -> R) -> Option<R> {
        let taken = self.state.with(|state| {
            (state.is_closed || !state.items.is_empty()).then(|| take(&mut state.items))
        })?;
        self.waiters(Direction::Write).wake_first();
        Some(taken)
    }

    /// Lets `put` add items, unless it must wait for room. It is told how many more fit.
    pub(super) fn try_put<R>(
        &self,
        put: impl FnOnce(&mut VecDeque<T>, usize) -> R,
    ) -> Option<Result<R, Closed>> {
        let mut state = self.state.lock();
        let result = match self.capacity - state.items.len() {
            _ if state.is_closed => return Some(Err(Closed)),
            0 => return None,
            room => put(&mut state.items, room),
        };
        drop(state);
        self.waiters(Direction::Read).wake_first();
        Some(Ok(result))
    }

    pub(super) fn is_closed(&self) -> bool {
        self.state.lock().is_closed
    }

    pub(super) fn close(&self) {
        self.state.lock().is_closed = true;
        self.waiters(Direction::Read).wake_first();
        self.waiters(Direction::Write).wake_first();
    }

    /// Closes it, and drops what nobody is left to take.
    pub(super) fn close_and_clear(&self) {
        self.close();
        drop(self.state.with(|state| mem::take(&mut state.items)));
    }
}
