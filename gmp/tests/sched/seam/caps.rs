//! A policy can hold Gs back until a time. Meanwhile nothing spins, and nothing is lost.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use gmp::policy::{G, M, P, Policy, Reason, Runnable, Wake};
use gmp::{Builder, GoroutineBuilder, JoinHandle, Runtime};

use super::hog;
use crate::common::fixtures::{HOUR, MILLISECOND, counted};
use crate::common::{Count, alone, builder_in, each_mode, join_all, until};

/// Holds a G back for as many milliseconds as its priority, each time that it is queued after its
/// first run.
#[derive(Clone, Default)]
struct Delaying {
    queue: Arc<Mutex<VecDeque<(Instant, Runnable)>>>,
    is_closing: Count,
    searches: Count,
}

impl Delaying {
    fn is_due(&self, at: Instant) -> bool {
        at <= Instant::now() || self.is_closing.get() > 0
    }
}

impl Policy<Runnable> for Delaying {
    type Local = ();
    type Remote = ();

    fn add_processor(&self, _: usize) -> ((), ()) {
        ((), ())
    }

    fn enqueue(&self, _: Option<&mut ()>, g: Runnable, _: Reason) -> Wake {
        let delay = MILLISECOND * u32::from(g.has_started()) * g.priority().unsigned_abs();
        self.queue
            .lock()
            .unwrap()
            .push_back((Instant::now() + delay, g));
        Wake::Any
    }

    fn next(&self, _: &mut (), _: &impl P<G = Runnable>, _: &impl M) -> Option<Runnable> {
        self.searches.add();
        let mut queue = self.queue.lock().unwrap();
        let due = queue.iter().position(|&(at, _)| self.is_due(at))?;
        queue.remove(due).map(|(_, g)| g)
    }

    fn has_work<'a>(&self, _: &(), _: impl Iterator<Item = &'a ()>) -> bool {
        self.queue
            .lock()
            .unwrap()
            .iter()
            .any(|&(at, _)| self.is_due(at))
    }

    fn throttled_until<'a>(&self, _: &(), _: impl Iterator<Item = &'a ()>) -> Option<Instant> {
        self.queue.lock().unwrap().iter().map(|&(at, _)| at).min()
    }

    fn shutting_down(&self) {
        self.is_closing.add();
    }

    fn evict(&self, _: &mut ()) -> Vec<Runnable> {
        Vec::new()
    }
}

fn delaying(builder: Builder) -> (Runtime, Delaying) {
    let policy = Delaying::default();
    let builder = builder.no_monitor().policy(policy.clone());
    (builder.build().unwrap(), policy)
}

/// Spawns a goroutine that is held back for `delay` at each of its yields.
fn yielder(runtime: &Runtime, delay: Duration, yields: usize) -> JoinHandle<()> {
    let builder = GoroutineBuilder::new().priority(delay.as_millis() as i32);
    let work = move || (0..yields).for_each(|_| gmp::yield_now());
    builder.spawn_on(runtime, work).unwrap()
}

#[test]
fn a_held_goroutine_runs_at_its_time_and_no_p_spins_until_then() {
    each_mode(|mode| {
        for procs in [1, 3] {
            let (runtime, policy) = delaying(builder_in(mode).procs(procs));
            let start = Instant::now();
            yielder(&runtime, 30 * MILLISECOND, 1).join().unwrap();
            assert!(start.elapsed() >= 30 * MILLISECOND);
            assert!(policy.searches.get() < 100, "{:?}", policy.searches);
        }
    });
}

#[test]
fn no_alarm_is_lost_among_others_or_behind_a_later_one() {
    each_mode(|mode| {
        let (runtime, _) = delaying(builder_in(mode).procs(3));
        yielder(&runtime, HOUR, 1);
        join_all([1, 2, 3, 5].map(|millis| yielder(&runtime, millis * MILLISECOND, 20)));
    });
}

#[test]
fn an_idle_p_takes_a_held_goroutine_while_the_others_are_busy_or_removed() {
    each_mode(|mode| {
        let (runtime, _) = delaying(builder_in(mode).procs(4));
        let stop = Count::default();
        let held = yielder(&runtime, 10 * MILLISECOND, 3);
        let busy = runtime.spawn(stop.lend(hog));
        std::thread::sleep(2 * MILLISECOND);
        runtime.set_procs(2).unwrap();
        held.join().unwrap();
        stop.add();
        busy.join().unwrap();
    });
}

#[test]
fn shutdown_unwinds_a_held_goroutine_without_waiting_for_its_time() {
    each_mode(|mode| {
        let (runtime, policy) = delaying(builder_in(mode).procs(2).shutdown_grace(HOUR));
        let (started, drops) = (Count::default(), Count::default());
        let guard = counted(&drops);
        let work = started.lend(move |started| {
            let _guard = guard;
            started.add();
            gmp::yield_now();
        });
        let builder = GoroutineBuilder::new().priority(HOUR.as_millis() as i32);
        builder.spawn_on(&runtime, work).unwrap();
        until(|| started.get() == 1 && !policy.queue.lock().unwrap().is_empty());
        drop(runtime);
        assert_eq!(drops.get(), 1);
    });
}

#[test]
fn waiting_for_a_held_goroutine_is_no_deadlock() {
    // A deadlock is reported only in a process that has no thread of unknown purpose.
    alone(|| {
        let (runtime, _) = delaying(Builder::new().procs(2));
        runtime.run(|| {
            let held = GoroutineBuilder::new().priority(400).spawn(gmp::yield_now);
            held.unwrap().join().unwrap();
        });
    });
}
