use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpListener;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::{Mutex, mpsc};
use std::time::Instant;

use gmp::Group;
use gmp::context::Context;

use crate::support::*;

#[test]
fn a_bound_deadline_ends_each_kind_of_wait() {
    on_one_p(|| {
        let (mut socket, _peer) = tcp_pair();
        let (mut full, _reader) = UnixStream::pair().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let waits: [&mut dyn FnMut() -> io::Result<()>; 3] = [
            &mut || socket.read_exact(&mut [0]),
            &mut || full.write_all(&vec![0; 4 << 20]),
            &mut || listener.accept().map(drop),
        ];
        for wait in waits {
            let context = Context::background().with_timeout(10 * MILLISECOND);
            assert_eq!(context.bind(wait).unwrap_err().kind(), ErrorKind::TimedOut);
            assert!(Instant::now() >= context.deadline().unwrap());
        }
    });
}

#[test]
fn a_cancellation_ends_the_wait_and_leaves_the_socket_usable() {
    on_one_p(|| {
        let (mut socket, mut peer) = tcp_pair();
        let (context, canceller) = Context::background().with_cancel();
        let (report, reported) = mpsc::channel();
        let reading = spawn_parked(move || {
            context.bind(|| {
                report.send(socket.read(&mut [0]).unwrap_err()).unwrap();
                // An inner context hides the one that has ended.
                context
                    .without_cancel()
                    .bind(|| socket.read_exact(&mut [0]))
                    .unwrap();
                // This byte has come with the last, so there is no wait to cancel.
                socket.read_exact(&mut [0]).unwrap();
                assert!(socket.read(&mut [0]).is_err());
            });
            Context::bound().check()
        });
        canceller.cancel();
        assert_eq!(
            reported.recv().unwrap().raw_os_error(),
            Some(libc::ECANCELED)
        );
        until_parked(&reading);
        peer.write_all(b"ab").unwrap();
        reading.join().unwrap().unwrap();
    });
}

#[test]
fn a_group_binds_its_context_in_its_body_and_its_members() {
    on_one_p(|| {
        let (socket, _peer) = tcp_pair();
        let read = || (&socket).read_exact(&mut [0]);
        let context = Context::background().with_timeout(10 * MILLISECOND);
        let result = Group::new(&context).run(|group| {
            group.spawn(|_| read())?;
            read()
        });
        assert_eq!(result.unwrap_err().kind(), ErrorKind::TimedOut);

        let result = Group::new(&Context::background()).run(|group| {
            group.spawn(|_| read())?;
            Ok(group.spawn(|_| Err(io::Error::other("the first error")))?)
        });
        assert_eq!(result.unwrap_err().to_string(), "the first error");
    });
}

#[test]
fn a_context_ends_neither_a_sleep_nor_a_wait_for_a_lock() {
    on_one_p(|| {
        static LOCK: Mutex<u8> = Mutex::new(0);
        let mut held = LOCK.lock().unwrap();
        let (context, _) = Context::background().with_cancel();
        let waiting = spawn_parked(move || {
            context.bind(|| {
                let start = Instant::now();
                std::thread::sleep(5 * MILLISECOND);
                assert!(start.elapsed() >= 5 * MILLISECOND);
                *LOCK.lock().unwrap()
            })
        });
        gmp::sleep(20 * MILLISECOND);
        *held = 7;
        drop(held);
        assert_eq!(waiting.join().unwrap(), 7);
    });
}

#[test]
fn at_shutdown_a_socket_wait_fails_and_a_futex_wait_is_leaked() {
    enabled(|| {
        static LOCK: Mutex<()> = Mutex::new(());
        let held = LOCK.lock().unwrap();
        let builder = gmp::Builder::new()
            .procs(1)
            .shutdown_grace(200 * MILLISECOND);
        let runtime = builder.build().unwrap();
        let (mut socket, _peer) = tcp_pair();
        let reading = runtime.spawn(move || socket.read(&mut [0]).unwrap_err());
        let locking = runtime.spawn(|| drop(LOCK.lock()));
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let ignoring_errors = runtime.spawn(move || listener.incoming().for_each(drop));
        until_parked(&reading);
        until_parked(&locking);
        until_parked(&ignoring_errors);
        assert_eq!(runtime.shutdown(), Some(2));
        assert_eq!(
            reading.join().unwrap().raw_os_error(),
            Some(libc::ECANCELED)
        );

        // The leaked goroutine is first in line, and must not use up the wake.
        let runtime = one_p();
        let later = runtime.spawn(|| drop(LOCK.lock()));
        until_parked(&later);
        drop(held);
        later.join().unwrap();
    });
}

#[test]
fn a_destructor_may_wait_on_a_socket_while_shutdown_unwinds() {
    enabled(|| {
        let (socket, mut peer) = tcp_pair();
        let runtime = one_p();
        let (report, reported) = mpsc::channel();
        let sleeping = runtime.spawn(move || {
            let _goodbye = scopeguard::guard(socket, |mut socket| {
                socket.write_all(b"?").unwrap();
                report.send(socket.read_exact(&mut [0]).is_ok()).unwrap();
            });
            gmp::sleep(TIMEOUT);
        });
        until_parked(&sleeping);
        std::thread::spawn(move || {
            peer.read_exact(&mut [0]).unwrap();
            until_parked(&sleeping);
            peer.write_all(b"!").unwrap();
        });
        assert_eq!(runtime.shutdown(), Some(0));
        assert!(reported.recv().unwrap());
    });
}

#[test]
fn a_cancelled_goroutine_can_still_run_a_command() {
    on_one_p(|| {
        let (context, _) = Context::background().with_cancel();
        let mut command = Command::new("sh");
        command.args(["-c", "sleep 0.03; exec 2>&-; sleep 0.03; echo done"]);
        let pause = || {
            std::thread::sleep(30 * MILLISECOND);
            Ok(())
        };
        // With this, std forks, and waits on a socket to hear of the `exec`.
        // SAFETY: a sleep is async-signal-safe.
        unsafe { command.pre_exec(pause) };
        assert_eq!(context.bind(|| command.output()).unwrap().stdout, b"done\n");
    });
}

#[test]
fn a_retry_after_a_cancellation_is_given_time_for_a_prompt_answer() {
    let test = || {
        let (mut socket, _peer) = UnixStream::pair().unwrap();
        let (context, _) = Context::background().with_cancel();
        context.bind(|| {
            let other = gmp::spawn(|| ());
            assert!(socket.read_exact(&mut [0]).is_err());
            assert!(!other.is_finished(), "the first call has parked");
            let start = gmp::time::now();
            assert!(socket.read_exact(&mut [0]).is_err());
            assert_eq!(gmp::time::now() - start, 10 * MILLISECOND);
            assert!(other.is_finished());
        });
    };
    // In real time, the thread could lose its core for all of the grace, and then not park at all.
    let builder = gmp::Builder::new().virtual_clock(gmp::time::SkipAhead);
    enabled(|| builder.build().unwrap().run(test));
}
