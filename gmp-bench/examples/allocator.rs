//! What `gmp::os_thread::Allocator` adds to mimalloc, on a goroutine with thread-locals of its own.
//!
//! The allocators take turns in short batches, so that a machine whose speed drifts treats all alike.

use std::alloc::{GlobalAlloc, Layout};
use std::hint::black_box;
use std::time::Instant;

use gmp::os_thread::Allocator;
use gmp_bench::median;
use mimalloc::MiMalloc;

const ROUNDS: usize = 501;
const BLOCKS_PER_BATCH: usize = 2000;
/// The size of a block, and how many are allocated before any is freed.
const CASES: [(usize, usize); 7] = [
    (16, 1),
    (64, 1),
    (1024, 1),
    (64, 20),
    (64, 2000),
    (1024, 2000),
    (4096, 1),
];

/// mimalloc with a field, which makes the wrapper pass every call on.
struct Uncached(#[expect(dead_code, reason = "only its size matters")] u8);

// SAFETY: each call is passed on unchanged.
unsafe impl GlobalAlloc for Uncached {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { MiMalloc.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { MiMalloc.dealloc(block, layout) }
    }
}

fn main() -> anyhow::Result<()> {
    let runtime = gmp::Builder::new().mode(gmp::Mode::Private).build()?;
    runtime.run(|| {
        let (wrapped, uncached) = (Allocator::new(MiMalloc), Allocator::new(Uncached(0)));
        let allocators: [&dyn GlobalAlloc; 3] = [&MiMalloc, &wrapped, &uncached];
        println!("ns for an allocation and a free, medians of {ROUNDS} batches");
        println!(" bytes  at once     bare  wrapped uncached");
        for (size, at_once) in CASES {
            let layout = Layout::from_size_align(size, 8)?;
            let round = |_| allocators.map(|allocator| time(allocator, layout, at_once));
            let rounds = Vec::from_iter((0..ROUNDS).map(round));
            let [bare, wrapped, uncached] = [0, 1, 2].map(|i| median(rounds.iter().map(|r| r[i])));
            println!("{size:6}{at_once:9}{bare:9.1}{wrapped:9.1}{uncached:9.1}");
        }
        Ok(())
    })
}

/// The nanoseconds that one batch takes for each block.
fn time(allocator: &dyn GlobalAlloc, layout: Layout, at_once: usize) -> f64 {
    let (allocator, mut blocks) = (black_box(allocator), vec![std::ptr::null_mut(); at_once]);
    let start = Instant::now();
    for _ in 0..BLOCKS_PER_BATCH / at_once {
        // SAFETY: no case is zero-sized.
        blocks.fill_with(|| unsafe { allocator.alloc(layout) });
        for &block in &blocks {
            assert!(!block.is_null(), "out of memory");
            // SAFETY: it was just allocated, with this layout.
            unsafe { allocator.dealloc(block, layout) };
        }
    }
    start.elapsed().as_nanos() as f64 / BLOCKS_PER_BATCH as f64
}
