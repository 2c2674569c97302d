//! A program that keeps blocking unannounced: Ps are handed off ahead, and convoys end.

use std::sync::{Arc, Mutex};
use std::thread;

use gmp::policy::Go;
use gmp::{Mode, Runtime};

use crate::common::{Count, builder_in, each_mode, each_setup, join_all, until};
use crate::{HOUR, MILLISECOND, burn};

/// Runs `count` goroutines at once, all from one site.
fn serve(runtime: &Runtime, count: usize, request: impl Fn() + Clone + Send + 'static) {
    join_all((0..count).map(|_| runtime.spawn(request.clone())));
}

fn block() {
    thread::sleep(3 * MILLISECOND);
}

/// Serves requests that block, until a whole batch of them needs next to no retake.
fn until_handed_off_ahead(runtime: &Runtime) {
    until(|| {
        let before = runtime.counters();
        serve(runtime, 32, block);
        let after = runtime.counters();
        after.hand_offs - before.hand_offs >= 30 && after.retakes - before.retakes <= 2
    });
}

#[test]
fn runs_that_keep_blocking_hand_off_ahead_and_those_of_other_sites_do_not() {
    each_setup(|setup| {
        let runtime = setup.with_procs(1);
        until_handed_off_ahead(&runtime);
        let before = runtime.counters().hand_offs;
        // These have a grant only if the kernel blocks several in a row, as for a page.
        runtime.run(|| (0..1000).for_each(|_| gmp::yield_now()));
        let hand_offs = runtime.counters().hand_offs - before;
        assert!(hand_offs < 100, "{hand_offs}");
    });
}

#[test]
fn runs_that_compute_before_they_block_keep_their_p() {
    let runtime = gmp::Builder::new().procs(1).build().unwrap();
    let cpu_time = || nix::time::ClockId::CLOCK_THREAD_CPUTIME_ID.now().unwrap();
    // The first round makes the stacks, which blocks early too.
    serve(&runtime, 1, || ());
    serve(&runtime, 16, move || {
        let start = cpu_time();
        while std::time::Duration::from(cpu_time() - start) < 25 * MILLISECOND / 2 {}
        block();
    });
    assert_eq!(runtime.counters().hand_offs, 0);
}

#[test]
fn a_goroutine_that_was_expected_to_block_and_computes_gets_back_in_line() {
    each_mode(|mode| {
        for checkpoint in [gmp::checkpoint, || ()] {
            // No slice ends, so only having no P can get it asked.
            let builder = builder_in(mode).policy(Go::tuned().time_slice(HOUR));
            let runtime = builder.procs(1).build().unwrap();
            let has_p = |runtime: &Runtime| {
                let threads = runtime.metrics().threads;
                (threads.iter()).any(|m| m.state == gmp::diag::ThreadState::Running)
            };
            let runtime = Arc::new(runtime);
            until(|| {
                until_handed_off_ahead(&runtime);
                let (own, asks) = (Arc::clone(&runtime), runtime.counters().asks);
                serve(&runtime, 1, move || {
                    while !has_p(&own) {
                        burn(MILLISECOND);
                        checkpoint();
                    }
                });
                // It is not asked if the grant had just run out, and it kept its P.
                runtime.counters().asks > asks
            });
        }
    });
}

#[test]
fn a_convoy_on_a_std_mutex_ends_and_its_threads_with_it() {
    const WAITERS: usize = 32;
    each_setup(|setup| {
        // There each goroutine has a thread in any case.
        if setup.mode == Mode::Threads {
            return;
        }
        for while_locked in [gmp::checkpoint, || gmp::syscall(|| ())] {
            let runtime = setup.build(|b| b.procs(1).spare_thread_timeout(20 * MILLISECOND));
            let threads = || runtime.metrics().threads.len();
            let (mutex, stop) = (Arc::new(Mutex::new(())), Count::default());
            let held = mutex.lock().unwrap();
            let waiters = Vec::from_iter((0..WAITERS).map(|_| {
                let mutex = Arc::clone(&mutex);
                runtime.spawn(stop.lend(move |stop| {
                    while stop.get() == 0 {
                        let held = mutex.lock().unwrap();
                        while_locked();
                        drop(held);
                        // The P is always wanted, and the mutex seldom.
                        burn(MILLISECOND / 5);
                        gmp::yield_now();
                    }
                }))
            }));
            until(|| threads() >= WAITERS);
            drop(held);
            until(|| threads() < WAITERS / 4);
            stop.add();
            join_all(waiters);
        }
    });
}
