//! A G as a policy holds it.

use std::fmt;
use std::mem::ManuallyDrop;
use std::time::Instant;

use super::Entry;
use crate::host::with_runtime;
use crate::policy::G;

/// The live runtime's [`G`]: the right to run a goroutine once.
pub struct Runnable(Entry);

impl Runnable {
    #[inline]
    pub(crate) fn new(entry: Entry) -> Self {
        Self(entry)
    }

    #[inline]
    pub(crate) fn into_entry(self) -> Entry {
        ManuallyDrop::new(self).take()
    }

    /// Only for a value that is not used again.
    #[inline]
    fn take(&mut self) -> Entry {
        Entry {
            goroutine: self.0.goroutine,
            ticket: self.0.ticket,
        }
    }
}

impl G for Runnable {
    #[inline]
    fn id(&self) -> u64 {
        self.0.goroutine.id()
    }

    #[inline]
    fn priority(&self) -> i32 {
        self.0.goroutine.hints.priority()
    }

    fn deadline(&self) -> Option<Instant> {
        self.0.goroutine.hints.deadline()
    }

    #[inline]
    fn last_processor(&self) -> Option<usize> {
        self.0.goroutine.hints.last_processor()
    }

    #[inline]
    fn has_started(&self) -> bool {
        self.last_processor().is_some()
    }

    #[inline]
    fn is_stale(&self) -> bool {
        self.0.is_stale()
    }
}

impl Drop for Runnable {
    #[inline]
    fn drop(&mut self) {
        if !self.0.is_stale() {
            give_back(self.take());
        }
    }
}

#[cold]
fn give_back(entry: Entry) {
    with_runtime(entry.goroutine.runtime_id(), |r| r.adopt(entry));
}

impl fmt::Debug for Runnable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Runnable({})", self.id())
    }
}
