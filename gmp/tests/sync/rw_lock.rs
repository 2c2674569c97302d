use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use gmp::sync::{Barrier, Mutex, RwLock, RwLockUpgradableReadGuard, RwLockWriteGuard};

use crate::common::everywhere;
use crate::placement::in_every_placement;
use crate::{SHORT, leak, parked};

#[test]
fn readers_are_inside_together() {
    in_every_placement(|placement| {
        let (lock, all_inside) = (RwLock::new(7), Barrier::new(4));
        let seen = placement.run(4, |_| {
            let value = lock.read();
            all_inside.wait();
            *value
        });
        assert_eq!(seen, [7; 4]);
    });
}

#[test]
fn a_waiting_writer_stops_new_readers_and_they_go_before_the_next_writer() {
    everywhere(|| {
        let (lock, order) = (leak(RwLock::new(())), leak(Mutex::new(String::new())));
        let write = |name| {
            parked(gmp::spawn(move || {
                let _held = lock.write();
                order.lock().push(name);
            }))
        };
        let read = || {
            parked(gmp::spawn(move || {
                let _held = lock.read();
                order.lock().push('r');
            }))
        };
        let first = lock.read();
        let waiters = [write('A'), write('B'), read(), read()];
        assert!(lock.try_read().is_none() && !lock.is_locked_exclusive());
        drop(lock.read_recursive());
        drop(first);
        waiters.into_iter().for_each(|w| w.join().unwrap());
        assert_eq!(*order.lock(), "ArrB");
    });
}

#[test]
fn neither_side_starves_under_a_stream_of_the_other() {
    for writers_stream in [false, true] {
        in_every_placement(|placement| {
            let (lock, is_over) = (RwLock::new(()), AtomicBool::new(false));
            let hold = |writes: bool| {
                let _held = (writes.then(|| lock.write()), (!writes).then(|| lock.read()));
                gmp::sleep(Duration::from_micros(100));
            };
            placement.run(4, |party| {
                if party == 3 {
                    (0..5).for_each(|_| hold(!writers_stream));
                    is_over.store(true, SeqCst);
                }
                while !is_over.load(SeqCst) {
                    hold(writers_stream);
                }
            });
            assert!(!lock.is_locked());
        });
    }
}

#[test]
fn a_writer_that_times_out_lets_in_the_readers_that_it_stopped() {
    in_every_placement(|placement| {
        let lock = RwLock::new(());
        let _first = lock.read();
        let is_over = AtomicBool::new(false);
        placement.run(3, |party| {
            if party == 0 {
                let start = Instant::now();
                assert!(lock.try_write_for(SHORT).is_none());
                assert!(start.elapsed() >= SHORT);
                is_over.store(true, SeqCst);
            }
            while !is_over.load(SeqCst) {
                drop(lock.read());
                gmp::yield_now();
            }
        });
        assert!(lock.try_read().is_some() && lock.try_upgradable_read().is_some());
    });
}

#[test]
fn an_upgrade_waits_for_readers_and_lets_no_writer_between() {
    everywhere(|| {
        let lock = leak(RwLock::new(String::new()));
        let (reader, upgradable) = (lock.read(), lock.upgradable_read());
        let writer = parked(gmp::spawn(|| lock.write().push('w')));
        let upgradable = RwLockUpgradableReadGuard::try_upgrade_for(upgradable, SHORT).unwrap_err();
        parked(gmp::spawn(|| {
            RwLockUpgradableReadGuard::upgrade(upgradable).push('u')
        }));
        drop(reader);
        writer.join().unwrap();
        assert_eq!(*lock.read(), "uw");
    });
}

#[test]
fn a_downgrade_admits_readers_and_lets_no_writer_between() {
    everywhere(|| {
        let lock = leak(RwLock::new(0));
        let mut held = lock.write();
        let writer = parked(gmp::spawn(|| *lock.write() = 2));
        let reader = parked(gmp::spawn(|| *lock.read()));
        *held = 1;
        let held = RwLockWriteGuard::downgrade(held);
        assert_eq!((reader.join().unwrap(), *held), (1, 1));
        drop(held);
        writer.join().unwrap();
        assert_eq!(*lock.read(), 2);
    });
}
