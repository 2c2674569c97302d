//! The second step: a goroutine that blocks loses its P to another thread.

use std::any::Any;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::sync::{Arc, Barrier, Mutex};
use std::time::Duration;
use std::{fs, io, thread};

use gmp::State;
use gmp::monitor::{Duty, Monitor, Watched, Worker};

use crate::common::{Count, each_setup, join_all, until};
use crate::{MILLISECOND, hog, start_hogs, until_parked, with_an_endless_slice};

/// Blocks in `call` until a goroutine that is queued behind the caller has run `release`.
fn block_until_released(call: impl FnOnce(), release: impl FnOnce() + Send + 'static) {
    let releaser = gmp::spawn(release);
    call();
    releaser.join().unwrap();
}

/// Each needs a second goroutine to run while it blocks its thread.
const BLOCKERS: [fn(); 5] = [
    || {
        let ran = Count::default();
        let sleep = || {
            while ran.get() == 0 {
                thread::sleep(5 * MILLISECOND);
            }
        };
        block_until_released(sleep, ran.lend(|ran| _ = ran.add()));
    },
    || {
        let (reader, mut writer) = io::pipe().unwrap();
        let path = format!("/proc/self/fd/{}", reader.as_raw_fd());
        let mut file = fs::File::open(path).unwrap();
        block_until_released(
            || assert_eq!(io::read_to_string(&mut file).unwrap(), "text"),
            move || writer.write_all(b"text").unwrap(),
        );
    },
    || {
        let (reader, writer) = io::pipe().unwrap();
        let mut byte = 0_u8;
        // SAFETY: the buffer has room for the one byte.
        let read = || unsafe { libc::read(reader.as_raw_fd(), (&raw mut byte).cast(), 1) };
        block_until_released(|| assert_eq!({ read }(), 0), || drop(writer));
    },
    || {
        let (send, receive) = std::sync::mpsc::channel();
        block_until_released(
            || gmp::syscall(|| receive.recv().unwrap()),
            move || send.send(()).unwrap(),
        );
    },
    || {
        let lock = Arc::new(Mutex::new(()));
        let (own, trying) = (Arc::clone(&lock), Count::default());
        let held = lock.lock().unwrap();
        let rival = gmp::spawn(trying.lend(move |trying| (trying.add(), drop(own.lock()))));
        while trying.get() == 0 {
            gmp::yield_now();
        }
        drop(held);
        rival.join().unwrap();
    },
];

#[test]
fn a_goroutine_that_blocks_in_any_way_gives_way() {
    each_setup(|setup| {
        let runtime = setup.with_procs(1);
        BLOCKERS.into_iter().for_each(|block| runtime.run(block));
    });
}

#[test]
fn it_does_so_without_waiting_for_its_slice_to_end() {
    with_an_endless_slice(|runtime| BLOCKERS.into_iter().for_each(|block| runtime.run(block)));
}

#[test]
fn many_more_goroutines_than_ps_can_block_unannounced_at_once() {
    each_setup(|setup| {
        let (runtime, barrier) = (setup.with_procs(2), Arc::new(Barrier::new(16)));
        let leaders = join_all((0..16).map(|_| {
            let barrier = Arc::clone(&barrier);
            runtime.spawn(move || barrier.wait().is_leader())
        }));
        assert_eq!(leaders.into_iter().filter(|&leader| leader).count(), 1);
    });
}

#[test]
fn a_timer_fires_while_the_thread_of_its_p_is_blocked() {
    with_an_endless_slice(|runtime| {
        runtime.run(|| {
            let (wake, woken) = std::sync::mpsc::channel();
            gmp::spawn(move || (gmp::sleep(5 * MILLISECOND), wake.send(())));
            gmp::yield_now();
            woken.recv().unwrap();
        });
    });
}

#[test]
fn a_socket_is_served_while_the_only_p_is_blocked() {
    each_setup(|setup| {
        let runtime = setup.with_procs(1);
        let socket = runtime.run(|| gmp::net::UdpSocket::bind("127.0.0.1:0").unwrap());
        let (address, (done, is_done)) = (socket.local_addr().unwrap(), std::sync::mpsc::channel());
        until_parked(&runtime.spawn(move || done.send(socket.recv_from(&mut [0]).unwrap().0)));
        let received = runtime.run(move || {
            let sender = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
            sender.send_to(&[1], address).unwrap();
            is_done.recv().unwrap()
        });
        assert_eq!(received, 1);
    });
}

#[test]
fn a_goroutine_that_lost_its_p_queues_for_one_at_its_next_call() {
    with_an_endless_slice(|runtime| {
        let (release, released) = std::sync::mpsc::channel::<()>();
        let (blocking, stop) = (Count::default(), Count::default());
        let blocker = runtime.spawn(blocking.lend(move |blocking| {
            blocking.add();
            released.recv().unwrap();
            gmp::checkpoint();
        }));
        until(|| blocking.get() == 1);
        let hogs = start_hogs(&runtime, 1, &stop, hog);
        release.send(()).unwrap();
        until(|| blocker.state() == State::Runnable);
        stop.add();
        join_all(hogs.into_iter().chain([blocker]));
    });
}

#[test]
fn goroutines_that_loop_on_system_calls_all_start_and_stop() {
    each_setup(|setup| {
        let runtime = setup.with_procs(2);
        for micros in [10, 100, 1000] {
            let (started, stop) = (Count::default(), Count::default());
            let callers = [(); 8].map(|()| {
                let started = started.clone();
                runtime.spawn(stop.lend(move |stop| {
                    started.add();
                    while stop.get() == 0 {
                        gmp::syscall(|| thread::sleep(Duration::from_micros(micros)));
                    }
                }))
            });
            runtime.run(move || (until(|| started.get() == 8), stop.add()));
            join_all(callers);
        }
    });
}

#[test]
fn short_announced_calls_keep_their_p() {
    const CALLS: u64 = 5000;
    with_an_endless_slice(|runtime| {
        runtime.run(|| (0..CALLS).for_each(|_| _ = gmp::syscall(std::process::id)));
        let wake_ups = runtime.counters().wake_ups;
        assert!(wake_ups < CALLS / 50, "{wake_ups}");
    });
}

/// Stands in for the standard monitor, and takes nothing back.
struct Lenient;

impl Monitor for Lenient {
    fn start(&self, runtime: Watched) -> io::Result<()> {
        runtime.take_duty(Duty::RetakeSyscalls);
        Ok(())
    }

    fn attach(&self, _: Worker) -> Box<dyn Any> {
        Box::new(())
    }

    fn wake(&self) {}

    fn stop(&self) {}
}

#[test]
fn syscall_leaves_the_hand_off_to_the_monitor_and_blocking_does_not() {
    each_setup(|setup| {
        let runtime = setup.build(|builder| builder.procs(1).monitor(Lenient));
        runtime.run(|| {
            let rival = gmp::spawn(|| ());
            gmp::syscall(|| thread::sleep(15 * MILLISECOND));
            assert_eq!(rival.state(), State::Runnable);
            gmp::blocking(|| until(|| rival.is_finished()));
        });
    });
}

#[test]
fn with_no_monitor_a_goroutine_keeps_its_p_however_long_it_blocks() {
    each_setup(|setup| {
        setup.unmonitored(1).run(|| {
            let rival = gmp::spawn(|| ());
            thread::sleep(25 * MILLISECOND);
            gmp::checkpoint();
            assert_eq!(rival.state(), State::Runnable);
        });
    });
}
