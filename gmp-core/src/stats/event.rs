//! What a [`Recorder`](crate::diag::Recorder) keeps, and the bounded buffers that it keeps them in.

use std::panic::Location;
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

use crate::config::MAX_PROCS;
use crate::goroutine::Goroutine;
use crate::policy::Reason;
use crate::util::lock;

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
        /// "yield", "preempted", "exit", or the reason that it gave to `park`; or "blocked", if it
        /// has come back from the kernel to find its P gone.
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
        /// The step is a retake from a thread that is blocked in the kernel, not from a hog.
        is_blocked: bool,
    },
}

impl EventKind {
    pub(crate) fn run(g: &Goroutine, name: Option<&str>) -> Self {
        Self::Run {
            goroutine: g.id(),
            name: name.map(Box::from),
            spawned_at: g.spawned_at().expect("a G that runs was spawned"),
        }
    }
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

/// What a [`Recorder`](crate::diag::Recorder) has collected.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Recording {
    /// The events, earliest first.
    pub events: Vec<Event>,
    /// How many more found their buffer full.
    pub dropped: u64,
    /// When the first of those happened. Up to then, no event is missing.
    pub first_drop: Option<Duration>,
}

/// The half of a recorder that the scheduler writes to.
pub(crate) struct EventBuffers {
    pub(crate) capacity: usize,
    /// The first is for events without a P. The lock is seldom contended: only
    /// the monitor and the reader share it with the P's holder.
    buffers: Box<[OnceLock<Box<Buffer>>]>,
    start: Instant,
}

type Buffer = CachePadded<Mutex<Recording>>;

impl EventBuffers {
    pub(crate) fn new(capacity: usize) -> Self {
        Self {
            capacity,
            buffers: (0..=MAX_PROCS).map(|_| OnceLock::new()).collect(),
            start: Instant::now(),
        }
    }

    /// Empties each buffer. Call it where the monitor cannot suspend the holder of their locks.
    pub(crate) fn take(&self) -> Vec<Recording> {
        let buffers = self.buffers.iter().filter_map(OnceLock::get);
        buffers
            .map(|buffer| std::mem::take(&mut *lock(buffer)))
            .collect()
    }

    pub(super) fn write(&self, now: Instant, processor: Option<usize>, kind: EventKind) {
        let at = now.saturating_duration_since(self.start);
        let buffer = &self.buffers[processor.map_or(0, |p| p + 1)];
        let mut buffer = lock(buffer.get_or_init(Box::default));
        if buffer.events.len() < self.capacity {
            return buffer.events.push(Event {
                at,
                processor,
                kind,
            });
        }
        buffer.dropped += 1;
        buffer.first_drop.get_or_insert(at);
    }
}
