//! The calls by which a goroutine gives up its P: park, sleep, yield and checkpoint.
//!
//! Each notes its reason in the G's `RunState`, and switches to the M. The loop in
//! `machine/schedule.rs` does the rest. A channel or a lock needs nothing from the core but `park`
//! and a [`Waker`](crate::Waker): it stores the waker in its own list of waiters, and parks.

use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, Location, catch_unwind, resume_unwind};
use std::thread;
use std::time::{Duration, Instant};

use super::operation::Operation;
use super::thread::ThreadLock;
use super::time::now;
use crate::context::{Code, Context, CurrentG, current_goroutine, with_context, with_goroutine};
use crate::goroutine::{Aborted, GRef, SwitchReason};
use crate::policy::Site;
use crate::sched::any_policy_controls_choices;
use crate::stats::{ThreadSteps, is_any_recorded, nanos};
use crate::steplog::Action;
use crate::util::jitter::jitter;

/// Waits for a [`Waker`](crate::Waker), or blocks the thread if there is no current goroutine. This
/// is Go's `gopark`. `reason` says what for, in a dump.
///
/// It may return for no reason, so call it in a loop. It unwinds, once, if the runtime shuts down,
/// so unlink a waiter with a drop guard.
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
#[doc(alias = "gopark")]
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

/// As [`park_until`]. `join` passes the `child` that it waits for, which the M may then run next.
#[inline(always)]
pub(super) fn park_for(
    reason: &'static str,
    place: &'static Location<'static>,
    deadline: Option<Instant>,
    child: impl FnOnce() -> Option<GRef>,
) {
    let Some(context) = current_goroutine() else {
        return park_thread(deadline);
    };
    // This only saves a switch. A wake-up that comes after it is found by the M, as it parks us.
    if context
        .state
        .goroutine()
        .status
        .is_notified_or_interrupted()
        && is_woken_already(&context, place)
    {
        return;
    }
    context.state.wait.set(Some((reason, place)));
    context.park_site.record();
    context.state.child.set(child());
    switch(&context, park_reason(&context, deadline), None);
    // We have been woken and run again, perhaps by another M. If the runtime is shutting down,
    // it was that which woke us.
    unwind_if_interrupted(&context);
}

#[cold]
fn is_woken_already(context: &Context, place: &'static Location<'static>) -> bool {
    let woken = context.state.goroutine().status.take_notified();
    unwind_if_interrupted(context);
    // A G that is always woken early never switches, and must not keep its P for that.
    yield_if_preempted(context, place);
    // Locks and channels pass over a leaked G, so its wait must not end.
    woken && !context.state.goroutine().is_leaked()
}

#[inline(always)]
pub(super) fn park_reason(context: &Context, deadline: Option<Instant>) -> SwitchReason {
    if deadline.is_none() {
        return SwitchReason::Park;
    }
    context.state.deadline.set(deadline);
    SwitchReason::ParkUntil
}

/// As [`park_until`], but runs `commit` once the goroutine is off its stack, and parks only if that
/// returns true. This is Go's `gopark` with an `unlockf`.
///
/// It is the place to publish a waker or release a lock, so that whoever wakes the goroutine finds
/// it ready to run. There is no current goroutine in `commit`: make the waker before, and do not
/// wait there.
///
/// ```
/// use gmp::wait::{Waker, park_with};
///
/// gmp::run(|| {
///     let waker = Waker::current();
///     park_with("a thread", None, || std::thread::Builder::new().spawn(|| waker.wake()).is_ok());
/// });
/// ```
#[doc(alias = "goparkunlock")]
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
        // `commit` runs on the M's stack, where a panic would abort. So it is carried back here.
        let (mut commit, mut panic) = (Some(commit), None);
        let mut commit = || {
            let commit = AssertUnwindSafe(|| commit.take().is_some_and(|commit| commit()));
            catch_unwind(commit).unwrap_or_else(|payload| {
                panic = Some(payload);
                false
            })
        };
        context.state.wait.set(Some((reason, place)));
        context.park_site.record();
        switch(context, park_reason(context, deadline), Some(&mut commit));
        // If the park was called off, the M has not taken the deadline.
        context.state.deadline.set(None);
        if let Some(payload) = panic {
            resume_unwind(payload);
        }
        unwind_if_interrupted(context);
    });
}

#[inline(never)]
fn park_thread(deadline: Option<Instant>) {
    if is_any_recorded() {
        ThreadSteps::with(ThreadSteps::note_park);
    }
    match deadline {
        Some(deadline) => thread::park_timeout(deadline.saturating_duration_since(Instant::now())),
        None => thread::park(),
    }
}

/// Parks the goroutine for at least `duration`, as [`thread::sleep`] does a thread. This is Go's
/// `time.Sleep`.
///
/// ```
/// use std::time::{Duration, Instant};
///
/// let start = Instant::now();
/// gmp::run(|| gmp::sleep(Duration::from_micros(300)));
/// assert!(start.elapsed() >= Duration::from_micros(300));
/// ```
#[doc(alias = "timeSleep")]
#[track_caller]
pub fn sleep(duration: Duration) {
    match now().checked_add(duration) {
        _ if duration.is_zero() => checkpoint(),
        Some(deadline) => {
            let operation = Operation::begin();
            park_until("sleep", Some(deadline));
            while now() < deadline {
                park_until("sleep", Some(deadline));
            }
            if let Some(operation) = operation {
                let time = nanos(duration);
                operation.note(Action::Sleep { time });
            }
        }
        // A sleep without end still has a timer, so that it is not taken for a deadlock.
        None => loop {
            sleep(Duration::from_secs(u32::MAX.into()));
        },
    }
}

/// Parks the goroutine until `deadline` has passed.
#[track_caller]
pub fn sleep_until(deadline: Instant) {
    let operation = Operation::at_checkpoint();
    while now() < deadline {
        park_until("sleep", Some(deadline));
    }
    if let Some(operation) = operation {
        operation.note_sleep_until(deadline);
    }
}

/// Lets other goroutines run: Go's `Gosched`. On a plain thread, it lets other threads run.
///
/// ```
/// gmp::run(|| {
///     let child = gmp::spawn(|| ());
///     while !child.is_finished() {
///         gmp::yield_now();
///     }
/// });
/// ```
#[doc(alias = "Gosched")]
#[inline(always)]
pub fn yield_now() {
    let Some(context) = current_goroutine() else {
        return thread::yield_now();
    };
    switch(&context, SwitchReason::Yield, None);
    unwind_if_interrupted(&context);
}

/// Yields if the goroutine has been asked to, or has lost its P. It reads no clock, so it takes a monitor
/// to end a time slice. Go's compiler puts such a check in each function, where it calls `morestack`.
///
/// It costs a few loads, so it can stand in a hot loop. Like a wait, it unwinds once if the runtime
/// shuts down.
///
/// ```
/// let sum: u64 = gmp::run(|| (1..=1000).inspect(|_| gmp::checkpoint()).sum());
/// assert_eq!(sum, 500_500);
/// ```
#[doc(alias = "morestack", alias = "goschedguarded")]
#[track_caller]
#[inline]
pub fn checkpoint() {
    if let Some(context) = current_goroutine() {
        yield_if_preempted(&context, Location::caller());
    }
}

#[inline(always)]
pub(super) fn yield_if_preempted(context: &Context, place: &'static Location<'static>) {
    #[cold]
    fn switch_as_preempted(context: &Context, place: &'static Location<'static>) {
        context.state.wait.set(Some((Site::CHECKPOINT, place)));
        switch(context, SwitchReason::Checkpoint, None);
        unwind_if_interrupted(context);
    }
    if context.is_preempted() {
        switch_as_preempted(context, place);
    }
}

/// Lets a policy that [controls choices](crate::Policy::controls_choices), as a test's does, run
/// another goroutine here. Under any other it does nothing, at the cost of one load.
///
/// Put one before a step that other goroutines can observe, where a [`checkpoint`] would cost too
/// much or must not unwind. `name` says what the step is, in a test's history. It never unwinds,
/// and does nothing under a [`NoSuspend`]. After a step that lets others go on, such as an unlock,
/// put another with the name [`Site::RETURN`].
#[track_caller]
#[inline(always)]
pub fn switch_point(name: &'static str) {
    if any_policy_controls_choices() {
        switch_if_controlled(name, Location::caller());
    }
}

/// Runs `work` between two [switch points](switch_point), for a step that lets other goroutines go
/// on, such as an unlock. They can then run before whatever the caller does next.
///
/// It is for `gmp`'s locks and channels, and is not part of the API.
#[doc(hidden)]
#[track_caller]
#[inline(always)]
pub fn with_switch_points<R>(name: &'static str, work: impl FnOnce() -> R) -> R {
    #[cold]
    #[track_caller]
    fn controlled<R>(name: &'static str, work: impl FnOnce() -> R) -> R {
        switch_if_controlled(name, Location::caller());
        let result = work();
        switch_if_controlled(Site::RETURN, Location::caller());
        result
    }
    if any_policy_controls_choices() {
        return controlled(name, work);
    }
    work()
}

#[cold]
fn switch_if_controlled(name: &'static str, place: &'static Location<'static>) {
    if let Some(context) = controlled_goroutine()
        && context.is_preempted()
        && context.may_be_suspended()
        && !context.is_in_intercepted_call()
    {
        context.state.wait.set(Some((name, place)));
        switch(&context, SwitchReason::Checkpoint, None);
    }
}

/// Which of several `options` to try first, from 0, if the goroutine's policy
/// [chooses](crate::Policy::choose) that. With `None` the caller draws one at random. It never
/// switches.
#[inline(always)]
pub fn choose(options: usize) -> Option<usize> {
    #[cold]
    fn ask_policy(options: usize) -> Option<usize> {
        let chosen = controlled_goroutine()?.call_machine(Code::Scheduler, |m| m.choose(options));
        chosen.filter(|&chosen| chosen < options)
    }
    any_policy_controls_choices().then(|| ask_policy(options))?
}

/// The current G, if its policy controls choices.
pub(super) fn controlled_goroutine() -> Option<CurrentG> {
    current_goroutine().filter(|g| g.call_machine(Code::Scheduler, |m| m.controls_choices()))
}

/// Switches to the M, and returns when the G runs again.
#[inline(always)]
pub(super) fn switch(
    context: &Context,
    reason: SwitchReason,
    commit: Option<&mut dyn FnMut() -> bool>,
) {
    context.state.reason.set(reason);
    // One test lets the usual G pass over both of these cases.
    if !context.is_resumed_on_own_tls() {
        if context.is_in_intercepted_call() {
            debug_assert!(commit.is_none());
            return context.switch_off_own_tls();
        }
        if is_panicking() {
            return switch_while_panicking(context, commit);
        }
    }
    context.switch_to_machine(commit);
}

/// std counts a panic in flight in a thread-local. In shared mode that is the M's, so the G must
/// come back to this thread, and no other G may run on it meanwhile.
#[cold]
fn switch_while_panicking(context: &Context, commit: Option<&mut dyn FnMut() -> bool>) {
    let _lock = ThreadLock::acquire();
    context.switch_to_machine(commit);
}

/// It is out of line, so that no caller keeps a thread-local's address across a switch.
#[inline(never)]
pub(super) fn is_panicking() -> bool {
    thread::panicking()
}

#[inline(always)]
pub(super) fn unwind_if_interrupted(context: &Context) {
    if context.state.goroutine().status.is_interrupted() {
        unwind_once(context);
    }
}

/// A second unwind could come inside a destructor, which aborts; or be caught like the first, for
/// ever.
#[cold]
fn unwind_once(context: &Context) {
    if cfg!(panic = "unwind") && !is_panicking() && !context.state.no_unwind.replace(true) {
        resume_unwind(Box::new(Aborted::Shutdown));
    }
}

/// While it lives, the monitor does not suspend this thread by signal. Go has `acquirem` for this.
///
/// Hold one around a lock that other goroutines spin on or block their thread for, and do not park
/// meanwhile.
#[doc(alias = "acquirem")]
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
