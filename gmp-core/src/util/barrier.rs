//! An asymmetric `SeqCst` fence: free on the frequent side, a system call on the rare one.
//!
//! [`light`] and [`heavy`] pair as two fences do. Linux's `membarrier` runs a real fence on every
//! thread of the process, so the frequent side only has to restrain the compiler. Where that call
//! is missing, both are real fences.

use std::sync::Once;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, compiler_fence, fence};

use super::syscalls::{membarrier, register_membarrier};

/// Set once, before any runtime exists.
static HAS_MEMBARRIER: AtomicBool = AtomicBool::new(false);

pub(crate) fn prepare() {
    static PREPARED: Once = Once::new();
    PREPARED.call_once(|| HAS_MEMBARRIER.store(register_membarrier() && membarrier(), Relaxed));
}

#[inline(always)]
pub(crate) fn light() {
    compiler_fence(SeqCst);
    if !HAS_MEMBARRIER.load(Relaxed) {
        real_fence();
    }
}

#[cold]
#[inline]
fn real_fence() {
    fence(SeqCst);
}

/// Returns false if the kernel refuses, as it may in a sandbox that was set up after `prepare`.
#[must_use]
pub(crate) fn heavy() -> bool {
    fence(SeqCst);
    let fenced = !HAS_MEMBARRIER.load(Relaxed) || membarrier();
    if !fenced {
        report_refusal();
    }
    fenced
}

/// This avoids `tracing`, because the caller may be the monitor, which runs no user code.
#[cold]
fn report_refusal() {
    static REPORTED: Once = Once::new();
    REPORTED.call_once(|| {
        crate::util::report(format_args!(
            "`membarrier` is now refused, so a goroutine that spins or blocks unannounced keeps its P"
        ));
    });
}
