//! What child processes and helper threads get from the kernel thread that a goroutine ran on.

#![cfg(target_os = "linux")]

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::thread;

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::unistd::Pid;

use crate::common::fixtures::{MILLISECOND, message};
use crate::common::process::{kernel_thread, machines, thread_exists};
use crate::common::{Count, alone, builder_in, each_mode, join_all, modes, until};

/// A process that lives until its input is closed, or the thread that started it ends.
fn child_that_dies_with_its_thread() -> Child {
    let mut command = Command::new("cat");
    // SAFETY: `prctl` is async-signal-safe.
    unsafe { command.pre_exec(|| Ok(prctl::set_pdeathsig(Signal::SIGKILL)?)) };
    command.stdin(Stdio::piped()).spawn().unwrap()
}

#[test]
fn a_spare_thread_outlives_the_children_that_it_started() {
    alone(|| {
        for mode in modes() {
            let builder = builder_in(mode).procs(1).spare_thread_timeout(MILLISECOND);
            let (runtime, blocked) = (builder.build().unwrap(), Count::default());
            // All block at once, so each has a thread. Every other one starts a child there.
            let start = |index: usize| {
                runtime.spawn(blocked.lend(move |blocked| {
                    gmp::blocking(|| {
                        blocked.add();
                        blocked.spin_until(12);
                        index
                            .is_multiple_of(2)
                            .then(child_that_dies_with_its_thread)
                    })
                }))
            };
            let children = Vec::from_iter(join_all((0..12).map(start)).into_iter().flatten());
            // Up to three threads have no timeout: the two that a runtime with one P keeps, and one
            // that entered the poller after those had gone to sleep.
            let kept = 3;
            until(|| machines() <= children.len() + kept);
            for mut child in children {
                assert!(child.wait().unwrap().success(), "killed in {mode} mode");
            }
            until(|| machines() <= kept);
        }
    });
}

#[test]
fn a_thread_that_a_locked_goroutine_ends_outlives_its_children() {
    each_mode(|mode| {
        let runtime = builder_in(mode).procs(1).build().unwrap();
        let (mut child, thread) = runtime.run(|| {
            std::mem::forget(gmp::lock_os_thread());
            (child_that_dies_with_its_thread(), kernel_thread())
        });
        for _ in 0..20 {
            let next_thread = runtime.run(|| {
                gmp::sleep(MILLISECOND);
                kernel_thread()
            });
            assert_ne!(next_thread, thread);
        }
        assert!(thread_exists(thread));
        // Not reaped yet, since a zombie must not keep the thread.
        drop(child.stdin.take());
        until(|| !thread_exists(thread));
        assert!(child.wait().unwrap().success());
    });
}

#[test]
fn children_inherit_the_timer_slack_of_the_process() {
    let slack_of_a_child = || {
        let cat = Command::new("cat").arg("/proc/self/timerslack_ns").output();
        String::from_utf8(cat.unwrap().stdout).unwrap()
    };
    let expected = slack_of_a_child();
    assert_ne!(expected.trim().parse::<u64>().unwrap(), 1_000);
    each_mode(|mode| {
        let found = builder_in(mode).procs(1).build().unwrap().run(move || {
            gmp::sleep(MILLISECOND);
            slack_of_a_child()
        });
        assert_eq!(found, expected);
    });
}

/// The CPUs and the nice value of a thread of this process.
fn attributes(thread: i32) -> (CpuSet, String) {
    let stat = fs::read_to_string(format!("/proc/self/task/{thread}/stat")).unwrap();
    let nice = stat
        .rsplit(") ")
        .next()
        .unwrap()
        .split(' ')
        .nth(16)
        .unwrap();
    (
        sched_getaffinity(Pid::from_raw(thread)).unwrap(),
        nice.to_owned(),
    )
}

/// Locks the goroutine for good to a thread that has one CPU and the lowest priority.
fn lock_and_restrict_the_thread() {
    std::mem::forget(gmp::lock_os_thread());
    let mut one_cpu = CpuSet::new();
    one_cpu.set(nix::sched::sched_getcpu().unwrap()).unwrap();
    sched_setaffinity(Pid::from_raw(0), &one_cpu).unwrap();
    // SAFETY: the call takes no pointer.
    assert_eq!(unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, 19) }, 0);
}

#[test]
fn a_helper_thread_inherits_nothing_from_a_locked_goroutine() {
    let expected = attributes(kernel_thread());
    each_mode(|mode| {
        let found = builder_in(mode).build().unwrap().run(|| {
            lock_and_restrict_the_thread();
            let report = || attributes(kernel_thread());
            let helper = gmp_core::spawn_helper_thread(thread::Builder::new(), report);
            helper.unwrap().join().unwrap()
        });
        assert_eq!(found, expected);
    });
}

#[test]
fn a_bad_name_for_a_helper_thread_panics_in_the_caller() {
    each_mode(|mode| {
        let runtime = builder_in(mode).build().unwrap();
        let caller = runtime.spawn(|| {
            let _lock = gmp::lock_os_thread();
            let builder = thread::Builder::new().name("a\0b".into());
            gmp_core::spawn_helper_thread(builder, || ()).is_ok()
        });
        assert!(message(&*caller.join().unwrap_err()).contains("null"));
    });
}
