//! Threads are made for the goroutines that block, up to a limit, and end when they are spare.

use std::collections::HashSet;
use std::sync::{Arc, Barrier, mpsc};
use std::thread;

use gmp::{Mode, State};

use crate::common::process::{kernel_thread, machines};
use crate::common::{Count, alone, builder_in, each_mode, each_setup, join_all, until};
use crate::{MILLISECOND, burn, hog, start_hogs};

#[test]
fn at_the_limit_work_waits_for_a_thread() {
    each_setup(|setup| {
        // There a goroutine that gets no thread fails instead.
        if setup.mode == Mode::Threads {
            return;
        }
        let runtime = setup.build(|builder| builder.procs(2).max_threads(4));
        let started = Count::default();
        let (gates, blockers): (Vec<_>, Vec<_>) = (0..12)
            .map(|_| {
                let (gate, opened) = mpsc::channel::<()>();
                let block =
                    move |started: &Count| (started.add(), opened.recv(), kernel_thread()).2;
                (gate, runtime.spawn(started.lend(block)))
            })
            .unzip();
        until(|| started.get() == 4);
        thread::sleep(15 * MILLISECOND);
        let waiting = blockers.iter().filter(|g| g.state() == State::Runnable);
        assert_eq!(waiting.count(), 8);
        drop(gates);
        assert_eq!(HashSet::<_>::from_iter(join_all(blockers)).len(), 4);
    });
}

#[test]
fn hogs_that_outnumber_the_threads_all_finish() {
    each_setup(|setup| {
        if setup.mode == Mode::Threads {
            return;
        }
        let runtime = setup.build(|builder| builder.procs(1).max_threads(3));
        let stop = Count::default();
        // All three threads are taken, and the first hog needs the last to run.
        let hogs = start_hogs(&runtime, 2, &stop, hog);
        let last = runtime.spawn(stop.lend(|stop| (burn(25 * MILLISECOND), _ = stop.add()).1));
        let late = [(); 3].map(|()| runtime.spawn(stop.lend(hog)));
        join_all(hogs.into_iter().chain([last]).chain(late));
    });
}

#[test]
fn at_the_limit_a_busy_thread_also_serves_a_p_that_has_none() {
    each_setup(|setup| {
        if setup.mode == Mode::Threads {
            return;
        }
        let runtime = setup.build(|builder| builder.procs(2).max_threads(2));
        let (yields, stop) = (Count::default(), Count::default());
        let counted = yields.clone();
        // Never out of work, so its thread would never look at the other P.
        let yielder = runtime.spawn(stop.lend(move |stop| {
            while stop.get() == 0 {
                counted.add();
                gmp::yield_now();
            }
        }));
        until(|| yields.get() > 0);
        runtime.run(|| {
            for _ in 0..20 {
                let (sender, receiver) = mpsc::channel();
                gmp::spawn(move || sender.send(()));
                receiver.recv().unwrap();
            }
        });
        stop.add();
        yielder.join().unwrap();
    });
}

#[test]
fn spare_threads_retire_and_are_made_again() {
    const PROCS: usize = 2;
    const BLOCKERS: usize = 12;
    alone(|| {
        each_mode(|mode| {
            let builder = builder_in(mode).spare_thread_timeout(20 * MILLISECOND);
            let runtime = builder.procs(PROCS).build().unwrap();
            for _ in 0..2 {
                let barrier = Arc::new(Barrier::new(BLOCKERS));
                let peaks = join_all((0..BLOCKERS).map(|_| {
                    let barrier = Arc::clone(&barrier);
                    runtime.spawn(move || (barrier.wait(), machines(), barrier.wait()).1)
                }));
                assert!(peaks.into_iter().all(|threads| threads >= BLOCKERS));
                // One for each P and one more may sleep, beside the one that watches the timers.
                until(|| machines() <= PROCS + 2);
                runtime.run(|| gmp::sleep(MILLISECOND));
            }
        });
    });
}

#[test]
fn no_work_is_left_behind_by_a_thread_that_is_just_retiring() {
    each_setup(|setup| {
        let runtime = setup.build(|b| b.procs(1).spare_thread_timeout(MILLISECOND / 10));
        for round in 0..30 {
            let barrier = Arc::new(Barrier::new(4));
            join_all([(); 4].map(|()| {
                let barrier = Arc::clone(&barrier);
                runtime.spawn(move || gmp::blocking(|| barrier.wait()))
            }));
            thread::sleep(round * MILLISECOND / 100);
        }
    });
}
