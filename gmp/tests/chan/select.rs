//! `select!` and `Select`.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{mem, thread};

use gmp::chan::*;

use crate::common::{everywhere, explored};

const SHORT: Duration = Duration::from_millis(2);

/// Within ten standard deviations of half of 10,000.
fn assert_even_split(mut trial: impl FnMut() -> bool) {
    let heads = (0..10_000).filter(|_| trial()).count();
    assert!(heads.abs_diff(5_000) < 500, "{heads} of 10,000");
}

#[test]
fn two_ready_cases_split_evenly_whatever_stands_between_them() {
    everywhere(|| {
        let ((_, a), (_, b)) = (unbounded::<()>(), unbounded::<()>());
        let (_open, idle) = unbounded::<()>();
        assert_even_split(|| {
            select! {
                recv(a) -> _ => true,
                recv(idle) -> _ => unreachable!(),
                recv(idle) -> _ => unreachable!(),
                recv(b) -> _ => false,
            }
        });
    });
}

#[test]
fn fresh_channels_and_timers_split_evenly_too() {
    assert_even_split(|| {
        let (sender, receiver) = bounded(1);
        select! {
            send(sender, true) -> _ => {}
            send(sender, false) -> _ => {}
        }
        receiver.recv().unwrap()
    });
    let past = Instant::now();
    assert_even_split(|| select! { recv(at(past)) -> _ => true, recv(at(past)) -> _ => false });
}

#[test]
fn a_channel_named_twice_splits_evenly_when_the_select_waits() {
    let (sender, receiver) = bounded(0);
    // `try_send` succeeds only once the select is blocked.
    thread::spawn(move || {
        while sender.try_send(()) != Err(TrySendError::Disconnected(())) {
            thread::yield_now();
        }
    });
    let trial = || select! { recv(receiver) -> _ => true, recv(receiver) -> _ => false };
    let heads = (0..400).filter(|_| trial()).count();
    assert!(heads.abs_diff(200) < 100, "{heads} of 400");
}

#[test]
fn a_timer_named_twice_splits_evenly_when_the_select_waits() {
    let trial = || {
        let timer = after(Duration::from_micros(500));
        select! { recv(timer) -> _ => true, recv(timer) -> _ => false }
    };
    let heads = (0..400).filter(|_| trial()).count();
    assert!(heads.abs_diff(200) < 100, "{heads} of 400");
}

#[test]
fn a_biased_select_takes_the_first_ready_case() {
    let (sender, receiver) = unbounded();
    for _ in 0..100 {
        select_biased! {
            recv(never::<()>()) -> _ => unreachable!(),
            send(sender, 1) -> sent => sent.unwrap(),
            recv(receiver) -> _ => unreachable!(),
        }
    }
    assert_eq!(receiver.len(), 100);
}

#[test]
fn default_is_not_taken_while_some_case_is_always_ready() {
    everywhere(|| {
        for round in 0..500 {
            let ((first, a), (second, b)) = (bounded(1), bounded(1));
            first.send(()).unwrap();
            let (rival, keep_b) = (a.clone(), b.clone());
            let racer = gmp::spawn(move || {
                select! { recv(a) -> _ => true, recv(b) -> _ => true, default => false }
            });
            if round % 2 == 0 {
                second.send(()).unwrap();
            } else {
                drop(second);
            }
            let _ = rival.try_recv();
            assert!(racer.join().unwrap());
            drop(keep_b);
        }
    });
}

#[test]
fn a_select_never_pairs_with_itself() {
    everywhere(|| {
        let (sender, receiver) = bounded(0);
        select! {
            send(sender, 0) -> _ => panic!("sent to itself"),
            recv(receiver) -> _ => panic!("received from itself"),
            default(SHORT) => {}
        }
        let play = |me: u8, sender: Sender<u8>, receiver: Receiver<u8>| {
            gmp::spawn(move || {
                for _ in 0..500 {
                    select! {
                        send(sender, me) -> sent => sent.unwrap(),
                        recv(receiver) -> from => assert_eq!(from, Ok(1 - me)),
                    }
                }
            })
        };
        for player in [0, 1].map(|me| play(me, sender.clone(), receiver.clone())) {
            player.join().unwrap();
        }
    });
}

#[test]
fn a_channel_named_twice_gives_one_message_and_keeps_no_waiter() {
    explored(|| {
        let (sender, receiver) = bounded(0);
        let keep = receiver.clone();
        let selector =
            gmp::spawn(move || select! { recv(receiver) -> n => n, recv(receiver) -> n => n });
        gmp::testing::settle();
        sender.send(1).unwrap();
        assert_eq!(sender.try_send(2), Err(TrySendError::Full(2)));
        assert_eq!(selector.join().unwrap(), Ok(1));
        assert!(keep.is_empty());
    });
}

const PER_PRODUCER: usize = 300;

/// Sends its own range of numbers, each into any channel, in a mix of ways.
fn produce(producer: usize, senders: &[Sender<usize>]) {
    let mut rng = fastrand::Rng::with_seed(producer as u64);
    let mut select = Select::new();
    senders.iter().for_each(|sender| _ = select.send(sender));
    for n in producer * PER_PRODUCER..(producer + 1) * PER_PRODUCER {
        match rng.u8(..3) {
            0 => senders[rng.usize(..senders.len())].send(n).unwrap(),
            1 => while senders[select.ready()].try_send(n).is_err() {},
            _ => {
                drop(select.try_select());
                let chosen = select.select();
                let sender = &senders[chosen.index()];
                chosen.send(sender, n).unwrap();
            }
        }
    }
}

fn consume(seed: u64, receivers: &[Receiver<usize>]) -> Vec<usize> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut select = Select::new();
    receivers
        .iter()
        .for_each(|receiver| _ = select.recv(receiver));
    let (mut open, mut received) = (receivers.len(), Vec::new());
    while open > 0 {
        let brief = Duration::from_micros(rng.u64(..50));
        let chosen = match rng.u8(..4) {
            0 => select.select_timeout(brief).ok(),
            1 => select.try_select().ok().filter(|_| rng.bool()),
            2 => {
                received.extend(rng.choice(receivers).unwrap().recv_timeout(brief));
                None
            }
            _ => Some(select.select()),
        };
        let Some(chosen) = chosen else { continue };
        let index = chosen.index();
        if let Ok(n) = chosen.recv(&receivers[index]) {
            received.push(n);
        } else {
            select.remove(index);
            open -= 1;
        }
    }
    received
}

#[test]
fn mixed_traffic_delivers_each_message_once_and_does_not_hang() {
    everywhere(|| {
        let (senders, receivers): (Vec<_>, Vec<_>) =
            [0, 0, 1, 2, 3].map(bounded).into_iter().unzip();
        for (producer, senders) in vec![senders; 4].into_iter().enumerate() {
            gmp::spawn(move || produce(producer, &senders));
        }
        let consumers: Vec<_> = (0..)
            .zip(vec![receivers; 4])
            .map(|(seed, receivers)| gmp::spawn(move || consume(seed, &receivers)))
            .collect();
        let mut all: Vec<_> = consumers
            .into_iter()
            .flat_map(|c| c.join().unwrap())
            .collect();
        all.sort();
        assert!(all.into_iter().eq(0..4 * PER_PRODUCER));
    });
}

#[test]
fn disconnection_wakes_a_select() {
    explored(|| {
        let (sender, receiver) = bounded::<u8>(0);
        let (other, gone) = bounded::<u8>(0);
        gmp::spawn(move || {
            gmp::sleep(SHORT);
            drop(sender);
            gmp::sleep(SHORT);
            drop(gone);
        });
        assert_eq!(select! { recv(receiver) -> got => got }, Err(RecvError));
        assert_eq!(
            select! { send(other, 1) -> sent => sent },
            Err(SendError(1))
        );
    });
}

#[test]
fn the_earliest_timer_or_timeout_ends_the_wait() {
    everywhere(|| {
        let (_open, idle) = bounded::<()>(0);
        let (start, hour) = (Instant::now(), Duration::from_secs(3_600));
        select! {
            recv(idle) -> _ => unreachable!(),
            recv(after(hour)) -> _ => unreachable!(),
            recv(after(SHORT)) -> fired => assert!(fired.unwrap() >= start + SHORT),
            default(hour) => unreachable!(),
        }
        select! { recv(tick(hour)) -> _ => unreachable!(), default(SHORT) => {} }
        select! { default(SHORT) => {} }
        assert!(start.elapsed() >= 3 * SHORT);
    });
}

#[test]
fn a_timer_fires_under_constant_traffic() {
    everywhere(|| {
        let (sender, receiver) = bounded(0);
        let consumer = gmp::spawn(move || receiver.iter().count());
        let (timeout, mut sent) = (after(SHORT), 0);
        while select! { send(sender, ()) -> _ => true, recv(timeout) -> _ => false } {
            sent += 1;
        }
        drop(sender);
        assert_eq!(consumer.join().unwrap(), sent);
    });
}

#[test]
fn ready_names_a_case_without_performing_it() {
    everywhere(|| {
        let (sender, receiver) = bounded(0);
        let timer = after(Duration::MAX);
        let mut select = Select::new();
        let [_, index] = [select.recv(&timer), select.recv(&receiver)];
        assert_eq!(select.try_ready(), Err(TryReadyError));
        assert_eq!(select.ready_timeout(SHORT), Err(ReadyTimeoutError));
        let producer = gmp::spawn(move || sender.send(1));
        assert_eq!([select.ready(), select.ready()], [index; 2]);
        assert!(receiver.is_empty());
        assert_eq!(receiver.try_recv(), Ok(1));
        producer.join().unwrap().unwrap();
    });
}

#[test]
fn a_panic_in_a_message_frees_the_paired_receiver() {
    everywhere(|| {
        let (sender, receiver) = bounded(0);
        let consumer = gmp::spawn(move || receiver.recv());
        let fail = || -> u8 { resume_unwind(Box::new(())) };
        assert!(catch_unwind(|| select! { send(sender, fail()) -> _ => {} }).is_err());
        sender.send(1).unwrap();
        assert_eq!(consumer.join().unwrap(), Ok(1));
    });
}

#[test]
fn a_leaked_operation_wastes_only_its_reservation() {
    let message = Arc::new(());
    let (sender, receiver) = bounded(2);
    sender.send(message.clone()).unwrap();
    let mut select = Select::new_biased();
    select.recv(&receiver);
    select.send(&sender);
    mem::forget([select.select(), select.select()]);
    drop(select);
    sender.try_send(message.clone()).unwrap();
    assert!(sender.is_full());
    assert_eq!(receiver.try_iter().count(), 1);
    drop(receiver);
    assert_eq!(Arc::strong_count(&message), 1);
}

#[test]
fn a_dropped_operation_does_not_undo_a_disconnection() {
    let (sender, receiver) = unbounded();
    sender.send(1).unwrap();
    let mut select = Select::new();
    select.recv(&receiver);
    let chosen = select.select();
    drop(sender);
    assert_eq!(receiver.try_recv(), Ok(1));
    assert_eq!(receiver.try_recv(), Err(TryRecvError::Disconnected));
    drop(chosen);
    assert_eq!(select.select().recv(&receiver), Err(RecvError));
}

#[test]
fn completing_the_wrong_operation_panics_and_loses_nothing() {
    let (sender, receiver) = unbounded();
    let (_, other) = unbounded::<String>();
    sender.send(1).unwrap();
    let mut select = Select::new();
    select.recv(&receiver);
    assert!(catch_unwind(AssertUnwindSafe(|| select.select().recv(&other))).is_err());
    assert!(catch_unwind(AssertUnwindSafe(|| select.select().send(&sender, 2))).is_err());
    assert_eq!(Vec::from_iter(receiver.try_iter()), [1]);
}

#[test]
#[should_panic = "no operations have been added"]
fn waiting_for_ever_on_no_cases_panics() {
    drop(Select::new().select());
}

#[test]
#[should_panic = "no case with index 0"]
fn removing_a_missing_case_panics() {
    Select::new().remove(0);
}

#[test]
fn a_select_of_many_cases_works_on_a_plain_thread() {
    let (senders, receivers): (Vec<_>, Vec<_>) = (0..500).map(|_| bounded(0)).unzip();
    let mut select = Select::new();
    receivers
        .iter()
        .for_each(|receiver| _ = select.recv(receiver));
    thread::scope(|scope| {
        scope.spawn(|| {
            let chosen = select.select();
            assert_eq!(chosen.index(), 321);
            assert_eq!(chosen.recv(&receivers[321]), Ok("hello"));
        });
        senders[321].send("hello").unwrap();
    });
}

#[test]
fn a_message_is_moved_only_by_the_chosen_arm() {
    let (full, _receiver) = bounded(0);
    let message = String::from("kept");
    let kept = select! {
        send(full, message) -> _ => unreachable!(),
        send(full, message) -> _ => unreachable!(),
        default => message,
    };
    assert_eq!(kept, "kept");
}

#[test]
fn an_arm_may_replace_its_channel_and_leave_a_loop() {
    let (sender, receiver) = unbounded();
    sender.send(1).unwrap();
    let (mut current, mut seen) = (Some(receiver), Vec::new());
    loop {
        select! {
            default() => { drop(current); break }
            recv(current.as_ref().unwrap_or(&never()),) -> mut got => {
                seen.push(mem::replace(&mut got, Err(RecvError)));
                current = None;
                continue;
            },
        }
    }
    assert_eq!(seen, [Ok(1)]);
}
