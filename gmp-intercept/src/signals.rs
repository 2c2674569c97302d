//! Tells a goroutine's own code from a signal handler that has interrupted it.
//!
//! A handler must not switch: the kernel's record of the signal belongs to the thread. One that
//! runs on the signal stack is known by its stack pointer. One that runs on the goroutine's stack is
//! known by the signals that the kernel blocks for it, but asking for those is a system call. So we
//! ask only in a program that has installed such a handler, or whose goroutines change the mask.

use std::ffi::c_int;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use gmp_core::intercept;

use crate::real;

/// Once set, it stays so. A handler sees it because it is stored before the system call that installs
/// that handler, and a goroutine sees its own store.
static MUST_CHECK_MASK: AtomicBool = AtomicBool::new(false);

/// False in a handler on a goroutine's stack, and while the goroutine blocks a signal.
/// Async-signal-safe.
#[inline]
pub(crate) fn is_mask_unchanged() -> bool {
    !(MUST_CHECK_MASK.load(Relaxed) && intercept::has_blocked_signals())
}

/// Call it before the handler is installed. Returns whether that will run on a goroutine's stack.
pub(crate) fn note_handler(handler: libc::sighandler_t, flags: c_int) -> bool {
    let is_on_goroutine =
        ![libc::SIG_DFL, libc::SIG_IGN].contains(&handler) && flags & libc::SA_ONSTACK == 0;
    if is_on_goroutine {
        MUST_CHECK_MASK.store(true, SeqCst);
    }
    is_on_goroutine
}

/// As [`note_handler`]. Returns another action to install, if this one would leave no trace in the
/// mask: it then blocks `SIGSTKFLT`, which Linux never sends.
pub(crate) fn note_action(action: &libc::sigaction) -> Option<libc::sigaction> {
    let is_on_goroutine = note_handler(action.sa_sigaction, action.sa_flags);
    (is_on_goroutine && action.sa_flags & libc::SA_NODEFER != 0)
        .then(|| real::also_blocking(*action, libc::SIGSTKFLT))
}

pub(crate) fn note_mask_change() {
    if gmp_core::in_goroutine() {
        MUST_CHECK_MASK.store(true, Relaxed);
    }
}

/// Finds the handlers that were installed before interception was enabled.
pub(crate) fn note_installed_handlers() {
    for signal in 1..=libc::SIGRTMAX() {
        if let Some(changed) = real::action_of(signal).as_ref().and_then(note_action) {
            real::reinstall(signal, &changed);
        }
    }
}
