//! Seeing inside a runtime: dumps, metrics, and a record of what it does.
//!
//! | question | call | cost |
//! |---|---|---|
//! | What is each goroutine waiting for? | [`dump`], [`Runtime::dump`](crate::Runtime::dump) | none until called |
//! | How loaded is it? | [`Runtime::metrics`](crate::Runtime::metrics) | none until called |
//! | How long do goroutines wait for a P? | [`Inspector::measure_latency`] | clock readings at each switch |
//! | What ran when, and why? | [`Inspector::record`] | the same, and a lock |
//! | The same, in my logs? | [`Runtime::trace_events`](crate::Runtime::trace_events) | the same, and a thread |
//!
//! None of them stops the runtime, so their parts are from slightly different moments.

mod deadlock;
mod dump;
mod periodic;
mod recorder;
mod report;
mod symbols;

use std::fmt;
use std::sync::Arc;

pub(crate) use self::deadlock::wait_or_report_deadlock;
pub use self::dump::{Dump, GoroutineGroup, Member, Wait, dump};
pub(crate) use self::periodic::Periodic;
pub use self::recorder::Recorder;
pub(crate) use self::recorder::forward_to_tracing;
pub use self::symbols::Frame;
use crate::context::{with_context, with_goroutine};
use crate::sched::{DynScheduler, WeakScheduler, current_scheduler};
pub use crate::stats::{
    Event, EventKind, GoroutineCounts, Histogram, Metrics, PreemptStep, ProcessorInfo,
    ProcessorState, Recording, ThreadInfo, ThreadState, ignore_this_thread,
};

/// A view of one runtime that does not keep it alive.
///
/// ```
/// # let runtime = gmp::Builder::new().build()?;
/// let inspector = runtime.inspector();
/// inspector.measure_latency(true);
/// runtime.run(gmp::yield_now);
/// assert!(inspector.metrics().unwrap().latency.count() >= 2);
/// drop(runtime);
/// assert!(inspector.metrics().is_none());
/// # Ok::<(), gmp::BuildError>(())
/// ```
#[derive(Clone)]
pub struct Inspector {
    runtime: WeakScheduler,
}

impl Inspector {
    pub(crate) fn of(scheduler: &Arc<dyn DynScheduler>) -> Self {
        Self {
            runtime: WeakScheduler(Arc::downgrade(scheduler)),
        }
    }

    /// That of the calling goroutine's runtime.
    pub fn current() -> Option<Self> {
        let in_goroutine = with_goroutine(|context| context.is_some());
        Some(Self::of(&in_goroutine.then(current_scheduler)??))
    }

    /// As [`Runtime::dump`](crate::Runtime::dump). `None` once the runtime is gone.
    pub fn dump(&self) -> Option<Dump> {
        let runtime = self.runtime.0.upgrade()?;
        Some(Dump::of(&[&*runtime]))
    }

    /// As [`Runtime::metrics`](crate::Runtime::metrics). `None` once the runtime is gone.
    pub fn metrics(&self) -> Option<Metrics> {
        self.runtime.call(|runtime| runtime.metrics())
    }

    /// Starts or stops adding to [`Metrics::latency`].
    pub fn measure_latency(&self, on: bool) {
        self.runtime.call(|r| r.observer().measure_latency(on));
    }

    /// Records the scheduler's events until the recorder is dropped. Each P
    /// keeps up to `capacity` of them, and counts the rest as dropped.
    pub fn record(&self, capacity: usize) -> Recorder {
        Recorder::start(self.runtime.clone(), capacity)
    }
}

impl fmt::Debug for Inspector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inspector").finish_non_exhaustive()
    }
}

/// The id, name and spawn site of the goroutine whose stack the caller is on,
/// as a panic hook would print them.
pub fn describe_current() -> Option<String> {
    with_context(|context| {
        let state = &context?.state;
        state.has_goroutine().then(|| state.to_string())
    })
}
