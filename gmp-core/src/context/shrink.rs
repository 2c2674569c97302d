//! When a stack gives back the memory that it no longer uses: Go's `shrinkstack`.
//!
//! A page that a deep call has touched stays with the stack, and in private mode so does all that its
//! `malloc` cache holds. A G that only sleeps may inherit both from an earlier one. Shrinking frees
//! the pages below the frames in use and empties that cache. It changes nothing that a G can see, but
//! the G pays again for what it goes on to use. So the Gs that run often are shrunk ever more seldom.

use std::time::Duration;

use super::stack::GStack;
use super::unwind::{ParkedStack, Unwinder};
use crate::tls::TcacheDrain;
use crate::util::clock;

/// A stack that has been free for this long, or whose G has waited for this long, is always shrunk.
pub(super) const LONG_UNUSED: Duration = Duration::from_secs(2);

/// What a stack remembers of the passes that found a G waiting on it.
#[derive(Clone, Copy, Default)]
pub(super) struct ShrinkHistory {
    goroutine: u64,
    passes: u64,
    /// When it was last shrunk under that G, by [`clock`].
    shrunk_at: u64,
}

/// One pass over many stacks.
#[derive(Default)]
pub(crate) struct Shrinker {
    unwinder: Unwinder,
    tcaches: TcacheDrain,
}

impl Shrinker {
    /// Shrinks the stack of a waiting G, if that is due.
    pub(crate) fn visit(&mut self, parked: &ParkedStack<'_>) {
        let cell = parked.shrink_history();
        let (mut history, goroutine) = (cell.get(), parked.goroutine_id());
        if history.goroutine != goroutine {
            history = ShrinkHistory {
                goroutine,
                ..ShrinkHistory::default()
            };
        }
        history.passes += 1;
        let has_run = parked.parked_at() >= history.shrunk_at;
        // A G that lives long and never waits long has its turn in passes 2, 4, 8 and so on.
        let has_turn = history.passes > 1 && history.passes.is_power_of_two();
        // One in an intercepted call may hold the allocator's lock. We allocate, and it cannot run meanwhile.
        let has_turn = has_turn && !parked.is_intercepted();
        if has_run && (has_turn || parked.waited() >= LONG_UNUSED) {
            parked.shrink(&mut self.unwinder, &mut self.tcaches);
            history.shrunk_at = clock::coarse_millis();
        }
        cell.set(history);
    }

    pub(super) fn shrink_free(&mut self, stack: &GStack) {
        stack.shrink_free(&mut self.tcaches);
    }

    /// Ends the pass. This can take long, on a large heap.
    pub(crate) fn finish(self) {
        self.tcaches.finish();
    }
}
