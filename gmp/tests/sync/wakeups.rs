//! An event that lets one waiter proceed wakes that one only.

use gmp::sync::{Condvar, FairMutex, Mutex, RwLock, Semaphore};
use gmp::{JoinHandle, State};

use crate::common::each_setup;
use crate::leak;

/// Parks 50 goroutines in `wait`, and counts those that `event` makes runnable. There is one P and
/// no monitor, so none of them can run before the count.
fn woken_by(wait: impl Fn() + Copy + Send + 'static, event: impl FnOnce()) -> usize {
    let waiters = Vec::from_iter((0..50).map(|_| gmp::spawn(wait)));
    let is_awake = |waiter: &&JoinHandle<()>| waiter.state() != State::Waiting;
    while waiters.iter().any(|waiter| is_awake(&waiter)) {
        gmp::yield_now();
    }
    event();
    waiters.iter().filter(is_awake).count()
}

#[test]
fn an_unlock_a_permit_and_a_notification_each_wake_one_waiter() {
    each_setup(|setup| {
        setup.unmonitored(1).run(|| {
            let lock = leak(Mutex::new(()));
            let held = lock.lock();
            assert_eq!(woken_by(|| drop(lock.lock()), || drop(held)), 1);

            let lock = leak(FairMutex::new(()));
            let held = lock.lock();
            assert_eq!(woken_by(|| drop(lock.lock()), || drop(held)), 1);

            let lock = leak(RwLock::new(()));
            let held = lock.write();
            assert_eq!(woken_by(|| drop(lock.write()), || drop(held)), 1);
            let lock = leak(RwLock::new(()));
            let held = lock.read();
            assert_eq!(woken_by(|| drop(lock.write()), || drop(held)), 1);

            let semaphore = leak(Semaphore::new(0));
            let wait = || semaphore.acquire_many(2).forget();
            assert_eq!(woken_by(wait, || semaphore.add_permits(3)), 1);

            let (lock, changed) = (leak(Mutex::new(())), leak(Condvar::new()));
            let wait = || changed.wait(&mut lock.lock());
            assert_eq!(woken_by(wait, || _ = changed.notify_one()), 1);
        });
    });
}
