//! Where a scheduler reports what it does. While nobody listens, that is one flag.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, PoisonError};
use std::time::Instant;

use crossbeam_utils::CachePadded;
use crossbeam_utils::sync::ShardedLock;

use super::recorder::Journal;
use super::{Buckets, EventKind, PreemptStep};
use crate::Counters;
use crate::context::at_home;
use crate::goroutine::Goroutine;
use crate::util::abort_on_panic;

pub(crate) struct Observer {
    /// Whether either of the next two is set.
    is_on: AtomicBool,
    is_recording: AtomicBool,
    /// When the measuring of latency began, by `micros`; 0 while it is off.
    measuring_since: AtomicU64,
    /// Its write lock also guards changes to the three above.
    journals: ShardedLock<Vec<Arc<Journal>>>,
    epoch: Instant,
    counts: CachePadded<Counts>,
}

/// Of what is rare, and so counted always.
#[derive(Default)]
struct Counts {
    hand_offs: AtomicU64,
    asks: AtomicU64,
    retakes: AtomicU64,
    suspensions: AtomicU64,
}

impl Observer {
    pub(crate) fn new() -> Self {
        Self {
            is_on: AtomicBool::new(false),
            is_recording: AtomicBool::new(false),
            measuring_since: AtomicU64::new(0),
            journals: ShardedLock::default(),
            epoch: Instant::now(),
            counts: CachePadded::default(),
        }
    }

    #[inline(always)]
    pub(crate) fn is_on(&self) -> bool {
        self.is_on.load(Relaxed)
    }

    #[inline(always)]
    pub(crate) fn record(&self, processor: Option<usize>, kind: impl FnOnce() -> EventKind) {
        if self.is_recording.load(Relaxed) {
            self.write(Instant::now(), processor, kind());
        }
    }

    /// On the M's thread-locals, since the lock gives each block that reads a number.
    #[cold]
    pub(crate) fn write(&self, now: Instant, processor: Option<usize>, kind: EventKind) {
        let write = || {
            let journals = self.journals.read().unwrap_or_else(PoisonError::into_inner);
            for journal in journals.iter() {
                journal.write(now, processor, kind.clone());
            }
        };
        at_home(|| abort_on_panic(write));
    }

    pub(crate) fn hand_off(&self, processor: usize, thread: u64) {
        self.counts.hand_offs.fetch_add(1, Relaxed);
        self.record(Some(processor), || EventKind::HandOff { thread });
    }

    pub(crate) fn preempt(&self, processor: Option<usize>, thread: u64, step: PreemptStep) {
        let count = match step {
            PreemptStep::Ask => &self.counts.asks,
            PreemptStep::Retake => &self.counts.retakes,
            PreemptStep::Suspend => &self.counts.suspensions,
        };
        count.fetch_add(1, Relaxed);
        self.record(processor, || EventKind::Preempt { thread, step });
    }

    pub(crate) fn add_to(&self, total: &mut Counters) {
        total.hand_offs += self.counts.hand_offs.load(Relaxed);
        total.asks += self.counts.asks.load(Relaxed);
        total.retakes += self.counts.retakes.load(Relaxed);
        total.suspensions += self.counts.suspensions.load(Relaxed);
    }

    /// Call it before `g` is queued.
    pub(crate) fn begin_delay(&self, g: &Goroutine) {
        if self.measuring_since.load(Relaxed) != 0 {
            g.status.ready_at.store(self.micros() as u32, Relaxed);
        }
    }

    /// Call it when `g` is about to run. A delay of over 71 minutes wraps round.
    pub(crate) fn end_delay(&self, g: &Goroutine, buckets: &Buckets) {
        let (since, ready_at) = (self.measuring_since.load(Relaxed), &g.status.ready_at);
        if let began @ 1.. = ready_at.load(Relaxed)
            && since != 0
        {
            ready_at.store(0, Relaxed);
            let now = self.micros();
            let delay = (now as u32).wrapping_sub(began);
            // An older note was left when measuring was last turned off.
            if u64::from(delay) <= now.saturating_sub(since) {
                buckets.add(delay);
            }
        }
    }

    /// Never 0.
    fn micros(&self) -> u64 {
        self.epoch.elapsed().as_micros() as u64 + 1
    }

    pub(super) fn measure_latency(&self, on: bool) {
        self.change(|_| match (on, self.measuring_since.load(Relaxed)) {
            (true, 0) => self.measuring_since.store(self.micros(), Relaxed),
            (true, _) => {}
            (false, _) => self.measuring_since.store(0, Relaxed),
        });
    }

    pub(super) fn add(&self, journal: Arc<Journal>) {
        self.change(|journals| journals.push(journal));
    }

    pub(super) fn remove(&self, journal: &Arc<Journal>) {
        self.change(|journals| journals.retain(|other| !Arc::ptr_eq(other, journal)));
    }

    fn change(&self, change: impl FnOnce(&mut Vec<Arc<Journal>>)) {
        let mut journals = (self.journals.write()).unwrap_or_else(PoisonError::into_inner);
        change(&mut journals);
        let is_measuring = self.measuring_since.load(Relaxed) != 0;
        self.is_recording.store(!journals.is_empty(), Relaxed);
        (self.is_on).store(is_measuring || !journals.is_empty(), Relaxed);
    }
}
