//! Puts a server under load: all that wrk can send, or requests at a set rate.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;
use std::time::{Duration, Instant};

use gmp_bench::Outcome;
use gmp_bench::hello::RESPONSE;

use super::child::{Child, Limits};
use super::wrk;
use crate::table::Failure;

const CONNECTIONS: u64 = 100;
const REQUEST: &[u8] = b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n";

/// Gives the server and wrk a core each. The outcome has wrk's count and time, and the server's CPU
/// time.
pub(super) fn drive(server: &Command, seconds: u64, limits: Limits) -> Result<Outcome, Failure> {
    let cores = core_affinity::get_core_ids().unwrap_or_default();
    let [server_core, .., wrk_core] = cores[..] else {
        return Err(Failure::new(
            "none",
            "http needs one core for the server and one for wrk",
        ));
    };
    let mut command = pinned(server_core.id, server.get_program());
    command.args(server.get_args());
    command.envs(
        server
            .get_envs()
            .filter_map(|(key, value)| Some((key, value?))),
    );
    let (server, address) = start(command, limits)?;

    let wrk = pinned(wrk_core.id, "wrk".as_ref());
    let report = wrk::run(wrk, address, CONNECTIONS, seconds, limits)?;
    let requests = report.requests;

    let mut outcome = server.outcome()?;
    // The server also answered our check, and what was in flight when wrk stopped.
    if !(requests + 1..=requests + 1 + CONNECTIONS).contains(&outcome.checksum) {
        let served = outcome.checksum;
        return Err(Failure::new(
            "wrong",
            format!("served {served}, but wrk counted {requests}"),
        ));
    }
    outcome.checksum = requests;
    outcome.wall_ns = report.wall_ns;
    Ok(outcome)
}

/// Sends `requests` within a second, which leaves the server idle most of the time. The outcome has
/// the server's CPU time, and how long each answer took as its lateness.
pub(super) fn drive_lightly(
    server: Command,
    requests: u64,
    limits: Limits,
) -> Result<Outcome, Failure> {
    let (server, address) = start(server, limits)?;
    let waits = send_at_random(address, requests, limits);
    let waits = waits.map_err(|error| Failure::new("wrong", error))?;
    let mut outcome = server.outcome()?;
    // The server also answered our check.
    if outcome.checksum != requests + 1 {
        let cause = format!("served {}, but got {}", outcome.checksum, requests + 1);
        return Err(Failure::new("wrong", cause));
    }
    outcome.checksum = requests;
    Ok(outcome.with_lateness(&waits))
}

/// Returns how long each request waited for its answer. It spins, since a sleep would be longer than
/// many of the gaps.
fn send_at_random(address: SocketAddr, requests: u64, limits: Limits) -> io::Result<Vec<Duration>> {
    let connect = |_| {
        let stream = TcpStream::connect_timeout(&address, limits.time)?;
        stream.set_nodelay(true)?;
        stream.set_nonblocking(true).map(|()| stream)
    };
    let mut free: VecDeque<_> = (0..CONNECTIONS).map(connect).collect::<io::Result<_>>()?;
    let mut random = fastrand::Rng::with_seed(0);
    let mut times = Vec::from_iter((0..requests).map(|_| Duration::from_secs_f64(random.f64())));
    times.sort_by_key(|&time| Reverse(time));

    let (start, mut waiting, mut waits) = (Instant::now(), VecDeque::new(), Vec::new());
    while !(times.is_empty() && waiting.is_empty()) {
        if start.elapsed() > limits.time {
            return Err(io::ErrorKind::TimedOut.into());
        }
        if !free.is_empty() && times.pop_if(|time| *time <= start.elapsed()).is_some() {
            let (mut stream, sent) = (free.pop_front().expect("just seen"), Instant::now());
            stream.write_all(REQUEST)?;
            waiting.push_back((stream, sent));
        } else if let Some((mut stream, sent)) = waiting.pop_front() {
            // An answer is one short write, which loopback does not split.
            match stream.read_exact(&mut [0; RESPONSE.len()]) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    waiting.push_back((stream, sent));
                }
                answered => {
                    answered?;
                    waits.push(sent.elapsed());
                    free.push_back(stream);
                }
            }
        }
    }
    Ok(waits)
}

/// Starts a server, and checks one of its answers.
fn start(command: Command, limits: Limits) -> Result<(Child, SocketAddr), Failure> {
    let mut server = Child::start(command, limits)?;
    let address = server
        .next_line()?
        .and_then(|line| line.parse::<SocketAddr>().ok());
    let address = address.ok_or_else(|| Failure::new("failed", "printed no address"))?;
    check_response(address, RESPONSE, limits).map_err(|error| Failure::new("wrong", error))?;
    Ok((server, address))
}

fn pinned(core: usize, program: &OsStr) -> Command {
    let mut command = Command::new("taskset");
    command.args(["--cpu-list", &core.to_string()]).arg(program);
    command
}

/// Makes one request, and compares the response byte for byte.
pub(super) fn check_response(
    address: SocketAddr,
    expected: &[u8],
    limits: Limits,
) -> io::Result<()> {
    let mut stream = TcpStream::connect_timeout(&address, limits.time)?;
    stream.set_read_timeout(Some(limits.time))?;
    stream.write_all(REQUEST)?;
    let mut response = vec![0; expected.len()];
    stream.read_exact(&mut response)?;
    if response == expected {
        Ok(())
    } else {
        Err(io::Error::other(format!(
            "answered {}",
            response.escape_ascii()
        )))
    }
}
