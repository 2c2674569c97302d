//! Unix domain listeners and streams.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Read, Write};
use std::os::unix::net::{self as std_net, SocketAddr};
use std::panic::Location;
use std::path::Path;
use std::time::Instant;

use gmp_netpoll::Direction;
use socket2::{Domain, SockAddr, SockRef, Socket, Type};

use crate::context::Context;
use crate::net::cancellable::{BACKGROUND, Cancellable};
use crate::net::common::{
    self, forward, plain_io, shutdown_method, socket_methods, socket_traits, time_limit_methods,
};
use crate::net::operation::{Operation, Waiting};
use crate::net::source::Source;

/// A [`std::os::unix::net::UnixListener`] whose `accept` parks the goroutine.
pub struct UnixListener(Source<std_net::UnixListener>);

impl UnixListener {
    /// Listens at `path`, with the system's largest backlog.
    pub fn bind<P: AsRef<Path>>(path: P) -> io::Result<UnixListener> {
        UnixListener::bind_addr(&SocketAddr::from_pathname(path)?)
    }

    /// Listens at `address`, with the system's largest backlog.
    pub fn bind_addr(address: &SocketAddr) -> io::Result<UnixListener> {
        let listener = gmp_core::syscall(|| std_net::UnixListener::bind_addr(address))?;
        SockRef::from(&listener).listen(common::MAX_BACKLOG)?;
        Ok(listener.into())
    }

    /// Waits for a connection.
    #[track_caller]
    pub fn accept(&self) -> io::Result<(UnixStream, SocketAddr)> {
        self.without_context().accept()
    }

    /// As [`accept`](Self::accept), for async code. Dropping the future loses no connection.
    #[track_caller]
    pub fn accept_async(&self) -> impl Future<Output = io::Result<(UnixStream, SocketAddr)>> {
        let accept = self.0.async_operation(Direction::Read, "unix accept");
        accept.retry_until_shutdown(accept_stream, not_listening)
    }

    /// The results of [`accept`](Self::accept), without end.
    pub fn incoming(&self) -> UnixIncoming<'_> {
        UnixIncoming(self)
    }

    /// Makes `accept` fail with `TimedOut` from `deadline` on, calls that already wait included.
    pub fn set_deadline(&self, deadline: Option<Instant>) {
        self.0.set_deadline(Direction::Read, deadline);
    }

    socket_methods!();
    forward! { std::os::unix::net::UnixListener:
        fn local_addr() -> SocketAddr;
    }
}

socket_traits!(UnixListener, std_net::UnixListener);

impl Cancellable<'_, UnixListener> {
    /// As [`UnixListener::accept`].
    #[track_caller]
    pub fn accept(&self) -> io::Result<(UnixStream, SocketAddr)> {
        let accept = self
            .socket
            .0
            .operation(self.context, Direction::Read, "unix accept");
        accept.retry_until_shutdown(accept_stream, not_listening)
    }
}

fn accept_stream(listener: &std_net::UnixListener) -> io::Result<(UnixStream, SocketAddr)> {
    let (stream, peer) = listener.accept()?;
    stream.set_nonblocking(true)?;
    Ok((UnixStream(Source::new_socket(stream)), peer))
}

fn not_listening<R>() -> io::Result<R> {
    Err(io::Error::from_raw_os_error(libc::EINVAL))
}

/// The iterator of [`UnixListener::incoming`].
#[derive(Debug)]
#[must_use = "iterators are lazy"]
pub struct UnixIncoming<'a>(&'a UnixListener);

impl Iterator for UnixIncoming<'_> {
    type Item = io::Result<UnixStream>;

    #[track_caller]
    fn next(&mut self) -> Option<Self::Item> {
        Some(self.0.accept().map(|(stream, _)| stream))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (usize::MAX, None)
    }
}

impl<'a> IntoIterator for &'a UnixListener {
    type Item = io::Result<UnixStream>;
    type IntoIter = UnixIncoming<'a>;

    fn into_iter(self) -> UnixIncoming<'a> {
        self.incoming()
    }
}

/// A [`std::os::unix::net::UnixStream`] whose waits park the goroutine.
pub struct UnixStream(pub(in crate::net) Source<std_net::UnixStream>);

impl UnixStream {
    /// Connects to the listener at `path`.
    #[track_caller]
    pub fn connect<P: AsRef<Path>>(path: P) -> io::Result<UnixStream> {
        UnixStream::connect_addr(&SocketAddr::from_pathname(path)?)
    }

    /// Connects to the listener at `address`.
    #[track_caller]
    pub fn connect_addr(address: &SocketAddr) -> io::Result<UnixStream> {
        UnixStream::connect_addr_with_context(address, &BACKGROUND)
    }

    /// As [`connect`](Self::connect), but gives up when `context` ends.
    #[track_caller]
    pub fn connect_with_context<P: AsRef<Path>>(
        path: P,
        context: &Context,
    ) -> io::Result<UnixStream> {
        UnixStream::connect_addr_with_context(&SocketAddr::from_pathname(path)?, context)
    }

    /// As [`connect_addr`](Self::connect_addr), but gives up when `context` ends.
    #[track_caller]
    pub fn connect_addr_with_context(
        address: &SocketAddr,
        context: &Context,
    ) -> io::Result<UnixStream> {
        let (address, stream) = (to_raw_address(address)?, UnixStream::unconnected()?);
        // Linux reports `WouldBlock` when the backlog is full, and sends no edge when there is room.
        let connect = stream
            .0
            .operation(context, Direction::Write, "unix connect");
        let connect = connect.waiting(Waiting::Backoff);
        connect.retry(|s| gmp_core::syscall(|| SockRef::from(s).connect(&address)))?;
        Ok(stream)
    }

    /// As [`connect`](Self::connect), for async code.
    #[track_caller]
    pub fn connect_async<P: AsRef<Path>>(path: P) -> impl Future<Output = io::Result<UnixStream>> {
        let address = SocketAddr::from_pathname(path).and_then(|address| to_raw_address(&address));
        UnixStream::connect_raw_async(address, Location::caller())
    }

    /// As [`connect_addr`](Self::connect_addr), for async code.
    #[track_caller]
    pub fn connect_addr_async(
        address: &SocketAddr,
    ) -> impl Future<Output = io::Result<UnixStream>> {
        UnixStream::connect_raw_async(to_raw_address(address), Location::caller())
    }

    async fn connect_raw_async(
        address: io::Result<SockAddr>,
        place: &'static Location<'static>,
    ) -> io::Result<UnixStream> {
        let (address, stream) = (address?, UnixStream::unconnected()?);
        // As above, only trying again tells whether the backlog has room.
        let connect = stream.0.async_operation(Direction::Write, "unix connect");
        let call = |s: &_| gmp_core::syscall(|| SockRef::from(s).connect(&address));
        connect.at(place).retry_after_pauses(call).await?;
        Ok(stream)
    }

    fn unconnected() -> io::Result<UnixStream> {
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        socket.set_nonblocking(true)?;
        Ok(UnixStream(Source::new_socket(socket.into())))
    }

    /// Two streams that are connected to each other.
    pub fn pair() -> io::Result<(UnixStream, UnixStream)> {
        let (first, second) = std_net::UnixStream::pair()?;
        Ok((first.into(), second.into()))
    }

    socket_methods!();
    time_limit_methods!();
    shutdown_method!();
    forward! { std::os::unix::net::UnixStream:
        fn local_addr() -> SocketAddr;
        fn peer_addr() -> SocketAddr;
    }
}

socket_traits!(UnixStream, std_net::UnixStream);
plain_io!(UnixStream, &UnixStream);

fn to_raw_address(address: &SocketAddr) -> io::Result<SockAddr> {
    #[cfg(target_os = "linux")]
    if let Some(name) = std::os::linux::net::SocketAddrExt::as_abstract_name(address) {
        use std::os::unix::ffi::OsStringExt;
        return SockAddr::unix(std::ffi::OsString::from_vec([&[0], name].concat()));
    }
    let unnamed = || io::Error::new(ErrorKind::InvalidInput, "the address has no name");
    SockAddr::unix(address.as_pathname().ok_or_else(unnamed)?)
}

impl Cancellable<'_, UnixStream> {
    fn reading(&self) -> Operation<'_, std_net::UnixStream> {
        self.socket
            .0
            .operation(self.context, Direction::Read, "unix read")
    }

    fn writing(&self) -> Operation<'_, std_net::UnixStream> {
        self.socket
            .0
            .operation(self.context, Direction::Write, "unix write")
    }
}

impl Read for Cancellable<'_, UnixStream> {
    #[track_caller]
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.reading().retry(|mut s| s.read(buffer))
    }

    #[track_caller]
    fn read_vectored(&mut self, buffers: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        self.reading().retry(|mut s| s.read_vectored(buffers))
    }
}

impl Write for Cancellable<'_, UnixStream> {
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
