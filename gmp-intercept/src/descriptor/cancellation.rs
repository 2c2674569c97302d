//! How the bound context, or the shutdown of the runtime, ends a wait on a socket.
//!
//! Neither may unwind through libc's caller, so the call fails. The error is never `EINTR`, at
//! which callers try again.
//!
//! Some try again whatever the error. A pool of connections takes a failed health check for a dead
//! connection, and would discard and reopen them without end. So after one failure, the goroutine's
//! further waits get a short [`GRACE`]. That lets such a check pass, and keeps any loop from spinning.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use gmp::context::{Cancelled, Context};
use gmp_core::time::{earlier, now};
use gmp_core::{NoSuspend, intercept};
use nix::errno::Errno;

use super::cache::Cache;
use crate::real;

const GRACE: Duration = Duration::from_millis(10);
/// For how long after a failure the grace applies. A transfer that has ignored one failure, and whose
/// waits are all short, gets another then.
const GRACE_APPLIES_FOR: Duration = Duration::from_secs(1);

/// What may end the next park, besides the descriptor and its timeout.
pub(super) enum Cancellation {
    Never,
    /// The end of this context, or a shutdown.
    With(Context),
    /// One of those has come, and the grace ends at this time.
    At(Instant),
}

/// Whether the callers of a wait on `fd` can be expected to handle an error.
///
/// std's `Command` panics if a read from a child's pipe fails, or one from the sequenced-packet socket
/// by which it learns of `exec`.
pub(super) fn may_fail(fd: BorrowedFd<'_>) -> bool {
    real::socket_option(fd, libc::SO_TYPE).is_ok_and(|kind| kind != libc::SOCK_SEQPACKET)
}

/// As [`Context::check`], without the switch point that it has in a test. Inside libc, a goroutine
/// may switch only through [`intercept`].
fn check(context: &Context) -> Result<(), Cancelled> {
    let _no_switch = NoSuspend::new();
    context.check()
}

impl Cancellation {
    /// Fails a call that has been waiting since `first_wait`, if it is cancelled and `may_fail`.
    pub(super) fn check(
        cache: &Cache,
        first_wait: Instant,
        may_fail: impl FnOnce() -> bool,
    ) -> nix::Result<Self> {
        let context = Context::bound();
        let errno = match check(&context) {
            _ if intercept::is_shutting_down() => Errno::ECANCELED,
            Ok(()) => return Ok(Self::With(context)),
            Err(cancelled) if cancelled.is_timeout() => Errno::ETIMEDOUT,
            Err(_) => Errno::ECANCELED,
        };
        if !may_fail() {
            return Ok(Self::Never);
        }
        let now = now();
        let has_grace = cache
            .last_cancelled
            .get()
            .is_some_and(|at| now - at < GRACE_APPLIES_FOR);
        if has_grace && now < first_wait + GRACE {
            return Ok(Self::At(first_wait + GRACE));
        }
        cache.last_cancelled.set(Some(now));
        Err(errno)
    }

    /// Parks until `is_released`, until `limit`, or until it is time to [`check`](Self::check) again.
    pub(super) fn park_until(
        self,
        reason: &'static str,
        limit: Option<Instant>,
        is_released: impl Fn() -> bool,
    ) {
        match self {
            Self::Never => intercept::park_until(reason, limit, is_released),
            Self::At(end) => intercept::park_until(reason, earlier(limit, Some(end)), is_released),
            Self::With(context) => {
                // This comes before the first look, so a cancellation is either seen or wakes us.
                let _subscription = context.subscribe();
                let is_done =
                    || is_released() || check(&context).is_err() || intercept::is_shutting_down();
                intercept::park_until(reason, earlier(limit, context.deadline()), is_done);
            }
        }
    }
}
