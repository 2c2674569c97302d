//! `AsyncRead` and `AsyncWrite` of futures-io, for the streams and for references to them.

use std::io::{self, IoSlice, IoSliceMut, Read};
use std::net::Shutdown;
use std::pin::Pin;
use std::sync::OnceLock;
use std::task::{Context, Poll};

use futures_io::{AsyncRead, AsyncWrite};
use gmp_netpoll::Direction;

use super::limits::PerDirection;
use super::{TcpStream, UnixStream, common};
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

macro_rules! async_io {
    ($($stream:ty),+: $reading:literal, $writing:literal, is_tcp = $is_tcp:literal) => {$(
        impl AsyncRead for $stream {
            #[track_caller]
            fn poll_read(
                self: Pin<&mut Self>,
                context: &mut Context<'_>,
                buffer: &mut [u8],
            ) -> Poll<io::Result<usize>> {
                let read = self.0.async_operation(Direction::Read, $reading);
                read.poll(context, $is_tcp.then_some(buffer.len()), |mut s| s.read(buffer))
            }

            #[track_caller]
            fn poll_read_vectored(
                self: Pin<&mut Self>,
                context: &mut Context<'_>,
                buffers: &mut [IoSliceMut<'_>],
            ) -> Poll<io::Result<usize>> {
                let read = self.0.async_operation(Direction::Read, $reading);
                read.poll(context, None, |mut s| s.read_vectored(buffers))
            }
        }

        impl AsyncWrite for $stream {
            #[track_caller]
            fn poll_write(
                self: Pin<&mut Self>,
                context: &mut Context<'_>,
                bytes: &[u8],
            ) -> Poll<io::Result<usize>> {
                let write = self.0.async_operation(Direction::Write, $writing);
                write.poll(context, None, |s| common::send(s, bytes))
            }

            #[track_caller]
            fn poll_write_vectored(
                self: Pin<&mut Self>,
                context: &mut Context<'_>,
                slices: &[IoSlice<'_>],
            ) -> Poll<io::Result<usize>> {
                let write = self.0.async_operation(Direction::Write, $writing);
                write.poll(context, None, |s| common::send_vectored(s, slices))
            }

            fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
                Poll::Ready(Ok(()))
            }

            /// Shuts the stream down for writing. One that has ended already is no error.
            fn poll_close(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
                Poll::Ready(match self.shutdown(Shutdown::Write) {
                    Err(error) if error.kind() == io::ErrorKind::NotConnected => Ok(()),
                    result => result,
                })
            }
        }
    )+};
}

async_io!(TcpStream, &TcpStream: "tcp read", "tcp write", is_tcp = true);
async_io!(UnixStream, &UnixStream: "unix read", "unix write", is_tcp = false);
