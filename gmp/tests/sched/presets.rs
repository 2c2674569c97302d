//! What the presets that control time promise, on real threads.
//!
//! Where a test needs a preemption, the slice is an hour, so that nothing else lets it end.

use std::io::{Read, Write};
use std::time::{Duration, Instant};

use gmp::diag::{ProcessorInfo, ProcessorState};
use gmp::policy::{Deadline, Fair, Go, Mlfq, Priority, Spec};
use gmp::{Builder, GoroutineBuilder, JoinHandle, Runtime, SchedGroup};

use crate::common::{Count, join_all, until, watched};
use crate::{HOUR, MILLISECOND};

fn runtime(spec: &str, procs: usize) -> Runtime {
    let policy = spec.parse::<Spec>().unwrap().build();
    Builder::new().procs(procs).policy(policy).build().unwrap()
}

/// Goroutines that compute until they are dropped.
struct Hogs {
    stop: Count,
    started: Count,
    tasks: Vec<JoinHandle<()>>,
}

impl Hogs {
    fn start(runtime: &Runtime, how: &GoroutineBuilder, count: usize, checkpoints: bool) -> Self {
        let (stop, started) = (Count::default(), Count::default());
        let spawn = |_| {
            let (stop, started) = (stop.clone(), started.clone());
            let hog = move || {
                started.add();
                while stop.get() == 0 {
                    if checkpoints {
                        gmp::checkpoint();
                    }
                }
            };
            how.clone().spawn_on(runtime, hog).unwrap()
        };
        let tasks = (0..count).map(spawn).collect();
        Self {
            stop,
            started,
            tasks,
        }
    }

    /// One on each P.
    fn fill(runtime: &Runtime, checkpoints: bool) -> Self {
        let procs = runtime.procs();
        let hogs = Self::start(runtime, &GoroutineBuilder::new(), procs, checkpoints);
        until(|| hogs.started.get() == procs);
        hogs
    }

    fn of(runtime: &Runtime, group: &SchedGroup, count: usize, checkpoints: bool) -> Self {
        let how = GoroutineBuilder::new().sched_group(group);
        Self::start(runtime, &how, count, checkpoints)
    }
}

impl Drop for Hogs {
    fn drop(&mut self) {
        self.stop.add();
        join_all(self.tasks.drain(..));
    }
}

/// Starts a goroutine, and then a hog on each P. The goroutine must wake from a socket and from a
/// timer, and with `by_channel` from a channel too.
fn wakes_beside_hogs(runtime: &Runtime, how: GoroutineBuilder, by_channel: bool) {
    for checkpoints in [true, false] {
        let (send, receive) = gmp::chan::bounded(1);
        let (mut outside, mut inside) = gmp::net::UnixStream::pair().unwrap();
        let sleeper = move || {
            inside.read_exact(&mut [0]).unwrap();
            gmp::sleep(MILLISECOND);
            if by_channel {
                receive.recv().unwrap()
            }
        };
        let sleeper = how.clone().spawn_on(runtime, sleeper).unwrap();
        crate::until_parked(&sleeper);
        let _hogs = Hogs::fill(runtime, checkpoints);
        outside.write_all(&[0]).unwrap();
        if by_channel {
            std::thread::sleep(5 * MILLISECOND);
            send.send(()).unwrap();
        }
        watched("the sleeper", || sleeper.join().unwrap());
    }
}

#[test]
fn a_higher_priority_preempts_whatever_wakes_it() {
    for procs in [1, 2] {
        let builder = Builder::new().procs(procs);
        let runtime = builder.policy(Priority::new().time_slice(HOUR)).build();
        wakes_beside_hogs(&runtime.unwrap(), GoroutineBuilder::new().priority(1), true);
    }
}

#[test]
fn an_earlier_deadline_preempts_whatever_wakes_it() {
    let builder = Builder::new().procs(2);
    let runtime = builder.policy(Deadline::new().time_slice(HOUR)).build();
    let due = GoroutineBuilder::new().deadline(Instant::now() + HOUR);
    wakes_beside_hogs(&runtime.unwrap(), due, true);
}

#[test]
fn an_earlier_deadline_starts_however_many_hogs_are_suspended() {
    let runtime = runtime("deadline,slice=3600s", 1);
    let (stop, started, mut due) = (Count::default(), Count::default(), Instant::now() + HOUR);
    for count in 1..=12 {
        let (stop, begun) = (stop.clone(), started.clone());
        let hog = move || {
            begun.add();
            while stop.get() == 0 {}
        };
        due -= MILLISECOND;
        let how = GoroutineBuilder::new().deadline(due);
        how.spawn_on(&runtime, hog).unwrap();
        until(|| started.get() == count);
    }
    stop.add();
}

#[test]
fn a_group_of_a_higher_priority_preempts_whatever_wakes_it() {
    let builder = Builder::new().procs(2);
    let runtime = builder.policy(Fair::new().time_slice(HOUR)).build();
    let urgent = SchedGroup::new("urgent", 1).with_priority(1);
    let how = GoroutineBuilder::new().sched_group(&urgent);
    wakes_beside_hogs(&runtime.unwrap(), how, true);
}

#[test]
fn by_default_a_timer_or_a_socket_preempts_a_hog() {
    for procs in [1, 2] {
        let builder = Builder::new().procs(procs);
        let runtime = builder.policy(Go::tuned().time_slice(HOUR)).build();
        wakes_beside_hogs(&runtime.unwrap(), GoroutineBuilder::new(), false);
    }
}

#[test]
fn a_preempted_hog_does_not_wait_out_a_long_slice_behind_one_that_yields() {
    let runtime = runtime("tuned,slice=3600s", 1);
    let waiter = runtime.spawn(|| {
        let woke = Count::default();
        let hog = gmp::spawn(woke.lend(|woke| {
            while woke.get() == 0 {
                gmp::checkpoint();
            }
        }));
        gmp::sleep(5 * MILLISECOND);
        woke.add();
        while !hog.is_finished() {
            gmp::yield_now();
        }
    });
    watched("the waiter", || waiter.join().unwrap());
}

#[test]
fn without_preempt_or_under_go_a_sleeper_waits_for_the_hog() {
    for spec in ["go", "tuned,preempt=off", "priority,preempt=off"] {
        let runtime = runtime(&format!("{spec},slice=3600s"), 1);
        let (stop, woke) = (Count::default(), Count::default());
        let hog = stop.lend(|stop| {
            while stop.get() == 0 {
                gmp::checkpoint();
            }
        });
        let sleeper = woke.lend(|woke| {
            gmp::spawn(hog);
            gmp::set_priority(1);
            gmp::sleep(20 * MILLISECOND);
            woke.add();
        });
        let sleeper = runtime.spawn(sleeper);
        std::thread::sleep(50 * MILLISECOND);
        let woke_early = woke.get();
        stop.add();
        sleeper.join().unwrap();
        assert_eq!(woke_early, 0, "{spec}");
    }
}

#[test]
fn a_goroutine_that_wakes_a_more_urgent_one_gives_way_to_it() {
    let has_run = Count::default();
    let waker = has_run.lend(|has_run| {
        let (send, receive) = gmp::chan::bounded(1);
        let urgent = has_run.lend(move |has_run| receive.recv().map(|()| has_run.add()));
        GoroutineBuilder::new().priority(1).spawn(urgent).unwrap();
        gmp::yield_now();
        send.send(()).unwrap();
        gmp::checkpoint();
        has_run.get()
    });
    let builder = Builder::new().procs(1).no_monitor().policy(Priority::new());
    assert_eq!(builder.build().unwrap().run(waker), 1);
}

#[test]
fn equals_start_in_the_order_of_their_spawns() {
    for spec in ["priority", "deadline", "fair", "mlfq", "shinjuku"] {
        let order = runtime(&format!("{spec},slice=3600s"), 1).run(|| {
            let started = Count::default();
            let spawn = |_| gmp::spawn(started.lend(Count::add));
            let tasks = Vec::from_iter((0..5).map(spawn));
            gmp::yield_now();
            join_all(tasks)
        });
        assert!(order.is_sorted(), "{spec}: {order:?}");
    }
}

/// Waits until the groups have used `millis` more together, and returns the last one's part of that.
fn share_of_last(groups: [&SchedGroup; 2], millis: u32) -> f64 {
    let before = groups.map(SchedGroup::cpu_time);
    let used = || [0, 1].map(|index| groups[index].cpu_time().saturating_sub(before[index]));
    while used().iter().sum::<Duration>() < millis * MILLISECOND {
        std::thread::sleep(10 * MILLISECOND);
    }
    let [first, last] = used();
    last.div_duration_f64(first + last)
}

#[test]
fn fair_shares_go_by_weight_and_not_by_the_number_of_goroutines() {
    for (procs, checkpoints) in [(1, true), (2, true), (1, false), (2, false)] {
        let runtime = runtime("fair", procs);
        let (many, few) = (SchedGroup::new("many", 100), SchedGroup::new("few", 300));
        // A share is promised only to a group with a runnable goroutine. A hog that has lost its P is
        // none until it is suspended, which takes long on a busy machine, so `few` has some to spare.
        let _hogs = [(&many, 24), (&few, 6)]
            .map(|(group, count)| Hogs::of(&runtime, group, count, checkpoints));
        let share = watched("the hogs", || share_of_last([&many, &few], 600));
        // By their number it would be 0.2. The margin is for a machine that is busy.
        assert!((0.5..0.9).contains(&share), "{procs} Ps: {share}");
    }
}

#[test]
fn a_capped_group_leaves_the_ps_idle_and_still_gets_on() {
    for checkpoints in [true, false] {
        let runtime = runtime("fair", 2);
        let capped = SchedGroup::new("capped", 100).with_cap(0.1);
        let start = Instant::now();
        let _hogs = Hogs::of(&runtime, &capped, 3, checkpoints);
        // A run goes on past the cap for as long as the monitor waits for a core. The promise is that
        // the group pays for it before it runs again.
        let mut used = Duration::ZERO;
        until(|| {
            used = capped.cpu_time();
            let is_idle = |p: &ProcessorInfo| p.state == ProcessorState::Idle;
            used >= 60 * MILLISECOND && runtime.metrics().processors.iter().all(is_idle)
        });
        let at_rest = capped.cpu_time();
        until(|| capped.cpu_time() >= at_rest + 20 * MILLISECOND);
        // A tenth of two Ps pays for each millisecond with five.
        assert!(
            start.elapsed() > 3 * used,
            "{used:?} in {:?}",
            start.elapsed()
        );
    }
}

#[test]
fn a_cap_holds_for_a_lone_hog_that_runs_in_the_slice_of_its_joiner() {
    let runtime = runtime("fair", 1);
    let (capped, stop) = (SchedGroup::new("capped", 100), Count::default());
    let how = GoroutineBuilder::new().sched_group(&capped.with_cap(0.5));
    let hog = stop.lend(|stop| {
        while stop.get() == 0 {
            gmp::checkpoint();
        }
    });
    let joiner = runtime.spawn(move || how.spawn(hog).unwrap().join().unwrap());
    until(|| runtime.counters().asks >= 5);
    stop.add();
    joiner.join().unwrap();
}

#[test]
fn a_cap_that_is_set_on_a_lone_hog_holds_from_then_on() {
    let runtime = runtime("fair", 1);
    // This has the policy keep the time for caps from the start.
    let other = SchedGroup::new("other", 100).with_cap(1.0);
    drop(Hogs::of(&runtime, &other, 1, true));
    let group = SchedGroup::new("runaway", 100);
    let hog = || {
        loop {
            gmp::checkpoint();
        }
    };
    let how = GoroutineBuilder::new().sched_group(&group);
    how.spawn_on(&runtime, hog).unwrap();
    until(|| group.cpu_time() > 50 * MILLISECOND);
    let before = runtime.counters().asks;
    // It must be stopped, and run again. To pay for the time before the cap would take an hour.
    group.set_cap(Some(1e-6)).unwrap();
    until(|| runtime.counters().asks >= before + 2);
}

#[test]
fn shutdown_does_not_wait_for_a_cap() {
    let runtime = runtime("fair", 1);
    let capped = SchedGroup::new("capped", 100).with_cap(1e-9);
    let (started, drops) = (Count::default(), Count::default());
    let guard = crate::counted(&drops);
    let yielder = started.lend(move |started| {
        let _guard = guard;
        started.add();
        loop {
            gmp::yield_now();
        }
    });
    let how = GoroutineBuilder::new().sched_group(&capped);
    how.spawn_on(&runtime, yielder).unwrap();
    until(|| started.get() == 1);
    drop(runtime);
    assert_eq!(drops.get(), 1);
}

#[test]
fn under_mlfq_a_goroutine_that_has_computed_goes_behind_those_that_have_not() {
    let policy = Mlfq::new().time_slice(20 * MILLISECOND);
    let runtime = Builder::new().procs(1).no_monitor().policy(policy).build();
    let has_overtaken = runtime.unwrap().run(|| {
        let start = Instant::now();
        while start.elapsed() < 25 * MILLISECOND {}
        let yielder = gmp::spawn(|| (0..10).for_each(|_| gmp::yield_now()));
        gmp::yield_now();
        yielder.is_finished()
    });
    assert!(has_overtaken);
}

#[test]
fn hogs_and_goroutines_that_never_rest_both_get_on() {
    for spec in ["tuned", "fair", "mlfq", "shinjuku", "priority"] {
        let runtime = runtime(spec, 1);
        let stop = Count::default();
        let pair = stop.lend(|stop| {
            let (send, receive) = gmp::chan::bounded(0);
            gmp::spawn(move || receive.iter().count());
            while stop.get() == 0 {
                send.send(()).unwrap();
            }
        });
        let urgent = GoroutineBuilder::new().priority(1);
        let pair = urgent.spawn_on(&runtime, pair).unwrap();
        let hog = runtime.spawn(|| {
            // Each time that it sees the clock jump, it has been stopped and has got a P again.
            for _ in 0..3 {
                let mut last = Instant::now();
                while std::mem::replace(&mut last, Instant::now()).elapsed() < MILLISECOND / 10 {
                    gmp::checkpoint();
                }
            }
        });
        watched(spec, || hog.join().unwrap());
        stop.add();
        watched(spec, || pair.join().unwrap());
    }
}
