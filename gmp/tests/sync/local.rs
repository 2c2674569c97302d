use std::cell::{Cell, RefCell};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use gmp::goroutine_local;
use gmp::sync::Mutex;

use crate::common::{each_setup, everywhere, everywhere_on};
use crate::placement::in_every_placement;
use crate::{CountsDrop, SHORT, fail, leak, panic_of, park_for_ever, parked};

/// Runs a closure when it is dropped.
struct OnDrop(Box<dyn Fn()>);

impl Drop for OnDrop {
    fn drop(&mut self) {
        self.0();
    }
}

goroutine_local! {
    static NUMBER: Cell<usize> = const { Cell::new(0) };
    static OTHER_NUMBER: Cell<usize> = Cell::new(100);
    static COUNTED: Cell<Option<CountsDrop<'static>>> = Cell::new(None);
    static EARLY: RefCell<Option<OnDrop>> = RefCell::default();
    static LATE: RefCell<Option<OnDrop>> = RefCell::default();
}

fn on_drop(work: impl Fn() + 'static) -> Option<OnDrop> {
    Some(OnDrop(Box::new(work)))
}

#[test]
fn each_goroutine_and_thread_keeps_its_own_value_across_waits() {
    in_every_placement(|placement| {
        let seen = placement.run(12, |party| {
            NUMBER.with(|number| {
                for _ in 0..20 {
                    number.set(number.get() + party);
                    gmp::yield_now();
                }
            });
            (NUMBER.get(), OTHER_NUMBER.get())
        });
        assert_eq!(seen, Vec::from_iter((0..12).map(|party| (20 * party, 100))));
    });
}

#[test]
fn a_goroutine_inherits_nothing_from_its_parent_or_its_stacks_last_user() {
    everywhere_on(1, || {
        NUMBER.set(1);
        for _ in 0..10 {
            assert_eq!(gmp::spawn(|| NUMBER.replace(2)).join().unwrap(), 0);
        }
        assert_eq!(NUMBER.get(), 1);
    });
}

#[test]
fn a_value_is_dropped_once_before_join_returns_however_its_goroutine_ends() {
    each_setup(|setup| {
        let (runtime, drops) = (setup.with_procs(2), leak(AtomicUsize::new(0)));
        let ending_with = |end: fn()| {
            runtime.spawn(move || {
                COUNTED.set(Some(CountsDrop(drops)));
                end();
            })
        };
        ending_with(|| ()).join().unwrap();
        assert_eq!(drops.load(SeqCst), 1);
        ending_with(fail).join().unwrap_err();
        assert_eq!(drops.load(SeqCst), 2);
        parked(ending_with(park_for_ever));
        drop(runtime);
        assert_eq!(drops.load(SeqCst), 3);
    });
}

#[test]
fn a_scope_waits_for_the_destructors_which_may_wait_too() {
    everywhere(|| {
        let drops = leak(AtomicUsize::new(0));
        gmp::scope(|scope| {
            scope.spawn(|| {
                EARLY.set(on_drop(move || {
                    gmp::sleep(SHORT);
                    drops.fetch_add(1, SeqCst);
                }));
            });
        });
        assert_eq!(drops.load(SeqCst), 1);
    });
}

#[test]
fn a_destructor_can_use_older_and_new_values_but_not_dropped_ones() {
    everywhere(|| {
        let log = leak(Mutex::new(Vec::new()));
        let note = move |name| {
            let alive = [&EARLY, &LATE].map(|key| key.try_with(|_| ()).is_ok());
            log.lock()
                .push((name, alive, OTHER_NUMBER.try_with(Cell::get).ok()));
        };
        let goroutine = gmp::spawn(move || {
            EARLY.set(on_drop(move || note("early")));
            LATE.set(on_drop(move || note("late")));
        });
        goroutine.join().unwrap();
        let expected = [
            ("late", [true, false], Some(100)),
            ("early", [false; 2], None),
        ];
        assert_eq!(*log.lock(), expected);
    });
}

#[test]
fn a_destructor_that_panics_does_not_keep_the_others_from_running() {
    everywhere(|| {
        let drops = leak(AtomicUsize::new(0));
        let goroutine = gmp::spawn(|| {
            COUNTED.set(Some(CountsDrop(drops)));
            LATE.set(on_drop(fail));
            7
        });
        assert_eq!((goroutine.join().unwrap(), drops.load(SeqCst)), (7, 1));
    });
}

#[test]
fn a_plain_thread_drops_its_values_when_it_ends() {
    let drops = leak(AtomicUsize::new(0));
    let thread = thread::spawn(|| COUNTED.set(Some(CountsDrop(drops))));
    thread.join().unwrap();
    assert_eq!(drops.load(SeqCst), 1);
}

#[test]
fn an_initialiser_may_panic_or_set_its_own_key() {
    goroutine_local! {
        static REFUSES: Cell<u8> = fail();
        static SETS_ITSELF: Cell<u8> = {
            SETS_ITSELF.set(1);
            Cell::new(2)
        };
    }
    in_every_placement(|placement| {
        placement.run(3, |_| {
            assert_eq!(panic_of(|| REFUSES.get()), "failed");
            REFUSES.set(3);
            assert_eq!(
                [REFUSES.get(), SETS_ITSELF.get(), SETS_ITSELF.get()],
                [3, 1, 1]
            );
        });
    });
}
