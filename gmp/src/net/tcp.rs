//! TCP listeners and streams.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Read, Write};
use std::iter::FusedIterator;
use std::net::{Shutdown, SocketAddr, ToSocketAddrs};
use std::time::{Duration, Instant};

use gmp_netpoll::Direction;
use socket2::{Domain, SockAddr, SockRef, Socket, Type};

use super::common::{
    self, forward, io_by_reference, socket_methods, socket_traits, time_limit_methods,
};
use super::source::{Source, from_now, zero_timeout};

/// A [`std::net::TcpListener`] whose `accept` parks the goroutine.
pub struct TcpListener(Source<std::net::TcpListener>);

impl TcpListener {
    /// Listens on the first of the addresses that can be bound, with the system's largest backlog.
    pub fn bind<A: ToSocketAddrs>(address: A) -> io::Result<TcpListener> {
        let listener = common::try_each(address, std::net::TcpListener::bind)?;
        SockRef::from(&listener).listen(common::MAX_BACKLOG)?;
        Ok(listener.into())
    }

    /// Waits for a connection. If descriptors have run out, it fails and leaves the connection in
    /// the backlog, so pause before you try again.
    #[track_caller]
    pub fn accept(&self) -> io::Result<(TcpStream, SocketAddr)> {
        let (socket, peer) = self
            .0
            .retry(Direction::Read, "tcp accept", accept_nonblocking)?;
        let not_tcp =
            || io::Error::new(ErrorKind::InvalidInput, "the listener is not a TCP socket");
        let peer = peer.as_socket().ok_or_else(not_tcp)?;
        Ok((TcpStream(Source::new(socket.into())), peer))
    }

    /// The results of [`accept`](Self::accept), without end.
    pub fn incoming(&self) -> Incoming<'_> {
        Incoming(self)
    }

    /// Makes `accept` fail with `TimedOut` from `deadline` on, calls that already wait included.
    pub fn set_deadline(&self, deadline: Option<Instant>) {
        self.0.set_deadline(Direction::Read, deadline);
    }

    socket_methods!();
    forward! { std::net::TcpListener:
        fn local_addr() -> SocketAddr;
        fn set_ttl(ttl: u32) -> ();
        fn ttl() -> u32;
    }
}

socket_traits!(TcpListener, std::net::TcpListener);

#[cfg(target_os = "linux")]
fn accept_nonblocking(listener: &std::net::TcpListener) -> io::Result<(Socket, SockAddr)> {
    SockRef::from(listener).accept4(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK)
}

#[cfg(not(target_os = "linux"))]
fn accept_nonblocking(listener: &std::net::TcpListener) -> io::Result<(Socket, SockAddr)> {
    let (socket, peer) = SockRef::from(listener).accept()?;
    socket.set_nonblocking(true)?;
    Ok((socket, peer))
}

/// The iterator of [`TcpListener::incoming`].
#[derive(Debug)]
#[must_use = "iterators are lazy"]
pub struct Incoming<'a>(&'a TcpListener);

impl Iterator for Incoming<'_> {
    type Item = io::Result<TcpStream>;

    #[track_caller]
    fn next(&mut self) -> Option<Self::Item> {
        Some(self.0.accept().map(|(stream, _)| stream))
    }
}

impl FusedIterator for Incoming<'_> {}

/// A [`std::net::TcpStream`] whose waits park the goroutine.
pub struct TcpStream(Source<std::net::TcpStream>);

impl TcpStream {
    /// Connects to the first of the addresses that accepts.
    pub fn connect<A: ToSocketAddrs>(address: A) -> io::Result<TcpStream> {
        common::try_each(address, |address| TcpStream::connect_by(address, None))
    }

    /// Connects, or fails with `TimedOut`. A timeout of zero is refused.
    #[track_caller]
    pub fn connect_timeout(address: &SocketAddr, timeout: Duration) -> io::Result<TcpStream> {
        if timeout.is_zero() {
            return Err(zero_timeout());
        }
        TcpStream::connect_by(*address, from_now(timeout))
    }

    #[track_caller]
    fn connect_by(address: SocketAddr, deadline: Option<Instant>) -> io::Result<TcpStream> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_nonblocking(true)?;
        if let Err(error) = socket.connect(&address.into())
            && !matches!(error.raw_os_error(), Some(libc::EINPROGRESS | libc::EINTR))
        {
            return Err(error);
        }
        let stream = TcpStream(Source::new(socket.into()));
        stream.set_write_deadline(deadline);
        stream
            .0
            .retry(Direction::Write, "tcp connect", check_connected)?;
        stream.set_write_deadline(None);
        Ok(stream)
    }

    /// Waits for data, and copies it without consuming it.
    #[track_caller]
    pub fn peek(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0
            .retry(Direction::Read, "tcp read", |s| s.peek(buffer))
    }

    socket_methods!();
    time_limit_methods!();
    forward! { std::net::TcpStream:
        fn local_addr() -> SocketAddr;
        fn peer_addr() -> SocketAddr;
        fn shutdown(how: Shutdown) -> ();
        fn set_nodelay(nodelay: bool) -> ();
        fn nodelay() -> bool;
        fn set_ttl(ttl: u32) -> ();
        fn ttl() -> u32;
    }
}

socket_traits!(TcpStream, std::net::TcpStream);
io_by_reference!(TcpStream);

/// A wake-up may be spurious, so only a peer or an error shows that a connect has ended.
fn check_connected(stream: &std::net::TcpStream) -> io::Result<()> {
    match stream.peer_addr() {
        Ok(_) => Ok(()),
        Err(_) => Err(stream.take_error()?.unwrap_or(ErrorKind::WouldBlock.into())),
    }
}

impl Read for &TcpStream {
    #[track_caller]
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read_tcp(buffer.len(), |mut s| s.read(buffer))
    }

    #[track_caller]
    fn read_vectored(&mut self, buffers: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        self.0.retry(Direction::Read, "tcp read", |mut s| {
            s.read_vectored(buffers)
        })
    }
}

impl Write for &TcpStream {
    #[track_caller]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0
            .retry(Direction::Write, "tcp write", |s| common::send(s, bytes))
    }

    #[track_caller]
    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.0.retry(Direction::Write, "tcp write", |s| {
            common::send_vectored(s, slices)
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
