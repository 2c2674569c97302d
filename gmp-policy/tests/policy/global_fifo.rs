//! `global-fifo` against the fakes: as written by hand, and as put together from steps.

use gmp_core::policy::{Event, Policy, Reason};
use gmp_policy::GlobalFifo;

use crate::fakes::{FakeG, Harness, g};
use crate::text::spec;

macro_rules! in_both_forms {
    ($($test:ident),*) => {$(
        mod $test {
            use super::{GlobalFifo, Harness, spec};

            #[test]
            fn by_hand() {
                super::$test(Harness::new(GlobalFifo::new(), 3));
            }

            #[test]
            fn from_steps() {
                super::$test(Harness::new(spec("global-fifo").build(), 3));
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

fn gs_run_in_order_of_arrival_wherever_they_come_from(mut harness: Harness<impl Policy<FakeG>>) {
    use Reason::{Preempted, Spawned, Woken, Yielded};
    let places = [None, Some(0), Some(1), Some(2), None].into_iter().cycle();
    let reasons = [Spawned, Yielded, Woken, Preempted].into_iter().cycle();
    for ((id, place), reason) in (0..1000).zip(places).zip(reasons) {
        harness.enqueue(place, g(id), reason);
    }
    for id in 0..1000 {
        assert_eq!(harness.lengths(), (vec![0; 3], 1000 - id as usize));
        harness.tick = id;
        assert_eq!(harness.next(id as usize % 3), Some(id));
        assert_eq!(harness.trace.events, [Event::TookGlobal]);
    }
}

fn a_due_timer_joins_the_back(mut harness: Harness<impl Policy<FakeG>>) {
    harness.inject([1, 2]);
    harness.core[0].due.replace(vec![3]);
    assert_eq!(harness.next(0), Some(1));
    assert_eq!(harness.drain(1), [2, 3]);
}

fn an_empty_search_neither_spins_nor_probes(mut harness: Harness<impl Policy<FakeG>>) {
    assert!(!harness.has_work(0));
    assert_eq!(harness.next(0), None);
    assert!(
        !harness.trace.spun && harness.trace.probed.is_empty() && harness.trace.events.is_empty()
    );
}

fn a_removed_p_holds_nothing(mut harness: Harness<impl Policy<FakeG>>) {
    harness.spawn_on(2, [1]);
    assert_eq!(harness.evict(2), []);
    assert!(harness.has_work(0));
    assert_eq!(harness.drain(0), [1]);
}

fn nothing_jumps_the_queue(harness: Harness<impl Policy<FakeG>>) {
    let reasons = [Reason::Spawned, Reason::Woken, Reason::Timer, Reason::Io];
    assert!(!reasons.iter().any(|&why| harness.policy.uses_run_next(why)));
    assert!(!harness.policy.join_runs_child());
}
