//! hyper, unmodified, on gmp's tasks, sockets and timers.
//!
//!     cargo run --release -p gmp --example hyper_server -- 127.0.0.1:8080
//!
//! The handler of `/slow` blocks its thread for a second, as async code must not under other
//! executors. Here every other connection is served meanwhile, even on one P.

use std::convert::Infallible;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use gmp::net::TcpListener;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use smol_hyper::rt::FuturesIo;

/// What hyper times a client's headers with.
struct Timer;

struct Sleep(gmp::task::Sleep);

impl hyper::rt::Timer for Timer {
    fn sleep(&self, duration: Duration) -> Pin<Box<dyn hyper::rt::Sleep>> {
        Box::pin(Sleep(gmp::task::sleep(duration)))
    }

    fn sleep_until(&self, deadline: Instant) -> Pin<Box<dyn hyper::rt::Sleep>> {
        Box::pin(Sleep(gmp::task::sleep_until(deadline)))
    }
}

impl hyper::rt::Sleep for Sleep {}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        Pin::new(&mut self.0).poll(context)
    }
}

/// Serves each connection on a task of its own. `slow` is what `/slow` calls.
async fn serve(listener: TcpListener, header_timeout: Duration, slow: fn()) -> io::Result<()> {
    let answer = move |request: Request<_>| async move {
        if request.uri().path() == "/slow" {
            slow();
        }
        Ok::<_, Infallible>(Response::new(format!("Hello from {}\n", request.uri())))
    };
    let mut http = http1::Builder::new();
    http.timer(Timer).header_read_timeout(header_timeout);
    loop {
        let (stream, _) = listener.accept_async().await?;
        stream.set_nodelay(true)?;
        gmp::spawn_async(http.serve_connection(FuturesIo::new(stream), service_fn(answer)));
    }
}

fn main() -> io::Result<()> {
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:8080".into());
    let listener = TcpListener::bind(address)?;
    println!("listening on http://{}", listener.local_addr()?);
    let slow = || std::thread::sleep(Duration::from_secs(1));
    gmp::run(move || gmp::block_on(serve(listener, Duration::from_secs(30), slow)))
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Read, Write};
    use std::net::TcpStream;
    use std::sync::Barrier;

    use super::*;

    const PATIENCE: Duration = Duration::from_secs(60);

    /// A server on one P, and a way to connect to it.
    fn start(header_timeout: Duration, slow: fn()) -> (gmp::Runtime, impl Fn() -> TcpStream) {
        let runtime = gmp::Builder::new().procs(1).build().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        runtime.spawn_async(serve(listener, header_timeout, slow));
        let connect = move || {
            let stream = TcpStream::connect(address).unwrap();
            stream.set_read_timeout(Some(PATIENCE)).unwrap();
            stream
        };
        (runtime, connect)
    }

    fn ask(mut stream: &TcpStream, path: &str) {
        let request = format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n");
        stream.write_all(request.as_bytes()).unwrap();
    }

    fn answer(stream: &TcpStream) -> String {
        let mut lines = BufReader::new(stream).lines().map(Result::unwrap);
        assert_eq!(lines.next().unwrap(), "HTTP/1.1 200 OK");
        lines.skip_while(|line| !line.is_empty()).nth(1).unwrap()
    }

    #[test]
    fn connections_are_served_while_a_handler_blocks_its_thread() {
        static MEETING: Barrier = Barrier::new(2);
        let (runtime, connect) = start(PATIENCE, || _ = (MEETING.wait(), MEETING.wait()));
        let (slow, others) = (connect(), [(); 20].map(|()| connect()));
        ask(&slow, "/slow");
        MEETING.wait();
        for path in ["/first", "/second"] {
            others.iter().for_each(|stream| ask(stream, path));
            for stream in &others {
                assert_eq!(answer(stream), format!("Hello from {path}"));
            }
        }
        MEETING.wait();
        assert_eq!(answer(&slow), "Hello from /slow");
        assert_eq!(runtime.shutdown(), Some(0));
        assert_eq!((&slow).read(&mut [0]).unwrap(), 0);
    }

    #[test]
    fn a_client_that_sends_no_headers_is_dropped() {
        let (_runtime, connect) = start(Duration::from_millis(10), || ());
        assert_eq!(connect().read(&mut [0]).unwrap(), 0);
    }
}
