#![doc = include_str!("../README.md")]
//!
//! # The source
//!
//! | module | holds |
//! |---|---|
//! | `symbols` | the definitions that take the place of libc's |
//! | `real` | libc's own definitions |
//! | `call` | whether a call may park, and the way in and out of one that does |
//! | `descriptor` | sockets, pipes and `poll`, on the runtime's poller |
//! | `futex` | the table of goroutines that wait on a word |
//! | `signals` | finding signal handlers |
//! | `time`, `clock` | sleeps and timeouts; the clocks inside a `gmp::testing` test |

#![deny(unsafe_code)]

#[cfg(intercepts)]
mod call;
#[cfg(intercepts)]
mod clock;
#[cfg(intercepts)]
mod descriptor;
#[cfg(intercepts)]
mod futex;
#[cfg(intercepts)]
#[allow(unsafe_code)]
mod real;
#[cfg(intercepts)]
mod signals;
#[cfg(intercepts)]
#[allow(unsafe_code)]
mod symbols;
#[cfg(intercepts)]
mod time;

/// Why calls cannot be intercepted in this program. It runs all the same.
#[derive(Clone, Debug, thiserror::Error)]
#[error("blocking calls cannot be made to park goroutines: {reason}")]
pub struct Unsupported {
    reason: String,
}

/// From now on, a blocking call inside a goroutine parks it. Call this at the start of `main`.
///
/// It holds for every runtime of the process that is in private mode, and cannot be undone. The
/// first call starts one thread, which wakes goroutines on behalf of plain threads and signal
/// handlers. Further calls do nothing.
///
/// # Errors
/// The target, a static libc or a sanitizer rules it out; the code is in a library that was loaded
/// with `dlopen`; the process was forked from one that had called this; or the system refuses the
/// thread. Calls then block their threads, as they do without this crate.
pub fn enable() -> Result<(), Unsupported> {
    #[cfg(intercepts)]
    let enabled = call::enable();
    #[cfg(not(intercepts))]
    let enabled = Err(env!("UNSUPPORTED_REASON").to_owned());
    enabled.map_err(|reason| Unsupported { reason })
}
