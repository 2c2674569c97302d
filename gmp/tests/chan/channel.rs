//! Sending, receiving and disconnecting.

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use gmp::chan::*;

use crate::common::{everywhere, explored};

const SHORT: Duration = Duration::from_millis(2);

#[test]
fn every_capacity_fills_blocks_keeps_order_and_drains_after_close() {
    everywhere(|| {
        for capacity in 0..200 {
            let (sender, receiver) = bounded(capacity);
            assert_eq!(receiver.try_recv(), Err(TryRecvError::Empty));
            (0..capacity).for_each(|n| sender.try_send(n).unwrap());
            assert_eq!(sender.try_send(0), Err(TrySendError::Full(0)));
            assert_eq!((receiver.len(), receiver.is_full()), (capacity, true));
            let rest = capacity..capacity + 10;
            let producer = gmp::spawn(move || rest.for_each(|n| sender.send(n).unwrap()));
            assert!(receiver.iter().eq(0..capacity + 10));
            assert_eq!(receiver.try_recv(), Err(TryRecvError::Disconnected));
            producer.join().unwrap();
        }
    });
}

#[test]
fn an_unbounded_channel_never_blocks_its_sender() {
    everywhere(|| {
        let (sender, receiver) = unbounded();
        (0..10_000).for_each(|n| sender.try_send(n).unwrap());
        assert_eq!((sender.capacity(), sender.is_full()), (None, false));
        assert!(receiver.try_iter().eq(0..10_000));
        assert!(sender.is_empty());
    });
}

#[test]
fn a_huge_capacity_allocates_nothing_up_front() {
    let (sender, receiver) = bounded(usize::MAX);
    sender.send([7_u8; 100]).unwrap();
    assert_eq!(receiver.capacity(), Some(usize::MAX));
    assert_eq!(receiver.recv(), Ok([7; 100]));
}

#[test]
fn try_forms_meet_a_partner_blocked_on_a_rendezvous() {
    everywhere(|| {
        let (sender, receiver) = bounded(0);
        let (reply, replies) = bounded(0);
        let echo = gmp::spawn(move || reply.send(receiver.recv().unwrap()));
        while sender.try_send(5).is_err() {
            gmp::yield_now();
        }
        while replies.try_recv() != Ok(5) {
            gmp::yield_now();
        }
        echo.join().unwrap().unwrap();
    });
}

#[test]
fn nothing_is_lost_doubled_or_reordered_among_23_consumers() {
    everywhere(|| {
        for capacity in [0, 1, 69] {
            let (sender, receiver) = bounded(capacity);
            let consume = |receiver: Receiver<u32>| gmp::spawn(|| Vec::from_iter(receiver));
            let consumers: Vec<_> = (0..23).map(|_| consume(receiver.clone())).collect();
            (0..2_000).for_each(|n| sender.send(n).unwrap());
            drop(sender);
            let shares: Vec<_> = consumers.into_iter().map(|c| c.join().unwrap()).collect();
            assert!(shares.iter().all(|share| share.is_sorted()));
            let mut all = shares.concat();
            all.sort();
            assert!(all.into_iter().eq(0..2_000));
        }
    });
}

#[test]
fn try_recv_never_finds_a_closing_channel_with_a_message_empty() {
    everywhere(|| {
        for _ in 0..300 {
            let (sender, receiver) = bounded(1);
            sender.send(1).unwrap();
            let rival = receiver.clone();
            let racer = gmp::spawn(move || rival.try_recv());
            drop(sender);
            let results = [receiver.try_recv(), racer.join().unwrap()];
            assert!(results.contains(&Ok(1)));
            assert!(results.contains(&Err(TryRecvError::Disconnected)));
        }
    });
}

#[test]
fn dropping_the_last_sender_wakes_every_receiver() {
    explored(|| {
        let (sender, receiver) = bounded::<()>(0);
        let wait = |receiver: Receiver<()>| gmp::spawn(move || receiver.recv());
        let waiters: Vec<_> = (0..20).map(|_| wait(receiver.clone())).collect();
        drop(sender.clone());
        assert_eq!(receiver.recv_timeout(SHORT), Err(RecvTimeoutError::Timeout));
        drop(sender);
        assert!(
            waiters
                .into_iter()
                .all(|w| w.join().unwrap() == Err(RecvError))
        );
    });
}

#[test]
fn dropping_the_last_receiver_gives_blocked_senders_their_messages_back() {
    explored(|| {
        let (sender, receiver) = bounded(0);
        let send = |sender: Sender<usize>, n| gmp::spawn(move || sender.send(n));
        let senders: Vec<_> = (0..20).map(|n| send(sender.clone(), n)).collect();
        gmp::testing::settle();
        drop(receiver);
        for (n, sender) in senders.into_iter().enumerate() {
            assert_eq!(sender.join().unwrap(), Err(SendError(n)));
        }
    });
}

#[test]
fn messages_left_behind_are_dropped_once_with_the_last_receiver() {
    let message = Arc::new(());
    let (sender, receiver) = unbounded();
    (0..5).for_each(|_| sender.send(message.clone()).unwrap());
    drop(receiver.clone());
    assert_eq!(Arc::strong_count(&message), 6);
    drop(receiver);
    assert_eq!(Arc::strong_count(&message), 1);
    drop(sender);
    assert_eq!(Arc::strong_count(&message), 1);
}

#[test]
fn a_message_may_use_its_own_channel_as_it_is_dropped() {
    struct Reentrant(Sender<Reentrant>);
    impl Drop for Reentrant {
        fn drop(&mut self) {
            assert!(self.0.is_empty());
        }
    }
    everywhere(|| {
        let (sender, receiver) = unbounded();
        sender.send(Reentrant(sender.clone())).unwrap();
        drop(receiver);
        assert!(sender.send(Reentrant(sender.clone())).is_err());
    });
}

#[test]
fn timeouts_wait_their_time_and_leave_no_waiter_behind() {
    everywhere(|| {
        let (sender, receiver) = bounded(0);
        let start = Instant::now();
        assert_eq!(
            sender.send_timeout(1, SHORT),
            Err(SendTimeoutError::Timeout(1))
        );
        assert_eq!(receiver.recv_timeout(SHORT), Err(RecvTimeoutError::Timeout));
        assert!(start.elapsed() >= 2 * SHORT);
        assert_eq!(sender.try_send(2), Err(TrySendError::Full(2)));
    });
}

#[test]
fn past_and_endless_deadlines_still_take_what_is_ready() {
    everywhere(|| {
        let (sender, receiver) = bounded(1);
        let past = Instant::now();
        sender.send_deadline(1, past).unwrap();
        assert_eq!(receiver.recv_deadline(past), Ok(1));
        gmp::spawn(move || sender.send_timeout(2, Duration::MAX));
        assert_eq!(receiver.recv_timeout(Duration::MAX), Ok(2));
    });
}

#[test]
fn a_timeout_loses_no_message() {
    everywhere(|| {
        let (sender, receiver) = bounded(0);
        let brief = |n: u64| Duration::from_micros(n % 40);
        let producer = gmp::spawn(move || {
            Vec::from_iter((0..1_000).filter(|&n| sender.send_timeout(n, brief(n)).is_ok()))
        });
        let received: Vec<_> = (0..)
            .map(|n| receiver.recv_timeout(brief(n)))
            .take_while(|result| *result != Err(RecvTimeoutError::Disconnected))
            .flatten()
            .collect();
        assert_eq!(received, producer.join().unwrap());
    });
}

#[test]
fn goroutines_and_plain_threads_wake_each_other() {
    everywhere(|| {
        let (ping, pings) = bounded(0);
        let (pong, pongs) = bounded(0);
        thread::spawn(move || pings.iter().try_for_each(|n: u32| pong.send(n + 1)));
        for n in 0..200 {
            ping.send(n).unwrap();
            assert_eq!(pongs.recv(), Ok(n + 1));
        }
    });
}

#[test]
fn plain_threads_need_no_runtime_and_may_send_borrows() {
    let numbers = Vec::from_iter(0..4_000);
    let (sender, receiver) = bounded(3);
    let sum: u64 = thread::scope(|scope| {
        for part in numbers.chunks(1_000) {
            let sender = sender.clone();
            scope.spawn(move || part.iter().try_for_each(|n| sender.send(n)));
        }
        drop(sender);
        receiver.iter().sum()
    });
    assert_eq!(sum, numbers.iter().sum::<u64>());
}

#[test]
fn handles_know_their_channel_and_cross_threads_and_unwinds() {
    fn portable(_: &(impl Send + Sync + Unpin + UnwindSafe + RefUnwindSafe)) {}
    let (sender, receiver) = unbounded::<std::cell::Cell<u8>>();
    portable(&(&sender, &receiver));
    assert!(sender.same_channel(&sender.clone()) && !sender.same_channel(&unbounded().0));
    assert!(receiver.same_channel(&receiver.clone()) && !receiver.same_channel(&never()));
}

#[test]
fn after_and_at_deliver_their_due_time_once() {
    everywhere(|| {
        let due = Instant::now() + SHORT;
        for timer in [at(due), after(SHORT)] {
            let fired = timer.clone().recv().unwrap();
            assert!(due <= fired && fired <= Instant::now());
            assert_eq!(timer.recv_timeout(SHORT), Err(RecvTimeoutError::Timeout));
        }
        let timer = at(due);
        assert_eq!((timer.len(), timer.is_full()), (1, true));
        assert_eq!(timer.try_recv(), Ok(due));
        assert!(timer.is_empty());
    });
}

#[test]
fn tick_skips_missed_periods_and_does_not_drift() {
    everywhere(|| {
        let ticks = tick(SHORT);
        let first = ticks.recv().unwrap();
        gmp::sleep(5 * SHORT);
        let resumed = Instant::now();
        ticks.recv().unwrap();
        let next = ticks.recv().unwrap();
        assert!(next > resumed);
        assert_eq!((next - first).as_nanos() % SHORT.as_nanos(), 0);
        assert_eq!(tick(Duration::ZERO).try_iter().take(3).count(), 3);
    });
}

#[test]
fn never_and_endless_timers_are_never_ready() {
    explored(|| {
        for receiver in [never(), after(Duration::MAX), tick(Duration::MAX)] {
            assert_eq!(receiver.try_recv(), Err(TryRecvError::Empty));
            assert_eq!(receiver.recv_timeout(SHORT), Err(RecvTimeoutError::Timeout));
        }
    });
}
