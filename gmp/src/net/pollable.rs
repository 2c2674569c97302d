//! Descriptors other than sockets.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileTypeExt;

use gmp_netpoll::Direction;
use socket2::SockRef;

use super::Cancellable;
use super::awaiting::AsyncOperation;
use super::common::{descriptor_traits, plain_io, time_limit_methods};
use super::operation::{Operation, Waiting};
use super::source::Source;

/// Makes any descriptor park its goroutine: a pipe, a child's output, a terminal, an eventfd.
///
/// A regular file or a disk is never "not ready", so its calls block instead, announced to the
/// scheduler as system calls. Timeouts, deadlines and contexts do not interrupt those. Async calls
/// make them inside the poll.
///
/// On macOS the poller does not report that a named pipe's last writer has gone, so a call that
/// waits on a pipe there also tries again every 100 ms. That code is type-checked, but not yet run.
///
/// ```
/// use std::process::{Command, Stdio};
///
/// let mut child = Command::new("echo").arg("hello").stdout(Stdio::piped()).spawn()?;
/// let mut output = gmp::net::Pollable::new(child.stdout.take().unwrap())?;
/// let text = gmp::run(move || std::io::read_to_string(&mut output))?;
/// assert_eq!(text, "hello\n");
/// child.wait()?;
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Pollable(pub(super) Source<File>, pub(super) Kind);

pub(super) enum Kind {
    NonBlocking,
    /// A regular file or a disk, which a poller does not take.
    Blocking,
}

impl Pollable {
    /// Takes over `fd` and makes it non-blocking. Its duplicates, in other processes too, share
    /// that flag; [`into_inner`](Self::into_inner) clears it, and dropping does not.
    pub fn new(fd: impl Into<OwnedFd>) -> io::Result<Pollable> {
        let file = File::from(fd.into());
        let kind = gmp_core::syscall(|| file.metadata())?.file_type();
        if kind.is_file() || kind.is_dir() || kind.is_block_device() {
            return Ok(Pollable(Source::new(file), Kind::Blocking));
        }
        set_nonblocking(&file, true)?;
        Ok(Pollable(Source::new(file), Kind::NonBlocking))
    }

    /// Returns the descriptor, in blocking mode.
    pub fn into_inner(self) -> io::Result<OwnedFd> {
        let file = self.0.into_io();
        set_nonblocking(&file, false)?;
        Ok(file.into())
    }

    /// Repeats a read-like `call` of your own, parking while it reports `WouldBlock`.
    ///
    /// Two such calls may wait for different things, so they do not take turns as `read`s do: each
    /// event wakes them all.
    #[track_caller]
    pub fn read_with<R>(&self, call: impl FnMut(&File) -> io::Result<R>) -> io::Result<R> {
        self.without_context().read_with(call)
    }

    /// Repeats a write-like `call` of your own, as [`read_with`](Self::read_with) does.
    #[track_caller]
    pub fn write_with<R>(&self, call: impl FnMut(&File) -> io::Result<R>) -> io::Result<R> {
        self.without_context().write_with(call)
    }

    /// As [`read_with`](Self::read_with), for async code.
    #[track_caller]
    pub fn read_with_async<R>(
        &self,
        call: impl FnMut(&File) -> io::Result<R>,
    ) -> impl Future<Output = io::Result<R>> {
        self.perform_async(
            self.0.async_operation(Direction::Read, "descriptor read"),
            call,
        )
    }

    /// As [`write_with`](Self::write_with), for async code.
    #[track_caller]
    pub fn write_with_async<R>(
        &self,
        call: impl FnMut(&File) -> io::Result<R>,
    ) -> impl Future<Output = io::Result<R>> {
        self.perform_async(
            self.0.async_operation(Direction::Write, "descriptor write"),
            call,
        )
    }

    async fn perform_async<R>(
        &self,
        operation: AsyncOperation<'_, File>,
        mut call: impl FnMut(&File) -> io::Result<R>,
    ) -> io::Result<R> {
        match self.1 {
            Kind::NonBlocking => operation.retry(|file, _| call(file)).await,
            Kind::Blocking => operation.block(call),
        }
    }

    time_limit_methods!();
}

descriptor_traits!(Pollable);
plain_io!(Pollable, &Pollable);

fn set_nonblocking(file: &File, nonblocking: bool) -> io::Result<()> {
    // This is a plain `fcntl`, which any descriptor takes.
    SockRef::from(file).set_nonblocking(nonblocking)
}

impl Cancellable<'_, Pollable> {
    /// As [`Pollable::read_with`].
    #[track_caller]
    pub fn read_with<R>(&self, call: impl FnMut(&File) -> io::Result<R>) -> io::Result<R> {
        self.perform(self.reading().waiting(Waiting::EveryEdge), call)
    }

    /// As [`Pollable::write_with`].
    #[track_caller]
    pub fn write_with<R>(&self, call: impl FnMut(&File) -> io::Result<R>) -> io::Result<R> {
        self.perform(self.writing().waiting(Waiting::EveryEdge), call)
    }

    #[track_caller]
    fn perform<R>(
        &self,
        operation: Operation<'_, File>,
        call: impl FnMut(&File) -> io::Result<R>,
    ) -> io::Result<R> {
        match self.socket.1 {
            Kind::NonBlocking => operation.retry(call),
            Kind::Blocking => operation.block(call),
        }
    }

    #[track_caller]
    fn perform_read(
        &self,
        is_empty: bool,
        call: impl FnMut(&File) -> io::Result<usize>,
    ) -> io::Result<usize> {
        match self.socket.1 {
            // A read into no buffer returns at once from a pipe, so it must not wait for its turn.
            Kind::NonBlocking if is_empty => self.read_with(call),
            // The descriptor may be a datagram socket.
            Kind::NonBlocking => self.reading().retry_until_shutdown(call, || Ok(0)),
            Kind::Blocking => self.reading().block(call),
        }
    }

    fn reading(&self) -> Operation<'_, File> {
        let source = &self.socket.0;
        source.operation(self.context, Direction::Read, "descriptor read")
    }

    fn writing(&self) -> Operation<'_, File> {
        let source = &self.socket.0;
        source.operation(self.context, Direction::Write, "descriptor write")
    }
}

impl Read for Cancellable<'_, Pollable> {
    #[track_caller]
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.perform_read(buffer.is_empty(), |mut file| file.read(buffer))
    }

    #[track_caller]
    fn read_vectored(&mut self, buffers: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        let is_empty = buffers.iter().all(|buffer| buffer.is_empty());
        self.perform_read(is_empty, |mut file| file.read_vectored(buffers))
    }
}

impl Write for Cancellable<'_, Pollable> {
    #[track_caller]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.perform(self.writing(), |mut file| file.write(bytes))
    }

    #[track_caller]
    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.perform(self.writing(), |mut file| file.write_vectored(slices))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
