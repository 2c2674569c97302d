//! **P**: what an M must hold to run Gs.
//!
//! The number of Ps is the number of Gs that run at once. A P carries everything that is best kept
//! apart for each core: a run queue, runnext, timers and free stacks. When a G blocks its thread,
//! the P moves to another M, and all that work goes with it.
//!
//! A P has two halves. Any thread may look at a [`Processor`], as thieves and the monitor do. Only
//! the M that holds it reaches its [`Private`] half, through a [`PinnedP`]. The run queue is the
//! policy's, and is split in the same way.

mod run;
#[allow(unsafe_code)]
mod table;
mod timers;

use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

use self::run::{CurrentRun, RunClock};
pub(crate) use self::table::{Table, TableGuard};
pub(crate) use self::timers::{Timer, Timers};
use crate::context::StackCache;
use crate::goroutine::{ClaimedG, GRef, RunNext, Runnable};
use crate::machine::MachineShared;
use crate::policy::tuning::MIN_STALE;
use crate::policy::{Policy, Reason};
use crate::protocol::p_status::{PGuard, PStatus};
use crate::protocol::preemption::Preemption;
use crate::stats::{AtomicHistogram, ProcessorCounters};

/// Go's `p`.
pub(crate) struct Processor<Pol: Policy<Runnable>> {
    pub(crate) id: usize,
    pub(crate) status: PStatus<Private<Pol>>,
    /// It is in the core and not in the policy, so that a wake-up need not call the policy at all.
    pub(crate) run_next: RunNext,
    pub(crate) run: CurrentRun,
    pub(crate) preemption: Preemption<MachineShared>,
    /// The scavenger asks its holder for its free stacks.
    pub(crate) stacks_are_wanted: AtomicBool,
    pub(crate) counters: ProcessorCounters,
    pub(crate) latency: Box<AtomicHistogram>,
    /// The thieves' end of the run queue.
    pub(crate) remote: CachePadded<Pol::Remote>,
    pub(crate) timers: CachePadded<Timers>,
}

/// The half of a P that only its holder touches.
pub(crate) struct Private<Pol: Policy<Runnable>> {
    /// The holder's end of the run queue.
    pub(crate) queues: Pol::Local,
    /// Why the G in runnext is runnable, for the policy to know if that G is displaced.
    pub(crate) run_next_reason: Cell<Reason>,
    pub(crate) slice: TimeSlice,
    pub(crate) clock: RunClock,
    pub(crate) stacks: StackCache,
    /// A G that has been picked and claimed for this P, but that could not be run on the spot.
    /// Whichever M next looks for a G on this P takes it first.
    pub(crate) reserved: Option<ClaimedG>,
    /// `join` leaves a stale entry in a queue each time that it runs a child. When this reaches
    /// zero, the policy is asked to sweep them out.
    pub(crate) stale_until_sweep: usize,
}

impl<Pol: Policy<Runnable>> Processor<Pol> {
    pub(crate) fn new(id: usize, policy: &Pol, stacks: StackCache) -> Self {
        let (queues, remote) = policy.add_processor(id);
        let private = Private {
            queues,
            run_next_reason: Cell::new(Reason::Woken),
            slice: TimeSlice::default(),
            clock: RunClock::new(),
            stacks,
            reserved: None,
            stale_until_sweep: MIN_STALE,
        };
        Self {
            id,
            status: PStatus::new(id, private),
            run_next: RunNext::default(),
            run: CurrentRun::default(),
            preemption: Preemption::new(),
            stacks_are_wanted: AtomicBool::new(false),
            counters: ProcessorCounters::default(),
            latency: AtomicHistogram::new(),
            remote: remote.into(),
            timers: Timers::new().into(),
        }
    }

    /// The G in runnext, unless somebody has claimed it already.
    #[inline]
    pub(crate) fn peek_run_next(&self) -> Option<GRef> {
        self.run_next.get().filter(|g| !g.is_stale())
    }

    /// Puts `g` in runnext, and returns the G that it displaces. Only the holder may call it, and
    /// proves that with [`Private::run_next_reason`].
    #[inline]
    pub(crate) fn replace_run_next(
        &self,
        g: GRef,
        reason: Reason,
        run_next_reason: &Cell<Reason>,
    ) -> Option<(GRef, Reason)> {
        let displaced = self.run_next.replace(g);
        let reason = run_next_reason.replace(reason);
        displaced.filter(|g| !g.is_stale()).map(|g| (g, reason))
    }
}

/// A P that this M holds and has pinned, so that nobody can take it.
#[must_use = "the P is lost unless its M unpins or releases it"]
pub(crate) struct PinnedP<'s, Pol: Policy<Runnable>> {
    pub(crate) processor: &'s Processor<Pol>,
    pub(crate) guard: PGuard<'s, Private<Pol>>,
}

impl<Pol: Policy<Runnable>> Deref for PinnedP<'_, Pol> {
    type Target = Private<Pol>;

    #[inline]
    fn deref(&self) -> &Private<Pol> {
        self.guard.get()
    }
}

impl<Pol: Policy<Runnable>> DerefMut for PinnedP<'_, Pol> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Private<Pol> {
        self.guard.get_mut()
    }
}

/// A P's time slice: Go's `schedtick` and `inheritTime`.
///
/// A G that the policy takes from a queue begins a new slice. A G from runnext, or from the other
/// side of a `join`, *inherits* the slice of the G before it, unless that is over. So two Gs that
/// keep waking each other share one slice, and cannot starve the queue.
///
/// Two clocks can end a slice:
///
/// - The monitor's. It watches threads and not Ps, so each M has a count of its own,
///   `MachineShared::slice`, which goes up when the M begins a slice or gets a P. If that stays the
///   same for too long, the monitor asks the G to yield, and the next search ends the slice here.
/// - The P's own, which it reads after each *streak* of Gs that inherit. It covers what the monitor
///   cannot see: a runtime that has none, and a slice that moves between locked threads.
#[derive(Default)]
pub(crate) struct TimeSlice {
    /// How many slices the P has begun.
    tick: u64,
    /// How many Gs have inherited this slice since the clock was last read.
    streak: u32,
    /// The first reading of the clock in this slice. A slice does not read it when it begins, since
    /// most slices are far shorter than a streak.
    first_reading: Option<Instant>,
    is_over: bool,
    began_from_run_next: bool,
}

impl TimeSlice {
    pub(crate) fn tick(&self) -> u64 {
        self.tick
    }

    /// Whether the M may switch to another G without a search.
    #[inline]
    pub(crate) fn allows_direct_switch(&self, max_streak: u32) -> bool {
        self.streak < max_streak && !self.is_over
    }

    #[inline]
    pub(crate) fn inherit(&mut self) {
        self.streak += 1;
    }

    /// Whether the G that was picked last has inherited the slice.
    #[inline]
    pub(crate) fn is_inherited(&self) -> bool {
        self.streak != 0
    }

    pub(crate) fn is_over(&self) -> bool {
        self.is_over
    }

    pub(crate) fn end(&mut self) {
        self.is_over = true;
    }

    /// Whether the slice is over, or a whole streak has passed.
    #[inline]
    pub(crate) fn needs_check(&self, every: u32) -> bool {
        self.is_over || self.streak >= every
    }

    /// Reads the clock if a whole streak has passed.
    #[inline]
    pub(crate) fn check(&mut self, every: u32, length: impl FnOnce() -> Duration) {
        if self.streak >= every {
            self.streak = 0;
            self.read_clock(length());
        }
    }

    /// Ends the slice if `length` has passed since its first reading.
    pub(crate) fn read_clock(&mut self, length: Duration) {
        let now = Instant::now();
        self.is_over |= now - *self.first_reading.get_or_insert(now) >= length;
    }

    /// Whether the search may take the G in runnext. That G may begin a slice, so that one which a
    /// timer wakes beside a hog runs at once. It may not begin two in a row, or the queue would
    /// never get its turn.
    #[inline]
    pub(crate) fn allows_run_next(&self) -> bool {
        !(self.is_over && self.began_from_run_next)
    }

    /// Accounts for the G that a search has picked. Returns whether it begins a new slice.
    #[inline]
    pub(crate) fn begin_or_inherit(&mut self, from_run_next: bool) -> bool {
        if from_run_next && !self.is_over {
            self.inherit();
            return false;
        }
        *self = Self {
            tick: self.tick + 1,
            began_from_run_next: from_run_next,
            ..Self::default()
        };
        true
    }
}
