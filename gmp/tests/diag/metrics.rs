//! Each figure of a snapshot moves when what it counts happens.

use std::thread;
use std::time::{Duration, Instant};

use gmp::Builder;
use gmp::chan::bounded;
use gmp::diag::Inspector;

use crate::common::{each_setup, until};
use crate::{Hog, runtime};

#[test]
fn goroutines_queues_and_slots_are_counted() {
    let runtime = Builder::new().procs(1).no_monitor().build().unwrap();
    for _ in 0..3 {
        runtime.spawn(|| gmp::sleep(Duration::from_secs(3600)));
    }
    until(|| runtime.metrics().processors[0].timers == 3);
    let (last, metrics) = runtime.run(|| {
        let children = [(); 10].map(|()| gmp::spawn(|| {}));
        (
            children[9].id(),
            Inspector::current().unwrap().metrics().unwrap(),
        )
    });
    let (gs, p) = (metrics.goroutines, &metrics.processors[0]);
    assert_eq!(
        (gs.runnable, gs.running, gs.waiting, gs.total()),
        (10, 1, 3, 14)
    );
    assert_eq!(
        (p.queue, p.run_next, metrics.global_queue),
        (9, Some(last), 0)
    );
    assert!(p.slices >= 4 && metrics.slots >= 4, "{metrics:?}");
}

#[test]
fn hand_offs_and_steals_are_counted() {
    let runtime = Builder::new().procs(2).no_monitor().build().unwrap();
    runtime.run(|| (0..5).for_each(|_| gmp::blocking(|| {})));
    assert_eq!(runtime.metrics().counters.hand_offs, 5);
    runtime.run(|| {
        let child = gmp::spawn(|| {});
        while !child.is_finished() {
            thread::yield_now();
        }
    });
    let counters = runtime.metrics().counters;
    assert_eq!(
        (counters.steals, counters.asks, counters.retakes),
        (1, 0, 0)
    );
}

#[test]
fn each_step_of_preemption_is_counted() {
    let runtime = runtime(1);
    let _hogs = [Hog::on(&runtime), Hog::on(&runtime)];
    until(|| {
        let counters = runtime.metrics().counters;
        let has_suspended = counters.suspensions > 0 || cfg!(not(target_os = "linux"));
        counters.asks > 0 && counters.retakes > 0 && has_suspended
    });
    assert_eq!(runtime.metrics().counters.hand_offs, 0);
}

#[test]
fn latency_is_the_time_from_runnable_to_running() {
    const HELD_UP: Duration = Duration::from_millis(20);
    each_setup(|setup| {
        let runtime = setup.build(|builder| builder.procs(1).no_monitor());
        runtime.run(gmp::yield_now);
        assert_eq!(runtime.metrics().latency.quantile(0.5), None);

        let (start, (sender, receiver)) = (Instant::now(), bounded(1));
        runtime.inspector().measure_latency(true);
        let woken = runtime.spawn(move || receiver.recv().unwrap());
        until(|| runtime.metrics().goroutines.waiting == 1);
        runtime.run(move || {
            sender.send(()).unwrap();
            let spawned = gmp::spawn(|| {});
            thread::sleep(HELD_UP);
            drop(spawned);
        });
        woken.join().unwrap();
        until(|| runtime.metrics().goroutines.total() == 0);

        // Three spawns and one wake-up.
        let latency = runtime.metrics().latency;
        assert_eq!(latency.count(), 4);
        let long = latency.buckets().filter(|&(end, _)| end >= HELD_UP);
        assert!(
            long.map(|(_, count)| count).sum::<u64>() >= 2,
            "{latency:?}"
        );
        assert!((2 * HELD_UP..4 * start.elapsed()).contains(&latency.sum()));
        assert!(latency.quantile(1.0) >= Some(HELD_UP));

        runtime.inspector().measure_latency(false);
        runtime.run(gmp::yield_now);
        assert_eq!(runtime.metrics().latency, latency);
    });
}
