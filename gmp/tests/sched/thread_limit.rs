//! Under a system limit on threads, goroutines wait, and none is lost.

#![cfg(target_os = "linux")]

use std::thread;

use gmp::Mode;
use nix::sys::resource::{Resource, setrlimit};
use nix::unistd::{Uid, setuid};

use crate::common::fixtures::MILLISECOND;
use crate::common::{Count, alone, builder_in, join_all, modes};

#[test]
fn goroutines_wait_when_blocked_threads_use_up_the_limit_of_the_system() {
    // The limit counts all threads of a user, so the child needs a user of its own.
    if !Uid::effective().is_root() {
        return eprintln!("skipped: only root can change user");
    }
    alone(|| {
        setuid(Uid::from_raw(2_000_000 + std::process::id())).unwrap();
        setrlimit(Resource::RLIMIT_NPROC, 16, 16).unwrap();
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
