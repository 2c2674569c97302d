//! Seeded random operations on one channel, compared step by step with a simple model. Blocked
//! senders are futures, so that one thread can have many.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Waker};

use fastrand::Rng;
use gmp::chan::*;

/// The messages not yet received: the first `capacity` are buffered, and the others' senders wait.
struct Model {
    messages: VecDeque<u32>,
    capacity: usize,
}

impl Model {
    fn try_send(&mut self, message: u32) -> bool {
        let has_room = self.messages.len() < self.capacity;
        self.messages.extend(has_room.then_some(message));
        has_room
    }

    fn is_blocked(&self, message: u32) -> bool {
        self.messages
            .iter()
            .skip(self.capacity)
            .any(|&m| m == message)
    }
}

fn is_pending(future: Pin<&mut impl Future>) -> bool {
    future
        .poll(&mut Context::from_waker(Waker::noop()))
        .is_pending()
}

fn run(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let capacity = rng.choice([0, 1, 2, 5, usize::MAX]).unwrap();
    let mut model = Model {
        messages: VecDeque::new(),
        capacity,
    };
    let (sender, receiver) = bounded(capacity);
    let mut sends = Vec::new();
    for n in 0..200 {
        let why = format!("seed {seed}, step {n}");
        match rng.u8(..8) {
            0 => assert_eq!(sender.try_send(n).is_ok(), model.try_send(n), "{why}"),
            1 => {
                let sent = select! { send(sender, n) -> sent => sent.is_ok(), default => false };
                assert_eq!(sent, model.try_send(n), "{why}");
            }
            2 | 3 => {
                sends.push((n, Box::pin(sender.send_async(n))));
                model.messages.push_back(n);
            }
            4 => assert_eq!(
                receiver.try_recv().ok(),
                model.messages.pop_front(),
                "{why}"
            ),
            5 => {
                let got = select! { recv(receiver) -> got => got.ok(), default => None };
                assert_eq!(got, model.messages.pop_front(), "{why}");
            }
            6 if !sends.is_empty() => {
                let (cancelled, _) = sends.remove(rng.usize(..sends.len()));
                model.messages.retain(|&message| message != cancelled);
            }
            _ => {
                let mut select = Select::new();
                select.send(&sender);
                let has_room = model.messages.len() < capacity;
                assert_eq!(select.try_ready().is_ok(), has_room, "{why}");
                assert_eq!(select.try_select().is_ok(), has_room, "{why}");
            }
        }
        sends.retain_mut(|(message, send)| {
            let pending = is_pending(send.as_mut());
            assert_eq!(pending, model.is_blocked(*message), "{why}");
            pending
        });
        assert_eq!(receiver.len(), model.messages.len().min(capacity), "{why}");
    }
    drop(sends);
    drop(sender);
    model.messages.truncate(capacity);
    assert!(receiver.iter().eq(model.messages), "seed {seed}");
}

#[test]
fn a_channel_behaves_as_a_queue_with_waiting_senders() {
    (0..500).for_each(run);
}

/// Holds reservations and receives open across other steps, and ends them in any order.
fn run_with_reservations(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let (sender, receiver) = bounded(rng.usize(..3));
    let (mut send_case, mut recv_case) = (Select::new(), Select::new());
    send_case.send(&sender);
    recv_case.recv(&receiver);
    let (mut reserved_sends, mut reserved_recvs, mut receives) =
        (Vec::new(), Vec::new(), Vec::new());
    let (mut sent, mut received) = (Vec::new(), Vec::new());
    for n in 0..200 {
        match rng.u8(..10) {
            0 => sent.extend(sender.try_send(n).map(|()| n)),
            1 => reserved_sends.extend(send_case.try_select()),
            2 => sent.extend(
                reserved_sends
                    .pop()
                    .map(|case| case.send(&sender, n).map(|()| n).unwrap()),
            ),
            3 => drop(reserved_sends.pop()),
            4 => reserved_recvs.extend(recv_case.try_select()),
            5 => received.extend(
                reserved_recvs
                    .pop()
                    .map(|case| case.recv(&receiver).unwrap()),
            ),
            6 => drop(reserved_recvs.pop()),
            7 => receives.push(Box::pin(async { receiver.recv_async().await.unwrap() })),
            8 if !receives.is_empty() => drop(receives.remove(rng.usize(..receives.len()))),
            _ => {
                receives.retain_mut(|receive| {
                    let poll = receive
                        .as_mut()
                        .poll(&mut Context::from_waker(Waker::noop()));
                    poll.map(|message| received.push(message)).is_pending()
                });
                // Only a receiver that is paired with a select may wait while another lies free.
                assert!(
                    receives.len() <= reserved_sends.len() || receiver.is_empty(),
                    "seed {seed}, step {n}"
                );
            }
        }
    }
    drop((reserved_sends, reserved_recvs, receives));
    received.extend(receiver.try_iter());
    assert_eq!(received, sent, "seed {seed}");
    let room = (0..).take_while(|&n| sender.try_send(n).is_ok()).count();
    assert_eq!(Some(room), sender.capacity(), "seed {seed}");
}

#[test]
fn reservations_keep_order_and_lose_neither_messages_nor_room() {
    (0..1_000).for_each(run_with_reservations);
}
