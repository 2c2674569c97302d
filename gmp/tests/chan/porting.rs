//! What code that was written for crossbeam-channel relies on.

use std::hint::black_box;
use std::panic::{catch_unwind, resume_unwind};
use std::time::Duration;

use gmp::chan::*;
use gmp::context::Context;

use crate::common::fixtures::{HOUR, on_drop};
use crate::common::{Count, alone};

struct Producer {
    jobs: Sender<u32>,
    idle: (Sender<u32>, Receiver<u32>),
    calls: u32,
}

impl Producer {
    fn next(&mut self) -> u32 {
        self.calls += 1;
        self.calls
    }

    fn delay(&mut self) -> Duration {
        Duration::from_micros(self.next().into())
    }

    fn jobs(&self) -> &Sender<u32> {
        &self.jobs
    }

    fn produce(&mut self) {
        select! { send(self.jobs, self.next()) -> _ => {} }
        select! { send(self.jobs(), self.next()) -> _ => {} }
        select! { recv(self.idle.1) -> _ => unreachable!(), default(self.delay()) => {} }
        select! { recv(&self.idle.1) -> _ => unreachable!(), recv(after(self.delay())) -> _ => {} }
        select! {
            send(self.idle.0, self.next()) -> _ => unreachable!(),
            send(self.jobs, self.next()) -> sent => sent.unwrap(),
            default(self.delay()) => unreachable!(),
        }
    }
}

#[test]
fn a_message_a_timeout_or_another_channel_may_borrow_mutably_what_holds_a_channel() {
    let ((jobs, inbox), idle) = (unbounded(), bounded(0));
    Producer {
        jobs,
        idle,
        calls: 0,
    }
    .produce();
    assert_eq!(Vec::from_iter(inbox), [1, 2, 6]);
}

#[test]
fn channels_are_evaluated_in_order_then_the_timeout_then_the_message() {
    let ((sender, _receiver), mut steps) = (unbounded(), Vec::new());
    select! {
        default({ steps.push(3); HOUR }) => unreachable!(),
        send({ steps.push(1); &sender }, steps.push(4)) -> _ => steps.push(5),
        recv({ steps.push(2); never::<()>() }) -> _ => unreachable!(),
    }
    assert_eq!(steps, [1, 2, 3, 4, 5]);
}

#[test]
fn an_arm_that_drops_its_sender_disconnects_the_channel() {
    let (sender, receiver) = unbounded();
    select! {
        send(sender, 1 + 1) -> _ => {
            drop(sender);
            assert_eq!(receiver.try_recv(), Ok(2));
            assert_eq!(receiver.try_recv(), Err(TryRecvError::Disconnected));
        }
    }
}

#[test]
fn a_channel_may_be_declared_after_a_select_and_moved_while_that_is_in_scope() {
    let mut select = Select::new();
    let (sender, receiver) = unbounded();
    select.send(&sender);
    select.select().send(&sender, 1).unwrap();
    drop(sender);
    assert_eq!(Vec::from_iter(receiver), [1]);
}

#[test]
fn unread_messages_that_panic_as_they_are_dropped_are_all_dropped_and_panic_once() {
    alone(|| {
        let ((sender, receiver), drops) = (unbounded(), Count::default());
        for _ in 0..3 {
            let fail = drops.lend(|drops| resume_unwind(Box::new(drops.add())));
            sender.send(on_drop(fail)).unwrap();
        }
        let panic = catch_unwind(|| drop(receiver)).unwrap_err();
        assert_eq!((panic.downcast_ref::<usize>(), drops.get()), (Some(&0), 3));
    });
}

#[test]
fn a_message_of_8_kib_passes_in_every_way_on_the_default_stack() {
    type Large = [u8; 8 << 10];
    const LARGE: Large = [7; 8 << 10];
    let sends: [fn(&Sender<Large>); 5] = [
        |sender| sender.send(black_box(LARGE)).unwrap(),
        |sender| sender.send_timeout(LARGE, HOUR).unwrap(),
        |sender| select! { send(sender, black_box(LARGE)) -> sent => sent.unwrap() },
        |sender| Context::background().send(sender, LARGE).unwrap(),
        |sender| gmp::block_on(sender.send_async(LARGE)).unwrap(),
    ];
    alone(|| {
        gmp::run(move || {
            for (send, receive) in sends.into_iter().zip(crate::leaked::receives()) {
                for (sender, receiver) in [bounded(0), bounded(1), unbounded()] {
                    let producer = gmp::spawn(move || (0..4).for_each(|_| send(&sender)));
                    (0..4).for_each(|_| assert!(receive(&receiver) == LARGE));
                    producer.join().unwrap();
                }
            }
        });
    });
}

#[test]
fn the_temporaries_of_a_timeout_end_before_an_arm_runs() {
    let timeout = std::cell::RefCell::new(std::time::Duration::ZERO);
    gmp::select! {
        recv(gmp::chan::never::<()>()) -> _ => unreachable!(),
        default(*timeout.borrow()) => assert!(timeout.try_borrow_mut().is_ok()),
    }
}
