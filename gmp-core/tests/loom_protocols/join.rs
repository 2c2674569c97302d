//! A result reaches its joiner or stays with its G, and a joiner that waits is woken.

use std::sync::Arc;

use loom::cell::Cell;

use crate::fork;

const ID: u64 = 7;

struct Outcome {
    outcome: crate::outcome::Outcome<u8>,
    result: Cell<Option<&'static str>>,
}

impl Outcome {
    fn new() -> Self {
        let outcome = crate::outcome::Outcome::default();
        // SAFETY: it has had no G.
        unsafe { outcome.begin(ID) };
        let result = Cell::new(None);
        Self { outcome, result }
    }

    fn is_settled(&self) -> bool {
        self.outcome.is_settled()
    }

    fn abandon(&self) -> Option<u8> {
        assert!(self.outcome.abandon(ID + 1).is_none(), "another G's");
        self.outcome.abandon(ID)?.waiter
    }
}

/// The waiter that the G wakes, and the result if the G is left with it.
fn deliver(g: &Outcome) -> (Option<u8>, Option<&'static str>) {
    g.result.set(Some("result"));
    let delivery = g.outcome.deliver();
    (
        delivery.waiter,
        delivery.unwanted.then(|| g.result.take()).flatten(),
    )
}

fn await_with(g: &Outcome, waiter: u8) -> bool {
    // SAFETY: only the main thread of a model joins.
    unsafe { g.outcome.await_with(waiter) }
}

fn take_or_detach(g: &Outcome) -> Option<&'static str> {
    g.outcome.leave().then(|| g.result.take())?
}

#[test]
fn a_joiner_sees_the_end_or_the_end_sees_the_joiner() {
    loom::model(|| {
        let outcome = Arc::new(Outcome::new());
        let g = fork(&outcome, deliver);
        let waits = await_with(&outcome, 1);
        let early = outcome.is_settled().then(|| take_or_detach(&outcome));
        assert!(waits || early.is_some());
        assert_eq!(g.join().unwrap(), (waits.then_some(1), None));
        let result = early.unwrap_or_else(|| take_or_detach(&outcome));
        assert_eq!(result, Some("result"));
    });
}

#[test]
fn a_future_that_is_polled_again_is_woken_through_its_latest_waker() {
    loom::model(|| {
        let outcome = Arc::new(Outcome::new());
        assert!(await_with(&outcome, 1));
        let g = fork(&outcome, deliver);
        let waits = await_with(&outcome, 2);
        if !waits {
            assert_eq!(take_or_detach(&outcome), Some("result"));
        }
        let (woken, _) = g.join().unwrap();
        assert_eq!(woken == Some(2), waits);
    });
}

#[test]
fn a_dropped_handle_leaves_the_result_to_exactly_one_side() {
    loom::model(|| {
        let outcome = Arc::new(Outcome::new());
        let g = fork(&outcome, deliver);
        let taken = take_or_detach(&outcome);
        assert_eq!(taken.xor(g.join().unwrap().1), Some("result"));
    });
}

#[test]
fn a_leaked_g_that_ends_after_all_wakes_its_joiner_once() {
    loom::model(|| {
        let outcome = Arc::new(Outcome::new());
        let (g, shutdown) = (fork(&outcome, deliver), fork(&outcome, Outcome::abandon));
        let waits = await_with(&outcome, 1);
        let early = (!waits).then(|| take_or_detach(&outcome));
        let ((by_g, kept), by_shutdown) = (g.join().unwrap(), shutdown.join().unwrap());
        assert_eq!(by_g.iter().chain(&by_shutdown).count(), usize::from(waits));
        let taken = early.unwrap_or_else(|| take_or_detach(&outcome));
        assert_eq!(taken.xor(kept), Some("result"));
    });
}
