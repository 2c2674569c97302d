//! The waits that a context interrupts.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use gmp::chan::{bounded, unbounded};
use gmp::context::{Cancelled, Context, RecvError, SendError};
use gmp::sync::{Condvar, FairMutex, Mutex, RwLock, Semaphore, WaitGroup};
use gmp::wait::Waker;
use gmp::{Aborted, State, select};

use crate::common::{each_setup, everywhere, until, watched};
use crate::{AGES, BRIEF, waiting};

/// Each waits until its context ends.
const WAITS: [fn(&Context) -> Cancelled; 16] = [
    Context::wait,
    |context| context.sleep(Duration::MAX).unwrap_err(),
    |context| {
        context.done().recv().unwrap();
        context.check().unwrap_err()
    },
    |context| {
        let (_sender, receiver) = bounded::<u8>(0);
        select! {
            recv(receiver) -> _ => unreachable!(),
            recv(context.done()) -> _ => context.check().unwrap_err(),
        }
    },
    |context| match context.recv(&bounded::<u8>(1).1) {
        Err(RecvError::Cancelled(cancelled)) => cancelled,
        other => panic!("{other:?}"),
    },
    |context| match context.send(&bounded(0).0, 7) {
        Err(SendError::Cancelled(7, cancelled)) => cancelled,
        other => panic!("{other:?}"),
    },
    |context| {
        let mutex = Mutex::new(());
        let _held = mutex.lock();
        context.lock(&mutex).unwrap_err()
    },
    |context| {
        let mutex = FairMutex::new(());
        let _held = mutex.lock();
        context.lock_fair(&mutex).unwrap_err()
    },
    |context| {
        let lock = RwLock::new(());
        let _held = lock.write();
        context.read(&lock).unwrap_err()
    },
    |context| {
        let lock = RwLock::new(());
        let _held = lock.read();
        context.write(&lock).unwrap_err()
    },
    |context| {
        let lock = RwLock::new(());
        let _held = lock.write();
        context.upgradable_read(&lock).unwrap_err()
    },
    |context| context.acquire_many(&Semaphore::new(1), 2).unwrap_err(),
    |context| {
        context
            .acquire_owned(Arc::new(Semaphore::new(0)))
            .unwrap_err()
    },
    |context| {
        let group = WaitGroup::new();
        group.add(1);
        context.wait_group(&group).unwrap_err()
    },
    |context| {
        let (mutex, condvar) = (Mutex::new(()), Condvar::new());
        context
            .wait_notified(&condvar, &mut mutex.lock())
            .unwrap_err()
    },
    |context| {
        let (mutex, condvar) = (Mutex::new(()), Condvar::new());
        context
            .wait_while(&condvar, &mut mutex.lock(), |_| true)
            .unwrap_err()
    },
];

#[test]
fn cancelling_an_ancestor_ends_every_kind_of_wait() {
    everywhere(|| {
        let (root, canceller) = Context::background().with_cancel();
        let child = root.with_timeout(AGES);
        let waiters = WAITS.map(|wait| {
            let child = child.clone();
            waiting(move || wait(&child))
        });
        canceller.cancel();
        assert!(waiters.into_iter().all(|g| !g.join().unwrap().is_timeout()));
    });
}

#[test]
fn a_deadline_ends_every_kind_of_wait_and_not_early() {
    let test = || {
        for wait in WAITS {
            let at = Instant::now() + BRIEF;
            assert!(wait(&Context::background().with_deadline(at)).is_timeout());
            assert!(Instant::now() >= at);
        }
    };
    everywhere(test);
    watched("a plain thread", test);
}

#[test]
fn a_goroutine_cancels_threads_and_the_goroutines_of_another_runtime() {
    each_setup(|setup| {
        let (here, there) = (setup.with_procs(1), setup.with_procs(1));
        let (context, canceller) = here.run(|| Context::background().with_cancel());
        let job = |wait: fn(&Context) -> Cancelled| {
            let context = context.clone();
            move || wait(&context).is_timeout()
        };
        let goroutines = WAITS.map(|wait| there.spawn(job(wait)));
        let threads = WAITS.map(|wait| thread::spawn(job(wait)));
        thread::sleep(BRIEF);
        here.run(move || canceller.cancel());
        assert_eq!(goroutines.map(|g| g.join().unwrap()), [false; WAITS.len()]);
        assert_eq!(threads.map(|t| t.join().unwrap()), [false; WAITS.len()]);
    });
}

#[test]
fn every_kind_of_wait_unwinds_at_shutdown_and_the_context_lives_on() {
    each_setup(|setup| {
        let runtime = setup.with_procs(1);
        let (context, canceller) = Context::background().with_cancel();
        let shared = context.clone();
        let waiters = runtime.run(move || {
            WAITS.map(|wait| {
                let context = shared.clone();
                waiting(move || wait(&context))
            })
        });
        assert_eq!(runtime.shutdown(), Some(0));
        for waiter in waiters {
            assert!(waiter.join().unwrap_err().is::<Aborted>());
        }
        assert!(context.check().is_ok());
        canceller.cancel();
        assert!(context.check().is_err());
    });
}

#[test]
fn under_a_live_context_the_waits_are_the_plain_ones() {
    everywhere(|| {
        let context = Context::background().with_timeout(AGES);
        let start = Instant::now();
        context.sleep(BRIEF).unwrap();
        assert!(start.elapsed() >= BRIEF);

        let ((sender, receiver), same) = (bounded(0), context.clone());
        gmp::spawn(move || (0..100).for_each(|n| same.send(&sender, n).unwrap()));
        (0..100).for_each(|n| assert_eq!(context.recv(&receiver).unwrap(), n));
        let end = context.recv(&receiver);
        assert!(matches!(end, Err(RecvError::Disconnected)));

        let (sender, receiver) = bounded(0);
        let blocked = waiting(move || context.send(&sender, 7));
        drop(receiver);
        let refused = blocked.join().unwrap();
        assert!(matches!(refused, Err(SendError::Disconnected(7))));
    });
}

#[test]
fn an_ended_context_beats_a_channel_that_is_ready() {
    let ended = Context::background().with_timeout(Duration::ZERO);
    let (sender, receiver) = unbounded();
    sender.send(1).unwrap();
    assert_eq!(ended.send(&sender, 2).unwrap_err().into_inner(), 2);
    assert!(ended.recv(&receiver).is_err() && ended.sleep(Duration::ZERO).is_err());
    assert_eq!(Vec::from_iter(receiver.try_iter()), [1]);
}

#[test]
fn timeouts_on_both_sides_lose_and_double_no_message() {
    let hasty = |n: u64| Context::background().with_timeout(Duration::from_micros(n % 50));
    each_setup(|setup| {
        let (runtime, (sender, receiver)) = (setup.with_procs(2), bounded(0));
        let sent = runtime
            .spawn(move || Vec::from_iter((0..300).filter(|&n| hasty(n).send(&sender, n).is_ok())));
        let received = runtime.run(move || {
            let attempts = (0..).map(|n| hasty(7 * n).recv(&receiver));
            let open = attempts.take_while(|got| !matches!(got, Err(RecvError::Disconnected)));
            Vec::from_iter(open.flatten())
        });
        assert_eq!(received, sent.join().unwrap());
    });
}

#[test]
fn stray_wake_ups_end_no_wait() {
    everywhere(|| {
        for wait in WAITS {
            let (context, canceller) = Context::background().with_cancel();
            let (sender, wakers) = bounded(1);
            let waiter = waiting(move || {
                sender.send(Waker::current()).unwrap();
                wait(&context)
            });
            let waker = wakers.recv().unwrap();
            for _ in 0..3 {
                waker.wake_by_ref();
                until(|| waiter.state() == State::Waiting);
            }
            canceller.cancel_with("at last");
            assert!(waiter.join().unwrap().cause().is_some());
        }
    });
}
