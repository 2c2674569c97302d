//! `gmp::testing`, in each mode that it has.

mod bugs;
mod exploring;
mod failures;
mod harness;
mod histories;
mod network;
mod outside;
mod tasks;
mod time;

use std::time::Duration;

use gmp::Mode;
use gmp::testing::Builder;

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);

/// A builder for the default mode, and one for threads mode.
fn builders() -> [Builder; 2] {
    [Builder::new(), Builder::new().mode(Mode::Threads)]
}

/// Runs `work` in each mode.
#[track_caller]
fn run(work: fn()) {
    builders().iter().for_each(|builder| builder.run(work));
}

/// How much virtual time `work` takes.
fn time_of<T>(work: impl FnOnce() -> T) -> Duration {
    let start = gmp::time::now();
    work();
    gmp::time::now() - start
}
