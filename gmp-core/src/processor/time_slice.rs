//! A P's time slice: Go's `schedtick` and `inheritTime`.
//!
//! A G that the policy takes from a queue begins a new slice. A G from runnext, or from the other
//! side of a `join`, *inherits* the slice of the G before it. So two Gs that keep waking each other
//! share one slice, and cannot starve the queue.
//!
//! Two clocks can end a slice:
//!
//! - The monitor's. It watches threads and not Ps, so each M has a count of its own,
//!   `MachineShared::slice`, which goes up when the M begins a slice or gets a P. If that stays the
//!   same for too long, the monitor asks the G to yield, and the next search ends the slice here.
//! - The P's own, which it reads after each *streak* of Gs that inherit. It covers what the monitor
//!   cannot see: a runtime that has none, and a slice that moves between locked threads.

use std::time::{Duration, Instant};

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

    pub(crate) fn is_over(&self) -> bool {
        self.is_over
    }

    pub(crate) fn end(&mut self) {
        self.is_over = true;
    }

    /// Whether the slice is over, or a whole streak has passed.
    #[inline]
    pub(crate) fn needs_check(&self, max_streak: u32) -> bool {
        self.is_over || self.streak >= max_streak.max(1)
    }

    /// Reads the clock if a whole streak has passed.
    #[inline]
    pub(crate) fn check(&mut self, max_streak: u32, length: Duration) {
        if self.streak >= max_streak.max(1) {
            self.streak = 0;
            self.read_clock(length);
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
