//! Which Gs are blocked in the kernel, and in which call.
//!
//! To the scheduler such a G is running, so we ask Linux about each M, as a debugger would. An M
//! does not publish which G it runs, since that would cost every switch a store. We follow its own
//! pointers through `/proc/self/mem` instead, where an address that is gone is only an error.

use std::collections::HashMap;
use std::fmt;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::time::Duration;

use crate::goroutine::WeakG;
use crate::machine::MachineShared;
use crate::sched::DynScheduler;

/// Where in the kernel a goroutine's thread sleeps. `{}` prints the name of the call, or else its
/// number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Blocked {
    /// The number of the system call, as in `libc::SYS_read`. `None` outside any, as in a page
    /// fault.
    pub number: Option<u32>,
    /// Its name, if it is one of those that commonly block.
    pub name: Option<&'static str>,
}

impl fmt::Display for Blocked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.name, self.number) {
            (Some(name), _) => f.write_str(name),
            (None, Some(number)) => write!(f, "system call {number}"),
            (None, None) => f.write_str("no system call"),
        }
    }
}

/// The blocked Gs of one runtime, by the address of their records.
pub(super) struct BlockedGoroutines(HashMap<usize, (Blocked, Option<Duration>)>);

impl BlockedGoroutines {
    /// It is empty where the kernel does not tell.
    pub(super) fn of(runtime: &dyn DynScheduler) -> Self {
        let Ok(memory) = File::open("/proc/self/mem") else {
            return Self(HashMap::new());
        };
        let read_word = |address: usize| {
            let mut word = [0; size_of::<usize>()];
            memory.read_exact_at(&mut word, address as u64).ok()?;
            Some(usize::from_ne_bytes(word))
        };
        let examine = |machine: &MachineShared| {
            let finder = &machine.context_finder;
            let g = finder.peek_goroutine(read_word)?;
            // A suspended thread sleeps in the kernel too, and its G may be running again by the
            // time that the dump gets to it.
            let suspended = &machine.notes.suspended;
            let call = suspended.unless_during(|| blocked_call(finder.thread()))??;
            // The M may have gone on to another G meanwhile, or to sleep for want of one.
            let is_same = finder.peek_goroutine(read_word) == Some(g);
            let has_p = machine.holder.token().is_some_and(|p| runtime.is_valid(p));
            let is_timed = machine.syscall().is_some() || !has_p;
            is_same.then(|| (g, (call, is_timed.then(|| machine.notes.time_in_call()))))
        };
        let machines = runtime.machines();
        Self(machines.iter().filter_map(|m| examine(m)).collect())
    }

    /// The call that `g` is blocked in, and for how long if that is known.
    pub(super) fn get(&self, g: WeakG) -> Option<(Blocked, Option<Duration>)> {
        self.0.get(&g.address()).copied()
    }
}

/// `None` if the thread is not blocked.
fn blocked_call(thread: usize) -> Option<Blocked> {
    // The first word is "running", or the number of the call, or -1 if it is in none.
    let line = fs::read_to_string(format!("/proc/self/task/{thread}/syscall")).ok()?;
    let number: i64 = line.split(' ').next()?.parse().ok()?;
    Some(Blocked {
        number: u32::try_from(number).ok(),
        name: name_of(number),
    })
}

#[cfg(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64")
))]
fn name_of(number: i64) -> Option<&'static str> {
    /// Returns the name of the one among these constants that `number` is, without its prefix.
    macro_rules! find_among {
        ($($call:ident)*) => {
            $(if number == libc::$call {
                return stringify!($call).strip_prefix("SYS_");
            })*
        };
    }
    find_among! {
        SYS_read SYS_readv SYS_pread64 SYS_preadv SYS_preadv2
        SYS_write SYS_writev SYS_pwrite64 SYS_pwritev SYS_pwritev2
        SYS_splice SYS_copy_file_range SYS_ioctl SYS_fcntl SYS_flock SYS_getrandom
        SYS_openat SYS_close SYS_statx SYS_newfstatat SYS_getdents64 SYS_mkdirat SYS_unlinkat
        SYS_renameat2 SYS_ftruncate SYS_fallocate SYS_fsync SYS_fdatasync SYS_sync SYS_msync
        SYS_accept SYS_accept4 SYS_connect
        SYS_recvfrom SYS_recvmsg SYS_recvmmsg SYS_sendto SYS_sendmsg SYS_sendmmsg
        SYS_ppoll SYS_pselect6 SYS_epoll_pwait SYS_io_getevents SYS_io_uring_enter
        SYS_futex SYS_nanosleep SYS_clock_nanosleep SYS_restart_syscall
        SYS_rt_sigsuspend SYS_rt_sigtimedwait SYS_wait4 SYS_waitid SYS_clone SYS_clone3
        SYS_mmap SYS_munmap SYS_mprotect SYS_madvise
        SYS_semop SYS_semtimedop SYS_msgrcv SYS_msgsnd SYS_mq_timedreceive SYS_mq_timedsend
    }
    // Later architectures have only the newer forms of these, and libc lacks aarch64's `sendfile`.
    #[cfg(target_arch = "x86_64")]
    find_among! {
        SYS_poll SYS_select SYS_epoll_wait SYS_pause SYS_vfork SYS_sendfile
        SYS_open SYS_stat SYS_mkdir SYS_unlink SYS_rename
    }
    None
}

#[cfg(not(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64")
)))]
fn name_of(_number: i64) -> Option<&'static str> {
    None
}
