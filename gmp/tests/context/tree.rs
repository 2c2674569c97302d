//! What ends a context, and what it then reports.

use std::error::Error;
use std::io::{self, ErrorKind};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::time::{Duration, Instant};

use gmp::context::{Cancelled, Canceller, Context};

use crate::common::{alone, everywhere, explored};
use crate::{AGES, BRIEF};

const _: () = {
    const fn is_shareable<T: Send + Sync + UnwindSafe + RefUnwindSafe>() {}
    is_shareable::<(Context, Canceller, gmp::time::Timer, gmp::time::Delayed)>();
};

/// Whether a timeout ended it, and the cause. `done` must agree.
fn ending(context: &Context) -> Option<(bool, String)> {
    let error = context.check().err();
    assert_eq!(context.done().try_recv().is_ok(), error.is_some());
    let describe = |e: Cancelled| (e.is_timeout(), e.cause().map(|c| c.to_string()));
    let (is_timeout, cause) = describe(error?);
    Some((is_timeout, cause.unwrap_or_default()))
}

#[test]
fn cancelling_ends_the_descendants_and_nobody_else() {
    let (root, _root_canceller) = Context::background().with_cancel();
    let ((branch, canceller), sibling) = (root.with_cancel(), root.with_timeout(AGES));
    // The context in between lives on only in the tree.
    let leaf = branch.with_timeout(2 * AGES).with_timeout(AGES);
    canceller.cancel_with("first");
    canceller.cancel_with("second");
    for ended in [&branch, &leaf, &leaf.with_timeout(Duration::ZERO)] {
        assert_eq!(ending(ended), Some((false, "first".into())));
    }
    for live in [&root, &sibling, &Context::default()] {
        assert_eq!(ending(live), None);
    }
}

#[test]
fn dropping_the_canceller_cancels() {
    let (context, canceller) = Context::background().with_cancel();
    assert_eq!(ending(&context), None);
    drop(canceller);
    assert_eq!(ending(&context), Some((false, String::new())));
}

#[test]
fn a_clone_of_done_outlives_its_context() {
    let (root, canceller) = Context::background().with_cancel();
    let done = root.with_timeout(AGES).done().clone();
    assert!(done.is_empty());
    canceller.cancel();
    assert_eq!(done.try_recv(), Ok(()));
}

#[test]
fn the_earliest_deadline_counts_and_brings_its_cause() {
    let at = Instant::now() + BRIEF;
    let far = Context::background().with_timeout_cause(Duration::MAX, "far");
    let near = far.with_deadline_cause(at, "near");
    let (below, _canceller) = near.with_timeout_cause(AGES, "later").with_cancel();
    assert_eq!(below.deadline(), Some(at));
    below.wait();
    assert!(Instant::now() >= at);
    assert_eq!(ending(&below), Some((true, "near".into())));
    assert_eq!(ending(&near), Some((true, "near".into())));
    assert_eq!(ending(&far), None);
}

#[test]
fn a_deadline_that_nobody_saw_pass_beats_a_later_cancellation() {
    explored(|| {
        let (root, canceller) = Context::background().with_cancel();
        let child = root.with_timeout(BRIEF);
        gmp::sleep(BRIEF);
        canceller.cancel();
        assert_eq!(ending(&child), Some((true, String::new())));
        assert_eq!(ending(&root), Some((false, String::new())));
    });
}

#[test]
fn a_child_made_after_the_deadline_agrees_with_its_cancelled_parent() {
    explored(|| {
        let limited = Context::background().with_timeout(10 * BRIEF);
        let (parent, canceller) = limited.with_cancel();
        canceller.cancel_with("early");
        limited.wait();
        assert_eq!(ending(&parent.with_cancel().0), ending(&parent));
    });
}

#[test]
fn the_error_survives_a_trip_through_io_error() {
    let (context, canceller) = Context::background().with_cancel();
    canceller.cancel_with(io::Error::from(ErrorKind::StorageFull));
    let error = io::Error::from(context.wait());
    assert_eq!(error.kind(), ErrorKind::Other);
    let cancelled = error.downcast::<Cancelled>().unwrap();
    let cause = cancelled.source().unwrap().downcast_ref::<io::Error>();
    assert_eq!(cause.unwrap().kind(), ErrorKind::StorageFull);

    let expired = Context::background().with_timeout(Duration::ZERO);
    assert_eq!(io::Error::from(expired.wait()).kind(), ErrorKind::TimedOut);
}

#[test]
fn no_child_that_is_made_during_a_cancellation_misses_it() {
    everywhere(|| {
        for _ in 0..30 {
            let (root, canceller) = Context::background().with_cancel();
            let (started, start) = gmp::chan::bounded(0);
            let maker = gmp::spawn(move || {
                started.send(()).unwrap();
                let children = (0..100).map(|_| root.with_timeout(AGES).with_cancel());
                let kept = Vec::from_iter(children.step_by(2));
                kept.iter().all(|(child, _)| !child.wait().is_timeout())
            });
            start.recv().unwrap();
            canceller.cancel();
            assert!(maker.join().unwrap());
        }
    });
}

#[test]
fn a_deep_chain_is_cancelled_and_dropped_on_a_small_stack() {
    let chain = |root: &Context| {
        let end = Instant::now() + AGES;
        let deadlines = (0..50_000).map(|depth| end - Duration::from_nanos(depth));
        deadlines.fold(root.clone(), |parent, at| parent.with_deadline(at))
    };
    alone(move || {
        let runtime = gmp::Builder::new().stack_size(64 << 10).build().unwrap();
        runtime.run(move || {
            let (root, canceller) = Context::background().with_cancel();
            drop(chain(&root));
            let leaf = chain(&root);
            canceller.cancel_with("from the top");
            assert_eq!(ending(&leaf), Some((false, "from the top".into())));
        });
    });
}

#[test]
fn values_reach_descendants_and_outlast_the_cancellation() {
    let (root, canceller) = Context::background().with_value(1_u8).with_cancel();
    let child = root.with_value("text").with_timeout(AGES).with_value(2_u8);
    let detached = child.without_cancel();
    canceller.cancel();
    assert_eq!((root.value(), root.value::<&str>()), (Some(&1_u8), None));
    for context in [&child, &child.with_cancel().0, &detached] {
        assert_eq!(context.value(), Some(&2_u8));
        assert_eq!(context.value(), Some(&"text"));
    }
    assert!(ending(&child).is_some());
    assert_eq!((ending(&detached), detached.deadline()), (None, None));
}
