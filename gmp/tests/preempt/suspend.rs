//! The third step: a thread that computes without a P sleeps until its turn.

use std::hint::black_box;
use std::os::fd::AsRawFd;
use std::sync::mpsc;
use std::{io, thread};

use gmp::monitor::RuntimeMonitor;
use gmp::policy::Go;
use gmp::wait::NoSuspend;
use nix::sys::signal::SigSet;

use crate::common::process::{is_running, kernel_thread};
use crate::common::{Count, builder_in, each_mode, each_setup, join_all, until};
use crate::{MILLISECOND, burn, hog, sleeps_of_this_thread, start_hogs};
use crate::{until_suspended, with_a_rival};

#[test]
fn loops_with_no_calls_in_them_take_turns() {
    each_setup(|setup| {
        let (runtime, turns) = (setup.with_procs(1), Count::default());
        join_all([0, 1].map(|seat| {
            runtime.spawn(turns.lend(move |turns| {
                for round in 0..3 {
                    while turns.get() != 2 * round + seat {}
                    turns.add();
                }
            }))
        }));
        assert_eq!(turns.get(), 6);
    });
}

#[test]
fn timers_and_new_goroutines_get_on_beside_hogs_on_every_p() {
    each_setup(|setup| {
        let (runtime, stop) = (setup.with_procs(1), Count::default());
        let hogs = start_hogs(&runtime, 2, &stop, hog);
        runtime.run(|| {
            gmp::sleep(MILLISECOND);
            gmp::spawn(|| gmp::sleep(MILLISECOND)).join().unwrap();
        });
        stop.add();
        join_all(hogs);
    });
}

/// Runs four hogs until, in a third of a series of looks, `expected` threads want a core. One that
/// waits for a core counts, so a busy machine hides nothing; but so does one on its way to sleep.
fn until_cores_wanted(runtime: &gmp::Runtime, expected: usize) {
    let (stop, (report, reports)) = (Count::default(), mpsc::channel());
    let hogs = [(); 4].map(|()| {
        let report = report.clone();
        runtime.spawn(stop.lend(move |stop| (report.send(kernel_thread()), hog(stop)).1))
    });
    let stop = crate::on_drop(|| _ = stop.add());
    let threads: Vec<_> = reports.iter().take(hogs.len()).collect();
    let look = |_| {
        thread::sleep(5 * MILLISECOND);
        threads.iter().filter(|&&id| is_running(id)).count()
    };
    until(|| {
        let looks = Vec::from_iter((0..30).map(look));
        println!("{looks:?}");
        looks.into_iter().filter(|&cores| cores == expected).count() >= 10
    });
    drop(stop);
    join_all(hogs);
}

#[test]
fn hogs_together_use_as_many_cores_as_there_are_ps() {
    each_mode(|mode| {
        for procs in [1, 2] {
            // Long beside the time that a busy machine takes to run a thread that was signalled.
            let policy = Go::tuned().time_slice(50 * MILLISECOND);
            let runtime = builder_in(mode)
                .policy(policy)
                .procs(procs)
                .build()
                .unwrap();
            until_cores_wanted(&runtime, procs);
        }
    });
}

#[test]
fn without_suspension_they_all_run_on() {
    let monitor = RuntimeMonitor::default().without_suspension();
    let runtime = gmp::Builder::new().procs(1).monitor(monitor);
    until_cores_wanted(&runtime.build().unwrap(), 4);
}

/// Chaotic, so that one wrong bit on the way changes the result.
fn orbit(start: f64) -> f64 {
    (0..20_000).fold(black_box(start), |x, _| 3.99 * x * (1.0 - x))
}

/// Counts down with `value` in a vector register, which a debug build would keep in memory.
#[cfg(target_arch = "x86_64")]
fn hold_in_a_register(mut value: f64) -> f64 {
    // SAFETY: it touches only the registers that it names.
    unsafe {
        std::arch::asm!(
            "2: dec {steps} /* {value} */",
            "jnz 2b",
            steps = inout(reg) 2_000_000_u64 => _,
            value = inout(xmm_reg) value,
            options(nomem, nostack),
        );
    }
    value
}

#[test]
fn a_suspended_goroutine_keeps_its_floating_point_state_and_its_thread() {
    each_mode(|mode| {
        let runtime = with_a_rival(mode);
        join_all([0.1, 0.2, 0.3].map(|start| {
            let expected = orbit(start);
            runtime.spawn(move || {
                let thread = kernel_thread();
                until_suspended(4, || {
                    assert_eq!(orbit(start).to_bits(), expected.to_bits());
                    #[cfg(target_arch = "x86_64")]
                    assert_eq!(hold_in_a_register(start), start);
                    assert_eq!(kernel_thread(), thread);
                });
            })
        }));
    });
}

#[test]
fn a_goroutine_that_is_locked_to_its_thread_is_suspended_too() {
    each_setup(|setup| {
        let runtime = setup.with_procs(1);
        let suspended = Count::default();
        join_all([(); 2].map(|()| {
            let suspended = suspended.clone();
            runtime.spawn(move || {
                let (_locked, thread) = (gmp::lock_os_thread(), kernel_thread());
                until_suspended(2, || burn(MILLISECOND));
                suspended.add();
                // The other is suspended only while this one wants the P.
                while suspended.get() < 2 {}
                gmp::yield_now();
                assert_eq!(kernel_thread(), thread);
            })
        }));
    });
}

#[test]
fn so_is_one_in_a_program_that_blocks_every_signal() {
    // As one does that takes them with `sigwait`. The runtime's threads inherit the mask.
    SigSet::all().thread_block().unwrap();
    each_mode(|mode| {
        let runtime = with_a_rival(mode);
        runtime.run(|| until_suspended(5, || burn(MILLISECOND)));
    });
}

#[test]
fn a_guard_keeps_a_thread_from_being_suspended_but_not_from_losing_its_p() {
    each_mode(|mode| {
        let runtime = with_a_rival(mode);
        let sleeps = runtime.run(|| {
            let guard = NoSuspend::new();
            let rival = gmp::spawn(|| until_suspended(10, || burn(MILLISECOND)));
            let before = sleeps_of_this_thread();
            while !rival.is_finished() {}
            let sleeps = sleeps_of_this_thread() - before;
            drop(guard);
            until_suspended(1, || burn(MILLISECOND));
            sleeps
        });
        // The kernel may have reasons of its own for one or two.
        assert!(sleeps < 3, "{sleeps}");
    });
}

#[test]
fn a_thread_that_is_asleep_in_the_kernel_is_not_interrupted() {
    each_mode(|mode| {
        let runtime = with_a_rival(mode);
        let (reader, writer) = io::pipe().unwrap();
        let (report, reports) = mpsc::channel();
        let poller = runtime.spawn(move || {
            let mut pipe = libc::pollfd {
                fd: reader.as_raw_fd(),
                events: libc::POLLIN,
                revents: 0,
            };
            report.send(()).unwrap();
            // SAFETY: it is given one valid entry.
            let failures = (0..).take_while(|_| unsafe { libc::poll(&mut pipe, 1, -1) } < 0);
            failures.count()
        });
        reports.recv().unwrap();
        runtime.run(|| until_suspended(5, || burn(MILLISECOND)));
        drop(writer);
        // A signal may have been on its way as the call began.
        assert!(poller.join().unwrap() <= 1);
    });
}

#[test]
fn shutdown_reaches_goroutines_that_are_suspended() {
    each_setup(|setup| {
        let runtime = setup.build(|builder| builder.procs(1).shutdown_grace(crate::HOUR));
        let stop = Count::default();
        let hogs = start_hogs(&runtime, 3, &stop, |stop| {
            hog(stop);
            gmp::sleep(crate::HOUR);
        });
        let ends_the_hogs = crate::on_drop(stop.lend(|stop| _ = stop.add()));
        runtime.spawn(move || (ends_the_hogs, gmp::sleep(crate::HOUR)).1);
        assert_eq!(runtime.shutdown(), Some(0));
        assert!(hogs.into_iter().all(|g| g.join().is_err()));
    });
}
