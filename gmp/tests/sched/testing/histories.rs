//! One seed gives one history.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use gmp::chan::{after, bounded, unbounded};
use gmp::context::Context;
use gmp::sync::{Condvar, Mutex, RwLock, Semaphore};
use gmp::testing::run_seeded;
use gmp::time::{now, spawn_after};
use gmp::wait::Waker;
use gmp::{block_on, select, sleep, spawn};

use super::{SECOND, builders};

/// Uses most of gmp, and returns who did what, and when.
fn busy_program() -> Vec<String> {
    let (start, log) = (now(), std::sync::Mutex::new(Vec::new()));
    let note = |what: String| {
        log.lock()
            .unwrap()
            .push(format!("{:?} {what}", now() - start))
    };
    let (turns, changed) = (Mutex::new(0), Condvar::new());
    let (lock, permits) = (RwLock::new(()), Semaphore::new(2));
    let ((left, from_left), (right, from_right)) = (bounded(1), bounded(0));
    let context = Context::background().with_timeout(5 * SECOND);
    let delayed = left.clone();
    spawn_after(SECOND, move || _ = delayed.send(9));
    let worker = |me: u32| {
        let _locked = (me == 1).then(gmp::lock_os_thread);
        let permit = permits.acquire();
        note(format!("{me} reads: {}", lock.try_read().is_some()));
        drop((lock.write(), permit));
        sleep(SECOND * (me % 2));
        gmp::blocking(thread::yield_now);
        select! { send(left, me) -> _ => {}, send(right, me) -> _ => {} }
        block_on(after(SECOND).recv_async()).unwrap();
        let mut turn = turns.lock();
        *turn += 1;
        changed.notify_all();
        changed.wait_while(&mut turn, |turn| *turn < 4);
        note(format!("{me} ends"));
    };
    gmp::scope(|scope| {
        (0..4).for_each(|me| drop(scope.spawn(move || worker(me))));
        loop {
            select! {
                recv(from_left) -> message => note(format!("left {message:?}")),
                recv(from_right) -> message => note(format!("right {message:?}")),
                recv(context.done()) -> _ => break,
            }
        }
    });
    log.into_inner().unwrap()
}

#[test]
fn a_seed_has_one_history_in_each_mode_and_beside_a_busy_runtime() {
    let expected = Vec::from_iter((0..12).map(|seed| run_seeded(seed, busy_program)));
    assert_eq!(HashSet::<_>::from_iter(&expected).len(), expected.len());

    // This takes and frees records and ids, and wakes those that it has freed.
    let stop = Arc::new(AtomicBool::new(false));
    let _stop = scopeguard::guard(stop.clone(), |stop| stop.store(true, Relaxed));
    let noise = move || {
        while !stop.load(Relaxed) {
            let wakers = gmp::run(|| [(); 70].map(|()| spawn(Waker::current)).map(|g| g.join()));
            for _ in 0..200 {
                wakers.iter().flatten().for_each(Waker::wake_by_ref);
                thread::yield_now();
            }
        }
    };
    thread::spawn(noise);
    for builder in builders() {
        for (seed, history) in (0..).zip(&expected) {
            assert_eq!(builder.run_seeded(seed, busy_program), *history, "{seed}");
        }
    }
}

#[test]
fn a_waker_that_outlives_its_goroutine_disturbs_no_other() {
    for builder in builders() {
        let parks = builder.run(|| {
            let stale = [(); 100].map(|()| spawn(Waker::current).join().unwrap());
            let deadline = now() + SECOND;
            let park = move || {
                gmp::wait::park_until("its deadline", Some(deadline));
                now() == deadline
            };
            let parkers = [(); 100].map(|()| spawn(park));
            gmp::testing::settle();
            stale.into_iter().for_each(Waker::wake);
            parkers.map(|g| g.join().unwrap())
        });
        assert_eq!(parks, [true; 100]);
    }
}

/// A change to these means that every seed which users have written down has a new history.
#[test]
fn the_histories_of_seeds_are_the_same_on_every_machine() {
    let order = || {
        let (sender, receiver) = unbounded();
        for (name, sender) in "abc".chars().zip(vec![sender; 3]) {
            spawn(move || (0..2).for_each(|_| sender.send(name).unwrap()));
        }
        String::from_iter(receiver)
    };
    assert_eq!(gmp::testing::run(order), "aabbcc");
    assert_eq!(
        [1, 2, 3, 4].map(|seed| run_seeded(seed, order)),
        ["bbccaa", "ccbaab", "babacc", "baabcc"]
    );
}

#[test]
fn the_seed_decides_the_picks_of_a_select_on_channels_that_outlive_the_run() {
    let [(first, from_first), (second, from_second)] = [(); 2].map(|()| bounded::<()>(0));
    drop((first, second));
    let picks = move || {
        let pick = |_| select! { recv(from_first) -> _ => '0', recv(from_second) -> _ => '1' };
        String::from_iter((0..32).map(pick))
    };
    let [once, again, other] = [1, 1, 2].map(|seed| run_seeded(seed, picks.clone()));
    assert!(once == again && once != other, "{once} {again} {other}");
    // Without a seed, neither case starves.
    let usual = gmp::testing::run(picks);
    assert!(usual.contains('0') && usual.contains('1'), "{usual}");
}
