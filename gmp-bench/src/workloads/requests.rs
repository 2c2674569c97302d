//! A server whose light requests only wait, beside heavy ones that only compute: on goroutines, and
//! the same on plain threads, where the kernel has the job of telling them apart.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::step;
use crate::{Metric, Outcome, Stopwatch, Workload};

const LIGHT_CLIENTS: usize = 8;
const HEAVY_CLIENTS: usize = 4;
/// A light request waits this often, as for a cache, a database and two other services.
const WAITS: u32 = 4;
const WAIT: Duration = Duration::from_millis(5);
/// The work of a heavy request, which has no checkpoints.
const HEAVY_STEPS: u32 = 50_000;
const LIGHT: u8 = 0;
const HEAVY: u8 = 1;

pub(super) const ON_GOROUTINES: Workload = Workload {
    name: "light-requests",
    about: "8 clients each send {} requests that wait 4 x 5 ms, while 4 send ones that compute",
    full_size: 40,
    ops_per_size: LIGHT_CLIENTS as u64,
    metrics: &[Metric::MedianLatency],
    repeatable: true,
    body: |runtime, count| {
        let listener = runtime.run(|| gmp::net::TcpListener::bind("127.0.0.1:0"))?;
        let address = listener.local_addr()?;
        runtime.spawn(move || {
            for stream in listener.incoming().take(LIGHT_CLIENTS + HEAVY_CLIENTS) {
                gmp::spawn(|| serve(stream?, gmp::sleep));
            }
        });
        load(address, count)
    },
    checksum: |count, _| Some(LIGHT_CLIENTS as u64 * count),
    live_tasks: |_, _| (LIGHT_CLIENTS + HEAVY_CLIENTS) as u64,
};

pub(super) const ON_THREADS: Workload = Workload {
    name: "light-requests-threads",
    about: "as light-requests with {} each, but the server has plain threads and no runtime",
    body: |_, count| {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let address = listener.local_addr()?;
        thread::spawn(move || {
            for stream in listener.incoming().take(LIGHT_CLIENTS + HEAVY_CLIENTS) {
                thread::spawn(|| serve(stream?, thread::sleep));
            }
        });
        load(address, count)
    },
    ..ON_GOROUTINES
};

/// A request is one byte, and so is its answer.
fn serve(mut stream: impl Read + Write, sleep: fn(Duration)) -> io::Result<()> {
    let mut request = [0];
    while stream.read(&mut request)? > 0 {
        match request {
            [LIGHT] => (0..WAITS).for_each(|_| sleep(WAIT)),
            _ => (0..HEAVY_STEPS).for_each(|_| step(false)),
        }
        stream.write_all(&request)?;
    }
    Ok(())
}

/// Sends requests of one kind, one at a time and while `more` says so. Returns how long each took.
fn client(address: SocketAddr, kind: u8, more: impl Fn(u64) -> bool) -> Result<Vec<Duration>> {
    let mut stream = TcpStream::connect(address)?;
    let mut times = Vec::new();
    while more(times.len() as u64) {
        let sent = Instant::now();
        stream.write_all(&[kind])?;
        stream.read_exact(&mut [0])?;
        times.push(sent.elapsed());
    }
    Ok(times)
}

/// The clients are plain threads for both servers. A sample is the whole time of a light request.
fn load(address: SocketAddr, count: u64) -> Result<Outcome> {
    let done = &AtomicBool::new(false);
    let join = |client: thread::ScopedJoinHandle<_>| client.join().expect("a client panicked");
    thread::scope(|scope| {
        let stopwatch = Stopwatch::start();
        let heavy = move || client(address, HEAVY, |_| !done.load(Relaxed));
        let heavy = [(); HEAVY_CLIENTS].map(|()| scope.spawn(heavy));
        let light = move || client(address, LIGHT, |sent| sent < count);
        let light = [(); LIGHT_CLIENTS].map(|()| scope.spawn(light)).map(join);
        done.store(true, Relaxed);
        let times = light.into_iter().collect::<Result<Vec<_>>>()?.concat();
        let outcome = stopwatch.stop(times.len() as u64).with_lateness(&times);
        heavy
            .into_iter()
            .map(join)
            .try_for_each(|it| it.map(drop))?;
        Ok(outcome)
    })
}
