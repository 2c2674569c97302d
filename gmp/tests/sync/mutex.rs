use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use gmp::Builder;
use gmp::sync::{Mutex, MutexGuard};

use crate::common::{each_setup, everywhere, everywhere_on, watched};
use crate::placement::in_every_placement;
use crate::{SHORT, leak, panic_of, parked};

#[test]
fn it_excludes_others_even_while_its_holder_yields() {
    in_every_placement(|placement| {
        let total = Mutex::new(0);
        placement.run(6, |_| {
            for step in 0..500 {
                let mut total = total.lock();
                let seen = *total;
                if step % 50 == 0 {
                    gmp::yield_now();
                }
                *total = seen + 1;
            }
        });
        assert_eq!(total.into_inner(), 3_000);
    });
}

#[test]
fn a_waiter_leaves_its_p_to_the_holder() {
    each_setup(|setup| {
        let runtime = setup.build(|builder| builder.procs(1).no_monitor());
        runtime.run(|| {
            let lock = leak(Mutex::new(0));
            let mut held = lock.lock();
            let waiter = parked(gmp::spawn(|| *lock.lock()));
            *held = 7;
            drop(held);
            assert_eq!(waiter.join().unwrap(), 7);
        });
    });
}

#[test]
fn waiters_get_it_in_the_order_in_which_they_came() {
    everywhere(|| {
        let order = leak(Mutex::new(Vec::new()));
        let held = order.lock();
        let waiters =
            Vec::from_iter((0..8).map(|n| parked(gmp::spawn(move || order.lock().push(n)))));
        drop(held);
        waiters.into_iter().for_each(|w| w.join().unwrap());
        assert_eq!(*order.lock(), Vec::from_iter(0..8));
    });
}

/// Go's `TestMutexFairness`.
#[test]
fn a_greedy_locker_cannot_shut_out_another() {
    in_every_placement(|placement| {
        let (lock, is_over) = (Mutex::new(0), AtomicBool::new(false));
        placement.run(2, |party| {
            if party == 0 {
                while !is_over.load(SeqCst) {
                    let _held = lock.lock();
                    gmp::sleep(Duration::from_micros(100));
                }
            } else {
                for _ in 0..10 {
                    gmp::sleep(Duration::from_micros(100));
                    *lock.lock() += 1;
                }
                is_over.store(true, SeqCst);
            }
        });
        assert_eq!(lock.into_inner(), 10);
    });
}

/// With one P and no monitor, the waiter runs only while the first goroutine waits.
#[test]
fn a_waiter_is_overtaken_until_it_starves_and_is_then_handed_the_lock() {
    each_setup(|setup| {
        let runtime = setup.build(|builder| builder.procs(1).no_monitor());
        runtime.run(|| {
            let lock = leak(Mutex::new(false));
            let held = lock.lock();
            let waiter = parked(gmp::spawn(|| *lock.lock() = true));
            gmp::sleep(SHORT);
            drop(held);
            let held = lock.try_lock().expect("the waiter has not lost yet");
            let waiter = parked(waiter);
            drop(held);
            assert!(lock.try_lock().is_none(), "the starving waiter owns it");
            waiter.join().unwrap();
            assert!(*lock.try_lock().expect("starvation ends with the list"));
        });
    });
}

/// Go's `TestSemaHandoff`.
#[test]
fn after_a_hand_off_the_waiter_runs_before_older_work() {
    let runtime = Builder::new().procs(1).no_monitor().build().unwrap();
    let trial = || {
        let (lock, order) = (leak(Mutex::new(())), leak(Mutex::new(Vec::new())));
        let held = lock.lock();
        let waiter = parked(gmp::spawn(|| {
            let _held = lock.lock();
            order.lock().push("waiter");
        }));
        let other = gmp::spawn(|| order.lock().push("other"));
        MutexGuard::unlock_fair(held);
        waiter.join().unwrap();
        other.join().unwrap();
        order.lock()[0] == "waiter"
    };
    let firsts = watched("hand-offs", || {
        runtime.run(move || (0..90).filter(|_| trial()).count())
    });
    assert!(firsts >= 60, "{firsts} of 90");
}

#[test]
fn bump_lets_a_waiter_in() {
    everywhere(|| {
        let lock = leak(Mutex::new(1));
        let mut held = lock.lock();
        parked(gmp::spawn(|| *lock.lock() += 1));
        MutexGuard::bump(&mut held);
        assert_eq!(*held, 2);
    });
}

#[test]
fn a_timed_lock_waits_its_time_and_leaves_no_trace() {
    in_every_placement(|placement| {
        let lock = Mutex::new(());
        let held = lock.lock();
        placement.run(3, |_| {
            let start = Instant::now();
            assert!(lock.try_lock().is_none() && lock.try_lock_until(start).is_none());
            assert!(lock.try_lock_for(SHORT).is_none());
            assert!(start.elapsed() >= SHORT);
        });
        MutexGuard::unlock_fair(held);
        assert!(!lock.is_locked());
        assert!(lock.try_lock_until(Instant::now()).is_some());
    });
}

#[test]
fn an_endless_timeout_waits_for_the_lock() {
    everywhere_on(1, || {
        let lock = leak(Mutex::new(()));
        let held = lock.lock();
        let waiter = parked(gmp::spawn(|| lock.try_lock_for(Duration::MAX).is_some()));
        drop(held);
        assert!(waiter.join().unwrap());
    });
}

#[test]
fn a_guard_can_be_dropped_by_another_goroutine() {
    everywhere(|| {
        let pair = leak(Mutex::new((0, 0)));
        let mut second = MutexGuard::map(pair.lock(), |pair| &mut pair.1);
        gmp::spawn(move || *second = 5);
        assert_eq!(*pair.lock(), (0, 5));
    });
}

#[test]
fn a_panic_unlocks_and_does_not_poison() {
    static LOCK: Mutex<u8> = Mutex::new(0);
    panic_of(|| {
        let mut held = LOCK.lock();
        *held = 1;
        panic!("under the lock");
    });
    assert_eq!(LOCK.try_lock().as_deref(), Some(&1));
}
