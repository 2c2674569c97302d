//! Contexts, timers and groups.

#[path = "../common/mod.rs"]
mod common;
mod delayed;
mod group;
mod join;
mod locks;
mod memory;
mod timers;
mod tree;
mod waits;

use std::time::Duration;

use gmp::{JoinHandle, State};

const BRIEF: Duration = Duration::from_millis(2);
/// Longer than the watchdog waits.
const AGES: Duration = Duration::from_secs(3600);

/// Spawns `work`, and returns once it waits.
fn waiting<R: Send + 'static>(work: impl FnOnce() -> R + Send + 'static) -> JoinHandle<R> {
    let handle = gmp::spawn(work);
    common::until(|| handle.state() == State::Waiting);
    handle
}
