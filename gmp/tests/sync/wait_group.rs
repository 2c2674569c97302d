use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use gmp::sync::WaitGroup;

use crate::common::everywhere;
use crate::placement::in_every_placement;
use crate::{CountsDrop, SHORT, fail, leak, panic_of, parked};

#[test]
fn every_waiter_sees_all_the_work() {
    in_every_placement(|placement| {
        let (group, work) = (WaitGroup::new(), AtomicUsize::new(0));
        group.add(6);
        let seen = placement.run(6, |_| {
            work.fetch_add(1, SeqCst);
            group.done();
            group.wait();
            work.load(SeqCst)
        });
        assert_eq!(seen, [6; 6]);
    });
}

#[test]
fn a_waiter_is_released_even_if_the_group_is_used_again_at_once() {
    everywhere(|| {
        let group = leak(WaitGroup::new());
        group.add(1);
        let waiter = parked(gmp::spawn(|| group.wait()));
        group.done();
        group.add(1);
        waiter.join().unwrap();
        let start = Instant::now();
        assert!(!group.wait_for(SHORT) && start.elapsed() >= SHORT);
        group.done();
        assert!(group.wait_until(start));
    });
}

#[test]
fn a_goroutine_that_panics_counts_until_its_captures_are_dropped() {
    everywhere(|| {
        let (group, drops) = (Arc::new(WaitGroup::new()), leak(AtomicUsize::new(0)));
        let captured = CountsDrop(drops);
        group.spawn(move || {
            let _captured = &captured;
            gmp::sleep(SHORT);
            fail::<()>();
        });
        group.wait();
        assert_eq!(drops.load(SeqCst), 1);
    });
}

#[test]
fn misuse_panics_and_leaves_the_count_alone() {
    let group = Arc::new(WaitGroup::new());
    assert!(panic_of(|| group.done()).contains("without a matching `add`"));
    assert!(panic_of(|| group.add(usize::MAX)).contains("overflowed"));
    assert!(panic_of(|| group.spawn(|| ())).contains("runtime"));
    assert_eq!(group.count(), 0);
}
