//! Timers that can be stopped and reset, by any goroutine or thread.
//!
//! | Go | here | costs while it is pending |
//! |---|---|---|
//! | `time.NewTimer` | [`Timer`] | one allocation |
//! | `time.NewTicker` | [`Ticker`] | one allocation |
//! | `time.AfterFunc` | [`spawn_after`] | its closure, and an entry in a tree |
//!
//! A goroutine or a thread that waits for a timer parks until it is due. A runtime with functions
//! of [`spawn_after`] has one goroutine that spawns them. A future cannot park, so while any awaits
//! a timer, the process has one background thread to wake it.
//!
//! If you need no `stop` or `reset`, use [`sleep`](crate::sleep),
//! [`chan::after`](crate::chan::after) or [`chan::tick`](crate::chan::tick).

mod delayed;
mod queue;
pub(crate) mod thread;
mod timer;
mod virtual_wake;

pub(crate) use gmp_core::time::from_now;
pub use gmp_core::time::{Idle, SkipAhead, VirtualClock, now};

pub use self::delayed::{Delayed, spawn_after};
pub use self::timer::{Ticker, Timer};
