//! Bounded buffers of events, one for each P.

use std::fmt;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;

use super::{Event, EventKind};
use crate::MAX_PROCS;
use crate::context::at_home;
use crate::host::Anchor;
use crate::util::{abort_on_panic, lock};

/// Collects a runtime's events until it is dropped. See
/// [`Inspector::record`](super::Inspector::record).
///
/// A goroutine that is running when it starts appears at its next turn.
///
/// ```
/// use gmp::diag::EventKind;
///
/// # let runtime = gmp::Builder::new().build()?;
/// let recorder = runtime.inspector().record(1000);
/// runtime.run(gmp::yield_now);
/// let mut events = recorder.take().events.into_iter();
/// assert!(events.any(|event| matches!(event.kind, EventKind::Stop { why: "yield", .. })));
/// # Ok::<(), gmp::BuildError>(())
/// ```
#[must_use = "it records only until it is dropped"]
pub struct Recorder {
    runtime: Anchor,
    journal: Arc<Journal>,
}

/// What a [`Recorder`] has collected.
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

impl Recorder {
    pub(super) fn start(runtime: Anchor, capacity: usize) -> Self {
        let journal = Arc::new(Journal {
            capacity,
            buffers: (0..=MAX_PROCS).map(|_| OnceLock::new()).collect(),
            start: Instant::now(),
        });
        runtime.call(|runtime| runtime.observer().add(Arc::clone(&journal)));
        Self { runtime, journal }
    }

    /// Empties the buffers, and goes on recording. It works after shutdown too.
    pub fn take(&self) -> Recording {
        let buffers = self.journal.buffers.iter().filter_map(OnceLock::get);
        // Off the G's side, so that the monitor never suspends a lock's holder.
        let parts: Vec<Recording> =
            at_home(|| abort_on_panic(|| buffers.map(|b| std::mem::take(&mut *lock(b))).collect()));
        let mut whole = Recording {
            dropped: parts.iter().map(|part| part.dropped).sum(),
            first_drop: parts.iter().filter_map(|part| part.first_drop).min(),
            events: parts.into_iter().flat_map(|part| part.events).collect(),
        };
        whole.events.sort_by_key(|event| event.at);
        whole
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.runtime.call(|r| r.observer().remove(&self.journal));
    }
}

impl fmt::Debug for Recorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recorder")
            .field("capacity", &self.journal.capacity)
            .finish_non_exhaustive()
    }
}

/// The half of a recorder that the scheduler writes to.
pub(super) struct Journal {
    capacity: usize,
    /// The first is for events without a P. The lock is seldom contended: only
    /// the monitor and the reader share it with the P's holder.
    buffers: Box<[OnceLock<Box<Buffer>>]>,
    start: Instant,
}

type Buffer = CachePadded<Mutex<Recording>>;

impl Journal {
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
