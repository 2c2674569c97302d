//! What the diagnostics say of a goroutine that parks from inside another crate.

use std::hint::black_box;
use std::io::{self, BufRead, BufReader, Read};
use std::sync::{Condvar, Mutex, mpsc};
use std::thread;

use gmp::diag::{Inspector, times};

use crate::support::*;

#[test]
fn a_dump_places_the_wait_in_the_callers_own_code() {
    // Each is on one line, and keeps its frame by what it does with the result.
    const FIRST: u32 = line!() + 3;
    #[rustfmt::skip]
    const WAITS: [fn(); 8] = [
        || _ = black_box(tcp_pair().0.read_exact(&mut [0; 4])),
        || _ = black_box(BufReader::new(&tcp_pair().0).read_line(&mut String::new())),
        || _ = black_box(io::copy(&mut io::pipe().as_mut().unwrap().0, &mut io::sink())),
        || _ = black_box(&thread::sleep(TIMEOUT)),
        || _ = black_box(mpsc::channel::<()>().1.recv_timeout(TIMEOUT)),
        || _ = black_box(Condvar::new().wait(Mutex::new(()).lock().unwrap()).is_ok()),
        || _ = black_box(crossbeam_channel::bounded::<()>(0).1.recv()),
        || _ = black_box(&parking_lot::Condvar::new().wait(&mut parking_lot::Mutex::new(()).lock())),
    ];
    enabled(|| {
        for (wait, line) in WAITS.into_iter().zip(FIRST..) {
            let runtime = one_p();
            runtime.spawn(wait);
            let text = loop {
                let dump = runtime.dump();
                if dump.groups[0].wait.is_some() && dump.runtimes[0].goroutines.waiting == 1 {
                    break dump.to_string();
                }
                thread::sleep(MILLISECOND);
            };
            let place = text.lines().find(|line| line.starts_with("  waits at "));
            let expected = format!("{}:{line}", file!());
            assert!(place.unwrap().ends_with(&expected), "{text}");
            runtime.shutdown_leaking();
        }
    });
}

#[test]
fn an_intercepted_wait_counts_as_waiting_and_not_as_blocked() {
    on_one_p(|| {
        Inspector::current().unwrap().measure_times(true);
        gmp::yield_now();
        let before = times().unwrap();
        thread::sleep(50 * MILLISECOND);
        let spent = times().unwrap() - before;
        assert!(spent.waiting > spent.blocked + spent.running, "{spent}");
    });
}
