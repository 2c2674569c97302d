//! What the scheduler promises by itself, under every policy and in every mode.

#[path = "../common/mod.rs"]
mod common;

mod calls;
mod composition;
mod fairness;
#[cfg(target_os = "linux")]
mod faults;
#[cfg(target_os = "linux")]
mod footprint;
mod limits;
mod parallelism;
mod resize;
mod shutdown;
mod spawn;
#[cfg(target_os = "linux")]
mod thread_lock;
mod timers;
mod waits;

use std::any::Any;
use std::fmt::Debug;
use std::time::Duration;

use gmp::{Aborted, JoinHandle, State};

const MILLISECOND: Duration = Duration::from_millis(1);
/// No test lasts this long.
const HOUR: Duration = Duration::from_secs(3600);

#[track_caller]
fn until_parked<T>(g: &JoinHandle<T>) {
    common::until(|| g.state() == State::Waiting);
}

/// Why the runtime ended `g`.
#[track_caller]
fn aborted<T: Debug + 'static>(g: JoinHandle<T>) -> Aborted {
    *g.join().unwrap_err().downcast().unwrap()
}

fn message(panic: &(dyn Any + Send)) -> &str {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    formatted.unwrap_or_else(|| panic.downcast_ref::<&str>().unwrap())
}

/// Runs its closure when it is dropped.
struct OnDrop<F: FnOnce()>(Option<F>);

fn on_drop<F: FnOnce()>(work: F) -> OnDrop<F> {
    OnDrop(Some(work))
}

impl<F: FnOnce()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0.take().unwrap()();
    }
}

/// Adds to `drops` when it is dropped.
fn counted(drops: &common::Count) -> OnDrop<impl FnOnce() + use<>> {
    on_drop(drops.lend(|drops| _ = drops.add()))
}
