//! Models of the channel and of select, over the shipped files. A lost wake-up shows as a deadlock,
//! and a missing ordering as a race on a waiter's cells.

// The models use only a part of each file.
#![allow(dead_code, unreachable_pub)]

#[path = "../src/chan/buffer.rs"]
mod buffer;
#[path = "../src/chan/channel.rs"]
mod channel;
#[path = "../src/chan/choose.rs"]
mod choose;
#[path = "../src/chan/discard.rs"]
mod discard;
#[path = "../src/chan/error.rs"]
mod error;
#[path = "../src/chan/limit.rs"]
mod limit;
#[path = "../src/chan/lock.rs"]
mod lock;
#[path = "../src/chan/receiver.rs"]
mod receiver;
#[path = "../src/chan/select.rs"]
mod select;
#[path = "../src/chan/sender.rs"]
mod sender;
#[path = "../src/chan/timer.rs"]
mod timer;
#[path = "../src/chan/timer_queue.rs"]
mod timer_queue;
#[path = "../src/chan/waiter.rs"]
mod waiter;

mod sync {
    use std::sync::{Arc, LazyLock};
    use std::time::Instant;

    pub use loom::cell::{Cell, UnsafeCell};
    use loom::sync::Notify;
    pub use loom::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize, Ordering};

    static START: LazyLock<Instant> = LazyLock::new(Instant::now);

    loom::thread_local! {
        static CLOCK: std::cell::Cell<Instant> = (*START).into();
        static NOTIFIED: Arc<Notify> = Arc::default();
    }

    #[derive(Clone)]
    pub struct Waker(Arc<Notify>);

    impl Waker {
        pub fn current() -> Self {
            Self(NOTIFIED.with(Arc::clone))
        }

        pub fn wake(self) {
            self.0.notify();
        }

        pub fn is_leaked(&self) -> bool {
            false
        }
    }

    // Every waiter of a model is a plain thread.
    pub use gmp::wait::{Action, Object, Operation};
    pub use gmp::{RuntimeHandle, in_goroutine};

    pub fn current_goroutine() -> Option<Waker> {
        None
    }

    /// The models poll a future by hand, so nobody listens to its waker.
    impl From<std::task::Waker> for Waker {
        fn from(_: std::task::Waker) -> Self {
            Self(Arc::default())
        }
    }

    /// A deadline passes at once; loom moves the other threads' steps before and after it. A wait
    /// without one may return spuriously.
    pub fn park_until(_reason: &'static str, deadline: Option<Instant>) {
        match deadline {
            Some(deadline) => CLOCK.with(|clock| clock.set(deadline)),
            None => NOTIFIED.with(Arc::clone).wait(),
        }
    }

    pub fn now() -> Instant {
        CLOCK.with(std::cell::Cell::get)
    }

    /// No model awaits a timer.
    pub enum ScheduledWake {}

    impl ScheduledWake {
        pub fn new(_: Instant, _: Waker) -> Self {
            unreachable!()
        }
    }

    pub struct NoSuspend;

    impl NoSuspend {
        pub fn new() -> Self {
            Self
        }
    }

    // No model runs under a test's policy, so these do nothing.
    pub use gmp::policy::Site;
    pub use gmp::wait::{choose as choose_first, switch_point};

    pub fn back_off(failures: u32) {
        // Two threads could yield to each other for ever, while the holder never runs.
        if failures > 1 {
            loom::skip_branch();
        }
        loom::thread::yield_now();
    }

    pub fn fresh_seed() -> u64 {
        1
    }
}

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use error::{RecvError, SendError, TryRecvError};
use loom::thread::spawn;
use receiver::Receiver;
use select::Select;
use sender::{Sender, bounded};
use timer::{Repeat, Timer, TimerWaiter};

const TIMEOUT: Duration = Duration::from_secs(1);

/// Checks `model` on a rendezvous channel and on a buffered one.
fn check(preemptions: usize, model: fn(usize)) {
    for capacity in [0, 1] {
        let mut builder = loom::model::Builder::new();
        builder.preemption_bound = Some(preemptions);
        builder.check(move || model(capacity));
    }
}

fn select_recv(receivers: &[&Receiver<u8>], timeout: Duration) -> Option<u8> {
    let mut select = Select::new();
    receivers
        .iter()
        .for_each(|receiver| _ = select.recv(receiver));
    let chosen = select.select_timeout(timeout).ok()?;
    let receiver = receivers[chosen.index()];
    chosen.recv(receiver).ok()
}

fn select_send(senders: &[&Sender<u8>], message: u8, timeout: Duration) -> bool {
    let mut select = Select::new();
    senders.iter().for_each(|sender| _ = select.send(sender));
    select.select_timeout(timeout).is_ok_and(|chosen| {
        let sender = senders[chosen.index()];
        chosen.send(sender, message).is_ok()
    })
}

#[test]
fn messages_arrive_in_order_and_then_the_disconnection() {
    check(3, |capacity| {
        let (sender, receiver) = bounded(capacity);
        spawn(move || (1..=2).for_each(|n| sender.send(n).unwrap()));
        assert_eq!(Vec::from_iter(receiver), [1, 2]);
    });
}

#[test]
fn a_disconnection_returns_a_blocked_message() {
    check(3, |capacity| {
        let (sender, receiver) = bounded(capacity);
        (0..capacity).for_each(|_| sender.send(0).unwrap());
        spawn(move || drop(receiver));
        assert_eq!(sender.send(1), Err(SendError(1)));
    });
}

#[test]
fn timeouts_on_both_sides_agree_on_whether_a_message_passed() {
    check(3, |capacity| {
        let (sender, receiver) = bounded(capacity);
        let producer = spawn(move || sender.send_timeout(1, TIMEOUT).is_ok());
        let early = receiver.recv_timeout(TIMEOUT).is_ok();
        let sent = producer.join().unwrap();
        assert_eq!(usize::from(early) + receiver.len(), usize::from(sent));
        assert!(receiver.len() <= capacity);
    });
}

#[test]
fn a_select_that_times_out_agrees_with_a_select_that_sends() {
    check(3, |capacity| {
        let (sender, receiver) = bounded(capacity);
        let producer = spawn(move || select_send(&[&sender], 1, TIMEOUT));
        let early = select_recv(&[&receiver, &receiver], TIMEOUT).is_some();
        let sent = producer.join().unwrap();
        assert_eq!(usize::from(early) + receiver.len(), usize::from(sent));
        assert!(receiver.len() <= capacity);
    });
}

#[test]
fn a_paired_receiver_outlasts_its_timeout() {
    check(3, |capacity| {
        let (sender, receiver) = bounded(capacity);
        let producer = spawn(move || select_send(&[&sender], 1, Duration::MAX));
        let early = receiver.recv_timeout(TIMEOUT);
        assert!(receiver.len() <= capacity);
        assert_eq!(early.or_else(|_| receiver.recv()), Ok(1));
        assert!(producer.join().unwrap());
    });
}

#[test]
fn two_senders_race_for_a_select_and_one_wins() {
    check(2, |capacity| {
        let ((to_a, a), (to_b, b)) = (bounded(capacity), bounded(capacity));
        // The threads give their senders back, since disconnections would multiply the schedules.
        let producers = [(to_a, 1), (to_b, 2)].map(|(to, n)| spawn(move || (to.try_send(n), to)));
        let got = select_recv(&[&a, &b], TIMEOUT);
        let results = producers.map(|producer| producer.join().unwrap());
        let sent = results.iter().filter(|(sent, _)| sent.is_ok()).count();
        assert_eq!(usize::from(got.is_some()) + a.len() + b.len(), sent);
        assert!(a.len() <= capacity && b.len() <= capacity);
    });
}

#[test]
fn selects_that_name_channels_in_opposite_orders_meet() {
    check(3, |capacity| {
        let ((to_a, a), (to_b, b)) = (bounded(capacity), bounded(capacity));
        let _open = (to_a.clone(), to_b.clone());
        let producer = spawn(move || select_send(&[&to_b, &to_a], 1, Duration::MAX));
        assert_eq!(select_recv(&[&a, &b], Duration::MAX), Some(1));
        assert!(producer.join().unwrap() && a.is_empty() && b.is_empty());
    });
}

#[test]
fn a_dropped_send_operation_strands_no_receiver() {
    check(3, |capacity| {
        let (sender, receiver) = bounded(capacity);
        spawn(move || {
            let mut select = Select::new();
            select.send(&sender);
            drop(select.select());
            sender.send(1).unwrap();
        });
        assert_eq!(receiver.recv(), Ok(1));
        assert_eq!(receiver.recv(), Err(RecvError));
    });
}

#[test]
fn ready_hears_of_a_sender() {
    check(3, |capacity| {
        let (sender, receiver) = bounded(capacity);
        spawn(move || select_send(&[&sender], 1, Duration::MAX));
        let mut select = Select::new();
        select.recv(&receiver);
        select.ready();
        assert_eq!(receiver.try_recv(), Ok(1));
    });
}

#[test]
fn a_dropped_future_loses_no_message() {
    check(3, |capacity| {
        let (sender, receiver) = bounded(capacity);
        spawn(move || sender.send(1).unwrap());
        let poll = pin!(receiver.recv_async()).poll(&mut Context::from_waker(Waker::noop()));
        match poll {
            Poll::Ready(got) => assert_eq!(got, Ok(1)),
            Poll::Pending => assert_eq!(receiver.recv(), Ok(1)),
        }
    });
}

#[test]
fn a_timer_that_is_moved_earlier_wakes_a_receiver_and_a_select() {
    check(3, |capacity| {
        let [first, second] = [(); 2].map(|()| Arc::new(Timer::new(None, Repeat::Always)));
        let receiver = |timer: &Arc<Timer>| Receiver::from_timer(timer.clone(), |_| 1);
        let (plain, selected) = (receiver(&first), receiver(&second));
        let (_open, silent) = bounded(capacity);
        spawn(move || [first, second].iter().for_each(|timer| timer.fire()));
        assert_eq!(plain.recv(), Ok(1));
        assert_eq!(select_recv(&[&silent, &selected], Duration::MAX), Some(1));
    });
}

#[test]
fn a_disconnection_is_final_while_a_select_gives_its_message_back() {
    check(3, |capacity| {
        let (sender, receiver) = bounded(capacity + 1);
        sender.send(1).unwrap();
        let other = receiver.clone();
        let selector = spawn(move || {
            let mut select = Select::new();
            select.recv(&other);
            drop(select.select());
        });
        drop(sender);
        assert_eq!(receiver.try_recv(), Ok(1));
        selector.join().unwrap();
        assert_eq!(receiver.try_recv(), Err(TryRecvError::Disconnected));
    });
}

#[test]
fn no_follower_of_a_ticker_is_stranded_when_its_leader_is_served_or_times_out() {
    check(2, |variant| {
        let timer = Timer::new(Some(sync::now() + TIMEOUT), Repeat::Every(TIMEOUT));
        let ticks = Receiver::from_timer(Arc::new(timer), |_| 1);
        let selected = ticks.clone();
        let timeout = [TIMEOUT / 2, Duration::MAX][variant];
        // The first receiver leads only itself. This one makes the two threads share a leader.
        let first = TimerWaiter::receiving(ticks.timer().unwrap());
        first.deadline();
        let selector = spawn(move || select_recv(&[&selected], timeout));
        assert_eq!(ticks.recv(), Ok(1));
        assert!(selector.join().unwrap().is_some() || timeout < Duration::MAX);
    });
}
