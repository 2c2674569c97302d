//! Just enough of an HTTP/1.1 server: requests without bodies, on a connection that stays open.

use std::io::{self, Read, Write};

use anyhow::Result;

const LONGEST_HEAD: usize = 2048;
const BAD_REQUEST: &[u8] = b"HTTP/1.1 400 Bad Request\r\nConnection: close\r\n\r\n";

/// Answers each request with what `handler` returns, until the client leaves. An error becomes
/// status 502.
pub fn serve(
    mut stream: impl Read + Write,
    mut handler: impl FnMut() -> Result<String>,
) -> io::Result<()> {
    let (mut buffer, mut filled) = ([0; LONGEST_HEAD], 0);
    loop {
        let mut headers = [httparse::EMPTY_HEADER; 32];
        match httparse::Request::new(&mut headers).parse(&buffer[..filled]) {
            Ok(httparse::Status::Complete(length)) => {
                stream.write_all(response(handler()).as_bytes())?;
                // The next request may have come in the same read.
                buffer.copy_within(length..filled, 0);
                filled -= length;
            }
            Ok(httparse::Status::Partial) if filled < LONGEST_HEAD => {
                match stream.read(&mut buffer[filled..])? {
                    0 => return Ok(()),
                    length => filled += length,
                }
            }
            _ => return stream.write_all(BAD_REQUEST),
        }
    }
}

fn response(body: Result<String>) -> String {
    let (status, body) = match body {
        Ok(body) => ("200 OK", body),
        Err(error) => ("502 Bad Gateway", format!("{error:#}\n")),
    };
    let length = body.len();
    format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {length}\r\n\r\n{body}"
    )
}
