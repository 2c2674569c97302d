//! The first step: a goroutine that has used its slice yields at its next runtime call.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use gmp::chan::{bounded, never, unbounded};
use gmp::monitor::{Config, RuntimeMonitor};
use gmp::policy::Go;
use gmp::wait::{Waker, park};
use gmp::{Runtime, select};

use crate::common::{Count, Setup, builder_in, each_mode, each_setup, join_all};
use crate::monitors::Manual;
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
        |stop| repeat(stop, || (Waker::current().wake(), park("notified")).1),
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
        // No rival is queued: beside one, a thread that waits for a page looks blocked, and would
        // rightly lose its P. A yield shows all the same, as a new slice.
        let runtime = Arc::new(runtime);
        let own = Arc::clone(&runtime);
        let (before, after) = runtime.run(move || {
            let slices = || own.metrics().processors[0].slices;
            let before = slices();
            (0..30).for_each(|_| (burn(MILLISECOND), gmp::checkpoint()).1);
            let after = slices();
            gmp::yield_now();
            assert_eq!(slices(), after + 1, "a yield is counted");
            (before, after)
        });
        assert_eq!(after, before);
        assert_eq!(runtime.counters().asks, 0);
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
fn a_chain_of_runnext_goroutines_shares_one_slice() {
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
    // Time is counted, not measured: each turn costs so much, and ends the slice if that is used up.
    const COSTS: [u64; 2] = [100, 1];
    const SLICE: u64 = 500;
    #[derive(Default)]
    struct Clock {
        last_pair: usize,
        used: u64,
        shares: [u64; 2],
    }
    each_mode(|mode| {
        for policy in [Go::new(), Go::tuned()] {
            let monitor = Manual::default();
            let builder = builder_in(mode).procs(1).monitor(monitor.clone());
            let runtime = builder.policy(policy.time_slice(HOUR)).build().unwrap();
            let clock = Arc::new(Mutex::new(Clock::default()));
            let (shared, stop) = (Arc::clone(&clock), Count::default());
            runtime.run(move || {
                let pairs = [0, 1].map(|pair| {
                    let (clock, monitor, own_stop) =
                        (shared.clone(), monitor.clone(), stop.clone());
                    ping_pong(&stop, move || {
                        let mut clock = clock.lock().unwrap();
                        if std::mem::replace(&mut clock.last_pair, pair) != pair {
                            clock.used = 0;
                        }
                        clock.used += COSTS[pair];
                        clock.shares[pair] += COSTS[pair];
                        if clock.used >= SLICE {
                            clock.used = 0;
                            monitor.running().unwrap().ask_to_yield();
                        }
                        if clock.shares.iter().sum::<u64>() >= 40 * SLICE {
                            own_stop.add();
                        }
                    })
                });
                join_all(pairs.into_iter().flatten());
            });
            // Go's bound. With one turn each, as without runnext, the ratio would be 100.
            let [heavy, light] = clock.lock().unwrap().shares;
            assert!(
                heavy < 20 * light && light < 20 * heavy,
                "{heavy} : {light}"
            );
        }
    });
}
