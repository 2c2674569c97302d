//! Linux's view of a thread, by kernel id alone: a worker may have switched its thread pointer.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::time::ClockId;
use nix::unistd::gettid;

use crate::retake::ThreadStats;

#[derive(Debug)]
pub(crate) struct Thread {
    pub(super) tid: libc::pid_t,
    /// Opened for each check, since thousands of workers must not use up descriptors.
    stat: Option<PathBuf>,
}

impl Thread {
    pub(crate) fn current() -> Self {
        // The link is right even if `/proc` belongs to another pid namespace.
        let link = fs::read_link("/proc/thread-self").ok();
        Self {
            tid: gettid().as_raw(),
            stat: link.map(|link| Path::new("/proc").join(link).join("stat")),
        }
    }
}

impl ThreadStats for Thread {
    fn cpu_time(&self) -> Option<Duration> {
        // How the kernel encodes a thread's clock; `pthread_getcpuclockid` does the same.
        const PER_THREAD_SCHEDULER_CLOCK: libc::clockid_t = 0b110;
        let clock = ClockId::from_raw(!self.tid << 3 | PER_THREAD_SCHEDULER_CLOCK);
        clock.now().ok().map(Duration::from)
    }

    fn is_asleep(&self) -> Option<bool> {
        // The line starts "tid (name) state". The name has at most 15 bytes, and may hold ')'.
        let mut line = [0; 64];
        let length = File::open(self.stat.as_ref()?).ok()?.read(&mut line).ok()?;
        let name_end = line[..length].iter().rposition(|&byte| byte == b')')?;
        match line[..length].get(name_end + 2)? {
            b'R' => Some(false),
            b'Z' | b'X' => None,
            _ => Some(true),
        }
    }
}

/// Asks for the shortest kernel time slice, which from Linux 6.12 lets a waking thread displace
/// a hog at once instead of at a later tick. It needs no privilege and gives no more CPU time.
pub(crate) fn request_short_kernel_slice() {
    const SHORTEST_KERNEL_SLICE_NS: u64 = 100_000;
    // A filter may answer `sched_setattr` by killing the process, as systemd's `~@resources`
    // does, and there is no way to ask it first.
    if may_have_seccomp_filter() {
        return;
    }
    let size = size_of::<libc::sched_attr>();
    // SAFETY: `sched_attr` holds only integers.
    let mut attr: libc::sched_attr = unsafe { std::mem::zeroed() };
    // SAFETY: the kernel writes at most `size` bytes to `attr`.
    let read = unsafe { libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attr, size, 0) };
    // Workers that the host starts from this thread must not inherit the slice. The flag that
    // prevents it would also cost them a raised priority, so leave such a process alone.
    if read == 0 && attr.sched_policy == libc::SCHED_OTHER as u32 && attr.sched_nice >= 0 {
        attr.sched_runtime = SHORTEST_KERNEL_SLICE_NS;
        attr.sched_flags = libc::SCHED_FLAG_RESET_ON_FORK as u64;
        // SAFETY: the kernel reads `attr.size` bytes, which it set to at most `size` above.
        unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attr, 0) };
    }
}

/// Linux would otherwise let each sleep of the calling thread run 50 µs late.
pub(crate) fn request_precise_timers() {
    let _ = nix::sys::prctl::set_timerslack(1_000);
}

/// Reads `/proc` rather than call `prctl`, which a filter may forbid too.
fn may_have_seccomp_filter() -> bool {
    let Ok(status) = fs::read("/proc/thread-self/status") else {
        return true;
    };
    // A kernel that was built without seccomp has no such line.
    let mut lines = status.split(|&byte| byte == b'\n');
    let mode = lines.find_map(|line| line.strip_prefix(b"Seccomp:"));
    mode.is_some_and(|mode| mode.trim_ascii() != b"0")
}
