//! Bytes through an echo, on loopback only.

use std::io::{ErrorKind, Read, Write};
use std::net::Ipv4Addr;
use std::sync::Arc;

use gmp::context::Context;
use gmp::net::{TcpListener, TcpStream, UnixStream};

use crate::stress::context::{OrShutdown, SceneContext};
use crate::stress::tracking::{Kind, Tracked};

pub(super) fn tcp(cx: &mut SceneContext) {
    // Kept to the end, so that the port is ours whenever we connect to it.
    let listener = Arc::new(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap());
    let theirs = Arc::clone(&listener);
    let accepted = cx.spawn(move |_| theirs.accept().unwrap().0);
    cx.maybe_pause();
    let near = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let far = accepted.join().or_shutdown();
    for end in [&near, &far] {
        end.set_nodelay(true).unwrap();
    }
    check_echo(cx, near, far);
}

pub(super) fn unix(cx: &mut SceneContext) {
    let (near, far) = UnixStream::pair().unwrap();
    let context = Context::background().with_timeout(cx.short_time());
    assert!(near.with_context(&context).read(&mut [0]).is_err());
    assert!(context.check().is_err(), "a read ended before its context");
    if cx.one_in(2) {
        far.set_read_timeout(Some(
            cx.short_time() + std::time::Duration::from_micros(100),
        ))
        .unwrap();
    }
    check_echo(cx, near, far);
}

/// Writes and reads `near` at once, and now and then more than its buffers hold.
pub(super) fn check_echo<S: Send + Sync + 'static>(cx: &mut SceneContext, near: S, far: S)
where
    for<'a> &'a S: Read + Write,
{
    let echo = cx.spawn_anywhere(move |cx| echo(cx, &far));
    let near = Arc::new(near);
    for _ in 0..cx.number(1..12) {
        let most = if cx.one_in(16) { 600_000 } else { 100 };
        let mut sent = vec![0; cx.number(1..most)];
        cx.rng.fill(&mut sent);
        let (tracked, output, bytes) =
            (Tracked::new(Kind::Message), Arc::clone(&near), sent.clone());
        let writer = cx.spawn(move |_| (&*output).write_all(&bytes).or_shutdown());
        let mut received = vec![0; sent.len()];
        (&*near).read_exact(&mut received).or_shutdown();
        assert!(received == sent, "the echo differs");
        tracked.consume();
        writer.join().or_shutdown();
    }
    drop(near);
    echo.join();
}

fn echo(cx: &mut SceneContext, mut stream: impl Read + Write) {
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
        cx.maybe_pause();
    }
}
