//! To glibc's locks, a goroutine is not the same thread as a goroutine of another process.

use std::io::{Read, Write};

use gmp_test_support::glibc::RecursiveMutex;

use crate::process::fork_and_run;
use crate::support::{Crowd, both_ways, runtime, together};

const GOROUTINES: usize = 40;

/// Goroutines of this process each hold a mutex, while those of a child each try them all.
fn another_process_finds_held_mutexes_busy() {
    let mutexes = [(); GOROUTINES].map(|()| RecursiveMutex::process_shared());
    let (mut all_held, mut announce) = std::io::pipe().unwrap();
    let child = fork_and_run(|| {
        all_held.read_exact(&mut [0]).unwrap();
        let try_all = move |_| mutexes.map(RecursiveMutex::try_lock);
        let codes = runtime().run(move || together(GOROUTINES, try_all));
        assert_eq!(codes, [[libc::EBUSY; GOROUTINES]; GOROUTINES]);
    });
    runtime().run(move || {
        let holders = Crowd::gather(GOROUTINES, move |number, gate| {
            assert_eq!(mutexes[number].try_lock(), 0);
            gate.wait();
            mutexes[number].unlock();
        });
        announce.write_all(&[0]).unwrap();
        gmp::blocking(|| child.join());
        holders.release();
    });
}

#[test]
fn a_process_shared_recursive_mutex_is_busy_for_another_process() {
    both_ways(another_process_finds_held_mutexes_busy);
}

#[test]
fn it_is_busy_too_for_a_child_that_was_forked_after_goroutines_had_run() {
    both_ways(|| {
        runtime().run(|| together(GOROUTINES, |_| ()));
        gmp::trim_slots();
        another_process_finds_held_mutexes_busy();
    });
}
