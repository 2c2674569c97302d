//! Sleeps, and the timeouts of other calls.

use std::time::{Duration, Instant};

use gmp_core::intercept;
use nix::time::ClockId;

/// Over a century. Anything longer might overflow an `Instant`.
const LONGEST: Duration = Duration::from_secs(1 << 32);

pub(crate) fn from_now(timeout: Duration) -> Instant {
    Instant::now() + timeout.min(LONGEST)
}

pub(crate) fn has_passed(deadline: Option<Instant>) -> bool {
    deadline.is_some_and(|deadline| deadline <= Instant::now())
}

pub(crate) fn earlier(first: Option<Instant>, second: Option<Instant>) -> Option<Instant> {
    first.into_iter().chain(second).min()
}

/// `None` if the kernel would refuse it.
pub(crate) fn duration(time: &libc::timespec) -> Option<Duration> {
    let nanos = u32::try_from(time.tv_nsec).ok();
    let nanos = nanos.filter(|&nanos| nanos < 1_000_000_000)?;
    Some(Duration::new(time.tv_sec.try_into().ok()?, nanos))
}

/// How long it is until `CLOCK_MONOTONIC` reads `time`. `None` if the kernel would refuse that.
pub(crate) fn until_monotonic(time: &libc::timespec) -> Option<Duration> {
    let now = ClockId::CLOCK_MONOTONIC.now().ok()?;
    Some(duration(time)?.saturating_sub(now.into()))
}

pub(crate) fn sleep(duration: Duration) {
    // Spin locks sleep for no time in order to let their holder run.
    if duration.is_zero() {
        intercept::yield_now();
    } else {
        intercept::park_until("sleep", Some(from_now(duration)), || false);
    }
}
