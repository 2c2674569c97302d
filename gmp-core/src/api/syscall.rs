//! Announcing a call that blocks the thread: Go's `entersyscall` and `exitsyscall`.
//!
//! The G stays on its M, which blocks with it. What matters is that the P does not. A call that is
//! not announced is safe too: the monitor notices the blocked thread, only later.
//!
//! Near the thread limit the G first waits for a permit, so that calls leave the Ps some threads.
//! `sched/call_permits.rs` has the rules.

use std::panic::Location;

use super::park::{checkpoint, switch, unwind_if_interrupted};
use crate::context::{Code, Context, with_goroutine};
use crate::goroutine::{SwitchReason, Waker};

/// Runs a call that may block the thread: Go's `entersyscall` and `exitsyscall`.
///
/// A short call keeps its P and costs one atomic operation. If it lasts, the monitor gives the P to
/// another thread; a runtime without a monitor does so at once. There is no current goroutine inside
/// `call`, so a wait there blocks the thread. Read `errno` inside it too: the way back may overwrite
/// that.
///
/// While calls occupy nearly all of [`max_threads`](crate::Builder::max_threads), the goroutine
/// parks until one of them ends. Like any wait, that unwinds once if the runtime shuts down.
///
/// ```
/// let root = gmp::run(|| gmp::syscall(|| std::fs::metadata("/")))?;
/// assert!(root.is_dir());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[doc(alias = "entersyscall", alias = "exitsyscall")]
#[track_caller]
#[inline]
pub fn syscall<R>(call: impl FnOnce() -> R) -> R {
    checkpoint();
    announce_then(false, unwind_if_interrupted, call)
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
#[track_caller]
#[inline]
pub fn blocking<R>(call: impl FnOnce() -> R) -> R {
    checkpoint();
    announce_then(true, unwind_if_interrupted, call)
}

/// For callers that cannot unwind. If the runtime shuts down while the G waits for a permit, it
/// makes the call without one.
#[track_caller]
#[inline]
pub(super) fn announce<R>(known_to_block: bool, call: impl FnOnce() -> R) -> R {
    announce_then(known_to_block, |_| (), call)
}

/// Runs `after_wait` before the call, if the G has had to wait for a permit.
#[track_caller]
#[inline]
fn announce_then<R>(known_to_block: bool, after_wait: fn(&Context), call: impl FnOnce() -> R) -> R {
    let place = Location::caller();
    with_goroutine(|context| {
        let Some(context) = context else {
            return call();
        };
        if !context.call_machine(Code::Scheduler, |machine| machine.may_call()) {
            get_permit(context, place, after_wait);
        }
        context.state.goroutine().status.enter_syscall();
        let _exit = ExitSyscall(context);
        context.call_machine(Code::Syscall, |machine| {
            machine.enter_syscall(known_to_block);
            call()
        })
    })
}

/// Gets the M a permit for a call, and parks the G until there is one.
#[cold]
fn get_permit(context: &Context, place: &'static Location<'static>, after_wait: fn(&Context)) {
    let status = &context.state.goroutine().status;
    // A G must not park under a `NoSuspend` guard, and at shutdown nobody needs the reserve.
    if !context.may_be_suspended() || status.is_interrupted() {
        return;
    }
    let waker = Waker::current();
    let Err(call) = context.call_machine(Code::Scheduler, |m| m.take_call_permit(waker)) else {
        return;
    };
    while !status.is_interrupted()
        && !context.call_machine(Code::Scheduler, |m| m.claim_call_permit(call))
    {
        context.state.wait.set(Some(("thread for a call", place)));
        context.park_site.record();
        switch(context, SwitchReason::Park, None);
    }
    // A call is not a wait to its caller, so it must not use up a wake-up that was meant for one.
    Waker::current().wake();
    after_wait(context);
}

/// Leaves the call, even if it panics.
struct ExitSyscall<'a>(&'a Context);

impl Drop for ExitSyscall<'_> {
    #[inline]
    fn drop(&mut self) {
        let may_go_on = self.0.call_machine(Code::Scheduler, |machine| {
            self.0.state.goroutine().status.exit_syscall();
            machine.exit_syscall()
        });
        // The G has lost its P. Its M finds another or queues it, in `after_retake`.
        if !may_go_on {
            switch(self.0, SwitchReason::ExitSyscall, None);
        }
    }
}
