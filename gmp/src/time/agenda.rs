//! Functions by their due times. Nothing here locks, waits, or calls or drops a function.

use std::collections::{BTreeMap, HashMap};
use std::panic::Location;
use std::time::Instant;

pub(super) struct Function {
    pub(super) work: Box<dyn FnOnce() + Send>,
    pub(super) spawned_at: &'static Location<'static>,
}

/// Names a function for as long as it is in the agenda, and no other after it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Id(u64);

enum Entry {
    /// The function is in the queue, under this time.
    Pending(Instant),
    Stopped(Function),
}

#[derive(Default)]
pub(super) struct Agenda {
    /// Of two functions that are due at once, the older comes first.
    queue: BTreeMap<(Instant, Id), Function>,
    entries: HashMap<Id, Entry>,
    last_id: Id,
}

impl Agenda {
    pub(super) fn add(&mut self, due: Instant, function: Function) -> Id {
        self.last_id.0 += 1;
        self.insert(self.last_id, Some(due), function);
        self.last_id
    }

    /// With no due time, the function is stopped.
    pub(super) fn insert(&mut self, id: Id, due: Option<Instant>, function: Function) {
        let entry = match due {
            Some(due) => {
                self.queue.insert((due, id), function);
                Entry::Pending(due)
            }
            None => Entry::Stopped(function),
        };
        self.entries.insert(id, entry);
    }

    pub(super) fn remove(&mut self, id: Id) -> Option<Function> {
        match self.entries.remove(&id)? {
            Entry::Pending(due) => self.queue.remove(&(due, id)),
            Entry::Stopped(function) => Some(function),
        }
    }

    pub(super) fn pop_due(&mut self, now: Instant) -> Option<Function> {
        let &(due, id) = self.queue.keys().next()?;
        (due <= now).then(|| self.remove(id))?
    }

    pub(super) fn next_due(&self) -> Option<Instant> {
        self.queue.keys().next().map(|&(due, _)| due)
    }

    pub(super) fn is_pending(&self, id: Id) -> bool {
        matches!(self.entries.get(&id), Some(Entry::Pending(_)))
    }

    pub(super) fn into_functions(self) -> impl Iterator<Item = Function> {
        let stopped = self.entries.into_values().filter_map(|entry| match entry {
            Entry::Pending(_) => None,
            Entry::Stopped(function) => Some(function),
        });
        self.queue.into_values().chain(stopped)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }
}
