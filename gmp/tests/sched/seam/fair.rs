//! A fair-share policy fits in 60 lines of safe code, and no tenant gets round it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Mutex;
use std::time::Duration;

use gmp::policy::{G, GroupInfo, M, P, Policy, Reason, Tracking, Wake};
use gmp::{Builder, GoroutineBuilder, SchedGroup};

use super::{hog, spin};
use crate::common::fixtures::MILLISECOND;
use crate::common::{Count, join_all, until, watched};

/// Runs the group that has had the least time for its weight. Each has that time and a queue.
struct Fair<T>(Mutex<BTreeMap<u64, (Duration, VecDeque<T>)>>);

impl<T: G> Policy<T> for Fair<T> {
    type Local = ();
    type Remote = ();

    fn add_processor(&self, _: usize) -> ((), ()) {
        ((), ())
    }

    fn enqueue(&self, _: Option<&mut ()>, g: T, _: Reason) -> Wake {
        let mut groups = self.0.lock().unwrap();
        groups.entry(g.group().id()).or_default().1.push_back(g);
        Wake::Any
    }

    fn next(&self, _: &mut (), _: &impl P<G = T>, _: &impl M) -> Option<T> {
        let mut groups = self.0.lock().unwrap();
        let waiting = groups.values_mut().filter(|(_, queue)| !queue.is_empty());
        waiting.min_by_key(|(time, _)| *time)?.1.pop_front()
    }

    fn has_work<'a>(&self, _: &(), _: impl Iterator<Item = &'a ()>) -> bool {
        let groups = self.0.lock().unwrap();
        groups.values().any(|(_, queue)| !queue.is_empty())
    }

    fn evict(&self, _: &mut ()) -> Vec<T> {
        Vec::new()
    }

    fn time_slice(&self) -> Duration {
        MILLISECOND
    }

    fn tracking(&self) -> Tracking {
        Tracking::Sampled
    }

    fn charge(&self, _: &mut (), group: &GroupInfo, ran: Duration) {
        self.0.lock().unwrap().entry(group.id()).or_default().0 += ran / group.weight();
    }
}

/// The time of a group of weight 3 with two hogs, over that of one of weight 1 with eight `light`s.
fn share_beside(light: fn(&Count)) -> f64 {
    let builder = Builder::new().procs(1).policy(Fair(Mutex::default()));
    let runtime = builder.build().unwrap();
    let groups = [SchedGroup::new("light", 1), SchedGroup::new("heavy", 3)];
    let stop = Count::default();
    let tenant = |group, count, work: fn(&Count)| {
        let parent = move |stop: &Count| join_all((0..count).map(|_| gmp::spawn(stop.lend(work))));
        let builder = GoroutineBuilder::new().sched_group(group);
        builder.spawn_on(&runtime, stop.lend(parent)).unwrap()
    };
    let parents = [tenant(&groups[0], 8, light), tenant(&groups[1], 2, hog)];
    // The policy makes up for each long run later, so the shares converge however busy the machine.
    let mut share = 0.0;
    until(|| {
        let [light, heavy] = groups.each_ref().map(SchedGroup::cpu_time);
        share = heavy.div_duration_f64(light);
        let used = light + heavy;
        used > 200 * MILLISECOND && (share - 3.0).abs() < 0.15 || used > Duration::from_secs(10)
    });
    stop.add();
    join_all(parents);
    share
}

#[test]
fn groups_share_by_weight_however_their_goroutines_use_the_cpu() {
    let after_blocking = |stop: &Count| {
        while stop.get() == 0 {
            gmp::blocking(|| ());
            spin(2 * MILLISECOND);
        }
    };
    let without_checkpoints = |stop: &Count| while stop.get() == 0 {};
    let kinds: [(_, fn(&Count)); 3] = [
        ("checkpoints", hog),
        ("blocking", after_blocking),
        ("no checkpoints", without_checkpoints),
    ];
    for (kind, light) in kinds {
        let share = watched(kind, || share_beside(light));
        assert!((share - 3.0).abs() < 0.15, "{kind}: {share}");
    }
}
