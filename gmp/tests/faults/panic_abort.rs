//! What gmp does when panics abort. `scripts/test-panic-abort` builds and runs this, since Cargo
//! builds every test to unwind.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::time::Duration;

use gmp::{Aborted, Builder, Mode, Runtime, State};

/// `SIGABRT`, on Linux and macOS alike.
const ABORTED: i32 = 6;

fn shutdown_leaks_what_it_cannot_unwind(runtime: Runtime) {
    let parked = runtime.spawn(|| gmp::sleep(Duration::MAX));
    while parked.state() != State::Waiting {
        std::thread::yield_now();
    }
    assert_eq!(runtime.shutdown(), Some(1));
    let failure = parked.join().unwrap_err();
    assert_eq!(failure.downcast_ref(), Some(&Aborted::Leaked));
}

fn main() {
    let runtime = |mode: &str| match mode {
        "threads" => Builder::new().mode(Mode::Threads).build().unwrap(),
        _ => Builder::new().build().unwrap(),
    };
    if let Some(mode) = std::env::args().nth(1) {
        let _ = runtime(&mode).spawn(|| panic!("on purpose")).join();
        return;
    }
    for mode in ["default", "threads"] {
        shutdown_leaks_what_it_cannot_unwind(runtime(mode));
        let this = std::env::current_exe().unwrap();
        let child = Command::new(this).arg(mode).output().unwrap();
        assert_eq!(child.status.signal(), Some(ABORTED), "{child:?}");
        assert!(String::from_utf8_lossy(&child.stderr).contains("on purpose"));
    }
    println!("a panic aborts with its message, and shutdown leaks");
}
