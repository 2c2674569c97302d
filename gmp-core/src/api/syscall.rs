//! Announcing a call that blocks the thread: Go's `entersyscall` and `exitsyscall`.
//!
//! The G stays on its M, which blocks with it. What matters is that the P does not. A call that is
//! not announced is safe too: the monitor notices the blocked thread, only later.

use super::park::{checkpoint, switch};
use crate::context::{Code, Context, with_goroutine};
use crate::goroutine::SwitchReason;

/// Runs a call that may block the thread: Go's `entersyscall` and `exitsyscall`.
///
/// A short call keeps its P and costs one atomic operation. If it lasts, the monitor gives the P to
/// another thread; a runtime without a monitor does so at once. There is no current goroutine inside
/// `call`, so a wait there blocks the thread. Read `errno` inside it too: the way back may overwrite
/// that.
///
/// ```
/// let root = gmp::run(|| gmp::syscall(|| std::fs::metadata("/")))?;
/// assert!(root.is_dir());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[doc(alias = "entersyscall", alias = "exitsyscall")]
#[inline]
pub fn syscall<R>(call: impl FnOnce() -> R) -> R {
    checkpoint();
    announce(false, call)
}

/// As [`syscall`], for a call that is known to block: the P is handed off at once. This is Go's
/// `entersyscallblock`, which calls `handoffp`.
///
/// ```
/// let status = gmp::run(|| gmp::blocking(|| std::process::Command::new("true").status()))?;
/// assert!(status.success());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[doc(alias = "entersyscallblock", alias = "handoffp")]
#[inline]
pub fn blocking<R>(call: impl FnOnce() -> R) -> R {
    checkpoint();
    announce(true, call)
}

#[inline]
pub(super) fn announce<R>(known_to_block: bool, call: impl FnOnce() -> R) -> R {
    with_goroutine(|context| {
        let Some(context) = context else {
            return call();
        };
        context.state.goroutine().status.enter_syscall();
        let _exit = ExitSyscall(context);
        context.call_machine(Code::Syscall, |machine| {
            machine.enter_syscall(known_to_block);
            call()
        })
    })
}

/// Leaves the call, even if it panics.
struct ExitSyscall<'a>(&'a Context);

impl Drop for ExitSyscall<'_> {
    #[inline]
    fn drop(&mut self) {
        let has_p = self.0.call_machine(Code::Scheduler, |machine| {
            self.0.state.goroutine().status.exit_syscall();
            machine.exit_syscall()
        });
        // The G must not run on without a P. Its M finds one or queues it, in `after_retake`.
        if !has_p {
            switch(self.0, SwitchReason::ExitSyscall, None);
        }
    }
}
