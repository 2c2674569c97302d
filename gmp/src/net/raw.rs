//! The unsafe code of `gmp::net`: `FromRawFd`, which std's sockets have too, and one system call.

#![allow(unsafe_code)]

use std::os::fd::{BorrowedFd, FromRawFd, OwnedFd, RawFd};

use super::{TcpListener, TcpStream, UdpSocket, UnixDatagram, UnixListener, UnixStream};

/// Whether `socket` has been shut down for reading, by anyone.
#[cfg(target_os = "linux")]
pub(super) fn is_shut_down_for_reading(socket: BorrowedFd<'_>) -> bool {
    let mut query = libc::pollfd {
        fd: std::os::fd::AsRawFd::as_raw_fd(&socket),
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
