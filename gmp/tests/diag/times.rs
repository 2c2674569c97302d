//! Where a goroutine's time is counted.
//!
//! A loaded machine adds to the time runnable, at any moment. So these tests bound that only from
//! below, and the others only by what load cannot change.

use std::thread;
use std::time::{Duration, Instant};

use gmp::chan::bounded;
use gmp::diag::{Diagnostics, Times, times};
use gmp::{Builder, Runtime, State};
use nix::time::{ClockId, clock_gettime};

use crate::common::{Count, each_setup, until};
use crate::{Hog, runtime};

const SPAN: Duration = Duration::from_millis(20);

fn accounted(builder: Builder) -> Builder {
    builder.diagnostics(Diagnostics::new().times(true))
}

fn with_one_p_and_no_monitor() -> Runtime {
    let builder = accounted(Builder::new()).procs(1).no_monitor();
    builder.build().unwrap()
}

/// The times of `work`, which must add up to what the clock says.
#[track_caller]
fn measure(work: impl FnOnce()) -> Times {
    let (outer, before, inner) = (Instant::now(), times().unwrap(), Instant::now());
    work();
    let (least, spent, most) = (inner.elapsed(), times().unwrap() - before, outer.elapsed());
    assert!((least..=most).contains(&spent.total()), "{spent}");
    spent
}

/// Uses this much CPU time, and calls nothing of gmp's.
fn compute(time: Duration) {
    let used = || Duration::from(clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).unwrap());
    let start = used();
    while used() - start < time {}
}

#[test]
fn computing_parking_and_blocking_each_count_in_their_own_field() {
    each_setup(|setup| {
        setup.build(|b| accounted(b).procs(2)).run(|| {
            let spent = measure(|| compute(SPAN));
            assert!(spent.running > SPAN / 2, "{spent}");
            assert_eq!(spent.waiting, Duration::ZERO);

            let spent = measure(|| gmp::sleep(SPAN));
            assert!(spent.waiting > spent.running + spent.blocked, "{spent}");

            let sleeps: [fn(); 3] = [
                || thread::sleep(SPAN),
                || gmp::syscall(|| thread::sleep(SPAN)),
                || gmp::blocking(|| _ = measure(|| thread::sleep(SPAN))),
            ];
            for spent in sleeps.map(measure) {
                assert!(spent.blocked > SPAN / 2, "{spent}");
                assert_eq!(spent.waiting, Duration::ZERO);
            }
        });
    });
}

#[test]
fn the_wait_before_the_first_run_counts_and_an_earlier_goroutine_does_not() {
    let runtime = with_one_p_and_no_monitor();
    runtime.run(|| {
        // This one leaves its stack, and the account in that, to the next.
        gmp::spawn(|| gmp::sleep(SPAN)).join().unwrap();
        let spawned = Instant::now();
        let child = gmp::spawn(|| times().unwrap());
        thread::sleep(SPAN);
        let spent = child.join().unwrap();
        assert!(spent.runnable >= SPAN, "{spent}");
        assert!(spent.total() < spawned.elapsed() + Duration::from_micros(2));
        assert_eq!(spent.waiting, Duration::ZERO);
    });
    let from_outside = runtime.run(|| times().unwrap());
    assert!(from_outside.runnable > Duration::ZERO);
}

#[test]
fn a_wait_ends_at_the_wake_up_and_the_rest_is_runnable() {
    with_one_p_and_no_monitor().run(|| {
        let (order, orders) = bounded(1);
        let clerk = gmp::spawn(move || measure(|| orders.recv().unwrap()));
        until(|| clerk.state() == State::Waiting);
        thread::sleep(SPAN);
        order.send(()).unwrap();
        thread::sleep(2 * SPAN);
        let spent = clerk.join().unwrap();
        assert!(spent.waiting >= SPAN, "{spent}");
        assert!(spent.runnable >= 2 * SPAN, "{spent}");
    });
}

#[test]
fn the_time_by_which_a_busy_p_makes_a_timer_late_is_runnable() {
    with_one_p_and_no_monitor().run(|| {
        gmp::spawn(|| thread::sleep(3 * SPAN));
        let spent = measure(|| gmp::sleep(SPAN));
        assert!(spent.waiting <= SPAN, "{spent}");
        assert!(spent.runnable >= 2 * SPAN, "{spent}");
    });
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "it needs suspension")]
fn the_time_suspended_is_runnable() {
    let runtime = accounted(Builder::new()).procs(1).build().unwrap();
    let _hogs = [Hog::on(&runtime), Hog::on(&runtime)];
    let stop = Count::default();
    let third = runtime.spawn(stop.lend(|stop| measure(|| while stop.get() == 0 {})));
    until(|| third.state() == State::Running);
    let before = runtime.metrics().counters.suspensions;
    until(|| runtime.metrics().counters.suspensions >= before + 12);
    stop.add();
    let spent = third.join().unwrap();
    assert!(spent.runnable > spent.running, "{spent}");
    assert!(spent.runnable > spent.blocked, "{spent}");
}

#[test]
#[cfg(target_os = "linux")]
fn the_wait_of_a_thread_for_a_cpu_is_runnable() {
    use nix::sched::{CpuSet, sched_getcpu, sched_setaffinity};
    use nix::unistd::Pid;

    if !std::fs::exists("/proc/thread-self/schedstat").unwrap() {
        return println!("skipped: this kernel does not tell");
    }
    let spent = with_one_p_and_no_monitor().run(|| {
        let mut one_cpu = CpuSet::new();
        one_cpu.set(sched_getcpu().unwrap()).unwrap();
        sched_setaffinity(Pid::from_raw(0), &one_cpu).unwrap();
        let stop = Count::default();
        // Each inherits that one CPU.
        let rivals = [(); 2].map(|()| thread::spawn(stop.lend(|stop| while stop.get() == 0 {})));
        // A thread that never sleeps has an easier case, since it cannot have been blocked.
        let spent = measure(|| (thread::sleep(Duration::from_micros(1)), compute(SPAN)).1);
        stop.add();
        rivals.into_iter().for_each(|rival| rival.join().unwrap());
        spent
    });
    assert!(spent.runnable > SPAN / 2, "{spent}");
    assert!(spent.runnable > spent.blocked, "{spent}");
}

#[test]
fn there_are_times_only_in_a_goroutine_while_the_accounting_is_on() {
    assert_eq!(times(), None);
    let runtime = runtime(1);
    let inspector = runtime.inspector();
    runtime.run(move || {
        for _ in 0..2 {
            assert_eq!(times(), None);
            inspector.measure_times(true);
            gmp::yield_now();
            assert_eq!(times().unwrap().waiting, Duration::ZERO);
            let earlier = times().unwrap();
            gmp::sleep(SPAN);
            assert_eq!(earlier - times().unwrap(), Times::default());
            inspector.measure_times(false);
        }
    });
    assert_eq!(runtime.metrics().latency.count(), 0);
}
