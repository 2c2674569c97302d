//! Puts a gateway under wrk's load, between a Redis and an upstream of its own.
//!
//! Nothing is pinned: the four programs share every core. The gateway is measured from outside, through
//! `/proc` and Redis, so that it can be an ordinary program in any language.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use gmp_bench::Outcome;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::child::{Child, Limits};
use super::load::check_response;
use super::wrk;
use crate::table::Failure;

/// How often the gateway's threads are counted.
const SAMPLE_PERIOD: Duration = Duration::from_millis(50);
/// A gateway that has begun no request for this long has none left.
const QUIET_PERIOD: Duration = Duration::from_millis(200);
/// Linux reports CPU time in hundredths of a second.
const TICK_NS: u64 = 10_000_000;

/// The outcome has wrk's count, time and latency, and the gateway's CPU time and threads.
pub(super) fn drive(
    mut gateway: Command,
    upstream: PathBuf,
    connections: u64,
    seconds: u64,
    limits: Limits,
) -> Result<Outcome, Failure> {
    allow_descriptors(connections)?;
    let mut redis = Redis::start(limits)?;
    let mut upstream = Command::new(upstream);
    // It must be the same server for every column.
    upstream.env_remove("GMP_POLICY").env_remove("GMP_DEBUG");
    let (_upstream, upstream_address) = start_server(upstream, limits)?;
    gateway.arg(format!("--redis=redis://{}", redis.address));
    gateway.arg(format!("--upstream=http://{upstream_address}/"));
    let (gateway, address) = start_server(gateway, limits)?;
    let load = |seconds| wrk::run(Command::new("wrk"), address, connections, seconds, limits);

    // This fills the pools of connections, stacks and threads.
    load(seconds.div_ceil(5))?;
    let before = redis.visits_once_quiet().map_err(failed)? + 1;
    check_response(address, response(before).as_bytes(), limits)
        .map_err(|error| Failure::new("wrong", error))?;

    let cpu_before = cpu_ns(&gateway).map_err(failed)?;
    let (report, peak_threads) = with_peak_threads(&gateway, || load(seconds));
    let (report, cpu_after) = (report?, cpu_ns(&gateway).map_err(failed)?);

    // The gateway also counted what was in flight when wrk stopped.
    let counted = redis.visits_once_quiet().map_err(failed)? - before;
    let answered = report.requests;
    if !(answered..=answered + connections).contains(&counted) {
        let cause = format!("Redis counted {counted} requests, but wrk {answered}");
        return Err(Failure::new("wrong", cause));
    }
    let mut outcome = Outcome::default();
    outcome.checksum = answered;
    outcome.wall_ns = report.wall_ns;
    outcome.p99_ns = report.p99_ns;
    outcome.cpu_ns = cpu_after - cpu_before;
    outcome.peak_threads = peak_threads;
    Ok(outcome)
}

fn failed(error: impl std::fmt::Display) -> Failure {
    Failure::new("failed", error)
}

/// What every gateway answers to the request with this number.
fn response(visit: u64) -> String {
    let body = format!("visit {visit}: Hello from upstream\n");
    let length = body.len();
    format!("HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: {length}\r\n\r\n{body}")
}

/// Raises the limit that children inherit. A connection takes one descriptor for the client, and two
/// for the upstream, since ureq keeps a duplicate.
fn allow_descriptors(connections: u64) -> Result<(), Failure> {
    let needed = 3 * connections + 100;
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).map_err(failed)?;
    if most < needed {
        let cause = format!("needs {needed} descriptors, and `ulimit -Hn` is {most}");
        return Err(Failure::new("missing", cause));
    }
    setrlimit(Resource::RLIMIT_NOFILE, most, most).map_err(failed)
}

fn start_server(command: Command, limits: Limits) -> Result<(Child, SocketAddr), Failure> {
    let mut server = Child::start(command, limits)?;
    let line = server.next_line()?.unwrap_or_default();
    let address = line.strip_prefix("listening on http://");
    let address = address.and_then(|address| address.parse().ok());
    Ok((server, address.ok_or_else(|| failed("printed no address"))?))
}

/// The user and system time of a process, with that of its threads that have ended.
fn cpu_ns(process: &Child) -> io::Result<u64> {
    let stat = fs::read_to_string(format!("/proc/{}/stat", process.id()))?;
    // They are fields 14 and 15. Field 2, the name, is in brackets and may hold spaces.
    let after_name = stat.rsplit(')').next().unwrap_or_default();
    let times = after_name.split_whitespace().skip(11).take(2);
    let ticks: Result<u64, _> = times.map(str::parse::<u64>).sum();
    Ok(ticks.map_err(io::Error::other)? * TICK_NS)
}

fn with_peak_threads<T: Send>(
    process: &Child,
    work: impl FnOnce() -> T + Send,
) -> (T, Option<u64>) {
    let threads = || {
        let status = fs::read_to_string(format!("/proc/{}/status", process.id())).ok()?;
        let count = status
            .lines()
            .find_map(|line| line.strip_prefix("Threads:"));
        count?.trim().parse().ok()
    };
    thread::scope(|scope| {
        let (worker, mut peak) = (scope.spawn(work), None);
        while !worker.is_finished() {
            peak = peak.max(threads());
            thread::sleep(SAMPLE_PERIOD);
        }
        (worker.join().expect("running wrk does not panic"), peak)
    })
}

/// A private Redis on loopback, which saves nothing.
struct Redis {
    address: SocketAddr,
    connection: BufReader<TcpStream>,
    _process: Child,
}

impl Redis {
    fn start(limits: Limits) -> Result<Self, Failure> {
        // Redis cannot pick a port. If another program takes this one first, Redis ends before it is ready.
        let free = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|free| free.local_addr());
        let address = free.map_err(failed)?;
        let mut command = Command::new("redis-server");
        command.args(["--bind", "127.0.0.1", "--port", &address.port().to_string()]);
        // With no name for a dump, it would load one that lies in the working folder.
        command.args(["--save", "", "--dbfilename", "gmp-bench-never-saved.rdb"]);
        let mut process = Child::start(command, limits)?;
        loop {
            match process.next_line()? {
                Some(line) if line.contains("Ready to accept connections") => break,
                Some(_) => {}
                None => return Err(failed("redis-server ended before it was ready")),
            }
        }
        let connection = TcpStream::connect(address).map_err(failed)?;
        connection
            .set_read_timeout(Some(limits.time))
            .map_err(failed)?;
        Ok(Self {
            address,
            connection: BufReader::new(connection),
            _process: process,
        })
    }

    /// The gateway's count of requests, once that has stopped growing.
    fn visits_once_quiet(&mut self) -> io::Result<u64> {
        let mut last = self.visits()?;
        loop {
            thread::sleep(QUIET_PERIOD);
            match self.visits()? {
                now if now == last => return Ok(now),
                now => last = now,
            }
        }
    }

    fn visits(&mut self) -> io::Result<u64> {
        // Unlike GET, this answers with one line, such as ":12".
        self.connection
            .get_mut()
            .write_all(b"INCRBY visits 0\r\n")?;
        let mut line = String::new();
        self.connection.read_line(&mut line)?;
        let count = line
            .trim()
            .strip_prefix(':')
            .and_then(|count| count.parse().ok());
        count.ok_or_else(|| io::Error::other(format!("Redis answered {line:?}")))
    }
}
