//! The live runtime wakes whom a policy's [`Wake`] names. No monitor makes up for a wrong choice.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::thread;

use gmp::chan::bounded;
use gmp::diag::{Inspector, Metrics, ProcessorState};
use gmp::policy::{G, M, P, Policy, Reason, Runnable, Wake};
use gmp::{GoroutineBuilder, Mode, Runtime};

use crate::common::fixtures::MILLISECOND;
use crate::common::{Count, builder_in, each_mode, until};

const PROCS: usize = 3;

/// A policy with no stealing, in which each P takes Gs from one queue only.
struct Routed {
    queues: [Mutex<VecDeque<Runnable>>; PROCS],
    /// The queue of a P. A G goes to the queue of the P that its priority names.
    queue_of: fn(usize) -> usize,
    wake_for: fn(usize) -> Wake,
}

impl Policy<Runnable> for Routed {
    type Local = ();
    type Remote = usize;

    fn add_processor(&self, id: usize) -> ((), usize) {
        ((), (self.queue_of)(id))
    }

    fn enqueue(&self, _: Option<&mut ()>, g: Runnable, _: Reason) -> Wake {
        let (queue_of, wake_for, p) = (self.queue_of, self.wake_for, g.priority() as usize);
        self.queues[queue_of(p)].lock().unwrap().push_back(g);
        wake_for(p)
    }

    fn next(
        &self,
        _: &mut (),
        p: &impl P<G = Runnable, Remote = usize>,
        _: &impl M,
    ) -> Option<Runnable> {
        self.queues[*p.remote(p.id())].lock().unwrap().pop_front()
    }

    fn has_work<'a>(&self, own: &usize, _: impl Iterator<Item = &'a usize>) -> bool {
        !self.queues[*own].lock().unwrap().is_empty()
    }

    fn evict(&self, _: &mut ()) -> Vec<Runnable> {
        Vec::new()
    }
}

fn runtime(mode: Mode, queue_of: fn(usize) -> usize, wake_for: fn(usize) -> Wake) -> Runtime {
    let policy = Routed {
        queues: Default::default(),
        queue_of,
        wake_for,
    };
    let builder = builder_in(mode).policy(policy).procs(PROCS).no_monitor();
    builder.build().unwrap()
}

/// Only the P that a G names can run it, so a wake-up of any other strands the G.
fn with_a_queue_for_each_p(mode: Mode) -> Runtime {
    runtime(mode, |p| p, Wake::Processor)
}

fn on(p: usize) -> GoroutineBuilder {
    GoroutineBuilder::new().priority(p as i32)
}

fn metrics() -> Metrics {
    Inspector::current().unwrap().metrics().unwrap()
}

fn busy_processors(metrics: &Metrics) -> usize {
    let states = metrics.processors.iter().map(|p| p.state);
    states.filter(|&it| it != ProcessorState::Idle).count()
}

fn is_settled(metrics: &Metrics, busy: usize) -> bool {
    busy_processors(metrics) == busy && metrics.spinners == 0
}

#[test]
fn a_plain_thread_wakes_the_p_that_the_policy_names() {
    each_mode(|mode| {
        let runtime = with_a_queue_for_each_p(mode);
        for p in [2, 0, 1, 1, 0, 2] {
            until(|| is_settled(&runtime.metrics(), 0));
            let slices = || runtime.metrics().processors[p].slices;
            let before = slices();
            on(p).spawn_on(&runtime, || ()).unwrap().join().unwrap();
            assert_eq!(slices(), before + 1);
        }
    });
}

#[test]
fn a_goroutine_that_keeps_its_p_wakes_the_p_that_the_policy_names() {
    each_mode(|mode| {
        with_a_queue_for_each_p(mode).run(|| {
            let ran = Count::default();
            for (earlier, p) in [2, 1, 1, 2].into_iter().enumerate() {
                while !is_settled(&metrics(), 1) {
                    thread::yield_now();
                }
                on(p).spawn(ran.lend(Count::add)).unwrap();
                ran.spin_until(earlier + 1);
            }
        });
    });
}

#[test]
fn a_wake_up_for_a_p_that_is_just_going_idle_is_not_lost() {
    each_mode(|mode| {
        let sum = with_a_queue_for_each_p(mode).run(|| {
            let (numbers, received) = bounded(0);
            let adder = on(2).spawn(move || received.iter().sum::<u32>());
            (1..=300).for_each(|number| numbers.send(number).unwrap());
            drop(numbers);
            adder.unwrap().join().unwrap()
        });
        assert_eq!(sum, 300 * 301 / 2);
    });
}

#[test]
fn a_wake_up_for_a_p_that_does_not_exist_goes_to_any() {
    each_mode(|mode| {
        let runtime = runtime(mode, |_| 0, |_| Wake::Processor(usize::MAX));
        until(|| is_settled(&runtime.metrics(), 0));
        assert_eq!(runtime.run(|| 6 * 7), 42);
    });
}

#[test]
fn nobody_is_woken_if_the_policy_says_so_and_the_own_p_runs_the_goroutine() {
    each_mode(|mode| {
        // `run` itself comes from a thread with no P, for which `Nobody` means `Any`.
        runtime(mode, |_| 0, |_| Wake::Nobody).run(|| {
            while !is_settled(&metrics(), 1) {
                thread::yield_now();
            }
            let (wake_ups, ran) = (metrics().counters.wake_ups, Count::default());
            let child = gmp::spawn(ran.lend(Count::add));
            // Any P would find the child, so this is time for one that was woken to show itself.
            thread::sleep(20 * MILLISECOND);
            let after = metrics();
            assert!(is_settled(&after, 1));
            assert_eq!((after.counters.wake_ups, ran.get()), (wake_ups, 0));
            child.join().unwrap();
        });
    });
}
