//! **G**: a goroutine.
//!
//! A G is a 128-byte record, [`Goroutine`], and from its first run also a stack. Who may do what
//! with it depends on its status, and each status has a type that proves it:
//!
//! | the G is | held as | by |
//! |---|---|---|
//! | runnable | a [`GRef`], which a policy sees as a [`Runnable`] | a run queue, or [`RunNext`] |
//! | about to run | a [`ClaimedG`] | an M |
//! | running | its [`GStack`](crate::context::GStack), which holds its [`RunState`] | an M |
//! | waiting | nothing: its stack is stored in the record, and a [`Waker`] can make it runnable | |
//! | in any status | a [`WeakG`], which only looks; a [`Joiner`], which takes its result | a dump; a `JoinHandle` |
//!
//! As in Go, records are reused and never freed. So wakers, timers and queues point to them without
//! counting references, and a pointer that outlives its G is harmless: a run token is stale, and a
//! wake-up is spurious.
//!
//! | module | holds |
//! |---|---|
//! | [`record`] | the record, and each step from runnable to running and back |
//! | [`task`] | the start and the end: the closure, its run, and its result |
//! | [`waker`] | from waiting to runnable |
//! | [`cache`] | free records |

mod cache;
mod locals;
mod options;
#[allow(unsafe_code)]
mod record;
mod runnable;
#[allow(unsafe_code)]
mod task;
mod waker;
mod weak;

pub(crate) use self::cache::GCache;
use self::locals::Locals;
pub(crate) use self::options::Options;
pub(crate) use self::record::{
    BoundTo, ClaimedG, GRef, Goroutine, Prepared, RunNext, park, requeue,
};
pub use self::runnable::Runnable;
pub use self::task::Aborted;
pub(crate) use self::task::{Joiner, RunState, SwitchReason, create, finish};
pub use self::waker::Waker;
pub(crate) use self::weak::{WeakG, goroutines_of};
