//! Why a context ended, and the errors of the calls that it interrupts.

use std::error::Error;
use std::sync::Arc;
use std::{fmt, io};

pub(super) type Cause = Arc<dyn Error + Send + Sync>;

/// The error of a context that has ended: it was cancelled, or its deadline passed.
///
/// As an [`io::Error`] its kind is `TimedOut` for a deadline and `Other` if not, never
/// `Interrupted`, which std's loops would retry. [`io::Error::downcast`] gets it back.
#[derive(Clone, Debug)]
pub struct Cancelled {
    pub(super) is_timeout: bool,
    pub(super) cause: Option<Cause>,
}

impl Cancelled {
    /// Whether a deadline ended the context: Go's `DeadlineExceeded`.
    pub fn is_timeout(&self) -> bool {
        self.is_timeout
    }

    /// The cause that was given with the cancellation or the deadline. It is also the
    /// [`source`](Error::source).
    pub fn cause(&self) -> Option<&(dyn Error + Send + Sync + 'static)> {
        self.cause.as_deref()
    }
}

impl fmt::Display for Cancelled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.is_timeout {
            "the context's deadline has passed"
        } else {
            "the context was cancelled"
        })
    }
}

impl Error for Cancelled {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(self.cause.as_deref()?)
    }
}

impl From<Cancelled> for io::Error {
    fn from(cancelled: Cancelled) -> Self {
        if cancelled.is_timeout {
            io::Error::new(io::ErrorKind::TimedOut, cancelled)
        } else {
            io::Error::other(cancelled)
        }
    }
}

/// The error of [`Context::recv`](super::Context::recv).
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RecvError {
    /// The context has ended. No message was taken.
    #[error(transparent)]
    Cancelled(#[from] Cancelled),
    /// The channel is empty, and all senders are gone.
    #[error("receiving on an empty and disconnected channel")]
    Disconnected,
}

/// The error of [`Context::send`](super::Context::send). It holds the message that was not sent.
#[derive(Clone)]
#[non_exhaustive]
pub enum SendError<T> {
    /// The context has ended.
    Cancelled(T, Cancelled),
    /// All receivers are gone.
    Disconnected(T),
}

impl<T> SendError<T> {
    /// The message that was not sent.
    pub fn into_inner(self) -> T {
        match self {
            Self::Cancelled(message, _) | Self::Disconnected(message) => message,
        }
    }
}

/// Leaves the message out, so that `unwrap` works with any.
impl<T> fmt::Debug for SendError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cancelled(_, cancelled) => write!(f, "Cancelled(.., {cancelled:?})"),
            Self::Disconnected(_) => f.write_str("Disconnected(..)"),
        }
    }
}

impl<T> fmt::Display for SendError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cancelled(_, cancelled) => cancelled.fmt(f),
            Self::Disconnected(_) => f.write_str("sending on a disconnected channel"),
        }
    }
}

impl<T> Error for SendError<T> {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        match self {
            Self::Cancelled(_, cancelled) => cancelled.source(),
            Self::Disconnected(_) => None,
        }
    }
}

/// The error of [`Context::join`](super::Context::join): the context ended before the goroutine did.
/// It holds the handle, which can be joined again.
pub struct JoinError<H> {
    handle: H,
    cancelled: Cancelled,
}

impl<H> JoinError<H> {
    pub(super) fn new(handle: H, cancelled: Cancelled) -> Self {
        Self { handle, cancelled }
    }

    /// Why the context ended.
    pub fn cancelled(&self) -> &Cancelled {
        &self.cancelled
    }

    /// The handle.
    pub fn into_inner(self) -> H {
        self.handle
    }
}

impl<H> fmt::Debug for JoinError<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JoinError")
            .field("cancelled", &self.cancelled)
            .finish_non_exhaustive()
    }
}

impl<H> fmt::Display for JoinError<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cancelled.fmt(f)
    }
}

impl<H> Error for JoinError<H> {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.cancelled.source()
    }
}

/// Drops the handle, which lets the goroutine run on.
impl<H> From<JoinError<H>> for Cancelled {
    fn from(error: JoinError<H>) -> Self {
        error.cancelled
    }
}

/// Drops the handle, which lets the goroutine run on.
impl<H> From<JoinError<H>> for io::Error {
    fn from(error: JoinError<H>) -> Self {
        error.cancelled.into()
    }
}
