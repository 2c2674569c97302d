use std::collections::VecDeque;
use std::sync::Mutex;

use gmp::policy::{G, M, P, Policy, Reason, Wake};

/// Gs that come from a wait (lane 0) go before those that only compute (lane 1).
pub struct WaitersFirst<T>(Mutex<[VecDeque<T>; 2]>);

impl<T> Default for WaitersFirst<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: G> Policy<T> for WaitersFirst<T> {
    type Local = ();
    type Remote = ();

    fn add_processor(&self, _id: usize) -> ((), ()) {
        ((), ())
    }
    fn enqueue(&self, _: Option<&mut ()>, g: T, reason: Reason) -> Wake {
        let waited = matches!(reason, Reason::Woken | Reason::Timer | Reason::Io);
        self.0.lock().unwrap()[usize::from(!waited)].push_back(g);
        Wake::Any
    }
    fn next(&self, _: &mut (), p: &impl P<G = T>, _: &impl M) -> Option<T> {
        p.fire_timers(p.id(), |g, reason| self.enqueue(None, g, reason));
        let first = usize::from(p.tick() % 8 == 7); // Lane 1 must not starve.
        let mut lanes = self.0.lock().unwrap();
        let preferred = lanes[first].pop_front();
        preferred.or_else(|| lanes[1 - first].pop_front())
    }
    fn has_work<'a>(&self, _: &(), _: impl Iterator<Item = &'a ()>) -> bool {
        self.0.lock().unwrap().iter().any(|lane| !lane.is_empty())
    }
    fn evict(&self, _: &mut ()) -> Vec<T> {
        Vec::new()
    }
}
