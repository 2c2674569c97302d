//! Where a scheduler reports what it does. While nobody listens, that is one flag.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;
use crossbeam_utils::sync::ShardedLock;

use super::{AtomicHistogram, Counters, EventBuffers, EventKind, PreemptStep, StepLog};
use crate::context::on_machine_tls;
use crate::goroutine::{AccountKey, Goroutine};
use crate::policy::Reason;

const IS_ON: u8 = 1;
/// The scheduler times runs, for its policy or for groups. It is kept here so that an M learns of
/// both with one test.
const TIMES_RUNS: u8 = 2;

pub(crate) struct Observer {
    /// `IS_ON` if any of the next four is set, and `TIMES_RUNS`.
    flags: AtomicU8,
    /// The log of the program's steps, which lasts as long as the runtime.
    pub(crate) steps: Option<Arc<StepLog>>,
    is_recording: AtomicBool,
    /// When the measuring of latency began, by `micros`; 0 while it is off.
    measuring_since: AtomicU64,
    /// The same for the accounting of each G's times.
    accounting_since: AtomicU64,
    /// Its write lock also guards changes to the atomics above.
    recorders: ShardedLock<Vec<Arc<EventBuffers>>>,
    epoch: Instant,
    counts: CachePadded<Counts>,
}

/// Events that are rare enough to be counted always.
#[derive(Default)]
struct Counts {
    hand_offs: AtomicU64,
    asks: AtomicU64,
    retakes: AtomicU64,
    suspensions: AtomicU64,
}

impl Observer {
    pub(crate) fn new(steps: Option<Arc<StepLog>>) -> Self {
        Self {
            flags: AtomicU8::new(if steps.is_some() { IS_ON } else { 0 }),
            steps,
            is_recording: AtomicBool::new(false),
            measuring_since: AtomicU64::new(0),
            accounting_since: AtomicU64::new(0),
            recorders: ShardedLock::default(),
            epoch: Instant::now(),
            counts: CachePadded::default(),
        }
    }

    #[inline(always)]
    pub(crate) fn is_on(&self) -> bool {
        self.flags.load(Relaxed) & IS_ON != 0
    }

    /// Once true, this stays true.
    #[inline(always)]
    pub(crate) fn times_runs(&self) -> bool {
        self.flags.load(Relaxed) & TIMES_RUNS != 0
    }

    #[inline(always)]
    pub(crate) fn is_on_or_times_runs(&self) -> bool {
        self.flags.load(Relaxed) != 0
    }

    /// Returns false if runs were timed already.
    pub(crate) fn begin_timing_runs(&self) -> bool {
        self.flags.fetch_or(TIMES_RUNS, Relaxed) & TIMES_RUNS == 0
    }

    #[inline(always)]
    pub(crate) fn record(&self, processor: Option<usize>, kind: impl FnOnce() -> EventKind) {
        if self.is_recording.load(Relaxed) {
            self.write(Instant::now(), processor, kind());
        }
    }

    pub(crate) fn is_recording(&self) -> bool {
        self.is_recording.load(Relaxed)
    }

    /// The sharded lock registers each set of thread-locals that reads it, so this uses the M's.
    #[cold]
    fn write(&self, now: Instant, processor: Option<usize>, kind: EventKind) {
        let write = || {
            let recorders = self
                .recorders
                .read()
                .unwrap_or_else(PoisonError::into_inner);
            for recorder in recorders.iter() {
                recorder.write(now, processor, kind.clone());
            }
        };
        on_machine_tls(write);
    }

    /// `g` has become runnable. Call it before `g` is queued.
    #[cold]
    pub(crate) fn ready(
        &self,
        processor: Option<usize>,
        g: &Goroutine,
        reason: Reason,
        by: Option<u64>,
    ) {
        // An evicted G has been runnable all along.
        if reason != Reason::Evicted {
            if let Some(steps) = &self.steps {
                steps.ready(g, reason);
            }
            self.begin_delay(g);
            let goroutine = g.id();
            self.record(processor, || EventKind::Ready {
                goroutine,
                reason,
                by,
            });
        }
    }

    /// A suspended G is about to go on. This neither blocks nor allocates. The closure that it returns
    /// does both, and is for when that G's thread is awake.
    pub(crate) fn resumption(
        &self,
        processor: usize,
        latency: &AtomicHistogram,
        g: &Goroutine,
    ) -> impl FnOnce() {
        let event = self.is_on().then(|| {
            self.end_delay(g, latency);
            (Instant::now(), EventKind::run(g, None))
        });
        move || {
            if let Some((at, run)) = event {
                self.write(at, Some(processor), run);
            }
        }
    }

    /// Runs `poll`, which asks the poller for ready sockets.
    pub(crate) fn poll(&self, may_sleep: bool, poll: impl FnOnce()) {
        let steps = self.steps.as_ref();
        let began = steps.filter(|_| may_sleep).map(|steps| steps.now());
        poll();
        if let Some(steps) = steps {
            steps.polled(began);
        }
    }

    pub(crate) fn hand_off(&self, processor: usize, thread: u64) {
        self.counts.hand_offs.fetch_add(1, Relaxed);
        self.record(Some(processor), || EventKind::HandOff { thread });
    }

    pub(crate) fn preempt(
        &self,
        processor: Option<usize>,
        thread: u64,
        step: PreemptStep,
        is_blocked: bool,
    ) {
        let count = match step {
            PreemptStep::Ask => &self.counts.asks,
            PreemptStep::Retake => &self.counts.retakes,
            PreemptStep::Suspend => &self.counts.suspensions,
        };
        count.fetch_add(1, Relaxed);
        self.record(processor, || EventKind::Preempt {
            thread,
            step,
            is_blocked,
        });
    }

    pub(crate) fn add_to(&self, total: &mut Counters) {
        total.hand_offs += self.counts.hand_offs.load(Relaxed);
        total.asks += self.counts.asks.load(Relaxed);
        total.retakes += self.counts.retakes.load(Relaxed);
        total.suspensions += self.counts.suspensions.load(Relaxed);
    }

    /// Call it before `g` is queued.
    pub(crate) fn begin_delay(&self, g: &Goroutine) {
        if self.is_timing() {
            let now = self.micros(Instant::now());
            g.status.ready_at.store(now as u32, Relaxed);
        }
    }

    /// Call it when `g` is about to run. Returns when it became runnable, if the accounting has
    /// seen that. A delay of over 71 minutes wraps round.
    pub(crate) fn end_delay(&self, g: &Goroutine, histogram: &AtomicHistogram) -> Option<Instant> {
        let began = g.status.ready_at.load(Relaxed);
        if began == 0 || !self.is_timing() {
            return None;
        }
        g.status.ready_at.store(0, Relaxed);
        let now = Instant::now();
        let micros = self.micros(now);
        let delay = (micros as u32).wrapping_sub(began);
        // An older note was left when the switch was last turned off.
        let is_covered_by = |since: &AtomicU64| match since.load(Relaxed) {
            0 => false,
            since => u64::from(delay) <= micros.saturating_sub(since),
        };
        if is_covered_by(&self.measuring_since) {
            histogram.add(delay);
        }
        is_covered_by(&self.accounting_since).then(|| now - Duration::from_micros(delay.into()))
    }

    fn is_timing(&self) -> bool {
        self.measuring_since.load(Relaxed) != 0 || self.accounting_since.load(Relaxed) != 0
    }

    /// The key that the account of `g` must have. `None` while the accounting is off.
    pub(crate) fn account_key(&self, g: &Goroutine) -> Option<AccountKey> {
        let period = self.accounting_since.load(Relaxed);
        (period != 0).then(|| AccountKey {
            goroutine: g.id(),
            period,
        })
    }

    /// Microseconds from the start, plus one, so that 0 can mean "none".
    fn micros(&self, now: Instant) -> u64 {
        (now - self.epoch).as_micros() as u64 + 1
    }

    pub(crate) fn measure_latency(&self, on: bool) {
        self.switch(&self.measuring_since, on);
    }

    pub(crate) fn measure_times(&self, on: bool) {
        self.switch(&self.accounting_since, on);
    }

    fn switch(&self, since: &AtomicU64, on: bool) {
        self.change(|_| match (on, since.load(Relaxed)) {
            (true, 0) => since.store(self.micros(Instant::now()), Relaxed),
            (true, _) => {}
            (false, _) => since.store(0, Relaxed),
        });
    }

    pub(crate) fn add(&self, recorder: Arc<EventBuffers>) {
        self.change(|recorders| recorders.push(recorder));
    }

    pub(crate) fn remove(&self, recorder: &Arc<EventBuffers>) {
        self.change(|recorders| recorders.retain(|other| !Arc::ptr_eq(other, recorder)));
    }

    fn change(&self, change: impl FnOnce(&mut Vec<Arc<EventBuffers>>)) {
        let mut recorders = self
            .recorders
            .write()
            .unwrap_or_else(PoisonError::into_inner);
        change(&mut recorders);
        self.is_recording.store(!recorders.is_empty(), Relaxed);
        if self.is_timing() || !recorders.is_empty() || self.steps.is_some() {
            self.flags.fetch_or(IS_ON, Relaxed);
        } else {
            self.flags.fetch_and(!IS_ON, Relaxed);
        }
    }
}
