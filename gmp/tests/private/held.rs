//! What a goroutine has borrowed from its thread-locals stays its own when it moves.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::panic::{catch_unwind, panic_any};
use std::rc::Rc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use rand::RngExt;

use crate::support::{Crowd, as_goroutine, both_ways, change_thread, runtime, together};

#[test]
fn a_borrow_of_a_thread_local() {
    thread_local!(static LOG: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) });
    as_goroutine(|| {
        together(20, |me| {
            LOG.with_borrow_mut(|log| {
                for _ in 0..10 {
                    log.push(me);
                    change_thread();
                }
            });
            assert_eq!(LOG.take(), [me; 10]);
        });
    });
}

#[test]
fn a_count_that_is_not_atomic() {
    thread_local!(static COUNTED: Rc<()> = Rc::default());
    as_goroutine(|| {
        together(20, |_| {
            let mut clones = Vec::new();
            for made in 1..=10 {
                clones.push(COUNTED.with(Rc::clone));
                change_thread();
                assert_eq!(COUNTED.with(Rc::strong_count), 1 + made);
            }
        });
    });
}

/// Two threads in one generator draw the same numbers, and corrupt its count.
#[test]
fn the_random_generator() {
    as_goroutine(|| {
        let drawn = together(16, |_| {
            let (generator, mut drawn) = (rand::rng(), Vec::<u128>::new());
            for _ in 0..20 {
                drawn.extend((0..50).map(|_| generator.clone().random::<u128>()));
                change_thread();
            }
            drawn
        });
        let distinct: HashSet<_> = drawn.iter().flatten().collect();
        assert_eq!(distinct.len(), 16 * 20 * 50);
    });
}

#[test]
fn an_entered_span() {
    both_ways(|| {
        tracing::subscriber::set_global_default(tracing_subscriber::registry()).unwrap();
        runtime().run(|| {
            together(20, |me| {
                let outer = tracing::info_span!("outer", me).entered();
                for _ in 0..5 {
                    let inner = tracing::info_span!("inner").entered();
                    change_thread();
                    assert_eq!(tracing::Span::current().id(), Some(inner.id().unwrap()));
                    drop(inner);
                    change_thread();
                    assert_eq!(tracing::Span::current().id(), outer.id());
                }
                drop(outer);
                assert!(tracing::Span::current().is_none());
            })
        });
    });
}

#[test]
fn a_panic_in_flight() {
    struct MovesWhenDropped<'a>(&'a AtomicUsize);

    impl Drop for MovesWhenDropped<'_> {
        fn drop(&mut self) {
            for _ in 0..5 {
                change_thread();
                let bystander = gmp::spawn(thread::panicking).join().unwrap();
                self.0
                    .fetch_add(usize::from(thread::panicking() && !bystander), SeqCst);
            }
        }
    }

    as_goroutine(|| {
        std::panic::set_hook(Box::new(|panic| {
            if !panic.payload().is::<usize>() {
                eprintln!("{panic}");
            }
        }));
        together(10, |me| {
            let right = AtomicUsize::new(0);
            let caught = catch_unwind(|| {
                let _moves = MovesWhenDropped(&right);
                panic_any(me);
            });
            assert_eq!(caught.unwrap_err().downcast_ref(), Some(&me));
            assert_eq!((right.into_inner(), thread::panicking()), (5, false));
        });
    });
}

#[test]
fn a_borrow_that_a_scoped_thread_shares() {
    thread_local!(static TOTAL: AtomicUsize = const { AtomicUsize::new(0) });
    as_goroutine(|| {
        together(4, |me| {
            TOTAL.with(|total| {
                total.store(me, SeqCst);
                thread::scope(|scope| {
                    for _ in 0..3 {
                        scope.spawn(|| total.fetch_add(100, SeqCst));
                        change_thread();
                    }
                });
            });
            assert_eq!(TOTAL.with(|total| total.load(SeqCst)), 300 + me);
        });
    });
}

/// `commit` need not be `Send`, so it has to see what its goroutine sees.
#[test]
fn the_closure_of_park_with_has_its_goroutines_thread_locals() {
    thread_local!(static NUMBER: Cell<usize> = const { Cell::new(0) });
    as_goroutine(|| {
        together(10, |me| {
            NUMBER.set(me);
            change_thread();
            let (waker, mut seen) = (gmp::wait::Waker::current(), None);
            gmp::wait::park_with("a test", None, || {
                seen = Some((NUMBER.get(), gmp::in_goroutine()));
                waker.wake();
                true
            });
            assert_eq!(seen, Some((me, false)));
        });
    });
}

/// A thread still borrows from the stack and the thread-locals of each.
#[test]
fn a_leaked_goroutine_keeps_its_stack_and_thread_locals() {
    thread_local!(static OWNED: Box<[usize; 64]> = Box::new([7; 64]));
    both_ways(|| {
        let ((go, may_go), (answer, answers)) =
            (gmp::chan::bounded::<()>(0), gmp::chan::unbounded());
        let leaky = runtime();
        let crowd = leaky.run(move || {
            Crowd::gather(4, move |me, gate| {
                let on_stack = [me; 64];
                OWNED.with(|owned| {
                    thread::scope(|scope| {
                        scope.spawn(|| {
                            may_go.recv().unwrap_err();
                            answer.send(**owned == [7; 64] && on_stack == [me; 64])
                        });
                        change_thread();
                        gate.wait();
                    });
                });
            })
        });
        assert!(leaky.shutdown_leaking().unwrap() >= 4);
        gmp::trim_slots();
        runtime().run(|| together(50, |_| OWNED.with(|_| change_thread())));
        drop((go, crowd));
        assert_eq!(answers.iter().take(4).collect::<Vec<_>>(), [true; 4]);
    });
}
