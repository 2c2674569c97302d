//! Very many connections, and too few descriptors. Each test runs in child processes, which set
//! their own limits and end themselves if they hang.

#![cfg(target_os = "linux")]

use std::io::{self, Read, Write};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs, iter, thread};

use gmp::Builder;
use gmp::net::{SocketAddr, TcpListener, TcpStream};
use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};

const CONNECTIONS: usize = 10_000;
const ROUNDS: usize = 3;
/// Holds a child's role, and is unset in the process that cargo started.
const ROLE: &str = "GMP_TEST_ROLE";

/// Runs the calling test again in a child process.
fn start(role: &str) -> Child {
    let test = thread::current().name().unwrap().to_owned();
    let mut command = Command::new(env::current_exe().unwrap());
    command
        .args(["--exact", &test, "--nocapture"])
        .env(ROLE, role);
    command.stdout(Stdio::piped()).spawn().unwrap()
}

fn expect_success(child: Child) {
    let output = child.wait_with_output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success() && report.contains("1 passed"),
        "{report}"
    );
}

fn confine(descriptors: usize) {
    let (_, hard) = getrlimit(RLIMIT_NOFILE).unwrap();
    setrlimit(RLIMIT_NOFILE, descriptors as _, hard)
        .expect("the hard limit on open files is too low");
    thread::spawn(|| {
        thread::sleep(Duration::from_secs(120));
        eprintln!("the child hung");
        std::process::exit(1);
    });
}

/// Echoes on one goroutine per connection. Returns the bytes echoed and the most threads seen.
fn serve(listener: TcpListener) -> (u64, usize) {
    let count_threads = || fs::read_dir("/proc/self/task").unwrap().count();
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
    let Ok(role) = env::var(ROLE) else {
        return expect_success(start("server"));
    };
    confine(CONNECTIONS + 100);
    let runtime = Builder::new().procs(2).build().unwrap();
    if let Ok(server) = role.parse() {
        return runtime.run(move || call(server));
    }
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = start(&listener.local_addr().unwrap().to_string());
    let (echoed, threads) = runtime.run(move || serve(listener));
    expect_success(client);
    assert_eq!(echoed, (CONNECTIONS * ROUNDS * 8) as u64);
    eprintln!("{CONNECTIONS} connections on {threads} threads");
    // On a loaded machine the monitor adds a thread for each one that the kernel keeps waiting.
    assert!(threads < 100, "{threads} threads");
}

#[test]
fn running_out_of_descriptors_is_an_error_that_passes() {
    if env::var(ROLE).is_err() {
        return expect_success(start("child"));
    }
    confine(64);
    gmp::run(|| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let mut client = TcpStream::connect(address).unwrap();
        client.write_all(b"x").unwrap();

        let hoard: Vec<_> = iter::from_fn(|| listener.try_clone().ok()).collect();
        let exhausted = Some(libc::EMFILE);
        assert_eq!(listener.accept().unwrap_err().raw_os_error(), exhausted);
        assert_eq!(
            TcpStream::connect(address).unwrap_err().raw_os_error(),
            exhausted
        );

        drop(hoard);
        assert_eq!(listener.accept().unwrap().0.read(&mut [0]).unwrap(), 1);
    });
}
