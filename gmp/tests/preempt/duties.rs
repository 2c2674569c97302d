//! A monitor that does little is no worse than none, and one that wraps ours is as good as ours.

use std::panic::catch_unwind;
use std::sync::mpsc;

use gmp::Builder;
use gmp::chan::bounded;
use gmp::monitor::RuntimeMonitor;
use gmp::policy::Go;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, alarm, fork};

use crate::common::{Count, PATIENCE, builder_in, each_mode, each_setup, in_child};
use crate::monitors::{Manual, OnlyAsks, Wrapper};
use crate::{HOUR, MILLISECOND, burn, until_parked};

#[test]
fn with_a_monitor_that_only_asks_a_socket_is_served_beside_a_hog() {
    each_setup(|setup| {
        let runtime = setup.build(|builder| builder.procs(1).monitor(OnlyAsks::new(|| ())));
        let socket = runtime.run(|| gmp::net::UdpSocket::bind("127.0.0.1:0").unwrap());
        let address = socket.local_addr().unwrap();
        let reader = runtime.spawn(move || socket.recv_from(&mut [0]).unwrap().0);
        until_parked(&reader);
        let before = runtime.metrics().processors[0].slices;
        let reader = runtime.run(move || {
            let sender = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
            sender.send_to(&[1], address).unwrap();
            while !reader.is_finished() {
                burn(MILLISECOND / 10);
                gmp::checkpoint();
            }
            reader
        });
        assert_eq!(reader.join().unwrap(), 1);
        // Asks are 5 ms apart, and the network is polled after 10 ms. Go's order looks at the
        // global queue, where the reader then is, once in 61 slices.
        let slices = runtime.metrics().processors[0].slices - before;
        assert!(slices < 100, "it took {slices} slices");
    });
}

#[test]
fn with_a_monitor_that_only_asks_syscall_hands_off() {
    each_setup(|setup| {
        let runtime = setup.build(|builder| builder.procs(1).monitor(OnlyAsks::new(|| ())));
        runtime.run(|| {
            let (send, receive) = mpsc::channel();
            gmp::spawn(move || send.send(()));
            gmp::syscall(|| receive.recv().unwrap());
        });
        assert_eq!(runtime.counters().hand_offs, 1);
    });
}

#[test]
fn with_a_monitor_that_does_nothing_a_socket_is_served_beside_a_goroutine_that_yields() {
    each_setup(|setup| {
        let runtime = setup.build(|builder| builder.procs(1).monitor(Manual::default()));
        let socket = runtime.run(|| gmp::net::UdpSocket::bind("127.0.0.1:0").unwrap());
        let (address, served) = (socket.local_addr().unwrap(), Count::default());
        let serve = move |served: &Count| (socket.recv_from(&mut [0]).unwrap(), served.add());
        until_parked(&runtime.spawn(served.lend(serve)));
        runtime.run(move || {
            let sender = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
            sender.send_to(&[1], address).unwrap();
            while served.get() == 0 {
                gmp::yield_now();
            }
        });
    });
}

#[test]
fn a_wrapper_around_our_monitor_keeps_short_calls_on_their_p() {
    const CALLS: u64 = 5000;
    each_mode(|mode| {
        let builder = builder_in(mode).policy(Go::tuned().time_slice(HOUR));
        let monitor = Wrapper(RuntimeMonitor::default());
        let runtime = builder.procs(1).monitor(monitor).build().unwrap();
        runtime.run(|| (0..CALLS).for_each(|_| _ = gmp::syscall(std::process::id)));
        let hand_offs = runtime.counters().hand_offs;
        assert!(hand_offs < CALLS / 50, "{hand_offs}");
    });
}

/// Runs `body` as the only thread of a process, since the harness's would hide a deadlock.
/// Returns what it wrote, or `None` in the child.
fn output_as_main(body: fn()) -> Option<String> {
    let ended = in_child("as main", || {
        // SAFETY: the only other thread is the harness's, which waits and holds no lock.
        match unsafe { fork() }.unwrap() {
            ForkResult::Child => {
                alarm::set(PATIENCE.as_secs() as u32 / 2);
                let panicked = catch_unwind(body).is_err();
                eprintln!("panicked: {panicked}");
                std::process::exit(0);
            }
            ForkResult::Parent { child } => {
                assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 0)));
            }
        }
    })?;
    assert!(ended.status.success(), "{}", ended.output);
    Some(ended.output)
}

#[test]
fn a_deadlock_is_reported_beside_a_monitor_whose_thread_is_ignored() {
    let output = output_as_main(|| {
        let monitor = OnlyAsks::new(gmp::diag::ignore_this_thread);
        let runtime = Builder::new().monitor(monitor).build().unwrap();
        let (_open, never) = bounded::<()>(0);
        runtime.run(move || never.recv().unwrap());
    });
    if let Some(output) = output {
        assert!(output.contains("deadlock: every goroutine"), "{output}");
        assert!(output.contains("panicked: true"), "{output}");
    }
}

#[test]
fn a_deadlock_is_written_to_stderr_beside_a_monitor_that_promises_nothing() {
    /// Ends the process once the report is out. The harness made standard error a file.
    fn exit_if_reported() {
        let written = std::fs::read_to_string("/proc/self/fd/2").unwrap();
        if written.contains("probable deadlock") && written.contains("chan receive") {
            std::process::exit(0);
        }
    }
    let output = output_as_main(|| {
        let builder = Builder::new().monitor(OnlyAsks::new(exit_if_reported));
        let (_open, never) = bounded::<()>(0);
        builder.build().unwrap().run(move || never.recv().unwrap());
    });
    if let Some(output) = output {
        assert!(output.contains("only a monitor's thread"), "{output}");
        assert!(!output.contains("panicked"), "{output}");
    }
}

#[test]
fn a_monitor_that_may_yet_wake_a_goroutine_is_no_deadlock() {
    use std::sync::{LazyLock, OnceLock};
    use std::time::Instant;

    static TIMED_OUT: OnceLock<gmp::chan::Sender<()>> = OnceLock::new();
    /// As a monitor that ends a program which has been idle for a while.
    fn time_out() {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        if START.elapsed() > 2000 * MILLISECOND {
            let _ = TIMED_OUT.wait().try_send(());
        }
    }
    let output = output_as_main(|| {
        let (send, timed_out) = bounded(1);
        TIMED_OUT.set(send).unwrap();
        let builder = Builder::new().monitor(OnlyAsks::new(time_out));
        let runtime = builder.build().unwrap();
        runtime.run(move || timed_out.recv().unwrap());
    });
    if let Some(output) = output {
        assert!(output.contains("panicked: false"), "{output}");
    }
}
