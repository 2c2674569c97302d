//! A cancelled wait for a lock takes nothing from the other waiters. `waits` has each kind's end.

use std::sync::Arc;
use std::time::{Duration, Instant};

use gmp::context::Context;
use gmp::sync::{Condvar, FairMutex, Mutex, MutexGuard, RwLock, Semaphore, WaitGroup};

use crate::common::{each_setup, everywhere, join_all};
use crate::{AGES, BRIEF, waiting};

/// Runs `test` where a goroutine that it wakes cannot run until it waits itself.
fn on_one_p(test: fn()) {
    each_setup(|setup| setup.unmonitored(1).run(test));
}

#[test]
fn an_ended_context_takes_no_free_lock_but_sees_what_is_done() {
    let ended = Context::background().with_timeout(Duration::ZERO);
    let (mutex, lock, semaphore) = (Mutex::new(()), RwLock::new(()), Semaphore::new(1));
    assert!(ended.lock(&mutex).is_err() && ended.lock_fair(&FairMutex::new(())).is_err());
    assert!(ended.read(&lock).is_err() && ended.write(&lock).is_err());
    assert!(ended.upgradable_read(&lock).is_err() && ended.acquire(&semaphore).is_err());
    assert!(!mutex.is_locked() && !lock.is_locked() && semaphore.available_permits() == 1);

    ended.wait_group(&WaitGroup::new()).unwrap();
    let condvar = Condvar::new();
    ended
        .wait_while(&condvar, &mut mutex.lock(), |_| false)
        .unwrap();
}

#[test]
fn under_a_live_context_each_guard_holds_its_lock_until_it_is_dropped() {
    let live = Context::background().with_timeout(AGES);
    let (fair, lock) = (FairMutex::new(()), RwLock::new(()));
    let others = || {
        [
            lock.try_read().is_some(),
            lock.try_upgradable_read().is_some(),
        ]
    };
    assert_eq!(
        live.read(&lock).map(|_held| others()).unwrap(),
        [true, true]
    );
    assert_eq!(
        live.upgradable_read(&lock).map(|_held| others()).unwrap(),
        [true, false]
    );
    assert_eq!(
        live.write(&lock).map(|_held| others()).unwrap(),
        [false, false]
    );
    assert!(live.lock_fair(&fair).map(|_held| fair.is_locked()).unwrap());
    assert!(!lock.is_locked() && !fair.is_locked());

    let semaphore = Arc::new(Semaphore::new(3));
    let two = live.acquire_many_owned(semaphore.clone(), 2).unwrap();
    let third = semaphore.clone().try_acquire_owned_for(AGES).unwrap();
    let deadline = Instant::now() + BRIEF;
    assert!(
        semaphore
            .clone()
            .try_acquire_owned_until(deadline)
            .is_none()
    );
    assert!(Instant::now() >= deadline);
    drop((two, third));
    assert_eq!(semaphore.available_permits(), 3);
}

#[test]
fn a_waiter_that_was_served_keeps_what_it_got_though_its_context_has_ended() {
    on_one_p(|| {
        let (context, canceller) = Context::background().with_cancel();
        let shared = Arc::new((context, Mutex::new(()), Semaphore::new(0), WaitGroup::new()));
        let (_, mutex, semaphore, group) = &*shared;
        let held = mutex.lock();
        group.add(1);
        let [a, b, c] = [(); 3].map(|()| shared.clone());
        let waiters = [
            waiting(move || a.0.lock(&a.1).is_ok()),
            waiting(move || b.0.acquire(&b.2).is_ok()),
            waiting(move || c.0.wait_group(&c.3).is_ok()),
        ];
        MutexGuard::unlock_fair(held);
        semaphore.add_permits(1);
        group.done();
        canceller.cancel();
        assert_eq!(join_all(waiters), [true; 3]);
        assert!(!mutex.is_locked() && semaphore.available_permits() == 1);
    });
}

#[test]
fn a_notification_is_either_reported_or_left_for_the_next_waiter() {
    on_one_p(|| {
        for is_notified_in_time in [true, false] {
            let (context, canceller) = Context::background().with_cancel();
            let shared = Arc::new((Mutex::new(()), Condvar::new()));
            let [a, b] = [(); 2].map(|()| shared.clone());
            let first = waiting(move || context.wait_notified(&a.1, &mut a.0.lock()).is_ok());
            let second = waiting(move || b.1.wait(&mut b.0.lock()));
            canceller.cancel();
            if is_notified_in_time {
                assert!(shared.1.notify_one());
            }
            assert_eq!(first.join().unwrap(), is_notified_in_time);
            assert_eq!(shared.1.notify_all(), 1);
            second.join().unwrap();
        }
    });
}

#[test]
fn a_condition_that_is_met_counts_before_the_context() {
    on_one_p(|| {
        let (context, canceller) = Context::background().with_cancel();
        let is_busy = Arc::new(Mutex::new(true));
        let shared = is_busy.clone();
        let waiter = waiting(move || {
            context.wait_while(&Condvar::new(), &mut shared.lock(), |is_busy| *is_busy)
        });
        *is_busy.lock() = false;
        canceller.cancel();
        waiter.join().unwrap().unwrap();
    });
}

#[test]
fn a_cancelled_waiter_lets_in_those_that_it_held_up() {
    everywhere(|| {
        let (context, canceller) = Context::background().with_cancel();
        let shared = Arc::new((context, RwLock::new(()), Semaphore::new(1)));
        let _reading = shared.1.read();
        let [a, b, c, d] = [(); 4].map(|()| shared.clone());
        let waiters = [
            waiting(move || a.0.write(&a.1).is_err()),
            waiting(move || b.1.try_read_for(AGES).is_some()),
            waiting(move || c.0.acquire_many(&c.2, 2).is_err()),
            waiting(move || d.2.try_acquire_for(AGES).is_some()),
        ];
        canceller.cancel();
        assert_eq!(join_all(waiters), [true; 4]);
    });
}

#[test]
fn hasty_waiters_strand_no_patient_one_and_lose_no_permit() {
    everywhere(|| {
        let (total, semaphore) = (Mutex::new(0), Semaphore::new(2));
        let work = |is_hasty: bool| {
            let attempts = (0..100).filter_map(|n| {
                let timeout = if is_hasty {
                    Duration::from_micros(n)
                } else {
                    AGES
                };
                let context = Context::background().with_timeout(timeout);
                let _permit = context.acquire(&semaphore).ok()?;
                let mut total = context.lock(&total).ok()?;
                let before = *total;
                gmp::yield_now();
                *total = before + 1;
                Some(())
            });
            attempts.count()
        };
        let counts = gmp::scope(|scope| {
            let workers = [false, false, true, true, true].map(|h| scope.spawn(move || work(h)));
            workers.map(|worker| worker.join().unwrap())
        });
        assert_eq!(counts[..2], [100, 100]);
        assert_eq!(*total.try_lock().unwrap(), counts.iter().sum::<usize>());
        assert_eq!(semaphore.available_permits(), 2);
    });
}

#[test]
fn a_dump_places_a_cancellable_wait_at_its_call() {
    let runtime = gmp::Builder::new().build().unwrap();
    let line = line!() + 1;
    runtime.spawn(|| Context::background().acquire(&Semaphore::new(0)).is_ok());
    crate::common::until(|| runtime.metrics().goroutines.waiting == 1);
    let wait = runtime.dump().groups[0].wait.unwrap();
    let found = (wait.reason, wait.place.file(), wait.place.line());
    assert_eq!(found, ("semaphore", file!(), line));
}
