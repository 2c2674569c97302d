//! Go's channels, with the names and errors of crossbeam-channel.
//!
//! ```
//! use gmp::chan::bounded;
//!
//! let sum: u32 = gmp::run(|| {
//!     let (sender, receiver) = bounded(0);
//!     gmp::spawn(move || (1..=3).for_each(|n| sender.send(n).unwrap()));
//!     receiver.iter().sum()
//! });
//! assert_eq!(sum, 6);
//! ```
//!
//! A channel has any number of senders and receivers: goroutines of any runtime, plain threads and
//! futures. Messages arrive in the order sent, and blocked operations are served in the order in
//! which they blocked. There is no `close`: a channel is disconnected when the last handle of either
//! side is dropped. Messages sent before that can still be received.
//!
//! A select names its message only after it has chosen to send. So a receive that has been paired
//! with one, or with [`Context::send`](crate::context::Context::send), waits until that sender has
//! run, even past a timeout and in `try_recv` or beside a `default`.
//!
//! | to | use |
//! |---|---|
//! | make a channel | [`bounded`], [`unbounded`] |
//! | wait on several | [`select!`], [`select_biased!`], [`Select`] |
//! | wait for a time as one of them | [`after`], [`at`], [`tick`] |
//! | switch off a case | [`never()`] |
//! | wait in async code | [`Sender::send_async`], [`Receiver::recv_async`] |

// To read the code, start at `state` (the rules), then `waiter` (how operations wait), `channel`
// (send and receive) and `choose` (select).
#![deny(unsafe_code)]

mod alarm;
mod channel;
mod choose;
mod error;
#[allow(unsafe_code)]
mod lock;
mod macros;
mod receiver;
mod select;
mod sender;
mod state;
mod sync;
pub(crate) mod timer;
#[allow(unsafe_code)]
mod waiter;
mod wake;

pub use self::error::{
    ReadyTimeoutError, RecvError, RecvTimeoutError, SelectTimeoutError, SendError,
    SendTimeoutError, TryReadyError, TryRecvError, TrySelectError, TrySendError,
};
pub use self::receiver::{IntoIter, Iter, Receiver, TryIter, after, at, never, tick};
pub use self::select::{Select, SelectedOperation};
pub use self::sender::{Sender, bounded, unbounded};
#[doc(inline)]
pub use crate::{select, select_biased};
