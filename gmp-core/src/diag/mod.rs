//! Seeing inside a runtime: dumps, metrics, and a record of what it does.
//!
//! | question | call | cost |
//! |---|---|---|
//! | What is each goroutine waiting for? | [`dump`], [`Runtime::dump`] | none until called |
//! | How loaded is it? | [`Runtime::metrics`] | none until called |
//! | How long do goroutines wait for a P? | [`Inspector::measure_latency`] | clock readings at each switch |
//! | What ran when, and why? | [`Inspector::record`] | the same, and a lock |
//!
//! None of them stops the runtime, so their parts are from slightly different moments.

mod bookmark;
mod census;
pub(crate) mod clock;
mod deadlock;
mod dump;
mod event;
mod latency;
mod metrics;
mod observer;
mod recorder;
mod report;
mod symbols;
mod unwind;

use std::fmt;

pub(crate) use self::bookmark::Bookmark;
pub use self::census::ignore_this_thread;
pub(crate) use self::census::{Enrolment, note_monitor_thread};
pub(crate) use self::deadlock::await_or_report;
pub use self::dump::{Dump, GoroutineGroup, Member, Wait, dump};
pub use self::event::{Event, EventKind, PreemptStep};
pub(crate) use self::latency::Buckets;
pub use self::latency::Histogram;
pub use self::metrics::{
    GoroutineCounts, Metrics, ProcessorInfo, ProcessorState, ThreadInfo, ThreadState,
};
pub(crate) use self::observer::Observer;
pub use self::recorder::{Recorder, Recording};
pub use self::symbols::Frame;
use crate::context::{at_home, with_context};
use crate::host::Anchor;
use crate::util::abort_on_panic;
use crate::{Runtime, RuntimeHandle};

impl Runtime {
    /// Its goroutines, Ps and threads. See [`dump`].
    pub fn dump(&self) -> Dump {
        Dump::of(&[&**self.scheduler()])
    }

    /// Its counts and queue lengths. This reads every goroutine's state.
    ///
    /// ```
    /// # let runtime = gmp::Builder::new().procs(1).build()?;
    /// let metrics = runtime.metrics();
    /// assert_eq!((metrics.processors.len(), metrics.goroutines.total()), (1, 0));
    /// # Ok::<(), gmp::BuildError>(())
    /// ```
    pub fn metrics(&self) -> Metrics {
        at_home(|| abort_on_panic(|| self.scheduler().metrics()))
    }

    /// A view of it that other threads and its own goroutines can keep.
    pub fn inspector(&self) -> Inspector {
        Inspector::of(self.handle())
    }
}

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
    runtime: Anchor,
}

impl Inspector {
    fn of(handle: RuntimeHandle) -> Self {
        Self {
            runtime: handle.runtime,
        }
    }

    /// That of the calling goroutine's runtime.
    pub fn current() -> Option<Self> {
        RuntimeHandle::current().map(Self::of)
    }

    /// As [`Runtime::dump`]. `None` once the runtime is gone.
    pub fn dump(&self) -> Option<Dump> {
        let runtime = self.runtime.0.upgrade()?;
        Some(Dump::of(&[&*runtime]))
    }

    /// As [`Runtime::metrics`]. `None` once the runtime is gone.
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
        let tenant = &context?.tenant;
        (!tenant.is_vacant()).then(|| tenant.to_string())
    })
}
