//! Who is left alone, how short a slice can be, and how many threads may be suspended.

use std::collections::HashSet;
use std::hint::black_box;
use std::io::Read;
use std::time::Duration;

use gmp::monitor::RuntimeMonitor;
use gmp::policy::Go;
use gmp::{Builder, Mode};
use nix::time::ClockId;

use crate::common::process::kernel_thread;
use crate::common::{Count, builder_in, each_mode, each_setup, in_child, join_all, until};
use crate::{MILLISECOND, burn, hog, start_hogs};

#[test]
fn a_lone_hog_is_left_alone_until_its_p_is_wanted() {
    each_mode(|mode| {
        let (runtime, stop) = (builder_in(mode).procs(1).build().unwrap(), Count::default());
        let hogs = start_hogs(&runtime, 1, &stop, hog);
        // On its way to the loop it may have waited for a page, and lost its P for that.
        until(|| {
            let before = runtime.counters();
            std::thread::sleep(50 * MILLISECOND);
            let after = runtime.counters();
            (after.asks, after.retakes) == (before.asks, before.retakes)
        });
        runtime.run(stop.lend(Count::add));
        join_all(hogs);
    });
}

#[test]
fn a_lone_hog_does_not_keep_a_surplus_p() {
    each_setup(|setup| {
        let (runtime, stop) = (setup.with_procs(2), Count::default());
        let hogs = start_hogs(&runtime, 2, &stop, hog);
        let before = runtime.counters().suspensions;
        runtime.set_procs(1).unwrap();
        until(|| runtime.counters().suspensions > before + 2);
        stop.add();
        join_all(hogs);
    });
}

#[test]
fn hogs_are_suspended_in_memcpy_in_malloc_and_in_system_calls() {
    const SIZE: usize = 8 << 20;
    let hogs: [fn(&Count); 3] = [
        |stop| {
            let (mut to, from) = (vec![0_u8; SIZE], vec![1; SIZE]);
            while stop.get() == 0 {
                black_box(&mut to).copy_from_slice(&from);
            }
        },
        |stop| {
            while stop.get() == 0 {
                black_box(Vec::<u8>::with_capacity(4096));
            }
        },
        |stop| {
            let (mut zeroes, mut to) = (std::fs::File::open("/dev/zero").unwrap(), vec![0; SIZE]);
            while stop.get() == 0 {
                black_box(zeroes.read(&mut to).unwrap());
            }
        },
    ];
    for (index, hog) in hogs.into_iter().enumerate() {
        println!("hog {index}");
        let (runtime, stop) = (Builder::new().procs(1).build().unwrap(), Count::default());
        let hogs = start_hogs(&runtime, 2, &stop, hog);
        // A hog that is not suspended runs on beside the other, and then neither is retaken again.
        let before = runtime.counters().suspensions;
        until(|| runtime.counters().suspensions >= before + 20);
        stop.add();
        join_all(hogs);
    }
}

/// Computes until its thread has used this much more CPU time.
fn use_cpu(amount: Duration) {
    let cpu_time = || Duration::from(ClockId::CLOCK_THREAD_CPUTIME_ID.now().unwrap());
    let start = cpu_time();
    while cpu_time() - start < amount {
        burn(MILLISECOND / 10);
    }
}

#[test]
fn long_jobs_do_not_each_take_a_thread_even_beside_a_ticker() {
    const JOBS: usize = 64;
    // Here a thread of its own is not a given, and making a stack takes none.
    let builder = builder_in(Mode::Shared).policy(Go::tuned().time_slice(5 * MILLISECOND));
    let (runtime, stop) = (builder.procs(1).build().unwrap(), Count::default());
    let ticker = runtime.spawn(stop.lend(|stop| until(|| stop.get() > 0)));
    let job = || (use_cpu(8 * MILLISECOND), kernel_thread()).1;
    let threads = join_all((0..JOBS).map(|_| runtime.spawn(job)));
    stop.add();
    ticker.join().unwrap();
    // The limit starts at 8. On a busy machine a job takes longer, and it doubles once or twice.
    let threads = HashSet::<_>::from_iter(threads).len();
    assert!(threads < JOBS * 3 / 4, "{threads}");
}

#[test]
fn hogs_that_wait_for_all_the_others_to_start_are_not_kept_back_for_good() {
    each_setup(|setup| {
        let (runtime, started) = (setup.with_procs(1), Count::default());
        let meet = |started: &Count| {
            started.add();
            while started.get() < 10 {}
        };
        join_all((0..10).map(|_| runtime.spawn(started.lend(meet))));
    });
}

#[test]
fn only_a_slice_below_the_floor_gets_a_warning() {
    let floor = RuntimeMonitor::SHORTEST_SLICE;
    for (slice, warns) in [(floor / 2, true), (floor, false)] {
        let build = || drop(Builder::new().policy(Go::new().time_slice(slice)).build());
        if let Some(ended) = in_child(&format!("{slice:?}"), build) {
            let warning = format!("{slice:?}, but the monitor ends none sooner than {floor:?}");
            assert_eq!(ended.output.contains(&warning), warns, "{}", ended.output);
        }
    }
}
