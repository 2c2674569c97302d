//! A result reaches its joiner or stays with its G, and a joiner that waits is woken.

use std::sync::Arc;

use loom::cell::Cell;

use crate::fork;

const ID: u64 = 7;

struct Task {
    join: crate::join_state::JoinState<u8>,
    result: Cell<Option<&'static str>>,
}

impl Task {
    fn new() -> Self {
        let join = crate::join_state::JoinState::default();
        // SAFETY: it has had no G.
        unsafe { join.begin(ID) };
        let result = Cell::new(None);
        Self { join, result }
    }

    fn is_finished(&self) -> bool {
        self.join.is_finished()
    }

    fn mark_leaked(&self) -> Option<u8> {
        assert!(self.join.mark_leaked(ID + 1).is_none(), "another G's");
        self.join.mark_leaked(ID)?.waiter
    }
}

/// The waiter that the G wakes, and the result if the G is left with it.
fn complete(g: &Task) -> (Option<u8>, Option<&'static str>) {
    g.result.set(Some("result"));
    let completion = g.join.complete();
    (
        completion.waiter,
        completion.handle_dropped.then(|| g.result.take()).flatten(),
    )
}

fn set_waiter(g: &Task, waiter: u8) -> bool {
    // SAFETY: only the main thread of a model joins.
    unsafe { g.join.set_waiter(waiter) }
}

fn take_or_detach(g: &Task) -> Option<&'static str> {
    g.join.detach().then(|| g.result.take())?
}

#[test]
fn a_joiner_sees_the_end_or_the_end_sees_the_joiner() {
    loom::model(|| {
        let task = Arc::new(Task::new());
        let g = fork(&task, complete);
        let waits = set_waiter(&task, 1);
        let early = task.is_finished().then(|| take_or_detach(&task));
        assert!(waits || early.is_some());
        assert_eq!(g.join().unwrap(), (waits.then_some(1), None));
        let result = early.unwrap_or_else(|| take_or_detach(&task));
        assert_eq!(result, Some("result"));
    });
}

#[test]
fn a_future_that_is_polled_again_is_woken_through_its_latest_waker() {
    loom::model(|| {
        let task = Arc::new(Task::new());
        assert!(set_waiter(&task, 1));
        let g = fork(&task, complete);
        let waits = set_waiter(&task, 2);
        if !waits {
            assert_eq!(take_or_detach(&task), Some("result"));
        }
        let (woken, _) = g.join().unwrap();
        assert_eq!(woken == Some(2), waits);
    });
}

#[test]
fn a_dropped_handle_leaves_the_result_to_exactly_one_side() {
    loom::model(|| {
        let task = Arc::new(Task::new());
        let g = fork(&task, complete);
        let taken = take_or_detach(&task);
        assert_eq!(taken.xor(g.join().unwrap().1), Some("result"));
    });
}

#[test]
fn a_leaked_g_that_ends_after_all_wakes_its_joiner_once() {
    loom::model(|| {
        let task = Arc::new(Task::new());
        let (g, shutdown) = (fork(&task, complete), fork(&task, Task::mark_leaked));
        let waits = set_waiter(&task, 1);
        let early = (!waits).then(|| take_or_detach(&task));
        let ((by_g, kept), by_shutdown) = (g.join().unwrap(), shutdown.join().unwrap());
        assert_eq!(by_g.iter().chain(&by_shutdown).count(), usize::from(waits));
        let taken = early.unwrap_or_else(|| take_or_detach(&task));
        assert_eq!(taken.xor(kept), Some("result"));
    });
}
