//! A G as a policy holds it.

use std::fmt;
use std::mem::ManuallyDrop;
use std::panic::Location;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::{GRef, Goroutine};
use crate::policy::{G, GroupInfo};
use crate::protocol::g_status::RunToken;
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

    /// Lets a policy look at a G that is not runnable. A shared reference gives it no right to run
    /// the G.
    #[inline(always)]
    pub(crate) fn look_at<R>(goroutine: &'static Goroutine, look: impl FnOnce(&Self) -> R) -> R {
        let token = RunToken::UNIQUE; // It is never stale.
        Self::look_at_ref(&GRef { goroutine, token }, look)
    }

    /// As `look_at`, for a runnable G that the caller keeps.
    #[inline(always)]
    pub(crate) fn look_at_ref<R>(g: &GRef, look: impl FnOnce(&Self) -> R) -> R {
        let (goroutine, token) = (g.goroutine, g.token);
        look(&ManuallyDrop::new(Self(GRef { goroutine, token })))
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
        let own = self.0.goroutine.priority();
        own.saturating_add(self.group().priority())
    }

    #[inline]
    fn group(&self) -> &GroupInfo {
        self.0.goroutine.group().info()
    }

    #[inline]
    fn value(&self) -> u64 {
        let extension = self.0.goroutine.extension();
        if extension.owner.load(Relaxed) != self.id() {
            return 0;
        }
        extension.value.load(Relaxed)
    }

    #[inline]
    fn set_value(&self, value: u64) {
        // The id is read first, so that a later G of this record never takes the value for its own.
        let (id, extension) = (self.id(), self.0.goroutine.extension());
        if !self.is_stale() {
            extension.value.store(value, Relaxed);
            extension.owner.store(id, Relaxed);
        }
    }

    #[inline]
    fn deadline(&self) -> Option<Instant> {
        self.0.goroutine.hints.deadline()
    }

    fn spawned_at(&self) -> Option<&'static Location<'static>> {
        self.0.goroutine.spawned_at()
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
