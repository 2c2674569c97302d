//! A stack overflow gets a message, and every other fault goes where it went before.

use std::ffi::c_int;
use std::hint::black_box;
use std::os::unix::process::ExitStatusExt;

use gmp::{GoroutineBuilder, Mode};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

use crate::common::{Ended, builder_in, everywhere, in_child};

const EARLIER_HANDLER_RAN: i32 = 77;

fn use_stack(bytes: usize) -> u8 {
    let frame = black_box([1_u8; 1024]);
    match bytes.checked_sub(frame.len()) {
        Some(rest) => use_stack(rest) ^ black_box(&frame)[0],
        None => 0,
    }
}

fn touch_an_unmapped_page() {
    // SAFETY: the test is there to fault, in a process of its own.
    unsafe { libc::memset(black_box(std::ptr::without_provenance_mut(4096)), 0, 1) };
}

/// Runs `body` in a child for each mode. No runtime exists there before it.
fn crash_in_each_mode(body: impl Fn(Option<Mode>), check: impl Fn(Ended)) {
    for mode in [None, Some(Mode::Threads), Some(Mode::Shared)] {
        let crash = || {
            nix::sys::prctl::set_dumpable(false).unwrap();
            body(mode);
        };
        in_child(&format!("{mode:?}"), crash).map(&check);
    }
}

fn runtime(mode: Option<Mode>) -> gmp::Runtime {
    let builder = mode.map_or_else(gmp::Builder::new, builder_in);
    builder.procs(2).build().unwrap()
}

fn install_earlier_handler() {
    extern "C" fn leave(_: c_int) {
        // SAFETY: async-signal-safe.
        unsafe { libc::_exit(EARLIER_HANDLER_RAN) }
    }

    let action = SigAction::new(
        SigHandler::Handler(leave),
        SaFlags::empty(),
        SigSet::empty(),
    );
    // SAFETY: the handler only ends the process.
    unsafe { sigaction(Signal::SIGSEGV, &action) }.unwrap();
}

#[test]
fn an_overflow_aborts_naming_the_goroutine_and_the_setting() {
    let overflow = |mode| {
        install_earlier_handler();
        let recurse = || (gmp::yield_now(), use_stack(usize::MAX));
        let named = GoroutineBuilder::new().name("bottomless");
        let _ = named.spawn_on(&runtime(mode), recurse).unwrap().join();
    };
    crash_in_each_mode(overflow, |Ended { status, output }| {
        assert_eq!(status.signal(), Some(libc::SIGABRT), "{output}");
        for part in ["stack overflow", "\"bottomless\"", file!(), "`stack_size`"] {
            assert!(output.contains(part), "{output}");
        }
    });
}

#[test]
fn a_frame_larger_than_the_whole_stack_does_not_leap_the_guard() {
    #[inline(never)]
    fn huge_frame() -> u8 {
        black_box(&mut [0; 2 << 20])[0]
    }

    crash_in_each_mode(
        |mode| _ = runtime(mode).run(huge_frame),
        |ended| assert!(ended.output.contains("gmp: stack overflow"), "{ended:?}"),
    );
}

#[test]
fn another_fault_reaches_the_handler_that_was_there_before() {
    let fault = |mode| {
        install_earlier_handler();
        runtime(mode).run(touch_an_unmapped_page);
    };
    crash_in_each_mode(fault, |ended| {
        assert_eq!(ended.status.code(), Some(EARLIER_HANDLER_RAN), "{ended:?}");
    });
}

#[test]
fn another_fault_with_no_handler_of_the_user_s_kills_as_usual() {
    crash_in_each_mode(
        |mode| runtime(mode).run(touch_an_unmapped_page),
        |ended| {
            assert_eq!(ended.status.signal(), Some(libc::SIGSEGV), "{ended:?}");
            assert!(!ended.output.contains("stack overflow"), "{ended:?}");
        },
    );
}

#[test]
fn a_plain_thread_s_overflow_still_gets_the_standard_message() {
    let overflow = |mode| {
        runtime(mode).run(|| ());
        let _ = std::thread::spawn(|| use_stack(usize::MAX)).join();
    };
    crash_in_each_mode(overflow, |Ended { output, .. }| {
        assert!(output.contains("has overflowed its stack"), "{output}");
    });
}

#[test]
fn a_goroutine_can_use_the_stack_that_it_was_given() {
    everywhere(|| {
        use_stack(80 << 10);
        let large = GoroutineBuilder::new().stack_size(8 << 20);
        large.spawn(|| use_stack(3 << 20)).unwrap().join().unwrap();
    });
}
