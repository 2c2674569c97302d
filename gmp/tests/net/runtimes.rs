//! Sockets on plain threads, and between runtimes.

use std::io::{self, ErrorKind, Read, Write};
use std::sync::Arc;
use std::thread;
use std::time::Instant;

use gmp::net::{Shutdown, UnixStream};
use gmp::{Builder, Runtime};

use crate::BRIEF;
use crate::common::PATIENCE;

fn runtime() -> Runtime {
    Builder::new().procs(1).build().unwrap()
}

fn pair() -> (Arc<UnixStream>, UnixStream) {
    let (stream, peer) = UnixStream::pair().unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    (Arc::new(stream), peer)
}

/// A read of one byte, to be run anywhere.
fn reader(stream: &Arc<UnixStream>) -> impl FnOnce() -> Result<usize, ErrorKind> + use<> {
    let stream = stream.clone();
    move || {
        let start = Instant::now();
        let result = (&*stream).read(&mut [0]).map_err(|error| error.kind());
        assert!(
            start.elapsed() < PATIENCE,
            "only the timeout woke the reader"
        );
        result
    }
}

fn send_soon(mut peer: &UnixStream, bytes: &[u8]) {
    thread::sleep(BRIEF);
    peer.write_all(bytes).unwrap();
}

#[test]
fn a_plain_thread_is_woken_by_data_a_deadline_and_shutdown() {
    let (stream, peer) = pair();
    let waiting = thread::spawn(reader(&stream));
    send_soon(&peer, b"x");
    assert_eq!(waiting.join().unwrap(), Ok(1));

    let waiting = thread::spawn(reader(&stream));
    thread::sleep(BRIEF);
    stream.set_read_deadline(Some(Instant::now()));
    assert_eq!(waiting.join().unwrap(), Err(ErrorKind::TimedOut));
    stream.set_read_deadline(None);

    let waiting = thread::spawn(reader(&stream));
    thread::sleep(BRIEF);
    stream.shutdown(Shutdown::Read).unwrap();
    assert_eq!(waiting.join().unwrap(), Ok(0));
}

#[test]
fn a_socket_outlives_the_runtimes_that_polled_it() {
    let (stream, peer) = pair();
    for _ in 0..3 {
        let runtime = runtime();
        let waiting = runtime.spawn(reader(&stream));
        send_soon(&peer, b"x");
        assert_eq!(waiting.join().unwrap(), Ok(1));
        drop(runtime);

        let waiting = thread::spawn(reader(&stream));
        send_soon(&peer, b"x");
        assert_eq!(waiting.join().unwrap(), Ok(1));
    }
}

#[test]
fn two_runtimes_and_a_thread_wait_on_one_socket_at_once() {
    let ((stream, peer), runtimes) = (pair(), [runtime(), runtime()]);
    for _ in 0..3 {
        let goroutines = runtimes.each_ref().map(|r| r.spawn(reader(&stream)));
        let thread = thread::spawn(reader(&stream));
        send_soon(&peer, b"xyz");
        assert_eq!(goroutines.map(|g| g.join().unwrap()), [Ok(1), Ok(1)]);
        assert_eq!(thread.join().unwrap(), Ok(1));
    }
}

#[test]
fn dropping_a_runtime_closes_the_sockets_of_its_waiting_goroutines() {
    let ((stream, peer), runtime) = (pair(), runtime());
    runtime.spawn(move || io::copy(&mut &peer, &mut &peer));
    send_soon(&stream, b"x");
    assert_eq!(reader(&stream)(), Ok(1));
    drop(runtime);
    assert_eq!(reader(&stream)(), Ok(0));
}

#[test]
fn a_runtime_without_a_poller_and_an_announced_call_wait_as_a_thread_does() {
    let (stream, peer) = pair();
    let bare = gmp_core::Builder::new(gmp::policy::Go::new())
        .build()
        .unwrap();
    let (standard, read) = (runtime(), reader(&stream));
    let goroutines = [
        bare.spawn(reader(&stream)),
        standard.spawn(|| gmp::syscall(read)),
    ];
    send_soon(&peer, b"xy");
    assert_eq!(goroutines.map(|g| g.join().unwrap()), [Ok(1), Ok(1)]);
}
