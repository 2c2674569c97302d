//! A word that one thread can sleep on. Async-signal-safe.

use std::ops::Deref;
use std::ptr;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::time::TimeSpec;

#[derive(Debug)]
pub(crate) struct Futex(AtomicU32);

impl Futex {
    pub(crate) fn new(value: u32) -> Self {
        Self(AtomicU32::new(value))
    }

    /// Sleeps if the word is `expected`, and returns whether that timed out. May end early.
    pub(crate) fn wait(&self, expected: u32, timeout: Option<Duration>) -> bool {
        let timeout = timeout.map(TimeSpec::from_duration);
        let timeout: *const libc::timespec = timeout.as_ref().map_or(ptr::null(), |t| t.as_ref());
        let op = libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG;
        // SAFETY: the word is borrowed for the call; the timeout is null or lives past it.
        let result =
            unsafe { libc::syscall(libc::SYS_futex, self.0.as_ptr(), op, expected, timeout) };
        result < 0 && Errno::last() == Errno::ETIMEDOUT
    }

    pub(crate) fn wake(&self) {
        let op = libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG;
        // SAFETY: the kernel uses the address only as a key.
        unsafe { libc::syscall(libc::SYS_futex, self.0.as_ptr(), op, 1) };
    }
}

impl Deref for Futex {
    type Target = AtomicU32;

    #[inline]
    fn deref(&self) -> &AtomicU32 {
        &self.0
    }
}
