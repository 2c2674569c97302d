//! Runs wrk, and reads its report.

use std::net::SocketAddr;
use std::process::Command;
use std::str::FromStr;

use super::child::{Child, Limits};
use crate::table::Failure;

#[derive(Debug)]
pub(super) struct Report {
    /// The requests that were answered, which is never none.
    pub(super) requests: u64,
    pub(super) wall_ns: u64,
    pub(super) p99_ns: Option<u64>,
}

/// `wrk` starts the program, and has none of its arguments yet.
pub(super) fn run(
    mut wrk: Command,
    server: SocketAddr,
    connections: u64,
    seconds: u64,
    limits: Limits,
) -> Result<Report, Failure> {
    wrk.args(["-t1", &format!("-c{connections}"), &format!("-d{seconds}s")]);
    // wrk leaves a request that outlasts its timeout out of the latencies. With this one, none can.
    wrk.args(["--latency", "--timeout", &format!("{}s", seconds + 1)]);
    wrk.arg(format!("http://{server}/"));
    read_report(&Child::start(wrk, limits)?.finish()?)
}

fn read_report(lines: &[String]) -> Result<Report, Failure> {
    let is_error = |line: &&String| line.contains("Socket errors") || line.contains("Non-2xx");
    if let Some(errors) = lines.iter().find(is_error) {
        return Err(Failure::new("wrong", errors.trim()));
    }
    let requests = number_beside(lines, " requests in ").filter(|&requests| requests > 0);
    let (requests, rate): (u64, f64) = requests
        .zip(number_beside(lines, "Requests/sec:"))
        .ok_or_else(|| Failure::new("failed", "wrk reported no requests"))?;
    let p99 = lines
        .iter()
        .find_map(|line| line.trim().strip_prefix("99%"));
    Ok(Report {
        requests,
        wall_ns: (requests as f64 / rate * 1e9) as u64,
        p99_ns: p99.and_then(|time| nanoseconds(time.trim())),
    })
}

/// The first number on the line that has `label`.
fn number_beside<T: FromStr>(lines: &[String], label: &str) -> Option<T> {
    let line = lines.iter().find(|line| line.contains(label))?;
    line.split_whitespace().find_map(|word| word.parse().ok())
}

/// Reads a time such as `1.25ms`.
fn nanoseconds(time: &str) -> Option<u64> {
    let units = [("us", 1e3), ("ms", 1e6), ("s", 1e9), ("m", 60e9)];
    units.into_iter().find_map(|(unit, scale)| {
        let number: f64 = time.strip_suffix(unit)?.parse().ok()?;
        Some((number * scale) as u64)
    })
}
