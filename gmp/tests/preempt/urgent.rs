//! The monitor's part in a policy's control of time, for hogs without checkpoints.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::Duration;

use gmp::monitor::{Config, RuntimeMonitor};
use gmp::policy::{G, M, P, Policy, Processors, Reason, Runnable, Start, Tracking, Wake};
use gmp::{GoroutineBuilder, JoinHandle, Runtime};

use crate::common::{Count, builder_in, each_mode, join_all, until};
use crate::{HOUR, MILLISECOND, hog, start_hogs, until_parked};

/// For one P. A G with a priority goes first and preempts, and each run gets the same slice.
struct Urgent {
    queue: Mutex<VecDeque<Runnable>>,
    slice: Option<Duration>,
}

impl Policy<Runnable> for Urgent {
    type Local = ();
    type Remote = ();

    fn add_processor(&self, _: usize) -> ((), ()) {
        ((), ())
    }

    fn enqueue(&self, _: Option<&mut ()>, g: Runnable, _: Reason) -> Wake {
        self.queue.lock().unwrap().push_back(g);
        Wake::Any
    }

    fn enqueue_with(
        &self,
        local: Option<&mut ()>,
        g: Runnable,
        reason: Reason,
        _: &impl Processors<G = Runnable>,
    ) -> Wake {
        if g.priority() == 0 {
            return self.enqueue(local, g, reason);
        }
        self.queue.lock().unwrap().push_front(g);
        Wake::Preempt(0)
    }

    fn next(&self, _: &mut (), _: &impl P<G = Runnable>, _: &impl M) -> Option<Runnable> {
        self.queue.lock().unwrap().pop_front()
    }

    fn has_work<'a>(&self, _: &(), _: impl Iterator<Item = &'a ()>) -> bool {
        !self.queue.lock().unwrap().is_empty()
    }

    fn evict(&self, _: &mut ()) -> Vec<Runnable> {
        Vec::new()
    }

    fn time_slice(&self) -> Duration {
        self.slice.map_or(HOUR, |slice| slice.min(MILLISECOND))
    }

    fn tracking(&self) -> Tracking {
        Tracking::Exact
    }

    fn running(&self, _: &mut (), _: &Runnable, _: Start) -> Option<Duration> {
        self.slice
    }

    fn preempts(&self) -> bool {
        true
    }
}

fn with_slices(slice: Option<Duration>, test: impl Fn(&Runtime)) {
    each_mode(|mode| {
        let queue = Mutex::default();
        let monitor = RuntimeMonitor::new(Config::default().self_wake(4 * MILLISECOND));
        let builder = builder_in(mode).policy(Urgent { queue, slice });
        test(&builder.monitor(monitor).procs(1).build().unwrap());
    });
}

fn spawn_urgent(runtime: &Runtime, work: impl FnOnce() + Send + 'static) -> JoinHandle<()> {
    let builder = GoroutineBuilder::new().priority(1);
    builder.spawn_on(runtime, work).unwrap()
}

#[test]
fn a_channel_a_timer_and_the_network_each_preempt_a_hog_whose_slice_never_ends() {
    with_slices(None, |runtime| {
        let socket = runtime.run(|| gmp::net::UdpSocket::bind("127.0.0.1:0").unwrap());
        let (address, (send, receive)) = (socket.local_addr().unwrap(), gmp::chan::bounded(1));
        let (stop, steps) = (Count::default(), Count::default());
        let hogs = start_hogs(runtime, 1, &stop, hog);
        let waits = move |steps: &Count| {
            receive.recv().unwrap();
            gmp::sleep(5 * MILLISECOND);
            steps.add();
            socket.recv_from(&mut [0]).unwrap();
        };
        let urgent = spawn_urgent(runtime, steps.lend(waits));
        until_parked(&urgent);
        send.send(()).unwrap();
        until(|| steps.get() == 1);
        until_parked(&urgent);
        let sender = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
        sender.send_to(&[1], address).unwrap();
        urgent.join().unwrap();
        stop.add();
        join_all(hogs);
    });
}

#[test]
fn the_slice_that_a_policy_gives_is_ended_even_for_a_lone_hog() {
    with_slices(Some(MILLISECOND), |runtime| {
        let stop = Count::default();
        let hogs = start_hogs(runtime, 1, &stop, hog);
        until(|| runtime.counters().suspensions >= 5);
        stop.add();
        join_all(hogs);
    });
}

#[test]
fn a_slice_far_longer_than_the_shortest_lasts_and_is_no_stall() {
    with_slices(Some(HOUR), |runtime| {
        let stop = Count::default();
        let mut hogs = start_hogs(runtime, 1, &stop, hog);
        hogs.push(spawn_urgent(runtime, stop.lend(hog)));
        until(|| runtime.counters().suspensions > 0);
        // A thread that woke itself would be suspended again. It does so if the monitor gets no core.
        until(|| {
            let before = runtime.counters();
            std::thread::sleep(30 * MILLISECOND);
            let after = runtime.counters();
            (after.asks, after.suspensions) == (before.asks, before.suspensions)
        });
        stop.add();
        join_all(hogs);
    });
}
