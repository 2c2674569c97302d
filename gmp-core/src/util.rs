//! Small habits of scheduler code.

use std::any::Any;
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks without regard to poison: a panic under one of our locks aborts.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs scheduler code, which an unwind would leave half done.
#[inline(always)]
pub(crate) fn abort_on_panic<R>(work: impl FnOnce() -> R) -> R {
    struct Abort;

    impl Drop for Abort {
        #[cold]
        fn drop(&mut self) {
            report(format_args!(
                "the scheduler or its policy panicked; aborting"
            ));
            std::process::abort();
        }
    }

    let abort = Abort;
    let result = work();
    std::mem::forget(abort);
    result
}

/// A value's destructor may panic, and so may that panic's payload's.
pub(crate) fn drop_despite_panics<T>(value: T) {
    let mut dropped = catch_unwind(AssertUnwindSafe(|| drop(value)));
    while let Err::<(), Box<dyn Any + Send>>(payload) = dropped {
        dropped = catch_unwind(AssertUnwindSafe(|| drop(payload)));
    }
}

/// Tells the user of a degraded runtime: through `tracing` if anybody listens,
/// and on standard error if not.
pub(crate) fn warn(message: std::fmt::Arguments<'_>) {
    if tracing::enabled!(target: "gmp", tracing::Level::WARN) {
        tracing::warn!(target: "gmp", "{message}");
    } else {
        report(message);
    }
}

/// Unlike `eprintln!`, does not panic if standard error is closed.
pub(crate) fn report(message: std::fmt::Arguments<'_>) {
    let _ = writeln!(std::io::stderr(), "gmp: {message}");
}
