//! Every way to send and to receive, against every other.

use gmp::chan::{
    Receiver, RecvTimeoutError, Select, SendTimeoutError, Sender, TryRecvError, TrySendError,
    after, bounded, unbounded,
};
use gmp::{select, select_biased};

use crate::stress::context::{OrShutdown, SceneContext, sum};
use crate::stress::tracking::{Kind, Tracked};

fn any_channel<T>(cx: &mut SceneContext) -> (Sender<T>, Receiver<T>) {
    match cx.number(0..5) {
        0 | 1 => bounded(0),
        2 => bounded(1),
        3 => bounded(cx.number(2..9)),
        _ => unbounded(),
    }
}

/// Many to many. Each receiver sees each sender's messages in order.
pub(super) fn channel(cx: &mut SceneContext) {
    const SENDERS: usize = 4;
    let (sender, receiver) = any_channel::<(usize, usize, Tracked)>(cx);
    let receivers = cx.spawn_copies(1..4, move |cx| {
        let (mut due, mut count) = ([0; SENDERS], 0);
        while let Some((from, number, tracked)) = receive(cx, &receiver) {
            tracked.consume();
            assert!(number >= due[from], "a message overtook another");
            (due[from], count) = (number + 1, count + 1);
            cx.maybe_pause();
        }
        count
    });
    let mut senders = Vec::new();
    for from in 0..cx.number(1..SENDERS + 1) {
        let sender = sender.clone();
        senders.push(cx.spawn_anywhere(move |cx| {
            let count = cx.number(0..40);
            for number in 0..count {
                send(cx, &sender, (from, number, Tracked::new(Kind::Message)));
                cx.maybe_pause();
            }
            count
        }));
    }
    drop(sender);
    assert_eq!(sum(senders), sum(receivers));
}

fn send<T>(cx: &mut SceneContext, sender: &Sender<T>, mut message: T) {
    loop {
        message = match cx.number(0..6) {
            0 => match sender.try_send(message) {
                Err(TrySendError::Full(unsent)) => unsent,
                sent => return sent.or_shutdown(),
            },
            1 => match sender.send_timeout(message, cx.short_time()) {
                Err(SendTimeoutError::Timeout(unsent)) => unsent,
                sent => return sent.or_shutdown(),
            },
            2 => select! {
                send(sender, message) -> sent => return sent.or_shutdown(),
                default(cx.short_time()) => message,
            },
            3 => return gmp::block_on(sender.send_async(message)).or_shutdown(),
            _ => return sender.send(message).or_shutdown(),
        }
    }
}

/// `None` once the senders are gone.
fn receive<T>(cx: &mut SceneContext, receiver: &Receiver<T>) -> Option<T> {
    loop {
        match cx.number(0..6) {
            0 => match receiver.try_recv() {
                Err(TryRecvError::Empty) => {}
                received => return received.ok(),
            },
            1 => match receiver.recv_timeout(cx.short_time()) {
                Err(RecvTimeoutError::Timeout) => {}
                received => return received.ok(),
            },
            2 => select_biased! {
                recv(after(cx.short_time())) -> _ => {}
                recv(receiver) -> received => return received.ok(),
            },
            3 => return gmp::block_on(receiver.recv_async()).ok(),
            _ => return receiver.recv().ok(),
        }
    }
}

/// Selects on both sides of several channels.
pub(super) fn select(cx: &mut SceneContext) {
    let channels = (0..cx.number(1..5)).map(|_| any_channel::<Tracked>(cx));
    let (outputs, mut inputs): (Vec<_>, Vec<_>) = channels.unzip();
    let receivers = cx.spawn_copies(1..4, move |cx| {
        let mut count = 0;
        while !inputs.is_empty() {
            let mut select = Select::new();
            inputs.iter().for_each(|input| _ = select.recv(input));
            let chosen = if cx.one_in(3) {
                match select.select_timeout(cx.short_time()) {
                    Ok(chosen) => chosen,
                    Err(_) => continue,
                }
            } else {
                select.select()
            };
            let index = chosen.index();
            let received = chosen.recv(&inputs[index]);
            drop(select);
            match received {
                Ok(tracked) => (_, count) = (tracked.consume(), count + 1),
                Err(_) => drop(inputs.swap_remove(index)),
            }
            cx.maybe_pause();
        }
        count
    });
    let senders = cx.spawn_copies(1..4, move |cx| {
        let count = cx.number(0..40);
        for _ in 0..count {
            // They may be the same channel.
            let [a, b] = [(); 2].map(|()| &outputs[cx.number(0..outputs.len())]);
            select! {
                send(a, Tracked::new(Kind::Message)) -> sent => sent.or_shutdown(),
                send(b, Tracked::new(Kind::Message)) -> sent => sent.or_shutdown(),
            }
            cx.maybe_pause();
        }
        count
    });
    assert_eq!(sum(senders), sum(receivers));
}

/// Only one side is ever runnable, so no other wake-up can hide a lost one.
pub(super) fn pingpong(cx: &mut SceneContext) {
    let ((ping, pinged), (pong, ponged)) = (any_channel::<Tracked>(cx), any_channel(cx));
    let echo = cx.spawn_anywhere(move |_| {
        for tracked in pinged {
            pong.send(tracked).or_shutdown();
        }
    });
    for _ in 0..cx.number(1..200) {
        ping.send(Tracked::new(Kind::Message)).or_shutdown();
        ponged.recv().or_shutdown().consume();
    }
    drop(ping);
    echo.join();
}
