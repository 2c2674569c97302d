//! Guards that change the calling kernel thread for a while, so that the threads it creates inherit
//! the change.

use nix::sched::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use nix::sys::signal::{SigSet, SigmaskHow};
use nix::unistd::Pid;

use crate::util::syscalls::has_seccomp_filter;

const THIS_THREAD: Pid = Pid::from_raw(0);

/// Blocks this kernel thread's signals while it lives, so that new threads inherit a full mask.
pub(super) struct BlockedSignals(Option<SigSet>);

impl BlockedSignals {
    pub(super) fn new() -> Self {
        Self(SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK).ok())
    }
}

impl Drop for BlockedSignals {
    fn drop(&mut self) {
        if let Some(before) = self.0 {
            // Setting a mask fails only on a bad argument.
            let _ = before.thread_set_mask();
        }
    }
}

/// Keeps this kernel thread, and so the threads it creates, on its current CPU while it lives.
///
/// Left alone, the kernel puts a new thread on another CPU. If that one is busy, the thread waits
/// out a time slice there, and we with it. Here it gets the CPU that we give up to wait.
///
/// This is only a speed-up, so it is left out under a seccomp filter, which may kill the process for
/// `sched_setaffinity`. systemd's `SystemCallFilter=~@resources` does.
pub(super) struct PinnedToCpu(CpuSet);

impl PinnedToCpu {
    pub(super) fn new() -> Option<Self> {
        if has_seccomp_filter() {
            return None;
        }
        let before = sched_getaffinity(THIS_THREAD).ok()?;
        let mut here = CpuSet::new();
        here.set(sched_getcpu().ok()?).ok()?;
        sched_setaffinity(THIS_THREAD, &here).ok()?;
        Some(Self(before))
    }
}

impl Drop for PinnedToCpu {
    fn drop(&mut self) {
        // Another thread has put a filter on this one meanwhile. Staying on one CPU is the lesser
        // harm.
        if has_seccomp_filter() {
            return;
        }
        // The kernel remembers what a thread asked for, and keeps it to that when its cpuset grows.
        // So ask for every CPU, and for fewer only if we had fewer than that gives.
        let mut every_cpu = CpuSet::new();
        (0..CpuSet::count()).for_each(|cpu| every_cpu.set(cpu).expect("the index is in range"));
        let _ = sched_setaffinity(THIS_THREAD, &every_cpu);
        if sched_getaffinity(THIS_THREAD) != Ok(self.0) {
            // It fails only if those CPUs were all taken away, and then any other will do.
            let _ = sched_setaffinity(THIS_THREAD, &self.0);
        }
    }
}
