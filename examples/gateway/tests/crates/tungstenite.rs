//! `tungstenite`, at both ends of a WebSocket.

use std::net::{SocketAddr, TcpStream};

use gmp::context::Context;
use tungstenite::{Error, Message, WebSocket};

use crate::support::{
    CALLS, Ended, Gate, PATIENCE, assert_contexts_end, assert_parks, intercepted, serve,
};

/// Echoes each message, once the gate is open.
fn echo(stream: TcpStream, gate: &Gate) {
    let mut socket = tungstenite::accept(stream).unwrap();
    while let Ok(message) = socket.read() {
        gate.pass();
        socket.send(message).unwrap();
    }
}

/// A socket that has sent `message`.
fn send(server: SocketAddr, message: impl Into<Message>) -> WebSocket<TcpStream> {
    let stream = TcpStream::connect(server).unwrap();
    let (mut socket, _) = tungstenite::client(format!("ws://{server}/"), stream).unwrap();
    socket.send(message.into()).unwrap();
    socket
}

fn failed_read(socket: &mut WebSocket<TcpStream>) -> Ended {
    match socket.read() {
        Err(Error::Io(error)) => Ended::from_io(&error),
        other => panic!("{other:?}"),
    }
}

#[test]
fn reads_park_and_each_gets_its_own_echo() {
    intercepted(&[], || {
        let (server, gate) = serve(echo);
        assert_parks(
            |index| {
                let text = format!("message {index}");
                assert_eq!(send(server, &*text).read().unwrap(), text.into());
            },
            || gate.arrivals() == CALLS,
            || gate.open(),
        );
    });
}

/// Both ends share one P, so each must park in the middle of its write for the other to read.
#[test]
fn a_message_larger_than_the_sockets_buffers_comes_back_whole() {
    intercepted(&[], || {
        let ((server, gate), bytes) = (serve(echo), b"0123456789".repeat(800_000));
        gate.open();
        assert!(send(server, &*bytes).read().unwrap().into_data() == bytes);
    });
}

#[test]
fn a_context_ends_a_read() {
    intercepted(&[], || {
        let (server, _gate) = serve(echo);
        assert_contexts_end(|| send(server, "held"), |mut it| failed_read(&mut it));
    });
}

#[test]
fn a_socket_is_still_of_use_after_a_deadline() {
    intercepted(&[], || {
        let (server, gate) = serve(echo);
        let mut socket = send(server, "late");
        let context = Context::background().with_timeout(PATIENCE);
        assert_eq!(context.bind(|| failed_read(&mut socket)), Ended::TimedOut);
        gate.open();
        assert_eq!(socket.read().unwrap(), "late".into());
    });
}
