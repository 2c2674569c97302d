//! TCP: transfers, errors, timeouts and deadlines.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Read, Write};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gmp::net::{Shutdown, SocketAddr, TcpStream};
use gmp::time::now;
use socket2::SockRef;

use crate::common::{everywhere, explored};
use crate::{BRIEF, listen, waiting, write_until_error};

fn pair() -> (Arc<TcpStream>, TcpStream) {
    let (listener, address) = listen();
    let client = TcpStream::connect(address).unwrap();
    let (server, peer) = listener.accept().unwrap();
    assert_eq!(peer, client.local_addr().unwrap());
    (Arc::new(client), server)
}

fn read(mut stream: &TcpStream) -> Result<usize, ErrorKind> {
    stream.read(&mut [0; 64]).map_err(|error| error.kind())
}

/// A pair whose first stream has waited once, and so is known to the poller.
fn polled_pair() -> (Arc<TcpStream>, TcpStream) {
    let (stream, peer) = pair();
    stream.set_read_timeout(Some(BRIEF)).unwrap();
    assert_eq!(read(&stream), Err(ErrorKind::WouldBlock));
    stream.set_read_timeout(None).unwrap();
    (stream, peer)
}

#[test]
fn a_reader_and_a_writer_work_at_once_and_lose_no_byte() {
    everywhere(|| {
        let (client, server) = pair();
        SockRef::from(&*client)
            .set_send_buffer_size(64 << 10)
            .unwrap();
        gmp::spawn(move || io::copy(&mut &server, &mut &server).unwrap());
        let message = || Vec::from_iter(0..251u8).repeat(10_000);
        let writer = client.clone();
        gmp::spawn(move || {
            (&*writer).write_all(&message()).unwrap();
            writer.shutdown(Shutdown::Write).unwrap();
        });
        let mut echoed = Vec::new();
        (&*client).read_to_end(&mut echoed).unwrap();
        assert!(echoed == message());
    });
}

#[test]
fn short_requests_and_replies_never_stall() {
    everywhere(|| {
        let (client, server) = pair();
        gmp::spawn(move || io::copy(&mut &server, &mut &server).unwrap());
        for len in (1..=64).cycle().take(500) {
            (&*client).write_all(&vec![7; len]).unwrap();
            assert_eq!(read(&client), Ok(len));
        }
    });
}

#[test]
fn an_end_that_came_with_the_last_bytes_is_seen() {
    everywhere(|| {
        let (stream, mut peer) = polled_pair();
        peer.write_all(b"bye").unwrap();
        drop(peer);
        gmp::sleep(BRIEF);
        assert_eq!((read(&stream), read(&stream)), (Ok(3), Ok(0)));
    });
}

#[test]
fn bytes_that_are_there_beat_the_shortest_timeout() {
    everywhere(|| {
        let (stream, mut peer) = polled_pair();
        peer.set_nodelay(true).unwrap();
        for _ in 0..20 {
            peer.write_all(b"x").unwrap();
            stream.set_read_timeout(None).unwrap();
            assert_eq!(stream.peek(&mut [0]).unwrap(), 1);
            stream
                .set_read_timeout(Some(Duration::from_nanos(1)))
                .unwrap();
            assert_eq!(read(&stream), Ok(1));
        }
    });
}

#[test]
fn bytes_behind_urgent_data_are_seen() {
    everywhere(|| {
        let (stream, mut peer) = polled_pair();
        peer.set_nodelay(true).unwrap();
        peer.write_all(b"before").unwrap();
        SockRef::from(&peer).send_out_of_band(b"!").unwrap();
        peer.write_all(b"after").unwrap();
        gmp::sleep(BRIEF);
        assert_eq!((read(&stream), read(&stream)), (Ok(6), Ok(5)));
    });
}

#[test]
fn peeks_and_vectored_calls_work() {
    everywhere(|| {
        let (stream, mut peer) = pair();
        let peeker = waiting(&stream, |s| s.peek(&mut [0; 2]).unwrap());
        let sent = peer.write_vectored(&[IoSlice::new(b"ab"); 2000]).unwrap();
        assert!(sent >= 4);
        assert_eq!(peeker.join().unwrap(), 2);
        let (mut head, mut tail) = ([0; 1], [0; 3]);
        let mut buffers = [IoSliceMut::new(&mut head), IoSliceMut::new(&mut tail)];
        assert_eq!((&*stream).read_vectored(&mut buffers).unwrap(), 4);
        assert_eq!((&head, &tail), (b"a", b"bab"));
    });
}

#[test]
fn several_goroutines_accept_on_one_listener() {
    everywhere(|| {
        let (listener, address) = listen();
        let listener = Arc::new(listener);
        let acceptors = [(); 4].map(|()| waiting(&listener, |l| l.accept().unwrap().1));
        let clients = [(); 4].map(|()| TcpStream::connect(address).unwrap());
        let mut accepted = acceptors.map(|acceptor| acceptor.join().unwrap());
        let mut connected = clients.map(|client| client.local_addr().unwrap());
        accepted.sort();
        connected.sort();
        assert_eq!(accepted, connected);
    });
}

#[test]
fn one_write_serves_several_waiting_readers() {
    everywhere(|| {
        let (stream, mut peer) = pair();
        let read_byte = |s: &TcpStream| io::BufReader::with_capacity(1, s).bytes().next();
        let readers = [(); 4].map(|()| waiting(&stream, read_byte));
        peer.write_all(&[1, 2, 3, 4]).unwrap();
        let mut bytes = readers.map(|reader| reader.join().unwrap().unwrap().unwrap());
        bytes.sort();
        assert_eq!(bytes, [1, 2, 3, 4]);
    });
}

#[test]
fn shutdown_wakes_a_reader_and_a_writer() {
    everywhere(|| {
        let (stream, _peer) = pair();
        let (reader, writer) = (
            waiting(&stream, read),
            waiting(&stream, |s| write_until_error(s)),
        );
        stream
            .try_clone()
            .unwrap()
            .shutdown(Shutdown::Both)
            .unwrap();
        assert_eq!(reader.join().unwrap(), Ok(0));
        assert_eq!(writer.join().unwrap(), ErrorKind::BrokenPipe);
    });
}

#[test]
fn a_reset_and_a_broken_pipe_are_errors() {
    everywhere(|| {
        let (stream, peer) = pair();
        let reader = waiting(&stream, read);
        SockRef::from(&peer)
            .set_linger(Some(Duration::ZERO))
            .unwrap();
        drop(peer);
        assert_eq!(reader.join().unwrap(), Err(ErrorKind::ConnectionReset));
        assert_eq!(write_until_error(&*stream), ErrorKind::BrokenPipe);
    });
}

#[test]
fn timeouts_fail_as_in_std_and_are_shared_with_clones() {
    everywhere(|| {
        let (stream, _peer) = pair();
        let refused = stream.set_read_timeout(Some(Duration::ZERO)).unwrap_err();
        assert_eq!(refused.kind(), ErrorKind::InvalidInput);
        let clone = stream.try_clone().unwrap();
        clone.set_read_timeout(Some(BRIEF)).unwrap();
        clone.set_write_timeout(Some(BRIEF)).unwrap();
        assert_eq!(stream.read_timeout().unwrap(), Some(BRIEF));
        let start = Instant::now();
        assert_eq!(read(&stream), Err(ErrorKind::WouldBlock));
        assert!(start.elapsed() >= BRIEF);
        assert_eq!(write_until_error(&*stream), ErrorKind::WouldBlock);
    });
}

#[test]
fn a_new_deadline_reaches_goroutines_that_already_wait() {
    everywhere(|| {
        let (stream, _peer) = pair();
        let (reader, writer) = (
            waiting(&stream, read),
            waiting(&stream, |s| write_until_error(s)),
        );
        let deadline = Instant::now() + BRIEF;
        stream.set_deadline(Some(deadline));
        assert_eq!(reader.join().unwrap(), Err(ErrorKind::TimedOut));
        assert!(Instant::now() >= deadline);
        assert_eq!(writer.join().unwrap(), ErrorKind::TimedOut);

        let listener = Arc::new(listen().0);
        let acceptor = waiting(&listener, |l| l.accept().unwrap_err().kind());
        listener.set_deadline(Some(deadline));
        assert_eq!(acceptor.join().unwrap(), ErrorKind::TimedOut);
    });
}

#[test]
fn a_passed_deadline_fails_its_direction_until_it_is_moved() {
    everywhere(|| {
        let long_ago = Instant::now();
        let (stream, mut peer) = pair();
        peer.write_all(b"x").unwrap();
        stream.set_read_deadline(Some(long_ago));
        assert_eq!(read(&stream), Err(ErrorKind::TimedOut));
        (&*stream).write_all(b"y").unwrap();
        stream.set_read_deadline(None);
        assert_eq!(read(&stream), Ok(1));
    });
}

#[test]
fn a_later_deadline_and_a_huge_timeout_do_not_end_a_wait() {
    everywhere(|| {
        let (stream, mut peer) = pair();
        stream.set_read_timeout(Some(Duration::MAX)).unwrap();
        let reader = waiting(&stream, read);
        stream.set_read_deadline(Some(Instant::now() + Duration::from_secs(3600)));
        gmp::sleep(BRIEF);
        peer.write_all(b"x").unwrap();
        assert_eq!(reader.join().unwrap(), Ok(1));
    });
}

#[test]
fn a_deadline_that_is_put_off_ends_a_wait_at_its_new_time() {
    explored(|| {
        let (stream, _peer) = pair();
        let old = now() + 4 * BRIEF;
        stream.set_read_deadline(Some(old));
        let shared = stream.clone();
        let reader = gmp::spawn(move || (read(&shared), now()));
        gmp::sleep(BRIEF);
        stream.set_read_deadline(Some(old + BRIEF));
        let (result, ended_at) = reader.join().unwrap();
        assert_eq!(result, Err(ErrorKind::TimedOut));
        assert_eq!(ended_at, old + BRIEF);
    });
}

#[test]
fn nonblocking_mode_does_not_wait() {
    everywhere(|| {
        let (stream, _peer) = pair();
        stream.set_nonblocking(true).unwrap();
        assert_eq!(read(&stream), Err(ErrorKind::WouldBlock));
    });
}

#[test]
fn connect_tries_each_address_and_reports_refusal() {
    everywhere(|| {
        // Bound but not listening, so that no other test can take the port.
        let unlistening =
            socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
        unlistening
            .bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into())
            .unwrap();
        let refusing = unlistening.local_addr().unwrap().as_socket().unwrap();
        let (_listener, open) = listen();
        let connect = |to: &[SocketAddr]| match TcpStream::connect(to) {
            Ok(stream) => Ok(stream.peer_addr().unwrap()),
            Err(error) => Err(error.kind()),
        };
        assert_eq!(connect(&[refusing]), Err(ErrorKind::ConnectionRefused));
        assert_eq!(connect(&[refusing, open]), Ok(open));
        assert_eq!(connect(&[]), Err(ErrorKind::InvalidInput));
        let by_name = TcpStream::connect(format!("127.0.0.1:{}", open.port())).unwrap();
        assert_eq!(by_name.peer_addr().unwrap(), open);
    });
}

#[test]
#[cfg(target_os = "linux")]
fn a_connect_to_a_full_backlog_times_out() {
    everywhere(|| {
        let (listener, address) = listen();
        SockRef::from(&listener).listen(0).unwrap();
        let _queued = TcpStream::connect(address).unwrap();
        let attempts = (0..4).map(|_| TcpStream::connect_timeout(&address, BRIEF));
        let error = attempts.collect::<io::Result<Vec<_>>>().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::TimedOut);
    });
}

#[test]
fn the_backlog_is_longer_than_that_of_std() {
    let limit = std::fs::read_to_string("/proc/sys/net/core/somaxconn");
    let limit = limit.map_or(128, |text| text.trim().parse().unwrap());
    let (listener, address) = listen();
    let connect = |_| TcpStream::connect_timeout(&address, Duration::from_secs(30)).unwrap();
    let count = limit.min(200);
    (0..count).map(connect).for_each(drop);
    assert!(listener.incoming().take(count).all(|stream| stream.is_ok()));
}

#[test]
fn conversions_keep_the_connection_and_its_timeouts() {
    everywhere(|| {
        let (stream, mut peer) = polled_pair();
        let timeout = Some(Duration::from_secs(100));
        stream.set_read_timeout(timeout).unwrap();
        let stream = std::net::TcpStream::from(Arc::into_inner(stream).unwrap());
        assert_eq!(stream.read_timeout().unwrap(), timeout);
        assert!(!SockRef::from(&stream).nonblocking().unwrap());

        let stream = Arc::new(TcpStream::from(OwnedFd::from(stream)));
        assert_eq!(stream.read_timeout().unwrap(), timeout);
        let reader = waiting(&stream, read);
        peer.write_all(b"x").unwrap();
        assert_eq!(reader.join().unwrap(), Ok(1));
    });
}

#[test]
fn a_timeout_finer_than_the_kernel_keeps_is_not_lost_in_a_conversion() {
    let (stream, _peer) = pair();
    let timeout = Some(Duration::from_nanos(1));
    stream.set_read_timeout(timeout).unwrap();
    stream.set_write_timeout(timeout).unwrap();
    let stream = std::net::TcpStream::from(Arc::into_inner(stream).unwrap());
    assert!(stream.read_timeout().unwrap().is_some());
    assert!(stream.write_timeout().unwrap().is_some());
}
