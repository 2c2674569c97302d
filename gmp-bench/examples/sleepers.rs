//! What a parked goroutine costs 5 s after its stack or its `malloc` cache was used heavily.
//!
//! Each case runs in a process of its own, since stacks and the heap outlive a runtime. Linux only.

use std::hint::black_box;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use gmp::sync::Barrier;
use gmp_bench::{Result, footprint};

const SLEEPERS: usize = 2000;
const WAIT: Duration = Duration::from_secs(5);

struct Case {
    name: &'static str,
    /// What the goroutines do that have the stacks before the sleepers.
    earlier: fn(),
    /// What each sleeper does before it parks.
    own: fn(),
}

const CASES: [Case; 4] = [
    Case {
        name: "did nothing",
        earlier: || (),
        own: || (),
    },
    Case {
        name: "follows one that used 150 KiB of stack",
        earlier: || descend(150),
        own: || (),
    },
    Case {
        name: "used 150 KiB of stack",
        earlier: || (),
        own: || descend(150),
    },
    Case {
        name: "freed 500 strings",
        earlier: || (),
        own: free_strings,
    },
];

fn main() -> Result<()> {
    if let Some(number) = std::env::args().nth(1) {
        return measure(&CASES[number.parse::<usize>()?]);
    }
    println!(
        "{:40} {:>9} {:>9}",
        "bytes for one that", "at once", "later"
    );
    for number in 0..CASES.len() {
        let mut child = Command::new(std::env::current_exe()?);
        anyhow::ensure!(child.arg(number.to_string()).status()?.success());
    }
    Ok(())
}

fn measure(case: &'static Case) -> Result<()> {
    gmp::run(|| {
        let before = footprint("self")?;
        let each = || footprint("self").map(|now| now.saturating_sub(before) / SLEEPERS as u64);
        park_all(case.earlier)();
        let release = park_all(case.own);
        let at_once = each()?;
        gmp::sleep(WAIT);
        println!("{:40} {at_once:9} {:9}", case.name, each()?);
        release();
        Ok(())
    })
}

/// Returns once every goroutine has done `work`. The result lets them end, and waits for that.
fn park_all(work: fn()) -> impl FnOnce() {
    let barrier = Arc::new(Barrier::new(SLEEPERS + 1));
    let spawn = |_| {
        let barrier = Arc::clone(&barrier);
        gmp::spawn(move || {
            work();
            barrier.wait();
            barrier.wait();
        })
    };
    let sleepers = Vec::from_iter((0..SLEEPERS).map(spawn));
    barrier.wait();
    move || {
        barrier.wait();
        for sleeper in sleepers {
            sleeper.join().expect("a sleeper panicked");
        }
    }
}

/// Touches about so many KiB of stack.
fn descend(kibibytes: usize) {
    let mut frame = [1u8; 1000];
    black_box(&mut frame);
    if kibibytes > 0 {
        descend(kibibytes - 1);
    }
    black_box(&frame);
}

/// Their lengths cover every size that glibc caches for a thread.
fn free_strings() {
    black_box(Vec::from_iter((0..500).map(|n| "x".repeat(2 * n + 1))));
}
