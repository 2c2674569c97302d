//! Sockets on plain threads, and between runtimes.

use std::io::{self, ErrorKind, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use gmp::net::{Shutdown, UnixStream};
use gmp::{Builder, Runtime};

/// Usually enough for another thread to start waiting. No test relies on it.
const BRIEF: Duration = Duration::from_millis(5);
/// Turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(30);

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
fn a_goroutine_that_hogs_the_thread_which_polled_does_not_freeze_the_others() {
    let runtime = Builder::new().procs(2).build().unwrap();
    let ((hog_stream, hog_peer), (stream, peer)) = (pair(), pair());
    let (wake_hog, released) = (reader(&hog_stream), Arc::new(AtomicBool::new(false)));
    let hog = runtime.spawn({
        let released = released.clone();
        move || {
            wake_hog().unwrap();
            while !released.load(SeqCst) {
                std::hint::spin_loop();
            }
        }
    });
    let waiting = runtime.spawn(reader(&stream));
    send_soon(&hog_peer, b"x");
    send_soon(&peer, b"x");
    let result = waiting.join();
    released.store(true, SeqCst);
    hog.join().unwrap();
    assert_eq!(result.unwrap(), Ok(1));
}

#[test]
fn io_gets_through_while_the_only_processor_is_never_idle() {
    let ((stream, peer), runtime) = (pair(), runtime());
    let (read, done) = (reader(&stream), Arc::new(AtomicBool::new(false)));
    let busy = runtime.spawn({
        let done = done.clone();
        move || {
            while !done.load(SeqCst) {
                gmp::yield_now();
            }
        }
    });
    let waiting = runtime.spawn(read);
    send_soon(&peer, b"x");
    let result = waiting.join();
    done.store(true, SeqCst);
    busy.join().unwrap();
    assert_eq!(result.unwrap(), Ok(1));
}
