//! A call whose result came in time succeeds, however late its goroutine runs again.

use std::io::{self, ErrorKind, Read, Write};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use gmp::context::Context;
use gmp::net::{TcpStream, UnixStream};
use gmp::{JoinHandle, State};

use crate::common::each_setup;
use crate::{BRIEF, listen};

const LIMIT: Duration = Duration::from_millis(20);

/// Runs `test` on a single P that nothing takes away, so that `thread::sleep` holds up the others.
fn on_one_processor(test: fn()) {
    each_setup(|setup| setup.unmonitored(1).run(test));
}

/// Starts `call`, and once it waits causes its `result` and holds the P until `LIMIT` is over.
/// `None` if this machine is so loaded that the call timed out before there was a result.
fn run_late<R: Send + 'static>(
    call: impl FnOnce() -> R + Send + 'static,
    result: impl FnOnce(),
) -> Option<R> {
    let caller = start(call);
    let still_waits = !caller.is_finished();
    result();
    thread::sleep(LIMIT + BRIEF);
    let outcome = caller.join().unwrap();
    still_waits.then_some(outcome)
}

fn start<R: Send + 'static>(call: impl FnOnce() -> R + Send + 'static) -> JoinHandle<R> {
    let caller = gmp::spawn(call);
    while caller.state() != State::Waiting && !caller.is_finished() {
        gmp::yield_now();
    }
    caller
}

#[test]
fn bytes_that_came_in_time_beat_every_kind_of_limit() {
    on_one_processor(|| {
        let reads: [fn(&UnixStream) -> io::Result<usize>; 3] = [
            |mut stream| {
                stream.set_read_timeout(Some(LIMIT))?;
                stream.read(&mut [0])
            },
            |mut stream| {
                stream.set_read_deadline(Some(Instant::now() + LIMIT));
                stream.read(&mut [0])
            },
            |stream| {
                let context = Context::background().with_timeout(LIMIT);
                stream.with_context(&context).read(&mut [0])
            },
        ];
        for read in reads {
            let (stream, mut peer) = UnixStream::pair().unwrap();
            let late = run_late(move || read(&stream), || _ = peer.write(b"x"));
            assert_eq!(late.map_or(1, Result::unwrap), 1);
        }
    });
}

#[test]
fn a_connection_that_was_made_beats_the_timeout() {
    on_one_processor(|| {
        let (_listener, address) = listen();
        // On loopback the handshake takes no wait, and yet longer than this.
        let stream = TcpStream::connect_timeout(&address, Duration::from_nanos(1));
        if cfg!(target_os = "linux") {
            assert_eq!(stream.unwrap().peer_addr().unwrap(), address);
        }
    });
}

#[test]
#[cfg(target_os = "linux")]
fn room_in_a_unix_backlog_that_came_in_time_beats_the_deadline() {
    on_one_processor(|| {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("socket");
        let listener = std::os::unix::net::UnixListener::bind(&path).unwrap();
        socket2::SockRef::from(&listener).listen(0).unwrap();
        let _queued = UnixStream::connect(&path).unwrap();
        let connect = move || {
            let context = Context::background().with_timeout(LIMIT);
            UnixStream::connect_with_context(path, &context).map(drop)
        };
        let late = run_late(connect, || drop(listener.accept().unwrap()));
        late.transpose().unwrap();
    });
}

#[test]
fn a_call_that_was_cancelled_first_takes_nothing() {
    on_one_processor(|| {
        let (stream, mut peer) = UnixStream::pair().unwrap();
        let (context, canceller) = Context::background().with_cancel();
        let (clone, stream) = (stream.try_clone().unwrap(), Arc::new(stream));
        let shared = stream.clone();
        let by_deadline = start(move || (&*shared).read(&mut [0]));
        let by_context = start(move || clone.with_context(&context).read(&mut [0]));
        stream.set_read_deadline(Some(Instant::now()));
        canceller.cancel();
        peer.write_all(b"xy").unwrap();
        let errors = [by_deadline, by_context].map(|g| g.join().unwrap().unwrap_err().kind());
        assert_eq!(errors, [ErrorKind::TimedOut, ErrorKind::Other]);
    });
}
