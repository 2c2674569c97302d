//! Values by their due times. Nothing here locks or waits, or drops a value.

use std::collections::BTreeMap;
use std::time::Instant;

/// Names a value for as long as it is in its queue, and no other after it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key {
    due: Instant,
    /// Of two values that are due at once, the older comes first.
    sequence: u64,
}

/// A tree and not a heap, so that a value which is cancelled leaves at once.
pub(super) struct DeadlineQueue<V> {
    values: BTreeMap<Key, V>,
    last_sequence: u64,
}

impl<V> DeadlineQueue<V> {
    pub(super) const fn new() -> Self {
        Self {
            values: BTreeMap::new(),
            last_sequence: 0,
        }
    }

    pub(super) fn insert(&mut self, due: Instant, value: V) -> Key {
        self.last_sequence += 1;
        let key = Key {
            due,
            sequence: self.last_sequence,
        };
        self.values.insert(key, value);
        key
    }

    pub(super) fn remove(&mut self, key: Key) -> Option<V> {
        self.values.remove(&key)
    }

    /// Takes the earliest value, if it is due at `now`.
    pub(super) fn pop_due(&mut self, now: Instant) -> Option<V> {
        let first = self.values.first_entry()?;
        (first.key().due <= now).then(|| first.remove())
    }

    pub(super) fn next_due(&self) -> Option<Instant> {
        self.values.keys().next().map(|key| key.due)
    }
}
