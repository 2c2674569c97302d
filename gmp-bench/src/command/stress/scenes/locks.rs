//! Locks that are held across waits, and attempts that time out.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use gmp::sync::{Barrier, Condvar, Mutex, Once, RwLock, RwLockUpgradableReadGuard, Semaphore};

use crate::stress::context::{AnyJoinHandle, OrShutdown, SceneContext, sum};
use crate::stress::tracking::{Kind, Tracked};

/// Loses a count if anybody else gets in meanwhile.
pub(super) fn slowly_increment(cx: &mut SceneContext, count: &mut usize) -> usize {
    let before = *count;
    cx.maybe_pause();
    *std::hint::black_box(count) = before + 1;
    1
}

pub(super) fn mutex(cx: &mut SceneContext) {
    let total = Arc::new(Mutex::new(0));
    let mutex = Arc::clone(&total);
    let workers = cx.spawn_copies(2..7, move |cx| {
        let attempt = |_| {
            let guard = match cx.number(0..5) {
                0 => mutex.try_lock(),
                1 => mutex.try_lock_for(cx.short_time()),
                _ => Some(mutex.lock()),
            };
            guard.map_or(0, |mut count| slowly_increment(cx, &mut count))
        };
        (0..25).map(attempt).sum()
    });
    assert_eq!(sum(workers), *total.lock());
}

pub(super) fn rwlock(cx: &mut SceneContext) {
    let total = Arc::new(RwLock::new(0));
    let lock = Arc::clone(&total);
    let workers = cx.spawn_copies(2..7, move |cx| {
        let attempt = |_| {
            let (reader, writer) = match cx.number(0..7) {
                0 => (None, Some(lock.write())),
                1 => (None, lock.try_write_for(cx.short_time())),
                2 => (
                    None,
                    Some(RwLockUpgradableReadGuard::upgrade(lock.upgradable_read())),
                ),
                3 => (lock.try_read_for(cx.short_time()), None),
                _ => (Some(lock.read()), None),
            };
            if let Some(count) = reader {
                let before = *count;
                cx.maybe_pause();
                assert_eq!(*std::hint::black_box(&*count), before, "a writer got in");
            }
            writer.map_or(0, |mut count| slowly_increment(cx, &mut count))
        };
        (0..25).map(attempt).sum()
    });
    assert_eq!(sum(workers), *total.read());
}

/// A queue with one notification for each message, so that a lost one hangs.
pub(super) fn condvar(cx: &mut SceneContext) {
    let shared = Arc::new((Mutex::new(VecDeque::<Tracked>::new()), Condvar::new()));
    let (takers, each) = (cx.number(1..5), cx.number(1..12));
    let mut children = Vec::new();
    for _ in 0..takers {
        let shared = Arc::clone(&shared);
        children.push(cx.spawn(move |cx| {
            for _ in 0..each {
                let mut queue = shared.0.lock();
                while queue.is_empty() {
                    if cx.one_in(3) {
                        shared.1.wait_for(&mut queue, cx.short_time());
                    } else {
                        shared.1.wait(&mut queue);
                    }
                }
                queue.pop_front().unwrap().consume();
            }
        }));
    }
    for _ in 0..takers * each {
        shared.0.lock().push_back(Tracked::new(Kind::Message));
        if cx.one_in(8) {
            shared.1.notify_all();
        } else {
            shared.1.notify_one();
        }
        cx.maybe_pause();
    }
    children.into_iter().for_each(|g| g.join().or_shutdown());
}

pub(super) fn semaphore(cx: &mut SceneContext) {
    struct Inside<'a>(&'a AtomicUsize, usize);

    impl Drop for Inside<'_> {
        fn drop(&mut self) {
            self.0.fetch_sub(self.1, Relaxed);
        }
    }

    let permits = cx.number(1..5);
    let shared = Arc::new((Semaphore::new(permits), AtomicUsize::new(0)));
    let theirs = Arc::clone(&shared);
    let workers = cx.spawn_copies(2..7, move |cx| {
        let (semaphore, inside) = &*theirs;
        for _ in 0..15 {
            let wanted = cx.number(1..permits + 1);
            let permit = if cx.one_in(3) {
                semaphore.try_acquire_many_for(wanted, cx.short_time())
            } else {
                Some(semaphore.acquire_many(wanted))
            };
            if permit.is_some() {
                assert!(inside.fetch_add(wanted, Relaxed) + wanted <= permits);
                let _inside = Inside(inside, wanted);
                cx.maybe_pause();
            }
        }
    });
    workers.into_iter().for_each(AnyJoinHandle::join);
    assert_eq!(shared.0.available_permits(), permits);
}

/// Each round has one leader, and lets nobody through before all have come.
pub(super) fn barrier(cx: &mut SceneContext) {
    let (parties, rounds) = (cx.number(2..6), cx.number(1..10));
    let shared = Arc::new((Barrier::new(parties), AtomicUsize::new(0), Once::new()));
    let only_once = Arc::new(Tracked::new(Kind::Message));
    let mut children = Vec::new();
    for _ in 0..parties {
        let (shared, only_once) = (Arc::clone(&shared), Arc::clone(&only_once));
        children.push(cx.spawn(move |cx| {
            let (barrier, arrivals, once) = &*shared;
            once.call_once_force(|_| {
                cx.maybe_pause();
                only_once.consume();
            });
            let leads = |round: &usize| {
                cx.maybe_pause();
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
