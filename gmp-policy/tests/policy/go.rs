//! Go's order against the fakes: as written by hand, and as put together from steps.

/// The tests. In them `go!(method(value), "key=value")` says one change in both forms.
macro_rules! suite {
    () => {
        use std::sync::Arc;
        use std::sync::atomic::Ordering::Relaxed;
        use std::time::Duration;

        use gmp_core::policy::{Event, Policy, Reason, Wake};

        use crate::fakes::{FakeG, Harness, g};

        fn harness(procs: usize) -> Harness<impl Policy<FakeG>> {
            Harness::new(go!(), procs)
        }

        #[test]
        fn the_order_is_run_next_local_global_network_peers() {
            let mut harness = harness(2);
            harness.spawn_on(1, [6]);
            harness.ready_sockets.replace(vec![5]);
            harness.inject([4]);
            harness.spawn_on(0, [2]);
            harness.core[0].due.replace(vec![3]);
            harness.core[0].next.set(Some(1));
            harness.core[1].next.set(Some(7));
            assert_eq!(harness.drain(0), [1, 2, 3, 4, 5, 6, 7]);
        }

        #[test]
        fn a_p_with_work_fires_its_timers_and_touches_nothing_else() {
            let mut harness = harness(2);
            harness.core[0].next.set(Some(1));
            harness.core[0].due.replace(vec![2, 3]);
            assert_eq!(harness.next(0), Some(1));
            assert_eq!(harness.lengths(), (vec![2, 0], 0));
            let trace = &harness.trace;
            assert!(trace.polls == 0 && trace.probed.is_empty() && !trace.spun);
        }

        #[test]
        fn one_global_g_goes_first_on_every_61st_tick() {
            fn turns(policy: impl Policy<FakeG>) -> Vec<u64> {
                let mut harness = Harness::new(policy, 1);
                harness.inject(100..110);
                let is_turn = |&tick: &u64| {
                    harness.tick = tick;
                    harness.core[0].next.set(Some(0));
                    let found = harness.next(0);
                    assert_eq!(harness.lengths().0, [0]);
                    found != Some(0)
                };
                (1..130).filter(is_turn).collect()
            }
            assert_eq!(turns(go!()), [61, 122]);
            assert_eq!(turns(go!(global_every(50), "global-every=50")), [50, 100]);
            assert_eq!(turns(go!(global_every(0), "global-every=never")), []);
        }

        #[test]
        fn a_turn_of_the_global_queue_that_run_next_took_is_made_up_for() {
            let mut harness = Harness::new(
                go!(
                    run_next_first(true),
                    "order=run-next+global-check+local+global-batch"
                ),
                1,
            );
            harness.inject(100..110);
            harness.spawn_on(0, 1..200);
            let is_turn = |&tick: &u64| {
                harness.tick = tick;
                harness.core[0].next.set((tick == 61).then_some(0));
                harness.next(0);
                harness.trace.events == [Event::TookGlobal]
            };
            assert_eq!(Vec::from_iter((1..130).filter(is_turn)), [62, 122]);
        }

        #[test]
        fn a_full_queue_sends_its_older_half_and_the_newcomer_to_the_global_one() {
            let mut harness = harness(1);
            harness.spawn_on(0, 0..256);
            assert_eq!(harness.lengths(), (vec![256], 0));
            harness.spawn_on(0, [256]);
            assert_eq!(harness.lengths(), (vec![128], 129));
            let expected = (128..256).chain(0..128).chain([256]);
            assert_eq!(harness.drain(0), Vec::from_iter(expected));

            let mut harness = Harness::new(go!(queue_size(4), "queue-size=4"), 1);
            harness.spawn_on(0, 0..5);
            assert_eq!(harness.lengths(), (vec![2], 3));
        }

        #[test]
        fn a_few_gs_that_have_started_stay_in_a_queue_that_spawns_fill() {
            let lengths_with = |woken| {
                let (mut harness, started) = (harness(1), true);
                for id in 0..woken {
                    harness.enqueue(Some(0), FakeG { started, ..g(id) }, Reason::Timer);
                }
                harness.spawn_on(0, woken..257);
                (harness.lengths(), harness.drain(0))
            };
            let order = (0..64).chain(128..256).chain(64..128).chain([256]);
            assert_eq!(lengths_with(64), ((vec![192], 65), order.collect()));
            assert_eq!(lengths_with(65).0, (vec![128], 129));
        }

        #[test]
        fn a_started_g_that_overflows_a_queue_of_spawns_goes_behind_those_that_stay() {
            let (mut harness, started) = (harness(1), true);
            harness.spawn_on(0, 0..256);
            harness.enqueue(Some(0), FakeG { started, ..g(256) }, Reason::Timer);
            assert_eq!(harness.drain(0), Vec::from_iter((128..=256).chain(0..128)));
        }

        #[test]
        fn a_batch_is_a_fair_share_and_128_at_most() {
            for (queued, procs, batch) in [(1, 1, 1), (10, 1, 10), (100, 4, 26), (999, 2, 128)] {
                let mut harness = harness(procs);
                harness.inject(0..queued as u64);
                assert_eq!(harness.next(0), Some(0));
                let (locals, global) = harness.lengths();
                assert_eq!((locals[0], global), (batch - 1, queued - batch));
                assert_eq!(harness.trace.events, [Event::TookGlobal]);
                // An M that was going to sleep may have missed the Gs on their way.
                assert_eq!(harness.trace.announced.contains(&Wake::Any), batch > 1);
            }
            let mut harness = Harness::new(go!(global_batch(3), "global-batch=3"), 1);
            harness.inject(0..10);
            harness.next(0);
            assert_eq!(harness.lengths(), (vec![2], 7));
        }

        #[test]
        fn a_thief_takes_the_older_half_and_no_g_is_lost() {
            for queued in 1..=256 {
                let mut harness = harness(2);
                harness.spawn_on(1, 0..queued as u64);
                assert_eq!(harness.next(0), Some(0));
                assert_eq!(harness.trace.events, [Event::Stole { from: 1 }]);
                let half = usize::div_ceil(queued, 2);
                assert_eq!(harness.lengths(), (vec![half - 1, queued - half], 0));
                assert_eq!(harness.drain(0), Vec::from_iter(1..queued as u64));
            }
        }

        #[test]
        fn a_thief_goes_round_four_times_in_the_order_that_it_is_given() {
            let mut harness = harness(4);
            assert_eq!(harness.next(1), None);
            assert_eq!(harness.trace.probed, [3, 2, 0].repeat(4));
            assert_eq!(harness.trace.events, [Event::StealFailed; 12]);

            let mut harness = Harness::new(go!(passes(2), "passes=2"), 4);
            assert_eq!(harness.next(1), None);
            assert_eq!(harness.trace.probed, [3, 2, 0].repeat(2));
        }

        #[test]
        fn only_the_last_pass_takes_a_peers_timers_and_then_its_run_next() {
            let mut harness = harness(3);
            harness.core[2].next.set(Some(3));
            harness.core[2].due.replace(vec![2]);
            harness.spawn_on(1, [1]);
            assert_eq!((harness.next(0), harness.trace.probed.len()), (Some(1), 2));
            assert_eq!((harness.next(0), harness.trace.probed.len()), (Some(2), 6));
            assert_eq!((harness.next(0), harness.trace.probed.len()), (Some(3), 7));
            assert_eq!(harness.trace.graces, [Duration::from_micros(3)]);

            let grace = Duration::from_micros(9);
            let mut harness = Harness::new(go!(steal_next(grace), "steal-next=9us"), 2);
            harness.next(0);
            assert_eq!(harness.trace.graces, [grace]);
        }

        #[test]
        fn spinners_are_limited_to_half_the_busy_ps() {
            fn steals(policy: impl Policy<FakeG>, others: usize, busy: usize) -> bool {
                let mut harness = Harness::new(policy, 16);
                (harness.other_spinners, harness.busy) = (others, busy);
                harness.spawn_on(1, [1]);
                let found = harness.next(0).is_some();
                assert_eq!(harness.trace.spun, found);
                assert_eq!(harness.trace.probed.is_empty(), !found);
                found
            }
            assert!(steals(go!(), 0, 1) && steals(go!(), 3, 8) && steals(go!(), 4, 9));
            assert!(!steals(go!(), 1, 2) && !steals(go!(), 4, 8));
            assert!(steals(go!(spin_limit(100), "spin-limit=100%"), 7, 8));
            assert!(!steals(go!(spin_limit(0), "spin-limit=0%"), 0, 8));
        }

        #[test]
        fn a_spinner_steals_whatever_the_limit() {
            let mut harness = harness(2);
            (harness.spinning, harness.other_spinners) = (true, 2);
            harness.spawn_on(1, [1]);
            assert_eq!(harness.next(0), Some(1));
        }

        #[test]
        fn a_g_that_gives_way_or_comes_from_outside_goes_to_the_global_queue() {
            use Reason::{Evicted, Io, Preempted, Spawned, Syscall, Timer, Woken, Yielded};
            let mut harness = harness(1);
            for reason in [Spawned, Woken, Io, Timer] {
                harness.enqueue(Some(0), g(0), reason);
            }
            assert_eq!(harness.lengths(), (vec![4], 0));
            for reason in [Yielded, Preempted] {
                harness.enqueue(Some(0), g(0), reason);
            }
            for reason in [Spawned, Woken, Io, Syscall, Evicted] {
                harness.enqueue(None, g(0), reason);
            }
            assert_eq!(harness.lengths(), (vec![4], 7));
        }

        #[test]
        fn a_local_yield_needs_another_g_to_get_behind() {
            let mut harness = Harness::new(go!(local_yield(true), "yielded=local"), 1);
            harness.enqueue(Some(0), g(3), Reason::Yielded);
            harness.spawn_on(0, [1]);
            harness.enqueue(Some(0), g(2), Reason::Yielded);
            assert_eq!(harness.lengths(), (vec![2], 1));
            assert_eq!(harness.drain(0), [1, 2, 3]);
        }

        #[test]
        fn work_is_left_while_any_queue_holds_a_g() {
            for place in [None, Some(0), Some(2)] {
                let mut harness = harness(3);
                assert!(!harness.has_work(0));
                harness.enqueue(place, g(1), Reason::Woken);
                assert!(harness.has_work(0));
                assert_eq!(harness.next(0), Some(1));
                assert!(!harness.has_work(0));
            }
        }

        #[test]
        fn a_removed_p_gives_up_its_own_gs_in_order() {
            let mut harness = harness(2);
            harness.spawn_on(1, 1..4);
            harness.spawn_on(0, [4]);
            harness.inject([5]);
            assert_eq!(harness.evict(1), [1, 2, 3]);
            assert_eq!(harness.lengths(), (vec![1, 0], 1));
        }

        #[test]
        fn a_sweep_drops_stale_entries_and_keeps_the_order() {
            let mut harness = harness(1);
            let stale = g(0).stale;
            for (id, place) in [Some(0), Some(0), None, None].into_iter().enumerate() {
                let mut joined = g(99);
                joined.stale = Arc::clone(&stale);
                harness.enqueue(place, g(id as u64), Reason::Spawned);
                harness.enqueue(place, joined, Reason::Spawned);
            }
            stale.store(true, Relaxed);
            assert_eq!(harness.policy.sweep(&mut harness.locals[0]), 4);
            assert_eq!(harness.drain(0), [0, 1, 2, 3]);
        }

        #[test]
        fn the_core_is_told_the_rules() {
            fn rules(policy: impl Policy<FakeG>) -> (Vec<Reason>, bool, u128) {
                use Reason::{Io, Preempted, Spawned, Timer, Woken, Yielded};
                let mut next = vec![Spawned, Woken, Yielded, Preempted, Io, Timer];
                next.retain(|&reason| policy.uses_run_next(reason));
                let slice = policy.time_slice().as_millis();
                (next, policy.join_runs_child(), slice)
            }
            let next = vec![Reason::Spawned, Reason::Woken, Reason::Timer];
            assert_eq!(rules(go!()), (next, true, 10));
            assert_eq!(rules(go!(run_next(false), "run-next=off")).0, []);
            assert!(!rules(go!(join_runs_child(false), "join=wait")).1);
            assert_eq!(
                rules(go!(time_slice(Duration::from_millis(2)), "slice=2ms")).2,
                2
            );
        }
    };
}

mod by_hand {
    macro_rules! go {
        ($($method:ident($value:expr), $text:literal)?) => {
            gmp_policy::Go::<FakeG>::new()$(.$method($value))?
        };
    }
    suite!();
}

mod from_steps {
    macro_rules! go {
        ($($method:ident($value:expr), $text:literal)?) => {
            crate::text::spec(concat!("go,", $($text)?)).build::<FakeG>()
        };
    }
    suite!();
}
