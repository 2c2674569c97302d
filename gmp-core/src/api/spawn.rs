//! Starting a goroutine, and waiting for its result.

use std::fmt;
use std::panic::Location;
use std::pin::Pin;
use std::task::{self, Poll};
use std::thread;
use std::time::{Duration, Instant};

use super::group::SchedGroup;
use super::operation::Operation;
use super::park::{park_for, park_until, switch_point, with_switch_points, yield_if_preempted};
use super::runtime::Runtime;
use super::task::with_own_task;
use super::time::now;
use crate::config::{MAX_STACK_SIZE, MIN_STACK_SIZE};
use crate::context::{Code, Context, current_goroutine, with_context, with_goroutine};
use crate::goroutine::{self, Aborted, BoxedFuture, GroupRef, Joiner, Options, Waker, Work};
use crate::policy::Site;
use crate::protocol::g_status::State;
use crate::sched::{current_scheduler, spawn_from_outside, use_group};
use crate::steplog::Action;

/// Runs `work` on a new goroutine of the current runtime: Go's `go` statement, which
/// calls `newproc`.
///
/// ```
/// gmp::run(|| {
///     let squares: Vec<_> = (1..=3).map(|n| gmp::spawn(move || n * n)).collect();
///     assert_eq!(squares.into_iter().map(|g| g.join().unwrap()).sum::<i32>(), 14);
/// });
/// ```
///
/// # Panics
/// Outside a runtime; use [`Runtime::spawn`] there.
#[doc(alias = "go", alias = "newproc")]
#[track_caller]
pub fn spawn<F, T>(work: F) -> JoinHandle<T>
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    match spawn_here(None, work) {
        Ok(handle) => handle,
        Err(error) => panic!("{error}"),
    }
}

#[track_caller]
#[inline]
pub(super) fn spawn_here<W: Work>(
    options: Option<Box<Options>>,
    work: W,
) -> Result<JoinHandle<W::Output>, SpawnError> {
    let Some(context) = current_goroutine() else {
        // Inside an announced call there is a runtime, but no P that we may use.
        let scheduler = current_scheduler().ok_or(SpawnError::NoRuntime)?;
        return Ok(JoinHandle(spawn_from_outside(&*scheduler, options, work)));
    };
    // A G that does nothing but spawn must be preemptible too.
    yield_if_preempted(&context, Location::caller());
    let parent = context.state.goroutine();
    if let Some(group) = options.as_ref().and_then(|options| options.group.as_ref()) {
        use_group(parent.runtime_id(), group);
    }
    let new = context.g_cache().take(parent.group());
    let (g, joiner) = goroutine::create(new, options, Location::caller(), work);
    // The M queues the child on its P, and wakes an idle P. The parent goes on running.
    if let Some(refused) = context.call_machine(Code::Scheduler, |machine| machine.spawn(g)) {
        refused.cancel(Aborted::Shutdown);
    }
    switch_point(Site::RETURN);
    Ok(JoinHandle(joiner))
}

/// The right to wait for a goroutine's result. Dropping it lets the goroutine
/// run on. Async code can await it.
///
/// ```
/// gmp::run(|| {
///     let payload = gmp::spawn(|| panic!("alone")).join().unwrap_err();
///     assert_eq!(payload.downcast_ref(), Some(&"alone"));
/// });
/// ```
pub struct JoinHandle<T>(pub(super) Joiner<T>);

impl<T> JoinHandle<T> {
    /// Waits for the goroutine to end.
    ///
    /// If it has not started and the policy allows, it runs now, on this P.
    ///
    /// # Errors
    /// The payload of its panic, or an [`Aborted`].
    #[track_caller]
    #[inline]
    pub fn join(mut self) -> thread::Result<T> {
        if let Some(operation) = Operation::begin() {
            self.wait_recorded(operation);
        }
        self.wait();
        self.take_result()
    }

    #[track_caller]
    #[inline(always)]
    fn wait(&mut self) {
        if !self.0.is_finished() && self.0.set_waiter(Waker::current()) {
            // Each park offers the child to the M, which runs it at once if it has not started.
            while !self.0.is_finished() {
                park_for("join", Location::caller(), None, || self.0.unstarted());
            }
        }
    }

    #[cold]
    #[track_caller]
    fn wait_recorded(&mut self, operation: Operation) {
        self.wait();
        self.note_join(Some(operation));
    }

    fn note_join(&self, operation: Option<Operation>) {
        if let Some(operation) = operation {
            let goroutine = self.id();
            operation.note(Action::Join { goroutine });
        }
    }

    /// Like [`join`](Self::join), but gives up after `timeout`. A goroutine that has ended is joined,
    /// however late the caller gets to run.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// gmp::run(|| {
    ///     let mut worker = gmp::spawn(|| gmp::sleep(Duration::from_millis(5)));
    ///     while let Err(unfinished) = worker.try_join_for(Duration::from_millis(1)) {
    ///         println!("still waiting");
    ///         worker = unfinished;
    ///     }
    /// });
    /// ```
    ///
    /// # Errors
    /// The handle, if the goroutine has not ended.
    #[doc(alias = "join_timeout")]
    #[track_caller]
    pub fn try_join_for(self, timeout: Duration) -> Result<thread::Result<T>, Self> {
        match now().checked_add(timeout) {
            Some(deadline) => self.try_join_until(deadline),
            None => Ok(self.join()),
        }
    }

    /// Like [`try_join_for`](Self::try_join_for), but gives up at `deadline`.
    ///
    /// # Errors
    /// The handle, if the goroutine has not ended.
    #[track_caller]
    pub fn try_join_until(mut self, deadline: Instant) -> Result<thread::Result<T>, Self> {
        let operation = Operation::at_checkpoint();
        self.wake_at_end(Waker::current());
        while !self.0.is_finished() && now() < deadline {
            park_until("join", Some(deadline));
        }
        if self.0.is_finished() {
            self.note_join(operation);
            Ok(self.take_result())
        } else {
            Err(self)
        }
    }

    /// Has `waker` woken when the goroutine ends, in place of any earlier one, for a wait of your
    /// own. It may have ended already, so ask [`is_finished`](Self::is_finished) before each park.
    pub fn wake_at_end(&mut self, waker: Waker) {
        self.0.set_waiter(waker);
    }

    /// Ends a [task](crate::spawn_async) in place of its next poll, without waiting for that. Its
    /// future is dropped on the task itself, and `join` then gives [`Aborted::Cancelled`].
    ///
    /// A poll that has begun runs to its end, even if it blocks, and may still finish the task. So a
    /// goroutine that runs a closure can be aborted only before it starts. To stop one later, use a
    /// context.
    ///
    /// ```
    /// gmp::run(|| {
    ///     let task = gmp::spawn_async(std::future::pending::<()>());
    ///     task.abort();
    ///     assert_eq!(task.join().unwrap_err().downcast_ref(), Some(&gmp::Aborted::Cancelled));
    /// });
    /// ```
    #[track_caller]
    pub fn abort(&self) {
        with_switch_points("abort", || self.0.abort());
    }

    /// Whether `join` would return at once.
    #[track_caller]
    pub fn is_finished(&self) -> bool {
        switch_point("is_finished");
        self.0.is_finished()
    }

    /// A number that no other goroutine of this process has.
    pub fn id(&self) -> u64 {
        self.0.id()
    }

    /// The name it was spawned with.
    pub fn name(&self) -> Option<&str> {
        self.0.name()
    }

    /// What it was doing a moment ago.
    pub fn state(&self) -> State {
        self.0.state()
    }

    #[inline]
    fn take_result(&mut self) -> thread::Result<T> {
        let result = self.0.take();
        result.unwrap_or_else(|| Err(Box::new(Aborted::Leaked)))
    }
}

impl<T> Future for JoinHandle<T> {
    type Output = thread::Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut task::Context<'_>) -> Poll<Self::Output> {
        let operation = Operation::begin();
        if !self.0.is_finished() && self.0.set_waiter(context.waker().clone().into()) {
            with_own_task(context, |state| {
                // As in `join`, the M runs the child at once if it has not started.
                state.child.set(self.0.unstarted());
                if let Some(place) = state.goroutine().spawned_at() {
                    state.note_wait("join", place);
                }
            });
            operation.inspect(Operation::note_pending);
            return Poll::Pending;
        }
        self.note_join(operation);
        Poll::Ready(self.take_result())
    }
}

impl<T> fmt::Debug for JoinHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JoinHandle")
            .field("id", &self.id())
            .field("name", &self.name())
            .field("state", &self.state())
            .finish()
    }
}

/// Why a goroutine was not spawned.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SpawnError {
    /// The caller is not in a goroutine.
    #[error("there is no current gmp runtime; spawn from a goroutine, or through a `Runtime`")]
    NoRuntime,
    /// The runtime of a [`RuntimeHandle`](crate::RuntimeHandle) has been dropped.
    #[error("the gmp runtime has shut down")]
    RuntimeGone,
    /// The stack size is out of range.
    #[error("`stack_size` must be from {MIN_STACK_SIZE} to {MAX_STACK_SIZE} bytes, not {0}")]
    StackSize(usize),
}

/// Spawns a goroutine with settings of its own.
///
/// ```
/// gmp::run(|| {
///     let builder = gmp::GoroutineBuilder::new().name("parser").stack_size(8 << 20);
///     let parser = builder.spawn(|| "7".parse::<u8>()).unwrap();
///     assert_eq!(parser.name(), Some("parser"));
///     assert_eq!(parser.join().unwrap(), Ok(7));
/// });
/// ```
#[derive(Clone, Debug, Default)]
#[must_use = "it spawns nothing until told to"]
pub struct GoroutineBuilder(Options);

impl GoroutineBuilder {
    /// The settings that [`spawn`] uses.
    pub fn new() -> Self {
        Self::default()
    }

    /// A name for messages and dumps.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.0.name = Some(name.into());
        self
    }

    /// At least this much stack, in place of the runtime's size.
    pub fn stack_size(mut self, bytes: usize) -> Self {
        self.0.stack_size = Some(bytes);
        self
    }

    /// A hint for policies that know priorities. Higher is more urgent.
    pub fn priority(mut self, priority: i32) -> Self {
        self.0.priority = priority;
        self
    }

    /// Puts it in `group`, in place of its parent's.
    pub fn sched_group(mut self, group: &SchedGroup) -> Self {
        self.0.group = Some(group.0.clone());
        self
    }

    /// Puts it in no [`SchedGroup`], whichever its parent is in. This is for a goroutine that serves
    /// all tenants, and that one of them just happens to start.
    pub fn no_sched_group(mut self) -> Self {
        self.0.group = Some(GroupRef::ROOT);
        self
    }

    /// A hint for policies that know deadlines.
    pub fn deadline(mut self, deadline: Instant) -> Self {
        self.0.deadline = Some(deadline);
        self
    }

    /// Gives it a real thread, with that thread's thread-locals, until it ends.
    /// For libraries that hand `pthread_self()` to the kernel.
    pub fn own_thread(mut self) -> Self {
        self.0.own_thread = true;
        self
    }

    /// The place that a dump gives for its spawning, for code that spawns on behalf of another.
    pub fn spawned_at(mut self, place: &'static Location<'static>) -> Self {
        self.0.spawned_at = Some(place);
        self
    }

    /// Spawns on the current runtime.
    ///
    /// # Errors
    /// There is none, or the stack size is out of range.
    #[track_caller]
    pub fn spawn<F, T>(self, work: F) -> Result<JoinHandle<T>, SpawnError>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        spawn_here(Some(self.checked()?), work)
    }

    /// Spawns on `runtime`, from any thread.
    ///
    /// # Errors
    /// The stack size is out of range.
    #[track_caller]
    pub fn spawn_on<F, T>(self, runtime: &Runtime, work: F) -> Result<JoinHandle<T>, SpawnError>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        let options = Some(self.checked()?);
        Ok(JoinHandle(spawn_from_outside(
            &*runtime.scheduler,
            options,
            work,
        )))
    }

    /// As [`spawn_async`](crate::spawn_async), with these settings. A stack size is that of the stack
    /// which each poll borrows.
    ///
    /// # Errors
    /// There is no current runtime, or the stack size is out of range.
    #[track_caller]
    pub fn spawn_async<F>(self, future: F) -> Result<JoinHandle<F::Output>, SpawnError>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        spawn_here(Some(self.checked()?), BoxedFuture::new(future))
    }

    /// As [`spawn_async`](Self::spawn_async), on `runtime` and from any thread.
    ///
    /// # Errors
    /// The stack size is out of range.
    #[track_caller]
    pub fn spawn_async_on<F>(
        self,
        runtime: &Runtime,
        future: F,
    ) -> Result<JoinHandle<F::Output>, SpawnError>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        let (options, work) = (Some(self.checked()?), BoxedFuture::new(future));
        Ok(JoinHandle(spawn_from_outside(
            &*runtime.scheduler,
            options,
            work,
        )))
    }

    fn checked(mut self) -> Result<Box<Options>, SpawnError> {
        if let Some(size) = &mut self.0.stack_size {
            if !(MIN_STACK_SIZE..=MAX_STACK_SIZE).contains(size) {
                return Err(SpawnError::StackSize(*size));
            }
            // With few distinct sizes, stacks get reused.
            *size = size.next_power_of_two();
        }
        Ok(Box::new(self.0))
    }
}

/// Whether the caller is a goroutine, so that a wait would park it and not
/// block its thread.
#[inline]
pub fn in_goroutine() -> bool {
    with_goroutine(|context| context.is_some())
}

/// The id of the current goroutine: Go's `goid`.
#[doc(alias = "goid", alias = "getg")]
pub fn current_id() -> Option<u64> {
    with_goroutine(|context| Some(context?.state.goroutine().id()))
}

/// As [`current_id`], but also inside an announced call, and a task has another on each stack that it
/// borrows. It is for `gmp`'s reentrant locks, and is not part of the API.
#[doc(hidden)]
pub fn enclosing_id() -> Option<u64> {
    with_context(|context| {
        // On the M's thread-locals the owner must be the thread. A guard could be left in one of
        // those, and then be used there while the G locks again on another M.
        let is_on_own_tls = |c: &&Context| !c.runs(Code::Scheduler) || c.shares_thread_locals();
        let state = &context.filter(is_on_own_tls)?.state;
        state.has_goroutine().then(|| state.lock_owner())
    })
}
