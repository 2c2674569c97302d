//! Just enough HTTP to answer wrk. The Rust peers include this file too, so
//! that the servers differ in nothing but their runtime.

use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::{Outcome, Stopwatch};

const END_OF_REQUEST: &[u8] = b"\r\n\r\n";

/// The answer to every request.
pub const RESPONSE: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Length: 13\r\n\r\nHello, world!";

/// Finds the ends of requests without bodies, however reads split them.
#[derive(Debug, Default)]
pub struct Requests {
    matched: usize,
}

impl Requests {
    /// How many requests end in `bytes`.
    pub fn count(&mut self, bytes: &[u8]) -> u64 {
        let mut ended = 0;
        for &byte in bytes {
            self.matched = if byte == END_OF_REQUEST[self.matched] {
                self.matched + 1
            } else {
                usize::from(byte == b'\r')
            };
            if self.matched == END_OF_REQUEST.len() {
                self.matched = 0;
                ended += 1;
            }
        }
        ended
    }
}

/// Answers one connection until the client closes it.
pub fn answer(mut stream: impl Read + Write, served: &AtomicU64) -> io::Result<()> {
    let mut requests = Requests::default();
    let mut buffer = [0; 1024];
    loop {
        let length = stream.read(&mut buffer)?;
        if length == 0 {
            return Ok(());
        }
        for _ in 0..requests.count(&buffer[..length]) {
            served.fetch_add(1, Relaxed);
            stream.write_all(RESPONSE)?;
        }
    }
}

/// Prints the server's address, and blocks the thread until standard input
/// closes. The checksum is the number of requests served.
pub fn await_load(address: SocketAddr, served: &AtomicU64) -> io::Result<Outcome> {
    let stopwatch = Stopwatch::start();
    match writeln!(io::stdout(), "{address}") {
        // Nobody has learnt the address, so there is no load to wait for.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
        printed => {
            printed?;
            io::copy(&mut io::stdin(), &mut io::sink())?;
        }
    }
    Ok(stopwatch.stop(served.load(Relaxed)))
}
