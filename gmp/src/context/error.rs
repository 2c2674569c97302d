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
