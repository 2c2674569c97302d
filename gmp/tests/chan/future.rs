//! Channels as futures. Polling by hand also puts waiters in a queue in a known order.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;
use std::time::{Duration, Instant};

use gmp::chan::*;

use crate::common::{everywhere, watched};

/// Counts its wake-ups and passes them on to the thread that made it.
struct Task(AtomicUsize, thread::Thread);

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Ordering::Relaxed);
        self.1.unpark();
    }
}

impl Task {
    fn new() -> Arc<Self> {
        Arc::new(Self(AtomicUsize::new(0), thread::current()))
    }

    fn poll<F: Future>(self: &Arc<Self>, future: Pin<&mut F>) -> Poll<F::Output> {
        future.poll(&mut Context::from_waker(&Waker::from(self.clone())))
    }

    fn wakes(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }
}

fn block_on<F: Future + Send>(future: F) -> F::Output {
    let (task, mut future) = (Task::new(), pin!(future));
    loop {
        match task.poll(future.as_mut()) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}

pub(crate) fn queued<F: Future>(future: F) -> Pin<Box<F>> {
    let mut future = Box::pin(future);
    assert!(Task::new().poll(future.as_mut()).is_pending());
    future
}

#[test]
fn another_executor_talks_to_a_goroutine() {
    everywhere(|| {
        let (ping, pings) = bounded(0);
        let (pong, pongs) = bounded(0);
        let echo = async move {
            while let Ok(n) = pings.recv_async().await {
                pong.send_async(n + 1).await.unwrap();
            }
        };
        thread::spawn(|| block_on(echo));
        for n in 0..200 {
            gmp::select! { send(ping, n) -> sent => sent.unwrap() }
            assert_eq!(pongs.recv(), Ok(n + 1));
        }
        drop(ping);
        assert_eq!(pongs.recv(), Err(RecvError));
    });
}

#[test]
fn blocked_senders_are_served_in_order_even_after_one_leaves() {
    let (sender, receiver) = bounded(1);
    sender.send(0).unwrap();
    let mut sends: Vec<_> = (1..5).map(|n| queued(sender.send_async(n))).collect();
    drop(sends.remove(1));
    assert_eq!(Vec::from_iter(receiver.try_iter()), [0, 1, 3, 4]);
    assert!(sends.into_iter().all(|send| block_on(send).is_ok()));
}

#[test]
fn a_dropped_receive_passes_its_message_on() {
    let (sender, receiver) = bounded(0);
    let [first, second] = [(); 2].map(|()| queued(receiver.recv_async()));
    sender.try_send(1).unwrap();
    drop(first);
    assert_eq!(receiver.try_recv(), Err(TryRecvError::Empty));
    drop(second);
    assert_eq!(receiver.try_recv(), Ok(1));
}

#[test]
fn a_receive_dropped_while_a_select_computes_its_message_loses_nothing() {
    let (sender, receiver) = bounded(0);
    let receive = queued(receiver.recv_async());
    gmp::select! {
        send(sender, { drop(receive); 1 }) -> sent => sent.unwrap(),
    }
    assert_eq!(receiver.try_recv(), Ok(1));
}

#[test]
fn only_the_latest_waker_is_woken() {
    let (sender, receiver) = bounded(0);
    let (old, new) = (Task::new(), Task::new());
    let mut receive = pin!(receiver.recv_async());
    assert!(old.poll(receive.as_mut()).is_pending() && new.poll(receive.as_mut()).is_pending());
    sender.send(1).unwrap();
    assert_eq!((old.wakes(), new.wakes()), (0, 1));
    assert_eq!(new.poll(receive), Poll::Ready(Ok(1)));
}

#[test]
fn a_send_gets_its_message_back_on_disconnection() {
    let (sender, receiver) = bounded(0);
    let send = queued(sender.send_async(1));
    drop(receiver);
    assert_eq!(block_on(send), Err(SendError(1)));
}

#[test]
fn timers_can_be_awaited() {
    watched("timers", || {
        let late = after(Duration::from_secs(3600));
        let mut late = pin!(late.recv_async());
        assert!(Task::new().poll(late.as_mut()).is_pending());

        let (period, start) = (Duration::from_millis(2), Instant::now());
        let ticks = tick(period);
        for n in 1..=3 {
            block_on(ticks.recv_async()).unwrap();
            assert!(start.elapsed() >= n * period);
        }
    });
}

#[test]
fn the_end_of_a_context_wakes_a_future() {
    let (context, canceller) = gmp::context::Context::background().with_cancel();
    let (task, mut done) = (Task::new(), pin!(context.done().recv_async()));
    assert!(task.poll(done.as_mut()).is_pending());
    canceller.cancel();
    assert_eq!(task.0.load(Ordering::Relaxed), 1);
    assert_eq!(task.poll(done), Poll::Ready(Ok(())));

    let brief = gmp::context::Context::background().with_timeout(Duration::from_millis(2));
    watched("a deadline", || block_on(brief.done().recv_async())).unwrap();
    assert!(brief.check().unwrap_err().is_timeout());
}

#[test]
fn a_disconnection_is_final_and_comes_after_the_message_that_a_future_was_woken_for() {
    for is_dropped in [true, false] {
        for (sender, receiver) in [unbounded(), bounded(0), bounded(1)] {
            let reserving = queued(receiver.recv_async());
            sender.send(7).unwrap();
            drop(sender);
            let mut messages = receiver.iter();
            assert_eq!((messages.next(), messages.next()), (Some(7), None));
            if is_dropped {
                drop(reserving);
            } else {
                assert_eq!(block_on(reserving), Err(RecvError));
            }
            assert_eq!(messages.next(), None);
            assert_eq!(receiver.try_recv(), Err(TryRecvError::Disconnected));
        }
    }
}
