//! A G that becomes runnable can take the P of a less urgent one.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use gmp::chan::bounded;
use gmp::monitor::{Activity, Worker};
use gmp::policy::{
    G, M, P, Policy, Processors, Reason, Runnable, Stop, StopReason, Tracking, Wake,
};
use gmp::{Builder, GoroutineBuilder, JoinHandle, Runtime, SchedGroup, State};

use super::{ByHand, hog};
use crate::common::fixtures::{HOUR, MILLISECOND, until_parked};
use crate::common::{Count, builder_in, each_mode, join_all, until};

/// Strict priorities, with slices that never end. So only preemption takes a P from a hog.
#[derive(Clone)]
struct Strict {
    queue: Arc<Mutex<Vec<Runnable>>>,
    /// The priority of each G that was preempted.
    preempted: Arc<Mutex<Vec<i32>>>,
    /// When it last queued a G, by its view's clock.
    queued_at: Arc<Mutex<Option<Instant>>>,
    /// Without tracking it sees no running G, and preempts P0 for any priority above 0.
    tracking: Tracking,
}

impl Policy<Runnable> for Strict {
    type Local = ();
    type Remote = ();

    fn add_processor(&self, _: usize) -> ((), ()) {
        ((), ())
    }

    fn enqueue(&self, _: Option<&mut ()>, g: Runnable, _: Reason) -> Wake {
        self.queue.lock().unwrap().insert(0, g);
        Wake::Any
    }

    fn enqueue_with(
        &self,
        local: Option<&mut ()>,
        g: Runnable,
        reason: Reason,
        ps: &impl Processors<G = Runnable>,
    ) -> Wake {
        assert_eq!(local.is_some(), ps.own().is_some());
        assert!(ps.coarse_now() <= ps.now());
        *self.queued_at.lock().unwrap() = Some(ps.now());
        let priority = g.priority();
        let wake = self.enqueue(local, g, reason);
        let each = (0..ps.count()).map(|p| (ps.running(p, G::priority).unwrap_or(0), p));
        match each.min() {
            Some((lowest, p)) if lowest < priority => Wake::Preempt(p),
            _ => wake,
        }
    }

    fn next(&self, _: &mut (), _: &impl P<G = Runnable>, _: &impl M) -> Option<Runnable> {
        let mut queue = self.queue.lock().unwrap();
        let most_urgent = (0..queue.len()).max_by_key(|&index| queue[index].priority())?;
        Some(queue.remove(most_urgent))
    }

    fn has_work<'a>(&self, _: &(), _: impl Iterator<Item = &'a ()>) -> bool {
        !self.queue.lock().unwrap().is_empty()
    }

    fn evict(&self, _: &mut ()) -> Vec<Runnable> {
        Vec::new()
    }

    fn time_slice(&self) -> Duration {
        HOUR
    }

    fn tracking(&self) -> Tracking {
        self.tracking
    }

    fn stopping(&self, _: &mut (), g: &Runnable, stop: Stop) {
        if stop.reason == StopReason::Preempted {
            self.preempted.lock().unwrap().push(g.priority());
        }
    }

    fn preempts(&self) -> bool {
        true
    }
}

fn strict(builder: Builder, tracking: Tracking) -> (Runtime, Strict) {
    let policy = Strict {
        queue: Arc::default(),
        preempted: Arc::default(),
        queued_at: Arc::default(),
        tracking,
    };
    (builder.policy(policy.clone()).build().unwrap(), policy)
}

fn spawn_at(
    runtime: &Runtime,
    priority: i32,
    work: impl FnOnce() + Send + 'static,
) -> JoinHandle<()> {
    let builder = GoroutineBuilder::new().priority(priority);
    builder.spawn_on(runtime, work).unwrap()
}

#[test]
fn a_hog_that_wakes_an_urgent_goroutine_gives_way_at_its_next_checkpoint() {
    each_mode(|mode| {
        for tracking in [Tracking::Sampled, Tracking::Off] {
            let (runtime, _) = strict(builder_in(mode).procs(1).no_monitor(), tracking);
            let ((sender, receiver), answers) = (bounded(1), Count::default());
            let answer = move |answers: &Count| receiver.iter().for_each(|()| _ = answers.add());
            let urgent = spawn_at(&runtime, 5, answers.lend(answer));
            until_parked(&urgent);
            runtime.run(move || {
                for round in 1..=100 {
                    sender.send(()).unwrap();
                    gmp::checkpoint();
                    assert_eq!(answers.get(), round);
                }
            });
        }
    });
}

#[test]
fn no_request_from_another_thread_is_lost_while_the_p_is_between_runs() {
    each_mode(|mode| {
        let (runtime, _) = strict(builder_in(mode).procs(1).no_monitor(), Tracking::Off);
        let (stop, answers) = (Count::default(), Count::default());
        let low = spawn_at(&runtime, 0, stop.lend(hog));
        // Each comes just as the last one ends, and the P is picking the hog again.
        for round in 1..=100 {
            spawn_at(&runtime, 5, answers.lend(|answers| _ = answers.add()));
            answers.spin_until(round);
        }
        stop.add();
        low.join().unwrap();
    });
}

#[test]
fn the_policy_sees_what_each_p_runs_and_preempts_the_least_urgent() {
    each_mode(|mode| {
        let (runtime, policy) = strict(builder_in(mode).procs(2).no_monitor(), Tracking::Sampled);
        let (stop, running) = (Count::default(), Count::default());
        let hogs = [(-1, 1), (-2, 2)].map(|(priority, count)| {
            let running_too = running.clone();
            let work = stop.lend(move |stop| (running_too.add(), hog(stop)).1);
            let g = spawn_at(&runtime, priority, work);
            running.spin_until(count);
            g
        });
        // The sum of the two priorities, 0, is above both hogs'.
        let (urgent, before) = (
            SchedGroup::new("urgent", 1).with_priority(3),
            Instant::now(),
        );
        let builder = GoroutineBuilder::new().priority(-3).sched_group(&urgent);
        builder.spawn_on(&runtime, || ()).unwrap().join().unwrap();
        assert_eq!(*policy.preempted.lock().unwrap(), [-2]);
        assert!(*policy.queued_at.lock().unwrap() >= Some(before));
        stop.add();
        join_all(hogs);
    });
}

#[test]
fn a_goroutine_that_lowers_its_own_priority_gives_way_at_once() {
    each_mode(|mode| {
        let (runtime, _) = strict(builder_in(mode).procs(1).no_monitor(), Tracking::Sampled);
        runtime.run(|| {
            assert!(gmp::set_priority(9));
            let child = gmp::spawn(gmp::current_priority);
            gmp::yield_now();
            assert!(!child.is_finished());
            gmp::set_priority(-1);
            assert!(child.is_finished());
            assert_eq!(child.join().unwrap(), Some(0));
        });
        assert!(!gmp::set_priority(1));
    });
}

#[test]
fn a_monitor_can_fire_a_timer_beside_a_hog_without_checkpoints_and_act_on_the_request() {
    each_mode(|mode| {
        let monitor = ByHand::default();
        let builder = builder_in(mode).procs(1).monitor(monitor.clone());
        let (runtime, policy) = strict(builder, Tracking::Sampled);
        let (watched, step) = (monitor.runtime(), Count::default());
        assert!(watched.preempts() && watched.next_timer().is_none());
        let urgent = step.lend(|step| {
            // The hog gets the P only once the timer is set.
            let hog = gmp::spawn(step.lend(|step| step.spin_until(step.add() + 2)));
            while step.get() == 0 {
                gmp::sleep(5 * MILLISECOND);
            }
            step.add();
            hog.join().unwrap();
        });
        let urgent = spawn_at(&runtime, 5, urgent);
        step.spin_until(1);
        let (worker, requests) = (monitor.busy_worker(), monitor.preempt_requests.get());
        assert!(!worker.is_preempt_requested() && watched.next_timer().is_some());
        until(|| watched.fire_timers().is_none());
        assert!(worker.is_preempt_requested());
        assert_eq!(monitor.preempt_requests.get(), requests + 1);
        assert!(worker.retake());
        urgent.join().unwrap();
        assert_eq!(policy.preempted.lock().unwrap().first(), Some(&0));
    });
}

/// Tells the core of so many blocks that it expects this run to block too.
fn note_many_blocks(worker: &Worker) {
    (0..20).for_each(|_| worker.note_blocked(false));
}

#[test]
fn a_request_stands_although_the_monitor_finds_the_goroutine_blocked() {
    each_mode(|mode| {
        let monitor = ByHand::default();
        let builder = builder_in(mode).procs(1).monitor(monitor.clone());
        let (runtime, _) = strict(builder, Tracking::Sampled);
        runtime.run(move || {
            let worker = monitor.busy_worker();
            let urgent = GoroutineBuilder::new().priority(5).spawn(|| ()).unwrap();
            assert!(worker.is_preempt_requested());
            // No retake follows, as when the thread wakes just in time to keep its P.
            note_many_blocks(&worker);
            gmp::checkpoint();
            assert!(urgent.is_finished());
        });
    });
}

#[test]
fn a_goroutine_that_is_expected_to_block_forgets_the_p_that_it_lost_in_a_call() {
    each_mode(|mode| {
        let (monitor, step) = (ByHand::default(), Count::default());
        let builder = builder_in(mode).procs(1).monitor(monitor.clone());
        let (runtime, _) = strict(builder, Tracking::Sampled);
        let taker = runtime.spawn(step.lend(|step| {
            gmp::syscall(|| step.spin_until(step.add() + 4));
            // It has taken the P back from the other's call.
            step.spin_until(step.add() + 3);
        }));
        step.spin_until(1);
        let loser = runtime.spawn(step.lend(|step| {
            step.spin_until(step.add() + 2);
            gmp::syscall(|| step.spin_until(step.add() + 2));
            step.spin_until(step.add() + 2);
        }));
        assert!(monitor.busy_worker().retake());
        step.spin_until(2);
        let worker = monitor.busy_worker();
        note_many_blocks(&worker);
        step.spin_until(step.add() + 4);
        let waiting = runtime.spawn(|| ());
        // An M that seems to have a P is never suspended.
        let (activity, seems_to_have_p) = (worker.activity(), worker.work_waits());
        step.add();
        join_all([taker, loser, waiting]);
        assert!(matches!(activity, Activity::ExpectedToBlock { .. }));
        assert!(!seems_to_have_p);
    });
}

#[test]
fn a_p_that_is_held_runs_nothing_until_its_hog_is_queued_or_the_monitor_gives_up() {
    each_mode(|mode| {
        for gives_up in [false, true] {
            let monitor = ByHand::default();
            let builder = builder_in(mode).procs(1).monitor(monitor.clone());
            let (runtime, _) = strict(builder, Tracking::Sampled);
            let (step, low_ran) = (Count::default(), Count::default());
            let seen = low_ran.clone();
            let high = step.lend(move |step| {
                step.spin_until(step.add() + 2);
                gmp::checkpoint();
                assert_eq!(seen.get(), usize::from(gives_up));
            });
            let high = spawn_at(&runtime, 10, high);
            step.spin_until(1);
            let low = spawn_at(&runtime, 0, low_ran.lend(|ran| _ = ran.add()));
            let worker = monitor.busy_worker();
            worker.ask_to_yield();
            assert!(worker.retake_and_withhold());
            assert_eq!(worker.activity(), Activity::Detached);
            std::thread::sleep(5 * MILLISECOND);
            assert_eq!((low.state(), low_ran.get()), (State::Runnable, 0));
            if gives_up {
                worker.hand_off_withheld();
                low_ran.spin_until(1);
            }
            step.add();
            join_all([high, low]);
        }
    });
}
