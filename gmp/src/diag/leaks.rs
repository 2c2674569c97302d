//! Finding the goroutines that a test left behind.

use std::time::{Duration, Instant};

use gmp_core::Runtime;

/// How long goroutines that are all parked may take to wake and end.
const GRACE: Duration = Duration::from_millis(500);
/// How long those that are running or runnable may take, as on a loaded machine.
const LONGEST_GRACE: Duration = Duration::from_secs(5);

/// Checks that every goroutine of `runtime` has ended. Call it last in a test,
/// from outside that runtime.
///
/// Goroutines get half a second to end, and five seconds while any is not parked.
///
/// ```should_panic
/// let runtime = gmp::Builder::new().build().unwrap();
/// let (_sender, receiver) = gmp::chan::bounded::<()>(0);
/// runtime.run(|| drop(gmp::spawn(move || receiver.recv())));
/// gmp::diag::assert_no_leaks(&runtime);
/// ```
///
/// # Panics
/// With a dump of those that are left.
#[track_caller]
pub fn assert_no_leaks(runtime: &Runtime) {
    let start = Instant::now();
    let (mut last_active, mut pause) = (start, Duration::from_micros(50));
    while last_active.elapsed() < GRACE && start.elapsed() < LONGEST_GRACE {
        let goroutines = runtime.metrics().goroutines;
        if goroutines.total() == 0 {
            return;
        }
        if goroutines.total() > goroutines.waiting {
            last_active = Instant::now();
        }
        gmp_core::sleep(pause);
        pause = (2 * pause).min(GRACE / 20);
    }
    let dump = runtime.dump();
    let left = dump.goroutine_count();
    assert!(left == 0, "goroutines leaked: {left}\n\n{dump}");
}
