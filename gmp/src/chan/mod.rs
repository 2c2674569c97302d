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
//! which they blocked. There is no `close`: a channel is disconnected when the last handle of
//! either side is dropped. Messages sent before that can still be received.
//!
//! | to | use |
//! |---|---|
//! | make a channel | [`bounded`], [`unbounded`] |
//! | wait on several | [`select!`], [`select_biased!`], [`Select`] |
//! | wait for a time as one of them | [`after`], [`at`], [`tick`] |
//! | switch off a case | [`never()`] |
//! | wait in async code | [`Sender::send_async`], [`Receiver::recv_async`] |
//!
//! # A select that sends
//!
//! As in crossbeam-channel, a select computes its message only after it has chosen to send, and
//! cannot then go back to its other arms. On a channel of capacity zero, the message has nowhere to
//! go but to the receiver that the select was paired with. That receiver therefore waits:
//!
//! | a receive | waits for the select to be scheduled | waits for the message to be computed |
//! |---|---|---|
//! | with a timeout, a deadline, a context or a timer beside it | until that limit, and 10 ms at least | yes |
//! | `try_recv`, or beside a plain `default` | yes | yes |
//!
//! So the message's expression must not block, or take a lock that a receiver may hold. And if
//! a shutdown leaks the select once it is paired, a receive with no limit waits for ever. None of
//! this applies to a channel with a buffer, or to a sender whose message exists already: `send` in
//! all its forms, and [`Context::send`](crate::context::Context::send).

// To read the code, start at `channel` (the rules), then `waiter` (how operations wait), `sender`
// and `receiver` (the loops that put the two together) and `choose` (select).
//
// A send that wakes a receiver goes from `Channel::send` in `sender` to `State::hand_off` in
// `channel`, which takes the receiver off its queue with `Queues::pop` in `waiter`. `Wakeups` in
// `lock` then calls the receiver's `Waker`, once the channel is unlocked.

mod buffer;
mod channel;
mod choose;
pub(crate) mod discard;
mod error;
mod limit;
mod lock;
mod macros;
mod receiver;
mod select;
mod sender;
mod sync;
pub(crate) mod timer;
mod timer_queue;
mod waiter;

pub use self::error::{
    ReadyTimeoutError, RecvError, RecvTimeoutError, SelectTimeoutError, SendError,
    SendTimeoutError, TryReadyError, TryRecvError, TrySelectError, TrySendError,
};
pub use self::receiver::{IntoIter, Iter, Receiver, TryIter, after, at, never, tick};
#[doc(hidden)]
pub use self::select::DetachedSend as __DetachedSend;
pub use self::select::{Select, SelectedOperation};
pub use self::sender::{Sender, bounded, unbounded};
#[doc(inline)]
pub use crate::{select, select_biased};
