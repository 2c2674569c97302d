//! A listener: a queue of the connections that it has yet to accept.

use std::sync::{Arc, Weak};
use std::time::Instant;
use std::{fmt, io};

use gmp_netpoll::Direction;

use super::handle::{Handle, Socket};
use super::queue::{Queue, Waiters};
use super::stream::{MemoryStream, check_capacity};
use crate::net::cancellable::Cancellable;
use crate::net::common::context_methods;

/// Accepts [`MemoryStream`]s. Its [address](MemoryAddr) is a value and not a name, so tests that
/// run in parallel cannot meet on it.
///
/// The backlog has no limit. When the last handle is dropped, the connections in it are closed and
/// new ones are refused.
///
/// ```
/// use std::io::{Read, Write};
///
/// use gmp::net::{MemoryListener, MemoryStream};
///
/// gmp::run(|| {
///     let listener = MemoryListener::new();
///     let address = listener.local_addr()?;
///     gmp::spawn(move || listener.accept()?.0.write_all(b"hello"));
///
///     let mut greeting = String::new();
///     MemoryStream::connect(&address)?.read_to_string(&mut greeting)?;
///     assert_eq!(greeting, "hello");
///     Ok::<(), std::io::Error>(())
/// })
/// .unwrap();
/// ```
#[doc(alias = "bufconn")]
pub struct MemoryListener(Handle<Listening>);

/// A client holds the backlog for a moment as it connects, so this is what closes it.
struct Listening(Arc<Backlog>);

struct Backlog {
    connections: Queue<MemoryStream>,
    stream_capacity: usize,
}

impl Socket for Listening {
    fn waiters(&self, direction: Direction) -> &Waiters {
        self.0.connections.waiters(direction)
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        gmp_core::with_switch_points("close", || self.0.connections.close_and_clear());
    }
}

impl MemoryListener {
    /// A listener whose streams have the [default capacity](MemoryStream::DEFAULT_CAPACITY).
    pub fn new() -> MemoryListener {
        MemoryListener::listen(MemoryStream::DEFAULT_CAPACITY)
    }

    /// A listener whose streams have room for `capacity` bytes in each direction.
    ///
    /// # Errors
    /// `capacity` is zero.
    pub fn with_capacity(capacity: usize) -> io::Result<MemoryListener> {
        check_capacity(capacity)?;
        Ok(MemoryListener::listen(capacity))
    }

    fn listen(stream_capacity: usize) -> MemoryListener {
        let backlog = Backlog {
            connections: Queue::new(usize::MAX),
            stream_capacity,
        };
        MemoryListener(Handle::new(Listening(Arc::new(backlog))))
    }

    /// What [`MemoryStream::connect`] takes. It does not keep the listener open.
    pub fn local_addr(&self) -> io::Result<MemoryAddr> {
        Ok(MemoryAddr(Arc::downgrade(&self.0.socket().0)))
    }

    /// Waits for a connection. The client's address is unnamed, as that of a Unix socket usually is.
    #[track_caller]
    pub fn accept(&self) -> io::Result<(MemoryStream, MemoryAddr)> {
        self.without_context().accept()
    }

    /// As [`accept`](Self::accept), for async code. Dropping the future loses no connection.
    #[track_caller]
    pub fn accept_async(&self) -> impl Future<Output = io::Result<(MemoryStream, MemoryAddr)>> {
        let attempt = || self.try_accept();
        self.0
            .retry_async(Direction::Read, "memory accept", attempt)
    }

    fn try_accept(&self) -> Option<io::Result<(MemoryStream, MemoryAddr)>> {
        let Listening(backlog) = self.0.socket();
        // The backlog is open while we borrow its listener, so there is a connection to take.
        let stream = backlog.connections.try_take(|all| all.pop_front())??;
        Some(Ok((stream, MemoryAddr::unnamed())))
    }

    /// The results of [`accept`](Self::accept), without end.
    pub fn incoming(&self) -> MemoryIncoming<'_> {
        MemoryIncoming(self)
    }

    /// Makes `accept` fail with `TimedOut` from `deadline` on, calls that already wait included.
    pub fn set_deadline(&self, deadline: Option<Instant>) {
        self.0.set_deadline(Direction::Read, deadline);
    }

    /// Another handle on this listener. It shares the mode, but not the deadline.
    pub fn try_clone(&self) -> io::Result<MemoryListener> {
        Ok(MemoryListener(self.0.duplicate()))
    }

    /// Makes `accept` fail with `WouldBlock` instead of waiting.
    pub fn set_nonblocking(&self, nonblocking: bool) -> io::Result<()> {
        self.0.set_nonblocking(nonblocking);
        Ok(())
    }

    context_methods!();
}

impl Default for MemoryListener {
    fn default() -> Self {
        MemoryListener::new()
    }
}

impl fmt::Debug for MemoryListener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryListener").finish_non_exhaustive()
    }
}

impl Cancellable<'_, MemoryListener> {
    /// As [`MemoryListener::accept`].
    #[track_caller]
    pub fn accept(&self) -> io::Result<(MemoryStream, MemoryAddr)> {
        let (handle, attempt) = (&self.socket.0, || self.socket.try_accept());
        handle.retry(self.context, Direction::Read, "memory accept", attempt)
    }
}

/// The iterator of [`MemoryListener::incoming`].
#[derive(Debug)]
#[must_use = "iterators are lazy"]
pub struct MemoryIncoming<'a>(&'a MemoryListener);

impl Iterator for MemoryIncoming<'_> {
    type Item = io::Result<MemoryStream>;

    #[track_caller]
    fn next(&mut self) -> Option<Self::Item> {
        Some(self.0.accept().map(|(stream, _)| stream))
    }
}

/// Where a [`MemoryListener`] is reached. Two are equal if they are of one listener, or both unnamed.
#[derive(Clone)]
pub struct MemoryAddr(Weak<Backlog>);

impl MemoryAddr {
    pub(super) fn unnamed() -> MemoryAddr {
        MemoryAddr(Weak::new())
    }

    /// Whether it is no listener's, but that of a client or of one end of a pair.
    pub fn is_unnamed(&self) -> bool {
        *self == MemoryAddr::unnamed()
    }

    pub(super) fn connect(&self) -> io::Result<MemoryStream> {
        let refused = || io::Error::from_raw_os_error(libc::ECONNREFUSED);
        let backlog = self.0.upgrade().ok_or_else(refused)?;
        let (client, server) = MemoryStream::connected(backlog.stream_capacity, self.clone());
        // It stays here unless it is queued, so that it is not dropped under the queue's lock.
        let mut server = Some(server);
        match backlog
            .connections
            .try_put(|all, _| all.extend(server.take()))
        {
            Some(Ok(())) => Ok(client),
            _ => Err(refused()),
        }
    }
}

impl PartialEq for MemoryAddr {
    fn eq(&self, other: &Self) -> bool {
        self.0.ptr_eq(&other.0)
    }
}

impl Eq for MemoryAddr {}

/// It shows no address in memory, which would differ from run to run.
impl fmt::Debug for MemoryAddr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.is_unnamed() {
            "unnamed"
        } else {
            "listener"
        };
        write!(f, "MemoryAddr({kind})")
    }
}
