//! Announcing a call that blocks the thread.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use crate::context::{Context, Side, at_home, with_goroutine};
use crate::goroutine::Request;
use crate::wait::{checkpoint, switch};

/// Runs a call that may block the thread: Go's `entersyscall` and `exitsyscall`.
///
/// A short call keeps its P and costs one atomic operation. If it lasts, the
/// monitor gives the P to another thread; a runtime without a monitor does so
/// at once. There is no current goroutine inside `call`, so a wait there blocks
/// the thread. Read `errno` inside it too: the way back may overwrite that.
///
/// ```
/// let root = gmp::run(|| gmp::syscall(|| std::fs::metadata("/")))?;
/// assert!(root.is_dir());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[inline]
pub fn syscall<R>(call: impl FnOnce() -> R) -> R {
    checkpoint();
    announce(false, call)
}

/// As [`syscall`], for a call that is known to block: the P is handed off at once.
///
/// ```
/// let status = gmp::run(|| gmp::blocking(|| std::process::Command::new("true").status()))?;
/// assert!(status.success());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[inline]
pub fn blocking<R>(call: impl FnOnce() -> R) -> R {
    checkpoint();
    announce(true, call)
}

#[inline]
pub(crate) fn announce<R>(known_to_block: bool, call: impl FnOnce() -> R) -> R {
    with_goroutine(|context| {
        let Some(context) = context else {
            return call();
        };
        context.tenant.goroutine().status.enter_syscall();
        let _exit = Exit(context);
        context.as_side(Side::Syscall, |host| {
            host.enter_syscall(known_to_block);
            call()
        })
    })
}

/// Leaves the call, also when it panics.
struct Exit<'a>(&'a Context);

impl Drop for Exit<'_> {
    #[inline]
    fn drop(&mut self) {
        let kept_processor = self.0.as_side(Side::Runtime, |host| {
            self.0.tenant.goroutine().status.exit_syscall();
            host.exit_syscall()
        });
        if !kept_processor {
            switch(self.0, Request::ExitSyscall, None);
        }
    }
}

/// Runs `work` on the thread-locals of the kernel thread, not the goroutine's.
///
/// In private mode a goroutine costs a library what a thread costs. Where that
/// is too much, as with crossbeam-epoch or arc-swap under tens of thousands of
/// goroutines, call the library through this. There is no current goroutine in
/// `work`: a wait there blocks the thread. In other modes, only that holds.
///
/// ```
/// let runtime = gmp::Builder::new().build()?;
/// runtime.run(|| {
///     gmp::with_os_thread_locals(|| {
///         crossbeam_epoch::pin().flush();
///         assert!(!gmp::in_goroutine());
///     });
/// });
/// # Ok::<(), gmp::BuildError>(())
/// ```
///
/// Nothing that is tied to either side's thread-locals may cross to the other:
///
/// ```compile_fail,E0277
/// let guard = gmp::with_os_thread_locals(|| std::io::stdout().lock());
/// ```
///
/// ```compile_fail,E0277
/// let counted = std::rc::Rc::new(());
/// gmp::with_os_thread_locals(|| drop(counted));
/// ```
pub fn with_os_thread_locals<R: Send>(work: impl FnOnce() -> R + Send) -> R {
    at_home(|| catch_unwind(AssertUnwindSafe(work))).unwrap_or_else(|panic| resume_unwind(panic))
}
