//! Conversions from and to std's sockets, and the corners of std's API.

use std::io::{ErrorKind, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net as std_net;

use gmp::net::{TcpListener, TcpStream, UdpSocket, UnixDatagram, UnixListener, UnixStream};
use socket2::SockRef;

use crate::common::watched;

#[test]
fn every_conversion_keeps_nonblocking_mode() {
    macro_rules! round_trip {
        ($ours:ty, $socket:expr, $call:expr) => {{
            let socket = $socket;
            socket.set_nonblocking(true).unwrap();
            let socket = <$ours>::from(socket);
            assert_eq!($call(&socket).unwrap_err().kind(), ErrorKind::WouldBlock);
            let socket = <$ours>::from(OwnedFd::from(socket));
            assert_eq!($call(&socket).unwrap_err().kind(), ErrorKind::WouldBlock);
            socket.set_nonblocking(false).unwrap();
            assert!(!SockRef::from(&OwnedFd::from(socket)).nonblocking().unwrap());
        }};
    }
    watched("conversions", || {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let stream = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let _peer = listener.accept().unwrap();
        round_trip!(TcpListener, listener, TcpListener::accept);
        round_trip!(TcpStream, stream, |s: &TcpStream| s.peek(&mut [0]));

        let socket = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
        round_trip!(UdpSocket, socket, |s: &UdpSocket| s.recv(&mut [0]));

        let folder = tempfile::tempdir().unwrap();
        let listener = std_net::UnixListener::bind(folder.path().join("socket")).unwrap();
        round_trip!(UnixListener, listener, UnixListener::accept);
        let (stream, _peer) = std_net::UnixStream::pair().unwrap();
        round_trip!(UnixStream, stream, |mut s: &UnixStream| s.read(&mut [0]));
        let (socket, _peer) = std_net::UnixDatagram::pair().unwrap();
        round_trip!(UnixDatagram, socket, |s: &UnixDatagram| s.recv(&mut [0]));
    });
}

#[test]
#[cfg(target_os = "linux")]
fn std_clones_of_a_blocking_socket_all_wait_once_converted() {
    use std::time::Instant;

    use crate::BRIEF;

    let (stream, _peer) = std_net::UnixStream::pair().unwrap();
    stream.set_read_timeout(Some(4 * BRIEF)).unwrap();
    let clones = [(); 2].map(|()| stream.try_clone().unwrap());
    let [first, second] = clones.map(UnixStream::from);
    drop(first);
    for mut stream in [second, stream.into()] {
        let start = Instant::now();
        let error = stream.read(&mut [0]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::WouldBlock);
        assert!(start.elapsed() >= 4 * BRIEF);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn our_own_flag_never_makes_a_converted_duplicate_non_blocking() {
    use std::os::fd::AsFd;
    use std::time::Instant;

    use crate::BRIEF;

    fn assert_waits(socket: OwnedFd) {
        SockRef::from(&socket)
            .set_read_timeout(Some(4 * BRIEF))
            .unwrap();
        let start = Instant::now();
        assert!(TcpStream::from(socket).read(&mut [0]).is_err());
        assert!(start.elapsed() >= 4 * BRIEF);
    }
    let (connected, accepted) = crate::tcp_pair().unwrap();
    assert_waits(connected.as_fd().try_clone_to_owned().unwrap());
    assert_waits(accepted.as_fd().try_clone_to_owned().unwrap());
    // The handle that set the flag is gone by the time of the second conversion.
    let stream = std::net::TcpStream::from(connected);
    drop(TcpStream::from(stream.try_clone().unwrap()));
    assert_waits(stream.into());
}

#[test]
#[cfg(target_os = "linux")]
fn quickack_reaches_the_kernel() {
    let (stream, _peer) = crate::tcp_pair().unwrap();
    for quickack in [false, true] {
        stream.set_quickack(quickack).unwrap();
        assert_eq!(stream.quickack().unwrap(), quickack);
        assert_eq!(SockRef::from(&stream).tcp_quickack().unwrap(), quickack);
    }
}
