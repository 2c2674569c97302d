//! A deadlock is reported, and nothing else is.

use std::io::Read;
use std::panic::catch_unwind;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use gmp::chan::{after, bounded};
use gmp::diag::Diagnostics;
use gmp::{Builder, Mode};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, alarm, fork};

use crate::common::{PATIENCE, in_child};
use crate::{assert_has, runtime};

/// Long enough for the detector to look twice.
const A_WHILE: Duration = Duration::from_millis(450);

/// Runs `body` as the only thread of a process, which the harness's would not be.
/// Returns whether it succeeded, and what it wrote.
fn as_main(case: &str, body: fn()) -> Option<(bool, String)> {
    let ended = in_child(case, || {
        // SAFETY: the only other thread is the harness's, which waits and holds no lock.
        match unsafe { fork() }.unwrap() {
            ForkResult::Child => {
                alarm::set(PATIENCE.as_secs() as u32 / 2);
                std::process::exit(catch_unwind(body).is_err().into());
            }
            ForkResult::Parent { child } => {
                assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 0)));
            }
        }
    })?;
    Some((ended.status.success(), ended.output))
}

fn assert_reported(case: &str, parts: &[&str], body: fn()) {
    if let Some((succeeded, output)) = as_main(case, body) {
        assert!(!succeeded, "{case}: {output}");
        assert_has(&output, &["deadlock: every goroutine waits", "Exited("]);
        assert_has(&output, parts);
    }
}

fn assert_not_reported(case: &str, body: fn()) {
    if let Some((succeeded, output)) = as_main(case, body) {
        assert!(succeeded, "{case}: {output}");
    }
}

#[inline(never)]
fn wait_for_nobody() {
    let (_open, never) = bounded::<()>(0);
    never.recv().unwrap();
}

#[test]
fn a_deadlock_fails_run_with_a_dump() {
    assert_reported(
        "join",
        &["2 goroutines:", "[join]", "wait_for_nobody"],
        || {
            gmp::run(|| gmp::spawn(wait_for_nobody).join().unwrap());
        },
    );
    assert_reported("threads mode", &["idle, locked"], || {
        let builder = Builder::new().mode(Mode::Threads);
        builder.build().unwrap().run(wait_for_nobody);
    });
}

#[test]
fn a_timeout_that_is_no_longer_needed_hides_no_deadlock() {
    assert_reported("timer", &["timers 1"], || {
        runtime(1).run(|| {
            let (sender, receiver) = bounded(0);
            gmp::spawn(move || sender.send(()));
            receiver.recv_timeout(Duration::from_secs(3600)).unwrap();
            wait_for_nobody();
        });
    });
}

#[test]
fn tasks_that_wait_for_each_other_are_a_deadlock_and_one_that_sleeps_is_none() {
    assert_reported("tasks", &["3 goroutines:", "[future]", "[join]"], || {
        let waiter = async {
            // Its timer is still in the heap, but can no longer fire.
            let _ = gmp::task::timeout(PATIENCE, gmp::spawn_async(async {})).await;
            gmp::spawn_async(std::future::pending::<()>()).await
        };
        _ = gmp::run(|| gmp::spawn_async(waiter).join());
    });
    assert_not_reported("sleeping task", || {
        gmp::run(|| gmp::spawn_async(gmp::task::sleep(A_WHILE)).join().unwrap());
    });
}

#[test]
fn threads_that_cannot_help_hide_no_deadlock() {
    assert_reported("two runs", &[], || {
        let other = thread::spawn(|| gmp::run(wait_for_nobody));
        let own = catch_unwind(|| gmp::run(wait_for_nobody));
        assert!(own.is_ok() || other.join().is_ok(), "both were told");
    });
    assert_reported("bystanders", &["SCHED "], || {
        thread::spawn(|| {
            gmp::diag::ignore_this_thread();
            thread::sleep(PATIENCE);
        });
        let diagnostics = Diagnostics::new().schedtrace(Duration::from_millis(5));
        let builder = Builder::new().diagnostics(diagnostics.sigquit(true).events(true));
        builder.build().unwrap().run(wait_for_nobody);
    });
}

#[test]
fn a_timer_or_a_blocked_call_is_no_deadlock() {
    assert_not_reported("timer", || gmp::run(|| _ = after(A_WHILE).recv()));
    assert_not_reported("announced", || {
        gmp::run(|| gmp::blocking(|| thread::sleep(A_WHILE)))
    });
    assert_not_reported("unannounced", || gmp::run(|| thread::sleep(A_WHILE)));
}

#[test]
fn a_wait_for_another_process_is_no_deadlock() {
    assert_not_reported("I/O", || {
        let (mut ours, theirs) = gmp::net::UnixStream::pair().unwrap();
        let mut command = Command::new("sleep");
        command.arg(A_WHILE.as_secs_f32().to_string());
        let mut sleeper = (command.stdin(Stdio::from(std::os::fd::OwnedFd::from(theirs))))
            .spawn()
            .unwrap();
        drop(command);
        assert_eq!(gmp::run(move || ours.read(&mut [0]).unwrap()), 0);
        sleeper.wait().unwrap();
    });
}

#[test]
fn a_thread_or_another_runtime_that_may_yet_send_is_no_deadlock() {
    assert_not_reported("a thread with the name of an M", || {
        gmp::run(|| {
            let (sender, receiver) = bounded(0);
            thread::spawn(move || (thread::sleep(A_WHILE), sender.send(())));
            receiver.recv().unwrap();
        });
    });
    assert_not_reported("runtime", || {
        let (other, (sender, receiver)) = (runtime(1), bounded(0));
        other.spawn(move || (gmp::sleep(A_WHILE), sender.send(())));
        gmp::run(move || receiver.recv().unwrap());
    });
}

#[test]
fn detection_can_be_turned_off() {
    assert_not_reported("off", || {
        let (sender, receiver) = bounded(0);
        thread::spawn(move || {
            // A false promise, so that only the switch keeps the report away.
            gmp::diag::ignore_this_thread();
            thread::sleep(A_WHILE);
            sender.send(())
        });
        let builder = Builder::new().diagnostics(Diagnostics::new().deadlock(false));
        (builder.build().unwrap()).run(move || receiver.recv().unwrap());
    });
}

#[test]
fn a_deadlock_of_a_locked_goroutine_is_reported() {
    assert_reported("locked", &["chan receive"], || {
        runtime(2).run(|| {
            let (_lock, (_open, orders)) = (gmp::lock_os_thread(), bounded::<()>(0));
            let _ = orders.recv();
        });
    });
}

#[test]
fn sleeping_for_ever_is_no_deadlock() {
    assert_not_reported("for ever", || {
        thread::spawn(|| {
            gmp::diag::ignore_this_thread();
            thread::sleep(A_WHILE);
            std::process::exit(0);
        });
        gmp::run(|| gmp::sleep(Duration::MAX));
    });
}
