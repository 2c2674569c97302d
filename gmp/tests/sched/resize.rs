//! The number of Ps changes while the runtime runs, and no goroutine or timer is lost.

use std::thread;
use std::time::Duration;

use gmp::{BuildError, MAX_PROCS, Runtime};

use crate::MILLISECOND;
use crate::common::{Count, each_setup, join_all, until};

/// Runs `work` on each of `procs` Ps at once.
fn on_every_p<T: Send + 'static>(
    runtime: &Runtime,
    procs: usize,
    work: impl FnOnce(usize) -> T + Clone + Send + 'static,
) -> Vec<gmp::JoinHandle<T>> {
    let arrivals = Count::default();
    let start = |_| {
        let work = work.clone();
        runtime.spawn(arrivals.lend(move |arrivals| {
            let index = arrivals.add();
            arrivals.spin_until(procs);
            work(index)
        }))
    };
    let handles = (0..procs).map(start).collect();
    arrivals.spin_until(procs);
    handles
}

#[test]
fn new_ps_take_up_work_that_was_waiting() {
    each_setup(|setup| {
        let runtime = setup.unmonitored(1);
        let arrivals = Count::default();
        let meet = |arrivals: &Count| (arrivals.add(), arrivals.spin_until(3));
        let parties = [(); 3].map(|()| runtime.spawn(arrivals.lend(meet)));
        arrivals.spin_until(1);
        runtime.set_procs(3).unwrap();
        join_all(parties);
        assert_eq!(runtime.procs(), 3);
    });
}

#[test]
fn ps_that_were_removed_run_nothing_until_they_are_back() {
    each_setup(|setup| {
        let runtime = setup.unmonitored(3);
        join_all(on_every_p(&runtime, 3, |_| ()));
        runtime.set_procs(1).unwrap();
        let steps = Count::default();
        let step_alone = |steps: &Count| {
            let before = steps.add();
            thread::sleep(MILLISECOND / 2);
            assert_eq!(steps.get(), before + 1, "two ran at once");
        };
        // A P may have been in the middle of its last search.
        until(|| {
            let handles = [(); 8].map(|()| runtime.spawn(steps.lend(step_alone)));
            handles.map(|g| g.join().is_ok()) == [true; 8]
        });
        runtime.set_procs(4).unwrap();
        join_all(on_every_p(&runtime, 4, |_| ()));
    });
}

#[test]
fn a_removed_p_passes_on_its_queue_and_its_timers() {
    each_setup(|setup| {
        let runtime = setup.unmonitored(3);
        let (filled, removed) = (Count::default(), Count::default());
        let (own_filled, own_removed) = (filled.clone(), removed.clone());
        let parents = on_every_p(&runtime, 3, move |_| {
            let sleeper = gmp::spawn(|| gmp::sleep(10 * MILLISECOND));
            gmp::yield_now();
            let queued = [(); 5].map(|()| gmp::spawn(gmp::yield_now));
            own_filled.add();
            own_removed.spin_until(1);
            (sleeper, queued)
        });
        filled.spin_until(3);
        runtime.set_procs(1).unwrap();
        removed.add();
        for (sleeper, queued) in join_all(parents) {
            join_all(queued.into_iter().chain([sleeper]));
        }
    });
}

#[test]
fn a_goroutine_that_yields_on_a_removed_p_moves_to_an_idle_one() {
    each_setup(|setup| {
        // Either of the two may be on the P that goes.
        for survivor in [0, 1] {
            let runtime = setup.unmonitored(2);
            let removed = Count::default();
            let own = removed.clone();
            let pair = on_every_p(&runtime, 2, move |index| {
                if index == survivor {
                    own.spin_until(1);
                    gmp::yield_now();
                }
            });
            until(|| pair.iter().any(gmp::JoinHandle::is_finished));
            runtime.set_procs(1).unwrap();
            // Long enough, most times, for the other thread to be asleep again.
            thread::sleep(2 * MILLISECOND);
            removed.add();
            join_all(pair);
        }
    });
}

#[test]
fn resizing_under_load_loses_no_goroutine_and_no_timer() {
    fn work(seed: u64, stop: &Count) {
        let mut random = fastrand::Rng::with_seed(seed);
        while stop.get() == 0 {
            match random.u8(..6) {
                0 => gmp::yield_now(),
                1 => gmp::sleep(Duration::from_micros(random.u64(..500))),
                2 => assert_eq!(join_all([gmp::spawn(|| 1), gmp::spawn(|| 2)]), [1, 2]),
                3 => gmp::syscall(thread::yield_now),
                4 => gmp::blocking(thread::yield_now),
                _ => (gmp::lock_os_thread(), gmp::yield_now()).1,
            }
        }
    }

    each_setup(|setup| {
        for runtime in [setup.unmonitored(2), setup.with_procs(2)] {
            let (stop, mut random) = (Count::default(), fastrand::Rng::with_seed(7));
            let start = |seed| runtime.spawn(stop.lend(move |stop| work(seed, stop)));
            let workers: Vec<_> = (0..6).map(start).collect();
            for _ in 0..40 {
                runtime.set_procs(random.usize(1..=6)).unwrap();
                thread::sleep(Duration::from_micros(random.u64(..800)));
            }
            stop.add();
            join_all(workers);
        }
    });
}

#[test]
fn a_goroutine_may_resize_its_own_runtime_and_a_bad_number_changes_nothing() {
    each_setup(|setup| {
        let runtime = std::sync::Arc::new(setup.with_procs(4));
        let own = std::sync::Arc::clone(&runtime);
        runtime.run(move || {
            for procs in [1, 5, 2] {
                own.set_procs(procs).unwrap();
                gmp::sleep(MILLISECOND);
            }
        });
        for procs in [0, MAX_PROCS + 1] {
            assert!(matches!(
                runtime.set_procs(procs),
                Err(BuildError::Procs(_))
            ));
        }
        assert_eq!(runtime.procs(), 2);
    });
}
