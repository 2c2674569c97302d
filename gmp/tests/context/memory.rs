//! What pending and finished things cost. Each test has a process, and so the counts, to itself.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use gmp::context::Context;
use gmp::time::spawn_after;

use crate::AGES;
use crate::common::{alone, until};

const MANY: usize = 100_000;

static HEAP: AtomicUsize = AtomicUsize::new(0);

#[global_allocator]
static ALLOCATOR: Counting = Counting;

struct Counting;

// SAFETY: the system's allocator does all the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HEAP.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        HEAP.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

/// The result of `work`, and the bytes by which it grew the heap.
fn growth<R>(work: impl FnOnce() -> R) -> (R, usize) {
    let before = HEAP.load(Relaxed);
    (work(), HEAP.load(Relaxed).saturating_sub(before))
}

#[test]
fn finished_children_and_waits_do_not_pile_up_in_a_parent() {
    alone(|| {
        let (root, _canceller) = Context::background().with_cancel();
        let ((), bytes) = growth(|| {
            for _ in 0..MANY / 5 {
                drop(root.with_cancel());
                drop(root.with_timeout(AGES));
                root.with_timeout(Duration::ZERO).wait();
            }
            (0..1000).for_each(|_| root.sleep(Duration::from_micros(20)).unwrap());
        });
        assert!(bytes < 4096, "{bytes} bytes");
    });
}

#[test]
fn pending_deadlines_and_functions_cost_no_goroutine_each() {
    alone(|| {
        // In threads mode, each started goroutine would need one of these few threads.
        let builder = gmp::Builder::new().mode(gmp::Mode::Threads);
        builder.procs(2).max_threads(8).build().unwrap().run(|| {
            let (root, canceller) = Context::background().with_cancel();
            let request = |_| root.with_timeout(AGES);
            let (requests, bytes) = growth(|| Vec::from_iter((0..MANY).map(request)));
            println!("{} bytes for a context", bytes / MANY);
            assert!(bytes / MANY < 512);
            canceller.cancel();
            assert!(requests.iter().all(|request| request.check().is_err()));

            static RAN: AtomicUsize = AtomicUsize::new(0);
            let delay = |_| spawn_after(AGES, || _ = RAN.fetch_add(1, Relaxed));
            let (functions, bytes) = growth(|| Vec::from_iter((0..MANY).map(delay)));
            println!("{} bytes for a function", bytes / MANY);
            assert!(bytes / MANY < 512);
            for (count, function) in functions.iter().step_by(MANY / 10).enumerate() {
                assert!(function.try_reset(Duration::ZERO));
                until(|| RAN.load(Relaxed) > count);
            }
        });
    });
}

#[test]
fn a_channel_keeps_its_order_and_gives_its_memory_back_as_it_drains() {
    alone(|| {
        let (sender, receiver) = gmp::chan::unbounded();
        let (mut sent, mut received, before) = (0, 0, HEAP.load(Relaxed));
        let mut random = fastrand::Rng::with_seed(1);
        let lengths = std::iter::repeat_with(|| random.usize(..6000)).take(50);
        for length in [4 * MANY, MANY, 1].into_iter().chain(lengths).chain([0]) {
            while sent - received < length {
                sender.send(sent).unwrap();
                sent += 1;
            }
            while sent - received > length {
                // A select takes its message in two steps.
                let message = match received % 7 {
                    0 => gmp::select!(recv(receiver) -> message => message, default => panic!()),
                    _ => receiver.recv(),
                };
                assert_eq!(message, Ok(received));
                received += 1;
            }
            let bytes = HEAP.load(Relaxed).saturating_sub(before);
            assert_eq!(receiver.len(), length);
            assert!(bytes < 9 * length + 50_000, "{bytes} bytes for {length}");
        }
    });
}

#[test]
fn the_last_receiver_drops_every_message_of_a_long_queue() {
    let (message, (sender, receiver)) = (std::sync::Arc::new(()), gmp::chan::unbounded());
    (0..MANY).for_each(|_| sender.send(message.clone()).unwrap());
    drop(receiver);
    assert_eq!(std::sync::Arc::strong_count(&message), 1);
}

#[test]
fn a_parent_forgets_a_burst_of_children_though_the_last_lives_on() {
    alone(|| {
        let (root, _canceller) = Context::background().with_cancel();
        let burst = || Vec::from_iter((0..MANY).map(|_| root.with_cancel())).pop();
        let (_last, bytes) = growth(burst);
        assert!(bytes < 4096, "{bytes} bytes");
    });
}

#[test]
fn a_runtime_forgets_a_burst_of_stopped_functions() {
    alone(|| {
        gmp::run(|| {
            let _pending = spawn_after(AGES, || ());
            let ((), bytes) = growth(|| {
                let functions = Vec::from_iter((0..MANY).map(|_| spawn_after(AGES, || ())));
                functions
                    .iter()
                    .for_each(|function| assert!(function.stop()));
            });
            assert!(bytes < MANY, "{bytes} bytes");
        });
    });
}
