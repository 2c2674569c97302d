//! Calls under a context.

use std::io::{self, ErrorKind, Read, Write};
use std::time::Duration;

use gmp::context::{Cancelled, Context};
use gmp::net::{Pollable, TcpStream, UdpSocket, UnixDatagram, UnixListener, UnixStream};

use crate::common::{everywhere, watched};
use crate::{BRIEF, listen, once_waiting, tcp_pair};

fn flood(mut stream: impl Write) -> io::Result<()> {
    loop {
        stream.write_all(&[0; 16 << 10])?;
    }
}

/// Each waits until its context ends.
const CALLS: &[fn(&Context) -> io::Result<()>] = &[
    |context| listen().0.with_context(context).accept().map(drop),
    |context| tcp_pair()?.0.with_context(context).read_exact(&mut [0]),
    |context| tcp_pair()?.0.with_context(context).peek(&mut [0]).map(drop),
    |context| flood(tcp_pair()?.0.with_context(context)),
    |context| flood(UnixStream::pair()?.0.with_context(context)),
    |context| {
        let (stream, _peer) = UnixStream::pair()?;
        stream.with_context(context).read_exact(&mut [0])
    },
    |context| {
        let folder = tempfile::tempdir()?;
        let listener = UnixListener::bind(folder.path().join("socket"))?;
        listener.with_context(context).accept().map(drop)
    },
    |context| {
        let socket = UdpSocket::bind("127.0.0.1:0")?;
        socket.with_context(context).recv_from(&mut [0]).map(drop)
    },
    |context| {
        let (socket, _peer) = UnixDatagram::pair()?;
        socket.with_context(context).recv(&mut [0]).map(drop)
    },
    #[cfg(target_os = "linux")]
    |context| {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("socket");
        let (_full, sender) = (UnixDatagram::bind(&path)?, UnixDatagram::unbound()?);
        loop {
            sender.with_context(context).send_to(b"x", &path)?;
        }
    },
    |context| {
        let (reader, _writer) = io::pipe()?;
        let reader = Pollable::new(reader)?;
        reader.with_context(context).read_exact(&mut [0])
    },
    #[cfg(target_os = "linux")]
    |context| {
        let (listener, address) = listen();
        socket2::SockRef::from(&listener).listen(0)?;
        let attempts = (0..4).map(|_| TcpStream::connect_with_context(address, context));
        attempts.collect::<io::Result<Vec<_>>>().map(drop)
    },
    #[cfg(target_os = "linux")]
    |context| {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("socket");
        let listener = UnixListener::bind(&path)?;
        socket2::SockRef::from(&listener).listen(0)?;
        let attempts = (0..4).map(|_| UnixStream::connect_with_context(&path, context));
        attempts.collect::<io::Result<Vec<_>>>().map(drop)
    },
];

#[test]
fn cancelling_ends_every_call_that_waits_and_tells_the_cause() {
    everywhere(|| {
        for call in CALLS {
            let (context, canceller) = Context::background().with_cancel();
            let caller = once_waiting(gmp::spawn(move || call(&context)));
            canceller.cancel_with("enough");
            let error = caller.join().unwrap().unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Other);
            let cancelled = error.downcast::<Cancelled>().unwrap();
            assert_eq!(cancelled.cause().unwrap().to_string(), "enough");
        }
    });
}

#[test]
fn a_deadline_ends_every_call_that_waits() {
    let test = || {
        for call in CALLS {
            let error = call(&Context::background().with_timeout(BRIEF)).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::TimedOut);
            assert!(error.downcast::<Cancelled>().is_ok());
        }
    };
    everywhere(test);
    watched("a plain thread", test);
}

#[test]
fn a_cancelled_call_takes_no_byte_and_leaves_the_socket_usable() {
    everywhere(|| {
        let (stream, mut peer) = tcp_pair().unwrap();
        let ended = Context::background().with_timeout(Duration::ZERO);
        peer.write_all(b"kept").unwrap();
        stream.peek(&mut [0]).unwrap();
        assert!(stream.with_context(&ended).read(&mut [0; 4]).is_err());
        assert!(stream.with_context(&ended).write(b"lost").is_err());

        let live = Context::background().with_timeout(Duration::MAX);
        let mut bytes = [0; 4];
        stream.with_context(&live).read_exact(&mut bytes).unwrap();
        stream.with_context(&live).write_all(&bytes).unwrap();
        drop(stream);
        assert_eq!(io::read_to_string(peer).unwrap(), "kept");
    });
}

#[test]
fn the_timeout_of_the_socket_applies_under_a_context() {
    everywhere(|| {
        let (stream, _peer) = UnixStream::pair().unwrap();
        let (live, _canceller) = Context::background().with_cancel();
        stream.set_read_timeout(Some(BRIEF)).unwrap();
        let error = stream.with_context(&live).read(&mut [0]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::WouldBlock);
    });
}
