//! The simplest policy, as a baseline.

use std::fmt;

use gmp_core::Runnable;
use gmp_core::policy::{Event, G, M, P, Policy, Reason, Wake};

use crate::global_queue::GlobalQueue;

/// One queue under one lock, as Go had before it had Ps.
///
/// Gs run strictly in the order in which they became runnable. Every switch
/// pays for that with the lock, and with a cold cache.
///
/// ```
/// let runtime = gmp_core::Builder::new(gmp_policy::GlobalFifo::new()).build()?;
/// assert_eq!(runtime.run(|| 6 * 7), 42);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct GlobalFifo<T = Runnable>(GlobalQueue<T>);

impl<T: G> GlobalFifo<T> {
    /// An empty queue.
    pub fn new() -> Self {
        Self(GlobalQueue::new())
    }

    fn push(&self, g: T) -> Wake {
        self.0.push(g);
        Wake::Any
    }
}

impl<T: G> Policy<T> for GlobalFifo<T> {
    type Local = ();
    type Remote = ();

    fn add_processor(&self, _id: usize) -> ((), ()) {
        ((), ())
    }

    fn enqueue(&self, _: Option<&mut ()>, g: T, _: Reason) -> Wake {
        self.push(g)
    }

    fn next(&self, _: &mut (), p: &impl P<G = T>, _: &impl M) -> Option<T> {
        p.fire_timers(p.id(), |g, _| self.push(g));
        self.0.pop().inspect(|_| p.note(Event::TookGlobal))
    }

    fn has_work<'a>(&self, _: &(), _: impl Iterator<Item = &'a ()>) -> bool {
        !self.0.is_empty()
    }

    fn evict(&self, _: &mut ()) -> Vec<T> {
        Vec::new()
    }

    fn name(&self) -> String {
        "global-fifo".to_owned()
    }

    fn global_len(&self) -> usize {
        self.0.len()
    }
}

impl<T: G> Default for GlobalFifo<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> fmt::Debug for GlobalFifo<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("GlobalFifo")
    }
}
