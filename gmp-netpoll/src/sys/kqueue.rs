//! The macOS and FreeBSD backend. Written from kqueue(2) and type-checked, but not yet run.
//!
//! Its interrupt descriptor is one end of a socket pair. An `EVFILT_USER` event would need
//! `EV_CLEAR`, and then whichever thread fetched it first would consume it.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::event::EventFilter::{self, EVFILT_READ, EVFILT_WRITE};
use nix::sys::event::{EvFlags, FilterFlag, KEvent, Kqueue};
use nix::sys::stat::fstat;
use nix::sys::time::TimeSpec;

use super::{BATCH, Event, INTERRUPT_TOKEN};
use crate::Direction;
use crate::readiness::{Condition, Edge};

const _: () = assert!(usize::BITS == 64, "a token must fit in a kevent's udata");

pub(crate) struct Backend {
    kqueue: Kqueue,
    interrupt_fd: UnixStream,
    interrupt_writer: UnixStream,
}

impl Backend {
    pub(crate) fn new() -> io::Result<Self> {
        let kqueue = Kqueue::new()?;
        fcntl(&kqueue, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
        let (interrupt_fd, interrupt_writer) = UnixStream::pair()?;
        interrupt_fd.set_nonblocking(true)?;
        interrupt_writer.set_nonblocking(true)?;
        let backend = Backend {
            kqueue,
            interrupt_fd,
            interrupt_writer,
        };
        backend.change(
            backend.interrupt_fd.as_fd(),
            EVFILT_READ,
            EvFlags::EV_ADD,
            INTERRUPT_TOKEN,
        )?;
        Ok(backend)
    }

    pub(crate) fn fd(&self) -> BorrowedFd<'_> {
        self.kqueue.as_fd()
    }

    pub(crate) fn add(&self, fd: BorrowedFd<'_>, token: u64) -> nix::Result<()> {
        let flags = EvFlags::EV_ADD | EvFlags::EV_CLEAR;
        let read = self.change(fd, EVFILT_READ, flags, token);
        let write = self.change(fd, EVFILT_WRITE, flags, token);
        match (read, write) {
            // A pipe whose other end is closed may refuse a filter. Calls on it no longer block.
            (Ok(()) | Err(Errno::EPIPE), Ok(()) | Err(Errno::EPIPE)) => Ok(()),
            // Some descriptors, such as BPF devices, have no write filter.
            (Ok(()), Err(Errno::EINVAL)) => Ok(()),
            _ => {
                let _ = self.delete(fd);
                read.and(write)
            }
        }
    }

    pub(crate) fn delete(&self, fd: BorrowedFd<'_>) -> nix::Result<()> {
        let delete = |filter| match self.change(fd, filter, EvFlags::EV_DELETE, 0) {
            // `add` went without this filter.
            Err(Errno::ENOENT) => Ok(()),
            result => result,
        };
        let (read, write) = (delete(EVFILT_READ), delete(EVFILT_WRITE));
        read.and(write)
    }

    /// With no room for events, `kevent` returns at once, fetches none, and reports through errno.
    fn change(
        &self,
        fd: BorrowedFd<'_>,
        filter: EventFilter,
        flags: EvFlags,
        token: u64,
    ) -> nix::Result<()> {
        let (ident, udata) = (fd.as_raw_fd() as usize, token as isize);
        let change = KEvent::new(ident, filter, flags, FilterFlag::empty(), 0, udata);
        match self.kqueue.kevent(&[change], &mut [], None) {
            // Changes are applied before a signal can end the call.
            Ok(_) | Err(Errno::EINTR) => Ok(()),
            Err(errno) => Err(errno),
        }
    }

    pub(crate) fn write_interrupt(&self) {
        // Fails only when the buffer is full, and then the other end is readable already.
        let _ = (&self.interrupt_writer).write(&[0]);
    }

    pub(crate) fn drain_interrupt(&self) {
        // Anything left over ends the next fetch, after which this is called again.
        let _ = (&self.interrupt_fd).read(&mut [0; 64]);
    }

    pub(crate) fn fetch(&self, events: &mut Events, timeout: Option<Duration>) -> nix::Result<()> {
        events.len = 0;
        let timeout = timeout.map(|timeout| *TimeSpec::from(timeout).as_ref());
        events.len = self.kqueue.kevent(&[], &mut events.buffer, timeout)?;
        Ok(())
    }
}

/// On macOS, the filter of a named pipe only counts bytes, so it does not fire when the other end
/// closes. Unnamed pipes have the same file type, and are included.
pub(crate) fn may_end_without_edge(fd: BorrowedFd<'_>, _: Direction) -> bool {
    cfg!(target_os = "macos")
        && fstat(fd).is_ok_and(|status| status.st_mode & libc::S_IFMT == libc::S_IFIFO)
}

pub(crate) struct Events {
    buffer: [KEvent; BATCH],
    len: usize,
}

fn token(event: &KEvent) -> u64 {
    event.udata() as u64
}

impl Events {
    pub(crate) fn new() -> Self {
        let blank = KEvent::new(0, EVFILT_READ, EvFlags::empty(), FilterFlag::empty(), 0, 0);
        Events {
            buffer: [blank; BATCH],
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
            .any(|e| token(e) == INTERRUPT_TOKEN)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Event> {
        let fetched = self.buffer[..self.len].iter();
        fetched
            .filter(|e| token(e) != INTERRUPT_TOKEN)
            .map(to_event)
    }
}

fn to_event(event: &KEvent) -> Event {
    let is_hung_up = event.flags().contains(EvFlags::EV_EOF);
    // With an end of file, `fflags` holds the socket's error. That is a number and not a set of flags.
    let has_error =
        event.flags().contains(EvFlags::EV_ERROR) || is_hung_up && event.fflags().bits() != 0;
    let is_exceptional = is_hung_up || has_error;
    let edge = |filter| {
        let is_reported = event.filter() == Ok(filter);
        let condition = Condition {
            is_hung_up,
            has_error,
        };
        // An end wakes both directions, in case `add` had to go without one filter.
        (is_reported || is_exceptional).then_some(Edge {
            is_exceptional,
            condition: is_reported.then_some(condition),
        })
    };
    Event {
        token: token(event),
        read: edge(EVFILT_READ),
        write: edge(EVFILT_WRITE),
    }
}
