//! A wait that a shutdown unwinds leaves its lock in order for the goroutines of other runtimes.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use gmp::sync::{
    Barrier, Condvar, Mutex, MutexGuard, RwLock, RwLockUpgradableReadGuard, Semaphore,
};
use gmp::{Aborted, Runtime};

use crate::common::{PATIENCE, Setup, each_setup, until};
use crate::{SHORT, aborted, leak, parked};

/// Keeps the only P until the shutdown, so that a goroutine woken meanwhile is unwound instead.
fn occupy(runtime: &Runtime) {
    let is_running = leak(AtomicBool::new(false));
    runtime.spawn(|| {
        is_running.store(true, SeqCst);
        loop {
            gmp::checkpoint();
            std::thread::yield_now();
        }
    });
    until(|| is_running.load(SeqCst));
}

/// One goroutine calls `wait` and then one of another runtime does. `serve` gives the first what it
/// waits for, but its runtime shuts down before it can run. The second must get that instead.
fn passes_on(setup: Setup, wait: impl Fn() + Copy + Send + 'static, serve: impl FnOnce()) {
    let doomed = setup.build(|builder| builder.procs(1).no_monitor());
    let lasting = setup.with_procs(1);
    let first = parked(doomed.spawn(wait));
    let second = parked(lasting.spawn(wait));
    occupy(&doomed);
    serve();
    drop(doomed);
    // The shutdown may reach the occupier first, and so let this one finish.
    if first.join().is_err() {
        second.join().unwrap();
    }
}

#[test]
fn a_mutex_passes_on_a_wake_up_and_a_hand_off() {
    each_setup(|setup| {
        for unlock in [drop, MutexGuard::unlock_fair] {
            let lock = leak(Mutex::new(()));
            let held = lock.lock();
            passes_on(setup, || drop(lock.lock()), || unlock(held));
            assert!(!lock.is_locked());
        }
    });
}

#[test]
fn a_condvar_passes_on_a_notification() {
    each_setup(|setup| {
        let (lock, changed) = (leak(Mutex::new(())), leak(Condvar::new()));
        let wait = || changed.wait(&mut lock.lock());
        passes_on(setup, wait, || assert!(changed.notify_one()));
        assert!(!lock.is_locked());
    });
}

#[test]
fn a_semaphore_passes_on_its_permits() {
    each_setup(|setup| {
        let semaphore = leak(Semaphore::new(0));
        let wait = || drop(semaphore.acquire_many(2));
        passes_on(setup, wait, || semaphore.add_permits(2));
        assert_eq!(semaphore.available_permits(), 2);
    });
}

#[test]
fn an_admitted_reader_and_a_woken_writer_leave_a_rw_lock_free() {
    each_setup(|setup| {
        let lock = leak(RwLock::new(()));
        let held = lock.write();
        passes_on(setup, || drop(lock.read()), || drop(held));
        let held = lock.try_write().map(drop).map(|()| lock.read()).unwrap();
        passes_on(setup, || drop(lock.write()), || drop(held));
        assert!(lock.try_write().is_some());
    });
}

#[test]
fn an_unwound_upgrade_lets_in_the_readers_that_it_stopped() {
    each_setup(|setup| {
        let (doomed, lasting) = (setup.with_procs(1), setup.with_procs(1));
        let lock = leak(RwLock::new(7));
        let held = lock.read();
        let upgrade = || drop(RwLockUpgradableReadGuard::upgrade(lock.upgradable_read()));
        let upgrader = parked(doomed.spawn(upgrade));
        let reader = parked(lasting.spawn(|| *lock.read()));
        drop(doomed);
        assert_eq!(aborted(upgrader), Aborted::Shutdown);
        assert_eq!(reader.join().unwrap(), 7);
        drop(held);
        assert!(lock.try_write().is_some());
    });
}

/// Else its destructor would unlock a mutex that somebody else holds.
#[test]
fn a_guard_that_has_let_go_locks_again_before_it_is_unwound() {
    let let_go: [fn(&mut MutexGuard<()>); 2] = [
        |held| Condvar::new().wait(held),
        |held| MutexGuard::bump(held),
    ];
    each_setup(|setup| {
        for let_go in let_go {
            let doomed = setup.build(|builder| builder.shutdown_grace(PATIENCE));
            let (lasting, lock) = (setup.with_procs(1), leak(Mutex::new(())));
            let mut held = lock.lock();
            let rival = parked(lasting.spawn(|| lock.lock()));
            let lender = doomed.spawn(move || let_go(&mut held));
            let held = rival.join().unwrap();
            let lender = parked(lender);
            let shutdown = std::thread::spawn(|| drop(doomed));
            gmp::sleep(SHORT);
            assert!(lock.is_locked() && !lender.is_finished());
            drop(held);
            shutdown.join().unwrap();
            assert!(lender.is_finished() && !lock.is_locked());
        }
    });
}

#[test]
fn an_unwound_party_no_longer_counts_at_a_barrier() {
    each_setup(|setup| {
        let (doomed, lasting) = (setup.with_procs(1), setup.with_procs(1));
        let barrier = leak(Barrier::new(2));
        parked(doomed.spawn(|| barrier.wait()));
        drop(doomed);
        let party = parked(lasting.spawn(|| barrier.wait()));
        assert!(barrier.wait().is_leader() && !party.join().unwrap().is_leader());
    });
}
