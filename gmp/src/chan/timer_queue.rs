//! The receivers that wait for one timer, in the order in which they came.
//!
//! Only a few *leaders* sleep until the timer is due. The others park with no deadline, so a tick
//! costs the same however many wait. A leader that finds the timer due gives the message to the
//! oldest receiver, which need not be itself, and a leader that leaves wakes its successor.
//!
//! One leader would not be enough: a shutdown can leak a goroutine without notice, and a future may
//! never be polled again. So receivers are divided by [`Origin`], such that those who share a
//! leader can stop only together with it.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::lock::Wakeups;
use super::sync::{RuntimeHandle, Waker, in_goroutine};

/// Which receivers share a leader.
#[derive(Clone, PartialEq)]
pub(super) enum Origin {
    /// A receiver that leads only itself. The first one does, which spares the usual timer with
    /// a single receiver the look-up of its runtime.
    Alone,
    Runtime(RuntimeHandle),
    Threads,
    /// The timer thread leads these.
    Futures,
}

impl Origin {
    /// That of the calling goroutine or thread.
    pub(super) fn current() -> Self {
        if in_goroutine() {
            RuntimeHandle::current().map_or(Self::Alone, Self::Runtime)
        } else {
            Self::Threads
        }
    }
}

/// Names a receiver's place in the queue. Older receivers have smaller ones.
pub(super) type Position = u64;

pub(super) struct Sleeper {
    pub(super) waker: Waker,
    /// For a future, the goroutine that polled it last, which its waker does not reveal.
    pub(super) polled_on: Option<Waker>,
}

/// The receivers of one origin. It is never empty.
struct Subqueue {
    origin: Origin,
    sleepers: BTreeMap<Position, Sleeper>,
    /// For futures, what leads them. The others are led by the oldest of them.
    leader: Option<Waker>,
}

impl Subqueue {
    fn first(&self) -> Position {
        *self.sleepers.keys().next().expect("it is never empty")
    }

    fn wake_leader(&self, wakeups: &mut Wakeups) {
        let oldest = || &self.sleepers[&self.first()].waker;
        wakeups.push(self.leader.as_ref().unwrap_or_else(oldest).clone());
    }
}

#[derive(Default)]
pub(super) struct TimerQueue {
    subqueues: SmallVec<[Subqueue; 1]>,
    last_position: Position,
}

impl TimerQueue {
    /// A place behind all that were given out before.
    pub(super) fn new_position(&mut self) -> Position {
        self.last_position += 1;
        self.last_position
    }

    /// The receiver that has waited longest.
    pub(super) fn first(&self) -> Option<Position> {
        self.subqueues.iter().map(Subqueue::first).min()
    }

    pub(super) fn has_futures(&self) -> bool {
        self.subqueues.iter().any(|s| s.origin == Origin::Futures)
    }

    /// Whether the goroutine or thread at `position` leads, or `None` if it is not in the queue.
    pub(super) fn is_leader(&self, position: Position) -> Option<bool> {
        Some(self.subqueues[self.find(position)?].first() == position)
    }

    pub(super) fn is_future(&self, position: Position) -> bool {
        self.find(position)
            .is_some_and(|index| self.subqueues[index].origin == Origin::Futures)
    }

    /// Whether a shutdown has leaked the goroutine that waits at `position`.
    pub(super) fn is_leaked(&self, position: Position) -> bool {
        let sleeper = self
            .subqueues
            .iter()
            .find_map(|s| s.sleepers.get(&position));
        sleeper.is_some_and(|s| s.polled_on.as_ref().unwrap_or(&s.waker).is_leaked())
    }

    fn find(&self, position: Position) -> Option<usize> {
        self.subqueues
            .iter()
            .position(|s| s.sleepers.contains_key(&position))
    }

    /// Returns the sleeper that this replaces. `leader` is called for the first of an origin.
    pub(super) fn insert(
        &mut self,
        position: Position,
        sleeper: Sleeper,
        origin: Origin,
        leader: impl FnOnce() -> Option<Waker>,
    ) -> Option<Sleeper> {
        let shared = |s: &&mut Subqueue| s.origin == origin && origin != Origin::Alone;
        if let Some(subqueue) = self.subqueues.iter_mut().find(shared) {
            return subqueue.sleepers.insert(position, sleeper);
        }
        let mut sleepers = BTreeMap::new();
        sleepers.insert(position, sleeper);
        self.subqueues.push(Subqueue {
            origin,
            sleepers,
            leader: leader(),
        });
        None
    }

    /// Takes a receiver out. If it was a leader, the next one is woken to take over, unless the
    /// timer `is_stopped`: whoever starts it again wakes every leader.
    pub(super) fn remove(
        &mut self,
        position: Position,
        is_stopped: bool,
        wakeups: &mut Wakeups,
    ) -> Option<Sleeper> {
        let index = self.find(position)?;
        let subqueue = &mut self.subqueues[index];
        let was_leader = subqueue.leader.is_none() && subqueue.first() == position;
        let sleeper = subqueue.sleepers.remove(&position);
        if subqueue.sleepers.is_empty() {
            // The leader of futures is told when the last has gone, so that it cancels its wake-up.
            if let Some(leader) = self.subqueues.swap_remove(index).leader {
                wakeups.push(leader);
            }
        } else if was_leader && !is_stopped {
            subqueue.wake_leader(wakeups);
        }
        sleeper
    }

    pub(super) fn wake_leaders(&self, wakeups: &mut Wakeups) {
        for subqueue in &self.subqueues {
            subqueue.wake_leader(wakeups);
        }
    }
}
