//! The errors of channels. The enums are exhaustive, as those of crossbeam-channel and `std` are,
//! so that a `match` written for either compiles here.

use std::fmt;

use thiserror::Error;

/// All receivers are gone. Holds the message that was not sent.
#[derive(Clone, Copy, PartialEq, Eq, Error)]
#[error("sending on a disconnected channel")]
pub struct SendError<T>(pub T);

/// Why `try_send` failed. Holds the message that was not sent.
#[derive(Clone, Copy, PartialEq, Eq, Error)]
pub enum TrySendError<T> {
    /// There is no room, and no receiver is waiting.
    #[error("sending on a full channel")]
    Full(T),
    /// All receivers are gone.
    #[error("sending on a disconnected channel")]
    Disconnected(T),
}

/// Why `send_timeout` or `send_deadline` failed. Holds the message that was not sent.
#[derive(Clone, Copy, PartialEq, Eq, Error)]
pub enum SendTimeoutError<T> {
    /// The time ran out.
    #[error("timed out waiting on send operation")]
    Timeout(T),
    /// All receivers are gone.
    #[error("sending on a disconnected channel")]
    Disconnected(T),
}

/// The channel is empty and all senders are gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Error)]
#[error("receiving on an empty and disconnected channel")]
pub struct RecvError;

/// Why `try_recv` failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Error)]
pub enum TryRecvError {
    /// There is no message, and no sender is waiting.
    #[error("receiving on an empty channel")]
    Empty,
    /// The channel is empty and all senders are gone.
    #[error("receiving on an empty and disconnected channel")]
    Disconnected,
}

/// Why `recv_timeout` or `recv_deadline` failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Error)]
pub enum RecvTimeoutError {
    /// The time ran out.
    #[error("timed out waiting on receive operation")]
    Timeout,
    /// The channel is empty and all senders are gone.
    #[error("channel is empty and disconnected")]
    Disconnected,
}

/// `try_select` found no case ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Error)]
#[error("all operations in select would block")]
pub struct TrySelectError;

/// No case became ready before `select_timeout` or `select_deadline` ran out of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Error)]
#[error("timed out waiting on select")]
pub struct SelectTimeoutError;

/// `try_ready` found no case ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Error)]
#[error("no operation in select is ready")]
pub struct TryReadyError;

/// No case became ready before `ready_timeout` or `ready_deadline` ran out of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Error)]
#[error("timed out waiting for an operation to be ready")]
pub struct ReadyTimeoutError;

impl<T> SendError<T> {
    /// The message that was not sent.
    pub fn into_inner(self) -> T {
        self.0
    }
}

impl<T> TrySendError<T> {
    /// The message that was not sent.
    pub fn into_inner(self) -> T {
        let (Self::Full(message) | Self::Disconnected(message)) = self;
        message
    }

    /// Whether the channel was full.
    pub fn is_full(&self) -> bool {
        matches!(self, Self::Full(_))
    }

    /// Whether all receivers were gone.
    pub fn is_disconnected(&self) -> bool {
        matches!(self, Self::Disconnected(_))
    }
}

impl<T> SendTimeoutError<T> {
    /// The message that was not sent.
    pub fn into_inner(self) -> T {
        let (Self::Timeout(message) | Self::Disconnected(message)) = self;
        message
    }

    /// Whether the time ran out.
    pub fn is_timeout(&self) -> bool {
        matches!(self, Self::Timeout(_))
    }

    /// Whether all receivers were gone.
    pub fn is_disconnected(&self) -> bool {
        matches!(self, Self::Disconnected(_))
    }
}

impl TryRecvError {
    /// Whether the channel was empty, with senders left.
    pub fn is_empty(&self) -> bool {
        *self == Self::Empty
    }

    /// Whether the channel was empty, with no sender left.
    pub fn is_disconnected(&self) -> bool {
        *self == Self::Disconnected
    }
}

impl RecvTimeoutError {
    /// Whether the time ran out.
    pub fn is_timeout(&self) -> bool {
        *self == Self::Timeout
    }

    /// Whether the channel was empty, with no sender left.
    pub fn is_disconnected(&self) -> bool {
        *self == Self::Disconnected
    }
}

impl<T> From<SendError<T>> for TrySendError<T> {
    fn from(error: SendError<T>) -> Self {
        Self::Disconnected(error.0)
    }
}

impl<T> From<SendError<T>> for SendTimeoutError<T> {
    fn from(error: SendError<T>) -> Self {
        Self::Disconnected(error.0)
    }
}

impl From<RecvError> for TryRecvError {
    fn from(_: RecvError) -> Self {
        Self::Disconnected
    }
}

impl From<RecvError> for RecvTimeoutError {
    fn from(_: RecvError) -> Self {
        Self::Disconnected
    }
}

// By hand, so that `unwrap` works whatever the message type.
impl<T> fmt::Debug for SendError<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad("SendError(..)")
    }
}

impl<T> fmt::Debug for TrySendError<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Full(_) => "Full(..)",
            Self::Disconnected(_) => "Disconnected(..)",
        })
    }
}

impl<T> fmt::Debug for SendTimeoutError<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Timeout(_) => "Timeout(..)",
            Self::Disconnected(_) => "Disconnected(..)",
        })
    }
}
