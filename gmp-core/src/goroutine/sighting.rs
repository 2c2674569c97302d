//! Looking at Gs from outside, while they run, end and are replaced.

use std::ops::Range;
use std::panic::Location;
use std::sync::atomic::Ordering::Acquire;

use super::{Entry, Goroutine, Tenant, records};
use crate::{State, Waker};

/// A G that was seen alive by somebody who does not own it.
#[derive(Clone, Copy)]
pub(crate) struct Sighting {
    record: &'static Goroutine,
    id: u64,
}

/// Every G of a runtime that began before the call and has not ended.
pub(crate) fn goroutines_of(runtime_id: u64) -> Vec<Sighting> {
    // The Acquire pairs with `create`: if the id still holds, the runtime is that G's.
    let is_ours = |g: &Sighting| g.record.runtime_id.load(Acquire) == runtime_id && g.is_same();
    let seen = records::all().map(Sighting::of);
    seen.filter(|g| g.is_alive() && is_ours(g)).collect()
}

impl Sighting {
    pub(super) fn of(record: &'static Goroutine) -> Self {
        let id = record.id();
        Self { record, id }
    }

    pub(crate) fn id(self) -> u64 {
        self.id
    }

    // These four may tell of a later G, unless `is_alive` holds after them.

    pub(crate) fn name(self) -> Option<String> {
        self.record.copy_name()
    }

    pub(crate) fn spawned_at(self) -> Option<&'static Location<'static>> {
        self.record.spawned_at()
    }

    pub(crate) fn last_processor(self) -> Option<usize> {
        self.record.last_processor()
    }

    pub(crate) fn visit<R>(self, read: impl FnOnce(&Tenant, Range<usize>) -> R) -> Option<R> {
        self.record.visit(read)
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
        self.record.outcome.is_done() || !self.is_same()
    }

    /// A copy of its first ticket, if it is still waiting to start.
    pub(crate) fn unstarted(self) -> Option<Entry> {
        let ticket = self.record.status.first_ticket()?;
        self.is_same().then(|| Entry::open(self.record, ticket))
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

    /// Releases its joiner. False if it has ended after all.
    pub(crate) fn abandon(self) -> bool {
        let abandoned = self.record.outcome.abandon(self.id);
        abandoned.is_some_and(|delivery| {
            delivery.waiter.into_iter().for_each(Waker::wake);
            true
        })
    }

    fn is_same(self) -> bool {
        self.record.id() == self.id
    }
}
