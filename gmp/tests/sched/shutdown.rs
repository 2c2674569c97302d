//! Dropping a runtime ends its goroutines, or leaks them with their stacks, and never hangs.

use std::panic::{catch_unwind, panic_any};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use gmp::wait::{park, park_with};
use gmp::{Aborted, Runtime};

use crate::common::{Count, PATIENCE, Setup, each_setup, until};
use crate::{HOUR, MILLISECOND, aborted, counted, on_drop, until_parked};

/// For tests in which nothing may be leaked, however slow the machine.
fn patient(setup: Setup, procs: usize) -> Runtime {
    setup.build(|builder| builder.procs(procs).shutdown_grace(PATIENCE))
}

fn impatient(setup: Setup) -> Runtime {
    setup.build(|builder| builder.procs(2).shutdown_grace(10 * MILLISECOND))
}

fn forever(step: fn()) {
    loop {
        step();
    }
}

#[test]
fn a_started_goroutine_unwinds_at_any_kind_of_wait() {
    let waits: [fn(); 10] = [
        || park("for ever"),
        || park_with("for ever", None, || true),
        || gmp::sleep(HOUR),
        || gmp::sleep(Duration::MAX),
        || gmp::sleep(MILLISECOND / 10),
        gmp::yield_now,
        gmp::checkpoint,
        || gmp::blocking(|| thread::sleep(MILLISECOND)),
        || _ = gmp::spawn(|| gmp::sleep(HOUR)).join(),
        || (gmp::lock_os_thread(), gmp::sleep(HOUR)).1,
    ];
    each_setup(|setup| {
        let runtime = patient(setup, 2);
        let (started, drops) = (Count::default(), Count::default());
        let handles = waits.map(|wait| {
            let guard = counted(&drops);
            runtime.spawn(started.lend(move |started| {
                let _guard = guard;
                started.add();
                forever(wait);
            }))
        });
        until(|| started.get() == waits.len());
        assert_eq!(runtime.shutdown(), Some(0));
        assert_eq!(drops.get(), waits.len());
        assert!(handles.map(aborted).iter().all(|a| *a == Aborted::Shutdown));
    });
}

#[test]
fn a_goroutine_that_has_not_started_never_does_and_its_closure_is_dropped() {
    each_setup(|setup| {
        let runtime = setup.build(|b| b.procs(1).no_monitor().shutdown_grace(PATIENCE));
        let (drops, (report, reports)) = (Count::default(), mpsc::channel());
        let unstarted = |guard| move || unreachable!("{}", size_of_val(&(guard,)));
        let inner = unstarted(counted(&drops));
        let hog = runtime.spawn(drops.lend(move |drops| {
            report.send(gmp::spawn(inner)).unwrap();
            drops.spin_until(2);
        }));
        let from_inside: gmp::JoinHandle<()> = reports.recv().unwrap();
        let from_outside = runtime.spawn(unstarted(counted(&drops)));
        let bad_drop = on_drop(|| panic_any(()));
        runtime.spawn(move || drop(bad_drop));
        assert_eq!(runtime.shutdown(), Some(0));
        assert_eq!(aborted(from_inside), Aborted::Shutdown);
        assert_eq!(aborted(from_outside), Aborted::Shutdown);
        hog.join().unwrap();
    });
}

#[test]
fn the_closures_of_unstarted_goroutines_may_wait_for_each_other_as_they_are_dropped() {
    each_setup(|setup| {
        let runtime = setup.build(|b| b.procs(1).no_monitor().shutdown_grace(PATIENCE));
        let stage = Count::default();
        // It keeps the P until the first closure is being dropped.
        runtime.spawn(stage.lend(|stage| (stage.add(), stage.spin_until(2))));
        stage.spin_until(1);
        let pair = [(); 2].map(|()| {
            let meet = on_drop(stage.lend(|stage| (stage.add(), until(|| stage.get() == 3)).1));
            runtime.spawn(move || drop(meet))
        });
        assert_eq!(runtime.shutdown(), Some(0));
        assert_eq!(pair.map(aborted), [const { Aborted::Shutdown }; 2]);
    });
}

#[test]
fn a_destructor_may_wait_and_what_it_spawns_is_refused() {
    each_setup(|setup| {
        let runtime = patient(setup, 1);
        let (report, reports) = mpsc::channel();
        until_parked(&runtime.spawn(move || {
            let _guard = on_drop(|| {
                gmp::sleep(MILLISECOND);
                gmp::yield_now();
                report.send(aborted(gmp::spawn(|| ()))).unwrap();
            });
            gmp::sleep(HOUR);
        }));
        assert_eq!(runtime.shutdown(), Some(0));
        assert_eq!(reports.try_recv(), Ok(Aborted::Shutdown));
    });
}

#[test]
fn a_goroutine_that_is_panicking_already_is_not_unwound_again() {
    each_setup(|setup| {
        let runtime = patient(setup, 1);
        let (gate, opened) = gmp::chan::bounded::<()>(0);
        let panicking = runtime.spawn(move || {
            let _guard = on_drop(|| _ = opened.recv());
            panic_any(9_u8);
        });
        until_parked(&panicking);
        until_parked(&runtime.spawn(move || (gate, gmp::sleep(HOUR)).1));
        assert_eq!(runtime.shutdown(), Some(0));
        assert_eq!(panicking.join().unwrap_err().downcast_ref(), Some(&9_u8));
    });
}

#[test]
fn the_unwind_comes_once_so_a_goroutine_may_catch_it_and_finish() {
    each_setup(|setup| {
        let runtime = patient(setup, 1);
        let g = runtime.spawn(|| {
            let unwind = catch_unwind(|| gmp::sleep(HOUR)).unwrap_err();
            gmp::sleep(MILLISECOND);
            unwind.downcast::<Aborted>().unwrap()
        });
        until_parked(&g);
        assert_eq!(runtime.shutdown(), Some(0));
        assert_eq!(*g.join().unwrap(), Aborted::Shutdown);
    });
}

#[test]
fn one_that_swallows_it_and_waits_on_is_leaked_and_its_joiner_released() {
    each_setup(|setup| {
        let runtime = impatient(setup);
        let drops = Count::default();
        let guard = counted(&drops);
        let stubborn = runtime.spawn(move || {
            let _guard = guard;
            forever(|| _ = catch_unwind(|| gmp::sleep(HOUR)));
        });
        until_parked(&stubborn);
        let joiner = thread::spawn(|| aborted(stubborn));
        assert_eq!(runtime.shutdown(), Some(1));
        assert_eq!(joiner.join().unwrap(), Aborted::Leaked);
        assert_eq!(drops.get(), 0);
    });
}

#[test]
fn one_that_blocks_or_computes_is_leaked_and_keeps_its_stack() {
    let stalls: [fn(&Count); 3] = [
        |stage| gmp::blocking(|| stage.spin_until(4)),
        |stage| stage.spin_until(4),
        |stage| while stage.get() < 4 {},
    ];
    each_setup(|setup| {
        let runtime = impatient(setup);
        let (stage, (report, reports)) = (Count::default(), mpsc::channel());
        for stall in stalls {
            let report = report.clone();
            runtime.spawn(stage.lend(move |stage| {
                let on_stack = std::hint::black_box([7_u64; 64]);
                // In a destructor, so that it stalls whether it is unwound or not.
                let _guard = on_drop(|| {
                    stage.add();
                    stall(stage);
                    report
                        .send(std::hint::black_box(&on_stack).iter().sum())
                        .unwrap();
                });
            }));
        }
        stage.spin_until(3);
        assert_eq!(runtime.shutdown(), Some(3));
        gmp::trim_slots();
        stage.add();
        // The one in a call needs a P to go on, and none is promised.
        assert_eq!(reports.iter().take(2).collect::<Vec<u64>>(), [7 * 64; 2]);
    });
}

#[test]
fn dropping_waits_for_destructors_that_wait_for_each_other() {
    each_setup(|setup| {
        let runtime = patient(setup, 1);
        let drops = Count::default();
        for index in 0..20 {
            let guard = on_drop(drops.lend(move |drops| {
                until(|| drops.get() == index);
                drops.add();
            }));
            until_parked(&runtime.spawn(move || (guard, gmp::sleep(HOUR)).1));
        }
        drop(runtime);
        assert_eq!(drops.get(), 20);
    });
}

#[test]
fn shutdown_leaking_unwinds_nothing() {
    extern "C" fn callback() {
        gmp::sleep(HOUR);
    }

    each_setup(|setup| {
        let runtime = setup.with_procs(2);
        let drops = Count::default();
        let guard = counted(&drops);
        let under_c = runtime.spawn(move || (guard, callback()).1);
        until_parked(&under_c);
        let started = Count::default();
        let yielder = runtime.spawn(started.lend(|s| (s.add(), forever(gmp::yield_now)).1));
        until(|| started.get() == 1);
        assert_eq!(runtime.shutdown_leaking(), Some(2));
        assert_eq!(
            [under_c, yielder].map(aborted),
            [const { Aborted::Leaked }; 2]
        );
        assert_eq!(drops.get(), 0);
    });
}

#[test]
fn a_goroutine_that_is_just_starting_does_not_blame_a_limit_for_the_shutdown() {
    for delay in 0..100 {
        let builder = gmp::Builder::new().mode(gmp::Mode::Threads).procs(1);
        let runtime = builder.build().unwrap();
        let g = runtime.spawn(|| ());
        while g.state() == gmp::State::Runnable {
            thread::yield_now();
        }
        (0..delay).for_each(|_| std::hint::spin_loop());
        runtime.shutdown_leaking();
        if let Err(payload) = g.join() {
            let why = payload.downcast::<Aborted>().unwrap();
            assert!(matches!(*why, Aborted::Shutdown | Aborted::Leaked), "{why}");
        }
    }
}

#[test]
fn a_runtime_can_be_dropped_by_one_of_its_own_goroutines() {
    each_setup(|setup| {
        let (give, given) = gmp::chan::bounded::<Runtime>(1);
        let runtime = patient(setup, 1);
        let bystander = runtime.spawn(|| gmp::sleep(HOUR));
        until_parked(&bystander);
        let owner = runtime.spawn(move || given.recv().unwrap().shutdown());
        give.send(runtime).unwrap();
        assert_eq!(owner.join().unwrap(), None);
        assert_eq!(aborted(bystander), Aborted::Shutdown);
    });
}

#[test]
fn a_goroutine_that_shuts_another_runtime_down_does_not_hold_up_its_own() {
    each_setup(|setup| {
        let (outer, inner) = (setup.unmonitored(1), patient(setup, 1));
        let (ask, asked) = gmp::chan::bounded(0);
        let guard = on_drop(move || ask.send(()).unwrap());
        until_parked(&inner.spawn(move || (guard, gmp::sleep(HOUR)).1));
        let leaked = outer.run(move || {
            gmp::spawn(move || asked.recv().unwrap());
            inner.shutdown()
        });
        assert_eq!(leaked, Some(0));
    });
}

#[test]
fn a_shutdown_in_the_middle_of_spawning_drops_every_closure_once() {
    fn multiply(made: Arc<()>, depth: u32) {
        for _ in 0..2 * depth.min(1) {
            let made = Arc::clone(&made);
            gmp::spawn(move || multiply(made, depth - 1));
        }
        gmp::yield_now();
    }

    each_setup(|setup| {
        for delay in 0..8 {
            let (runtime, made) = (patient(setup, 2), Arc::new(()));
            let root = Arc::clone(&made);
            runtime.spawn(|| multiply(root, 7));
            thread::sleep(delay * MILLISECOND / 5);
            assert_eq!(runtime.shutdown(), Some(0));
            assert_eq!(Arc::strong_count(&made), 1);
        }
    });
}
