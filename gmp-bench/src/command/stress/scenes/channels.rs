//! Every way to send and to receive, against every other.

use gmp::chan::{
    Receiver, RecvTimeoutError, Select, SendTimeoutError, Sender, TryRecvError, TrySendError,
    after, bounded, unbounded,
};
use gmp::{select, select_biased};

use crate::stress::ledger::{Kind, Token};
use crate::stress::stage::{OrShutdown, Stage, sum};

fn any_channel<T>(stage: &mut Stage) -> (Sender<T>, Receiver<T>) {
    match stage.number(0..5) {
        0 | 1 => bounded(0),
        2 => bounded(1),
        3 => bounded(stage.number(2..9)),
        _ => unbounded(),
    }
}

/// Many to many. Each receiver sees each sender's messages in order.
pub(super) fn channel(stage: &mut Stage) {
    const SENDERS: usize = 4;
    let (sender, receiver) = any_channel::<(usize, usize, Token)>(stage);
    let receivers = stage.crowd(1..4, move |stage| {
        let (mut due, mut count) = ([0; SENDERS], 0);
        while let Some((from, number, token)) = receive(stage, &receiver) {
            token.spend();
            assert!(number >= due[from], "a message overtook another");
            (due[from], count) = (number + 1, count + 1);
            stage.dawdle();
        }
        count
    });
    let mut senders = Vec::new();
    for from in 0..stage.number(1..SENDERS + 1) {
        let sender = sender.clone();
        senders.push(stage.spawn_anywhere(move |stage| {
            let count = stage.number(0..40);
            for number in 0..count {
                send(stage, &sender, (from, number, Token::new(Kind::Message)));
                stage.dawdle();
            }
            count
        }));
    }
    drop(sender);
    assert_eq!(sum(senders), sum(receivers));
}

fn send<T>(stage: &mut Stage, sender: &Sender<T>, mut message: T) {
    loop {
        message = match stage.number(0..6) {
            0 => match sender.try_send(message) {
                Err(TrySendError::Full(unsent)) => unsent,
                sent => return sent.or_shutdown(),
            },
            1 => match sender.send_timeout(message, stage.moment()) {
                Err(SendTimeoutError::Timeout(unsent)) => unsent,
                sent => return sent.or_shutdown(),
            },
            2 => select! {
                send(sender, message) -> sent => return sent.or_shutdown(),
                default(stage.moment()) => message,
            },
            3 => return gmp::block_on(sender.send_async(message)).or_shutdown(),
            _ => return sender.send(message).or_shutdown(),
        }
    }
}

/// `None` once the senders are gone.
fn receive<T>(stage: &mut Stage, receiver: &Receiver<T>) -> Option<T> {
    loop {
        match stage.number(0..6) {
            0 => match receiver.try_recv() {
                Err(TryRecvError::Empty) => {}
                received => return received.ok(),
            },
            1 => match receiver.recv_timeout(stage.moment()) {
                Err(RecvTimeoutError::Timeout) => {}
                received => return received.ok(),
            },
            2 => select_biased! {
                recv(after(stage.moment())) -> _ => {}
                recv(receiver) -> received => return received.ok(),
            },
            3 => return gmp::block_on(receiver.recv_async()).ok(),
            _ => return receiver.recv().ok(),
        }
    }
}

/// Selects on both sides of several channels.
pub(super) fn select(stage: &mut Stage) {
    let channels = (0..stage.number(1..5)).map(|_| any_channel::<Token>(stage));
    let (outputs, mut inputs): (Vec<_>, Vec<_>) = channels.unzip();
    let receivers = stage.crowd(1..4, move |stage| {
        let mut count = 0;
        while !inputs.is_empty() {
            let mut select = Select::new();
            inputs.iter().for_each(|input| _ = select.recv(input));
            let chosen = match stage.one_in(3) {
                true => match select.select_timeout(stage.moment()) {
                    Ok(chosen) => chosen,
                    Err(_) => continue,
                },
                false => select.select(),
            };
            let index = chosen.index();
            let received = chosen.recv(&inputs[index]);
            drop(select);
            match received {
                Ok(token) => (_, count) = (token.spend(), count + 1),
                Err(_) => drop(inputs.swap_remove(index)),
            }
            stage.dawdle();
        }
        count
    });
    let senders = stage.crowd(1..4, move |stage| {
        let count = stage.number(0..40);
        for _ in 0..count {
            // They may be the same channel.
            let [a, b] = [(); 2].map(|()| &outputs[stage.number(0..outputs.len())]);
            select! {
                send(a, Token::new(Kind::Message)) -> sent => sent.or_shutdown(),
                send(b, Token::new(Kind::Message)) -> sent => sent.or_shutdown(),
            }
            stage.dawdle();
        }
        count
    });
    assert_eq!(sum(senders), sum(receivers));
}

/// Only one side is ever runnable, so no wake-up has another to hide behind.
pub(super) fn pingpong(stage: &mut Stage) {
    let ((ping, pinged), (pong, ponged)) = (any_channel::<Token>(stage), any_channel(stage));
    let echo = stage.spawn_anywhere(move |_| {
        for token in pinged {
            pong.send(token).or_shutdown();
        }
    });
    for _ in 0..stage.number(1..200) {
        ping.send(Token::new(Kind::Message)).or_shutdown();
        ponged.recv().or_shutdown().spend();
    }
    drop(ping);
    echo.join();
}
