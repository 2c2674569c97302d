//! Waiting from inside a libc call: what the crate `gmp-intercept` is built on.
//!
//! A call such as `recv` or `futex` may come from anywhere: from C code, from a destructor, from
//! the middle of the allocator, or from between two steps of one of gmp's own waits. So the
//! functions here differ from their namesakes at the crate's root in three ways:
//!
//! - They never unwind. A wait that should end at shutdown asks [`is_shutting_down`].
//! - The scheduler does not touch the goroutine's thread-locals until it runs again, since a
//!   library may have left them half changed.
//! - They use up no wake-up that was meant for a later [`park`](crate::park).
//!
//! Call them only where [`may_switch`] holds.
//!
//! ```
//! use std::time::{Duration, Instant};
//! use gmp_core::intercept;
//!
//! fn sleep_somehow(duration: Duration) {
//!     if intercept::may_switch() {
//!         intercept::park_until("sleep", Some(Instant::now() + duration), || false);
//!     } else {
//!         std::thread::sleep(duration);
//!     }
//! }
//!
//! let start = Instant::now();
//! gmp::run(|| sleep_somehow(Duration::from_millis(1)));
//! assert!(start.elapsed() >= Duration::from_millis(1));
//! ```

use std::panic::Location;
use std::time::Instant;

use super::park::{is_panicking, park_reason, switch};
use super::syscall::announce;
use super::time::now;
use crate::context::{Code, Context, CurrentG, current_goroutine, on_machine_tls, with_goroutine};
use crate::goroutine::{SwitchReason, Waker};
use crate::policy::Site;
use crate::tls::PrivateTls;

/// Why no goroutine of this process can be parked from inside libc, if that is so: it lacks
/// [private mode](crate::Mode::Private).
pub fn unsupported_reason() -> Option<&'static str> {
    on_machine_tls(|| PrivateTls::get().err())
}

/// Whether the caller is a goroutine that may be parked wherever it is. Async-signal-safe.
///
/// That takes thread-locals of its own, since the code around the call may be using one. It is
/// false in the runtime's code, in an announced call, under a [`NoSuspend`](crate::NoSuspend), and on
/// another stack than the goroutine's. A signal handler that runs on that stack must not switch
/// either, and [`has_blocked_signals`] finds those.
#[inline(never)]
pub fn may_switch() -> bool {
    with_goroutine(|context| {
        context.is_some_and(|context| {
            context.is_resumed_on_own_tls()
                && context.may_be_suspended()
                && context.is_on_own_stack()
        })
    })
}

/// Whether the goroutine's thread blocks more signals than it began with: it is in a signal
/// handler, or the goroutine has changed the mask. A switch would leave that mask behind for other
/// goroutines. This makes a system call, and is async-signal-safe.
pub fn has_blocked_signals() -> bool {
    with_goroutine(|context| context.is_some_and(Context::has_blocked_signals))
}

/// Whether a wait of gmp's own would now unwind the goroutine, because its runtime shuts down.
pub fn is_shutting_down() -> bool {
    with_goroutine(|context| {
        context.is_some_and(|Context { state, .. }| {
            state.goroutine().status.is_interrupted() && !state.no_unwind.get() && !is_panicking()
        })
    })
}

/// Parks until `is_done` returns true or `deadline` has passed. Whoever makes `is_done` true must
/// then wake the goroutine's [`Waker`].
///
/// # Panics
/// Outside a goroutine.
#[track_caller]
pub fn park_until(
    reason: &'static str,
    deadline: Option<Instant>,
    mut is_done: impl FnMut() -> bool,
) {
    let context = goroutine();
    let status = &context.state.goroutine().status;
    // The flag that the last call has left would only cost a switch, since we look before we park.
    status.take_notified();
    while !is_done() && deadline.is_none_or(|deadline| now() < deadline) {
        context.state.wait.set(Some((reason, Location::caller())));
        context.park_site.record();
        let reason = park_reason(&context, deadline);
        context.keep_tls_from_machine(|| switch(&context, reason, None));
    }
    // One of the wake-ups may have been meant for a wait that our caller has interrupted. We cannot
    // tell, so the next `park` returns at once, which it is allowed to.
    status.wake();
}

/// As [`yield_now`](crate::yield_now).
///
/// # Panics
/// Outside a goroutine.
pub fn yield_now() {
    let context = goroutine();
    context.keep_tls_from_machine(|| switch(&context, SwitchReason::Yield, None));
}

/// As [`checkpoint`](crate::checkpoint). It does not switch while signals are blocked.
///
/// # Panics
/// Outside a goroutine.
#[track_caller]
#[inline]
pub fn checkpoint() {
    let context = goroutine();
    if context.is_preempted() && !context.has_blocked_signals() {
        let site = (Site::CHECKPOINT, Location::caller());
        context.state.wait.set(Some(site));
        context.keep_tls_from_machine(|| switch(&context, SwitchReason::Checkpoint, None));
    }
}

/// As [`syscall`](crate::syscall).
///
/// # Panics
/// Outside a goroutine.
pub fn syscall<R>(call: impl FnOnce() -> R) -> R {
    goroutine().keep_tls_from_machine(|| announce(false, call))
}

/// As [`Waker::wake`].
///
/// # Panics
/// Outside a goroutine.
pub fn wake(waker: Waker) {
    let context = goroutine();
    if let Some(g) = waker.wake_unqueued() {
        context.call_machine(Code::Scheduler, |machine| {
            on_machine_tls(|| machine.ready(g));
        });
    }
}

#[inline]
fn goroutine() -> CurrentG {
    current_goroutine().expect("an intercepted call waits only where `may_switch` holds")
}
