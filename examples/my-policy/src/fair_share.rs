use std::collections::{BTreeMap, VecDeque};
use std::sync::Mutex;
use std::time::Duration;

use gmp::policy::{G, GroupInfo, M, P, Policy, Reason, Start, Tracking, Wake};

/// The group with the least virtual time runs next. That is its CPU time over its weight.
pub struct FairShare<T>(Mutex<(u128, Groups<T>)>); // The number is the last pick's virtual time.
type Groups<T> = BTreeMap<usize, (u128, VecDeque<T>)>;

impl<T> Default for FairShare<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: G> Policy<T> for FairShare<T> {
    type Local = ();
    type Remote = ();

    fn add_processor(&self, _id: usize) -> ((), ()) {
        ((), ())
    }
    fn enqueue(&self, _: Option<&mut ()>, g: T, _: Reason) -> Wake {
        let (now, groups) = &mut *self.0.lock().unwrap();
        let (time, queue) = groups.entry(g.group().index()).or_default();
        *time = (*time).max(*now); // A group cannot save up the time in which it had no work.
        queue.push_back(g);
        Wake::Any
    }
    fn next(&self, _: &mut (), p: &impl P<G = T>, _: &impl M) -> Option<T> {
        p.fire_timers(p.id(), |g, reason| self.enqueue(None, g, reason));
        let (now, groups) = &mut *self.0.lock().unwrap();
        let waiting = groups.values_mut().filter(|(_, queue)| !queue.is_empty());
        let (time, queue) = waiting.min_by_key(|(time, _)| *time)?;
        *now = (*now).max(*time);
        queue.pop_front()
    }
    fn has_work<'a>(&self, _: &(), _: impl Iterator<Item = &'a ()>) -> bool {
        let (_, groups) = &*self.0.lock().unwrap();
        groups.values().any(|(_, queue)| !queue.is_empty())
    }
    fn evict(&self, _: &mut ()) -> Vec<T> {
        Vec::new()
    }
    fn tracking(&self) -> Tracking {
        Tracking::Sampled
    }
    fn running(&self, _: &mut (), _: &T, _: Start) -> Option<Duration> {
        Some(self.time_slice()) // A slice that is given here ends even for a hog that is alone.
    }
    fn charge(&self, _: &mut (), group: &GroupInfo, ran: Duration) {
        let (_, groups) = &mut *self.0.lock().unwrap();
        let (time, _) = groups.entry(group.index()).or_default();
        *time += ran.as_nanos() * 10_000 / u128::from(group.weight());
    }
}
