//! The policy hears of a suspended G's runs one after another, though its thread may wake itself.

use std::sync::Arc;

use loom::cell::Cell;

use crate::g_status::GStatus;
use crate::race;
use crate::resuming::ResumeMark;

struct Goroutine {
    status: GStatus,
    mark: ResumeMark,
    /// Stands for what the policy keeps of this G: whether it has been told that it runs.
    is_in_run: Cell<bool>,
}

#[test]
fn a_thread_that_wakes_itself_waits_until_a_run_begun_for_it_is_taken_back() {
    loom::model(|| {
        let g = Arc::new(Goroutine {
            status: GStatus::default(),
            mark: ResumeMark::default(),
            is_in_run: Cell::new(false),
        });
        assert!(g.status.claim(g.status.begin()));
        let token = g.status.requeue_copyable();

        // As `Machine::claim_suspended`.
        let pick = move |g: &Goroutine| {
            let _resuming = g.mark.begin();
            g.status.is_valid(token) && {
                g.is_in_run.set(true);
                let claimed = g.status.claim(token);
                g.is_in_run.set(claimed);
                claimed
            }
        };
        // As `Worker::try_self_wake`, and then the G's next stop.
        let wake_itself = move |g: &Goroutine| {
            let claimed = g.status.claim(token);
            if claimed {
                g.mark.wait();
                assert!(!g.is_in_run.get());
            }
            claimed
        };
        let (picked, woke) = race(&g, pick, wake_itself);
        assert_ne!(picked, woke);
    });
}
