//! A socket whose calls give up when a context ends. Each socket's file has its calls.

use crate::context::Context;

/// For the calls that are given no context.
pub(super) static BACKGROUND: Context = Context::background();

/// A borrowed socket whose calls fail once a [`Context`] has ended, those that already wait
/// included. It has the socket's methods that wait, and `Read` and `Write` where the socket does.
///
/// The error is a [`Cancelled`](crate::context::Cancelled). The `read` or `write` that fails has
/// transferred nothing, and the socket stays usable. Its timeouts and deadlines apply as well.
///
/// ```
/// use std::io::{ErrorKind, Read};
/// use std::time::Duration;
///
/// use gmp::context::{Cancelled, Context};
///
/// let (stream, _silent_peer) = gmp::net::UnixStream::pair()?;
/// let context = Context::background().with_timeout(Duration::from_millis(1));
/// let error = stream.with_context(&context).read(&mut [0]).unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::TimedOut);
/// assert!(error.downcast::<Cancelled>().is_ok());
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "it does not change the socket; make the call through it"]
pub struct Cancellable<'a, S> {
    pub(super) socket: &'a S,
    pub(super) context: &'a Context,
}

impl<S> Clone for Cancellable<'_, S> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<S> Copy for Cancellable<'_, S> {}
