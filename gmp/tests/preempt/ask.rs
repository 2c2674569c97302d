//! The first step: a goroutine that has used its slice yields at its next runtime call.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use gmp::chan::{bounded, never, unbounded};
use gmp::monitor::{Config, RuntimeMonitor};
use gmp::wait::{Waker, park};
use gmp::{Runtime, select};

use crate::common::{Count, PolicyName, Setup, each_setup, join_all, until};
use crate::{HOUR, MILLISECOND, burn, start_hogs, with_an_endless_slice};

/// One P, and a monitor that waits for ever for a running goroutine to answer.
fn only_asking(setup: Setup) -> Runtime {
    let monitor = RuntimeMonitor::new(Config::default().grace(HOUR));
    setup.build(|builder| builder.procs(1).monitor(monitor))
}

fn repeat(stop: &Count, mut call: impl FnMut()) {
    while stop.get() == 0 {
        call();
    }
}

#[test]
fn calls_that_have_no_need_to_wait_yield_when_asked() {
    let loops: [fn(&Count); 9] = [
        |stop| repeat(stop, gmp::checkpoint),
        |stop| repeat(stop, || gmp::sleep(Duration::ZERO)),
        |stop| repeat(stop, || gmp::sleep_until(Instant::now())),
        |stop| repeat(stop, || (Waker::current().wake(), park("token")).1),
        |stop| repeat(stop, || gmp::sync::WaitGroup::new().wait()),
        |stop| {
            let (send, _) = unbounded();
            repeat(stop, || _ = send.send(()));
        },
        |stop| {
            let (_send, receive) = unbounded::<()>();
            repeat(stop, || _ = receive.try_recv());
        },
        |stop| {
            let silent = never::<()>();
            repeat(stop, || select! { recv(silent) -> _ => {}, default => {} });
        },
        |stop| {
            let socket = gmp::net::UdpSocket::bind("127.0.0.1:0").unwrap();
            let address = socket.local_addr().unwrap();
            repeat(stop, || _ = socket.send_to(&[], address));
        },
    ];
    each_setup(|setup| {
        let runtime = only_asking(setup);
        for (index, hog) in loops.into_iter().enumerate() {
            println!("loop {index}");
            let stop = Count::default();
            let hogs = start_hogs(&runtime, 1, &stop, hog);
            runtime.run(stop.lend(Count::add));
            join_all(hogs);
        }
    });
}

#[test]
fn a_goroutine_that_only_spawns_yields_to_its_children() {
    each_setup(|setup| {
        only_asking(setup).run(|| {
            let ran = Count::default();
            repeat(&ran, || {
                gmp::spawn(ran.lend(Count::add));
                burn(MILLISECOND);
            });
        });
    });
}

#[test]
fn a_checkpoint_does_not_yield_within_the_slice() {
    with_an_endless_slice(|runtime| {
        // A thread that waits for a page looks blocked, and may lose its P for that.
        until(|| {
            runtime.run(|| {
                let rival = gmp::spawn(|| ());
                (0..30).for_each(|_| (burn(MILLISECOND), gmp::checkpoint()).1);
                !rival.is_finished()
            })
        });
    });
}

/// Two goroutines that wake each other, and each call `work` in their turn.
fn ping_pong(stop: &Count, work: impl Fn() + Clone + Send + 'static) -> Vec<gmp::JoinHandle<()>> {
    let ((ping, pinged), (pong, ponged)) = (bounded(1), bounded(1));
    ping.send(()).unwrap();
    let players = [(pinged, pong), (ponged, ping)].map(|(from, to)| {
        let work = work.clone();
        gmp::spawn(stop.lend(move |stop| {
            while from.recv().is_ok() && stop.get() == 0 {
                work();
                let _ = to.send(());
            }
        }))
    });
    players.into()
}

#[test]
fn a_chain_of_run_next_goroutines_shares_one_slice() {
    each_setup(|setup| {
        let runtime = only_asking(setup);
        let (stop, turns) = (Count::default(), Count::default());
        let own = turns.clone();
        // No turn is long enough to be asked about by itself.
        let turn = move || (own.add(), burn(3 * MILLISECOND)).1;
        let (players, waited) = runtime.run(stop.lend(move |stop| {
            let players = ping_pong(stop, turn);
            while turns.get() < 2 {
                gmp::yield_now();
            }
            let before = turns.get();
            gmp::yield_now();
            stop.add();
            (players, turns.get() - before)
        }));
        join_all(players);
        // A slice is four turns. The rest is room for a monitor that waits for a core.
        assert!(waited < 64, "waited for {waited} turns");
    });
}

#[test]
fn a_light_ping_pong_pair_gets_its_share_beside_a_heavy_one() {
    each_setup(|setup| {
        if setup.policy == PolicyName::GlobalFifo {
            return;
        }
        setup.with_procs(1).run(|| {
            let stop = Count::default();
            // Each turn is charged with the time since the one before it.
            let ledger = Arc::new(Mutex::new((Instant::now(), [Duration::ZERO; 2])));
            let pairs = [(0, MILLISECOND), (1, MILLISECOND / 1000)].map(|(pair, length)| {
                let ledger = Arc::clone(&ledger);
                ping_pong(&stop, move || {
                    burn(length);
                    let (last, shares) = &mut *ledger.lock().unwrap();
                    shares[pair] += std::mem::replace(last, Instant::now()).elapsed();
                })
            });
            let shares = || ledger.lock().unwrap().1;
            gmp::sleep(100 * MILLISECOND);
            // Go's bound. With one turn each, as without run-next, it would not be met.
            until(|| matches!(shares(), [a, b] if a < 20 * b && b < 20 * a));
            stop.add();
            join_all(pairs.into_iter().flatten());
        });
    });
}
