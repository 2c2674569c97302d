//! How the bound context, or the shutdown of the runtime, ends a wait for a descriptor.
//!
//! Neither may unwind through libc's caller, so the call fails. The error is never `EINTR`, at
//! which callers try again.

use std::time::{Duration, Instant};

use gmp::context::Context;
use gmp_core::intercept;
use nix::errno::Errno;

use crate::time::{earlier, from_now};

/// A loop that ignores errors would otherwise spin, and never give up its thread to be leaked.
const PAUSE_AT_SHUTDOWN: Duration = Duration::from_millis(1);

/// `None` for a wait that nothing cancels.
pub(super) struct Cancellation(Option<Context>);

impl Cancellation {
    pub(super) fn new(is_cancellable: bool) -> Self {
        Self(is_cancellable.then(Context::bound))
    }

    /// The error with which a call fails that would have to wait now.
    pub(super) fn check(&self) -> nix::Result<()> {
        let Some(context) = &self.0 else {
            return Ok(());
        };
        if intercept::is_shutting_down() {
            intercept::park_until("shutdown", Some(from_now(PAUSE_AT_SHUTDOWN)), || false);
            return Err(Errno::ECANCELED);
        }
        match context.check() {
            Ok(()) => Ok(()),
            Err(cancelled) if cancelled.is_timeout() => Err(Errno::ETIMEDOUT),
            Err(_) => Err(Errno::ECANCELED),
        }
    }

    /// Parks until `is_released`, until `limit`, or until [`check`](Self::check) would fail.
    pub(super) fn park_until(
        &self,
        reason: &'static str,
        limit: Option<Instant>,
        is_released: impl Fn() -> bool,
    ) {
        let Some(context) = &self.0 else {
            return intercept::park_until(reason, limit, is_released);
        };
        // This comes before the first look, so a cancellation is either seen or wakes us.
        let _subscription = context.subscribe();
        let is_done = || is_released() || context.check().is_err() || intercept::is_shutting_down();
        intercept::park_until(reason, earlier(limit, context.deadline()), is_done);
    }
}
