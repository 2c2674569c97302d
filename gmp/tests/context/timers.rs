//! Timers and tickers.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use gmp::chan::{RecvTimeoutError, bounded};
use gmp::select;
use gmp::time::{Ticker, Timer, now};

use crate::common::{everywhere, everywhere_on, explored};
use crate::{AGES, BRIEF, waiting};

/// A plain receive, and a select.
const RECEIVES: [fn(&Timer) -> Instant; 2] = [
    |timer| timer.receiver().recv().unwrap(),
    |timer| {
        let (_sender, silent) = bounded::<()>(0);
        select! {
            recv(silent) -> _ => unreachable!(),
            recv(timer.receiver()) -> due => due.unwrap(),
        }
    },
];

#[test]
fn a_timer_that_is_moved_earlier_fires_at_its_new_time() {
    everywhere(|| {
        for (receive, is_stopped) in RECEIVES.into_iter().flat_map(|r| [(r, false), (r, true)]) {
            let timer = Arc::new(Timer::new(AGES));
            assert!(!is_stopped || timer.stop());
            let shared = timer.clone();
            let receiver = waiting(move || (receive(&shared), Instant::now()));
            let due = Instant::now() + BRIEF;
            assert_eq!(timer.reset_at(due), !is_stopped);
            let (message, received_at) = receiver.join().unwrap();
            assert!(message == due && received_at >= due);
        }
    });
}

#[test]
fn a_reset_reaches_a_plain_thread() {
    let timer = Timer::new(AGES);
    for receive in RECEIVES {
        thread::scope(|scope| {
            let receiver = scope.spawn(|| receive(&timer));
            thread::sleep(BRIEF);
            let due = Instant::now();
            timer.reset_at(due);
            assert_eq!(receiver.join().unwrap(), due);
        });
    }
}

#[test]
fn a_timer_that_is_moved_later_does_not_fire_at_its_old_time() {
    explored(|| {
        for receive in RECEIVES {
            let old = now() + 5 * BRIEF;
            let timer = Arc::new(Timer::at(old));
            let shared = timer.clone();
            let receiver = gmp::spawn(move || (receive(&shared), now()));
            gmp::testing::settle();
            let new = old + BRIEF;
            assert!(timer.reset_at(new));
            assert_eq!(receiver.join().unwrap(), (new, new));
        }
    });
}

#[test]
fn no_stale_message_is_received_after_a_stop_or_a_reset() {
    let timer = Timer::new(Duration::ZERO);
    assert!(!timer.receiver().is_empty());
    assert!(timer.reset(AGES) && timer.receiver().try_recv().is_err());
    assert!(timer.reset(Duration::ZERO) && timer.stop() && !timer.stop());
    assert!(timer.receiver().try_recv().is_err());

    assert!(!timer.reset(Duration::ZERO));
    assert_eq!(timer.receiver().try_iter().count(), 1);
    assert!(!timer.stop());
}

#[test]
fn a_huge_duration_does_not_wrap_round() {
    everywhere(|| {
        let (timer, ticker) = (Timer::new(Duration::MAX), Ticker::new(Duration::MAX));
        let sleeper = waiting(|| gmp::sleep(Duration::MAX));
        for receiver in [timer.receiver(), ticker.receiver()] {
            assert_eq!(receiver.recv_timeout(BRIEF), Err(RecvTimeoutError::Timeout));
        }
        assert!(timer.stop() && !sleeper.is_finished());
    });
}

#[test]
fn a_ticker_skips_missed_periods_and_does_not_drift() {
    explored(|| {
        let (start, ticker) = (now(), Ticker::new(BRIEF));
        gmp::sleep(5 * BRIEF + BRIEF / 2);
        let [first, second] = [(); 2].map(|()| ticker.receiver().recv().unwrap());
        assert_eq!((first, second), (start + BRIEF, start + 6 * BRIEF));
    });
}

#[test]
fn a_stopped_ticker_is_silent_until_a_reset() {
    everywhere(|| {
        let ticker = Ticker::new(Duration::from_nanos(1));
        ticker.stop();
        let ticks = ticker.receiver().clone();
        let receiver = waiting(move || [(); 2].map(|()| ticks.recv().unwrap()));
        let start = Instant::now();
        ticker.reset(BRIEF);
        let [first, second] = receiver.join().unwrap();
        assert!(first >= start + BRIEF && second >= first + BRIEF);
    });
}

#[test]
#[should_panic = "a ticker's period must be longer than zero"]
fn a_period_of_zero_is_refused() {
    Ticker::new(Duration::ZERO);
}

#[test]
fn timers_fire_under_constant_channel_and_system_call_traffic() {
    everywhere_on(1, || {
        let (sender, receiver) = bounded(0);
        gmp::spawn(move || while sender.send(()).is_ok() {});
        let timer = Timer::new(BRIEF);
        let sleeper = gmp::spawn(move || timer.receiver().recv());
        while !sleeper.is_finished() {
            receiver.recv().unwrap();
        }
        let ticker = Ticker::new(BRIEF);
        let sleeper = gmp::spawn(move || ticker.receiver().recv());
        while !sleeper.is_finished() {
            gmp::syscall(std::os::unix::process::parent_id);
        }
    });
}
