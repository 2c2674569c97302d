//! The example's programs, as a user starts them.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use crate::servers::Server;
use crate::support::{Gate, TIMEOUT, threads_of};

const GATEWAY: &str = env!("CARGO_BIN_EXE_gateway");
const CLIENTS: usize = 100;

/// One of the example's servers, which is killed when this is dropped.
struct Program(Child);

impl Program {
    fn start(command: &mut Command) -> (Self, SocketAddr) {
        let command = command.env("GMP_PROCS", "2").stdout(Stdio::piped());
        let mut program = Self(command.spawn().unwrap());
        let mut lines = BufReader::new(program.0.stdout.take().unwrap()).lines();
        let line = lines.next().expect("it printed nothing").unwrap();
        let address = line.strip_prefix("listening on http://").unwrap();
        (program, address.parse().unwrap())
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

fn gateway(program: &str, redis: &Server, upstream: SocketAddr) -> Command {
    let mut command = Command::new(program);
    command.arg(format!("--redis=redis://127.0.0.1:{}", redis.port));
    command.arg(format!("--upstream=http://{upstream}/page"));
    command
}

fn upstream(delay: &str) -> (Program, SocketAddr) {
    Program::start(Command::new(env!("CARGO_BIN_EXE_gateway-upstream")).args(["--delay", delay]))
}

fn send(server: SocketAddr, requests: &str) -> TcpStream {
    let mut stream = TcpStream::connect(server).unwrap();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    stream.write_all(requests.as_bytes()).unwrap();
    stream.shutdown(Shutdown::Write).unwrap();
    stream
}

const GET: &str = "GET / HTTP/1.1\r\n\r\n";

/// The threads of a gateway while the upstream holds a request of each client.
fn threads_under_load(program: &str, arguments: &[&str], redis: &Server) -> usize {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut command = gateway(program, redis, listener.local_addr().unwrap());
    let (program, address) = Program::start(command.args(arguments));
    let gate = Arc::<Gate>::default();
    let upstreams_gate = gate.clone();
    thread::spawn(move || {
        for stream in listener.incoming().take(CLIENTS) {
            let gate = upstreams_gate.clone();
            thread::spawn(move || crate::ureq::answer(stream.unwrap(), &gate));
        }
    });

    // One at a time, so that a busy machine cannot make many goroutines look like hogs at once.
    let start = Instant::now();
    let clients = Vec::from_iter((1..=CLIENTS).map(|count| {
        let client = send(address, GET);
        while gate.arrivals() < count {
            assert!(start.elapsed() < TIMEOUT, "request {count} never arrived");
            thread::sleep(Duration::from_micros(200));
        }
        client
    }));
    let threads = threads_of(program.0.id());
    gate.open();

    let visit = |client| {
        let response = io::read_to_string(client).unwrap();
        let body = response.split_once("\r\n\r\nvisit ").expect(&response).1;
        let number = body.strip_suffix(": /page").expect(&response);
        number.parse::<usize>().unwrap()
    };
    let visits = BTreeSet::from_iter(clients.into_iter().map(visit));
    assert_eq!(visits.len(), CLIENTS, "two requests had one number");
    threads
}

#[test]
fn only_the_gateway_that_intercepts_needs_no_thread_for_each_request() {
    let Some(redis) = Server::redis() else { return };
    for agent in ["--agent=shared", "--agent=per-connection"] {
        let threads = threads_under_load(GATEWAY, &[agent], &redis);
        assert!(threads < CLIENTS / 4, "{threads} threads with {agent}");
    }
    assert!(threads_under_load(GATEWAY, &["--no-intercept"], &redis) > CLIENTS);
    assert!(threads_under_load(env!("CARGO_BIN_EXE_gateway-threads"), &[], &redis) > CLIENTS);
}

#[test]
fn it_answers_requests_in_order_and_refuses_a_bad_one() {
    let Some(redis) = Server::redis() else { return };
    let (_upstream, upstream) = upstream("1");
    let (_gateway, address) = Program::start(&mut gateway(GATEWAY, &redis, upstream));
    let answers =
        io::read_to_string(send(address, &format!("{GET}{GET}not http\r\n\r\n"))).unwrap();
    let ok = |visit| {
        "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: 29\r\n\r\n".to_owned()
            + &format!("visit {visit}: Hello from upstream\n")
    };
    let bad = "HTTP/1.1 400 Bad Request\r\nConnection: close\r\n\r\n";
    assert_eq!(answers, ok(1) + &ok(2) + bad);
}

#[test]
fn its_timeout_ends_a_request_that_the_upstream_holds() {
    let Some(redis) = Server::redis() else { return };
    let (_upstream, upstream) = upstream("3600000");
    let mut command = gateway(GATEWAY, &redis, upstream);
    let (_gateway, address) = Program::start(command.args(["--timeout", "50"]));
    let answer = io::read_to_string(send(address, GET)).unwrap();
    assert!(answer.starts_with("HTTP/1.1 502 "), "{answer}");
}

#[test]
fn a_wrong_address_for_redis_is_named() {
    let arguments = ["--redis", "no url", "--upstream", "http://127.0.0.1/"];
    let output = Command::new(GATEWAY).args(arguments).output().unwrap();
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success());
    assert!(
        complaint.contains("cannot use Redis at no url"),
        "{complaint}"
    );
}
