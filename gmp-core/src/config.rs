//! A runtime's settings, and their limits.

use std::any::Any;
use std::fmt;
use std::io;
use std::num::NonZeroUsize;
use std::time::Duration;

use crate::context::{Reservation, StackKind};

/// The most Ps that a runtime can have.
pub const MAX_PROCS: usize = 4096;
/// The most stacks that a runtime can [reserve](crate::Builder::reserve).
pub const MAX_RESERVE: usize = 1 << 22;
/// The smallest stack. A panic with a backtrace needs most of it.
pub const MIN_STACK_SIZE: usize = 32 << 10;
/// The largest stack.
pub const MAX_STACK_SIZE: usize = 1 << 30;

/// Whose thread-locals a goroutine sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Mode {
    /// Its own, which follow it from thread to thread. Needs Linux on x86-64 or
    /// aarch64, with glibc 2.34 or later.
    Private,
    /// Those of whichever thread runs it. The cheapest, and `unsafe` to choose.
    Shared,
    /// Those of a thread that it keeps to itself until it ends.
    Threads,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Private => "private",
            Self::Shared => "shared",
            Self::Threads => "threads",
        })
    }
}

/// Why a runtime could not be built or resized.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BuildError {
    /// The number of Ps is out of range.
    #[error("`procs` must be from 1 to {MAX_PROCS}, not {0}")]
    Procs(usize),
    /// The stack size is out of range.
    #[error("`stack_size` must be from {MIN_STACK_SIZE} to {MAX_STACK_SIZE} bytes, not {0}")]
    StackSize(usize),
    /// Too many stacks were to be made ahead.
    #[error("`reserve` must be {MAX_RESERVE} at most, not {0}")]
    Reserve(usize),
    /// One thread must be left over for timers while another is locked.
    #[error("`max_threads` must be 2 or more, not {0}")]
    MaxThreads(usize),
    /// More than one P was asked of a runtime with a virtual clock.
    #[error("a runtime with a virtual clock has one P, not {0}")]
    VirtualClock(usize),
    /// The mode that was demanded cannot be had.
    #[error("{mode} mode is not available: {reason}")]
    #[non_exhaustive]
    Mode {
        /// The mode.
        mode: Mode,
        /// Why not.
        reason: &'static str,
    },
    /// A setting from the environment has a value that means nothing.
    #[error("{variable}={value:?}: {reason}")]
    Environment {
        /// Its name.
        variable: &'static str,
        /// Its value.
        value: String,
        /// What is wrong with it.
        reason: String,
    },
    /// The system refused a thread, a mapping or a descriptor.
    #[error("cannot start the runtime: {0}")]
    System(#[from] io::Error),
}

pub(crate) fn check_procs(procs: usize, has_virtual_time: bool) -> Result<usize, BuildError> {
    match procs {
        2.. if has_virtual_time => Err(BuildError::VirtualClock(procs)),
        1..=MAX_PROCS => Ok(procs),
        _ => Err(BuildError::Procs(procs)),
    }
}

/// The number of Ps when the user sets none.
pub(crate) fn default_procs() -> usize {
    let cpus = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
    cpus.min(MAX_PROCS)
}

/// See `Builder::on_unjoined_panic`.
pub(crate) type PanicHandler = Box<dyn Fn(u64, &(dyn Any + Send)) + Send + Sync>;

/// Settings that have been checked.
pub(crate) struct Config {
    pub(crate) mode: Mode,
    /// Why the default is not private mode.
    pub(crate) fallback_reason: Option<&'static str>,
    /// The stacks of Gs without settings of their own.
    pub(crate) stacks: StackKind,
    /// The stacks that were made ahead for it.
    pub(crate) _reservation: Option<Reservation>,
    pub(crate) max_threads: usize,
    pub(crate) spare_thread_timeout: Duration,
    pub(crate) shutdown_grace: Duration,
    pub(crate) detects_deadlock: bool,
    /// See `Builder::isolate`.
    pub(crate) is_isolated: bool,
    pub(crate) on_unjoined_panic: Option<PanicHandler>,
}
