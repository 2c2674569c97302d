//! What a dump and the events say of a goroutine that is blocked in the kernel.

use std::io::{self, Read};
use std::time::{Duration, Instant};

use gmp::diag::{Dump, EventKind, GoroutineGroup};
use gmp::{Builder, Runtime, State};

use crate::common::{each_setup, until};
use crate::{Hog, assert_has, runtime};

/// A call that blocks, unannounced and announced.
const READS: [fn(&mut io::PipeReader); 2] = [
    |pipe| _ = pipe.read(&mut [0]),
    |pipe| _ = gmp::syscall(|| pipe.read(&mut [0])),
];

fn group_of(dump: &Dump, id: u64) -> &GoroutineGroup {
    let has_it = |group: &&GoroutineGroup| group.members.iter().any(|g| g.id == id);
    dump.groups.iter().find(has_it).unwrap()
}

/// The first dump in which the goroutine is blocked in the call `name`, and has been timed.
fn once_blocked(runtime: &Runtime, id: u64, name: &str) -> Dump {
    let mut last = None;
    until(|| {
        let group = group_of(last.insert(runtime.dump()), id);
        group.blocked.is_some_and(|call| call.name == Some(name))
            && group.members[0].blocked_for.is_some()
    });
    last.unwrap()
}

#[test]
fn a_dump_names_the_call_and_the_state_keeps_its_meaning() {
    each_setup(|setup| {
        let runtime = setup.with_procs(2);
        let (mut pipe, _writer) = io::pipe().unwrap();
        let (_sender, receiver) = std::sync::mpsc::channel::<()>();
        let silent = runtime.spawn(move || pipe.read(&mut [0])).id();
        let announced = runtime.spawn(move || gmp::syscall(|| receiver.recv()));

        once_blocked(&runtime, announced.id(), "futex");
        let dump = once_blocked(&runtime, silent, "read");
        let group = group_of(&dump, silent);
        assert_eq!(group.state, State::Running);
        assert_eq!(group.blocked.unwrap().number, Some(libc::SYS_read as u32));
        assert_eq!(group_of(&dump, announced.id()).state, State::Syscall);
        let parts = [
            "\n1 goroutine blocked in the kernel [read] for ",
            "s, unannounced\n",
            "\n1 goroutine in a system call, blocked in the kernel [futex] for ",
            "\n2 of them blocked in the kernel\n",
        ];
        assert_has(&dump.to_string(), &parts);
    });
}

#[test]
fn the_time_blocked_is_that_of_the_present_call() {
    const PAUSE: Duration = Duration::from_millis(100);
    for call in READS {
        let runtime = runtime(1);
        let (mut pipe, mut writer) = io::pipe().unwrap();
        let (report, reports) = gmp::chan::unbounded();
        let reader = runtime.spawn(move || {
            call(&mut pipe);
            gmp::yield_now();
            report.send(()).unwrap();
            call(&mut pipe);
        });
        let blocked_for = || {
            let dump = once_blocked(&runtime, reader.id(), "read");
            dump.groups[0].members[0].blocked_for.unwrap()
        };
        blocked_for();
        gmp::sleep(PAUSE);
        assert!(blocked_for() >= PAUSE);

        let woken = Instant::now();
        io::Write::write_all(&mut writer, b"!").unwrap();
        reports.recv().unwrap();
        assert!(blocked_for() <= woken.elapsed() + Duration::from_millis(2));
    }
}

#[test]
fn without_a_monitor_an_unannounced_call_is_named_but_not_timed() {
    let runtime = Builder::new().procs(1).no_monitor().build().unwrap();
    let (mut pipe, _writer) = io::pipe().unwrap();
    runtime.spawn(move || pipe.read(&mut [0]));
    let line = "1 goroutine blocked in the kernel [read], unannounced\n";
    until(|| runtime.dump().to_string().contains(line));
}

#[test]
fn the_goroutine_that_waits_for_its_own_dump_is_not_blocked() {
    let dump = runtime(1).run(|| gmp::diag::Inspector::current().unwrap().dump().unwrap());
    assert_eq!(dump.groups[0].blocked, None, "{dump}");
}

#[test]
fn a_hog_is_not_blocked_however_often_it_is_suspended_and_resumed() {
    let runtime = runtime(1);
    let _hogs = [Hog::on(&runtime), Hog::on(&runtime)];
    while runtime.metrics().counters.suspensions < 20 {
        let dump = runtime.dump();
        assert!(dump.groups.iter().all(|g| g.blocked.is_none()), "{dump}");
    }
}

#[test]
fn the_stop_after_a_blocking_call_is_not_a_preemption() {
    for call in READS {
        let runtime = runtime(1);
        let (mut pipe, writer) = io::pipe().unwrap();
        let recorder = runtime.inspector().record(1000);
        let reader = runtime.spawn(move || {
            call(&mut pipe);
            gmp::checkpoint();
        });
        once_blocked(&runtime, reader.id(), "read");
        let counters = || runtime.metrics().counters;
        until(|| counters().retakes + counters().hand_offs > 0);
        drop(writer);
        reader.join().unwrap();
        drop(runtime);
        let stops = recorder.take().events.into_iter();
        let stops = Vec::from_iter(stops.filter_map(|event| match event.kind {
            EventKind::Stop { why, .. } => Some(why),
            _ => None,
        }));
        assert!(stops.ends_with(&["blocked", "exit"]), "{stops:?}");
    }
}
