//! Small questions and requests to the kernel.

use std::sync::LazyLock;

/// Runs a timed wait of the scheduler, which Linux would otherwise let run 50 µs late.
///
/// The timer slack is lowered only for this long, because a goroutine's child processes and
/// threads would inherit it.
pub(crate) fn with_precise_timers<R>(wait: impl FnOnce() -> R) -> R {
    set_timer_slack(1_000);
    let result = wait();
    // Zero restores the value that the thread was created with.
    set_timer_slack(0);
    result
}

fn set_timer_slack(_nanos: libc::c_ulong) {
    #[cfg(target_os = "linux")]
    let _ = nix::sys::prctl::set_timerslack(_nanos);
}

/// Whether a process that was started from this kernel thread is still alive.
///
/// Such a thread must not end. `PR_SET_PDEATHSIG` watches the thread that forked, not the process,
/// so the child would be killed while the goroutine that started it lives on elsewhere.
#[cfg(target_os = "linux")]
pub(crate) fn has_child_processes() -> bool {
    use nix::sys::wait::{Id, WaitPidFlag, waitid};

    // This neither blocks nor consumes an event. Without `WEXITED`, a zombie does not count.
    let peek = WaitPidFlag::WSTOPPED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
    let this_thread_only = WaitPidFlag::__WNOTHREAD | WaitPidFlag::__WALL;
    waitid(Id::All, peek | this_thread_only).is_ok()
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn has_child_processes() -> bool {
    false
}

/// The size of a page of memory.
pub(crate) static PAGE_SIZE: LazyLock<usize> = LazyLock::new(|| {
    let size = nix::unistd::sysconf(nix::unistd::SysconfVar::PAGE_SIZE);
    size.ok().flatten().expect("POSIX requires a page size") as usize
});
