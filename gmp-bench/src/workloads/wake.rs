//! An urgent task that wakes while every P runs a task that only computes.

use std::io::{Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use gmp::{GoroutineBuilder, Runtime};

use super::{join_sum, step};
use crate::{Metric, Outcome, Stopwatch, Workload};

const HOGS_PER_P: usize = 2;

pub(super) const CHANNEL: Workload = Workload {
    name: "wake-channel",
    about: "a plain thread wakes a task of high priority {} times through a channel, \
            while 2 tasks per P compute with checkpoints",
    full_size: 300,
    ops_per_size: 1,
    metrics: &[Metric::MedianLateness, Metric::TailLateness],
    repeatable: true,
    body: |runtime, count| beside_hogs(runtime, count, true, by_channel),
    checksum: |count, _| Some(count),
    live_tasks: |_, procs| HOGS_PER_P as u64 * procs + 1,
};

pub(super) const CHANNEL_HOGS: Workload = Workload {
    name: "wake-channel-hogs",
    about: "as wake-channel {} times, but without checkpoints",
    body: |runtime, count| beside_hogs(runtime, count, false, by_channel),
    ..CHANNEL
};

pub(super) const TIMER: Workload = Workload {
    name: "wake-timer",
    about: "as wake-channel {} times, but the task sleeps",
    body: |runtime, count| beside_hogs(runtime, count, true, by_timer),
    ..CHANNEL
};

pub(super) const TIMER_HOGS: Workload = Workload {
    name: "wake-timer-hogs",
    about: "as wake-timer {} times, but without checkpoints",
    body: |runtime, count| beside_hogs(runtime, count, false, by_timer),
    ..CHANNEL
};

pub(super) const NETWORK: Workload = Workload {
    name: "wake-network",
    about: "as wake-channel {} times, but through a TCP connection",
    body: |runtime, count| beside_hogs(runtime, count, true, by_network),
    ..CHANNEL
};

pub(super) const NETWORK_HOGS: Workload = Workload {
    name: "wake-network-hogs",
    about: "as wake-network {} times, but without checkpoints",
    body: |runtime, count| beside_hogs(runtime, count, false, by_network),
    ..CHANNEL
};

/// The time before a wake-up: from 2 to 3 ms, so that it keeps in step with no round of the monitor.
fn gap(round: u64) -> Duration {
    Duration::from_micros(2_000 + round * 617 % 1_000)
}

type Waits = Result<Vec<Duration>>;

fn beside_hogs(
    runtime: &Runtime,
    count: u64,
    checkpoints: bool,
    urgent: fn(u64) -> Waits,
) -> Result<Outcome> {
    let done = Arc::new(AtomicBool::new(false));
    let hogs = Vec::from_iter((0..HOGS_PER_P * runtime.procs()).map(|_| {
        let done = Arc::clone(&done);
        runtime.spawn(move || {
            while !done.load(Relaxed) {
                step(checkpoints);
            }
            0
        })
    }));
    let stopwatch = Stopwatch::start();
    let waits = runtime.run(move || {
        let task = GoroutineBuilder::new().priority(10);
        let task = task.spawn(move || urgent(count))?;
        task.join().expect("the urgent task panicked")
    });
    done.store(true, Relaxed);
    join_sum(hogs);
    let waits = waits?;
    Ok(stopwatch.stop(waits.len() as u64).with_lateness(&waits))
}

fn by_timer(count: u64) -> Waits {
    let sleep = |round| {
        let due = Instant::now() + gap(round);
        gmp::sleep_until(due);
        due.elapsed()
    };
    Ok((0..count).map(sleep).collect())
}

/// The thread waits for an answer before it goes on, so each message finds the task asleep.
fn by_channel(count: u64) -> Waits {
    let (send, receive) = gmp::chan::bounded(1);
    let (answer, answers) = std::sync::mpsc::channel();
    thread::spawn(move || {
        (0..count).try_for_each(|round| {
            thread::sleep(gap(round));
            send.send(Instant::now()).ok()?;
            answers.recv().ok()
        })
    });
    let wait = |sent: Instant| {
        let waited = sent.elapsed();
        Ok(answer.send(()).map(|()| waited)?)
    };
    receive.iter().map(wait).collect()
}

/// A message is the time at which it was sent.
fn by_network(count: u64) -> Waits {
    let origin = Instant::now();
    let listener = gmp::net::TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    let mut client = gmp::blocking(move || std::net::TcpStream::connect(address))?;
    thread::spawn(move || {
        (0..count).try_for_each(|round| {
            thread::sleep(gap(round));
            client.write_all(&(origin.elapsed().as_nanos() as u64).to_le_bytes())?;
            client.read_exact(&mut [0])
        })
    });
    let (mut stream, _) = listener.accept()?;
    let wait = |_| {
        let mut sent = [0; 8];
        stream.read_exact(&mut sent)?;
        let waited = origin.elapsed() - Duration::from_nanos(u64::from_le_bytes(sent));
        stream.write_all(&[0])?;
        Ok(waited)
    };
    (0..count).map(wait).collect()
}
