//! Locks, scopes, goroutine-local values and futures.

#[path = "../common/mod.rs"]
mod common;

mod barrier;
mod condvar;
mod future;
mod leaked;
mod local;
mod mutex;
mod once;
mod park_with;
mod placement;
mod porting;
mod properties;
mod rw_lock;
mod scope;
mod semaphore;
mod shutdown;
mod timed;
mod wait_group;
mod wakeups;

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use gmp::{Aborted, JoinHandle, State};

/// Longer than a mutex's waiter takes to starve.
const SHORT: Duration = Duration::from_millis(2);

/// Adds one to its counter when it is dropped.
struct CountsDrop<'a>(&'a AtomicUsize);

impl Drop for CountsDrop<'_> {
    fn drop(&mut self) {
        self.0.fetch_add(1, SeqCst);
    }
}

/// A value that outlives every goroutine.
fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

/// Returns the handle once its goroutine is waiting.
#[track_caller]
fn parked<T>(goroutine: JoinHandle<T>) -> JoinHandle<T> {
    common::until(|| goroutine.state() == State::Waiting);
    goroutine
}

/// Panics without a message, which the harness could not capture from a goroutine.
fn fail<T>() -> T {
    std::panic::resume_unwind(Box::new("failed"))
}

fn park_for_ever() {
    loop {
        gmp::wait::park("a test");
    }
}

#[track_caller]
fn aborted<T: 'static>(goroutine: JoinHandle<T>) -> Aborted {
    let payload = goroutine.join().err().expect("it should not have finished");
    *payload.downcast().expect("it should not have panicked")
}

/// The message with which `work` panics.
#[track_caller]
fn panic_of<T>(work: impl FnOnce() -> T) -> String {
    let caught = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
    let payload = caught.err().expect("it should have panicked");
    match payload.downcast::<String>() {
        Ok(message) => *message,
        Err(payload) => payload.downcast::<&str>().unwrap().to_string(),
    }
}
