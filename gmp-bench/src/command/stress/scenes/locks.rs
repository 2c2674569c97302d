//! Locks that are held across waits, and attempts that time out.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use gmp::sync::{Barrier, Condvar, Mutex, Once, RwLock, RwLockUpgradableReadGuard, Semaphore};

use crate::stress::ledger::{Kind, Token};
use crate::stress::stage::{Guest, OrShutdown, Stage, sum};

/// Loses a count if anybody else gets in meanwhile.
fn slowly_increment(stage: &mut Stage, count: &mut usize) -> usize {
    let before = *count;
    stage.dawdle();
    *std::hint::black_box(count) = before + 1;
    1
}

pub(super) fn mutex(stage: &mut Stage) {
    let total = Arc::new(Mutex::new(0));
    let mutex = Arc::clone(&total);
    let workers = stage.crowd(2..7, move |stage| {
        let attempt = |_| {
            let guard = match stage.number(0..5) {
                0 => mutex.try_lock(),
                1 => mutex.try_lock_for(stage.moment()),
                _ => Some(mutex.lock()),
            };
            guard.map_or(0, |mut count| slowly_increment(stage, &mut count))
        };
        (0..25).map(attempt).sum()
    });
    assert_eq!(sum(workers), *total.lock());
}

pub(super) fn rwlock(stage: &mut Stage) {
    let total = Arc::new(RwLock::new(0));
    let lock = Arc::clone(&total);
    let workers = stage.crowd(2..7, move |stage| {
        let attempt = |_| {
            let (reader, writer) = match stage.number(0..7) {
                0 => (None, Some(lock.write())),
                1 => (None, lock.try_write_for(stage.moment())),
                2 => (
                    None,
                    Some(RwLockUpgradableReadGuard::upgrade(lock.upgradable_read())),
                ),
                3 => (lock.try_read_for(stage.moment()), None),
                _ => (Some(lock.read()), None),
            };
            if let Some(count) = reader {
                let before = *count;
                stage.dawdle();
                assert_eq!(*std::hint::black_box(&*count), before, "a writer got in");
            }
            writer.map_or(0, |mut count| slowly_increment(stage, &mut count))
        };
        (0..25).map(attempt).sum()
    });
    assert_eq!(sum(workers), *total.read());
}

/// A queue with one notification for each message, so that none can be spared.
pub(super) fn condvar(stage: &mut Stage) {
    let shared = Arc::new((Mutex::new(VecDeque::<Token>::new()), Condvar::new()));
    let (takers, each) = (stage.number(1..5), stage.number(1..12));
    let mut children = Vec::new();
    for _ in 0..takers {
        let shared = Arc::clone(&shared);
        children.push(stage.spawn(move |stage| {
            for _ in 0..each {
                let mut queue = shared.0.lock();
                while queue.is_empty() {
                    match stage.one_in(3) {
                        true => _ = shared.1.wait_for(&mut queue, stage.moment()),
                        false => shared.1.wait(&mut queue),
                    }
                }
                queue.pop_front().unwrap().spend();
            }
        }));
    }
    for _ in 0..takers * each {
        shared.0.lock().push_back(Token::new(Kind::Message));
        match stage.one_in(8) {
            true => _ = shared.1.notify_all(),
            false => _ = shared.1.notify_one(),
        }
        stage.dawdle();
    }
    children.into_iter().for_each(|g| g.join().or_shutdown());
}

pub(super) fn semaphore(stage: &mut Stage) {
    struct Inside<'a>(&'a AtomicUsize, usize);

    impl Drop for Inside<'_> {
        fn drop(&mut self) {
            self.0.fetch_sub(self.1, Relaxed);
        }
    }

    let permits = stage.number(1..5);
    let shared = Arc::new((Semaphore::new(permits), AtomicUsize::new(0)));
    let theirs = Arc::clone(&shared);
    let workers = stage.crowd(2..7, move |stage| {
        let (semaphore, inside) = &*theirs;
        for _ in 0..15 {
            let wanted = stage.number(1..permits + 1);
            let permit = match stage.one_in(3) {
                true => semaphore.try_acquire_many_for(wanted, stage.moment()),
                false => Some(semaphore.acquire_many(wanted)),
            };
            if permit.is_some() {
                assert!(inside.fetch_add(wanted, Relaxed) + wanted <= permits);
                let _inside = Inside(inside, wanted);
                stage.dawdle();
            }
        }
    });
    workers.into_iter().for_each(Guest::join);
    assert_eq!(shared.0.available_permits(), permits);
}

/// Each round has one leader, and lets nobody through before all have come.
pub(super) fn barrier(stage: &mut Stage) {
    let (parties, rounds) = (stage.number(2..6), stage.number(1..10));
    let shared = Arc::new((Barrier::new(parties), AtomicUsize::new(0), Once::new()));
    let only_once = Arc::new(Token::new(Kind::Message));
    let mut children = Vec::new();
    for _ in 0..parties {
        let (shared, only_once) = (Arc::clone(&shared), Arc::clone(&only_once));
        children.push(stage.spawn(move |stage| {
            let (barrier, arrivals, once) = &*shared;
            once.call_once_force(|_| {
                stage.dawdle();
                only_once.spend();
            });
            let leads = |round: &usize| {
                stage.dawdle();
                arrivals.fetch_add(1, Relaxed);
                let is_leader = barrier.wait().is_leader();
                assert!(arrivals.load(Relaxed) >= round * parties);
                is_leader
            };
            (1..=rounds).filter(leads).count()
        }));
    }
    let leads = children.into_iter().map(|g| g.join().or_shutdown());
    assert_eq!(leads.sum::<usize>(), rounds);
}
