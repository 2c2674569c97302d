//! Stacks: their reuse, their retirement, and what a crowd of them costs.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;
use std::{fs, thread};

use gmp::Builder;

use crate::support::{
    Crowd, as_goroutine, both_ways, build, change_thread, crowd_size, eventually, falls_back,
    in_private_mode, kernel_threads, memory, runtime, together,
};

static MADE: AtomicUsize = AtomicUsize::new(0);
static DROPPED: AtomicUsize = AtomicUsize::new(0);

struct Counted;

impl Drop for Counted {
    fn drop(&mut self) {
        DROPPED.fetch_add(1, SeqCst);
        AT_RETIREMENT.take().inspect(|destructor| destructor());
    }
}

thread_local! {
    static COUNTED: Counted = {
        MADE.fetch_add(1, SeqCst);
        Counted
    };
    static AT_RETIREMENT: Cell<Option<fn()>> = const { Cell::new(None) };
}

/// Runs `count` goroutines together, of which some move. Each leaves a `Counted` in its stack's
/// thread-locals.
fn burst(count: usize) {
    together(count, |me| {
        COUNTED.with(|_| ());
        if me % 100 < 5 {
            change_thread();
            COUNTED.with(|_| ());
        }
    });
}

#[test]
fn destructors_run_once_when_a_stack_is_retired() {
    both_ways(|| {
        let runtime = runtime();
        runtime.run(|| burst(40));
        assert_eq!((MADE.load(SeqCst), DROPPED.load(SeqCst)), (40, 0));
        drop(runtime);
        // In the fallback, thread-locals end with the runtime's threads.
        assert!(gmp::trim_slots() >= 40 || DROPPED.load(SeqCst) == 40);
        assert_eq!(DROPPED.load(SeqCst), 40);
        assert_eq!((gmp::trim_slots(), DROPPED.load(SeqCst)), (0, 40));
    });
}

#[test]
fn a_destructor_may_use_gmp() {
    static ANSWER: AtomicUsize = AtomicUsize::new(0);

    fn destructor() {
        assert!(!gmp::in_goroutine() && gmp_core::goroutine_local(|| 0).is_none());
        assert!(gmp::GoroutineBuilder::new().spawn(|| ()).is_err());
        drop((gmp::lock_os_thread(), gmp::wait::NoSuspend::new()));
        gmp::sleep(Duration::from_millis(1));
        gmp::trim_slots();
        let moved = || together(3, |_| change_thread()).len();
        let answer = gmp::with_os_thread_locals(|| runtime().run(moved));
        ANSWER.store(answer, SeqCst);
    }

    both_ways(|| {
        runtime().run(|| {
            COUNTED.with(|_| AT_RETIREMENT.set(Some(destructor)));
            change_thread();
        });
        gmp::trim_slots();
        assert_eq!(ANSWER.load(SeqCst), 3);
    });
}

#[test]
fn guards_that_were_left_in_a_stack_do_not_bind_its_next_goroutine() {
    thread_local!(static LEFT: RefCell<Vec<gmp::ThreadLock>> = const { RefCell::new(Vec::new()) });
    in_private_mode(|| {
        let inherited = runtime().run(|| {
            let goroutine = || {
                let inherited = LEFT.take();
                change_thread();
                let count = inherited.len();
                drop(inherited);
                change_thread();
                LEFT.with_borrow_mut(|left| left.push(gmp::lock_os_thread()));
                count
            };
            (0..100)
                .map(|_| gmp::spawn(goroutine).join().unwrap())
                .sum::<usize>()
        });
        assert!(inherited > 0);
        assert!(gmp::trim_slots() > 0);
    });
}

#[test]
fn goroutines_that_follow_each_other_share_a_few_stacks() {
    as_goroutine(|| {
        let visit = |me: usize| {
            if me.is_multiple_of(1000) {
                change_thread();
            }
            thread::current().id()
        };
        let visits = (0..5_000).map(|me| gmp::spawn(move || visit(me)).join().unwrap());
        let stacks: HashSet<_> = visits.collect();
        // A P may cache two batches of 32 before it passes any on.
        assert!(stacks.len() <= 200, "{} stacks", stacks.len());
    });
}

#[test]
fn the_stack_that_was_left_last_is_taken_first() {
    in_private_mode(|| {
        // With one P and no monitor, no goroutine ends without a P to leave its stack to.
        let runtime = Builder::new().procs(1).no_monitor().build().unwrap();
        runtime.run(|| {
            burst(300);
            gmp::sleep(Duration::from_millis(1));
            let visit = || gmp::spawn(|| thread::current().id()).join().unwrap();
            let stacks: HashSet<_> = (0..100).map(|_| visit()).collect();
            // The next may be picked before the last is back in the cache.
            assert!(stacks.len() <= 2, "{} stacks", stacks.len());
        });
    });
}

#[test]
fn stacks_are_kept_for_the_next_runtime() {
    in_private_mode(|| {
        for _ in 0..20 {
            runtime().run(|| burst(20));
        }
        let made = MADE.load(SeqCst);
        assert!(
            (20..200).contains(&made),
            "{made} stacks for 400 goroutines"
        );
    });
}

#[test]
fn memory_goes_back_by_itself_after_a_burst() {
    both_ways(|| {
        let brief = Builder::new().spare_thread_timeout(Duration::from_millis(100));
        let (runtime, count) = (build(brief), crowd_size(10_000));
        let (memory_before, threads_before) = (memory(), kernel_threads());
        runtime.run(move || burst(count));
        // The pool keeps 64 stacks, and so may each P.
        let kept = if falls_back() { 10 } else { 3 * 64 };
        eventually("the stacks are retired", || {
            DROPPED.load(SeqCst) + kept >= count
        });
        eventually("the trimmer has ended", || {
            kernel_threads() <= threads_before + 3
        });
        let left = memory().saturating_sub(memory_before);
        // At its height the burst took 100 MB.
        assert!(left < 15 << 20, "{left} bytes are left");
        runtime.run(|| burst(500));
    });
}

#[test]
fn two_hundred_runtimes_leak_no_memory_thread_or_descriptor() {
    both_ways(|| {
        let descriptors = || fs::read_dir("/proc/self/fd").unwrap().count();
        let mappings = || {
            fs::read_to_string("/proc/self/maps")
                .unwrap()
                .lines()
                .count()
        };
        let (threads_before, descriptors_before) = (kernel_threads(), descriptors());
        let after = |runtimes| {
            for _ in 0..runtimes {
                // The crowd is still parked when its runtime ends.
                drop(runtime().run(|| {
                    burst(5);
                    Crowd::gather(5, |_, gate| COUNTED.with(|_| gate.wait()))
                }));
                gmp::trim_slots();
            }
            eventually("the threads have ended", || {
                kernel_threads() == threads_before
            });
            (memory(), mappings())
        };
        let (warm, used) = (after(30), after(200));
        // Private mode keeps one for the whole process, which holds its claims to thread ids.
        let kept = usize::from(!falls_back());
        assert_eq!(descriptors(), descriptors_before + kept);
        assert_eq!(MADE.load(SeqCst), DROPPED.load(SeqCst));
        // One stack or thread a runtime would be 1.8 MB, and a thread 400 mappings.
        // The slack is for malloc's arenas; `private_foreign` counts the heap exactly.
        assert!(used.0 < warm.0 + (1 << 20), "{warm:?} grew to {used:?}");
        assert!(used.1 < warm.1 + 100, "{warm:?} grew to {used:?}");
    });
}

#[test]
fn a_hundred_thousand_goroutines_park_on_a_handful_of_threads() {
    thread_local!(static NUMBER: Cell<usize> = const { Cell::new(0) });
    // The frames of a debug build reach into a third page.
    const MOST_BYTES: usize = if cfg!(debug_assertions) {
        14_600
    } else {
        10_500
    };
    in_private_mode(|| {
        let brief = Builder::new().spare_thread_timeout(Duration::from_millis(100));
        build(brief).run(|| {
            let (count, memory_before) = (crowd_size(100_000), memory());
            let crowd = Crowd::gather(count, |me, gate| {
                NUMBER.set(me);
                gate.wait();
                if me % 100 == 0 {
                    change_thread();
                }
                NUMBER.get()
            });
            eventually("few threads are left", || kernel_threads() <= 8);
            let bytes_each = (memory() - memory_before) / count;
            assert!(bytes_each <= MOST_BYTES, "{bytes_each} bytes each");
            assert!(crowd.release().into_iter().eq(0..count));
        });
    });
}

#[test]
fn few_kernel_threads_are_alive_while_stacks_are_made_and_retired() {
    static DONE: AtomicBool = AtomicBool::new(false);

    /// The most threads that were seen during `work`.
    fn peak_during(work: impl FnOnce()) -> usize {
        DONE.store(false, SeqCst);
        let counter = thread::spawn(|| {
            let counts = std::iter::repeat_with(kernel_threads);
            counts.take_while(|_| !DONE.load(SeqCst)).max()
        });
        work();
        DONE.store(true, SeqCst);
        counter.join().unwrap().unwrap()
    }

    in_private_mode(|| {
        // A monitor would add threads whenever the machine stalls a goroutine.
        let runtime = build(Builder::new().no_monitor());
        let mut crowd = None;
        let gather = || Crowd::gather(10_000, |_, gate| gate.wait());
        let while_making = peak_during(|| crowd = Some(runtime.run(gather)));
        crowd.unwrap().release();
        runtime.run(change_thread);
        drop(runtime);
        let while_retiring = peak_during(|| assert!(gmp::trim_slots() > 0));
        // Each of two Ps starts 4 at a time, and a thread is counted for a
        // moment after it has ended.
        assert!(while_making <= 100, "{while_making} threads");
        assert!(while_retiring <= 50, "{while_retiring} threads");
    });
}

#[test]
fn a_burst_makes_no_stack_if_enough_were_reserved() {
    in_private_mode(|| {
        let runtime = build(Builder::new().procs(2).reserve(1001));
        assert_eq!(runtime.metrics().slots, 1001);
        // Each P takes 32 at a time, which the other cannot have.
        runtime.run(|| burst(900));
        assert_eq!(runtime.metrics().slots, 1001);
        drop(runtime);
        assert_eq!(build(Builder::new().reserve(1001)).metrics().slots, 1001);
        eventually("the trimmer has freed them", || DROPPED.load(SeqCst) > 800);

        let refusal = Builder::new().reserve(usize::MAX).build().unwrap_err();
        assert!(
            refusal
                .to_string()
                .starts_with("`reserve` must be 4194304 at most")
        );
    });
}

#[test]
fn an_isolated_runtime_ends_the_stack_of_a_goroutine_that_ended_without_a_p() {
    static IS_P_TAKEN: AtomicBool = AtomicBool::new(false);
    in_private_mode(|| {
        let builder = gmp_core::Builder::new(gmp::policy::Go::new());
        let builder = builder.monitor(gmp::monitor::RuntimeMonitor::default());
        let runtime = builder.procs(1).isolate().build().unwrap();
        runtime.run(|| {
            let blocked = gmp::spawn(|| {
                COUNTED.with(|_| ());
                gmp::spawn(|| IS_P_TAKEN.store(true, SeqCst));
                while !IS_P_TAKEN.load(SeqCst) {
                    thread::sleep(Duration::from_millis(1));
                }
            });
            // This keeps the only P busy, so the other finds none as it ends.
            while !blocked.is_finished() {
                gmp::yield_now();
            }
        });
        drop(runtime);
        assert_eq!((MADE.load(SeqCst), DROPPED.load(SeqCst)), (1, 1));
    });
}
