//! Puts a server under wrk's load, each on a core of its own.

use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;
use std::str::FromStr;

use gmp_bench::Outcome;
use gmp_bench::hello::RESPONSE;

use super::child::{Child, Limits};
use crate::table::Failure;

const CONNECTIONS: u64 = 100;

/// The outcome has wrk's count and time, and the server's CPU time.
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
    let mut server = Child::start(command, limits)?;
    let address = server
        .next_line()?
        .and_then(|line| line.parse::<SocketAddr>().ok());
    let address = address.ok_or_else(|| Failure::new("failed", "printed no address"))?;
    check_response(address, limits).map_err(|error| Failure::new("wrong", error))?;

    let mut wrk = pinned(wrk_core.id, "wrk".as_ref());
    wrk.args(["-t1", &format!("-c{CONNECTIONS}"), &format!("-d{seconds}s")]);
    wrk.arg(format!("http://{address}/"));
    let (requests, rate) = read_report(&Child::start(wrk, limits)?.finish()?)?;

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
    outcome.wall_ns = (requests as f64 / rate * 1e9) as u64;
    Ok(outcome)
}

fn pinned(core: usize, program: &OsStr) -> Command {
    let mut command = Command::new("taskset");
    command.args(["--cpu-list", &core.to_string()]).arg(program);
    command
}

fn check_response(address: SocketAddr, limits: Limits) -> io::Result<()> {
    let mut stream = TcpStream::connect_timeout(&address, limits.time)?;
    stream.set_read_timeout(Some(limits.time))?;
    stream.write_all(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")?;
    let mut response = [0; RESPONSE.len()];
    stream.read_exact(&mut response)?;
    if response == RESPONSE {
        Ok(())
    } else {
        Err(io::Error::other(format!(
            "answered {}",
            response.escape_ascii()
        )))
    }
}

/// The requests that wrk completed, and how many per second.
fn read_report(lines: &[String]) -> Result<(u64, f64), Failure> {
    let is_error = |line: &&String| line.contains("Socket errors") || line.contains("Non-2xx");
    if let Some(errors) = lines.iter().find(is_error) {
        return Err(Failure::new("wrong", errors.trim()));
    }
    let requests = number_beside(lines, " requests in ").filter(|&requests| requests > 0);
    let report = requests.zip(number_beside(lines, "Requests/sec:"));
    report.ok_or_else(|| Failure::new("failed", "wrk reported no requests"))
}

/// The first number on the line that has `label`.
fn number_beside<T: FromStr>(lines: &[String], label: &str) -> Option<T> {
    let line = lines.iter().find(|line| line.contains(label))?;
    line.split_whitespace().find_map(|word| word.parse().ok())
}
