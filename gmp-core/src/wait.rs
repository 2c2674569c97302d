//! The calls by which a goroutine gives up its P: park, sleep and yield.

use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, Location, catch_unwind, resume_unwind};
use std::thread;
use std::time::{Duration, Instant};

use crate::context::{Context, current_goroutine, with_context, with_goroutine};
use crate::goroutine::{Entry, Request};
use crate::jitter::jitter;
use crate::join::Aborted;
use crate::thread_lock::ThreadLock;

/// Waits for a [`Waker`](crate::Waker), or blocks the thread if there is no
/// current goroutine. `reason` says what for, in a dump.
///
/// It may return for no reason, so call it in a loop. It unwinds, once, if the
/// runtime shuts down, so unlink a waiter with a drop guard.
///
/// ```
/// use std::sync::Arc;
/// use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
/// use gmp::wait::{Waker, park};
///
/// gmp::run(|| {
///     let done = Arc::new(AtomicBool::new(false));
///     let (flag, waker) = (done.clone(), Waker::current());
///     gmp::spawn(move || {
///         flag.store(true, Relaxed);
///         waker.wake();
///     });
///     while !done.load(Relaxed) {
///         park("the flag");
///     }
/// });
/// ```
#[track_caller]
#[inline(always)]
pub fn park(reason: &'static str) {
    park_until(reason, None);
}

/// As [`park`], and returns at `deadline` at the latest.
#[track_caller]
#[inline(always)]
pub fn park_until(reason: &'static str, deadline: Option<Instant>) {
    park_for(reason, Location::caller(), deadline, || None);
}

/// As [`park_until`], and runs the G that `successor` gives next if it may.
#[inline(always)]
pub(crate) fn park_for(
    reason: &'static str,
    place: &'static Location<'static>,
    deadline: Option<Instant>,
    successor: impl FnOnce() -> Option<Entry>,
) {
    // No closure around the switch: each frame that returns after one is mispredicted.
    let Some(context) = current_goroutine() else {
        return park_thread(deadline);
    };
    if context.tenant.goroutine().status.is_marked() && is_woken_already(&context) {
        return;
    }
    context.tenant.wait.set(Some((reason, place)));
    context.tenant.bookmark.set();
    context.tenant.successor.set(successor());
    switch(&context, park_request(&context, deadline), None);
    unwind_if_interrupted(&context);
}

#[cold]
fn is_woken_already(context: &Context) -> bool {
    let woken = context.tenant.goroutine().status.take_token();
    unwind_if_interrupted(context);
    checkpoint_in(context);
    // Locks and channels pass over a leaked G, so its wait must not end.
    woken && !context.tenant.goroutine().is_leaked()
}

#[inline(always)]
fn park_request(context: &Context, deadline: Option<Instant>) -> Request {
    if deadline.is_none() {
        return Request::Park;
    }
    context.tenant.deadline.set(deadline);
    Request::ParkUntil
}

/// As [`park_until`], but runs `commit` once the goroutine is off its stack,
/// and parks only if that returns true.
///
/// This is the place to publish a waker or release a lock, so that whoever
/// wakes the goroutine finds it ready to run. There is no current goroutine in
/// `commit`: make the waker before, and do not wait there.
///
/// ```
/// use gmp::wait::{Waker, park_with};
///
/// gmp::run(|| {
///     let waker = Waker::current();
///     park_with("a thread", None, || std::thread::Builder::new().spawn(|| waker.wake()).is_ok());
/// });
/// ```
#[track_caller]
pub fn park_with(reason: &'static str, deadline: Option<Instant>, commit: impl FnOnce() -> bool) {
    let place = Location::caller();
    with_goroutine(|context| {
        let Some(context) = context else {
            if commit() {
                park_thread(deadline);
            }
            return;
        };
        unwind_if_interrupted(context);
        let (mut commit, mut panic) = (Some(commit), None);
        let mut errand = || {
            let commit = AssertUnwindSafe(|| commit.take().is_some_and(|commit| commit()));
            catch_unwind(commit).unwrap_or_else(|payload| {
                panic = Some(payload);
                false
            })
        };
        context.tenant.wait.set(Some((reason, place)));
        context.tenant.bookmark.set();
        switch(context, park_request(context, deadline), Some(&mut errand));
        context.tenant.deadline.set(None);
        if let Some(payload) = panic {
            resume_unwind(payload);
        }
        unwind_if_interrupted(context);
    });
}

#[inline(never)]
fn park_thread(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => thread::park_timeout(deadline.saturating_duration_since(Instant::now())),
        None => thread::park(),
    }
}

/// Parks the goroutine for at least `duration`, as [`thread::sleep`] does a thread.
///
/// ```
/// use std::time::{Duration, Instant};
///
/// let start = Instant::now();
/// gmp::run(|| gmp::sleep(Duration::from_micros(300)));
/// assert!(start.elapsed() >= Duration::from_micros(300));
/// ```
#[track_caller]
pub fn sleep(duration: Duration) {
    match Instant::now().checked_add(duration) {
        _ if duration.is_zero() => checkpoint(),
        Some(deadline) => {
            park_until("sleep", Some(deadline));
            sleep_until(deadline);
        }
        // With a timer, so that it is not taken for a deadlock.
        None => loop {
            sleep(Duration::from_secs(u32::MAX.into()));
        },
    }
}

/// Parks the goroutine until `deadline` has passed.
#[track_caller]
pub fn sleep_until(deadline: Instant) {
    checkpoint();
    while Instant::now() < deadline {
        park_until("sleep", Some(deadline));
    }
}

/// Lets other goroutines run. On a plain thread, lets other threads run.
///
/// ```
/// gmp::run(|| {
///     let child = gmp::spawn(|| ());
///     while !child.is_finished() {
///         gmp::yield_now();
///     }
/// });
/// ```
#[inline(always)]
pub fn yield_now() {
    let Some(context) = current_goroutine() else {
        return thread::yield_now();
    };
    switch(&context, Request::Yield, None);
    unwind_if_interrupted(&context);
}

/// Yields if the goroutine has used up its time slice or lost its P.
///
/// It costs a few loads, so it can stand in a hot loop. Like a wait, it unwinds
/// once if the runtime shuts down.
///
/// ```
/// let sum: u64 = gmp::run(|| (1..=1000).inspect(|_| gmp::checkpoint()).sum());
/// assert_eq!(sum, 500_500);
/// ```
#[inline]
pub fn checkpoint() {
    with_goroutine(|context| {
        if let Some(context) = context {
            checkpoint_in(context);
        }
    });
}

#[inline(always)]
pub(crate) fn checkpoint_in(context: &Context) {
    if context.needs_attention() {
        answer(context);
    }
}

#[cold]
fn answer(context: &Context) {
    switch(context, Request::Preempted, None);
    unwind_if_interrupted(context);
}

#[inline(always)]
pub(crate) fn switch(
    context: &Context,
    request: Request,
    errand: Option<&mut dyn FnMut() -> bool>,
) {
    context.tenant.request.set(request);
    if context.shares_thread_locals() && is_panicking() {
        return switch_in_place(context, errand);
    }
    context.suspend(errand);
}

/// A panic in flight is counted in a thread-local, which in shared mode must
/// neither stay behind nor be seen by other Gs.
#[cold]
fn switch_in_place(context: &Context, errand: Option<&mut dyn FnMut() -> bool>) {
    let _pin = ThreadLock::acquire();
    context.suspend(errand);
}

/// Out of line, so that no caller keeps a thread-local's address across a switch.
#[inline(never)]
fn is_panicking() -> bool {
    thread::panicking()
}

#[inline(always)]
fn unwind_if_interrupted(context: &Context) {
    if context.tenant.goroutine().status.is_interrupted() {
        unwind_once(context);
    }
}

/// A second unwind could meet a destructor, or code that swallows every one.
#[cold]
fn unwind_once(context: &Context) {
    if cfg!(panic = "unwind") && !is_panicking() && !context.tenant.unwound.replace(true) {
        resume_unwind(Box::new(Aborted::Shutdown));
    }
}

/// While it lives, the monitor does not suspend this thread by signal.
///
/// Hold one around a lock that other goroutines spin on or block their thread
/// for, and do not park meanwhile.
#[derive(Debug)]
#[must_use = "it guards only until it is dropped"]
pub struct NoSuspend(PhantomData<*const ()>);

impl NoSuspend {
    /// Starts the guarded stretch. Guards nest.
    #[inline]
    pub fn new() -> Self {
        jitter();
        count_no_suspend(1);
        Self(PhantomData)
    }
}

impl Default for NoSuspend {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for NoSuspend {
    #[inline]
    fn drop(&mut self) {
        count_no_suspend(-1);
        jitter();
    }
}

#[inline(always)]
fn count_no_suspend(change: i32) {
    with_context(|context| {
        if let Some(context) = context {
            context.count_no_suspend(change);
        }
    });
}
