//! How a lock or a channel tells a [recording](crate::Builder::record) what it does.

use std::fmt;
use std::marker::PhantomData;
use std::panic::Location;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::park::{controlled_goroutine, yield_if_preempted};
use crate::context::{Code, Context, with_context, with_goroutine};
use crate::sched::any_policy_controls_choices;
use crate::stats::{MachineSteps, StepLog, ThreadSteps, is_any_recorded};
use crate::steplog::Action;

/// One call of a lock, a channel or a wait of your own, in a program that is being
/// [recorded](crate::Builder::record). It lasts until it is dropped.
///
/// A wait needs none of this: its parks and wake-ups are recorded. But those are only the ones that
/// happened, and with more Ps there would be others. An operation instead [notes](Self::note) what
/// it asked for, even if it got that at once. A wake-up from one operation to another is then left
/// out, as is the time spent inside them.
///
/// ```
/// use std::sync::atomic::{AtomicBool, Ordering::{Acquire, Release}};
/// use gmp::wait::{Action, Object, Operation};
///
/// #[derive(Default)]
/// struct Latch(AtomicBool, Object);
///
/// impl Latch {
///     fn open(&self) {
///         let operation = Operation::begin();
///         self.0.store(true, Release);
///         if let Some(operation) = operation {
///             operation.note(Action::Signal { object: self.1.id() });
///         }
///     }
///
///     fn wait(&self) {
///         let operation = Operation::begin();
///         while !self.0.load(Acquire) {
///             gmp::yield_now();
///         }
///         if let Some(operation) = operation {
///             operation.note(Action::Await { object: self.1.id() });
///         }
///     }
/// }
///
/// let latch = Latch::default();
/// let runtime = gmp::Builder::new().record(std::io::sink()).build()?;
/// runtime.run(move || gmp::scope(|scope| {
///     scope.spawn(|| latch.open());
///     latch.wait();
/// }));
/// # Ok::<(), gmp::BuildError>(())
/// ```
#[must_use = "it lasts only until it is dropped"]
pub struct Operation {
    /// For a G, when it began. A thread keeps that itself.
    began: u64,
    _not_send: PhantomData<*const ()>,
}

/// The beginning of an operation that is not recorded.
const UNRECORDED: u64 = u64::MAX;

impl Operation {
    /// Begins one. It is `None` unless the caller is being recorded, which takes one load to find
    /// out; and inside another, which then stands for both.
    ///
    /// A goroutine whose policy [controls choices](crate::Policy::controls_choices) gets one too,
    /// whose notes go nowhere. So one slow path can hold both notes and
    /// [switch points](crate::switch_point).
    #[inline(always)]
    pub fn begin() -> Option<Self> {
        if is_any_recorded() {
            return Self::begin_recorded().or_else(Self::begin_controlled);
        }
        any_policy_controls_choices().then(Self::begin_controlled)?
    }

    #[cold]
    fn begin_controlled() -> Option<Self> {
        controlled_goroutine().map(|_| Self {
            began: UNRECORDED,
            _not_send: PhantomData,
        })
    }

    /// A [`checkpoint`](crate::checkpoint) and then [`begin`](Self::begin), at the cost of the
    /// checkpoint alone.
    ///
    /// It is for `gmp`'s locks and channels, and is not part of the API.
    #[doc(hidden)]
    #[track_caller]
    #[inline(always)]
    pub fn at_checkpoint() -> Option<Self> {
        let place = Location::caller();
        with_goroutine(|context| match context {
            Some(context) if context.is_preempted_or_recorded() => {
                Self::after_yield(context, place)
            }
            Some(_) => None,
            None => Self::begin(),
        })
    }

    #[cold]
    fn after_yield(context: &Context, place: &'static Location<'static>) -> Option<Self> {
        yield_if_preempted(context, place);
        Self::begin()
    }

    #[cold]
    fn begin_recorded() -> Option<Self> {
        let began = for_caller(
            |machine| machine.begin_operation(),
            |thread| thread.begin_operation().then_some(0),
        )??;
        Some(Self {
            began,
            _not_send: PhantomData,
        })
    }

    /// Records a step. Call it once the operation has succeeded. One that fails notes nothing, and
    /// is recorded as a sleep if a timer has ended its wait.
    pub fn note(&self, action: Action) {
        self.note_with(|_| action);
    }

    /// Records that the operation goes on no earlier than `due`, however soon it is called.
    pub fn note_sleep_until(&self, due: Instant) {
        self.note_with(|log| Action::SleepUntil {
            due: log.time_of(due),
        });
    }

    /// For the poll of a future that is about to return `Pending`. The goroutine's next park then
    /// counts as part of the operation, which a later poll notes.
    pub fn note_pending(&self) {
        for_caller(|machine| machine.note_pending(), |_| ());
    }

    fn note_with(&self, action: impl Fn(&StepLog) -> Action) {
        if self.began == UNRECORDED {
            return;
        }
        for_caller(
            |machine| machine.note(self.began, action(machine.log())),
            |thread| thread.note(&action),
        );
    }
}

impl Drop for Operation {
    #[cold]
    fn drop(&mut self) {
        if self.began != UNRECORDED {
            for_caller(|m| m.end_operation(), ThreadSteps::end_operation);
        }
    }
}

impl fmt::Debug for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Operation").finish_non_exhaustive()
    }
}

/// Calls whichever takes down the caller's steps. Neither does for the scheduler's own code, or for
/// a G of a runtime that is not recorded.
pub(super) fn for_caller<R>(
    goroutine: impl FnOnce(&MachineSteps) -> R,
    thread: impl FnOnce(&ThreadSteps) -> R,
) -> Option<R> {
    with_context(|context| match context {
        None => ThreadSteps::with(thread),
        Some(context) if context.runs(Code::Scheduler) => None,
        Some(context) => context.call_machine(Code::Scheduler, |m| m.steps().map(goroutine)),
    })
}

/// The number by which a recording knows a lock, a channel or the like.
///
/// An address would do less well. A new object often gets that of an old one, and a replay would
/// make the users of the two wait for each other.
#[derive(Debug, Default)]
pub struct Object(AtomicU64);

impl Object {
    /// One that has no number until it is asked for one.
    pub const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    /// Its number, which no other object of the process has had.
    pub fn id(&self) -> u64 {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        if self.0.load(Relaxed) == 0 {
            // If another caller is quicker, its number stays.
            let new = NEXT.fetch_add(1, Relaxed);
            let _ = self.0.compare_exchange(0, new, Relaxed, Relaxed);
        }
        self.0.load(Relaxed)
    }
}
