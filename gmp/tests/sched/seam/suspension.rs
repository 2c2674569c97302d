//! The run of a G whose thread is suspended is started by another M, which must keep it in order.

use std::sync::{Arc, Mutex, OnceLock};

use gmp::chan::bounded;
use gmp::monitor::Worker;
use gmp::policy::{G, Go, M, P, Policy, Reason, Runnable, Start, Stop, Tracking, Wake};
use gmp::{GoroutineBuilder, SchedGroup};

use super::{ByHand, spin};
use crate::common::fixtures::{MILLISECOND, until_parked};
use crate::common::{Count, builder_in, each_mode, until};

/// A goroutine that plays the part of the monitor's signal handler on its own thread.
#[derive(Clone, Default)]
struct Suspended(Arc<OnceLock<Worker>>);

impl Suspended {
    /// Gives up the caller's P, and stays suspended until `step` is counted.
    fn sleep_until(&self, monitor: &ByHand, step: &Count) -> &Worker {
        let worker = monitor.busy_worker();
        assert!(worker.retake());
        // SAFETY: as in a handler, nothing of the runtime is called until the suspension has ended.
        assert!(unsafe { worker.try_suspend() });
        let worker = self.0.get_or_init(|| worker);
        step.spin_until(1);
        worker
    }

    fn worker(&self) -> &Worker {
        until(|| self.0.get().is_some());
        self.0.get().unwrap()
    }
}

#[test]
fn a_thread_that_sleeps_through_the_first_use_of_a_group_times_its_runs_afterwards() {
    each_mode(|mode| {
        let (monitor, hog, resumed) = (ByHand::default(), Suspended::default(), Count::default());
        let builder = builder_in(mode).procs(1).monitor(monitor.clone());
        let runtime = builder.policy(Go::new()).build().unwrap();
        let (sender, receiver) = bounded(1);
        let hog_too = hog.clone();
        runtime.spawn(resumed.lend(move |resumed| {
            hog_too.sleep_until(&monitor, resumed);
            // The member follows by a direct switch.
            sender.send(()).unwrap();
        }));
        let (worker, group) = (hog.worker(), SchedGroup::new("first", 1));
        let work = move || receiver.recv().map(|()| spin(5 * MILLISECOND));
        let builder = GoroutineBuilder::new().sched_group(&group);
        let member = builder.spawn_on(&runtime, work).unwrap();
        until_parked(&member);
        worker.queue_suspended(move || _ = resumed.add());
        member.join().unwrap().unwrap();
        drop(runtime);
        assert!(group.cpu_time() >= 5 * MILLISECOND);
    });
}

/// Runs its one G on each of two Ps in turn. It is slow to start the second run, as a policy is that
/// waits for a lock of the suspended thread's.
#[derive(Clone, Default)]
struct Alternating {
    queued: Arc<Mutex<Option<(usize, Runnable)>>>,
    calls: Arc<Mutex<Vec<&'static str>>>,
    is_stalled: Count,
}

impl Alternating {
    /// Returns how many calls there have been.
    fn log(&self, call: &'static str) -> usize {
        let mut calls = self.calls.lock().unwrap();
        calls.push(call);
        calls.len()
    }
}

impl Policy<Runnable> for Alternating {
    type Local = ();
    /// The number of the P.
    type Remote = usize;

    fn add_processor(&self, id: usize) -> ((), usize) {
        ((), id)
    }

    fn enqueue(&self, _: Option<&mut ()>, g: Runnable, _: Reason) -> Wake {
        let other = g.last_processor().map_or(0, |last| 1 - last);
        *self.queued.lock().unwrap() = Some((other, g));
        Wake::Processor(other)
    }

    fn next(&self, _: &mut (), p: &impl P<G = Runnable>, _: &impl M) -> Option<Runnable> {
        let mut queued = self.queued.lock().unwrap();
        queued.take_if(|(id, _)| *id == p.id()).map(|(_, g)| g)
    }

    fn has_work<'a>(&self, own: &usize, _: impl Iterator<Item = &'a usize>) -> bool {
        matches!(&*self.queued.lock().unwrap(), Some((id, _)) if id == own)
    }

    fn evict(&self, _: &mut ()) -> Vec<Runnable> {
        Vec::new()
    }

    fn tracking(&self) -> Tracking {
        Tracking::Exact
    }

    fn running(&self, _: &mut (), _: &Runnable, _: Start) -> Option<std::time::Duration> {
        if self.log("running") > 1 {
            self.is_stalled.add();
            std::thread::sleep(20 * MILLISECOND);
        }
        None
    }

    fn stopping(&self, _: &mut (), _: &Runnable, _: Stop) {
        self.log("stopping");
    }

    fn ended(&self, _: &Runnable) {
        self.log("ended");
    }
}

#[test]
fn a_g_that_wakes_itself_just_as_another_p_picks_it_ends_only_after_that_run_has_stopped() {
    each_mode(|mode| {
        let (policy, monitor, hog) = (
            Alternating::default(),
            ByHand::default(),
            Suspended::default(),
        );
        let builder = builder_in(mode).procs(2).monitor(monitor.clone());
        let runtime = builder.policy(policy.clone()).build().unwrap();
        let (hog_too, resumed) = (hog.clone(), Count::default());
        let resumed_too = resumed.clone();
        runtime.spawn(policy.is_stalled.lend(move |is_stalled| {
            let worker = hog_too.sleep_until(&monitor, is_stalled);
            // SAFETY: `sleep_until` has suspended this thread.
            if !unsafe { worker.try_self_wake() } {
                resumed_too.spin_until(1);
            }
        }));
        hog.worker().queue_suspended(move || _ = resumed.add());
        until(|| policy.calls.lock().unwrap().len() == 5);
        let expected = ["running", "stopping", "running", "stopping", "ended"];
        assert_eq!(*policy.calls.lock().unwrap(), expected);
    });
}
