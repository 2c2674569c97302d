//! Seeing inside a runtime: dumps, metrics, and a record of what it does.
//!
//! | question | call | cost |
//! |---|---|---|
//! | What is each goroutine waiting for? | [`dump`], [`Runtime::dump`](crate::Runtime::dump) | none until called |
//! | How loaded is it? | [`Runtime::metrics`](crate::Runtime::metrics) | none until called |
//! | How long do goroutines wait for a P? | [`Inspector::measure_latency`] | clock readings at each switch |
//! | Why was this request slow? | [`times`] | the same, and a few system calls in each 50 µs |
//! | What ran when, and why? | [`Inspector::record`] | clock readings and a lock at each switch |
//! | The same, in my logs? | [`Runtime::trace_events`](crate::Runtime::trace_events) | the same, and a thread |
//! | What would another policy do, or more Ps? | [`Builder::record`](crate::Builder::record) | clock readings at each switch and operation, and a thread |
//!
//! None of them stops the runtime, so their parts are from slightly different moments.

mod blocked;
mod deadlock;
mod dump;
mod harness;
mod periodic;
mod recorder;
mod report;
mod source;
mod step_writer;
mod symbols;

use std::fmt;
use std::sync::Arc;

pub use self::blocked::Blocked;
pub(crate) use self::deadlock::wait_or_report_deadlock;
pub use self::dump::{Dump, GoroutineGroup, Member, Wait, dump};
pub(crate) use self::harness::repeat_for_harness;
pub(crate) use self::periodic::Periodic;
pub use self::recorder::Recorder;
pub(crate) use self::recorder::forward_to_tracing;
pub use self::source::is_runtime_source;
pub(crate) use self::step_writer::{Output, StepWriter};
pub use self::symbols::Frame;
use crate::context::{Code, with_context, with_goroutine};
pub use crate::goroutine::Times;
use crate::sched::{DynScheduler, WeakScheduler, current_scheduler};
pub use crate::stats::{
    Event, EventKind, GoroutineCounts, Histogram, Metrics, PreemptStep, ProcessorInfo,
    ProcessorState, Recording, SchedGroupMetrics, ThreadInfo, ThreadState, ignore_this_thread,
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

    /// Starts or stops the accounting that [`times`] reads. A goroutine that is running when it
    /// starts is counted from a later turn, and each start counts from zero.
    pub fn measure_times(&self, on: bool) {
        self.runtime.call(|r| r.observer().measure_times(on));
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

/// How the calling goroutine has spent its time since it was spawned.
///
/// `None` outside a goroutine, and unless its runtime [measures times](Inspector::measure_times).
/// Time off the CPU is found in steps of at least 50 µs, so a shorter stay in the kernel may count
/// as running.
///
/// ```
/// use std::time::Duration;
///
/// let runtime = gmp::Builder::new().build()?;
/// runtime.inspector().measure_times(true);
/// runtime.run(|| {
///     let before = gmp::diag::times().unwrap();
///     gmp::sleep(Duration::from_millis(2));
///     let request = gmp::diag::times().unwrap() - before;
///     assert!(request.total() >= Duration::from_millis(2));
///     println!("{request}");
/// });
/// # Ok::<(), gmp::BuildError>(())
/// ```
pub fn times() -> Option<Times> {
    with_context(|context| {
        // An announced call is still the goroutine's turn.
        let context = context.filter(|context| !context.runs(Code::Scheduler))?;
        context.call_machine(Code::Scheduler, |machine| machine.times(&context.state))
    })
}

/// The id, name and spawn site of the goroutine whose stack the caller is on,
/// as a panic hook would print them.
pub fn describe_current() -> Option<String> {
    with_context(|context| {
        let state = &context?.state;
        state.has_goroutine().then(|| state.to_string())
    })
}
