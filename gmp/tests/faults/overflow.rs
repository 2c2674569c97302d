//! The guard catches the large frames of C, and the handler that reports an overflow passes any other
//! fault on as the kernel would have delivered it. `sched/overflow.rs` has the plain cases.

use std::ffi::{c_int, c_void};
use std::hint::black_box;
use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::{io, ptr};

use gmp::Builder;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, raise, sigaction};

use crate::common::{Ended, in_child};

const FAULTS: [Signal; 2] = [Signal::SIGSEGV, Signal::SIGBUS];
const UNMAPPED: usize = 4096;

/// In a child, installs `action` before any runtime exists, and then runs `body` as a goroutine.
fn after_installing(
    signal: Signal,
    action: SigAction,
    body: impl FnOnce() + Send + 'static,
) -> Option<Ended> {
    in_child(&format!("{signal} {:?}", action.flags()), || {
        nix::sys::prctl::set_dumpable(false).unwrap();
        // SAFETY: every handler in this file is async-signal-safe.
        unsafe { sigaction(signal, &action) }.unwrap();
        Builder::new().build().unwrap().run(body);
    })
}

/// A handler that says that it ran. It ends the process if it is called without end.
fn announcing(flags: SaFlags) -> SigAction {
    static CALLS: AtomicUsize = AtomicUsize::new(0);

    extern "C" fn announce(_: c_int) {
        let _ = nix::unistd::write(io::stderr(), b"handler ran\n");
        if CALLS.fetch_add(1, SeqCst) == 10 {
            std::process::abort();
        }
    }

    SigAction::new(SigHandler::Handler(announce), flags, SigSet::empty())
}

/// Makes the kernel raise `signal` for an access that fails each time it is tried.
fn fault(signal: Signal) {
    let mut address = ptr::without_provenance_mut(UNMAPPED);
    // SAFETY: the test is there to fault, in a process of its own.
    unsafe {
        if signal == Signal::SIGBUS {
            // A page beyond the end of a file.
            let file = libc::memfd_create(c"empty".as_ptr(), 0);
            let access = libc::PROT_WRITE;
            address = libc::mmap(ptr::null_mut(), 1, access, libc::MAP_SHARED, file, 0);
        }
        libc::memset(black_box(address), 0, 1);
    }
}

/// Touches the stack as a recursive C function does whose frames of `frame` bytes are not probed.
fn descend_unprobed(offset: usize, frame: usize) {
    let local = 0_u8;
    let mut address = black_box(&raw const local).wrapping_sub(offset);
    loop {
        address = address.wrapping_sub(frame);
        // SAFETY: the test is there to fault, in a process of its own.
        black_box(unsafe { libc::strnlen(address.cast(), black_box(1)) });
    }
}

#[test]
fn the_largest_unprobed_frames_of_glibc_do_not_leap_the_guard() {
    // The largest fixed frame of glibc 2.36 on x86-64, and the most that it takes with `alloca`.
    for frame in [33_312, 64 << 10] {
        // Where a frame lands depends on where the first one began.
        for offset in (0..frame).step_by(16 << 10) {
            let ended = in_child(&format!("{frame} {offset}"), || {
                nix::sys::prctl::set_dumpable(false).unwrap();
                let runtime = Builder::new().build().unwrap();
                runtime.run(move || descend_unprobed(offset, frame));
            });
            let Some(ended) = ended else { continue };
            assert!(ended.output.contains("gmp: stack overflow"), "{ended:?}");
        }
    }
}

#[test]
fn an_earlier_one_shot_handler_runs_once_and_then_the_fault_kills() {
    let one_shot = SaFlags::SA_RESETHAND;
    for signal in FAULTS {
        for flags in [one_shot, one_shot | SaFlags::SA_NODEFER] {
            let ended = after_installing(signal, announcing(flags), move || fault(signal));
            let Some(ended) = ended else { continue };
            assert_eq!(ended.output.matches("handler ran").count(), 1, "{ended:?}");
            assert_eq!(ended.status.signal(), Some(signal as c_int), "{ended:?}");
        }
    }
}

#[test]
fn an_overflow_is_still_reported_after_a_one_shot_handler_has_run() {
    let ended = after_installing(Signal::SIGSEGV, announcing(SaFlags::SA_RESETHAND), || {
        raise(Signal::SIGSEGV).unwrap();
        descend_unprobed(0, 1024);
    });
    let Ended { output, .. } = ended.unwrap();
    assert!(output.contains("handler ran"), "{output}");
    assert!(output.contains("gmp: stack overflow"), "{output}");
}

#[test]
fn an_earlier_handler_runs_each_time_with_its_own_mask() {
    const WATCHED: [Signal; 4] = [FAULTS[0], FAULTS[1], Signal::SIGUSR1, Signal::SIGUSR2];
    static BLOCKED: [AtomicUsize; 4] = [const { AtomicUsize::new(0) }; 4];

    extern "C" fn count_blocked(_: c_int) {
        let mask = SigSet::thread_get_mask().unwrap();
        for (signal, count) in WATCHED.into_iter().zip(&BLOCKED) {
            count.fetch_add(mask.contains(signal).into(), SeqCst);
        }
    }

    for signal in FAULTS {
        for flags in [SaFlags::empty(), SaFlags::SA_NODEFER] {
            let handler = SigHandler::Handler(count_blocked);
            let action = SigAction::new(handler, flags, Signal::SIGUSR1.into());
            let ended = after_installing(signal, action, move || {
                let before = SigSet::thread_get_mask();
                (0..2).for_each(|_| raise(signal).unwrap());
                assert_eq!(SigSet::thread_get_mask(), before);
                for (watched, count) in WATCHED.into_iter().zip(&BLOCKED) {
                    let is_deferred = watched == signal && flags.is_empty();
                    let is_blocked = is_deferred || watched == Signal::SIGUSR1;
                    assert_eq!(count.load(SeqCst), 2 * usize::from(is_blocked), "{watched}");
                }
            });
            let Some(ended) = ended else { continue };
            assert!(ended.status.success(), "{ended:?}");
        }
    }
}

#[test]
fn an_earlier_handler_that_asked_for_the_fault_s_address_gets_it() {
    const RIGHT: c_int = 77;

    extern "C" fn check(signal: c_int, info: *mut libc::siginfo_t, registers: *mut c_void) {
        // SAFETY: an `SA_SIGINFO` handler gets a valid `siginfo_t`, and `_exit` is async-signal-safe.
        unsafe {
            let got = (signal, (*info).si_addr().addr(), registers.is_null());
            let is_right = got == (libc::SIGSEGV, UNMAPPED, false);
            libc::_exit(if is_right { RIGHT } else { 1 });
        }
    }

    let handler = SigHandler::SigAction(check);
    let action = SigAction::new(handler, SaFlags::SA_RESETHAND, SigSet::empty());
    let ended = after_installing(Signal::SIGSEGV, action, || fault(Signal::SIGSEGV)).unwrap();
    assert_eq!(ended.status.code(), Some(RIGHT), "{ended:?}");
}

#[test]
fn an_ignored_signal_stays_ignored_when_it_is_sent_and_kills_when_it_is_a_fault() {
    for signal in FAULTS {
        let ignore = SigAction::new(SigHandler::SigIgn, SaFlags::SA_RESETHAND, SigSet::empty());
        let ended = after_installing(signal, ignore, move || {
            (0..2).for_each(|_| raise(signal).unwrap());
            println!("still here");
            fault(signal);
        });
        let Some(ended) = ended else { continue };
        assert!(ended.output.contains("still here"), "{ended:?}");
        assert_eq!(ended.status.signal(), Some(signal as c_int), "{ended:?}");
    }
}
