//! A short run wakes no other thread, and a long one still holds up nobody.

use std::any::Any;
use std::io;
use std::net::UdpSocket;
use std::sync::mpsc;

use gmp::monitor::{Monitor, RuntimeMonitor, Watched, Worker};
use gmp::{Builder, Mode};

use crate::common::{Count, each_setup, until};
use crate::{MILLISECOND, until_parked};

/// Counts the calls that would wake it.
struct Counting(RuntimeMonitor, Count);

impl Monitor for Counting {
    fn start(&self, runtime: Watched) -> io::Result<()> {
        self.0.start(runtime)
    }

    fn attach(&self, worker: Worker) -> Box<dyn Any> {
        self.0.attach(worker)
    }

    fn wake(&self) {
        self.1.add();
        self.0.wake();
    }

    fn stop(&self) {
        self.0.stop();
    }
}

/// Calls `test` on a goroutine, with a function that sleeps and says whether that woke the monitor.
fn with_counted_sleeps(monitor: fn() -> RuntimeMonitor, test: fn(&dyn Fn() -> bool)) {
    for procs in [1, 2] {
        let wakes = Count::default();
        let builder = Builder::new().monitor(Counting(monitor(), wakes.clone()));
        let runtime = builder.procs(procs).build().unwrap();
        // There each goroutine has a thread of its own, which always has to be woken.
        if runtime.mode() == Mode::Threads {
            return;
        }
        runtime.run(move || {
            test(&|| {
                let before = wakes.get();
                gmp::sleep(5 * MILLISECOND);
                wakes.get() != before
            })
        });
    }
}

#[test]
fn a_loop_of_sleeps_comes_to_leave_the_monitor_asleep() {
    with_counted_sleeps(RuntimeMonitor::default, |sleep| until(|| !sleep()));
}

#[test]
fn with_eager_wake_ups_each_sleep_wakes_the_monitor() {
    with_counted_sleeps(
        || RuntimeMonitor::default().with_eager_wake_ups(),
        // An M that is held up until the timer is due never gives up its P.
        |sleep| assert!((0..20).filter(|_| sleep()).count() > 10),
    );
}

#[test]
fn a_goroutine_that_blocks_after_short_sleeps_holds_up_no_kind_of_work() {
    /// Blocks the thread, unannounced, until what `prepare` returns has had its effect.
    fn block_on<F: FnOnce()>(prepare: impl FnOnce(mpsc::Sender<()>) -> F) {
        let (send, done) = mpsc::channel();
        let cause = prepare(send);
        (0..3).for_each(|_| gmp::sleep(MILLISECOND));
        cause();
        done.recv().unwrap();
    }
    each_setup(|setup| {
        for procs in [1, 2] {
            let runtime = setup.with_procs(procs);
            runtime.run(|| block_on(|send| move || drop(gmp::spawn(move || send.send(())))));
            runtime.run(|| {
                block_on(|send| {
                    gmp::spawn(move || (gmp::sleep(6 * MILLISECOND), send.send(())));
                    || ()
                })
            });
            runtime.run(|| {
                block_on(|send| {
                    let (wake, woken) = gmp::chan::bounded(1);
                    until_parked(&gmp::spawn(move || woken.recv().map(|()| send.send(()))));
                    move || drop(std::thread::spawn(move || wake.send(())))
                })
            });
            runtime.run(|| {
                block_on(|send| {
                    let socket = gmp::net::UdpSocket::bind("127.0.0.1:0").unwrap();
                    let address = socket.local_addr().unwrap();
                    let read = move || (socket.recv_from(&mut [0]).unwrap(), send.send(()));
                    until_parked(&gmp::spawn(read));
                    let sender = UdpSocket::bind("127.0.0.1:0").unwrap();
                    move || _ = sender.send_to(&[1], address).unwrap()
                })
            });
        }
    });
}
