//! A keep-alive HTTP/1.1 server with one goroutine per connection.
//!
//! With no argument it serves a client of its own on loopback, checks the replies and exits. To
//! keep serving: `cargo run --release -p gmp --example http -- 127.0.0.1:8080`.

use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::time::Duration;

use clap::Parser;
use gmp::net::{TcpListener, TcpStream};

const HELLO: &str = "HTTP/1.1 200 OK\r\nContent-Length: 13\r\n\r\nHello, world!";
const BAD_REQUEST: &str = "HTTP/1.1 400 Bad Request\r\nConnection: close\r\n\r\n";
const TOO_LARGE: &str = "HTTP/1.1 431 Request Header Fields Too Large\r\nConnection: close\r\n\r\n";
const ONLY_GET: &str = "HTTP/1.1 501 Not Implemented\r\nConnection: close\r\n\r\n";
const LONGEST_HEAD: usize = 4096;

/// Answers every GET with a greeting.
#[derive(Parser)]
struct Arguments {
    /// Where to keep serving. Without it, the server checks itself and exits.
    address: Option<SocketAddr>,
}

enum Parsed {
    Incomplete,
    /// A request of this many bytes, after which the connection stays open.
    KeepAlive(usize),
    /// The last reply of this connection.
    Close(&'static str),
}

fn parse(bytes: &[u8]) -> Parsed {
    let mut headers = [httparse::EMPTY_HEADER; 32];
    let mut request = httparse::Request::new(&mut headers);
    let len = match request.parse(bytes) {
        Ok(httparse::Status::Complete(len)) => len,
        Ok(httparse::Status::Partial) if bytes.len() < LONGEST_HEAD => return Parsed::Incomplete,
        Ok(_) | Err(httparse::Error::TooManyHeaders) => return Parsed::Close(TOO_LARGE),
        Err(_) => return Parsed::Close(BAD_REQUEST),
    };
    let header = |name: &str| {
        let found = request
            .headers
            .iter()
            .find(|h| h.name.eq_ignore_ascii_case(name));
        found.map(|header| header.value)
    };
    let has_body = header("transfer-encoding").is_some()
        || header("content-length").is_some_and(|len| len != b"0");
    let asks_to_close = header("connection").is_some_and(|v| v.eq_ignore_ascii_case(b"close"));
    if request.method != Some("GET") || has_body {
        Parsed::Close(ONLY_GET)
    } else if asks_to_close || request.version == Some(0) {
        Parsed::Close(HELLO)
    } else {
        Parsed::KeepAlive(len)
    }
}

fn converse(mut stream: TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let (mut buffer, mut filled) = ([0; LONGEST_HEAD], 0);
    loop {
        match stream.read(&mut buffer[filled..])? {
            0 => return Ok(()),
            len => filled += len,
        }
        // One read may bring several requests.
        while filled > 0 {
            match parse(&buffer[..filled]) {
                Parsed::Incomplete => break,
                Parsed::Close(reply) => return stream.write_all(reply.as_bytes()),
                Parsed::KeepAlive(len) => {
                    stream.write_all(HELLO.as_bytes())?;
                    buffer.copy_within(len..filled, 0);
                    filled -= len;
                }
            }
        }
    }
}

fn serve(listener: TcpListener) {
    for stream in listener.incoming() {
        match stream {
            Ok(stream) => drop(gmp::spawn(move || converse(stream))),
            Err(error) => {
                // Most likely descriptors have run out: let some connections end.
                eprintln!("accept: {error}");
                gmp::sleep(Duration::from_millis(100));
            }
        }
    }
}

fn check(server: SocketAddr) -> io::Result<()> {
    let exchange = |requests: &str| {
        let mut stream = TcpStream::connect(server)?;
        stream.write_all(requests.as_bytes())?;
        io::read_to_string(stream)
    };
    let requests =
        "GET / HTTP/1.1\r\n\r\n".repeat(999) + "GET / HTTP/1.1\r\nConnection: close\r\n\r\n";
    assert_eq!(exchange(&requests)?, HELLO.repeat(1000));
    assert_eq!(exchange("not http\r\n\r\n")?, BAD_REQUEST);
    assert_eq!(exchange("PUT / HTTP/1.1\r\n\r\n")?, ONLY_GET);
    assert_eq!(exchange(&"A".repeat(LONGEST_HEAD))?, TOO_LARGE);
    println!("answered 1000 requests on one connection, and refused 3 bad ones");
    Ok(())
}

fn run(address: Option<SocketAddr>) -> io::Result<()> {
    gmp::run(move || {
        let listener = TcpListener::bind(address.unwrap_or(([127, 0, 0, 1], 0).into()))?;
        let bound = listener.local_addr()?;
        if address.is_none() {
            gmp::spawn(move || serve(listener));
            return check(bound);
        }
        println!("listening on http://{bound}");
        serve(listener);
        Ok(())
    })
}

fn main() -> io::Result<()> {
    run(Arguments::parse().address)
}

#[test]
fn it_answers_good_requests_and_refuses_bad_ones() -> io::Result<()> {
    run(None)
}
