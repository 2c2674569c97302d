//! Tasks go by the virtual clock, and by the test's schedule.

use std::collections::BTreeSet;
use std::future::pending;
use std::sync::Mutex;

use gmp::chan::unbounded;
use gmp::spawn_async;
use gmp::task::{sleep, timeout, yield_now};

use super::{HOUR, SECOND, builders, run, time_of};

#[test]
fn async_sleeps_and_timeouts_take_exactly_their_virtual_time() {
    run(|| {
        let wait = || async {
            sleep(HOUR).await;
            assert!(timeout(SECOND, sleep(HOUR)).await.is_err());
            assert!(timeout(HOUR, sleep(SECOND)).await.is_ok());
        };
        let expected = HOUR + 2 * SECOND;
        assert_eq!(time_of(|| spawn_async(wait()).join().unwrap()), expected);
        assert_eq!(time_of(|| gmp::block_on(wait())), expected);
    });
}

#[test]
fn a_task_that_is_aborted_and_not_joined_fails_no_test() {
    run(|| {
        let task = spawn_async(pending::<()>());
        gmp::sleep(SECOND);
        task.abort();
    });
}

#[test]
fn seeds_vary_the_order_of_polls_and_each_repeats_its_own() {
    static ORDER: Mutex<Vec<u8>> = Mutex::new(Vec::new());
    let race = || {
        let (sender, receiver) = unbounded();
        for name in 0..2 {
            let sender = sender.clone();
            spawn_async(async move {
                for _ in 0..2 {
                    sender.send_async(name).await.unwrap();
                    yield_now().await;
                }
            });
        }
        drop(sender);
        *ORDER.lock().unwrap() = Vec::from_iter(receiver);
    };
    for builder in builders() {
        let order = |seed| {
            builder.run_seeded(seed, race);
            ORDER.lock().unwrap().clone()
        };
        let orders = Vec::from_iter((0..20).map(order));
        assert_eq!(orders, Vec::from_iter((0..20).map(order)));
        assert!(BTreeSet::from_iter(orders).len() > 2);
    }
}
