//! Unix domain sockets, under the names that they have in [`std::os::unix::net`].
//!
//! The sockets are in [`gmp::net`](super) too, where `Incoming` and `SocketAddr` are TCP's.
//!
//! ```
//! use gmp::net::unix::{SocketAddr, UnixDatagram};
//!
//! let (socket, peer) = UnixDatagram::pair()?;
//! peer.send(b"hello")?;
//! let (len, sender): (usize, SocketAddr) = socket.recv_from(&mut [0; 8])?;
//! assert_eq!((len, sender.is_unnamed()), (5, true));
//! # Ok::<(), std::io::Error>(())
//! ```

mod datagram;
mod stream;

#[doc(no_inline)]
pub use std::os::unix::net::SocketAddr;

pub use datagram::UnixDatagram;
pub use stream::{UnixIncoming as Incoming, UnixListener, UnixStream};
