//! What a [`Recorder`](super::Recorder) keeps.

use std::panic::Location;
use std::time::Duration;

use crate::policy::Reason;

/// Something that the scheduler did.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// When, from the recorder's start.
    pub at: Duration,
    /// The P that it concerns. For a thread that has lost its P, that one.
    pub processor: Option<usize>,
    /// What.
    pub kind: EventKind,
}

/// The kinds of [`Event`]. Goroutines and threads are named by their ids.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventKind {
    /// A goroutine became runnable. One that yields on its P, or is woken before
    /// it has parked, has only its [`Stop`](Self::Stop).
    #[non_exhaustive]
    Ready {
        /// The goroutine.
        goroutine: u64,
        /// Why.
        reason: Reason,
        /// The goroutine on this P that spawned or woke it.
        by: Option<u64>,
    },
    /// A goroutine began to run on the P.
    #[non_exhaustive]
    Run {
        /// The goroutine.
        goroutine: u64,
        /// The first 64 bytes of its name.
        name: Option<Box<str>>,
        /// Where it was spawned.
        spawned_at: &'static Location<'static>,
    },
    /// A goroutine left its thread.
    #[non_exhaustive]
    Stop {
        /// The goroutine.
        goroutine: u64,
        /// "yield", "preempted", "exit", or the reason that it gave to `park`.
        why: &'static str,
    },
    /// The P took goroutines from another.
    #[non_exhaustive]
    Steal {
        /// The other P.
        from: usize,
    },
    /// A goroutine entered an announced call.
    #[non_exhaustive]
    SyscallEnter {
        /// The goroutine.
        goroutine: u64,
    },
    /// A goroutine's announced call returned.
    #[non_exhaustive]
    SyscallExit {
        /// The goroutine.
        goroutine: u64,
    },
    /// A thread in an announced call gave up the P, or lost it.
    #[non_exhaustive]
    HandOff {
        /// The thread.
        thread: u64,
    },
    /// The monitor acted on a thread.
    #[non_exhaustive]
    Preempt {
        /// The thread.
        thread: u64,
        /// How.
        step: PreemptStep,
    },
}

/// The steps by which a [monitor](crate::monitor) takes a P back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PreemptStep {
    /// It asked the goroutine to yield.
    Ask,
    /// It gave the P to another thread.
    Retake,
    /// It put the thread to sleep.
    Suspend,
}
