//! Timers are never early, and whichever thread is free fires them.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use gmp::State;
use gmp::net::UdpSocket;
use gmp::wait::{Waker, park_until};

use crate::common::{Count, PATIENCE, each_setup, everywhere, join_all};
use crate::{HOUR, MILLISECOND, until_parked};

#[test]
fn a_sleep_is_never_short_even_if_the_goroutine_is_woken() {
    everywhere(|| {
        join_all([0, 1, 10, 100, 1000, 5000].map(|micros| {
            gmp::spawn(move || {
                let (start, duration) = (Instant::now(), Duration::from_micros(micros));
                Waker::current().wake();
                gmp::sleep(duration);
                assert!(start.elapsed() >= duration);
                gmp::sleep_until(start + 2 * duration);
                assert!(start.elapsed() >= 2 * duration);
            })
        }));
    });
}

#[test]
#[cfg(target_os = "linux")]
fn a_sleep_is_not_rounded_up_to_a_millisecond() {
    everywhere(|| {
        let start = Instant::now();
        loop {
            let before = Instant::now();
            gmp::sleep(Duration::from_micros(150));
            if before.elapsed() < Duration::from_micros(900) {
                break;
            }
            assert!(start.elapsed() < PATIENCE / 2, "no sleep was that short");
        }
    });
}

#[test]
fn a_huge_duration_does_not_wrap_round() {
    each_setup(|setup| {
        let runtime = setup.with_procs(2);
        let nanos_overflow = Duration::from_nanos(u64::MAX);
        let sleepers = [
            Duration::MAX,
            Duration::from_secs(i64::MAX as u64),
            Duration::from_secs(i64::MAX as u64 / 2),
            nanos_overflow,
            nanos_overflow - HOUR,
            Duration::from_nanos(i64::MAX as u64),
            Duration::from_millis(1 << 32),
        ]
        .map(|duration| runtime.spawn(move || gmp::sleep(duration)));
        sleepers.iter().for_each(until_parked);
        runtime.run(|| gmp::sleep(5 * MILLISECOND));
        assert!(sleepers.iter().all(|g| g.state() == State::Waiting));
        assert_eq!(runtime.shutdown(), Some(0));
    });
}

#[test]
fn an_earlier_timer_cuts_a_long_poll_short() {
    each_setup(|setup| {
        let runtime = setup.unmonitored(3);
        let reader = runtime.spawn(|| UdpSocket::bind("127.0.0.1:0")?.recv_from(&mut [0]));
        until_parked(&reader);
        until_parked(&runtime.spawn(|| gmp::sleep(HOUR)));
        runtime.run(|| (0..10).for_each(|_| gmp::sleep(MILLISECOND / 2)));
    });
}

#[test]
fn a_deadline_that_is_moved_earlier_fires_at_its_new_time() {
    each_setup(|setup| {
        let runtime = setup.unmonitored(1);
        let (waker, wakers) = mpsc::channel();
        let g = runtime.spawn(move || {
            waker.send(Waker::current()).unwrap();
            park_until("later", Some(Instant::now() + HOUR));
            park_until("sooner", Some(Instant::now() + MILLISECOND));
        });
        until_parked(&g);
        wakers.recv().unwrap().wake();
        g.join().unwrap();
    });
}

#[test]
fn the_timer_of_a_p_that_is_busy_is_fired_by_another() {
    each_setup(|setup| {
        let runtime = setup.unmonitored(2);
        let stage = Count::default();
        // With one P taken, the sleeper's timer and the hog both land on the other.
        runtime.spawn(stage.lend(|stage| {
            stage.add();
            stage.spin_until(2);
        }));
        stage.spin_until(1);
        runtime.run(move || {
            let woken = Count::default();
            let sleeper = gmp::spawn(woken.lend(|woken| {
                gmp::sleep(10 * MILLISECOND);
                woken.add();
            }));
            while !matches!(sleeper.state(), State::Waiting | State::Dead) {
                gmp::yield_now();
            }
            stage.add();
            // Unless this thread was held up so long that the timer has fired here.
            if sleeper.state() == State::Waiting {
                woken.spin_until(1);
            }
        });
    });
}

#[test]
fn the_timer_of_a_p_that_was_handed_off_fires() {
    each_setup(|setup| {
        setup.unmonitored(1).run(|| {
            let (wake, woken) = mpsc::channel();
            gmp::spawn(move || {
                gmp::sleep(3 * MILLISECOND);
                wake.send(()).unwrap();
            });
            gmp::yield_now();
            gmp::blocking(|| woken.recv().unwrap());
        });
    });
}

#[test]
fn many_timers_on_many_ps_all_fire() {
    each_setup(|setup| {
        setup.unmonitored(4).run(|| {
            join_all((0..60).map(|seed| {
                let mut random = fastrand::Rng::with_seed(seed);
                let mut nap = move |_| gmp::sleep(Duration::from_micros(random.u64(..2000)));
                gmp::spawn(move || (0..5).for_each(&mut nap))
            }));
        });
    });
}
