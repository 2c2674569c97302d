//! The state behind every socket type: the descriptor, its time limits and its waiters.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use gmp_netpoll::Direction;
use socket2::SockRef;

use super::limits::{Deadlines, PerDirection, Timeouts};
use super::raw::{is_flag_ours, set_flag_ours};
use super::registrations::{Registration, Registrations};
use super::wait_queue::{HandleId, WaitQueue};

/// A shorter timeout would reach the kernel as zero, which means none.
const FINEST_TIMEOUT: Duration = Duration::from_micros(1);

/// What the kernel would keep for a blocking socket, and so share among its duplicates.
#[derive(Default)]
struct Shared {
    timeouts: Timeouts,
    nonblocking: AtomicBool,
    waiters: PerDirection<WaitQueue>,
}

/// A non-blocking descriptor, made to look like a blocking one. Go's twin is `poll.FD`.
pub(super) struct Source<T: AsFd> {
    pub(super) registrations: Registrations<T>,
    io: Arc<T>,
    shared: Arc<Shared>,
    pub(super) deadlines: Deadlines,
    #[cfg(feature = "futures-io")]
    pub(super) poll_timers: super::async_io::PollTimers,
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
        crate::testing::adopt(&io);
        Source {
            registrations: Registrations::new(),
            io: Arc::new(io),
            shared,
            deadlines: Deadlines::new(),
            #[cfg(feature = "futures-io")]
            poll_timers: Default::default(),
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
        let timeouts = &shared.timeouts;
        let _ = timeouts.set(Direction::Read, socket.read_timeout().unwrap_or(None));
        let _ = timeouts.set(Direction::Write, socket.write_timeout().unwrap_or(None));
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
        self.shared.timeouts.get(direction)
    }

    pub(super) fn set_timeout(
        &self,
        direction: Direction,
        timeout: Option<Duration>,
    ) -> io::Result<()> {
        self.shared.timeouts.set(direction, timeout)
    }

    pub(super) fn set_deadline(&self, direction: Direction, deadline: Option<Instant>) {
        if self.deadlines.set(direction, deadline) {
            self.waiters(direction).wake_handle(self.id());
            self.registrations.wake(direction);
        }
    }
}
