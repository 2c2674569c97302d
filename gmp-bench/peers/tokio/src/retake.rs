//! Tasks that keep their thread.

use std::os::unix::process::parent_id;
use std::time::{Duration, Instant};

use peer_common::{Outcome, blocking_call, spin_until};
use tokio::task::{block_in_place, spawn_blocking, yield_now};

use crate::waits::probed;
use crate::{join_sum, spawn_each};

fn workers() -> u64 {
    tokio::runtime::Handle::current().metrics().num_workers() as u64
}

pub async fn hog_spawn(millis: u64) -> Outcome {
    let hogs = async {
        let end = Instant::now() + Duration::from_millis(millis);
        let hog = |_| async move {
            spin_until(end);
            1
        };
        join_sum(spawn_each(2 * workers(), hog)).await
    };
    probed(true, hogs).await
}

pub async fn block(millis: u64) -> u64 {
    let task = |_| async move { (0..5).map(|_| blocking_call(millis)).sum() };
    join_sum(spawn_each(8 * workers(), task)).await
}

pub async fn block_announced(millis: u64) -> Outcome {
    let task = |_| async move {
        let mut whole = 0;
        for _ in 0..5 {
            whole += spawn_blocking(move || blocking_call(millis)).await.unwrap();
        }
        whole
    };
    probed(false, async {
        join_sum(spawn_each(8 * workers(), task)).await
    })
    .await
}

pub async fn syscall(calls: u64) -> u64 {
    let parent = parent_id();
    let mut right = 0;
    for _ in 0..calls {
        right += u64::from(block_in_place(parent_id) == parent);
        // Without this the task gives its worker away once and carries on as a
        // plain thread, where every later call is free.
        yield_now().await;
    }
    right
}
