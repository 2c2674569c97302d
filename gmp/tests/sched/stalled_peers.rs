//! With no monitor, a G that never calls the runtime stalls its P. Another P takes over what
//! waits there, although that P never runs out of work of its own.

use gmp::chan::bounded;
use gmp::policy::{Go, Policy, Runnable, Spec};

use crate::common::fixtures::MILLISECOND;
use crate::common::{Count, builder_in, each_mode, join_all, until};

/// Keeps one P busy until `stop` counts, and counts `started` once it does.
type Traffic = fn(started: &Count, stop: &Count);

/// Leaves Gs on the caller's P, and returns how many. Each counts `ran`.
type Victims = fn(ran: &Count) -> usize;

fn in_runnext(ran: &Count) -> usize {
    gmp::spawn(ran.lend(Count::add));
    1
}

fn in_the_queue(ran: &Count) -> usize {
    (0..3).for_each(|_| drop(gmp::spawn(ran.lend(Count::add))));
    3
}

fn on_a_timer(ran: &Count) -> usize {
    let (asleep, falls_asleep) = bounded(1);
    gmp::spawn(ran.lend(move |ran| {
        asleep.send(()).unwrap();
        gmp::sleep(20 * MILLISECOND);
        ran.add();
    }));
    falls_asleep.recv().unwrap();
    1
}

/// The hog holds its P until its victims have run, so the test hangs if they are left there.
fn victims_run_under(policy: impl Policy<Runnable>, mode: gmp::Mode, traffic: Traffic) {
    let builder = builder_in(mode).policy(policy).procs(2).no_monitor();
    let runtime = builder.build().unwrap();
    runtime.run(move || {
        let (started, stop) = (Count::default(), Count::default());
        let for_traffic = started.clone();
        let traffic = gmp::spawn(stop.lend(move |stop| traffic(&for_traffic, stop)));
        // This G keeps its P meanwhile, so the traffic starts on the other.
        started.spin_until(1);
        for victims in [in_runnext as Victims, in_the_queue, on_a_timer] {
            let ran = Count::default();
            ran.spin_until(victims(&ran));
        }
        stop.add();
        traffic.join().unwrap();
    });
}

fn victims_run_beside(traffic: Traffic) {
    each_mode(|mode| {
        victims_run_under(Go::new(), mode, traffic);
        victims_run_under(Go::tuned(), mode, traffic);
        for preset in ["go", "tuned", "tokio", "lifo"] {
            println!("under {preset}");
            victims_run_under(preset.parse::<Spec>().unwrap().build(), mode, traffic);
        }
    });
}

fn keep_yielding(started: &Count, stop: &Count) {
    started.add();
    while stop.get() == 0 {
        gmp::yield_now();
    }
}

#[test]
fn a_p_whose_only_goroutine_yields_steals() {
    victims_run_beside(keep_yielding);
}

#[test]
fn a_p_whose_goroutines_yield_to_each_other_steals() {
    victims_run_beside(|started, stop| {
        join_all((0..3).map(|_| {
            let started = started.clone();
            gmp::spawn(stop.lend(move |stop| keep_yielding(&started, stop)))
        }));
    });
}

#[test]
fn a_p_whose_goroutines_wake_each_other_steals() {
    victims_run_beside(|started, stop| {
        let (ping, pinged) = bounded(0);
        gmp::spawn(move || pinged.iter().count());
        started.add();
        while stop.get() == 0 {
            ping.send(()).unwrap();
        }
    });
}

#[test]
fn the_timers_of_a_stalled_p_fire_under_a_policy_that_never_steals() {
    each_mode(|mode| {
        let policy = gmp::policy::GlobalFifo::new();
        let builder = builder_in(mode).policy(policy).procs(1).no_monitor();
        let runtime = builder.build().unwrap();
        let (started, woke) = (Count::default(), Count::default());
        let sleeper = runtime.spawn(woke.lend(|woke| {
            gmp::sleep(100 * MILLISECOND);
            woke.add();
        }));
        until(|| sleeper.state() == gmp::State::Waiting || sleeper.is_finished());
        let (for_hog, for_yielder) = (started.clone(), started.clone());
        let hog = runtime.spawn(woke.lend(move |woke| {
            for_hog.add();
            woke.spin_until(1);
        }));
        started.spin_until(1);
        // The second P comes late, so the sleeper's timer is on the hog's.
        runtime.set_procs(2).unwrap();
        runtime.run(woke.lend(move |woke| keep_yielding(&for_yielder, woke)));
        hog.join().unwrap();
    });
}
