use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use gmp::sync::Semaphore;

use crate::common::everywhere;
use crate::placement::in_every_placement;
use crate::{SHORT, leak, panic_of, parked};

#[test]
fn one_who_wants_many_is_not_overtaken() {
    everywhere(|| {
        let semaphore = leak(Semaphore::new(2));
        let many = parked(gmp::spawn(|| semaphore.acquire_many(3)));
        let one = parked(gmp::spawn(|| drop(semaphore.acquire())));
        assert!(semaphore.try_acquire().is_none());
        semaphore.add_permits(1);
        let permits = many.join().unwrap();
        assert!(!one.is_finished());
        drop(permits);
        one.join().unwrap();
        assert_eq!(semaphore.available_permits(), 3);
    });
}

#[test]
fn one_who_times_out_lets_through_those_behind() {
    in_every_placement(|placement| {
        let (semaphore, timed_out) = (Semaphore::new(2), AtomicUsize::new(0));
        placement.run(3, |party| {
            if party == 0 {
                let start = Instant::now();
                assert!(semaphore.try_acquire_many_for(3, SHORT).is_none());
                assert!(start.elapsed() >= SHORT);
                timed_out.store(1, SeqCst);
            }
            while timed_out.load(SeqCst) == 0 {
                drop(semaphore.acquire());
                gmp::yield_now();
            }
        });
        assert!(semaphore.try_acquire_many(2).is_some());
    });
}

#[test]
fn an_owned_permit_goes_back_from_anywhere_unless_it_is_forgotten() {
    everywhere(|| {
        let semaphore = Arc::new(Semaphore::new(3));
        let two = Arc::clone(&semaphore).acquire_many_owned(2);
        Arc::clone(&semaphore).acquire_owned().forget();
        assert!(Arc::clone(&semaphore).try_acquire_owned().is_none());
        gmp::spawn(|| drop(two)).join().unwrap();
        assert_eq!(semaphore.available_permits(), 2);
    });
}

#[test]
fn more_than_the_limit_is_refused_and_changes_nothing() {
    const MAX: usize = Semaphore::MAX_PERMITS;
    let semaphore = Semaphore::new(MAX);
    let held = semaphore.acquire();
    assert!(panic_of(|| semaphore.add_permits(1)).contains("MAX_PERMITS"));
    assert!(panic_of(|| semaphore.acquire_many(MAX + 1)).contains("MAX_PERMITS"));
    assert!(panic_of(|| Semaphore::new(MAX + 1)).contains("MAX_PERMITS"));
    held.forget();
    semaphore.add_permits(1);
    assert_eq!(semaphore.available_permits(), MAX);
}
