//! Streams and listeners that live in memory. Go's twins are `net.Pipe` and gRPC's `bufconn`.
//!
//! | file | holds |
//! |---|---|
//! | [`queue`] | what is on its way in one direction, and who waits for it |
//! | [`handle`] | a socket's mode and limits, and the loops that try a call and park, or are pending |
//! | [`stream`], [`listener`] | the public types: two queues of bytes, and one of connections |

mod handle;
mod listener;
mod queue;
mod stream;

pub use listener::{MemoryAddr, MemoryIncoming, MemoryListener};
pub use stream::MemoryStream;
