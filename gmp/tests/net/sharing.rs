//! Many waiters on one socket: they are served in turn, and none is left waiting by another.

use std::io::{self, ErrorKind, Read, Write};
use std::sync::Arc;
use std::time::Instant;
use std::{iter, thread};

use gmp::context::Context;
use gmp::net::{Pollable, TcpStream, UdpSocket, UnixStream};
use gmp::policy::Go;
use gmp::{Builder, JoinHandle, State};

use crate::common::{Count, alone, everywhere, join_all, until, watched};
use crate::wrapped::Counting;
use crate::{BRIEF, listen, once_waiting, waiting};

/// A socket, and a function that sends it a datagram.
fn udp() -> (Arc<UdpSocket>, impl Fn() + Send) {
    let [socket, sender] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
    sender.connect(socket.local_addr().unwrap()).unwrap();
    let send = move || assert_eq!(sender.send(b"x").unwrap(), 1);
    (Arc::new(socket), send)
}

fn receive(socket: &UdpSocket) -> Result<usize, ErrorKind> {
    socket.recv(&mut [0]).map_err(|error| error.kind())
}

/// Causes one event for each waiter, and checks that it ends the oldest wait.
fn assert_served_in_turn<R: 'static>(waiters: Vec<JoinHandle<R>>, mut cause_event: impl FnMut()) {
    for waiter in waiters {
        cause_event();
        waiter.join().unwrap();
    }
}

#[test]
fn an_event_wakes_one_waiter_however_many_there_are() {
    const WAITERS: usize = 50;
    watched("counting", || {
        let (runtime, woken) = Counting::runtime();
        runtime.run(|| {
            let (socket, send) = udp();
            let readers = iter::repeat_with(|| waiting(&socket, |s| receive(s).unwrap()));
            assert_served_in_turn(readers.take(WAITERS).collect(), &send);

            let clones = iter::repeat_with(|| Arc::new(socket.try_clone().unwrap()));
            let readers = clones.map(|clone| waiting(&clone, |s| receive(s).unwrap()));
            assert_served_in_turn(readers.take(WAITERS).collect(), &send);

            let (listener, address) = listen();
            let listener = Arc::new(listener);
            let acceptors = iter::repeat_with(|| waiting(&listener, |l| l.accept().unwrap()));
            let connect = || drop(std::net::TcpStream::connect(address).unwrap());
            assert_served_in_turn(acceptors.take(WAITERS).collect(), connect);

            let (pipe, mut writer) = io::pipe().unwrap();
            let pipe = Arc::new(Pollable::new(pipe).unwrap());
            let read = || waiting(&pipe, |mut p| p.read_exact(&mut [0]).unwrap());
            let readers = iter::repeat_with(read).take(WAITERS).collect();
            assert_served_in_turn(readers, || writer.write_all(b"x").unwrap());
        });
        // Waking all of them would take 25 wake-ups for each event, on average.
        let events = 4 * WAITERS;
        assert!((4..=2 * events).contains(&woken.get()), "{woken:?}");
    });
}

#[test]
fn readers_that_come_straight_back_share_a_burst_equally() {
    everywhere(|| {
        let ((socket, send), total) = (udp(), Count::default());
        let readers = [(); 4].map(|()| {
            let (socket, total) = (socket.clone(), total.clone());
            once_waiting(gmp::spawn(move || {
                receive(&socket).unwrap();
                total.add();
                receive(&socket)
            }))
        });
        // A reader that came back ahead of the others would take two of these, and finish.
        (0..4).for_each(|_| send());
        until(|| total.get() == 4);
        until(|| readers.iter().all(|g| g.state() == State::Waiting));
        (0..4).for_each(|_| send());
        assert_eq!(join_all(readers), [Ok(1); 4]);
    });
}

#[test]
#[cfg(target_os = "linux")]
fn the_kernel_reports_an_event_once_however_many_clones_wait() {
    use std::fs;
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::MetadataExt;

    everywhere(|| {
        let (socket, send) = udp();
        let path = format!("/proc/self/fd/{}", socket.as_raw_fd());
        let inode = format!(" ino:{:x} ", fs::metadata(path).unwrap().ino());
        // An epoll instance has a line in its fdinfo for each descriptor that it watches.
        let registrations = || -> usize {
            let files = fs::read_dir("/proc/self/fdinfo").unwrap();
            let texts = files.filter_map(|file| fs::read_to_string(file.ok()?.path()).ok());
            texts.map(|text| text.matches(&inode).count()).sum()
        };
        let clones = [(); 8].map(|()| Arc::new(socket.try_clone().unwrap()));
        // Each clone waits alone first, which registers it.
        for clone in &clones {
            assert_served_in_turn(vec![waiting(clone, receive)], &send);
        }
        let mut readers = Vec::from_iter(clones.iter().map(|clone| waiting(clone, receive)));
        while !readers.is_empty() {
            until(|| readers.iter().all(|g| g.state() == State::Waiting));
            until(|| registrations() == 1);
            assert_served_in_turn(vec![readers.remove(0)], &send);
        }
    });
}

#[test]
fn a_first_waiter_that_only_peeks_leaves_the_datagram_to_the_next() {
    everywhere(|| {
        let (socket, send) = udp();
        let peekers = [(); 2].map(|()| waiting(&socket, |s| s.peek(&mut [0]).unwrap()));
        let reader = waiting(&socket, receive);
        send();
        assert_eq!(join_all(peekers), [1, 1]);
        assert_eq!(reader.join().unwrap(), Ok(1));
    });
}

#[test]
fn waiters_that_give_up_do_not_hold_up_those_behind() {
    everywhere(|| {
        let (socket, send) = udp();
        let [expiring, also_expiring] = [(); 2].map(|()| Arc::new(socket.try_clone().unwrap()));
        let (context, canceller) = Context::background().with_cancel();
        let shared = socket.clone();
        let cancelled = gmp::spawn(move || shared.with_context(&context).recv(&mut [0]));
        let cancelled = once_waiting(cancelled);
        let second = waiting(&expiring, receive);
        let third = waiting(&also_expiring, receive);
        let last = waiting(&socket, receive);

        also_expiring.set_read_deadline(Some(Instant::now() + BRIEF));
        assert_eq!(third.join().unwrap(), Err(ErrorKind::TimedOut));
        // The datagram's wake-up finds waiters that will not take it. The second is told first:
        // once the first has left, the second could begin a call that is entitled to the datagram.
        expiring.set_read_deadline(Some(Instant::now()));
        canceller.cancel();
        send();
        assert!(cancelled.join().unwrap().is_err());
        assert_eq!(second.join().unwrap(), Err(ErrorKind::TimedOut));
        assert_eq!(last.join().unwrap(), Ok(1));
    });
}

#[test]
fn a_timeout_and_nonblocking_mode_apply_only_to_later_calls() {
    everywhere(|| {
        let (socket, send) = udp();
        let readers = [(); 3].map(|()| waiting(&socket, receive));
        socket.set_read_timeout(Some(BRIEF)).unwrap();
        assert_eq!(receive(&socket), Err(ErrorKind::WouldBlock));
        socket.set_nonblocking(true).unwrap();
        assert_eq!(receive(&socket), Err(ErrorKind::WouldBlock));
        for reader in readers {
            gmp::sleep(2 * BRIEF);
            send();
            assert_eq!(reader.join().unwrap(), Ok(1));
        }
    });
}

#[test]
fn an_error_reaches_every_waiter() {
    everywhere(|| {
        let (stream, peer) = UnixStream::pair().unwrap();
        let stream = Arc::new(stream);
        let writers = [(); 3].map(|()| waiting(&stream, |s| crate::write_until_error(s)));
        drop(peer);
        for error in join_all(writers) {
            assert!([ErrorKind::BrokenPipe, ErrorKind::ConnectionReset].contains(&error));
        }
    });
}

#[test]
fn a_custom_call_is_not_held_up_by_one_that_waits_for_something_else() {
    everywhere(|| {
        let (pipe, mut writer) = io::pipe().unwrap();
        let pipe = Arc::new(Pollable::new(pipe).unwrap());
        let never = waiting(&pipe, |p| {
            p.read_with(|_| Err::<(), _>(ErrorKind::WouldBlock.into()))
        });
        let reader = waiting(&pipe, |p| p.read_with(|mut file| file.read(&mut [0])));
        writer.write_all(b"x").unwrap();
        assert_eq!(reader.join().unwrap().unwrap(), 1);
        pipe.set_deadline(Some(Instant::now()));
        let error = never.join().unwrap().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::TimedOut);
    });
}

#[test]
fn waiters_that_shutdown_unwinds_or_leaks_take_nothing() {
    alone(|| {
        for (has_poller, leaks) in [(true, true), (true, false), (false, true), (false, false)] {
            let runtime = if has_poller {
                Builder::new().procs(1).build().unwrap()
            } else {
                // Its goroutines share the background poller with plain threads.
                gmp_core::Builder::new(Go::new()).procs(1).build().unwrap()
            };
            let (listener, address) = listen();
            let listener = Arc::new(listener);
            let accept = || {
                let listener = listener.clone();
                move || listener.accept().unwrap().1
            };
            for _ in 0..2 {
                once_waiting(runtime.spawn(accept()));
            }
            let other = Builder::new().procs(1).build().unwrap();
            let (goroutine, thread) = (other.spawn(accept()), thread::spawn(accept()));
            let goroutine = once_waiting(goroutine);
            if leaks {
                assert_eq!(runtime.shutdown_leaking(), Some(2));
            } else {
                assert_eq!(runtime.shutdown(), Some(0));
            }
            let clients = [(); 2].map(|()| TcpStream::connect(address).unwrap());
            let mut connected = clients.map(|client| client.local_addr().unwrap());
            let mut accepted = [goroutine.join().unwrap(), thread.join().unwrap()];
            connected.sort();
            accepted.sort();
            assert_eq!(accepted, connected);
        }
    });
}

#[test]
fn every_datagram_is_received_while_waiters_come_and_go() {
    const DATAGRAMS: usize = 100;
    everywhere(|| {
        let ((socket, send), received) = (udp(), Count::default());
        let (context, canceller) = Context::background().with_cancel();
        let readers = [0, 1, 2, 3, 4, 5].map(|index| {
            let (socket, context) = (socket.try_clone().unwrap(), context.clone());
            gmp::spawn(received.lend(move |received| {
                // Half of them keep timing out and take nothing, so they cannot make up for a
                // wake-up that the others have lost.
                while context.check().is_ok() {
                    if index % 2 == 0 {
                        let brief = context.with_timeout(BRIEF / 50);
                        let _ = socket.with_context(&brief).peek(&mut [0]);
                    } else if socket.with_context(&context).recv(&mut [0]).is_ok() {
                        received.add();
                    }
                }
            }))
        });
        for sent in 1..=DATAGRAMS {
            send();
            until(|| received.get() == sent);
        }
        canceller.cancel();
        join_all(readers);
    });
}

#[test]
fn an_empty_read_of_a_pipe_does_not_wait_behind_another_reader() {
    everywhere(|| {
        let (pipe, mut writer) = io::pipe().unwrap();
        let pipe = Arc::new(Pollable::new(pipe).unwrap());
        let shared = Arc::clone(&pipe);
        let reader = gmp::spawn(move || (&*shared).read(&mut [0]).unwrap());
        until(|| reader.state() == State::Waiting);
        assert_eq!((&*pipe).read(&mut []).unwrap(), 0);
        writer.write_all(&[1]).unwrap();
        assert_eq!(reader.join().unwrap(), 1);
    });
}
