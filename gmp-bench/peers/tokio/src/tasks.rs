//! Spawning, yielding and passing messages.

use tokio::sync::mpsc;

use crate::{join_sum, spawn_each};

pub async fn spawn(tasks: u64) -> u64 {
    let mut sum = 0;
    for first in (0..tasks).step_by(1_000) {
        let count = (tasks - first).min(1_000);
        sum += join_sum(spawn_each(count, |index| async move { first + index })).await;
    }
    sum
}

// Not an `async fn`: the recursion needs `Send` spelled out, but no box.
#[allow(clippy::manual_async_fn)]
pub fn skynet(first: u64, leaves: u64) -> impl Future<Output = u64> + Send {
    async move {
        if leaves == 1 {
            return first;
        }
        let share = leaves.div_ceil(10);
        let child = |index| skynet(first + index * share, share.min(leaves - index * share));
        join_sum(spawn_each(leaves.div_ceil(share), child)).await
    }
}

pub async fn keep_yielding(yields: u64) -> u64 {
    let task = |_| async move {
        let mut resumed = 0;
        for _ in 0..yields {
            tokio::task::yield_now().await;
            resumed += 1;
        }
        resumed
    };
    join_sum(spawn_each(100, task)).await
}

pub async fn pingpong(trips: u64) -> u64 {
    let (ping, mut pings) = mpsc::channel::<u64>(1);
    let (pong, mut pongs) = mpsc::channel(1);
    let echo = tokio::spawn(async move {
        while let Some(counter) = pings.recv().await {
            pong.send(counter + 1).await.unwrap();
        }
    });
    let mut counter = 0;
    for _ in 0..trips {
        ping.send(counter).await.unwrap();
        counter = pongs.recv().await.unwrap();
    }
    drop(ping);
    echo.await.unwrap();
    counter
}

/// On async-channel, since tokio's own queue has a single consumer.
pub async fn mpmc(messages: u64) -> u64 {
    let (sender, receiver) = async_channel::bounded::<u64>(128);
    let consumers = spawn_each(4, |_| {
        let receiver = receiver.clone();
        async move {
            let mut sum = 0;
            while let Ok(message) = receiver.recv().await {
                sum += message;
            }
            sum
        }
    });
    for sender in std::iter::repeat_n(sender, 4) {
        tokio::spawn(async move {
            for message in 0..messages {
                sender.send(message).await.unwrap();
            }
        });
    }
    join_sum(consumers).await
}

pub async fn mutex(increments: u64) -> u64 {
    let counter = std::sync::Arc::new(tokio::sync::Mutex::new(0));
    let task = |_| {
        let counter = counter.clone();
        async move {
            for _ in 0..increments {
                *counter.lock().await += 1;
            }
            0
        }
    };
    join_sum(spawn_each(100, task)).await;
    *counter.lock().await
}
