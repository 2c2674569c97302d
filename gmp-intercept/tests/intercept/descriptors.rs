use std::fs::File;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd, OwnedFd};
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use socket2::{Domain, Socket, Type};

use crate::support::*;

fn pattern(length: usize) -> Vec<u8> {
    (0..length).map(|i| (i % 251) as u8).collect()
}

/// One call writes far more than the kernel holds, so both ends must park again and again.
fn transfers_whole(mut reader: impl Read + Send + 'static, mut writer: impl Write) {
    let bytes = pattern(12 << 20);
    let reader = spawn_parked(move || {
        let mut received = Vec::new();
        reader.read_to_end(&mut received).map(|_| received)
    });
    let (first, rest) = bytes.split_at(6 << 20);
    assert_eq!(writer.write(first).unwrap(), first.len());
    let slices = Vec::from_iter(rest.chunks(70_001).map(IoSlice::new));
    assert_eq!(writer.write_vectored(&slices).unwrap(), rest.len());
    drop(writer);
    assert!(reader.join().unwrap().unwrap() == bytes);
}

#[test]
fn a_blocking_write_parks_until_all_is_written() {
    on_one_p(|| {
        let (reader, writer) = tcp_pair();
        transfers_whole(reader, writer);
        let (reader, writer) = UnixStream::pair().unwrap();
        transfers_whole(
            File::from(OwnedFd::from(reader)),
            File::from(OwnedFd::from(writer)),
        );
        let (reader, writer) = io::pipe().unwrap();
        transfers_whole(reader, writer);
    });
}

#[test]
fn a_named_pipe_parks_too() {
    on_one_p(|| {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("fifo");
        nix::unistd::mkfifo(&path, nix::sys::stat::Mode::S_IRWXU).unwrap();
        let both = File::options().read(true).write(true).open(&path).unwrap();
        let (reader, writer) = (File::open(&path).unwrap(), File::create(&path).unwrap());
        drop(both);
        transfers_whole(reader, writer);
    });
}

#[test]
fn a_thousand_connections_need_no_threads() {
    enabled(|| {
        gmp::Builder::new()
            .procs(2)
            .no_monitor()
            .build()
            .unwrap()
            .run(|| {
                let listener = TcpListener::bind("127.0.0.1:0").unwrap();
                let address = listener.local_addr().unwrap();
                gmp::spawn(move || {
                    for socket in listener.incoming().take(1000) {
                        let mut socket = socket.unwrap();
                        gmp::spawn(move || {
                            let mut number = [0; 4];
                            socket.read_exact(&mut number).unwrap();
                            std::thread::sleep(5 * MILLISECOND);
                            socket.write_all(&number).unwrap();
                        });
                    }
                });
                let ask = move |number: u32| {
                    let mut socket = TcpStream::connect(address).unwrap();
                    socket.write_all(&number.to_be_bytes()).unwrap();
                    let mut echo = Vec::new();
                    socket.read_to_end(&mut echo).unwrap();
                    assert_eq!(echo, number.to_be_bytes());
                };
                let client = |first: u32| gmp::spawn(move || (first..first + 10).for_each(ask));
                let clients = Vec::from_iter((0..1000).step_by(10).map(client));
                clients
                    .into_iter()
                    .for_each(|client| client.join().unwrap());
                assert!(thread_count() < 30, "{}", thread_count());
            });
    });
}

#[test]
fn the_descriptor_stays_blocking_while_a_goroutine_waits() {
    on_one_p(|| {
        let (mut reader, mut writer) = tcp_pair();
        let duplicate = reader.try_clone().unwrap();
        let reading = spawn_parked(move || reader.read(&mut [0]).unwrap());
        assert!(!socket2::SockRef::from(&duplicate).nonblocking().unwrap());
        writer.write_all(b"x").unwrap();
        assert_eq!(reading.join().unwrap(), 1);
    });
}

#[test]
fn a_timeout_lasts_as_long_as_it_says_and_others_run_meanwhile() {
    on_one_p(|| {
        let (mut reader, mut writer) = tcp_pair();
        // The second is longer than a wait on cached answers may last.
        for timeout in [20, 120].map(Duration::from_millis) {
            reader.set_read_timeout(Some(timeout)).unwrap();
            for _ in 0..2 {
                let start = Instant::now();
                assert_eq!(
                    reader.read(&mut [0]).unwrap_err().kind(),
                    ErrorKind::WouldBlock
                );
                assert!(start.elapsed() >= timeout);
            }
        }
        // A short timeout may be over before the call parks, if the thread loses its core.
        reader.set_read_timeout(Some(TIMEOUT)).unwrap();
        // The second read waits on cached answers.
        let echo = gmp::spawn(move || {
            for _ in 0..2 {
                reader.read_exact(&mut [0]).unwrap();
                reader.write_all(&[0]).unwrap();
            }
        });
        for _ in 0..2 {
            until_parked(&echo);
            writer.write_all(&[0]).unwrap();
            writer.read_exact(&mut [0]).unwrap();
        }
        echo.join().unwrap();
    });
}

#[test]
fn connect_parks_while_the_listener_is_full() {
    on_one_p(|| {
        let listener = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        listener
            .bind(
                &"127.0.0.1:0"
                    .parse::<std::net::SocketAddr>()
                    .unwrap()
                    .into(),
            )
            .unwrap();
        listener.listen(0).unwrap();
        let address = listener.local_addr().unwrap();
        let _first = TcpStream::connect(address.as_socket().unwrap()).unwrap();

        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.set_write_timeout(Some(20 * MILLISECOND)).unwrap();
        for expected in [libc::EINPROGRESS, libc::EALREADY] {
            assert_eq!(
                socket.connect(&address).unwrap_err().raw_os_error(),
                Some(expected)
            );
        }
        socket.set_write_timeout(None).unwrap();
        let connecting = spawn_parked(move || socket.connect(&address).map(|()| socket));
        listener.accept().unwrap();
        assert!(!connecting.join().unwrap().unwrap().nonblocking().unwrap());

        let closed = listener.local_addr().unwrap().as_socket().unwrap();
        drop(listener);
        assert_eq!(
            TcpStream::connect(closed).unwrap_err().kind(),
            ErrorKind::ConnectionRefused
        );
    });
}

#[test]
fn many_readers_of_one_socket_are_served_in_turn() {
    on_one_p(|| {
        let socket = Arc::new(UdpSocket::bind("127.0.0.1:0").unwrap());
        socket.connect(socket.local_addr().unwrap()).unwrap();
        let reader = |_| {
            let socket = socket.clone();
            spawn_parked(move || {
                let mut number = [0];
                socket.recv(&mut number).unwrap();
                number[0]
            })
        };
        let mut readers = (0..100).map(reader).collect::<Vec<_>>().into_iter();
        // A reader that is woken for nothing would lose its place.
        for number in 0..50 {
            socket.send(&[number]).unwrap();
            assert_eq!(readers.next().unwrap().join().unwrap(), number);
        }
        // These are one event, so each reader must release the next.
        (50..100).for_each(|number| _ = socket.send(&[number]).unwrap());
        assert!(readers.map(|reader| reader.join().unwrap()).eq(50..100));
    });
}

#[test]
fn many_goroutines_accept_on_one_listener_without_blocking_a_thread() {
    enabled(|| {
        gmp::Builder::new()
            .procs(2)
            .no_monitor()
            .build()
            .unwrap()
            .run(|| {
                let listener = Arc::new(TcpListener::bind("127.0.0.1:0").unwrap());
                let address = listener.local_addr().unwrap();
                for _ in 0..50 {
                    let listener = listener.clone();
                    gmp::spawn(move || {
                        while let Ok((mut socket, _)) = listener.accept() {
                            socket.write_all(b"x").unwrap();
                        }
                    });
                }
                let ask = move |_| {
                    assert_eq!(
                        io::read_to_string(TcpStream::connect(address).unwrap()).unwrap(),
                        "x"
                    )
                };
                let clients =
                    Vec::from_iter((0..4).map(|_| gmp::spawn(move || (0..200).for_each(ask))));
                clients
                    .into_iter()
                    .for_each(|client| client.join().unwrap());
            });
    });
}

#[test]
fn a_shutdown_that_the_poller_is_not_told_of_ends_the_wait() {
    on_one_p(|| {
        let (socket, _peer) = UnixDatagram::pair().unwrap();
        let clone = socket.try_clone().unwrap();
        let reading = spawn_parked(move || socket.recv(&mut [0]).unwrap());
        clone.shutdown(Shutdown::Read).unwrap();
        assert_eq!(reading.join().unwrap(), 0);

        let (mut socket, _peer) = UnixStream::pair().unwrap();
        let clone = socket.try_clone().unwrap();
        let writing = spawn_parked(move || socket.write_all(&pattern(4 << 20)).unwrap_err());
        clone.shutdown(Shutdown::Write).unwrap();
        assert_eq!(writing.join().unwrap().kind(), ErrorKind::BrokenPipe);
    });
}

/// Parks once in a read of `socket`.
fn read_later(socket: &mut impl Read, peer: &UnixStream) {
    let mut peer = peer.try_clone().unwrap();
    gmp::spawn(move || peer.write_all(b"x").unwrap());
    assert_eq!(socket.read(&mut [0; 2]).unwrap(), 1);
}

#[test]
fn a_number_that_is_reused_unseen_loses_no_wake_up() {
    on_one_p(|| {
        let (mut socket, peer) = UnixStream::pair().unwrap();
        read_later(&mut socket, &peer);
        for _ in 0..3 {
            let (other, peer) = UnixStream::pair().unwrap();
            // SAFETY: both are open, and `socket` owns the number that gets another file.
            unsafe { libc::syscall(libc::SYS_dup3, other.as_raw_fd(), socket.as_raw_fd(), 0) };
            read_later(&mut socket, &peer);
        }
    });
}

#[test]
fn a_read_whose_descriptor_is_closed_takes_nothing_from_the_next_file() {
    on_one_p(|| {
        let (socket, _peer) = UnixStream::pair().unwrap();
        let number = socket.into_raw_fd();
        let reading = spawn_parked(move || {
            // SAFETY: the buffer has one byte.
            let count = unsafe { libc::recv(number, [0u8].as_mut_ptr().cast(), 1, 0) };
            (count, errno())
        });
        let (other, peer) = UnixStream::pair().unwrap();
        // SAFETY: nothing owns the number, and afterwards only the result does.
        let mut next = unsafe { UnixStream::from_raw_fd(libc::dup2(other.as_raw_fd(), number)) };
        read_later(&mut next, &peer);
        assert_eq!(reading.join().unwrap(), (-1, libc::EBADF));
    });
}

fn poll_one(fd: i32, events: i16, millis: i32) -> (i32, i16) {
    let mut entry = libc::pollfd {
        fd,
        events,
        revents: 0,
    };
    // SAFETY: there is one entry.
    (unsafe { libc::poll(&mut entry, 1, millis) }, entry.revents)
}

#[test]
fn a_socket_passes_between_std_and_gmp_and_can_be_polled_in_both() {
    on_one_p(|| {
        let (mut socket, mut peer) = UnixStream::pair().unwrap();
        read_later(&mut socket, &peer);
        let mut socket = gmp::net::UnixStream::from(socket);
        read_later(&mut socket, &peer);

        let number = socket.as_raw_fd();
        let polling = spawn_parked(move || poll_one(number, libc::POLLIN, -1));
        peer.write_all(b"x").unwrap();
        assert_eq!(polling.join().unwrap(), (1, libc::POLLIN));
        socket.read_exact(&mut [0]).unwrap();

        // The poller's entry changes hands under this wait.
        let polling = spawn_parked(move || poll_one(number, libc::POLLIN, -1));
        let _socket = UnixStream::from(socket);
        peer.write_all(b"x").unwrap();
        assert_eq!(polling.join().unwrap(), (1, libc::POLLIN));
    });
}

#[test]
fn another_event_loop_parks_in_its_epoll() {
    on_one_p(|| {
        let (socket, mut peer) = UnixStream::pair().unwrap();
        let poller = gmp_netpoll::Poller::new().unwrap();
        let socket = poller.register(socket).unwrap();
        let read = gmp_netpoll::Direction::Read;
        let _queued = socket.wait(read, socket.mark(read), ()).unwrap();
        let waiting = spawn_parked(move || poller.wait(None, drop).unwrap());
        peer.write_all(b"x").unwrap();
        assert_eq!(waiting.join().unwrap(), 1);
    });
}

#[test]
fn a_childs_pipes_park_and_the_wait_for_its_end_is_announced() {
    on_one_p(|| {
        let mut child = Command::new("cat")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let (output, input) = (child.stdout.take().unwrap(), child.stdin.take().unwrap());
        let waiting = gmp::spawn(move || child.wait().unwrap());
        while waiting.state() != gmp::State::Syscall {
            gmp::yield_now();
        }
        transfers_whole(output, input);
        assert!(waiting.join().unwrap().success());
    });
}

#[test]
fn without_a_poller_the_call_is_announced() {
    enabled(|| {
        let runtime = gmp_core::Builder::new(gmp::policy::Go::new())
            .procs(1)
            .build();
        runtime.unwrap().run(|| {
            let (mut socket, peer) = UnixStream::pair().unwrap();
            read_later(&mut socket, &peer);
        });
    });
}
