//! A P's time slice.
//!
//! A G from the run-next slot inherits the slice of the G before it, so two Gs
//! that wake each other count as one. The monitor ends a slice by asking; so
//! that none is needed, the P also reads the clock after each streak of heirs.

use std::time::{Duration, Instant};

#[derive(Default)]
pub(super) struct Slice {
    tick: u64,
    /// Heirs since the policy was last asked and the clock read.
    streak: u32,
    /// The first reading of the clock in this slice.
    first_seen: Option<Instant>,
    spent: bool,
    began_from_run_next: bool,
}

impl Slice {
    pub(super) fn tick(&self) -> u64 {
        self.tick
    }

    #[inline]
    pub(super) fn allows_shortcut(&self, max_streak: u32) -> bool {
        self.streak < max_streak && !self.spent
    }

    #[inline]
    pub(super) fn inherit(&mut self) {
        self.streak += 1;
    }

    pub(super) fn is_spent(&self) -> bool {
        self.spent
    }

    pub(super) fn end(&mut self) {
        self.spent = true;
    }

    /// Whether `check` or `allows_run_next` may have something to say.
    #[inline]
    pub(super) fn needs_review(&self, max_streak: u32) -> bool {
        self.spent || self.streak >= max_streak.max(1)
    }

    /// Ends the slice if a whole streak has passed and the clock says so.
    #[inline]
    pub(super) fn check(&mut self, max_streak: u32, length: Duration) {
        if self.streak >= max_streak.max(1) {
            self.streak = 0;
            self.read_clock(length);
        }
    }

    /// Ends the slice if `length` has passed since its first reading.
    pub(super) fn read_clock(&mut self, length: Duration) {
        let now = Instant::now();
        self.spent |= now - *self.first_seen.get_or_insert(now) >= length;
    }

    /// Run-next may begin a slice, so that a G woken by a timer beside a hog
    /// runs at once; but not two in a row, so that the queues get their turn.
    #[inline]
    pub(super) fn allows_run_next(&self) -> bool {
        !(self.spent && self.began_from_run_next)
    }

    /// Accounts for the G that was picked. True if it begins a new slice.
    #[inline]
    pub(super) fn give_to(&mut self, from_run_next: bool) -> bool {
        if from_run_next && !self.spent {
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
