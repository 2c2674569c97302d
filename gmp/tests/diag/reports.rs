//! What a process prints without being asked, each case in a process of its own.

use std::time::Duration;
use std::{env, fs, thread};

use gmp::diag::Diagnostics;
use gmp::{Builder, GoroutineBuilder};
use nix::sys::signal::{Signal, raise};

use crate::common::{in_child, until};
use crate::{assert_has, runtime};

/// What `body` prints under this `GMP_DEBUG`. `None` in a child.
fn output_under(debug: &str, body: impl FnOnce()) -> Option<String> {
    let ended = in_child(&format!("GMP_DEBUG={debug}"), || {
        // SAFETY: this child runs one test and has no runtime yet, so no other
        // thread reads the environment.
        unsafe { env::set_var("GMP_DEBUG", debug) };
        body();
    })?;
    assert!(ended.status.success(), "{debug:?}: {}", ended.output);
    Some(ended.output)
}

/// Waits until this child's standard error, which is a file, has `text` so many times.
fn await_printed(text: &str, times: usize) {
    until(|| {
        fs::read_to_string("/proc/self/fd/2")
            .unwrap()
            .matches(text)
            .count()
            >= times
    });
}

fn with_a_sleeper(watch: impl FnOnce()) {
    let runtime = runtime(2);
    let builder = GoroutineBuilder::new().name("dormouse");
    let sleep = || gmp::sleep(Duration::from_secs(3600));
    builder.spawn_on(&runtime, sleep).unwrap();
    until(|| runtime.metrics().goroutines.waiting == 1);
    watch();
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "it reads /proc")]
fn schedtrace_prints_gos_fields_each_period() {
    for debug in ["schedtrace=5", " SchedTrace = 5 , scheddetail=OFF, "] {
        let started = " goroutines=1 runnable=0 ";
        let watch = || {
            await_printed(" idleprocs=2 ", 1);
            await_printed(started, 3);
        };
        let Some(output) = output_under(debug, || with_a_sleeper(watch)) else {
            continue;
        };
        // The first such line may overlap the spawn, and the last the shutdown, which both queue it.
        let mut lines = output.lines().filter(|line| line.contains(started));
        let line = lines.nth(1).unwrap();
        let keys = line
            .split(' ')
            .filter_map(|field| Some(field.split_once('=')?.0));
        let expected = "procs idleprocs threads spinningthreads needspinning idlethreads \
                        runqueue schedticks cpus goroutines runnable policy";
        assert_eq!(Vec::from_iter(keys).join(" "), expected);
        assert_has(line, &["SCHED ", "ms: procs=2 ", " runqueue=0 [ 0 0 ] "]);
        assert!(!output.contains("P0"), "{output}");
    }
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "it reads /proc")]
fn scheddetail_adds_each_p_m_and_g() {
    let watch = || with_a_sleeper(|| await_printed(": waiting [sleep]", 1));
    if let Some(output) = output_under("schedtrace=5,scheddetail=1", watch) {
        assert_has(
            &output,
            &["\n  P0: ", "\n  P1: ", "\n  M1: ", " \"dormouse\" for "],
        );
    }
}

#[test]
fn nothing_is_printed_unless_asked_for_and_the_code_wins_key_by_key() {
    for (debug, measures) in [("", false), (" ", false), ("schedtrace=1,latency=1", true)] {
        let output = output_under(debug, || {
            let builder = Builder::new().diagnostics(Diagnostics::new().schedtrace(Duration::ZERO));
            let runtime = builder.build().unwrap();
            runtime.run(|| gmp::sleep(Duration::from_millis(20)));
            assert_eq!(runtime.metrics().latency.count() > 0, measures);
        });
        assert!(!output.unwrap_or_default().contains("SCHED"));
    }
}

#[test]
fn the_key_times_turns_the_accounting_on() {
    for (debug, is_on) in [("latency=1", false), (" Times = ON ", true)] {
        output_under(debug, || {
            assert_eq!(gmp::run(gmp::diag::times).is_some(), is_on)
        });
    }
}

#[test]
fn a_bad_gmp_debug_is_an_error_that_names_the_variable_and_the_value() {
    for (debug, hint) in [
        ("Schedtrace=1s", "whole milliseconds"),
        ("schedtrace", "whole milliseconds"),
        ("schedtrace=-1", "whole milliseconds"),
        ("sigquit=2", "1 or 0"),
        ("record=", "the path of a file"),
        (
            "latency=1,gctrace=1",
            "no key \"gctrace\"; the keys are deadlock, ",
        ),
    ] {
        output_under(debug, || {
            let message = Builder::new().build().unwrap_err().to_string();
            assert_has(&message, &[&format!("GMP_DEBUG={debug:?}: "), hint]);
        });
    }
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "it reads /proc")]
fn sigquit_prints_a_dump_past_a_held_lock_and_the_process_goes_on() {
    output_under("sigquit=1", || {
        with_a_sleeper(|| {
            let _held = std::io::stderr().lock();
            for times in 1..=2 {
                raise(Signal::SIGQUIT).unwrap();
                await_printed("\"dormouse\"", times);
            }
        });
    });
}

#[test]
fn a_panic_names_its_goroutine() {
    for (debug, times) in [("", 1), ("panicnames=0", 0)] {
        let output = output_under(debug, || {
            let (runtime, _second) = (runtime(1), runtime(1));
            let builder = GoroutineBuilder::new().name("juggler");
            let juggler = builder.spawn_on(&runtime, || panic!("dropped a ball"));
            juggler.unwrap().join().unwrap_err();
            thread::spawn(|| panic!("no goroutine")).join().unwrap_err();
        });
        if let Some(output) = output {
            assert_has(&output, &["dropped a ball"]);
            assert_eq!(output.matches("gmp: panic in goroutine ").count(), times);
            assert_eq!(output.matches(" \"juggler\" (spawned at ").count(), times);
        }
    }
}

#[test]
fn more_ps_than_cpus_is_warned_of_once() {
    let cpus = thread::available_parallelism().unwrap().get();
    for (case, extra, times) in [("", 0, 0), (" ", 1, 1)] {
        let build_two = || drop([runtime(cpus + extra), runtime(cpus + extra)]);
        if let Some(output) = output_under(case, build_two) {
            assert_eq!(output.matches("CPU quota").count(), times, "{output}");
        }
    }
}

#[test]
fn events_reach_tracing_under_their_targets() {
    let output = output_under("events=1", || {
        let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE);
        subscriber.with_ansi(false).init();
        Builder::new()
            .procs(2)
            .no_monitor()
            .build()
            .unwrap()
            .run(|| {
                let child = GoroutineBuilder::new().name("a\nb").spawn(|| {}).unwrap();
                while !child.is_finished() {
                    thread::yield_now();
                }
                gmp::blocking(|| {});
            });
        let runtime = runtime(1);
        let _hogs = [crate::Hog::on(&runtime), crate::Hog::on(&runtime)];
    });
    let parts = [
        "gmp: runtime started",
        "gmp::sched: ready",
        "gmp::sched: run",
        r#"name="a\nb""#,
        "why=\"exit\"",
        "gmp::steal: steal",
        "gmp::syscall: enter",
        "gmp::syscall: hand-off",
        "gmp::preempt: preempt",
        "step=Retake",
    ];
    output.inspect(|output| assert_has(output, &parts));
}
