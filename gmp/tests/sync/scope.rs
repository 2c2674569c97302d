use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::{mem, thread};

use gmp::chan::bounded;
use gmp::{Aborted, Builder, GoroutineBuilder, Mode, Scope, ScopedJoinHandle, SpawnError, scope};

use crate::common::{PATIENCE, alone, each_setup, everywhere, explored, until};
use crate::{CountsDrop, SHORT, aborted, leak, panic_of, park_for_ever, parked};

#[test]
fn children_and_grandchildren_borrow_and_are_joined() {
    everywhere(|| {
        let mut rows = [[0; 4]; 4];
        let first = scope(|scope| {
            for row in &mut rows {
                scope.spawn(move || {
                    for cell in row {
                        scope.spawn(move || {
                            gmp::sleep(SHORT);
                            *cell = 1;
                        });
                    }
                });
            }
            scope.spawn(|| "a result").join().unwrap()
        });
        assert_eq!((rows, first), ([[1; 4]; 4], "a result"));
    });
}

#[test]
fn a_sibling_can_join_after_the_body_has_returned() {
    explored(|| {
        let mut seen = None;
        scope(|scope| {
            let (seen, first) = (&mut seen, scope.spawn(gmp::current_id));
            scope.spawn(move || {
                until(|| first.is_finished());
                gmp::sleep(SHORT);
                *seen = Some(Some(first.id()) == first.join().unwrap());
            });
        });
        assert_eq!(seen, Some(true));
    });
}

#[test]
fn a_panicking_parent_waits_and_keeps_its_payload() {
    explored(|| {
        let finished = AtomicBool::new(false);
        let message = panic_of(|| {
            scope(|scope| {
                let (_alive, parent) = bounded::<()>(0);
                let finished = &finished;
                scope.spawn(move || {
                    parent.recv().unwrap_err();
                    gmp::sleep(SHORT);
                    finished.store(true, SeqCst);
                    panic!("the child");
                });
                panic!("the parent");
            })
        });
        assert_eq!((&*message, finished.into_inner()), ("the parent", true));
    });
}

#[test]
fn only_a_panic_that_nobody_joined_fails_the_scope() {
    everywhere(|| {
        scope(|scope| scope.spawn(|| panic!("joined")).join().unwrap_err());
        for forget in [false, true] {
            let message = panic_of(|| {
                scope(|scope| {
                    let child = scope.spawn(|| panic!("not joined"));
                    until(|| child.is_finished());
                    mem::forget(forget.then_some(child));
                    // Enough to have it swept from the list.
                    (0..70).for_each(|_| scope.spawn(|| ()).join().unwrap());
                })
            });
            assert_eq!(message, "a scoped goroutine panicked");
        }
    });
}

#[test]
fn results_are_dropped_within_the_scope_even_if_their_handles_are_not() {
    everywhere(|| {
        let drops = AtomicUsize::new(0);
        scope(|scope| {
            drop(scope.spawn(|| CountsDrop(&drops)));
            until(|| drops.load(SeqCst) == 1);
            for _ in 0..70 {
                mem::forget(scope.spawn(|| CountsDrop(&drops)));
            }
        });
        assert_eq!(drops.into_inner(), 71);
    });
}

#[test]
fn the_destructor_of_a_forgotten_result_may_spawn_join_and_panic() {
    struct Unruly<'scope, 'env> {
        scope: &'scope Scope<'scope, 'env>,
        younger: Option<ScopedJoinHandle<'scope, ()>>,
        drops: &'env AtomicUsize,
    }

    impl Drop for Unruly<'_, '_> {
        fn drop(&mut self) {
            let drops = self.drops;
            mem::forget(self.scope.spawn(move || {
                gmp::sleep(SHORT);
                CountsDrop(drops)
            }));
            assert!(self.younger.take().unwrap().join().is_err());
            panic!("a destructor");
        }
    }

    everywhere(|| {
        let drops = &AtomicUsize::new(0);
        let message = panic_of(|| {
            scope(|scope| {
                let (send, younger) = bounded(1);
                mem::forget(scope.spawn(move || Unruly {
                    scope,
                    younger: younger.recv().ok(),
                    drops,
                }));
                send.send(scope.spawn(|| ())).unwrap();
            })
        });
        assert_eq!((&*message, drops.load(SeqCst)), ("a destructor", 1));
    });
}

#[test]
fn finished_children_do_not_pile_up() {
    gmp::run(|| {
        let drops = leak(AtomicUsize::new(0));
        // A payload stays with its goroutine until the scope lets go of that.
        let fail = || std::panic::resume_unwind(Box::new(CountsDrop(drops)));
        let message = panic_of(|| {
            scope(|scope| {
                for _ in 0..500 {
                    let child: ScopedJoinHandle<()> = scope.spawn(fail);
                    while !child.is_finished() {
                        gmp::yield_now();
                    }
                }
                assert!(drops.load(SeqCst) > 450);
            })
        });
        assert_eq!(message, "a scoped goroutine panicked");
    });
}

#[test]
fn a_refused_spawn_leaves_the_scope_whole() {
    let refused = scope(|scope| scope.spawn_with(GoroutineBuilder::new(), || ()).err());
    assert_eq!(refused, Some(SpawnError::NoRuntime));
    let message = panic_of(|| scope(|scope| drop(scope.spawn(|| ()))));
    assert_eq!(message, SpawnError::NoRuntime.to_string());

    let tiny = GoroutineBuilder::new().stack_size(1);
    let refused = gmp::run(|| scope(|scope| scope.spawn_with(tiny, || ()).err()));
    assert_eq!(refused, Some(SpawnError::StackSize(1)));
}

#[test]
fn a_child_that_cannot_start_fails_the_scope_and_names_the_limit() {
    let builder = Builder::new().mode(Mode::Threads).procs(1).max_threads(2);
    let runtime = builder.build().unwrap();
    let message = runtime.run(|| panic_of(|| scope(|scope| drop(scope.spawn(|| ())))));
    assert!(message.contains("max_threads"), "{message}");
}

#[test]
fn shutdown_unwinds_the_children_before_the_frame_that_they_borrow() {
    struct Frame(AtomicUsize, &'static AtomicUsize);

    impl Drop for Frame {
        fn drop(&mut self) {
            self.1.store(self.0.load(SeqCst), SeqCst);
        }
    }

    let bodies: [fn(ScopedJoinHandle<()>); 3] = [
        |child| drop(child),
        |child| drop(child.join()),
        |_child| park_for_ever(),
    ];
    each_setup(|setup| {
        let runtime = setup.build(|builder| builder.procs(2).shutdown_grace(PATIENCE));
        let parents = bodies.map(|body| {
            let dropped_first = leak(AtomicUsize::new(0));
            let parent = runtime.spawn(move || {
                let frame = Frame(AtomicUsize::new(0), dropped_first);
                scope(|scope| {
                    let children = [(); 3].map(|()| {
                        let held = CountsDrop(&frame.0);
                        scope.spawn(move || (park_for_ever(), drop(held)).0)
                    });
                    children.into_iter().for_each(body);
                });
            });
            (parked(parent), dropped_first)
        });
        assert_eq!(runtime.shutdown(), Some(0));
        for (parent, dropped_first) in parents {
            assert_eq!(aborted(parent), Aborted::Shutdown);
            assert_eq!(dropped_first.load(SeqCst), 3);
        }
    });
}

#[test]
fn a_scope_whose_child_never_ran_does_not_return() {
    each_setup(|setup| {
        let runtime = setup.build(|builder| builder.procs(2).shutdown_grace(PATIENCE));
        let started = leak(AtomicBool::new(false));
        let parent = runtime.spawn(|| {
            loop {
                let mut ran = false;
                scope(|scope| drop(scope.spawn(|| ran = true)));
                assert!(ran);
                started.store(true, SeqCst);
            }
        });
        until(|| started.load(SeqCst));
        assert_eq!(runtime.shutdown(), Some(0));
        assert_eq!(aborted::<()>(parent), Aborted::Shutdown);
    });
}

#[test]
fn a_plain_thread_hears_that_its_childs_runtime_shut_down() {
    each_setup(|setup| {
        let runtime = setup.build(|builder| builder.procs(1).shutdown_grace(PATIENCE));
        let message = panic_of(|| {
            scope(|scope| {
                (scope.spawn_on(&runtime, GoroutineBuilder::new(), park_for_ever)).unwrap();
                drop(runtime);
            })
        });
        assert!(message.ends_with("runtime shut down"), "{message}");
    });
}

#[test]
fn a_leaked_child_holds_back_a_plain_thread_for_as_long_as_it_runs() {
    let runtime = Builder::new().shutdown_grace(SHORT).build().unwrap();
    let (started, go_on, leaked) = <[AtomicBool; 3]>::default().into();
    let finished = AtomicBool::new(false);
    let wait = |flag: &AtomicBool| {
        while !flag.load(SeqCst) {
            thread::sleep(SHORT);
        }
    };
    thread::scope(|threads| {
        let parent = threads.spawn(|| {
            scope(|scope| {
                let child = scope.spawn_on(&runtime, GoroutineBuilder::new(), || {
                    started.store(true, SeqCst);
                    wait(&go_on);
                    finished.store(true, SeqCst);
                });
                wait(&started);
                assert_eq!(runtime.shutdown(), Some(1));
                let why = child.unwrap().join().unwrap_err();
                leaked.store(why.downcast_ref() == Some(&Aborted::Leaked), SeqCst);
            });
            assert!(finished.load(SeqCst));
        });
        until(|| leaked.load(SeqCst));
        thread::sleep(10 * SHORT);
        go_on.store(true, SeqCst);
        parent.join().unwrap();
    });
}

#[test]
fn a_leaked_child_leaks_its_parent_with_the_frame_intact() {
    alone(|| {
        each_setup(|setup| {
            let build = || setup.build(|builder| builder.procs(2).shutdown_grace(SHORT));
            let (runtime, other) = (build(), leak(build()));
            let (drops, started) = (leak(AtomicUsize::new(0)), leak(AtomicUsize::new(0)));
            let stubborn = move || {
                started.fetch_add(1, SeqCst);
                drop(std::panic::catch_unwind(park_for_ever));
                park_for_ever();
            };
            let same = runtime.spawn(move || {
                let _frame = CountsDrop(drops);
                scope(|scope| drop(scope.spawn(stubborn)));
            });
            let foreign = runtime.spawn(move || {
                let _frame = CountsDrop(drops);
                scope(|scope| drop(scope.spawn_on(other, GoroutineBuilder::new(), stubborn)));
            });
            until(|| started.load(SeqCst) == 2);
            assert_eq!(runtime.shutdown(), Some(3));
            assert_eq!([same, foreign].map(aborted), [const { Aborted::Leaked }; 2]);
            assert_eq!(drops.load(SeqCst), 0);
        });
    });
}
