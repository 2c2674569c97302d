//! The unsafe code of `gmp::net`: `FromRawFd`, which std's sockets have too, three system calls, and
//! a look at the descriptors in a poller.

#![allow(unsafe_code)]

#[cfg(target_os = "linux")]
use std::os::fd::AsRawFd;
use std::os::fd::{BorrowedFd, FromRawFd, OwnedFd, RawFd};

use gmp_core::Waker;
use gmp_netpoll::Poller;
use socket2::SockRef;

use super::{TcpListener, TcpStream, UdpSocket, UnixDatagram, UnixListener, UnixStream};

/// Lends `visit` each descriptor that somebody waits for in `poller`. It may be no socket.
pub(crate) fn for_each_awaited(poller: &Poller<Waker>, mut visit: impl FnMut(SockRef<'_>)) {
    // SAFETY: a registration keeps its descriptor open during the visit. Any other is that of an
    // intercepted call which is still waiting, and whoever makes a call keeps its descriptor open.
    poller.for_each_awaited(|fd| visit(SockRef::from(&unsafe { BorrowedFd::borrow_raw(fd) })));
}

/// Whether `socket` has been shut down for reading, by anyone.
#[cfg(target_os = "linux")]
pub(super) fn is_shut_down_for_reading(socket: BorrowedFd<'_>) -> bool {
    let mut query = libc::pollfd {
        fd: socket.as_raw_fd(),
        events: libc::POLLRDHUP,
        revents: 0,
    };
    // SAFETY: the kernel writes only to the one `pollfd`, which outlives the call. With no timeout
    // to wait for, a signal can fail the call only if there was nothing to report.
    unsafe { libc::poll(&mut query, 1, 0) };
    query.revents & libc::POLLRDHUP != 0
}

/// Elsewhere, a non-blocking call reports a shutdown itself.
#[cfg(not(target_os = "linux"))]
pub(super) fn is_shut_down_for_reading(_: BorrowedFd<'_>) -> bool {
    false
}

// From the kernel's `asm-generic/fcntl.h`.
#[cfg(target_os = "linux")]
const F_SETSIG: libc::c_int = 10;
#[cfg(target_os = "linux")]
const F_GETSIG: libc::c_int = 11;

/// Marks whether `O_NONBLOCK` on `socket` is our own doing, and not the user's wish never to wait.
///
/// The mark must be shared by all duplicates, as that flag is, and have no effect. So it is the signal
/// for `O_ASYNC`, which is set to `SIGIO`: the one that the kernel sends by default too.
#[cfg(target_os = "linux")]
pub(super) fn set_flag_ours(socket: BorrowedFd<'_>, is_ours: bool) {
    let signal = if is_ours { libc::SIGIO } else { 0 };
    // SAFETY: the call takes no pointer, and the descriptor is open.
    unsafe { libc::fcntl(socket.as_raw_fd(), F_SETSIG, signal) };
}

#[cfg(target_os = "linux")]
pub(super) fn is_flag_ours(socket: BorrowedFd<'_>) -> bool {
    // SAFETY: the call takes no pointer, and the descriptor is open.
    unsafe { libc::fcntl(socket.as_raw_fd(), F_GETSIG) == libc::SIGIO }
}

/// Other systems have no such setting.
#[cfg(not(target_os = "linux"))]
pub(super) fn set_flag_ours(_: BorrowedFd<'_>, _: bool) {}

#[cfg(not(target_os = "linux"))]
pub(super) fn is_flag_ours(_: BorrowedFd<'_>) -> bool {
    false
}

impl FromRawFd for TcpListener {
    unsafe fn from_raw_fd(fd: RawFd) -> Self {
        // SAFETY: the caller hands over an open descriptor that it owns.
        unsafe { OwnedFd::from_raw_fd(fd) }.into()
    }
}

impl FromRawFd for TcpStream {
    unsafe fn from_raw_fd(fd: RawFd) -> Self {
        // SAFETY: the caller hands over an open descriptor that it owns.
        unsafe { OwnedFd::from_raw_fd(fd) }.into()
    }
}

impl FromRawFd for UdpSocket {
    unsafe fn from_raw_fd(fd: RawFd) -> Self {
        // SAFETY: the caller hands over an open descriptor that it owns.
        unsafe { OwnedFd::from_raw_fd(fd) }.into()
    }
}

impl FromRawFd for UnixListener {
    unsafe fn from_raw_fd(fd: RawFd) -> Self {
        // SAFETY: the caller hands over an open descriptor that it owns.
        unsafe { OwnedFd::from_raw_fd(fd) }.into()
    }
}

impl FromRawFd for UnixStream {
    unsafe fn from_raw_fd(fd: RawFd) -> Self {
        // SAFETY: the caller hands over an open descriptor that it owns.
        unsafe { OwnedFd::from_raw_fd(fd) }.into()
    }
}

impl FromRawFd for UnixDatagram {
    unsafe fn from_raw_fd(fd: RawFd) -> Self {
        // SAFETY: the caller hands over an open descriptor that it owns.
        unsafe { OwnedFd::from_raw_fd(fd) }.into()
    }
}
