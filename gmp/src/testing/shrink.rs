//! Cutting a failing schedule down to the choices that matter, by delta debugging.
//!
//! It removes some choices in a row, and keeps the result if that fails in the same way. It removes
//! fewer and fewer at a time, and last tries to merge two into one. Each result is recorded anew,
//! which also drops the choices that no longer came up.

use super::FailureKind;
use super::schedule::Schedule;
use super::test::Outcome;

/// It gives up after this many runs, or this many steps in all.
const MOST_RUNS: u32 = 2000;
const MOST_STEPS: u64 = 2_000_000;
/// By how many steps a switch is put off, in the hope of doing without the next.
const LONGEST_DELAY: u64 = 24;

/// What two runs share if they fail in the same way. A panic's message may hold values that vary,
/// so only its place counts.
pub(super) fn symptom(outcome: &Outcome) -> (Option<FailureKind>, Option<&str>) {
    let panic = outcome.fatal_panic.map(|index| &outcome.panics[index]);
    (
        outcome.fault,
        panic.and_then(|panic| panic.place.as_deref()),
    )
}

/// The shortest schedule found that fails as `failed` did.
pub(super) fn shrink(failed: &Outcome, run: impl FnMut(&Schedule) -> Outcome) -> Schedule {
    let mut search = Search {
        failed,
        run,
        best: failed.schedule.clone(),
        runs: 0,
        steps: 0,
    };
    // It ends early, with `None`, if it may make no more runs.
    let _ = search.shrink();
    search.best
}

struct Search<'a, Run> {
    failed: &'a Outcome,
    run: Run,
    best: Schedule,
    runs: u32,
    steps: u64,
}

impl<Run: FnMut(&Schedule) -> Outcome> Search<'_, Run> {
    fn shrink(&mut self) -> Option<()> {
        // Often a few early choices lead to the fault, and a long run has many more after those.
        let mut kept = 0;
        while kept < self.best.0.len() && !self.attempt(&Schedule(self.best.0[..kept].to_vec()))? {
            kept = 2 * kept + 1;
        }
        let mut length = self.best.0.len() / 2;
        while length > 2 {
            self.remove_each(length)?;
            length = length.div_ceil(2);
        }
        // One choice may have been needed only because of another that has gone since.
        while self.remove_each(2)? | self.remove_each(1)? || self.merge_two()? {}
        Some(())
    }

    /// Tries to do without each `length` choices in a row, and returns whether any could go.
    fn remove_each(&mut self, length: usize) -> Option<bool> {
        // From the end, since removing a late choice leaves the run up to it as it was.
        let (mut end, mut has_shrunk) = (self.best.0.len(), false);
        while end > 0 {
            let start = end.saturating_sub(length);
            let mut shorter = self.best.clone();
            shorter.0.drain(start..end);
            has_shrunk |= self.attempt(&shorter)?;
            end = start.min(self.best.0.len());
        }
        Some(has_shrunk)
    }

    /// A switch to another goroutine and one back can often become a single switch that comes later.
    fn merge_two(&mut self) -> Option<bool> {
        for second in 1..self.best.0.len() {
            let mut shorter = self.best.clone();
            shorter.0.remove(second);
            for _ in 0..LONGEST_DELAY {
                shorter.0[second - 1].0.count += 1;
                if self.attempt(&shorter)? {
                    return Some(true);
                }
            }
        }
        Some(false)
    }

    /// Returns whether `schedule` has led to a new best.
    fn attempt(&mut self, schedule: &Schedule) -> Option<bool> {
        if self.runs >= MOST_RUNS || self.steps >= MOST_STEPS {
            return None;
        }
        let outcome = (self.run)(schedule);
        self.runs += 1;
        self.steps += outcome.steps;
        // More such runs would each cost a second, and keep their goroutines for good.
        if outcome.leaked > 0 {
            return None;
        }
        let is_best = symptom(&outcome) == symptom(self.failed)
            && outcome.schedule.0.len() < self.best.0.len();
        if is_best {
            self.best = outcome.schedule;
        }
        Some(is_best)
    }
}
