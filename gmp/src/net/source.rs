//! The state behind every socket type: the descriptor, its time limits and its waiters.

use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use gmp_netpoll::Direction;
use socket2::SockRef;

use super::raw::{is_flag_ours, set_flag_ours};
use super::registrations::{Registration, Registrations};
use super::wait_queue::{HandleId, WaitQueue};

/// A shorter timeout would reach the kernel as zero, which means none.
const FINEST_TIMEOUT: Duration = Duration::from_micros(1);

/// An optional duration in one word. From 584 years on, it counts as none.
struct Limit(AtomicU64);

impl Default for Limit {
    fn default() -> Self {
        Limit(AtomicU64::new(u64::MAX))
    }
}

impl Limit {
    fn get(&self) -> Option<Duration> {
        let nanos = self.0.load(Relaxed);
        (nanos != u64::MAX).then(|| Duration::from_nanos(nanos))
    }

    /// Returns whether the new limit is tighter than the old.
    fn set(&self, limit: Option<Duration>) -> bool {
        let nanos = limit.and_then(|limit| limit.as_nanos().try_into().ok());
        let nanos = nanos.unwrap_or(u64::MAX);
        nanos < self.0.swap(nanos, Relaxed)
    }
}

#[derive(Default)]
struct PerDirection<T> {
    read: T,
    write: T,
}

impl<T> PerDirection<T> {
    fn of(&self, direction: Direction) -> &T {
        match direction {
            Direction::Read => &self.read,
            _ => &self.write,
        }
    }
}

/// What the kernel would keep for a blocking socket, and so share among its duplicates.
#[derive(Default)]
struct Shared {
    timeouts: PerDirection<Limit>,
    nonblocking: AtomicBool,
    waiters: PerDirection<WaitQueue>,
}

/// A non-blocking descriptor, made to look like a blocking one. Go's twin is `poll.FD`.
pub(super) struct Source<T: AsFd> {
    pub(super) registrations: Registrations<T>,
    io: Arc<T>,
    shared: Arc<Shared>,
    /// Measured from `created`. Zero stands for one that had already passed when it was set.
    deadlines: PerDirection<Limit>,
    created: Instant,
}

impl<T: AsFd + 'static> Source<T> {
    /// Wraps a descriptor that the caller has made non-blocking.
    pub(super) fn new(io: T) -> Self {
        Source::with_shared(io, Arc::default())
    }

    /// As [`new`](Self::new), for a socket, which the user may duplicate and convert.
    pub(super) fn new_socket(io: T) -> Self {
        set_flag_ours(io.as_fd(), true);
        Source::new(io)
    }

    /// Wraps a duplicate of this descriptor.
    pub(super) fn with_duplicate(&self, duplicate: T) -> Self {
        Source::with_shared(duplicate, self.shared.clone())
    }

    fn with_shared(io: T, shared: Arc<Shared>) -> Self {
        Source {
            registrations: Registrations::new(),
            io: Arc::new(io),
            shared,
            deadlines: PerDirection::default(),
            created: Instant::now(),
        }
    }

    /// Takes over a std socket, with its mode and timeouts. The system calls here fail only on a
    /// descriptor that is no socket, and then so does every operation, with the same error.
    pub(super) fn from_std(io: T) -> Self {
        let socket = SockRef::from(&io);
        // Duplicates of the descriptor share `O_NONBLOCK`, so we may have set it ourselves. It is
        // read before the mark here and set after it below, so no thread sees it without the mark.
        let nonblocking = socket.nonblocking().unwrap_or(false) && !is_flag_ours(io.as_fd());
        if !nonblocking {
            set_flag_ours(io.as_fd(), true);
            let _ = socket.set_nonblocking(true);
        }
        let shared = Shared::default();
        shared.nonblocking.store(nonblocking, Relaxed);
        shared
            .timeouts
            .read
            .set(socket.read_timeout().unwrap_or(None));
        shared
            .timeouts
            .write
            .set(socket.write_timeout().unwrap_or(None));
        Source::with_shared(io, Arc::new(shared))
    }

    /// The reverse of [`from_std`](Self::from_std).
    pub(super) fn into_std(self) -> T {
        let socket = SockRef::from(self.io());
        let _ = socket.set_nonblocking(self.is_nonblocking());
        set_flag_ours(self.io().as_fd(), false);
        let timeout = |direction| self.timeout(direction).map(|t| t.max(FINEST_TIMEOUT));
        let _ = socket.set_read_timeout(timeout(Direction::Read));
        let _ = socket.set_write_timeout(timeout(Direction::Write));
        self.into_io()
    }

    pub(super) fn io(&self) -> &T {
        &self.io
    }

    /// The descriptor's registration with the caller's poller, which is made if there is none.
    pub(super) fn register(&self) -> io::Result<Registration<T>> {
        self.registrations.find_or_register(&self.io)
    }

    pub(super) fn into_io(self) -> T {
        drop(self.registrations);
        Arc::into_inner(self.io).expect("only the registrations shared it")
    }

    pub(super) fn id(&self) -> HandleId {
        HandleId(Arc::as_ptr(&self.io).addr())
    }

    pub(super) fn waiters(&self, direction: Direction) -> &WaitQueue {
        self.shared.waiters.of(direction)
    }

    pub(super) fn is_nonblocking(&self) -> bool {
        self.shared.nonblocking.load(Relaxed)
    }

    pub(super) fn set_nonblocking(&self, nonblocking: bool) {
        self.shared.nonblocking.store(nonblocking, Relaxed);
    }

    pub(super) fn timeout(&self, direction: Direction) -> Option<Duration> {
        self.shared.timeouts.of(direction).get()
    }

    pub(super) fn set_timeout(
        &self,
        direction: Direction,
        timeout: Option<Duration>,
    ) -> io::Result<()> {
        if timeout == Some(Duration::ZERO) {
            return Err(zero_timeout());
        }
        self.shared.timeouts.of(direction).set(timeout);
        Ok(())
    }

    pub(super) fn deadline(&self, direction: Direction) -> Option<Instant> {
        let offset = self.deadlines.of(direction).get()?;
        self.created.checked_add(offset)
    }

    /// Whether the deadline was set to a time that had passed, which is how a Go program cancels
    /// the calls that wait.
    pub(super) fn is_cancelled(&self, direction: Direction) -> bool {
        self.deadlines.of(direction).get() == Some(Duration::ZERO)
    }

    pub(super) fn set_deadline(&self, direction: Direction, deadline: Option<Instant>) {
        let offset = deadline.map(|at| {
            if at <= Instant::now() {
                Duration::ZERO
            } else {
                at - self.created
            }
        });
        // A later deadline wakes nobody: a waiter finds it when the old one comes.
        if self.deadlines.of(direction).set(offset) {
            self.waiters(direction).wake_handle(self.id());
            self.registrations.wake(direction);
        }
    }
}

pub(super) fn zero_timeout() -> io::Error {
    io::Error::new(
        ErrorKind::InvalidInput,
        "a timeout must be longer than zero",
    )
}
