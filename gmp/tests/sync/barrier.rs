use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use gmp::sync::Barrier;

use crate::placement::in_every_placement;

#[test]
fn rounds_do_not_mix_and_each_has_one_leader() {
    const PARTIES: usize = 5;
    in_every_placement(|placement| {
        let (barrier, arrivals) = (Barrier::new(PARTIES), AtomicUsize::new(0));
        let leads = |&round: &usize| {
            arrivals.fetch_add(1, SeqCst);
            let is_leader = barrier.wait().is_leader();
            assert_eq!(arrivals.load(SeqCst) / PARTIES, round + 1);
            is_leader
        };
        let led = placement.run(PARTIES, |_| Vec::from_iter((0..40).filter(leads)));
        let mut rounds = led.concat();
        rounds.sort();
        assert_eq!(rounds, Vec::from_iter(0..40));
    });
}

#[test]
fn a_barrier_for_one_or_none_holds_nobody_back() {
    assert!(Barrier::new(0).wait().is_leader() && Barrier::new(1).wait().is_leader());
}
