//! Passing messages.

use gmp::chan::bounded;

use super::{join_sum, spawn_each, sum_below, timed};
use crate::{Metric, Workload};

const PRODUCERS: u64 = 4;
const CONSUMERS: u64 = 4;
const CAPACITY: usize = 128;

pub(super) const PINGPONG: Workload = Workload {
    name: "pingpong",
    about: "{} round trips on rendezvous channels",
    full_size: 1_000_000,
    ops_per_size: 1,
    metrics: &[Metric::NanosPerOp],
    repeatable: true,
    body: |runtime, trips| timed(runtime, move || pingpong(trips)),
    checksum: |trips, _| Some(trips),
    live_tasks: |_, _| 2,
};

fn pingpong(trips: u64) -> u64 {
    let (ping, pings) = bounded::<u64>(0);
    let (pong, pongs) = bounded(0);
    let echo = gmp::spawn(move || {
        while let Ok(counter) = pings.recv() {
            pong.send(counter + 1)
                .expect("the sender waits for the answer");
        }
    });
    let mut counter = 0;
    for _ in 0..trips {
        ping.send(counter)
            .expect("the echo runs until the channel closes");
        counter = pongs.recv().expect("the echo answers every message");
    }
    drop(ping);
    echo.join().expect("the echo panicked");
    counter
}

pub(super) const MPMC: Workload = Workload {
    name: "mpmc",
    about: "4 producers each send {} messages to 4 consumers, capacity 128",
    full_size: 1_000_000,
    ops_per_size: PRODUCERS,
    metrics: &[Metric::NanosPerOp],
    repeatable: true,
    body: |runtime, messages| timed(runtime, move || mpmc(messages)),
    checksum: |messages, _| Some(PRODUCERS * sum_below(messages)),
    live_tasks: |_, _| PRODUCERS + CONSUMERS,
};

fn mpmc(messages: u64) -> u64 {
    let (sender, receiver) = bounded::<u64>(CAPACITY);
    let consumers = spawn_each(CONSUMERS, |_| {
        let receiver = receiver.clone();
        move || std::iter::from_fn(|| receiver.recv().ok()).sum()
    });
    let producers = spawn_each(PRODUCERS, |_| {
        let sender = sender.clone();
        move || {
            for message in 0..messages {
                sender
                    .send(message)
                    .expect("the consumers outlast the producers");
            }
            0
        }
    });
    drop(sender);
    join_sum(producers);
    join_sum(consumers)
}
