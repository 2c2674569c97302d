//! A clock that is as cheap to read as a variable, for the time at which a G parks.
//!
//! It moves when an M takes up a P, every few hundred slices, and in each round
//! of a monitor. Between those it lags, which makes a wait seem longer.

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
