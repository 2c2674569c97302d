//! The allocator wrapper's caches of small blocks, around allocators that check how they are called.

use std::alloc::{GlobalAlloc, Layout, System};
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Barrier, Mutex};

use gmp::os_thread::Allocator;

use crate::support::{both_ways, change_thread, in_private_mode, runtime, together};

/// Every block that a [`Heap`] has given out, with the number of that heap.
static LIVE: Mutex<BTreeMap<usize, (u8, Layout)>> = Mutex::new(BTreeMap::new());
static CALLS: AtomicUsize = AtomicUsize::new(0);
static REFUSES: AtomicBool = AtomicBool::new(false);

/// It is zero-sized if `T` is.
struct Heap<const NUMBER: u8, T = ()>(T);

// SAFETY: the system's allocator does the work. A failed check aborts the test's process.
unsafe impl<const NUMBER: u8, T> GlobalAlloc for Heap<NUMBER, T> {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        CALLS.fetch_add(1, Relaxed);
        if REFUSES.load(Relaxed) {
            return std::ptr::null_mut();
        }
        // SAFETY: the caller's promise.
        let block = unsafe { System.alloc(layout) };
        LIVE.lock().unwrap().insert(block.addr(), (NUMBER, layout));
        block
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        CALLS.fetch_add(1, Relaxed);
        if LIVE.lock().unwrap().remove(&block.addr()) != Some((NUMBER, layout)) {
            eprintln!("heap {NUMBER} did not give out {block:?} as {layout:?}");
            std::process::abort();
        }
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

fn live_bytes() -> usize {
    LIVE.lock().unwrap().values().map(|it| it.1.size()).sum()
}

/// A block that is filled with one byte, and checks that it still is.
struct Block<'a> {
    allocator: &'a (dyn GlobalAlloc + Sync),
    start: *mut u8,
    layout: Layout,
    byte: u8,
}

impl<'a> Block<'a> {
    fn new(allocator: &'a (dyn GlobalAlloc + Sync), size: usize, align: usize, byte: u8) -> Self {
        let layout = Layout::from_size_align(size, align).unwrap();
        // SAFETY: no test asks for zero bytes.
        let start = unsafe { allocator.alloc_zeroed(layout) };
        let mut block = Self {
            allocator,
            start,
            layout,
            byte: 0,
        };
        block.check_and_fill(size, byte);
        block
    }

    fn check_and_fill(&mut self, checked: usize, byte: u8) {
        assert!(self.start.addr().is_multiple_of(self.layout.align()));
        // SAFETY: the block is ours, and its first `checked` bytes have been written.
        unsafe {
            assert!(std::slice::from_raw_parts(self.start, checked) == vec![self.byte; checked]);
            self.start.write_bytes(byte, self.layout.size());
        }
        self.byte = byte;
    }

    fn resize(&mut self, size: usize) {
        let kept = size.min(self.layout.size());
        // SAFETY: the block came from this allocator, with this layout.
        self.start = unsafe { self.allocator.realloc(self.start, self.layout, size) };
        self.layout = Layout::from_size_align(size, self.layout.align()).unwrap();
        self.check_and_fill(kept, self.byte);
    }
}

impl Drop for Block<'_> {
    fn drop(&mut self) {
        self.check_and_fill(self.layout.size(), 0xff);
        // SAFETY: the block came from this allocator, with this layout.
        unsafe { self.allocator.dealloc(self.start, self.layout) };
    }
}

#[test]
fn blocks_keep_their_bytes_and_go_back_to_their_own_allocator() {
    both_ways(|| {
        let heaps = Arc::new((Allocator::new(Heap::<1>(())), Allocator::new(Heap::<2>(()))));
        let shared = Arc::clone(&heaps);
        let work = move |seed: usize| {
            let mut random = fastrand::Rng::with_seed(seed as u64);
            let allocators: [&(dyn GlobalAlloc + Sync); 2] = [&shared.0, &shared.1];
            let mut blocks = Vec::new();
            for step in 0..3000 {
                let largest = [40, 1100][random.usize(..2)];
                let (size, align) = (random.usize(1..largest), 1 << random.usize(..7));
                blocks.push(Block::new(
                    allocators[step % 2],
                    size,
                    align,
                    random.u8(1..),
                ));
                let chosen = random.usize(..blocks.len());
                match random.u8(..3) {
                    0 => blocks[chosen].resize(random.usize(1..largest)),
                    1 => drop(blocks.swap_remove(chosen)),
                    _ if step % 500 < 3 && gmp::in_goroutine() => change_thread(),
                    _ => {}
                }
            }
        };
        work(0);
        runtime().run(|| together(4, work));
        drop(Arc::into_inner(heaps).unwrap());
        assert_eq!(live_bytes(), 0);
    });
}

#[test]
fn few_calls_reach_the_allocator_and_a_later_thread_inherits_the_cache() {
    in_private_mode(|| {
        static ALLOCATOR: Allocator<Heap<1>> = Allocator::new(Heap(()));
        let on_a_new_runtime = |work: fn()| {
            let builder = gmp::Builder::new().procs(1).no_monitor();
            builder.build().unwrap().run(work);
        };
        on_a_new_runtime(|| (0..1000).for_each(|_| drop(Block::new(&ALLOCATOR, 64, 8, 1))));
        assert!(CALLS.load(Relaxed) < 50, "{CALLS:?} calls");
        for _ in 0..4 {
            on_a_new_runtime(|| {
                let block = |index: usize| Block::new(&ALLOCATOR, 8 + index / 40 * 8, 8, 1);
                drop(Vec::from_iter((0..128 * 40).map(block)));
            });
            assert!((1..256 << 10).contains(&live_bytes()), "{}", live_bytes());
        }
    });
}

#[test]
fn an_allocator_with_fields_gets_every_call_as_it_is() {
    in_private_mode(|| {
        runtime().run(|| {
            let allocator = Allocator::new(Heap::<1, u8>(0));
            let block = Block::new(&allocator, 3, 1, 1);
            assert_eq!(live_bytes(), 3);
            drop(block);
            assert_eq!((live_bytes(), CALLS.load(Relaxed)), (0, 2));
        });
    });
}

#[test]
fn a_refusal_of_a_cache_or_a_batch_reaches_the_caller() {
    in_private_mode(|| {
        runtime().run(|| {
            let (allocator, _lock) = (Allocator::new(Heap::<1>(())), gmp::lock_os_thread());
            for _ in ["without a cache", "with one"] {
                REFUSES.store(true, Relaxed);
                // SAFETY: the layout is not zero-sized.
                assert!(unsafe { allocator.alloc_zeroed(Layout::new::<[u8; 100]>()) }.is_null());
                REFUSES.store(false, Relaxed);
                drop(Block::new(&allocator, 8, 8, 1));
            }
        });
    });
}

#[test]
fn no_two_threads_have_one_index_and_those_beyond_the_last_go_without() {
    use gmp_core::{OS_THREAD_INDEXES, with_os_thread_index};

    in_private_mode(|| {
        let count = OS_THREAD_INDEXES + 4;
        let barrier = Arc::new(Barrier::new(count));
        let index_of_a_thread = move |_| {
            gmp::blocking(|| {
                let boxed = Box::new(with_os_thread_index(|index| index));
                barrier.wait();
                *boxed
            })
        };
        let indexes = runtime().run(move || together(count, index_of_a_thread));
        let mut taken = Vec::from_iter(indexes.into_iter().flatten());
        taken.sort_unstable();
        assert!(taken.is_sorted_by(|a, b| a < b) && taken.last() < Some(&OS_THREAD_INDEXES));
        // The runtime's few other threads may have some too.
        assert!(taken.len() > OS_THREAD_INDEXES - 20, "{}", taken.len());
    });
}
