//! Many receivers on one timer.

use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use gmp::chan::*;
use gmp::time::{Ticker, Timer};

use crate::common::fixtures::{HOUR, MILLISECOND};
use crate::common::{everywhere, join_all, watched};
use crate::future::queued;
use crate::leaked::receives;
use crate::waiting;

#[test]
fn receivers_of_every_kind_get_their_ticks_in_the_order_in_which_they_came() {
    everywhere(|| {
        let ticker = Ticker::new(HOUR);
        let waiters = Vec::from_iter(receives().into_iter().cycle().take(20).map(|receive| {
            let ticks = ticker.receiver().clone();
            waiting(move || receive(&ticks))
        }));
        ticker.reset(MILLISECOND);
        let ticks = join_all(waiters);
        assert!(ticks.is_sorted_by(|a, b| a < b), "{ticks:?}");
    });
}

#[test]
fn a_tick_wakes_only_a_few_of_those_who_wait() {
    const WAITERS: usize = 200;
    for receive in receives() {
        let runtime = gmp::Builder::new().procs(1).no_monitor().build().unwrap();
        let ticker = Ticker::new(HOUR);
        let ticks = ticker.receiver().clone();
        let waiters = runtime.run(move || {
            let waiter = |ticks: Receiver<Instant>| waiting(move || receive(&ticks));
            Vec::from_iter(vec![ticks; WAITERS].into_iter().map(waiter))
        });
        let before = runtime.metrics().processors[0].slices;
        ticker.reset(MILLISECOND);
        watched("the ticks", || join_all(waiters));
        let runs = runtime.metrics().processors[0].slices - before;
        assert!(
            (1..5 * WAITERS as u64).contains(&runs),
            "{runs} time slices for {WAITERS} ticks"
        );
    }
}

#[test]
fn receivers_that_leave_do_not_strand_those_behind_them() {
    everywhere(|| {
        let (timer, (quit, quitting)) = (Timer::new(HOUR), bounded::<()>(0));
        let leavers = [(); 3].map(|()| {
            let (due, quitting) = (timer.receiver().clone(), quitting.clone());
            waiting(move || select! { recv(due) -> _ => false, recv(quitting) -> _ => true })
        });
        let due = timer.receiver().clone();
        let last = waiting(move || due.recv());
        timer.reset(20 * MILLISECOND);
        drop(quit);
        // On a loaded machine the timer may beat the disconnection.
        if join_all(leavers).contains(&false) {
            timer.reset(MILLISECOND);
        }
        last.join().unwrap().unwrap();
    });
}

#[test]
fn a_future_that_is_never_polled_again_holds_up_no_other() {
    let ticker = Ticker::new(HOUR);
    let _idle = [(); 2].map(|()| queued(ticker.receiver().recv_async()));
    let active = queued(ticker.receiver().recv_async());
    ticker.reset(MILLISECOND);
    watched("the third future", || gmp::block_on(active)).unwrap();
}

#[test]
fn a_message_that_a_future_has_not_taken_is_given_back_or_withdrawn() {
    let ticker = Ticker::new(HOUR);
    let future = queued(ticker.receiver().recv_async());
    ticker.reset(100 * MILLISECOND);
    gmp::sleep(100 * MILLISECOND);
    // This assigns the tick to the future, unless the timer thread has done so already.
    let later_tick = ticker.receiver().try_recv();
    let dropped_at = Instant::now();
    drop(future);
    assert!(later_tick.or_else(|_| ticker.receiver().recv()).unwrap() <= dropped_at);

    let (timer, due) = (Timer::new(HOUR), Instant::now());

    let mut future = pin!(timer.receiver().recv_async());
    let mut poll = || {
        future
            .as_mut()
            .poll(&mut Context::from_waker(Waker::noop()))
    };
    assert!(poll().is_pending());
    timer.reset(Duration::ZERO);
    assert!(timer.stop() && poll().is_pending());
    timer.reset_at(due);
    assert_eq!(poll(), Poll::Ready(Ok(due)));
}

#[test]
fn a_future_that_is_not_polled_again_does_not_keep_the_only_message_of_a_timer() {
    use std::task::{Context, Waker};

    let timer = gmp::time::Timer::new(crate::common::fixtures::HOUR);
    let receiver = timer.receiver();
    let mut idle = std::pin::pin!(receiver.recv_async());
    assert!(
        idle.as_mut()
            .poll(&mut Context::from_waker(Waker::noop()))
            .is_pending()
    );
    timer.reset(std::time::Duration::ZERO);
    assert!(receiver.recv_timeout(crate::common::PATIENCE).is_ok());
}
