//! On one P and with no monitor, goroutines that keep calling the runtime starve nobody.

use gmp::chan::bounded;

use crate::MILLISECOND;
use crate::common::{Count, Setup, each_setup, join_all, watched};

/// Runs until the count is no longer zero.
type Traffic = fn(&Count);

/// Sleepers, and goroutines from outside, must get their turn beside `traffic`.
fn others_get_on_beside(traffic: Traffic) {
    let test = |setup: Setup| {
        let runtime = setup.unmonitored(1);
        let stop = Count::default();
        runtime.run(stop.lend(move |stop| {
            let traffic = gmp::spawn(stop.lend(traffic));
            (0..3).for_each(|_| gmp::sleep(MILLISECOND));
            assert!(!traffic.is_finished());
        }));
        runtime.run(stop.lend(Count::add));
    };
    // Side by side, since the global queue's turn may be 61 slices away.
    std::thread::scope(|scope| {
        each_setup(|setup| {
            let what = format!("{:?} {setup:?}", std::thread::current().name());
            scope.spawn(move || watched(&what, || test(setup)));
        });
    });
}

fn keep_yielding(stop: &Count) {
    while stop.get() == 0 {
        gmp::yield_now();
    }
}

#[test]
fn a_goroutine_that_yields_holds_up_nobody() {
    others_get_on_beside(keep_yielding);
}

#[test]
fn nor_does_one_that_yields_while_locked_to_its_thread() {
    others_get_on_beside(|stop| {
        let _locked = gmp::lock_os_thread();
        keep_yielding(stop);
    });
}

#[test]
fn nor_do_several_that_yield_to_each_other() {
    others_get_on_beside(|stop| _ = join_all((0..3).map(|_| gmp::spawn(stop.lend(keep_yielding)))));
}

#[test]
fn nor_does_constant_channel_traffic() {
    others_get_on_beside(|stop| {
        let (ping, pinged) = bounded(0);
        gmp::spawn(move || pinged.iter().count());
        while stop.get() == 0 {
            ping.send(()).unwrap();
        }
    });
}

#[test]
fn nor_do_constant_system_calls() {
    others_get_on_beside(|stop| {
        while stop.get() == 0 {
            gmp::syscall(std::process::id);
        }
    });
}

#[test]
fn nor_does_a_loop_of_spawn_and_join() {
    others_get_on_beside(|stop| {
        while stop.get() == 0 {
            gmp::spawn(|| ()).join().unwrap();
        }
    });
}

#[test]
fn nor_does_a_chain_in_which_each_goroutine_spawns_the_next() {
    fn link(stop: Count, alive: gmp::chan::Sender<()>) {
        match stop.get() {
            0 => drop(gmp::spawn(|| link(stop, alive))),
            _ => drop(alive),
        }
    }

    others_get_on_beside(|stop| {
        let (alive, ended) = bounded(0);
        link(stop.clone(), alive);
        ended.recv().unwrap_err();
    });
}

#[test]
fn nor_does_a_timer_that_is_always_due() {
    others_get_on_beside(|stop| {
        while stop.get() == 0 {
            gmp::sleep(std::time::Duration::from_nanos(1));
        }
    });
}

#[test]
fn a_ready_socket_is_noticed_although_the_p_never_runs_out_of_work() {
    each_setup(|setup| {
        let runtime = setup.unmonitored(1);
        let socket = runtime.run(|| gmp::net::UdpSocket::bind("127.0.0.1:0").unwrap());
        let (address, stop) = (socket.local_addr().unwrap(), Count::default());
        let reader = runtime.spawn(stop.lend(move |stop| {
            socket.recv_from(&mut [0]).unwrap();
            stop.add();
        }));
        crate::until_parked(&reader);
        runtime.run(move || {
            let sender = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
            sender.send_to(&[1], address).unwrap();
            keep_yielding(&stop);
        });
    });
}
