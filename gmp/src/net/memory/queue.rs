//! What is on its way in one direction: the bytes of a stream, or the connections to a listener.
//!
//! | state | a take | a put |
//! |---|---|---|
//! | open | waits while it is empty | waits while it is full |
//! | closed, for good | gets what is left, and then nothing | fails |
//!
//! No wake-up is lost. Each change is made under the lock, and then wakes the first of those whom
//! it may help. A call tries again after it has joined their [`WaitQueue`], so it either sees the
//! change or is woken. The first waiter wakes the next as it leaves. Async calls take no turns: each
//! leaves its waker and then tries again, and a change wakes them all.

use std::collections::{BTreeMap, VecDeque};
use std::mem;

use gmp_core::Waker;
use gmp_netpoll::Direction;

use crate::net::limits::PerDirection;
use crate::net::wait_queue::{HandleId, WaitQueue};
use crate::util::ShortLock;

pub(super) struct Queue<T> {
    state: ShortLock<State<T>>,
    capacity: usize,
    waiters: PerDirection<Waiters>,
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
    pub(super) fn waiters(&self, direction: Direction) -> &Waiters {
        self.waiters.of(direction)
    }

    /// Lets `take` have the items, unless it must wait for some. It sees none only at the end.
    pub(super) fn try_take<R>(&self, take: impl FnOnce(&mut VecDeque<T>) -> R) -> Option<R> {
        let taken = self.state.with(|state| {
            (state.is_closed || !state.items.is_empty()).then(|| take(&mut state.items))
        })?;
        self.waiters(Direction::Write).wake();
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
        self.waiters(Direction::Read).wake();
        Some(Ok(result))
    }

    pub(super) fn is_closed(&self) -> bool {
        self.state.lock().is_closed
    }

    pub(super) fn close(&self) {
        self.state.lock().is_closed = true;
        self.waiters(Direction::Read).wake();
        self.waiters(Direction::Write).wake();
    }

    /// Closes it, and drops what nobody is left to take.
    pub(super) fn close_and_clear(&self) {
        self.close();
        drop(self.state.with(|state| mem::take(&mut state.items)));
    }
}

/// Who waits for one direction of a queue.
#[derive(Default)]
pub(super) struct Waiters {
    pub(super) blocking: WaitQueue,
    /// The latest waker of each async caller. It may be user code, so it is dropped outside the lock.
    polling: ShortLock<BTreeMap<CallerId, Waker>>,
}

/// Tells apart the async callers of one socket: its handles, and the futures of their methods.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct CallerId(pub(super) u64);

impl Waiters {
    pub(super) fn set_waker(&self, caller: CallerId, waker: Waker) {
        drop(self.polling.with(|wakers| wakers.insert(caller, waker)));
    }

    pub(super) fn remove_waker(&self, caller: CallerId) {
        drop(self.polling.with(|wakers| wakers.remove(&caller)));
    }

    /// Wakes those who may have to see a new deadline of `handle`.
    pub(super) fn wake_handle(&self, handle: HandleId) {
        self.blocking.wake_handle(handle);
        self.wake_polling();
    }

    fn wake(&self) {
        self.blocking.wake_first();
        self.wake_polling();
    }

    fn wake_polling(&self) {
        let wakers = self.polling.with(mem::take);
        wakers.into_values().for_each(Waker::wake);
    }
}
