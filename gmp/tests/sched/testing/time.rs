//! Everything that waits for a time follows the virtual clock.

use std::io::{ErrorKind, Read};
use std::sync::Arc;
use std::time::{Duration, Instant};

use gmp::chan::{after, bounded, tick, unbounded};
use gmp::context::Context;
use gmp::sync::{Condvar, Mutex, RwLock, Semaphore, WaitGroup};
use gmp::testing::settle;
use gmp::time::{SkipAhead, Ticker, Timer, now, spawn_after};
use gmp::{BuildError, block_on, select, sleep, spawn};

use super::{HOUR, SECOND, run, time_of};

#[test]
fn each_timed_wait_takes_exactly_its_time() {
    run(|| {
        let (sender, receiver) = bounded::<()>(0);
        let (mutex, lock, group) = (Mutex::new(()), RwLock::new(()), WaitGroup::new());
        let _held = (mutex.lock(), lock.write());
        group.add(1);
        let timeout = || Context::background().with_timeout(HOUR);
        let waits: [(&str, &dyn Fn()); 17] = [
            ("sleep", &|| sleep(HOUR)),
            ("sleep_until", &|| gmp::sleep_until(now() + HOUR)),
            ("recv", &|| assert!(receiver.recv_timeout(HOUR).is_err())),
            ("send", &|| assert!(sender.send_timeout((), HOUR).is_err())),
            (
                "select",
                &|| select! { recv(receiver) -> _ => panic!(), default(HOUR) => {} },
            ),
            ("after", &|| assert_eq!(after(HOUR).recv(), Ok(now()))),
            ("tick", &|| {
                assert_eq!(tick(HOUR / 4).iter().nth(3), Some(now()))
            }),
            ("timer", &|| _ = Timer::new(HOUR).receiver().recv()),
            ("ticker", &|| {
                _ = Ticker::new(HOUR / 2).receiver().iter().nth(1)
            }),
            ("mutex", &|| assert!(mutex.try_lock_for(HOUR).is_none())),
            ("rwlock", &|| assert!(lock.try_read_for(HOUR).is_none())),
            ("semaphore", &|| {
                assert!(Semaphore::new(0).try_acquire_for(HOUR).is_none())
            }),
            ("wait group", &|| assert!(!group.wait_for(HOUR))),
            ("condvar", &|| {
                _ = Condvar::new().wait_for(&mut Mutex::new(()).lock(), HOUR)
            }),
            ("context", &|| assert!(timeout().sleep(2 * HOUR).is_err())),
            ("future", &|| _ = block_on(after(HOUR).recv_async())),
            ("future of a context", &|| {
                _ = block_on(timeout().done().recv_async())
            }),
        ];
        for (name, wait) in waits {
            assert_eq!(time_of(wait), HOUR, "{name}");
        }
    });
}

#[test]
fn a_join_and_a_socket_time_out_in_virtual_time() {
    run(|| {
        let start = now();
        let sleeper = spawn(|| sleep(2 * HOUR)).try_join_for(HOUR).unwrap_err();
        assert_eq!(now() - start, HOUR);
        sleeper.join().unwrap();

        let (mut socket, _peer) = gmp::net::UnixStream::pair().unwrap();
        socket.set_read_timeout(Some(HOUR)).unwrap();
        let error = socket.read(&mut [0]).unwrap_err();
        assert!(matches!(
            error.kind(),
            ErrorKind::WouldBlock | ErrorKind::TimedOut
        ));
        assert_eq!(now() - start, 3 * HOUR);
    });
}

#[test]
fn time_stands_still_while_any_goroutine_can_run() {
    run(|| {
        let sleeper = spawn(|| sleep(Duration::from_nanos(1)));
        let busy = || {
            (0..1000).for_each(|_| gmp::yield_now());
            gmp::blocking(|| std::thread::sleep(Duration::from_millis(2)));
        };
        assert_eq!(time_of(busy), Duration::ZERO);
        assert!(!sleeper.is_finished());
        sleeper.join().unwrap();
    });
}

#[test]
fn sleepers_wake_by_their_times_and_then_in_the_order_in_which_they_slept() {
    run(|| {
        let (sender, receiver) = unbounded();
        for (number, sender) in vec![sender; 30].into_iter().enumerate() {
            spawn(move || {
                sleep(SECOND * (3 - number as u32 % 3));
                sender.send(number).unwrap();
            });
        }
        let expected = [2, 1, 0]
            .into_iter()
            .flat_map(|first| (first..30).step_by(3));
        assert_eq!(Vec::from_iter(receiver), Vec::from_iter(expected));
    });
}

#[test]
fn a_delayed_function_runs_at_its_time_and_may_be_pending_at_the_end() {
    run(|| {
        let (start, (sender, receiver)) = (now(), bounded(1));
        spawn_after(HOUR, move || sender.send(now()).unwrap());
        spawn_after(2 * HOUR, || panic!("time has stopped"));
        assert_eq!(receiver.recv(), Ok(start + HOUR));
    });
}

#[test]
fn a_mutex_is_handed_to_a_waiter_that_has_starved_in_virtual_time() {
    // Whether the holder gets the lock straight back, once the waiter has lost it after `held`.
    let is_overtaken = |held| {
        let mutex = Arc::new(Mutex::new(()));
        let (guard, shared) = (mutex.lock(), mutex.clone());
        let waiter = spawn(move || drop(shared.lock()));
        sleep(held);
        drop(guard);
        let guard = mutex.lock();
        settle();
        drop(guard);
        let is_overtaken = mutex.try_lock().is_some();
        waiter.join().unwrap();
        is_overtaken
    };
    for (held, expected) in [(1_000_000, true), (1_000_001, false)] {
        let held = Duration::from_nanos(held);
        assert_eq!(gmp::testing::run(move || is_overtaken(held)), expected);
    }
}

#[test]
fn settle_waits_for_a_whole_chain_and_takes_no_time() {
    run(|| {
        let (first, mut last) = bounded(1);
        for _ in 0..10 {
            let (sender, receiver) = bounded(1);
            let before = std::mem::replace(&mut last, receiver);
            spawn(move || sender.send(before.recv().unwrap() + 1).unwrap());
        }
        let sleeper = spawn(|| sleep(SECOND));
        first.send(0).unwrap();
        assert!(last.is_empty());
        assert_eq!(time_of(settle), Duration::ZERO);
        assert_eq!(last.try_recv(), Ok(10));
        sleeper.join().unwrap();
    });
}

#[test]
fn several_goroutines_may_settle_at_once() {
    run(|| {
        let others = [spawn(settle), spawn(settle)];
        settle();
        others.into_iter().for_each(|g| g.join().unwrap());
    });
}

#[test]
#[should_panic = "outside a goroutine of a `gmp::testing` test"]
fn settle_refuses_an_ordinary_runtime() {
    gmp::run(settle);
}

#[test]
fn now_is_the_real_clock_elsewhere() {
    let is_real = || {
        let (before, read, after) = (Instant::now(), now(), Instant::now());
        before <= read && read <= after
    };
    assert!(gmp::testing::run(move || {
        sleep(HOUR);
        !is_real() && gmp::blocking(is_real)
    }));
    assert!(is_real() && gmp::run(is_real));
}

#[test]
fn any_policy_runs_on_a_virtual_clock() {
    for mode in [None, Some(gmp::Mode::Threads)] {
        let builder = gmp::Builder::new().virtual_clock(SkipAhead);
        let runtime = mode.into_iter().fold(builder, gmp::Builder::mode);
        let runtime = runtime.build().unwrap();
        let nap = || spawn(|| time_of(|| sleep(HOUR))).join().unwrap();
        assert_eq!([runtime.run(nap), runtime.run(nap)], [HOUR; 2]);
        assert!(matches!(
            runtime.set_procs(2),
            Err(BuildError::VirtualClock(2))
        ));
    }
    let refused = gmp::Builder::new()
        .virtual_clock(SkipAhead)
        .procs(2)
        .build();
    assert!(matches!(refused, Err(BuildError::VirtualClock(2))));
}
