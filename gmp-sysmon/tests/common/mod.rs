//! Helpers shared by the tests.

use std::thread;
use std::time::{Duration, Instant};

use gmp_test_support::ChildTest;

/// Only a failing test waits this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(40);

#[track_caller]
pub(crate) fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "the condition never held");
        thread::sleep(Duration::from_millis(1));
    }
}

/// Runs the calling test again in a process of its own, with one malloc arena and a timeout.
///
/// Returns whether the child succeeded, and its standard error. The child exits after `body`.
pub(crate) fn run_in_child(body: impl FnOnce()) -> Option<(bool, String)> {
    let child = ChildTest::new("alone", PATIENCE + PATIENCE / 4);
    let ended = child.variables(&[("MALLOC_ARENA_MAX", "1")]).run(body)?;
    let stderr = String::from_utf8_lossy(&ended.stderr).into_owned();
    Some((ended.status.success(), stderr))
}
