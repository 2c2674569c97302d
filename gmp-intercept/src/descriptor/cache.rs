//! What a goroutine knows of the descriptors that it has used last.
//!
//! Before a call can wait, we must know whether the descriptor blocks and for how long, and that the
//! poller watches it. That is three system calls, which would cost as much as the transfer itself.
//! Most goroutines wait on the same few descriptors again and again, so each keeps the answers.

use std::cell::{Cell, OnceCell, RefCell};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::rc::Rc;
use std::time::{Duration, Instant};

use gmp_core::{Waker, goroutine_local, intercept};
use gmp_netpoll::{Direction, Poller, Watch};
use socket2::SockRef;

use super::changes::Version;
use crate::real;

const CAPACITY: usize = 8;

pub(super) struct Cache {
    poller: Option<Poller<Waker>>,
    /// The oldest comes first.
    entries: RefCell<Vec<Rc<Entry>>>,
    /// When a [cancellation](super::cancellation) last failed one of the goroutine's calls.
    pub(super) last_cancelled: Cell<Option<Instant>>,
}

/// One direction of one descriptor.
pub(super) struct Entry {
    fd: RawFd,
    direction: Direction,
    pub(super) version: Version,
    pub(super) mode: Mode,
    /// Found out at the first wait, since many calls never come to one.
    armed: OnceCell<Option<Armed>>,
}

pub(super) enum Mode {
    /// libc's own call returns at once: the descriptor is non-blocking, or not open.
    NonBlocking,
    Blocking(Watch<Waker>),
    /// It blocks, and the runtime has no poller.
    Unwatched,
}

/// What a wait needs to know.
#[derive(Clone, Copy)]
pub(super) struct Armed {
    /// The watch's number for the file.
    pub(super) serial: u64,
    pub(super) timeout: Option<Duration>,
    /// Set if the kernel may end the wait without telling the poller.
    pub(super) recheck_interval: Option<Duration>,
}

impl Cache {
    pub(super) fn current() -> Rc<Self> {
        let new = || Self {
            poller: Poller::current(),
            entries: RefCell::default(),
            last_cancelled: Cell::new(None),
        };
        goroutine_local(new).expect("only a goroutine waits here")
    }

    pub(super) fn watch(&self, fd: BorrowedFd<'_>) -> Option<Watch<Waker>> {
        self.poller.as_ref()?.watch(fd).ok()
    }

    /// The entry that we have, unless a change has been counted since it was made.
    pub(super) fn find(&self, fd: BorrowedFd<'_>, direction: Direction) -> Option<Rc<Entry>> {
        let entries = self.entries.borrow();
        let entry = entries.iter().find(|entry| entry.is_for(fd, direction))?;
        (entry.version == Version::of(entry.fd)).then(|| Rc::clone(entry))
    }

    /// Asks the kernel, and keeps the answer.
    pub(super) fn refresh(&self, fd: BorrowedFd<'_>, direction: Direction) -> Rc<Entry> {
        let version = Version::of(fd.as_raw_fd());
        let mode = match real::status_flags(fd) {
            Ok(flags) if flags & libc::O_NONBLOCK == 0 => {
                self.watch(fd).map_or(Mode::Unwatched, Mode::Blocking)
            }
            _ => Mode::NonBlocking,
        };
        let entry = Rc::new(Entry {
            fd: fd.as_raw_fd(),
            direction,
            version,
            mode,
            armed: OnceCell::new(),
        });
        let mut entries = self.entries.borrow_mut();
        entries.retain(|entry| !entry.is_for(fd, direction));
        if entries.len() == CAPACITY {
            entries.remove(0);
        }
        entries.push(Rc::clone(&entry));
        entry
    }
}

impl Entry {
    fn is_for(&self, fd: BorrowedFd<'_>, direction: Direction) -> bool {
        self.fd == fd.as_raw_fd() && self.direction == direction
    }

    /// Has the poller watch the descriptor, if this entry has not yet. `None` if it cannot.
    pub(super) fn arm(&self, watch: &Watch<Waker>, fd: BorrowedFd<'_>) -> Option<Armed> {
        *self.armed.get_or_init(|| {
            let timeout = match self.direction {
                Direction::Read => SockRef::from(&fd).read_timeout(),
                _ => SockRef::from(&fd).write_timeout(),
            };
            Some(Armed {
                serial: watch.arm(fd, intercept::wake).ok()?,
                // Only a socket can have one.
                timeout: timeout.unwrap_or(None),
                recheck_interval: watch.recheck_interval(fd, self.direction),
            })
        })
    }
}
