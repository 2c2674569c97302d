//! Streams in memory and real sockets, on the virtual clock.

use std::io::{self, ErrorKind, Read, Write};
use std::thread;
use std::time::{Duration, Instant};

use gmp::context::Context;
use gmp::net::{MemoryListener, MemoryStream, TcpListener, TcpStream, UdpSocket, UnixStream};
use gmp::testing::{Builder, FailureKind, adopt, explore, run_seeded, settle};
use gmp::time::now;
use gmp::{scope, sleep, spawn};

use super::{HOUR, SECOND, run, time_of};
use crate::common::PATIENCE;

fn tcp_pair() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    (client, listener.accept().unwrap().0)
}

const LIMIT: Duration = Duration::from_secs(120);

#[track_caller]
fn fails_at_limit<T>(kind: ErrorKind, call: impl FnOnce() -> io::Result<T>) {
    let check = || assert_eq!(call().err().map(|error| error.kind()), Some(kind));
    assert_eq!(time_of(check), LIMIT);
}

#[test]
fn every_limit_of_a_stream_follows_the_clock() {
    macro_rules! check_limits {
        ($pair:expr) => {
            let (mut near, _far) = $pair;
            let context = Context::background().with_timeout(LIMIT);
            fails_at_limit(ErrorKind::TimedOut, || {
                near.with_context(&context).read(&mut [0])
            });
            near.set_read_timeout(Some(LIMIT)).unwrap();
            fails_at_limit(ErrorKind::WouldBlock, || near.read(&mut [0]));
            near.set_read_timeout(None).unwrap();
            near.set_deadline(Some(now() + LIMIT));
            fails_at_limit(ErrorKind::TimedOut, || near.read(&mut [0]));
            near.set_deadline(Some(now() + LIMIT));
            fails_at_limit(ErrorKind::TimedOut, || {
                io::copy(&mut io::repeat(0), &mut near)
            });
        };
    }
    run(|| {
        check_limits!(MemoryStream::pair().unwrap());
        check_limits!(tcp_pair());
        check_limits!(UnixStream::pair().unwrap());
    });
}

#[test]
fn a_seed_fixes_how_writes_in_memory_interleave() {
    let received = || {
        let listener = MemoryListener::with_capacity(2).unwrap();
        let client = MemoryStream::connect(&listener.local_addr().unwrap()).unwrap();
        for word in ["aaaa", "bbbb", "cccc"] {
            let mut client = client.try_clone().unwrap();
            spawn(move || client.write_all(word.as_bytes()));
        }
        drop(client);
        io::read_to_string(listener.accept().unwrap().0).unwrap()
    };
    let [first, again] =
        [(); 2].map(|()| Vec::from_iter((0..20).map(|seed| run_seeded(seed, received))));
    assert_eq!(first, again);
    assert!(first.iter().any(|text| *text != first[0]), "{first:?}");
}

#[test]
fn no_schedule_loses_a_byte_or_a_wake_up_in_memory() {
    explore(300, || {
        let (near, far) = MemoryStream::pair_with_capacity(1).unwrap();
        let writers = [near.try_clone().unwrap(), near];
        let read = || io::read_to_string(&far).unwrap().len();
        scope(|scope| {
            for mut near in writers {
                scope.spawn(move || near.write_all(b"abc").unwrap());
            }
            let other = scope.spawn(read);
            assert_eq!(read() + other.join().unwrap(), 6);
        });
    });
}

#[test]
fn peers_that_both_write_first_are_a_deadlock() {
    let failure = Builder::new().try_run(|| {
        let (mut near, mut far) = MemoryStream::pair_with_capacity(4).unwrap();
        spawn(move || far.write_all(b"hello"));
        near.write_all(b"hello")
    });
    let failure = failure.unwrap_err();
    assert_eq!(failure.kind(), FailureKind::Deadlock);
    assert!(failure.to_string().contains("memory write"), "{failure}");
}

/// After a few exchanges Linux delays its acknowledgements, and Nagle's algorithm then holds the
/// second half of each request back for 40 ms.
#[cfg(target_os = "linux")]
#[test]
fn the_clock_does_not_jump_past_data_that_the_kernel_holds_back() {
    run(|| {
        let (mut client, mut server) = tcp_pair();
        spawn(move || {
            while server.read_exact(&mut [0; 2]).is_ok() {
                server.write_all(b"!").unwrap();
            }
        });
        client.set_read_timeout(Some(SECOND)).unwrap();
        for _ in 0..30 {
            client.write_all(b"a").unwrap();
            client.write_all(b"b").unwrap();
            assert_eq!(
                time_of(|| client.read_exact(&mut [0]).unwrap()),
                Duration::ZERO
            );
        }
    });
}

#[test]
fn a_large_transfer_and_a_datagram_take_no_time() {
    const BYTES: u64 = 16 << 20;
    run(|| {
        let (start, (mut client, mut server)) = (now(), tcp_pair());
        server.set_deadline(Some(start + SECOND));
        spawn(move || io::copy(&mut io::repeat(0).take(BYTES), &mut client));
        assert_eq!(io::copy(&mut server, &mut io::sink()).unwrap(), BYTES);

        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        let (sender, address) = (socket.try_clone().unwrap(), socket.local_addr().unwrap());
        let receiver = spawn(move || socket.recv(&mut [0]));
        settle();
        sender.send_to(b"x", address).unwrap();
        settle();
        assert!(receiver.is_finished() && now() == start);
    });
}

#[test]
fn a_peer_outside_has_time_to_reply_before_a_timeout() {
    run(|| {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        thread::spawn(move || {
            thread::sleep(Duration::from_millis(20));
            listener.accept()?.0.write_all(b"x")
        });
        client.set_read_timeout(Some(HOUR)).unwrap();
        assert_eq!(
            time_of(|| client.read_exact(&mut [0]).unwrap()),
            Duration::ZERO
        );
    });
}

#[test]
fn only_a_silent_peer_that_is_outside_slows_the_clock_down() {
    // The test would outlast its patience if each jump took a second.
    let jumps = 2 * PATIENCE.as_secs() as u32;
    let real_time_of = |is_adopted: bool, jumps: u32, jump: Duration| {
        let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let start = Instant::now();
        gmp::testing::run(move || {
            if is_adopted {
                adopt(&silent);
            }
            let mut client = TcpStream::connect(silent.local_addr().unwrap()).unwrap();
            client.set_deadline(Some(now() + jumps * jump));
            let reader = spawn(move || client.read(&mut [0]));
            (0..jumps).for_each(|_| sleep(jump));
            assert_eq!(
                reader.join().unwrap().unwrap_err().kind(),
                ErrorKind::TimedOut
            );
        });
        start.elapsed()
    };
    assert!(real_time_of(true, jumps, HOUR) < PATIENCE);
    assert!(real_time_of(false, 2, SECOND / 50) >= SECOND / 25);
}

#[test]
fn a_wait_for_a_client_outside_is_a_deadlock_only_at_the_stall_limit() {
    let accept = |delay: Option<Duration>| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        if let Some(delay) = delay {
            thread::spawn(move || (thread::sleep(delay), TcpStream::connect(address)));
        }
        listener.accept().map(drop).unwrap();
    };
    let patient = Builder::new().stall_limit(PATIENCE);
    patient.run(move || accept(Some(SECOND + SECOND / 10)));

    let hasty = Builder::new().stall_limit(SECOND / 2);
    let failure = hasty.try_run(move || accept(None)).unwrap_err();
    assert_eq!(failure.kind(), FailureKind::Deadlock, "{failure}");
    assert!(failure.to_string().contains("tcp accept"), "{failure}");
}
