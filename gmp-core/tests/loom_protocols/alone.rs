//! An M that runs alone keeps no G and no timer waiting for longer than the monitor's next round.
//!
//! In each model that M never comes back from its G, and the monitor finds it to have run too long.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::idle::NEVER;
use crate::miniature::{Call, NOW, Scheduler};
use crate::{fork, join_all, model_with_preemptions};

/// P 0 is held by a spinner that has just found a G, and one more G is to run.
fn with_a_spinner(procs: usize) -> Arc<Scheduler> {
    let scheduler = Scheduler::new(procs, 1);
    scheduler.occupy(0).release();
    scheduler.idle.start_spinning();
    scheduler
}

/// As `Machine::try_run_alone`.
fn run_alone(scheduler: &Scheduler, monitor: &Call) {
    let next_round = scheduler.idle.stop_spinning_alone(NOW);
    if scheduler.has_work(0) || next_round > scheduler.timer.load(Relaxed) {
        monitor.make();
    }
}

/// As `Scheduler::watch_alone`, in the last round before a long sleep.
fn round(scheduler: &Scheduler) {
    scheduler.idle.promise_round(NEVER);
    if let Some(since) = scheduler.idle.alone_since()
        && scheduler.idle.end_alone(since)
    {
        scheduler.idle.wake_any();
    }
}

/// A monitor that does `work` when it is woken, and sleeps for ever otherwise.
fn sleeping_monitor(
    scheduler: &Arc<Scheduler>,
    work: fn(&Scheduler),
) -> (Arc<Call>, loom::thread::JoinHandle<()>) {
    let call = Arc::new(Call::default());
    let woken = Arc::clone(&call);
    let thread = fork(scheduler, move |scheduler| {
        woken.answer();
        if !scheduler.is_over() {
            work(scheduler);
        }
    });
    (call, thread)
}

#[test]
fn a_timer_is_fired_though_the_promised_round_is_just_ending() {
    model_with_preemptions(2, || {
        let scheduler = with_a_spinner(2);
        scheduler.add_timer(NOW);
        scheduler.idle.promise_round(NOW);
        let (call, monitor) = sleeping_monitor(&scheduler, round);
        let promised = fork(&scheduler, round);
        run_alone(&scheduler, &call);
        scheduler.add_spawner().join().unwrap();
        call.make();
        join_all([monitor, promised]);
    });
}

#[test]
fn a_g_queued_as_an_m_begins_to_run_alone_is_run() {
    model_with_preemptions(2, || {
        let scheduler = with_a_spinner(2);
        let (call, monitor) = sleeping_monitor(&scheduler, round);
        let producer = fork(&scheduler, Scheduler::spawn);
        run_alone(&scheduler, &call);
        scheduler.add_spawner().join().unwrap();
        call.make();
        join_all([monitor, producer]);
    });
}

#[test]
fn a_g_queued_for_the_only_p_wakes_the_monitor_to_retake_it() {
    model_with_preemptions(2, || {
        let scheduler = with_a_spinner(1);
        let (call, monitor) = sleeping_monitor(&scheduler, |scheduler| scheduler.hand_off(0));
        let woken = Arc::clone(&call);
        let producer = fork(&scheduler, move |scheduler| {
            scheduler.global.push();
            scheduler.idle.wake(0);
            if scheduler.idle.alone_since().is_some() {
                woken.make();
            }
        });
        run_alone(&scheduler, &call);
        scheduler.add_spawner().join().unwrap();
        join_all([monitor, producer]);
    });
}

/// As `Machine::wake_peer_later`. The monitor makes no second round, since the mark is gone.
#[test]
fn a_g_that_the_m_queues_as_the_monitor_steps_in_is_run() {
    model_with_preemptions(3, || {
        let scheduler = with_a_spinner(2);
        scheduler.idle.stop_spinning_alone(NOW);
        let threads = [scheduler.add_spawner(), fork(&scheduler, round)];
        scheduler.global.push();
        if scheduler.idle.alone_since() != Some(NOW) {
            scheduler.idle.wake_any();
        }
        join_all(threads);
    });
}
