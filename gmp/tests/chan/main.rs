//! Channels and select.

#[path = "../common/mod.rs"]
mod common;

mod channel;
mod future;
mod leaked;
mod limits;
mod porting;
mod properties;
mod select;
mod shared_timers;

use gmp::JoinHandle;

/// Spawns `work`, and returns once it waits.
fn waiting<R: Send + 'static>(work: impl FnOnce() -> R + Send + 'static) -> JoinHandle<R> {
    let handle = gmp::spawn(work);
    common::fixtures::until_parked(&handle);
    handle
}
