//! A call that waits learns of a `shutdown`, and ends as it does in std. Linux reports several of
//! these to a blocking call alone, so each kind of socket is tried.

#![cfg(target_os = "linux")]

use std::io::{ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net as std_net;
use std::sync::Arc;

use gmp::net::{Pollable, Shutdown, UdpSocket, UnixDatagram, UnixListener, UnixStream};
use gmp_netpoll::{Direction, Poller};
use socket2::SockRef;

use crate::common::{everywhere, join_all};
use crate::{listen, once_waiting, tcp_pair, waiting, write_until_error};

/// Shuts a socket down behind gmp's back, as another process that shares it would.
fn shut_down(socket: &impl AsFd, how: Shutdown) {
    // A socket with no peer reports `NotConnected`, and is shut down all the same.
    let _ = SockRef::from(socket).shutdown(how);
}

#[test]
fn every_shutdown_that_ends_a_unix_write_wakes_all_writers() {
    everywhere(|| {
        let endings: [fn(&UnixStream, &UnixStream); 5] = [
            |own, _| own.shutdown(Shutdown::Write).unwrap(),
            |own, _| own.try_clone().unwrap().shutdown(Shutdown::Write).unwrap(),
            |own, _| shut_down(own, Shutdown::Write),
            |_, peer| peer.shutdown(Shutdown::Read).unwrap(),
            |_, peer| peer.shutdown(Shutdown::Both).unwrap(),
        ];
        for end in endings {
            let (stream, peer) = UnixStream::pair().unwrap();
            let (clone, stream) = (Arc::new(stream.try_clone().unwrap()), Arc::new(stream));
            let writers = [&stream, &clone, &stream].map(|s| waiting(s, |s| write_until_error(s)));
            end(&stream, &peer);
            assert_eq!(join_all(writers), [ErrorKind::BrokenPipe; 3]);
        }
    });
}

#[test]
fn a_shutdown_wakes_a_tcp_writer() {
    everywhere(|| {
        let (stream, _peer) = tcp_pair().unwrap();
        let stream = Arc::new(stream);
        let writer = waiting(&stream, |s| write_until_error(s));
        shut_down(&*stream, Shutdown::Write);
        assert_eq!(writer.join().unwrap(), ErrorKind::BrokenPipe);
    });
}

#[test]
fn a_shutdown_at_either_end_wakes_all_readers_of_a_unix_stream() {
    everywhere(|| {
        for is_own in [true, false] {
            let (stream, peer) = UnixStream::pair().unwrap();
            let stream = Arc::new(stream);
            let readers = [(); 3].map(|()| waiting(&stream, |mut s| s.read(&mut [0]).unwrap()));
            if is_own {
                stream.shutdown(Shutdown::Read).unwrap();
            } else {
                peer.shutdown(Shutdown::Write).unwrap();
            }
            assert_eq!(join_all(readers), [0; 3]);
        }
    });
}

#[test]
fn the_peers_shutdown_reaches_a_pollable_and_a_bare_registration() {
    everywhere(|| {
        let (stream, peer) = std_net::UnixStream::pair().unwrap();
        let pollable = Pollable::new(stream.try_clone().unwrap()).unwrap();
        let registration = Poller::current().unwrap().register(stream).unwrap();
        let write = move || registration.retry(Direction::Write, |mut s| s.write(&[0]));
        let writers = [
            once_waiting(gmp::spawn(move || write_until_error(pollable))),
            once_waiting(gmp::spawn(move || write().unwrap_err().kind())),
        ];
        peer.shutdown(Shutdown::Read).unwrap();
        assert_eq!(join_all(writers), [ErrorKind::BrokenPipe; 2]);
    });
}

#[test]
fn a_shutdown_ends_the_accepts_of_a_listener() {
    everywhere(|| {
        let folder = tempfile::tempdir().unwrap();
        let unix = Arc::new(UnixListener::bind(folder.path().join("socket")).unwrap());
        let tcp = Arc::new(listen().0);
        let acceptors = [(); 2].map(|()| {
            [
                waiting(&unix, |l| l.accept().unwrap_err().kind()),
                waiting(&tcp, |l| l.accept().unwrap_err().kind()),
            ]
        });
        shut_down(&*unix, Shutdown::Read);
        shut_down(&*tcp, Shutdown::Read);
        let errors = join_all(acceptors.into_iter().flatten());
        assert_eq!(errors, [ErrorKind::InvalidInput; 4]);
        assert_eq!(unix.accept().unwrap_err().kind(), ErrorKind::InvalidInput);
    });
}

#[test]
fn a_shutdown_ends_the_receives_of_a_udp_socket() {
    fn receive_each_way(socket: &UdpSocket) -> [Result<usize, ErrorKind>; 4] {
        let results = [
            socket.recv(&mut [0]),
            socket.peek(&mut [0]),
            socket.recv_from(&mut [0]).map(|(len, _)| len),
            socket.peek_from(&mut [0]).map(|(len, _)| len),
        ];
        results.map(|result| result.map_err(|error| error.kind()))
    }
    everywhere(|| {
        let socket = Arc::new(UdpSocket::bind("127.0.0.1:0").unwrap());
        let readers = [(); 2].map(|()| waiting(&socket, receive_each_way));
        shut_down(&*socket, Shutdown::Read);
        let no_sender = Err(ErrorKind::InvalidInput);
        assert_eq!(join_all(readers), [[Ok(0), Ok(0), no_sender, no_sender]; 2]);
    });
}

#[test]
fn a_shutdown_ends_the_read_of_a_pollable_datagram_socket() {
    everywhere(|| {
        let (socket, _peer) = std_net::UnixDatagram::pair().unwrap();
        let socket = Arc::new(Pollable::new(socket).unwrap());
        let reader = waiting(&socket, |mut s| s.read(&mut [0]).unwrap());
        shut_down(&*socket, Shutdown::Read);
        assert_eq!(reader.join().unwrap(), 0);
    });
}

#[test]
fn a_shutdown_ends_the_calls_of_a_unix_datagram_socket() {
    everywhere(|| {
        let (socket, _peer) = UnixDatagram::pair().unwrap();
        let socket = Arc::new(socket);
        let reader = waiting(&socket, |s| s.recv_from(&mut [0]).unwrap());
        let writer = waiting(&socket, |s| {
            let mut sends = std::iter::repeat_with(|| s.send(&[0; 1024]));
            sends.find_map(Result::err).unwrap().kind()
        });
        socket.shutdown(Shutdown::Write).unwrap();
        assert_eq!(writer.join().unwrap(), ErrorKind::BrokenPipe);
        socket.shutdown(Shutdown::Read).unwrap();
        let (len, sender) = reader.join().unwrap();
        assert_eq!((len, sender.is_unnamed()), (0, true));

        assert_eq!(socket.recv(&mut [0]).unwrap(), 0);
        socket.set_nonblocking(true).unwrap();
        let error = socket.recv(&mut [0]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::WouldBlock);
    });
}

#[test]
fn datagrams_from_before_a_shutdown_are_still_received() {
    everywhere(|| {
        let (socket, peer) = UnixDatagram::pair().unwrap();
        let socket = Arc::new(socket);
        let readers = [(); 3].map(|()| waiting(&socket, |s| s.recv(&mut [0; 8]).unwrap()));
        peer.send(b"a").and(peer.send(b"bc")).unwrap();
        socket.shutdown(Shutdown::Read).unwrap();
        assert_eq!(join_all(readers), [1, 2, 0]);
    });
}
