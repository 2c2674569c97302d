//! What libc's clocks read in a goroutine whose runtime has a virtual clock, as a test's has.
//!
//! They read the virtual time exactly where a sleep would park. Elsewhere a timeout is the kernel's,
//! and a loop that waits for the clock to reach a deadline would never end.

use std::cell::Cell;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use libc::clockid_t;
use nix::time::ClockId;

use crate::call::may_park;

/// How far the real-time clock was ahead of the monotonic one at `enable`. It is read once, so that
/// the two virtual clocks move by exactly the same steps.
static REALTIME_OFFSET: OnceLock<Duration> = OnceLock::new();

thread_local! {
    /// Set while [`origin`] reads the clock.
    static READS_ZERO: Cell<bool> = const { Cell::new(false) };
}

pub(crate) fn note_realtime_offset() -> nix::Result<()> {
    let [realtime, monotonic] =
        [ClockId::CLOCK_REALTIME, ClockId::CLOCK_MONOTONIC].map(ClockId::now);
    let offset = Duration::from(realtime?).saturating_sub(monotonic?.into());
    let _ = REALTIME_OFFSET.set(offset);
    Ok(())
}

/// Whether the caller's clocks and timeouts are virtual.
pub(crate) fn is_virtual() -> bool {
    gmp_core::time::virtual_now().is_some() && may_park()
}

/// What `clock` reads for the caller, or `None` if that is the real time. Async-signal-safe.
pub(crate) fn read_virtual(clock: clockid_t) -> Option<Duration> {
    let now = gmp_core::time::virtual_now().filter(|_| may_park())?;
    let offset = match clock {
        libc::CLOCK_MONOTONIC | libc::CLOCK_MONOTONIC_COARSE => Duration::ZERO,
        libc::CLOCK_REALTIME | libc::CLOCK_REALTIME_COARSE => *REALTIME_OFFSET.get()?,
        _ => return None,
    };
    if READS_ZERO.get() {
        return Some(Duration::ZERO);
    }
    Some(now - origin() + offset)
}

/// The instant at which the monotonic clock read zero. An `Instant` does not tell its reading, and
/// two readings side by side would be some nanoseconds apart. So we hand std a zero.
fn origin() -> Instant {
    READS_ZERO.set(true);
    let origin = Instant::now();
    READS_ZERO.set(false);
    origin
}
