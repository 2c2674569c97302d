//! UDP sockets.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};

use gmp_netpoll::Direction::{Read, Write};

use super::Cancellable;
use super::common::{self, forward, socket_methods, socket_traits, time_limit_methods};
use super::operation::Operation;
use super::source::Source;

/// A [`std::net::UdpSocket`] whose waits park the goroutine.
pub struct UdpSocket(Source<std::net::UdpSocket>);

impl UdpSocket {
    /// Opens a socket on the first of the addresses that can be bound. Go's twin is
    /// `net.ListenPacket`.
    #[doc(alias = "ListenPacket")]
    pub fn bind<A: ToSocketAddrs>(address: A) -> io::Result<UdpSocket> {
        common::try_each(address, std::net::UdpSocket::bind).map(UdpSocket::from)
    }

    /// Chooses the peer of [`send`](Self::send) and [`recv`](Self::recv).
    pub fn connect<A: ToSocketAddrs>(&self, address: A) -> io::Result<()> {
        common::try_each(address, |address| self.0.io().connect(address))
    }

    /// Sends a datagram to the connected peer.
    #[track_caller]
    pub fn send(&self, bytes: &[u8]) -> io::Result<usize> {
        self.without_context().send(bytes)
    }

    /// Sends a datagram to the first of the addresses.
    #[track_caller]
    pub fn send_to<A: ToSocketAddrs>(&self, bytes: &[u8], address: A) -> io::Result<usize> {
        self.without_context().send_to(bytes, address)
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
        let send = self.0.async_operation(Write, "udp send");
        send.retry(|socket, _| socket.send(bytes))
    }

    /// As [`send_to`](Self::send_to), for async code.
    #[track_caller]
    pub fn send_to_async(
        &self,
        bytes: &[u8],
        address: SocketAddr,
    ) -> impl Future<Output = io::Result<usize>> {
        let send = self.0.async_operation(Write, "udp send");
        send.retry(move |socket, _| socket.send_to(bytes, address))
    }

    /// As [`recv`](Self::recv), for async code. Dropping the future loses no datagram.
    #[track_caller]
    pub fn recv_async(&self, buffer: &mut [u8]) -> impl Future<Output = io::Result<usize>> {
        let receive = self.0.async_operation(Read, "udp receive");
        receive.retry_until_shutdown(|s| s.recv(buffer), || Ok(0))
    }

    /// As [`recv_from`](Self::recv_from), for async code. Dropping the future loses no datagram.
    #[track_caller]
    pub fn recv_from_async(
        &self,
        buffer: &mut [u8],
    ) -> impl Future<Output = io::Result<(usize, SocketAddr)>> {
        let receive = self.0.async_operation(Read, "udp receive");
        receive.retry_until_shutdown(|s| s.recv_from(buffer), no_sender)
    }

    /// Waits for a datagram, and copies it without consuming it.
    #[track_caller]
    pub fn peek(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.without_context().peek(buffer)
    }

    /// As [`peek`](Self::peek), and tells the sender.
    #[track_caller]
    pub fn peek_from(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        self.without_context().peek_from(buffer)
    }

    socket_methods!();
    time_limit_methods!();
    forward! { std::net::UdpSocket:
        fn local_addr() -> SocketAddr;
        fn peer_addr() -> SocketAddr;
        fn set_broadcast(broadcast: bool) -> ();
        fn broadcast() -> bool;
        fn set_ttl(ttl: u32) -> ();
        fn ttl() -> u32;
        fn set_multicast_loop_v4(multicast_loop: bool) -> ();
        fn multicast_loop_v4() -> bool;
        fn set_multicast_loop_v6(multicast_loop: bool) -> ();
        fn multicast_loop_v6() -> bool;
        fn set_multicast_ttl_v4(ttl: u32) -> ();
        fn multicast_ttl_v4() -> u32;
        fn join_multicast_v4(group: &Ipv4Addr, interface: &Ipv4Addr) -> ();
        fn join_multicast_v6(group: &Ipv6Addr, interface: u32) -> ();
        fn leave_multicast_v4(group: &Ipv4Addr, interface: &Ipv4Addr) -> ();
        fn leave_multicast_v6(group: &Ipv6Addr, interface: u32) -> ();
    }
}

socket_traits!(UdpSocket, std::net::UdpSocket);

impl Cancellable<'_, UdpSocket> {
    /// As [`UdpSocket::send`].
    #[track_caller]
    pub fn send(&self, bytes: &[u8]) -> io::Result<usize> {
        self.sending().retry(|s| s.send(bytes))
    }

    /// As [`UdpSocket::send_to`].
    #[track_caller]
    pub fn send_to<A: ToSocketAddrs>(&self, bytes: &[u8], address: A) -> io::Result<usize> {
        let address = common::resolve(address)?.next();
        let address = address.ok_or_else(common::no_addresses)?;
        self.sending().retry(|s| s.send_to(bytes, address))
    }

    /// As [`UdpSocket::recv`].
    #[track_caller]
    pub fn recv(&self, buffer: &mut [u8]) -> io::Result<usize> {
        let receive = self.receiving();
        receive.retry_until_shutdown(|s| s.recv(buffer), || Ok(0))
    }

    /// As [`UdpSocket::recv_from`].
    #[track_caller]
    pub fn recv_from(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        let receive = self.receiving();
        receive.retry_until_shutdown(|s| s.recv_from(buffer), no_sender)
    }

    /// As [`UdpSocket::peek`].
    #[track_caller]
    pub fn peek(&self, buffer: &mut [u8]) -> io::Result<usize> {
        let receive = self.receiving();
        receive.retry_until_shutdown(|s| s.peek(buffer), || Ok(0))
    }

    /// As [`UdpSocket::peek_from`].
    #[track_caller]
    pub fn peek_from(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        let receive = self.receiving();
        receive.retry_until_shutdown(|s| s.peek_from(buffer), no_sender)
    }

    fn sending(&self) -> Operation<'_, std::net::UdpSocket> {
        self.socket.0.operation(self.context, Write, "udp send")
    }

    fn receiving(&self) -> Operation<'_, std::net::UdpSocket> {
        self.socket.0.operation(self.context, Read, "udp receive")
    }
}

/// A receive that a shutdown ends has no sender to report.
fn no_sender() -> io::Result<(usize, SocketAddr)> {
    let cause = "the socket has been shut down";
    Err(io::Error::new(ErrorKind::InvalidInput, cause))
}
