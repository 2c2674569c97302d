//! Announced calls leave the Ps some threads: near `max_threads` they queue instead.

use std::collections::HashSet;
use std::sync::{Arc, Barrier};

use gmp::chan::{Sender, bounded};
use gmp::wait::{Waker, park};
use gmp::{Aborted, GoroutineBuilder, JoinHandle, Mode, Runtime, State};

use crate::common::process::kernel_thread;
use crate::common::{Count, builder_in, each_mode, each_setup, join_all, until, watched};
use crate::{HOUR, MILLISECOND, aborted, on_drop, until_parked};

type Announce = fn(&dyn Fn());

const SYSCALL: Announce = |call| gmp::syscall(call);
const BLOCKING: Announce = |call| gmp::blocking(call);

/// Goroutines whose calls last until `gate` is dropped. Each returns the thread that it blocked.
struct HungCalls {
    gate: Sender<()>,
    entered: Count,
    callers: Vec<JoinHandle<i32>>,
}

impl HungCalls {
    /// Returns once each is in its call or queued.
    fn start(runtime: &Runtime, count: usize, announce: Announce) -> Self {
        let ((gate, opened), entered) = (bounded(0), Count::default());
        let start = |_| {
            let opened = opened.clone();
            runtime.spawn(entered.lend(move |entered| {
                let thread = std::cell::Cell::new(0);
                announce(&|| {
                    (
                        thread.set(kernel_thread()),
                        entered.add(),
                        _ = opened.recv(),
                    )
                        .2
                });
                thread.get()
            }))
        };
        let callers = Vec::from_iter((0..count).map(start));
        let queued = || callers.iter().filter(|g| g.state() == State::Waiting);
        until(|| entered.get() + queued().count() == count);
        Self {
            gate,
            entered,
            callers,
        }
    }

    /// Returns how many threads they have used.
    fn finish(self) -> usize {
        drop(self.gate);
        HashSet::<_>::from_iter(join_all(self.callers)).len()
    }
}

#[test]
fn a_goroutine_that_never_blocks_runs_beside_more_hung_calls_than_threads() {
    each_setup(|setup| {
        // There each goroutine has a thread of its own, or fails.
        if setup.mode == Mode::Threads {
            return;
        }
        let runtime = setup.build(|builder| builder.procs(2).max_threads(64));
        for announce in [SYSCALL, BLOCKING] {
            let hung = HungCalls::start(&runtime, 80, announce);
            runtime.run(|| gmp::spawn(|| gmp::sleep(MILLISECOND)).join().unwrap());
            // A permit of the round before may come back late, but none is lost.
            until(|| hung.entered.get() == 62);
            assert!(hung.finish() <= 64);
        }
    });
}

#[test]
fn locked_threads_do_not_count_as_the_reserve_and_their_calls_do_not_queue() {
    each_setup(|setup| {
        if setup.mode == Mode::Threads {
            return;
        }
        let runtime = setup.build(|builder| builder.procs(1).max_threads(12));
        let (go, told) = bounded::<()>(0);
        let locked = [(); 4].map(|()| {
            let told = told.clone();
            let call = move || (told.recv(), gmp::blocking(|| ())).1;
            let g = GoroutineBuilder::new()
                .own_thread()
                .spawn_on(&runtime, call);
            g.inspect(until_parked).unwrap()
        });
        let hung = HungCalls::start(&runtime, 20, BLOCKING);
        assert_eq!(hung.entered.get(), 7);
        drop(go);
        join_all(locked);
        hung.finish();
    });
}

#[test]
fn with_few_threads_calls_may_take_them_all() {
    each_mode(|mode| {
        for threads in [2, 7] {
            let builder = builder_in(mode).procs(2).max_threads(threads);
            // Threads mode always leaves one unlocked.
            let calls = threads - usize::from(mode == Mode::Threads);
            let runtime = builder.build().unwrap();
            let hung = HungCalls::start(&runtime, calls, BLOCKING);
            assert_eq!(hung.entered.get(), calls);
            assert_eq!(hung.finish(), calls);
        }
    });
}

fn limited(procs: usize, threads: usize) -> Runtime {
    let builder = builder_in(Mode::Shared).procs(procs).max_threads(threads);
    builder.build().unwrap()
}

fn meet_in_calls(runtime: &Runtime, calls: usize) {
    let barrier = Arc::new(Barrier::new(calls));
    watched("a barrier", || {
        join_all((0..calls).map(|_| {
            let barrier = Arc::clone(&barrier);
            runtime.spawn(move || gmp::blocking(|| barrier.wait()))
        }))
    });
}

#[test]
fn calls_that_wait_for_each_other_get_the_last_thread_if_nothing_else_wants_it() {
    meet_in_calls(&limited(2, 16), 16);
}

#[test]
fn they_get_all_but_the_last_even_while_other_goroutines_run() {
    let runtime = limited(2, 16);
    runtime.spawn(|| {
        loop {
            gmp::sleep(20 * MILLISECOND);
        }
    });
    meet_in_calls(&runtime, 15);
}

#[test]
fn a_server_keeps_its_reserve_however_long_calls_hang() {
    let runtime = limited(2, 16);
    let listener = runtime.run(|| gmp::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let address = listener.local_addr().unwrap();
    let health = runtime.spawn(move || listener.accept().is_ok());
    until_parked(&health);
    let hung = HungCalls::start(&runtime, 20, SYSCALL);
    // The queue is checked once a second, and the second check is the first that can act.
    std::thread::sleep(2300 * MILLISECOND);
    assert_eq!(hung.entered.get(), 14);
    let _client = std::net::TcpStream::connect(address).unwrap();
    assert!(health.join().unwrap());
    hung.finish();
}

#[test]
fn a_goroutine_that_stays_on_a_reserved_thread_keeps_the_reserve() {
    let runtime = limited(2, 16);
    let hung = HungCalls::start(&runtime, 20, SYSCALL);
    // It begins no slice from before the first check of the queue until after the third.
    runtime.run(|| std::thread::sleep(3300 * MILLISECOND));
    assert_eq!(hung.entered.get(), 14);
    watched("a goroutine", || runtime.run(|| ()));
    hung.finish();
}

#[test]
fn a_queued_call_leaves_a_wake_up_for_the_wait_that_it_was_meant_for() {
    let runtime = limited(1, 8);
    let hung = HungCalls::start(&runtime, 7, BLOCKING);
    let woken = runtime.spawn(|| {
        Waker::current().wake();
        gmp::syscall(|| ());
        park("the wake-up");
    });
    until_parked(&woken);
    hung.finish();
    watched("a park", || woken.join().unwrap());
}

#[test]
fn shutdown_unwinds_queued_calls_without_making_them() {
    each_setup(|setup| {
        if setup.mode == Mode::Threads {
            return;
        }
        let runtime = setup.build(|b| b.procs(2).max_threads(16).shutdown_grace(HOUR));
        let hung = HungCalls::start(&runtime, 30, BLOCKING);
        let is_queued = |g: &JoinHandle<_>| g.state() == State::Waiting;
        let queued = Vec::from_iter(hung.callers.into_iter().filter(is_queued));
        // A destructor's own call goes through, although every permit is taken.
        let opens_the_gate = on_drop(move || gmp::blocking(|| drop(hung.gate)));
        until_parked(&runtime.spawn(move || (opens_the_gate, gmp::sleep(HOUR)).1));
        assert_eq!(runtime.shutdown(), Some(0));
        assert_eq!((hung.entered.get(), queued.len()), (14, 16));
        assert!((queued.into_iter()).all(|g| matches!(aborted(g), Aborted::Shutdown)));
    });
}

#[test]
fn a_goroutine_can_drop_another_runtime_while_calls_are_queued() {
    let runtime = limited(1, 8);
    let hung = HungCalls::start(&runtime, 10, BLOCKING);
    runtime.run(|| drop(limited(1, 8)));
    assert_eq!(hung.entered.get(), 7);
    hung.finish();
}
