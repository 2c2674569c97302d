//! A policy is told truly why a goroutine lost its turn: it computed, or it blocked.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, mpsc};

use gmp::State;
use gmp::monitor::{Duty, Monitor, Watched, Worker};
use gmp::policy::{G, M, P, Policy, Reason, Runnable, Wake};

use crate::common::{Count, builder_in, each_mode, join_all, until};
use crate::monitors::Manual;
use crate::{MILLISECOND, burn, hog, start_hogs};

/// Each goroutine that was queued, and why.
#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<(u64, Reason)>>>);

impl Log {
    fn count(&self, wanted: Reason) -> usize {
        let log = self.0.lock().unwrap();
        log.iter().filter(|(_, reason)| *reason == wanted).count()
    }

    fn reasons_of(&self, wanted: u64) -> Vec<Reason> {
        let log = self.0.lock().unwrap();
        let own = log.iter().filter(|(id, _)| *id == wanted);
        own.map(|(_, reason)| *reason).collect()
    }
}

/// One FIFO queue.
struct Recording(Mutex<VecDeque<Runnable>>, Log);

impl Recording {
    fn to(log: &Log) -> Self {
        Self(Mutex::default(), log.clone())
    }
}

impl Policy<Runnable> for Recording {
    type Local = ();
    type Remote = ();

    fn add_processor(&self, _: usize) -> ((), ()) {
        ((), ())
    }

    fn enqueue(&self, _: Option<&mut ()>, g: Runnable, reason: Reason) -> Wake {
        self.1.0.lock().unwrap().push((g.id(), reason));
        self.0.lock().unwrap().push_back(g);
        Wake::Any
    }

    fn next(&self, _: &mut (), _: &impl P<G = Runnable>, _: &impl M) -> Option<Runnable> {
        self.0.lock().unwrap().pop_front()
    }

    fn has_work<'a>(&self, _: &(), _: impl Iterator<Item = &'a ()>) -> bool {
        !self.0.lock().unwrap().is_empty()
    }

    fn evict(&self, _: &mut ()) -> Vec<Runnable> {
        Vec::new()
    }
}

#[test]
fn goroutines_that_only_compute_come_back_as_preempted() {
    let hogs: [fn(&Count); 3] = [
        hog,
        |stop| {
            while stop.get() == 0 {
                gmp::checkpoint();
            }
        },
        // It answers, but too late to keep its P.
        |stop| {
            while stop.get() == 0 {
                burn(MILLISECOND);
                gmp::checkpoint();
            }
        },
    ];
    each_mode(|mode| {
        for hog in hogs {
            let (log, stop) = (Log::default(), Count::default());
            let builder = builder_in(mode).policy(Recording::to(&log));
            let runtime = builder.procs(1).build().unwrap();
            let hogs = start_hogs(&runtime, 2, &stop, hog);
            until(|| log.count(Reason::Preempted) + log.count(Reason::Syscall) >= 30);
            stop.add();
            join_all(hogs);
            // A thread that waits for a page really has blocked, so there is room for a few.
            let blocked = log.count(Reason::Syscall);
            assert!(blocked <= 3, "{blocked} of 30");
        }
    });
}

/// Leaves an announced call its P until the test retakes it.
struct Retaking(Manual);

impl Monitor for Retaking {
    fn start(&self, runtime: Watched) -> std::io::Result<()> {
        runtime.take_duty(Duty::RetakeSyscalls);
        Ok(())
    }

    fn attach(&self, worker: Worker) -> Box<dyn std::any::Any> {
        self.0.attach(worker)
    }

    fn wake(&self) {}

    fn stop(&self) {}
}

/// A goroutine does `stall`, which lasts as long as its argument. Meanwhile it loses its P to
/// another, after being asked to yield or not. It must then be queued for the `expected` reason.
fn assert_reason(asked: bool, stall: fn(&dyn Fn()), expected: Reason) {
    each_mode(|mode| {
        let (log, monitor, stop) = (Log::default(), Manual::default(), Count::default());
        let builder = builder_in(mode).monitor(Retaking(monitor.clone()));
        let builder = builder.policy(Recording::to(&log));
        let runtime = builder.procs(1).build().unwrap();
        let (stalls, has_stalled) = mpsc::channel();
        let (release, released) = mpsc::channel::<()>();
        let g = runtime.spawn(move || {
            let id = gmp::current_id().unwrap();
            stall(&|| _ = (stalls.send(id), released.recv()));
            gmp::checkpoint();
        });
        let id = has_stalled.recv().unwrap();
        let worker = monitor.running().unwrap();
        if asked {
            worker.ask_to_yield();
        }
        assert!(worker.retake());
        let hogs = start_hogs(&runtime, 1, &stop, hog);
        drop(release);
        until(|| g.state() == State::Runnable);
        stop.add();
        join_all(hogs.into_iter().chain([g]));
        assert_eq!(log.reasons_of(id), [Reason::Spawned, expected]);
    });
}

#[test]
fn a_goroutine_that_did_not_answer_in_time_comes_back_as_preempted() {
    assert_reason(true, |stall| stall(), Reason::Preempted);
}

#[test]
fn a_goroutine_that_blocked_within_its_slice_comes_back_from_a_syscall() {
    assert_reason(false, |stall| stall(), Reason::Syscall);
}

#[test]
fn an_announced_call_comes_back_from_a_syscall_even_if_its_slice_ran_out() {
    assert_reason(false, |stall| gmp::syscall(stall), Reason::Syscall);
    assert_reason(true, |stall| gmp::syscall(stall), Reason::Syscall);
}
