//! Where a test meets what it does not schedule: threads, other runtimes, and calls that block.

use std::io::{Read, Write};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use gmp::chan::bounded;
use gmp::net::{TcpListener, TcpStream};
use gmp::testing::{Builder, FailureKind};
use gmp::{sleep, spawn};
use gmp_test_support::ChildTest;

use super::{HOUR, builders, run, time_of};
use crate::common::PATIENCE;

const MOMENT: Duration = Duration::from_millis(5);

#[test]
fn a_thread_is_waited_for_only_if_the_test_says_so() {
    let (sender, receiver) = bounded::<()>(0);
    let failure = Builder::new().try_run(move || receiver.recv()).unwrap_err();
    assert_eq!(failure.kind(), FailureKind::Deadlock);
    // The goroutine has been unwound, and its receiver with it.
    assert!(sender.send(()).is_err());

    for builder in builders() {
        builder.outside_wait(PATIENCE).run(|| {
            let (sender, receiver) = bounded(0);
            thread::spawn(move || (thread::sleep(MOMENT), sender.send(())));
            assert_eq!(
                time_of(|| receiver.recv_timeout(HOUR).unwrap()),
                Duration::ZERO
            );
        });
    }
}

#[test]
fn a_blocking_call_and_another_runtime_take_one_step_and_no_time() {
    run(|| {
        let other = spawn(|| sleep(HOUR));
        let calls = || {
            gmp::blocking(|| thread::spawn(|| thread::sleep(MOMENT)).join()).unwrap();
            gmp::syscall(|| sleep(MOMENT));
            gmp::run(|| sleep(MOMENT));
        };
        assert_eq!(time_of(calls), Duration::ZERO);
        assert_eq!(other.state(), gmp::State::Runnable);
        other.join().unwrap();
    });
}

#[test]
fn a_goroutine_of_an_ordinary_runtime_can_run_a_test() {
    let runtime = gmp::Builder::new().procs(1).no_monitor().build().unwrap();
    let slept = runtime.run(|| gmp::testing::run(|| time_of(|| sleep(HOUR))));
    assert_eq!(slept, HOUR);
}

#[test]
fn loopback_sockets_work() {
    run(|| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        spawn(move || {
            sleep(HOUR);
            listener.accept().unwrap().0.write_all(b"late").unwrap();
        });
        let mut text = String::new();
        assert_eq!(time_of(|| client.read_to_string(&mut text)), HOUR);
        assert_eq!(text, "late");
    });
}

#[test]
fn blocking_on_a_std_lock_that_a_waiting_goroutine_holds_is_a_stall() {
    // It leaks a thread.
    ChildTest::new("stall", PATIENCE).passes(|| {
        let builder = Builder::new().stall_limit(Duration::from_millis(500));
        let failure = builder.try_explore(10, || {
            let lock = Arc::new(Mutex::new(()));
            let (_held, shared) = (lock.lock(), lock.clone());
            spawn(move || drop(shared.lock()));
            sleep(HOUR);
        });
        let failure = failure.unwrap_err();
        assert_eq!(failure.kind(), FailureKind::Stall, "{failure}");
        assert!(failure.to_string().contains("std lock"), "{failure}");
        // Other tests are none the worse for it.
        gmp::testing::run(|| sleep(HOUR));
    });
}

#[test]
fn a_dump_from_outside_leaves_a_test_alone() {
    let is_listed = |runtime| gmp::dump().runtimes.iter().any(|m| m.runtime == runtime);
    gmp::testing::run(move || {
        let inspector = gmp::diag::Inspector::current().unwrap();
        let runtime = inspector.metrics().unwrap().runtime;
        assert!(is_listed(runtime));
        let from_outside = gmp::blocking(|| thread::spawn(move || is_listed(runtime)).join());
        assert!(!from_outside.unwrap());
    });
}
