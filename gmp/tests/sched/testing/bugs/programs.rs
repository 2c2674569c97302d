//! Twelve small programs with a bug each, after the kinds in "Understanding Real-World Concurrency
//! Bugs in Go" (Tu et al., ASPLOS 2019). With `is_mended`, each is its own correct twin.
//!
//! None has a yield or a sleep that is there to bring its bug out. They take gmp's names from the
//! module above, so that `gmp-bench/shuttle` can run this same file on shuttle.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::{Condvar, Mutex, RwLock, WaitGroup, bounded, scope, select, sleep, spawn};

/// How a bug shows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Symptom {
    Deadlock,
    Leak,
    Panic,
}

pub(crate) struct Program {
    pub(crate) name: &'static str,
    pub(crate) symptom: Symptom,
    pub(crate) run: fn(is_mended: bool),
}

macro_rules! programs {
    ($($name:ident: $symptom:ident,)*) => {
        [$(Program { name: stringify!($name), symptom: Symptom::$symptom, run: $name }),*]
    };
}

pub(crate) const PROGRAMS: [Program; 12] = programs![
    lock_order: Deadlock,
    double_lock: Deadlock,
    recursive_read_lock: Deadlock,
    lost_signal: Deadlock,
    signal_to_the_wrong_waiter: Deadlock,
    send_under_lock: Deadlock,
    sender_leaked_by_timeout: Leak,
    check_then_act: Panic,
    use_before_set_up: Panic,
    wait_without_loop: Panic,
    wait_group_added_late: Panic,
    select_passes_over_stop: Panic,
];

/// Each transfer locks its source first, and the transfers form a ring.
fn lock_order(is_mended: bool) {
    let accounts = [100, 100, 100].map(Mutex::new);
    let transfer = |from: usize, to: usize| {
        let (mut source, mut target);
        if is_mended && to < from {
            target = accounts[to].lock();
            source = accounts[from].lock();
        } else {
            source = accounts[from].lock();
            target = accounts[to].lock();
        }
        *source -= 10;
        *target += 10;
    };
    scope(|scope| {
        for from in 0..3 {
            scope.spawn(move || transfer(from, (from + 1) % 3));
        }
    });
    assert!(accounts.iter().all(|account| *account.lock() == 100));
}

/// The rare path, on which another has filled the entry meanwhile, takes a lock that it holds.
fn double_lock(is_mended: bool) {
    let cache = Mutex::new(HashMap::new());
    let look_up = |key: u32| cache.lock().get(&key).copied();
    let square = |key: u32| {
        if let Some(value) = look_up(key) {
            return value;
        }
        let value = key * key;
        let mut entries = cache.lock();
        if entries.contains_key(&key) {
            return if is_mended {
                entries[&key]
            } else {
                look_up(key).unwrap()
            };
        }
        entries.insert(key, value);
        value
    };
    scope(|scope| {
        scope.spawn(|| assert_eq!([2, 3].map(square), [4, 9]));
        scope.spawn(|| assert_eq!([3, 4].map(square), [9, 16]));
    });
}

/// A writer that comes between two read locks of one reader stops the second.
fn recursive_read_lock(is_mended: bool) {
    let routes = RwLock::new(vec!["/"]);
    let count = || routes.read().len();
    scope(|scope| {
        scope.spawn(|| routes.write().push("/health"));
        scope.spawn(|| {
            let held = routes.read();
            let count = if is_mended { held.len() } else { count() };
            assert_eq!(held.iter().count(), count);
        });
    });
}

/// The lock is let go between the look at the flag and the wait.
fn lost_signal(is_mended: bool) {
    let (is_ready, changed) = (Mutex::new(false), Condvar::new());
    scope(|scope| {
        scope.spawn(|| {
            *is_ready.lock() = true;
            changed.notify_all();
        });
        if is_mended {
            let mut is_ready = is_ready.lock();
            while !*is_ready {
                changed.wait(&mut is_ready);
            }
        } else {
            while !*is_ready.lock() {
                changed.wait(&mut is_ready.lock());
            }
        }
    });
}

/// Producers and consumers share a condition variable, so one may wake its own kind.
fn signal_to_the_wrong_waiter(is_mended: bool) {
    const CAPACITY: usize = 2;
    let (queue, changed) = (Mutex::new(VecDeque::new()), Condvar::new());
    let notify = || {
        if is_mended {
            changed.notify_all();
        } else {
            changed.notify_one();
        }
    };
    let put = |item| {
        let mut queue = queue.lock();
        while queue.len() == CAPACITY {
            changed.wait(&mut queue);
        }
        queue.push_back(item);
        notify();
    };
    let take = || {
        let mut queue = queue.lock();
        while queue.is_empty() {
            changed.wait(&mut queue);
        }
        notify();
        queue.pop_front()
    };
    scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..2).for_each(put));
        }
        for _ in 0..2 {
            scope.spawn(|| (0..4).for_each(|_| assert!(take().is_some())));
        }
    });
}

/// A send waits for room while it holds the lock that the receiver needs between two messages.
fn send_under_lock(is_mended: bool) {
    let pending = Mutex::new(0);
    let (events, inbox) = bounded(1);
    scope(|scope| {
        scope.spawn(|| {
            for event in 0..3 {
                let mut pending = pending.lock();
                *pending += 1;
                if is_mended {
                    drop(pending);
                }
                events.send(event).unwrap();
            }
        });
        for _ in 0..3 {
            inbox.recv().unwrap();
            *pending.lock() -= 1;
        }
    });
    assert_eq!(*pending.lock(), 0);
}

/// A query that has had to wait for a compaction sends its answer after the caller has given up.
fn sender_leaked_by_timeout(is_mended: bool) {
    let table = Arc::new(Mutex::new(vec![3, 1, 3]));
    let call = Arc::new(bounded(if is_mended { 1 } else { 0 }));
    let (to_query, answered) = (table.clone(), call.clone());
    spawn(move || {
        let rows = to_query.lock().len();
        answered.0.send(rows).unwrap();
    });
    let compaction = spawn(move || {
        let mut rows = table.lock();
        rows.sort_unstable();
        rows.dedup();
        // Writing them out takes a while.
        sleep(Duration::from_secs(5));
    });
    if let Ok(rows) = call.1.recv_timeout(Duration::from_secs(1)) {
        assert!(rows >= 2);
    }
    compaction.join().unwrap();
}

/// The balance is checked under one hold of the lock, and lowered under another.
fn check_then_act(is_mended: bool) {
    let balance = Mutex::new(100);
    let withdraw = |amount: i32| {
        if is_mended {
            let mut balance = balance.lock();
            if *balance >= amount {
                *balance -= amount;
            }
        } else if *balance.lock() >= amount {
            *balance.lock() -= amount;
        }
    };
    scope(|scope| {
        scope.spawn(|| withdraw(70));
        scope.spawn(|| withdraw(60));
    });
    assert!(*balance.lock() >= 0, "the account is overdrawn");
}

/// The server says that it is ready before it has stored its port.
fn use_before_set_up(is_mended: bool) {
    let port = Mutex::new(None);
    let (ready, readiness) = bounded(1);
    scope(|scope| {
        scope.spawn(|| {
            if is_mended {
                *port.lock() = Some(8080);
                ready.send(()).unwrap();
            } else {
                ready.send(()).unwrap();
                *port.lock() = Some(8080);
            }
        });
        readiness.recv().unwrap();
        assert!(port.lock().is_some(), "the server has no port");
    });
}

/// A borrower that was woken does not look again, though another may have come first.
fn wait_without_loop(is_mended: bool) {
    let (pool, returned) = (Mutex::new(vec!["a connection"]), Condvar::new());
    let borrow = || {
        let mut idle = pool.lock();
        if is_mended {
            while idle.is_empty() {
                returned.wait(&mut idle);
            }
        } else if idle.is_empty() {
            returned.wait(&mut idle);
        }
        idle.pop().expect("the pool is empty")
    };
    scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                let connection = borrow();
                pool.lock().push(connection);
                returned.notify_one();
            });
        }
    });
}

/// A follow-up task counts itself in, and by then its parent may have counted itself out.
fn wait_group_added_late(is_mended: bool) {
    let (pages, pending) = (Mutex::new(Vec::new()), WaitGroup::new());
    scope(|scope| {
        pending.add(1);
        scope.spawn(|| {
            if is_mended {
                pending.add(1);
            }
            scope.spawn(|| {
                if !is_mended {
                    pending.add(1);
                }
                pages.lock().push("/about");
                pending.done();
            });
            pages.lock().push("/");
            pending.done();
        });
        pending.wait();
        assert_eq!(pages.lock().len(), 2, "a page is missing");
    });
}

/// When both a job and the order to stop are there, `select!` may take either.
fn select_passes_over_stop(is_mended: bool) {
    let ((jobs, inbox), (stop, stopped)) = (bounded(2), bounded(1));
    let done = Mutex::new(Vec::new());
    scope(|scope| {
        scope.spawn(|| {
            loop {
                select! {
                    recv(stopped) -> _ => break,
                    recv(inbox) -> job => {
                        if is_mended && stopped.try_recv().is_ok() {
                            break;
                        }
                        done.lock().push(job.unwrap());
                    },
                }
            }
        });
        jobs.send("early").unwrap();
        stop.send(()).unwrap();
        jobs.send("late").unwrap();
    });
    assert!(!done.lock().contains(&"late"), "a job ran after the stop");
}
