//! An asymmetric `SeqCst` fence: free on the frequent side, a system call on the rare one.
//!
//! [`light`] and [`heavy`] pair as two fences do. Linux's `membarrier` runs a real fence on every
//! thread of the process, so the frequent side only has to restrain the compiler. Where that call
//! is missing, both are real fences.

use std::sync::Once;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, compiler_fence, fence};

/// Set once, before any runtime exists.
static HAS_MEMBARRIER: AtomicBool = AtomicBool::new(false);

pub(crate) fn prepare() {
    static PREPARED: Once = Once::new();
    PREPARED.call_once(|| HAS_MEMBARRIER.store(kernel::register() && kernel::fence_all(), Relaxed));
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
    let fenced = !HAS_MEMBARRIER.load(Relaxed) || kernel::fence_all();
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

#[cfg(target_os = "linux")]
mod kernel {
    pub(super) fn register() -> bool {
        membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED)
    }

    pub(super) fn fence_all() -> bool {
        membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED)
    }

    fn membarrier(command: libc::c_int) -> bool {
        // SAFETY: the call takes no pointer.
        unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
    }
}

#[cfg(not(target_os = "linux"))]
mod kernel {
    pub(super) fn register() -> bool {
        false
    }

    pub(super) fn fence_all() -> bool {
        false
    }
}
