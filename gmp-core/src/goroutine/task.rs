//! The start and the end of a G: its closure, its run, and its result.
//!
//! [`create`] stores the closure in a record, with its type erased. [`RunState::run_goroutine`]
//! calls it on a stack and stores the result in its place, where the [`Joiner`] finds it. The later
//! of the G and its joiner to be done with the record frees it for another G.
//!
//! A future takes the closure's place in a [task](super::future), and is polled in each of its runs.

use std::any::Any;
use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::mem::{self, MaybeUninit};
use std::panic::{AssertUnwindSafe, Location, catch_unwind};
use std::pin::Pin;
use std::sync::Mutex;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::task::{self, Poll, RawWaker, RawWakerVTable};
use std::{fmt, ptr, thread};

use super::cache::{self, GCache, NewG};
use super::record::{ClaimedG, FreeRecord, GRef, Goroutine, StackLocation};
use super::waker::{ready, wake_from_future};
use super::{Aborted, Options, RunState, SwitchReason, Task, Waker, WeakG};
use crate::context::{Context, GStack, on_machine_tls, with_goroutine};
use crate::protocol::g_status::{RunToken, State};
use crate::protocol::join_state::Completion;
use crate::sched::with_scheduler;
use crate::util::{drop_despite_panics, lock};

/// What a G runs: a closure, or a [`BoxedFuture`].
///
/// # Safety
/// `BODY` takes a `Self` from the payload, and leaves a `thread::Result<Self::Output>` there.
pub(crate) unsafe trait Work: Send + 'static {
    type Output: Send + 'static;
    const BODY: Body;
}

// SAFETY: `run_closure` does that.
unsafe impl<F: FnOnce() -> T + Send + 'static, T: Send + 'static> Work for F {
    type Output = T;
    const BODY: Body = run_closure::<F, T>;
}

#[repr(transparent)]
pub(crate) struct BoxedFuture<F>(Pin<Box<F>>);

impl<F> BoxedFuture<F> {
    #[inline]
    pub(crate) fn new(future: F) -> Self {
        Self(Box::pin(future))
    }
}

// SAFETY: `run_future` does that.
unsafe impl<F: Future<Output: Send + 'static> + Send + 'static> Work for BoxedFuture<F> {
    type Output = F::Output;
    const BODY: Body = run_future::<F>;
}

/// Go's `newproc1`. Makes a runnable G, which the caller must queue. It has no stack yet.
#[inline]
pub(crate) fn create<W: Work>(
    new: NewG,
    mut options: Option<Box<Options>>,
    spawned_at: &'static Location<'static>,
    work: W,
) -> (GRef, Joiner<W::Output>) {
    let goroutine = new.record.get();
    let spawned_at = options
        .as_ref()
        .and_then(|o| o.spawned_at)
        .unwrap_or(spawned_at);
    goroutine.hints.begin(options.as_deref(), new.group);
    if let Some(group) = options.as_mut().and_then(|options| options.group.take()) {
        goroutine.set_group(group);
    }
    // SAFETY: a free record is ours until `status.begin`, and its cells hold nothing to drop.
    unsafe {
        goroutine.join.begin(new.id);
        goroutine
            .stack
            .get()
            .write(StackLocation::Unstarted(W::BODY));
        goroutine.payload.put(work);
    }
    // These three are Release stores for the sake of a dump. If it reads any of them, it also sees the
    // new id, and so knows that the record has been reused.
    goroutine
        .spawned_at
        .store(ptr::from_ref(spawned_at).cast_mut(), Release);
    if let Some(options) = options {
        goroutine.options.store(Box::into_raw(options), Release);
    }
    goroutine.runtime_id.store(new.runtime_id, Release);

    let token = goroutine.status.begin();
    let joiner = Joiner {
        goroutine,
        first_token: token,
        taken: false,
        result: PhantomData,
    };
    (GRef { goroutine, token }, joiner)
}

impl RunState {
    pub(crate) fn options(&self) -> Option<&Options> {
        // SAFETY: whoever has the stack owns its G, until `finish` takes the stack mutably.
        unsafe { self.goroutine().options() }
    }

    /// Puts a G on this stack.
    ///
    /// # Safety
    /// The caller owns the G, which has no stack, and gives it up. `body` is that G's.
    #[inline]
    pub(super) unsafe fn assign(&self, goroutine: &'static Goroutine, body: Body) {
        let before = self.goroutine.replace(Some(goroutine));
        assert!(before.is_none(), "two Gs on one stack");
        self.body.set(Some(body));
        self.thread_locks.set(0);
        self.no_unwind.set(false);
    }

    /// The whole life of a G, on its own stack. It ends as Go's `goexit1` does, by asking the M to
    /// finish the G. For a task this is one poll.
    #[inline(always)]
    pub(crate) fn run_goroutine(&self) {
        let (g, body) = (self.goroutine(), self.body.take().expect("a G runs once"));
        let action = if g.status.is_interrupted_or_aborted() {
            self.too_late_to_run()
        } else {
            Action::Run(self)
        };
        // SAFETY: `assign` was promised this.
        let Poll::Ready(completion) = (unsafe { body(g, action) }) else {
            return;
        };
        // A joiner that is a G is not queued here, because the M can switch straight to it.
        let joiner = completion.waiter.and_then(Waker::wake_unqueued_unique);
        // The destructor of an unwanted result, or a future's waker, may have added more locals.
        // They are not `Send`, so they must not stay for the stack's next G.
        self.locals.clear();
        // This comes after those destructors. Without its `Task`, a task owns reentrant locks by the
        // G's id, and a guard that its first poll left on another stack may hold one by that id.
        self.end_task();
        self.woken_joiner.set(joiner);
        self.handle_dropped.set(completion.handle_dropped);
        self.reason.set(SwitchReason::Exit);
    }

    #[cold]
    fn too_late_to_run(&self) -> Action<'_> {
        // The closure's destructors may wait without being unwound.
        self.no_unwind.set(true);
        let why = if self.goroutine().status.is_interrupted() {
            &Aborted::Shutdown
        } else {
            &Aborted::Cancelled
        };
        Action::Cancel(why, Some(self))
    }
}

/// Takes a task off the stack that it [is leaving](RunState::is_leaving_stack).
#[inline(always)]
pub(super) fn take_task(stack: &mut GStack) -> (&'static Goroutine, Box<Task>) {
    let state = stack.state();
    let task = state.pack_task();
    (state.goroutine.take().expect("the stack has a G"), task)
}

/// Go's `gdestroy`: `Running` to `Dead`, for a G that has switched away for the last time. The stack
/// is free afterwards.
#[inline(always)]
pub(crate) fn finish(stack: &mut GStack, cache: &GCache) {
    let state = stack.state();
    let goroutine = state.goroutine.take().expect("the stack has a G");
    cache.leave_group(goroutine.group());
    goroutine.status.finish();
    if state.handle_dropped.take() {
        // SAFETY: its joiner was done first, and the stack no longer points to it.
        unsafe { goroutine.recycle(Some(cache)) };
    }
}

/// What is to be done with a G's closure.
#[derive(Clone, Copy)]
pub(crate) enum Action<'a> {
    Run(&'a RunState),
    /// Drop it, on the G's stack if it has one.
    Cancel(&'a Aborted, Option<&'a RunState>),
}

impl<'a> Action<'a> {
    #[inline]
    fn state(self) -> Option<&'a RunState> {
        match self {
            Self::Run(state) => Some(state),
            Self::Cancel(_, state) => state,
        }
    }
}

/// [`run_closure`] or [`run_future`] for the types of one G.
pub(crate) type Body = unsafe fn(&'static Goroutine, Action<'_>) -> Poll<Completion<Waker>>;

/// Runs or drops the closure, and publishes the result. It never unwinds.
///
/// # Safety
/// The caller owns the G, and its payload holds an `F`.
unsafe fn run_closure<F: FnOnce() -> T, T>(
    g: &'static Goroutine,
    action: Action<'_>,
) -> Poll<Completion<Waker>> {
    let work = || {
        // SAFETY: the caller's promise.
        let closure = unsafe { g.payload.take::<F>() };
        match action {
            Action::Run(_) => Ok(closure()),
            Action::Cancel(why, _) => Err(Box::new(why.clone()) as _),
        }
    };
    let result: thread::Result<T> = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(Err);
    if let Action::Run(state) = action {
        // Only destructors are left to run, and shutdown must not unwind out of their waits.
        state.no_unwind.set(true);
        state.locals.clear();
    }
    // SAFETY: the caller's promise, and the closure has been taken.
    Poll::Ready(unsafe { publish(g, result) })
}

/// Polls the future once, or drops it. If that ends the task, it publishes the result. It never
/// unwinds.
///
/// # Safety
/// The caller owns the G, and its payload holds a `BoxedFuture<F>`.
unsafe fn run_future<F: Future>(
    g: &'static Goroutine,
    action: Action<'_>,
) -> Poll<Completion<Waker>> {
    // SAFETY: the caller's promise.
    let mut future = unsafe { g.payload.take::<BoxedFuture<F>>() };
    action.state().inspect(|state| state.unpack_locals());
    let mut result: thread::Result<F::Output> = match action {
        Action::Run(state) => {
            match catch_unwind(AssertUnwindSafe(|| state.poll(future.0.as_mut()))) {
                Ok(Poll::Pending) => {
                    // SAFETY: the caller's promise, for the next call too.
                    unsafe { g.payload.put(future) };
                    state.body.set(Some(run_future::<F>));
                    return Poll::Pending;
                }
                Ok(Poll::Ready(output)) => Ok(output),
                Err(panic) => Err(panic),
            }
        }
        Action::Cancel(why, _) => Err(Box::new(why.clone())),
    };
    if let Some(state) = action.state() {
        // As in `run_closure`, only destructors are left to run.
        state.no_unwind.set(true);
        state.end_polls();
    }
    if let Err(panic) = catch_unwind(AssertUnwindSafe(|| drop(future))) {
        drop_despite_panics(mem::replace(&mut result, Err(panic)));
    }
    if let Some(state) = action.state() {
        state.locals.clear();
    }
    // SAFETY: the caller's promise, and the future has been taken.
    Poll::Ready(unsafe { publish(g, result) })
}

/// # Safety
/// The caller owns the G, whose payload is empty and whose joiner expects a `T`.
#[inline(always)]
unsafe fn publish<T>(g: &'static Goroutine, result: thread::Result<T>) -> Completion<Waker> {
    // SAFETY: the joiner reads the payload only after `complete`.
    unsafe { g.payload.put(result) };
    let completion = g.join.complete();
    if completion.handle_dropped {
        // SAFETY: the joiner has gone without it.
        let unwanted = unsafe { g.payload.take::<thread::Result<T>>() };
        if let Err(payload) = &unwanted {
            g.report_unjoined_panic(&**payload);
        }
        drop_despite_panics(unwanted);
    }
    completion
}

/// The waker of a task's future. It only points to the record, as a [`Waker`] does, so it may
/// outlive the task, and then wakes a later G for no reason.
#[inline]
pub(super) fn task_waker(goroutine: &'static Goroutine) -> task::Waker {
    // SAFETY: the functions of the table take the address of a record, on any thread.
    unsafe { task::Waker::new(ptr::from_ref(goroutine).cast(), &TASK_WAKER) }
}

/// The reverse of `task_waker`. `None` for any other waker.
#[inline]
pub(crate) fn task_of(waker: &task::Waker) -> Option<&'static Goroutine> {
    // SAFETY: only `task_waker` uses the table.
    ptr::eq(waker.vtable(), &TASK_WAKER).then(|| unsafe { &*waker.data().cast() })
}

static TASK_WAKER: RawWakerVTable = {
    /// # Safety
    /// `record` is the address of one.
    unsafe fn wake(record: *const ()) {
        // SAFETY: the caller's promise, and records are never freed.
        wake_from_future(unsafe { &*record.cast() });
    }
    RawWakerVTable::new(
        |record| RawWaker::new(record, &TASK_WAKER),
        wake,
        wake,
        drop,
    )
};

/// Ends a G without a stack, on the caller's.
///
/// # Safety
/// The caller owns the G, which has no stack, and `body` is that G's.
pub(super) unsafe fn cancel(g: &'static Goroutine, body: Body, why: Aborted) {
    // SAFETY: the caller's promise.
    let Poll::Ready(completion) = (unsafe { body(g, Action::Cancel(&why, None)) }) else {
        unreachable!("a G went on that was cancelled");
    };
    g.group().release(1);
    g.status.finish();
    if completion.handle_dropped {
        // SAFETY: the joiner was done first.
        unsafe { g.recycle(None) };
    }
    if let Some(joiner) = completion.waiter {
        joiner.wake();
    }
}

/// The one handle through which a G's result is taken. The record is not reused while this lives.
pub(crate) struct Joiner<T> {
    goroutine: &'static Goroutine,
    first_token: RunToken,
    taken: bool,
    /// Invariant, because the G's own side has fixed the type.
    result: PhantomData<fn(T) -> T>,
}

impl<T> Joiner<T> {
    pub(crate) fn id(&self) -> u64 {
        self.goroutine.id()
    }

    pub(crate) fn name(&self) -> Option<&str> {
        // SAFETY: we are the joiner.
        unsafe { self.goroutine.options() }?.name.as_deref()
    }

    pub(crate) fn downgrade(&self) -> WeakG {
        WeakG::of(self.goroutine)
    }

    pub(crate) fn state(&self) -> State {
        self.goroutine.status.state()
    }

    #[inline]
    pub(crate) fn is_finished(&self) -> bool {
        self.goroutine.join.is_finished()
    }

    /// Has `waker` woken when the G ends. Returns false if there is nothing left to wait for.
    #[inline]
    pub(crate) fn set_waiter(&mut self, waker: Waker) -> bool {
        // SAFETY: there is one `Joiner`, and we have it mutably.
        unsafe { self.goroutine.join.set_waiter(waker) }
    }

    /// Makes the G end in place of its start or its next poll.
    pub(crate) fn abort(&self) {
        let goroutine = self.goroutine;
        if let Some(token) = goroutine.status.abort() {
            ready(GRef { goroutine, token });
        }
    }

    /// A second reference to the G, if it is still in a queue waiting for its first run.
    #[inline]
    pub(crate) fn unstarted(&self) -> Option<GRef> {
        let (goroutine, token) = (self.goroutine, self.first_token);
        Some(GRef { goroutine, token }).filter(|g| !g.is_stale())
    }

    /// The result, if the G has ended and the result has not been taken.
    #[inline]
    pub(crate) fn take(&mut self) -> Option<thread::Result<T>> {
        let is_there = self.goroutine.join.is_done() && !mem::replace(&mut self.taken, true);
        // SAFETY: a result that was published is the joiner's.
        is_there.then(|| unsafe { self.goroutine.payload.take() })
    }
}

impl<T> Drop for Joiner<T> {
    #[inline]
    fn drop(&mut self) {
        if self.taken || self.goroutine.join.detach() {
            // It is dropped last, since its destructor may panic.
            let unwanted = self.take();
            if let Some(Err(payload)) = &unwanted {
                self.goroutine.report_unjoined_panic(&**payload);
            }
            // SAFETY: the G was done first, and we do not use the record again.
            with_goroutine(|here| unsafe { self.goroutine.recycle(here.map(Context::g_cache)) });
        }
    }
}

type Inline = [usize; 4];

/// Holds one value of any type: in place if it fits, and in a box if not.
pub(super) struct Payload(UnsafeCell<MaybeUninit<Inline>>);

impl Payload {
    const fn fits<V>() -> bool {
        size_of::<V>() <= size_of::<Inline>() && align_of::<V>() <= align_of::<Inline>()
    }

    /// # Safety
    /// The payload is the caller's.
    #[inline]
    unsafe fn put<V>(&self, value: V) {
        // SAFETY: the caller's promise, and what is written fits.
        unsafe {
            if Self::fits::<V>() {
                self.0.get().cast::<V>().write(value);
            } else {
                self.0.get().cast::<Box<V>>().write(Box::new(value));
            }
        }
    }

    /// # Safety
    /// The payload is the caller's, and holds a [`BoxedFuture`].
    #[inline]
    pub(super) unsafe fn future_address(&self) -> *const u8 {
        // SAFETY: the caller's promise. That type is one pointer, so it is held in place.
        unsafe { self.0.get().cast::<*const u8>().read() }
    }

    /// # Safety
    /// The payload is the caller's, and a `V` was put there and not taken.
    #[inline]
    unsafe fn take<V>(&self) -> V {
        // SAFETY: the caller's promise.
        unsafe {
            if Self::fits::<V>() {
                self.0.get().cast::<V>().read()
            } else {
                *self.0.get().cast::<Box<V>>().read()
            }
        }
    }
}

/// A record whose joiner has taken the result, but whose G has yet to leave its stack.
pub(super) struct ExitingRecord(&'static Goroutine);

impl ExitingRecord {
    pub(super) fn try_free(self) -> Result<FreeRecord, Self> {
        if !self.0.status.is_dead() {
            return Err(self);
        }
        // SAFETY: the joiner had gone, and now the G has.
        Ok(unsafe { self.0.free() })
    }
}

/// The options that a dump is reading, as a hazard pointer. The reader stores it, and then checks
/// that the G still has those options. Whoever frees options takes them from the G, and then waits
/// while this points to them. All four steps are `SeqCst`, so one side sees the other.
static OPTIONS_BEING_READ: AtomicPtr<Options> = AtomicPtr::new(ptr::null_mut());

impl Goroutine {
    /// # Safety
    /// The caller owns the G or is its joiner, for as long as the borrow lasts.
    #[inline]
    pub(super) unsafe fn options(&self) -> Option<&Options> {
        // SAFETY: the caller's promise.
        unsafe { self.options.load(Relaxed).as_ref() }
    }

    /// The name of whichever G has the record. Call it where the monitor cannot suspend the thread,
    /// since whoever frees that name spins meanwhile.
    pub(super) fn copy_name(&self) -> Option<String> {
        static ONE_READER: Mutex<()> = Mutex::new(());
        let options = Some(self.options.load(SeqCst)).filter(|options| !options.is_null())?;
        let _reading = lock(&ONE_READER);
        OPTIONS_BEING_READ.store(options, SeqCst);
        let current = self.options.load(SeqCst);
        // SAFETY: the hazard pointer was set while the G had them, so they are not freed yet.
        let name = (current == options).then(|| unsafe { &*current }.name.clone());
        OPTIONS_BEING_READ.store(ptr::null_mut(), SeqCst);
        name.flatten()
    }

    /// Go's `gfput`. Lets a new G have the record, as soon as this one is dead.
    ///
    /// # Safety
    /// The caller is the later of the G and its joiner to be done, and does not use the record again.
    #[inline]
    unsafe fn recycle(&'static self, cache: Option<&GCache>) {
        // Shutdown may still be taking the waiter out of a leaked G's record.
        if self.is_leaked() {
            return;
        }
        if !self.status.is_dead() {
            return cache::put_exiting(ExitingRecord(self));
        }
        // SAFETY: the caller's promise, and the G is dead.
        let record = unsafe { self.free() };
        match cache {
            Some(cache) => cache.put(record),
            None => cache::put_uncached(record),
        }
    }

    /// # Safety
    /// Neither the G nor its joiner uses the record any more, and only the caller frees it.
    #[inline]
    unsafe fn free(&'static self) -> FreeRecord {
        // SAFETY: the caller's promise.
        unsafe {
            if !self.options.load(Relaxed).is_null() {
                self.free_options();
            }
            FreeRecord::new(self)
        }
    }

    /// # Safety
    /// As for `free`, and the record has options.
    #[inline(never)]
    unsafe fn free_options(&self) {
        let options = self.options.swap(ptr::null_mut(), SeqCst);
        // Our caller borrows its M's cache, so neither the yield nor the allocator may switch the G
        // away, as they could if libc's calls are intercepted.
        on_machine_tls(|| {
            while OPTIONS_BEING_READ.load(SeqCst) == options {
                thread::yield_now();
            }
            // SAFETY: `create` made it from a box, and no reader can reach it now.
            drop(unsafe { Box::from_raw(options) });
        });
    }

    #[cold]
    fn report_unjoined_panic(&self, payload: &(dyn Any + Send)) {
        with_scheduler(self.runtime_id(), |scheduler| {
            if let Some(handler) = &scheduler.config().on_unjoined_panic {
                handler(self.id(), payload);
            }
        });
    }

    fn describe(&self, options: Option<&Options>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "goroutine {}", self.id())?;
        if let Some(name) = options.and_then(Options::short_name) {
            write!(f, " {name:?}")?;
        }
        self.spawned_at()
            .map_or(Ok(()), |place| write!(f, " (spawned at {place})"))
    }
}

impl fmt::Display for ClaimedG {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.goroutine().describe(self.options(), f)
    }
}

/// It neither allocates nor locks, so the handler of a stack overflow can use it.
impl fmt::Display for RunState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.goroutine.get() {
            Some(goroutine) => goroutine.describe(self.options(), f),
            None => f.write_str("a goroutine"),
        }
    }
}
