//! Under a system limit on threads, goroutines wait, and none is lost.

#![cfg(target_os = "linux")]

use std::thread;

use gmp::Mode;
use nix::sys::resource::{Resource, setrlimit};
use nix::unistd::{Uid, setuid};

use crate::common::fixtures::MILLISECOND;
use crate::common::{Count, PATIENCE, alone, builder_in, join_all, modes};

/// Runs `test` in a child process that may have 16 threads.
fn with_16_threads(test: impl FnOnce()) {
    // The limit counts all threads of a user, so the child needs a user of its own.
    if !Uid::effective().is_root() {
        return eprintln!("skipped: only root can change user");
    }
    alone(|| {
        setuid(Uid::from_raw(2_000_000 + std::process::id())).unwrap();
        setrlimit(Resource::RLIMIT_NPROC, 16, 16).unwrap();
        test();
    });
}

#[test]
fn a_goroutine_gets_a_stack_while_every_other_thread_is_blocked_on_it() {
    with_16_threads(|| {
        for mode in modes().into_iter().filter(|&mode| mode != Mode::Threads) {
            let runtime = builder_in(mode).procs(1).build().unwrap();
            runtime.run(|| ());
            // These take every thread that is left, but for one.
            let (hold, held) = gmp::chan::bounded::<()>(0);
            let spawn_holder = || {
                let held = held.clone();
                thread::Builder::new()
                    .spawn(move || _ = held.recv_timeout(PATIENCE))
                    .ok()
            };
            let spare = gmp::chan::bounded::<()>(0);
            let last = thread::spawn(move || _ = spare.1.recv());
            let holders = Vec::from_iter(std::iter::from_fn(spawn_holder));
            drop(spare.0);
            last.join().unwrap();

            let answer = runtime.run(|| {
                // No stack of this size is in the pool.
                let child = gmp::GoroutineBuilder::new()
                    .stack_size(2 << 20)
                    .spawn(|| 42)
                    .unwrap();
                gmp::blocking(|| child.join().unwrap())
            });
            assert_eq!(answer, 42);
            drop(hold);
            holders
                .into_iter()
                .for_each(|holder| holder.join().unwrap());
        }
    });
}

#[test]
fn goroutines_wait_when_blocked_threads_use_up_the_limit_of_the_system() {
    with_16_threads(|| {
        // In threads mode, a goroutine that can get no thread fails by design.
        for mode in modes().into_iter().filter(|&mode| mode != Mode::Threads) {
            let runtime = builder_in(mode).procs(2).build().unwrap();
            let block = || gmp::blocking(|| thread::sleep(20 * MILLISECOND));
            assert_eq!(join_all((0..100).map(|_| runtime.spawn(block))).len(), 100);

            // The spare threads are idle now. These need a stack each, all at once.
            let started = Count::default();
            let sleeper = || {
                started.lend(|started| {
                    started.add();
                    crate::common::until(|| started.get() == 100);
                })
            };
            assert_eq!(
                join_all((0..100).map(|_| runtime.spawn(sleeper()))).len(),
                100
            );
        }
    });
}
