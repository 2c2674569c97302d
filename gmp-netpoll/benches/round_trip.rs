//! The cost of one readiness round trip on one thread: ask to be told of a byte, send it through a
//! socket pair, poll, and read it. `io_alone` is the send and the read with no poller.

#![allow(missing_docs, reason = "criterion's macros make public functions")]

use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use criterion::{Bencher, Criterion, criterion_group, criterion_main};
use gmp_netpoll::{Direction, Poller};
use polling::PollMode;

const KEY: usize = 7;

fn pair() -> (UnixStream, UnixStream) {
    let (socket, peer) = UnixStream::pair().unwrap();
    socket.set_nonblocking(true).unwrap();
    (socket, peer)
}

fn send(mut peer: &UnixStream) {
    peer.write_all(&[1]).unwrap();
}

fn receive(mut socket: &UnixStream) {
    socket.read_exact(&mut [0]).unwrap();
}

fn io_alone(bencher: &mut Bencher) {
    let (socket, peer) = pair();
    bencher.iter(|| {
        send(&peer);
        receive(&socket);
    });
}

fn with_gmp_netpoll(bencher: &mut Bencher) {
    let (socket, peer) = pair();
    let poller = Poller::new().unwrap();
    let socket = poller.register(socket).unwrap();
    bencher.iter(|| {
        let mark = socket.mark(Direction::Read);
        let _wait = socket.wait(Direction::Read, mark, KEY).unwrap();
        send(&peer);
        let released = poller.wait(None, |key| assert_eq!(key, KEY));
        assert_eq!(released.unwrap(), 1);
        receive(socket.get_ref());
    });
}

fn with_mio(bencher: &mut Bencher) {
    let (socket, peer) = pair();
    let mut poll = mio::Poll::new().unwrap();
    let mut events = mio::Events::with_capacity(128);
    let both = mio::Interest::READABLE | mio::Interest::WRITABLE;
    let fd = socket.as_raw_fd();
    let mut source = mio::unix::SourceFd(&fd);
    let registry = poll.registry();
    registry
        .register(&mut source, mio::Token(KEY), both)
        .unwrap();
    bencher.iter(|| {
        send(&peer);
        poll.poll(&mut events, None).unwrap();
        assert!(events.iter().any(|e| e.token().0 == KEY && e.is_readable()));
        receive(&socket);
    });
}

fn with_polling(bencher: &mut Bencher, mode: PollMode) {
    let (socket, peer) = pair();
    let poller = polling::Poller::new().unwrap();
    let mut events = polling::Events::new();
    let interest = polling::Event::readable(KEY);
    // SAFETY: the socket is deleted from the poller below, before it is dropped.
    unsafe { poller.add_with_mode(&socket, interest, mode) }.unwrap();
    bencher.iter(|| {
        if mode == PollMode::Oneshot {
            poller.modify(&socket, interest).unwrap();
        }
        send(&peer);
        events.clear();
        poller.wait(&mut events, None).unwrap();
        assert!(events.iter().any(|e| e.key == KEY && e.readable));
        receive(&socket);
    });
    poller.delete(&socket).unwrap();
}

fn round_trip(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("round_trip");
    group.bench_function("io_alone", io_alone);
    group.bench_function("gmp-netpoll", with_gmp_netpoll);
    group.bench_function("mio", with_mio);
    group.bench_function("polling_edge", |b| with_polling(b, PollMode::Edge));
    group.bench_function("polling_oneshot", |b| with_polling(b, PollMode::Oneshot));
    group.finish();
}

criterion_group!(benches, round_trip);
criterion_main!(benches);
