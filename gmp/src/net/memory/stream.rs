//! A connection: a queue of bytes for each direction.

use std::collections::VecDeque;
use std::fmt;
use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Read, Write};
use std::net::Shutdown;
use std::sync::Arc;
#[cfg(feature = "futures-io")]
use std::task::{Context, Poll};

use gmp_core::with_switch_points;
use gmp_netpoll::Direction;

use super::handle::{Handle, Socket};
use super::listener::MemoryAddr;
use super::queue::{Closed, Queue, Waiters};
use crate::net::cancellable::Cancellable;
use crate::net::common::{context_methods, plain_io, time_limit_methods};

/// One end of a connection that lives in memory. It stands in for a socket in a test, or joins two
/// parts of a program that speak through `Read` and `Write`.
///
/// It has the methods of a [`UnixStream`](crate::net::UnixStream), with the same
/// [timeouts and deadlines](crate::net#timeouts-and-deadlines), and works on goroutines and plain
/// threads. The kernel has no part in it, so the same calls in the same order give the same results.
///
/// | call | waits | transfers | once that direction is shut down, or the peer is dropped |
/// |---|---|---|---|
/// | read | while the buffer is empty | all that is there and fits | returns what is left, and then 0 |
/// | write | while the buffer is full | all that there is room for | fails with `BrokenPipe` |
///
/// A connection is never reset, not even by an end that is dropped with bytes unread.
///
/// ```
/// use std::io::{Read, Write};
///
/// use gmp::net::MemoryStream;
///
/// gmp::run(|| {
///     let (mut near, mut far) = MemoryStream::pair_with_capacity(2)?;
///     gmp::spawn(move || far.write_all(b"hello"));
///
///     let mut greeting = String::new();
///     near.read_to_string(&mut greeting)?;
///     assert_eq!(greeting, "hello");
///     Ok::<(), std::io::Error>(())
/// })
/// .unwrap();
/// ```
#[doc(alias = "Pipe", alias = "duplex")]
pub struct MemoryStream(Handle<End>);

struct End {
    incoming: Arc<Queue<u8>>,
    outgoing: Arc<Queue<u8>>,
    local: MemoryAddr,
    peer: MemoryAddr,
}

impl Socket for End {
    fn waiters(&self, direction: Direction) -> &Waiters {
        match direction {
            Direction::Read => self.incoming.waiters(direction),
            _ => self.outgoing.waiters(direction),
        }
    }
}

impl End {
    /// Whether a write of `slices` has nothing to do, and so must not wait.
    fn is_empty_write(&self, slices: &[IoSlice<'_>]) -> bool {
        slices.iter().all(|slice| slice.is_empty()) && !self.outgoing.is_closed()
    }

    /// Writes all that there is room for, unless there is none.
    fn try_write(&self, slices: &[IoSlice<'_>]) -> Option<io::Result<usize>> {
        let put = |bytes: &mut VecDeque<u8>, room: usize| {
            slices.iter().fold(0, |total, slice| {
                let len = slice.len().min(room - total);
                bytes.extend(&slice[..len]);
                total + len
            })
        };
        let broken_pipe = |Closed| io::Error::from_raw_os_error(libc::EPIPE);
        Some(self.outgoing.try_put(put)?.map_err(broken_pipe))
    }
}

fn take_into(bytes: &mut VecDeque<u8>, buffers: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
    let mut total = 0;
    for buffer in buffers {
        // The deque's own `read` would stop where its storage wraps round.
        let len = buffer.len().min(bytes.len());
        bytes.read_exact(&mut buffer[..len])?;
        total += len;
    }
    Ok(total)
}

impl Drop for End {
    fn drop(&mut self) {
        // In this order, a peer that has read to the end cannot write any more.
        with_switch_points("close", || {
            self.incoming.close_and_clear();
            self.outgoing.close();
        });
    }
}

impl MemoryStream {
    /// The bytes that each direction holds, unless a capacity is given. Memory is taken as they come.
    pub const DEFAULT_CAPACITY: usize = 64 << 10;

    /// Two streams that are connected to each other. Unlike a socket's, this call never fails.
    pub fn pair() -> io::Result<(MemoryStream, MemoryStream)> {
        MemoryStream::pair_with_capacity(MemoryStream::DEFAULT_CAPACITY)
    }

    /// As [`pair`](Self::pair), with room for `capacity` bytes in each direction. A small one
    /// brings out short reads and writes, and peers that both write before they read.
    ///
    /// # Errors
    /// `capacity` is zero.
    pub fn pair_with_capacity(capacity: usize) -> io::Result<(MemoryStream, MemoryStream)> {
        check_capacity(capacity)?;
        Ok(MemoryStream::connected(capacity, MemoryAddr::unnamed()))
    }

    /// The client's end, and then that of the server at `server`.
    pub(super) fn connected(capacity: usize, server: MemoryAddr) -> (MemoryStream, MemoryStream) {
        let [requests, replies] = [(); 2].map(|()| Arc::new(Queue::new(capacity)));
        let client = End {
            incoming: replies.clone(),
            outgoing: requests.clone(),
            local: MemoryAddr::unnamed(),
            peer: server.clone(),
        };
        let server = End {
            incoming: requests,
            outgoing: replies,
            local: server,
            peer: MemoryAddr::unnamed(),
        };
        (Self(Handle::new(client)), Self(Handle::new(server)))
    }

    /// Connects to the listener at `address`. It does not wait for that to accept.
    ///
    /// # Errors
    /// `ConnectionRefused`, if the listener has been dropped or the address is no listener's.
    #[track_caller]
    pub fn connect(address: &MemoryAddr) -> io::Result<MemoryStream> {
        with_switch_points("connect", || address.connect())
    }

    /// Another handle on this end, which stays open until all are dropped. The new handle shares
    /// timeouts and mode, but not deadlines.
    pub fn try_clone(&self) -> io::Result<MemoryStream> {
        Ok(MemoryStream(self.0.duplicate()))
    }

    /// Makes calls fail with `WouldBlock` instead of waiting.
    pub fn set_nonblocking(&self, nonblocking: bool) -> io::Result<()> {
        self.0.set_nonblocking(nonblocking);
        Ok(())
    }

    /// Ends reading, writing or both, for every handle of this end and the calls that wait.
    #[track_caller]
    pub fn shutdown(&self, how: Shutdown) -> io::Result<()> {
        with_switch_points("shutdown", || {
            if how != Shutdown::Write {
                self.0.socket().incoming.close();
            }
            if how != Shutdown::Read {
                self.0.socket().outgoing.close();
            }
        });
        Ok(())
    }

    /// As a read, but leaves the bytes for the next.
    #[track_caller]
    pub fn peek(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.without_context().peek(buffer)
    }

    /// The listener's address on an end that was accepted, and an unnamed one on any other.
    pub fn local_addr(&self) -> io::Result<MemoryAddr> {
        Ok(self.0.socket().local.clone())
    }

    /// The [`local_addr`](Self::local_addr) of the other end.
    pub fn peer_addr(&self) -> io::Result<MemoryAddr> {
        Ok(self.0.socket().peer.clone())
    }

    time_limit_methods!();
    context_methods!();
}

plain_io!(MemoryStream, &MemoryStream);

impl fmt::Debug for MemoryStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryStream")
            .field("capacity", &self.0.socket().incoming.capacity())
            .finish_non_exhaustive()
    }
}

pub(super) fn check_capacity(capacity: usize) -> io::Result<()> {
    if capacity == 0 {
        let why = "an in-memory stream needs a capacity of at least one byte";
        return Err(io::Error::new(ErrorKind::InvalidInput, why));
    }
    Ok(())
}

impl Cancellable<'_, MemoryStream> {
    /// As [`MemoryStream::peek`].
    #[track_caller]
    pub fn peek(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.receive(buffer.is_empty(), |bytes| {
            (&*bytes.make_contiguous()).read(buffer)
        })
    }

    /// A call with no room for a byte does not wait for one.
    #[track_caller]
    fn receive(
        &self,
        has_no_room: bool,
        mut take: impl FnMut(&mut VecDeque<u8>) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let handle = &self.socket.0;
        if has_no_room {
            return handle.check(self.context, Direction::Read).map(|()| 0);
        }
        let attempt = || handle.socket().incoming.try_take(&mut take);
        handle.retry(self.context, Direction::Read, "memory read", attempt)
    }
}

impl Read for Cancellable<'_, MemoryStream> {
    #[track_caller]
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.read_vectored(&mut [IoSliceMut::new(buffer)])
    }

    #[track_caller]
    fn read_vectored(&mut self, buffers: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        let has_no_room = buffers.iter().all(|buffer| buffer.is_empty());
        self.receive(has_no_room, |bytes| take_into(bytes, buffers))
    }
}

impl Write for Cancellable<'_, MemoryStream> {
    #[track_caller]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    #[track_caller]
    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let handle = &self.socket.0;
        if handle.socket().is_empty_write(slices) {
            return handle.check(self.context, Direction::Write).map(|()| 0);
        }
        let attempt = || handle.socket().try_write(slices);
        handle.retry(self.context, Direction::Write, "memory write", attempt)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(feature = "futures-io")]
impl MemoryStream {
    #[track_caller]
    pub(in crate::net) fn poll_take(
        &self,
        context: &mut Context<'_>,
        buffers: &mut [IoSliceMut<'_>],
    ) -> Poll<io::Result<usize>> {
        let incoming = &self.0.socket().incoming;
        self.0.poll(context, Direction::Read, "memory read", || {
            if buffers.iter().all(|buffer| buffer.is_empty()) {
                return Some(Ok(0));
            }
            incoming.try_take(|bytes| take_into(bytes, buffers))
        })
    }

    #[track_caller]
    pub(in crate::net) fn poll_put(
        &self,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let end = self.0.socket();
        self.0.poll(context, Direction::Write, "memory write", || {
            if end.is_empty_write(slices) {
                return Some(Ok(0));
            }
            end.try_write(slices)
        })
    }
}
