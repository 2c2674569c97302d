//! std's locks, channels and `park`, between goroutines and plain threads. All of them wait on a futex.
//!
//! With `--intercept` those waits park, and else the monitor must retake the P. A shutdown ends them in
//! neither case, so whoever is waited for releases the waiters when it is dropped.

use std::collections::VecDeque;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Condvar, LockResult, Mutex, OnceLock, PoisonError, RwLock};
use std::thread::{self, Thread};
use std::time::Instant;

use super::locks::slowly_increment;
use crate::stress::context::{AnyJoinHandle, OrShutdown, SceneContext, sum};
use crate::stress::tracking::{Kind, Tracked};

/// A shutdown poisons each lock whose holder it unwinds.
fn unpoisoned<T>(result: LockResult<T>) -> T {
    result.unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn mutex(cx: &mut SceneContext) {
    if !cx.prepare_to_block_or_park() {
        return;
    }
    let shared = Arc::new((Mutex::new(0), OnceLock::new(), Tracked::new(Kind::Message)));
    let theirs = Arc::clone(&shared);
    let workers = cx.spawn_copies(2..7, move |cx| {
        let (mutex, once, only_once) = &*theirs;
        once.get_or_init(|| {
            cx.maybe_pause();
            only_once.consume();
        });
        let increment = |_| {
            let mut count = unpoisoned(mutex.lock());
            slowly_increment(cx, &mut count)
        };
        (0..25).map(increment).sum()
    });
    assert_eq!(sum(workers), *shared.0.lock().or_shutdown());
}

/// A writer wakes the readers only if its wake-up found no other writer, so a wrong count hangs.
pub(super) fn rwlock(cx: &mut SceneContext) {
    if !cx.prepare_to_block_or_park() {
        return;
    }
    let total = Arc::new(RwLock::new(0));
    let lock = Arc::clone(&total);
    let workers = cx.spawn_copies(2..7, move |cx| {
        let attempt = |_| {
            if cx.one_in(3) {
                let mut count = unpoisoned(lock.write());
                return slowly_increment(cx, &mut count);
            }
            let count = unpoisoned(lock.read());
            let before = *count;
            cx.maybe_pause();
            assert_eq!(*std::hint::black_box(&*count), before, "a writer got in");
            0
        };
        (0..25).map(attempt).sum()
    });
    assert_eq!(sum(workers), *total.read().or_shutdown());
}

/// A queue with one notification for each message, so that a lost one hangs.
pub(super) fn condvar(cx: &mut SceneContext) {
    /// `None` once it is closed.
    type Queue = (Mutex<Option<VecDeque<Tracked>>>, Condvar);
    struct Producer(Arc<Queue>);

    impl Drop for Producer {
        fn drop(&mut self) {
            *unpoisoned(self.0.0.lock()) = None;
            self.0.1.notify_all();
        }
    }

    if !cx.prepare_to_block_or_park() {
        return;
    }
    let shared = Arc::new((Mutex::new(Some(VecDeque::new())), Condvar::new()));
    let (producer, each) = (Producer(Arc::clone(&shared)), cx.number(1..12));
    let takers = cx.spawn_copies(1..5, move |cx| {
        let (queue, condvar) = &*shared;
        for _ in 0..each {
            let mut queue = unpoisoned(queue.lock());
            while queue.as_ref().is_some_and(VecDeque::is_empty) {
                queue = if cx.one_in(3) {
                    unpoisoned(condvar.wait_timeout(queue, cx.short_time())).0
                } else {
                    unpoisoned(condvar.wait(queue))
                };
            }
            let message = queue.as_mut().and_then(VecDeque::pop_front);
            message.ok_or("closed").or_shutdown().consume();
        }
    });
    let (queue, condvar) = &*producer.0;
    for _ in 0..takers.len() * each {
        if let Some(queue) = &mut *unpoisoned(queue.lock()) {
            queue.push_back(Tracked::new(Kind::Message));
        }
        if cx.one_in(8) {
            condvar.notify_all();
        } else {
            condvar.notify_one();
        }
        cx.maybe_pause();
    }
    takers.into_iter().for_each(AnyJoinHandle::join);
}

/// A small or rendezvous channel, so that senders wait too.
pub(super) fn channel(cx: &mut SceneContext) {
    if !cx.prepare_to_block_or_park() {
        return;
    }
    let (sender, receiver) = mpsc::sync_channel::<Tracked>(cx.number(0..3));
    let consumer = cx.spawn_anywhere(move |cx| {
        let mut count = 0;
        loop {
            let (start, timeout) = (Instant::now(), cx.short_time());
            let received = if cx.one_in(3) {
                receiver.recv_timeout(timeout)
            } else {
                receiver.recv().map_err(RecvTimeoutError::from)
            };
            match received {
                Ok(message) => {
                    message.consume();
                    count += 1;
                }
                Err(RecvTimeoutError::Timeout) => assert!(start.elapsed() >= timeout),
                Err(RecvTimeoutError::Disconnected) => return count,
            }
            cx.maybe_pause();
        }
    });
    let producers = cx.spawn_copies(1..5, move |cx| {
        let count = cx.number(1..30);
        for _ in 0..count {
            sender.send(Tracked::new(Kind::Message)).or_shutdown();
            cx.maybe_pause();
        }
        count
    });
    assert_eq!(sum(producers), consumer.join());
}

/// Two take turns, with one `unpark` for each turn.
pub(super) fn park(cx: &mut SceneContext) {
    const ABANDONED: usize = usize::MAX;
    struct Partner(Thread, Arc<AtomicUsize>);

    impl Drop for Partner {
        fn drop(&mut self) {
            if thread::panicking() {
                self.1.store(ABANDONED, Relaxed);
                self.0.unpark();
            }
        }
    }

    if !cx.prepare_to_block_or_park() {
        return;
    }
    let (turn, turns) = (Arc::new(AtomicUsize::new(0)), 2 * cx.number(1..30));
    let ((to_first, from_second), (to_second, from_first)) = (mpsc::channel(), mpsc::channel());
    let mut players = Vec::new();
    for (side, sender, receiver) in [(0, to_second, from_second), (1, to_first, from_first)] {
        let turn = Arc::clone(&turn);
        players.push(cx.spawn_anywhere(move |cx| {
            sender.send(thread::current()).or_shutdown();
            let partner = Partner(receiver.recv().or_shutdown(), Arc::clone(&turn));
            for mine in (side..turns).step_by(2) {
                while turn.load(Relaxed) < mine {
                    if cx.one_in(4) {
                        thread::park_timeout(cx.short_time());
                    } else {
                        thread::park();
                    }
                }
                cx.maybe_pause();
                turn.compare_exchange(mine, mine + 1, Relaxed, Relaxed)
                    .or_shutdown();
                partner.0.unpark();
            }
        }));
    }
    players.into_iter().for_each(AnyJoinHandle::join);
    assert_eq!(turn.load(Relaxed), turns);
}

/// No sleep ends early.
pub(super) fn sleep(cx: &mut SceneContext) {
    if !cx.prepare_to_block_or_park() {
        return;
    }
    let sleepers = cx.spawn_copies(1..8, |cx| {
        for _ in 0..cx.number(1..8) {
            let (start, length) = (Instant::now(), cx.short_time());
            thread::sleep(length);
            assert!(start.elapsed() >= length, "a sleep ended early");
            thread::yield_now();
            cx.maybe_pause();
        }
    });
    sleepers.into_iter().for_each(AnyJoinHandle::join);
}
