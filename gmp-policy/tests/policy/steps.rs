//! What only a composed policy can do, against the fakes.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use gmp_core::policy::{G, P, Policy, Reason};
use gmp_policy::conformance::Conformance;
use gmp_policy::{Composed, CustomStep, Position, Search, SpecError, Step};

use crate::fakes::{FakeG, Harness, g};
use crate::text::spec;

fn harness(text: &str, procs: usize) -> Harness<Composed<FakeG>> {
    Harness::new(spec(text).build(), procs)
}

/// Puts one G in each place, and returns the step that finds it, by its id.
fn fill(harness: &mut Harness<impl Policy<FakeG>>) -> [Step; 5] {
    harness.core[0].next.set(Some(0));
    harness.spawn_on(0, [1]);
    harness.inject([2]);
    harness.spawn_on(1, [3]);
    harness.ready_sockets.replace(vec![4]);
    use Step::{GlobalBatch, Local, Netpoll, RunNext, Steal};
    [RunNext, Local, GlobalBatch, Steal, Netpoll]
}

#[test]
fn the_steps_are_tried_in_any_order_that_is_given() {
    let mut random = fastrand::Rng::with_seed(3);
    // Without netpoll, which runs whatever is first on the P once it has queued its Gs.
    let mut order = [Step::RunNext, Step::Local, Step::GlobalBatch, Step::Steal];
    for _ in 0..200 {
        random.shuffle(&mut order);
        let spec = spec("go,steal-next=never").with_order(order).unwrap();
        let mut harness = Harness::new(spec.build(), 2);
        let finders = fill(&mut harness);
        let found = harness.drain(0).into_iter().map(|id| finders[id as usize]);
        assert_eq!(Vec::from_iter(found), order);
    }
}

#[test]
fn a_step_that_is_dropped_is_not_tried_and_one_that_is_doubled_is_tried_twice() {
    let mut lean = harness("go,without=steal+netpoll+timers", 2);
    fill(&mut lean);
    lean.core[0].due.replace(vec![5]);
    assert_eq!(lean.drain(0), [0, 1, 2]);
    assert!(!lean.has_work(0) && lean.has_work(1));

    let mut eager = harness("go,order=netpoll+netpoll+local+global-batch+netpoll", 1);
    assert_eq!((eager.next(0), eager.trace.polls), (None, 3));
}

#[test]
fn a_lifo_queue_gives_its_holder_the_newest_and_a_thief_the_oldest() {
    let mut harness = harness("lifo,steal=one", 2);
    harness.spawn_on(0, 0..1000);
    assert_eq!(harness.next(1), Some(0));
    assert_eq!(harness.lengths(), (vec![999, 0], 0));
    assert_eq!(harness.drain(0), Vec::from_iter((1..1000).rev()));
}

#[test]
fn each_order_of_victims_meets_every_peer() {
    // The fake's own order is 4, 3, 1, 0.
    for (victims, probed) in [
        ("random", [4, 3, 1, 0]),
        ("ring", [4, 0, 1, 3]),
        ("neighbour", [3, 4, 0, 1]),
    ] {
        let mut harness = harness(&format!("go,passes=1,victims={victims}"), 5);
        assert_eq!(harness.next(2), None);
        assert_eq!(harness.trace.probed, probed, "{victims}");
    }
    let mut harness = harness("go,victims=longest", 4);
    harness.spawn_on(3, [1]);
    harness.spawn_on(2, [2, 3, 4]);
    harness.spawn_on(1, [5, 6]);
    assert_eq!(harness.next(0), Some(2));
}

#[test]
fn the_spin_limit_can_count_idle_ps_too() {
    for (text, steals) in [("go", false), ("go,spin-base=all", true)] {
        let mut harness = harness(text, 8);
        (harness.other_spinners, harness.busy) = (1, 2);
        harness.spawn_on(1, [1]);
        assert_eq!(harness.next(0).is_some(), steals, "{text}");
    }
}

#[test]
fn each_kind_of_g_goes_where_its_key_says() {
    use Reason::{Io, Preempted, Spawned, Timer, Woken, Yielded};
    for (key, reasons) in [
        ("spawned", &[Spawned][..]),
        ("woken", &[Woken, Timer, Io]),
        ("yielded", &[Yielded]),
        ("preempted", &[Preempted]),
    ] {
        for (place, global) in [("local", 0), ("global", reasons.len())] {
            let mut harness = harness(&format!("go,{key}={place}"), 1);
            let other = if key == "spawned" { Woken } else { Spawned };
            harness.enqueue(Some(0), g(0), other);
            for &reason in reasons {
                assert!(!harness.policy.uses_run_next(reason), "{key}={place}");
                harness.enqueue(Some(0), g(1), reason);
            }
            assert_eq!(harness.policy.global_len(), global, "{key}={place}");
        }
    }
}

#[test]
fn tokio_sends_a_g_that_has_had_its_streak_to_the_back() {
    let mut harness = harness("tokio", 1);
    assert_eq!(harness.policy.streak(), 3);
    harness.spawn_on(0, [1, 2]);
    harness.core[0].next.set(Some(3));
    assert_eq!(harness.drain(0), [1, 2, 3]);
}

#[test]
fn tokio_polls_on_every_61st_search_however_busy() {
    let mut harness = harness("tokio", 1);
    harness.spawn_on(0, 0..130);
    let polls = (2..=130).filter(|_| harness.next(0).is_some() && harness.trace.polls > 0);
    assert_eq!(Vec::from_iter(polls), [61, 122]);
}

#[test]
fn priority_runs_the_highest_first_and_equals_in_order() {
    let mut harness = harness("priority", 2);
    for (id, priority) in (0..).zip([0, i32::MIN, 5, 0, i32::MAX, 5]) {
        harness.enqueue(Some(1), FakeG { priority, ..g(id) }, Reason::Spawned);
    }
    assert_eq!(harness.drain(0), [4, 2, 5, 0, 3, 1]);
}

#[test]
fn deadline_runs_the_earliest_first_and_those_without_one_last() {
    let (mut harness, now) = (harness("deadline", 1), Instant::now());
    for (id, due) in (0..).zip([None, Some(9), Some(2), None, Some(5)]) {
        let deadline = due.map(|millis| now + Duration::from_millis(millis));
        harness.enqueue(None, FakeG { deadline, ..g(id) }, Reason::Spawned);
    }
    assert_eq!(harness.drain(0), [2, 4, 1, 0, 3]);
}

#[test]
fn ageing_gives_the_oldest_g_one_take_in_so_many() {
    let mut harness = harness("priority,ageing=3", 1);
    for (id, priority) in (0..).zip([0, 0, 1, 1, 1, 1, 1]) {
        harness.enqueue(None, FakeG { priority, ..g(id) }, Reason::Spawned);
    }
    assert_eq!(harness.drain(0), [2, 3, 0, 4, 5, 1, 6]);
}

/// Keeps the Gs of one priority.
struct Lane<T>(i32, Mutex<VecDeque<T>>);

fn lane<T>(priority: i32) -> Lane<T> {
    Lane(priority, Mutex::default())
}

impl<T: G> CustomStep<T> for Lane<T> {
    fn find(&self, _: &impl Search<T>) -> Option<T> {
        self.1.lock().unwrap().pop_front()
    }

    fn keep(&self, g: T, _: Reason) -> Option<T> {
        if g.priority() != self.0 {
            return Some(g);
        }
        self.1.lock().unwrap().push_back(g);
        None
    }

    fn kept(&self) -> usize {
        self.1.lock().unwrap().len()
    }
}

#[test]
fn a_step_of_ones_own_runs_where_it_is_put() {
    for (position, expected) in [
        (Position::First, [8, 0, 1, 2, 9, 4, 3]),
        (Position::Before(Step::Local), [0, 8, 1, 2, 9, 4, 3]),
        (Position::After(Step::Local), [0, 1, 8, 2, 9, 4, 3]),
        (Position::Last, [0, 1, 2, 9, 4, 3, 8]),
    ] {
        let policy = spec("go").build().insert(position, lane(8)).unwrap();
        let policy = policy.insert(Position::Before(Step::Netpoll), lane(9));
        let mut harness = Harness::new(policy.unwrap(), 2);
        for priority in [9, 8] {
            let urgent = FakeG {
                priority,
                ..g(priority as u64)
            };
            harness.enqueue(Some(1), urgent, Reason::Woken);
            assert!(harness.has_work(0));
        }
        fill(&mut harness);
        assert_eq!(harness.drain(0), expected, "{position:?}");
    }
}

#[test]
fn a_step_cannot_go_beside_one_that_is_not_there() {
    let policy = spec("global-fifo").build::<FakeG>();
    let error = policy.insert(Position::After(Step::Steal), lane(1));
    assert_eq!(error.unwrap_err(), SpecError::NoSuchStep(Step::Steal));
}

/// Steals from a peer that has far more than this P, without waiting to run dry.
struct Balance;

impl<T: G> CustomStep<T> for Balance {
    fn find(&self, search: &impl Search<T>) -> Option<T> {
        let (peer, own) = (search.p().peers().next()?, search.p().id());
        (search.local_len(peer) > 2 * search.local_len(own) + 2).then(|| search.steal_from(peer))?
    }
}

#[test]
fn a_step_of_ones_own_can_steal() {
    let policy = spec("go").build().insert(Position::First, Balance);
    let mut harness = Harness::new(policy.unwrap(), 2);
    harness.spawn_on(0, [100]);
    harness.spawn_on(1, 0..8);
    assert_eq!((harness.next(0), harness.trace.spun), (Some(0), true));
    assert_eq!((harness.next(0), harness.trace.spun), (Some(100), false));
}

#[test]
fn steps_of_ones_own_pass_the_kit() {
    let policy = || {
        let policy = spec("go").build().insert(Position::First, Balance).unwrap();
        policy.insert(Position::Last, lane(1)).unwrap()
    };
    Conformance::new(policy).cases(100).assert();
}
