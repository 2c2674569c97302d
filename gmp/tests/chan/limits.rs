//! Time limits hold, whatever the sender is doing.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use gmp::Runtime;
use gmp::chan::*;
use gmp::context::Context;

use crate::common::fixtures::{HOUR, until_parked};
use crate::common::{each_setup, watched};

const SHORT: Duration = Duration::from_millis(2);

type Receive = fn(&Receiver<u8>) -> Option<u8>;

/// Each gives up after a short time.
const TIMED: [Receive; 4] = [
    |receiver| receiver.recv_timeout(SHORT).ok(),
    |receiver| {
        Context::background()
            .with_timeout(SHORT)
            .recv(receiver)
            .ok()
    },
    |receiver| select! { recv(receiver) -> got => got.ok(), default(SHORT) => None },
    |receiver| select! { recv(receiver) -> got => got.ok(), recv(after(SHORT)) -> _ => None },
];

/// Keeps the only P of an unmonitored `runtime` from all other goroutines while `work` runs.
fn while_stalled<R>(runtime: &Runtime, work: impl FnOnce() -> R) -> R {
    let ((started, has_started), (_end, ended)) = (mpsc::channel(), mpsc::channel::<()>());
    runtime.spawn(move || {
        started.send(()).unwrap();
        ended.recv()
    });
    has_started.recv().unwrap();
    work()
}

#[test]
fn the_message_of_a_context_is_taken_without_its_sender_running() {
    each_setup(|setup| {
        let runtime = setup.unmonitored(1);
        for context in [
            Context::background(),
            Context::background().with_timeout(HOUR),
        ] {
            let (sender, receiver) = bounded(0);
            let sending = runtime.spawn(move || context.send(&sender, 1));
            until_parked(&sending);
            assert_eq!(while_stalled(&runtime, || receiver.try_recv()), Ok(1));
            sending.join().unwrap().unwrap();
        }
    });
}

#[test]
fn a_timed_receive_gives_up_on_selects_that_do_not_get_to_run_and_they_send_later() {
    each_setup(|setup| {
        let runtime = setup.unmonitored(1);
        for receive in TIMED {
            let (sender, receiver) = bounded(0);
            let selects = [sender.clone(), sender].map(|sender| {
                let select = runtime.spawn(move || select! { send(sender, 1) -> sent => sent });
                until_parked(&select);
                select
            });
            assert_eq!(while_stalled(&runtime, || receive(&receiver)), None);
            // Neither may believe that it has sent.
            selects.iter().for_each(until_parked);
            assert!(receiver.is_empty());
            assert_eq!(Vec::from_iter(receiver), [1, 1]);
        }
    });
}

#[test]
fn a_receive_that_gives_up_on_a_select_takes_the_message_behind_it() {
    each_setup(|setup| {
        let runtime = setup.unmonitored(1);
        for receive in &TIMED[..3] {
            let (sender, receiver) = bounded(0);
            let plain = sender.clone();
            until_parked(&runtime.spawn(move || select! { send(sender, 1) -> sent => sent }));
            until_parked(&runtime.spawn(move || plain.send(2)));
            assert_eq!(while_stalled(&runtime, || receive(&receiver)), Some(2));
            assert_eq!(Vec::from_iter(receiver), [1]);
        }
    });
}

#[test]
fn with_a_buffer_no_receiver_waits_for_a_select_to_compute_its_message() {
    each_setup(|setup| {
        let (runtime, (sender, receiver)) = (setup.with_procs(1), bounded(1));
        let (gate, opened) = bounded::<()>(0);
        // The first reserves the buffer and stalls in its message. The second waits for room.
        for _ in 0..2 {
            let (sender, opened) = (sender.clone(), opened.clone());
            let message = move || u8::from(opened.recv().is_err());
            until_parked(&runtime.spawn(move || select! { send(sender, message()) -> _ => {} }));
        }
        assert_eq!(receiver.try_recv(), Err(TryRecvError::Empty));
        assert_eq!(TIMED.map(|receive| receive(&receiver)), [None; 4]);
        drop((gate, sender));
        assert_eq!(Vec::from_iter(receiver), [1, 1]);
    });
}

#[test]
fn a_rendezvous_holds_even_if_the_message_is_computed_past_the_timeout() {
    watched("a slow message", || {
        let (sender, receiver) = bounded(0);
        let slowly = || {
            thread::sleep(10 * SHORT);
            1
        };
        let select = thread::spawn(move || select! { send(sender, slowly()) -> sent => sent });
        while receiver.recv_timeout(SHORT) != Ok(1) {
            // The select has succeeded only if a receive has taken its message.
            assert!(!select.is_finished() && receiver.is_empty());
        }
        assert_eq!(select.join().unwrap(), Ok(()));
    });
}

#[test]
fn what_happened_in_time_counts_though_the_waiter_runs_after_its_context_has_ended() {
    each_setup(|setup| {
        let runtime = setup.unmonitored(1);
        let (context, canceller) = Context::background().with_cancel();
        let ((to_waiter, inbox), (outbox, from_waiter)) = (bounded(0), bounded(0));
        let [first, second] = [context.clone(), context];
        let receive = runtime.spawn(move || first.recv(&inbox).is_ok());
        let send = runtime.spawn(move || second.send(&outbox, 2).is_ok());
        [&receive, &send].into_iter().for_each(until_parked);
        while_stalled(&runtime, || {
            assert_eq!(
                (to_waiter.try_send(1), from_waiter.try_recv()),
                (Ok(()), Ok(2))
            );
            canceller.cancel();
        });
        assert!(receive.join().unwrap() && send.join().unwrap());

        let sleep = runtime.run(|| {
            let (context, canceller) = Context::background().with_cancel();
            let when = std::time::Instant::now() + SHORT;
            // It runs once we sleep, and holds the P until after the sleep and the context are over.
            let _hog = gmp::spawn(move || {
                thread::sleep(2 * SHORT);
                canceller.cancel();
            });
            context.sleep_until(when)
        });
        sleep.unwrap();
    });
}

#[test]
fn a_select_that_is_left_with_a_sender_that_never_runs_keeps_its_timeout() {
    use crate::common::fixtures::until_parked;

    crate::common::each_setup(|setup| {
        let (stalled, runtime) = (setup.unmonitored(1), setup.with_procs(2));
        let (sender, receiver) = gmp::chan::bounded(0);
        let send = |message| {
            let sender = sender.clone();
            move || gmp::select! { send(sender, message) -> sent => sent.is_ok() }
        };
        let slow = stalled.spawn(send(1));
        until_parked(&slow);
        let hog_steps = crate::common::Count::default();
        let hog = stalled.spawn(hog_steps.lend(|steps| {
            steps.add();
            steps.spin_until(2);
        }));
        hog_steps.spin_until(1);

        // The first receiver pairs with the slow select, but gets the message of a quick one.
        let (for_first, for_second) = (receiver.clone(), receiver.clone());
        let first = runtime.spawn(move || for_first.recv());
        until_parked(&first);
        let timer = gmp::time::Timer::new(crate::common::fixtures::HOUR);
        let timeout = timer.receiver().clone();
        let second = runtime.spawn(move || {
            gmp::select! {
                recv(for_second) -> message => message.ok(),
                recv(timeout) -> _ => None,
            }
        });
        until_parked(&second);
        assert!(runtime.run(send(2)));
        assert_eq!(first.join().unwrap(), Ok(2));
        timer.reset(std::time::Duration::ZERO);
        assert_eq!(second.join().unwrap(), None);

        hog_steps.add();
        hog.join().unwrap();
        assert_eq!(receiver.recv(), Ok(1));
        assert!(slow.join().unwrap());
    });
}
