//! Starting a task, which is a goroutine that polls a future, and what its futures can ask of it.

use std::panic::Location;
use std::task::Context;
use std::time::Instant;

use super::spawn::{JoinHandle, spawn_here};
use crate::context::with_goroutine;
use crate::goroutine::{BoxedFuture, RunState, task_of};

/// Runs `future` on a new *task* of the current runtime: a goroutine that has no stack between polls.
///
/// It is a goroutine like any other to policies, groups, dumps and shutdown. It borrows a stack for
/// each poll, so a poll may block, call any of gmp's waits, or compute for long, and holds up no
/// other task. Thread-locals are the stack's, and so may differ from one poll to the next.
///
/// ```
/// gmp::run(|| {
///     let sum = gmp::spawn_async(async {
///         let (six, seven) = (gmp::spawn_async(async { 6 }), gmp::spawn(|| 7));
///         six.await.unwrap() + seven.await.unwrap()
///     });
///     assert_eq!(sum.join().unwrap(), 13);
/// });
/// ```
///
/// A task keeps its stack between polls while it is locked to its thread, and once it has a
/// goroutine-local value that is not `Send`. The future itself must be `Send`:
///
/// ```compile_fail
/// gmp::spawn_async(async {
///     let _lock = gmp::lock_os_thread();
///     std::future::pending::<()>().await;
/// });
/// ```
///
/// # Panics
/// Outside a runtime; use [`Runtime::spawn_async`](crate::Runtime::spawn_async) there.
#[track_caller]
pub fn spawn_async<F>(future: F) -> JoinHandle<F::Output>
where
    F: Future<Output: Send + 'static> + Send + 'static,
{
    match spawn_here(None, BoxedFuture::new(future)) {
        Ok(handle) => handle,
        Err(error) => panic!("{error}"),
    }
}

/// Says why and where a future that returns `Pending` waits, as the `reason` of a
/// [`park`](crate::park) does. Dumps and timelines show the first that a task's poll gives. Outside a
/// task this does nothing.
#[inline]
pub fn note_wait(reason: &'static str, place: &'static Location<'static>) {
    with_goroutine(|context| {
        if let Some(context) = context.filter(|context| context.state.is_polling()) {
            context.state.note_wait(reason, place);
        }
    });
}

/// Has the current task polled at a time, as [`park_until`](crate::park_until) has a goroutine run.
/// Async timers are built on it.
///
/// Dropping it calls that off. If it is dropped outside its task, the task is still polled.
#[derive(Debug)]
#[must_use = "the task is polled only if this is kept"]
pub struct TaskTimer {
    task: u64,
    deadline: Instant,
}

impl TaskTimer {
    /// `None` unless the waker of `context` is that of the task which is being polled. It is another
    /// under other executors, and under combinators that have wakers of their own.
    pub fn new(context: &Context<'_>, deadline: Instant) -> Option<Self> {
        with_own_task(context, |state| {
            state.task().add_deadline(deadline);
            // An earlier timer with this deadline may have fired, and its drop would remove our entry. We
            // are due then, so the task is polled again at once and needs no entry.
            if state.task().has_fired(deadline) {
                state.wake_own_task();
            }
            let task = state.goroutine().id();
            Self { task, deadline }
        })
    }

    /// Whether the task is being polled after the deadline, as far as that is known without reading the
    /// clock. If not, the deadline may have passed all the same.
    pub fn has_fired(&self, context: &Context<'_>) -> bool {
        let has_fired = |state: &RunState| {
            state.goroutine().id() == self.task && state.task().has_fired(self.deadline)
        };
        with_own_task(context, has_fired) == Some(true)
    }

    /// Whether it wakes what the waker of `context` does, and so need not be made anew.
    pub fn will_wake(&self, context: &Context<'_>) -> bool {
        with_own_task(context, |state| state.goroutine().id()) == Some(self.task)
    }
}

impl Drop for TaskTimer {
    fn drop(&mut self) {
        with_goroutine(|context| {
            if let Some(state) = context.map(|context| &context.state)
                && state.is_polling()
                && state.goroutine().id() == self.task
            {
                state.task().remove_deadline(self.deadline);
            }
        });
    }
}

/// Calls `work` if the caller is in the poll of a task, and the waker of `context` is that task's.
#[inline]
pub(super) fn with_own_task<R>(
    context: &Context<'_>,
    work: impl FnOnce(&RunState) -> R,
) -> Option<R> {
    let task = task_of(context.waker())?;
    with_goroutine(|here| {
        let state = &here?.state;
        (state.is_polling() && std::ptr::eq(state.goroutine(), task)).then(|| work(state))
    })
}
