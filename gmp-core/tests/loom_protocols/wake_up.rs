//! No G and no timer is left waiting beside an idle P.

use crate::idle::Releaser;
use crate::miniature::{NOW, Scheduler};
use crate::{fork, join_all, model_with_preemptions, race};

#[test]
fn a_g_queued_while_the_last_m_gives_up_is_run() {
    for spinning in [false, true] {
        loom::model(move || {
            let scheduler = Scheduler::new(1, 1);
            let p = scheduler.occupy(0);
            if spinning {
                scheduler.idle.start_spinning();
            }
            let producer = fork(&scheduler, Scheduler::spawn);
            scheduler.schedule(0, p, spinning);
            producer.join().unwrap();
        });
    }
}

#[test]
fn a_spinner_that_finds_a_g_wakes_a_successor_for_the_next() {
    model_with_preemptions(3, || {
        let scheduler = Scheduler::new(2, 2);
        let machines = [scheduler.add_machine(), scheduler.add_machine()];
        scheduler.spawn();
        scheduler.spawn();
        join_all(machines);
    });
}

#[test]
fn a_burst_gets_a_new_thread_when_there_is_no_sleeper() {
    model_with_preemptions(3, || {
        let scheduler = Scheduler::new(2, 2);
        let machines = [scheduler.add_machine(), scheduler.add_spawner()];
        scheduler.spawn();
        scheduler.spawn();
        join_all(machines);
    });
}

#[test]
fn a_g_for_one_p_reaches_it_whoever_spins() {
    model_with_preemptions(3, || {
        let scheduler = Scheduler::new(2, 1);
        let p = scheduler.occupy(0);
        scheduler.idle.start_spinning();
        let producer = fork(&scheduler, |scheduler| {
            scheduler.pinned[1].push();
            scheduler.idle.wake(1);
        });
        let other = fork(&scheduler, |scheduler| {
            if let Some(id) = scheduler.idle.take(1) {
                scheduler.schedule(id, scheduler.acquire(id), false);
            }
        });
        scheduler.schedule(0, p, true);
        join_all([producer, other]);
    });
}

#[test]
fn a_p_taken_on_the_way_out_of_a_call_strands_no_g() {
    model_with_preemptions(3, || {
        let scheduler = Scheduler::new(2, 1);
        let p = scheduler.occupy(0);
        let producer = fork(&scheduler, Scheduler::spawn);
        let returning = fork(&scheduler, |scheduler| {
            if let Some(id) = scheduler.idle.take(0) {
                scheduler.acquire(id).unpin();
            }
        });
        scheduler.schedule(0, p, false);
        join_all([producer, returning]);
    });
}

#[test]
fn the_polling_m_never_sleeps_past_a_new_timer() {
    for later_timer in [None, Some(NOW + 1)] {
        loom::model(move || {
            let scheduler = Scheduler::new(2, 1);
            scheduler.occupy(0).unpin();
            later_timer.inspect(|&deadline| scheduler.add_timer(deadline));
            let poller = scheduler.add_machine();
            scheduler.add_timer(NOW);
            poller.join().unwrap();
        });
    }
}

#[test]
fn a_polling_m_that_leaves_for_a_g_is_replaced() {
    model_with_preemptions(3, || {
        let scheduler = Scheduler::new(2, 2);
        let machines = [scheduler.add_machine(), scheduler.add_spawner()];
        scheduler.spawn();
        scheduler.add_timer(NOW);
        join_all(machines);
    });
}

#[test]
fn a_p_that_is_handed_off_finds_an_m_for_a_new_g() {
    model_with_preemptions(4, || {
        let scheduler = Scheduler::new(1, 1);
        let p = scheduler.occupy(0);
        let threads = [scheduler.add_spawner(), fork(&scheduler, Scheduler::spawn)];
        p.release();
        scheduler.hand_off(0);
        join_all(threads);
    });
}

#[test]
fn a_p_that_is_handed_off_gets_a_polling_m_for_its_timer() {
    loom::model(|| {
        let scheduler = Scheduler::new(1, 1);
        let p = scheduler.occupy(0);
        let sleeper = scheduler.add_machine();
        scheduler.add_timer(NOW);
        p.release();
        scheduler.hand_off(0);
        sleeper.join().unwrap();
    });
}

#[test]
fn a_retaken_p_has_one_holder_and_its_g_is_run() {
    model_with_preemptions(4, || {
        let scheduler = Scheduler::new(1, 1);
        let p = scheduler.occupy(0);
        let (m, victim) = (p.1.clone(), p.1.clone());
        p.unpin();
        let spawner = scheduler.add_spawner();
        let monitor = fork(&scheduler, move |scheduler| {
            if victim.retake(&scheduler.statuses[0]) {
                scheduler.hand_off(0);
            }
        });
        // The G spawns another, on its P if it still has that, and ends.
        match scheduler.pin(&m) {
            Some(p) => {
                scheduler.pinned[0].push();
                p.unpin();
            }
            None => scheduler.spawn(),
        }
        match scheduler.pin(&m) {
            Some(p) => scheduler.schedule(0, p, false),
            None => scheduler.serve(false),
        }
        join_all([spawner, monitor]);
    });
}

#[test]
fn a_p_that_is_removed_while_it_is_handed_off_passes_on_its_g() {
    model_with_preemptions(3, || {
        let scheduler = Scheduler::new(2, 1);
        let p = scheduler.occupy(1);
        scheduler.pinned[1].push();
        let machine = scheduler.add_machine();
        let resizer = fork(&scheduler, |scheduler| scheduler.resize(1));
        p.release();
        scheduler.hand_off(1);
        join_all([machine, resizer]);
    });
}

#[test]
fn a_p_that_is_removed_as_it_goes_idle_is_not_left_for_the_taking() {
    loom::model(|| {
        let scheduler = Scheduler::new(2, 1);
        scheduler.occupy(0).unpin();
        scheduler.occupy(1).release();
        let releaser = Releaser {
            spinning: false,
            is_free: true,
        };
        let give_up = move |scheduler: &Scheduler| scheduler.idle.release(1, releaser, || false);
        race(&scheduler, give_up, |scheduler| scheduler.resize(1));
        // It is pending for an M, to be drained and set aside.
        assert_eq!(scheduler.idle.take(1), None);
        assert_eq!(scheduler.idle.spinners(), 1);
    });
}

#[test]
fn a_p_that_is_wanted_again_while_it_retires_comes_back() {
    model_with_preemptions(3, || {
        let scheduler = Scheduler::new(2, 1);
        scheduler.occupy(0).unpin();
        let machine = scheduler.add_machine();
        scheduler.resize(1);
        scheduler.spawn();
        scheduler.resize(2);
        machine.join().unwrap();
    });
}
