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

static MUST_CHECK_MASK: AtomicBool = AtomicBool::new(false);

/// Whether a caller on a goroutine's stack may switch. Async-signal-safe.
#[inline]
pub(crate) fn may_switch() -> bool {
    !(MUST_CHECK_MASK.load(Relaxed) && intercept::has_blocked_signals())
}

/// Call it before the handler is installed.
pub(crate) fn note_handler(handler: libc::sighandler_t, flags: c_int) {
    if ![libc::SIG_DFL, libc::SIG_IGN].contains(&handler) && flags & libc::SA_ONSTACK == 0 {
        MUST_CHECK_MASK.store(true, SeqCst);
    }
}

pub(crate) fn note_mask_change() {
    if gmp_core::in_goroutine() {
        MUST_CHECK_MASK.store(true, Relaxed);
    }
}

/// Finds the handlers that were installed some other way than through our `sigaction` and `signal`.
pub(crate) fn note_installed_handlers() {
    for action in (1..=libc::SIGRTMAX()).filter_map(real::action_of) {
        note_handler(action.sa_sigaction, action.sa_flags);
    }
}
