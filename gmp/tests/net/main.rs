//! Sockets and other descriptors, all on loopback.

mod cancel;
#[path = "../common/mod.rs"]
mod common;
mod kinds;
mod limits;
mod polling;
mod runtimes;
mod tcp;
mod waits;

use std::io::{Read, Write};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::time::Duration;

use gmp::net::{Pollable, SocketAddr, TcpListener, TcpStream, UdpSocket, UnixListener, UnixStream};
use gmp::{JoinHandle, State};

const BRIEF: Duration = Duration::from_millis(5);

/// The traits that std's sockets have without saying so.
const _: () = {
    const fn is_shareable<T: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe>() {}
    is_shareable::<(TcpListener, TcpStream, UdpSocket, UnixListener, UnixStream)>();
    const fn is_stream<T: Read + Write>() {}
    is_stream::<&TcpStream>();
    is_stream::<&UnixStream>();
    is_stream::<&Pollable>();
};

fn listen() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

/// Returns the handle once its goroutine waits.
fn once_waiting<R>(handle: JoinHandle<R>) -> JoinHandle<R> {
    common::until(|| handle.state() == State::Waiting);
    handle
}
