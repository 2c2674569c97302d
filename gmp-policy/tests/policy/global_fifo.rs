//! `global-fifo` against the fakes: as written by hand, and as put together from steps.

use gmp_core::policy::{Event, Policy, Reason};
use gmp_policy::GlobalFifo;

use crate::fakes::{FakeG, Rig, g};
use crate::text::spec;

macro_rules! in_both_forms {
    ($($test:ident),*) => {$(
        mod $test {
            use super::{GlobalFifo, Rig, spec};

            #[test]
            fn by_hand() {
                super::$test(Rig::new(GlobalFifo::new(), 3));
            }

            #[test]
            fn from_steps() {
                super::$test(Rig::new(spec("global-fifo").build(), 3));
            }
        }
    )*};
}

in_both_forms!(
    gs_run_in_order_of_arrival_wherever_they_come_from,
    a_due_timer_joins_the_back,
    an_empty_search_neither_spins_nor_probes,
    a_removed_p_holds_nothing,
    nothing_jumps_the_queue
);

fn gs_run_in_order_of_arrival_wherever_they_come_from(mut rig: Rig<impl Policy<FakeG>>) {
    use Reason::{Preempted, Spawned, Woken, Yielded};
    let places = [None, Some(0), Some(1), Some(2), None].into_iter().cycle();
    let reasons = [Spawned, Yielded, Woken, Preempted].into_iter().cycle();
    for ((id, place), reason) in (0..1000).zip(places).zip(reasons) {
        rig.enqueue(place, g(id), reason);
    }
    for id in 0..1000 {
        assert_eq!(rig.lengths(), (vec![0; 3], 1000 - id as usize));
        rig.tick = id;
        assert_eq!(rig.next(id as usize % 3), Some(id));
        assert_eq!(rig.trace.events, [Event::TookGlobal]);
    }
}

fn a_due_timer_joins_the_back(mut rig: Rig<impl Policy<FakeG>>) {
    rig.inject([1, 2]);
    rig.slots[0].due.replace(vec![3]);
    assert_eq!(rig.next(0), Some(1));
    assert_eq!(rig.drain(1), [2, 3]);
}

fn an_empty_search_neither_spins_nor_probes(mut rig: Rig<impl Policy<FakeG>>) {
    assert!(!rig.has_work(0));
    assert_eq!(rig.next(0), None);
    assert!(!rig.trace.spun && rig.trace.probed.is_empty() && rig.trace.events.is_empty());
}

fn a_removed_p_holds_nothing(mut rig: Rig<impl Policy<FakeG>>) {
    rig.spawn_on(2, [1]);
    assert_eq!(rig.evict(2), []);
    assert!(rig.has_work(0));
    assert_eq!(rig.drain(0), [1]);
}

fn nothing_jumps_the_queue(rig: Rig<impl Policy<FakeG>>) {
    let reasons = [Reason::Spawned, Reason::Woken, Reason::Timer, Reason::Io];
    assert!(!reasons.iter().any(|&why| rig.policy.uses_run_next(why)));
    assert!(!rig.policy.join_runs_child());
}
