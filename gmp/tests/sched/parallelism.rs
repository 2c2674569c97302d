//! No goroutine waits beside an idle P. There is no monitor here, so one that did would wait for ever.

use std::collections::HashSet;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use gmp::net::UdpSocket;
use gmp::policy::PeerOrder;

use crate::common::{Count, PolicyName, each_setup, join_all};
use crate::until_parked;

const PROCS: usize = 4;

fn meet(arrivals: &Count, parties: usize) {
    arrivals.add();
    arrivals.spin_until(parties);
}

/// Each round begins at another point of the threads' way to sleep.
fn meet_on_every_p() {
    for round in 0..20 {
        thread::sleep(Duration::from_micros(round * round));
        let arrivals = Count::default();
        let others = [(); PROCS - 1].map(|()| gmp::spawn(arrivals.lend(|a| meet(a, PROCS))));
        meet(&arrivals, PROCS);
        join_all(others);
    }
}

#[test]
fn as_many_goroutines_as_ps_can_busy_wait_for_each_other() {
    each_setup(|setup| setup.unmonitored(PROCS).run(meet_on_every_p));
}

#[test]
fn a_thread_that_waits_in_the_poller_is_fetched_for_the_last_p() {
    each_setup(|setup| {
        let runtime = setup.unmonitored(PROCS);
        let listener = runtime.spawn(|| UdpSocket::bind("127.0.0.1:0")?.recv_from(&mut [0]));
        until_parked(&listener);
        runtime.run(meet_on_every_p);
    });
}

#[test]
fn goroutines_that_are_woken_together_spread_over_the_ps() {
    each_setup(|setup| {
        let runtime = setup.unmonitored(PROCS);
        for _ in 0..10 {
            let (gate, opened) = gmp::chan::bounded::<()>(0);
            let arrivals = Count::default();
            let waiters = [(); PROCS].map(|()| {
                let opened = opened.clone();
                runtime.spawn(arrivals.lend(move |arrivals| {
                    opened.recv().unwrap_err();
                    meet(arrivals, PROCS);
                }))
            });
            waiters.iter().for_each(until_parked);
            runtime.run(|| drop(gate));
            join_all(waiters);
        }
    });
}

#[test]
fn work_from_outside_is_never_slept_through() {
    each_setup(|setup| {
        let runtime = setup.unmonitored(2);
        for round in 0..300 {
            (0..round * 10).for_each(|_| std::hint::spin_loop());
            assert_eq!(runtime.run(move || round), round);
        }
    });
}

#[test]
fn every_goroutine_runs_once_however_full_its_queue_was() {
    each_setup(|setup| {
        setup.unmonitored(2).run(|| {
            for length in [1, 2, 127, 128, 129, 255, 256, 257, 258, 600] {
                let (ran, results) = gmp::chan::unbounded();
                for index in 0..length {
                    let ran = ran.clone();
                    gmp::spawn(move || ran.send(index).unwrap());
                }
                drop(ran);
                let mut results: Vec<_> = results.iter().collect();
                results.sort_unstable();
                assert_eq!(results, Vec::from_iter(0..length));
            }
        });
    });
}

#[test]
fn a_thief_empties_a_busy_p_by_halves() {
    const QUEUED: usize = 64;
    each_setup(|setup| {
        let runtime = Arc::new(setup.unmonitored(2));
        let (own, stage) = (Arc::clone(&runtime), Count::default());
        runtime.spawn(stage.lend(|stage| meet(stage, 2)));
        stage.spin_until(1);
        let steals = runtime.run(move || {
            let (ran, before) = (Count::default(), own.counters().steals);
            // One more, for runnext.
            (0..=QUEUED).for_each(|_| _ = gmp::spawn(ran.lend(Count::add)));
            stage.add();
            ran.spin_until(QUEUED + 1);
            own.counters().steals - before
        });
        let halvings = u64::from(QUEUED.ilog2()) + 1;
        // The busy P is also a stalled one. So a thief whose Gs are slow, as in threads mode, takes
        // a single G from it in up to one search of four. Taking all singly would be 65 steals.
        let expected = halvings + 1..=halvings + 1 + QUEUED as u64 / 4;
        match setup.policy {
            PolicyName::GlobalFifo => assert_eq!(steals, 0),
            _ => assert!(expected.contains(&steals), "{steals} steals"),
        }
    });
}

#[test]
fn a_thief_meets_every_other_p_once_in_varying_orders() {
    let mut random = fastrand::Rng::with_seed(61);
    for count in 1..=64 {
        let own = random.usize(..count);
        let orders = (0..50).map(|_| Vec::from_iter(PeerOrder::new(own, count, random.u64(..))));
        let orders = HashSet::<_>::from_iter(orders);
        assert!(count < 3 || orders.len() > 1);
        for mut order in orders {
            order.sort_unstable();
            assert_eq!(order, Vec::from_iter((0..count).filter(|&p| p != own)));
        }
    }
}
