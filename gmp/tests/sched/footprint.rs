//! An idle runtime uses no CPU, and a busy one keeps nothing of what is over.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use gmp::policy::{Go, Runnable};
use gmp::wait::{Waker, park_until};
use nix::sys::resource::{UsageWho, getrusage};

use crate::common::process::{cpu_time, threads_named};
use crate::common::{alone, builder_in, each_mode, each_setup, join_all, until};
use crate::{HOUR, MILLISECOND, until_parked};

struct Counting;

static LIVE_BYTES: AtomicUsize = AtomicUsize::new(0);

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: `System` does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LIVE_BYTES.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE_BYTES.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// The most that the heap grows while `step` is repeated.
fn growth(steps: usize, step: impl Fn()) -> usize {
    let before = LIVE_BYTES.load(Relaxed);
    let after_each = (0..steps).map(|_| (step(), LIVE_BYTES.load(Relaxed)).1);
    after_each.max().unwrap().saturating_sub(before)
}

#[test]
fn the_queue_entries_that_join_leaves_behind_do_not_pile_up() {
    const STEPS: usize = 4000;
    alone(|| {
        each_mode(|mode| {
            // Nothing but a sweep removes an entry: there is no thief, and no end to the slice.
            let policy = Go::new().time_slice(HOUR).queue_size(usize::MAX);
            let builder = builder_in(mode).policy(policy).procs(1).no_monitor();
            let runtime = Arc::new(builder.build().unwrap());
            let own = Arc::clone(&runtime);
            let grown = runtime.run(move || {
                // For the local queue, runnext and the global queue.
                let step =
                    || _ = join_all([gmp::spawn(|| ()), gmp::spawn(|| ()), own.spawn(|| ())]);
                growth(STEPS / 8, step);
                growth(STEPS, step)
            });
            assert!(grown < STEPS * size_of::<Runnable>() / 4, "{grown} bytes");
        });
    });
}

#[test]
fn the_timers_of_waits_that_ended_early_do_not_pile_up() {
    const STEPS: usize = 3000;
    alone(|| {
        each_setup(|setup| {
            let grown = setup.unmonitored(1).run(|| {
                let (ping, pinged) = gmp::chan::unbounded();
                gmp::spawn(move || pinged.iter().for_each(Waker::wake));
                growth(STEPS, || {
                    ping.send(Waker::current()).unwrap();
                    park_until("woken early", Some(Instant::now() + HOUR));
                })
            });
            assert!(grown < STEPS * 4, "{grown} bytes");
        });
    });
}

#[test]
fn nor_do_those_of_a_burst_stay_until_their_deadlines() {
    const WAITERS: usize = 1500;
    let runtime = builder_in(gmp::Mode::Shared).procs(1).build().unwrap();
    let (release, released) = gmp::chan::bounded::<()>(0);
    let waiters = Vec::from_iter((0..WAITERS).map(|_| {
        let released = released.clone();
        runtime.spawn(move || released.recv_timeout(HOUR).unwrap_err())
    }));
    let timers = || runtime.metrics().processors[0].timers;
    until(|| timers() >= WAITERS);
    drop(release);
    join_all(waiters);
    // These are far too few to double the heap, but last longer than the time between two samples.
    for _ in 0..10 {
        runtime.run(|| gmp::sleep(20 * MILLISECOND));
    }
    assert!(timers() < 10, "{} timers", timers());
}

#[test]
fn a_runtime_that_is_dropped_leaves_no_thread_descriptor_or_memory() {
    let descriptors = || std::fs::read_dir("/proc/self/fd").unwrap().count();
    alone(|| {
        each_setup(|setup| {
            let cycle = || {
                let runtime = setup.with_procs(2);
                until_parked(&runtime.spawn(|| gmp::sleep(HOUR)));
                runtime.run(|| gmp::blocking(|| gmp::spawn(|| ()).join().unwrap()));
            };
            cycle();
            let open = descriptors();
            let grown = growth(20, cycle);
            assert!(grown < 100 << 10, "{grown} bytes");
            until(|| ["gmp-m", "gmp-spawner", "sysmon"].map(threads_named) == [0; 3]);
            assert_eq!(descriptors(), open);
        });
    });
}

#[test]
fn an_idle_runtime_wakes_no_thread() {
    /// Longer than the monitor's longest nap.
    const WINDOW: Duration = Duration::from_millis(300);

    let switches = || {
        let usage = getrusage(UsageWho::RUSAGE_SELF).unwrap();
        usage.voluntary_context_switches()
    };
    alone(|| {
        let runtimes = std::sync::Mutex::new(Vec::new());
        each_setup(|setup| {
            let runtime = setup.with_procs(4);
            runtime.run(|| join_all((0..8).map(|_| gmp::spawn(|| gmp::sleep(MILLISECOND)))));
            let listen = || gmp::net::UdpSocket::bind("127.0.0.1:0")?.recv_from(&mut [0]);
            until_parked(&runtime.spawn(listen));
            until_parked(&runtime.spawn(|| gmp::sleep(HOUR)));
            until_parked(&runtime.spawn(|| gmp::sleep(Duration::MAX)));
            runtimes.lock().unwrap().push(runtime);
        });
        until(|| {
            let (switches_before, cpu_before) = (switches(), cpu_time());
            thread::sleep(WINDOW);
            // The one switch is this thread's.
            switches() - switches_before <= 1 && cpu_time() - cpu_before < 3 * MILLISECOND
        });
    });
}
