//! std's sockets and pipes, and `poll`, on loopback only.
//!
//! These scenes do nothing unless their waits park, since a shutdown cannot end a wait that blocks.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use gmp::context::Context;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout};

use super::sockets::check_echo;
use crate::stress::context::{OrShutdown, SceneContext, sum};
use crate::stress::tracking::{self, Kind, Tracked};

pub(super) fn tcp(cx: &mut SceneContext) {
    if !cx.prepare_to_park() {
        return;
    }
    // Kept to the end, so that the port is ours whenever we connect to it.
    let listener = Arc::new(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap());
    let theirs = Arc::clone(&listener);
    let accepted = cx.spawn(move |_| theirs.accept().or_shutdown().0);
    cx.maybe_pause();
    let near = TcpStream::connect(listener.local_addr().unwrap()).or_shutdown();
    let far = accepted.join().or_shutdown();
    for end in [&near, &far] {
        end.set_nodelay(true).unwrap();
    }
    check_echo(cx, near, far);
}

pub(super) fn unix(cx: &mut SceneContext) {
    if !cx.prepare_to_park() {
        return;
    }
    let (near, far) = UnixStream::pair().unwrap();
    if cx.one_in(2) {
        let timeout = cx.short_time() + Duration::from_micros(100);
        far.set_read_timeout(Some(timeout)).unwrap();
    }
    check_echo(cx, near, far);
}

/// A shutdown ends no wait on a pipe. So each end has one owner, whose drop releases the other.
pub(super) fn pipe(cx: &mut SceneContext) {
    if !cx.prepare_to_park() {
        return;
    }
    let (mut reader, mut writer) = io::pipe().unwrap();
    let most = if cx.one_in(4) { 600_000 } else { 1_000 };
    let mut sent = vec![0; cx.number(1..most)];
    cx.rng.fill(&mut sent);
    let bytes = sent.clone();
    let writing = cx.spawn_anywhere(move |cx| {
        for part in bytes.chunks(bytes.len().div_ceil(cx.number(1..12))) {
            cx.maybe_pause();
            writer.write_all(part).or_shutdown();
        }
    });
    let reading = cx.spawn_anywhere(move |cx| {
        cx.maybe_pause();
        let mut received = Vec::new();
        reader.read_to_end(&mut received).or_shutdown();
        received
    });
    writing.join();
    assert!(reading.join() == sent, "the bytes differ");
}

/// The reading and the writing end of a pipe or of a pair of sockets.
fn any_pair(cx: &mut SceneContext) -> (File, File) {
    if cx.one_in(2) {
        let (reader, writer) = io::pipe().unwrap();
        (OwnedFd::from(reader).into(), OwnedFd::from(writer).into())
    } else {
        socket_pair()
    }
}

/// For a wait that a context or a shutdown must end, which they do not on a pipe.
fn socket_pair() -> (File, File) {
    let (reader, writer) = UnixStream::pair().unwrap();
    (OwnedFd::from(reader).into(), OwnedFd::from(writer).into())
}

/// Which of the readers are ready.
fn poll_readers(readers: &[File], timeout: PollTimeout) -> io::Result<Vec<bool>> {
    let entry = |reader| PollFd::new(File::as_fd(reader), PollFlags::POLLIN);
    let mut entries = Vec::from_iter(readers.iter().map(entry));
    let count = match nix::poll::poll(&mut entries, timeout) {
        // The monitor's signal can catch a thread as it enters the call.
        Err(Errno::EINTR) => return poll_readers(readers, timeout),
        count => count? as usize,
    };
    let ready = Vec::from_iter(entries.iter().map(|entry| entry.any().unwrap()));
    assert_eq!(ready.iter().filter(|&&is_ready| is_ready).count(), count);
    assert!(count > 0 || timeout.is_some(), "a poll ended for nothing");
    Ok(ready)
}

/// One goroutine polls for several writers, until each has closed its end.
pub(super) fn poll(cx: &mut SceneContext) {
    if !cx.prepare_to_park() {
        return;
    }
    let (mut readers, mut writers) = (Vec::new(), Vec::new());
    for _ in 0..cx.number(1..6) {
        let (reader, mut writer) = any_pair(cx);
        readers.push(reader);
        writers.push(cx.spawn_anywhere(move |cx| {
            let count = cx.number(0..15);
            for _ in 0..count {
                cx.maybe_pause();
                writer.write_all(&[0]).or_shutdown();
            }
            count
        }));
    }
    let mut received = 0;
    while !readers.is_empty() {
        let timeout = cx.one_in(4).then(|| cx.rng.u8(..2));
        let mut ready = poll_readers(&readers, timeout.into())
            .or_shutdown()
            .into_iter();
        readers.retain_mut(|reader| {
            if ready.next() == Some(false) {
                return true;
            }
            let length = reader.read(&mut [0; 4]).or_shutdown();
            received += length;
            length > 0
        });
    }
    assert_eq!(sum(writers), received);
}

/// Reads a byte, and sometimes polls for it first.
fn read_byte(cx: &mut SceneContext, mut reader: &File) -> io::Result<u8> {
    if cx.one_in(3) {
        poll_readers(std::slice::from_ref(reader), PollTimeout::NONE)?;
    }
    let mut byte = [0];
    reader.read_exact(&mut byte).map(|()| byte[0])
}

/// The end of a bound context races with a byte, which must not be lost whichever wins.
pub(super) fn cancel(cx: &mut SceneContext) {
    if !cx.prepare_to_park() {
        return;
    }
    let (reader, writer) = socket_pair();
    let writer = Arc::new(writer);
    for byte in 0..cx.rng.u8(1..10) {
        let (mut context, canceller) = Context::background().with_cancel();
        if cx.one_in(2) {
            context = context.with_timeout(cx.short_time());
        }
        let (sends, writer) = (cx.one_in(2), Arc::clone(&writer));
        let sender = cx.spawn_anywhere(move |cx| {
            gmp::sleep(cx.short_time());
            sends.then(|| (&*writer).write_all(&[byte]).or_shutdown())
        });
        let ender = cx.spawn_anywhere(move |cx| {
            gmp::sleep(cx.short_time());
            canceller.cancel();
        });
        let first_try = context.bind(|| read_byte(cx, &reader));
        if let Err(error) = &first_try {
            // Only a shutdown may fail the read before the context has ended, or with another error.
            let expected = context.check().err().map(|cause| {
                if cause.is_timeout() {
                    Errno::ETIMEDOUT
                } else {
                    Errno::ECANCELED
                }
            });
            let is_expected = expected.map(|errno| errno as i32) == error.raw_os_error();
            is_expected.then_some(()).ok_or(error).or_shutdown();
        }
        if sends {
            let received = first_try.or_else(|_| read_byte(cx, &reader));
            assert_eq!(received.or_shutdown(), byte);
        } else {
            assert!(first_try.is_err(), "read a byte that nobody sent");
        }
        sender.join();
        ender.join();
    }
}

/// Leaves goroutines in waits that only the shutdown can end.
pub(super) fn leftovers(cx: &mut SceneContext) {
    if !cx.prepare_to_park() {
        return;
    }
    for _ in 0..cx.number(1..6) {
        let (sender, receiver) = mpsc::channel::<()>();
        cx.spawn(move |cx| {
            let _held = (sender, Tracked::new(Kind::Value));
            let (reader, mut writer) = socket_pair();
            let error = match cx.number(0..3) {
                0 => read_byte(cx, &reader).map(drop),
                1 => writer.write_all(&vec![0; 4 << 20]),
                _ => TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
                    .unwrap()
                    .accept()
                    .map(drop),
            }
            .unwrap_err();
            assert!(tracking::is_shutting_down(), "{error} before the shutdown");
            assert_eq!(error.raw_os_error(), Some(Errno::ECANCELED as i32));
        });
        // A shutdown does not end a futex wait, but must still run a goroutine that is woken from one.
        cx.spawn(move |_| {
            let _held = Tracked::new(Kind::Value);
            receiver.recv().unwrap_err();
        });
    }
}
