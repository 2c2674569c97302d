//! Streams and listeners in memory.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Read, Write};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use gmp::context::{Cancelled, Context};
use gmp::net::{MemoryAddr, MemoryListener, MemoryStream, Shutdown};

use crate::common::{PATIENCE, everywhere, join_all, watched};
use crate::{BRIEF, once_waiting, waiting, write_until_error};

const _: () = {
    const fn is_shareable<T: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe>() {}
    is_shareable::<(MemoryStream, MemoryListener, MemoryAddr)>();
};

fn pair(capacity: usize) -> (Arc<MemoryStream>, MemoryStream) {
    let (near, far) = MemoryStream::pair_with_capacity(capacity).unwrap();
    (Arc::new(near), far)
}

fn read_byte(mut stream: &MemoryStream) -> Result<Option<u8>, ErrorKind> {
    let mut byte = [0];
    let len = stream.read(&mut byte).map_err(|error| error.kind())?;
    Ok((len == 1).then_some(byte[0]))
}

#[test]
fn an_echo_through_small_buffers_keeps_every_byte_in_order() {
    everywhere(|| {
        let message = Vec::from_iter((0..3000).map(|i| (i % 251) as u8));
        for capacity in [3, 64, MemoryStream::DEFAULT_CAPACITY] {
            let (near, far) = pair(capacity);
            gmp::spawn(move || io::copy(&mut &far, &mut &far).unwrap());
            let mut echoed = Vec::new();
            gmp::scope(|scope| {
                scope.spawn(|| {
                    (&*near).write_all(&message).unwrap();
                    near.shutdown(Shutdown::Write).unwrap();
                });
                (&*near).read_to_end(&mut echoed).unwrap();
            });
            assert!(echoed == message);
        }
    });
}

#[test]
fn a_writer_waits_for_room_and_a_read_takes_all_that_is_there() {
    everywhere(|| {
        let (near, mut far) = pair(4);
        let slices = [b"ab".as_slice(), b"", b"cde"].map(IoSlice::new);
        assert_eq!((&*near).write_vectored(&slices).unwrap(), 4);
        assert_eq!((&*near).write(&[]).unwrap(), 0);
        let writer = waiting(&near, |mut near| near.write(b"efgh").unwrap());
        far.read_exact(&mut [0; 3]).unwrap();
        assert_eq!(writer.join().unwrap(), 3);

        let (mut first, mut rest) = ([0; 1], [0; 8]);
        assert_eq!(far.peek(&mut rest).unwrap(), 4);
        assert_eq!(&rest[..4], b"defg");
        let mut buffers = [IoSliceMut::new(&mut first), IoSliceMut::new(&mut rest)];
        assert_eq!(far.read_vectored(&mut buffers).unwrap(), 4);
        assert_eq!((&first, &rest[..3]), (b"d", b"efg".as_slice()));
        assert_eq!(far.read(&mut []).unwrap(), 0);
    });
}

#[test]
fn the_calls_that_wait_end_with_the_last_handle_of_the_peer_or_a_shutdown() {
    let ends: [fn(&MemoryStream, MemoryStream) -> Option<MemoryStream>; 3] = [
        |_, _far| None,
        |_, far| far.shutdown(Shutdown::Both).map(|()| far).ok(),
        |near, far| near.shutdown(Shutdown::Both).map(|()| far).ok(),
    ];
    for end in ends {
        gmp::run(move || {
            let (near, far) = pair(1);
            let readers = [(); 2].map(|()| waiting(&near, read_byte));
            let writers = [(); 2].map(|()| waiting(&near, |near| write_until_error(near)));
            let far = far.try_clone().map(|clone| (drop(far), clone).1).unwrap();
            assert!(readers.iter().all(|g| g.state() == gmp::State::Waiting));
            let _far = end(&near, far);
            assert_eq!(join_all(readers), [Ok(None); 2]);
            assert_eq!(join_all(writers), [ErrorKind::BrokenPipe; 2]);
        });
    }
}

/// Linux resets a connection whose end is dropped with bytes unread, so no script drops one.
#[cfg(target_os = "linux")]
#[test]
fn seeded_scripts_give_the_results_of_a_unix_socket() {
    macro_rules! play {
        ($pair:expr, $seed:expr) => {{
            let mut random = fastrand::Rng::with_seed($seed);
            let ends = <[_; 2]>::from($pair.unwrap());
            let step = |step: u8| {
                let (mut end, mut bytes) =
                    (&ends[random.usize(..2)], vec![step; random.usize(..9)]);
                end.set_nonblocking(true).unwrap();
                let how = [Shutdown::Read, Shutdown::Write, Shutdown::Both][random.usize(..3)];
                let result = match random.u8(..20) {
                    0 => end.shutdown(how).map(|()| 0),
                    1..10 => end.write(&bytes),
                    _ if bytes.is_empty() => Ok(0),
                    _ => end.read(&mut bytes),
                };
                (result.map_err(|error| error.kind()), bytes)
            };
            Vec::from_iter((0..40).map(step))
        }};
    }
    for seed in 0..200 {
        let kernel = play!(std::os::unix::net::UnixStream::pair(), seed);
        assert_eq!(play!(MemoryStream::pair(), seed), kernel, "seed {seed}");
    }
}

#[test]
fn readers_are_served_in_the_order_in_which_they_came() {
    everywhere(|| {
        let (near, mut far) = pair(8);
        let readers = [(); 4].map(|()| waiting(&near, read_byte));
        far.write_all(&[0, 1, 2, 3]).unwrap();
        assert_eq!(join_all(readers), [0, 1, 2, 3].map(|byte| Ok(Some(byte))));
    });
}

#[test]
fn clones_share_timeouts_but_not_deadlines() {
    gmp::run(|| {
        let (near, mut far) = pair(1);
        let clone = near.try_clone().unwrap();
        near.set_read_timeout(Some(BRIEF)).unwrap();
        near.set_write_timeout(Some(BRIEF)).unwrap();
        let start = Instant::now();
        assert_eq!(read_byte(&clone), Err(ErrorKind::WouldBlock));
        assert_eq!(write_until_error(&clone), ErrorKind::WouldBlock);
        assert!(start.elapsed() >= 2 * BRIEF);

        near.set_read_timeout(None).unwrap();
        near.set_deadline(Some(Instant::now() + BRIEF));
        assert_eq!(read_byte(&near), Err(ErrorKind::TimedOut));
        far.write_all(&[7]).unwrap();
        assert_eq!(read_byte(&near), Err(ErrorKind::TimedOut));
        assert_eq!(read_byte(&clone), Ok(Some(7)));
    });
}

#[test]
fn a_new_deadline_or_the_end_of_a_context_reaches_a_call_behind_others() {
    everywhere(|| {
        let (near, mut far) = pair(1);
        let first = waiting(&near, read_byte);
        let clone = Arc::new(near.try_clone().unwrap());
        let second = waiting(&clone, read_byte);
        let (context, canceller) = Context::background().with_cancel();
        let third = gmp::spawn(move || near.with_context(&context).read(&mut [0]));
        let third = once_waiting(third);

        clone.set_read_deadline(Some(Instant::now()));
        assert_eq!(second.join().unwrap(), Err(ErrorKind::TimedOut));
        canceller.cancel();
        let error = third.join().unwrap().unwrap_err();
        assert!(!error.downcast::<Cancelled>().unwrap().is_timeout());
        far.write_all(&[7]).unwrap();
        assert_eq!(first.join().unwrap(), Ok(Some(7)));
    });
}

#[test]
fn a_listener_serves_clients_on_goroutines_and_plain_threads() {
    watched("listener", || {
        let listener = MemoryListener::with_capacity(1).unwrap();
        let address = listener.local_addr().unwrap();
        let call = move |byte| {
            let mut stream = MemoryStream::connect(&address).unwrap();
            assert_eq!(stream.peer_addr().unwrap(), address);
            stream.write_all(&[byte]).unwrap();
            assert_eq!(read_byte(&stream), Ok(Some(byte)));
        };
        let runtime = gmp::Builder::new().procs(2).build().unwrap();
        runtime.spawn(move || {
            for stream in listener.incoming().map(Result::unwrap) {
                gmp::spawn(move || io::copy(&mut &stream, &mut &stream));
            }
        });
        let on_thread = call.clone();
        let thread = thread::spawn(move || (0..50).for_each(on_thread));
        let clients = (50..100).map(|byte| (call.clone(), byte));
        join_all(clients.map(|(call, byte)| runtime.spawn(move || call(byte))));
        thread.join().unwrap();
    });
}

#[test]
fn an_accept_ends_at_a_deadline_or_with_its_context() {
    gmp::run(|| {
        let listener = Arc::new(MemoryListener::new());
        let hasty = Context::background().with_timeout(BRIEF);
        let error = listener.with_context(&hasty).accept().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::TimedOut);

        listener.set_deadline(Some(Instant::now() + PATIENCE));
        let acceptor = waiting(&listener, |listener| listener.accept().unwrap_err().kind());
        listener.set_deadline(Some(Instant::now() + BRIEF));
        assert_eq!(acceptor.join().unwrap(), ErrorKind::TimedOut);

        let clone = listener.try_clone().unwrap();
        listener.set_nonblocking(true).unwrap();
        assert_eq!(clone.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    });
}

#[test]
fn a_dropped_listener_closes_its_backlog_and_refuses_more() {
    let listener = MemoryListener::new();
    let address = listener.local_addr().unwrap();
    assert_ne!(address, MemoryListener::new().local_addr().unwrap());
    let [mut served, unserved] = [(); 2].map(|()| MemoryStream::connect(&address).unwrap());
    let (accepted, client) = listener.accept().unwrap();
    assert!(client.is_unnamed() && !accepted.local_addr().unwrap().is_unnamed());
    drop(listener);

    assert_eq!(read_byte(&unserved), Ok(None));
    served.write_all(&[7]).unwrap();
    drop(served);
    assert_eq!(read_byte(&accepted), Ok(Some(7)));
    for address in [address, client] {
        let refused = MemoryStream::connect(&address).unwrap_err();
        assert_eq!(refused.kind(), ErrorKind::ConnectionRefused);
    }
}

#[test]
fn a_capacity_or_a_timeout_of_zero_is_refused() {
    let errors = [
        MemoryStream::pair_with_capacity(0).unwrap_err(),
        MemoryListener::with_capacity(0).unwrap_err(),
        pair(1)
            .0
            .set_read_timeout(Some(Duration::ZERO))
            .unwrap_err(),
    ];
    for (error, cause) in errors.iter().zip(["capacity", "capacity", "timeout"]) {
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert!(error.to_string().contains(cause), "{error}");
    }
}
