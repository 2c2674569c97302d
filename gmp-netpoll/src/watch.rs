//! Waiting on a descriptor that somebody else owns, and may close at any time.
//!
//! epoll keys its entries by file *and* number, and drops one when the file is closed. A watch
//! keeps one token for its number for good, so every entry that it has made leads to its waiters:
//!
//! | the number names | epoll has | so |
//! |---|---|---|
//! | the file that was armed | an entry with the watch's token | its events reach the watch |
//! | a file with a [`Registration`](crate::Registration) | an entry with that one's token | its events reach both |
//! | another file | none | [`Watch::arm`] adds one |
//!
//! No edge is lost when the token changes hands, because epoll reports present readiness anew each
//! time. A file that has moved to another number may still send edges, which only cost a retry.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use nix::errno::Errno;

use crate::registration::RECHECK_INTERVAL;
use crate::sync::short_lock;
use crate::table::PollDesc;
use crate::{Direction, Mark, Poller, Wait, sys};

/// The waiters of one descriptor number. Linux only.
///
/// Unlike a [`Registration`](crate::Registration) it does not own the descriptor, so it serves code
/// that sees only the calls made on it. The loop is the same, but [`arm`](Self::arm) must have been
/// called for the file before a wait.
///
/// ```
/// use std::io::Write;
/// use std::os::fd::AsFd;
/// use gmp_netpoll::{Direction, Poller};
///
/// let poller = Poller::new()?;
/// let (reader, mut writer) = std::io::pipe()?;
/// let watch = poller.watch(reader.as_fd())?;
/// watch.arm(reader.as_fd(), drop)?;
/// let _queued = watch.wait(Direction::Read, watch.mark(Direction::Read), "reader")?;
/// writer.write_all(b"x")?;
/// assert_eq!(poller.wait(None, |waiter| assert_eq!(waiter, "reader"))?, 1);
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Watch<W> {
    poller: Poller<W>,
    desc: Arc<PollDesc<W>>,
}

impl<W> Poller<W> {
    /// The watch of the number of `fd`. All that are asked for share their waiters. Linux only.
    ///
    /// # Errors
    /// If the poller has been shut down.
    pub fn watch(&self, fd: BorrowedFd<'_>) -> io::Result<Watch<W>> {
        let found = self.table().find_watch(fd.as_raw_fd());
        let desc = found.unwrap_or_else(|| self.table_mut().find_or_insert_watch(fd.as_raw_fd()));
        // A shutdown that this does not see has yet to take the table's lock, and will close it.
        if self.is_shutdown() {
            return Err(self.closed_error());
        }
        let poller = self.clone();
        Ok(Watch { poller, desc })
    }

    /// Lets a registration have the entry that a watch has made, if that is why `add` failed.
    pub(crate) fn take_from_watch(
        &self,
        fd: BorrowedFd<'_>,
        token: u64,
        errno: Errno,
    ) -> nix::Result<()> {
        if errno != Errno::EEXIST || self.table().find_watch(fd.as_raw_fd()).is_none() {
            return Err(errno);
        }
        self.backend().modify(fd, token)
    }

    /// Replaces the entry that a registration has just deleted, if a watch may be relying on it.
    pub(crate) fn return_to_watch(&self, fd: BorrowedFd<'_>) {
        let watch = self.table().find_watch(fd.as_raw_fd());
        if let Some(watch) = watch {
            // This fails if the watch has been armed meanwhile, which is as good.
            let _ = self.backend().add(fd, watch.token);
        }
    }
}

impl<W> Watch<W> {
    /// Makes sure that the kernel reports on the file that `fd` names now. It is one system call.
    ///
    /// Returns that file's [`serial`](Self::serial). If the file is new, those who waited for an
    /// earlier one are handed to `ready`.
    ///
    /// # Errors
    /// If the kernel refuses, as it does a regular file.
    ///
    /// # Panics
    /// If `fd` has another number than the watch.
    pub fn arm(&self, fd: BorrowedFd<'_>, mut ready: impl FnMut(W)) -> io::Result<u64> {
        assert_eq!(fd.as_raw_fd(), self.desc.fd, "a watch has one number");
        let directions = [&self.desc.read, &self.desc.write];
        let marks = directions.map(|readiness| readiness.mark());
        // Under this lock, a caller that finds the entry made also finds the file counted.
        let mut files = short_lock(|| self.desc.files.lock());
        match self.poller.backend().add(fd, self.desc.token) {
            Ok(()) => *files += 1,
            Err(Errno::EEXIST) => return Ok(*files),
            Err(errno) => return Err(errno.into()),
        }
        let serial = *files;
        drop(files);
        for (readiness, mark) in directions.into_iter().zip(marks) {
            readiness.restart(mark, self.poller.waiting(), &mut ready);
        }
        Ok(serial)
    }

    /// A number that changes whenever [`arm`](Self::arm) finds a new file.
    pub fn serial(&self) -> u64 {
        *short_lock(|| self.desc.files.lock())
    }

    /// As [`Registration::mark`](crate::Registration::mark).
    pub fn mark(&self, direction: Direction) -> Mark {
        self.desc.readiness(direction).mark()
    }

    /// As [`Registration::wait`](crate::Registration::wait).
    ///
    /// # Errors
    /// If the poller has been shut down.
    pub fn wait(
        &self,
        direction: Direction,
        mark: Mark,
        waiter: W,
    ) -> io::Result<Option<Wait<'_, W>>> {
        let readiness = self.desc.readiness(direction);
        Wait::begin(&self.poller, readiness, mark, waiter, false)
    }

    /// As [`wait`](Self::wait), but an edge releases only the oldest of those who wait this way. So
    /// each must call [`release_next`](Self::release_next) when it stops waiting for good.
    ///
    /// # Errors
    /// If the poller has been shut down.
    pub fn wait_exclusive(
        &self,
        direction: Direction,
        mark: Mark,
        waiter: W,
    ) -> io::Result<Option<Wait<'_, W>>> {
        let readiness = self.desc.readiness(direction);
        Wait::begin(&self.poller, readiness, mark, waiter, true)
    }

    /// Hands the oldest exclusive waiter to `ready`, if there is one and `is_ready` says that its
    /// call would get through. Asking that saves it from losing its place for nothing.
    pub fn release_next(
        &self,
        direction: Direction,
        is_ready: impl FnOnce() -> bool,
        ready: impl FnOnce(W),
    ) {
        let readiness = self.desc.readiness(direction);
        readiness.release_next(is_ready, self.poller.waiting(), ready);
    }

    /// As [`Registration::recheck_interval`](crate::Registration::recheck_interval), but each call
    /// may make a system call.
    pub fn recheck_interval(&self, fd: BorrowedFd<'_>, direction: Direction) -> Option<Duration> {
        sys::may_end_without_edge(fd, direction).then_some(RECHECK_INTERVAL)
    }
}

impl<W> fmt::Debug for Watch<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Watch").field(&self.desc.fd).finish()
    }
}
