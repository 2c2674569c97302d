//! Small questions and requests to the kernel.

use std::fs::File;
use std::io::Read;
use std::sync::LazyLock;
use std::time::Duration;

use nix::sys::resource::{UsageWho, getrusage};
use nix::time::{ClockId, clock_gettime};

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

/// The CPU time that the calling kernel thread has used.
pub(crate) fn thread_cpu_time() -> Option<Duration> {
    let time = clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID);
    time.ok().map(Duration::from)
}

/// How long the calling kernel thread has waited for a CPU in all. Only Linux tells.
pub(crate) fn thread_run_delay() -> Option<Duration> {
    let mut buffer = [0; 64];
    let line = read_start("/proc/thread-self/schedstat", &mut buffer)?;
    let nanos = str::from_utf8(line).ok()?.split(' ').nth(1)?.parse().ok()?;
    Some(Duration::from_nanos(nanos))
}

/// How often the calling kernel thread has gone to sleep. Only Linux tells.
pub(crate) fn thread_sleeps() -> Option<u64> {
    #[cfg(target_os = "linux")]
    {
        let usage = getrusage(UsageWho::RUSAGE_THREAD).ok()?;
        usage.voluntary_context_switches().try_into().ok()
    }
    #[cfg(not(target_os = "linux"))]
    None
}

/// How many pages the whole process has faulted in, without reading them from a disk.
pub(crate) fn page_faults() -> u64 {
    let usage = getrusage(UsageWho::RUSAGE_SELF);
    usage.map_or(0, |usage| usage.minor_page_faults() as u64)
}

/// Whether this process's thread with the kernel id `thread` is known to sleep in the kernel.
pub(crate) fn is_asleep(thread: usize) -> bool {
    let mut buffer = [0; 64];
    let line = read_start(&format!("/proc/self/task/{thread}/stat"), &mut buffer);
    // The state follows the thread's name, which is in brackets and may contain some.
    let rest = line.and_then(|line| line.rsplit(|&byte| byte == b')').next());
    matches!(rest, Some([b' ', b'S' | b'D', ..]))
}

/// As much of a file in `/proc` as fits in `buffer`.
fn read_start<'a>(path: &str, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    let length = File::open(path).ok()?.read(buffer).ok()?;
    Some(&buffer[..length])
}

/// The size of a page of memory.
pub(crate) static PAGE_SIZE: LazyLock<usize> = LazyLock::new(|| {
    let size = nix::unistd::sysconf(nix::unistd::SysconfVar::PAGE_SIZE);
    size.ok().flatten().expect("POSIX requires a page size") as usize
});
