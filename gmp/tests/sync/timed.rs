//! The timed calls: each gives up no earlier than it says, and looks at the result before the clock.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use gmp::sync::{
    Condvar, Mutex, MutexGuard, RwLock, RwLockUpgradableReadGuard, Semaphore, SemaphorePermit,
    WaitGroup, WaitTimeoutResult,
};
use gmp::{JoinHandle, State};

use crate::common::{PATIENCE, each_setup, everywhere, until};
use crate::placement::in_every_placement;
use crate::{SHORT, leak, parked};

type CondvarWait = fn(&Condvar, &mut MutexGuard<bool>, Duration) -> WaitTimeoutResult;

const CONDVAR_WAITS: [CondvarWait; 4] = [
    |changed, held, time| changed.wait_for(held, time),
    |changed, held, time| changed.wait_until(held, Instant::now() + time),
    |changed, held, time| changed.wait_while_for(held, |is_set| !*is_set, time),
    |changed, held, time| changed.wait_while_until(held, |is_set| !*is_set, Instant::now() + time),
];

type Acquire = fn(&Semaphore, Duration) -> Option<SemaphorePermit<'_>>;

/// Each with the number of permits that it asks for.
const ACQUIRES: [(usize, Acquire); 4] = [
    (1, |all, time| all.try_acquire_for(time)),
    (1, |all, time| all.try_acquire_until(Instant::now() + time)),
    (3, |all, time| all.try_acquire_many_for(3, time)),
    (3, |all, time| {
        all.try_acquire_many_until(3, Instant::now() + time)
    }),
];

#[test]
fn each_timed_condvar_wait_lasts_its_time_and_returns_with_the_mutex() {
    in_every_placement(|placement| {
        let (lock, changed) = (Mutex::new(false), Condvar::new());
        placement.run(CONDVAR_WAITS.len(), |party| {
            let (mut held, start) = (lock.lock(), Instant::now());
            assert!(CONDVAR_WAITS[party](&changed, &mut held, SHORT).timed_out());
            assert!(start.elapsed() >= SHORT && lock.try_lock().is_none());
        });
        assert_eq!(changed.notify_all(), 0);
    });
}

#[test]
fn each_timed_condvar_wait_ends_at_a_notification() {
    everywhere(|| {
        for wait in CONDVAR_WAITS {
            let (lock, changed) = (leak(Mutex::new(false)), leak(Condvar::new()));
            let waiter = parked(gmp::spawn(move || {
                wait(changed, &mut lock.lock(), PATIENCE)
            }));
            *lock.lock() = true;
            assert!(changed.notify_one());
            assert!(!waiter.join().unwrap().timed_out());
        }
    });
}

#[test]
fn a_condition_is_asked_before_the_clock_and_not_after_the_timeout() {
    everywhere(|| {
        let (lock, changed) = (Mutex::new(0), Condvar::new());
        let mut asked = lock.lock();
        let is_first_time = |asked: &mut i32| std::mem::replace(asked, *asked + 1) == 0;
        let result = changed.wait_while_for(&mut asked, is_first_time, SHORT);
        assert_eq!((result.timed_out(), *asked), (true, 1));
        let result = changed.wait_while_for(&mut asked, is_first_time, Duration::ZERO);
        assert_eq!((result.timed_out(), *asked), (false, 2));
    });
}

#[test]
fn each_timed_acquire_lasts_its_time_and_takes_nothing() {
    in_every_placement(|placement| {
        placement.run(ACQUIRES.len(), |party| {
            let (count, acquire) = ACQUIRES[party];
            let (semaphore, start) = (Semaphore::new(count - 1), Instant::now());
            assert!(acquire(&semaphore, SHORT).is_none() && start.elapsed() >= SHORT);
            assert_eq!(semaphore.available_permits(), count - 1);
            semaphore.add_permits(1);
            assert!(acquire(&semaphore, Duration::ZERO).is_some());
        });
    });
}

#[test]
fn each_timed_acquire_ends_when_its_permits_come() {
    everywhere(|| {
        for (count, acquire) in ACQUIRES {
            let semaphore = leak(Semaphore::new(count - 1));
            let waiter = parked(gmp::spawn(move || acquire(semaphore, PATIENCE)));
            semaphore.add_permits(1);
            let permit = waiter.join().unwrap().unwrap();
            assert_eq!(semaphore.available_permits(), 0);
            drop(permit);
            assert_eq!(semaphore.available_permits(), count);
        }
    });
}

/// Starts `wait` with a deadline, runs `serve` once it is parked, and then keeps the only P until
/// that deadline has passed. `None` if the machine was so slow that the wait was over by then.
fn served_but_late(
    wait: impl FnOnce(Instant) -> bool + Send + 'static,
    serve: impl FnOnce(),
) -> Option<bool> {
    let deadline = Instant::now() + 10 * SHORT;
    let waiter: JoinHandle<bool> = gmp::spawn(move || wait(deadline));
    while waiter.state() == State::Runnable {
        gmp::yield_now();
    }
    let is_waiting = waiter.state() == State::Waiting;
    serve();
    std::thread::sleep(deadline.saturating_duration_since(Instant::now()));
    let has_succeeded = waiter.join().unwrap();
    is_waiting.then_some(has_succeeded)
}

#[test]
fn a_waiter_that_is_served_succeeds_even_if_it_runs_after_its_deadline() {
    let judged = leak(AtomicUsize::new(0));
    let check = move |what: &str, outcome: Option<bool>| {
        assert_ne!(outcome, Some(false), "{what} timed out");
        judged.fetch_add(usize::from(outcome.is_some()), SeqCst);
    };
    each_setup(|setup| {
        setup.unmonitored(1).run(move || {
            let lock = leak(Mutex::new(()));
            let held = lock.lock();
            let wait = |deadline| lock.try_lock_until(deadline).is_some();
            check("lock", served_but_late(wait, || drop(held)));

            let changed = leak(Condvar::new());
            let wait = |deadline| !changed.wait_until(&mut lock.lock(), deadline).timed_out();
            check(
                "condvar",
                served_but_late(wait, || _ = changed.notify_one()),
            );

            let lock = leak(RwLock::new(()));
            let held = lock.write();
            let wait = |deadline| lock.try_read_until(deadline).is_some();
            check("read", served_but_late(wait, || drop(held)));
            let held = lock.read();
            let wait = |deadline| lock.try_write_until(deadline).is_some();
            check("write", served_but_late(wait, || drop(held)));
            let (held, upgradable) = (lock.read(), lock.upgradable_read());
            let wait = |at| RwLockUpgradableReadGuard::try_upgrade_until(upgradable, at).is_ok();
            check("upgrade", served_but_late(wait, || drop(held)));

            let semaphore = leak(Semaphore::new(0));
            let wait = |deadline| semaphore.try_acquire_until(deadline).is_some();
            check(
                "acquire",
                served_but_late(wait, || semaphore.add_permits(1)),
            );

            let group = leak(WaitGroup::new());
            group.add(1);
            let wait = |deadline| group.wait_until(deadline);
            check("wait group", served_but_late(wait, || group.done()));
        });
    });
    assert_ne!(judged.load(SeqCst), 0);
}

/// The first waiter's runtime is kept busy, so the wake-up that it gets goes unused for now.
#[test]
fn a_timed_waiter_takes_a_mutex_that_is_free_at_its_deadline() {
    each_setup(|setup| {
        let (busy, other) = (setup.unmonitored(1), setup.unmonitored(1));
        let lock = leak(Mutex::new(()));
        let held = lock.lock();
        let first = parked(busy.spawn(|| drop(lock.lock())));
        let (release, released) = std::sync::mpsc::channel::<()>();
        let hog = busy.spawn(move || released.recv());
        until(|| hog.state() == State::Running);
        let outcome = other
            .run(move || served_but_late(|at| lock.try_lock_until(at).is_some(), || drop(held)));
        drop(release);
        first.join().unwrap();
        assert_ne!(outcome, Some(false));
    });
}
