//! Signals that are meant for somebody else.

use std::ffi::c_int;
use std::process::{Command, Stdio};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;
use std::{fs, thread};

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

use crate::common::{Count, join_all};
use crate::{MILLISECOND, a_bit_of_everything, a_round_trip, alone_in_each_mode};

fn exercise() {
    a_bit_of_everything();
    a_round_trip();
    let start = Instant::now();
    join_all((0..40).map(|_| gmp::spawn(|| gmp::sleep(3 * MILLISECOND))));
    assert!(start.elapsed() >= 3 * MILLISECOND);
}

#[test]
fn a_process_that_is_stopped_and_continued_carries_on() {
    // Longer than a slice, and than a suspended thread's patience.
    const SCRIPT: &str = "for pause in 0.001 0.02 0.1 0.001 0.02; do \
        kill -STOP $PPID; sleep $pause; kill -CONT $PPID; sleep 0.015; done";
    alone_in_each_mode(|builder| {
        let runtime = builder.build().unwrap();
        let mut shell = Command::new("sh");
        let mut shell = shell
            .args(["-c", SCRIPT])
            .stdin(Stdio::null())
            .spawn()
            .unwrap();
        while shell.try_wait().unwrap().is_none() {
            runtime.run(exercise);
        }
        assert!(shell.wait().unwrap().success());
        runtime.run(exercise);
        assert_eq!(runtime.shutdown(), Some(0));
    });
}

/// Sends `signal` to each thread of this process, over and over, while `work` runs.
fn in_a_storm_of(signal: Signal, work: impl FnOnce()) {
    static HANDLED: AtomicUsize = AtomicUsize::new(0);

    extern "C" fn count(_: c_int) {
        HANDLED.fetch_add(1, Relaxed);
    }

    // On whatever stack the thread is on, and with no call restarted.
    let action = SigAction::new(
        SigHandler::Handler(count),
        SaFlags::empty(),
        SigSet::empty(),
    );
    // SAFETY: the handler only counts.
    unsafe { sigaction(signal, &action) }.unwrap();
    let over = Count::default();
    let storm = thread::spawn(over.lend(move |over| {
        while over.get() == 0 {
            for task in fs::read_dir("/proc/self/task").unwrap().flatten() {
                let id: i32 = task.file_name().to_str().unwrap().parse().unwrap();
                // SAFETY: it takes no pointer, and reaches only this process.
                unsafe { libc::syscall(libc::SYS_tgkill, std::process::id(), id, signal as c_int) };
            }
            thread::sleep(MILLISECOND / 10);
        }
    }));
    crate::common::until(|| HANDLED.load(Relaxed) > 0);
    work();
    over.add();
    storm.join().unwrap();
}

#[test]
fn a_profiler_s_signals_disturb_nothing_from_build_to_shutdown() {
    alone_in_each_mode(|builder| {
        in_a_storm_of(Signal::SIGPROF, || {
            let runtime = builder.build().unwrap();
            for _ in 0..3 {
                runtime.run(exercise);
                gmp::trim_slots();
            }
            assert_eq!(runtime.shutdown(), Some(0));
            gmp::trim_slots();
        });
    });
}

#[test]
fn nor_do_stray_copies_of_the_monitor_s_own_signal() {
    crate::common::alone(|| {
        in_a_storm_of(Signal::SIGURG, || {
            let runtime = gmp::Builder::new().procs(1).build().unwrap();
            (0..3).for_each(|_| runtime.run(exercise));
        });
    });
}
