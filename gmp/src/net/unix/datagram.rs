//! Unix domain datagram sockets.

use std::io;
use std::os::unix::net::{self as std_net, SocketAddr};
use std::path::Path;

use gmp_netpoll::Direction::{Read, Write};

use crate::net::Cancellable;
use crate::net::common::{
    self, forward, shutdown_method, socket_methods, socket_traits, time_limit_methods,
};
use crate::net::operation::{Operation, Waiting};
use crate::net::source::Source;

/// A [`std::os::unix::net::UnixDatagram`] whose waits park the goroutine.
pub struct UnixDatagram(Source<std_net::UnixDatagram>);

impl UnixDatagram {
    /// Opens a socket at `path`.
    pub fn bind<P: AsRef<Path>>(path: P) -> io::Result<UnixDatagram> {
        UnixDatagram::bind_addr(&SocketAddr::from_pathname(path)?)
    }

    /// Opens a socket at `address`.
    pub fn bind_addr(address: &SocketAddr) -> io::Result<UnixDatagram> {
        gmp_core::syscall(|| std_net::UnixDatagram::bind_addr(address)).map(UnixDatagram::from)
    }

    /// Opens a socket that has no address.
    pub fn unbound() -> io::Result<UnixDatagram> {
        std_net::UnixDatagram::unbound().map(UnixDatagram::from)
    }

    /// Two sockets that are connected to each other.
    pub fn pair() -> io::Result<(UnixDatagram, UnixDatagram)> {
        let (first, second) = std_net::UnixDatagram::pair()?;
        Ok((first.into(), second.into()))
    }

    /// Chooses the socket at `path` as the peer of [`send`](Self::send) and [`recv`](Self::recv).
    pub fn connect<P: AsRef<Path>>(&self, path: P) -> io::Result<()> {
        self.connect_addr(&SocketAddr::from_pathname(path)?)
    }

    /// As [`connect`](Self::connect), with an address.
    pub fn connect_addr(&self, address: &SocketAddr) -> io::Result<()> {
        gmp_core::syscall(|| self.0.io().connect_addr(address))
    }

    /// Sends a datagram to the connected peer.
    #[track_caller]
    pub fn send(&self, bytes: &[u8]) -> io::Result<usize> {
        self.without_context().send(bytes)
    }

    /// Sends a datagram to the socket at `path`.
    ///
    /// The kernel does not report when that socket's full queue has room again, so this tries again
    /// after pauses of up to 50 ms. A [connected](Self::connect) socket's `send` has no such delay.
    #[track_caller]
    pub fn send_to<P: AsRef<Path>>(&self, bytes: &[u8], path: P) -> io::Result<usize> {
        self.without_context().send_to(bytes, path)
    }

    /// As [`send_to`](Self::send_to), with an address.
    #[track_caller]
    pub fn send_to_addr(&self, bytes: &[u8], address: &SocketAddr) -> io::Result<usize> {
        self.without_context().send_to_addr(bytes, address)
    }

    /// Waits for a datagram. What does not fit in `buffer` is dropped.
    #[track_caller]
    pub fn recv(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.without_context().recv(buffer)
    }

    /// As [`recv`](Self::recv), and tells the sender.
    #[track_caller]
    pub fn recv_from(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        self.without_context().recv_from(buffer)
    }

    /// As [`send`](Self::send), for async code.
    #[track_caller]
    pub fn send_async(&self, bytes: &[u8]) -> impl Future<Output = io::Result<usize>> {
        let send = self.0.async_operation(Write, "unix send");
        send.retry(|s, _| common::send(s, bytes))
    }

    /// As [`send_to`](Self::send_to), for async code.
    #[track_caller]
    pub fn send_to_async<P: AsRef<Path>>(
        &self,
        bytes: &[u8],
        path: P,
    ) -> impl Future<Output = io::Result<usize>> {
        let address = SocketAddr::from_pathname(path);
        let send = self.0.async_operation(Write, "unix send");
        async move {
            let address = address?;
            send.retry_after_pauses(|s| s.send_to_addr(bytes, &address))
                .await
        }
    }

    /// As [`send_to_addr`](Self::send_to_addr), for async code.
    #[track_caller]
    pub fn send_to_addr_async(
        &self,
        bytes: &[u8],
        address: &SocketAddr,
    ) -> impl Future<Output = io::Result<usize>> {
        let send = self.0.async_operation(Write, "unix send");
        send.retry_after_pauses(|s| s.send_to_addr(bytes, address))
    }

    /// As [`recv`](Self::recv), for async code. Dropping the future loses no datagram.
    #[track_caller]
    pub fn recv_async(&self, buffer: &mut [u8]) -> impl Future<Output = io::Result<usize>> {
        let receive = self.0.async_operation(Read, "unix receive");
        receive.retry_until_shutdown(|s| s.recv(buffer), || Ok(0))
    }

    /// As [`recv_from`](Self::recv_from), for async code. Dropping the future loses no datagram.
    #[track_caller]
    pub fn recv_from_async(
        &self,
        buffer: &mut [u8],
    ) -> impl Future<Output = io::Result<(usize, SocketAddr)>> {
        let receive = self.0.async_operation(Read, "unix receive");
        receive.retry_until_shutdown(|s| s.recv_from(buffer), from_nobody)
    }

    socket_methods!();
    time_limit_methods!();
    shutdown_method!();
    forward! { std::os::unix::net::UnixDatagram:
        fn local_addr() -> SocketAddr;
        fn peer_addr() -> SocketAddr;
    }
}

socket_traits!(UnixDatagram, std_net::UnixDatagram);

impl Cancellable<'_, UnixDatagram> {
    /// As [`UnixDatagram::send`].
    #[track_caller]
    pub fn send(&self, bytes: &[u8]) -> io::Result<usize> {
        self.sending().retry(|s| common::send(s, bytes))
    }

    /// As [`UnixDatagram::send_to`].
    #[track_caller]
    pub fn send_to<P: AsRef<Path>>(&self, bytes: &[u8], path: P) -> io::Result<usize> {
        self.send_to_addr(bytes, &SocketAddr::from_pathname(path)?)
    }

    /// As [`UnixDatagram::send_to_addr`].
    #[track_caller]
    pub fn send_to_addr(&self, bytes: &[u8], address: &SocketAddr) -> io::Result<usize> {
        // The poller would be worse than useless here. Each send that a full receiver refuses
        // frees its buffer, which is an edge on our own socket, so the goroutine would spin.
        let send = self.sending().waiting(Waiting::Backoff);
        send.retry(|s| s.send_to_addr(bytes, address))
    }

    /// As [`UnixDatagram::recv`].
    #[track_caller]
    pub fn recv(&self, buffer: &mut [u8]) -> io::Result<usize> {
        let receive = self.receiving();
        receive.retry_until_shutdown(|s| s.recv(buffer), || Ok(0))
    }

    /// As [`UnixDatagram::recv_from`].
    #[track_caller]
    pub fn recv_from(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        let receive = self.receiving();
        receive.retry_until_shutdown(|s| s.recv_from(buffer), from_nobody)
    }

    fn sending(&self) -> Operation<'_, std_net::UnixDatagram> {
        self.socket.0.operation(self.context, Write, "unix send")
    }

    fn receiving(&self) -> Operation<'_, std_net::UnixDatagram> {
        self.socket.0.operation(self.context, Read, "unix receive")
    }
}

/// The result of a receive that a shutdown ends. The empty path makes an unnamed address.
fn from_nobody() -> io::Result<(usize, SocketAddr)> {
    Ok((0, SocketAddr::from_pathname("")?))
}
