//! A P's own run queue, Go's `runq`: one handle for the M that holds the P, and one for thieves.
//!
//! Only the holder adds Gs. The holder and any number of thieves take them.

use std::cell::Cell;
use std::sync::Arc;
use std::{fmt, iter, mem};

use gmp_core::policy::{G, Reason};

use crate::global_queue::GlobalQueue;
use crate::shared_queue::{Discipline, SharedQueue};
use crate::stall::{Heartbeat, StallCheck};

/// The holder's end of a P's queue.
pub struct LocalQueue<T> {
    shared: Arc<Shared<T>>,
    capacity: usize,
    /// Never less than the queue's length, since it counts all but what thieves take. It spares a
    /// push the cost of reading the true length until the queue may be full.
    len_at_most: Cell<usize>,
    /// How many searches this P has made. Counted only where it stands in for the P's tick.
    searches: Cell<u64>,
    /// The tick at which the global queue has its next turn.
    global_turn: Cell<u64>,
    pub(crate) stall_check: StallCheck,
}

/// The thieves' end of a P's queue.
pub struct Thief<T> {
    shared: Arc<Shared<T>>,
}

struct Shared<T> {
    entries: SharedQueue<T>,
    heartbeat: Heartbeat,
}

impl<T: G> LocalQueue<T> {
    pub(crate) fn new(capacity: usize, discipline: Discipline) -> (Self, Thief<T>) {
        let shared = Arc::new(Shared {
            entries: SharedQueue::new(discipline),
            heartbeat: Heartbeat::default(),
        });
        let queue = Self {
            shared: Arc::clone(&shared),
            capacity,
            len_at_most: Cell::new(0),
            searches: Cell::new(0),
            global_turn: Cell::new(0),
            stall_check: StallCheck::new(),
        };
        (queue, Thief { shared })
    }

    pub(crate) fn heartbeat(&self) -> &Heartbeat {
        &self.shared.heartbeat
    }

    pub(crate) fn searches(&self) -> u64 {
        self.searches.get()
    }

    pub(crate) fn count_search(&self) {
        self.searches.update(|searches| searches + 1);
    }

    /// True once for each multiple of `period` that `tick` has reached, and never if `period` is 0.
    ///
    /// With a period of 1 it is always true. A P that found nothing wakes at the same tick, and its
    /// order may have no other step for the global queue.
    #[inline]
    pub(crate) fn take_global_turn(&self, period: u64, tick: u64) -> bool {
        let is_due = tick >= self.global_turn.get() && period != 0;
        if is_due && period > 1 {
            let next_multiple = (tick - tick % period).saturating_add(period);
            self.global_turn.set(next_multiple);
        }
        is_due
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.shared.entries.is_empty()
    }

    /// How many more Gs fit. Thieves can only make this grow.
    pub(crate) fn room(&self) -> usize {
        self.len_at_most.set(self.shared.entries.len());
        self.capacity.saturating_sub(self.len_at_most.get())
    }

    fn half(&self) -> usize {
        self.capacity.div_ceil(2)
    }

    /// To be told of each G that the holder is about to queue, wherever it goes.
    #[inline]
    pub(crate) fn note_enqueue(&self, reason: Reason) {
        if reason == Reason::Preempted {
            // The last search was a whole slice ago, however quick those before it were.
            self.stall_check.cut_countdown();
        }
    }

    /// Takes the holder's next G. Go's `runqget`, apart from runnext, which the core keeps.
    #[inline]
    pub(crate) fn pop(&self) -> Option<T> {
        let g = self.shared.entries.pop()?;
        self.len_at_most.update(|len| len - 1);
        Some(g)
    }

    /// Adds `g`. If the queue is full, its older half and `g` go to `overflow`. Go's `runqput`.
    #[inline]
    pub(crate) fn push(&self, g: T, overflow: &GlobalQueue<T>) {
        if self.len_at_most.get() < self.capacity {
            self.push_within_room(g);
        } else {
            self.push_or_overflow(g, overflow);
        }
    }

    /// Adds a G for which the caller has seen room.
    #[inline]
    pub(crate) fn push_within_room(&self, g: T) {
        self.len_at_most.update(|len| len + 1);
        self.shared.entries.push(g);
    }

    /// Go's `runqputslow`.
    #[cold]
    fn push_or_overflow(&self, g: T, overflow: &GlobalQueue<T>) {
        if self.room() > 0 {
            // Thieves have taken some Gs since the length was last read.
            self.push_within_room(g);
        } else {
            // Moving half at once pays for the global lock only once in many pushes.
            overflow.extend(self.take_live(self.half()).chain([g]));
        }
    }

    /// Drops the stale entries, and returns how many others there are. The queue cannot remove
    /// from its middle, so each live entry is taken from the front and put at the back.
    pub(crate) fn sweep(&self) -> usize {
        let live = self.take_live(self.shared.entries.len());
        live.map(|g| self.push_within_room(g)).count()
    }

    pub(crate) fn drain(&self) -> Vec<T> {
        self.take_live(usize::MAX).collect()
    }

    /// Takes out the oldest entries, `most` at most, and yields those that are not stale.
    fn take_live(&self, most: usize) -> impl Iterator<Item = T> {
        iter::from_fn(|| self.shared.entries.pop_oldest())
            .take(most)
            .inspect(|_| self.len_at_most.update(|len| len - 1))
            .filter(|g| !g.is_stale())
    }
}

impl<T: G> Thief<T> {
    pub(crate) fn heartbeat(&self) -> &Heartbeat {
        &self.shared.heartbeat
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.shared.entries.is_empty()
    }

    pub(crate) fn len(&self) -> usize {
        self.shared.entries.len()
    }

    /// Takes the older half, rounded up, but `most` at most. Returns the G that its discipline runs
    /// first, and puts the rest into `own`, the thief's queue. Go's `runqsteal` and `runqgrab`.
    pub(crate) fn steal(&self, most: usize, own: &LocalQueue<T>) -> Option<T> {
        // Most attempts find nothing. A look costs two loads, where a take also fences.
        if self.is_empty() {
            return None;
        }
        let half = self.len().div_ceil(2);
        let batch = half.min(most).min(own.half()).clamp(1, own.room() + 1);
        let mut stolen = iter::from_fn(|| self.shared.entries.pop_oldest()).take(batch);
        let mut first_to_run = stolen.next()?;
        for mut newer in stolen {
            if self.shared.entries.discipline() == Discipline::Lifo {
                mem::swap(&mut first_to_run, &mut newer);
            }
            own.push_within_room(newer);
        }
        Some(first_to_run)
    }
}

impl<T> fmt::Debug for LocalQueue<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "LocalQueue({} of {})",
            self.shared.entries.len(),
            self.capacity
        )
    }
}

impl<T> fmt::Debug for Thief<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Thief({} to steal from)", self.shared.entries.len())
    }
}
