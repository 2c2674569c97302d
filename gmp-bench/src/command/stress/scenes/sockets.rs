//! Bytes through an echo, on loopback only.

use std::io::{ErrorKind, Read, Write};
use std::net::Ipv4Addr;
use std::sync::Arc;

use gmp::context::Context;
use gmp::net::{TcpListener, TcpStream, UnixStream};

use crate::stress::ledger::{Kind, Token};
use crate::stress::stage::{OrShutdown, Stage};

pub(super) fn tcp(stage: &mut Stage) {
    // Kept to the end, so that the port is ours whenever we connect to it.
    let listener = Arc::new(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap());
    let theirs = Arc::clone(&listener);
    let accepted = stage.spawn(move |_| theirs.accept().unwrap().0);
    stage.dawdle();
    let near = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let far = accepted.join().or_shutdown();
    for end in [&near, &far] {
        end.set_nodelay(true).unwrap();
    }
    converse(stage, near, far);
}

pub(super) fn unix(stage: &mut Stage) {
    let (near, far) = UnixStream::pair().unwrap();
    let context = Context::background().with_timeout(stage.moment());
    assert!(near.with_context(&context).read(&mut [0]).is_err());
    assert!(context.check().is_err(), "a read ended before its context");
    if stage.one_in(2) {
        far.set_read_timeout(Some(stage.moment() + std::time::Duration::from_micros(100)))
            .unwrap();
    }
    converse(stage, near, far);
}

/// Writes and reads `near` at once, and now and then more than its buffers hold.
fn converse<S: Send + Sync + 'static>(stage: &mut Stage, near: S, far: S)
where
    for<'a> &'a S: Read + Write,
{
    let echo = stage.spawn_anywhere(move |stage| echo(stage, &far));
    let near = Arc::new(near);
    for _ in 0..stage.number(1..12) {
        let most = if stage.one_in(16) { 600_000 } else { 100 };
        let mut sent = vec![0; stage.number(1..most)];
        stage.dice.fill(&mut sent);
        let (token, output, bytes) = (Token::new(Kind::Message), Arc::clone(&near), sent.clone());
        let writer = stage.spawn(move |_| (&*output).write_all(&bytes).or_shutdown());
        let mut received = vec![0; sent.len()];
        (&*near).read_exact(&mut received).or_shutdown();
        assert!(received == sent, "the echo differs");
        token.spend();
        writer.join().or_shutdown();
    }
    drop(near);
    echo.join();
}

fn echo(stage: &mut Stage, mut stream: impl Read + Write) {
    let mut buffer = vec![0; 1 << 16];
    loop {
        match stream.read(&mut buffer).map_err(|error| error.kind()) {
            Ok(0) => return,
            Err(ErrorKind::WouldBlock | ErrorKind::TimedOut) => {}
            read => {
                let bytes = &buffer[..read.or_shutdown()];
                stream.write_all(bytes).or_shutdown();
            }
        }
        stage.dawdle();
    }
}
