//! A goroutine may be suspended with a lock that everybody needs. All of them still get on.

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::io::{self, Write};
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::common::{Count, alone, alone_with, each_mode, join_all};
use crate::{MILLISECOND, burn, start_hogs, until_suspended, with_a_rival};

/// An allocator outside libc, where the monitor cannot tell that a thread is in it.
struct OneLock(Mutex<()>);

#[global_allocator]
static ALLOCATOR: OneLock = OneLock(Mutex::new(()));
static LOCKS: AtomicBool = AtomicBool::new(false);

// SAFETY: `System` does the work.
unsafe impl GlobalAlloc for OneLock {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let _held = LOCKS.load(Relaxed).then(|| self.0.lock());
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        let _held = LOCKS.load(Relaxed).then(|| self.0.lock());
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// Beside `hog`s on one P, new goroutines come and go and do `work`.
fn others_get_on_beside(hog: fn(&Count), work: fn()) {
    each_mode(|mode| {
        let (runtime, stop) = (with_a_rival(mode), Count::default());
        let hogs = start_hogs(&runtime, 2, &stop, hog);
        for _ in 0..4 {
            runtime.run(move || (gmp::sleep(MILLISECOND), gmp::spawn(work).join().unwrap()));
        }
        stop.add();
        join_all(hogs);
    });
}

fn allocate() {
    // Too large for a thread's own cache.
    black_box(Vec::from_iter(
        (0..64).map(|size| Vec::<u8>::with_capacity(2048 + 64 * size)),
    ));
}

#[test]
fn hogs_that_live_in_malloc_with_one_arena() {
    alone_with(&[("MALLOC_ARENA_MAX", "1")], || {
        let hog = |stop: &Count| {
            while stop.get() == 0 {
                allocate();
            }
        };
        others_get_on_beside(hog, allocate);
    });
}

#[test]
fn a_hog_that_is_suspended_inside_the_allocator_that_the_monitor_needs() {
    alone(|| {
        LOCKS.store(true, Relaxed);
        each_mode(|mode| {
            let runtime = with_a_rival(mode);
            runtime.run(|| {
                // The monitor may need the lock even before it can suspend anybody.
                let mut suspensions = 0;
                while suspensions < 2 {
                    let rival = gmp::spawn(allocate);
                    until_suspended(1, || burn(MILLISECOND));
                    let held = ALLOCATOR.0.lock();
                    let before = crate::sleeps_of_this_thread();
                    burn(25 * MILLISECOND);
                    suspensions += crate::sleeps_of_this_thread() - before;
                    drop(held);
                    rival.join().unwrap();
                }
            });
        });
    });
}

#[test]
fn hogs_that_hold_the_lock_of_stdout() {
    alone(|| {
        let hog = |stop: &Count| {
            while stop.get() == 0 {
                let mut out = io::stdout().lock();
                until_suspended(1, || burn(MILLISECOND));
                writeln!(out, "hog").unwrap();
                drop(out);
                // std's lock is not fair.
                gmp::sleep(MILLISECOND);
            }
        };
        others_get_on_beside(hog, || println!("other"));
    });
}
