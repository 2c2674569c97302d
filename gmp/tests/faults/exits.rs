//! A goroutine ends the process. `panic_abort.rs` has the case that needs a build of its own.

use std::os::unix::process::ExitStatusExt;

use gmp::Builder;

use crate::common::{Count, until};
use crate::{HOUR, ends_in_each_mode, until_parked};

/// Calls `end` beside goroutines that are parked, blocked, locked and suspended.
fn end_in_a_crowd(builder: Builder, end: fn()) {
    let runtime = builder.build().unwrap();
    until_parked(&runtime.spawn(|| (gmp::lock_os_thread(), gmp::sleep(HOUR)).1));
    runtime.spawn(|| std::thread::sleep(HOUR));
    let hogs = Count::default();
    for _ in 0..2 {
        runtime.spawn(hogs.lend(|hogs| (hogs.add(), while hogs.get() != 0 {})));
    }
    until(|| hogs.get() == 2);
    runtime.run(end);
}

#[test]
fn exit_flushes_runs_the_exit_handlers_and_sets_the_status() {
    extern "C" fn at_exit() {
        println!("handler ran");
    }

    let exit = || {
        // SAFETY: the handler returns.
        unsafe { libc::atexit(at_exit) };
        gmp::yield_now();
        print!("half a line, ");
        std::process::exit(42);
    };
    for end in ends_in_each_mode(|builder| end_in_a_crowd(builder, exit)) {
        assert_eq!(end.status.code(), Some(42), "{end:?}");
        assert!(end.output.contains("half a line, handler ran"), "{end:?}");
    }
}

#[test]
fn abort_kills_with_its_signal() {
    for end in ends_in_each_mode(|builder| end_in_a_crowd(builder, || std::process::abort())) {
        assert_eq!(end.status.signal(), Some(libc::SIGABRT), "{end:?}");
    }
}
