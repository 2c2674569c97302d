//! Small tools that know nothing of scheduling.

pub(crate) mod barrier;
pub(crate) mod jitter;
pub(crate) mod os;
#[allow(unsafe_code)]
pub(crate) mod syscalls;
pub(crate) mod thread_index;

use std::any::Any;
use std::collections::VecDeque;
use std::io::Write;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks without regard to poison, since a panic under one of our locks aborts the process.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Gives back the memory of a burst: cuts the room of a queue that uses under an eighth of it, but
/// leaves room for `least` entries. The crates of this workspace share it, and it is no part of the API.
///
/// Call it after each removal. It copies far fewer entries than were removed since the queue last grew
/// or shrank, so it costs O(1) for each.
#[doc(hidden)]
#[inline]
pub fn shrink_if_sparse<T>(queue: &mut VecDeque<T>, least: usize) {
    if queue.capacity() > least && queue.len() < queue.capacity() / 8 {
        queue.shrink_to(least.max(2 * queue.len()));
    }
}

/// Reserves numbers for Gs and runtimes, unique in the process.
pub(crate) fn reserve_ids(count: u64) -> Range<u64> {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    let first = NEXT.fetch_add(count, Relaxed);
    first..first + count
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

/// Drops a user's value where nothing may unwind. Its destructor may panic, and so may the
/// destructor of that panic's payload.
pub(crate) fn drop_despite_panics<T>(value: T) {
    let mut dropped = catch_unwind(AssertUnwindSafe(|| drop(value)));
    while let Err::<(), Box<dyn Any + Send>>(payload) = dropped {
        dropped = catch_unwind(AssertUnwindSafe(|| drop(payload)));
    }
}

/// Tells the user of a degraded runtime: through `tracing` if anybody listens, and on standard
/// error if not.
pub(crate) fn warn(message: std::fmt::Arguments<'_>) {
    if tracing::enabled!(target: "gmp", tracing::Level::WARN) {
        tracing::warn!(target: "gmp", "{message}");
    } else {
        report(message);
    }
}

/// Writes to standard error. Unlike `eprintln!`, it does not panic if that is closed.
pub(crate) fn report(message: std::fmt::Arguments<'_>) {
    let _ = writeln!(std::io::stderr(), "gmp: {message}");
}

/// A clock that is as cheap to read as a variable, for the time at which a G parks.
///
/// It moves when an M takes up a P, every few hundred slices, and in each round
/// of a monitor. Between those it lags, which makes a wait seem longer.
pub(crate) mod clock {
    use std::sync::LazyLock;
    use std::sync::atomic::AtomicU64;
    use std::sync::atomic::Ordering::Relaxed;
    use std::time::{Duration, Instant};

    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    static MILLIS: AtomicU64 = AtomicU64::new(0);

    #[inline(always)]
    pub(crate) fn coarse_millis() -> u64 {
        MILLIS.load(Relaxed)
    }

    /// Writes at most once a millisecond, since every P reads this cache line.
    #[inline(never)]
    pub(crate) fn advance() {
        let now = ORIGIN.elapsed().as_millis() as u64;
        if now > coarse_millis() {
            MILLIS.fetch_max(now, Relaxed);
        }
    }

    pub(crate) fn since(millis: u64) -> Duration {
        ORIGIN
            .elapsed()
            .saturating_sub(Duration::from_millis(millis))
    }
}
