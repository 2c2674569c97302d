//! What a wait must not do: end early, or hold its P.

use std::io::{self, ErrorKind, Read, Write};
use std::net::ToSocketAddrs;
use std::sync::mpsc;
use std::time::Instant;
use std::{option, thread};

use gmp::State;
use gmp::net::{SocketAddr, TcpStream, UnixStream};
use gmp::wait::Waker;

use crate::common::{each_setup, everywhere, until};
use crate::{BRIEF, listen, once_waiting};

#[test]
fn stray_wake_ups_do_not_end_a_read_or_lose_its_edge() {
    everywhere(|| {
        let (listener, address) = listen();
        let mut peer = TcpStream::connect(address).unwrap();
        let (sender, wakers) = gmp::chan::bounded(1);
        let reader = gmp::spawn(move || {
            sender.send(Waker::current()).unwrap();
            io::read_to_string(listener.accept()?.0)
        });
        let waker = wakers.recv().unwrap();
        for letter in b"stray" {
            waker.wake_by_ref();
            until(|| reader.state() == State::Waiting);
            waker.wake_by_ref();
            peer.write_all(&[*letter]).unwrap();
        }
        drop(peer);
        assert_eq!(reader.join().unwrap().unwrap(), "stray");
    });
}

#[test]
fn stray_wake_ups_neither_shorten_nor_renew_a_timeout() {
    everywhere(|| {
        let (mut stream, _peer) = UnixStream::pair().unwrap();
        stream.set_read_timeout(Some(4 * BRIEF)).unwrap();
        let (waker, (_alive, ended)) = (Waker::current(), mpsc::channel::<()>());
        thread::spawn(move || {
            while ended.recv_timeout(BRIEF / 10) == Err(mpsc::RecvTimeoutError::Timeout) {
                waker.wake_by_ref();
            }
        });
        let start = Instant::now();
        let error = stream.read(&mut [0]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::WouldBlock);
        assert!(start.elapsed() >= 4 * BRIEF);
    });
}

/// A name whose lookup blocks the thread until somebody sends the answer.
struct SlowName(mpsc::Receiver<SocketAddr>);

impl ToSocketAddrs for SlowName {
    type Iter = option::IntoIter<SocketAddr>;

    fn to_socket_addrs(&self) -> io::Result<Self::Iter> {
        Ok(self.0.recv().ok().into_iter())
    }
}

#[test]
fn a_name_lookup_lets_go_of_the_processor() {
    each_setup(|setup| {
        // With no monitor, only an announced call gives up the one P.
        let runtime = setup.build(|builder| builder.procs(1).no_monitor());
        let ((listener, address), (answer, asked)) = (listen(), mpsc::channel());
        let server = once_waiting(runtime.spawn(move || listener.accept()));
        let client = runtime.spawn(move || TcpStream::connect(SlowName(asked)));
        until(|| client.state() == State::Syscall);
        runtime.run(move || answer.send(address).unwrap());
        let local = client.join().unwrap().unwrap().local_addr().unwrap();
        assert_eq!(server.join().unwrap().unwrap().1, local);
    });
}
