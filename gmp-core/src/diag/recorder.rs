//! Collecting a runtime's events, and passing them on to `tracing`.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use tracing::{debug, trace, warn};

use super::{Inspector, Periodic};
use crate::context::on_machine_tls;
use crate::sched::WeakScheduler;
use crate::stats::{Event, EventBuffers, EventKind, Recording};

/// Collects a runtime's events until it is dropped. See
/// [`Inspector::record`].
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
    runtime: WeakScheduler,
    buffers: Arc<EventBuffers>,
}

impl Recorder {
    pub(super) fn start(runtime: WeakScheduler, capacity: usize) -> Self {
        let buffers = Arc::new(EventBuffers::new(capacity));
        runtime.call(|runtime| runtime.observer().add(Arc::clone(&buffers)));
        Self { runtime, buffers }
    }

    /// Empties the buffers, and goes on recording. It works after shutdown too.
    pub fn take(&self) -> Recording {
        let parts = on_machine_tls(|| self.buffers.take());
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
        self.runtime.call(|r| r.observer().remove(&self.buffers));
    }
}

impl fmt::Debug for Recorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recorder")
            .field("capacity", &self.buffers.capacity)
            .finish_non_exhaustive()
    }
}

/// A subscriber may block, or want a lock that a parked goroutine holds. So it runs on a thread of
/// its own, a little after the event, and never in the scheduler.
pub(crate) fn forward_to_tracing(runtime: &Inspector) -> io::Result<Periodic> {
    const PERIOD: Duration = Duration::from_millis(20);
    /// For each P and period.
    const CAPACITY: usize = 1 << 16;
    let recorder = runtime.record(CAPACITY);
    Periodic::start("gmp-events", PERIOD, move || {
        let recording = recorder.take();
        recording.events.into_iter().for_each(log);
        if let dropped @ 1.. = recording.dropped {
            warn!(target: "gmp", dropped, "the subscriber fell behind the scheduler's events");
        }
    })
}

fn log(event: Event) {
    let (at_us, p) = (event.at.as_micros() as u64, event.processor);
    match event.kind {
        EventKind::Ready {
            goroutine,
            reason,
            by,
        } => trace!(target: "gmp::sched", at_us, p, goroutine, ?reason, by, "ready"),
        EventKind::Run {
            goroutine, name, ..
        } => trace!(target: "gmp::sched", at_us, p, goroutine, name = name.as_deref(), "run"),
        EventKind::Stop { goroutine, why } => {
            trace!(target: "gmp::sched", at_us, p, goroutine, why, "stop");
        }
        EventKind::Steal { from } => trace!(target: "gmp::steal", at_us, p, from, "steal"),
        EventKind::SyscallEnter { goroutine } => {
            trace!(target: "gmp::syscall", at_us, p, goroutine, "enter");
        }
        EventKind::SyscallExit { goroutine } => {
            trace!(target: "gmp::syscall", at_us, p, goroutine, "exit");
        }
        EventKind::HandOff { thread } => {
            debug!(target: "gmp::syscall", at_us, p, thread, "hand-off");
        }
        EventKind::Preempt {
            thread,
            step,
            is_blocked,
        } => {
            debug!(target: "gmp::preempt", at_us, p, thread, ?step, is_blocked, "preempt");
        }
    }
}
