//! Spawn and join, from goroutines and from plain threads.

use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind, panic_any};
use std::sync::mpsc;
use std::thread;

use gmp::{GoroutineBuilder, SpawnError, State};

use crate::common::{Count, PolicyName, each_setup, everywhere, everywhere_on, join_all, until};
use crate::{MILLISECOND, counted, message, on_drop, until_parked};

#[test]
fn a_tree_of_goroutines_adds_up() {
    fn sum(from: u64, count: u64) -> u64 {
        if count == 1 {
            return from;
        }
        let part = count / 4;
        let children = (0..4).map(|i| gmp::spawn(move || sum(from + i * part, part)));
        join_all(children).into_iter().sum()
    }

    everywhere_on(3, || assert_eq!(sum(0, 256), 255 * 256 / 2));
}

#[test]
fn many_threads_spawn_and_join_at_once_and_ids_are_unique() {
    each_setup(|setup| {
        let runtime = setup.with_procs(2);
        let spawn_some = || {
            let family = || {
                [
                    gmp::current_id(),
                    gmp::spawn(gmp::current_id).join().unwrap(),
                ]
            };
            let handles = [(); 25].map(|()| runtime.spawn(family));
            let ids = handles.each_ref().map(|g| Some(g.id()));
            let families = join_all(handles);
            assert!(families.iter().map(|[parent, _]| parent).eq(&ids));
            families.concat()
        };
        let ids: HashSet<_> = thread::scope(|scope| {
            let threads = [(); 4].map(|()| scope.spawn(spawn_some));
            threads
                .into_iter()
                .flat_map(|t| t.join().unwrap())
                .collect()
        });
        assert_eq!(ids.len(), 4 * 25 * 2);
    });
}

#[test]
fn a_handle_can_be_joined_on_a_thread_or_in_another_runtime() {
    each_setup(|setup| {
        let (home, abroad) = (setup.with_procs(1), setup.with_procs(1));
        let child = || gmp::spawn(|| (gmp::sleep(MILLISECOND), 7).1);
        assert_eq!(home.run(child).join().unwrap(), 7);
        let g = home.run(child);
        assert_eq!(abroad.run(|| g.join().unwrap()), 7);
    });
}

#[test]
fn joining_another_runtime_s_goroutine_does_not_start_it_here() {
    each_setup(|setup| {
        let (home, abroad) = (setup.unmonitored(1), setup.unmonitored(1));
        let stage = Count::default();
        home.spawn(stage.lend(|stage| (stage.add(), stage.spin_until(2))));
        stage.spin_until(1);
        let unstarted = home.spawn(stage.lend(Count::get));
        let joiner = abroad.spawn(|| unstarted.join().unwrap());
        until_parked(&joiner);
        abroad.run(|| ());
        stage.add();
        assert_eq!(joiner.join().unwrap(), 2);
    });
}

#[test]
fn join_runs_an_unstarted_child_next_where_the_policy_allows() {
    each_setup(|setup| {
        let turn = setup.unmonitored(1).run(|| {
            let turns = Count::default();
            let [_, _, middle, _, _] = [(); 5].map(|()| gmp::spawn(turns.lend(Count::add)));
            middle.join().unwrap()
        });
        let expected = match setup.policy {
            PolicyName::GlobalFifo => 2,
            _ => 0,
        };
        assert_eq!(turn, expected);
    });
}

#[test]
fn a_panic_ends_its_goroutine_alone_and_reaches_join() {
    everywhere(|| {
        let drops = Count::default();
        let bystander = gmp::spawn(|| gmp::sleep(MILLISECOND));
        let guard = counted(&drops);
        let failed = gmp::spawn(move || {
            let _guard = guard;
            gmp::yield_now();
            panic_any(13_u8);
        });
        assert_eq!(failed.join().unwrap_err().downcast_ref(), Some(&13_u8));
        assert_eq!(drops.get(), 1);
        bystander.join().unwrap();
    });
}

#[test]
fn run_passes_a_panic_on_and_the_runtime_carries_on() {
    each_setup(|setup| {
        let runtime = setup.with_procs(1);
        let panic = catch_unwind(AssertUnwindSafe(|| runtime.run(|| panic!("on purpose"))));
        assert_eq!(message(&*panic.unwrap_err()), "on purpose");
        assert_eq!(runtime.run(|| 1), 1);
    });
}

#[test]
fn a_goroutine_that_waits_while_it_unwinds_is_the_only_one_panicking() {
    #[inline(never)]
    fn is_panicking() -> bool {
        thread::panicking()
    }

    fn watch(expected: bool) -> usize {
        let wrong = |_: &u32| (gmp::yield_now(), is_panicking() != expected).1;
        (0..20).filter(wrong).count()
    }

    everywhere(|| {
        let (report, reports) = mpsc::channel();
        let others = [(); 3].map(|()| gmp::spawn(|| watch(false)));
        let failed = gmp::spawn(move || {
            let _guard = on_drop(|| report.send(watch(true)).unwrap());
            panic_any(());
        });
        failed.join().unwrap_err();
        assert_eq!(reports.try_recv(), Ok(0));
        assert_eq!(join_all(others), [0; 3]);
    });
}

#[test]
fn a_detached_goroutine_runs_on_and_drops_its_own_result() {
    everywhere(|| {
        let drops = Count::default();
        let (release, released) = gmp::chan::bounded::<()>(0);
        let result = (counted(&drops), on_drop(|| panic_any(())));
        drop(gmp::spawn(move || (released.recv(), result)));
        assert_eq!(drops.get(), 0);
        drop(release);
        until(|| drops.get() == 1);
    });
}

#[test]
fn a_handle_tells_its_goroutine_s_name_and_state() {
    each_setup(|setup| {
        let runtime = setup.unmonitored(1);
        let stage = Count::default();
        let (release, released) = gmp::chan::bounded::<()>(0);
        let life = stage.lend(move |stage| {
            stage.spin_until(1);
            gmp::syscall(|| stage.spin_until(2));
            released.recv().unwrap_err();
        });
        let named = GoroutineBuilder::new().name("worker");
        let g = named.spawn_on(&runtime, life).unwrap();
        assert_eq!(g.name(), Some("worker"));
        until(|| g.state() == State::Running);
        assert_eq!(runtime.spawn(|| ()).state(), State::Runnable);
        stage.add();
        until(|| g.state() == State::Syscall);
        stage.add();
        until_parked(&g);
        assert!(!g.is_finished());
        drop(release);
        until(|| g.state() == State::Dead);
        assert!(g.is_finished());
    });
}

#[test]
fn spawning_outside_a_runtime_says_so() {
    let refused = GoroutineBuilder::new().spawn(|| ()).unwrap_err();
    assert_eq!(refused, SpawnError::NoRuntime);
    let panic = catch_unwind(|| gmp::spawn(|| ())).unwrap_err();
    assert!(message(&*panic).contains("no current gmp runtime"));
    assert!(!gmp::in_goroutine() && gmp::current_id().is_none());
}

#[test]
fn a_handle_reaches_its_runtime_until_that_is_gone() {
    each_setup(|setup| {
        let runtime = setup.with_procs(1);
        let handle = runtime.run(|| gmp::RuntimeHandle::current().unwrap());
        assert_eq!(handle, runtime.handle());
        assert_ne!(handle, setup.with_procs(1).handle());
        handle.set_procs(3).unwrap();
        assert_eq!((handle.procs(), runtime.procs()), (Some(3), 3));
        assert_eq!(handle.spawn(|| 7).unwrap().join().unwrap(), 7);
        drop(runtime);
        assert_eq!(
            handle.spawn(|| 7).unwrap_err(),
            gmp::SpawnError::RuntimeGone
        );
        assert_eq!(gmp::RuntimeHandle::current(), None);
    });
}
