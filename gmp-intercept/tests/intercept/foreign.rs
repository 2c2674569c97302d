//! Calls from C, and from inside the allocator.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::process::{self, Command};
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use crate::support::*;

#[test]
fn a_dynamic_c_library_parks_and_can_still_cancel_its_threads() {
    enabled(|| {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("library.so");
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/intercept/library.c");
        let compiled = Command::new("cc")
            .args(["-shared", "-fPIC", source, "-o"])
            .arg(&path)
            .status();
        assert!(compiled.unwrap().success());
        // SAFETY: the library has no initializer.
        let library = unsafe { libloading::Library::new(&path) }.unwrap();
        // SAFETY: both have this type, and the library outlives their calls.
        let [sleep_and_read, can_cancel_a_read] = ["sleep_and_read", "can_cancel_a_read"]
            .map(|name| unsafe { *library.get::<extern "C" fn(i32) -> i32>(name).unwrap() });

        let (reader, mut writer) = io::pipe().unwrap();
        let fd = reader.as_raw_fd();
        assert_eq!(can_cancel_a_read(fd), 1);
        one_p().run(move || {
            let readers = [(); 3].map(|()| spawn_parked(move || sleep_and_read(fd)));
            gmp::sleep(10 * MILLISECOND);
            writer.write_all(&[7; 3]).unwrap();
            assert_eq!(readers.map(|reader| reader.join().unwrap()), [7; 3]);
        });
    });
}

/// Once it is switched on, it behaves as allocators with thread caches do: it waits while its
/// thread-local state is half changed.
struct Waiting;

static IS_WAITING: AtomicBool = AtomicBool::new(false);

thread_local! {
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
}

static HEAP: Mutex<u8> = Mutex::new(0);

#[inline(never)]
fn wait_inside_the_allocator() {
    IS_INSIDE.set(true);
    let mut calls = HEAP.lock().unwrap();
    *calls = calls.wrapping_add(1);
    let is_due = calls.is_multiple_of(4);
    // This lets others find the lock held.
    (0..200).for_each(|_| std::hint::spin_loop());
    drop(calls);
    if is_due && gmp::in_goroutine() {
        thread::yield_now();
        thread::sleep(MILLISECOND / 100);
    }
    IS_INSIDE.set(false);
}

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Waiting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if IS_INSIDE.get() {
            process::abort();
        }
        if IS_WAITING.load(Relaxed) {
            wait_inside_the_allocator();
        }
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Waiting = Waiting;

#[test]
fn the_scheduler_never_enters_an_allocator_that_a_goroutine_is_parked_in() {
    on_one_p(|| {
        let held = HEAP.lock();
        let inside = spawn_parked(wait_inside_the_allocator);
        // The M switches straight to the goroutine that this wakes, and then has to allocate room for
        // its first timer.
        drop(held);
        gmp::sleep(MILLISECOND);
        inside.join().unwrap();
    });
}

#[test]
fn an_allocator_may_wait_and_wake_in_goroutines_and_in_the_scheduler() {
    enabled(|| {
        IS_WAITING.store(true, Relaxed);
        let runtime = gmp::Builder::new().procs(2).no_monitor().build().unwrap();
        let total = runtime.run(|| {
            let work = || {
                (0..30)
                    .map(|_| gmp::spawn(|| *Box::new(1)).join().unwrap())
                    .sum::<usize>()
            };
            let workers = Vec::from_iter((0..300).map(|_| gmp::spawn(work)));
            workers
                .into_iter()
                .map(|worker| worker.join().unwrap())
                .sum::<usize>()
        });
        assert_eq!(total, 9000);
    });
}
