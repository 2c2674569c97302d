//! Waits for descriptors, on the poller of the goroutine's runtime.
//!
//! A descriptor stays as its owner set it up. So each call is first tried in a way that cannot
//! block, such as with `MSG_DONTWAIT`, and the goroutine parks only if it would have.
//!
//! | module | holds |
//! |---|---|
//! | [`operation`] | the loop that tries a call and parks |
//! | [`transfer`], [`connection`], [`poll`](mod@poll) | how each kind of call is tried |
//! | [`cache`], [`changes`] | what is known of a descriptor, and when that goes out of date |
//! | [`cancellation`] | how a context or a shutdown ends a wait |

mod cache;
mod cancellation;
pub(crate) mod changes;
mod connection;
mod operation;
mod poll;
#[allow(unsafe_code)]
mod transfer;

pub(crate) use self::connection::{accept, connect};
pub(crate) use self::poll::{Interest, MOST_POLLED, epoll_wait, poll};
pub(crate) use self::transfer::{Buffers, Transfer, send_to_unix_address};
