//! `lock_os_thread`, and goroutines with a thread of their own.

use std::collections::HashSet;
use std::sync::{Arc, Barrier, mpsc};

use gmp::{GoroutineBuilder, Mode, Runtime};
use nix::sys::signal::{SigSet, Signal};

use crate::common::process::{kernel_thread, thread_exists};
use crate::common::{Count, each_setup, everywhere, join_all, until};
use crate::{MILLISECOND, until_parked};

/// Waits in every way, beside goroutines that would like this thread too.
fn stay_on_one_thread_alone() {
    let own = kernel_thread();
    let (ping, pinged) = gmp::chan::bounded(0);
    let others = [(); 3].map(|()| {
        let pinged = pinged.clone();
        gmp::spawn(move || HashSet::<_>::from_iter(pinged.iter().map(|()| kernel_thread())))
    });
    let waits: [&dyn Fn(); 5] = [
        &gmp::yield_now,
        &|| gmp::sleep(MILLISECOND / 10),
        &|| ping.send(()).unwrap(),
        &|| gmp::blocking(std::thread::yield_now),
        &|| assert_ne!(gmp::spawn(kernel_thread).join().unwrap(), own),
    ];
    for wait in waits.iter().cycle().take(50) {
        wait();
        assert_eq!(kernel_thread(), own);
    }
    drop(ping);
    assert!(join_all(others).iter().all(|used| !used.contains(&own)));
}

#[test]
fn a_locked_goroutine_yields_sleeps_and_blocks_on_one_thread() {
    each_setup(|setup| {
        for procs in [1, 2] {
            setup.unmonitored(procs).run(|| {
                let _locked = gmp::lock_os_thread();
                stay_on_one_thread_alone();
            });
        }
    });
}

#[test]
fn so_does_a_goroutine_with_a_thread_of_its_own() {
    everywhere(|| {
        let own = GoroutineBuilder::new().own_thread();
        own.spawn(stay_on_one_thread_alone).unwrap().join().unwrap();
    });
}

#[test]
fn locks_nest() {
    everywhere(|| {
        let (outer, inner) = (gmp::lock_os_thread(), gmp::lock_os_thread());
        drop(outer);
        stay_on_one_thread_alone();
        drop(inner);
    });
}

/// What `look` gives on `count` different threads of the runtime.
fn on_threads<T: Send + 'static>(runtime: &Runtime, count: usize, look: fn() -> T) -> Vec<T> {
    let barrier = Arc::new(Barrier::new(count));
    join_all((0..count).map(|_| {
        let barrier = Arc::clone(&barrier);
        runtime.spawn(move || gmp::blocking(|| (barrier.wait(), look()).1))
    }))
}

#[test]
fn a_thread_that_is_unlocked_serves_others_again() {
    each_setup(|setup| {
        let runtime = setup.build(|builder| builder.procs(1).max_threads(2));
        // With two threads, each lock needs the one before it to have been counted out.
        let lock_briefly = || (gmp::lock_os_thread(), gmp::yield_now(), kernel_thread()).2;
        let lock_and_end = || {
            let g = runtime.spawn(lock_briefly);
            until(|| g.state() == gmp::State::Dead);
            g.join().unwrap()
        };
        let used = HashSet::<_>::from_iter((0..10).map(|_| lock_and_end()));
        assert!(used.len() <= 2 && used.into_iter().all(thread_exists));
    });
}

#[test]
fn a_goroutine_that_ends_while_locked_takes_its_thread_along() {
    each_setup(|setup| {
        let runtime = setup.unmonitored(1);
        let (release, released) = gmp::chan::bounded::<()>(0);
        let bystander = runtime.spawn(move || released.recv().is_err());
        for _ in 0..5 {
            let (thread, child) = runtime.run(|| {
                std::mem::forget(gmp::lock_os_thread());
                (kernel_thread(), gmp::spawn(kernel_thread))
            });
            assert_ne!(child.join().unwrap(), thread);
            until(|| !thread_exists(thread));
        }
        drop(release);
        assert!(bystander.join().unwrap());
    });
}

#[test]
fn no_thread_inherits_what_a_locked_goroutine_did_to_its_own() {
    fn is_marked() -> bool {
        SigSet::thread_get_mask().unwrap().contains(Signal::SIGUSR2)
    }

    each_setup(|setup| {
        let runtime = Arc::new(setup.unmonitored(1));
        let own = Arc::clone(&runtime);
        runtime.run(move || {
            std::mem::forget(gmp::lock_os_thread());
            SigSet::from(Signal::SIGUSR2).thread_block().unwrap();
            assert_eq!(on_threads(&own, 6, is_marked), [false; 6]);
            assert!(is_marked());
        });
        assert_eq!(on_threads(&runtime, 8, is_marked), [false; 8]);
    });
}

#[test]
fn in_threads_mode_each_goroutine_keeps_a_thread_that_is_then_reused() {
    let builder = gmp::Builder::new().mode(Mode::Threads);
    let runtime = builder.procs(1).build().unwrap();
    runtime.run(stay_on_one_thread_alone);
    let used = HashSet::<_>::from_iter((0..100).map(|_| runtime.run(kernel_thread)));
    assert!(used.len() < 20, "{used:?}");
}

#[test]
fn locked_goroutines_take_turns_on_one_p() {
    each_setup(|setup| {
        let runtime = setup.unmonitored(1);
        let (turns, (report, reports)) = (Count::default(), mpsc::channel());
        let (gate, opened) = gmp::chan::bounded::<()>(0);
        let players = [0, 1, 2].map(|seat| {
            let (report, opened) = (report.clone(), opened.clone());
            runtime.spawn(turns.lend(move |turns| {
                let _locked = gmp::lock_os_thread();
                opened.recv().unwrap_err();
                for round in 0..10 {
                    while turns.get() != 3 * round + seat {
                        gmp::yield_now();
                    }
                    report.send((seat, kernel_thread())).unwrap();
                    turns.add();
                }
            }))
        });
        players.iter().for_each(until_parked);
        drop(gate);
        join_all(players);
        assert_eq!(HashSet::<_>::from_iter(reports.try_iter()).len(), 3);
    });
}

#[test]
fn a_lock_can_be_released_as_its_goroutine_parks() {
    each_setup(|setup| {
        if setup.mode == Mode::Threads {
            return;
        }
        let runtime = setup.with_procs(1);
        let inspector = runtime.inspector();
        runtime.run(move || {
            let lock = gmp::lock_os_thread();
            gmp::wait::park_with("unlocking", None, || {
                drop(lock);
                false
            });
            gmp::yield_now();
            assert!(
                !inspector
                    .metrics()
                    .unwrap()
                    .threads
                    .iter()
                    .any(|m| m.is_locked)
            );
        });
    });
}
