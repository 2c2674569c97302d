//! The interface to the kernel, chosen at compile time. Each backend has the same three items:
//!
//! - `Backend` adds and deletes descriptors, edge-triggered in both directions, and fetches events.
//!   It also has an *interrupt descriptor* of its own, which is level-triggered: it ends every fetch
//!   from `write_interrupt` until `drain_interrupt`. So a poll that does not block cannot take away
//!   an interrupt that is meant for the thread that does.
//!   Its own descriptor is readable while a fetch would find something.
//! - `Events` is the buffer of one fetch. It lives on the stack, so threads share nothing.
//! - `may_end_without_edge` knows the descriptors whose end the kernel fails to report.

#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
mod epoll;
#[cfg(target_os = "linux")]
pub(crate) use epoll::{Backend, Events, may_end_without_edge};

#[cfg(any(target_os = "macos", target_os = "freebsd"))]
mod kqueue;
#[cfg(any(target_os = "macos", target_os = "freebsd"))]
pub(crate) use kqueue::{Backend, Events, may_end_without_edge};

#[cfg(not(any(target_os = "linux", target_os = "macos", target_os = "freebsd")))]
compile_error!("gmp-netpoll needs Linux, macOS or FreeBSD");

use crate::readiness::Edge;

/// Events per fetch, as in Go.
const BATCH: usize = 128;

/// The interrupt descriptor's token, which the table never gives out.
const INTERRUPT_TOKEN: u64 = u64::MAX;

pub(crate) struct Event {
    pub(crate) token: u64,
    pub(crate) read: Option<Edge>,
    pub(crate) write: Option<Edge>,
}
