//! The allocator wrapper, around mimalloc. It serves every test of this binary.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::{Cell, RefCell};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use gmp::os_thread::Allocator;
use mimalloc::MiMalloc;
use nix::unistd::gettid;

use crate::support::{
    Crowd, both_ways, change_thread, crowd_size, eventually, falls_back, in_private_mode,
    kernel_threads, leave, memory, runtime, together,
};

#[global_allocator]
static GLOBAL: Measured = Measured(Allocator::new(Counted));

static LIVE_BYTES: AtomicUsize = AtomicUsize::new(0);
/// How many sets of thread-locals the allocator has been called on.
static THREADS_SEEN: AtomicUsize = AtomicUsize::new(0);
static SAW_A_GOROUTINE: AtomicBool = AtomicBool::new(false);

thread_local!(static SEEN: Cell<bool> = const { Cell::new(false) });

/// Counts bytes outside the wrapper, whose caches would otherwise pass for live memory.
struct Measured(Allocator<Counted>);

// SAFETY: each call is passed on unchanged.
unsafe impl GlobalAlloc for Measured {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LIVE_BYTES.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { self.0.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        LIVE_BYTES.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { self.0.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, old: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        LIVE_BYTES.fetch_add(size.wrapping_sub(layout.size()), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { self.0.realloc(old, layout, size) }
    }

    unsafe fn dealloc(&self, old: *mut u8, layout: Layout) {
        LIVE_BYTES.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { self.0.dealloc(old, layout) }
    }
}

struct Counted;

fn count() {
    if !SEEN.replace(true) {
        THREADS_SEEN.fetch_add(1, Relaxed);
    }
    if gmp::in_goroutine() {
        SAW_A_GOROUTINE.store(true, Relaxed);
    }
}

// SAFETY: each call is passed on unchanged, and `count` neither allocates nor panics.
unsafe impl GlobalAlloc for Counted {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count();
        // SAFETY: the caller's promise.
        unsafe { MiMalloc.alloc(layout) }
    }

    unsafe fn dealloc(&self, old: *mut u8, layout: Layout) {
        count();
        // SAFETY: the caller's promise.
        unsafe { MiMalloc.dealloc(old, layout) }
    }
}

#[test]
fn twenty_thousand_goroutines_share_the_kernel_threads_caches() {
    both_ways(|| {
        runtime().run(|| {
            let (count, memory_before) = (crowd_size(20_000), memory());
            let crowd = Crowd::gather(count, |me, gate| {
                let (first_thread, zeroed) = (gettid(), vec![0_u8; 200]);
                let (mut grown, text) = (vec![me; 4], me.to_string());
                gate.wait();
                leave(first_thread);
                grown.resize(100, me);
                assert!(grown == [me; 100] && zeroed == [0; 200]);
                text
            });
            let bytes_each = memory().saturating_sub(memory_before) / count;
            assert!(
                crowd
                    .release()
                    .into_iter()
                    .eq((0..count).map(|me| me.to_string()))
            );
            if !falls_back() {
                assert!(bytes_each < 20_000, "{bytes_each} bytes each");
                let seen = THREADS_SEEN.load(Relaxed);
                assert!(seen < count / 10, "called on {seen} threads");
            }
        });
        assert!(!SAW_A_GOROUTINE.load(Relaxed));
    });
}

#[test]
fn it_serves_a_goroutine_the_runtime_and_a_retiring_stack() {
    static RETIRED: AtomicUsize = AtomicUsize::new(0);

    struct AllocatesWhenDropped(Vec<u8>);

    impl Drop for AllocatesWhenDropped {
        fn drop(&mut self) {
            self.0.resize(10_000, 1);
            RETIRED.fetch_add(usize::from(self.0 == [1; 10_000]), Relaxed);
        }
    }

    thread_local!(static KEPT: AllocatesWhenDropped = AllocatesWhenDropped(vec![1]));

    both_ways(|| {
        runtime().run(|| {
            together(40, |me| {
                KEPT.with(|_| ());
                let made = RefCell::new(vec![gmp::with_os_thread_locals(|| Box::new(me))]);
                let allocate = || made.borrow_mut().push(Box::new(me));
                gmp::syscall(allocate);
                gmp::blocking(allocate);
                gmp::wait::park_with("a test", Some(std::time::Instant::now()), || {
                    allocate();
                    true
                });
                gmp::sleep(Duration::from_millis(1));
                let unwound = std::panic::catch_unwind(|| std::panic::resume_unwind(Box::new(me)));
                made.borrow_mut()
                    .push(unwound.unwrap_err().downcast().unwrap());
                change_thread();
                assert_eq!(made.into_inner(), vec![Box::new(me); 5]);
                assert_eq!(SEEN.get(), falls_back());
            })
        });
        gmp::trim_slots();
        assert_eq!(RETIRED.load(Relaxed), 40);
    });
}

#[test]
fn a_refusal_reaches_the_caller() {
    in_private_mode(|| {
        runtime().run(|| {
            let mut bytes = vec![7_u8];
            change_thread();
            assert!(bytes.try_reserve(1 << 62).is_err());
            assert!(Vec::<u8>::new().try_reserve(1 << 62).is_err());
            assert_eq!(bytes, [7]);
        });
    });
}

#[test]
fn two_hundred_runtimes_leave_nothing_on_either_heap() {
    both_ways(|| {
        let threads_before = kernel_threads();
        let heaps_after = |runtimes| {
            for _ in 0..runtimes {
                runtime().run(|| together(5, |_| change_thread()));
                gmp::trim_slots();
            }
            eventually("the threads have ended", || {
                kernel_threads() == threads_before
            });
            // SAFETY: it has no preconditions.
            [
                LIVE_BYTES.load(Relaxed),
                unsafe { libc::mallinfo2() }.uordblks,
            ]
        };
        let (warm, used) = (heaps_after(30), heaps_after(200));
        println!("{warm:?} grew to {used:?}");
        // Garbage waits for its epoch, and glibc caches the stacks of a few threads.
        assert!(used[0] < warm[0] + 200 * 100 && used[1] < warm[1] + 200 * 200);
    });
}
