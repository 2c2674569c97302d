//! Models of the locks, over the shipped files. A lost wake-up shows as a deadlock, and a missing
//! ordering or a second holder as a race on the guarded cell.

// The models use only a part of each file.
#![allow(dead_code, unreachable_pub, unfulfilled_lint_expectations)]
#![allow(clippy::reversed_empty_ranges, reason = "the models do not spin")]

#[path = "../../src/sync/condvar.rs"]
mod condvar;
#[path = "../../src/sync/forward.rs"]
mod forward;
#[path = "../../src/sync/limit.rs"]
mod limit;
#[path = "../../src/sync/mutex.rs"]
mod mutex;
#[path = "../../src/sync/raw_mutex.rs"]
mod raw_mutex;
#[path = "../../src/sync/raw_rw_lock.rs"]
mod raw_rw_lock;
#[path = "../../src/sync/raw_traits.rs"]
mod raw_traits;
#[path = "../../src/sync/rw_lock.rs"]
mod rw_lock;
#[path = "../../src/sync/semaphore.rs"]
mod semaphore;
#[path = "../../src/sync/wait_group.rs"]
mod wait_group;
#[path = "../../src/sync/wait_list.rs"]
mod wait_list;

mod platform;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::time::Duration;

use condvar::Condvar;
use limit::Limit;
use loom::cell::Cell;
use loom::thread::JoinHandle;
use mutex::{FairMutex, Mutex, MutexGuard};
use platform::Waker;
use raw_mutex::{Fairness, RawMutex};
use rw_lock::{RwLock, RwLockUpgradableReadGuard, RwLockWriteGuard};
use semaphore::Semaphore;
use wait_group::WaitGroup;

/// Too short to starve anybody.
const TIMEOUT: Duration = Duration::from_micros(1);
const STILL: Duration = Duration::ZERO;
/// With this between two looks at the clock, a waiter starves the first time that it loses.
const RACING: Duration = Duration::from_millis(2);

fn check(preemptions: usize, tick: Duration, model: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.check(move || {
        platform::reset_clock(tick);
        model();
    });
}

fn fork<T: 'static, R: 'static>(shared: &Rc<T>, work: fn(&T) -> R) -> JoinHandle<R> {
    let shared = Rc::clone(shared);
    loom::thread::spawn(move || work(&shared))
}

type Count = Cell<usize>;

fn add_one(count: &Count) {
    count.set(count.get() + 1);
}

/// Forks `others` while it holds a mutex, which `unlock` then lets go of. Each party returns how
/// often it has added one.
fn contend(others: &[fn(&Mutex<Count>) -> usize], unlock: fn(MutexGuard<Count>)) {
    let lock = Rc::new(Mutex::new(Count::new(0)));
    let held = lock.lock();
    let others = Vec::from_iter(others.iter().map(|&work| fork(&lock, work)));
    add_one(&held);
    unlock(held);
    let added: usize = others.into_iter().map(|other| other.join().unwrap()).sum();
    assert_eq!(lock.try_lock().expect("it is free").get(), 1 + added);
}

fn waits(lock: &Mutex<Count>) -> usize {
    add_one(&lock.lock());
    1
}

fn gives_up(lock: &Mutex<Count>) -> usize {
    let held = lock.try_lock_for(TIMEOUT);
    held.iter().inspect(|held| add_one(held)).count()
}

/// Takes the lock back at once, which starves a waiter if the clock races.
fn greedily(mut held: MutexGuard<Count>) {
    MutexGuard::unlocked(&mut held, || ());
    held.set(held.get());
    loom::thread::yield_now();
}

#[test]
fn a_mutex_lets_in_each_of_two_waiters() {
    check(3, STILL, || contend(&[waits, waits], |held| drop(held)));
}

#[test]
fn a_mutex_is_handed_to_a_starving_waiter() {
    check(4, RACING, || contend(&[waits], greedily));
    check(2, RACING, || contend(&[waits, waits], greedily));
}

#[test]
fn a_waiter_that_times_out_takes_no_wake_up_with_it() {
    check(3, STILL, || contend(&[gives_up, waits], |held| drop(held)));
    check(2, STILL, || contend(&[gives_up, waits], greedily));
}

#[test]
fn a_fair_unlock_agrees_with_a_timeout_on_who_holds_the_mutex() {
    check(3, STILL, || {
        contend(&[gives_up, waits], |held: MutexGuard<_>| {
            MutexGuard::unlock_fair(held)
        })
    });
}

/// A leaked goroutine may go on running until it parks. It must not take being passed over for a
/// hand-off, which would be a second holder.
#[test]
fn a_leaked_waiter_that_still_runs_takes_nothing() {
    fn is_leaked(lock: &Mutex<Count>) -> usize {
        platform::leak_this_thread();
        catch_unwind(AssertUnwindSafe(|| gives_up(lock))).unwrap_or(0)
    }
    check(3, STILL, || contend(&[is_leaked, waits], |held| drop(held)));
    check(3, STILL, || {
        contend(&[is_leaked, waits], |held: MutexGuard<_>| {
            MutexGuard::unlock_fair(held)
        })
    });
}

#[test]
fn a_fair_mutex_strands_nobody_behind_a_waiter_that_times_out() {
    check(3, STILL, || {
        let lock = Rc::new(FairMutex::new(Count::new(0)));
        let held = lock.lock();
        let hasty = fork(&lock, |lock| {
            lock.try_lock_for(TIMEOUT).map(|held| add_one(&held))
        });
        let patient = fork(&lock, |lock| add_one(&lock.lock()));
        add_one(&held);
        drop(held);
        patient.join().unwrap();
        let added = 2 + usize::from(hasty.join().unwrap().is_some());
        assert_eq!(lock.try_lock().expect("it is free").get(), added);
    });
}

fn new_rw_lock() -> Rc<RwLock<Count>> {
    let lock = RwLock::new(Count::new(0));
    assert!(!lock.is_locked());
    Rc::new(lock)
}

#[test]
fn a_reader_and_two_writers_take_turns() {
    check(2, STILL, || {
        let lock = new_rw_lock();
        let reader = fork(&lock, |lock| lock.read().get());
        let writer = fork(&lock, |lock| add_one(&lock.write()));
        add_one(&lock.write());
        reader.join().unwrap();
        writer.join().unwrap();
        assert_eq!(lock.try_write().expect("it is free").get(), 2);
    });
}

#[test]
fn a_writer_that_times_out_strands_no_reader() {
    check(3, STILL, || {
        let lock = new_rw_lock();
        let held = lock.read();
        let writer = fork(&lock, |lock| lock.try_write_for(TIMEOUT).is_some());
        assert_eq!(lock.read().get(), 0);
        assert!(!writer.join().unwrap());
        drop(held);
        assert!(lock.try_write().is_some());
    });
}

#[test]
fn an_upgrade_and_a_downgrade_exclude_a_recursive_reader() {
    check(3, STILL, || {
        let lock = new_rw_lock();
        let reader = fork(&lock, |lock| {
            let outer = lock.read_recursive();
            assert_eq!(outer.get(), lock.read_recursive().get());
        });
        let held = RwLockUpgradableReadGuard::upgrade(lock.upgradable_read());
        add_one(&held);
        assert_eq!(RwLockWriteGuard::downgrade(held).get(), 1);
        reader.join().unwrap();
        assert!(lock.try_write().is_some());
    });
}

#[test]
fn a_notification_goes_to_a_waiter_that_has_not_timed_out() {
    check(3, STILL, || {
        let shared = Rc::new((Mutex::new(false), Condvar::new()));
        let mut is_set = shared.0.lock();
        let notifier = fork(&shared, |(is_set, changed)| {
            *is_set.lock() = true;
            changed.notify_one()
        });
        let was_notified = !shared.1.wait_for(&mut is_set, TIMEOUT).timed_out();
        let waits_again = !*is_set;
        shared.1.wait_while(&mut is_set, |is_set| !*is_set);
        drop(is_set);
        assert_eq!(notifier.join().unwrap(), was_notified || waits_again);
    });
}

#[test]
fn a_semaphore_serves_the_waiter_behind_one_that_times_out() {
    check(3, STILL, || {
        let shared = Rc::new((Semaphore::new(1), Count::new(0)));
        let held = shared.0.acquire();
        let greedy = fork(&shared, |(all, _)| {
            all.try_acquire_many_for(2, TIMEOUT).is_some()
        });
        let modest = fork(&shared, |(all, count)| {
            let _held = all.acquire();
            add_one(count);
        });
        add_one(&shared.1);
        drop(held);
        modest.join().unwrap();
        assert!(!greedy.join().unwrap() && shared.0.try_acquire().is_some());
    });
}

#[test]
fn a_wait_group_shows_its_waiter_all_the_work() {
    check(3, STILL, || {
        let shared = Rc::new((WaitGroup::new(), Count::new(0), Count::new(0)));
        shared.0.add(2);
        fork(&shared, |(group, first, _)| (add_one(first), group.done()));
        fork(&shared, |(group, _, second)| {
            (add_one(second), group.done())
        });
        if !shared.0.wait_for(TIMEOUT) {
            shared.0.wait();
        }
        assert_eq!((shared.1.get(), shared.2.get()), (1, 1));
    });
}

/// Stands for a context: another thread ends it, and wakes whoever waits under it.
#[derive(Default)]
struct Cancel(loom::sync::Mutex<(bool, Option<Waker>)>);

impl Cancel {
    fn cancel(&self) {
        let (_, waker) = std::mem::replace(&mut *self.0.lock().unwrap(), (true, None));
        waker.into_iter().for_each(Waker::wake);
    }
}

impl Limit for &Cancel {
    fn park(self, reason: &'static str) {
        let mut state = self.0.lock().unwrap();
        if !state.0 {
            state.1 = Some(Waker::current());
            drop(state);
            platform::park_until(reason, None);
        }
    }

    fn has_passed(self) -> bool {
        self.0.lock().unwrap().0
    }
}

/// The cancellation and the unlock wake the same waiter, and may share one wake-up.
#[test]
fn a_cancelled_waiter_takes_no_wake_up_of_a_mutex_with_it() {
    check(2, STILL, || {
        let shared = Rc::new((RawMutex::new(), Cancel::default()));
        assert!(shared.0.try_acquire());
        let cancelled = fork(&shared, |(mutex, cancel)| {
            if mutex.acquire("mutex", cancel) {
                mutex.release(Fairness::Eventual);
            }
        });
        let patient = fork(&shared, |(mutex, _)| {
            assert!(mutex.acquire("mutex", None));
            mutex.release(Fairness::Eventual);
        });
        shared.1.cancel();
        shared.0.release(Fairness::Eventual);
        cancelled.join().unwrap();
        patient.join().unwrap();
        assert!(shared.0.try_acquire());
    });
}

#[test]
fn a_cancelled_waiter_swallows_no_permit() {
    check(2, STILL, || {
        let shared = Rc::new((Semaphore::new(1), Cancel::default()));
        let held = shared.0.acquire();
        let cancelled = fork(&shared, |(all, cancel)| {
            drop(all.acquire_with(1, || cancel))
        });
        let patient = fork(&shared, |(all, _)| drop(all.acquire()));
        shared.1.cancel();
        drop(held);
        cancelled.join().unwrap();
        patient.join().unwrap();
        assert_eq!(shared.0.available_permits(), 1);
    });
}
