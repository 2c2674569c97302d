//! Puts a server under wrk's load, each on a core of its own.

use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use gmp_bench::Outcome;
use gmp_bench::hello::RESPONSE;

use super::child::{Child, Limits};
use super::wrk;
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
    command.envs(
        server
            .get_envs()
            .filter_map(|(key, value)| Some((key, value?))),
    );
    let mut server = Child::start(command, limits)?;
    let address = server
        .next_line()?
        .and_then(|line| line.parse::<SocketAddr>().ok());
    let address = address.ok_or_else(|| Failure::new("failed", "printed no address"))?;
    check_response(address, RESPONSE, limits).map_err(|error| Failure::new("wrong", error))?;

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
    stream.write_all(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")?;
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
