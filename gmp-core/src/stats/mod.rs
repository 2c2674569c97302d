//! What the scheduler writes down about itself, for [`diag`](crate::diag) to read.
//!
//! Nothing here changes what the scheduler does, so a first reading can skip every line that names
//! an `observer` or a counter.

mod counters;
mod event;
mod histogram;
mod metrics;
mod observer;
mod steps;
mod thread_clock;
mod thread_notes;
mod thread_roles;

pub use self::counters::Counters;
pub(crate) use self::counters::ProcessorCounters;
pub(crate) use self::event::EventBuffers;
pub use self::event::{Event, EventKind, PreemptStep, Recording};
pub(crate) use self::histogram::AtomicHistogram;
pub use self::histogram::Histogram;
pub use self::metrics::{
    GoroutineCounts, Metrics, ProcessorInfo, ProcessorState, SchedGroupMetrics, ThreadInfo,
    ThreadState,
};
pub(crate) use self::observer::Observer;
pub(crate) use self::steps::{MachineSteps, StepLog, ThreadSteps, is_any_recorded, nanos};
pub(crate) use self::thread_clock::ThreadClock;
pub(crate) use self::thread_notes::ThreadNotes;
pub use self::thread_roles::ignore_this_thread;
pub(crate) use self::thread_roles::{Role, RoleGuard, note_monitor_thread, thread_roles};
