//! The places where a call must not park.

use std::ffi::c_int;
use std::io::{self, BufRead, BufReader};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{OnceLock, mpsc};
use std::thread::{self, Thread};
use std::{mem, ptr};

use gmp_test_support::ChildTest;
use nix::sys::signal::{SigSet, Signal, kill, raise};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, alarm, dup2_stderr, fork};

use crate::futexes::futex;
use crate::support::*;

/// Whether a sleep or a yield inside `around` lets another goroutine run on the one P.
fn parks(around: impl FnOnce(fn())) -> bool {
    let other = gmp::spawn(|| ());
    around(|| {
        thread::sleep(2 * MILLISECOND);
        // The sleep may have been over before it parked, if the thread lost its core.
        thread::yield_now();
    });
    let has_run = other.is_finished();
    other.join().unwrap();
    has_run
}

#[test]
fn nothing_parks_before_enable() {
    ChildTest::new("off", TIMEOUT).passes(|| {
        one_p().run(|| {
            assert!(!parks(|sleep| sleep()));
            gmp_intercept::enable().unwrap();
            gmp_intercept::enable().unwrap();
            assert!(parks(|sleep| sleep()));
        });
    });
}

#[test]
fn nothing_parks_where_the_goroutine_must_keep_its_thread() {
    on_one_p(|| {
        assert!(!parks(gmp::with_os_thread_locals));
        assert!(!parks(|sleep| {
            let _guard = gmp::wait::NoSuspend::new();
            sleep();
        }));
        assert!(!parks(|sleep| {
            let blocked = SigSet::from(Signal::SIGUSR1);
            blocked.thread_block().unwrap();
            sleep();
            blocked.thread_unblock().unwrap();
        }));
        assert!(parks(|sleep| sleep()));
    });
}

#[test]
fn nothing_parks_in_shared_mode() {
    enabled(|| {
        // SAFETY: the goroutines use no thread-local.
        let builder = unsafe {
            gmp::Builder::new()
                .procs(1)
                .no_monitor()
                .share_thread_locals()
        };
        builder
            .build()
            .unwrap()
            .run(|| assert!(!parks(|sleep| sleep())));
    });
}

fn install(signal: c_int, flags: c_int, handler: extern "C" fn(c_int)) {
    // SAFETY: all zeroes is a valid action, and the handlers of this file are async-signal-safe.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (handler as usize, flags | libc::SA_RESTART);
        assert_eq!(libc::sigaction(signal, &action, ptr::null_mut()), 0);
    }
}

#[test]
fn nothing_parks_in_a_signal_handler_on_either_stack() {
    extern "C" fn sleep(_: c_int) {
        thread::sleep(2 * MILLISECOND);
    }
    on_one_p(|| {
        for flags in [libc::SA_ONSTACK, libc::SA_NODEFER, 0] {
            install(libc::SIGUSR1, flags, sleep);
            assert!(!parks(|_| raise(Signal::SIGUSR1).unwrap()));
            assert!(parks(|sleep| sleep()));
        }
    });
}

#[test]
fn nothing_parks_in_a_handler_that_was_installed_before_enable() {
    extern "C" fn sleep(_: c_int) {
        thread::sleep(2 * MILLISECOND);
    }
    ChildTest::new("early", TIMEOUT).passes(|| {
        install(libc::SIGUSR1, libc::SA_NODEFER, sleep);
        gmp_intercept::enable().unwrap();
        one_p().run(|| assert!(!parks(|_| raise(Signal::SIGUSR1).unwrap())));
    });
}

#[test]
fn nothing_parks_in_a_handler_that_runs_during_enable() {
    static IS_IN_HANDLER: AtomicBool = AtomicBool::new(false);
    static IS_ENABLED: AtomicBool = AtomicBool::new(false);
    extern "C" fn spin(_: c_int) {
        IS_IN_HANDLER.store(true, SeqCst);
        while !IS_ENABLED.load(SeqCst) {
            thread::yield_now();
        }
    }
    unsafe extern "C" {
        /// glibc's other name for `signal`, which is not intercepted. Only a scan finds its handler.
        fn bsd_signal(signal: c_int, handler: extern "C" fn(c_int)) -> libc::sighandler_t;
    }
    ChildTest::new("during", TIMEOUT).passes(|| {
        // The scan comes to this signal last.
        let signal = libc::SIGRTMAX();
        // SAFETY: the handler is async-signal-safe.
        assert_ne!(unsafe { bsd_signal(signal, spin) }, libc::SIG_ERR);
        let runtime = one_p();
        // SAFETY: it takes no pointer, and the signal has a handler.
        let raising = runtime.spawn(move || parks(|_| _ = unsafe { libc::raise(signal) }));
        while !IS_IN_HANDLER.load(SeqCst) {
            thread::yield_now();
        }
        gmp_intercept::enable().unwrap();
        IS_ENABLED.store(true, SeqCst);
        assert!(!raising.join().unwrap());
    });
}

#[test]
fn a_signal_handler_wakes_a_goroutine_whatever_it_interrupts() {
    static PARKED: OnceLock<Thread> = OnceLock::new();
    static SIGNALS: AtomicU32 = AtomicU32::new(0);
    static IS_OVER: AtomicBool = AtomicBool::new(false);
    extern "C" fn unpark(_: c_int) {
        SIGNALS.fetch_add(1, SeqCst);
        PARKED.get().unwrap().unpark();
    }
    enabled(|| {
        install(libc::SIGUSR1, 0, unpark);
        let runtime = one_p();
        // The signal finds this goroutine in the table or the allocator, or its M in the scheduler.
        runtime.spawn(|| {
            static WORD: AtomicU32 = AtomicU32::new(0);
            gmp::spawn(|| while futex(&WORD, libc::FUTEX_WAIT, 0, ptr::null(), 0).is_ok() {});
            while !IS_OVER.load(SeqCst) {
                futex(&WORD, libc::FUTEX_WAKE, 1, ptr::null(), 0).unwrap();
                std::hint::black_box(vec![0u8; 5000]);
                thread::yield_now();
            }
            WORD.store(1, SeqCst);
            futex(&WORD, libc::FUTEX_WAKE, 1, ptr::null(), 0).unwrap();
        });
        let (report, reported) = mpsc::channel();
        runtime.spawn(move || {
            PARKED.set(thread::current()).unwrap();
            for seen in 0..2000 {
                report.send(nix::unistd::gettid()).unwrap();
                while SIGNALS.load(SeqCst) == seen {
                    thread::park();
                }
            }
            IS_OVER.store(true, SeqCst);
        });
        for machine in reported {
            // SAFETY: it takes no pointer, and the signal has a handler.
            unsafe {
                libc::syscall(
                    libc::SYS_tgkill,
                    std::process::id(),
                    machine.as_raw(),
                    libc::SIGUSR1,
                )
            };
        }
        assert_eq!(SIGNALS.load(SeqCst), 2000);
    });
}

#[test]
fn nothing_parks_in_the_child_of_a_fork() {
    on_one_p(|| {
        // SAFETY: the child calls nothing that needs another thread, and ends with `_exit`.
        let child = unsafe { libc::fork() };
        if child == 0 {
            // Had it parked, the child would wait for ever for an M that it does not have.
            thread::sleep(MILLISECOND);
            let is_refused =
                gmp_intercept::enable().is_err_and(|e| e.to_string().contains("forked"));
            // SAFETY: it takes no pointer.
            unsafe { libc::_exit(if is_refused { 7 } else { 1 }) };
        }
        let mut status = 0;
        // SAFETY: the status is a valid place.
        assert_eq!(unsafe { libc::waitpid(child, &mut status, 0) }, child);
        assert_eq!(libc::WEXITSTATUS(status), 7);
    });
}

#[test]
fn a_wait_that_only_a_signal_can_end_is_reported_but_goes_on() {
    static WORD: AtomicU32 = AtomicU32::new(0);
    extern "C" fn wake(_: c_int) {
        let _ = futex(&WORD, libc::FUTEX_WAKE, 1, ptr::null(), 0);
    }
    ChildTest::new("alone", TIMEOUT).passes(|| {
        let (errors, writer) = io::pipe().unwrap();
        // The fork leaves the harness's thread behind, which would hide a deadlock.
        // SAFETY: that thread only waits, and holds no lock.
        let ForkResult::Parent { child } = unsafe { fork() }.unwrap() else {
            alarm::set(TIMEOUT.as_secs() as u32);
            dup2_stderr(writer).unwrap();
            install(libc::SIGUSR1, 0, wake);
            gmp_intercept::enable().unwrap();
            gmp::run(|| futex(&WORD, libc::FUTEX_WAIT, 0, ptr::null(), 0)).unwrap();
            std::process::exit(7);
        };
        drop(writer);
        let report = BufReader::new(errors).lines().next().unwrap().unwrap();
        assert!(
            report.contains("probable deadlock") && report.contains("signal"),
            "{report}"
        );
        kill(child, Signal::SIGUSR1).unwrap();
        assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 7)));
    });
}

#[test]
fn a_call_that_cannot_block_does_not_queue_behind_those_that_do() {
    enabled(|| {
        let runtime = gmp::Builder::new()
            .procs(1)
            .max_threads(16)
            .build()
            .unwrap();
        runtime.run(|| {
            // While a goroutine awaits the network, nothing takes the queue for stuck, however long
            // the dump below keeps the last thread.
            let (socket, _peer) = gmp::net::UnixDatagram::pair().unwrap();
            spawn_parked(move || socket.recv(&mut [0]));
            let file = tempfile::NamedTempFile::new().unwrap();
            file.as_file().lock().unwrap();
            let lock = |_| {
                let file = file.reopen().unwrap();
                gmp::spawn(move || file.lock().unwrap())
            };
            let waiters = Vec::from_iter((0..20).map(lock));
            while !waiters.iter().any(|g| g.state() == gmp::State::Waiting) {
                gmp::sleep(MILLISECOND);
            }
            assert!(file.reopen().unwrap().try_lock().is_err());
            assert!(gmp::dump().goroutine_count() > 20);
            assert!(waiters.iter().any(|g| g.state() == gmp::State::Waiting));
            file.as_file().unlock().unwrap();
            waiters.into_iter().for_each(|g| g.join().unwrap());
        });
    });
}
