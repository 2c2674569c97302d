//! A waiter that a shutdown leaks takes nothing: the next use of its lock passes over it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use gmp::State;
use gmp::sync::{
    Barrier, Condvar, FairMutex, Mutex, MutexGuard, Once, ReentrantMutex, RwLock,
    RwLockUpgradableReadGuard, Semaphore, WaitGroup,
};

use crate::common::{Setup, each_setup, until};
use crate::{SHORT, leak, parked};

/// Leaks two goroutines inside `wait`, so that passing over one is not enough.
fn leak_waiters(setup: Setup, wait: impl Fn() + Copy + Send + 'static) {
    leak_some(setup, 2, wait);
}

fn leak_some(setup: Setup, count: usize, wait: impl Fn() + Copy + Send + 'static) {
    let doomed = setup.with_procs(1);
    for _ in 0..count {
        parked(doomed.spawn(wait));
    }
    assert_eq!(doomed.shutdown_leaking(), Some(count));
}

/// Leaks goroutines that `wait`, and has a live one wait behind them. `serve` must reach that one.
fn serves_the_next(setup: Setup, wait: impl Fn() + Copy + Send + 'static, serve: impl FnOnce()) {
    leak_waiters(setup, wait);
    let lasting = setup.with_procs(1);
    let next = parked(lasting.spawn(wait));
    serve();
    next.join().unwrap();
}

#[test]
fn a_worker_that_swallows_the_shutdown_does_not_block_its_mutex() {
    static LOCK: Mutex<()> = Mutex::new(());
    each_setup(|setup| {
        let doomed = setup.build(|builder| builder.shutdown_grace(10 * SHORT));
        let held = LOCK.lock();
        let rounds = leak(AtomicUsize::new(0));
        let worker = parked(doomed.spawn(move || {
            while rounds.fetch_add(1, SeqCst) < 2 {
                let _ = catch_unwind(AssertUnwindSafe(|| drop(LOCK.lock())));
            }
        }));
        assert_eq!(doomed.shutdown(), Some(1));
        // On a slow machine the grace may end before the worker has got back to its wait.
        until(|| worker.state() != State::Running);
        let lasting = setup.with_procs(1);
        let next = parked(lasting.spawn(|| drop(LOCK.lock())));
        drop(held);
        next.join().unwrap();
        assert!(!LOCK.is_locked());
    });
}

#[test]
fn each_mutex_goes_to_the_next_waiter() {
    each_setup(|setup| {
        for unlock in [drop, MutexGuard::unlock_fair] {
            let lock = leak(Mutex::new(()));
            let held = lock.lock();
            serves_the_next(setup, || drop(lock.lock()), || unlock(held));
            assert!(!lock.is_locked());
        }
        let (fair, reentrant) = (leak(FairMutex::new(())), leak(ReentrantMutex::new(())));
        let held = (fair.lock(), reentrant.lock());
        serves_the_next(setup, || drop(fair.lock()), || drop(held.0));
        serves_the_next(setup, || drop(reentrant.lock()), || drop(held.1));
        assert!(!fair.is_locked() && !reentrant.is_locked());
    });
}

#[test]
fn a_fair_unlock_with_only_leaked_waiters_frees_the_mutex() {
    each_setup(|setup| {
        let lock = leak(Mutex::new(()));
        let held = lock.lock();
        leak_waiters(setup, || drop(lock.lock()));
        MutexGuard::unlock_fair(held);
        assert!(lock.try_lock().is_some());
    });
}

#[test]
fn a_leaked_reader_is_not_counted_in() {
    each_setup(|setup| {
        let lock = leak(RwLock::new(()));
        let held = lock.write();
        serves_the_next(setup, || drop(lock.read()), || drop(held));
        assert!(lock.try_write().is_some());
    });
}

#[test]
fn the_last_reader_passes_over_a_leaked_writer() {
    each_setup(|setup| {
        let lock = leak(RwLock::new(()));
        let held = lock.read();
        serves_the_next(setup, || drop(lock.write()), || drop(held));
        assert!(lock.try_write().is_some());
    });
}

#[test]
fn a_leaked_writer_stops_no_new_reader() {
    let enter: [fn(&RwLock<()>); 4] = [
        |lock| drop(lock.read()),
        |lock| drop(lock.try_read().unwrap()),
        |lock| drop(lock.upgradable_read()),
        |lock| drop(lock.try_upgradable_read().unwrap()),
    ];
    each_setup(|setup| {
        for enter in enter {
            let lock = leak(RwLock::new(()));
            let held = lock.read();
            leak_waiters(setup, || drop(lock.write()));
            enter(lock);
            drop(held);
            assert!(lock.try_write().is_some());
        }
    });
}

#[test]
fn a_leaked_upgrade_keeps_only_the_upgradable_read_that_it_held() {
    each_setup(|setup| {
        let lock = leak(RwLock::new(()));
        let held = lock.read();
        leak_some(setup, 1, || {
            drop(RwLockUpgradableReadGuard::upgrade(lock.upgradable_read()));
        });
        drop(held);
        assert!(lock.try_read().is_some() && lock.try_upgradable_read().is_none());
    });
}

#[test]
fn a_notification_goes_to_a_live_waiter_and_counts_only_those() {
    each_setup(|setup| {
        let (lock, changed) = (leak(Mutex::new(())), leak(Condvar::new()));
        let wait = || changed.wait(&mut lock.lock());
        serves_the_next(setup, wait, || assert!(changed.notify_one()));
        serves_the_next(setup, wait, || assert_eq!(changed.notify_all(), 1));
        // Nor does a leaked waiter tie the condition variable to its mutex.
        leak_waiters(setup, wait);
        let other = Mutex::new(());
        assert!(changed.wait_for(&mut other.lock(), SHORT).timed_out());
        assert!(!changed.notify_one());
    });
}

#[test]
fn a_leaked_waiter_takes_no_permits_and_holds_up_nobody() {
    each_setup(|setup| {
        let semaphore = leak(Semaphore::new(0));
        let wait = || drop(semaphore.acquire_many(2));
        serves_the_next(setup, wait, || semaphore.add_permits(2));
        leak_waiters(setup, || drop(semaphore.acquire_many(3)));
        assert!(semaphore.try_acquire_many(2).is_some());
        leak_waiters(setup, || drop(semaphore.acquire_many(3)));
        drop(semaphore.acquire());
        assert_eq!(semaphore.available_permits(), 2);
    });
}

#[test]
fn a_once_releases_the_caller_behind_a_leaked_one() {
    each_setup(|setup| {
        let (once, may_finish) = (leak(Once::new()), leak(Semaphore::new(0)));
        let lasting = setup.with_procs(1);
        let first = parked(lasting.spawn(|| once.call_once(|| drop(may_finish.acquire()))));
        let wait = || once.call_once(|| panic!("it ran twice"));
        serves_the_next(setup, wait, || may_finish.add_permits(1));
        first.join().unwrap();
    });
}

#[test]
fn a_leaked_party_no_longer_counts_at_a_barrier() {
    each_setup(|setup| {
        let barrier = leak(Barrier::new(3));
        leak_waiters(setup, || _ = barrier.wait());
        let lasting = setup.with_procs(1);
        let parties = [(); 2].map(|()| lasting.spawn(|| barrier.wait()));
        let parties = parties.map(parked);
        assert!(barrier.wait().is_leader());
        assert!(parties.into_iter().all(|g| !g.join().unwrap().is_leader()));
    });
}

#[test]
fn a_wait_group_releases_its_live_waiter() {
    each_setup(|setup| {
        let group = leak(WaitGroup::new());
        group.add(1);
        serves_the_next(setup, || group.wait(), || group.done());
        assert_eq!(group.count(), 0);
    });
}
