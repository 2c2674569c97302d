//! UDP, Unix sockets and other descriptors.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::process::{Command, Stdio};
use std::time::Instant;

use gmp::net::{Pollable, UdpSocket, UnixListener, UnixStream};
use socket2::SockRef;

use crate::BRIEF;
use crate::common::everywhere;

#[test]
fn datagrams_keep_their_bounds_and_their_sender() {
    everywhere(|| {
        let [server, client] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
        client.connect(server.local_addr().unwrap()).unwrap();
        gmp::spawn(move || {
            let mut buffer = [0; 64];
            for _ in 0..2 {
                let peeked = server.peek_from(&mut buffer).unwrap();
                let (len, sender) = server.recv_from(&mut buffer).unwrap();
                assert_eq!(peeked, (len, sender));
                server.send_to(&buffer[..len], sender).unwrap();
            }
        });
        gmp::sleep(BRIEF);
        let messages = [&b"one"[..], b"and two"];
        for message in messages {
            client.send(message).unwrap();
        }
        for message in messages {
            let mut buffer = [0; 64];
            let len = client.recv(&mut buffer).unwrap();
            assert_eq!(&buffer[..len], message);
        }
        client.set_read_deadline(Some(Instant::now() + BRIEF));
        assert_eq!(
            client.recv(&mut [0]).unwrap_err().kind(),
            ErrorKind::TimedOut
        );
    });
}

#[test]
fn unix_clients_get_through_a_short_backlog() {
    everywhere(|| {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("backlog");
        assert_eq!(
            UnixStream::connect(&path).unwrap_err().kind(),
            ErrorKind::NotFound
        );
        let listener = UnixListener::bind(&path).unwrap();
        // Other systems refuse a connect to a full backlog.
        if cfg!(target_os = "linux") {
            SockRef::from(&listener).listen(1).unwrap();
        }
        for _ in 0..8 {
            let path = path.clone();
            gmp::spawn(move || UnixStream::connect(path).unwrap().write_all(b"hi").unwrap());
        }
        gmp::sleep(BRIEF);
        for stream in listener.incoming().take(8) {
            assert_eq!(io::read_to_string(stream.unwrap()).unwrap(), "hi");
        }
    });
}

#[test]
#[cfg(target_os = "linux")]
fn abstract_unix_addresses_work() {
    use std::os::linux::net::SocketAddrExt;
    everywhere(|| {
        let name = format!("gmp-{}", std::process::id());
        let name = format!("{name}-{:?}", Instant::now());
        let address = std::os::unix::net::SocketAddr::from_abstract_name(&name).unwrap();
        let _listener = UnixListener::bind_addr(&address).unwrap();
        let peer = UnixStream::connect_addr(&address)
            .unwrap()
            .peer_addr()
            .unwrap();
        assert_eq!(peer.as_abstract_name(), Some(name.as_bytes()));
    });
}

#[test]
fn a_child_is_fed_and_read_through_pipes() {
    everywhere(|| {
        let mut cat = Command::new("cat");
        let mut child = cat
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut input = Pollable::new(child.stdin.take().unwrap()).unwrap();
        let output = Pollable::new(child.stdout.take().unwrap()).unwrap();
        let text = || "more than a pipe holds\n".repeat(50_000);
        gmp::spawn(move || input.write_all(text().as_bytes()).unwrap());
        assert!(io::read_to_string(output).unwrap() == text());
        assert!(child.wait().unwrap().success());
    });
}

#[test]
fn a_pipe_obeys_deadlines_and_is_handed_back_blocking() {
    everywhere(|| {
        let (reader, _writer) = io::pipe().unwrap();
        let mut reader = Pollable::new(reader).unwrap();
        reader.set_read_deadline(Some(Instant::now() + BRIEF));
        assert_eq!(
            reader.read(&mut [0]).unwrap_err().kind(),
            ErrorKind::TimedOut
        );
        assert!(
            !SockRef::from(&reader.into_inner().unwrap())
                .nonblocking()
                .unwrap()
        );
    });
}

#[test]
fn a_regular_file_is_read_and_written_without_the_poller() {
    everywhere(|| {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        let mut file = Pollable::new(File::create(&path).unwrap()).unwrap();
        file.write_all(b"on disk").unwrap();
        let file = Pollable::new(File::open(&path).unwrap()).unwrap();
        assert_eq!(io::read_to_string(file).unwrap(), "on disk");
    });
}
