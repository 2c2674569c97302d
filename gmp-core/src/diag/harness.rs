//! Repeats a goroutine's panic where the test harness collects a failed test's output.
//!
//! The harness captures what a test prints through a thread-local, which new threads inherit. A
//! stack in private mode is made ahead of time and serves many tests, so it has none, and the
//! report of a panic on it goes to the real standard error.

use std::any::Any;
use std::backtrace::Backtrace;
use std::panic::Location;
use std::{env, thread};

/// Prints the message of a panic that the caller is about to resume, if a harness would capture it.
/// Anywhere else, the report that the goroutine has made is enough.
#[track_caller]
pub(crate) fn repeat_for_harness(payload: &(dyn Any + Send)) {
    let literal = payload.downcast_ref::<&str>().copied();
    if let Some(message) = literal.or(payload.downcast_ref::<String>().map(String::as_str))
        && is_output_captured()
    {
        let place = Location::caller();
        eprintln!("\nthe goroutine that was run at {place} panicked:\n{message}");
    }
}

/// Whether the caller is a test of std's harness, and that was not told to let output through. std
/// has no stable way to ask for the capture itself.
fn is_output_captured() -> bool {
    /// The harness calls each test through this, and keeps it from being inlined.
    const HARNESS_FRAME: &str = " test::__rust_begin_short_backtrace";

    // The harness gives each test a named thread, so most programs are spared the backtrace.
    !matches!(thread::current().name(), None | Some("main"))
        && !env::args_os().any(|argument| argument == "--nocapture" || argument == "--no-capture")
        && env::var_os("RUST_TEST_NOCAPTURE").is_none_or(|value| value == "0")
        && Backtrace::force_capture()
            .to_string()
            .contains(HARNESS_FRAME)
}
