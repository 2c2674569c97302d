//! How fast `gmp::testing` is. Tests are debug builds, so run it both ways:
//!
//! ```text
//! cargo run -p gmp-bench --example testing
//! cargo run -p gmp-bench --example testing --release
//! ```

use std::time::{Duration, Instant};

use gmp::Mode;
use gmp::sync::Mutex;
use gmp::testing::Builder;

const HOUR: Duration = Duration::from_secs(3600);
const SLEEPERS: u32 = 100;
const SCHEDULES: u64 = 500;

/// Each goroutine sleeps through an hour, `nap` at a time. No two wake at the same moment, so the
/// clock jumps for every sleep.
fn sleep_for_an_hour(nap: Duration) {
    let start = gmp::time::now();
    let sleeper = |number| {
        gmp::spawn(move || {
            gmp::sleep(nap * number / SLEEPERS);
            while gmp::time::now() - start < HOUR {
                gmp::sleep(nap);
            }
        })
    };
    for sleeper in Vec::from_iter((0..SLEEPERS).map(sleeper)) {
        sleeper.join().unwrap();
    }
}

/// Beside the test's own goroutine, `children` each take a lock twice and send a message.
fn small_program(children: usize) {
    let (count, (sender, receiver)) = (Mutex::new(0), gmp::chan::bounded(1));
    gmp::scope(|scope| {
        for _ in 0..children {
            scope.spawn(|| {
                *count.lock() += 1;
                let seen = *count.lock();
                sender.send(seen).unwrap();
            });
        }
        assert_eq!(receiver.iter().take(children).max(), Some(children));
    });
}

fn median_of_five(work: impl Fn()) -> Duration {
    let mut times = [(); 5].map(|()| {
        let start = Instant::now();
        work();
        start.elapsed()
    });
    times.sort();
    times[2]
}

fn main() {
    let threads = Builder::new().mode(Mode::Threads);
    for (mode, builder, naps) in [
        ("default mode", Builder::new(), &[60, 10, 1][..]),
        ("threads mode", threads, &[60]),
    ] {
        for nap in naps.iter().copied().map(Duration::from_secs) {
            let time = median_of_five(|| builder.run(move || sleep_for_an_hour(nap)));
            println!("{mode}: {SLEEPERS} goroutines, an hour in sleeps of {nap:?}: {time:.1?}");
        }
        for children in [2, 4] {
            let time =
                median_of_five(|| builder.explore(SCHEDULES, move || small_program(children)));
            let rate = SCHEDULES as f64 / time.as_secs_f64();
            println!("{mode}: {} goroutines: {rate:.0} schedules/s", children + 1);
        }
    }
}
