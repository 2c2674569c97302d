//! UDP, Unix sockets and other descriptors.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::process::{Command, Stdio};
use std::time::Instant;

use gmp::net::{Pollable, UdpSocket, UnixDatagram, UnixListener, UnixStream};
use socket2::SockRef;

use crate::common::everywhere;
use crate::{BRIEF, once_waiting};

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
fn unix_datagrams_keep_their_bounds_and_their_sender() {
    everywhere(|| {
        let folder = tempfile::tempdir().unwrap();
        let [server_path, client_path] = ["server", "client"].map(|name| folder.path().join(name));
        let [server, client] = [&server_path, &client_path].map(|p| UnixDatagram::bind(p).unwrap());
        let echo = once_waiting(gmp::spawn(move || {
            let mut buffer = [0; 64];
            let (len, sender) = server.recv_from(&mut buffer).unwrap();
            server.send_to_addr(&buffer[..len], &sender).unwrap();
            sender
        }));
        client.connect(&server_path).unwrap();
        let peer = client.peer_addr().unwrap();
        assert_eq!(peer.as_pathname(), Some(&*server_path));
        client.send(b"one").unwrap();
        let mut buffer = [0; 64];
        let len = client.recv(&mut buffer).unwrap();
        assert_eq!(&buffer[..len], b"one");
        assert_eq!(echo.join().unwrap().as_pathname(), Some(&*client_path));
    });
}

/// Other systems refuse a datagram for a full receiver.
#[test]
#[cfg(target_os = "linux")]
fn a_unix_datagram_waits_for_room_at_its_receiver() {
    // More than `net.unix.max_dgram_qlen`, which is 10 by default and 512 under systemd.
    const DATAGRAMS: u16 = 600;
    everywhere(|| {
        for is_connected in [false, true] {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("receiver");
            let receiver = UnixDatagram::bind(&path).unwrap();
            let sender = once_waiting(gmp::spawn(move || {
                let socket = UnixDatagram::unbound().unwrap();
                for bytes in (0..DATAGRAMS).map(u16::to_le_bytes) {
                    if is_connected {
                        socket.connect(&path).unwrap();
                        socket.send(&bytes).unwrap();
                    } else {
                        socket.send_to(&bytes, &path).unwrap();
                    }
                }
            }));
            for expected in 0..DATAGRAMS {
                let mut bytes = [0; 2];
                receiver.recv(&mut bytes).unwrap();
                assert_eq!(u16::from_le_bytes(bytes), expected);
            }
            sender.join().unwrap();
        }
    });
}

#[test]
fn the_reader_of_a_named_pipe_sees_its_last_writer_go() {
    everywhere(|| {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("fifo");
        assert!(
            Command::new("mkfifo")
                .arg(&path)
                .status()
                .unwrap()
                .success()
        );
        // Opening one end alone would block, unless it is for both directions.
        let writer = File::options().read(true).write(true).open(&path).unwrap();
        let pipe = Pollable::new(File::open(&path).unwrap()).unwrap();
        (&writer).write_all(b"last words").unwrap();
        let reader = once_waiting(gmp::spawn(move || io::read_to_string(pipe)));
        drop(writer);
        assert_eq!(reader.join().unwrap().unwrap(), "last words");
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
