//! TCP listeners and streams.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Read, Write};
use std::iter::FusedIterator;
use std::net::{Shutdown, SocketAddr, ToSocketAddrs};
use std::panic::Location;
use std::time::{Duration, Instant};

use gmp_netpoll::Direction;
use socket2::{Domain, SockAddr, SockRef, Socket, Type};

use super::cancellable::{BACKGROUND, Cancellable};
use super::common::{self, forward, plain_io, socket_methods, socket_traits, time_limit_methods};
use super::limits::zero_timeout;
use super::operation::Operation;
use super::source::Source;
use crate::context::Context;
use crate::time::from_now;

/// A [`std::net::TcpListener`] whose `accept` parks the goroutine.
pub struct TcpListener(Source<std::net::TcpListener>);

impl TcpListener {
    /// Listens on the first of the addresses that can be bound, with the system's largest backlog.
    /// Go's twin is `net.Listen`.
    #[doc(alias = "Listen")]
    pub fn bind<A: ToSocketAddrs>(address: A) -> io::Result<TcpListener> {
        let listener = common::try_each(address, std::net::TcpListener::bind)?;
        SockRef::from(&listener).listen(common::MAX_BACKLOG)?;
        Ok(listener.into())
    }

    /// Waits for a connection. If descriptors have run out, it fails and leaves the connection in
    /// the backlog, so pause before you try again.
    #[track_caller]
    pub fn accept(&self) -> io::Result<(TcpStream, SocketAddr)> {
        self.without_context().accept()
    }

    /// As [`accept`](Self::accept), for async code. Dropping the future loses no connection.
    #[track_caller]
    pub fn accept_async(&self) -> impl Future<Output = io::Result<(TcpStream, SocketAddr)>> {
        let accept = self.0.async_operation(Direction::Read, "tcp accept");
        accept.retry(|listener, _| accept_stream(listener))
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
        #[deprecated = "this option can only be set before the socket is bound"]
        #[allow(deprecated)]
        fn set_only_v6(only_v6: bool) -> ();
        #[deprecated = "this option can only be set before the socket is bound"]
        #[allow(deprecated)]
        fn only_v6() -> bool;
    }
}

socket_traits!(TcpListener, std::net::TcpListener);

impl Cancellable<'_, TcpListener> {
    /// As [`TcpListener::accept`].
    #[track_caller]
    pub fn accept(&self) -> io::Result<(TcpStream, SocketAddr)> {
        let accept = self
            .socket
            .0
            .operation(self.context, Direction::Read, "tcp accept");
        accept.retry(accept_stream)
    }
}

fn accept_stream(listener: &std::net::TcpListener) -> io::Result<(TcpStream, SocketAddr)> {
    let (socket, peer) = accept_nonblocking(listener)?;
    let not_tcp = || io::Error::new(ErrorKind::InvalidInput, "the listener is not a TCP socket");
    let peer = peer.as_socket().ok_or_else(not_tcp)?;
    Ok((TcpStream(Source::new_socket(socket.into())), peer))
}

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
///
/// It takes a short read to mean that the socket is empty, which holds for plain TCP. Wrap a socket
/// of another kind, or one under kernel TLS, in a [`Pollable`](super::Pollable) instead.
pub struct TcpStream(pub(super) Source<std::net::TcpStream>);

impl TcpStream {
    /// Connects to the first of the addresses that accepts. Go's twin is `net.Dial`.
    #[track_caller]
    #[doc(alias = "Dial")]
    pub fn connect<A: ToSocketAddrs>(address: A) -> io::Result<TcpStream> {
        TcpStream::connect_with_context(address, &BACKGROUND)
    }

    /// As [`connect`](Self::connect), but gives up when `context` ends. A name lookup that has
    /// begun cannot be interrupted. The stream does not keep the context. Go's twin is
    /// `Dialer.DialContext`.
    #[track_caller]
    #[doc(alias = "DialContext")]
    pub fn connect_with_context<A: ToSocketAddrs>(
        address: A,
        context: &Context,
    ) -> io::Result<TcpStream> {
        context.check()?;
        // Not `try_each`, whose closure would hide our caller from a dump.
        let mut last_error = None;
        for address in common::resolve(address)? {
            match TcpStream::connect_by(address, None, context) {
                Ok(stream) => return Ok(stream),
                Err(error) => last_error = Some(error),
            }
        }
        Err(last_error.unwrap_or_else(common::no_addresses))
    }

    /// As [`connect`](Self::connect), for async code. A name is looked up in the first poll, as an
    /// announced call. In a task of gmp's that holds up no other; elsewhere it blocks the thread.
    #[track_caller]
    pub fn connect_async<A: ToSocketAddrs>(
        address: A,
    ) -> impl Future<Output = io::Result<TcpStream>> {
        let place = Location::caller();
        let connect = move |address| async move {
            let stream = TcpStream::begin_connect(address)?;
            let connect = stream.0.async_operation(Direction::Write, "tcp connect");
            connect.at(place).retry(|s, _| check_connected(s)).await?;
            Ok(stream)
        };
        async move {
            let (addresses, mut last_error) = (Vec::from_iter(common::resolve(address)?), None);
            for address in addresses {
                match connect(address).await {
                    Ok(stream) => return Ok(stream),
                    Err(error) => last_error = Some(error),
                }
            }
            Err(last_error.unwrap_or_else(common::no_addresses))
        }
    }

    /// Connects, or fails with `TimedOut`. A timeout of zero is refused. Go's twin is
    /// `net.DialTimeout`.
    #[track_caller]
    #[doc(alias = "DialTimeout")]
    pub fn connect_timeout(address: &SocketAddr, timeout: Duration) -> io::Result<TcpStream> {
        if timeout.is_zero() {
            return Err(zero_timeout());
        }
        TcpStream::connect_by(*address, Some(from_now(timeout)), &BACKGROUND)
    }

    #[track_caller]
    fn connect_by(
        address: SocketAddr,
        expiry: Option<Instant>,
        context: &Context,
    ) -> io::Result<TcpStream> {
        context.check()?;
        let stream = TcpStream::begin_connect(address)?;
        let connect = stream.0.operation(context, Direction::Write, "tcp connect");
        match connect.finish_connect(expiry, check_connected) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                Err(io::Error::new(ErrorKind::TimedOut, "connection timed out"))
            }
            result => result.map(|()| stream),
        }
    }

    fn begin_connect(address: SocketAddr) -> io::Result<TcpStream> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_nonblocking(true)?;
        // A non-blocking connect only starts the handshake, which goes on even after a signal. The
        // socket becomes writable when it ends, whether it has succeeded or not.
        if let Err(error) = socket.connect(&address.into())
            && !matches!(error.raw_os_error(), Some(libc::EINPROGRESS | libc::EINTR))
        {
            return Err(error);
        }
        Ok(TcpStream(Source::new_socket(socket.into())))
    }

    /// Waits for data, and copies it without consuming it.
    #[track_caller]
    pub fn peek(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.without_context().peek(buffer)
    }

    /// Sets `TCP_QUICKACK`, as std's `TcpStreamExt` does, which no other crate may implement.
    #[cfg(target_os = "linux")]
    pub fn set_quickack(&self, quickack: bool) -> io::Result<()> {
        std::os::linux::net::TcpStreamExt::set_quickack(self.0.io(), quickack)
    }

    /// Whether `TCP_QUICKACK` is set.
    #[cfg(target_os = "linux")]
    pub fn quickack(&self) -> io::Result<bool> {
        std::os::linux::net::TcpStreamExt::quickack(self.0.io())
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
plain_io!(TcpStream, &TcpStream);

/// A wake-up may be spurious, so only a peer or an error shows that a connect has ended.
fn check_connected(stream: &std::net::TcpStream) -> io::Result<()> {
    match stream.peer_addr() {
        Ok(_) => Ok(()),
        Err(_) => Err(stream.take_error()?.unwrap_or(ErrorKind::WouldBlock.into())),
    }
}

impl Cancellable<'_, TcpStream> {
    /// As [`TcpStream::peek`].
    #[track_caller]
    pub fn peek(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.reading().retry(|s| s.peek(buffer))
    }

    fn reading(&self) -> Operation<'_, std::net::TcpStream> {
        self.socket
            .0
            .operation(self.context, Direction::Read, "tcp read")
    }

    fn writing(&self) -> Operation<'_, std::net::TcpStream> {
        self.socket
            .0
            .operation(self.context, Direction::Write, "tcp write")
    }
}

impl Read for Cancellable<'_, TcpStream> {
    #[track_caller]
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.reading()
            .read_tcp(buffer.len(), |mut s| s.read(buffer))
    }

    #[track_caller]
    fn read_vectored(&mut self, buffers: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        self.reading().retry(|mut s| s.read_vectored(buffers))
    }
}

impl Write for Cancellable<'_, TcpStream> {
    #[track_caller]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writing().retry(|s| common::send(s, bytes))
    }

    #[track_caller]
    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.writing().retry(|s| common::send_vectored(s, slices))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
