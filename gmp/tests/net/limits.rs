//! Very many connections, too few descriptors, and signals. Each test runs in child processes,
//! which set their own limits.

#![cfg(target_os = "linux")]

use std::io::{self, Read, Write};
use std::process::Command;
use std::{env, fs, iter, thread};

use gmp::net::{Pollable, SocketAddr, TcpListener, TcpStream, UnixStream};
use gmp::{Builder, Mode, Runtime};
use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
use nix::sys::signal::{SigHandler, Signal, signal};

use crate::common::{alone, until, watched};
use crate::listen;

const CONNECTIONS: usize = 10_000;
const ROUNDS: usize = 3;
/// Where the client's process finds the server. The two ends would not fit under one limit.
const SERVER: &str = "GMP_TEST_SERVER";

fn limit_descriptors(count: usize) {
    let (_, hard) = getrlimit(RLIMIT_NOFILE).unwrap();
    setrlimit(RLIMIT_NOFILE, count as _, hard).expect("the hard limit on open files is too low");
}

fn count_threads() -> usize {
    fs::read_dir("/proc/self/task").unwrap().count()
}

/// Two Ps, in a mode where a goroutine is not a thread.
fn runtime() -> Runtime {
    let private = Builder::new().procs(2).mode(Mode::Private).build();
    // SAFETY: these tests keep no thread-local across a wait.
    let shared = unsafe { Builder::new().share_thread_locals() }.procs(2);
    private.or_else(|_| shared.build()).unwrap()
}

/// Echoes on one goroutine per connection. Returns the bytes echoed and the most threads seen.
fn serve(listener: TcpListener) -> (u64, usize) {
    let echo = |stream: TcpStream| gmp::spawn(move || io::copy(&mut &stream, &mut &stream));
    let incoming = listener.incoming().take(CONNECTIONS);
    let goroutines: Vec<_> = incoming.map(|stream| echo(stream.unwrap())).collect();
    let threads = count_threads();
    let echoed = goroutines.into_iter().map(|g| g.join().unwrap().unwrap());
    (echoed.sum(), threads.max(count_threads()))
}

fn message(round: usize, connection: usize) -> [u8; 8] {
    ((round * CONNECTIONS + connection) as u64).to_le_bytes()
}

/// Opens every connection, and keeps them all open through each round.
fn call(server: SocketAddr) {
    let connect = |_| TcpStream::connect(server).unwrap();
    let streams: Vec<_> = (0..CONNECTIONS).map(connect).collect();
    for round in 0..ROUNDS {
        for (index, mut stream) in streams.iter().enumerate() {
            stream.write_all(&message(round, index)).unwrap();
        }
        for (index, mut stream) in streams.iter().enumerate() {
            let mut reply = [0; 8];
            stream.read_exact(&mut reply).unwrap();
            assert_eq!(reply, message(round, index));
        }
    }
}

#[test]
fn ten_thousand_open_connections_echo_on_a_handful_of_threads() {
    if let Ok(server) = env::var(SERVER) {
        return watched("client", || {
            runtime().run(move || call(server.parse().unwrap()))
        });
    }
    let test = thread::current().name().unwrap().to_owned();
    alone(|| {
        limit_descriptors(CONNECTIONS + 100);
        let (listener, address) = listen();
        let mut client = Command::new(env::current_exe().unwrap());
        client.args(["--exact", &test, "--nocapture"]);
        let mut client = client.env(SERVER, address.to_string()).spawn().unwrap();
        let (echoed, threads) = runtime().run(move || serve(listener));
        assert!(client.wait().unwrap().success());
        assert_eq!(echoed, (CONNECTIONS * ROUNDS * 8) as u64);
        println!("{CONNECTIONS} connections on {threads} threads");
        // On a loaded machine the monitor adds a thread for each one that the kernel keeps waiting.
        assert!(threads < 50, "{threads} threads");
    });
}

#[test]
fn blocked_pipe_reads_cost_no_thread_each() {
    alone(|| {
        let runtime = runtime();
        let (readers, writers): (Vec<_>, Vec<_>) = (0..200).map(|_| io::pipe().unwrap()).unzip();
        let read = |pipe| runtime.spawn(move || io::read_to_string(Pollable::new(pipe)?));
        let readers = Vec::from_iter(readers.into_iter().map(read));
        until(|| readers.iter().all(|g| g.state() == gmp::State::Waiting));
        assert!(count_threads() < 50, "{} threads", count_threads());
        drop(writers);
        assert!(readers.into_iter().all(|g| g.join().unwrap().is_ok()));
    });
}

#[test]
fn a_broken_pipe_is_an_error_even_where_its_signal_would_kill() {
    alone(|| {
        // SAFETY: the default action is no handler of ours.
        unsafe { signal(Signal::SIGPIPE, SigHandler::SigDfl) }.unwrap();
        let (mut stream, _) = UnixStream::pair().unwrap();
        let results = [
            stream.write(b"x"),
            stream.write_vectored(&[io::IoSlice::new(b"x")]),
        ];
        assert_eq!(
            results.map(|r| r.unwrap_err().kind()),
            [io::ErrorKind::BrokenPipe; 2]
        );
    });
}

#[test]
fn running_out_of_descriptors_is_an_error_that_passes() {
    let test = || {
        limit_descriptors(64);
        let (listener, address) = listen();
        let mut client = TcpStream::connect(address).unwrap();
        client.write_all(b"x").unwrap();

        let clones: Vec<_> = iter::from_fn(|| listener.try_clone().ok()).collect();
        let exhausted = Some(libc::EMFILE);
        assert_eq!(listener.accept().unwrap_err().raw_os_error(), exhausted);
        assert_eq!(
            TcpStream::connect(address).unwrap_err().raw_os_error(),
            exhausted
        );

        drop(clones);
        assert_eq!(listener.accept().unwrap().0.read(&mut [0]).unwrap(), 1);
    };
    alone(|| gmp::run(test));
}
