//! The rest of parking_lot's API: fair and reentrant mutexes, `Arc` guards, and smaller things.

use std::cell::Cell;
use std::mem::forget;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gmp::sync::lock_api::RawMutex as _;
use gmp::sync::{
    ArcMutexGuard, ArcReentrantMutexGuard, ArcRwLockReadGuard, ArcRwLockUpgradableReadGuard,
    ArcRwLockWriteGuard, Condvar, FairMutex, FairMutexGuard, Mutex, MutexGuard, Once, RawFairMutex,
    RawMutex, ReentrantMutex, ReentrantMutexGuard, RwLock, RwLockReadGuard, RwLockWriteGuard,
    const_fair_mutex, const_mutex, const_reentrant_mutex, const_rwlock,
};

use crate::common::{PATIENCE, each_setup, everywhere, everywhere_on};
use crate::placement::in_every_placement;
use crate::{SHORT, leak, panic_of, parked};

#[test]
fn each_lock_can_be_a_static_in_parking_lots_words() {
    static PLAIN: Mutex<u8> = const_mutex(1);
    static FAIR: FairMutex<u8> = const_fair_mutex(2);
    static REENTRANT: ReentrantMutex<u8> = const_reentrant_mutex(3);
    static SHARED: RwLock<u8> = const_rwlock(4);
    static OLD: Mutex<u8> = Mutex::const_new(RawMutex::INIT, 5);
    let values = [
        *PLAIN.lock(),
        *FAIR.lock(),
        *REENTRANT.lock(),
        *SHARED.read(),
        *OLD.lock(),
    ];
    assert_eq!(values, [1, 2, 3, 4, 5]);
    assert_eq!(format!("{:?}", Once::new()), "Once { state: New }");
}

#[test]
fn a_failed_narrowing_gives_back_the_guard_and_the_error() {
    let lock = Mutex::new(vec![1]);
    let failed = MutexGuard::try_map_or_err(lock.lock(), |all| all.get_mut(1).ok_or("none"));
    let (held, error) = failed.unwrap_err();
    assert!(error == "none" && std::ptr::eq(MutexGuard::mutex(&held), &lock));
    *MutexGuard::try_map_or_err(held, |all| all.get_mut(0).ok_or(())).unwrap() = 2;

    let lock = RwLock::new(lock.into_inner());
    let first = RwLockReadGuard::try_map_or_err(lock.read(), |all| all.first().ok_or(()));
    assert!(lock.try_write().is_none() && *first.unwrap() == 2);
    let failed = RwLockWriteGuard::try_map_or_err(lock.write(), |all| all.get_mut(1).ok_or(7));
    assert!(lock.is_locked_exclusive() && failed.unwrap_err().1 == 7);
    assert!(!lock.is_locked());
}

#[test]
fn a_leaked_guard_can_be_made_again_or_its_lock_forced_open() {
    let (mutex, lock) = (FairMutex::new(1), RwLock::new(2));
    forget((mutex.lock(), lock.read(), lock.read()));
    // SAFETY: each call stands for one of the guards that we have just leaked.
    unsafe {
        assert_eq!(*mutex.make_guard_unchecked(), 1);
        lock.force_unlock_read();
        assert!(lock.is_locked());
        lock.force_unlock_read_fair();
    }
    assert!(!mutex.is_locked() && !lock.is_locked());
}

#[test]
fn nobody_overtakes_the_waiters_of_a_fair_mutex() {
    everywhere(|| {
        let order = leak(FairMutex::new(Vec::new()));
        let held = order.lock();
        let waiters = [0, 1, 2].map(|n| parked(gmp::spawn(move || order.lock().push(n))));
        drop(held);
        order.lock().push(3);
        assert_eq!(*order.lock(), [0, 1, 2, 3]);
        waiters.into_iter().for_each(|w| w.join().unwrap());
    });
}

#[test]
fn a_fair_mutex_has_one_holder_among_waiters_that_time_out() {
    in_every_placement(|placement| {
        let total = FairMutex::new(0);
        let added = placement.run(4, |party| {
            let timeout = Duration::from_micros([0, 20, 100, 10_000_000][party]);
            let add = |mut held: FairMutexGuard<usize>| {
                let seen = *held;
                gmp::yield_now();
                *held = seen + 1;
            };
            let holds = (0..100).filter_map(|_| total.try_lock_for(timeout));
            holds.map(add).count()
        });
        assert_eq!(*total.try_lock().unwrap(), added.iter().sum::<usize>());
    });
}

#[test]
fn a_reentrant_mutex_follows_its_owner_across_waits() {
    in_every_placement(|placement| {
        let total = ReentrantMutex::new(Cell::new(0));
        placement.run(4, |_| {
            for _ in 0..50 {
                let outer = total.lock();
                let seen = outer.get();
                gmp::yield_now();
                total.try_lock().expect("it is ours").set(seen + 1);
            }
        });
        assert_eq!(total.into_inner().get(), 200);
    });
}

#[test]
fn a_reentrant_mutex_keeps_out_other_goroutines_on_the_same_thread() {
    everywhere_on(1, || {
        let lock = leak(ReentrantMutex::new(()));
        let is_kept_out = || {
            let try_lock = || lock.try_lock().is_none() && !lock.is_owned_by_current_thread();
            let other = gmp::spawn(move || try_lock() && gmp::syscall(try_lock));
            other.join().unwrap()
        };
        let held = lock.lock();
        assert!(is_kept_out());
        drop(held);
        // A later goroutine does not inherit the lock along with the stack of its owner.
        gmp::spawn(|| forget(lock.lock())).join().unwrap();
        assert!(is_kept_out());
    });
}

#[test]
fn a_goroutine_still_owns_a_reentrant_mutex_inside_an_announced_call() {
    everywhere(|| {
        let lock = ReentrantMutex::new(());
        let held = lock.lock();
        assert!(gmp::syscall(|| lock.try_lock().is_some()));
        drop(held);
        let _held = gmp::blocking(|| lock.lock());
        assert!(lock.is_owned_by_current_thread());
    });
}

#[test]
fn on_the_threads_own_locals_a_private_goroutine_does_not_own_its_reentrant_mutex() {
    each_setup(|setup| {
        let enters = setup.with_procs(1).run(|| {
            let lock = ReentrantMutex::new(());
            let _held = lock.lock();
            gmp::with_os_thread_locals(|| lock.try_lock().is_some())
        });
        // A guard could be left in those thread-locals, where the thread's next goroutine finds it.
        assert_eq!(enters, setup.mode != gmp::Mode::Private);
    });
}

#[test]
fn only_the_last_guard_of_a_reentrant_mutex_lets_a_waiter_in() {
    everywhere(|| {
        let lock = Arc::new(ReentrantMutex::new(Cell::new(0)));
        let (mut outer, other) = (lock.lock_arc(), Arc::clone(&lock));
        let waiter = parked(gmp::spawn(move || other.lock().set(1)));
        ReentrantMutexGuard::bump(&mut lock.lock());
        assert_eq!(outer.get(), 0);
        ArcReentrantMutexGuard::bump(&mut outer);
        assert_eq!(outer.get(), 1);
        waiter.join().unwrap();
        assert!(!ArcReentrantMutexGuard::into_arc(outer).is_locked());
    });
}

#[test]
fn a_reentrant_guard_that_has_let_go_locks_again_before_it_is_unwound() {
    each_setup(|setup| {
        let doomed = setup.build(|builder| builder.shutdown_grace(PATIENCE));
        let lock = leak(ReentrantMutex::new(()));
        let (go_on, may_go_on) = gmp::chan::bounded(0);
        let lender = doomed.spawn(move || {
            ReentrantMutexGuard::unlocked(&mut lock.lock(), || may_go_on.recv().unwrap());
        });
        let lender = parked(lender);
        let held = lock.lock();
        go_on.send(()).unwrap();
        let lender = parked(lender);
        let shutdown = std::thread::spawn(|| doomed.shutdown());
        gmp::sleep(SHORT);
        assert!(!lender.is_finished());
        drop(held);
        assert_eq!(shutdown.join().unwrap(), Some(0));
        assert!(lock.try_lock().is_some() && !lock.is_locked());
    });
}

#[test]
fn each_recursive_read_passes_a_waiting_writer_but_not_one_that_writes() {
    everywhere(|| {
        let lock = Arc::new(RwLock::new(()));
        let enter = || {
            let soon = || Instant::now() + SHORT;
            [
                lock.try_read_recursive().is_some(),
                lock.try_read_recursive_for(SHORT).is_some(),
                lock.try_read_recursive_until(soon()).is_some(),
                lock.try_read_recursive_arc().is_some(),
                lock.try_read_arc_recursive_for(SHORT).is_some(),
                lock.try_read_arc_recursive_until(soon()).is_some(),
            ]
        };
        let (held, other) = (lock.read_arc_recursive(), Arc::clone(&lock));
        let writer = parked(gmp::spawn(move || other.write_arc()));
        assert!(lock.try_read_arc().is_none() && enter() == [true; 6]);
        drop(held);
        let _held = writer.join().unwrap();
        assert_eq!(enter(), [false; 6]);
    });
}

#[test]
fn an_arc_guard_keeps_an_unsized_value_alive_and_then_drops_it_once() {
    everywhere(|| {
        let counted = Arc::new(());
        let lock: Arc<FairMutex<[Arc<()>]>> = Arc::new(FairMutex::new([Arc::clone(&counted)]));
        let held: ArcMutexGuard<RawFairMutex, _> = lock.lock_arc();
        assert!(Arc::ptr_eq(ArcMutexGuard::mutex(&held), &lock));
        assert!(lock.try_lock_arc_for(SHORT).is_none());
        drop(lock);
        assert_eq!((held.len(), Arc::strong_count(&counted)), (1, 2));
        gmp::spawn(|| drop(held)).join().unwrap();
        assert_eq!(Arc::strong_count(&counted), 1);
    });
}

#[test]
fn an_arc_guard_goes_up_and_down_and_gives_its_arc_back() {
    everywhere(|| {
        let lock = Arc::new(RwLock::new(0));
        let (reader, held) = (lock.read_arc(), lock.upgradable_read_arc());
        let mut held = ArcRwLockUpgradableReadGuard::try_upgrade_for(held, SHORT).unwrap_err();
        assert_eq!(held.try_with_upgraded_for(SHORT, |n| *n = 9), None);
        drop(reader);
        held.try_with_upgraded_until(Instant::now(), |n| *n += 1);
        let mut held = ArcRwLockUpgradableReadGuard::upgrade(held);
        *held += 1;
        let held = ArcRwLockWriteGuard::downgrade(held);
        assert!(*held == 2 && lock.try_write_arc().is_none());
        drop(lock);
        let lock = Arc::into_inner(ArcRwLockReadGuard::into_arc(held));
        assert!(!lock.expect("no other reference is left").is_locked());
    });
}

#[test]
fn a_condvar_refuses_a_second_mutex_while_somebody_waits() {
    everywhere(|| {
        let (first, second) = (leak(Mutex::new(())), Mutex::new(()));
        let changed = leak(Condvar::new());
        let waiter = parked(gmp::spawn(|| changed.wait(&mut first.lock())));
        let mut held = second.lock();
        assert!(panic_of(|| changed.wait(&mut held)).contains("more than one mutex"));
        assert!(second.is_locked() && changed.notify_all() == 1);
        waiter.join().unwrap();
        assert!(changed.wait_for(&mut held, SHORT).timed_out());
    });
}
