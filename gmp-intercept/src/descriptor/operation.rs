//! The loop behind each call on one descriptor: try it, and if it would block, park and try again.
//!
//! # Why no wake-up is lost
//!
//! The mark is taken before the attempt, so the poller refuses a waiter that has missed an edge.
//! Readers wait exclusively, so that an event costs the same however many there are, and each that
//! leaves releases the next if there is still something to read.
//!
//! That relies on the poller watching the file, and a [cache](super::cache) may be wrong about
//! that: the number may have been closed and reused where we did not see it. It may be wrong about
//! the mode and the timeout too. So a wait on cached answers ends after [`RECHECK_AFTER`] at the
//! latest, and goes on with the kernel's. To the caller, that is a call which began a little late.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::{Duration, Instant};

use gmp_core::time::{earlier, from_now, has_passed, now};
use gmp_core::{Waker, intercept};
use gmp_netpoll::{Direction, Mark, Watch};
use nix::errno::Errno;

use super::cache::{Armed, Cache, Entry, Mode};
use super::cancellation::{Cancellation, may_fail};
use super::changes::Version;
use crate::call::announce;
use crate::{real, signals};

/// Most waits of a busy server are shorter, and a change that we do not see is rare.
const RECHECK_AFTER: Duration = Duration::from_millis(50);

/// How to make a system call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Attempt {
    /// So that it cannot block. It fails with `EAGAIN` if it would have, and with `EOPNOTSUPP` if
    /// there is no such way to make it.
    NoWait,
    /// As the user made it.
    Plain,
}

/// One call of the user's, which may take several system calls and waits.
pub(super) struct Operation<'a> {
    fd: BorrowedFd<'a>,
    direction: Direction,
    /// Names the wait in dumps.
    reason: &'static str,
    /// When it first had to wait. The descriptor's timeout counts from then.
    first_wait: Option<Instant>,
    /// It has been in the poller's queue since it last released another reader.
    has_waited: bool,
}

/// What follows an attempt that would have blocked.
enum Next {
    Retry,
    /// Ask the kernel about the descriptor, and then retry.
    Refresh,
    /// Make the plain call, which will not block.
    Plain,
    /// Make the plain call, and let it block.
    Block,
}

impl<'a> Operation<'a> {
    pub(super) fn new(fd: BorrowedFd<'a>, direction: Direction, reason: &'static str) -> Self {
        Self {
            fd,
            direction,
            reason,
            first_wait: None,
            has_waited: false,
        }
    }

    /// Returns what the plain `call` would. It may be run again for the rest of a transfer.
    pub(super) fn run<R>(
        &mut self,
        mut call: impl FnMut(Attempt) -> nix::Result<R>,
    ) -> nix::Result<R> {
        if !signals::is_mask_unchanged() {
            return call(Attempt::Plain);
        }
        intercept::checkpoint();
        let cache = Cache::current();
        let cached = cache.find(self.fd, self.direction);
        let mut is_cached = cached.is_some();
        let mut entry = cached.unwrap_or_else(|| cache.refresh(self.fd, self.direction));
        let result = loop {
            let watch = match &entry.mode {
                Mode::Blocking(watch) => watch,
                Mode::NonBlocking => break call(Attempt::Plain),
                Mode::Unwatched => break announce(|| call(Attempt::Plain)),
            };
            let mark = watch.mark(self.direction);
            let next = match call(Attempt::NoWait) {
                Err(Errno::EAGAIN) => self.wait(&cache, &entry, is_cached, watch, mark),
                Err(Errno::EOPNOTSUPP) => Ok(Next::Block),
                result => break result,
            };
            match next {
                Ok(Next::Retry) => {}
                Ok(Next::Refresh) => {
                    (entry, is_cached) = (cache.refresh(self.fd, self.direction), false);
                }
                Ok(Next::Plain) => break call(Attempt::Plain),
                Ok(Next::Block) => {
                    self.release_next_reader(&cache, &entry);
                    break announce(|| call(Attempt::Plain));
                }
                Err(errno) => break Err(errno),
            }
        };
        self.release_next_reader(&cache, &entry);
        result
    }

    /// Lets the descriptor's timeout count from the next wait.
    pub(super) fn restart_timeout(&mut self) {
        self.first_wait = None;
    }

    /// Parks until the call is worth another attempt. The attempt that has just failed came after
    /// any earlier park, so a result that arrived in time is never given up for a limit.
    fn wait(
        &mut self,
        cache: &Cache,
        entry: &Entry,
        is_cached: bool,
        watch: &Watch<Waker>,
        mark: Mark,
    ) -> nix::Result<Next> {
        let Some(armed) = entry.arm(watch, self.fd) else {
            return Ok(Next::Block);
        };
        // Once a datagram socket or a Unix listener is shut down, Linux ends a blocking call, but
        // tells one that cannot block `EAGAIN` for ever.
        if self.direction == Direction::Read && mark.is_exceptional() && self.is_shut_down() {
            return Ok(Next::Plain);
        }
        let first_wait = *self.first_wait.get_or_insert_with(now);
        let expiry = armed
            .timeout
            .and_then(|timeout| first_wait.checked_add(timeout));
        let recheck = is_cached.then(|| first_wait + RECHECK_AFTER);
        let limit = earlier(expiry, recheck);
        if has_passed(limit) {
            return if is_cached {
                Ok(Next::Refresh)
            } else {
                Err(Errno::EAGAIN)
            };
        }
        let cancellation = Cancellation::check(cache, first_wait, || may_fail(self.fd))?;

        let wait = match self.direction {
            Direction::Read => watch.wait_exclusive(self.direction, mark, Waker::current()),
            // A small datagram may fit where a large one does not, so each writer has its try.
            _ => watch.wait(self.direction, mark, Waker::current()),
        };
        let wait = match wait {
            Ok(Some(wait)) => wait,
            Ok(None) => return Ok(Next::Retry),
            // The poller has been shut down.
            Err(_) => return Ok(Next::Block),
        };
        self.has_waited = true;
        let limit = earlier(limit, armed.recheck_interval.map(from_now));
        cancellation.park_until(self.reason, limit, || wait.is_released());
        drop(wait);
        self.check_same_file(entry, is_cached, watch, armed)
    }

    /// The kernel would go on waiting for a file that was closed under the call. We can only try by
    /// number, and must not take the bytes of whichever file has that number next.
    fn check_same_file(
        &self,
        entry: &Entry,
        is_cached: bool,
        watch: &Watch<Waker>,
        armed: Armed,
    ) -> nix::Result<Next> {
        let may_be_closed = Version::of(self.fd.as_raw_fd()).file != entry.version.file;
        let serial = if may_be_closed {
            watch.arm(self.fd, intercept::wake).ok()
        } else {
            Some(watch.serial())
        };
        if serial == Some(armed.serial) {
            Ok(Next::Retry)
        } else if is_cached && !may_be_closed {
            // The file may have changed before the call began.
            Ok(Next::Refresh)
        } else {
            Err(Errno::EBADF)
        }
    }

    fn is_shut_down(&self) -> bool {
        real::ready_events(self.fd, libc::POLLRDHUP) & (libc::POLLRDHUP | libc::POLLHUP) != 0
    }

    /// An edge that has released us has released no other reader.
    fn release_next_reader(&mut self, cache: &Cache, entry: &Entry) {
        if !std::mem::take(&mut self.has_waited) || self.direction != Direction::Read {
            return;
        }
        let is_ready = || real::ready_events(self.fd, libc::POLLIN | libc::POLLRDHUP) != 0;
        let release =
            |watch: &Watch<_>| watch.release_next(self.direction, is_ready, intercept::wake);
        match &entry.mode {
            Mode::Blocking(watch) => release(watch),
            // The mode has changed while we waited.
            _ => cache.watch(self.fd).iter().for_each(release),
        }
    }
}
