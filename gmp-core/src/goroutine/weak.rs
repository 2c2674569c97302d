//! Looking at Gs from outside, while they run, end and are replaced.

use std::panic::Location;
use std::sync::atomic::Ordering::Acquire;
use std::time::Duration;

use super::cache::all_records;
use super::{GRef, Goroutine, GroupIndex, Task, Waker};
use crate::context::ParkedStack;
use crate::protocol::g_status::State;

/// A G that may end at any moment, and leave its record to another. The id tells them apart.
#[derive(Clone, Copy)]
pub(crate) struct WeakG {
    record: &'static Goroutine,
    id: u64,
}

/// A G that is waiting, and stays so while this exists.
pub(crate) enum WaitingG<'a> {
    OnStack(ParkedStack<'a>),
    BetweenPolls(&'a Task),
}

impl WaitingG<'_> {
    /// The reason that the G gave for waiting, and the call that waits.
    pub(crate) fn wait(&self) -> Option<(&'static str, &'static Location<'static>)> {
        match self {
            Self::OnStack(stack) => stack.wait(),
            Self::BetweenPolls(task) => task.wait(),
        }
    }

    /// How long it has waited.
    pub(crate) fn waited(&self) -> Duration {
        match self {
            Self::OnStack(stack) => stack.waited(),
            Self::BetweenPolls(task) => task.waited(),
        }
    }

    /// Whether it waits inside a libc call that was [intercepted](crate::intercept).
    pub(crate) fn is_intercepted(&self) -> bool {
        self.stack().is_some_and(ParkedStack::is_intercepted)
    }

    pub(crate) fn stack(&self) -> Option<&ParkedStack<'_>> {
        match self {
            Self::OnStack(stack) => Some(stack),
            Self::BetweenPolls(_) => None,
        }
    }
}

/// Go's `forEachG`. Every G of a runtime that began before the call and has not ended.
pub(crate) fn goroutines_of(runtime_id: u64) -> Vec<WeakG> {
    // The Acquire pairs with `create`: if the id is still the same, the runtime is that G's.
    let is_ours = |g: &WeakG| g.record.runtime_id.load(Acquire) == runtime_id && g.is_same();
    let all = all_records(runtime_id).map(WeakG::of);
    all.filter(|g| g.is_alive() && is_ours(g)).collect()
}

impl WeakG {
    pub(super) fn of(record: &'static Goroutine) -> Self {
        let id = record.id();
        Self { record, id }
    }

    pub(crate) fn id(self) -> u64 {
        self.id
    }

    /// The address of its record.
    pub(crate) fn address(self) -> usize {
        std::ptr::from_ref(self.record).addr()
    }

    // The next five may tell of a later G, unless `is_alive` holds after them.

    pub(crate) fn name(self) -> Option<String> {
        self.record.copy_name()
    }

    pub(crate) fn spawned_at(self) -> Option<&'static Location<'static>> {
        self.record.spawned_at()
    }

    pub(crate) fn last_processor(self) -> Option<usize> {
        self.record.last_processor()
    }

    pub(crate) fn group(self) -> GroupIndex {
        self.record.group()
    }

    /// Calls `read`, if the G is waiting.
    pub(crate) fn inspect<R>(self, read: impl FnOnce(&WaitingG<'_>) -> R) -> Option<R> {
        self.record.inspect(read)
    }

    pub(crate) fn state(self) -> State {
        let state = self.record.status.state();
        if self.is_same() { state } else { State::Dead }
    }

    pub(crate) fn is_alive(self) -> bool {
        self.state() != State::Dead
    }

    /// Whether its closure has returned, though it may not be dead yet.
    pub(crate) fn has_result(self) -> bool {
        self.record.join.is_done() || !self.is_same()
    }

    /// A second reference to it, if it is still in a queue waiting for its first run.
    pub(crate) fn unstarted(self) -> Option<GRef> {
        let token = self.record.status.first_token()?;
        self.is_same().then(|| GRef::copy_of(self.record, token))
    }

    /// If it has not started, makes whichever M takes it drop its closure unrun.
    pub(crate) fn forbid_start(self) {
        self.record.status.interrupt(|| self.unstarted().is_some());
    }

    /// Makes it unwind at its next wait, or when `wake` ends the current one.
    pub(crate) fn interrupt(self) {
        self.record.status.interrupt(|| self.is_same());
    }

    pub(crate) fn wake(self) {
        Waker::of(self.record).wake();
    }

    /// Marks it as leaked, unless it has ended after all. The caller must wake the joiner that this
    /// returns, if one is waiting.
    pub(crate) fn leak(self) -> Option<Option<Waker>> {
        Some(self.record.join.mark_leaked(self.id)?.waiter)
    }

    fn is_same(self) -> bool {
        self.record.id() == self.id
    }
}
