//! `AsyncRead` and `AsyncWrite` of futures-io, for the streams and for references to them.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::net::Shutdown;
use std::pin::Pin;
use std::sync::OnceLock;
use std::task::{Context, Poll};

use futures_io::{AsyncRead, AsyncWrite};
use gmp_netpoll::Direction;

use super::limits::PerDirection;
use super::operation::unless_shut_down;
use super::pollable::Kind;
use super::{MemoryStream, Pollable, TcpStream, UnixStream, common};
use crate::task::Sleep;
use crate::util::ShortLock;

/// The timer of each direction's latest poll. Few sockets ever have one.
#[derive(Default)]
pub(super) struct PollTimers(OnceLock<Box<PerDirection<ShortLock<Option<Sleep>>>>>);

impl PollTimers {
    pub(super) fn take(&self, direction: Direction) -> Option<Sleep> {
        self.0.get()?.of(direction).with(Option::take)
    }

    pub(super) fn put(&self, direction: Direction, timer: Option<Sleep>) {
        if let Some(timer) = timer {
            let timers = self.0.get_or_init(Box::default);
            // A timer may hold a waker, which is user code, so it is dropped outside the lock.
            let _other = timers.of(direction).with(|slot| slot.replace(timer));
        }
    }
}

/// The traits for each [`Stream`], or reference to one.
macro_rules! async_io {
    ($($stream:ty),+) => {$(
        impl AsyncRead for $stream {
            #[track_caller]
            fn poll_read(
                self: Pin<&mut Self>,
                context: &mut Context<'_>,
                buffer: &mut [u8],
            ) -> Poll<io::Result<usize>> {
                self.poll_receive(context, buffer)
            }

            #[track_caller]
            fn poll_read_vectored(
                self: Pin<&mut Self>,
                context: &mut Context<'_>,
                buffers: &mut [IoSliceMut<'_>],
            ) -> Poll<io::Result<usize>> {
                self.poll_receive_vectored(context, buffers)
            }
        }

        impl AsyncWrite for $stream {
            #[track_caller]
            fn poll_write(
                self: Pin<&mut Self>,
                context: &mut Context<'_>,
                bytes: &[u8],
            ) -> Poll<io::Result<usize>> {
                self.poll_send(context, bytes)
            }

            #[track_caller]
            fn poll_write_vectored(
                self: Pin<&mut Self>,
                context: &mut Context<'_>,
                slices: &[IoSlice<'_>],
            ) -> Poll<io::Result<usize>> {
                self.poll_send_vectored(context, slices)
            }

            fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
                Poll::Ready(Ok(()))
            }

            /// Shuts a stream down for writing, which is no error if it has ended already. It does
            /// nothing to a [`Pollable`], whose reader sees the end once that is dropped.
            #[track_caller]
            fn poll_close(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
                Poll::Ready(match self.end_writing() {
                    Err(error) if error.kind() == io::ErrorKind::NotConnected => Ok(()),
                    result => result,
                })
            }
        }
    )+};
}

async_io!(TcpStream, UnixStream, Pollable, MemoryStream);
async_io!(&TcpStream, &UnixStream, &Pollable, &MemoryStream);

/// One poll of a read or a write.
type Polled = Poll<io::Result<usize>>;

/// What differs among the streams.
trait Stream {
    #[track_caller]
    fn poll_receive(&self, context: &mut Context<'_>, buffer: &mut [u8]) -> Polled;
    #[track_caller]
    fn poll_receive_vectored(
        &self,
        context: &mut Context<'_>,
        buffers: &mut [IoSliceMut<'_>],
    ) -> Polled;
    #[track_caller]
    fn poll_send(&self, context: &mut Context<'_>, bytes: &[u8]) -> Polled;
    #[track_caller]
    fn poll_send_vectored(&self, context: &mut Context<'_>, slices: &[IoSlice<'_>]) -> Polled;
    #[track_caller]
    fn end_writing(&self) -> io::Result<()>;
}

macro_rules! socket_stream {
    ($stream:ty: $reading:literal, $writing:literal, is_tcp = $is_tcp:literal) => {
        impl Stream for $stream {
            fn poll_receive(&self, context: &mut Context<'_>, buffer: &mut [u8]) -> Polled {
                let read = self.0.async_operation(Direction::Read, $reading);
                let capacity = $is_tcp.then_some(buffer.len());
                read.poll(context, capacity, |mut s, _| s.read(buffer))
            }

            fn poll_receive_vectored(
                &self,
                context: &mut Context<'_>,
                buffers: &mut [IoSliceMut<'_>],
            ) -> Polled {
                let read = self.0.async_operation(Direction::Read, $reading);
                read.poll(context, None, |mut s, _| s.read_vectored(buffers))
            }

            fn poll_send(&self, context: &mut Context<'_>, bytes: &[u8]) -> Polled {
                let write = self.0.async_operation(Direction::Write, $writing);
                write.poll(context, None, |s, _| common::send(s, bytes))
            }

            fn poll_send_vectored(
                &self,
                context: &mut Context<'_>,
                slices: &[IoSlice<'_>],
            ) -> Polled {
                let write = self.0.async_operation(Direction::Write, $writing);
                write.poll(context, None, |s, _| common::send_vectored(s, slices))
            }

            fn end_writing(&self) -> io::Result<()> {
                self.shutdown(Shutdown::Write)
            }
        }
    };
}

socket_stream!(TcpStream: "tcp read", "tcp write", is_tcp = true);
socket_stream!(UnixStream: "unix read", "unix write", is_tcp = false);

impl Stream for Pollable {
    fn poll_receive(&self, context: &mut Context<'_>, buffer: &mut [u8]) -> Polled {
        self.poll_read_with(context, |mut file| file.read(buffer))
    }

    fn poll_receive_vectored(
        &self,
        context: &mut Context<'_>,
        buffers: &mut [IoSliceMut<'_>],
    ) -> Polled {
        self.poll_read_with(context, |mut file| file.read_vectored(buffers))
    }

    fn poll_send(&self, context: &mut Context<'_>, bytes: &[u8]) -> Polled {
        self.poll_write_with(context, |mut file| file.write(bytes))
    }

    fn poll_send_vectored(&self, context: &mut Context<'_>, slices: &[IoSlice<'_>]) -> Polled {
        self.poll_write_with(context, |mut file| file.write_vectored(slices))
    }

    fn end_writing(&self) -> io::Result<()> {
        Ok(())
    }
}

impl Pollable {
    #[track_caller]
    fn poll_read_with(
        &self,
        context: &mut Context<'_>,
        mut call: impl FnMut(&File) -> io::Result<usize>,
    ) -> Polled {
        let read = self.0.async_operation(Direction::Read, "descriptor read");
        match self.1 {
            // The descriptor may be a datagram socket.
            Kind::NonBlocking => read.poll(context, None, |file, mark| {
                unless_shut_down(file, mark, &mut call, || Ok(0))
            }),
            Kind::Blocking => Poll::Ready(read.block(call)),
        }
    }

    #[track_caller]
    fn poll_write_with(
        &self,
        context: &mut Context<'_>,
        mut call: impl FnMut(&File) -> io::Result<usize>,
    ) -> Polled {
        let write = self.0.async_operation(Direction::Write, "descriptor write");
        match self.1 {
            Kind::NonBlocking => write.poll(context, None, |file, _| call(file)),
            Kind::Blocking => Poll::Ready(write.block(call)),
        }
    }
}

impl Stream for MemoryStream {
    fn poll_receive(&self, context: &mut Context<'_>, buffer: &mut [u8]) -> Polled {
        self.poll_receive_vectored(context, &mut [IoSliceMut::new(buffer)])
    }

    fn poll_receive_vectored(
        &self,
        context: &mut Context<'_>,
        buffers: &mut [IoSliceMut<'_>],
    ) -> Polled {
        self.poll_take(context, buffers)
    }

    fn poll_send(&self, context: &mut Context<'_>, bytes: &[u8]) -> Polled {
        self.poll_send_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_send_vectored(&self, context: &mut Context<'_>, slices: &[IoSlice<'_>]) -> Polled {
        self.poll_put(context, slices)
    }

    fn end_writing(&self) -> io::Result<()> {
        self.shutdown(Shutdown::Write)
    }
}
