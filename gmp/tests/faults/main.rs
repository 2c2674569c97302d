//! Whatever the system withholds or does to the process ends in recovery, or in a message that
//! names the cause. Each case is a child process, with a timeout and limits of its own.
#![cfg(target_os = "linux")]

#[path = "../common/mod.rs"]
mod common;

mod exhaustion;
mod exits;
mod old_kernel;
mod overflow;
mod signals;

use std::thread;

use common::fixtures::*;
use common::{Count, Ended, builder_in, in_child, join_all, modes};
use gmp::Builder;

/// How `body` ended in a child for each mode. It gets a builder with one P.
fn ends_in_each_mode(body: impl Fn(Builder)) -> Vec<Ended> {
    let child = |mode: gmp::Mode| {
        in_child(&mode.to_string(), || {
            nix::sys::prctl::set_dumpable(false).unwrap();
            body(builder_in(mode).procs(1));
        })
    };
    modes().into_iter().filter_map(child).collect()
}

/// As [`ends_in_each_mode`], for a `body` that must succeed. Returns what the children wrote.
fn alone_in_each_mode(body: impl Fn(Builder)) -> Vec<String> {
    let ends = ends_in_each_mode(body).into_iter();
    ends.inspect(|end| assert!(end.status.success(), "{}:\n{}", end.status, end.output))
        .map(|end| end.output)
        .collect()
}

/// Ends only if timers, channels, hand-offs, thread locks and preemption all work.
fn a_bit_of_everything() {
    let done = Count::default();
    let (release, released) = std::sync::mpsc::channel();
    let hog = gmp::spawn(done.lend(|done| while done.get() == 0 {}));
    let blocker = gmp::spawn(move || released.recv().unwrap());
    let (send, receive) = gmp::chan::bounded(0);
    let senders = [1, 2, 3].map(|number| {
        let send = send.clone();
        gmp::spawn(move || {
            gmp::sleep(MILLISECOND);
            gmp::syscall(|| thread::sleep(MILLISECOND));
            let _locked = gmp::lock_os_thread();
            send.send(number).unwrap();
        })
    });
    assert_eq!(receive.iter().take(3).sum::<u32>(), 6);
    done.add();
    release.send(()).unwrap();
    join_all(senders.into_iter().chain([hog, blocker]));
}

/// Ends only if the poller wakes a goroutine that waits for a socket.
fn a_round_trip() {
    use std::io::{Read, Write};

    let (mut near, mut far) = gmp::net::UnixStream::pair().unwrap();
    let reader = gmp::spawn(move || far.read_exact(&mut [0]).unwrap());
    until_parked(&reader);
    near.write_all(&[1]).unwrap();
    reader.join().unwrap();
}
