use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use gmp::sync::{Condvar, Mutex};
use gmp::wait::Waker;

use crate::common::everywhere;
use crate::placement::in_every_placement;
use crate::{SHORT, leak, parked};

#[test]
fn a_bounded_queue_built_on_it_loses_no_notification() {
    in_every_placement(|placement| {
        let queue = Mutex::new(VecDeque::new());
        let (has_room, has_items) = (Condvar::new(), Condvar::new());
        let produce = |item| {
            let mut queue = queue.lock();
            has_room.wait_while(&mut queue, |queue| queue.len() == 2);
            queue.push_back(item);
            has_items.notify_one();
            0
        };
        let consume = |_| {
            let mut queue = queue.lock();
            has_items.wait_while(&mut queue, |queue| queue.is_empty());
            has_room.notify_one();
            queue.pop_front().unwrap()
        };
        let sums = placement.run(4, |party| match party {
            0 | 1 => (1..=100).map(produce).sum::<u32>(),
            _ => (1..=100).map(consume).sum(),
        });
        assert_eq!(sums.iter().sum::<u32>(), 2 * 5_050);
    });
}

#[test]
fn waiters_are_notified_in_order_and_nothing_else_ends_their_wait() {
    everywhere(|| {
        let (wakers, changed) = (leak(Mutex::new(Vec::new())), leak(Condvar::new()));
        assert!(!changed.notify_one());
        let [first, second, third] = [(); 3].map(|()| {
            parked(gmp::spawn(|| {
                let mut wakers = wakers.lock();
                wakers.push(Waker::current());
                changed.wait(&mut wakers);
            }))
        });
        wakers.lock().drain(..).for_each(Waker::wake);
        assert!(changed.notify_one());
        first.join().unwrap();
        let rest = [second, third].map(parked);
        assert_eq!(changed.notify_all(), 2);
        rest.into_iter().for_each(|w| w.join().unwrap());
    });
}

#[test]
fn a_timeout_returns_with_the_mutex_and_leaves_no_waiter() {
    in_every_placement(|placement| {
        let (lock, changed) = (Mutex::new(0), Condvar::new());
        placement.run(3, |_| {
            let (start, mut held) = (Instant::now(), lock.lock());
            assert!(changed.wait_for(&mut held, SHORT).timed_out());
            assert!(start.elapsed() >= SHORT && lock.is_locked());
            *held += 1;
        });
        assert_eq!((changed.notify_all(), lock.into_inner()), (0, 3));
    });
}

#[test]
fn steady_notifications_do_not_put_off_a_deadline() {
    in_every_placement(|placement| {
        let (lock, changed, is_over) = (Mutex::new(()), Condvar::new(), AtomicBool::new(false));
        placement.run(2, |party| {
            if party == 0 {
                let result = changed.wait_while_for(&mut lock.lock(), |()| true, SHORT);
                is_over.store(true, SeqCst);
                assert!(result.timed_out());
            }
            while !is_over.load(SeqCst) {
                changed.notify_all();
                gmp::yield_now();
            }
        });
    });
}
