//! A *task*: a G that polls a future, and has no stack between polls.
//!
//! A task starts as any G does, on a free stack. While it is polled it is a G like any other: it may
//! park, block or hog, and keeps the stack for that. If the poll returns `Pending`, no frame is left
//! on the stack. So the task yields or parks as usual, but its M takes the stack back, and the next
//! poll gets another, as a G does that has not started. The little that must outlast the stack moves
//! to the record, in a [`Task`].
//!
//! A future is `Send`, so it holds nothing of the stack's thread-locals between polls. A
//! goroutine-local value might. A task that has one which is not `Send`, or that is locked to its
//! thread, therefore keeps its stack while it waits.
//!
//! # Why no wake-up is lost
//!
//! A wait inside a poll may use up `NOTIFIED`. So the future's waker also sets `NEEDS_POLL`, in the
//! same step, and only [`RunState::poll`] clears that, just before it polls. After the poll it looks
//! at the flag again, and if that is set, sets `NOTIFIED` once more. A waker that comes later still
//! finds no wait between it and the park. So in both cases `NOTIFIED` does its usual work.

use std::cell::{Cell, Ref, RefCell, RefMut};
use std::mem;
use std::num::NonZeroU64;
use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::task::{Body, task_waker};
use super::{Account, Locals, RunState, SwitchReason};
use crate::context::{Code, with_goroutine};
use crate::util::{clock, reserve_ids};

/// What a task keeps from one poll to the next. One that ends in its first poll seldom has any.
#[derive(Default)]
pub(crate) struct Task {
    /// It has woken itself, so it must be polled although `NEEDS_POLL` is clear.
    has_yielded: bool,
    /// When its futures want it polled, latest first. Each park lasts until the last of these.
    deadlines: SmallVec<[Instant; 1]>,
    /// The time up to which deadlines have been removed because they had passed.
    fired_until: Option<Instant>,
    /// Why and where it waits, for a dump.
    wait: Option<(&'static str, &'static Location<'static>)>,
    /// When it began to wait, by [`clock`].
    wait_began: u64,
    /// Stands for it as the owner of a reentrant lock. See [`RunState::lock_owner`].
    lock_owner: Option<NonZeroU64>,
    // These three are in its `RunState` while it has a stack.
    pub(super) body: Option<Body>,
    locals: Locals,
    account: Option<Box<Account>>,
}

impl Task {
    /// It is out of line, since only the first of a task's polls comes here.
    #[inline(never)]
    fn new(id: u64) -> Box<Self> {
        Box::new(Self {
            lock_owner: NonZeroU64::new(id),
            ..Self::default()
        })
    }

    pub(super) fn wait(&self) -> Option<(&'static str, &'static Location<'static>)> {
        self.wait
    }

    pub(super) fn waited(&self) -> Duration {
        clock::since(self.wait_began)
    }

    /// Drops its goroutine-local values, for a task that ends without a stack.
    pub(super) fn clear_locals(&self) {
        self.locals.clear();
    }

    pub(crate) fn add_deadline(&mut self, deadline: Instant) {
        let place = self.deadlines.partition_point(|&other| other > deadline);
        self.deadlines.insert(place, deadline);
    }

    /// Whether `deadline` is known to have passed, without a look at the clock.
    pub(crate) fn has_fired(&self, deadline: Instant) -> bool {
        Some(deadline) <= self.fired_until
    }

    /// Does nothing if the deadline has passed, and has been removed for that reason.
    pub(crate) fn remove_deadline(&mut self, deadline: Instant) {
        if let Ok(place) = self.deadlines.binary_search_by(|other| deadline.cmp(other)) {
            self.deadlines.remove(place);
        }
    }

    /// Removes the deadlines that have passed, and returns whether there were any.
    #[inline(never)]
    fn remove_due_deadlines(&mut self) -> bool {
        let (count, now) = (self.deadlines.len(), now());
        let left = self.deadlines.partition_point(|&deadline| deadline > now);
        self.deadlines.truncate(left);
        self.fired_until = Some(now);
        left < count
    }
}

/// The time by which the current G's timers go, which may be virtual.
fn now() -> Instant {
    with_goroutine(|context| context?.call_machine(Code::Scheduler, |m| m.virtual_now()))
        .unwrap_or_else(Instant::now)
}

/// The part of a [`RunState`] that only a task uses.
#[derive(Default)]
pub(super) struct PollState {
    is_polling: Cell<bool>,
    /// The future has woken its own task in this poll.
    is_woken: Cell<bool>,
    /// The task has stopped between two polls, and its M is to take the stack back.
    is_leaving_stack: Cell<bool>,
    /// What a future has said in this poll that it waits for.
    wait: Cell<Option<(&'static str, &'static Location<'static>)>>,
    task: RefCell<Option<Box<Task>>>,
}

impl RunState {
    /// Polls `future`, unless the task was only woken by a waker that was meant for a wait inside an
    /// earlier poll. With `Pending`, it has told the M how the task is to stop.
    #[inline]
    pub(super) fn poll<F: Future>(&self, future: Pin<&mut F>) -> Poll<F::Output> {
        if self.begin_poll() {
            let waker = task_waker(self.goroutine());
            if let ready @ Poll::Ready(_) = future.poll(&mut Context::from_waker(&waker)) {
                return ready;
            }
        }
        self.stop_between_polls();
        Poll::Pending
    }

    /// Returns whether there is a reason to poll.
    #[inline]
    fn begin_poll(&self) -> bool {
        let polls = &self.polls;
        let is_woken = self.goroutine().status.take_needs_poll();
        let is_due = match polls.task.borrow_mut().as_deref_mut() {
            Some(task) => {
                let has_fired = !task.deadlines.is_empty() && task.remove_due_deadlines();
                has_fired || task.has_yielded || is_woken
            }
            None => true,
        };
        polls.is_polling.set(is_due);
        is_due
    }

    #[inline]
    fn stop_between_polls(&self) {
        let (polls, g, mut task) = (&self.polls, self.goroutine(), self.task());
        let wait = if polls.is_polling.take() {
            task.wait_began = clock::coarse_millis();
            let unknown = || g.spawned_at().map(|place| ("future", place));
            polls.wait.take().or_else(unknown)
        } else {
            task.wait
        };
        task.wait = wait;
        self.wait.set(wait);
        task.has_yielded = polls.is_woken.take();
        // Waking itself is how a future yields.
        let reason = if task.has_yielded {
            self.child.take();
            SwitchReason::Yield
        } else {
            // If another has woken it meanwhile, the park fails and it is queued as woken. It does
            // not yield for that, since a policy may rank a yield lower.
            g.status.renew_wake_up();
            if let Some(&deadline) = task.deadlines.last() {
                self.deadline.set(Some(deadline));
                SwitchReason::ParkUntil
            } else {
                SwitchReason::Park
            }
        };
        self.reason.set(reason);
        polls.is_leaving_stack.set(self.locals.are_send());
    }

    /// Called once the future has been polled for the last time, before it is dropped.
    #[inline]
    pub(super) fn end_polls(&self) {
        let polls = &self.polls;
        polls.is_polling.set(false);
        polls.is_woken.set(false);
        polls.wait.set(None);
        self.child.take();
    }

    /// Called once a task has run all its destructors, which may still use a reentrant lock.
    #[inline]
    pub(super) fn end_task(&self) {
        self.polls.task.take();
    }

    /// Whether the G has stopped between two polls, and needs its stack no more.
    #[inline]
    pub(crate) fn is_leaving_stack(&self) -> bool {
        self.polls.is_leaving_stack.get()
    }

    /// For an M that finds the task locked to it.
    pub(crate) fn keep_stack(&self) {
        self.polls.is_leaving_stack.set(false);
    }

    /// Takes out what a task keeps as it leaves this stack.
    #[inline(always)]
    pub(super) fn pack_task(&self) -> Box<Task> {
        assert!(self.polls.is_leaving_stack.take(), "it needs its stack");
        let mut task = self.polls.task.take().expect("it has been polled");
        task.body = self.body.take();
        if !self.locals.is_empty() {
            task.locals.swap(&self.locals);
        }
        task.account = self.account.take();
        task.lock_owner = None;
        // As on any free stack, so that the next G is not taken to have stopped where this one did.
        self.reason.set(SwitchReason::Exit);
        task
    }

    /// The reverse of `pack_task`, on the stack that the task is given next. It lies on the way of
    /// every G that starts, so it leaves the rest to `unpack_locals` and `unpack_account`.
    #[inline(always)]
    pub(super) fn unpack_task(&self, task: Box<Task>) -> Body {
        let body = task.body.expect("it left its stack with one");
        // A free stack has none to drop.
        mem::forget(self.polls.task.replace(Some(task)));
        body
    }

    #[inline]
    pub(super) fn unpack_locals(&self) {
        if let Some(task) = self.polls.task.borrow_mut().as_deref_mut()
            && !task.locals.is_empty()
        {
            task.locals.swap(&self.locals);
        }
    }

    pub(crate) fn unpack_account(&self) {
        if let Some(task) = self.polls.task.borrow_mut().as_deref_mut()
            && task.account.is_some()
        {
            self.account.set(task.account.take());
        }
    }

    /// For a dump: a task that waits between two polls, and has kept its stack.
    pub(super) fn task_between_polls(&self) -> Option<Ref<'_, Task>> {
        self.body.get()?;
        Ref::filter_map(self.polls.task.borrow(), Option::as_deref).ok()
    }

    /// Whether the G is a task, and the caller is inside a poll of its future.
    #[inline]
    pub(crate) fn is_polling(&self) -> bool {
        self.polls.is_polling.get()
    }

    /// Has the task polled again after this poll. It needs no atomic operation.
    #[inline]
    pub(crate) fn wake_own_task(&self) {
        self.polls.is_woken.set(true);
    }

    /// Says what the task will wait for if this poll returns `Pending`. The first to say so stands.
    #[inline]
    pub(crate) fn note_wait(&self, reason: &'static str, place: &'static Location<'static>) {
        let wait = &self.polls.wait;
        wait.set(wait.get().or(Some((reason, place))));
    }

    /// Only for a G that [is polling](Self::is_polling).
    #[inline]
    pub(crate) fn task(&self) -> RefMut<'_, Task> {
        RefMut::map(self.polls.task.borrow_mut(), |task| {
            &mut **task.get_or_insert_with(|| Task::new(self.goroutine().id()))
        })
    }

    /// A number for the G that no other G has, and that it keeps for as long as it has this stack.
    ///
    /// A task may leave the guard of a reentrant lock in a thread-local, where the stack's next G
    /// finds it. So on another stack, the task must not pass for the owner of that lock.
    #[inline]
    pub(crate) fn lock_owner(&self) -> u64 {
        let new = || NonZeroU64::new(reserve_ids(1).start).expect("ids start at 1");
        match self.polls.task.borrow_mut().as_deref_mut() {
            Some(task) => task.lock_owner.get_or_insert_with(new).get(),
            None => self.goroutine().id(),
        }
    }
}
