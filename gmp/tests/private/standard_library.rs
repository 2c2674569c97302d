//! The parts of std and libc that know which thread calls them.

use std::backtrace::Backtrace;
use std::collections::HashSet;
use std::io::{self, Write};
use std::net::ToSocketAddrs;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};
use std::sync::{Mutex, OnceLock, mpsc};
use std::{fs, thread};

use nix::errno::Errno;

use crate::support::{Crowd, as_goroutine, change_thread, child, runtime, together};

#[test]
fn each_goroutine_is_one_thread_to_std() {
    as_goroutine(|| {
        let crowd = Crowd::gather(30, |_, gate| {
            let id = thread::current().id();
            change_thread();
            gate.wait();
            change_thread();
            assert_eq!(thread::current().id(), id);
            id
        });
        assert_eq!(
            crowd.release().into_iter().collect::<HashSet<_>>().len(),
            30
        );
    });
}

#[test]
fn a_handle_from_before_a_move_unparks() {
    as_goroutine(|| {
        together(4, |_| {
            let (me, (sender, receiver)) = (thread::current(), mpsc::channel());
            change_thread();
            thread::spawn(move || sender.send(()).map(|()| me.unpark()));
            while receiver.try_recv().is_err() {
                thread::park();
            }
        });
    });
}

#[test]
fn errno_is_each_goroutines_own() {
    as_goroutine(|| {
        together(10, |me| {
            let (mine, mut kept) = (1000 + me as i32, 0);
            for _ in 0..20 {
                Errno::set_raw(mine);
                change_thread();
                // Like any library, the runtime may leave the error of a call of its own.
                match Errno::last_raw() {
                    found @ 1000.. => assert_eq!(found, mine),
                    _ => continue,
                }
                kept += 1;
            }
            assert!(kept > 0);
            // libc writes it where code from before the move reads it.
            let missing = fs::metadata("/proc/self/missing").unwrap_err();
            assert_eq!(missing.kind(), io::ErrorKind::NotFound);
            assert_eq!(Errno::last(), Errno::ENOENT);
        });
    });
}

/// The lock is reentrant, so it must take a goroutine for its owner and no other.
#[test]
fn a_line_printed_under_the_stdout_lock_stays_whole() {
    let outputs = as_goroutine(|| {
        together(8, |me| {
            let mut held = io::stdout().lock();
            write!(held, "<{me}").unwrap();
            change_thread();
            print!(" {me}");
            change_thread();
            println!(" {me}>");
        });
    });
    for output in outputs {
        let whole = |me| output.contains(&format!("<{me} {me} {me}>\n"));
        assert!((0..8).all(whole), "{output}");
    }
}

#[test]
fn a_mutex_is_released_and_poisoned_from_another_kernel_thread() {
    static COUNT: Mutex<usize> = Mutex::new(0);
    as_goroutine(|| {
        together(8, |_| {
            let mut count = COUNT.lock().unwrap();
            let before = *count;
            change_thread();
            *count = before + 1;
        });
        assert_eq!(*COUNT.lock().unwrap(), 8);
        let poisoner = gmp::spawn(|| {
            let _count = COUNT.lock();
            change_thread();
            std::panic::resume_unwind(Box::new(()));
        });
        assert!(poisoner.join().is_err() && COUNT.is_poisoned());
    });
}

#[test]
fn a_once_lock_is_filled_once_by_a_goroutine_that_moves() {
    static FIRST: OnceLock<usize> = OnceLock::new();
    as_goroutine(|| {
        let seen = together(8, |me| {
            let mut filled = false;
            let first = *FIRST.get_or_init(|| {
                change_thread();
                filled = true;
                me
            });
            assert_eq!(filled, first == me);
            first
        });
        assert_eq!(seen, [seen[0]; 8]);
    });
}

#[test]
fn a_backtrace_has_the_frames_from_before_a_move() {
    #[inline(never)]
    fn entered_before_the_move() -> String {
        change_thread();
        entered_after_the_move().to_string()
    }

    #[inline(never)]
    fn entered_after_the_move() -> Box<Backtrace> {
        Box::new(Backtrace::force_capture())
    }

    as_goroutine(|| {
        for trace in together(2, |_| entered_before_the_move()) {
            let depth = |name| trace.find(name).expect(&trace);
            assert!(depth("entered_after_the_move") < depth("entered_before_the_move"));
        }
    });
}

#[test]
fn a_command_is_started_on_one_kernel_thread_and_awaited_on_another() {
    as_goroutine(|| {
        together(6, |me| {
            let mut echo = Command::new("echo");
            echo.arg(me.to_string()).stdout(Stdio::piped());
            if me % 2 == 1 {
                // For this, std calls `fork` and `setuid` in place of `posix_spawn`.
                echo.uid(nix::unistd::getuid().as_raw());
            }
            change_thread();
            let running = echo.spawn().unwrap();
            change_thread();
            let output = running.wait_with_output().unwrap();
            assert_eq!(output.stdout, format!("{me}\n").as_bytes());
        });
    });
}

#[test]
fn localhost_is_looked_up() {
    as_goroutine(|| {
        together(6, |_| {
            for _ in 0..3 {
                let found: Vec<_> = ("localhost", 80).to_socket_addrs().unwrap().collect();
                assert!(!found.is_empty() && found.iter().all(|a| a.ip().is_loopback()));
                change_thread();
            }
        });
    });
}

#[test]
fn a_real_thread_is_spawned_on_one_kernel_thread_and_joined_on_another() {
    thread_local!(static NUMBER: std::cell::Cell<usize> = const { std::cell::Cell::new(99) });
    as_goroutine(|| {
        together(10, |me| {
            NUMBER.set(me);
            let real = thread::spawn(|| (NUMBER.replace(0), gmp::in_goroutine()));
            change_thread();
            assert_eq!((real.join().unwrap(), NUMBER.get()), ((99, false), me));
        });
    });
}

#[test]
fn exit_and_abort_end_the_process() {
    let ended_by = |case, end: fn()| {
        let after_a_move = move || {
            change_thread();
            end();
        };
        Some(child(case, || runtime().run(after_a_move))?.status)
    };
    let exited = ended_by("exit", || std::process::exit(7));
    let aborted = ended_by("abort", || std::process::abort());
    assert_eq!(exited.unwrap().code(), Some(7));
    assert_eq!(aborted.unwrap().signal(), Some(libc::SIGABRT));
}
