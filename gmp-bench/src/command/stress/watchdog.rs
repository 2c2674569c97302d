//! Ends the process at the first failed check or hang.

use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{panic, process, thread};

use gmp_bench::text::print_to_stderr;

use super::tracking;

/// The watchdog counts its checks and not the time, so that a SIGSTOP does not look like a hang.
const CHECKS_PER_SECOND: usize = 10;

pub(super) struct Watchdog(Arc<Mutex<Watched>>);

#[derive(Default)]
struct Watched {
    seed: u64,
    awaited: &'static str,
}

impl Watchdog {
    pub(super) fn start(patience: usize) -> Self {
        // The scenes panic on purpose with `resume_unwind`, which skips the hook. Any other panic
        // is a failure, even where a `join` or a shutdown would swallow it.
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            report(panic);
            process::exit(1);
        }));
        let watched = Arc::<Mutex<Watched>>::default();
        let watchdog = Self(Arc::clone(&watched));
        thread::spawn(move || {
            await_hang(patience);
            watched.lock().unwrap().report(patience);
            process::exit(1);
        });
        watchdog
    }

    pub(super) fn watch(&self, seed: u64) {
        self.0.lock().unwrap().seed = seed;
    }

    /// Says what the iteration waits for from now on.
    pub(super) fn awaiting(&self, what: &'static str) {
        self.0.lock().unwrap().awaited = what;
    }
}

fn await_hang(patience: usize) {
    let (mut seen, mut idle_checks) = (tracking::progress(), 0);
    while idle_checks / CHECKS_PER_SECOND < patience {
        thread::sleep(Duration::from_secs(1) / CHECKS_PER_SECOND as u32);
        let now = tracking::progress();
        idle_checks = if now == seen { idle_checks + 1 } else { 0 };
        seen = now;
    }
}

impl Watched {
    fn report(&self, patience: usize) {
        print_to_stderr(format!(
            "hang in seed {}: no progress for {patience} s, awaiting {}; \
             {} goroutines or messages have yet to run or arrive, and {} values to be dropped",
            self.seed,
            self.awaited,
            tracking::unconsumed(),
            tracking::undropped(),
        ));
        print_to_stderr(gmp::dump());
    }
}
