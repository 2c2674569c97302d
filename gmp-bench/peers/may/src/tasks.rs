//! Spawning, yielding and passing messages.

use may::sync::{mpmc, spsc};

use crate::{join_sum, spawn, spawn_each};

pub fn spawn_in_batches(tasks: u64) -> u64 {
    let batch = |first: u64| {
        join_sum(spawn_each((tasks - first).min(1_000), |index| {
            move || first + index
        }))
    };
    (0..tasks).step_by(1_000).map(batch).sum()
}

pub fn skynet(first: u64, leaves: u64) -> u64 {
    if leaves == 1 {
        return first;
    }
    let share = leaves.div_ceil(10);
    join_sum(spawn_each(leaves.div_ceil(share), |child| {
        let offset = child * share;
        move || skynet(first + offset, share.min(leaves - offset))
    }))
}

pub fn keep_yielding(yields: u64) -> u64 {
    join_sum(spawn_each(100, |_| {
        move || {
            let mut resumed = 0;
            for _ in 0..yields {
                may::coroutine::yield_now();
                resumed += 1;
            }
            resumed
        }
    }))
}

pub fn pingpong(trips: u64) -> u64 {
    let (ping, pings) = spsc::channel::<u64>();
    let (pong, pongs) = spsc::channel();
    let echo = spawn(move || {
        while let Ok(counter) = pings.recv() {
            pong.send(counter + 1).unwrap();
        }
    });
    let mut counter = 0;
    for _ in 0..trips {
        ping.send(counter).unwrap();
        counter = pongs.recv().unwrap();
    }
    drop(ping);
    echo.join().unwrap();
    counter
}

pub fn mpmc(messages: u64) -> u64 {
    let (sender, receiver) = mpmc::channel::<u64>();
    let consumers = spawn_each(4, |_| {
        let receiver = receiver.clone();
        move || receiver.iter().sum()
    });
    for sender in std::iter::repeat_n(sender, 4) {
        spawn(move || (0..messages).for_each(|message| sender.send(message).unwrap()));
    }
    join_sum(consumers)
}

pub fn mutex(increments: u64) -> u64 {
    let counter = std::sync::Arc::new(may::sync::Mutex::new(0));
    join_sum(spawn_each(100, |_| {
        let counter = counter.clone();
        move || {
            for _ in 0..increments {
                *counter.lock().unwrap() += 1;
            }
            0
        }
    }));
    *counter.lock().unwrap()
}
