//! One P's timers, as in Go's `p.timers`: a heap of parked Gs and their deadlines.
//!
//! A timer is never cancelled. It names one wait of one G, and does nothing if
//! that wait is over. Such dead entries are purged whenever the heap has doubled, and when a
//! look at a few of them, as timers fire, finds most to be dead.
//!
//! Beside them a P has one *alarm*: the time at which it must search again, because the policy holds
//! a G back until then. To everything that waits for timers, it is one more of those.
//!
//! Any M may fire any P's timers. `protocol::idle` says why one always does.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::context::prefetch;
use crate::goroutine::{GRef, Goroutine};
use crate::protocol::g_status::WaitId;
use crate::protocol::idle::NEVER;
use crate::util::lock;

const MIN_PURGE: usize = 64;
/// How many entries of a large heap are looked at for dead ones, and how often, in nanoseconds.
const SAMPLE: usize = 32;
const SAMPLE_PERIOD: u64 = 100_000_000;

pub(crate) struct Timer {
    /// Nanoseconds from the scheduler's start.
    pub(crate) deadline: u64,
    pub(crate) goroutine: &'static Goroutine,
    pub(crate) wait: WaitId,
}

pub(crate) struct Timers {
    /// The top of the heap or the alarm, for readers without the lock.
    earliest: AtomicU64,
    heap: Mutex<Heap>,
}

#[derive(Default)]
struct Heap {
    timers: BinaryHeap<Timer>,
    /// The length at which dead entries are next removed.
    purge_at: usize,
    /// The time from which the next sample is due.
    sample_at: u64,
    alarm: Option<u64>,
}

impl Heap {
    fn purge(&mut self) {
        self.timers.retain(Timer::can_fire);
        self.purge_at = MIN_PURGE.max(2 * self.timers.len());
    }

    /// A burst of waits that end before their deadlines leaves a heap that may never double again.
    fn purge_if_mostly_dead(&mut self, now: u64) {
        if now < self.sample_at || self.timers.len() < SAMPLE * SAMPLE {
            return;
        }
        self.sample_at = now.saturating_add(SAMPLE_PERIOD);
        let sample = self.timers.iter().step_by(self.timers.len() / SAMPLE);
        if sample.filter(|timer| timer.can_fire()).count() < SAMPLE / 4 {
            self.purge();
        }
    }

    /// Gives back the memory of a burst of sleepers.
    fn shrink_if_sparse(&mut self) {
        if self.timers.len() < self.timers.capacity() / 8 {
            let keep = MIN_PURGE.max(2 * self.timers.len());
            self.timers.shrink_to(keep);
            self.purge_at = self.purge_at.min(keep);
        }
    }
}

impl Timer {
    /// Whether its G is still in the wait that it is for.
    fn can_fire(&self) -> bool {
        self.goroutine.status.is_in(self.wait)
    }
}

impl Timers {
    pub(crate) fn new() -> Self {
        Self {
            earliest: AtomicU64::new(NEVER),
            heap: Mutex::default(),
        }
    }

    #[inline]
    pub(crate) fn earliest(&self) -> u64 {
        self.earliest.load(Relaxed)
    }

    /// As `earliest`, but it first removes the dead entries that come before every live one.
    pub(crate) fn earliest_live(&self) -> u64 {
        let mut heap = lock(&self.heap);
        let is_dead = |timer: &Timer| !timer.goroutine.status.is_in(timer.wait);
        while heap.timers.peek().is_some_and(is_dead) {
            heap.timers.pop();
        }
        self.publish(&heap);
        self.earliest()
    }

    /// Returns whether the timer is earlier than all that were here.
    pub(crate) fn add(&self, timer: Timer) -> bool {
        let mut heap = lock(&self.heap);
        let is_earliest = timer.deadline < self.earliest();
        if heap.timers.len() >= heap.purge_at {
            heap.purge();
            heap.shrink_if_sparse();
        }
        heap.timers.push(timer);
        self.publish(&heap);
        is_earliest
    }

    /// Sets the alarm, unless it is set for an earlier time. Returns what `add` does.
    pub(crate) fn set_alarm(&self, deadline: u64) -> bool {
        let mut heap = lock(&self.heap);
        let is_earliest = deadline < self.earliest();
        heap.alarm = Some(deadline.min(heap.alarm.unwrap_or(NEVER)));
        self.publish(&heap);
        is_earliest
    }

    pub(crate) fn take_alarm(&self) -> Option<u64> {
        let mut heap = lock(&self.heap);
        let alarm = heap.alarm.take();
        self.publish(&heap);
        alarm
    }

    /// Go's `timers.run`. Makes the Gs that are due runnable, and leaves it to the caller to queue
    /// them. Returns whether the alarm was due, and then the caller must wake the P.
    #[must_use]
    pub(crate) fn fire(&self, now: u64, woken: &mut Vec<GRef>) -> bool {
        let mut heap = lock(&self.heap);
        let alarm = heap.alarm.take_if(|alarm| *alarm <= now);
        while heap.timers.peek().is_some_and(|t| t.deadline <= now) {
            let timer = heap.timers.pop().expect("just seen");
            // Waking is a read-modify-write of a record that has long left the cache.
            heap.timers.peek().inspect(|next| prefetch(next.goroutine));
            woken.extend(GRef::end_wait(timer.goroutine, timer.wait));
        }
        heap.purge_if_mostly_dead(now);
        heap.shrink_if_sparse();
        self.publish(&heap);
        alarm.is_some()
    }

    pub(crate) fn len(&self) -> usize {
        lock(&self.heap).timers.len()
    }

    /// Whether any timer's G is still in the wait that it is for.
    pub(crate) fn can_fire(&self) -> bool {
        lock(&self.heap).timers.iter().any(Timer::can_fire)
    }

    pub(crate) fn take_all(&self) -> Vec<Timer> {
        let mut heap = lock(&self.heap);
        let timers = std::mem::take(&mut heap.timers).into_vec();
        self.publish(&heap);
        timers
    }

    fn publish(&self, heap: &Heap) {
        let earliest = heap.timers.peek().map_or(NEVER, |timer| timer.deadline);
        self.earliest
            .store(earliest.min(heap.alarm.unwrap_or(NEVER)), Relaxed);
    }
}

/// Reversed, because `BinaryHeap` keeps the greatest on top.
impl Ord for Timer {
    fn cmp(&self, other: &Self) -> Ordering {
        other.deadline.cmp(&self.deadline)
    }
}

impl PartialOrd for Timer {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Timer {
    fn eq(&self, other: &Self) -> bool {
        self.deadline == other.deadline
    }
}

impl Eq for Timer {}
