//! What the socket types have in common. Each is a tuple struct around a [`Source`].
//!
//! [`Source`]: super::source::Source

use std::io::{self, ErrorKind, IoSlice};
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::fd::AsFd;

use socket2::SockRef;

/// The kernel lowers this to its own maximum.
pub(super) const MAX_BACKLOG: i32 = i32::MAX;

/// `IOV_MAX` on Linux, macOS and FreeBSD. More slices than that would be an error.
const MAX_SLICES: usize = 1024;

/// Looks a name up, which may block.
pub(super) fn resolve<A: ToSocketAddrs>(address: A) -> io::Result<A::Iter> {
    gmp_core::syscall(|| address.to_socket_addrs())
}

/// Tries each address in turn, and returns the first success or the last error.
pub(super) fn try_each<R>(
    address: impl ToSocketAddrs,
    mut attempt: impl FnMut(SocketAddr) -> io::Result<R>,
) -> io::Result<R> {
    let mut last_error = None;
    for address in resolve(address)? {
        match attempt(address) {
            Ok(value) => return Ok(value),
            Err(error) => last_error = Some(error),
        }
    }
    Err(last_error.unwrap_or_else(no_addresses))
}

pub(super) fn no_addresses() -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, "the name resolved to no addresses")
}

/// Writes to a stream. A broken pipe is an error even in a program that does not ignore SIGPIPE.
pub(super) fn send(stream: &impl AsFd, bytes: &[u8]) -> io::Result<usize> {
    SockRef::from(stream).send_with_flags(bytes, libc::MSG_NOSIGNAL)
}

pub(super) fn send_vectored(stream: &impl AsFd, slices: &[IoSlice<'_>]) -> io::Result<usize> {
    let slices = &slices[..slices.len().min(MAX_SLICES)];
    SockRef::from(stream).send_vectored_with_flags(slices, libc::MSG_NOSIGNAL)
}

/// Methods that never wait, and go straight to the std socket `$std`.
macro_rules! forward {
    ($std:ty: $($(#[$attribute:meta])* fn $name:ident($($arg:ident: $type:ty),*) -> $result:ty;)*) => {$(
        #[doc = concat!("As [`", stringify!($std), "::", stringify!($name), "`].")]
        $(#[$attribute])*
        pub fn $name(&self, $($arg: $type),*) -> std::io::Result<$result> {
            self.0.io().$name($($arg),*)
        }
    )*};
}

/// The methods of every socket.
macro_rules! socket_methods {
    () => {
        /// Duplicates the descriptor. The new handle shares timeouts and mode, but not deadlines.
        pub fn try_clone(&self) -> std::io::Result<Self> {
            Ok(Self(self.0.with_duplicate(self.0.io().try_clone()?)))
        }

        /// Makes calls fail with `WouldBlock` instead of waiting.
        pub fn set_nonblocking(&self, nonblocking: bool) -> std::io::Result<()> {
            self.0.set_nonblocking(nonblocking);
            Ok(())
        }

        /// Takes the socket's pending error, if it has one.
        pub fn take_error(&self) -> std::io::Result<Option<std::io::Error>> {
            self.0.io().take_error()
        }
    };
}

/// The `shutdown` of a Unix socket.
macro_rules! shutdown_method {
    () => {
        /// Ends reading, writing or both, for every handle of this socket and the calls that wait.
        pub fn shutdown(&self, how: std::net::Shutdown) -> std::io::Result<()> {
            self.0.io().shutdown(how)?;
            // Linux sends no edge to the writers of a full socket. Without this they would notice
            // only at their next recheck, as they do when the peer shuts down.
            self.0.waiters(gmp_netpoll::Direction::Write).wake_first();
            // Async calls are in no wait queue.
            self.0.registrations.wake(gmp_netpoll::Direction::Write);
            Ok(())
        }
    };
}

/// The timeouts and deadlines of everything that reads and writes.
macro_rules! time_limit_methods {
    () => {
        /// Limits the wait of each later read, which then fails with `WouldBlock`. Zero is refused.
        pub fn set_read_timeout(
            &self,
            timeout: Option<std::time::Duration>,
        ) -> std::io::Result<()> {
            self.0.set_timeout(gmp_netpoll::Direction::Read, timeout)
        }

        /// Limits the wait of each later write, which then fails with `WouldBlock`. Zero is refused.
        pub fn set_write_timeout(
            &self,
            timeout: Option<std::time::Duration>,
        ) -> std::io::Result<()> {
            self.0.set_timeout(gmp_netpoll::Direction::Write, timeout)
        }

        /// The limit on the wait of each read.
        pub fn read_timeout(&self) -> std::io::Result<Option<std::time::Duration>> {
            Ok(self.0.timeout(gmp_netpoll::Direction::Read))
        }

        /// The limit on the wait of each write.
        pub fn write_timeout(&self) -> std::io::Result<Option<std::time::Duration>> {
            Ok(self.0.timeout(gmp_netpoll::Direction::Write))
        }

        /// Makes reads fail with `TimedOut` from `deadline` on, those that already wait included.
        /// Go's twin is `SetReadDeadline`.
        #[doc(alias = "SetReadDeadline")]
        pub fn set_read_deadline(&self, deadline: Option<std::time::Instant>) {
            self.0.set_deadline(gmp_netpoll::Direction::Read, deadline);
        }

        /// Makes writes fail with `TimedOut` from `deadline` on, those that already wait included.
        /// Go's twin is `SetWriteDeadline`.
        #[doc(alias = "SetWriteDeadline")]
        pub fn set_write_deadline(&self, deadline: Option<std::time::Instant>) {
            self.0.set_deadline(gmp_netpoll::Direction::Write, deadline);
        }

        /// Sets the deadline of both reads and writes.
        /// Go's twin is `SetDeadline`.
        #[doc(alias = "SetDeadline")]
        pub fn set_deadline(&self, deadline: Option<std::time::Instant>) {
            self.set_read_deadline(deadline);
            self.set_write_deadline(deadline);
        }
    };
}

/// The way to a socket's [`Cancellable`](crate::net::Cancellable).
macro_rules! context_methods {
    () => {
        /// Borrows this for calls that give up when `context` ends.
        pub fn with_context<'a>(
            &'a self,
            context: &'a crate::context::Context,
        ) -> crate::net::Cancellable<'a, Self> {
            let socket = self;
            crate::net::Cancellable { socket, context }
        }

        fn without_context(&self) -> crate::net::Cancellable<'_, Self> {
            self.with_context(&crate::net::cancellable::BACKGROUND)
        }
    };
}

/// `with_context`, `Debug` and the traits that lend the descriptor.
macro_rules! descriptor_traits {
    ($ours:ty) => {
        impl $ours {
            crate::net::common::context_methods!();
        }

        impl std::fmt::Debug for $ours {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Debug::fmt(self.0.io(), f)
            }
        }

        impl std::os::fd::AsFd for $ours {
            fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
                std::os::fd::AsFd::as_fd(self.0.io())
            }
        }

        impl std::os::fd::AsRawFd for $ours {
            fn as_raw_fd(&self) -> std::os::fd::RawFd {
                std::os::fd::AsRawFd::as_raw_fd(self.0.io())
            }
        }
    };
}

/// What `descriptor_traits` gives, and the conversions from and to the std socket `$std`.
macro_rules! socket_traits {
    ($ours:ty, $std:ty) => {
        crate::net::common::descriptor_traits!($ours);

        impl From<$std> for $ours {
            fn from(socket: $std) -> Self {
                Self(crate::net::source::Source::from_std(socket))
            }
        }

        impl From<$ours> for $std {
            fn from(socket: $ours) -> Self {
                socket.0.into_std()
            }
        }

        impl From<std::os::fd::OwnedFd> for $ours {
            fn from(fd: std::os::fd::OwnedFd) -> Self {
                <$std>::from(fd).into()
            }
        }

        impl From<$ours> for std::os::fd::OwnedFd {
            fn from(socket: $ours) -> Self {
                <$std>::from(socket).into()
            }
        }

        impl std::os::fd::IntoRawFd for $ours {
            fn into_raw_fd(self) -> std::os::fd::RawFd {
                std::os::fd::IntoRawFd::into_raw_fd(<$std>::from(self))
            }
        }
    };
}

/// `Read` and `Write` for types whose [`Cancellable`](crate::net::Cancellable) has them.
macro_rules! plain_io {
    ($($ours:ty),*) => {$(
        impl std::io::Read for $ours {
            #[track_caller]
            fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
                self.without_context().read(buffer)
            }

            #[track_caller]
            fn read_vectored(
                &mut self,
                buffers: &mut [std::io::IoSliceMut<'_>],
            ) -> std::io::Result<usize> {
                self.without_context().read_vectored(buffers)
            }
        }

        impl std::io::Write for $ours {
            #[track_caller]
            fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
                self.without_context().write(bytes)
            }

            #[track_caller]
            fn write_vectored(
                &mut self,
                slices: &[std::io::IoSlice<'_>],
            ) -> std::io::Result<usize> {
                self.without_context().write_vectored(slices)
            }

            fn flush(&mut self) -> std::io::Result<()> {
                Ok(())
            }
        }
    )*};
}

pub(super) use {
    context_methods, descriptor_traits, forward, plain_io, shutdown_method, socket_methods,
    socket_traits, time_limit_methods,
};
