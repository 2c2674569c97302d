//! Plays seeded sequences of calls with and without interception, and compares every result.
//!
//! Before a call that would block for good, the script asks the kernel whether it would. If so, a
//! plain thread acts on the other end a moment later, in a way whose outcome does not depend on when.

use std::fs::File;
use std::net::{TcpListener, UdpSocket};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::atomic::AtomicU32;
use std::{io, mem, ptr, thread};

use fastrand::Rng;
use gmp_test_support::ChildTest;
use libc::{MSG_DONTWAIT, MSG_PEEK, MSG_WAITALL};
use socket2::{Domain, SockRef, Socket, Type};

use crate::futexes::futex;
use crate::support::*;

const SEEDS: u64 = 96;
const STEPS: usize = 40;
const LARGE: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Tcp,
    UnixStream,
    Pipe,
    Udp,
    UnixDatagram,
    SequencedPacket,
}

const KINDS: [Kind; 6] = [
    Kind::Tcp,
    Kind::UnixStream,
    Kind::Pipe,
    Kind::Udp,
    Kind::UnixDatagram,
    Kind::SequencedPacket,
];

struct Script {
    random: Rng,
    kind: Kind,
    reader: OwnedFd,
    writer: Option<OwnedFd>,
    is_shut_down_for_writing: bool,
    log: Vec<String>,
}

/// The result of a call, with `errno` whether or not it has failed.
fn outcome<T: TryInto<i64>>(call: impl FnOnce() -> T) -> (i64, i32) {
    nix::errno::Errno::EDOM.set();
    let result = call();
    let errno = errno();
    (result.try_into().ok().unwrap(), errno)
}

fn open(kind: Kind) -> (OwnedFd, OwnedFd) {
    let unix = |kind| Socket::pair(Domain::UNIX, kind, None).map(|(a, b)| (a.into(), b.into()));
    match kind {
        Kind::Tcp => {
            let (reader, writer) = tcp_pair();
            writer
                .set_nodelay(true)
                .map(|()| (reader.into(), writer.into()))
        }
        Kind::Pipe => io::pipe().map(|(reader, writer)| (reader.into(), writer.into())),
        Kind::Udp => {
            let [reader, writer] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
            let connected = writer.connect(reader.local_addr().unwrap());
            connected.map(|()| (reader.into(), writer.into()))
        }
        Kind::UnixStream => unix(Type::STREAM),
        Kind::UnixDatagram => unix(Type::DGRAM),
        Kind::SequencedPacket => unix(Type::SEQPACKET),
    }
    .unwrap()
}

fn poll(fd: &OwnedFd, events: i16, millis: i32) -> ((i64, i32), i16) {
    let entry = |fd| libc::pollfd {
        fd,
        events,
        revents: 0,
    };
    let mut entries = [entry(-1), entry(fd.as_raw_fd())];
    // SAFETY: there are two entries.
    let result = outcome(|| unsafe { libc::poll(entries.as_mut_ptr(), 2, millis) });
    (result, entries[1].revents)
}

/// Runs `call` while a thread does `later`, which it most likely has to wait for.
fn beside<R, L: Send>(later: impl FnOnce() -> L + Send, call: impl FnOnce() -> R) -> (R, L) {
    thread::scope(|scope| {
        let thread = scope.spawn(|| {
            thread::sleep(MILLISECOND / 2);
            later()
        });
        (call(), thread.join().unwrap())
    })
}

fn write_raw(fd: &OwnedFd, bytes: &[u8]) -> (i64, i32) {
    // SAFETY: the buffer has this length.
    outcome(|| unsafe { libc::write(fd.as_raw_fd(), bytes.as_ptr().cast(), bytes.len()) })
}

/// Reads or writes through the call that `form` picks. Only those for sockets take the flags.
fn transfer(fd: &OwnedFd, is_read: bool, form: u8, buffer: &mut [u8], flags: i32) -> (i64, i32) {
    let (fd, data, length) = (
        fd.as_raw_fd(),
        buffer.as_mut_ptr().cast::<libc::c_void>(),
        buffer.len(),
    );
    let part = |from: usize, to: usize| libc::iovec {
        iov_base: data.wrapping_byte_add(from),
        iov_len: to - from,
    };
    let mut parts = [part(0, length / 3), part(0, 0), part(length / 3, length)];
    // SAFETY: all zeroes is an empty message, and each buffer has the length that is given with it.
    outcome(|| unsafe {
        let mut message: libc::msghdr = mem::zeroed();
        (message.msg_iov, message.msg_iovlen) = (parts.as_mut_ptr(), 3);
        match (is_read, form) {
            (true, 0) => libc::read(fd, data, length),
            (true, 1) => libc::readv(fd, parts.as_ptr(), 3),
            (true, 2) => libc::recv(fd, data, length, flags),
            (true, 3) => libc::recvfrom(fd, data, length, flags, ptr::null_mut(), ptr::null_mut()),
            (true, _) => libc::recvmsg(fd, &mut message, flags),
            (false, 0) => libc::write(fd, data, length),
            (false, 1) => libc::writev(fd, parts.as_ptr(), 3),
            (false, 2) => libc::send(fd, data, length, flags),
            (false, 3) => libc::sendto(fd, data, length, flags, ptr::null(), 0),
            (false, _) => libc::sendmsg(fd, &message, flags),
        }
    })
}

impl Script {
    fn play(seed: u64) -> Vec<String> {
        let kind = KINDS[seed as usize % KINDS.len()];
        let (reader, writer) = open(kind);
        let mut script = Self {
            random: Rng::with_seed(seed),
            kind,
            reader,
            writer: Some(writer),
            is_shut_down_for_writing: false,
            log: Vec::new(),
        };
        for _ in 0..STEPS {
            match script.random.u8(..100) {
                0..35 => script.read(),
                35..55 => script.write(),
                55..60 => script.write_much(),
                60..70 => script.change_mode(),
                70..78 => script.poll(),
                78..83 => script.end(),
                83..89 => script.reopen(),
                89..93 => script.accept(),
                _ => script.futex(),
            }
        }
        script.log
    }

    fn note(&mut self, what: &str, result: impl std::fmt::Debug) {
        self.log.push(format!("{:?} {what}: {result:?}", self.kind));
    }

    fn is_stream(&self) -> bool {
        matches!(self.kind, Kind::Tcp | Kind::UnixStream | Kind::Pipe)
    }

    fn form(&mut self) -> u8 {
        // Now and then a pipe gets a call for sockets, which fails.
        let for_pipe = self.kind == Kind::Pipe && self.random.u8(..10) > 0;
        self.random.u8(..if for_pipe { 2 } else { 5 })
    }

    fn has_ended(&self) -> bool {
        poll(&self.reader, libc::POLLRDHUP, 0).1 != 0
    }

    fn queued(&self) -> usize {
        let mut bytes = 0;
        // SAFETY: the request writes one integer.
        unsafe { libc::ioctl(self.reader.as_raw_fd(), libc::FIONREAD, &mut bytes) };
        bytes as u32 as usize
    }

    fn read(&mut self) {
        let (form, length) = (self.form(), self.random.usize(..40));
        let choices = [
            0,
            0,
            0,
            MSG_PEEK,
            MSG_DONTWAIT,
            MSG_WAITALL,
            MSG_WAITALL,
            MSG_WAITALL | MSG_PEEK,
        ];
        let flags = if form < 2 {
            0
        } else {
            self.random.choice(choices).unwrap()
        };
        let socket = SockRef::from(&self.reader);
        let may_block = !socket.nonblocking().unwrap()
            && socket.read_timeout().unwrap_or(None).is_none()
            && flags & MSG_DONTWAIT == 0
            && !self.has_ended()
            && (form < 2 && length > 0 || form >= 2 && self.kind != Kind::Pipe);
        let is_whole = flags & MSG_WAITALL != 0 && self.is_stream();
        let is_short =
            poll(&self.reader, libc::POLLIN, 0).1 == 0 || is_whole && self.queued() < length;

        let mut buffer = vec![0; length];
        let mut read = || transfer(&self.reader, true, form, &mut buffer, flags);
        let result = match &self.writer {
            _ if !(may_block && is_short) => read(),
            Some(writer) if self.random.u8(..8) > 0 && !self.is_shut_down_for_writing => {
                let parts = if is_whole && flags & MSG_PEEK == 0 {
                    2
                } else {
                    1
                };
                beside(
                    || (0..parts).for_each(|_| _ = write_raw(writer, &[9; 40][..40 / parts])),
                    read,
                )
                .0
            }
            _ if self.kind == Kind::Pipe => beside(|| self.writer = None, read).0,
            _ => beside(|| socket.shutdown(std::net::Shutdown::Read), read).0,
        };
        self.note(
            &format!("read {form} of {length} with {flags:#x}"),
            (result, buffer),
        );
    }

    fn write(&mut self) {
        let (form, length) = (self.form(), self.random.usize(..30));
        let mut bytes = vec![self.random.u8(..); length];
        // A Unix socket holds as few as ten datagrams.
        if let Some(writer) = self
            .writer
            .as_ref()
            .filter(|writer| poll(writer, libc::POLLOUT, 0).1 != 0)
        {
            let result = transfer(writer, false, form, &mut bytes, 0);
            self.note(&format!("write {form} of {length}"), result);
        }
    }

    /// Writes more than the kernel holds, to a new pair whose reader drains it, leaves, or idles.
    fn write_much(&mut self) {
        let kind = self.random.choice([Kind::UnixStream, Kind::Pipe]).unwrap();
        let (reader, writer) = open(kind);
        let (form, mut bytes) = (
            self.random.u8(..if kind == Kind::Pipe { 2 } else { 5 }),
            vec![3; LARGE],
        );
        let socket = SockRef::from(&writer);
        let mut write = || transfer(&writer, false, form, &mut bytes, 0);
        // How much the kernel holds depends on how the bytes were cut up.
        let blur =
            |(count, errno): (i64, i32)| (count.signum() + i64::from(count == LARGE as i64), errno);
        let results = match self.random.u8(..4) {
            0 => {
                let drain = || {
                    io::copy(
                        &mut io::Read::take(File::from(reader), LARGE as u64),
                        &mut io::sink(),
                    )
                };
                vec![beside(drain, &mut write).0, write()]
            }
            1 => {
                let leave = move || drop((poll(&reader, libc::POLLIN, -1), reader));
                vec![beside(leave, &mut write).0]
            }
            2 if kind != Kind::Pipe => {
                socket.set_write_timeout(Some(MILLISECOND)).unwrap();
                vec![write(), write()]
            }
            _ => {
                socket.set_nonblocking(true).unwrap();
                vec![write(), write()]
            }
        };
        self.note(
            &format!("large write {form} to {kind:?}"),
            Vec::from_iter(results.into_iter().map(blur)),
        );
    }

    fn change_mode(&mut self) {
        let (fd, is_on) = (self.reader.as_raw_fd(), self.random.u8(..3) == 0);
        let flags = if is_on { libc::O_NONBLOCK } else { 0 };
        let timeout = libc::timeval {
            tv_sec: 0,
            tv_usec: if is_on { 1000 } else { 0 },
        };
        let (option, size) = (ptr::from_ref(&timeout).cast(), size_of_val(&timeout) as u32);
        let how = self.random.u8(..10);
        // SAFETY: each argument has the type that its command asks for.
        let result = outcome(|| unsafe {
            match how {
                0..2 => libc::fcntl(fd, libc::F_SETFL, flags),
                2..4 => libc::ioctl(fd, libc::FIONBIO, &i32::from(is_on)),
                4..6 => libc::setsockopt(fd, libc::SOL_SOCKET, libc::SO_RCVTIMEO, option, size),
                // A duplicate shares the mode.
                6..8 => libc::fcntl(
                    OwnedFd::from_raw_fd(libc::dup(fd)).as_raw_fd(),
                    libc::F_SETFL,
                    flags,
                ),
                // These two go unseen.
                8 => libc::syscall(libc::SYS_fcntl, fd, libc::F_SETFL, flags) as i32,
                _ => libc::syscall(
                    libc::SYS_setsockopt,
                    fd,
                    libc::SOL_SOCKET,
                    libc::SO_RCVTIMEO,
                    option,
                    size,
                ) as i32,
            }
        });
        self.note("mode", result);
    }

    fn poll(&mut self) {
        let events = self
            .random
            .choice([
                libc::POLLIN,
                libc::POLLIN | libc::POLLRDHUP,
                libc::POLLOUT,
                0,
            ])
            .unwrap();
        let is_empty = poll(&self.reader, libc::POLLIN, 0).1 == 0;
        let result = match &self.writer {
            Some(writer)
                if events & libc::POLLIN != 0 && is_empty && !self.is_shut_down_for_writing =>
            {
                beside(
                    || write_raw(writer, b"x"),
                    || poll(&self.reader, events, -1),
                )
                .0
            }
            _ => poll(&self.reader, events, self.random.i32(0..2)),
        };
        self.note(&format!("poll {events:#x}"), result);
    }

    fn end(&mut self) {
        match &self.writer {
            Some(writer) if self.kind != Kind::Pipe && self.random.bool() => {
                SockRef::from(writer)
                    .shutdown(std::net::Shutdown::Write)
                    .ok();
                self.is_shut_down_for_writing = true;
            }
            _ => self.writer = None,
        }
    }

    /// Gives the reader's number to a new file, which may be of another kind.
    fn reopen(&mut self) {
        self.kind = self.random.choice(KINDS).unwrap();
        let (reader, writer) = open(self.kind);
        let (old, new) = (reader.as_raw_fd(), self.reader.as_raw_fd());
        // SAFETY: both are open, and we own the number that gets another file.
        unsafe {
            match self.random.u8(..6) {
                0 => libc::syscall(libc::SYS_dup3, old, new, 0) as i32,
                _ => libc::dup2(old, new),
            }
        };
        (self.writer, self.is_shut_down_for_writing) = (Some(writer), false);
    }

    fn accept(&mut self) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (socket, address) = (SockRef::from(&listener), listener.local_addr().unwrap());
        let accept = |socket: &SockRef<'_>| socket.accept().map(drop).map_err(|e| e.raw_os_error());
        let result = match self.random.u8(..5) {
            0 => beside(|| std::net::TcpStream::connect(address), || accept(&socket)).0,
            1 => {
                beside(
                    || socket.shutdown(std::net::Shutdown::Read),
                    || accept(&socket),
                )
                .0
            }
            2 => socket
                .set_read_timeout(Some(MILLISECOND))
                .map(|()| accept(&socket))
                .unwrap(),
            3 => socket
                .set_nonblocking(true)
                .map(|()| accept(&socket))
                .unwrap(),
            _ => accept(&SockRef::from(&self.reader)),
        };
        self.note("accept", result);
    }

    fn futex(&mut self) {
        let word = AtomicU32::new(0);
        let command = self
            .random
            .choice([
                libc::FUTEX_WAIT,
                libc::FUTEX_WAIT_BITSET,
                libc::FUTEX_WAKE,
                libc::FUTEX_WAKE_BITSET,
            ])
            .unwrap();
        let (value, bitset) = (self.random.u32(..3) / 2, self.random.u32(..4));
        let nanos = self
            .random
            .choice([0, 200_000, 200_000, -1, 1_000_000_000])
            .unwrap();
        let time = libc::timespec {
            tv_sec: 0,
            tv_nsec: nanos,
        };
        let result = futex(&word, command, value, &time, bitset);
        self.note(&format!("futex {command} {value} {nanos} {bitset}"), result);

        let wake = || loop {
            match futex(&word, libc::FUTEX_WAKE, 5, ptr::null(), 0) {
                Ok(0) => thread::yield_now(),
                result => return result,
            }
        };
        let results = beside(wake, || futex(&word, libc::FUTEX_WAIT, 0, ptr::null(), 0));
        self.note("futex wake", results);
    }
}

#[test]
fn every_result_and_errno_is_the_kernels() {
    ChildTest::new("both", TIMEOUT).passes(|| {
        // The scripts run side by side, each on a runtime of its own, as most of their time is waiting.
        let play_all = || {
            let play = |seed| thread::spawn(move || one_p().run(move || Script::play(seed)));
            let batch = |first| Vec::from_iter((first..first + 16).map(play));
            let players = (0..SEEDS).step_by(16).flat_map(batch);
            Vec::from_iter(players.map(|player| player.join().unwrap()))
        };
        let expected = play_all();
        gmp_intercept::enable().unwrap();
        for (seed, (expected, actual)) in expected.iter().zip(play_all()).enumerate() {
            let step = expected.iter().zip(&actual).position(|(a, b)| a != b);
            if let Some(step) = step {
                panic!(
                    "seed {seed}, after {:#?}\n  kernel: {}\n    ours: {}",
                    &expected[..step],
                    expected[step],
                    actual[step]
                );
            }
            assert_eq!(expected.len(), actual.len());
        }
        assert!(expected.concat().len() > SEEDS as usize * STEPS / 2);
    });
}
