//! Reads and writes: how each is tried without blocking, and how one that the kernel has done only
//! in part is completed.
//!
//! A blocking write returns only when all is written, and so does a read with `MSG_WAITALL`. If an
//! error or a timeout comes first, the call returns the count so far.

use std::ffi::{c_int, c_void};
use std::io::{Cursor, Write};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::{mem, slice};

use gmp_netpoll::Direction;
use libc::{MSG_DONTWAIT, MSG_PEEK, MSG_WAITALL, iovec};
use nix::errno::Errno;
use nix::fcntl::{self, OFlag};
use nix::sys::stat::{self, Mode};

use super::changes;
use super::operation::{Attempt, Operation};
use crate::call::announce;
use crate::real;

/// Linux transfers no more in one call.
const MOST_BYTES: usize = 0x7fff_f000;

/// The memory that a call transfers to or from.
#[derive(Clone, Copy)]
pub(crate) enum Buffers {
    One(iovec),
    Many(*const iovec, usize),
}

impl Buffers {
    pub(crate) fn one(data: *const c_void, length: usize) -> Self {
        Self::One(iovec {
            iov_base: data.cast_mut(),
            iov_len: length,
        })
    }
}

/// One read or write of the user's.
pub(crate) struct Transfer<'a> {
    fd: BorrowedFd<'a>,
    direction: Direction,
    buffers: Buffers,
}

enum Kind {
    Socket,
    Pipe,
    /// An eventfd, a timerfd or the like.
    Event,
    /// A terminal, say, on which a read may end without the descriptor becoming ready.
    Device,
}

impl<'a> Transfer<'a> {
    /// # Safety
    /// While this lives, the buffers and their list are valid for a transfer in `direction`.
    pub(crate) unsafe fn new(fd: BorrowedFd<'a>, direction: Direction, buffers: Buffers) -> Self {
        Self {
            fd,
            direction,
            buffers,
        }
    }

    /// For `read`, `write` and their vectored forms.
    pub(crate) fn on_any(&self, call: impl Fn() -> isize) -> nix::Result<isize> {
        let plain = || Errno::result(call());
        // `println!` holds a lock that the whole program needs. A goroutine that was parked with it at
        // shutdown would keep it for ever, and a cancelled one would panic.
        let is_standard_output =
            [libc::STDOUT_FILENO, libc::STDERR_FILENO].contains(&self.fd.as_raw_fd());
        if is_standard_output && self.direction == Direction::Write {
            return plain();
        }
        match changes::unless_regular_file(self.fd.as_raw_fd(), || self.kind()) {
            // This never waits, though a `recv` of nothing does.
            _ if self.is_empty() => plain(),
            Some(Kind::Socket) => self.on_socket(0, |flags| self.message(self.buffers(), flags)),
            Some(kind @ (Kind::Pipe | Kind::Event)) => {
                let call = |buffers: &[iovec], attempt| self.on_pipe(&kind, buffers, attempt);
                let reason = self.choose("pipe read", "pipe write");
                let is_whole = self.direction == Direction::Write;
                self.complete(
                    reason,
                    || is_whole,
                    |attempt| call(self.buffers(), attempt),
                    call,
                )
            }
            Some(Kind::Device) if self.direction == Direction::Read => announce(plain),
            Some(Kind::Device) | None => plain(),
        }
    }

    /// For `recv`, `send` and their kin. `call` takes the flags to make the user's call with.
    pub(crate) fn on_socket(
        &self,
        flags: c_int,
        call: impl Fn(c_int) -> isize,
    ) -> nix::Result<isize> {
        let is_read = self.direction == Direction::Read;
        let never_waits = self.choose(
            MSG_DONTWAIT | libc::MSG_ERRQUEUE | libc::MSG_OOB,
            MSG_DONTWAIT,
        );
        if flags & never_waits != 0 {
            return Errno::result(call(flags));
        }
        if !self.can_be_tried(flags) {
            return announce(|| Errno::result(call(flags)));
        }
        let with_flags = |attempt| match attempt {
            Attempt::NoWait => flags | MSG_DONTWAIT,
            Attempt::Plain => flags,
        };
        let is_stream = || real::socket_option(self.fd, libc::SO_TYPE) == Ok(libc::SOCK_STREAM);
        let is_whole = || !is_read || flags & MSG_WAITALL != 0 && is_stream();
        let rest = |buffers: &[iovec], attempt| {
            // After a part, the kernel keeps an error for the next call, and raises no `SIGPIPE`.
            if real::ready_events(self.fd, 0) & libc::POLLERR != 0 {
                return Ok(0);
            }
            Errno::result(self.message(
                buffers,
                with_flags(attempt) | self.choose(0, libc::MSG_NOSIGNAL),
            ))
        };
        let reason = self.choose("socket read", "socket write");
        self.complete(
            reason,
            is_whole,
            |attempt| Errno::result(call(with_flags(attempt))),
            rest,
        )
    }

    /// Whether calls with `MSG_DONTWAIT` can add up to the blocking one.
    fn can_be_tried(&self, flags: c_int) -> bool {
        if self.direction == Direction::Write {
            return flags & (libc::MSG_OOB | libc::MSG_FASTOPEN | libc::MSG_ZEROCOPY) == 0;
        }
        let has_low_water_mark = changes::uses_low_water_mark()
            && real::socket_option(self.fd, libc::SO_RCVLOWAT).is_ok_and(|bytes| bytes > 1);
        !has_low_water_mark && flags & (MSG_WAITALL | MSG_PEEK) != MSG_WAITALL | MSG_PEEK
    }

    /// Makes the `first` call. If that is short and the transfer `is_whole`, `rest` is called for
    /// what is left, one buffer at a time.
    fn complete(
        &self,
        reason: &'static str,
        is_whole: impl FnOnce() -> bool,
        first: impl Fn(Attempt) -> nix::Result<isize>,
        rest: impl Fn(&[iovec], Attempt) -> nix::Result<isize>,
    ) -> nix::Result<isize> {
        let mut operation = Operation::new(self.fd, self.direction, reason);
        // Writes seldom wait, so they go straight to the system call.
        let tried = (self.direction == Direction::Write).then(|| first(Attempt::NoWait));
        let mut done = match tried {
            None | Some(Err(Errno::EAGAIN | Errno::EOPNOTSUPP)) => operation.run(&first)?,
            Some(result) => result?,
        } as usize;
        if done == 0 || self.next_buffer(done).is_none() || !is_whole() {
            return Ok(done as isize);
        }
        // A Unix socket's timeout for writing limits each wait, and the others the whole call.
        let times_each_wait = self.direction == Direction::Write
            && real::socket_option(self.fd, libc::SO_DOMAIN) == Ok(libc::AF_UNIX);
        while let Some(buffer) = self.next_buffer(done) {
            if times_each_wait {
                operation.restart_timeout();
            }
            match operation.run(|attempt| rest(&[buffer], attempt)) {
                Ok(count @ 1..) => done += count as usize,
                _ => break,
            }
        }
        Ok(done as isize)
    }

    /// What is left of the first buffer that `done` bytes have not used up.
    fn next_buffer(&self, done: usize) -> Option<iovec> {
        let allowed = MOST_BYTES.checked_sub(done).filter(|&bytes| bytes > 0)?;
        let mut skipped = done;
        for buffer in self.buffers() {
            if skipped < buffer.iov_len {
                return Some(iovec {
                    iov_base: buffer.iov_base.wrapping_byte_add(skipped),
                    iov_len: allowed.min(buffer.iov_len - skipped),
                });
            }
            skipped -= buffer.iov_len;
        }
        None
    }

    /// There are none if the kernel would refuse the list.
    fn buffers(&self) -> &[iovec] {
        match &self.buffers {
            Buffers::One(buffer) => slice::from_ref(buffer),
            &Buffers::Many(first, count)
                if !first.is_null() && first.is_aligned() && count <= libc::UIO_MAXIOV as usize =>
            {
                // SAFETY: the promise made to `new`.
                unsafe { slice::from_raw_parts(first, count) }
            }
            Buffers::Many(..) => &[],
        }
    }

    fn is_empty(&self) -> bool {
        self.next_buffer(0).is_none()
    }

    /// `None` for a file that is never "not ready".
    fn kind(&self) -> Option<Kind> {
        match stat::fstat(self.fd).map(|status| status.st_mode & libc::S_IFMT) {
            Ok(libc::S_IFSOCK) => Some(Kind::Socket),
            Ok(libc::S_IFIFO) => Some(Kind::Pipe),
            Ok(0) => Some(Kind::Event),
            // A descriptor that is not open must not be remembered as a regular file.
            Ok(libc::S_IFCHR) | Err(_) => Some(Kind::Device),
            Ok(_) => None,
        }
    }

    fn choose<T>(&self, for_read: T, for_write: T) -> T {
        match self.direction {
            Direction::Read => for_read,
            _ => for_write,
        }
    }

    /// Transfers on a socket. `buffers` are ours, or a part of them.
    fn message(&self, buffers: &[iovec], flags: c_int) -> isize {
        // SAFETY: all zeroes is a message with no address and no control data. The buffers are valid
        // by the promise made to `new`, and the kernel does not write to their list.
        unsafe {
            let mut message: libc::msghdr = mem::zeroed();
            (message.msg_iov, message.msg_iovlen) = (buffers.as_ptr().cast_mut(), buffers.len());
            match self.direction {
                Direction::Read => {
                    real::get(|f| f.recvmsg)(self.fd.as_raw_fd(), &mut message, flags)
                }
                _ => real::get(|f| f.sendmsg)(self.fd.as_raw_fd(), &message, flags),
            }
        }
    }

    /// Transfers on a pipe or an event descriptor. `buffers` are ours, or a part of them.
    fn on_pipe(&self, kind: &Kind, buffers: &[iovec], attempt: Attempt) -> nix::Result<isize> {
        let call = |fd: c_int, flags| {
            let (first, count, at_current_offset) = (buffers.as_ptr(), buffers.len() as c_int, -1);
            let function = self
                .choose::<unsafe extern "C" fn(_, _, _, _, _) -> _>(libc::preadv2, libc::pwritev2);
            // SAFETY: the buffers are valid by the promise made to `new`.
            Errno::result(unsafe { function(fd, first, count, at_current_offset, flags) })
        };
        if attempt == Attempt::Plain {
            return call(self.fd.as_raw_fd(), 0);
        }
        match (call(self.fd.as_raw_fd(), libc::RWF_NOWAIT), kind) {
            // Named pipes lack that flag, and so do all pipes before Linux 6.4.
            (Err(Errno::EOPNOTSUPP), Kind::Pipe) => call(self.reopen_nonblocking()?.as_raw_fd(), 0),
            (result, _) => result,
        }
    }

    /// Opens the pipe a second time. That gives a description of our own, whose `O_NONBLOCK` nobody
    /// else sees. It does not allocate, since a signal handler may be writing.
    fn reopen_nonblocking(&self) -> nix::Result<OwnedFd> {
        let mut path = Cursor::new([0; 40]);
        let _ = write!(path, "/proc/thread-self/fd/{}", self.fd.as_raw_fd());
        let path = &path.get_ref()[..path.position() as usize];
        let access = self.choose(OFlag::O_RDONLY, OFlag::O_WRONLY);
        let opened = fcntl::open(
            path,
            access | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC,
            Mode::empty(),
        );
        opened.map_err(|_| Errno::EOPNOTSUPP)
    }
}

/// Sends a datagram to a Unix socket by name. If that one is full, no event says when to try again.
pub(crate) fn send_to_unix_address(
    flags: c_int,
    call: impl Fn(c_int) -> isize,
) -> nix::Result<isize> {
    match Errno::result(call(flags | MSG_DONTWAIT)) {
        Err(Errno::EAGAIN) => announce(|| Errno::result(call(flags))),
        result => result,
    }
}
