//! A G as a policy holds it.

use std::fmt;
use std::mem::ManuallyDrop;
use std::time::Instant;

use super::GRef;
use crate::policy::G;
use crate::sched::with_scheduler;

/// The live runtime's [`G`]: the right to run a goroutine once.
pub struct Runnable(GRef);

impl Runnable {
    #[inline]
    pub(crate) fn new(g: GRef) -> Self {
        Self(g)
    }

    #[inline]
    pub(crate) fn into_ref(self) -> GRef {
        ManuallyDrop::new(self).take()
    }

    /// Copies the token, which may be unique, so `self` must not be used again.
    #[inline]
    fn take(&mut self) -> GRef {
        GRef {
            goroutine: self.0.goroutine,
            token: self.0.token,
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

/// A policy that drops a G does not lose it: the core keeps a queue of its own for those.
impl Drop for Runnable {
    #[inline]
    fn drop(&mut self) {
        if !self.0.is_stale() {
            give_back(self.take());
        }
    }
}

#[cold]
fn give_back(g: GRef) {
    with_scheduler(g.goroutine.runtime_id(), |scheduler| {
        scheduler.requeue_dropped(g)
    });
}

impl fmt::Debug for Runnable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Runnable({})", self.id())
    }
}
