//! Sleeps, and the timeouts of other calls.

use std::time::Duration;

use gmp_core::intercept;
use gmp_core::time::from_now;
use nix::time::ClockId;

/// `None` if the kernel would refuse it.
pub(crate) fn duration(time: &libc::timespec) -> Option<Duration> {
    let nanos = u32::try_from(time.tv_nsec).ok();
    let nanos = nanos.filter(|&nanos| nanos < 1_000_000_000)?;
    Some(Duration::new(time.tv_sec.try_into().ok()?, nanos))
}

/// How long it is until `clock` reads `time`. `None` if the kernel would refuse that.
pub(crate) fn until(clock: libc::clockid_t, time: &libc::timespec) -> Option<Duration> {
    let now = ClockId::from_raw(clock).now().ok()?;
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
