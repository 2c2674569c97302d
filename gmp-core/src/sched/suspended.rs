//! Bounding the number of suspended threads, by finishing some hogs before starting more.
//!
//! A suspended G holds a thread. If each of a thousand jobs got its first slice before any got its
//! second, there would be a thousand. So once the *limit* is reached, a G does not start while one of
//! its *kind* is suspended: one that was spawned at the same place, with the same group and priority.
//! The M resumes the latest of those instead, whose entry in the policy's queue becomes stale. Gs of
//! other kinds, those with an earlier deadline, and all that have started, run as ever.
//!
//! The hogs may never finish, or wait for the very G that is kept back. So after as long as it would
//! take to give each of them a slice, the limit doubles. It halves again as their number falls.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::Scheduler;
use crate::goroutine::{GRef, Goroutine, Runnable};
use crate::policy::Policy;
use crate::util::lock;

/// The limit for each P, before any doubling.
const FIRST_LIMIT: usize = 8;

#[derive(Default)]
pub(crate) struct SuspendedGs {
    /// The limit was reached when the list was last counted.
    is_at_limit: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// In the order of their suspension. Those that have been resumed are stale.
    list: Vec<GRef>,
    doublings: u32,
    /// Since when Gs have been kept back, without the number falling below the limit.
    kept_back_since: Option<Instant>,
}

impl SuspendedGs {
    #[inline]
    pub(crate) fn is_at_limit(&self) -> bool {
        self.is_at_limit.load(Relaxed)
    }

    /// Drops the Gs that have been resumed, lowers a doubled limit that is no longer needed, and
    /// returns whether the limit is reached.
    fn count(&self, state: &mut State, procs: usize) -> bool {
        state.list.retain(|g| !g.is_stale());
        while state.doublings > 0 && 4 * state.list.len() <= procs * state.limit() {
            state.doublings -= 1;
        }
        let is_at_limit = state.list.len() >= procs * state.limit();
        self.is_at_limit.store(is_at_limit, Relaxed);
        state.kept_back_since.take_if(|_| !is_at_limit);
        is_at_limit
    }
}

impl State {
    /// How many Gs may be suspended for each P.
    fn limit(&self) -> usize {
        FIRST_LIMIT << self.doublings
    }
}

impl<Pol: Policy<Runnable>> Scheduler<Pol> {
    /// Lists a G that has been suspended, by a copy of its token.
    pub(super) fn note_suspended(&self, g: GRef) {
        let mut state = lock(&self.suspended.state);
        state.list.push(g);
        self.suspended.count(&mut state, self.procs());
    }

    /// The suspended G that should go on in place of `new`, which has not started.
    pub(crate) fn hog_to_finish_before(&self, new: &Goroutine) -> Option<GRef> {
        let mut state = lock(&self.suspended.state);
        if !self.suspended.count(&mut state, self.procs()) {
            return None;
        }
        let kind = |g: &Goroutine| (g.spawned_at(), g.group(), g.priority());
        let is_due_before = |hog: &Goroutine| match (new.deadline(), hog.deadline()) {
            (Some(due), Some(hog_due)) => due < hog_due,
            (due, _) => due.is_some(),
        };
        let goes_first = |hog: &Goroutine| kind(hog) == kind(new) && !is_due_before(hog);
        let latest = (state.list.iter()).rposition(|hog| goes_first(hog.goroutine()))?;

        let slices = u32::try_from(state.limit()).unwrap_or(u32::MAX);
        let since = *state.kept_back_since.get_or_insert_with(Instant::now);
        if since.elapsed() >= self.settings.time_slice.saturating_mul(slices) {
            state.doublings += 1;
            state.kept_back_since = None;
            return None;
        }
        Some(state.list.remove(latest))
    }
}
