//! gmp-netpoll as the reactor of async-executor. A server and its client share one thread, and the
//! client checks that every byte comes back.

mod reactor;

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use async_executor::Executor;
use futures_lite::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use gmp_netpoll::{Direction, Poller, Registration};

use self::reactor::{block_on, when_ready};

/// More than the socket buffers hold, so that writers have to wait too.
const BYTES: usize = 8 << 20;

/// A socket for libraries that take the traits of futures-io.
struct Stream(Registration<Waker, TcpStream>);

impl Stream {
    fn new(poller: &Poller<Waker>, stream: TcpStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        poller.register(stream).map(Self)
    }
}

impl AsyncRead for &Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        self.0
            .poll_io(Direction::Read, context, |mut s| s.read(buffer))
    }
}

impl AsyncWrite for &Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.0
            .poll_io(Direction::Write, context, |mut s| s.write(bytes))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_close(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(self.0.get_ref().shutdown(Shutdown::Write))
    }
}

async fn echo_once(listener: Registration<Waker, TcpListener>) -> io::Result<u64> {
    let (stream, _) = when_ready(&listener, Direction::Read, TcpListener::accept).await?;
    let stream = Stream::new(listener.poller(), stream)?;
    futures_lite::io::copy(&stream, &stream).await
}

#[cfg_attr(test, test)]
fn main() -> io::Result<()> {
    let poller = Poller::new()?;
    let listener = TcpListener::bind("127.0.0.1:0")?;
    listener.set_nonblocking(true)?;
    let client = Stream::new(&poller, TcpStream::connect(listener.local_addr()?)?)?;
    let (sent, mut received) = (b"0123456789abcde".repeat(BYTES / 15), Vec::new());

    let executor = Executor::new();
    let server = executor.spawn(echo_once(poller.register(listener)?));
    let writer = executor.spawn(async {
        (&client).write_all(&sent).await?;
        (&client).close().await
    });
    let reader = async {
        (&client).read_to_end(&mut received).await?;
        writer.await?;
        server.await
    };
    let echoed = block_on(&poller, executor.run(reader))??;

    assert!(received == sent, "other bytes came back");
    println!("echoed {echoed} bytes on one thread");
    Ok(())
}
