//! Sockets and other descriptors, all on loopback.

#[cfg(feature = "futures-io")]
mod awaiting;
mod cancel;
#[path = "../common/mod.rs"]
mod common;
mod kinds;
mod late;
mod limits;
mod memory;
mod polling;
mod porting;
mod runtimes;
mod sharing;
mod shutdown;
mod tcp;
mod waits;
mod wrapped;

use std::io::{self, ErrorKind, Read, Write};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::time::Duration;

use gmp::net::{
    Pollable, SocketAddr, TcpListener, TcpStream, UdpSocket, UnixDatagram, UnixListener, UnixStream,
};
use gmp::{JoinHandle, State};

const BRIEF: Duration = Duration::from_millis(5);

/// The traits that std's sockets have without saying so.
const _: () = {
    const fn is_shareable<T: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe>() {}
    is_shareable::<(TcpListener, TcpStream, UdpSocket, UnixListener, UnixStream)>();
    is_shareable::<(UnixDatagram, Pollable)>();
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

fn tcp_pair() -> io::Result<(TcpStream, TcpStream)> {
    let (listener, address) = listen();
    Ok((TcpStream::connect(address)?, listener.accept()?.0))
}

fn write_until_error(mut stream: impl Write) -> ErrorKind {
    io::copy(&mut io::repeat(0), &mut stream)
        .unwrap_err()
        .kind()
}

/// Starts `call` on a goroutine of its own, and returns once it waits.
fn waiting<T, R>(on: &Arc<T>, call: fn(&T) -> R) -> gmp::JoinHandle<R>
where
    T: Send + Sync + 'static,
    R: Send + 'static,
{
    let on = on.clone();
    once_waiting(gmp::spawn(move || call(&on)))
}
