//! Sockets with the shape of `std::net` and `std::os::unix::net`, whose waits park the goroutine
//! and hold no thread.
//!
//! ```
//! use std::io::{Read, Write};
//!
//! use gmp::net::{TcpListener, TcpStream};
//!
//! gmp::run(|| {
//!     let listener = TcpListener::bind("127.0.0.1:0")?;
//!     let address = listener.local_addr()?;
//!     gmp::spawn(move || listener.accept()?.0.write_all(b"hello"));
//!
//!     let mut greeting = String::new();
//!     TcpStream::connect(address)?.read_to_string(&mut greeting)?;
//!     assert_eq!(greeting, "hello");
//!     Ok::<(), std::io::Error>(())
//! })
//! .unwrap();
//! ```
//!
//! [`MemoryStream`] and [`MemoryListener`] have the same shape, and never reach the kernel.
//!
//! # Timeouts and deadlines
//!
//! | | limits | a call that waits already | error kind |
//! |---|---|---|---|
//! | `set_read_timeout`, `set_write_timeout` | the wait of each call, as in std | keeps its old limit | `WouldBlock`, as in std on Unix |
//! | `set_deadline`, `set_read_deadline`, `set_write_deadline` | all calls, as in Go | obeys the new one | `TimedOut` |
//! | [`with_context`](Cancellable) | the calls made through it | ends with the context | `TimedOut` at its deadline, else `Other` |
//!
//! Once a deadline has passed, new calls fail even if they would not have to wait, until it is moved.
//! A call that is waiting when its time runs out tries once more, so it returns what came in time.
//! Cancelling its context, or setting a deadline that has passed, ends it without that try.
//!
//! A handle from `try_clone` shares timeouts and non-blocking mode with its original, as in std, but
//! has deadlines of its own. To reach a waiting goroutine, share one handle in an `Arc`.
//!
//! # Threads and runtimes
//!
//! A socket belongs to no runtime: each wait uses the poller of the goroutine that waits. A plain
//! thread, or a goroutine whose runtime has no poller, is served by one background thread, which
//! starts at the first such wait and stays. Any number may wait on one socket and its clones.
//! Those of one runtime are served in the order in which they came, and an event costs the same
//! however many wait.
//!
//! # Async
//!
//! The methods that end in `_async` wait without a stack, and work under any executor. With the
//! feature `futures-io`, which is on by default, [`TcpStream`], [`UnixStream`], [`MemoryStream`] and
//! [`Pollable`] have its `AsyncRead` and `AsyncWrite`, as do references to them. One task can read
//! through those while another writes, but of two that poll one direction of one handle, only the
//! later is woken.
//!
//! Async calls obey deadlines, and each poll of `AsyncRead` or `AsyncWrite` counts as a new call. They
//! ignore timeouts and the non-blocking mode, and take no turns.
//!
//! # Converting
//!
//! Each socket converts from and to its std twin and `OwnedFd` with `From`, and keeps its timeouts
//! and its non-blocking mode. Underneath, the descriptor is always non-blocking, and the kernel
//! shares that flag among duplicates. So do not use a std socket and a gmp socket that are clones of
//! each other. Clone a gmp socket with `try_clone`: except on Linux, a duplicate of its descriptor
//! converts to a non-blocking socket. For options other than timeouts and that flag, use
//! `socket2::SockRef::from(&socket)`.

#![deny(unsafe_code)]

#[cfg(feature = "futures-io")]
mod async_io;
mod awaiting;
mod cancellable;
mod common;
mod limits;
mod memory;
mod operation;
mod pollable;
mod raw;
mod registrations;
mod source;
mod tcp;
mod udp;
pub mod unix;
mod wait_queue;

#[doc(no_inline)]
pub use std::net::{
    AddrParseError, IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, SocketAddrV4, SocketAddrV6,
    ToSocketAddrs,
};

pub use cancellable::Cancellable;
pub use memory::{MemoryAddr, MemoryIncoming, MemoryListener, MemoryStream};
pub use pollable::Pollable;
pub(crate) use raw::for_each_awaited;
pub use tcp::{Incoming, TcpListener, TcpStream};
pub use udp::UdpSocket;
#[doc(inline)]
pub use unix::{Incoming as UnixIncoming, UnixDatagram, UnixListener, UnixStream};
