//! A virtual P's time slice.
//!
//! Two clocks can end it: the monitor's, and the P's own, which it reads after each streak of Gs
//! that inherit. The second has a say only where the monitor lets a slice run on, or is too slow.

use std::time::Duration;

use super::settings::Settings;

#[derive(Default)]
pub(super) struct Slice {
    /// How many slices the P has begun.
    pub(super) tick: u64,
    pub(super) began: u64,
    /// It is not over before this time, since no other G wanted the P at its end.
    pub(super) runs_on_until: u64,
    /// The length that the policy gave it, if it gave one.
    pub(super) length: Option<Duration>,
    /// How many Gs have inherited it since the last streak ended.
    pub(super) streak: u32,
    pub(super) spent: bool,
    /// When the P first read its own clock in this slice.
    first_reading: Option<u64>,
    began_from_run_next: bool,
}

impl Slice {
    pub(super) fn begin_at(&mut self, time: u64) {
        (self.began, self.runs_on_until) = (time, 0);
    }

    /// Whether the next G may run by a direct switch, without a search.
    pub(super) fn allows_direct_switch(&self, max_streak: u32) -> bool {
        !self.spent && self.streak < max_streak
    }

    /// Whether the G that was picked last has inherited it.
    pub(super) fn is_inherited(&self) -> bool {
        self.streak != 0
    }

    /// A G from runnext may begin a slice, but not two in a row, so that the queues have a turn.
    pub(super) fn allows_run_next(&self) -> bool {
        !self.spent || !self.began_from_run_next
    }

    pub(super) fn before_search(&mut self, settings: &Settings, now: u64, asked: bool) {
        if self.streak >= settings.streak.max(1) {
            self.streak = 0;
            let passed = now.saturating_sub(*self.first_reading.get_or_insert(now));
            self.spent |=
                Duration::from_nanos(passed) >= self.length.unwrap_or(settings.time_slice);
        }
        self.spent |= asked;
    }

    /// Accounts for the G that a search found. True if it begins a new slice.
    pub(super) fn give_to(&mut self, from_run_next: bool) -> bool {
        let begins = self.spent || !from_run_next;
        if begins {
            (self.tick, self.streak, self.first_reading) = (self.tick + 1, 0, None);
            (self.spent, self.began_from_run_next) = (false, from_run_next);
        } else {
            self.streak += 1;
        }
        begins
    }
}
