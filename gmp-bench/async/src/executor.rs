//! All that differs between the two runtimes.

use std::fmt::Debug;
use std::io;
use std::net::TcpListener;
use std::time::Duration;

use hyper::rt::{Read, Write};
use hyper_util::rt::TokioIo;
use smol_hyper::rt::FuturesIo;

pub(crate) trait Executor: 'static {
    type Error: Debug + Send;
    type Handle<T: Send + 'static>: Future<Output = Result<T, Self::Error>> + Send;
    type Listener: Send + Sync;
    type Stream: Read + Write + Unpin + Send;

    fn spawn<F: Future<Output: Send> + Send + 'static>(future: F) -> Self::Handle<F::Output>;
    fn yield_now() -> impl Future<Output = ()> + Send;
    fn sleep(duration: Duration) -> impl Future<Output = ()> + Send;
    fn listener(listener: TcpListener) -> io::Result<Self::Listener>;
    fn accept(listener: &Self::Listener) -> impl Future<Output = io::Result<Self::Stream>> + Send;
}

pub(crate) enum Gmp {}

impl Executor for Gmp {
    type Error = Box<dyn std::any::Any + Send>;
    type Handle<T: Send + 'static> = gmp::JoinHandle<T>;
    type Listener = gmp::net::TcpListener;
    type Stream = FuturesIo<gmp::net::TcpStream>;

    fn spawn<F: Future<Output: Send> + Send + 'static>(future: F) -> Self::Handle<F::Output> {
        gmp::spawn_async(future)
    }

    fn yield_now() -> impl Future<Output = ()> + Send {
        gmp::task::yield_now()
    }

    fn sleep(duration: Duration) -> impl Future<Output = ()> + Send {
        gmp::task::sleep(duration)
    }

    fn listener(listener: TcpListener) -> io::Result<Self::Listener> {
        Ok(listener.into())
    }

    async fn accept(listener: &Self::Listener) -> io::Result<Self::Stream> {
        let (stream, _) = listener.accept_async().await?;
        stream.set_nodelay(true)?;
        Ok(FuturesIo::new(stream))
    }
}

pub(crate) enum Tokio {}

impl Executor for Tokio {
    type Error = tokio::task::JoinError;
    type Handle<T: Send + 'static> = tokio::task::JoinHandle<T>;
    type Listener = tokio::net::TcpListener;
    type Stream = TokioIo<tokio::net::TcpStream>;

    fn spawn<F: Future<Output: Send> + Send + 'static>(future: F) -> Self::Handle<F::Output> {
        tokio::spawn(future)
    }

    fn yield_now() -> impl Future<Output = ()> + Send {
        tokio::task::yield_now()
    }

    fn sleep(duration: Duration) -> impl Future<Output = ()> + Send {
        tokio::time::sleep(duration)
    }

    fn listener(listener: TcpListener) -> io::Result<Self::Listener> {
        listener.set_nonblocking(true)?;
        listener.try_into()
    }

    async fn accept(listener: &Self::Listener) -> io::Result<Self::Stream> {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        Ok(TokioIo::new(stream))
    }
}
