//! Real sockets in a test: who may yet send to the goroutines that wait for them.
//!
//! The kernel's timers and a peer's thread run on the real clock. So before the test takes its
//! goroutines to be waiting, it looks at the descriptors that they wait for.

use std::collections::HashSet;
use std::os::fd::AsFd;

use gmp_core::Waker;
use gmp_netpoll::Poller;
use socket2::{SockAddr, SockRef};

use super::test::Test;
use crate::net::for_each_awaited;

/// Tells the test that its own goroutines serve `socket`, which is bound or connected. Outside a
/// test it does nothing.
///
/// A goroutine that waits for a peer outside the test slows the clock down, so that a reply can come
/// in time. The test knows the sockets that its goroutines make with [`gmp::net`](crate::net), and
/// those on which they call std's `connect` or `accept` under `gmp-intercept`. Call this for others,
/// such as one that was made before the test.
///
/// ```
/// use std::io::Read;
/// use std::time::Duration;
///
/// let silent = std::net::TcpListener::bind("127.0.0.1:0")?;
/// gmp::testing::run(move || {
///     gmp::testing::adopt(&silent);
///     let mut client = gmp::net::TcpStream::connect(silent.local_addr()?)?;
///     client.set_read_timeout(Some(Duration::from_secs(30)))?;
///     assert!(client.read(&mut [0]).is_err());
///     Ok::<(), std::io::Error>(())
/// })
/// # ?;
/// # Ok::<(), std::io::Error>(())
/// ```
pub fn adopt(socket: &impl AsFd) {
    if let Some(test) = Test::current()
        && let Some(name) = SockRef::from(socket).local_addr().ok().and_then(Name::of)
    {
        test.state.lock().sockets.own.insert(name);
    }
}

/// By what a peer knows a socket of this machine.
#[derive(PartialEq, Eq, Hash)]
enum Name {
    /// Without its IP address, since a listener may be bound to all of them.
    Port(u16),
    Unix(Box<SockAddr>),
}

impl Name {
    fn of(address: SockAddr) -> Option<Self> {
        match address.as_socket() {
            Some(address) => Some(Self::Port(address.port())),
            None if address.is_unnamed() => None,
            None => Some(Self::Unix(address.into())),
        }
    }
}

/// Who could end a wait for a descriptor, from the least to the most that a test must allow for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Peer {
    /// A socket of the test's own.
    Own,
    /// It is a listener, a pipe, or a socket whose peer has no name.
    Unknown,
    /// A socket that is not the test's.
    Outside,
}

/// The descriptors that goroutines wait for, taken together.
#[derive(Clone, Copy, Default)]
pub(super) struct Awaited {
    /// The greatest of their peers.
    pub(super) peer: Option<Peer>,
    /// Whether data may be on its way. A send on a Unix socket delivers before it returns.
    pub(super) may_lag: bool,
}

#[derive(Default)]
pub(super) struct Sockets {
    own: HashSet<Name>,
}

impl Sockets {
    /// Looks at what goroutines wait for, and brings on the data that the kernel holds back.
    pub(super) fn flush(&self, poller: &Poller<Waker>) -> Awaited {
        let mut awaited = Awaited::default();
        for_each_awaited(poller, |socket| {
            // Nagle's algorithm keeps a short write until the one before is acknowledged, and the
            // receiver may put that off for 40 ms. This sends the acknowledgement now.
            #[cfg(target_os = "linux")]
            let _ = socket.set_tcp_quickack(true);
            awaited.peer = awaited.peer.max(Some(self.peer_of(&socket)));
            awaited.may_lag |= !socket.local_addr().is_ok_and(|address| address.is_unix());
        });
        awaited
    }

    fn peer_of(&self, socket: &SockRef<'_>) -> Peer {
        match socket.peer_addr().ok().and_then(Name::of) {
            None => Peer::Unknown,
            Some(name) if self.own.contains(&name) => Peer::Own,
            Some(_) => Peer::Outside,
        }
    }
}
