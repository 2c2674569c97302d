//! Descriptors other than sockets.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileTypeExt;

use gmp_netpoll::Direction;
use socket2::SockRef;

use super::Cancellable;
use super::common::{descriptor_traits, plain_io, time_limit_methods};
use super::source::Source;

/// Makes any descriptor park its goroutine: a pipe, a child's output, a terminal, an eventfd.
///
/// A regular file or a disk is never "not ready", so its calls block instead, announced to the
/// scheduler as system calls. Timeouts, deadlines and contexts do not interrupt those.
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
pub struct Pollable(Source<File>, Waits);

enum Waits {
    InThePoller,
    InTheKernel,
}

impl Pollable {
    /// Takes over `fd` and makes it non-blocking. Its duplicates, in other processes too, share
    /// that flag; [`into_inner`](Self::into_inner) clears it, and dropping does not.
    pub fn new(fd: impl Into<OwnedFd>) -> io::Result<Pollable> {
        let file = File::from(fd.into());
        let kind = gmp_core::syscall(|| file.metadata())?.file_type();
        if kind.is_file() || kind.is_dir() || kind.is_block_device() {
            return Ok(Pollable(Source::new(file), Waits::InTheKernel));
        }
        set_nonblocking(&file, true)?;
        Ok(Pollable(Source::new(file), Waits::InThePoller))
    }

    /// Returns the descriptor, in blocking mode.
    pub fn into_inner(self) -> io::Result<OwnedFd> {
        let file = self.0.into_io();
        set_nonblocking(&file, false)?;
        Ok(file.into())
    }

    /// Repeats a read-like `call` of your own, parking while it reports `WouldBlock`.
    #[track_caller]
    pub fn read_with<R>(&self, call: impl FnMut(&File) -> io::Result<R>) -> io::Result<R> {
        self.plain().read_with(call)
    }

    /// Repeats a write-like `call` of your own, parking while it reports `WouldBlock`.
    #[track_caller]
    pub fn write_with<R>(&self, call: impl FnMut(&File) -> io::Result<R>) -> io::Result<R> {
        self.plain().write_with(call)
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
        self.perform(Direction::Read, "descriptor read", call)
    }

    /// As [`Pollable::write_with`].
    #[track_caller]
    pub fn write_with<R>(&self, call: impl FnMut(&File) -> io::Result<R>) -> io::Result<R> {
        self.perform(Direction::Write, "descriptor write", call)
    }

    #[track_caller]
    fn perform<R>(
        &self,
        direction: Direction,
        reason: &'static str,
        call: impl FnMut(&File) -> io::Result<R>,
    ) -> io::Result<R> {
        let Pollable(source, waits) = self.socket;
        let operation = source.operation(self.context, direction, reason);
        match waits {
            Waits::InThePoller => operation.retry(call),
            Waits::InTheKernel => operation.block(call),
        }
    }
}

impl Read for Cancellable<'_, Pollable> {
    #[track_caller]
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.read_with(|mut file| file.read(buffer))
    }

    #[track_caller]
    fn read_vectored(&mut self, buffers: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        self.read_with(|mut file| file.read_vectored(buffers))
    }
}

impl Write for Cancellable<'_, Pollable> {
    #[track_caller]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_with(|mut file| file.write(bytes))
    }

    #[track_caller]
    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.write_with(|mut file| file.write_vectored(slices))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
