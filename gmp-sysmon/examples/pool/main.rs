//! A pool with two Ps replaces its blocked workers and time-slices its hogs.
//!
//! Each part can finish only if that works. The times are printed, not checked.

mod pool;

use std::io::{self, ErrorKind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Barrier, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use pool::Pool;

const PROCS: usize = 2;
const PATIENCE: Duration = Duration::from_secs(30);

fn main() -> io::Result<()> {
    let pool = match Pool::start(PROCS) {
        Err(error) if error.kind() == ErrorKind::Unsupported => {
            println!("skipped: {error}");
            return Ok(());
        }
        pool => pool?,
    };
    blocked_workers_are_replaced(&pool);
    hogs_take_turns(&pool);
    pool.stop();
    Ok(())
}

fn blocked_workers_are_replaced(pool: &Pool) {
    const JOBS: usize = 8 * PROCS;
    let all_started = Arc::new(Barrier::new(JOBS));
    let (done, finished) = mpsc::channel();
    let start = Instant::now();
    for _ in 0..JOBS {
        let (all_started, done) = (Arc::clone(&all_started), done.clone());
        pool.spawn(move || {
            all_started.wait();
            (0..5).for_each(|_| thread::sleep(Duration::from_millis(100)));
            done.send(()).unwrap();
        });
    }
    for _ in 0..JOBS {
        finished
            .recv_timeout(PATIENCE)
            .expect("a blocked job kept its P");
    }
    println!(
        "{JOBS} jobs x 5 unannounced sleeps of 100 ms: {:.1?}",
        start.elapsed()
    );
}

fn hogs_take_turns(pool: &Pool) {
    const HOGS: usize = 2 * PROCS;
    let stop = Arc::new(AtomicBool::new(false));
    let (done, finished) = mpsc::channel();
    for _ in 0..HOGS {
        let (stop, done) = (Arc::clone(&stop), done.clone());
        pool.spawn(move || {
            while !stop.load(Relaxed) {}
            done.send(()).unwrap();
        });
    }
    let start = Instant::now();
    let mut waits = Vec::new();
    while start.elapsed() < Duration::from_secs(1) || pool.suspensions.load(Relaxed) < HOGS {
        assert!(start.elapsed() < PATIENCE, "the hogs were not suspended");
        thread::sleep(Duration::from_millis(1));
        let (queued, (ran, waited)) = (Instant::now(), mpsc::channel());
        pool.spawn(move || ran.send(queued.elapsed()).unwrap());
        waits.push(
            waited
                .recv_timeout(PATIENCE)
                .expect("the hogs starved a short job"),
        );
    }
    stop.store(true, Relaxed);
    for _ in 0..HOGS {
        finished
            .recv_timeout(PATIENCE)
            .expect("a hog was never resumed");
    }
    waits.sort();
    println!(
        "a short job behind {HOGS} hogs waited {:.1?} (median), {:.1?} (worst); {} suspensions",
        waits[waits.len() / 2],
        waits[waits.len() - 1],
        pool.suspensions.load(Relaxed),
    );
}

#[test]
fn runs() -> io::Result<()> {
    main()
}
