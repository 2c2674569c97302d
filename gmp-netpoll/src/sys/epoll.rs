//! The Linux backend. Its interrupt descriptor is an eventfd.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{io, ptr};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags as Flags, EpollTimeout};
use nix::sys::eventfd::{EfdFlags, EventFd};

use super::{BATCH, Event, INTERRUPT_TOKEN};
use crate::Direction;
use crate::readiness::{Condition, Edge};

/// Always reported, and the end of a wait in either direction.
const BROKEN: Flags = Flags::EPOLLHUP.union(Flags::EPOLLERR);
const EXCEPTIONAL: Flags = BROKEN.union(Flags::EPOLLRDHUP).union(Flags::EPOLLPRI);
const READABLE: Flags = EXCEPTIONAL.union(Flags::EPOLLIN);
const WRITABLE: Flags = BROKEN.union(Flags::EPOLLOUT);
const INTEREST: Flags = READABLE.union(WRITABLE).union(Flags::EPOLLET);

pub(crate) struct Backend {
    epoll: Epoll,
    interrupt_fd: EventFd,
    has_pwait2: AtomicBool,
}

impl Backend {
    pub(crate) fn new() -> io::Result<Self> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        let interrupt_fd = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        epoll.add(
            &interrupt_fd,
            EpollEvent::new(Flags::EPOLLIN, INTERRUPT_TOKEN),
        )?;
        Ok(Backend {
            epoll,
            interrupt_fd,
            has_pwait2: AtomicBool::new(true),
        })
    }

    pub(crate) fn fd(&self) -> BorrowedFd<'_> {
        self.epoll.0.as_fd()
    }

    pub(crate) fn add(&self, fd: BorrowedFd<'_>, token: u64) -> nix::Result<()> {
        self.epoll.add(fd, EpollEvent::new(INTEREST, token))
    }

    /// Gives a descriptor that has been added another token. Present readiness is reported anew.
    pub(crate) fn modify(&self, fd: BorrowedFd<'_>, token: u64) -> nix::Result<()> {
        self.epoll.modify(fd, &mut EpollEvent::new(INTEREST, token))
    }

    pub(crate) fn delete(&self, fd: BorrowedFd<'_>) -> nix::Result<()> {
        self.epoll.delete(fd)
    }

    pub(crate) fn write_interrupt(&self) {
        // Fails only when the counter is full, and then it is readable already.
        let _ = self.interrupt_fd.write(1);
    }

    pub(crate) fn drain_interrupt(&self) {
        // Fails only when there is nothing to read.
        let _ = self.interrupt_fd.read();
    }

    pub(crate) fn fetch(&self, events: &mut Events, timeout: Option<Duration>) -> nix::Result<()> {
        events.len = 0;
        let buffer = &mut events.buffer;
        events.len = match timeout {
            None => self.epoll.wait(buffer, EpollTimeout::NONE),
            Some(Duration::ZERO) => self.epoll.wait(buffer, EpollTimeout::ZERO),
            Some(timeout) => self.wait_precisely(buffer, timeout),
        }?;
        Ok(())
    }

    /// `epoll_wait` counts in milliseconds, which would make every short sleep late.
    fn wait_precisely(&self, buffer: &mut [EpollEvent], timeout: Duration) -> nix::Result<usize> {
        if self.has_pwait2.load(Ordering::Relaxed) {
            match epoll_pwait2(&self.epoll, buffer, timeout) {
                // Linux before 5.11, or a seccomp filter that does not know the call.
                Err(errno @ (Errno::ENOSYS | Errno::EPERM)) => {
                    tracing::debug!(%errno, "no epoll_pwait2; timed waits will use ppoll");
                    self.has_pwait2.store(false, Ordering::Relaxed);
                }
                result => return result,
            }
        }
        // An epoll descriptor is itself readable while it has events.
        let mut epoll = [PollFd::new(self.fd(), PollFlags::POLLIN)];
        match ppoll(&mut epoll, Some(timeout.into()), None)? {
            0 => Ok(0),
            _ => self.epoll.wait(buffer, EpollTimeout::ZERO),
        }
    }
}

/// Made as a raw call, since nix has no wrapper and glibc has one only from 2.35.
fn epoll_pwait2(epoll: &Epoll, buffer: &mut [EpollEvent], timeout: Duration) -> nix::Result<usize> {
    // The kernel's `__kernel_timespec`, whose two fields have 64 bits on every architecture.
    let timespec = [timeout.as_secs() as i64, i64::from(timeout.subsec_nanos())];
    // SAFETY: `EpollEvent` is a transparent `epoll_event`, and the kernel writes at most
    // `buffer.len()` of them. It only reads `timespec`, and ignores the size of a null signal mask.
    let count = unsafe {
        libc::syscall(
            libc::SYS_epoll_pwait2,
            libc::c_long::from(epoll.0.as_raw_fd()),
            buffer.as_mut_ptr(),
            buffer.len(),
            timespec.as_ptr(),
            ptr::null::<libc::sigset_t>(),
            0usize,
        )
    };
    Errno::result(count).map(|count| count as usize)
}

/// A Unix socket that is shut down for writing wakes a blocking writer. But its poll flags have no
/// bit for that, and say "writable" only once the peer has read, so epoll reports nothing.
pub(crate) fn may_end_without_edge(fd: BorrowedFd<'_>, direction: Direction) -> bool {
    direction == Direction::Write && socket_domain(fd) == Ok(libc::AF_UNIX)
}

/// Made as a raw call, since nix's wrappers for sockets would bring in another crate.
fn socket_domain(fd: BorrowedFd<'_>) -> nix::Result<libc::c_int> {
    let mut domain: libc::c_int = 0;
    let mut len = size_of_val(&domain) as libc::socklen_t;
    let (level, option) = (libc::SOL_SOCKET, libc::SO_DOMAIN);
    // SAFETY: the kernel writes to `len`, and at most `len` bytes to `domain`, which has that many.
    let result = unsafe {
        libc::getsockopt(
            fd.as_raw_fd(),
            level,
            option,
            (&raw mut domain).cast(),
            &mut len,
        )
    };
    Errno::result(result).map(|_| domain)
}

pub(crate) struct Events {
    buffer: [EpollEvent; BATCH],
    len: usize,
}

impl Events {
    pub(crate) fn new() -> Self {
        Events {
            buffer: [EpollEvent::new(Flags::empty(), 0); BATCH],
            len: 0,
        }
    }

    /// Whether more events may have been left behind.
    pub(crate) fn is_full(&self) -> bool {
        self.len == BATCH
    }

    pub(crate) fn has_interrupt(&self) -> bool {
        self.buffer[..self.len]
            .iter()
            .any(|e| e.data() == INTERRUPT_TOKEN)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Event> {
        let fetched = self.buffer[..self.len].iter();
        fetched
            .filter(|e| e.data() != INTERRUPT_TOKEN)
            .map(|e| to_event(e.data(), e.events()))
    }
}

/// epoll reports all that holds for the descriptor at the fetch, and not only what has changed.
fn to_event(token: u64, flags: Flags) -> Event {
    let has_error = flags.contains(Flags::EPOLLERR);
    let edge = |is_hung_up| Edge {
        is_exceptional: flags.intersects(EXCEPTIONAL),
        condition: Some(Condition {
            is_hung_up,
            has_error,
        }),
    };
    let read = edge(flags.intersects(Flags::EPOLLHUP | Flags::EPOLLRDHUP));
    let write = edge(flags.contains(Flags::EPOLLHUP));
    Event {
        token,
        read: flags.intersects(READABLE).then_some(read),
        write: flags.intersects(WRITABLE).then_some(write),
    }
}
