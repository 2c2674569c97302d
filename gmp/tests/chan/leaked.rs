//! A waiter that a shutdown has leaked takes no message, no room and no tick.

use std::time::Duration;

use gmp::chan::*;
use gmp::context::Context;
use gmp::time::Timer;

use crate::common::fixtures::{HOUR, until_parked};
use crate::common::{Setup, each_setup};

/// Every way to wait for a message.
pub(crate) fn receives<T>() -> [fn(&Receiver<T>) -> T; 5] {
    [
        |receiver| receiver.recv().unwrap(),
        |receiver| receiver.recv_timeout(HOUR).unwrap(),
        |receiver| select! { recv(receiver) -> got => got.unwrap() },
        |receiver| {
            Context::background()
                .with_timeout(HOUR)
                .recv(receiver)
                .unwrap()
        },
        |receiver| gmp::block_on(receiver.recv_async()).unwrap(),
    ]
}

fn leak(setup: Setup, wait: impl FnOnce() + Send + 'static) {
    let runtime = setup.with_procs(1);
    until_parked(&runtime.spawn(wait));
    assert_eq!(runtime.shutdown_leaking(), Some(1));
}

#[test]
fn a_leaked_receiver_takes_no_message() {
    each_setup(|setup| {
        for receive in receives::<u8>() {
            let ((sender, receiver), (rendezvous, other)) = (bounded(1), bounded(0));
            for receiver in [receiver.clone(), other.clone()] {
                leak(setup, move || _ = receive(&receiver));
            }
            sender.send(1).unwrap();
            assert_eq!(receiver.try_recv(), Ok(1));
            let mut select = Select::new();
            select.send(&rendezvous);
            assert!(select.try_ready().is_err() && select.try_select().is_err());
            assert_eq!(rendezvous.try_send(2), Err(TrySendError::Full(2)));
        }
    });
}

#[test]
fn a_leaked_select_takes_no_room_and_no_receiver_but_a_leaked_message_still_arrives() {
    each_setup(|setup| {
        for capacity in [0, 1] {
            let (sender, receiver) = bounded(capacity);
            (0..capacity).for_each(|n| sender.send(n).unwrap());
            let (selecting, plain) = (sender.clone(), sender.clone());
            leak(setup, move || select! { send(selecting, 9) -> _ => {} });
            leak(setup, move || _ = plain.send(capacity));
            assert!(receiver.try_iter().eq(0..=capacity));
            assert_eq!(sender.try_send(2).is_ok(), capacity > 0);
        }
    });
}

#[test]
fn a_timer_serves_those_who_waited_behind_leaked_goroutines() {
    each_setup(|setup| {
        for receive in receives() {
            let timer = Timer::new(HOUR);
            let (doomed, living) = (setup.with_procs(1), setup.with_procs(1));
            let [_, _, survivor] = [&doomed, &doomed, &living].map(|runtime| {
                let receiver = timer.receiver().clone();
                let waiter = runtime.spawn(move || receive(&receiver));
                until_parked(&waiter);
                waiter
            });
            assert_eq!(doomed.shutdown_leaking(), Some(2));
            assert!(timer.reset(Duration::from_millis(1)));
            survivor.join().unwrap();
        }
    });
}
